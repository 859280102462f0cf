//! What a build did. This is also the JSON that `--json` prints.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpurig_host::ByteSize;
use serde::Serialize;

use super::BuildInputs;
use crate::base::report::{Explanation, Plan, Rewrite, UnitCounts, Verification};
use crate::cache::SharedUse;
use crate::compile::BuildStats;

/// The result of a build or a dry run.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars", schemars(rename = "BuildReport"))]
#[non_exhaustive]
pub struct Report {
    /// The wheel. `None` under a dry run, and after only fetching.
    pub wheel: Option<PathBuf>,
    /// Where it came from, if it was found prebuilt. No unit is counted then.
    pub prebuilt: Option<String>,
    /// Whether the cache had the finished wheel. The verification is then that of the build which made it.
    pub reused: bool,
    /// Where its objects came from.
    pub units: UnitCounts,
    /// What passed to and from the shared cache, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_cache: Option<SharedUse>,
    /// How many units each Slurm node compiled.
    pub nodes: BTreeMap<String, usize>,
    /// The release or the commit that a requirement or a git URL led to.
    pub revision: Option<String>,
    /// What the package needs at run time. Empty under a dry run.
    pub requirements: Vec<String>,
    /// Each list of GPU targets that was replaced.
    pub rewrites: Vec<Rewrite>,
    /// Why each unit was compiled, if that was asked for.
    pub explanations: Vec<Explanation>,
    /// The wall time, set-up included.
    pub seconds: f64,
    /// The CPU time of the compilers, the build backend and verification.
    pub cpu_seconds: f64,
    /// The most memory that the compilers held together on one machine, in bytes.
    pub peak_memory: ByteSize,
    /// The chart, if one was asked for.
    pub timings: Option<PathBuf>,
    /// `None` under a dry run.
    pub verification: Option<Verification>,
    /// Whether the wheel was installed in the target environment.
    pub installed: bool,
    /// What was built, and with what.
    pub plan: Plan,
    /// What a wheel of a release was made from. A folder's has none. [`is_current`](crate::is_current) takes it.
    #[serde(skip)]
    pub inputs: Option<BuildInputs>,
}

impl Report {
    /// The report of a build that has done nothing yet.
    pub(super) fn new(plan: Plan, revision: Option<String>) -> Self {
        Self {
            wheel: None,
            prebuilt: None,
            reused: false,
            timings: None,
            units: UnitCounts::default(),
            shared_cache: None,
            nodes: BTreeMap::new(),
            revision,
            requirements: Vec::new(),
            rewrites: Vec::new(),
            explanations: Vec::new(),
            seconds: 0.0,
            cpu_seconds: 0.0,
            peak_memory: ByteSize(0),
            verification: None,
            installed: false,
            inputs: None,
            plan,
        }
    }

    pub(super) fn add(&mut self, stats: &BuildStats) {
        (self.units, self.peak_memory, self.cpu_seconds) =
            (stats.units, stats.peak_memory, stats.cpu.as_secs_f64());
        (self.rewrites, self.explanations) = (stats.rewrites.clone(), stats.explanations.clone());
        self.nodes = stats.by_node.clone();
    }
}
