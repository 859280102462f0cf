//! The names by which single kernels are asked for, recorded and stored.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use gpurig_host::{Error, Result};

use super::kernel::{Kernel, Pass};
use crate::frontend::flash_attn::choices::{Dtype, Feature};
use crate::frontend::flash_attn::selection::Selection;

const PASSES: [(Pass, &str); 3] = [(Pass::Forward, "fwd"), (Pass::SplitKv, "split"), (Pass::Backward, "bwd")];
const CAUSAL: &str = "causal";

/// One kernel of flash-attn 2 with its close siblings, such as `fwd.hdim128.bf16.causal.dropout`.
///
/// The pass is `fwd`, `split` or `bwd`. It also serves the calls that use only some of its features.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KernelName {
    pub(super) kernel: Kernel,
    pub(super) features: BTreeSet<Feature>,
}

impl KernelName {
    /// Whether every call that needs `other` can run on this one.
    pub(crate) fn serves(&self, other: &Self) -> bool {
        self.kernel == other.kernel && self.features.is_superset(&other.features)
    }

    /// Its file as `selection` compiles it, if that has the file.
    pub(super) fn of_file(kernel: Kernel, selection: &Selection) -> Option<Self> {
        let listed = selection.kernels.iter().filter(|name| name.kernel == kernel).cloned();
        let all = Self::by_flags(kernel, selection).into_iter().chain(listed);
        all.reduce(|all, name| Self { kernel, features: &all.features | &name.features })
    }

    /// Likewise without the kernels that `selection` names one by one.
    pub(super) fn by_flags(kernel: Kernel, selection: &Selection) -> Option<Self> {
        let features = selection.offer.features.iter().copied().filter(|&feature| selection.has(feature));
        kernel.lacks(selection).is_empty().then(|| Self { kernel, features: features.collect() })
    }

    pub(in crate::frontend::flash_attn) fn is_in(&self, selection: &Selection) -> bool {
        Self::of_file(self.kernel, selection).is_some_and(|own| own.serves(self))
    }

    /// As the release with the head dims `buckets` has it. It fails if no call can need it.
    pub(in crate::frontend::flash_attn) fn among(&self, buckets: &[u32]) -> Result<Self> {
        let (Kernel { pass, bucket, causal, .. }, has) =
            (self.kernel, |feature| self.features.contains(&feature));
        let size = buckets.iter().copied().find(|&size| (1..=size).contains(&bucket));
        let (why, fix) = if size.is_none() {
            ("there is none for its head dim", "name one from 1 to 256")
        } else if causal && has(Feature::Local) {
            ("a causal window is a local one", "remove .causal")
        } else if has(Feature::Dropout) && (has(Feature::Softcap) || pass == Pass::SplitKv) {
            ("dropout goes with neither softcap nor split", "remove .dropout")
        } else {
            let uneven = (size != Some(bucket)).then_some(Feature::UnevenK);
            let features = self.features.iter().copied().chain(uneven).collect();
            return Ok(Self { kernel: Kernel { bucket: size.unwrap_or(bucket), ..self.kernel }, features });
        };
        Err(Error::input(format!("no call needs the kernel {self}: {why}"), fix))
    }

    pub(super) fn in_pass(&self, pass: Pass) -> Self {
        Self { kernel: Kernel { pass, ..self.kernel }, features: self.features.clone() }
    }

    /// The forward kernel to add to `selection`, if it has none that leads to this backward one.
    pub(in crate::frontend::flash_attn) fn lacking_forward(&self, selection: &Selection) -> Option<Self> {
        let is_reached = self.in_pass(Pass::Forward).is_in(selection)
            || selection.kernels.iter().any(|own| own.serves(&self.in_pass(Pass::SplitKv)));
        (self.kernel.pass == Pass::Backward && !is_reached).then(|| self.in_pass(Pass::Forward))
    }

    /// The backward kernel that follows it in training, if it is a forward one.
    pub(crate) fn backward(&self) -> Option<Self> {
        (self.kernel.pass != Pass::Backward).then(|| self.in_pass(Pass::Backward))
    }

    /// The kernels that a job may well need next, the likeliest first. The size of a batch decides between the forward
    /// and the split-KV kernel, and decoding turns causal off.
    pub(crate) fn neighbours(&self, is_training: bool) -> Vec<Self> {
        if self.kernel.pass == Pass::Backward || self.features.contains(&Feature::Dropout) {
            return Vec::new();
        }
        let mut decoding = self.in_pass(Pass::SplitKv);
        decoding.kernel.causal = false;
        let other =
            self.in_pass(if self.kernel.pass == Pass::Forward { Pass::SplitKv } else { Pass::Forward });
        (self.kernel.causal && !is_training).then_some(decoding).into_iter().chain([other]).collect()
    }
}

impl From<Kernel> for KernelName {
    fn from(kernel: Kernel) -> Self {
        Self { kernel, features: BTreeSet::new() }
    }
}

impl fmt::Display for KernelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kernel { pass, bucket, dtype, causal } = self.kernel;
        write!(f, "{}.hdim{bucket}.{dtype}", PASSES[pass as usize].1)?;
        let features = self.features.iter().map(Feature::to_string);
        causal
            .then(|| CAUSAL.to_owned())
            .into_iter()
            .chain(features)
            .try_for_each(|word| write!(f, ".{word}"))
    }
}

impl FromStr for KernelName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase();
        let read = || {
            let mut words = name.split('.');
            let (pass, bucket, dtype) = (words.next()?, words.next()?, words.next()?);
            let (causal, features): (Vec<_>, Vec<_>) = words.partition(|word| *word == CAUSAL);
            let kernel = Kernel {
                pass: PASSES.iter().find(|(_, word)| *word == pass)?.0,
                bucket: bucket.strip_prefix("hdim")?.parse().ok()?,
                dtype: dtype.parse().ok().filter(|dtype| Dtype::HALVES.contains(dtype))?,
                causal: !causal.is_empty(),
            };
            let feature = |word: &&str| word.parse().ok().filter(|feature| *feature != Feature::MixedDims);
            Some(Self { kernel, features: features.iter().map(feature).collect::<Option<_>>()? })
        };
        read().ok_or_else(|| {
            let fix = "write the pass (fwd, split or bwd), the head dim and the dtype, and then any of causal, dropout, \
                alibi, softcap, local and uneven-k, as in fwd.hdim128.bf16.causal";
            Error::input(format!("`{text}` is not a kernel's name"), fix)
        })
    }
}

impl TryFrom<String> for KernelName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<KernelName> for String {
    fn from(name: KernelName) -> Self {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::flash_attn::choices::list;

    fn name(text: &str) -> KernelName {
        text.parse().unwrap()
    }

    #[test]
    fn a_name_has_one_spelling() {
        let loose = name(" BWD.hdim96.bfloat16.uneven_k.Causal.dropout ");
        assert_eq!(loose.to_string(), "bwd.hdim96.bf16.causal.dropout.uneven-k");
        for bad in [
            "",
            "fwd",
            "fwd.128.bf16",
            "fwd.hdim128.fp8",
            "up.hdim64.bf16",
            "fwd.hdim64.bf16.",
            "fwd.hdim64.bf16.mixed-dims",
        ] {
            assert!(bad.parse::<KernelName>().unwrap_err().fix().is_some(), "{bad}");
        }
    }

    #[test]
    fn a_kernel_serves_fewer_features_and_nothing_else() {
        let own = name("fwd.hdim64.fp16.alibi.local");
        assert!(own.serves(&name("fwd.hdim64.fp16.local")) && own.serves(&own));
        for other in
            ["fwd.hdim64.fp16.softcap", "split.hdim64.fp16", "fwd.hdim64.fp16.causal", "fwd.hdim32.fp16"]
        {
            assert!(!own.serves(&name(other)), "{other}");
        }
    }

    #[test]
    fn what_may_come_next_depends_on_training_and_dropout() {
        let next = |text, is_training| list(name(text).neighbours(is_training));
        assert_eq!(next("fwd.hdim64.fp16.causal", false), "split.hdim64.fp16,split.hdim64.fp16.causal");
        assert_eq!(next("split.hdim64.fp16.causal.alibi", true), "fwd.hdim64.fp16.causal.alibi");
        assert_eq!(next("fwd.hdim64.fp16.dropout", true) + &next("bwd.hdim64.fp16", true), "");
    }

    #[test]
    fn fuzz_kernel_names() {
        gpurig_fuzz::text(&["split.hdim128.bf16.causal.softcap.uneven-k"], |text| {
            text.parse::<KernelName>().inspect(|read| assert_eq!(name(&read.to_string()), *read)).is_ok()
        });
    }
}
