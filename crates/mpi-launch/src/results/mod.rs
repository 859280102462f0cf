//! What nccl-tests and rccl-tests print, and what it means.

mod chart;
mod json;
mod reader;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use gpurig_host::{ByteSize, IoContext, text};
pub(crate) use reader::{Lines, Reader};
use serde::Serialize;

use crate::{Error, Finding, Result, error};

/// For the kinds of file that are read whole: UTF-16, and JSON.
const LARGEST_WHOLE_FILE: ByteSize = ByteSize::mib(256);

/// What a run comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// It ran to its end, as one job, with no wrong value.
    Ok,
    /// A check, a value or a rank failed, or it was too slow.
    Failed,
    /// Its output stops early, and does not say why.
    Incomplete,
    /// Each rank ran alone, so that nothing between them was tested.
    NotOneJob,
}

/// The table of a run, and the verdict on it. It displays as a table.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Results {
    /// The verdict.
    pub verdict: Verdict,
    /// The average bus bandwidth in GB/s that the test states, or the mean of those of several tests.
    pub avg_busbw: Option<f64>,
    #[serde(skip)]
    pub(crate) lowest_average: Option<f64>,
    /// The first 100,000 rows.
    pub rows: Vec<Row>,
    /// The reasons for the verdict.
    pub findings: Vec<Finding>,
}

/// One message size.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Row {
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

impl Results {
    /// Whether the verdict is [`Verdict::Ok`].
    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Ok
    }

    /// Reads a saved log of any length, or the JSON file of nccl-tests' `-J`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unreadable = |error: Error| {
            Error::input(error.to_string(), "give the saved output of nccl-tests or rccl-tests")
        };
        let mut file = BufReader::new(File::open(path).cannot("read", path).map_err(unreadable)?);
        let start = file.fill_buf().cannot("read", path).map_err(unreadable)?;
        let is_utf16 = matches!(
            start,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=255, 0, _, 0, ..] | [0, 1..=255, 0, ..]
        );
        match is_utf16 {
            true => Self::parse(text::read(path, LARGEST_WHOLE_FILE).map_err(unreadable)?.as_bytes()),
            false => Self::parse(file),
        }
        .map_err(|error| error.about(path.display()))
    }

    /// Likewise for UTF-8 from anywhere.
    pub fn parse(mut input: impl BufRead) -> Result<Self> {
        let name = Path::new("the log");
        let (mut lines, mut reader) = (Lines::default(), Reader::default());
        if json::begins(input.fill_buf().cannot("read", name)?) {
            json::read(input, &mut reader)?;
            return Ok(reader.finish(None));
        }
        while let chunk @ [_, ..] = input.fill_buf().cannot("read", name)? {
            lines.feed(chunk, &mut reader);
            let length = chunk.len();
            input.consume(length);
        }
        lines.feed(b"\n", &mut reader);
        Ok(reader.finish(None))
    }

    /// Fails a run that has passed, if the average bus bandwidth of any of its tests is under `least` GB/s.
    pub fn require_busbw(&mut self, least: f64) {
        if let Some(average) =
            self.lowest_average.filter(|average| self.verdict == Verdict::Ok && *average < least)
        {
            let message =
                format!("the average bus bandwidth is {average} GB/s, and --min-busbw asks for {least}");
            self.fail(error(
                "too-slow",
                message,
                "`mpi-launch diagnose` looks for a slow host; NCCL_DEBUG=INFO shows the transport",
            ));
        }
    }

    pub(crate) fn fail(&mut self, finding: Finding) {
        if self.verdict != Verdict::NotOneJob {
            self.verdict = Verdict::Failed;
        }
        self.findings.push(finding);
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Incomplete => "incomplete",
            Self::NotOneJob => "not-one-job",
        })
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            writeln!(
                f,
                "{:>10} {:>12} {:>13} {:>13} {:>9}",
                "size", "time (us)", "busbw (GB/s)", "in place", "wrong"
            )?;
        }
        for Row { size, out_of_place, in_place, .. } in &self.rows {
            let wrong = [Some(out_of_place), in_place.as_ref()]
                .iter()
                .filter_map(|measure| (*measure)?.wrong)
                .reduce(u64::saturating_add);
            let wrong = wrong.map_or("-".into(), |wrong| wrong.to_string());
            let in_place = in_place.map_or("-".into(), |measure| format!("{:.2}", measure.busbw));
            let Measure { time_us, busbw, .. } = out_of_place;
            writeln!(
                f,
                "{:>10} {time_us:>12.1} {busbw:>13.2} {in_place:>13} {wrong:>9}",
                ByteSize(*size).to_string()
            )?;
        }
        write!(f, "verdict: {}", self.verdict)?;
        self.avg_busbw
            .iter()
            .try_for_each(|average| write!(f, ", with an average bus bandwidth of {average} GB/s"))
    }
}
