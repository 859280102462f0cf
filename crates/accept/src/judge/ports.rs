//! Whether a node's RDMA ports are up, as many and as fast as they should be, and free of errors.

use std::collections::BTreeMap;

use gpurig_host::text::counted;

use super::health::unread;
use super::{Rulings, Standards, unless};
use crate::evidence::{Ending, NodeEvidence};
use crate::{Port, codes};

/// infiniband-diags suggests this threshold for each counter that we read.
const MANY_ERRORS: u64 = 10;
/// These count whole outages, so one is too many.
const OUTAGES: [&str; 2] = ["link_downed", "link_error_recovery"];

/// The highest rate at which a port of each name is active on any node.
pub(super) struct Namesakes<'a>(BTreeMap<&'a str, f64>);

impl<'a> Namesakes<'a> {
    pub(super) fn of(nodes: &'a [NodeEvidence]) -> Self {
        let mut best = BTreeMap::new();
        for port in nodes.iter().flat_map(|node| &node.facts.ports).filter(|port| port.is_active()) {
            best.entry(&*port.name)
                .and_modify(|rate| *rate = port.rate_gbps.max(*rate))
                .or_insert(port.rate_gbps);
        }
        Self(best)
    }
}

/// `stated` are the `standards` that the user gave.
pub(super) fn judge(
    node: &NodeEvidence,
    namesakes: &Namesakes,
    (stated, standards): (&Standards, &Standards),
    rulings: &mut Rulings,
) {
    let ports = &node.facts.ports;
    let shortfall = |(who, own): &(&str, &crate::Expectation)| {
        let (count, rate) =
            (own.ports.unwrap_or(own.port_rate.is_some().into()), own.port_rate.unwrap_or(0.0));
        let active = ports.iter().filter(|port| port.is_active() && port.rate_gbps >= rate).count();
        let at = own.port_rate.map(|rate| format!(" at {rate} Gb/s")).unwrap_or_default();
        (active < count.into())
            .then(|| format!("it has {}{at}, and {who} {count}", counted(active, "active port")))
    };
    // A port may have no cable by design, which only the user can tell.
    let may_have_spares =
        stated.iter().any(|standard| standard.1.ports.is_some() && shortfall(standard).is_none());
    // A rate with no count is that of every port.
    let due_rate =
        stated.iter().find_map(|(who, own)| Some((who, own.port_rate.filter(|_| own.ports.is_none())?)));
    let mut is_explained = false;
    for port in ports {
        let fault = match namesakes.0.get(&*port.name) {
            Some(best) if !port.is_active() || port.rate_gbps < *best => {
                Some(format!(", and on other nodes at {best} Gb/s"))
            }
            None if port.is_infiniband() && !may_have_spares && !node.wants_sockets => Some(String::new()),
            None => continue,
            _ if port.is_infiniband() && port.lanes == Some(1) => Some(", with one lane".into()),
            _ => due_rate
                .filter(|(_, rate)| port.rate_gbps < *rate)
                .map(|(who, rate)| format!(", and {who} {rate}")),
        };
        is_explained |= fault.is_some();
        let state = format!("it is {}", port.condition());
        rulings.add(
            codes::PORTS,
            Some(&port.name),
            unless(fault.map(|more| format!("{state}{more}")), &state),
        );
        if port.is_active() {
            under_load(port, node, rulings);
        }
    }
    match standards.iter().find_map(shortfall) {
        Some(lack) if !is_explained => _ = rulings.add(codes::PORTS, None, Ending::Failed(lack)),
        None if !is_explained && !ports.iter().any(Port::is_active) => {
            rulings.add(codes::PORTS, None, Ending::Needless("it has no active RDMA port".into()));
        }
        _ => {}
    }
}

fn under_load(before: &Port, node: &NodeEvidence, rulings: &mut Rulings) {
    let later = node.facts.ports_after.as_ref().map(|all| all.iter().find(|port| port.name == before.name));
    let ending = match later {
        None => unread(),
        Some(None) => Ending::Failed("it vanished under load".into()),
        Some(Some(after)) if !after.is_active() || after.rate_gbps < before.rate_gbps => {
            Ending::Failed(format!("after the load it is {}", after.condition()))
        }
        Some(Some(_)) if before.errors.is_empty() => Ending::Needless("it has no counters".into()),
        Some(Some(after)) => {
            let risen = after.errors.iter().filter_map(|(name, count)| {
                let rise = count.saturating_sub(*before.errors.get(name)?);
                let least = if OUTAGES.contains(&name.as_str()) { 1 } else { MANY_ERRORS };
                (rise >= least).then(|| format!("{name} rose by {rise} under load"))
            });
            unless(risen, "it stayed up under load, and its errors did not grow")
        }
    };
    rulings.add(codes::PORT_ERRORS, Some(&before.name), ending);
    if let Some((name, _)) = before.errors.iter().find(|(_, count)| **count >= MANY_ERRORS) {
        rulings
            .warn(codes::OLD_ERRORS, format!("{} had counted {MANY_ERRORS} or more of {name}", before.name));
    }
}
