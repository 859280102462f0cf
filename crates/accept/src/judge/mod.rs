//! From evidence to a verdict. Nothing here looks or acts.

mod floors;
mod health;
pub(crate) mod inventory;
mod ports;
mod speed;

use std::collections::{BTreeMap, BTreeSet};

use gpurig_host::text::counted;
use gpurig_slurm::fold_hosts;

use crate::evidence::{Ending, Evidence, NodeEvidence, Trial};
use crate::{Check, Expectation, Finding, Outcome, Report, Request, Verdict, codes};

/// What each node must have, and who says so.
type Standards<'a> = [(&'static str, &'a Expectation)];

/// The checks and warnings so far, and the host that the next are about.
#[derive(Default)]
struct Rulings {
    checks: Vec<Check>,
    /// The hosts under each code and message.
    warnings: BTreeMap<(&'static str, String), Vec<String>>,
    host: Option<String>,
}

impl Rulings {
    fn add(&mut self, name: &str, part: Option<&str>, ending: Ending) -> &mut Check {
        let is_required = !matches!(ending, Ending::Needless(_));
        let (outcome, detail) = match ending {
            Ending::Proved(proof, _) => (Outcome::Passed, proof),
            Ending::Failed(why) => (Outcome::Failed, why),
            Ending::Missed(why) | Ending::Needless(why) => (Outcome::NotTested, why),
        };
        let (name, host, part) = (name.into(), self.host.clone(), part.map(Into::into));
        self.checks.push_mut(Check { name, host, part, outcome, is_required, detail, figure: None })
    }

    fn warn(&mut self, code: &'static str, message: String) {
        self.warnings.entry((code, message)).or_default().extend(self.host.clone());
    }

    fn add_trials(&mut self, trials: &[Trial], request: &Request) {
        for Trial { name, part, ending } in trials {
            match ending {
                // It only carries a speed.
                Ending::Proved(proof, _) if proof.is_empty() => continue,
                Ending::Needless(why) if *name == codes::GEMM && request.burn.is_some() => {
                    self.add(name, part.as_deref(), Ending::Missed(why.clone()))
                }
                _ => self.add(name, part.as_deref(), ending.clone()),
            };
        }
    }
}

/// The first of `faults`, or else `proof`.
fn unless(faults: impl IntoIterator<Item = String>, proof: impl Into<String>) -> Ending {
    faults.into_iter().next().map_or_else(|| Ending::Proved(proof.into(), Vec::new()), Ending::Failed)
}

pub(crate) fn judge(evidence: Evidence, request: &Request) -> Report {
    let (mut rulings, nodes) = (Rulings::default(), &evidence.nodes);
    let siblings = inventory::of_siblings(nodes);
    let stated = [
        request.expectation.as_ref().map(|own| ("the order says", own)),
        request.baseline.as_ref().map(|baseline| ("the baseline has", &baseline.hardware)),
    ];
    let stated: Vec<_> = stated.into_iter().flatten().collect();
    let standards = [&stated[..], &[("its siblings have", &siblings)]].concat();
    let (namesakes, is_cut_off) = (ports::Namesakes::of(nodes), is_cut_off(nodes));
    for node in nodes {
        rulings.host = Some(node.facts.host.clone());
        rulings.add(codes::NODE, None, reach(node, is_cut_off));
        if node.silence.is_some() {
            continue;
        } else if let Some(ending) = &node.unsurveyed {
            rulings.add(codes::GPUS, None, ending.clone());
        } else {
            inventory::judge(node, &standards, &mut rulings);
            health::judge(node, &standards, &mut rulings);
        }
        ports::judge(node, &namesakes, (&stated, &standards), &mut rulings);
        rulings.add_trials(&node.trials, request);
    }
    inventory::compare_versions(nodes, &mut rulings);
    rulings.host = None;
    rulings.add_trials(&evidence.trials, request);
    speed::judge(&evidence, request, &mut rulings);
    conclude(rulings, evidence, request)
}

/// Whether no other machine answers. That is more likely the fault of a key, a port or our own network.
fn is_cut_off(nodes: &[NodeEvidence]) -> bool {
    let others = || nodes.iter().filter(|node| !node.is_here);
    // A lone node that is lost under load may well have crashed.
    let counts_losses = others().count() > 1;
    others().all(|node| node.silence.is_some() || counts_losses && node.loss.is_some())
}

fn reach(node: &NodeEvidence, is_cut_off: bool) -> Ending {
    match (&node.silence, &node.loss) {
        (Some(cause), _) if node.is_untried => {
            Ending::Missed(format!("this machine could not try it: {cause}"))
        }
        (Some(cause), _) | (_, Some(cause)) if is_cut_off => {
            Ending::Missed(format!("no other machine answers: {cause}"))
        }
        (Some(cause), _) => Ending::Failed(format!("it does not answer: {cause}")),
        (None, loss) => {
            unless(loss.iter().map(|cause| format!("it was lost during the run: {cause}")), "it answered")
        }
    }
}

/// The only place that makes a verdict.
fn conclude(Rulings { checks, warnings, .. }: Rulings, evidence: Evidence, request: &Request) -> Report {
    let failed = || checks.iter().filter(|check| check.outcome == Outcome::Failed);
    let verdict = match () {
        () if failed().next().is_some() => Verdict::Failed,
        () if checks.iter().any(|check| check.is_required && check.outcome != Outcome::Passed) => {
            Verdict::Incomplete
        }
        () => Verdict::Passed,
    };
    let in_order = |hosts: BTreeSet<&String>| -> Vec<String> {
        evidence
            .nodes
            .iter()
            .map(|node| &node.facts.host)
            .filter(|host| hosts.contains(host))
            .cloned()
            .collect()
    };
    let on = |hosts: Vec<String>| {
        if hosts.is_empty() { String::new() } else { format!(" on {}", fold_hosts(hosts)) }
    };
    let errors = BTreeSet::from_iter(failed().map(|check| &check.name)).into_iter().map(|name| {
        let own = || failed().filter(|check| check.name == *name);
        let hosts = in_order(own().flat_map(|check| &check.host).collect());
        Finding::error(
            name,
            format!("{} failed{}", counted(own().count(), "check"), on(hosts)),
            codes::fix(name),
        )
    });
    let warnings = warnings.into_iter().map(|((code, message), hosts)| {
        Finding::warning(
            code,
            format!("on {}, {message}", fold_hosts(in_order(hosts.iter().collect()))),
            codes::fix(code),
        )
    });
    Report {
        verdict,
        timestamp_utc: String::new(),
        seconds: 0.0,
        gpurig_version: env!("CARGO_PKG_VERSION").into(),
        is_quick: request.is_quick,
        bad_hosts: in_order(failed().flat_map(|check| &check.host).collect()),
        findings: errors.chain(warnings).collect(),
        checks,
        nodes: evidence.nodes.into_iter().map(|node| node.facts).collect(),
        pairs: evidence.pairs,
        rounds: evidence.rounds,
    }
}
