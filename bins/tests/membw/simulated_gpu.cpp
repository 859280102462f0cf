// Stands in for HIP and an AMD GPU. It runs the HIP side of kernels.cu on the CPU, under a clock by which every
// kernel moves exactly 1 GB/s. Variables named GPU_* set it up and inject faults.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A block's threads run one at a time from last to first, so a shuffle finds its later lane done,
// and thread 0 needs no barrier.
static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
static float shuffled[8][1024];
static int shuffles;

static float __shfl_down(float value, int distance, int width) {
    float *round = shuffled[shuffles++];
    round[threadIdx.x] = value;
    return int(threadIdx.x % width) + distance < width ? round[threadIdx.x + distance] : value;
}

#define __HIP__
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
#define __syncthreads()
#define __builtin_nontemporal_load(from) *(from)
#define __builtin_nontemporal_store(value, to) *(to) = (value)
#define __uint_as_float(bits) __builtin_bit_cast(float, unsigned(bits))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, float(value))
#define atomicAdd(to, value) *(to) += (value)
#include "kernels.cu"

#define ENTRY(name, buffers) {#name, name, buffers}
static const struct Kernel {
    const char *name;
    decltype(lay) *run;
    int buffers;
} KERNELS[] = {
    ENTRY(lay, 1), ENTRY(check, 1), ENTRY(write_fill_1, 1), ENTRY(write_fill_2, 1),
    ENTRY(copy_read_write_1, 2), ENTRY(copy_read_write_2, 2), ENTRY(triad_2read_1write_1, 3),
    ENTRY(triad_2read_1write_2, 3), ENTRY(read_reduce_2, 1), ENTRY(read_reduce_4, 1),
};

// The stand-ins for `gpurig accept` take only the above.
#ifndef ONLY_KERNELS
static int device;
static double milliseconds;

static long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

static void elapse(double bytes) { milliseconds += bytes / 1e6 * (setting("GPU_HALF_SPEED", -1) == device ? 2 : 1); }

extern "C" {
int hipRuntimeGetVersion(int *version) { return *version = 60342134, 0; }
int hipGetDeviceCount(int *count) { return *count = setting("GPU_COUNT", 1), setting("GPU_STATUS", 0); }
int hipSetDevice(int index) { return device = index, 0; }
int hipMemGetInfo(size_t *free, size_t *total) { return *free = setting("GPU_FREE", 1 << 30), *total = 2ul << 30, 0; }

// The offsets are those of HIP 5.2's hipDeviceProp_t.
int hipGetDeviceProperties(char *properties, int index) {
    sprintf(properties, "Simulated GPU %ld", setting("HIP_VISIBLE_DEVICES", 0) + index);
    *(size_t *)(properties + 264) = 65536;
    const int fields[][2] = {{312, 10000}, {316, 512}, {340, int(setting("GPU_CACHE", 1 << 16))}, {344, 2048}};
    for (auto field : fields) *(int *)(properties + field[0]) = field[1];
    strcpy(properties + 396, "gfx90a:xnack-");
    return 0;
}

int hipMalloc(void **start, size_t bytes) { return memset(*start = malloc(bytes), 0xab, bytes), 0; }
int hipHostMalloc(void **start, size_t bytes, unsigned) { return hipMalloc(start, bytes); }
int hipMemcpy(void *to, const void *from, size_t bytes, int) {
    return memcpy(to, from, bytes), elapse(setting("GPU_LINK", 4) * 1. * bytes), 0;
}

int hipEventCreate(double **event) { return *event = (double *)malloc(sizeof(double)), 0; }
int hipEventRecord(double *event, void *) { return *event = milliseconds, 0; }
int hipEventSynchronize(double *) { return 0; }
int hipEventElapsedTime(float *time, double *start, double *stop) { return *time = *stop - *start, 0; }

int hiprtcCreateProgram(void **program, ...) { return *program = program, 0; }
int hiprtcCompileProgram(void *, int, char **options) { return strcmp(options[0], "--gpu-architecture=gfx90a:xnack-"); }
int hiprtcGetCodeSize(void *, size_t *size) { return *size = 5, 0; }
int hiprtcGetCode(void *, char *code) { return strcpy(code, "code"), 0; }
int hipModuleLoadData(void **, const char *code) { return strcmp(code, "code") ? 200 : 0; }

int hipModuleGetFunction(const Kernel **function, void *, const char *name) {
    for (auto &kernel : KERNELS)
        if (!strcmp(kernel.name, name)) return *function = &kernel, 0;
    return 500;
}

int hipModuleLaunchKernel(const Kernel *kernel, unsigned blocks, unsigned rows, unsigned, unsigned threads, unsigned,
                          unsigned, unsigned shared, void *, void **arguments, void **) {
    if (!blocks || rows > 65535 || threads > 1024 || shared + 128 > 65536) return 9;
    if (getenv("GPU_BUSY_FILE")) fclose(fopen(getenv("GPU_BUSY_FILE"), "w"));
    auto buffer = [&](int index) { return *(Vector **)arguments[index]; };
    u64 count = *(u64 *)arguments[4];
    const char *faulty = getenv("GPU_FAULTY_KERNEL");
    bool is_faulty = faulty && strstr(kernel->name, faulty) && device == setting("GPU_FAULTY_DEVICE", 0);
    blockDim.x = threads, gridDim.x = blocks;
    for (unsigned row = 0; row < rows; row++) {
        for (unsigned block = 0; block < blocks; block++) {
            // One block in the middle, far from what the host looks at, does its neighbour's work.
            blockIdx.x = block + (is_faulty && block == blocks / 2);
            for (threadIdx.x = threads; shuffles = 0, threadIdx.x-- > 0;)
                kernel->run(buffer(0), buffer(1), buffer(2), *(u64 **)arguments[3], count, *(u32 *)arguments[5],
                            *(u32 *)arguments[6]);
        }
        elapse(16. * count * kernel->buffers);
    }
    return 0;
}
}
#endif
