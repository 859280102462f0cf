// Stands in for CUDA's driver, NVML and cuBLAS. It is compiled with their real headers.

#include <cublas_v2.h>
#include <cuda.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <string>

#include "machine.h"

// Newer headers rename it.
#undef cuEventElapsedTime
#define DRIVER(...) { return __VA_ARGS__, CUDA_SUCCESS; }
#define NVML(...) { return __VA_ARGS__, NVML_SUCCESS; }

static const char *model(int gpu) {
    return has("h100", gpu) ? "NVIDIA H100 80GB HBM3" : has("other-model", gpu) ? "Pretended P0" : "Pretended P1";
}

static int attribute(CUdevice_attribute which, int gpu) {
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return 0xe0 + gpu;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1000000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 4096;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return has("volta", gpu) ? 7 : 9;
    default: return 0;
    }
}

// A context and NVML's handle are both the GPU's number and 1.
static int of(const void *handle) { return (long)handle - 1; }

static bool has_been_loaded() { return !access((std::string(getenv("MEETING")) + "/loaded").c_str(), F_OK); }

extern "C" {
CUresult cuInit(unsigned) { return has("no-driver") ? CUDA_ERROR_SYSTEM_NOT_READY : CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char **text) DRIVER(*text = "pretended error")
CUresult cuDriverGetVersion(int *version) DRIVER(*version = 13000)
CUresult cuDeviceGetCount(int *count) DRIVER(*count = gpu_count())
CUresult cuDeviceGet(CUdevice *device, int gpu) DRIVER(*device = gpu)
CUresult cuDeviceGetName(char *name, int, CUdevice gpu) DRIVER(strcpy(name, model(gpu)))
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice gpu) DRIVER(*value = attribute(which, gpu))
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu) {
    // Nothing may touch a GPU that others are using.
    if (has("busy", gpu)) abort();
    if (has("exclusive", gpu)) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    return *context = (CUcontext)(gpu + 1l), CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) DRIVER(0)
CUresult cuCtxGetCurrent(CUcontext *context) DRIVER(*context = (CUcontext)(current + 1l))
CUresult cuCtxSetCurrent(CUcontext context) DRIVER(current = of(context))
CUresult cuDeviceCanAccessPeer(int *can, CUdevice gpu, CUdevice) DRIVER(*can = !has("no-peer", gpu))
CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) DRIVER(0)
CUresult cuMemGetInfo(size_t *free, size_t *total) DRIVER(*free = *total = MEMORY)
CUresult cuMemAlloc(CUdeviceptr *start, size_t bytes) DRIVER(*start = (CUdeviceptr)allocate(bytes))
CUresult cuMemFree(CUdeviceptr start) DRIVER(free((void *)start))
CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned) DRIVER(*start = allocate(bytes))
CUresult cuMemFreeHost(void *start) DRIVER(free(start))
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) DRIVER(copy_with_host((void *)to, from, bytes))
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) DRIVER(copy_with_host(to, (void *)from, bytes))
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream)
    DRIVER(copy_to_peer((void *)to, (void *)from, bytes))
CUresult cuEventCreate(CUevent *event, unsigned) DRIVER(*event = (CUevent) new double)
CUresult cuEventRecord(CUevent event, CUstream) DRIVER(*(double *)event = milliseconds)
CUresult cuEventSynchronize(CUevent) DRIVER(0)
CUresult cuEventElapsedTime(float *time, CUevent start, CUevent stop) DRIVER(*time = *(double *)stop - *(double *)start)
CUresult cuEventDestroy(CUevent event) DRIVER(delete (double *)event)
CUresult cuModuleLoadData(CUmodule *module, const void *ptx) DRIVER(*module = (CUmodule)ptx)
CUresult cuModuleUnload(CUmodule) DRIVER(0)
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)find_kernel(name);
    return strstr((char *)module, (std::string(".entry ") + name + "(").c_str()) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) DRIVER(0)
CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned rows, unsigned, unsigned threads, unsigned, unsigned,
                        unsigned, CUstream, void **arguments, void **) DRIVER(launch(kernel, blocks, rows, threads, arguments))

nvmlReturn_t nvmlInit_v2() { return has("no-nvml") ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown() NVML(0)
nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned) NVML(strcpy(text, has("old-driver") ? "570.1" : "580.65.06"))
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *gpu)
    NVML(*gpu = (nvmlDevice_t)(strtol(address + 5, nullptr, 16) - 0xe0 + 1))
nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t gpu, char *text, unsigned) NVML(sprintf(text, "<S&%s-%d>", host(), of(gpu)))
nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t, char *text, unsigned) NVML(strcpy(text, "96.00"))
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, unsigned *count, nvmlProcessInfo_t *) {
    return (*count = has("busy", of(gpu))) ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t gpu, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t since,
                                         unsigned long long *count) {
    *count = kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && since == NVML_VOLATILE_ECC &&
             (has("ecc", of(gpu)) || (has("late-ecc", of(gpu)) && has_been_loaded()));
    return has("unreadable", of(gpu)) ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                                       unsigned *failed)
    NVML(*corrected = *uncorrected = 1, *pending = has("remap", of(gpu)), *failed = 0)
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t gpu, unsigned link, nvmlEnableState_t *state) {
    if (has("unreadable", of(gpu))) return NVML_ERROR_UNKNOWN;
    *state = link == 2 && (has("nvlink", of(gpu)) || has("bridged", of(gpu))) ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
    return link < 4 ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t gpu, unsigned, nvmlIntNvLinkDeviceType_t *kind)
    NVML(*kind = has("bridged", of(gpu)) ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH)
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t gpu, unsigned *lanes) NVML(*lanes = has("narrow", of(gpu)) ? 8 : 16)
nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t, unsigned *lanes) NVML(*lanes = 16)
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t, unsigned *generation) NVML(*generation = 5 - has("gen4"))
nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t, unsigned *generation) NVML(*generation = 5 - has("gen4"))
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t, nvmlTemperatureSensors_t, unsigned *celsius) NVML(*celsius = 61)
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned *milliwatts) NVML(*milliwatts = 690000)
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t, nvmlClockType_t, unsigned *megahertz) NVML(*megahertz = 1755)
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t gpu, unsigned long long *reasons)
    NVML(*reasons = nvmlClocksEventReasonSwPowerCap | (has("hot", of(gpu)) ? nvmlClocksEventReasonSwThermalSlowdown : 0))

cublasStatus_t cublasCreate_v2(cublasHandle_t *) {
    return has("no-blas") ? CUBLAS_STATUS_NOT_INITIALIZED : CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetAtomicsMode(cublasHandle_t, cublasAtomicsMode_t mode) {
    if (mode != CUBLAS_ATOMICS_NOT_ALLOWED) abort();
    return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t turn_a, cublasOperation_t turn_b, int m, int n, int k,
                            const void *alpha, const void *a, cudaDataType type_a, int lda, const void *b,
                            cudaDataType type_b, int ldb, const void *beta, void *c, cudaDataType type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    int kind = type == CUDA_R_32F ? 0 : type == CUDA_R_16F ? 1 : type == CUDA_R_16BF && !has("volta") ? 2 : -1;
    bool is_plain = turn_a == CUBLAS_OP_N && turn_b == CUBLAS_OP_N && *(float *)alpha == 1 && *(float *)beta == 0;
    bool is_square = m == n && k == n && lda == n && ldb == n && ldc == n && type_a == type && type_b == type;
    if (kind < 0 || !is_plain || !is_square || compute != CUBLAS_COMPUTE_32F || algorithm != CUBLAS_GEMM_DEFAULT)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return multiply(kind, n, a, b, c), CUBLAS_STATUS_SUCCESS;
}
}
