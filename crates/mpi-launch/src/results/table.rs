//! The columns of a table, which differ between releases and collectives, and its rows.

use super::{Measure, Row};

#[derive(Debug, Clone)]
pub(super) struct Columns {
    /// Those before the first time: the size, the count, and any of the type, the reduction and the root.
    leading: Vec<String>,
    /// The columns of one measure. The first four are the time, the two bandwidths and the errors.
    width: usize,
    measures: usize,
    /// Those after the last measure, which rccl-tests adds for `-A 1`.
    trailing: usize,
    /// Old releases print the largest error instead, which need not be 0.
    counts_wrong: bool,
}

/// What a row says beside its figures.
pub(super) struct Parsed {
    pub(super) row: Row,
    pub(super) is_wrong: bool,
    pub(super) is_checked: bool,
}

impl Columns {
    /// `words` are those of a comment.
    pub(super) fn from_heading(words: &[&str]) -> Option<Self> {
        let words = words.strip_suffix(&["timestamp"]).unwrap_or(words);
        let measured = words.strip_suffix(&["algo", "proto", "nchannels"]).unwrap_or(words);
        let (words, trailing) = (measured, words.len() - measured.len());
        let times: Vec<_> = (0..words.len()).filter(|&index| words[index].ends_with("time")).collect();
        let (&first, width) = (times.first()?, times.get(1).unwrap_or(&words.len()) - times[0]);
        let is_whole = words.len() == first + width * times.len() && width >= 4;
        (words.starts_with(&["size", "count"]) && is_whole && words[first + 2] == "busbw").then(|| Self {
            leading: words[..first].iter().map(|&word| word.into()).collect(),
            width,
            measures: times.len(),
            trailing,
            counts_wrong: words[first + 3] == "#wrong",
        })
    }

    pub(super) fn row(&self, words: &[&str]) -> Option<Parsed> {
        let words = match words {
            [rest @ .., day, clock] if clock.contains(':') && day.contains('-') => rest,
            _ => words,
        };
        let words = &words[..words.len().checked_sub(self.trailing)?];
        let (leading, figures) =
            words.split_at_checked(words.len().checked_sub(self.width * self.measures)?)?;
        let mut names: Vec<_> = self.leading.iter().collect();
        // Some releases leave the reduction blank for a collective that has none.
        if leading.len() + 1 == names.len()
            && !leading.get(3).is_some_and(|word| word.starts_with(char::is_alphabetic))
        {
            names.retain(|name| *name != "redop");
        }
        if leading.len() != names.len() {
            return None;
        }
        let text = |name: &str| Some(leading[names.iter().position(|own| *own == name)?].to_owned());
        let (mut is_wrong, mut is_checked) = (false, false);
        let mut measure = |words: &[&str]| {
            // A time of 0 gives bandwidths of nan or inf, which JSON cannot hold.
            let figure = |word: &str| {
                word.parse::<f64>().ok().map(|figure| if figure.is_finite() { figure } else { 0.0 })
            };
            let errors: Option<f64> =
                if words[3] == "N/A" { None } else { Some(words[3].trim_end_matches('*').parse().ok()?) };
            // rccl-tests stars an error that is too large.
            is_wrong |=
                words[3].ends_with('*') || self.counts_wrong && errors.is_some_and(|wrong| wrong != 0.0);
            is_checked |= errors.is_some();
            let wrong = errors.filter(|_| self.counts_wrong).map(|wrong| wrong as u64);
            Some(Measure {
                time_us: figure(words[0])?,
                algbw: figure(words[1])?,
                busbw: figure(words[2])?,
                wrong,
            })
        };
        let measures = figures.chunks(self.width).map(&mut measure).collect::<Option<Vec<_>>>()?;
        let row = Row {
            size: leading[0].parse().ok()?,
            count: leading[1].parse().ok()?,
            data_type: text("type"),
            redop: text("redop").filter(|redop| redop != "none"),
            out_of_place: measures[0],
            in_place: measures.get(1).copied(),
        };
        Some(Parsed { row, is_wrong, is_checked })
    }
}
