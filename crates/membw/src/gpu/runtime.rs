//! The few things that we ask of CUDA's driver and of HIP's runtime.

use std::ffi::c_void;
use std::time::Duration;

use gpurig_host::{CancelToken, Error, ErrorKind, Result};

use crate::device::Disturbance;

/// A place in device memory.
pub(super) type Address = u64;

/// Kernels, as text that ends in a NUL: the source for hiprtc, and its PTX for CUDA.
pub(super) struct Module {
    pub(super) source: &'static str,
    pub(super) ptx: &'static str,
    pub(super) functions: fn() -> Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Launch {
    pub(super) blocks: u32,
    pub(super) rows: u32,
    pub(super) threads: u32,
    pub(super) shared_bytes: u32,
}

/// What every kernel of kernels.cu takes.
pub(super) struct Arguments {
    pub(super) a: Address,
    pub(super) b: Address,
    pub(super) c: Address,
    pub(super) totals: Address,
    pub(super) count: u64,
    pub(super) format: u32,
    pub(super) option: u32,
}

impl Arguments {
    pub(super) fn pointers(&mut self) -> [*mut c_void; 7] {
        let Self { a, b, c, totals, count, format, option } = self;
        let [a, b, c, totals, count] = [a, b, c, totals, count].map(|value| std::ptr::from_mut(value).cast());
        [a, b, c, totals, count, std::ptr::from_mut(format).cast(), std::ptr::from_mut(option).cast()]
    }
}

/// One device with the kernels loaded. Work runs in order on its default stream, and dropping it frees everything.
pub(super) trait Runtime {
    /// Makes it the current device of this thread.
    fn activate(&self) -> Result<()>;
    fn allocate(&mut self, bytes: u64) -> Result<Address>;
    fn allocate_pinned(&mut self, bytes: u64) -> Result<*mut u8>;
    /// # Safety
    /// An allocation must hold as many bytes from `to` on.
    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()>;
    /// # Safety
    /// An allocation must hold as many bytes from `from` on.
    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()>;
    /// # Safety
    /// Allocations must hold `bytes` from both places on.
    unsafe fn copy(&self, to: Address, from: Address, bytes: u64) -> Result<()>;
    /// Opens the memory of the device `peer` to this one, and returns false if it cannot be.
    fn reach(&self, peer: u32) -> Result<bool>;
    /// # Safety
    /// `arguments` must point to those of the kernel, and its buffers must be as large as they say.
    unsafe fn launch(&self, kernel: &str, launch: Launch, arguments: &mut [*mut c_void]) -> Result<()>;
    /// Records an event on the device.
    fn start_clock(&self) -> Result<()>;
    /// Records another, waits for it, and returns the device's time between the two.
    fn stop_clock(&self) -> Result<Duration>;
    fn disturbances(&mut self, cancel: &CancelToken) -> Result<Vec<Disturbance>>;
}

/// CUDA's number for a GPU in exclusive mode that another process has.
const TAKEN: u32 = 46;

/// The failure of a call. CUDA and HIP both number a lack of memory 2.
pub(super) fn call_failed(action: &str, code: u32, description: &str) -> Error {
    let message = format!("cannot {action}: {description} (error {code})");
    if code == 2 {
        return Error::new(ErrorKind::Memory, message)
            .with_fix("lower --max-mib, or free some memory on the GPU");
    }
    if code == TAKEN {
        return Error::new(ErrorKind::Memory, message).with_fix("wait until the GPU is free");
    }
    Error::toolchain(message, "check the GPU and its driver, and who else is using it")
}

pub(super) fn from_milliseconds(milliseconds: f32) -> Duration {
    Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default()
}
