// The GPUs themselves, which run the real kernels' source.

#include <unistd.h>

#include <string>
#include <vector>

#include "machine.h"

#define ONLY_KERNELS
#include "../../membw/simulated_gpu.cpp"
namespace patterns {
#include "raw/patterns.cu"
}

thread_local int current;
double milliseconds;

static const struct PatternKernel {
    const char *name;
    decltype(patterns::lay_pattern) *run;
} PATTERNS[] = {{"lay_pattern", patterns::lay_pattern},
                {"check_pattern", patterns::check_pattern},
                {"compare_and_spoil", patterns::compare_and_spoil}};

const char *host() {
    static char name[256];
    return name[0] || !gethostname(name, sizeof name) ? name : "";
}

bool has(const char *kind, int gpu) {
    static const std::string all = std::string(" ") + (getenv("FAULTS") ?: "") + " ";
    for (std::string node : {host(), "*"})
        for (std::string part : {std::to_string(gpu), std::string("*")})
            if (all.find(" " + node + "/" + part + "/" + kind + " ") != all.npos) return true;
    return false;
}

int gpu_count() { return has("lone") ? 1 : has("three") ? 3 : 2; }

void *allocate(size_t bytes) { return memset(malloc(bytes), 0xab, worked_on(bytes)); }

void elapse(double bytes, double gbps) { milliseconds += bytes / gbps / 1e6; }

void stall_if(const char *kind) {
    if (!has(kind)) return;
    fclose(fopen((std::string(getenv("MEETING")) + "/stalled").c_str(), "w"));
    for (;;) pause();
}

const void *find_kernel(const char *name) {
    for (auto &kernel : KERNELS)
        if (!strcmp(kernel.name, name)) return &kernel;
    for (auto &kernel : PATTERNS)
        if (!strcmp(kernel.name, name)) return &kernel;
    return nullptr;
}

static void launch_pattern(const PatternKernel *kernel, unsigned blocks, void **arguments) {
    auto pattern = *(patterns::Pattern *)arguments[4];
    u64 count = worked_on(*(u64 *)arguments[3] * pattern.width) / pattern.width, *data = *(u64 **)arguments[0];
    if (pattern.kind == patterns::SHARE) stall_if("stuck-rank");
    blockDim.x = 1, gridDim.x = blocks, threadIdx.x = 0;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        kernel->run(data, *(u64 **)arguments[1], *(u64 **)arguments[2], count, pattern);
    // Only the pattern test reaches this far.
    if (kernel == PATTERNS && count * pattern.width > MEMORY * 0.9 && has("stuck-bit")) data[count - 7] |= 1ull << 40;
}

void launch(const void *function, unsigned blocks, unsigned rows, unsigned threads, void **arguments) {
    for (auto &kernel : PATTERNS)
        if (function == &kernel) return launch_pattern(&kernel, blocks, arguments);
    auto kernel = (const Kernel *)function;
    auto buffer = [&](int index) { return *(Vector **)arguments[index]; };
    // Every pass does the same, so one stands for all.
    u64 count = *(u64 *)arguments[4], *totals = *(u64 **)arguments[3], once[SLOTS * SLOT_STRIDE] = {};
    blockDim.x = threads, gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = threads; shuffles = 0, threadIdx.x-- > 0;)
            kernel->run(buffer(0), buffer(1), buffer(2), once, count, *(u32 *)arguments[5], *(u32 *)arguments[6]);
    for (int slot = 0; slot < SLOTS * SLOT_STRIDE; slot++) totals[slot] += once[slot] * rows;
    elapse(16. * count * kernel->buffers * rows, has("slow-memory") ? 700 : 900);
}

void copy_with_host(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    elapse(bytes, has("slow-link") ? 25 : 50);
}

void copy_to_peer(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    ((char *)to)[bytes / 2] ^= has("wrong-peer");
    elapse(bytes, has("slow-peer") ? 100 : 350);
}

template <class Number> static void multiply_as(int side, const void *left, const void *right, void *product) {
    std::vector<float> a((Number *)left, (Number *)left + side * side), column(side);
    for (int j = 0; j < side; j++) {
        column.assign(side, 0);
        for (int k = 0; k < side; k++) {
            float factor = ((Number *)right)[k + j * side];
            for (int i = 0; i < side; i++) column[i] += a[i + k * side] * factor;
        }
        for (int i = 0; i < side; i++) ((Number *)product)[i + j * side] = column[i];
    }
    static int products;
    // One is wrong in the same way every time, and the other only once.
    if (has("wrong-gemm") || (++products == 5 && has("flaky-gemm"))) ((Number *)product)[77] = ((Number *)product)[77] + 1;
}

void multiply(int kind, int side, const void *left, const void *right, void *product) {
    // These faults come with the load.
    if (has("late-ecc")) fclose(fopen((std::string(getenv("MEETING")) + "/loaded").c_str(), "w"));
    if (has("late-log") && truncate("/dev/kmsg", 0)) abort();
    if (FILE *counter = has("flap") ? fopen("/sys/class/infiniband/hca_0/ports/1/counters/link_downed", "w") : nullptr)
        fputs("1\n", counter), fclose(counter);
    stall_if("stuck-gemm");
    (kind == 0 ? multiply_as<float> : kind == 1 ? multiply_as<_Float16> : multiply_as<Bfloat>)(side, left, right, product);
    milliseconds += has("slow-gemm") ? 1500 : 1000;
}
