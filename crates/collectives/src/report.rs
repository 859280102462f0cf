//! What a run found. The field names are those of the JSON form.

use serde::{Deserialize, Serialize};

use crate::{Check, Collective, Finding, Verdict};

/// The result of [`run`](crate::run).
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The verdict.
    pub verdict: Verdict,
    /// The name, version and path of the NCCL or RCCL that the first rank loaded.
    pub library: String,
    /// The ranks, in their order.
    pub ranks: Vec<Rank>,
    /// One for each collective that gave a row.
    pub tables: Vec<Table>,
    /// The ranks that hung, failed or were lost first.
    pub failed_ranks: Vec<usize>,
    /// The ranks that found wrong values in their results. The fault may be that of another.
    pub wrong_ranks: Vec<usize>,
    /// What passed, what failed, and what was not tested.
    pub checks: Vec<Check>,
    /// What is wrong, with its fix.
    pub findings: Vec<Finding>,
}

impl Report {
    /// Whether the verdict is [`Verdict::Ok`].
    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Ok
    }
}

/// Where a rank ran, as it says itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Rank {
    /// The name that its host gives itself.
    pub host: String,
    /// Its process there.
    pub pid: u32,
    /// Its GPU's number among the visible ones.
    pub device: u32,
    /// That GPU's address.
    pub pci_address: Option<String>,
    /// Its product name.
    pub name: String,
}

/// One collective at rising sizes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Table {
    /// Which it is.
    pub collective: Collective,
    /// The sizes that all ranks finished.
    pub rows: Vec<Row>,
}

/// One size.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Row {
    /// The bytes of a rank's larger buffer.
    pub size: u64,
    /// The count of elements that NCCL was given.
    pub count: u64,
    /// With a buffer each for input and output.
    pub out_of_place: Measure,
    /// With one buffer.
    pub in_place: Measure,
}

/// One way to run a size. Bandwidths are in GB/s.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Measure {
    /// Of one run, as the mean over the ranks.
    pub time_us: f64,
    /// The size over that time.
    pub algbw: f64,
    /// What a link carried.
    pub busbw: f64,
    /// The wrong elements on all ranks together, if they were counted.
    pub wrong: Option<u64>,
}
