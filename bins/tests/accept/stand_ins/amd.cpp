// Stands in for HIP 6 and its hipBLAS.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

extern "C" {
int hipRuntimeGetVersion(int *version) { return *version = 60342134, 0; }
int hipGetDeviceCount(int *count) { return *count = gpu_count(), 0; }
int hipSetDevice(int gpu) { return current = gpu, 0; }
int hipDeviceGetPCIBusId(char *text, int, int gpu) { return sprintf(text, "0000:E%d:00.0", gpu), 0; }
// The offset is that of HIP 5.2's hipDeviceProp_t.
int hipGetDeviceProperties(char *properties, int) { return strcpy(properties, "Pretended A1"), strcpy(properties + 396, "gfx90a"), 0; }
int hipDeviceCanAccessPeer(int *can, int, int) { return *can = 1, 0; }
int hipDeviceEnablePeerAccess(int, unsigned) { return 0; }
int hipMemGetInfo(size_t *free, size_t *total) { return *free = *total = MEMORY, 0; }
int hipMalloc(void **start, size_t bytes) { return *start = allocate(bytes), 0; }
int hipHostMalloc(void **start, size_t bytes, unsigned) { return hipMalloc(start, bytes); }
int hipMemcpy(void *to, const void *from, size_t bytes, int) { return copy_with_host(to, from, bytes), 0; }
int hipMemcpyAsync(void *to, const void *from, size_t bytes, int, void *) { return copy_to_peer(to, from, bytes), 0; }
int hipEventCreate(double **event) { return *event = new double, 0; }
int hipEventRecord(double *event, void *) { return *event = milliseconds, 0; }
int hipEventSynchronize(double *) { return 0; }
int hipEventElapsedTime(float *time, double *start, double *stop) { return *time = *stop - *start, 0; }

// A program, its code and its module are all the source.
int hiprtcCreateProgram(const char **program, const char *source, ...) { return *program = source, 0; }
int hiprtcCompileProgram(const char *, int, char **) { return 0; }
int hiprtcGetCodeSize(const char *program, size_t *size) { return *size = strlen(program) + 1, 0; }
int hiprtcGetCode(const char *program, char *code) { return strcpy(code, program), 0; }
int hipModuleLoadData(const char **module, const char *code) { return *module = code, 0; }
int hipModuleGetFunction(const void **function, const char *module, const char *name) {
    return *function = find_kernel(name), !strstr(name, "pattern") || strstr(module, name) ? 0 : 500;
}
int hipModuleLaunchKernel(const void *kernel, unsigned blocks, unsigned rows, unsigned, unsigned threads, unsigned, unsigned,
                          unsigned, void *, void **arguments, void **) {
    return launch(kernel, blocks, rows, threads, arguments), 0;
}

int hipblasCreate(void **) { return 0; }
int hipblasSetAtomicsMode(void *, int) { return 0; }
int hipblasGemmEx(void *, int turn, int, int, int n, int, const void *, const void *a, int, int, const void *b, int, int,
                  const void *, void *c, int type, int, int compute, int algorithm) {
    if (turn != 111 || compute != 151 || algorithm != 160 || (type != 151 && type != 168)) return 3;
    return multiply(type == 151 ? 0 : 2, n, a, b, c), 0;
}
}
