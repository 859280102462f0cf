//! Finding slow and failing hosts by running the program on each alone, and on pairs of them.

mod conclusion;
mod findings;
mod own;
mod report;
mod schedule;
mod search;
#[cfg(test)]
mod simulation;
mod standard;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

pub use conclusion::Standing;
use findings::Inquiry;
use gpurig_host::text::counted;
use gpurig_host::{ByteSize, Context};
pub use own::{Printed, diagnose_with, plan_diagnosis_with};
pub use report::{Diagnosis, DiagnosisPlan, Health, HostFigure, Trial};
use schedule::Pair;
pub use search::Search;
use standard::Mark;
pub use standard::Score;

use crate::judge::{Fault, Ruling, Topic, ports_rate};
use crate::launch::dry_plan;
use crate::launcher::Launcher;
use crate::layout::Layout;
use crate::log::Log;
use crate::remote::in_parallel;
use crate::run::{Limit, Run, run};
use crate::setup::{Purpose, Setup};
use crate::site::Site;
use crate::{CancelToken, Environment, Error, Event, Finding, Request, Result, Verdict};

/// Each takes a launcher, three threads and a few descriptors on this machine.
const MOST_AT_ONCE: usize = 512;
/// With no timeout given, a run gets ten times what the slowest so far has taken, within these bounds.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(600));
/// From this size on, these collectives fill the ports between two hosts.
const FILLING_SIZE: ByteSize = ByteSize::mib(256);
const RINGS: [&str; 5] = ["all_gather", "all_reduce", "broadcast", "reduce", "reduce_scatter"];
/// Of the ports' rate. Sound hardware gives about nine tenths.
const LEAST_SHARE: f64 = 0.5;

/// Runs the program on each host alone and on pairs of hosts, and then each host in doubt with others that do well.
///
/// Up to 16 hosts, every pair is tried, and above that each host meets 6 others. It takes at most 60 rounds.
pub fn diagnose(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Diagnosis> {
    Context::run(env, cancel, on_event, |context| {
        let setup = set_up(None, request, Purpose::Diagnosis, context)?;
        let (mut site, mut aside) = (Site::look(&setup, context)?, Vec::new());
        let mut is_fit = set_aside_the_unfit(&mut site, &mut aside)?;
        if is_fit {
            site.copy(false)?;
            is_fit = set_aside_the_unfit(&mut site, &mut aside)?;
        }
        if is_fit {
            site.inspect()?;
            is_fit = set_aside_the_unfit(&mut site, &mut aside)?;
        }
        let mut inquiry = Inquiry::new(&site, aside);
        if is_fit {
            context.step(format!("{}: {}", setup.launcher, site.fabric));
            pursue(&mut inquiry, &|layout, limit| {
                run((&site.plan(layout), layout), &site.survey.looks, &site.remote, limit, &drop)
            })?;
        }
        Ok(inquiry.conclude())
    })
}

/// What [`diagnose`] would run if every host passed. No host is contacted.
pub fn plan_diagnosis(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<DiagnosisPlan> {
    Context::run(env, cancel, on_event, |context| {
        plan_rounds(&set_up(None, request, Purpose::DryRun, context)?, context)
    })
}

fn plan_rounds(setup: &Setup, context: &Context) -> Result<DiagnosisPlan> {
    let names = |pair: &Pair| pair.map(|node| setup.hosts[node].name.clone());
    let rounds: Vec<Vec<_>> =
        schedule::rounds(setup.hosts.len()).iter().map(|round| round.iter().map(names).collect()).collect();
    let plan = dry_plan(setup, |all| all.part(&rounds[0][0].each_ref(), equal_slots(&all)), context)?;
    Ok(DiagnosisPlan { plan, rounds })
}

fn set_up<'a>(
    launcher: Option<Launcher>,
    request: &'a Request,
    purpose: Purpose,
    context: &Context<'a>,
) -> Result<Setup<'a>> {
    request.need_program()?;
    if request.np.is_some() {
        return Err(Error::input("diagnose takes no -np", "give the ranks of each host as HOST:COUNT"));
    }
    let setup = Setup::with(launcher, request, purpose, context)?;
    match setup.hosts.len() {
        2.. => Ok(setup),
        _ => Err(Error::input(
            "diagnose compares pairs of hosts, and has only one",
            "name three or more with -H",
        )),
    }
}

/// Only runs with equal ranks can be compared.
fn equal_slots(layout: &Layout) -> u32 {
    layout.hosts.iter().map(|host| host.slots).min().unwrap_or(1)
}

/// Takes out the hosts that fail a check. Returns whether the rest can be run.
fn set_aside_the_unfit(site: &mut Site, aside: &mut Vec<(Topic, Fault)>) -> Result<bool> {
    loop {
        let (judgement, before) = (site.judge(), site.layout.hosts.len());
        let unfit: BTreeSet<_> = judgement.accusations().flat_map(|(_, fault)| &fault.hosts).collect();
        let names = site.layout.hosts.iter().map(|host| &host.name);
        let staying: BTreeSet<_> = names.filter(|name| !unfit.contains(name)).cloned().collect();
        // What fails everywhere is more likely a setting than the hosts.
        if unfit.is_empty() || staying.is_empty() {
            return Ok(!judgement.has_failed() && before > 1);
        }
        aside.extend(judgement.accusations().map(|(topic, fault)| (topic, fault.clone())));
        site.retain(|host| staying.contains(host))?;
        if site.layout.hosts.len() == before {
            return Ok(false);
        }
    }
}

/// One run, as the search and the user need it.
struct Attempt {
    trial: Trial,
    score: Score,
    /// What its log says of hosts and of NCCL.
    faults: Vec<Fault>,
    /// What it passed without testing.
    untested: Vec<Ruling>,
    /// Whether its figure can be held against the ports' rate.
    fills_ports: bool,
}

/// Runs the test on the ranks of a layout.
type Runner<'a> = &'a (dyn for<'b> Fn(&'b Layout, Limit) -> Result<(Run<'b>, Log)> + Sync);

fn pursue(inquiry: &mut Inquiry, runner: Runner) -> Result<()> {
    let (site, longest) = (inquiry.site, Mutex::new(None));
    let gpus = inquiry.slots * site.setup.program.gpus_per_rank();
    let (context, ports_rate) = (&site.remote.context, ports_rate(site.setup, &site.survey.looks, gpus));
    while let pairs @ [_, ..] = &inquiry.search.next_round()[..] {
        context.step(format!("Round {}: {}", inquiry.rounds.len() + 1, counted(pairs.len(), "run")));
        let attempts =
            in_parallel(pairs, MOST_AT_ONCE, |&pair| attempt(pair, inquiry.slots, site, runner, &longest));
        let attempts = attempts.into_iter().collect::<Result<Vec<_>>>()?;
        if attempts.iter().any(|attempt| attempt.fills_ports) {
            inquiry.ports_rate = ports_rate;
            inquiry.search.floor = site.setup.request.min_busbw.or(ports_rate.map(|rate| rate * LEAST_SHARE));
        }
        let accused = pairs.iter().zip(&attempts).flat_map(|(pair, attempt)| {
            let is_named = |node: &usize| {
                attempt.faults.iter().any(|fault| fault.hosts.contains(&site.layout.hosts[*node].name))
            };
            pair.iter().copied().filter(is_named)
        });
        inquiry.search.record(
            pairs.iter().copied().zip(attempts.iter().map(|attempt| attempt.score)).collect(),
            accused,
        );
        let mut trials = Vec::new();
        for ([one, other], Attempt { trial, score, faults, untested, .. }) in pairs.iter().zip(attempts) {
            let conclusion = &inquiry.search.conclusion;
            let standard = if one == other { conclusion.of_singles } else { conclusion.of_pairs };
            if standard.mark(score) != Mark::Pass {
                context.step(format!("  {trial}"));
            }
            for ruling in untested {
                if inquiry.untested.iter().all(|known| known.topic != ruling.topic) {
                    inquiry.untested.push(ruling);
                }
            }
            faults.into_iter().for_each(|fault| inquiry.note(fault));
            trials.push(trial);
        }
        inquiry.rounds.push(trials);
    }
    Ok(())
}

fn attempt(
    pair: Pair,
    slots: u32,
    site: &Site,
    runner: Runner,
    longest: &Mutex<Option<Duration>>,
) -> Result<Attempt> {
    site.remote.context.cancel.check()?;
    let mut names = Vec::from(pair.map(|node| &site.layout.hosts[node].name));
    names.dedup();
    let (layout, is_pair) = (site.layout.part(&names, slots), names.len() > 1);
    // A host alone is quicker than a pair, so it teaches no limit.
    let learned = || longest.lock().ok()?.map(|time| (time * 10).clamp(PATIENCE.0, PATIENCE.1));
    let limit = || site.setup.request.timeout.or_else(learned).or(Some(PATIENCE.1));
    let (run, log) = runner(&layout, &limit)?;
    let judgement = site.judge_with(&run, &log);
    let has_passed = judgement.verdict() == Verdict::Ok;
    if let (true, Ok(mut longest)) = (has_passed && is_pair, longest.lock()) {
        *longest = longest.max(Some(run.time));
    }
    // Within one host, ranks without a GPU measure its cores.
    let (is_on_gpus, collective) =
        (!log.ranks.gpus.is_empty(), log.collective.as_deref().or(site.setup.program.collective()));
    let busbw = log.peak.map(|peak| peak.busbw).filter(|_| is_pair || is_on_gpus);
    let is_filling = log.peak.is_some_and(|peak| peak.size >= FILLING_SIZE.0)
        && collective.is_some_and(|name| RINGS.contains(&name));
    let failure = judgement.findings().into_iter().find(Finding::is_error).map(|finding| finding.message);
    let untested = judgement.untested(&[Topic::Placement, Topic::Values, Topic::Nccl]);
    let untested = untested.filter(|_| has_passed && is_pair).collect();
    let rulings = judgement.rulings.into_iter();
    let faults = rulings.flat_map(|ruling| {
        ruling.faults.into_iter().filter(move |fault| ruling.topic == Topic::Nccl || !fault.hosts.is_empty())
    });
    Ok(Attempt {
        score: match () {
            () if log.wrong.is_some() => Score::Wrong,
            () if has_passed => Score::Ran(busbw),
            () => Score::Failed,
        },
        trial: Trial {
            hosts: names.into_iter().cloned().collect(),
            busbw,
            failure,
            has_wrong_values: log.wrong.is_some(),
        },
        faults: faults.collect(),
        untested,
        fills_ports: is_pair && is_on_gpus && is_filling,
    })
}
