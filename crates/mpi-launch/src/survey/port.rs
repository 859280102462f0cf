//! A host's RDMA ports.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::remote::Answer;

/// An RDMA port, as the kernel describes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Port {
    /// Such as `mlx5_0:1`.
    pub name: String,
    /// Such as `ACTIVE`, `INIT` or `DOWN`.
    pub state: String,
    /// Such as `LinkUp` or `Polling`.
    pub physical_state: String,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// In Gb/s.
    pub rate_gbps: f64,
    /// The width of its link.
    pub lanes: Option<u32>,
    /// The counters of link errors that could be read. They run from the last reset.
    pub errors: BTreeMap<String, u64>,
}

impl Port {
    /// Whether it can carry traffic.
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    #[doc(hidden)]
    pub fn is_infiniband(&self) -> bool {
        self.link_layer == "InfiniBand"
    }

    /// Its counters that have reached `least`, in words.
    pub(crate) fn errors_from(&self, least: u64) -> Option<String> {
        let counts = self.errors.iter().filter(|(_, count)| **count >= least);
        counts.map(|(name, count)| format!("{name} {count}")).reduce(|all, one| format!("{all}, {one}"))
    }

    /// Its state, or the rate of one that is active.
    #[doc(hidden)]
    pub fn condition(&self) -> String {
        match self.is_active() {
            true => format!("at {} Gb/s", self.rate_gbps),
            false => format!("{} ({})", self.state, self.physical_state),
        }
    }
}

pub(super) fn parse(answer: &Answer) -> Vec<Port> {
    let mut ports: Vec<Port> = Vec::new();
    for (key, value) in answer.lines() {
        // A state is written as `4: ACTIVE`, and a rate as `400 Gb/sec (4X NDR)`.
        let (first, rest) = value.split_once(' ').unwrap_or((value, ""));
        match (key, ports.last_mut()) {
            ("port", _) => ports.push(Port { name: value.into(), ..Port::default() }),
            ("state", Some(port)) => port.state = rest.into(),
            ("phys_state", Some(port)) => port.physical_state = rest.into(),
            ("link_layer", Some(port)) => port.link_layer = value.into(),
            ("rate", Some(port)) => {
                port.rate_gbps = first.parse().ok().filter(|rate: &f64| rate.is_finite()).unwrap_or_default();
                port.lanes =
                    rest.split_once('(').and_then(|(_, width)| width.split_once('X')?.0.parse().ok());
            }
            ("counter", Some(port)) => {
                port.errors.extend(rest.parse().ok().map(|count| (first.into(), count)))
            }
            _ => {}
        }
    }
    ports
}
