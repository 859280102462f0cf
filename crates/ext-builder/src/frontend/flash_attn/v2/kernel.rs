//! The units of flash-attn.

use crate::frontend::flash_attn::choices::Dtype;
use crate::frontend::flash_attn::selection::{Offer, Selection};

pub(super) const KERNEL_DIR: &str = "csrc/flash_attn/src";
pub(super) const HOST_UNIT: &str = "csrc/flash_attn/flash_api.cpp";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pass {
    Forward,
    /// Plain forward calls use these too, whenever the batch is small.
    SplitKv,
    Backward,
}

/// What one `flash_*.cu` file defines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kernel {
    pub(super) pass: Pass,
    pub(super) bucket: u32,
    pub(super) dtype: Dtype,
    /// Flags always choose both kinds: a query of length 1 turns causal off.
    pub(super) causal: bool,
}

impl Kernel {
    pub(super) fn all(offer: &Offer) -> impl Iterator<Item = Self> {
        let sizes =
            offer.buckets.iter().flat_map(|&bucket| offer.dtypes.iter().map(move |&dtype| (bucket, dtype)));
        sizes.flat_map(|(bucket, dtype)| {
            let twins = move |pass| [false, true].map(|causal| Self { pass, bucket, dtype, causal });
            [Pass::Forward, Pass::SplitKv, Pass::Backward].into_iter().flat_map(twins)
        })
    }

    pub(super) fn of_file(name: &str) -> Option<Self> {
        let (pass, rest) = name.strip_prefix("flash_")?.strip_suffix("_sm80.cu")?.split_once("_hdim")?;
        let pass = match pass {
            "fwd" => Pass::Forward,
            "fwd_split" => Pass::SplitKv,
            "bwd" => Pass::Backward,
            _ => return None,
        };
        let (bucket, dtype) = rest.trim_end_matches("_causal").split_once('_')?;
        Some(Self {
            pass,
            bucket: bucket.parse().ok()?,
            dtype: dtype.parse().ok()?,
            causal: rest.ends_with("_causal"),
        })
    }

    pub(super) fn file(&self) -> String {
        let pass = ["fwd", "fwd_split", "bwd"][self.pass as usize];
        format!(
            "flash_{pass}_hdim{}_{}{}_sm80.cu",
            self.bucket,
            self.dtype,
            if self.causal { "_causal" } else { "" }
        )
    }

    /// What the flags of `selection` leave out of it.
    pub(super) fn lacks(&self, selection: &Selection) -> Vec<(String, String)> {
        selection.lacks(self.bucket, self.dtype, self.pass == Pass::Backward)
    }
}
