//! What the caller asks for.

use std::time::Duration;

use crate::{Baseline, Cluster, Error, Expectation, Result};

const LONGEST_BURN: Duration = Duration::from_secs(7 * 24 * 3600);

/// Which nodes to test, how hard, and what to hold them to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// The nodes. All their GPUs are tested, whatever counts the list gives.
    pub cluster: Cluster,
    /// Shortens the loads, and leaves out the rails and the pairs.
    pub is_quick: bool,
    /// How long each GPU multiplies matrices, at most a week. With it, a node must have cuBLAS or hipBLAS.
    pub burn: Option<Duration>,
    /// What was ordered.
    pub expectation: Option<Expectation>,
    /// An earlier report.
    pub baseline: Option<Baseline>,
    /// How many percent under its siblings or the baseline a figure may be. 10 by default.
    pub tolerance_percent: f64,
    /// A test is ended when it has made no progress for so long. 2 minutes by default.
    pub timeout: Duration,
}

impl Request {
    /// The whole test of `cluster`.
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            is_quick: false,
            burn: None,
            expectation: None,
            baseline: None,
            tolerance_percent: 10.0,
            timeout: Duration::from_secs(120),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if !(self.tolerance_percent > 0.0 && self.tolerance_percent < 100.0) {
            return Err(Error::input("--tolerance is not between 0 and 100%", "give one such as 10"));
        } else if self.burn > Some(LONGEST_BURN) {
            return Err(Error::input("--burn is longer than a week", "give a time such as 10m"));
        }
        Ok(())
    }

    /// As a share between 0 and 1.
    pub(crate) fn tolerance(&self) -> f64 {
        self.tolerance_percent / 100.0
    }

    pub(crate) fn gemm_time(&self) -> Duration {
        self.burn.unwrap_or(Duration::from_secs(if self.is_quick { 1 } else { 15 }))
    }
}
