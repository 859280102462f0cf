//! Reading a test's output line by line, in bounded memory.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use gpurig_host::address::redact;
use regex::Regex;

use super::prefix::{Prefix, after_nccl_host, host_at_end, without_label};
use super::table::{Columns, Parsed, size_at_start};
use super::{Log, LogLine, Peak, Row, SOCKET, causes};

pub(crate) const MOST_ROWS: usize = 100_000;
const LONGEST_LINE: usize = 4096;
/// Of each known cause, and of the rest, so that harmless ones crowd out no other.
const MOST_WARNINGS: usize = 200;
const MOST_NETWORKS: usize = 8;

pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are tested")
}

static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*[mK]"));
/// Given an option that it does not know, a test prints this and exits with 0.
static USAGE: LazyLock<Regex> = LazyLock::new(|| pattern(r"USAGE: [a-z_]+_perf"));
static RANK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^Rank +([0-9]+) .*Pid +[0-9]+ on +([^ ]+) device *([0-9]*) *((?:\[[^\]]*\])?)")
});
/// libfabric's plugin can carry NCCL over plain sockets too.
static OVER_TCP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^NET/OFI Selected [Pp]rovider is (?:tcp|sockets)"));
static TEST_FAILURE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"Test (?:[A-Za-z]+ )?failure|Test timeout|Invalid number of GPUs"));
static CRASH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"exited on signal|Segmentation fault|Signal: |srun: error: .*task|BAD TERMINATION|MPI_ABORT was invoked|exited with non-zero status|CANCELLED AT",
    )
});

/// Cuts a stream into lines.
#[derive(Default)]
pub(crate) struct Lines(Vec<u8>);

impl Lines {
    pub(crate) fn feed(&mut self, bytes: &[u8], reader: &mut Reader) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n' || byte == b'\r') {
            self.0.extend(&piece[..piece.len().min(LONGEST_LINE - self.0.len())]);
            if let [.., b'\n' | b'\r'] = piece {
                reader.line(&String::from_utf8_lossy(&self.0));
                self.0.clear();
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    pub(crate) log: Log,
    columns: Option<Columns>,
    prefix: Prefix,
    /// The start of a row that a log line cut in two.
    pending: String,
    /// Those of the test that is running.
    collective: Option<String>,
    peak: Option<Peak>,
    /// The largest size with which a row of that test has begun.
    largest_begun: Option<u64>,
    /// How many are kept of each cause.
    warnings: BTreeMap<Option<usize>, usize>,
}

impl Reader {
    fn line(&mut self, line: &str) {
        let line = COLOUR.replace_all(line, "");
        let line = without_label(line.trim_start_matches('\u{feff}').trim_end());
        let whole = line.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        let line = self.prefix.learn_and_strip(whole);
        if let Some(comment) = line.strip_prefix('#') {
            return self.comment(comment.trim());
        } else if let Some(found) = TEST_FAILURE.find(whole) {
            let host = whole[..found.start()].strip_suffix(": ").and_then(|start| start.rsplit(' ').next());
            let host = host.map(|word| self.host_in(word)).filter(|host| host.parse::<u32>().is_err());
            return self.fail(host, &whole[found.start()..]);
        } else if USAGE.is_match(whole) {
            self.log.printed_usage = true;
        } else if self.log.crash.is_none() && CRASH.is_match(whole) {
            self.log.crash = Some(excerpt(if CRASH.is_match(line) { line } else { whole }));
        }
        let mut text = line;
        if let Some(found) = after_nccl_host(whole) {
            let host = self.host_in(whole[..found.start()].rsplit(' ').next().unwrap_or_default());
            self.nccl(host, &whole[found.end()..]);
            text =
                line.get(..line.len().saturating_sub(whole.len() - found.start() + host.len())).unwrap_or("");
        }
        self.cells(text, whole);
    }

    /// NCCL writes its host's name straight after whatever the line holds.
    fn host_in<'a>(&self, word: &'a str) -> &'a str {
        host_at_end(word, |name| self.log.ranks.by_host.contains_key(name))
    }

    fn cells(&mut self, text: &str, whole: &str) {
        let Some(columns) = &self.columns else { return };
        let parse = |text: &str| columns.row(&text.split_whitespace().collect::<Vec<_>>());
        // What was taken for a prefix may have been another rank's half line.
        if let Some(parsed) =
            self.prefix.is_some().then(|| parse(whole)).flatten().filter(|_| parse(text).is_none())
        {
            self.row(parsed);
        } else if text.starts_with(|c: char| c.is_ascii_digit() || !self.pending.is_empty() && c == '-') {
            self.largest_begun = self.largest_begun.max(size_at_start(text));
            let joined = format!("{} {text}", std::mem::take(&mut self.pending));
            match parse(text).or_else(|| parse(&joined)) {
                Some(parsed) => self.row(parsed),
                // A warning begins with a line break, so any number may be the start of a row.
                None if joined.len() < LONGEST_LINE
                    && joined.trim_start().len() > text.len()
                    && text.contains('.') =>
                {
                    self.pending = joined
                }
                None => self.pending = text.into(),
            }
        }
    }

    fn nccl(&mut self, host: &str, message: &str) {
        let nccl = &mut self.log.nccl;
        if let Some((_, text)) = message.split_once("NCCL WARN ") {
            let said = log_line(Some(host), text);
            let kept = self.warnings.entry(said.place).or_default();
            if *kept < MOST_WARNINGS && !nccl.warnings.contains(&said) {
                *kept += 1;
                nccl.warnings.push(said);
            }
        } else if let Some(text) = message.strip_prefix("NCCL INFO ") {
            nccl.was_told_to_use_sockets |=
                ["NCCL_IB_DISABLE set by environment to 1", "NCCL_NET set by environment to Socket"]
                    .iter()
                    .any(|start| text.starts_with(start));
            let network = text.strip_prefix("Using network ").or(OVER_TCP.is_match(text).then_some(SOCKET));
            if let Some(network) = network.filter(|_| nccl.networks.len() < MOST_NETWORKS) {
                let hosts = nccl.networks.entry(excerpt(network)).or_default();
                hosts.extend((hosts.len() < gpurig_slurm::MOST_HOSTS).then(|| excerpt(host)));
            }
        }
    }

    fn comment(&mut self, comment: &str) {
        let words: Vec<_> = comment.split_whitespace().collect();
        let stated = || {
            comment.split_once(':').and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok())
        };
        match words[..] {
            ["nThread", threads, "nGpus", gpus, ..] => {
                self.announce(threads.parse().unwrap_or(1), gpus.parse().unwrap_or(1))
            }
            ["Collective", "test", "starting:", name] => {
                self.collective = name.strip_suffix("_perf").map(excerpt);
                self.log.collective.clone_from(&self.collective);
            }
            ["Rank", ..] => {
                if let Some((_, [rank, host, device, bus])) =
                    RANK.captures(comment).map(|found| found.extract())
                {
                    let gpu = (bus != "[cpu]").then(|| format!("{device} {bus}"));
                    self.log.ranks.add(rank.parse().unwrap_or_default(), host, gpu);
                }
            }
            ["Out", "of", "bounds", ..]
                if comment.contains("FAILED") || stated().is_some_and(|count| count != 0.0) =>
            {
                self.log.wrong.get_or_insert_default();
            }
            ["Avg", "bus", ..] => {
                stated().into_iter().for_each(|average| self.end(average, comment.contains("FAILED")))
            }
            [.., "FAILED"] => self.fail(None, comment),
            _ => {
                if let Some(columns) = Columns::from_heading(&words) {
                    (self.columns, self.log.headings) = (Some(columns), self.log.headings + 1);
                    self.pending.clear();
                }
            }
        }
    }

    pub(super) fn announce(&mut self, threads: u32, gpus: u32) {
        let log = &mut self.log;
        log.overlapped |= log.announced > log.ended;
        (log.announced, log.ranks.of_a_process) = (log.announced + 1, threads.saturating_mul(gpus));
    }

    pub(super) fn row(&mut self, Parsed { row, is_wrong, is_checked }: Parsed) {
        let (log, size) = (&mut self.log, row.size);
        if is_wrong {
            log.wrong.get_or_insert(Some(size));
        }
        let busbw = row.in_place.iter().fold(row.out_of_place.busbw, |least, other| least.min(other.busbw));
        if self.peak.is_none_or(|peak| size > peak.size || size == peak.size && busbw < peak.busbw) {
            self.peak = Some(Peak { size, busbw });
        }
        (log.is_checked, log.rows_seen) = (log.is_checked || is_checked, log.rows_seen + 1);
        if log.rows.len() < MOST_ROWS {
            log.rows.push(Row { collective: self.collective.clone(), ..row });
        }
    }

    pub(super) fn end(&mut self, average: f64, is_too_slow: bool) {
        let log = &mut self.log;
        (log.ended, self.collective) = (log.ended + 1, None);
        let unread = self.largest_begun.take().filter(|&size| self.peak.is_none_or(|peak| size > peak.size));
        log.unread_size = log.unread_size.or(unread);
        log.sum_of_averages += if average.is_finite() { average } else { 0.0 };
        log.is_under_own_floor |= is_too_slow;
        log.peak = log
            .peak
            .into_iter()
            .chain(self.peak.take())
            .min_by(|one, other| one.busbw.total_cmp(&other.busbw));
    }

    pub(super) fn fail(&mut self, host: Option<&str>, line: &str) {
        self.log.failure.get_or_insert_with(|| log_line(host, line));
    }
}

fn log_line(host: Option<&str>, line: &str) -> LogLine {
    let text = excerpt(line);
    LogLine { host: host.map(excerpt), place: causes::find(&text), text }
}

fn excerpt(line: &str) -> String {
    redact(line).chars().filter(|c| !c.is_control()).take(300).collect()
}
