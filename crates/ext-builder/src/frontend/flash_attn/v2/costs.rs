//! What flash-attn's units are expected to cost before they have been measured here, alone, merged and in parts.
//!
//! Arrays of three are for the forward, split-KV and backward pass.

use gpurig_host::ByteSize;

use super::kernel::{Kernel, Pass};
use super::light;
use crate::base::unit::{Cost, MergeGroup};
use crate::compile::Alternative;
use crate::frontend::flash_attn::choices::{Dtype, Feature};
use crate::frontend::flash_attn::selection::Selection;

/// Seconds for one target with every feature, as (non-causal, causal) for forward, split-KV and backward.
/// From upstream's complete build of 2.8.3 with nvcc 13.0 for sm_90.
const SECONDS: [(u32, [(u16, u16); 3]); 6] = [
    (32, [(187, 130), (310, 187), (232, 150)]),
    (64, [(209, 150), (418, 252), (308, 212)]),
    (96, [(174, 185), (332, 206), (274, 186)]),
    (128, [(265, 205), (382, 230), (298, 194)]),
    (192, [(198, 132), (318, 190), (252, 150)]),
    (256, [(298, 201), (379, 223), (346, 204)]),
];
/// What of those goes into reading torch's headers, which ours do not.
const TORCHS_HEADERS: f64 = 20.0;
/// A file with a single kernel. Nearly all of it instantiates CuTe's templates, which further kernels share.
const FIRST_KERNEL: [f64; 3] = [50.0, 52.0, 64.0];
/// The small kernels that run before or after it.
const HELPERS: [f64; 3] = [0.0, 8.0, 8.0];
/// Those in a file of their own.
const HELPERS_ALONE: f64 = 30.0;
/// The templates of a second tile shape.
const SECOND_SHAPE: f64 = 14.0;
/// For each head dim that has a choice of shapes, the share of the forward and backward kernels that one GPU uses.
const USED_BY_ONE_GPU: [(u32, [f64; 2]); 7] = [
    (32, [1.0, 0.8]),
    (64, [1.0, 0.5]),
    (96, [0.8, 0.8]),
    (128, [0.7, 0.5]),
    (160, [0.55, 0.5]),
    (192, [1.0, 0.5]),
    (256, [0.55, 0.45]),
];
/// Where dropout has a tile shape of its own, and the share of the kernels that are not for softcap with dropout.
const OWN_SHAPE_FOR_DROPOUT: [(u32, Pass); 5] = [
    (32, Pass::Backward),
    (64, Pass::Forward),
    (96, Pass::Backward),
    (128, Pass::Forward),
    (192, Pass::Forward),
];
const NOT_REFUSED: f64 = 0.76;
/// What a file that is merged with its twin still spends on its own first kernels.
const NOT_SHARED_WITH_TWIN: f64 = 10.0;
/// What the split-KV files have in common with the forward ones.
const SHARED_WITH_SPLIT: f64 = 35.0;
/// How much more memory than one file two hold together, and four.
const MERGED_MEMORY: [f64; 2] = [1.05, 1.4];
/// Memory depends little on the features, since most of it holds CUTLASS's templates.
pub(super) const BACKWARD_MEMORY: ByteSize = ByteSize::mib(6144);
pub(super) const FORWARD_MEMORY: ByteSize = ByteSize::mib(4608);
/// Over how many parts a file's main kernels are spread.
pub(super) const SPREAD: usize = 2;

/// What a file is compiled with.
#[derive(Clone, Copy)]
pub(super) struct Variants<'a> {
    pub(super) has: &'a dyn Fn(Feature) -> bool,
    /// Whether the tile shapes of other GPUs are left out.
    pub(super) has_one_shape: bool,
}

impl Kernel {
    pub(super) fn cost(&self, variants: Variants) -> Cost {
        let pass = self.pass as usize;
        let (plain, causal) =
            SECONDS.iter().find(|(bucket, _)| *bucket >= self.bucket).unwrap_or(&SECONDS[5]).1[pass];
        let shares =
            USED_BY_ONE_GPU.iter().find(|(bucket, _)| *bucket == self.bucket && self.pass != Pass::SplitKv);
        let used = shares.map_or(1.0, |(_, shares)| shares[pass / 2]);
        let second_shape = if used < 1.0 { SECOND_SHAPE } else { 0.0 };
        let fixed = FIRST_KERNEL[pass] + HELPERS[pass];
        let all_others =
            f64::from(if self.causal { causal } else { plain }) - TORCHS_HEADERS - fixed - second_shape;
        let mut others = all_others * (self.count(variants.has) - 1.0) / (self.count(&|_| true) - 1.0);
        if (variants.has)(Feature::Dropout) && OWN_SHAPE_FOR_DROPOUT.contains(&(self.bucket, self.pass)) {
            others *= NOT_REFUSED;
        }
        Cost {
            seconds: fixed + if variants.has_one_shape { others * used } else { others + second_shape },
            memory: if self.pass == Pass::Backward { BACKWARD_MEMORY } else { FORWARD_MEMORY },
        }
    }

    /// About how many main kernels it has for one GPU.
    fn count(&self, has: &dyn Fn(Feature) -> bool) -> f64 {
        let [dropout, alibi, softcap, local, uneven] =
            [Feature::Dropout, Feature::Alibi, Feature::Softcap, Feature::Local, Feature::UnevenK]
                .map(|feature| f64::from(has(feature)));
        let for_whole_tiles = f64::from(self.bucket <= 128);
        let general = (1.0 + uneven + alibi) * if self.causal { 1.0 } else { 1.0 + local };
        match self.pass {
            Pass::SplitKv => (2.0 * general + for_whole_tiles) * 2.0 * (1.0 + softcap),
            _ => (general + for_whole_tiles) * (1.0 + softcap + dropout),
        }
    }

    /// Of each of its parts: those for the main kernels, and then one for the helpers if it has any.
    pub(super) fn part_costs(&self, variants: Variants) -> Vec<Cost> {
        let (whole, pass) = (self.cost(variants), self.pass as usize);
        let others = whole.seconds - FIRST_KERNEL[pass] - HELPERS[pass];
        let main = Cost { seconds: FIRST_KERNEL[pass] + others / SPREAD as f64, ..whole };
        let helpers = Cost { seconds: HELPERS_ALONE, memory: whole.memory.scaled(0.5) };
        [main; SPREAD].into_iter().chain((self.pass != Pass::Forward).then_some(helpers)).collect()
    }

    /// The sets that it may be merged into. Every selection has all files of a set or none, so each can be used again.
    pub(super) fn merge_groups(&self, variants: Variants) -> Vec<MergeGroup> {
        let group = |passes: &str, guess| MergeGroup {
            name: format!("merged_{passes}_hdim{}_{}_sm80.cu", self.bucket, self.dtype),
            guess,
        };
        let twins = |pass: Pass| {
            let [plain, causal] = [false, true].map(|causal| Self { pass, causal, ..*self }.cost(variants));
            let shared = FIRST_KERNEL[pass as usize] + HELPERS[pass as usize] - NOT_SHARED_WITH_TWIN;
            Cost {
                seconds: plain.seconds + causal.seconds - shared,
                memory: plain.memory.scaled(MERGED_MEMORY[0]),
            }
        };
        let seconds = twins(Pass::Forward).seconds + twins(Pass::SplitKv).seconds - SHARED_WITH_SPLIT;
        let forward =
            group("fwd_and_split", Cost { seconds, memory: FORWARD_MEMORY.scaled(MERGED_MEMORY[1]) });
        match self.pass {
            Pass::Forward => vec![forward, group("fwd", twins(self.pass))],
            Pass::SplitKv => vec![forward, group("fwd_split", twins(self.pass))],
            Pass::Backward => vec![group("bwd", twins(self.pass))],
        }
    }
}

/// The wheel for a Llama on as many `targets`, if `selection` is the complete one.
pub(super) fn alternative(selection: &Selection, targets: usize) -> Option<Alternative> {
    let variants = Variants { has: &|_| false, has_one_shape: true };
    let kernels = [Pass::Forward, Pass::SplitKv, Pass::Backward].map(|pass| Kernel {
        pass,
        bucket: 128,
        dtype: Dtype::Bf16,
        causal: true,
    });
    let apart = kernels.map(|kernel| kernel.cost(variants)).repeat(2);
    let merged = [kernels[0], kernels[2]].map(|kernel| kernel.merge_groups(variants)[0].guess).to_vec();
    let forms = [apart, merged].map(|costs| [costs.repeat(targets), vec![light::GUESS]].concat()).into();
    selection
        .flags()
        .is_none()
        .then(|| Alternative { subject: "With --for-model, a Llama's kernels".into(), forms })
}

/// What the unit `stem` of upstream's complete build is guessed to cost.
#[cfg(test)]
pub(crate) fn guess(stem: &str) -> Cost {
    let host = crate::base::unit::Compiler::Host.guess();
    Kernel::of_file(&format!("{stem}.cu"))
        .map_or(host, |kernel| kernel.cost(Variants { has: &|_| true, has_one_shape: false }))
}
