//! What the ranks are told, and what they answer.

use serde::{Deserialize, Serialize};

use crate::{Collective, DataType, Error, Operation, Rank};

/// What every rank of a run does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Work {
    /// Each collective with its sizes.
    pub tables: Vec<(Collective, Vec<u64>)>,
    pub(crate) data_type: DataType,
    pub(crate) operation: Operation,
    pub(crate) root: u32,
    pub(crate) iters: u32,
    pub(crate) warmup: u32,
    pub(crate) checks: u32,
}

impl Work {
    /// A few checked runs of each, on sums of floats.
    pub fn brief(tables: Vec<(Collective, Vec<u64>)>) -> Self {
        let (data_type, operation) = Default::default();
        Self { tables, data_type, operation, root: 0, iters: 5, warmup: 2, checks: 1 }
    }

    pub(crate) fn cases(&self) -> impl Iterator<Item = (Collective, u64)> {
        self.tables.iter().flat_map(|(collective, sizes)| sizes.iter().map(|&bytes| (*collective, bytes)))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// It only says how many GPUs there are.
    Count,
    Prepare(Place, Work),
    /// All are ready, and this is the id by which they meet.
    Join(Vec<u8>),
    /// All have finished.
    Leave,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) rank: u32,
    pub(crate) ranks: u32,
    pub(crate) device: u32,
    /// Whether a `device` past the last GPU begins again at the first.
    pub(crate) wraps: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Count(u32),
    /// Only rank 0 has an id.
    Ready {
        rank: Rank,
        library: String,
        id: Vec<u8>,
    },
    At(Stage),
    /// Out of place, and in place.
    Row([Timing; 2]),
    Failed(Error),
}

/// Every rank goes through the same stages, so their numbers can be compared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub(crate) number: u64,
    /// Completes "while".
    pub(crate) doing: String,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Timing {
    /// Of one run.
    pub(crate) seconds: f64,
    pub(crate) wrong: Option<u64>,
}

/// The code of the error of a rank that finds no NCCL or RCCL.
pub(crate) const NO_LIBRARY: &str = "no-library";
/// The code of an error that NCCL returned, for which any rank or the network may be to blame.
pub(crate) const FROM_NCCL: &str = "from-nccl";
