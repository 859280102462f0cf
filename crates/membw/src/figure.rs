//! From timed batches to a bandwidth.

use std::time::Duration;

use gpurig_host::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// A measured bandwidth. A TB is 10^12 bytes, and bytes read and bytes written both count.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Figure {
    /// All the bytes moved over all the time taken, in TB/s.
    pub tbps: f64,
    /// The mean time of one pass, in microseconds.
    pub us_per_iter: f64,
    /// What one pass reads plus what it writes.
    pub bytes_moved: u64,
    /// The median batch of passes.
    pub tbps_median: f64,
    /// The fastest batch.
    pub tbps_best: f64,
    /// The standard deviation of the batches as a percentage of their mean, if there were several.
    pub spread_percent: Option<f64>,
    /// [`tbps`](Self::tbps) as a percentage of the pin rate, where that is known.
    pub percent_of_pin_rate: Option<f64>,
    /// The launch shape that won the search, in words.
    pub shape: Option<String>,
}

/// Copies between pinned host memory and a GPU. Each byte crosses the link once, and counts once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Transfers {
    /// From the host.
    pub host_to_device: Figure,
    /// To the host.
    pub device_to_host: Figure,
}

impl Transfers {
    /// As the reports name them.
    pub(crate) const WAYS: [&str; 2] = ["host_to_device", "device_to_host"];

    pub(crate) fn tbps(&self) -> impl Iterator<Item = (&'static str, f64)> {
        Self::WAYS.into_iter().zip([self.host_to_device.tbps, self.device_to_host.tbps])
    }
}

/// Passes that were timed as one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Batch {
    pub(crate) passes: u32,
    pub(crate) time: Duration,
}

impl Figure {
    pub(crate) fn new(bytes_moved: u64, batches: &[Batch]) -> Result<Self> {
        if batches.is_empty() || batches.iter().any(|batch| batch.time.is_zero()) {
            let error = Error::new(ErrorKind::Verification, "the device's clock measured no time");
            return Err(error.with_fix("use a larger buffer or more iterations"));
        }
        let tbps = |passes: f64, time: Duration| bytes_moved as f64 * passes / time.as_secs_f64() / 1e12;
        let mut rates: Vec<_> = batches.iter().map(|batch| tbps(batch.passes.into(), batch.time)).collect();
        rates.sort_by(f64::total_cmp);
        let count = rates.len();
        let mean = rates.iter().sum::<f64>() / count as f64;
        let variance = rates.iter().map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count as f64 - 1.0);

        let passes: f64 = batches.iter().map(|batch| f64::from(batch.passes)).sum();
        let time: Duration = batches.iter().map(|batch| batch.time).sum();
        Ok(Self {
            tbps: tbps(passes, time),
            us_per_iter: time.as_secs_f64() * 1e6 / passes,
            bytes_moved,
            tbps_median: rates[(count - 1) / 2].midpoint(rates[count / 2]),
            tbps_best: rates[count - 1],
            spread_percent: (count > 1).then(|| 100.0 * variance.sqrt() / mean),
            percent_of_pin_rate: None,
            shape: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(batches: &[(u32, u64)]) -> Result<Figure> {
        let batch = |&(passes, millis)| Batch { passes, time: Duration::from_millis(millis) };
        Figure::new(1_000_000_000, &batches.iter().map(batch).collect::<Vec<_>>())
    }

    #[test]
    fn a_stall_lowers_the_mean_and_shows_in_the_spread_but_not_in_the_median() {
        let Figure { tbps, us_per_iter, tbps_median, tbps_best, spread_percent, .. } =
            figure(&[(4, 2), (3, 1), (1, 1)]).unwrap();
        let found = [tbps, us_per_iter, tbps_median, tbps_best, spread_percent.unwrap()];
        assert_eq!(
            found.map(|value| format!("{value:.3}")),
            ["2.000", "500.000", "2.000", "3.000", "50.000"]
        );
        let stalled = figure(&[(3, 1), (3, 1), (3, 7)]).unwrap();
        assert_eq!((stalled.tbps.round(), stalled.tbps_median.round()), (1.0, 3.0));
    }

    #[test]
    fn one_batch_has_no_spread_and_no_time_is_no_figure() {
        assert_eq!(figure(&[(1, 1)]).unwrap().spread_percent, None);
        assert!(figure(&[(1, 0)]).is_err());
    }
}
