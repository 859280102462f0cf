//! All that a verdict rests on. Nothing here is judged yet.

use serde::{Deserialize, Serialize};

use crate::{Node, PairRun};

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    pub(crate) nodes: Vec<NodeEvidence>,
    /// Those that belong to no one node.
    pub(crate) trials: Vec<Trial>,
    pub(crate) pairs: Vec<PairRun>,
    pub(crate) rounds: usize,
}

#[derive(Debug, Default)]
pub(crate) struct NodeEvidence {
    pub(crate) facts: Node,
    /// Why it never answered.
    pub(crate) silence: Option<String>,
    /// Whether the cause of its silence is on this machine.
    pub(crate) is_untried: bool,
    /// Whether it is this machine.
    pub(crate) is_here: bool,
    /// Why it stopped answering.
    pub(crate) loss: Option<String>,
    /// Why its GPUs are unknown.
    pub(crate) unsurveyed: Option<Ending>,
    pub(crate) is_nvidia: bool,
    /// The cards on its bus that the runtime does not see.
    pub(crate) unseen: Vec<String>,
    /// The variable that hides some, with its value, and how many it names.
    pub(crate) hidden_by: Option<(String, usize)>,
    /// Whether the kernel's log, which was read before the load, could not be read after it.
    pub(crate) lacks_second_log: bool,
    /// Whether its settings choose NCCL's algorithm.
    pub(crate) is_tuned: bool,
    pub(crate) wants_sockets: bool,
    /// For each RDMA adapter, how close each GPU is to it.
    pub(crate) closeness: std::collections::BTreeMap<String, Vec<usize>>,
    pub(crate) trials: Vec<Trial>,
}

/// One load on one part.
#[derive(Debug, Clone)]
pub(crate) struct Trial {
    pub(crate) name: &'static str,
    pub(crate) part: Option<String>,
    pub(crate) ending: Ending,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Ending {
    /// Every value was right, which the text describes.
    Proved(String, Vec<Speed>),
    Failed(String),
    /// It should have run, and could not.
    Missed(String),
    /// The hardware or the request has no place for it.
    Needless(String),
}

impl Ending {
    pub(crate) fn interrupted() -> Self {
        Self::Missed("the run was interrupted".into())
    }

    pub(crate) fn is_bad(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Missed(_))
    }
}

/// A figure, in GB/s or TFLOP/s.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Speed {
    /// One of [`SPEEDS`](crate::codes::SPEEDS).
    pub(crate) name: String,
    pub(crate) value: f64,
    /// The GPUs that it is of: none for a whole node, one, or a sender and a receiver.
    pub(crate) gpus: Vec<u32>,
    /// The size of what was moved, or the side of the matrices.
    pub(crate) size: u64,
    /// The ranks of a collective.
    pub(crate) ranks: usize,
    /// What the hardware can do at best, and that hardware in words. Half of it is asked for.
    pub(crate) limit: Option<(f64, String)>,
}

impl Speed {
    pub(crate) fn new(name: &str, value: f64, size: u64) -> Self {
        Self { name: name.into(), value, size, ..Self::default() }
    }
}
