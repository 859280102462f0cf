// What the stand-ins for a node's GPUs and their libraries share. They compute on the CPU, under a clock of their own.
#pragma once

#include <stddef.h>

const size_t MEMORY = 13 << 18;
// Of a buffer that no such GPU could hold, only the start is worked on.
inline size_t worked_on(size_t bytes) { return bytes > MEMORY ? 1 << 16 : bytes; }

extern thread_local int current;
extern double milliseconds;

const char *host();
int gpu_count();
// Whether the variable FAULTS has the word HOST/GPU/`kind`, where either of the first two may be a star.
bool has(const char *kind, int gpu = current);
// What it holds at first is not zero.
void *allocate(size_t bytes);
void elapse(double bytes, double gbps);
void stall_if(const char *kind);

const void *find_kernel(const char *name);
void launch(const void *kernel, unsigned blocks, unsigned rows, unsigned threads, void **arguments);
void copy_with_host(void *to, const void *from, size_t bytes);
void copy_to_peer(void *to, const void *from, size_t bytes);
// `kind` is 0 for floats, 1 for halves and 2 for bfloats.
void multiply(int kind, int side, const void *left, const void *right, void *product);

struct Bfloat {
    unsigned short bits;
    Bfloat(float value) : bits(__builtin_bit_cast(unsigned, value) >> 16) {}
    operator float() const { return __builtin_bit_cast(float, unsigned(bits) << 16); }
};
