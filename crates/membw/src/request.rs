//! What to measure, and the size of buffer that follows from it.

use gpurig_host::{ByteSize, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::{Backend, Baseline, Dtype};

const MOST_PASSES: u32 = 10_000_000;

/// Which devices to measure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Devices {
    /// The first GPU, or the CPU on a machine that has none.
    #[default]
    Any,
    /// The visible GPU with this number.
    Index(u32),
    /// Every visible GPU, one after another.
    All,
}

/// What to measure, and what to hold it to.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Request {
    /// The back end, or `None` for the one that has a device.
    pub backend: Option<Backend>,
    /// The devices. With [`Backend::Cpu`] there is one, numbered 0.
    pub devices: Devices,
    /// Each of the three buffers takes a fifth of the free memory, but no more than this. 512 MiB by default.
    pub max_buffer: ByteSize,
    /// And no less than this, even if that is above the maximum. 16 MiB by default, and at least 1 MiB.
    pub min_buffer: ByteSize,
    /// The timed passes of each kernel, from 1 to ten million. 80 by default.
    pub iters: u32,
    /// The passes before those, up to ten million. 20 by default.
    pub warmup: u32,
    /// The element type. float32 by default.
    pub dtype: Dtype,
    /// Also measure smaller buffers, to show the plateaus of cache and memory.
    pub sweep: bool,
    /// Also measure copies between pinned host memory and the GPU.
    pub transfers: bool,
    /// The pin rate in TB/s, in place of the device's own word.
    pub pin_rate_tbps: Option<f64>,
    /// Fail any kernel under this percentage of the pin rate.
    pub min_percent: Option<f64>,
    /// Fail any kernel that is slower than in this earlier report.
    pub baseline: Option<Baseline>,
    /// How many percent under the baseline still pass. 5 by default.
    pub tolerance_percent: f64,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            backend: None,
            devices: Devices::Any,
            max_buffer: ByteSize::mib(512),
            min_buffer: ByteSize::mib(16),
            iters: 80,
            warmup: 20,
            dtype: Dtype::FLOAT32,
            sweep: false,
            transfers: false,
            pin_rate_tbps: None,
            min_percent: None,
            baseline: None,
            tolerance_percent: 5.0,
        }
    }
}

impl Request {
    pub(crate) fn validate(&self) -> Result<()> {
        let within = |flag: &str, value: Option<f64>, least: f64, most: f64| match value {
            Some(value) if !(least..=most).contains(&value) => Err(Error::input(
                format!("{flag} {value} is out of range"),
                format!("give {least} to {most}"),
            )),
            _ => Ok(()),
        };
        within("--iters", Some(self.iters.into()), 1.0, MOST_PASSES.into())?;
        within("--warmup", Some(self.warmup.into()), 0.0, MOST_PASSES.into())?;
        within("--pin-rate", self.pin_rate_tbps, 0.0001, 100.0)
            .map_err(|error| error.with_fix("give it in TB/s, from 0.0001 to 100, such as 3.352"))?;
        within("--min-percent", self.min_percent, 1.0, 100.0)?;
        within("--tolerance", Some(self.tolerance_percent), 0.0, 100.0)
    }

    /// The size of each buffer, in whole elements.
    pub(crate) fn buffer_bytes(&self, free: ByteSize) -> Result<u64> {
        let least = self.min_buffer.max(ByteSize::mib(1));
        let bytes = (free.0 / 5).min(self.max_buffer.0).max(least.0);
        if bytes > free.0 / 3 {
            let message = format!("three buffers of {least} do not fit in the {free} that is free");
            let fix = match (free.0 / 4) >> 20 {
                0 => "free some memory".into(),
                fitting => format!("give --min-mib {fitting} or less, or free some memory"),
            };
            return Err(Error::new(ErrorKind::Memory, message).with_fix(fix));
        }
        Ok(bytes - bytes % self.dtype.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(min: u64, max: u64, free: u64) -> Result<u64> {
        let (min_buffer, max_buffer) = (ByteSize::mib(min), ByteSize::mib(max));
        Request { min_buffer, max_buffer, ..Request::default() }.buffer_bytes(ByteSize(free))
    }

    #[test]
    fn a_buffer_is_a_fifth_of_free_memory_within_its_bounds() {
        assert_eq!(bytes(16, 512, 80 << 30).unwrap(), 512 << 20);
        assert_eq!(bytes(16, 512, 1_000_000_035).unwrap(), 200_000_004);
        assert_eq!(bytes(16, 512, 60 << 20).unwrap(), 16 << 20);
        assert_eq!(bytes(1024, 512, 80 << 30).unwrap(), 1 << 30);
        assert_eq!(bytes(0, 0, 80 << 30).unwrap(), 1 << 20);
    }

    #[test]
    fn a_minimum_that_cannot_fit_is_an_error() {
        let error = bytes(30_000, 512, 80 << 30).unwrap_err();
        assert_eq!(error.to_string(), "three buffers of 29.3 GiB do not fit in the 80.0 GiB that is free");
        assert!(bytes(u64::MAX, 1, u64::MAX).is_err());
    }
}
