//! Finding slow and failing hosts by running the program on pairs of them.

mod search;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use gpurig_host::Context;
use gpurig_slurm::fold_hosts;
use search::{Conclusion, Pair, Score, Search};
use serde::Serialize;

use crate::prepare::{Prepared, Purpose};
use crate::remote::in_parallel;
use crate::run::run;
use crate::setup::Setup;
use crate::{
    CancelToken, Environment, Error, Event, Finding, Host, Request, Result, Verdict, error, warning,
};

/// Each takes a launcher, three threads and a few descriptors on this machine.
const MOST_AT_ONCE: usize = 512;
/// With no timeout given, a pair gets ten times what the slowest so far has taken, within these bounds.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(600));

/// What a search for bad hosts comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Health {
    /// Every host passed.
    Healthy,
    /// Some hosts are to blame.
    Faulty,
    /// Something is wrong or unproved, and no host can be blamed.
    Inconclusive,
}

/// The result of [`diagnose`]. It displays as a summary.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Diagnosis {
    /// The verdict.
    pub verdict: Health,
    /// The hosts that are slow, fail or do not answer.
    pub bad: Vec<String>,
    /// The hosts that passed.
    pub good: Vec<String>,
    /// The rest.
    pub undecided: Vec<String>,
    /// The bus bandwidth of a good pair at the largest size, in GB/s.
    pub reference_busbw: Option<f64>,
    /// The pairs that ran at once in each round.
    pub rounds: Vec<Vec<Trial>>,
    /// The reasons for the verdict.
    pub findings: Vec<Finding>,
}

impl Diagnosis {
    /// Whether every host passed.
    pub fn passed(&self) -> bool {
        self.verdict == Health::Healthy
    }
}

/// One run of the program.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Trial {
    /// Where it ran.
    pub hosts: Vec<String>,
    /// The bus bandwidth at the largest size, in GB/s.
    pub busbw: Option<f64>,
    /// Why it failed, if it did.
    pub failure: Option<String>,
}

/// Runs the program on disjoint pairs of hosts, and then each suspect with hosts that have passed.
/// The number of rounds is at most 6 more than the binary logarithm of the number of hosts, and is usually 1 or 3.
pub fn diagnose(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Diagnosis> {
    Context::run(env, cancel, on_event, |context| {
        request.need_program()?;
        let setup = Setup::new(request, false, context)?;
        if setup.hosts.len() < 2 || request.np.is_some() {
            let fix = "name three or more hosts, and give the ranks of each as HOST:COUNT";
            return Err(Error::input("diagnose compares pairs of hosts, and takes no -np", fix));
        }
        let prepared = Prepared::new(&setup, Purpose::Diagnosis, context)?;
        let names: Vec<_> = prepared.looks.iter().map(|look| &look.host).collect();
        let (mut search, mut rounds) = (Search::new(names.len(), request.tolerance()), Vec::new());
        if !prepared.has_failed() {
            context.step(format!("{}: {}", setup.launcher, prepared.fabric));
            let longest = Mutex::new(None);
            while let pairs @ [_, ..] = &search.next_round()[..] {
                context.step(format!("Round {}: {} pairs", rounds.len() + 1, pairs.len()));
                let trials = in_parallel(pairs, MOST_AT_ONCE, |pair| {
                    trial(pair.map(|node| names[node]), &prepared, &longest, context)
                });
                let trials = trials.into_iter().collect::<Result<Vec<_>>>()?;
                search.record(pairs.iter().copied().zip(trials.iter().map(Trial::score)));
                trials
                    .iter()
                    .filter(|trial| !search.passes(trial.score()))
                    .for_each(|trial| context.step(format!("  {trial}")));
                rounds.push(trials);
            }
        }
        Ok(Diagnosis::new(search.conclusion(), rounds, &names, &prepared))
    })
}

fn trial(
    pair: [&String; 2],
    prepared: &Prepared,
    longest: &Mutex<Option<Duration>>,
    context: &Context,
) -> Result<Trial> {
    context.cancel.check()?;
    // Only pairs with equal ranks can be compared.
    let slots = prepared.setup.hosts.iter().map(|host| host.slots).min().unwrap_or(1);
    let plan = prepared.plan(&pair.map(|name| Host { name: name.clone(), slots }), 2 * slots);
    let learned = || {
        longest
            .lock()
            .ok()
            .and_then(|longest| *longest)
            .map(|longest| (longest * 10).clamp(PATIENCE.0, PATIENCE.1))
    };
    let limit = || prepared.setup.request.timeout.or_else(learned).or(Some(PATIENCE.1));
    let outcome = run(&plan, prepared, &limit, &drop, context)?;
    if let (Verdict::Ok, Ok(mut longest)) = (outcome.results.verdict, longest.lock()) {
        *longest = longest.max(Some(outcome.time));
    }
    let largest = outcome.results.rows.iter().max_by_key(|row| row.size);
    let busbw = largest.map(|row| {
        row.in_place.map_or(row.out_of_place.busbw, |other| other.busbw.midpoint(row.out_of_place.busbw))
    });
    let failure = outcome.results.findings.into_iter().find(Finding::is_error).map(|finding| finding.message);
    Ok(Trial { hosts: pair.map(String::clone).into(), busbw, failure })
}

impl Trial {
    fn score(&self) -> Score {
        if self.failure.is_some() { Score::Failed } else { Score::Ran(self.busbw) }
    }
}

impl Diagnosis {
    fn new(conclusion: Conclusion, rounds: Vec<Vec<Trial>>, names: &[&String], prepared: &Prepared) -> Self {
        let named = |nodes: &[usize]| nodes.iter().map(|&node| names[node].clone()).collect::<Vec<_>>();
        let mut diagnosis = Self {
            verdict: Health::Healthy,
            bad: named(&conclusion.bad),
            good: named(&conclusion.good),
            undecided: named(&conclusion.undecided),
            reference_busbw: conclusion.reference,
            rounds,
            findings: [&prepared.silence[..], &prepared.findings].concat(),
        };
        let blames: Vec<_> = diagnosis.bad.iter().map(|host| diagnosis.blame(host)).collect();
        let doubts = diagnosis.doubts(&conclusion, &|pair| named(&pair), prepared.setup.request);
        diagnosis.findings.extend(blames.into_iter().chain(doubts));
        // If none answers or passes, the fault is more likely the port or the key.
        let answered: BTreeSet<_> = names.iter().copied().collect();
        let silent =
            prepared.setup.hosts.iter().map(|host| host.name.clone()).filter(|name| !answered.contains(name));
        if diagnosis.good.is_empty() {
            diagnosis.undecided.extend(silent)
        } else {
            diagnosis.bad.extend(silent)
        }
        if diagnosis.findings.iter().any(Finding::is_error) {
            diagnosis.verdict = if diagnosis.bad.is_empty() { Health::Inconclusive } else { Health::Faulty };
        }
        diagnosis
    }

    fn blame(&self, host: &String) -> Finding {
        let trials: Vec<_> =
            self.rounds.iter().flatten().filter(|trial| trial.hosts.contains(host)).collect();
        let partners = fold_hosts(
            trials.iter().flat_map(|trial| &trial.hosts).filter(|own| *own != host).collect::<BTreeSet<_>>(),
        );
        let fix =
            format!("take {host} out, and look at its links and GPUs; `mpi-launch check --deep` tells more");
        match trials.iter().rev().find_map(|trial| trial.failure.as_ref()) {
            Some(failure) => {
                error("failing-node", format!("{host} fails with each of {partners}: {failure}"), fix)
            }
            None => {
                let best = trials.iter().filter_map(|trial| trial.busbw).fold(0.0, f64::max);
                let reference = self.reference_busbw.unwrap_or_default();
                error(
                    "slow-node",
                    format!(
                        "{host} is slow with each of {partners}: at most {best:.3} GB/s, where a good pair gives {reference:.3}"
                    ),
                    fix,
                )
            }
        }
    }

    fn doubts(
        &self,
        conclusion: &Conclusion,
        named: &dyn Fn(Pair) -> Vec<String>,
        request: &Request,
    ) -> Vec<Finding> {
        let cannot_tell = |why: String, fix: &str| error("cannot-tell", format!("cannot tell {why}"), fix);
        let mut doubts = Vec::new();
        if self.good.is_empty() {
            let cause = self.rounds.iter().flatten().find_map(|trial| trial.failure.as_ref());
            let why = cause.map_or("no pair could be run".into(), |cause| format!("no pair passed: {cause}"));
            doubts.push(cannot_tell(
                format!("which host is bad, as {why}"),
                "launch the program on two hosts, and read its output",
            ));
        } else if !self.undecided.is_empty() {
            doubts.push(cannot_tell(
                format!("about {}, for want of good hosts", fold_hosts(&self.undecided)),
                "add hosts that are known to be good",
            ));
        } else if self.reference_busbw.is_none() {
            doubts.push(warning(
                "speed-not-compared",
                "the program prints no bandwidth, so only failures were looked for",
                "run one of nccl-tests",
            ));
        } else if self.reference_busbw == Some(0.0) {
            doubts.push(cannot_tell(
                "which host is slow, as the bandwidths are 0".into(),
                "give larger sizes, such as -e 1G",
            ));
        } else if request.min_busbw.is_none() && self.good.len() + self.bad.len() == 2 {
            doubts.push(cannot_tell(
                "whether one pair is slow, with none to compare it to".into(),
                "add hosts, or give --min-busbw",
            ));
        }
        if conclusion.is_reference_doubtful {
            doubts.push(cannot_tell(
                "what a good pair gives, as a few are far faster than most".into(),
                "give --min-busbw",
            ));
        }
        let pairs = conclusion.unexplained.iter().map(|&pair| named(pair).join(" and "));
        let fix =
            "look at the switch and cables between them, and run it again in case the fault comes and goes";
        doubts.extend(pairs.map(|pair| {
            cannot_tell(format!("why {pair} do badly together, as each passes with others"), fix)
        }));
        doubts
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.hosts.join(" and "))?;
        match (&self.failure, self.busbw) {
            (Some(failure), _) => f.write_str(failure),
            (None, Some(busbw)) => write!(f, "{busbw:.3} GB/s"),
            (None, None) => f.write_str("passed"),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, hosts) in [("good", &self.good), ("bad", &self.bad), ("undecided", &self.undecided)] {
            if !hosts.is_empty() {
                writeln!(f, "{name}: {}", fold_hosts(hosts))?;
            }
        }
        write!(f, "verdict: {}", format!("{:?}", self.verdict).to_lowercase())
    }
}
