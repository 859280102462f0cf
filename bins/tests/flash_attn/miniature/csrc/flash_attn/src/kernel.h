#pragma once

#include <initializer_list>

#include "flash.h"
#include "static_switch.h"
#ifdef __CUDA_ARCH__
#include "device_only.h"
#endif

template <typename, int, bool> __global__ void kernel(long *out) {
#ifdef __CUDA_ARCH__
    *out = kOnDevice;
#endif
}

// Answers with its head dim and its targets, and launches only on a stream, which the tests never give.
template <typename T, int size, bool causal> void run(long &answer, cudaStream_t stream) {
    if (stream) kernel<T, size, causal><<<1, 1, 0, stream>>>(&answer);
    answer = 0;
    for (int target : {__CUDA_ARCH_LIST__}) answer = answer * 1000 + target;
    answer = answer * 1000 + size;
}

// Adds 100 for dropout and 200 for a window, if it was compiled with them.
static void add_features(FLASH_NAMESPACE::Flash_fwd_params &p) {
    p.answer += DROPOUT_SWITCH(p.p_dropout < 1.f, Is_dropout, [&] { return 100 * Is_dropout; });
    p.answer += LOCAL_SWITCH(p.window_size_left >= 0, Is_local, [&] { return 200 * Is_local; });
}
