//! What CUDA and HIP have in common: the same kernels, launched and checked in the same way through a [`Runtime`].

#![allow(unsafe_code)]

mod amd_sysfs;
pub(crate) mod cuda;
pub(crate) mod hip;
mod hip_library;
mod hiprtc;
mod nvml;
pub mod raw;
mod runtime;
mod shape;

use std::time::Duration;

use gpurig_host::{CancelToken, Result};
use runtime::{Address, Arguments, Launch, Module, Runtime};
use shape::{Limits, Shape};

use crate::device::{Device, Disturbance, Work};
use crate::dtype::Format;
use crate::figure::Batch;
use crate::pattern::{Content, Inspection, VECTOR_BYTES, Vector};
use crate::search::{self, Winner};
use crate::{Figure, Kernel, Transfers};

const KERNELS: Module = Module {
    source: concat!(include_str!("kernels.cu"), "\0"),
    ptx: concat!(include_str!("kernels.ptx"), "\0"),
    functions: || shape::functions().collect(),
};
/// Without persistence mode, a healthy node of eight GPUs takes some seconds to answer.
const DRIVER_DEADLINE: Duration = Duration::from_secs(60);
/// A grid has no more rows.
const MOST_PASSES_A_LAUNCH: u32 = 65_535;
/// How many vectors at each end of a buffer the host checks too, so that the device is not its own only witness.
const HOST_CHECKED: u64 = 4096;
const LARGEST_TRANSFER: u64 = 256 << 20;
const TRANSFERS: usize = 10;
const SLOW_MEMORY_CLOCK: &str = "a memory clock under its highest";

/// Sums that kernels add to, spread over many cache lines. kernels.cu has the same layout.
type Totals = [[u64; 16]; 64];

struct Gpu<R> {
    runtime: R,
    limits: Limits,
    format: Format,
    capacity: u64,
    inputs: [Address; 2],
    output: Address,
    totals: Address,
    work: Work,
    shape: Shape,
    /// Since the totals were last cleared.
    passes_run: u64,
}

fn allocate(
    mut runtime: impl Runtime + 'static,
    limits: Limits,
    format: Format,
    bytes: u64,
) -> Result<Box<dyn Device>> {
    let capacity = bytes.next_multiple_of(VECTOR_BYTES);
    let (inputs, output) =
        ([runtime.allocate(capacity)?, runtime.allocate(capacity)?], runtime.allocate(capacity)?);
    let totals = runtime.allocate(size_of::<Totals>() as u64)?;
    let (work, shape) = (Work { kernel: Kernel::Fill, bytes }, Shape::PLAIN);
    let gpu = Gpu { runtime, limits, format, capacity, inputs, output, totals, work, shape, passes_run: 0 };
    gpu.take_totals()?;
    gpu.apply("lay", inputs[0], bytes, Content::First)?;
    gpu.apply("lay", inputs[1], bytes, Content::Second)?;
    Ok(Box::new(gpu))
}

impl<R: Runtime> Gpu<R> {
    fn launch(&self, kernel: &str, launch: Launch, c: Address, bytes: u64, option: u32) -> Result<()> {
        let count = bytes.min(self.capacity).div_ceil(VECTOR_BYTES);
        let ([a, b], totals, format) = (self.inputs, self.totals, self.format as u32);
        let mut arguments = Arguments { a, b, c, totals, count, format, option };
        // SAFETY: `c` is one of our buffers, each holds `count` vectors, and the kernels go no further.
        unsafe { self.runtime.launch(kernel, launch, &mut arguments.pointers()) }
    }

    /// Runs `lay` or `check`.
    fn apply(&self, kernel: &str, buffer: Address, bytes: u64, content: Content) -> Result<()> {
        let launch = Launch {
            blocks: bytes.div_ceil(1 << 16).min(2048) as u32,
            rows: 1,
            threads: 256,
            shared_bytes: 0,
        };
        self.launch(kernel, launch, buffer, bytes, content as u32)
    }

    fn enqueue(&mut self, shape: Shape, mut passes: u32) -> Result<()> {
        let Work { kernel, bytes } = self.work;
        while passes > 0 {
            let rows = passes.min(MOST_PASSES_A_LAUNCH);
            self.launch(
                &shape.function(kernel),
                shape.launch(bytes, rows),
                self.output,
                bytes,
                shape.streaming.into(),
            )?;
            passes -= rows;
            self.passes_run += u64::from(rows);
        }
        Ok(())
    }

    fn time_shape(&mut self, shape: Shape, passes: u32) -> Result<Duration> {
        // An untimed pass hides the latency of launching, and leaves the cache as full as the last pass will.
        self.enqueue(shape, 1)?;
        self.runtime.start_clock()?;
        self.enqueue(shape, passes)?;
        self.runtime.stop_clock()
    }

    /// Returns the totals, and clears them.
    fn take_totals(&self) -> Result<Inspection> {
        let (mut totals, zeros): (Totals, Totals) = ([[0; 16]; 64], [[0; 16]; 64]);
        // SAFETY: that allocation has the size of `Totals`.
        unsafe {
            self.runtime.download(bytemuck::cast_slice_mut(&mut totals), self.totals)?;
            self.runtime.upload(self.totals, bytemuck::cast_slice(&zeros))?;
        }
        Ok(totals.iter().map(|slot| Inspection { total: slot[0], wrong: slot[1] }).sum())
    }

    fn inspect(&self, buffer: Address, bytes: u64, content: Content) -> Result<Inspection> {
        self.apply("check", buffer, bytes, content)?;
        let mut found = self.take_totals()?;
        let count = bytes.min(self.capacity).div_ceil(VECTOR_BYTES);
        let mut window: Vec<Vector> = vec![[0; 4]; count.min(HOST_CHECKED) as usize];
        for start in [0, count - window.len() as u64] {
            // SAFETY: the window ends at or before vector `count` of the buffer.
            unsafe {
                self.runtime.download(bytemuck::cast_slice_mut(&mut window), buffer + start * VECTOR_BYTES)
            }?;
            found.wrong = found.wrong.max(content.inspect(&window, start, self.format).wrong);
        }
        Ok(found)
    }

    fn time_copies(&self, cancel: &CancelToken, mut copy: impl FnMut() -> Result<()>) -> Result<Vec<Batch>> {
        copy()?;
        let timed = |_| {
            cancel.check()?;
            self.runtime.start_clock()?;
            copy()?;
            Ok(Batch { passes: 1, time: self.runtime.stop_clock()? })
        };
        (0..TRANSFERS).map(timed).collect()
    }
}

impl<R: Runtime> Device for Gpu<R> {
    fn prepare(&mut self, work: Work, cancel: &CancelToken) -> Result<Winner<String>> {
        self.runtime.activate()?;
        self.work = work;
        let shapes = shape::candidates(work, self.limits);
        let winner = search::fastest(&shapes, Shape::variants, cancel, |shape, passes| {
            self.time_shape(shape, passes)
        })?;
        if work.kernel == Kernel::Read {
            // Fills the cache with clean lines of another buffer. Streaming loads displace others only slowly, so
            // lines that the search left would flatter the figure, and written ones would slow it.
            self.apply("check", self.inputs[1], work.bytes, Content::Second)?;
        } else {
            self.apply("lay", self.output, work.bytes, Content::Poison)?;
        }
        self.take_totals()?;
        (self.shape, self.passes_run) = (winner.shape, 0);
        Ok(winner.described())
    }

    fn time(&mut self, passes: u32) -> Result<Duration> {
        self.runtime.activate()?;
        self.time_shape(self.shape, passes)
    }

    fn check(&mut self) -> Result<()> {
        let Work { kernel, bytes } = self.work;
        let (sum, passes) = (self.take_totals()?.total, std::mem::take(&mut self.passes_run));
        match Content::written_by(kernel) {
            Some(content) => self.inspect(self.output, bytes, content)?.demand_intact(kernel).map(drop),
            None => self
                .inspect(self.inputs[0], bytes, Content::First)?
                .demand_intact(kernel)?
                .demand_sum(sum, passes),
        }
    }

    fn smallest_buffer(&self) -> u64 {
        1 << 20
    }

    fn disturbances(&mut self, cancel: &CancelToken) -> Result<Vec<Disturbance>> {
        self.runtime.disturbances(cancel)
    }

    fn transfers(&mut self, cancel: &CancelToken) -> Result<Option<Transfers>> {
        let bytes = self.capacity.min(LARGEST_TRANSFER);
        // SAFETY: it was just allocated with this size, and lives as long as the runtime.
        let host: &mut [u8] = unsafe {
            let start = self.runtime.allocate_pinned(bytes)?;
            start.write_bytes(0, bytes as usize);
            std::slice::from_raw_parts_mut(start, bytes as usize)
        };
        // SAFETY: `host` is no longer than a buffer.
        let to_host = self.time_copies(cancel, || unsafe { self.runtime.download(host, self.inputs[1]) })?;
        Content::Second
            .inspect(bytemuck::cast_slice(host), 0, self.format)
            .demand_intact("the copy to the host")?;
        // SAFETY: as above.
        let to_device = self.time_copies(cancel, || unsafe { self.runtime.upload(self.output, host) })?;
        self.inspect(self.output, bytes, Content::Second)?.demand_intact("the copy to the device")?;
        let (host_to_device, device_to_host) =
            (Figure::new(bytes, &to_device)?, Figure::new(bytes, &to_host)?);
        Ok(Some(Transfers { host_to_device, device_to_host }))
    }
}
