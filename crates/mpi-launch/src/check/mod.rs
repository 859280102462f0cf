//! Judging what was found on the hosts.

pub(crate) mod deep;
pub(crate) mod files;

use std::collections::{BTreeMap, BTreeSet};

use gpurig_slurm::fold_hosts;

use crate::hosts::filled;
use crate::setup::Setup;
use crate::survey::Look;
use crate::{Finding, Group, Severity, warning};

/// The values under each key. The key with the most comes first, and among equals the one that came first.
pub(crate) fn tally<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: BTreeMap<K, (usize, Vec<V>)> = BTreeMap::new();
    for (place, (key, value)) in pairs.into_iter().enumerate() {
        groups.entry(key).or_insert((place, Vec::new())).1.push(value);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (place, values))| (std::cmp::Reverse(values.len()), *place));
    groups.into_iter().map(|(key, (_, values))| (key, values)).collect()
}

/// What each host has of each thing that should be the same on all.
#[derive(Debug, Clone, Default)]
pub(crate) struct Comparison(BTreeMap<String, Vec<(String, String)>>);

impl Comparison {
    pub(crate) fn note(&mut self, item: &str, host: &str, value: impl Into<String>) {
        self.0.entry(item.into()).or_default().push((value.into(), host.into()));
    }

    /// Says which hosts are odd, unless all agree on `item` but for those whose value is `ignored`.
    pub(crate) fn difference(&self, item: &str, ignored: &str) -> Option<String> {
        let values = self.0.get(item)?.iter().filter(|(value, _)| value != ignored);
        let groups = tally(values.map(|(value, host)| (value, host)));
        let (_, odd) = groups.split_first().filter(|(_, odd)| !odd.is_empty())?;
        let odd = fold_hosts(odd.iter().flat_map(|(_, hosts)| hosts));
        let all: Vec<_> =
            groups.iter().map(|(value, hosts)| format!("{value} on {}", fold_hosts(hosts))).collect();
        Some(format!("{item} differs on {odd}: {}", all.join("; ")))
    }

    /// The hosts that are alike, with what sets them apart from most.
    pub(crate) fn groups(&self, looks: &[Look]) -> Vec<Group> {
        let mut oddities: BTreeMap<&String, BTreeMap<String, String>> = BTreeMap::new();
        for (item, values) in &self.0 {
            for (value, hosts) in tally(values.iter().map(|(value, host)| (value, host))).into_iter().skip(1)
            {
                hosts.into_iter().for_each(|host| {
                    _ = oddities.entry(host).or_default().insert(item.clone(), value.clone())
                });
            }
        }
        let hosts =
            looks.iter().map(|look| (oddities.remove(&look.host).unwrap_or_default(), look.host.clone()));
        tally(hosts).into_iter().map(|(differences, hosts)| Group { hosts, differences }).collect()
    }
}

pub(crate) fn hardware(setup: &Setup, looks: &[Look], comparison: &mut Comparison) -> Vec<Finding> {
    let mut findings = Vec::new();
    for look in looks {
        comparison.note("the GPU count", &look.host, look.gpus.to_string());
        comparison.note("RDMA", &look.host, if look.has_rdma { "active" } else { "none" });
    }
    // Without a GPU anywhere, either none is needed or a container hides the kernel's files.
    if !setup.is_single_node && looks.iter().any(|look| look.gpus > 0) {
        let gpus: BTreeMap<_, _> = looks.iter().map(|look| (&look.host, look.gpus)).collect();
        let used = filled(&setup.hosts, setup.np);
        let short = used.iter().filter_map(|host| Some(((*gpus.get(&host.name)?, host.slots), &host.name)));
        let severity =
            if setup.needs_gpus || setup.is_named_as_a_test() { Severity::Error } else { Severity::Warning };
        for ((gpus, ranks), hosts) in tally(short.filter(|((gpus, ranks), _)| gpus < ranks)) {
            let message = format!("{} would run {ranks} ranks on {gpus} GPUs", fold_hosts(hosts));
            findings.push(Finding::new(
                severity,
                "too-few-gpus",
                message,
                "lower the count, or run `toolchain-probe doctor` there",
            ));
        }
    }
    let fix = "look at `ibstat` there; without RDMA on every host, all fall back to TCP";
    findings.extend(comparison.difference("RDMA", "").map(|message| warning("rdma-differs", message, fix)));
    let addresses = |look: &Look| look.links.iter().map(|link| link.address).collect::<BTreeSet<_>>();
    for (_, names) in tally(looks.iter().map(|look| ((&look.node_name, addresses(look)), &look.host))) {
        if names.len() > 1 {
            findings.push(warning(
                "same-host",
                format!("{} are one machine", fold_hosts(names)),
                "name it once",
            ));
        }
    }
    findings
}
