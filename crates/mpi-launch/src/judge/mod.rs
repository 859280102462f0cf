//! From evidence to a verdict. Nothing here looks or acts.
//!
//! Each topic gets a [`Ruling`]: what was seen of it, or why nothing was, and its faults. [`Judgement::verdict`] is the
//! only place that makes a verdict of those.

mod deep;
mod files;
mod gpus;
mod hosts;
mod nccl;
mod placement;
mod rdma;
mod ruling;
mod run;

use gpurig_slurm::Gpus;
pub(crate) use hosts::mismatch;
pub(crate) use nccl::admits;
pub(crate) use rdma::ports_rate;
pub use ruling::{Check, Outcome, Verdict};
pub(crate) use ruling::{Fault, Judgement, Ruling, Topic};
pub(crate) use run::is_test;

use crate::fabric::Fabric;
use crate::layout::Layout;
use crate::log::Log;
use crate::run::Run;
use crate::setup::{Purpose, Setup};
use crate::survey::{HostFacts, Survey};

/// All that a verdict can rest on. A saved log has only the last part, and a check only the first.
pub(crate) struct Evidence<'a> {
    pub(crate) site: Option<SiteEvidence<'a>>,
    pub(crate) run: Option<&'a Run<'a>>,
    pub(crate) log: Option<&'a Log>,
}

/// What was asked for, what was seen of the hosts, and what was decided.
#[derive(Clone, Copy)]
pub(crate) struct SiteEvidence<'a> {
    pub(crate) setup: &'a Setup<'a>,
    pub(crate) survey: &'a Survey,
    pub(crate) layout: &'a Layout,
    pub(crate) fabric: &'a Fabric,
    /// The GPUs of the Slurm job, if there is one.
    pub(crate) job: Option<&'a Gpus>,
}

pub(crate) fn judge(evidence: &Evidence) -> Judgement {
    let mut judgement = Judgement::default();
    // A diagnosis judges its hosts once, and not with each of its runs.
    if let Some(site) =
        evidence.site.filter(|site| site.setup.purpose != Purpose::Diagnosis || evidence.run.is_none())
    {
        judge_site(&site, evidence.log, &mut judgement);
    }
    if let Some(log) = evidence.log {
        run::judge(evidence, log, &mut judgement);
    }
    judgement
}

fn judge_site(site: &SiteEvidence, log: Option<&Log>, judgement: &mut Judgement) {
    let Setup { purpose, request, program, .. } = site.setup;
    let mut hardware = Vec::from_iter([gpus::rule(site, &mut judgement.comparison)]);
    hardware.extend(rdma::rule(site, &mut judgement.comparison));
    if *purpose == Purpose::Launch && !program.needs_gpus() && !log.is_some_and(Log::is_test) {
        hardware.iter_mut().for_each(|ruling| ruling.waive("the program is not known to use them"));
    }
    let mut waivable =
        [hardware, Vec::from_iter(hosts::network(site)), Vec::from_iter(hosts::launcher(site))].concat();
    if request.no_check && *purpose != Purpose::Check {
        waivable.iter_mut().for_each(|ruling| ruling.waive("--no-check"));
    }
    let files = files::rule(site, &mut judgement.comparison);
    let deep = deep::rule(site, &mut judgement.comparison);
    let rulings = [hosts::answers(site), hosts::slots(site)].into_iter().chain(waivable);
    judgement.rulings.extend(rulings.chain(files::copies(site)).chain([files]).chain(deep));
    if *purpose == Purpose::Launch {
        judgement.rulings.push(Ruling::missed(Topic::Ending, "the program has not run", "launch it again"));
    }
}

impl<'a> SiteEvidence<'a> {
    /// The hosts of `layout` that get ranks, as they were seen.
    fn looks_of(&self, layout: &Layout) -> Vec<&'a HostFacts> {
        let used: std::collections::HashSet<_> = layout.filled().into_iter().map(|host| host.name).collect();
        self.survey.looks.iter().filter(|look| used.contains(&look.host)).collect()
    }
}
