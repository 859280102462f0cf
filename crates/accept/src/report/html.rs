//! One page that needs no other file and runs no script.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::io::Read;

use gpurig_host::ByteSize;
use gpurig_host::output::Kind;

use super::summary::{Line, severity};
use super::{figure_in_words, heat_map};
use crate::{Check, Gpu, Node, Report, Verdict, codes};

const START: &str = "<!doctype html>\n<meta charset=utf-8>\n<meta name=generator content='gpurig accept'>\n";
/// With more nodes, their tiles have no room for names.
const MOST_NAMED_TILES: usize = 128;
/// The class of each of the summary's levels.
const CLASSES: [&str; 4] = ["bad", "open", "", "good"];
const OF_A_GPU: [&str; 5] =
    [codes::MEMORY_BANDWIDTH, codes::HOST_TO_DEVICE, codes::DEVICE_TO_HOST, codes::GEMM_16, codes::GEMM_32];

/// Displays as text, also inside a quoted attribute.
pub(super) struct Text<T>(pub(super) T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => fmt::Write::write_char(f, c),
        })
    }
}

impl Report {
    /// A file that holds the page.
    #[doc(hidden)]
    pub const HTML_FILE: Kind = Kind {
        name: "a page of gpurig accept's",
        recognises: |path| {
            let mut start = [0; START.len()];
            std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == START.as_bytes()
        },
    };

    /// The report as one page of HTML, with serial numbers, versions and a heat map of the pairs.
    pub fn html(&self) -> String {
        fmt::from_fn(|f| self.page(f)).to_string()
    }

    fn page(&self, f: &mut Formatter) -> fmt::Result {
        let class = match self.verdict {
            Verdict::Passed => "good",
            Verdict::Incomplete => "open",
            Verdict::Failed => "bad",
        };
        let (kind, headline) =
            (if self.is_quick { "Quick test" } else { "Acceptance" }, Text(self.headline()));
        writeln!(
            f,
            "{START}<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        )?;
        writeln!(f, "<meta name=viewport content='width=device-width'>\n<title>{kind} {headline}</title>")?;
        writeln!(
            f,
            "<style>\n{}</style>\n<h1 class={class}>{kind} {headline}</h1>",
            include_str!("page.css")
        )?;
        writeln!(f, "<p>gpurig {} {}</p>", Text(&self.gpurig_version), Text(&self.timestamp_utc))?;
        let lines = self.lines();
        let (bad, rest) = lines.split_at(lines.partition_point(|line| line.level < 2));
        table_of(bad, f)?;
        for finding in &self.findings {
            writeln!(
                f,
                "<p><b>{}:</b> {}. {}</p>",
                Text(&finding.code),
                Text(&finding.message),
                Text(&finding.fix)
            )?;
        }
        let mut by_host: HashMap<_, Vec<_>> = HashMap::new();
        self.checks.iter().for_each(|check| by_host.entry(check.host.as_ref()).or_default().push(check));
        let checks = |node: &Node| by_host.get(&Some(&node.host)).cloned().unwrap_or_default();
        let class = |node| {
            CLASSES[checks(node).into_iter().map(severity).min().filter(|level| *level < 2).unwrap_or(3)]
        };
        let are_named = self.nodes.len() <= MOST_NAMED_TILES;
        write!(
            f,
            "<div class=side><section><h2>Nodes</h2>\n<div class='tiles{}'>",
            if are_named { " named" } else { "" }
        )?;
        for (place, node) in self.nodes.iter().enumerate() {
            let (host, shown) = (Text(&node.host), Text(if are_named { &*node.host } else { "" }));
            write!(f, "<a href=#node{place} class={} title='{host}'>{shown}</a>", class(node))?;
        }
        writeln!(
            f,
            "</div>\n<p class=key><span class=good>passed</span> <span class=open>incomplete</span> <span class=bad>failed</span></p></section>"
        )?;
        heat_map::of_pairs(self, f)?;
        writeln!(f, "</div>\n<h2>Other checks</h2>")?;
        table_of(rest, f)?;
        writeln!(f, "<h2>Hardware</h2>")?;
        for (place, node) in self.nodes.iter().enumerate() {
            let open = if class(node) == "bad" || self.nodes.len() == 1 { " open" } else { "" };
            writeln!(f, "<details{open}><summary>{}</summary><div id=node{place}>", Text(&node.host))?;
            hardware(node, &checks(node), f)?;
            writeln!(f, "</div></details>")?;
        }
        Ok(())
    }
}

fn table_of(lines: &[Line], f: &mut Formatter) -> fmt::Result {
    writeln!(f, "<table class=checks>")?;
    for line @ Line { level, name, place, text } in lines {
        let (name, place, text) = (Text(name), Text(place), Text(text));
        writeln!(f, "<tr><td class='{}'>{}<td>{name}<td>{place}<td>{text}", CLASSES[*level], line.label())?;
    }
    writeln!(f, "</table>")
}

fn hardware(node: &Node, checks: &[&Check], f: &mut Formatter) -> fmt::Result {
    let facts = [
        ("serial number ", &node.serial),
        ("kernel ", &node.kernel),
        ("driver ", &node.driver),
        ("", &node.nccl),
    ];
    let facts = facts.iter().filter_map(|(name, value)| Some(format!("{name}{}", value.as_ref()?)));
    let ports = node.ports.iter().map(|port| format!("{} {}", port.name, port.condition()));
    writeln!(
        f,
        "<p>{}</p><p>{}</p>",
        Text(Vec::from_iter(facts).join("; ")),
        Text(Vec::from_iter(ports).join("; "))
    )?;
    write!(f, "<table><tr><th>GPU<th>model<th>memory<th>address<th>serial number<th>firmware<th>under load")?;
    OF_A_GPU.iter().try_for_each(|name| write!(f, "<th>{name}"))?;
    for gpu in &node.gpus {
        let memory = gpu.memory_bytes.map(|bytes| ByteSize(bytes).to_string());
        write!(f, "\n<tr><td>{}<td>{}", gpu.index, Text(&gpu.name))?;
        for cell in [
            &memory,
            &gpu.pci_address,
            &gpu.serial.clone().or(gpu.uuid.clone()),
            &gpu.firmware,
            &Some(sensors(gpu)),
        ] {
            write!(f, "<td>{}", Text(cell.as_deref().unwrap_or_default()))?;
        }
        let part = Some(gpu.part());
        OF_A_GPU.iter().try_for_each(|name| {
            cell(checks.iter().find(|check| check.name == *name && check.part == part), f)
        })?;
    }
    writeln!(f, "</table>")?;
    let ways: HashMap<_, _> = checks
        .iter()
        .filter(|check| check.name == codes::PEER_TO_PEER)
        .map(|check| (check.part.clone(), check))
        .collect();
    if !ways.is_empty() {
        write!(f, "<table><tr><th>GB/s from, to")?;
        node.gpus.iter().try_for_each(|to| write!(f, "<th>{}", to.index))?;
        for from in &node.gpus {
            write!(f, "\n<tr><th>{}", from.part())?;
            node.gpus.iter().try_for_each(|to| {
                cell(ways.get(&Some(format!("{} to {}", from.part(), to.part()))).copied(), f)
            })?;
        }
        writeln!(f, "</table>")?;
    }
    Ok(())
}

fn cell(check: Option<&&Check>, f: &mut Formatter) -> fmt::Result {
    let class = if check.is_some_and(|check| severity(check) == 0) { " class=bad" } else { "" };
    let figure = check.and_then(|check| check.figure.as_ref()).map(|figure| figure_in_words(figure.value));
    write!(f, "<td{class}>{}", figure.unwrap_or_default())
}

fn sensors(gpu: &Gpu) -> String {
    let all = [
        gpu.load.celsius.map(|celsius| format!("{celsius:.0} °C")),
        gpu.load.watts.map(|watts| format!("{watts:.0} W")),
        gpu.load.megahertz.map(|[low, high]| format!("{low:.0} to {high:.0} MHz")),
    ];
    Vec::from_iter(all.into_iter().flatten()).join(", ")
}
