//! The columns of a table, which differ between releases, collectives and options, and its rows.

use super::{Measure, Row};

#[derive(Debug, Clone)]
pub(super) struct Columns {
    /// Those before the first time: the size, the count, and any of the type, the reduction and the root.
    leading: Vec<String>,
    /// For each measure, the places of its time, its two bandwidths and its errors. Other columns are passed over.
    measures: Vec<[usize; 4]>,
    /// Old releases print the largest error instead, which need not be 0.
    counts_wrong: bool,
}

/// What a row says beside its figures.
pub(super) struct Parsed {
    pub(super) row: Row,
    pub(super) is_wrong: bool,
    pub(super) is_checked: bool,
}

/// The size, if `text` begins as a row does: with that, a count and a type.
pub(super) fn size_at_start(text: &str) -> Option<u64> {
    let mut words = text.split_whitespace();
    let (size, count): (u64, u64) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    (count <= size && size.is_multiple_of(count) && words.next()?.starts_with(char::is_alphabetic))
        .then_some(size)
}

impl Columns {
    /// `words` are those of a comment.
    pub(super) fn from_heading(words: &[&str]) -> Option<Self> {
        let places =
            |names: &[&str]| (0..words.len()).filter(|&at| names.contains(&words[at])).collect::<Vec<_>>();
        let [times, algbws, busbws, errors] =
            [&["time", "cputime"][..], &["algbw"], &["busbw"], &["#wrong", "error"]].map(places);
        let measure = |at: usize| Some([*times.get(at)?, *algbws.get(at)?, busbws[at], *errors.get(at)?]);
        let measures: Vec<_> = (0..busbws.len()).map(measure).collect::<Option<_>>()?;
        let first = *measures.iter().flatten().min()?;
        words.starts_with(&["size", "count"]).then(|| Self {
            leading: words[..first].iter().map(|&word| word.into()).collect(),
            counts_wrong: words[errors[0]] == "#wrong",
            measures,
        })
    }

    pub(super) fn row(&self, words: &[&str]) -> Option<Parsed> {
        let place = |name: &str| self.leading.iter().position(|own| own == name);
        // Some releases leave the reduction blank for a collective that has none.
        let blank = place("redop")
            .filter(|&at| !words.get(at).is_some_and(|word| word.starts_with(char::is_alphabetic)));
        let cell = |at: usize| match blank {
            Some(blank) if at >= blank => words.get(at.checked_sub(1).filter(|_| at > blank)?).copied(),
            _ => words.get(at).copied(),
        };
        let text = |name: &str| cell(place(name)?).map(String::from);
        let (mut is_wrong, mut is_checked) = (false, false);
        let mut measure = |&[time, algbw, busbw, errors]: &[usize; 4]| {
            // A time of 0 gives bandwidths of nan or inf, which JSON cannot hold.
            let figure = |at| {
                cell(at)?.parse::<f64>().ok().map(|figure| if figure.is_finite() { figure } else { 0.0 })
            };
            let word = cell(errors)?;
            let errors: Option<f64> =
                if word == "N/A" { None } else { Some(word.trim_end_matches('*').parse().ok()?) };
            // rccl-tests stars an error that is too large.
            is_wrong |= word.ends_with('*') || self.counts_wrong && errors.is_some_and(|wrong| wrong != 0.0);
            is_checked |= errors.is_some();
            let wrong = errors.filter(|_| self.counts_wrong).map(|wrong| wrong as u64);
            Some(Measure { time_us: figure(time)?, algbw: figure(algbw)?, busbw: figure(busbw)?, wrong })
        };
        let measures = self.measures.iter().map(&mut measure).collect::<Option<Vec<_>>>()?;
        let row = Row {
            collective: None,
            size: cell(0)?.parse().ok()?,
            count: cell(1)?.parse().ok()?,
            data_type: text("type"),
            redop: text("redop").filter(|redop| redop != "none"),
            out_of_place: measures[0],
            in_place: measures.get(1).copied(),
        };
        // Two halves of different rows would have numbers here.
        let is_typed = row.data_type.as_ref().is_none_or(|name| name.starts_with(char::is_alphabetic));
        is_typed.then_some(Parsed { row, is_wrong, is_checked })
    }
}
