//! What may differ between two runs of one spec.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ext_builder::slurm::Slurm;
use gpurig_host::ByteSize;

/// How to carry out a spec.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// A report of toolchain-probe from the machine that the environment is for, in place of this one's GPUs.
    pub facts: Option<PathBuf>,
    /// The extras of a `pyproject.toml` to install, besides those that the spec names.
    pub extras: Vec<String>,
    /// Its dependency groups to install, besides the spec's and those that uv takes by default.
    pub groups: Vec<String>,
    /// Download nothing.
    pub offline: bool,
    /// Make the environment anew, as `FORCE_RECREATE_ENV=1` does. Edits to its packages' files are undone.
    pub recreate: bool,
    /// Make the environment anew, without the files and packages that were added to it by hand.
    pub discard_additions: bool,
    /// The environment's name, as leave to replace one that is another project's, or that gpurig did not make.
    pub replace: Option<String>,
    /// Take the newest versions that the spec allows, whatever the lock file says.
    pub update: bool,
    /// Fail if the lock file would have to change.
    pub locked: bool,
    /// The most units that a build compiles at once on each machine.
    pub jobs: Option<NonZeroUsize>,
    /// The most memory that a build uses on each machine.
    pub memory: Option<ByteSize>,
    /// Compile on Slurm nodes.
    pub slurm: Option<Slurm>,
    /// As [`ext_builder::Options::kernel_compiler`].
    pub kernel_compiler: Option<PathBuf>,
    /// Report the plan, and change nothing.
    pub dry_run: bool,
}
