//! The four things that are timed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One way to move memory, over the buffers `a`, `b` and `c`. It displays as its name in a report.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum Kernel {
    /// `c = 3`.
    #[serde(rename = "write_fill")]
    Fill,
    /// `c = a`.
    #[serde(rename = "copy_read_write")]
    Copy,
    /// `c = a + b`. Despite its name in a report it has no multiplication, which moves no bytes.
    #[serde(rename = "triad_2read_1write")]
    Add,
    /// The sum of `a`.
    #[serde(rename = "read_reduce")]
    Read,
}

impl Kernel {
    /// Every kernel, in the order of a report.
    pub const ALL: &[Self] = &[Self::Fill, Self::Copy, Self::Add, Self::Read];

    /// The bytes that one pass reads plus those that it writes.
    pub fn bytes_moved(self, buffer_bytes: u64) -> u64 {
        buffer_bytes.saturating_mul(match self {
            Self::Fill | Self::Read => 1,
            Self::Copy => 2,
            Self::Add => 3,
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fill => "write_fill",
            Self::Copy => "copy_read_write",
            Self::Add => "triad_2read_1write",
            Self::Read => "read_reduce",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kernel| kernel.name() == name)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
