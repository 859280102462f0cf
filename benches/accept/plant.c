// Stands between gpurig and one real library, and spoils a value on the GPU. plants.py builds it with one of
// -DGEMM, -DMEMORY and -DCOLLECTIVE, and links it to that library, which then serves every other call.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

// The copy waits for the default stream.
static void flip_a_bit(void *buffer, size_t at) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*download)(void *, void *, size_t) = dlsym(driver, "cuMemcpyDtoH_v2");
    int (*upload)(void *, void *, size_t) = dlsym(driver, "cuMemcpyHtoD_v2");
    char byte;
    download(&byte, (char *)buffer + at, 1);
    byte ^= 1;
    upload((char *)buffer + at, &byte, 1);
}

#ifdef GEMM
int cublasGemmEx(void *handle, int turn_a, int turn_b, int m, int n, int k, void *alpha, void *a, int type_a, int lda, void *b,
                 int type_b, int ldb, void *beta, void *c, int type_c, int ldc, int compute, int algorithm) {
    static int calls;
    int status = REAL(cublasGemmEx)(handle, turn_a, turn_b, m, n, k, alpha, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc,
                                    compute, algorithm);
    if (++calls == GEMM) flip_a_bit(c, (size_t)m * n + 2);
    return status;
}
#endif

#ifdef MEMORY
static void *lay;

int cuModuleGetFunction(void **function, void *module, const char *name) {
    int status = REAL(cuModuleGetFunction)(function, module, name);
    if (!strcmp(name, "lay_pattern")) lay = *function;
    return status;
}

int cuLaunchKernel(void *function, int x, int y, int z, int threads, int ty, int tz, int shared, void *stream, void **arguments,
                   void **extra) {
    static int calls;
    int status = REAL(cuLaunchKernel)(function, x, y, z, threads, ty, tz, shared, stream, arguments, extra);
    if (function == lay && ++calls == MEMORY) flip_a_bit(*(void **)arguments[0], 12345);
    return status;
}
#endif

#ifdef COLLECTIVE
int ncclAllReduce(void *input, void *output, size_t count, int type, int operation, void *group, void *stream) {
    int status = REAL(ncclAllReduce)(input, output, count, type, operation, group, stream);
    if (count > COLLECTIVE) flip_a_bit(output, COLLECTIVE);
    return status;
}
#endif
