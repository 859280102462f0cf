//! Which pairs to run next, and whom their results blame. Nodes are numbers, and nothing here runs anything.
//!
//! First all nodes run in pairs. Each node of a bad pair then runs with nodes that have passed, until it passes once
//! or has failed three times. Those that pass join the good ones, whose number can so double in each round.

use std::collections::{BTreeMap, BTreeSet};

/// Two chance failures would now and then blame a good node among thousands.
const STRIKES: usize = 3;
/// So many figures make a reference.
const ENOUGH_FIGURES: usize = 3;
const MOST_SURVEYS: usize = 3;

pub(super) type Pair = [usize; 2];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Score {
    /// With its bus bandwidth, if it printed one.
    Ran(Option<f64>),
    Failed,
}

pub(super) struct Search {
    nodes: usize,
    tolerance: f64,
    trials: Vec<(Pair, Score)>,
    rounds: usize,
    /// The rounds in which all nodes ran, and the figures that they gave.
    surveys: usize,
    figures: Vec<f64>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Conclusion {
    /// What a good pair gives.
    pub(super) reference: Option<f64>,
    pub(super) good: Vec<usize>,
    pub(super) bad: Vec<usize>,
    pub(super) undecided: Vec<usize>,
    /// Pairs of good nodes that failed together, or were slow together twice.
    pub(super) unexplained: Vec<Pair>,
    /// Some pairs are so much faster than the reference that it may itself be slow.
    pub(super) is_reference_doubtful: bool,
}

/// The trials that a node has lost.
#[derive(Default)]
struct Record {
    losses: usize,
    partners: BTreeSet<usize>,
}

impl Search {
    pub(super) fn new(nodes: usize, tolerance: f64) -> Self {
        Self { nodes, tolerance, trials: Vec::new(), rounds: 0, surveys: 0, figures: Vec::new() }
    }

    /// Disjoint pairs, or none when the search is over.
    pub(super) fn next_round(&self) -> Vec<Pair> {
        if self.nodes < 2 || self.rounds >= MOST_SURVEYS + STRIKES + self.nodes.ilog2() as usize {
            Vec::new()
        } else if self.needs_survey() {
            self.survey()
        } else {
            self.retests()
        }
    }

    pub(super) fn record(&mut self, round: impl IntoIterator<Item = (Pair, Score)>) {
        let (is_survey, start) = (self.needs_survey(), self.trials.len());
        self.trials.extend(round);
        self.rounds += 1;
        if is_survey {
            self.surveys += 1;
            let figures = self.trials[start..]
                .iter()
                .filter_map(|(_, score)| if let Score::Ran(figure) = score { *figure } else { None });
            self.figures.extend(figures);
            self.figures.sort_by(f64::total_cmp);
        }
    }

    fn needs_survey(&self) -> bool {
        let has_pass_alone = self.trials.iter().any(|(_, score)| *score == Score::Ran(None));
        self.surveys < if self.nodes == 2 { 1 } else { MOST_SURVEYS }
            && self.figures.len() < ENOUGH_FIGURES
            && !has_pass_alone
    }

    /// Neighbours first, as they share a switch. Later surveys turn all places but one, as in a tournament.
    fn survey(&self) -> Vec<Pair> {
        let places = self.nodes.next_multiple_of(2);
        let node_at =
            |place: usize| if place == 0 { 0 } else { (place - 1 + self.surveys) % (places - 1) + 1 };
        let pairs = (0..places / 2).map(|pair| [node_at(2 * pair), node_at(2 * pair + 1)]);
        pairs.filter(|pair| pair.iter().all(|&node| node < self.nodes)).collect()
    }

    fn retests(&self) -> Vec<Pair> {
        let (conclusion, records) = (self.conclusion(), self.records());
        let mut free: BTreeSet<_> = conclusion.good.iter().copied().collect();
        let mut pairs = Vec::new();
        let mut suspects = conclusion.undecided;
        suspects.sort_by_key(|&node| records[node].losses);
        for suspect in suspects {
            // The next good node that it has not met, which is likely to be near it.
            let near = || free.range(suspect..).chain(free.range(..suspect).rev());
            let is_new = |node: &&usize| !records[suspect].partners.contains(node);
            let has_met_enough = records[suspect]
                .partners
                .iter()
                .filter(|node| conclusion.good.binary_search(node).is_ok())
                .count()
                >= 2;
            if let Some(&partner) = near().find(is_new).or(near().next().filter(|_| has_met_enough)) {
                free.remove(&partner);
                pairs.push([suspect, partner]);
            }
        }
        // It may have been chance, or the path between the two.
        for (pair, scores) in self.lost_among(&conclusion.good) {
            if scores.len() == 1 && pair.iter().all(|node| free.contains(node)) {
                pair.iter().for_each(|node| _ = free.remove(node));
                pairs.push(pair);
            }
        }
        pairs
    }

    /// The upper quartile, which holds although many pairs have a bad node.
    fn reference(&self) -> Option<f64> {
        self.figures.get(self.figures.len() * 3 / 4).copied()
    }

    pub(super) fn passes(&self, score: Score) -> bool {
        match (score, self.reference()) {
            (Score::Ran(Some(figure)), Some(reference)) => figure >= reference * (1.0 - self.tolerance),
            _ => score != Score::Failed,
        }
    }

    fn records(&self) -> Vec<Record> {
        let mut records: Vec<Record> = std::iter::repeat_with(Record::default).take(self.nodes).collect();
        for &([one, other], _) in self.trials.iter().filter(|(_, score)| !self.passes(*score)) {
            for (node, partner) in [(one, other), (other, one)] {
                records[node].losses += 1;
                records[node].partners.insert(partner);
            }
        }
        records
    }

    /// All scores of each pair of `good` nodes that has lost a trial.
    fn lost_among(&self, good: &[usize]) -> BTreeMap<Pair, Vec<Score>> {
        let mut pairs: BTreeMap<Pair, Vec<Score>> = BTreeMap::new();
        for &([one, other], score) in
            self.trials.iter().filter(|(pair, _)| pair.iter().all(|node| good.binary_search(node).is_ok()))
        {
            pairs.entry([one.min(other), one.max(other)]).or_default().push(score);
        }
        pairs.retain(|_, scores| scores.iter().any(|&score| !self.passes(score)));
        pairs
    }

    pub(super) fn conclusion(&self) -> Conclusion {
        let good: BTreeSet<_> =
            self.trials.iter().filter(|(_, score)| self.passes(*score)).flat_map(|(pair, _)| *pair).collect();
        let records = self.records();
        let is_bad = |&node: &usize| {
            records[node].losses >= STRIKES && records[node].partners.intersection(&good).count() >= 2
        };
        let (bad, undecided) = (0..self.nodes).filter(|node| !good.contains(node)).partition(is_bad);
        let good: Vec<_> = good.into_iter().collect();
        let is_lasting = |scores: &[Score]| {
            scores.contains(&Score::Failed) || scores.iter().all(|&score| !self.passes(score))
        };
        let unexplained = self
            .lost_among(&good)
            .into_iter()
            .filter(|(_, scores)| is_lasting(scores))
            .map(|(pair, _)| pair)
            .collect();
        let reference = self.reference();
        let is_far_faster = |figure: f64, margins| {
            reference.is_some_and(|reference| figure * (1.0 - self.tolerance).powi(margins) > reference)
        };
        // A retest has fewer pairs beside it, so it gets a second margin.
        let is_reference_doubtful = self.figures.iter().any(|&figure| is_far_faster(figure, 1))
            || self
                .trials
                .iter()
                .any(|(_, score)| matches!(*score, Score::Ran(Some(figure)) if is_far_faster(figure, 2)));
        Conclusion { reference, good, bad, undecided, unexplained, is_reference_doubtful }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::strategy::ValueTree;
    use proptest::test_runner::TestRunner;

    use super::*;

    fn search(nodes: usize, mut score: impl FnMut(Pair) -> Score) -> (Conclusion, usize) {
        let mut search = Search::new(nodes, crate::Request::new(["x"]).tolerance());
        while let round @ [_, ..] = &search.next_round()[..] {
            assert_eq!(round.iter().flatten().collect::<BTreeSet<_>>().len(), 2 * round.len());
            search.record(round.iter().map(|&pair| (pair, score(pair))));
        }
        (search.conclusion(), search.rounds)
    }

    fn with_bad(nodes: usize, is_bad: impl Fn(usize) -> bool, score: Score) -> (Conclusion, usize) {
        search(nodes, |pair| if pair.into_iter().any(&is_bad) { score } else { Score::Ran(Some(100.0)) })
    }

    const HALF: Score = Score::Ran(Some(50.0));

    #[test]
    fn a_thousand_noisy_clusters_give_up_their_slow_nodes_in_four_rounds() {
        let mut runner = TestRunner::deterministic();
        let mut uniform = || {
            (any::<u32>().no_shrink().new_tree(&mut runner).unwrap().current() as f64 + 0.5) / 2f64.powi(32)
        };
        for cluster in 0..1000 {
            let mut slow = BTreeSet::new();
            while slow.len() < cluster % 11 {
                // Every other cluster has them close together, so that they meet each other.
                slow.insert((uniform() * if cluster % 2 == 0 { 1024.0 } else { 16.0 }) as usize);
            }
            let (conclusion, rounds) = search(1024, |pair| {
                let normal = (-2.0 * uniform().ln()).sqrt() * (std::f64::consts::TAU * uniform()).cos();
                let speed = if pair.iter().any(|node| slow.contains(node)) { 50.0 } else { 100.0 };
                Score::Ran(Some(speed * (1.0 + 0.05 * normal)))
            });
            assert_eq!(conclusion.bad, Vec::from_iter(slow), "{cluster}");
            assert!(
                rounds <= 4 && conclusion.undecided.is_empty() && conclusion.unexplained.is_empty(),
                "{cluster}: {rounds}"
            );
            assert!(!conclusion.is_reference_doubtful);
        }
    }

    #[test]
    fn one_bad_node_is_found_in_any_place_of_any_small_cluster() {
        for (nodes, bad) in (3..12).flat_map(|nodes| (0..nodes).map(move |bad| (nodes, bad))) {
            for score in [HALF, Score::Failed] {
                let (conclusion, _) = with_bad(nodes, |node| node == bad, score);
                assert_eq!(
                    (conclusion.bad, conclusion.good.len()),
                    (vec![bad], nodes - 1),
                    "{nodes} {score:?}"
                );
            }
        }
    }

    #[test]
    fn rounds_grow_as_the_logarithm_when_good_nodes_are_few_at_first() {
        for nodes in [64, 1024, 8192] {
            let (conclusion, rounds) = with_bad(nodes, |node| node > 6 && node % 2 == 1, Score::Failed);
            assert_eq!((conclusion.bad.len(), conclusion.undecided.len()), (nodes / 2 - 3, 0));
            assert!(rounds <= 6 + nodes.ilog2() as usize);
        }
    }

    #[test]
    fn what_cannot_be_told_is_not_blamed() {
        let (two, _) = with_bad(2, |node| node == 0, Score::Failed);
        assert_eq!((two.bad.len(), two.undecided.len()), (0, 2));
        let (all, _) = with_bad(8, |_| true, Score::Failed);
        assert_eq!((all.bad.len(), all.undecided.len()), (0, 8));
        let (most, _) = with_bad(64, |node| node > 1, Score::Ran(Some(60.0)));
        assert!(most.bad.is_empty() && most.is_reference_doubtful);
        let (cable, _) = search(8, |pair| if pair == [2, 3] { HALF } else { Score::Ran(Some(100.0)) });
        assert_eq!((cable.bad.len(), cable.unexplained), (0, vec![[2, 3]]));
    }
}
