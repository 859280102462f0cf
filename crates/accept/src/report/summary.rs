//! The checks folded into a few lines, for the terminal and the top of the page.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use gpurig_host::text::{clock, counted};
use gpurig_slurm::fold_hosts;

use super::figure_in_words;
use crate::{Check, Outcome, Report, Verdict};

const MOST_FAILURES_SHOWN: usize = 40;
const MOST_PARTS_NAMED: usize = 2;
const WIDEST_PLACE: usize = 36;

/// Checks that say the same.
pub(super) struct Line<'a> {
    /// Their [`severity`].
    pub(super) level: usize,
    pub(super) name: &'a str,
    pub(super) place: String,
    pub(super) text: String,
}

impl Line<'_> {
    pub(super) fn label(&self) -> &'static str {
        ["FAILED", "NOT TESTED", "not tested", "passed"][self.level]
    }
}

/// From 0 to 3: failed, required and not tested, not tested, and passed.
pub(super) fn severity(check: &Check) -> usize {
    match check.outcome {
        Outcome::Failed => 0,
        Outcome::Passed => 3,
        _ if check.is_required => 1,
        _ => 2,
    }
}

impl Report {
    /// The worst come first. Failures that differ stay apart, and what passed is one line for each check and size.
    pub(super) fn lines(&self) -> Vec<Line<'_>> {
        let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<&Check>>::new());
        for check in &self.checks {
            let level = severity(check);
            let size = check
                .figure
                .as_ref()
                .filter(|_| check.name.ends_with("all-reduce"))
                .map(|figure| &figure.setting);
            let key = (
                level,
                &check.name,
                size,
                (level < 3).then_some(&check.detail),
                (level == 0).then_some(&check.part),
            );
            let place = *places.entry(key).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(check);
        }
        groups.sort_by_key(|group| severity(group[0]));
        groups.iter().map(|group| line(group)).collect()
    }

    /// Such as `failed: 2 of 64 nodes are bad: node[03,17]`.
    pub(super) fn headline(&self) -> String {
        let gpus = counted(self.nodes.iter().map(|node| node.gpus.len()).sum(), "GPU");
        let all = format!("{} with {gpus}, in {}", counted(self.nodes.len(), "node"), clock(self.seconds));
        let lacking = |level| {
            let names = self.checks.iter().filter(|check| severity(check) == level).map(|check| &*check.name);
            Vec::from_iter(BTreeSet::from_iter(names)).join(", ")
        };
        match (self.verdict, lacking(2)) {
            (Verdict::Passed, untested) if untested.is_empty() => format!("passed: {all}"),
            (Verdict::Passed, untested) => format!("passed: {all}; not tested: {untested}"),
            (Verdict::Incomplete, _) => format!("incomplete: {all}; these could not run: {}", lacking(1)),
            (Verdict::Failed, _) if self.bad_hosts.is_empty() => {
                format!("failed: {all}; no one node is to blame")
            }
            (Verdict::Failed, _) => format!("failed: {all}; bad: {}", self.bad_host_list()),
        }
    }
}

fn line<'a>(group: &[&'a Check]) -> Line<'a> {
    let mut hosts: Vec<_> = group.iter().flat_map(|check| &check.host).collect();
    hosts.dedup();
    let parts = Vec::from_iter(BTreeSet::from_iter(group.iter().flat_map(|check| check.part.as_deref())));
    let (level, count) = (severity(group[0]), hosts.len());
    let nodes = match fold_hosts(hosts) {
        list if list.is_empty() => "the network".into(),
        list if level > 1 && list.len() > WIDEST_PLACE / 2 => counted(count, "node"),
        list => list,
    };
    let place = match parts.len() {
        0 => nodes,
        1..=MOST_PARTS_NAMED => format!("{nodes} {}", parts.join(", ")),
        _ => format!("{nodes}, {} parts", group.len()),
    };
    let value = |check: &&&Check| check.figure.as_ref().map_or(0.0, |figure| figure.value);
    let order = |one: &&&Check, other: &&&Check| value(one).total_cmp(&value(other));
    let [lowest, highest] =
        [group.iter().min_by(order), group.iter().max_by(order)].map(|check| check.unwrap_or(&group[0]));
    let figures = lowest.figure.as_ref().zip(highest.figure.as_ref()).map(|(low, high)| {
        let mut range = [low.value, high.value].map(figure_in_words).to_vec();
        range.dedup();
        let size = low.setting.rsplit_once(", ").filter(|_| lowest.name.ends_with("all-reduce"));
        format!(
            "{} {}{}; ",
            range.join(" to "),
            low.unit,
            size.map(|(_, size)| format!(" at {size}")).unwrap_or_default()
        )
    });
    let others = if figures.is_none() && group.iter().any(|check| check.detail != lowest.detail) {
        ", and the like"
    } else {
        ""
    };
    let text = format!("{}{}{others}", figures.unwrap_or_default(), lowest.detail);
    // Some of it is what a node has printed.
    Line { level, name: &lowest.name, place, text: text.replace(char::is_control, " ") }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.lines();
        let width = lines
            .iter()
            .map(|line| line.place.len())
            .filter(|width| *width <= WIDEST_PLACE)
            .max()
            .unwrap_or(0);
        for same in lines.chunk_by(|one, next| one.level == next.level) {
            for line @ Line { name, place, text, .. } in same.iter().take(MOST_FAILURES_SHOWN) {
                writeln!(f, "{:10}  {name:19}  {place:width$}  {text}", line.label())?;
            }
            if let more @ 1.. = same.len().saturating_sub(MOST_FAILURES_SHOWN) {
                writeln!(f, "{:10}  and {more} more, which --html and --json have", same[0].label())?;
            }
        }
        write!(f, "verdict: {}", self.headline())
    }
}
