//! What a program's output has shown. Nothing here judges it.

pub(crate) mod causes;
mod json;
mod prefix;
mod reader;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use causes::{CAUSES, Cause};
use gpurig_host::{IoContext, text};
pub(crate) use prefix::{is_label, start_of_info};
pub(crate) use reader::{Lines, MOST_ROWS, Reader};
use serde::Serialize;

use crate::Result;

/// NCCL's name for its network of plain TCP.
pub(crate) const SOCKET: &str = "Socket";

#[derive(Debug, Clone, Default)]
pub(crate) struct Log {
    /// The first of them.
    pub(crate) rows: Vec<Row>,
    pub(crate) rows_seen: usize,
    /// Whether any row counts wrong values.
    pub(crate) is_checked: bool,
    /// Each test announces itself, lists its ranks, prints a heading, and ends with its average.
    pub(crate) announced: usize,
    pub(crate) headings: usize,
    pub(crate) ended: usize,
    pub(crate) sum_of_averages: f64,
    /// Whether one test began before another had ended.
    pub(crate) overlapped: bool,
    /// The least of the tests' figures.
    pub(crate) peak: Option<Peak>,
    /// A test's largest size, if other output has broken its row past reading.
    pub(crate) unread_size: Option<u64>,
    /// Such as `all_reduce`, where the test says so.
    pub(crate) collective: Option<String>,
    pub(crate) ranks: Ranks,
    /// The size of the first wrong row, if a row shows it.
    pub(crate) wrong: Option<Option<u64>>,
    /// The first failure that the test told of.
    pub(crate) failure: Option<LogLine>,
    /// Likewise for the launcher.
    pub(crate) crash: Option<String>,
    pub(crate) printed_usage: bool,
    pub(crate) is_under_own_floor: bool,
    pub(crate) nccl: Nccl,
}

/// One message size.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Row {
    /// Such as `all_reduce`, where the test says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collective: Option<String>,
    /// In bytes.
    pub size: u64,
    /// The number of elements.
    pub count: u64,
    /// Their type.
    #[serde(rename = "type")]
    pub data_type: Option<String>,
    /// The reduction, if the collective has one.
    pub redop: Option<String>,
    /// With separate buffers to send and receive.
    pub out_of_place: Measure,
    /// With one buffer for both.
    pub in_place: Option<Measure>,
}

/// One timed collective.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Measure {
    /// In microseconds.
    pub time_us: f64,
    /// The size over the time, in GB/s.
    pub algbw: f64,
    /// That, scaled to what each link carries.
    pub busbw: f64,
    /// The number of wrong values, where they were counted.
    pub wrong: Option<u64>,
}

/// A test's bus bandwidth at its largest size: the lowest, if it has several there.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Peak {
    pub(crate) size: u64,
    pub(crate) busbw: f64,
}

/// The ranks as a test lists them, one for each GPU.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ranks {
    /// Those of one process.
    pub(crate) of_a_process: u32,
    /// How many lists began.
    pub(crate) lists: usize,
    /// The length of the latest list, and of the shortest before it.
    pub(crate) latest: Option<u32>,
    pub(crate) shortest_earlier: Option<u32>,
    /// The ranks of the latest list on each host that any list names.
    pub(crate) by_host: BTreeMap<String, u32>,
    /// The hosts and GPUs of the latest list.
    pub(crate) gpus: BTreeSet<(String, String)>,
}

/// A line, and the host that wrote it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogLine {
    pub(crate) host: Option<String>,
    pub(crate) text: String,
    /// The place of its cause in [`CAUSES`], if that is known.
    pub(crate) place: Option<usize>,
}

/// What NCCL or RCCL has logged.
#[derive(Debug, Clone, Default)]
pub(crate) struct Nccl {
    /// The first warnings, each once.
    pub(crate) warnings: Vec<LogLine>,
    /// The hosts that took each network, such as `IB` or `Socket`.
    pub(crate) networks: BTreeMap<String, BTreeSet<String>>,
    /// Whether it says that a variable keeps it from RDMA.
    pub(crate) was_told_to_use_sockets: bool,
}

impl Log {
    /// From a test's saved output, or its JSON file.
    pub(crate) fn parse(input: impl Read) -> Result<Self> {
        let (name, mut rest, mut start) = (Path::new("the log"), text::decoding(input), Vec::new());
        rest.by_ref().take(4096).read_to_end(&mut start).cannot("read", name)?;
        let mut input = BufReader::new(start.chain(rest));
        let (mut lines, mut reader) = (Lines::default(), Reader::default());
        if json::begins(&start) {
            json::read(input, &mut reader)?;
            return Ok(reader.log);
        }
        while let chunk @ [_, ..] = input.fill_buf().cannot("read", name)? {
            lines.feed(chunk, &mut reader);
            let length = chunk.len();
            input.consume(length);
        }
        lines.feed(b"\n", &mut reader);
        Ok(reader.log)
    }

    /// Whether it is that of nccl-tests or rccl-tests.
    pub(crate) fn is_test(&self) -> bool {
        self.announced + self.headings > 0
            || self.printed_usage
            || self.failure.as_ref().is_some_and(|line| line.text.contains(".cu"))
    }

    /// Whether every test has a table and its last lines.
    pub(crate) fn is_whole(&self) -> bool {
        !self.rows.is_empty() && self.ended >= self.headings.max(self.announced)
    }

    pub(crate) fn average(&self) -> Option<f64> {
        (self.ended > 0).then(|| self.sum_of_averages / self.ended as f64)
    }

    /// One rank's bus bandwidth is 0 by its formula.
    pub(crate) fn has_a_lone_ranks_figures(&self) -> bool {
        let measures = || self.rows.iter().map(|row| row.out_of_place);
        measures().all(|measure| measure.busbw == 0.0) && measures().any(|measure| measure.algbw > 0.1)
    }
}

impl LogLine {
    pub(crate) fn cause(&self) -> Option<&'static Cause> {
        self.place.map(|at| &CAUSES[at])
    }
}

impl Ranks {
    pub(crate) fn shortest(&self) -> Option<u32> {
        self.shortest_earlier.into_iter().chain(self.latest).min()
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = (&String, u32)> {
        self.by_host.iter().map(|(host, &ranks)| (host, ranks)).filter(|(_, ranks)| *ranks > 0)
    }

    /// `gpu` is `None` for a rank in main memory.
    fn add(&mut self, rank: u32, host: &str, gpu: Option<String>) {
        if rank == 0 {
            (self.shortest_earlier, self.latest, self.lists) = (self.shortest(), None, self.lists + 1);
            self.by_host.values_mut().for_each(|ranks| *ranks = 0);
            self.gpus.clear();
        }
        self.latest = self.latest.max(Some(rank.saturating_add(1)));
        if self.by_host.len() < gpurig_slurm::MOST_HOSTS && self.gpus.len() < 16 * gpurig_slurm::MOST_HOSTS {
            *self.by_host.entry(host.into()).or_default() += 1;
            self.gpus.extend(gpu.map(|gpu| (host.into(), gpu)));
        }
    }
}
