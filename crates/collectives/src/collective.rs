//! The collectives, their types and their reductions, with the names and the definitions of nccl-tests.

use std::fmt;
use std::str::FromStr;

use membw::raw::{Element, Reduction};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// An exchange between all ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Collective {
    /// Each gets the reduction of all ranks' buffers.
    AllReduce,
    /// Each gets the parts of all.
    AllGather,
    /// Each gets its own part of the reduction.
    ReduceScatter,
    /// Each gets the root's buffer.
    Broadcast,
    /// Each sends a part to each.
    Alltoall,
    /// Each sends its buffer to the next.
    Sendrecv,
}

impl Collective {
    /// Each of them.
    pub const ALL: &[Self] = &[
        Self::AllReduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::Broadcast,
        Self::Alltoall,
        Self::Sendrecv,
    ];

    pub(crate) fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }

    /// Whether NCCL defines its result where input and output are one buffer.
    pub(crate) fn works_in_place(self) -> bool {
        !matches!(self, Self::Alltoall | Self::Sendrecv)
    }

    /// The count that NCCL is given for a buffer of at most `bytes`, and the bytes that the buffer then has.
    pub(crate) fn fit(self, bytes: u64, element: Element, ranks: u32) -> (u64, u64) {
        let parts = if matches!(self, Self::AllGather | Self::ReduceScatter | Self::Alltoall) {
            ranks.into()
        } else {
            0
        };
        match bytes.checked_div(parts) {
            // Each part begins at a multiple of 16 bytes.
            Some(part) => (part / 16 * 16 / element.bytes(), part / 16 * 16 * parts),
            None => (bytes / element.bytes(), bytes - bytes % element.bytes()),
        }
    }

    /// What the bandwidth of the algorithm is multiplied by to give that of a link.
    pub(crate) fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            Self::AllReduce => 2.0 * others,
            Self::AllGather | Self::ReduceScatter | Self::Alltoall => others,
            Self::Broadcast | Self::Sendrecv => 1.0,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall", "sendrecv"]
                [*self as usize],
        )
    }
}

/// It also takes `all-to-all`, `send-receive` and `all_reduce_perf`.
impl FromStr for Collective {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare =
            |name: &str| name.trim_end_matches("_perf").replace(['-', '_'], "").replace("receive", "recv");
        let found = Self::ALL.iter().find(|own| bare(&own.to_string()) == bare(text));
        found.copied().ok_or_else(|| unknown(text, "collective", Self::ALL.iter()))
    }
}

fn unknown(text: &str, kind: &str, known: impl Iterator<Item: ToString>) -> Error {
    let known: Vec<_> = known.map(|name| name.to_string()).collect();
    Error::input(
        format!("`{}` is no {kind}", text.escape_debug()),
        format!("choose among {}", known.join(", ")),
    )
}

/// Declares a choice among `$inner`'s variants, by the names of nccl-tests.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident($inner:ident), $kind:literal, $default:ident, $($variant:ident = $text:literal),+) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name(pub(crate) $inner);

        impl Default for $name {
            fn default() -> Self {
                Self($inner::$default)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self.0 { $($inner::$variant => $text),+ })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($text => Ok(Self($inner::$variant)),)+
                    _ => Err(unknown(text, $kind, [$($text),+].iter())),
                }
            }
        }
    };
}

named! {
    /// The type of the elements. It parses such as `half`, and is `float` by default.
    DataType(Element), "type", Float,
    Int8 = "int8", Uint8 = "uint8", Int32 = "int32", Uint32 = "uint32", Int64 = "int64", Uint64 = "uint64",
    Half = "half", Float = "float", Double = "double", Bfloat16 = "bfloat16"
}

named! {
    /// How values are reduced. It parses `sum`, which is the default, `prod`, `max` and `min`.
    Operation(Reduction), "operation whose result is exact", Sum, Sum = "sum", Product = "prod", Max = "max", Min = "min"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_factors_are_those_of_nccl_tests() {
        let of = |own: &Collective| (own.fit(1002, Element::Float, 3), (own.bus_factor(4) * 100.0) as u32);
        let (whole, parted) = ((250, 1000), (80, 960));
        assert_eq!(
            Vec::from_iter(Collective::ALL.iter().map(of)),
            [(whole, 150), (parted, 75), (parted, 75), (whole, 100), (parted, 75), (whole, 100)]
        );
    }

    #[test]
    fn each_usual_spelling_is_read() {
        let read =
            ["all-reduce", "all_gather_perf", "all-to-all", "send-receive"].map(|name| name.parse().ok());
        let known =
            [Collective::AllReduce, Collective::AllGather, Collective::Alltoall, Collective::Sendrecv];
        assert_eq!(read, known.map(Some));
        assert_eq!("avg".parse::<Operation>().unwrap_err().fix(), Some("choose among sum, prod, max, min"));
    }
}
