//! What an acceptance found. The field names are those of the JSON form.

mod heat_map;
mod html;
mod summary;

use serde::Serialize;

use crate::{Finding, Node, Outcome};

/// What all checks come to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Every required check has passed, and none has failed.
    Passed,
    /// A check has failed.
    Failed,
    /// None has failed, and a required one could not run.
    Incomplete,
}

/// The result of [`accept`](crate::accept()). It displays as a short table, with the bad parts first.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The verdict.
    pub verdict: Verdict,
    /// When the run began, such as `2026-01-31T12:00:00Z`.
    pub timestamp_utc: String,
    /// How long it took.
    pub seconds: f64,
    /// The release that made it.
    pub gpurig_version: String,
    /// Whether it was the quick test.
    pub is_quick: bool,
    /// The nodes that failed a check.
    pub bad_hosts: Vec<String>,
    /// An error with its fix for each kind of check that failed, and the warnings.
    pub findings: Vec<Finding>,
    /// Each check of each part.
    pub checks: Vec<Check>,
    /// What each node has.
    pub nodes: Vec<Node>,
    /// The runs on pairs of whole nodes.
    pub pairs: Vec<PairRun>,
    /// How many rounds of runs on pairs there were, for rails and for whole nodes.
    pub rounds: usize,
}

impl Report {
    /// Whether the verdict is [`Verdict::Passed`].
    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Passed
    }

    /// The bad hosts as a list that `scontrol` takes, such as `node[03,17]`.
    pub fn bad_host_list(&self) -> String {
        gpurig_slurm::fold_hosts(&self.bad_hosts)
    }
}

/// One check of one part.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Check {
    /// One of [`codes`](crate::codes).
    pub name: String,
    /// The node, unless it is of the network as a whole.
    pub host: Option<String>,
    /// Such as `GPU 3`, `GPU 0 to GPU 1` or `mlx5_0:1`, unless it is of the whole node.
    pub part: Option<String>,
    /// How it came out.
    pub outcome: Outcome,
    /// Whether the verdict is incomplete without it.
    pub is_required: bool,
    /// What was proved, what is wrong, or why it was not tested.
    pub detail: String,
    /// What was measured, if it is a speed.
    pub figure: Option<Figure>,
}

/// A measured speed.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Figure {
    /// The number.
    pub value: f64,
    /// `GB/s` or `TFLOP/s`.
    pub unit: String,
    /// The model and the size. Only figures of one setting are compared.
    pub setting: String,
}

/// An all-reduce on all GPUs of two nodes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PairRun {
    /// The two.
    pub hosts: [String; 2],
    /// Its bus bandwidth in GB/s, unless it failed.
    pub busbw: Option<f64>,
}

/// To three digits, or more if it is large.
pub(crate) fn figure_in_words(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 9.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}
