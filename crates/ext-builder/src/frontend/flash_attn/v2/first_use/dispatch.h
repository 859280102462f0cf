
#include <atomic>
#include <stdexcept>
#include <type_traits>

// Null if Python has an exception to raise.
__attribute__((visibility("hidden"))) void *gpurig_find_kernel(const char *pass, int size, bool bf16, bool causal, unsigned features);

GPURIG_NAMESPACE_BEGIN

template <int Pass, typename T, int Size, bool Causal, typename Params> static void gpurig_run(Params &params, cudaStream_t stream) {
    // No guard protects this, so no thread waits here for one that has let go of the GIL.
    static std::atomic<void *> known[32];
    // Upstream's own tests, in the order of a kernel's name. The split-KV kernels know no dropout.
    const unsigned features = (Pass != 1 && params.p_dropout < 1.f) | (params.alibi_slopes_ptr != nullptr) << 1 |
                              (params.softcap > 0.0) << 2 |
                              (!Causal && (params.window_size_left >= 0 || params.window_size_right >= 0)) << 3 |
                              (params.d != Size) << 4;
    void *entry = known[features];
    if (!entry) {
        const char *passes[] = {"fwd", "split", "bwd"};
        entry = gpurig_find_kernel(passes[Pass], Size, std::is_same<T, cutlass::bfloat16_t>::value, Causal, features);
        if (!entry) {
#ifdef PYBIND11_VERSION_MAJOR
            throw pybind11::error_already_set();
#else
            throw std::runtime_error("Python raised an exception while a kernel was being found.");
#endif
        }
        known[features] = entry;
    }
    reinterpret_cast<void (*)(Params &, cudaStream_t)>(entry)(params, stream);
}

template <typename T, int Size, bool Causal> void run_mha_fwd_(Flash_fwd_params &params, cudaStream_t stream) {
    gpurig_run<0, T, Size, Causal>(params, stream);
}
template <typename T, int Size, bool Causal> void run_mha_fwd_splitkv_dispatch(Flash_fwd_params &params, cudaStream_t stream) {
    gpurig_run<1, T, Size, Causal>(params, stream);
}
template <typename T, int Size, bool Causal> void run_mha_bwd_(Flash_bwd_params &params, cudaStream_t stream) {
    gpurig_run<2, T, Size, Causal>(params, stream);
}

GPURIG_NAMESPACE_END
