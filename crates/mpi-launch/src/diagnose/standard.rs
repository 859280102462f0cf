//! What a run must reach to pass, taken from the best that was measured, since most nodes may be slow.

use super::schedule::Pair;

/// What a run came to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Score {
    /// With its bus bandwidth, if it printed one.
    Ran(Option<f64>),
    /// It did not finish.
    Failed,
    /// It gave a wrong value.
    Wrong,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Pass,
    /// Under the tolerance by so little that once may be chance.
    NearMiss,
    Loss,
    Wrong,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Standard {
    /// What a good run gives.
    pub(super) reference: Option<f64>,
    /// The pair whose one figure is far above all others, and so is not believed.
    pub(super) outlier: Option<Pair>,
    tolerance: f64,
    floor: f64,
}

impl Standard {
    pub(super) fn of<'a>(
        runs: impl Iterator<Item = &'a (Pair, Score)>,
        tolerance: f64,
        floor: Option<f64>,
    ) -> Self {
        let figure = |&(pair, score): &(Pair, Score)| match score {
            Score::Ran(Some(figure)) => Some((figure, pair)),
            _ => None,
        };
        let mut figures: Vec<_> = runs.filter_map(figure).collect();
        figures.sort_by(|one, other| other.0.total_cmp(&one.0));
        let is_near = |figure: f64, top: f64| figure >= top * (1.0 - tolerance);
        let outlier = match figures[..] {
            [(best, pair), (second, _), ..] if !is_near(second, best) => Some(pair),
            _ => None,
        };
        let believed = &figures[usize::from(outlier.is_some())..];
        let near = believed.iter().take_while(|(figure, _)| is_near(*figure, believed[0].0)).count();
        Self {
            reference: believed.get(near / 2).map(|(figure, _)| *figure),
            outlier,
            tolerance,
            floor: floor.unwrap_or(0.0),
        }
    }

    pub(super) fn mark(&self, score: Score) -> Mark {
        let least = |margins: f64| self.reference.unwrap_or(0.0) * (1.0 - margins * self.tolerance);
        match score {
            Score::Wrong => Mark::Wrong,
            Score::Failed => Mark::Loss,
            Score::Ran(Some(figure)) if figure < self.floor || figure < least(2.0) => Mark::Loss,
            Score::Ran(Some(figure)) if figure < least(1.0) => Mark::NearMiss,
            Score::Ran(_) => Mark::Pass,
        }
    }
}
