//! Refusing the one backward pass for which some GPUs have no kernel.

use crate::frontend::flash_attn::choices::Feature;
use crate::frontend::flash_attn::selection::Selection;

/// Whether `selection` holds the one backward pass that needs more shared memory than some GPUs have.
pub(super) fn has_wide_dropout_backward(selection: &Selection) -> bool {
    selection.backward && selection.has(Feature::Dropout) && selection.buckets.last() > Some(&192)
}

/// The host unit, with an error where upstream launches no kernel and so returns uninitialised gradients.
pub(super) fn refuse_missing_backward(host_source: &str) -> String {
    const DISPATCH: &str = "void run_mha_bwd(Flash_bwd_params &params, cudaStream_t stream) {";
    const CHECK: &str = "if (params.d > 192 && params.p_dropout < 1.f) { \
        int device = 0, shared = 0; \
        C10_CUDA_CHECK(cudaGetDevice(&device)); \
        C10_CUDA_CHECK(cudaDeviceGetAttribute(&shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, device)); \
        TORCH_CHECK(shared >= 144 * 1024, \
        \"This GPU has too little shared memory for the backward pass with dropout above head dim 192.\"); }";
    // On the same line, so that upstream's line numbers hold.
    host_source.replace(DISPATCH, &format!("{DISPATCH} {CHECK}"))
}
