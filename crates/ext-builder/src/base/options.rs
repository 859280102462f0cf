//! The options that every kind of build takes.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use gpurig_host::ByteSize;
use gpurig_host::address::Address;
use toolchain_probe::ArchList;

use super::slurm::Slurm;

/// How to build. Whatever is left unset is taken from the environment, then detected, then defaulted.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The interpreter, or the folder of the environment, to build for. The default is the active environment
    /// if it has torch, and otherwise one that is made in the cache.
    pub python: Option<PathBuf>,
    /// Build for this release of torch, in an environment in the cache, even if the active one has a torch.
    pub torch: Option<String>,
    /// The folder of a CUDA toolkit to take before the others that are found, if it fits and is no newer than torch's.
    /// Builds for several torches then share their kernels.
    pub preferred_toolkit: Option<PathBuf>,
    /// The GPU targets.
    pub arch: Option<ArchList>,
    /// Compile once to the PTX of the oldest target, and assemble that for each. It changes the machine code, and a
    /// package's code sees the oldest target in `__CUDA_ARCH__`.
    pub ptx_once: bool,
    /// The folder that receives the wheel. The default is `dist`.
    pub out: Option<PathBuf>,
    /// In place of `out`, a folder in which the wheel is filed by torch, CUDA and targets, with pages for pip and uv.
    pub wheelhouse: Option<PathBuf>,
    /// Install the verified wheel in the target environment.
    pub install: bool,
    /// The wheel goes to pip or uv, which will install whatever its metadata requires.
    pub is_for_installer: bool,
    /// The most units to compile at once. The default is one for each core.
    pub jobs: Option<NonZeroUsize>,
    /// The most memory to use. The machine's own limits apply as well.
    pub memory: Option<ByteSize>,
    /// Compile on Slurm nodes. `jobs` and `memory` then hold for each.
    pub slurm: Option<Slurm>,
    /// A `gpurig` or `ext-builder` to copy into the cache, where a narrowed flash-attn looks first for the program that
    /// compiles its missing kernels. It looks on `PATH` next.
    pub kernel_compiler: Option<PathBuf>,
    /// Folders or pages of prebuilt wheels. One is used if it is proved to work here and lacks nothing that was asked for.
    pub find_links: Vec<String>,
    /// A second cache behind the local one: a folder, `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX`, an HTTP(S) address or
    /// `none`. The default is `GPURIG_SHARED_CACHE`. Whoever can write there can put code in the wheel.
    pub shared_cache: Option<String>,
    /// Send the build's objects to the shared cache, as `GPURIG_PUSH=1` does.
    pub push: bool,
    /// Say why each unit is compiled.
    pub explain: bool,
    /// Write a chart of the units over time beside the wheel.
    pub timings: bool,
    /// Link and verify again, although the cache has the finished wheel of a release.
    pub relink: bool,
    /// Keep the build's folder, to examine it.
    pub keep_files: bool,
    /// Download nothing.
    pub offline: bool,
    /// Put in the cache all that an offline build will need, and compile nothing.
    pub fetch_only: bool,
    /// Report what would happen, and download and compile nothing.
    pub dry_run: bool,
}

/// An address may hold a password.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let find_links: Vec<_> = self.find_links.iter().map(Address::new).collect();
        let mut shown = f.debug_struct("Options");
        shown.field("python", &self.python).field("torch", &self.torch).field("arch", &self.arch);
        shown.field("out", &self.out).field("find_links", &find_links).finish_non_exhaustive()
    }
}
