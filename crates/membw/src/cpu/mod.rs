//! Main memory. Each core has a pinned thread, which first touches its own part of the buffers so that it lies
//! on that core's memory node.

#![allow(unsafe_code)]

mod kernels;
mod lanes;
mod topology;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use gpurig_host::{ByteSize, CancelToken, Environment, Error, ErrorKind, Result, limits};
use kernels::{BLOCK_BYTES, Buffers, Shape};
use lanes::{InstructionSet, Kind};
use memmap2::{Advice, MmapMut};

use crate::device::{Device, Unallocated, Work};
use crate::dtype::Format;
use crate::pattern::{Content, Inspection, VECTOR_BYTES, Vector};
use crate::search::{self, Winner};
use crate::{Backend, DeviceInfo, Kernel};

/// Between a thread's buffers, so that a load never waits for a store to the same place in another page.
const SKEW_BYTES: usize = 5 * BLOCK_BYTES;

pub(crate) struct Cpu {
    info: DeviceInfo,
    cores: Vec<usize>,
}

impl Cpu {
    pub(crate) fn open(env: &Environment) -> Self {
        let (cores, system) = (topology::cores(env), rustix::system::sysinfo());
        let total = ByteSize(system.totalram * u64::from(system.mem_unit));
        let info = DeviceInfo {
            index: 0,
            name: format!(
                "{}, {}",
                topology::model_name(),
                gpurig_host::text::counted(cores.len(), "thread")
            ),
            backend: Backend::Cpu,
            arch: std::env::consts::ARCH.into(),
            runtime_version: None,
            pci_address: None,
            total_mem_bytes: total,
            free_mem_bytes_at_start: limits::free_memory(env, ByteSize(0)).bytes.min(total),
            cache_bytes: topology::cache_bytes(Path::new("/sys/devices/system/cpu"), &cores),
            pin_rate_tbps: None,
            is_partition: false,
        };
        Self { info, cores }
    }
}

impl Unallocated for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(self: Box<Self>, format: Format, bytes: u64, _: &CancelToken) -> Result<Box<dyn Device>> {
        Ok(Box::new(Team::new(&self.cores, format, bytes)?))
    }
}

/// One thread's share of the three buffers.
struct Part {
    core: usize,
    memory: MmapMut,
    /// The index in the whole buffer of its first vector.
    start: u64,
    /// What it has read since the last check.
    sum: u64,
}

impl Part {
    /// The first `blocks` of each buffer.
    fn buffers(&mut self, blocks: usize) -> [&mut [Vector]; 3] {
        let third = self.memory.len() / 3;
        let (a, rest) = self.memory.split_at_mut(third);
        let (b, c) = rest.split_at_mut(third);
        [a, b, c].map(|buffer| bytemuck::cast_slice_mut(&mut buffer[..blocks * BLOCK_BYTES]))
    }
}

struct Team {
    parts: Vec<Part>,
    format: Format,
    work: Work,
    shape: Shape,
    /// Since the last check.
    passes_run: u64,
}

/// How many blocks of a buffer of `bytes` fall to thread `index`.
fn share(bytes: u64, index: usize, threads: usize) -> usize {
    let blocks = (bytes as usize).div_ceil(BLOCK_BYTES);
    blocks / threads + usize::from(index < blocks % threads)
}

impl Team {
    fn new(cores: &[usize], format: Format, bytes: u64) -> Result<Self> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (index, &core) in cores.iter().enumerate() {
            let length = share(bytes, index, cores.len()) * BLOCK_BYTES;
            let memory =
                MmapMut::map_anon(3 * (length.next_multiple_of(4096) + SKEW_BYTES)).map_err(|cause| {
                    let message = format!("cannot allocate three buffers of {}: {cause}", ByteSize(bytes));
                    Error::new(ErrorKind::Memory, message).with_fix("lower --max-mib, or raise `ulimit -v`")
                })?;
            let _ = memory.advise(Advice::HugePage);
            parts.push(Part { core, memory, start, sum: 0 });
            start += length as u64 / VECTOR_BYTES;
        }
        let shape = candidates(Kernel::Fill)[0];
        let mut team =
            Self { parts, format, work: Work { kernel: Kernel::Fill, bytes }, shape, passes_run: 0 };
        team.on_every_core(|part, blocks| {
            let start = part.start;
            for (buffer, content) in
                part.buffers(blocks).into_iter().zip([Content::First, Content::Second, Content::Poison])
            {
                content.lay(buffer, start, format);
            }
        })?;
        Ok(team)
    }

    /// Runs `task` on each part at the same moment, with its share of the work in blocks.
    fn on_every_core<T: Send>(&mut self, task: impl Fn(&mut Part, usize) -> T + Sync) -> Result<Vec<T>> {
        let (bytes, threads) = (self.work.bytes, self.parts.len());
        let (ready, task) = (&AtomicUsize::new(0), &task);
        let results = std::thread::scope(|scope| {
            let mut running = Vec::new();
            for (index, part) in self.parts.iter_mut().enumerate() {
                let spawned = std::thread::Builder::new().spawn_scoped(scope, move || {
                    topology::pin(part.core);
                    ready.fetch_add(1, Ordering::Relaxed);
                    // Waking from a real barrier takes longer than a pass over a small buffer.
                    while ready.load(Ordering::Relaxed) < threads {
                        std::thread::yield_now();
                    }
                    task(part, share(bytes, index, threads))
                });
                running.push(spawned.inspect_err(|_| _ = ready.fetch_add(1, Ordering::Relaxed)));
            }
            running.into_iter().map(|thread| thread.ok()?.join().ok()).collect::<Option<_>>()
        });
        results.ok_or_else(|| {
            Error::new(ErrorKind::Memory, format!("cannot run {threads} threads"))
                .with_fix("raise the limit on processes")
        })
    }

    fn time_shape(&mut self, shape: Shape, passes: u32) -> Result<Duration> {
        let (kernel, format) = (self.work.kernel, self.format);
        let spans = self.on_every_core(|part, blocks| {
            let [a, b, c] = part.buffers(blocks);
            let (mut buffers, began) = (Buffers { a, b, c }, Instant::now());
            let pass = |_| kernels::pass(kernel, format, shape, std::hint::black_box(&mut buffers));
            let sum = (0..passes).map(pass).fold(0, u64::wrapping_add);
            part.sum = part.sum.wrapping_add(sum);
            (began, Instant::now())
        })?;
        self.passes_run += u64::from(passes);
        let (began, ended) = (spans.iter().map(|span| span.0).min(), spans.iter().map(|span| span.1).max());
        Ok(began.zip(ended).map_or(Duration::ZERO, |(began, ended)| ended - began))
    }

    fn spoil_output(&mut self) -> Result<()> {
        let format = self.format;
        self.passes_run = 0;
        let spoil = |part: &mut Part, blocks| {
            part.sum = 0;
            part.buffers(blocks)[2].fill(Content::Poison.at(0, format).0);
        };
        self.on_every_core(spoil).map(drop)
    }
}

fn candidates(kernel: Kernel) -> Vec<Shape> {
    let instructions = InstructionSet::available()[0];
    let choices = |helps: bool| {
        if helps && instructions.kind() != Kind::Portable { &[true, false][..] } else { &[false] }
    };
    let mut shapes = Vec::new();
    for &streaming in choices(kernel != Kernel::Read) {
        for &prefetch in choices(kernel != Kernel::Fill) {
            shapes.extend([1, 2, 4, 8].map(|fronts| Shape { instructions, fronts, prefetch, streaming }));
        }
    }
    shapes
}

/// The same in narrower vectors, which some cores run at a higher clock.
fn variants(shape: Shape) -> Vec<Shape> {
    let narrower = InstructionSet::available().into_iter().nth(1).filter(|set| set.kind() != Kind::Portable);
    narrower.map(|instructions| Shape { instructions, ..shape }).into_iter().collect()
}

impl Device for Team {
    fn prepare(&mut self, work: Work, cancel: &CancelToken) -> Result<Winner<String>> {
        self.work = work;
        let winner = search::fastest(&candidates(work.kernel), variants, cancel, |shape, passes| {
            self.time_shape(shape, passes)
        })?;
        self.shape = winner.shape;
        self.spoil_output()?;
        Ok(winner.described())
    }

    fn time(&mut self, passes: u32) -> Result<Duration> {
        self.time_shape(self.shape, passes)
    }

    fn check(&mut self) -> Result<()> {
        let (kernel, format, passes) = (self.work.kernel, self.format, std::mem::take(&mut self.passes_run));
        let (buffer, content) =
            Content::written_by(kernel).map_or((0, Content::First), |content| (2, content));
        let parts = self.on_every_core(|part, blocks| {
            let start = part.start;
            content.inspect(part.buffers(blocks)[buffer], start, format)
        })?;
        let found = parts.into_iter().sum::<Inspection>().demand_intact(kernel)?;
        let sum = self.parts.iter_mut().map(|part| std::mem::take(&mut part.sum)).fold(0, u64::wrapping_add);
        if kernel == Kernel::Read { found.demand_sum(sum, passes) } else { Ok(()) }
    }

    fn smallest_buffer(&self) -> u64 {
        8192 * self.parts.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMATS: [Format; 3] = [Format::Float32, Format::Float16, Format::Bfloat16];

    fn run(team: &mut Team, kernel: Kernel, shape: Shape) {
        team.work.kernel = kernel;
        team.spoil_output().unwrap();
        team.time_shape(shape, 2).unwrap();
    }

    #[test]
    fn every_shape_of_every_kernel_is_right_at_awkward_sizes() {
        for (format, bytes) in
            FORMATS.into_iter().flat_map(|format| [2, 4100, 9_000_004].map(|bytes| (format, bytes)))
        {
            let mut team = Team::new(&[0, 1], format, bytes).unwrap();
            for (&kernel, instructions) in Kernel::ALL
                .iter()
                .flat_map(|kernel| InstructionSet::available().into_iter().map(move |set| (kernel, set)))
            {
                for shape in candidates(kernel).into_iter().map(|shape| Shape { instructions, ..shape }) {
                    run(&mut team, kernel, shape);
                    team.check()
                        .unwrap_or_else(|error| panic!("{error} with {shape}, {format:?}, {bytes} bytes"));
                }
            }
        }
    }

    #[test]
    fn swapped_data_a_skipped_write_and_a_skipped_read_all_fail_the_check() {
        let mut team = Team::new(&[0], Format::Bfloat16, 1 << 16).unwrap();
        run(&mut team, Kernel::Add, candidates(Kernel::Add)[0]);
        team.parts[0].buffers(256)[2].swap(7, 4000);
        assert_eq!(
            team.check().unwrap_err().to_string(),
            "triad_2read_1write left wrong data in 2 of its 16-byte groups"
        );

        team.prepare(Work { kernel: Kernel::Fill, bytes: 1 << 16 }, &CancelToken::default()).unwrap();
        assert!(team.check().is_err(), "the search's own writes must not count");

        run(&mut team, Kernel::Read, candidates(Kernel::Read)[0]);
        team.passes_run += 1;
        assert!(team.check().unwrap_err().to_string().starts_with("read_reduce gave the sum"));
    }
}
