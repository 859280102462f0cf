//! NCCL's own settings, its warnings, and the network that it took.

use std::collections::BTreeSet;

use gpurig_slurm::fold_hosts;

use super::{Evidence, Fault, Ruling, SiteEvidence, Topic};
use crate::codes;
use crate::compare::{Comparison, tally};
use crate::log::causes::{CAUSES, Sort};
use crate::log::{Log, LogLine, SOCKET};
use crate::setup::Setup;
use crate::survey::{HostFacts, short};

const MOST_WARNINGS_SHOWN: usize = 8;

/// Whether a list such as that of `NCCL_IB_HCA` or `NCCL_SOCKET_IFNAME` takes `name`, which may end in a port as `:1`.
///
/// Its entries are starts of names, or whole names after a `=`. A `^` before all excludes them.
pub(crate) fn admits(list: &str, name: &str) -> bool {
    let (is_exclusion, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let (device, port) = name.split_once(':').unwrap_or((name, ""));
    let matches = |entry: &str| {
        let mut parts = entry.trim().split(':');
        let (start, own_port) =
            (parts.next().unwrap_or_default(), parts.next().filter(|port| !port.is_empty()));
        (device == start || !is_exact && device.starts_with(start)) && own_port.is_none_or(|own| own == port)
    };
    list.is_empty() || list.split(',').filter(|entry| !entry.is_empty()).any(matches) != is_exclusion
}

pub(super) fn wants_sockets(look: &HostFacts, setup: &Setup) -> bool {
    look.setting("NCCL_IB_DISABLE", setup)
        .is_some_and(|value| value.parse().is_ok_and(|value: i64| value != 0))
        || look.setting("NCCL_NET", setup).is_some_and(|name| name.eq_ignore_ascii_case(SOCKET))
}

/// Ranks that choose their networks differently cannot meet.
pub(super) fn differing_settings(site: &SiteEvidence, comparison: &mut Comparison) -> Vec<Fault> {
    let differs = |name: &str| {
        for look in &site.survey.looks {
            let value = look.setting(name, site.setup).filter(|value| !["", "0"].contains(&value.as_str()));
            comparison.note(name, &look.host, value.unwrap_or("unset".into()));
        }
        let fix = "set it alike in each host's shell and nccl.conf, or here, from where it is passed on";
        let (odd, message) = comparison.difference(name)?;
        Some(Fault::error(codes::SETTINGS_DIFFER, message, fix).among(odd))
    };
    ["NCCL_IB_DISABLE", "NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_TUNER_PLUGIN"]
        .into_iter()
        .filter_map(differs)
        .collect()
}

/// The hosts of the plan that call themselves so.
pub(super) fn planned<'a>(evidence: &Evidence, nodes: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let nodes: BTreeSet<_> = nodes.into_iter().map(|node| short(node)).collect();
    let looks = evidence.site.iter().flat_map(|site| &site.survey.looks);
    looks.filter(|look| nodes.contains(look.short_name())).map(|look| look.host.clone()).collect()
}

/// Also tells whether traffic between hosts went over sockets.
pub(super) fn rule(evidence: &Evidence, log: &Log) -> (Ruling, bool) {
    let (nccl, site) = (&log.nccl, evidence.site.zip(evidence.run));
    let looks = site.map(|(site, run)| site.looks_of(run.layout));
    let loggers: BTreeSet<_> = nccl.networks.values().flatten().collect();
    let hosts = looks.as_ref().map_or(log.ranks.hosts().count().max(loggers.len()), Vec::len);
    let ruling = match Vec::from_iter(nccl.networks.keys().map(String::as_str)).join(" and ") {
        _ if hosts == 1 => Ruling::unseen(Topic::Nccl, "all ranks were on one host, so no network was used"),
        names if names.is_empty() => Ruling::unseen(
            Topic::Nccl,
            "the log does not say which network it took; NCCL_DEBUG=INFO shows that",
        ),
        names => Ruling::seen(Topic::Nccl, format!("its network was {names}")),
    };
    let ruling = ruling.with(warnings(evidence, log));
    let all_hosts = |holds: &dyn Fn(&HostFacts, &Setup) -> bool| {
        site.zip(looks.as_ref()).map(|((site, _), looks)| looks.iter().all(|look| holds(look, site.setup)))
    };
    let has_ports = all_hosts(&|look, _| look.ports.iter().any(|port| port.is_active()));
    let is_asked_for = nccl.was_told_to_use_sockets || all_hosts(&wants_sockets) == Some(true);
    let cause = nccl.warnings.iter().filter_map(LogLine::cause).find(|cause| cause.sort == Sort::Rdma);
    let Some(on_sockets) = nccl.networks.get(SOCKET).filter(|_| hosts > 1) else {
        let cause = cause.filter(|_| hosts > 1 && nccl.networks.is_empty() && !is_asked_for);
        let fault = cause.map(|cause| {
            let message =
                format!("{}, and the log does not show that NCCL used RDMA all the same", cause.meaning);
            Fault::error(codes::SOCKETS, message, format!("{}; NCCL_DEBUG=INFO shows its network", cause.fix))
        });
        return (ruling.with(fault), false);
    };
    // One log may hold a run over each network.
    let is_mixed = loggers.len() > on_sockets.len();
    let fix = cause.map_or(
        "see that libibverbs and any plugin are installed there, and that NCCL_IB_HCA fits",
        |cause| cause.fix,
    );
    let (fix, took) = (
        format!("{fix}; NCCL_IB_DISABLE=1 asks for sockets"),
        format!("NCCL used sockets on {}", fold_hosts(on_sockets)),
    );
    let fault = if is_mixed {
        Some(
            Fault::error(codes::SOCKETS, format!("{took}, and another network on the rest"), fix)
                .on(planned(evidence, on_sockets)),
        )
    } else if is_asked_for {
        None
    } else if has_ports == Some(true)
        || cause.is_some()
        || nccl.networks.keys().any(|name| name.starts_with("IB"))
    {
        let why = cause.map(|cause| format!(": {}", cause.meaning)).unwrap_or_default();
        Some(Fault::error(codes::SOCKETS, format!("{took}, although there is RDMA{why}"), fix))
    } else {
        has_ports
            .is_none()
            .then(|| Fault::warning(codes::SOCKETS, took, format!("if the hosts have RDMA, {fix}")))
    };
    (ruling.with(fault), true)
}

fn warnings(evidence: &Evidence, log: &Log) -> Vec<Fault> {
    // Each rank words a warning with numbers of its own. A failed part's number is what matters, though.
    let mut grouped = tally(log.nccl.warnings.iter().map(|said| {
        let wording = match said.cause().map(|cause| cause.sort) {
            Some(Sort::Hardware) => said.text.clone(),
            Some(_) => String::new(),
            None => said.text.replace(|c: char| c.is_ascii_digit(), ""),
        };
        ((said.place, wording), said)
    }));
    grouped.sort_by_key(|((place, _), _)| place.unwrap_or(CAUSES.len() - 1));
    let fault = |(_, all): (_, Vec<&LogLine>)| {
        let (cause, hosts) = (all[0].cause(), BTreeSet::from_iter(all.iter().flat_map(|said| &said.host)));
        let meaning = cause.map(|cause| format!("{}: ", cause.meaning)).unwrap_or_default();
        let message = format!("{meaning}NCCL on {} warns `{}`", fold_hosts(&hosts), all[0].text);
        let fix = cause.map_or("look for it in NCCL's guide to troubleshooting", |cause| cause.fix);
        match cause.is_some_and(|cause| cause.sort == Sort::Hardware) {
            true => Fault::error(codes::HARDWARE_FAULT, message, fix).on(planned(evidence, hosts)),
            false => Fault::warning(codes::NCCL_WARNING, message, fix),
        }
    };
    grouped.into_iter().take(MOST_WARNINGS_SHOWN).map(fault).collect()
}
