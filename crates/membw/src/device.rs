//! What every back end offers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use gpurig_host::{ByteSize, CancelToken, Error, Result};
use serde::{Deserialize, Serialize};

use crate::dtype::Format;
use crate::search::Winner;
use crate::{Kernel, Transfers};

/// A way to reach memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA GPUs, through the driver alone.
    Cuda,
    /// AMD and Hygon GPUs, through HIP and hiprtc.
    Hip,
    /// Main memory, from every core that this process may use.
    Cpu,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Cpu => "cpu",
        })
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named =
            [Self::Cuda, Self::Hip, Self::Cpu].into_iter().find(|backend| backend.to_string() == text);
        named.ok_or_else(|| Error::input(format!("`{text}` is not a back end"), "choose cuda, hip or cpu"))
    }
}

/// What a device says of itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its number among the visible devices.
    pub index: u32,
    /// The product name.
    pub name: String,
    /// How it was reached.
    pub backend: Backend,
    /// Such as `sm_90`, `gfx90a:sramecc+:xnack-` or `x86_64`.
    pub arch: String,
    /// The version of the CUDA driver's API or of the HIP runtime.
    pub runtime_version: Option<String>,
    /// Its PCI address, which no `*_VISIBLE_DEVICES` variable changes.
    pub pci_address: Option<String>,
    /// All of its memory.
    pub total_mem_bytes: ByteSize,
    /// What was free before the buffers were made.
    pub free_mem_bytes_at_start: ByteSize,
    /// The size of its last level of cache, where known.
    pub cache_bytes: Option<ByteSize>,
    /// What its memory bus can carry in TB/s, where known.
    pub pin_rate_tbps: Option<f64>,
    /// Whether it is one of several partitions of an AMD card, which share its memory bus.
    #[serde(default)]
    pub is_partition: bool,
}

/// Something besides us that holds a device back.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Disturbance {
    Throttled(&'static str),
    OtherProcesses(usize),
}

/// A kernel, over the first `bytes` of each buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Work {
    pub(crate) kernel: Kernel,
    pub(crate) bytes: u64,
}

/// Opens the device with a given number.
pub(crate) type Opener = Arc<dyn Fn(u32) -> Result<Box<dyn Unallocated>> + Send + Sync>;

/// What a back end's library said. One that fails in another way gives an error.
pub(crate) enum Probe {
    Found { count: u32, open: Opener },
    Absent(String),
}

/// A device before any memory is taken on it.
pub(crate) trait Unallocated {
    fn info(&self) -> &DeviceInfo;
    /// Makes three buffers of `bytes`, and lays out the two inputs.
    fn allocate(self: Box<Self>, format: Format, bytes: u64, cancel: &CancelToken)
    -> Result<Box<dyn Device>>;
}

pub(crate) trait Device {
    /// Finds the fastest shape for `work`, which the calls below then use, and spoils whatever that search wrote.
    fn prepare(&mut self, work: Work, cancel: &CancelToken) -> Result<Winner<String>>;
    /// The time of `passes` passes in a row.
    fn time(&mut self, passes: u32) -> Result<Duration>;
    /// Fails unless every pass since [`prepare`](Self::prepare) gave the right result.
    fn check(&mut self) -> Result<()>;
    /// The smallest buffer that keeps the whole device busy.
    fn smallest_buffer(&self) -> u64;
    /// What holds the device back just now.
    fn disturbances(&mut self, _cancel: &CancelToken) -> Result<Vec<Disturbance>> {
        Ok(Vec::new())
    }
    /// Times checked copies from and to pinned host memory, if it is not the host's own.
    fn transfers(&mut self, _cancel: &CancelToken) -> Result<Option<Transfers>> {
        Ok(None)
    }
}
