//! What a release of flash-attn cannot do: the GPUs that it refuses, and the overflow in its backward pass.

use std::path::Path;

use gpurig_host::{ByteSize, Context, Error, Result, text};
use toolchain_probe::{Arch, Version};

use super::kernel::{HOST_UNIT, KERNEL_DIR};
use crate::frontend::flash_attn::request::DEFAULT_VERSION;
use crate::toolchain::settings::Targets;

/// Below this, upstream compiles each kernel to a `printf`, and returns garbage where it runs through PTX.
pub(super) const OLDEST_CAPABILITY: Version = Version::new(8, 0);
const HOPPER: Version = Version::new(9, 0);
/// The host unit's test of the GPU, in the releases that list the GPUs they accept.
const UP_TO_HOPPER: &str = "TORCH_CHECK(is_sm90 || is_sm8x,";
const FIRST_BEYOND_HOPPER: [u32; 4] = [2, 7, 3, 0];
/// A product of `int`s, where the batch stride needs 64 bits.
const NARROW_STRIDE: &str = "q_offset(params.seqlen_q_rounded * params.h";
const BACKWARD_KERNELS: [&str; 2] = ["flash_bwd_kernel.h", "flash_bwd_preprocess_kernel.h"];
const FIRST_WITH_WIDE_STRIDE: [u32; 4] = [2, 8, 3, 2];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Limits {
    /// Every call on a later GPU raises, whatever the kernels were compiled for.
    newest_gpu: Option<Version>,
    overflows: bool,
}

impl Limits {
    /// From the code, since a checkout or a fork may have a fix that its `version` does not tell of.
    pub(super) fn read(root: &Path, version: &str) -> Self {
        let has = |files: &[String], code: &str| {
            let sources = files.iter().filter_map(|file| text::read(&root.join(file), ByteSize::mib(4)).ok());
            let is_live = |line: &str| line.split("//").next().is_some_and(|line| line.contains(code));
            sources.map(|source| source.lines().any(is_live)).max()
        };
        let kernels = BACKWARD_KERNELS.map(|file| format!("{KERNEL_DIR}/{file}"));
        Self {
            newest_gpu: (has(&[HOST_UNIT.into()], UP_TO_HOPPER) == Some(true)).then_some(HOPPER),
            overflows: has(&kernels, NARROW_STRIDE).unwrap_or(Self::published(version).overflows),
        }
    }

    /// Those of a release on the index.
    pub(super) fn published(version: &str) -> Self {
        let number = |part: Option<&str>| part?.trim_start_matches("post").parse().ok();
        let mut parts = version.split('.');
        let [major, minor, patch, post] = std::array::from_fn(|_| number(parts.next()));
        // `2.8` stands for the newest release that begins so.
        let release = [major.unwrap_or(0), minor.unwrap_or(0), patch.unwrap_or(u32::MAX), post.unwrap_or(0)];
        Self {
            newest_gpu: (release < FIRST_BEYOND_HOPPER).then_some(HOPPER),
            overflows: release < FIRST_WITH_WIDE_STRIDE,
        }
    }

    /// Fails if the release `version` would refuse the GPU of one of `archs`.
    pub(super) fn check(&self, version: &str, archs: &[Arch]) -> Result<()> {
        let Some(newest) = self.newest_gpu else { return Ok(()) };
        let refused = archs.iter().filter(|arch| arch.capability() > Some(newest)).map(Arch::to_string);
        refused.reduce(|all, arch| format!("{all}, {arch}")).map_or(Ok(()), |refused| {
            Err(Error::input(
                format!(
                    "flash-attn {version} cannot run on target {refused}: it refuses any GPU after {newest}"
                ),
                format!(
                    "build 2.7.3 or later, such as {DEFAULT_VERSION}, or choose other targets with --arch"
                ),
            ))
        })
    }

    pub(super) fn notice(&self, version: &str) -> Option<String> {
        self.overflows.then(|| {
            format!(
                "flash-attn {version} has a 32-bit overflow in its backward pass: with a batch above 1 and 2^31 \
                 elements in a sequence, it makes an illegal memory access; {DEFAULT_VERSION} does not"
            )
        })
    }
}

/// Those of `targets` that any release has kernels for.
pub(super) fn supported(targets: Targets, context: &Context) -> Result<Vec<Arch>> {
    let Targets { archs, origin } = targets;
    let (kept, old): (Vec<_>, Vec<_>) =
        archs.into_iter().partition(|arch| arch.capability() >= Some(OLDEST_CAPABILITY));
    let old = old.iter().map(Arch::to_string).collect::<Vec<_>>().join(", ");
    if kept.is_empty() {
        let message =
            format!("{origin}: flash-attn needs target 80 (Ampere) or newer, and there is only {old}");
        return Err(Error::input(message, "choose a target such as 80 or 90 with --arch"));
    }
    if !old.is_empty() {
        context.notice(format!("target {old} is dropped: flash-attn needs 80 (Ampere) or newer"));
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use gpurig_host::fs;

    use super::*;

    #[test]
    fn each_published_release_has_its_limits() {
        let releases =
            "2.7.0 2.7.1.post4 2.7.2.post1 2.7.3 2.7.4 2.7 2.8.2 2.8.3 2.8.3.post1 2.8.3.post2 2.8.4 2.8";
        let those = |has: fn(Limits) -> bool| {
            releases
                .split(' ')
                .filter(|version| has(Limits::published(version)))
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(those(|limits| limits.newest_gpu.is_some()), "2.7.0 2.7.1.post4 2.7.2.post1");
        assert_eq!(those(|limits| !limits.overflows), "2.8.3.post2 2.8.4 2.8");
        assert_eq!(Limits::published(DEFAULT_VERSION), Limits { newest_gpu: None, overflows: false });
    }

    #[test]
    fn the_code_counts_for_more_than_the_version() {
        let read = |version, host: &str, kernel: &str| {
            let dir = tempfile::tempdir().unwrap();
            fs::write(&dir.path().join(HOST_UNIT), host).unwrap();
            fs::write(&dir.path().join(KERNEL_DIR).join(BACKWARD_KERNELS[1]), kernel).unwrap();
            Limits::read(dir.path(), version)
        };
        let check =
            "    TORCH_CHECK(is_sm90 || is_sm8x, \"FlashAttention only supports Ampere GPUs or newer.\");";
        let stride = "binfo.q_offset(params.seqlen_q_rounded * params.h * params.d_rounded, row, bidb)";
        assert_eq!(read("2.8.4", check, stride), Limits { newest_gpu: Some(HOPPER), overflows: true });
        assert_eq!(
            read("2.7.0", &format!("// {check}"), "binfo.q_offset(batch, row, bidb)"),
            Limits { newest_gpu: None, overflows: false }
        );
    }
}
