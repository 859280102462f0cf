//! GPUs with buffers that are laid out and checked by pattern, for the crates that put other loads on them.

mod pattern;

use std::path::{Path, PathBuf};
use std::time::Duration;

use gpurig_host::{CancelToken, Context, Error, ErrorKind, Result};
pub use pattern::{Element, Pattern, Reduction};

pub use super::amd_sysfs::users as amd_users;
use super::hip_library::Library;
use super::runtime::{Address, Launch, Module, Runtime};
use super::{cuda, hip};
use crate::{Backend, DeviceInfo, Devices, Request, discover, hardware};

const FUNCTIONS: [&str; 3] = ["lay_pattern", "check_pattern", "compare_and_spoil"];
pub(super) const PATTERNS: Module = Module {
    source: concat!(include_str!("patterns.cu"), "\0"),
    ptx: concat!(include_str!("patterns.ptx"), "\0"),
    functions: || FUNCTIONS.map(String::from).into(),
};
const THREADS: u32 = 256;
const MOST_BLOCKS: u64 = 4096;

/// The GPUs that this process sees.
#[derive(Clone, Copy)]
pub struct Gpus {
    /// CUDA or HIP.
    pub backend: Backend,
    /// How many there are.
    pub count: u32,
    hip: Option<Library>,
}

impl Gpus {
    /// It is an error if there is none.
    pub fn find(context: &Context) -> Result<Self> {
        let choice = discover::choose(&Request { devices: Devices::All, ..Request::default() }, context)?;
        let hip = (choice.backend == Backend::Hip).then(|| Library::load(context.env).ok()).flatten();
        Ok(Self { backend: choice.backend, count: choice.indexes.end, hip })
    }

    /// The addresses of the machine's cards of this kind, also those that are hidden or broken.
    pub fn on_the_bus(&self) -> Vec<String> {
        let cards = hardware::gpus(Path::new("/")).into_iter();
        cards.filter(|(needs, _)| *needs == self.backend).map(|(_, address)| address).collect()
    }

    /// The folder of HIP's runtime, whose libraries belong together.
    pub fn runtime_folder(&self) -> Option<PathBuf> {
        self.hip?.path.parent().filter(|folder| folder.is_absolute()).map(Into::into)
    }

    /// The name and PCI address of one. This takes none of its memory, and so disturbs no other user.
    pub fn locate(&self, index: u32) -> Result<(String, Option<String>)> {
        self.hip.map_or_else(|| cuda::locate(index), |library| hip::locate(library, index))
    }

    /// Opens one on this thread.
    pub fn open(&self, index: u32, cancel: &CancelToken) -> Result<Gpu> {
        let (info, mut runtime) = match self.hip {
            Some(library) => hip::open_with(library, index, &PATTERNS, cancel),
            None => cuda::open_with(index, &PATTERNS),
        }?;
        let gpu = Gpu { info, totals: runtime.allocate(16)?, runtime, blocks: 0 };
        gpu.clear_totals().map(|()| gpu)
    }
}

/// A part of a GPU's memory. It lasts as long as the [`Gpu`] that gave it.
#[derive(Debug, Clone, Copy)]
pub struct Buffer {
    start: Address,
    /// Its size.
    pub bytes: u64,
}

impl Buffer {
    /// # Panics
    /// If the part does not lie within it.
    #[must_use]
    pub fn part(self, offset: u64, bytes: u64) -> Self {
        assert!(offset.checked_add(bytes).is_some_and(|end| end <= self.bytes));
        Self { start: self.start + offset, bytes }
    }

    /// For the vendor's libraries.
    pub fn pointer(self) -> *mut std::ffi::c_void {
        self.start as _
    }
}

/// One GPU. Work runs in order on its default stream.
pub struct Gpu {
    /// What it said of itself when it was opened.
    pub info: DeviceInfo,
    runtime: Box<dyn Runtime>,
    /// The counts of wrong elements, and of the blocks that looked for them.
    totals: Address,
    /// Those that were told to look since the totals were cleared.
    blocks: u64,
}

impl Gpu {
    /// Makes it the GPU that the vendor's libraries use on this thread. The other methods do so too.
    pub fn activate(&self) -> Result<()> {
        self.runtime.activate()
    }

    /// A new buffer.
    pub fn allocate(&mut self, bytes: u64) -> Result<Buffer> {
        self.activate()?;
        let start = self.runtime.allocate(bytes.max(1)).map_err(|error| match error.kind() {
            ErrorKind::Memory => error.with_fix("use a smaller size, or free some memory on the GPU"),
            _ => error,
        })?;
        Ok(Buffer { start, bytes })
    }

    /// Fills `buffer` with `pattern`.
    pub fn lay(&self, buffer: Buffer, pattern: Pattern) -> Result<()> {
        self.launch(FUNCTIONS[0], buffer, 0, pattern).map(drop)
    }

    /// Notes the elements of `buffer` that are not `pattern`, for [`take_wrong`](Self::take_wrong).
    pub fn check(&mut self, buffer: Buffer, pattern: Pattern) -> Result<()> {
        self.blocks += self.launch(FUNCTIONS[1], buffer, 0, pattern)?;
        Ok(())
    }

    /// Likewise for the 8-byte words that differ from `model`'s. It leaves all of them different.
    pub fn compare_and_spoil(&mut self, buffer: Buffer, model: Buffer) -> Result<()> {
        let (model, words) = (model.part(0, buffer.bytes).start, Pattern::bits(Element::Uint64, 0));
        self.blocks += self.launch(FUNCTIONS[2], buffer, model, words)?;
        Ok(())
    }

    /// Waits for the GPU, and returns how many differences it has noted since the last call.
    pub fn take_wrong(&mut self) -> Result<u64> {
        let mut totals = [0u64; 2];
        self.download(Buffer { start: self.totals, bytes: 16 }, bytemuck::cast_slice_mut(&mut totals))?;
        self.clear_totals()?;
        match std::mem::take(&mut self.blocks) {
            asked if asked == totals[1] => Ok(totals[0]),
            asked => {
                let message = format!("the GPU ran {} of the {asked} blocks that check its data", totals[1]);
                Err(Error::new(ErrorKind::Verification, message).with_fix("check the GPU and its driver"))
            }
        }
    }

    /// Copies the start of `buffer` to the host.
    pub fn download(&self, buffer: Buffer, to: &mut [u8]) -> Result<()> {
        self.activate()?;
        // SAFETY: the part lies within an allocation.
        unsafe { self.runtime.download(to, buffer.part(0, to.len() as u64).start) }
    }

    /// Lets it write straight to the memory of `peer`. Returns false if the two cannot do that.
    pub fn reach(&self, peer: &Self) -> Result<bool> {
        self.activate().and_then(|()| self.runtime.reach(peer.info.index))
    }

    /// Copies `from`, which is its own, to the start of `to`, which may be a peer's.
    pub fn copy(&self, to: Buffer, from: Buffer) -> Result<()> {
        self.activate()?;
        // SAFETY: both parts lie within allocations.
        unsafe { self.runtime.copy(to.part(0, from.bytes).start, from.start, from.bytes) }
    }

    /// Waits for what `enqueue` gives it, and returns how long that took on the GPU.
    pub fn time(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        self.activate().and_then(|()| self.runtime.start_clock())?;
        enqueue().and_then(|()| self.activate())?;
        self.runtime.stop_clock()
    }

    /// Waits until it has done all that it was given.
    pub fn finish(&self) -> Result<()> {
        self.time(|| Ok(())).map(drop)
    }

    fn clear_totals(&self) -> Result<()> {
        // SAFETY: that allocation has 16 bytes.
        unsafe { self.runtime.upload(self.totals, &[0; 16]) }
    }

    /// Returns the number of blocks.
    fn launch(&self, kernel: &str, buffer: Buffer, model: Address, mut pattern: Pattern) -> Result<u64> {
        self.activate()?;
        let mut words = [buffer.start, model, self.totals, buffer.bytes / u64::from(pattern.width)];
        let blocks = words[3].div_ceil(THREADS.into()).clamp(1, MOST_BLOCKS);
        let launch = Launch { blocks: blocks as u32, rows: 1, threads: THREADS, shared_bytes: 0 };
        let [data, model, totals, count] = words.each_mut().map(|word| std::ptr::from_mut(word).cast());
        let mut arguments = [data, model, totals, count, (&raw mut pattern).cast()];
        // SAFETY: these are the arguments of every kernel in patterns.cu, and the buffers hold `count` elements.
        unsafe { self.runtime.launch(kernel, launch, &mut arguments) }.map(|()| blocks)
    }
}
