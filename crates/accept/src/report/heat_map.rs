//! The pairs as a square of cells. With many nodes, a cell is of two groups, and shows their worst pair.

use std::collections::HashMap;
use std::fmt::{self, Formatter};

use super::figure_in_words;
use super::html::Text;
use crate::{PairRun, Report};

const MOST_CELLS_ACROSS: usize = 32;
/// With more, a cell has no room for its figure.
const MOST_CELLS_WITH_FIGURES: usize = 16;
/// The least share of the usual pair's figure for each class.
const SHADES: [(f64, &str); 3] = [(0.9, "good"), (0.75, "open"), (0.0, "bad")];

pub(super) fn of_pairs(report: &Report, f: &mut Formatter) -> fmt::Result {
    if report.pairs.is_empty() {
        return Ok(());
    }
    let size = report.nodes.len().div_ceil(MOST_CELLS_ACROSS);
    let groups: HashMap<_, _> =
        report.nodes.iter().enumerate().map(|(place, node)| (&node.host, place / size)).collect();
    let mut worst: HashMap<_, &PairRun> = HashMap::new();
    for run in &report.pairs {
        let [one, other] = run.hosts.each_ref().map(|host| groups.get(host).copied().unwrap_or_default());
        let known = worst.entry((one.min(other), one.max(other))).or_insert(run);
        *known = if run.busbw < known.busbw { run } else { known };
    }
    let mut figures: Vec<_> = report.pairs.iter().filter_map(|run| run.busbw).collect();
    figures.sort_by(f64::total_cmp);
    let usual = figures.get(figures.len() * 9 / 10).copied().unwrap_or_default();
    let firsts: Vec<_> = report.nodes.chunks(size).map(|group| Text(&group[0].host)).collect();
    let has_figures = firsts.len() <= MOST_CELLS_WITH_FIGURES;

    write!(
        f,
        "<section><h2>Pairs</h2>\n<table class='map{}'><thead><tr><th>",
        if has_figures { " few" } else { "" }
    )?;
    firsts.iter().try_for_each(|host| write!(f, "<th>{host}"))?;
    write!(f, "</thead>")?;
    for (row, host) in firsts.iter().enumerate() {
        write!(f, "\n<tr><th>{host}")?;
        for column in 0..firsts.len() {
            let Some(run) = worst.get(&(row.min(column), row.max(column))) else {
                write!(f, "<td>")?;
                continue;
            };
            let shade = run.busbw.and_then(|busbw| SHADES.iter().find(|(share, _)| busbw >= usual * share));
            let (class, figure) = (
                shade.map_or("dead", |(_, class)| class),
                run.busbw.map_or("failed".into(), figure_in_words),
            );
            let shown = if has_figures { &*figure } else { "" };
            write!(f, "<td class={class} title='{}: {figure}'>{shown}", Text(run.hosts.join(" and ")))?;
        }
    }
    let cell =
        if size > 1 { format!(" Each row is {size} nodes from the one named.") } else { String::new() };
    writeln!(
        f,
        "</table>\n<p>A cell is the worst all-reduce between its row and its column. Good pairs give {} GB/s.{cell}</p>\n\
         <p class=key><span class=good>from 90%</span> <span class=open>from 75%</span> <span class=bad>less</span> \
         <span class=dead>failed</span> Grey was not tried.</p></section>",
        figure_in_words(usual)
    )
}
