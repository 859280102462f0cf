//! Runs on pairs of nodes, for whole nodes or for one rail, until each node is cleared or blamed.

use std::collections::BTreeMap;

use gpurig_collectives::session::Seat;
use gpurig_host::text::counted;
use mpi_launch::fleet::{Score, Search, Standing};

use super::{Exchange, Problem};
use crate::evidence::{Ending, Evidence, Speed, Trial};
use crate::report::figure_in_words;
use crate::{PairRun, codes};

/// A node in a tournament, which knows it by its place among the others.
pub(super) struct Player {
    pub(super) node: usize,
    pub(super) seats: Vec<Seat>,
}

pub(super) struct Tournament {
    /// The port, or none for whole nodes.
    pub(super) rail: Option<String>,
    players: Vec<Player>,
    /// What the ports carry, in GB/s.
    rate: Option<f64>,
    search: Search,
    runs: Vec<([usize; 2], Exchange)>,
    /// The nodes that could not go on, and why.
    absent: BTreeMap<usize, String>,
}

impl Tournament {
    pub(super) fn new(rail: Option<String>, players: Vec<Player>, rate: Option<f64>, tolerance: f64) -> Self {
        let search = Search::new(players.len(), tolerance, false);
        Self { rail, players, rate, search, runs: Vec::new(), absent: BTreeMap::new() }
    }

    /// Disjoint pairs with their ranks, or none when it is over.
    pub(super) fn next_round(&self) -> Vec<([usize; 2], Vec<Seat>)> {
        let seats =
            |pair: [usize; 2]| pair.iter().flat_map(|&player| self.players[player].seats.clone()).collect();
        self.search.next_round().into_iter().map(|pair| (pair, seats(pair))).collect()
    }

    pub(super) fn record(&mut self, round: Vec<([usize; 2], Exchange)>) {
        let mut gone = Vec::new();
        let mut score = |(pair, run): &([usize; 2], Exchange)| match &run.problem {
            None => (*pair, Score::Ran(run.busbw())),
            Some((Problem::WrongValues, _)) => (*pair, Score::Wrong),
            Some((problem, why)) => {
                for &player in
                    pair.iter().filter(|&&player| *problem == Problem::Absent(self.players[player].node))
                {
                    self.absent.insert(player, why.clone());
                    gone.push(player);
                }
                (*pair, Score::Failed)
            }
        };
        let scores = round.iter().map(&mut score).collect();
        self.search.record(scores, gone);
        self.runs.extend(round);
    }

    /// Adds what it has shown. One that is not `whole` clears nobody.
    pub(super) fn conclude(self, is_whole: bool, evidence: &mut Evidence) {
        let (name, speed) = match self.rail {
            Some(_) => (codes::RAIL, codes::RAIL_ALL_REDUCE),
            None => (codes::PAIR, codes::PAIR_ALL_REDUCE),
        };
        let mut own_runs = vec![Vec::new(); self.players.len()];
        self.runs.iter().for_each(|(pair, run)| pair.iter().for_each(|&player| own_runs[player].push(run)));
        for (player, runs) in own_runs.iter().enumerate() {
            let ending = match (self.absent.get(&player), self.search.standing(player)) {
                (Some(why), _) => Ending::Missed(why.clone()),
                (_, Standing::Bad) => Ending::Failed(self.blame(runs)),
                _ if !is_whole => Ending::interrupted(),
                (_, Standing::Good) if runs.iter().any(|run| run.strays) => {
                    Ending::Needless("NCCL's log does not show that it used this port".into())
                }
                (_, Standing::Good) => {
                    Ending::Proved("it kept up with the others, with right values".into(), Vec::new())
                }
                (_, Standing::Undecided) => {
                    Ending::Missed("too few runs went well to clear it or to blame it".into())
                }
            };
            let node = &mut evidence.nodes[self.players[player].node];
            node.trials.push(Trial { name, part: self.rail.clone(), ending });
        }
        let hosts = |pair: &[usize; 2]| {
            pair.map(|player| evidence.nodes[self.players[player].node].facts.host.clone())
        };
        let mut endings = Vec::new();
        for pair in self.search.bad_paths() {
            let runs: Vec<_> = self.runs.iter().filter(|(own, _)| *own == pair).map(|(_, run)| run).collect();
            let why = format!("{} do badly only together: {}", hosts(&pair).join(" and "), self.blame(&runs));
            endings.push((codes::PATH, Ending::Failed(why)));
        }
        let is_open = |pair: &[usize; 2]| {
            let standings = pair.map(|player| self.search.standing(player));
            standings.contains(&Standing::Undecided) && !standings.contains(&Standing::Bad)
        };
        if let Some((pair, why)) =
            self.runs.iter().find_map(|(pair, run)| Some((pair, run.fault().filter(|_| is_open(pair))?)))
        {
            endings.push((
                name,
                Ending::Failed(format!(
                    "no one node is to blame, but on {}, {why}",
                    hosts(pair).join(" and ")
                )),
            ));
        }
        if self.search.has_outlier() && is_whole {
            endings.push((
                name,
                Ending::Missed("one pair was far faster than all others, so the standard is in doubt".into()),
            ));
        }
        if let Some((best, (size, _))) =
            self.search.reference().zip(self.runs.iter().find_map(|(_, run)| run.all_reduces.last()))
        {
            let limit = self.rate.map(|rate| (rate, "the ports' rate".into()));
            let speed =
                Speed { ranks: 2 * self.players[0].seats.len(), limit, ..Speed::new(speed, best, *size) };
            endings.push((name, Ending::Proved(String::new(), vec![speed])));
        }
        let run = |(pair, run): &([usize; 2], Exchange)| PairRun { hosts: hosts(pair), busbw: run.busbw() };
        let pairs: Vec<_> = self.runs.iter().filter(|_| self.rail.is_none()).map(run).collect();
        evidence.pairs.extend(pairs);
        evidence.trials.extend(endings.into_iter().map(|(name, ending)| Trial {
            name,
            part: self.rail.clone(),
            ending,
        }));
    }

    fn blame(&self, runs: &[&Exchange]) -> String {
        let (faults, all) =
            (Vec::from_iter(runs.iter().filter_map(|run| run.fault())), counted(runs.len(), "run"));
        let mut figures: Vec<_> = runs.iter().filter_map(|run| run.busbw()).collect();
        figures.sort_by(f64::total_cmp);
        match (faults.last(), figures.get(figures.len().saturating_sub(1) / 2).zip(self.search.reference())) {
            (Some(why), _) => format!("{} of {all} failed; {why}", faults.len()),
            (None, Some((own, best))) => {
                format!(
                    "{} GB/s in {all}, where good pairs give {}",
                    figure_in_words(*own),
                    figure_in_words(best)
                )
            }
            (None, None) => format!("none of {all} gave a figure"),
        }
    }
}

impl Exchange {
    fn busbw(&self) -> Option<f64> {
        self.all_reduces.last().filter(|_| self.problem.is_none()).map(|(_, busbw)| *busbw)
    }

    fn fault(&self) -> Option<&String> {
        self.problem
            .as_ref()
            .filter(|(kind, _)| matches!(kind, Problem::WrongValues | Problem::Failed))
            .map(|(_, why)| why)
    }
}
