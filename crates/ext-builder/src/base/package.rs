//! What the pipeline needs to know about one package.

use gpurig_host::ByteSize;
use serde::Serialize;

/// How a wheel is proved to work.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Checks {
    /// These must import. With none, the wheel's own packages and extension modules must.
    pub(crate) modules: Vec<String>,
    /// A Python module whose `check(arguments, device)` raises on a wrong result, and returns how many cases ran.
    pub(crate) script: Option<String>,
    /// Why there is no script, if that is not simply because the package has none.
    pub(crate) unchecked: Option<&'static str>,
    /// Modules that it imports, as the name and the text of each file.
    pub(crate) helpers: Vec<(&'static str, &'static str)>,
    /// Modules that it is known to load, which can be done while the wheel is still being made.
    pub(crate) preload: Vec<&'static str>,
    pub(crate) arguments: serde_json::Value,
    /// Variables that would make the package run something other than what was built.
    pub(crate) unset: Vec<String>,
    /// Whether its RPATHs expect NVIDIA's wheels to be installed beside it.
    pub(crate) beside_nvidia: bool,
}

/// A package as it will be built.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    /// With its local part. Empty if only the build can tell.
    pub(crate) version: String,
    /// The flags that shape the wheel, if any do.
    pub(crate) selection: Option<String>,
    /// Tells a narrowed wheel's file from the complete one's, as words with dots between.
    pub(crate) variant: Option<String>,
    /// Is added to the wheel's summary.
    pub(crate) remark: Option<String>,
    /// How many source files will be compiled, for a dry run that cannot ask the package's build.
    pub(crate) unit_count: usize,
    /// About what its hungriest unit holds, if that is known.
    pub(crate) largest_unit: Option<ByteSize>,
    pub(crate) build_requires: Vec<String>,
    /// What it needs at run time beyond what its metadata says.
    pub(crate) run_requires: Vec<String>,
    /// What is removed before it is installed.
    pub(crate) conflicts: Vec<String>,
    /// Whether a wheel without GPU code would be a mistake.
    pub(crate) has_gpu_code: bool,
    /// Whether its wheel runs gpurig, to compile what it lacks.
    pub(crate) compiles_later: bool,
    /// Whether its build reads only its source, variables, and what the compilers and the linker tell of.
    /// Any other may read anything, so no wheel stands in for running it.
    pub(crate) has_known_inputs: bool,
    /// Patterns for the binaries in its wheel that it takes from elsewhere.
    pub(crate) prebuilt: Vec<String>,
    pub(crate) checks: Checks,
}
