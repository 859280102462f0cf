// Lays out and checks the data of a raw GPU, for CUDA and HIP. hiprtc has no headers, so neither has this file.
// After a change, run `cargo xtask codegen` to renew patterns.ptx.

typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE __device__ inline __attribute__((always_inline))

// These numbers and this layout are those of pattern.rs.
enum Element { INT8, UINT8, INT32, UINT32, INT64, UINT64, HALF, FLOAT, DOUBLE, BFLOAT };
enum Reduction { ADD, MULTIPLY, LARGEST, SMALLEST };
enum Kind { BITS, SIGNS, FRACTIONS, SHARE, TOTAL };
struct Pattern {
    u64 seed, first, flip;
    u32 kind, element, width, reduction, rank, ranks;
};

// So few ranks give to each element of a reduction that it is exact in every type, whatever their order.
const u32 GIVERS = 8;

INLINE u64 mix(u64 x) {
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
    return x ^ x >> 32;
}

// `value` is 0 or at least 2^-14. The shorter floats drop its last bits.
INLINE u64 bits_of(float value, u32 element) {
    union { float value; u32 bits; } single = {value};
    union { double value; u64 bits; } wide = {value};
    u32 size = single.bits & 0x7fffffff;
    if (element == HALF) return (single.bits >> 16 & 0x8000) | (size ? (size >> 13) - (112 << 10) : 0);
    if (element == BFLOAT) return single.bits >> 16;
    return element == FLOAT ? single.bits : element == DOUBLE ? wide.bits : (u64)value;
}

INLINE u32 share(u64 random, u32 giver, u32 reduction) {
    if (giver >= GIVERS) return reduction == MULTIPLY ? 1 : reduction == SMALLEST ? 16 : 0;
    u32 value = 1 + (u32)(random >> 4 * giver & 15) % 15;
    return reduction != MULTIPLY ? value : giver < 6 ? 1 + value % 2 : 1;
}

INLINE u32 total(u64 random, u32 ranks, u32 reduction) {
    u32 all = share(random, 0, reduction);
    for (u32 giver = 1; giver < ranks && giver < GIVERS; giver++) {
        u32 own = share(random, giver, reduction);
        if (reduction == ADD) all += own;
        else if (reduction == MULTIPLY) all *= own;
        else if (reduction == LARGEST ? own > all : own < all) all = own;
    }
    return all;
}

INLINE u64 wanted(const Pattern &pattern, u64 index) {
    u64 random = mix(mix(pattern.seed + 1) + (pattern.first + index) * 0x9e3779b97f4a7c15), bits = random;
    if (pattern.kind != BITS) {
        float value;
        if (pattern.kind == SIGNS) {
            value = random % 8 == 0 ? 1.f : random % 8 == 1 ? -1.f : 0.f;
        } else if (pattern.kind == FRACTIONS) {
            value = (float)((int)(random % 16384) - 8192) / 8192;
        } else if (pattern.kind == SHARE) {
            u32 start = (u32)((random >> 32) * pattern.ranks >> 32);
            value = (float)share(random, (pattern.rank + start) % pattern.ranks, pattern.reduction);
        } else {
            value = (float)total(random, pattern.ranks, pattern.reduction);
        }
        bits = bits_of(value, pattern.element);
    }
    return (bits ^ pattern.flip) & ~0ull >> (64 - 8 * pattern.width);
}

INLINE u64 found(const void *data, u64 index, u32 width) {
    if (width == 1) return ((const unsigned char *)data)[index];
    if (width == 2) return ((const unsigned short *)data)[index];
    return width == 4 ? ((const u32 *)data)[index] : ((const u64 *)data)[index];
}

// The blocks are counted too, so that a kernel that never ran does not pass.
INLINE void tally(u64 *totals, u64 wrong) {
    if (wrong) atomicAdd(totals, wrong);
    if (threadIdx.x == 0) atomicAdd(totals + 1, 1ull);
}

#define PATTERN_KERNEL(name) \
    extern "C" __global__ void name(void *data, const u64 *model, u64 *totals, u64 count, Pattern pattern)
#define EACH(index) \
    for (u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x; index < count; index += (u64)gridDim.x * blockDim.x)

PATTERN_KERNEL(lay_pattern) {
    EACH(index) {
        u64 bits = wanted(pattern, index);
        if (pattern.width == 1) ((unsigned char *)data)[index] = (unsigned char)bits;
        else if (pattern.width == 2) ((unsigned short *)data)[index] = (unsigned short)bits;
        else if (pattern.width == 4) ((u32 *)data)[index] = (u32)bits;
        else ((u64 *)data)[index] = bits;
    }
}

PATTERN_KERNEL(check_pattern) {
    u64 wrong = 0;
    EACH(index) wrong += found(data, index, pattern.width) != wanted(pattern, index);
    tally(totals, wrong);
}

// It leaves every word of `data` wrong, so that a skipped write shows the next time.
PATTERN_KERNEL(compare_and_spoil) {
    u64 wrong = 0, *words = (u64 *)data;
    EACH(index) {
        u64 word = model[index];
        wrong += words[index] != word;
        words[index] = ~word;
    }
    tally(totals, wrong);
}
