//! Putting what a search has concluded into rulings, and those into a diagnosis. Nothing here runs anything.

use std::collections::{BTreeMap, BTreeSet};

use gpurig_host::text::counted;
use gpurig_slurm::fold_hosts;

use super::conclusion::Standing;
use super::report::gbps;
use super::schedule::Pair;
use super::search::Search;
use super::standard::Mark;
use super::{Diagnosis, FILLING_SIZE, Health, HostFigure, LEAST_SHARE, Trial, equal_slots};
use crate::judge::{Fault, Ruling, Topic};
use crate::site::Site;
use crate::{Severity, Verdict, codes};

const MOST_NOTES: usize = 20;

/// All the evidence of a diagnosis.
pub(super) struct Inquiry<'a> {
    pub(super) site: &'a Site<'a>,
    /// The errors that took hosts out before any run.
    pub(super) aside: Vec<(Topic, Fault)>,
    pub(super) search: Search,
    /// The ranks of each host in a run.
    pub(super) slots: u32,
    /// In GB/s, if the runs can be held against it.
    pub(super) ports_rate: Option<f64>,
    pub(super) rounds: Vec<Vec<Trial>>,
    /// What the runs' logs have said.
    pub(super) faults: Vec<Fault>,
    /// For each topic, the first pair that passed without testing it.
    pub(super) untested: Vec<Ruling>,
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(site: &'a Site<'a>, aside: Vec<(Topic, Fault)>) -> Self {
        let (slots, request) = (equal_slots(&site.layout), site.setup.request);
        let has_singles = slots * site.setup.program.gpus_per_rank() > 1;
        let mut search = Search::new(site.layout.hosts.len(), request.tolerance(), has_singles);
        search.floor = request.min_busbw;
        let (rounds, faults, untested) = Default::default();
        Self { site, aside, search, slots, ports_rate: None, rounds, faults, untested }
    }

    /// Keeps all that accuses a host, and the first of the rest.
    pub(super) fn note(&mut self, fault: Fault) {
        let is_known = |own: &Fault| own.finding.message == fault.finding.message;
        if (!fault.hosts.is_empty() || self.faults.len() < MOST_NOTES) && !self.faults.iter().any(is_known) {
            self.faults.push(fault);
        }
    }

    fn name(&self, node: usize) -> &String {
        &self.site.layout.hosts[node].name
    }

    fn names(&self, standing: Standing) -> Vec<&String> {
        self.search.conclusion.nodes(standing).map(|node| self.name(node)).collect()
    }

    fn trials(&self) -> impl DoubleEndedIterator<Item = &Trial> + Clone {
        self.rounds.iter().flatten()
    }

    pub(super) fn conclude(self) -> Diagnosis {
        let mut by_host: BTreeMap<&String, Vec<&Trial>> = BTreeMap::new();
        for trial in self.trials() {
            trial.hosts.iter().for_each(|host| by_host.entry(host).or_default().push(trial));
        }
        let conclusion = &self.search.conclusion;
        let fails_alone = self.none_runs_alone().is_some_and(|fault| fault.finding.is_error());
        let good: BTreeSet<_> = self.names(Standing::Good).into_iter().filter(|_| !fails_alone).collect();
        let ran =
            (0..self.site.layout.hosts.len()).filter_map(|node| Some((node, by_host.get(self.name(node))?)));
        let figures = ran.map(|(node, trials)| (node, self.figure(node, trials, &good))).collect();

        let mut judgement = self.site.judge();
        for (topic, fault) in &self.aside {
            match judgement.rulings.iter_mut().find(|ruling| ruling.topic == *topic) {
                Some(ruling) => ruling.faults.push(fault.clone()),
                None => {
                    judgement.rule(Ruling::unseen(*topic, "too few hosts are left").with([fault.clone()]))
                }
            }
        }
        let hosts = self.site.setup.hosts.len() as u64;
        let untried_pairs = hosts * (hosts - 1) / 2 - self.search.pairs_tried() as u64;
        judgement.rulings.extend([self.nodes(&figures, &by_host), self.paths(untried_pairs), self.speed()]);
        judgement.rulings.extend(
            (!self.faults.is_empty())
                .then(|| Ruling::unseen(Topic::Nccl, "it gave warnings").with(self.faults.clone())),
        );
        self.untested.iter().for_each(|ruling| judgement.rule(ruling.clone()));

        // Where no host passes, silence is more likely the port's or the key's fault.
        let is_sure = |(topic, fault): &&(Topic, Fault)| {
            !fault.is_a_difference && (*topic != Topic::Hosts || !good.is_empty())
        };
        let mut bad: BTreeSet<_> =
            self.aside.iter().filter(is_sure).flat_map(|(_, fault)| &fault.hosts).collect();
        bad.extend(self.names(Standing::Bad));
        let listed = |holds: &dyn Fn(&String) -> bool| -> Vec<_> {
            self.site.setup.hosts.iter().map(|host| &host.name).filter(|name| holds(name)).cloned().collect()
        };
        let (bad, undecided) =
            (listed(&|name| bad.contains(name)), listed(&|name| !bad.contains(name) && !good.contains(name)));
        Diagnosis {
            verdict: match judgement.verdict() {
                Verdict::Ok => Health::Healthy,
                _ if bad.is_empty() => Health::Inconclusive,
                _ => Health::Faulty,
            },
            good: listed(&|name| good.contains(name)),
            bad,
            undecided,
            figures: figures.into_values().collect(),
            reference_busbw: conclusion.of_pairs.reference,
            ports_busbw: self.ports_rate,
            bad_paths: conclusion
                .bad_paths
                .iter()
                .map(|pair| pair.map(|node| self.name(node).clone()))
                .collect(),
            untried_pairs,
            checks: judgement.checks(),
            findings: judgement.findings(),
            rounds: self.rounds,
        }
    }

    fn figure(&self, node: usize, trials: &[&Trial], good: &BTreeSet<&String>) -> HostFigure {
        let (record, host) = (&self.search.conclusion.records[node], self.name(node));
        let median = |counts: &dyn Fn(&Trial) -> bool| {
            let mut figures: Vec<_> =
                trials.iter().filter(|trial| counts(trial)).filter_map(|trial| trial.busbw).collect();
            figures.sort_by(f64::total_cmp);
            figures.get(figures.len() / 2).copied()
        };
        let partners: BTreeSet<_> = record.paired.iter().map(|(partner, _)| *partner).collect();
        HostFigure {
            host: host.clone(),
            busbw: median(&|trial| trial.hosts.iter().any(|own| own != host && good.contains(own)))
                .or_else(|| median(&|trial| trial.hosts.len() > 1)),
            busbw_alone: median(&|trial| trial.hosts.len() == 1),
            partners: partners.into_iter().map(|partner| self.name(partner).clone()).collect(),
            runs: record.paired.len() + record.alone.len(),
            losses: record.paired.len() - record.passes + record.losses_alone(),
        }
    }

    fn nodes(
        &self,
        figures: &BTreeMap<usize, HostFigure>,
        by_host: &BTreeMap<&String, Vec<&Trial>>,
    ) -> Ruling {
        let (conclusion, layout) = (&self.search.conclusion, &self.site.layout);
        let blamed = conclusion.nodes(Standing::Bad).filter_map(|node| figures.get(&node));
        let mut faults: Vec<_> = blamed.map(|figure| self.blame(figure, &by_host[&figure.host])).collect();
        let undecided = self.names(Standing::Undecided);
        if !undecided.is_empty() && !conclusion.records.iter().any(|record| record.passes > 0) {
            let cause = self.trials().filter(|trial| trial.hosts.len() > 1).map(ToString::to_string).next();
            let why = cause.map_or("no pair could be run".into(), |cause| format!("no pair passed; {cause}"));
            faults.push(cannot_tell(
                &format!("about {}, as {why}", fold_hosts(&undecided)),
                "launch the program on two hosts, and read its output",
            ));
        } else if !undecided.is_empty() {
            let doubted: BTreeSet<_> = undecided.iter().copied().collect();
            let is_doubted = |trial: &Trial| trial.hosts.iter().any(|host| doubted.contains(host));
            let wrong = self.trials().filter(|trial| trial.has_wrong_values && is_doubted(trial)).count();
            let why = if wrong > 0 {
                format!("{} gave wrong values", counted(wrong, "run"))
            } else {
                "some runs did badly".into()
            };
            let fix = "run it again on those hosts with some that are known to be good, since the fault may come and go";
            faults.push(cannot_tell(
                &format!("about {}: {why}, and too few to blame a host", fold_hosts(&undecided)),
                fix,
            ));
        }
        faults.extend(self.none_runs_alone());
        let each = self.slots * self.site.setup.program.gpus_per_rank();
        let spare: Vec<_> =
            layout.gpus.iter().filter(|(_, gpus)| **gpus > each).map(|(host, _)| host).collect();
        let cut: Vec<_> =
            layout.hosts.iter().filter(|host| host.slots > self.slots).map(|host| &host.name).collect();
        if !spare.is_empty() || !cut.is_empty() {
            let (hosts, ranks) = (
                fold_hosts(if spare.is_empty() { cut } else { spare }),
                counted(self.slots as usize, "rank"),
            );
            let message = format!(
                "every host ran {ranks}, as pairs must be equal, so the other GPUs or slots of {hosts} were not tested"
            );
            faults.push(Fault::warning(
                codes::GPUS_UNTESTED,
                message,
                "give each host a count for all its GPUs, and diagnose smaller hosts apart",
            ));
        }
        Ruling::seen(Topic::Nodes, format!("each passed, in {}", counted(self.rounds.len(), "round")))
            .with(faults)
    }

    /// A program of the user's may need two hosts, whereas a test does not.
    fn none_runs_alone(&self) -> Option<Fault> {
        let mut alone = self.trials().filter(|trial| trial.hosts.len() == 1);
        let first = alone.clone().next()?;
        let is_test = self.search.conclusion.of_pairs.reference.is_some();
        let severity = if is_test { Severity::Error } else { Severity::Warning };
        let message = format!("cannot tell why no host passes alone; {first}");
        let fault = Fault::new(
            severity,
            codes::CANNOT_TELL,
            message,
            "launch the program on one host, and read its output",
        );
        alone.all(|trial| trial.failure.is_some() && !trial.has_wrong_values).then_some(fault)
    }

    fn blame(&self, figure: &HostFigure, trials: &[&Trial]) -> Fault {
        let (host, conclusion) = (&figure.host, &self.search.conclusion);
        let fix =
            format!("take {host} out, and look at its links and GPUs; `mpi-launch check --deep` tells more");
        let failed: Vec<_> = trials.iter().filter(|trial| trial.failure.is_some()).collect();
        let (wrong, runs) = (trials.iter().filter(|trial| trial.has_wrong_values).count(), trials.len());
        // A run on the host alone is the surest, and its last run the most likely to have had a good partner.
        let telling = failed
            .iter()
            .max_by_key(|trial| trial.hosts.len() == 1)
            .filter(|_| 2 * failed.len() >= figure.losses);
        let is_slow_alone = figure
            .busbw_alone
            .is_some_and(|own| conclusion.of_singles.mark(super::Score::Ran(Some(own))) != Mark::Pass);
        let (own, standard, how) = match is_slow_alone {
            true => (figure.busbw_alone, conclusion.of_singles, "alone"),
            false => (figure.busbw, conclusion.of_pairs, "in pairs"),
        };
        match (telling, own.zip(standard.reference)) {
            (Some(_), _) if 2 * wrong >= failed.len() => Fault::error(
                codes::CORRUPTING_NODE,
                format!("{host} was in {wrong} runs with wrong values, of its {runs}"),
                fix,
            ),
            (Some(trial), _) => Fault::error(
                codes::FAILING_NODE,
                format!("{host} failed in {} of {runs} runs; {trial}", failed.len()),
                fix,
            ),
            (None, figures) => {
                let figures = figures.map(|(own, best)| {
                    format!("; {how} it gives {}, and the best {}", gbps(own), gbps(best))
                });
                let message = format!(
                    "{host} was slow in {} of {runs} runs{}",
                    figure.losses - failed.len().min(figure.losses),
                    figures.unwrap_or_default()
                );
                Fault::error(codes::SLOW_NODE, message, fix)
            }
        }
    }

    fn paths(&self, untried: u64) -> Ruling {
        let fault = |pair: &Pair| {
            let names = pair.map(|node| self.name(node).clone());
            let last = self.trials().rfind(|trial| trial.hosts == names).map(ToString::to_string);
            let message =
                format!("{}; they always do badly together, and well with others", last.unwrap_or_default());
            Fault::error(codes::BAD_PATH, message, "look at the switches and cables between them")
        };
        let tried = self.search.pairs_tried();
        match untried {
            0 => Ruling::seen(Topic::Paths, format!("every pair was tried, {tried} in all")),
            _ => Ruling::unseen(
                Topic::Paths,
                format!(
                    "{tried} pairs were tried, which each host's line names, and the other {untried} were not"
                ),
            ),
        }
        .with(self.search.conclusion.bad_paths.iter().map(fault))
    }

    /// Whether the best pairs are fast enough, since hosts that are all slow are also all alike.
    fn speed(&self) -> Ruling {
        let (conclusion, least) = (&self.search.conclusion, self.site.setup.request.min_busbw);
        let Some(best) = conclusion.of_pairs.reference else {
            let has_passes = conclusion.records.iter().any(|record| record.passes > 0);
            let (message, fix) = (
                "the program prints no bandwidth, so only failures were looked for",
                "run one of nccl-tests",
            );
            return Ruling::unseen(Topic::Speed, "no pair gave a figure")
                .with(has_passes.then(|| Fault::warning(codes::SPEED_NOT_COMPARED, message, fix)));
        };
        let against = least.map(|least| {
            (
                least,
                format!("--min-busbw asks for {least}"),
                "look at what all hosts share: their switches and NCCL's settings",
            )
        });
        let against = against.or(self.ports_rate.map(|rate| {
            let fix = "look at GPUDirect RDMA, PCI ACS and the switches; if this is what the hardware gives, say so with --min-busbw";
            (rate * LEAST_SHARE, format!("the ports carry {}, of which half is asked for", gbps(rate)), fix)
        }));
        let mut ruling = match &against {
            Some((floor, what, fix)) => {
                let figures = format!("the best pairs give {}, and {what}", gbps(best));
                Ruling::seen(Topic::Speed, &figures)
                    .with((best < *floor).then(|| Fault::error(codes::TOO_SLOW, figures, *fix)))
            }
            None => Ruling::unseen(
                Topic::Speed,
                format!(
                    "the pairs were only compared with each other; give --min-busbw, or over RDMA sizes from {FILLING_SIZE}"
                ),
            ),
        };
        if best == 0.0 {
            ruling.faults.push(cannot_tell(
                "which host is slow, as the bandwidths are 0",
                "give larger sizes, such as -e 1G",
            ));
        } else if against.is_none() && self.search.pairs_tried() == 1 {
            ruling.faults.push(cannot_tell(
                "whether one pair is slow, with none to compare it to",
                "add hosts, or give --min-busbw",
            ));
        }
        let outliers = [conclusion.of_pairs.outlier, conclusion.of_singles.outlier].into_iter().flatten();
        ruling.with(outliers.map(|pair| {
            let hosts = fold_hosts(BTreeSet::from(pair).into_iter().map(|node| self.name(node)));
            cannot_tell(
                &format!("what a good run gives, as one on {hosts} was far faster than all others"),
                "run it again on an idle network",
            )
        }))
    }
}

fn cannot_tell(what: &str, fix: &str) -> Fault {
    Fault::error(codes::CANNOT_TELL, format!("cannot tell {what}"), fix)
}
