//! PyTorch's published builds for CUDA, and what each runs on.

use std::ops::RangeInclusive;

use toolchain_probe::Version;

/// The newest minor release of torch 2 that [`BUILDS`] is known to hold for. Later ones are taken to be like it.
pub(super) const NEWEST_KNOWN: u32 = 11;

pub(super) struct Build {
    /// As in `2.5.1+cu121`.
    pub(super) label: &'static str,
    pub(super) minors: RangeInclusive<u32>,
    /// The minors for which this is what the ordinary index has on x86-64.
    pub(super) usual: &'static [u32],
    pub(super) oldest_gpu: Version,
    /// The major capability.
    pub(super) newest_gpu: u32,
}

const fn build(
    label: &'static str,
    minors: RangeInclusive<u32>,
    usual: &'static [u32],
    oldest: (u32, u32),
    newest_gpu: u32,
) -> Build {
    Build { label, minors, usual, oldest_gpu: Version::new(oldest.0, oldest.1), newest_gpu }
}

/// The newest first.
pub(super) static BUILDS: [Build; 10] = [
    build("cu130", 9..=11, &[11], (7, 5), 12),
    build("cu128", 11..=11, &[], (7, 5), 12),
    build("cu128", 8..=10, &[8, 9, 10], (7, 0), 12),
    build("cu128", 7..=7, &[], (7, 5), 12),
    build("cu126", 6..=11, &[7], (5, 0), 9),
    build("cu124", 4..=6, &[5, 6], (5, 0), 9),
    build("cu121", 1..=5, &[1, 2, 3, 4], (5, 0), 9),
    build("cu118", 1..=7, &[], (3, 7), 9),
    build("cu118", 0..=0, &[], (3, 7), 9),
    build("cu117", 0..=0, &[0], (3, 7), 8),
];

/// PyTorch's indexes for ROCm, the newest first.
pub(super) const ROCM_RELEASES: [&str; 8] = ["7.2", "7.1", "7.0", "6.4", "6.3", "6.2.4", "6.1", "6.0"];

impl Build {
    /// Within a major version of CUDA, any minor one runs.
    pub(super) fn oldest_driver(&self) -> u32 {
        match &self.label[..4] {
            "cu11" => 450,
            "cu12" => 525,
            _ => 580,
        }
    }

    /// On Arm, the ordinary index had no CUDA build before 2.11.
    pub(super) fn is_usual(&self, minor: u32) -> bool {
        self.usual.contains(&minor) && (cfg!(target_arch = "x86_64") || minor >= 11)
    }

    /// The one that gives `minor` under `label`, or on the ordinary index.
    pub(super) fn of(minor: u32, label: Option<&str>) -> Option<&'static Self> {
        BUILDS.iter().find(|build| {
            label.map_or(build.is_usual(minor), |label| build.label == label && build.minors.contains(&minor))
        })
    }
}
