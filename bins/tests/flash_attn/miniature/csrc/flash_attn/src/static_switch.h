#pragma once

#define WITH_HEAD_DIM(size, call)                              \
    if (size <= 32) { constexpr int kHeadDim = 32; call; }     \
    else { constexpr int kHeadDim = 64; call; }

#define BOOL_SWITCH(test, name, ...)                                      \
    [&] {                                                                 \
        if (test) { constexpr bool name = true; return __VA_ARGS__(); }   \
        else { constexpr bool name = false; return __VA_ARGS__(); }       \
    }()
#define WITHOUT(test, name, ...) [&] { constexpr bool name = false; return __VA_ARGS__(); }()

#ifdef FLASHATTENTION_DISABLE_DROPOUT
#define DROPOUT_SWITCH WITHOUT
#else
#define DROPOUT_SWITCH BOOL_SWITCH
#endif

#ifdef FLASHATTENTION_DISABLE_LOCAL
#define LOCAL_SWITCH WITHOUT
#else
#define LOCAL_SWITCH BOOL_SWITCH
#endif
