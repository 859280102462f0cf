#pragma once

#include <cuda_runtime.h>
#include <cutlass/cutlass.h>

#include "namespace_config.h"

namespace FLASH_NAMESPACE {
struct Flash_fwd_params {
    long answer;
    int d, window_size_left = -1, window_size_right = -1;
    float p_dropout = 1, softcap = 0;
    void *alibi_slopes_ptr = nullptr;
};
struct Flash_bwd_params : Flash_fwd_params {};

template <typename, int, bool> void run_mha_fwd_(Flash_fwd_params &, cudaStream_t);
template <typename, int, bool> void run_mha_fwd_splitkv_dispatch(Flash_fwd_params &, cudaStream_t);
template <typename, int, bool> void run_mha_bwd_(Flash_bwd_params &, cudaStream_t);
}
