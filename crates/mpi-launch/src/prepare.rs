//! The steps before any rank starts: look at the hosts, copy, and check.

use std::collections::BTreeMap;

use gpurig_host::Context;
use gpurig_slurm::fold_hosts;

use crate::check::deep::{self, Bandwidths};
use crate::check::{self, Comparison, tally};
use crate::fabric::{Fabric, Network};
use crate::hosts::is_this_host;
use crate::planning::Live;
use crate::remote::{Remote, last_words};
use crate::setup::Setup;
use crate::survey::Look;
use crate::survey::files::Wanted;
use crate::sync::{self, Delivery, Markers};
use crate::{Error, Finding, Host, Plan, Result, Severity, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Check,
    Launch,
    /// Goes on without the hosts that do not answer.
    Diagnosis,
}

pub(crate) struct Prepared<'a> {
    pub(crate) setup: &'a Setup<'a>,
    pub(crate) remote: Remote<'a>,
    /// The hosts that answered.
    pub(crate) looks: Vec<Look>,
    pub(crate) fabric: Fabric,
    pub(crate) comparison: Comparison,
    pub(crate) copied_to: Vec<String>,
    pub(crate) memory_gbps: BTreeMap<String, Bandwidths>,
    /// About the hosts that did not answer.
    pub(crate) silence: Vec<Finding>,
    pub(crate) findings: Vec<Finding>,
}

impl<'a> Prepared<'a> {
    pub(crate) fn new(setup: &'a Setup<'a>, purpose: Purpose, context: &Context) -> Result<Self> {
        let (request, remote) = (setup.request, Remote::open(setup, context)?);
        let cargo = if purpose == Purpose::Check { setup.cargo.tools_alone() } else { setup.cargo.clone() };
        cargo.make_copies()?;
        context.step(format!("Checking {}", fold_hosts(setup.hosts.iter().map(|host| &host.name))));
        let (looks, silence) = {
            let markers = Markers::place(&cargo);
            let paths = markers.paths();
            let answers =
                remote.each(&setup.hosts, |host| Look::at(&host.name, &paths, &remote, context.cancel));
            context.cancel.check()?;
            let failures = answers
                .iter()
                .zip(&setup.hosts)
                .filter_map(|(answer, host)| Some((answer.as_ref().err()?, &host.name)));
            let silence = unreachable(failures);
            (answers.into_iter().flatten().collect::<Vec<_>>(), silence)
        };

        let (mut comparison, mut findings) = (Comparison::default(), Vec::from_iter(setup.mismatch()));
        let mut network = Network::named(request.interface().filter(|_| !setup.is_single_node));
        if looks.len() > 1 {
            let own = looks.iter().find(|look| is_this_host(&look.host)).cloned();
            let own =
                own.map_or_else(|| Look::at(&gpurig_host::host_name(), &[], &remote, context.cancel), Ok)?;
            network = Network::choose(request.interface(), &looks, &own, &mut findings);
        }
        findings.extend(check::hardware(setup, &looks, &mut comparison));
        let fabric = Fabric::choose(setup, Some(&looks), network, context)?;
        let (copied_to, memory_gbps) = Default::default();
        let mut prepared =
            Self { setup, remote, looks, fabric, comparison, copied_to, memory_gbps, silence, findings };
        if request.no_check && purpose != Purpose::Check {
            prepared
                .findings
                .iter_mut()
                .filter(|finding| finding.is_error())
                .for_each(|finding| finding.severity = Severity::Warning);
        }
        // A check goes on to say all that is wrong, and a launch must not copy in vain.
        if purpose == Purpose::Launch && !prepared.silence.is_empty()
            || purpose != Purpose::Check && prepared.has_failed()
        {
            return Ok(prepared);
        }
        let deliveries = sync::deliveries(&cargo, &prepared.looks, context);
        prepared.copied_to = deliveries.iter().map(|delivery| delivery.host.clone()).collect();
        let failures = sync::deliver(&deliveries, false, &prepared.remote, context)?;
        if !failures.is_empty() {
            prepared.findings.extend(failures);
        } else if !request.no_check || purpose == Purpose::Check {
            prepared.compare(purpose, &deliveries, context)?;
        }
        Ok(prepared)
    }

    fn compare(&mut self, purpose: Purpose, deliveries: &[Delivery], context: &Context) -> Result<()> {
        let wanted = Wanted::new(self.setup, purpose != Purpose::Check, context);
        let mut comparison = self.comparison.clone();
        let mut findings = self.compare_files(&wanted, &mut comparison, context)?;
        // rsync takes files of equal size and time for equal.
        if purpose != Purpose::Check
            && !deliveries.is_empty()
            && findings.iter().any(|finding| finding.is_error() && finding.code.ends_with("-differs"))
        {
            comparison = self.comparison.clone();
            findings = sync::deliver(deliveries, true, &self.remote, context)?;
            findings.extend(self.compare_files(&wanted, &mut comparison, context)?);
        }
        if let Some(tools) = &self.setup.cargo.tools {
            let (measured, found) =
                deep::compare(tools, self.setup, &self.looks, &mut comparison, &self.remote, context)?;
            self.memory_gbps = measured;
            findings.extend(found);
        }
        self.comparison = comparison;
        self.findings.extend(findings);
        Ok(())
    }

    fn compare_files(
        &self,
        wanted: &Wanted,
        comparison: &mut Comparison,
        context: &Context,
    ) -> Result<Vec<Finding>> {
        let (own_name, mut hosts): (_, Vec<_>) =
            (gpurig_host::host_name(), self.looks.iter().map(|look| &look.host).collect());
        let is_outside =
            self.setup.cargo.paths().next().is_some() && !hosts.iter().any(|host| is_this_host(host));
        hosts.extend(is_outside.then_some(&own_name));
        let answers =
            self.remote.each(&hosts, |host| wanted.on(host, hosts.len() > 1, &self.remote, context));
        context.cancel.check()?;
        let mut findings = unreachable(
            answers.iter().zip(&hosts).filter_map(|(answer, host)| Some((answer.as_ref().err()?, *host))),
        );
        let answered = hosts.into_iter().zip(answers).filter_map(|(host, answer)| Some((host, answer.ok()?)));
        let (original, answers): (Vec<_>, Vec<_>) =
            answered.partition(|(host, _)| is_outside && **host == own_name);
        findings.extend(check::files::judge(self.setup, wanted, &answers, original.first(), comparison));
        Ok(findings)
    }

    /// Apart from the hosts that did not answer.
    pub(crate) fn has_failed(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    pub(crate) fn plan(&self, hosts: &[Host], np: u32) -> Plan {
        let job = self.remote.allocation.as_ref().map(|job| job.id().into());
        Plan::new(
            self.setup,
            hosts,
            np,
            &self.fabric,
            &Live { job, ssh_options: self.remote.sharing_options().into() },
        )
    }
}

fn unreachable<'a>(failures: impl Iterator<Item = (&'a Error, &'a String)>) -> Vec<Finding> {
    let fix = "check the name and --ssh-port, and that ssh lets you in there with no question asked";
    let causes = tally(failures.map(|(cause, host)| (last_words(cause, host), host)));
    causes
        .into_iter()
        .map(|(cause, hosts)| {
            error("unreachable", format!("cannot reach {}: {cause}", fold_hosts(hosts)), fix)
        })
        .collect()
}
