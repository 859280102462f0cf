//! Telling when the ranks of a run hang, and which of them is to blame. Time is told to it.

use std::time::Duration;

use crate::protocol::Stage;

/// A rank speaks four times a second, whatever its GPU does.
const FROZEN: Duration = Duration::from_secs(5);

pub(crate) struct Watch {
    /// Each rank's stage, and when it last spoke.
    ranks: Vec<(Stage, Duration)>,
    progressed: Duration,
}

impl Watch {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { ranks: vec![Default::default(); ranks], progressed: Duration::ZERO }
    }

    pub(crate) fn hear(&mut self, rank: usize, stage: Stage, now: Duration) {
        if stage.number != self.ranks[rank].0.number {
            self.progressed = now;
        }
        self.ranks[rank] = (stage, now);
    }

    /// The ranks that the others wait for and what they are doing, once nothing has happened for `patience`.
    pub(crate) fn hung(&self, now: Duration, patience: Duration) -> Option<(Vec<usize>, String)> {
        if now - self.progressed <= patience {
            return None;
        }
        let those = |holds: &dyn Fn(&(Stage, Duration)) -> bool| {
            Vec::from_iter((0..self.ranks.len()).filter(|&rank| holds(&self.ranks[rank])))
        };
        let frozen = those(&|(_, heard)| now - *heard > FROZEN.min(patience / 2));
        if !frozen.is_empty() {
            return Some((frozen, "stopped answering".into()));
        }
        let last = self.ranks.iter().map(|(stage, _)| stage).min_by_key(|stage| stage.number)?;
        Some((those(&|(stage, _)| stage.number == last.number), format!("hung while {}", last.doing)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_rank_is_named_before_the_one_that_is_furthest_behind() {
        let (mut watch, at) = (Watch::new(3), Duration::from_secs);
        let beat = |watch: &mut Watch, ranks: &[usize], now| {
            for &rank in ranks {
                watch.hear(rank, Stage { number: [7, 5, 7][rank], doing: format!("at {rank}") }, at(now));
            }
        };
        beat(&mut watch, &[0, 1, 2], 10);
        beat(&mut watch, &[0, 1, 2], 70);
        assert_eq!(watch.hung(at(70), at(60)), None);
        assert_eq!(watch.hung(at(71), at(60)), Some((vec![1], "hung while at 1".into())));
        beat(&mut watch, &[0, 1], 80);
        assert_eq!(watch.hung(at(80), at(60)), Some((vec![2], "stopped answering".into())));
    }
}
