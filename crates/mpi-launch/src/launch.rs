//! Planning, checking and launching, from a request to its report.

use gpurig_host::shell;

use gpurig_host::Context;

use crate::fabric::{Fabric, Network};
use crate::planning::Live;
use crate::prepare::{Prepared, Purpose};
use crate::run::run;
use crate::setup::Setup;
use crate::{CancelToken, Environment, Event, Finding, Plan, Report, Request, Result, Results, Verdict};

/// What [`launch`] would run. No host is contacted, so no subnet is chosen, and nothing is written.
pub fn plan(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Plan> {
    Context::run(env, cancel, on_event, |context| {
        let setup = Setup::new(request, true, context)?;
        setup.need_slots()?;
        let network = Network::named(request.interface().filter(|_| !setup.is_single_node));
        let fabric = Fabric::choose(&setup, None, network, context)?;
        context.step(format!("{}: {fabric}", setup.launcher));
        setup.mismatch().into_iter().for_each(|mismatch| context.notice(mismatch.message));
        Ok(Plan::new(&setup, &setup.hosts, setup.np, &fabric, &Live::default()))
    })
}

/// Looks at every host, and copies nothing but the tools of a deep check. What is wrong is in the report's findings.
pub fn check(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Report> {
    Context::run(env, cancel, on_event, |context| {
        let setup = Setup::new(request, false, context)?;
        let mut prepared = Prepared::new(&setup, Purpose::Check, context)?;
        prepared
            .findings
            .extend(setup.need_slots().err().map(|error| Finding::from_error(&error, "too-few-slots")));
        context.step(format!("{}: {}", setup.launcher, prepared.fabric));
        Ok(report(&prepared))
    })
}

/// Copies what the hosts lack, checks them, and runs the program. A failure of any of these is in the report.
pub fn launch(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Report> {
    Context::run(env, cancel, on_event, |context| {
        request.need_program()?;
        let setup = Setup::new(request, false, context)?;
        setup.need_slots()?;
        let prepared = Prepared::new(&setup, Purpose::Launch, context)?;
        let mut report = report(&prepared);
        if !report.passed() {
            return Ok(report);
        }
        context.step(format!("{}: {}\n{}", setup.launcher, prepared.fabric, shell::join(&report.plan.argv)));
        let outcome = run(&report.plan, &prepared, &|| request.timeout, on_event, context)?;
        let earlier = std::mem::replace(&mut report.results, outcome.results).findings;
        report.results.findings.splice(..0, earlier);
        report.seconds = Some(outcome.time.as_secs_f64());
        report.exit_code = match outcome.code {
            Some(code @ 1..) if !outcome.is_test => u8::try_from(code).unwrap_or(1),
            _ => u8::from(!report.passed()),
        };
        Ok(report)
    })
}

fn report(prepared: &Prepared) -> Report {
    let findings = [&prepared.silence[..], &prepared.findings].concat();
    let verdict = match findings
        .iter()
        .filter(|finding| finding.is_error())
        .map(|finding| &*finding.code)
        .collect::<Vec<_>>()[..]
    {
        [] => Verdict::Ok,
        ["not-one-job"] => Verdict::NotOneJob,
        _ => Verdict::Failed,
    };
    Report {
        plan: prepared.plan(&prepared.setup.hosts, prepared.setup.np),
        groups: prepared.comparison.groups(&prepared.looks),
        copied_to: prepared.copied_to.clone(),
        memory_gbps: prepared.memory_gbps.clone(),
        results: Results { verdict, avg_busbw: None, lowest_average: None, rows: Vec::new(), findings },
        exit_code: u8::from(verdict != Verdict::Ok),
        seconds: None,
    }
}
