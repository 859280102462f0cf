//! A diagnosis whose ranks are a fleet's jobs, and so need no MPI and no files on the hosts.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use gpurig_host::Context;

use super::findings::Inquiry;
use super::{Diagnosis, DiagnosisPlan, PATIENCE, plan_rounds, pursue, set_aside_the_unfit, set_up};
use crate::fleet::{Cluster, Fleet};
use crate::launcher::Launcher;
use crate::log::Log;
use crate::run::Run;
use crate::setup::Purpose;
use crate::site::Site;
use crate::{Error, Request, Result};

/// What a run printed, in the form of nccl-tests.
#[derive(Debug)]
pub struct Printed {
    /// The table, with NCCL's log and any failure.
    pub text: String,
    /// Whether it came to its end.
    pub is_whole: bool,
}

/// Runs an all-reduce on so many GPUs of each of those nodes. It gives up after so long without progress.
type AllReduce<'a> = &'a (dyn Fn(&Fleet, &[usize], u32, &dyn Fn() -> Duration) -> Result<Printed> + Sync);

/// The checks of the hosts are those for that test.
fn as_a_test(request: &Request) -> Result<Request> {
    let needs_program = [
        ("--deep", request.deep.is_some()),
        ("--sync", !request.sync.is_empty()),
        ("--launcher-flags", !request.launcher_flags.is_empty()),
        ("--transport", request.transport.is_some()),
    ];
    if let Some((flag, _)) = needs_program.iter().find(|(_, is_given)| *is_given) {
        return Err(Error::input(
            format!("{flag} needs a program to launch"),
            "name one, or leave the flag out",
        ));
    }
    Ok(Request { command: vec!["all_reduce_perf".into()], no_sync: true, ..request.clone() })
}

/// Of the launchers only srun matters, for which a job is asked.
fn launcher(request: &Request) -> Option<Launcher> {
    Some(Launcher::assumed(request.launcher.as_deref().or(request.profile.launcher.as_deref())))
}

/// As [`diagnose`](super::diagnose), with `all_reduce` for a program.
pub fn diagnose_with(
    all_reduce: AllReduce,
    worker: &Path,
    request: &Request,
    context: &Context,
) -> Result<Diagnosis> {
    let request = &as_a_test(request)?;
    let setup = set_up(launcher(request), request, Purpose::Diagnosis, context)?;
    let (mut site, mut aside) = (Site::look(&setup, context)?, Vec::new());
    let is_fit = set_aside_the_unfit(&mut site, &mut aside)?;
    let mut inquiry = Inquiry::new(&site, aside);
    if is_fit {
        let places: HashMap<_, _> = site.layout.hosts.iter().map(|host| &host.name).zip(0..).collect();
        let hosts: Vec<_> =
            setup.hosts.iter().filter(|host| places.contains_key(&host.name)).cloned().collect();
        let fleet = Fleet::start(&Cluster::of(request, worker), &hosts, &site.remote)?;
        pursue(&mut inquiry, &|layout, limit| {
            let (nodes, began) =
                (Vec::from_iter(layout.hosts.iter().map(|host| places[&host.name])), Instant::now());
            let printed =
                all_reduce(&fleet, &nodes, layout.hosts[0].slots, &|| limit().unwrap_or(PATIENCE.1))?;
            let run = Run {
                layout,
                code: Some((!printed.is_whole).into()),
                time: began.elapsed(),
                reports: Vec::new(),
            };
            Ok((run, Log::parse(printed.text.as_bytes())?))
        })?;
    }
    Ok(inquiry.conclude())
}

/// As [`plan_diagnosis`](super::plan_diagnosis). `command` does for the first pair what the diagnosis would.
pub fn plan_diagnosis_with(command: &[&str], request: &Request, context: &Context) -> Result<DiagnosisPlan> {
    let request = &as_a_test(request)?;
    let quiet = Context::new(context.env, context.cancel, &drop);
    let mut rounds = plan_rounds(&set_up(launcher(request), request, Purpose::DryRun, context)?, &quiet)?;
    let (plan, hosts) = (&mut rounds.plan, ["-H".into(), rounds.rounds[0][0].join(",")]);
    plan.argv = command.iter().map(|&word| word.into()).chain(hosts).collect();
    (plan.launcher, plan.transport) = ("gpurig".into(), "default".into());
    (plan.variables, plan.files, plan.unset) = Default::default();
    Ok(rounds)
}
