//! What nccl-tests and rccl-tests have printed, with the verdict on it.

mod chart;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use gpurig_host::{ByteSize, IoContext};
use serde::Serialize;

use crate::judge::{self, Evidence, Judgement};
use crate::log::{Log, Measure, Peak, Row};
use crate::{Check, Error, Finding, Result, Verdict};

/// The table of a run, and the verdict on it. It displays as a table.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Results {
    /// The verdict.
    pub verdict: Verdict,
    /// The average bus bandwidth in GB/s that the test states, or the mean of those of several tests.
    pub avg_busbw: Option<f64>,
    /// The bus bandwidth at the largest size, in GB/s. Of several, it is the lowest.
    pub peak_busbw: Option<f64>,
    /// The first 100,000 rows.
    pub rows: Vec<Row>,
    /// What passed, what failed, and what was not tested.
    pub checks: Vec<Check>,
    /// What is wrong, with its fix.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    peak: Option<Peak>,
    #[serde(skip)]
    judgement: Judgement,
}

impl Results {
    pub(crate) fn new(judgement: Judgement, log: Log) -> Self {
        Self {
            verdict: judgement.verdict(),
            avg_busbw: log.average(),
            peak_busbw: log.peak.map(|peak| peak.busbw),
            rows: log.rows,
            checks: judgement.checks(),
            findings: judgement.findings(),
            peak: log.peak,
            judgement,
        }
    }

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
        file.fill_buf().cannot("read", path).map_err(unreadable)?;
        Self::parse(file).map_err(|error| error.about(path.display()))
    }

    /// Likewise from anywhere.
    pub fn parse(input: impl BufRead) -> Result<Self> {
        let log = Log::parse(input)?;
        Ok(Self::new(judge::judge(&Evidence { site: None, run: None, log: Some(&log) }), log))
    }

    /// Fails the run if the bus bandwidth of any of its tests is under `least` GB/s at the largest size.
    pub fn require_busbw(&mut self, least: f64) {
        let judgement = &mut self.judgement;
        judgement.hold_to(self.peak, least);
        (self.verdict, self.checks, self.findings) =
            (judgement.verdict(), judgement.checks(), judgement.findings());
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
        for rows in self.rows.chunk_by(|one, next| one.collective == next.collective) {
            if rows.len() < self.rows.len() {
                writeln!(f, "{}", rows[0].collective.as_deref().unwrap_or("another test"))?;
            }
            rows.iter().try_for_each(|row| write_row(f, row))?;
        }
        self.checks.iter().try_for_each(|check| writeln!(f, "{check}"))?;
        write!(f, "verdict: {}", self.judgement)?;
        if let Some((Peak { size, busbw }, average)) = self.peak.zip(self.avg_busbw) {
            let size = ByteSize(size);
            write!(f, "; the bus bandwidth is {busbw:.2} GB/s at {size}, and {average:.2} on average")?;
        }
        Ok(())
    }
}

fn write_row(f: &mut fmt::Formatter<'_>, Row { size, out_of_place, in_place, .. }: &Row) -> fmt::Result {
    let wrong = in_place.iter().chain([out_of_place]).filter_map(|measure| measure.wrong);
    let wrong = wrong.reduce(u64::saturating_add).map_or("-".into(), |wrong| wrong.to_string());
    let in_place = in_place.map_or("-".into(), |measure| format!("{:.2}", measure.busbw));
    let (size, Measure { time_us, busbw, .. }) = (ByteSize(*size).to_string(), out_of_place);
    writeln!(f, "{size:>10} {time_us:>12.1} {busbw:>13.2} {in_place:>13} {wrong:>9}")
}
