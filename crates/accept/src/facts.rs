//! What nodes and GPUs say of themselves. Whatever could not be read is `None`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Port;

/// An idle GPU's driver and display take less.
const MOST_IDLE_BYTES: u64 = 1 << 30;

/// One node.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Node {
    /// As it was named.
    pub host: String,
    /// The serial number of the machine, which only root can read.
    pub serial: Option<String>,
    /// The release of its kernel.
    pub kernel: Option<String>,
    /// The version of its GPU driver.
    pub driver: Option<String>,
    /// The name, version and path of its NCCL or RCCL.
    pub nccl: Option<String>,
    /// Its visible GPUs.
    pub gpus: Vec<Gpu>,
    /// The RDMA ports that NCCL may use, before the load.
    pub ports: Vec<Port>,
    /// The same after it.
    pub ports_after: Option<Vec<Port>>,
    /// The Xid errors in its kernel's log, from two hours before the run to its end.
    pub xids: Option<Vec<Xid>>,
}

/// One GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Gpu {
    /// Its number among the visible ones.
    pub index: u32,
    /// Its product name.
    pub name: String,
    /// Such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// The number on its board.
    pub serial: Option<String>,
    /// The id that its driver gives it.
    pub uuid: Option<String>,
    /// The version of its video BIOS.
    pub firmware: Option<String>,
    /// All of its memory. It is known once the GPU has been opened.
    pub memory_bytes: Option<u64>,
    /// Whether it is a partition of an AMD card.
    pub is_partition: bool,
    /// Its power limit in watts, and the default one.
    pub power_limit: Option<[f64; 2]>,
    /// Its counters before the load.
    pub before: Health,
    /// The same after it.
    pub after: Option<Health>,
    /// What was seen of it under load.
    pub load: Load,
}

impl Gpu {
    pub(crate) fn part(&self) -> String {
        format!("GPU {}", self.index)
    }

    pub(crate) fn has_lowered_power(&self) -> bool {
        self.power_limit.is_some_and(|[now, default]| now < default)
    }

    /// Before the load, and after it if that was read.
    pub(crate) fn readings(&self) -> impl Iterator<Item = &Health> + Clone {
        [&self.before].into_iter().chain(&self.after)
    }
}

/// A GPU's counters at one time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Health {
    /// The processes that compute on it.
    pub users: Option<u32>,
    /// The memory that is in use.
    pub used_bytes: Option<u64>,
    /// It is `None` also where ECC is off.
    pub ecc: Option<Ecc>,
    /// The repairs of its memory.
    pub remapping: Option<Remapping>,
    /// Its NVLinks, in their order.
    pub nvlinks: Vec<Nvlink>,
    /// Why a counter that it may have could not be read, under the name of its check.
    pub unreadable: BTreeMap<String, String>,
}

impl Health {
    /// A container sees no other's processes, but it sees their memory.
    pub(crate) fn is_in_use(&self) -> bool {
        self.users > Some(0) || self.used_bytes > Some(MOST_IDLE_BYTES)
    }
}

/// The errors of a GPU's memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Ecc {
    /// Since its driver was loaded.
    pub corrected: u64,
    /// Likewise.
    pub uncorrected: u64,
    /// In its caches and registers, over its whole life.
    pub uncorrected_in_sram: u64,
}

/// The rows or pages of memory that a GPU has taken out of use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Remapping {
    /// Whether one waits for the next reset.
    pub is_pending: bool,
    /// Whether one could not be taken out.
    pub has_failed: bool,
}

/// One NVLink.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Nvlink {
    /// Whether it is up.
    pub is_active: bool,
    /// Whether it leads to a switch.
    pub is_to_switch: bool,
    /// How often it had to be recovered.
    pub recoveries: Option<u64>,
}

/// The extremes of a GPU's sensors under load.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Load {
    /// Its highest temperature.
    pub celsius: Option<f64>,
    /// Its highest power.
    pub watts: Option<f64>,
    /// The lowest and the highest clock of its cores while it multiplied matrices.
    pub megahertz: Option<[f64; 2]>,
    /// What held it back, other than its power limit.
    pub throttled_by: BTreeSet<String>,
    /// The best that its link was seen at, since an idle GPU slows it.
    pub pcie: Option<Pcie>,
}

impl Load {
    pub(crate) fn add(&mut self, other: Self) {
        let higher = |one: Option<f64>, other: Option<f64>| one.into_iter().chain(other).reduce(f64::max);
        (self.celsius, self.watts) = (higher(self.celsius, other.celsius), higher(self.watts, other.watts));
        let clocks = self.megahertz.into_iter().chain(other.megahertz);
        self.megahertz = clocks.reduce(|one, other| [one[0].min(other[0]), one[1].max(other[1])]);
        self.throttled_by.extend(other.throttled_by);
        self.pcie = self.pcie.into_iter().chain(other.pcie).max_by_key(|link| (link.generation, link.lanes));
    }
}

/// A GPU's link to its host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Pcie {
    /// Its width.
    pub lanes: u32,
    /// The most that the card and its slot can do.
    pub most_lanes: u32,
    /// Its generation.
    pub generation: u32,
    /// The highest that the card and its slot can do.
    pub highest_generation: u32,
}

/// A fault that NVIDIA's driver has logged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Xid {
    /// Its number.
    pub code: u32,
    /// The GPU's address, without the function.
    pub pci_address: String,
}
