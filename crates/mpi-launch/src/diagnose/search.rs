//! Which pairs to run next. Nodes are numbers, and nothing here runs anything.
//!
//! Each node runs with the partners of the schedule, and in the second round alone, when a time limit is known. After that, each node in doubt runs with the
//! nodes that have lost least, until it is blamed or has passed long enough.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::conclusion::{CALM, Conclusion, Record, STRIKES, Standing};
use super::schedule::{self, Pair, RUNS, ordered};
use super::standard::Score;

pub(super) const MOST_ROUNDS: usize = 60;
/// Among so many of the best partners, a node takes the one that it has met least.
const CHOICE: usize = 8;

/// A search for the bad ones among nodes that can only be tried in pairs.
#[derive(Default)]
pub struct Search {
    nodes: usize,
    tolerance: f64,
    /// Under this, a pair has lost whatever the others give.
    pub floor: Option<f64>,
    /// Whether a node has ranks enough to run alone.
    has_singles: bool,
    pending: Vec<Pair>,
    runs: Vec<(Pair, Score)>,
    accused: BTreeSet<usize>,
    pub(super) rounds: usize,
    pub(super) conclusion: Conclusion,
}

/// A round in the making, in which a node runs at most once.
struct Round {
    pairs: Vec<Pair>,
    is_free: Vec<bool>,
}

impl Round {
    fn add(&mut self, pair: Pair) {
        if pair.iter().all(|&node| self.is_free[node]) {
            pair.iter().for_each(|&node| self.is_free[node] = false);
            self.pairs.push(ordered(pair));
        }
    }
}

impl Search {
    /// `tolerance` is a share. With `has_singles`, each node also runs alone.
    pub fn new(nodes: usize, tolerance: f64, has_singles: bool) -> Self {
        let pending = schedule::rounds(nodes).concat();
        let conclusion = Conclusion::new(nodes, &[], &BTreeSet::new(), tolerance, None);
        Self { nodes, tolerance, has_singles, pending, conclusion, ..Self::default() }
    }

    /// `accused` have reported a fault of their own.
    pub fn record(&mut self, round: Vec<(Pair, Score)>, accused: impl IntoIterator<Item = usize>) {
        let mut done: BTreeSet<_> = round.iter().map(|(pair, _)| *pair).collect();
        self.pending.retain(|pair| !done.remove(pair));
        self.runs.extend(round);
        self.accused.extend(accused);
        self.rounds += 1;
        self.conclusion = Conclusion::new(self.nodes, &self.runs, &self.accused, self.tolerance, self.floor);
    }

    /// Disjoint pairs, or none when the search is over.
    pub fn next_round(&self) -> Vec<Pair> {
        let (conclusion, nodes) = (&self.conclusion, 0..self.nodes);
        let mut round = Round {
            pairs: Vec::new(),
            is_free: conclusion.records.iter().map(|record| !record.is_blamed).collect(),
        };
        // Each such round may have waited for its time limit.
        let is_hopeless = self.rounds > RUNS
            && self.runs.iter().all(|(pair, score)| pair[0] == pair[1] || *score == Score::Failed);
        if self.rounds >= MOST_ROUNDS || is_hopeless || self.nodes < 2 {
            return Vec::new();
        } else if self.rounds == 1 && self.has_singles {
            return nodes.map(|node| [node, node]).collect();
        }
        for outlier in [conclusion.of_singles.outlier, conclusion.of_pairs.outlier].into_iter().flatten() {
            if self.runs.iter().filter(|(pair, _)| *pair == outlier).count() < RUNS {
                round.add(outlier);
            }
        }
        for (node, record) in conclusion.records.iter().enumerate() {
            if record.losses_alone() > 0 && record.alone.len() - record.losses_alone() < STRIKES {
                round.add([node, node]);
            }
        }
        self.pending.iter().for_each(|&pair| round.add(pair));
        if self.nodes > 2 {
            self.add_retests(&mut round);
        }
        round.pairs
    }

    fn add_retests(&self, round: &mut Round) {
        let (records, nodes) = (&self.conclusion.records, 0..self.nodes);
        // A loss may be that of the path between the two.
        for (node, record) in records.iter().enumerate().filter(|(_, record)| record.works()) {
            let partners = record.unexplained.iter().map(|&at| record.paired[at].0);
            let unproved = partners
                .filter(|&partner| record.always_loses_with(partner).is_some_and(|runs| runs < STRIKES));
            unproved.for_each(|partner| round.add([node, partner]));
        }
        let told = |node: usize| self.conclusion.telling(node).count();
        let mut partners: Vec<_> =
            nodes.clone().filter(|&node| records[node].works() && round.is_free[node]).collect();
        partners.sort_by_cached_key(|&node| {
            (100 * records[node].unexplained.len() / told(node).max(1), records[node].paired.len())
        });
        let mut suspects: Vec<_> =
            nodes.filter(|&node| round.is_free[node] && wants_more(&records[node])).collect();
        // Where partners are scarce, the first turns go to finding more, and the next to finishing what was begun.
        suspects.sort_by_cached_key(|&node| match (records[node].works(), told(node)) {
            (false, 0) => (0, Reverse(0), 0),
            (false, told) => (1, Reverse(told), 0),
            (true, told) => (2, Reverse(0), told),
        });
        for suspect in suspects {
            let record = &records[suspect];
            let free = partners.iter().filter(|&&node| round.is_free[node] && node != suspect);
            let is_open = |node: &&usize| !self.conclusion.bad_paths.contains(&ordered([suspect, **node]));
            // Losses with new partners tell most.
            let familiarity = |&&node: &&usize| {
                (
                    record.unexplained.iter().filter(|&&at| record.paired[at].0 == node).count(),
                    record.with(node).count(),
                )
            };
            if let Some(&partner) = free.filter(is_open).take(CHOICE).min_by_key(familiarity) {
                round.add([suspect, partner]);
            }
        }
    }

    /// What the runs so far say of `node`.
    pub fn standing(&self, node: usize) -> Standing {
        self.conclusion.records[node].standing()
    }

    /// What a good pair gives.
    pub fn reference(&self) -> Option<f64> {
        self.conclusion.of_pairs.reference
    }

    /// Whether one pair is so far above all others that the reference is in doubt.
    pub fn has_outlier(&self) -> bool {
        self.conclusion.of_pairs.outlier.is_some()
    }

    /// The pairs that always lose together, although each node works with others.
    pub fn bad_paths(&self) -> impl Iterator<Item = Pair> {
        self.conclusion.bad_paths.iter().copied()
    }

    /// How many different pairs have run.
    pub(super) fn pairs_tried(&self) -> usize {
        BTreeSet::from_iter(self.runs.iter().map(|(pair, _)| pair).filter(|[one, other]| one != other)).len()
    }
}

fn wants_more(record: &Record) -> bool {
    let enough = if record.is_clean() { STRIKES } else { CALM };
    record.passes < RUNS
        || record.is_on_probation()
        || record.unexplained.last().is_some_and(|&at| record.passes_since(at) < enough)
}
