//! The kernel units of FlashAttention-3, and what each is expected to cost before it has been measured here.

use std::sync::LazyLock;

use gpurig_host::ByteSize;
use regex::Regex;
use toolchain_probe::Arch;

use super::targets::Family;
use crate::base::unit::Cost;
use crate::frontend::flash_attn::choices::{Dtype, Feature};
use crate::frontend::flash_attn::code::pattern;
use crate::frontend::flash_attn::selection::Selection;

/// Seconds for a file's first kernel and for each further one, forward and backward.
const SECONDS: [[f64; 2]; 2] = [[95.0, 12.0], [95.0, 9.0]];
pub(super) const FORWARD_MEMORY: ByteSize = ByteSize::mib(6144);
pub(super) const BACKWARD_MEMORY: ByteSize = ByteSize::mib(6656);
/// For the host unit, and the two that every build has.
pub(super) const OTHERS: [(&str, f64); 3] =
    [("flash_api", 14.0), ("flash_fwd_combine", 126.0), ("flash_prepare_scheduler", 50.0)];

/// What one file in `instantiations` defines, unless it only includes others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Kernel {
    pub(super) is_backward: bool,
    pub(super) bucket: u32,
    pub(super) has_mixed_dims: bool,
    pub(super) dtype: Dtype,
    pub(super) family: Family,
}

impl Kernel {
    pub(super) fn of_file(name: &str) -> Option<Self> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"^flash_([fb])wd_hdim(\d+)(_\d+)?_(bf16|fp16|e4m3)(?:_[a-z]+)*_sm([89])0\.cu$")
        });
        let found = NAME.captures(name)?;
        Some(Self {
            is_backward: &found[1] == "b",
            bucket: found[2].parse().ok()?,
            has_mixed_dims: found.get(3).is_some(),
            dtype: found[4].parse().ok()?,
            family: if &found[5] == "8" { Family::Ampere } else { Family::Hopper },
        })
    }

    /// One for each unit that `setup.py` is expected to ask for, and that `selection` keeps.
    pub(super) fn expected(selection: &Selection, archs: &[Arch]) -> Vec<Self> {
        let (softcaps, mut kernels) = (1 + usize::from(selection.has(Feature::Softcap)), Vec::new());
        for (&bucket, &dtype) in
            selection.buckets.iter().flat_map(|size| selection.dtypes.iter().map(move |dtype| (size, dtype)))
        {
            let halves = usize::from(dtype != Dtype::Fp8);
            let mixed = match bucket {
                64 => 2 * halves,
                192 => 1,
                _ => 0,
            };
            // Forward files are plain, paged, split or both, and on Hopper also packed.
            let kinds = [
                (Family::Hopper, false, false, 5 * softcaps),
                (Family::Hopper, false, true, 5 * softcaps * mixed),
                (Family::Hopper, true, false, halves),
                (Family::Ampere, false, false, 4 * halves),
                (Family::Ampere, true, false, softcaps * halves),
            ];
            for (family, is_backward, has_mixed_dims, count) in kinds {
                kernels.extend([Self { is_backward, bucket, has_mixed_dims, dtype, family }].repeat(count));
            }
        }
        kernels.retain(|kernel| kernel.lacks(selection, archs).is_empty());
        kernels
    }

    /// What a build of `selection` for `archs` lacks of it, each with the way to rebuild.
    pub(super) fn lacks(&self, selection: &Selection, archs: &[Arch]) -> Vec<(String, String)> {
        let mut lacks = selection.lacks(self.bucket, self.dtype, self.is_backward);
        if !self.family.is_among(archs) {
            let target = if self.family == Family::Ampere { 80 } else { 90 };
            lacks.push(("this GPU".into(), format!("with {target} in --arch")));
        } else if self.has_mixed_dims && !selection.has(Feature::MixedDims) {
            lacks.push((
                "values with a head dim of their own".into(),
                "with mixed-dims in --with, and not in --without".into(),
            ));
        }
        lacks
    }

    /// Over how many parts its kernels can be spread.
    pub(super) fn spread(&self) -> usize {
        if self.is_backward { 4 } else { 2 }
    }

    /// Of one of the `parts` of a unit that includes that many `files` like it.
    pub(super) fn cost(&self, has_local: bool, files: usize, parts: usize) -> Cost {
        // For each mask, backward kernels differ in lengths, grouping and determinism, and forward ones in lengths and appending.
        let variants = (2 + usize::from(has_local)) * if self.is_backward { 8 } else { 3 };
        // An Ampere file has kernels for 8.0 and for 8.6.
        let count = (files * variants) << usize::from(self.family == Family::Ampere);
        let [first, further] = SECONDS[usize::from(self.is_backward)];
        Cost {
            seconds: first + further * (count as f64 / parts as f64 - 1.0),
            memory: if self.is_backward { BACKWARD_MEMORY } else { FORWARD_MEMORY },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::flash_attn::Request;
    use crate::frontend::flash_attn::v3::widest_offer;

    #[test]
    fn the_complete_build_has_upstreams_290_kernel_files() {
        let complete = Selection::resolve(&Request::default(), None, &widest_offer()).unwrap();
        assert_eq!(Kernel::expected(&complete, &["80", "90a"].map(|arch| arch.parse().unwrap())).len(), 290);
    }

    #[test]
    fn fuzz_file_names() {
        gpurig_fuzz::text(&["flash_fwd_hdim64_512_bf16_paged_softcap_sm90.cu"], |name| {
            Kernel::of_file(name).is_some()
        });
    }
}
