//! Whom the runs so far blame, and whom they clear.
//!
//! A pair's loss may be the fault of either node, or of the path between them. A node is blamed when it loses so much more
//! often than its partners do without it that chance is ruled out. It is cleared when every loss of its has a culprit.

use std::collections::{BTreeMap, BTreeSet};

use super::schedule::{Pair, ordered};
use super::standard::{Mark, Score, Standard};

/// A node is never blamed for fewer losses, nor cleared by fewer passes.
pub(super) const STRIKES: usize = 3;
/// After so many passes, more runs are unlikely to show a fault again.
pub(super) const CALM: usize = 10;
/// The accepted chance of blaming any good node of a cluster at one look.
const RISK: f64 = 1e-3;
/// So many near misses of one node can be chance.
const CHANCE_MISSES: usize = 2;

/// What the runs say of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Each of its losses has another culprit.
    Good,
    /// It is to blame.
    Bad,
    /// Neither is shown.
    Undecided,
}

/// One node's runs, in their order.
#[derive(Debug, Clone, Default)]
pub(super) struct Record {
    pub(super) alone: Vec<Mark>,
    /// Each with the partner.
    pub(super) paired: Vec<(usize, Mark)>,
    pub(super) passes: usize,
    pub(super) is_blamed: bool,
    /// The places in `paired` of the losses that have no culprit.
    pub(super) unexplained: Vec<usize>,
}

impl Record {
    /// Whether its partners' results say anything about them.
    pub(super) fn works(&self) -> bool {
        self.passes > 0 && !self.is_blamed
    }

    pub(super) fn losses_alone(&self) -> usize {
        self.alone.iter().filter(|mark| **mark != Mark::Pass).count()
    }

    /// Whether its open losses are no more than noise.
    pub(super) fn is_clean(&self) -> bool {
        let marks = || self.unexplained.iter().map(|&at| self.paired[at].1).chain(self.alone.iter().copied());
        marks().all(|mark| matches!(mark, Mark::Pass | Mark::NearMiss))
            && marks().filter(|mark| *mark == Mark::NearMiss).count() <= CHANCE_MISSES
    }

    /// Its passes after the run at `place`.
    pub(super) fn passes_since(&self, place: usize) -> usize {
        self.paired[place..].iter().filter(|(_, mark)| *mark == Mark::Pass).count()
    }

    /// No output tells which of two nodes gave a wrong value. So even a culprit's partner has to prove itself anew.
    pub(super) fn is_on_probation(&self) -> bool {
        self.paired
            .iter()
            .rposition(|(_, mark)| *mark == Mark::Wrong)
            .is_some_and(|at| self.passes_since(at) < CALM)
    }

    /// Whether every run with `partner` was lost, other than by a wrong value, and how many there were.
    pub(super) fn always_loses_with(&self, partner: usize) -> Option<usize> {
        let is_lost = |mark| matches!(mark, Mark::Loss | Mark::NearMiss);
        self.with(partner).all(is_lost).then(|| self.with(partner).count())
    }

    pub(super) fn standing(&self) -> Standing {
        match () {
            () if self.is_blamed => Standing::Bad,
            () if self.passes >= STRIKES && self.is_clean() && !self.is_on_probation() => Standing::Good,
            () => Standing::Undecided,
        }
    }

    /// Its runs with `partner`.
    pub(super) fn with(&self, partner: usize) -> impl Iterator<Item = Mark> + Clone {
        self.paired.iter().filter(move |(own, _)| *own == partner).map(|(_, mark)| *mark)
    }
}

#[derive(Debug, Default)]
pub(super) struct Conclusion {
    pub(super) records: Vec<Record>,
    pub(super) of_pairs: Standard,
    pub(super) of_singles: Standard,
    /// Pairs that always lose together, although each works with others.
    pub(super) bad_paths: BTreeSet<Pair>,
}

/// Losses among runs.
#[derive(Clone, Copy, Default)]
struct Share(usize, usize);

impl Share {
    fn of(marks: impl Iterator<Item = Mark>) -> Self {
        marks.fold(Self(0, 0), |Self(lost, all), mark| Self(lost + usize::from(mark != Mark::Pass), all + 1))
    }
}

impl Conclusion {
    /// `accused` have reported a fault of their own.
    pub(super) fn new(
        nodes: usize,
        runs: &[(Pair, Score)],
        accused: &BTreeSet<usize>,
        tolerance: f64,
        floor: Option<f64>,
    ) -> Self {
        let is_single = |(pair, _): &&(Pair, Score)| pair[0] == pair[1];
        let of_pairs = Standard::of(runs.iter().filter(|run| !is_single(run)), tolerance, floor);
        let of_singles = Standard::of(runs.iter().filter(is_single), tolerance, None);
        // Some programs need two hosts.
        let runs_alone = runs.iter().filter(is_single).any(|(_, score)| matches!(score, Score::Ran(_)));
        let mut records = vec![Record::default(); nodes];
        for &([one, other], score) in runs {
            if one != other {
                let mark = of_pairs.mark(score);
                for (node, partner) in [(one, other), (other, one)] {
                    records[node].paired.push((partner, mark));
                    records[node].passes += usize::from(mark == Mark::Pass);
                }
            } else if runs_alone || matches!(score, Score::Wrong) {
                records[one].alone.push(of_singles.mark(score));
            }
        }
        for (node, record) in records.iter_mut().enumerate() {
            record.is_blamed = accused.contains(&node)
                || record.alone.contains(&Mark::Wrong)
                || record.losses_alone() >= STRIKES;
        }
        let mut conclusion = Self { records, of_pairs, of_singles, bad_paths: BTreeSet::new() };
        while let culprits @ [_, ..] = &conclusion.culprits()[..] {
            culprits.iter().for_each(|&node| conclusion.records[node].is_blamed = true);
        }
        conclusion.explain(accused);
        conclusion
    }

    /// The runs of `node` whose partners work.
    pub(super) fn telling(&self, node: usize) -> impl Iterator<Item = (usize, Mark)> + Clone {
        self.records[node].paired.iter().copied().filter(|(partner, _)| self.records[*partner].works())
    }

    fn culprits(&self) -> Vec<usize> {
        let (records, nodes) = (&self.records, 0..self.records.len());
        let shares: Vec<_> =
            nodes.clone().map(|node| Share::of(self.telling(node).map(|(_, mark)| mark))).collect();
        let working = nodes.clone().filter(|&node| records[node].works());
        let twice_all =
            working.fold(Share::default(), |sum, node| Share(sum.0 + shares[node].0, sum.1 + shares[node].1));
        let is_culprit = |&node: &usize| {
            let (record, Share(lost, all)) = (&records[node], shares[node]);
            if record.is_blamed || lost < STRIKES {
                return false;
            }
            let mut by_partner: BTreeMap<usize, Share> = BTreeMap::new();
            for (partner, mark) in self.telling(node) {
                let share = by_partner.entry(partner).or_default();
                *share = Share(share.0 + usize::from(mark != Mark::Pass), share.1 + 1);
            }
            let without = |all: Share, own: Share| {
                if record.works() { Share(all.0 - own.0, all.1 - own.1) } else { all }
            };
            let rest = without(Share(twice_all.0 / 2, twice_all.1 / 2), shares[node]);
            let of_partner = |(&partner, &own): (&usize, &Share)| {
                let Share(lost, all) = without(shares[partner], own);
                own.1 as f64 * lost as f64 / all.max(1) as f64
            };
            let usual = (by_partner.iter().map(of_partner).sum::<f64>() / all as f64)
                .max((rest.0 + 1) as f64 / (rest.1 + 2) as f64);
            // The losses with one partner may all be those of one path.
            let repeats = by_partner
                .values()
                .map(|share| share.0 - share.0.min(1))
                .max()
                .filter(|_| record.works())
                .unwrap_or(0);
            by_partner.values().filter(|share| share.0 > 0).count() >= 2
                && lost - repeats >= STRIKES
                && chance_of(Share(lost - repeats, all - repeats), usual) < RISK / records.len() as f64
        };
        nodes.filter(is_culprit).collect()
    }

    fn explain(&mut self, accused: &BTreeSet<usize>) {
        let records = &self.records;
        // A node that is slow or dead may be blamed for that alone, and so does not account for a wrong value.
        let corrupts = |node: usize| {
            let record = &records[node];
            let wrong = record.paired.iter().filter(|(_, mark)| *mark == Mark::Wrong);
            let partners: BTreeSet<_> = wrong.map(|(partner, _)| partner).collect();
            let mut marks = self.telling(node).map(|(_, mark)| mark).chain(record.alone.iter().copied());
            record.is_blamed
                && (partners.len() >= 2 && marks.all(|mark| mark != Mark::Loss)
                    || record.alone.contains(&Mark::Wrong)
                    || accused.contains(&node))
        };
        let corrupts: Vec<_> = (0..records.len()).map(corrupts).collect();
        let mut open = vec![Vec::new(); records.len()];
        for (node, record) in records.iter().enumerate().filter(|(_, record)| !record.is_blamed) {
            for (at, &(partner, mark)) in
                record.paired.iter().enumerate().filter(|(_, (_, mark))| *mark != Mark::Pass)
            {
                if mark == Mark::Wrong {
                    open[node].extend((!corrupts[partner]).then_some(at));
                } else if !records[partner].works() {
                    continue;
                } else if record.works() && record.always_loses_with(partner) >= Some(STRIKES) {
                    self.bad_paths.insert(ordered([node, partner]));
                } else {
                    open[node].push(at);
                }
            }
        }
        self.records.iter_mut().zip(open).for_each(|(record, open)| record.unexplained = open);
    }

    pub(super) fn nodes(&self, standing: Standing) -> impl Iterator<Item = usize> {
        (0..self.records.len()).filter(move |&node| self.records[node].standing() == standing)
    }
}

/// The chance of at least so many losses, if each run is lost with the chance `usual`.
fn chance_of(Share(lost, all): Share, usual: f64) -> f64 {
    let ways =
        |count: usize| (0..count).map(|taken| (all - taken) as f64 / (taken + 1) as f64).product::<f64>();
    (lost..=all)
        .map(|count| ways(count) * usual.powi(count as i32) * (1.0 - usual).powi((all - count) as i32))
        .sum()
}
