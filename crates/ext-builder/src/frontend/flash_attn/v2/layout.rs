//! What differs between releases of flash-attn, read from the source itself.

use std::path::Path;

use gpurig_host::{ByteSize, Error, Result, text};
use toolchain_probe::Version;

use super::kernel::{HOST_UNIT, KERNEL_DIR};
use super::limits::Limits;
use crate::frontend::flash_attn::choices::{Dtype, Feature};
use crate::frontend::flash_attn::selection::Offer;
use crate::frontend::flash_attn::source::{PACKAGE, RELEASE_2_7, is_supported};

pub(super) const FEATURES: [Feature; 5] =
    [Feature::Dropout, Feature::Alibi, Feature::Softcap, Feature::Local, Feature::UnevenK];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(super) version: String,
    pub(in crate::frontend::flash_attn) offer: Offer,
    /// Whether the entry points are in `FLASH_NAMESPACE`.
    pub(super) namespaced: bool,
    pub(super) limits: Limits,
}

impl Layout {
    pub(super) fn read(root: &Path) -> Result<Self> {
        let foreign = |why: &str| {
            Error::input(
                format!("this is not the source of flash-attn 2.7 or 2.8: {why}"),
                "name its sdist or checkout",
            )
        };
        let read = |name: &str| match root.join(name) {
            path if path.is_file() => text::read(&path, ByteSize::mib(4)),
            _ => Err(foreign(&format!("it has no {name}"))),
        };
        let init = read("flash_attn/__init__.py")?;
        let version = init
            .lines()
            .find(|line| line.starts_with("__version__"))
            .and_then(|line| line.split(['"', '\'']).nth(1));
        let version = version.ok_or_else(|| foreign("it states no version"))?;
        if !is_supported(version) {
            return Err(foreign(&format!("its version is {version}")));
        }
        let switch = read(&format!("{KERNEL_DIR}/static_switch.h"))?;
        let sizes = switch
            .split("kHeadDim = ")
            .skip(1)
            .filter_map(|rest| rest.split(';').next()?.trim().parse().ok());
        let mut buckets: Vec<u32> = sizes.collect();
        buckets.sort_unstable();
        if buckets.is_empty() {
            return Err(foreign("its static_switch.h lists no head dims"));
        }
        let namespaced = read(&format!("{KERNEL_DIR}/flash.h"))?.contains("namespace FLASH_NAMESPACE");
        read(HOST_UNIT)?;
        read("setup.py")?;
        if !root.join("csrc/cutlass/include/cutlass/cutlass.h").is_file() {
            let fix = "run `git submodule update --init csrc/cutlass` in the checkout";
            return Err(Error::input("the source lacks csrc/cutlass/include/cutlass/cutlass.h", fix));
        }
        Ok(Self {
            version: version.into(),
            offer: offer(buckets),
            namespaced,
            limits: Limits::read(root, version),
        })
    }

    /// The published layout of a release, for a dry run that has not downloaded it.
    pub(crate) fn expected(version: &str) -> Self {
        let mut buckets = vec![32, 64, 96, 128, 160, 192, 256];
        buckets.retain(|&size| size != 160 || Version::leading(version) == Some(RELEASE_2_7));
        Self {
            version: version.into(),
            offer: offer(buckets),
            namespaced: true,
            limits: Limits::published(version),
        }
    }

    /// A selection that this refuses is refused by every release.
    pub(crate) fn widest() -> Self {
        Self::expected(&RELEASE_2_7.to_string())
    }
}

fn offer(buckets: Vec<u32>) -> Offer {
    Offer { name: PACKAGE, buckets, dtypes: &Dtype::HALVES, features: &FEATURES }
}
