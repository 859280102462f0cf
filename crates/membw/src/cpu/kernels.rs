//! One pass of a kernel over one thread's part of the buffers.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256i, __m512i, _MM_HINT_T1, _mm_prefetch, _mm_sfence};
use std::fmt;

use super::lanes::{InstructionSet, Kind, Lanes, Portable};
use crate::Kernel;
use crate::dtype::Format;
use crate::pattern::{Content, Vector};

/// What one step of a loop handles: four cache lines.
pub(super) const BLOCK_BYTES: usize = 256;
const LINE_BYTES: usize = 64;
const PREFETCH_BYTES: usize = 2048;
/// A float32 lane counts exactly to 2^24. It gains at most 127 from each of the 8 values that a block gives it.
const BLOCKS_A_SUM: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) instructions: InstructionSet,
    /// How many places of each buffer a thread works at in turn. Each keeps another of the core's prefetchers busy.
    pub(super) fronts: usize,
    pub(super) prefetch: bool,
    pub(super) streaming: bool,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instructions, fronts, prefetch, streaming } = self;
        write!(f, "{instructions}, {}", gpurig_host::text::counted(*fronts, "front"))?;
        f.write_str(if *prefetch { ", prefetch" } else { "" })?;
        f.write_str(if *streaming { ", streaming" } else { "" })
    }
}

pub(super) struct Buffers<'a> {
    pub(super) a: &'a [Vector],
    pub(super) b: &'a [Vector],
    pub(super) c: &'a mut [Vector],
}

/// Returns the sum if the kernel reads. The buffers are whole blocks, equally long, and start on a cache line.
pub(super) fn pass(kernel: Kernel, format: Format, shape: Shape, buffers: &mut Buffers) -> u64 {
    let Buffers { a, b, c } = buffers;
    assert!(
        [a, b, &**c].iter().all(|buffer| buffer.len() == c.len() && buffer.as_ptr().addr() % LINE_BYTES == 0)
    );
    let blocks = size_of_val(*a) / BLOCK_BYTES;
    let job = Job {
        kernel,
        format,
        shape,
        blocks,
        a: a.as_ptr().cast(),
        b: b.as_ptr().cast(),
        c: c.as_mut_ptr().cast(),
    };
    // SAFETY: the instruction set runs here, and the buffers were just checked.
    unsafe {
        match shape.instructions.kind() {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => job.with_avx512(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => job.with_avx2(),
            Kind::Portable => job.with::<Portable>(),
        }
    }
}

#[derive(Clone, Copy)]
struct Job {
    kernel: Kernel,
    format: Format,
    shape: Shape,
    blocks: usize,
    a: *const u8,
    b: *const u8,
    c: *mut u8,
}

/// Runs the body with the byte offset of each of `blocks` blocks from `first` on, taking turns among `fronts` runs
/// of them. It is a macro because a closure would not be compiled for its caller's instruction set.
macro_rules! each_block {
    ($offset:ident in $first:expr, $blocks:expr, $fronts:expr => $body:block) => {
        // An odd length keeps the runs out of each other's cache sets.
        let length = ($blocks / $fronts).checked_sub(1).map_or(0, |less: usize| (less & !1) + 1);
        for (start, fronts, steps) in
            [($first, $fronts, length), ($first + $fronts * length, 1, $blocks - $fronts * length)]
        {
            for step in start..start + steps {
                for front in 0..fronts {
                    let $offset = (step + front * length) * BLOCK_BYTES;
                    $body
                }
            }
        }
    };
}

// Every method needs the instruction set of `L`, and stays within `blocks`. They are inlined into `with_*`.
#[allow(unsafe_op_in_unsafe_fn)]
impl Job {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    unsafe fn with_avx512(self) -> u64 {
        self.with::<__m512i>()
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn with_avx2(self) -> u64 {
        self.with::<__m256i>()
    }

    /// Each arm gets a loop of its own, with no test of the kernel or the format inside.
    #[inline(always)]
    unsafe fn with<L: Lanes>(self) -> u64 {
        use Format::{Bfloat16, Float16, Float32};
        match (self.kernel, self.format) {
            (Kernel::Fill, format) => self.write::<L>(Kernel::Fill, format),
            (Kernel::Copy, format) => self.write::<L>(Kernel::Copy, format),
            (Kernel::Add, Float32) => self.write::<L>(Kernel::Add, Float32),
            (Kernel::Add, Float16) => self.write::<L>(Kernel::Add, Float16),
            (Kernel::Add, Bfloat16) => self.write::<L>(Kernel::Add, Bfloat16),
            (Kernel::Read, Float32) => return self.read::<L>(Float32),
            (Kernel::Read, Float16) => return self.read::<L>(Float16),
            (Kernel::Read, Bfloat16) => return self.read::<L>(Bfloat16),
        }
        // Streaming stores are not ordered with anything else until this.
        #[cfg(target_arch = "x86_64")]
        _mm_sfence();
        0
    }

    #[inline(always)]
    unsafe fn write<L: Lanes>(self, kernel: Kernel, format: Format) {
        let three = L::splat(Content::Filled.at(0, format).0[0]);
        each_block!(offset in 0, self.blocks, self.shape.fronts => {
            let (a, b, c) = (self.a.add(offset).cast::<L>(), self.b.add(offset).cast::<L>(), self.c.add(offset).cast::<L>());
            if kernel != Kernel::Fill {
                self.prefetch(a.cast());
            }
            if kernel == Kernel::Add {
                self.prefetch(b.cast());
            }
            for index in 0..BLOCK_BYTES / size_of::<L>() {
                let value = match kernel {
                    Kernel::Copy => *a.add(index),
                    Kernel::Add => add(*a.add(index), *b.add(index), format),
                    _ => three,
                };
                if self.shape.streaming { value.stream(c.add(index)) } else { c.add(index).write(value) }
            }
        });
    }

    #[inline(always)]
    unsafe fn read<L: Lanes>(self, format: Format) -> u64 {
        let mut total = 0;
        for first in (0..self.blocks).step_by(BLOCKS_A_SUM) {
            let mut sums = [L::splat(0); 4];
            each_block!(offset in first, BLOCKS_A_SUM.min(self.blocks - first), self.shape.fronts => {
                self.prefetch(self.a.add(offset));
                for index in 0..BLOCK_BYTES / size_of::<L>() {
                    let mut value = *self.a.add(offset).cast::<L>().add(index);
                    if format != Format::Float32 {
                        let [low, high] = if format == Format::Float16 { value.widen_float16() } else { value.widen_bfloat16() };
                        value = low.add(high);
                    }
                    sums[index % 4] = sums[index % 4].add(value);
                }
            });
            let lanes = std::slice::from_raw_parts(sums.as_ptr().cast::<f32>(), size_of_val(&sums) / 4);
            total = lanes.iter().map(|&lane| lane as i32 as u64).fold(total, u64::wrapping_add);
        }
        total
    }

    /// A prefetch past the end of a buffer does nothing.
    #[inline(always)]
    unsafe fn prefetch(self, block: *const u8) {
        if self.shape.prefetch {
            for line in 0..BLOCK_BYTES / LINE_BYTES {
                let _ahead = block.wrapping_add(PREFETCH_BYTES + line * LINE_BYTES);
                #[cfg(target_arch = "x86_64")]
                _mm_prefetch::<_MM_HINT_T1>(_ahead.cast());
            }
        }
    }
}

#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn)]
unsafe fn add<L: Lanes>(x: L, y: L, format: Format) -> L {
    match format {
        Format::Float32 => x.add(y),
        Format::Float16 => {
            let (x, y) = (x.widen_float16(), y.widen_float16());
            L::narrow_float16([x[0].add(y[0]), x[1].add(y[1])])
        }
        Format::Bfloat16 => {
            let (x, y) = (x.widen_bfloat16(), y.widen_bfloat16());
            L::narrow_bfloat16([x[0].add(y[0]), x[1].add(y[1])])
        }
    }
}
