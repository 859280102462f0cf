//! What is installed for building GPU code on CUDA, ROCm or DTK, whether the parts fit, and whether a wheel will load.
//!
//! [`Facts::gather`] looks at the machine without importing anything, and can be saved and judged elsewhere.
//! [`doctor()`], [`Settings`] and the functions in [`fit`] judge facts and touch nothing at all. [`examine`]
//! also tries the driver, torch and the compilers, and gives a verdict. [`check_wheel`] replays the dynamic
//! loader over a wheel that is not installed.
//!
//! ```
//! use toolchain_probe::{CancelToken, Environment, Facts, doctor};
//!
//! let (env, cancel) = (Environment::current()?, CancelToken::default());
//! let facts = Facts::gather(None, &env, &cancel, &drop)?;
//! for finding in doctor(&facts, &["9.0".parse()?]) {
//!     println!("{}: {}\n  {}", finding.code, finding.message, finding.fix);
//! }
//! # Ok::<(), toolchain_probe::Error>(())
//! ```

mod arch;
mod binary;
mod check;
mod child;
pub mod codes;
mod compiler;
mod compilers;
mod cuda;
mod dialect;
mod doctor;
mod facts;
pub mod fit;
mod gather;
mod gpu;
mod jax;
mod library;
mod loadable;
mod python;
mod requirement;
mod rocm;
mod runtime;
mod search;
mod settings;
mod table;
mod tool;
mod torch;
mod trial;
mod version;
mod wheel;

use std::time::Duration;

pub use arch::{Arch, ArchList, ArchScope, Gpu, Platform};
pub use check::{Check, Outcome};
pub use compiler::{CompilerFamily, HostCompiler};
pub use compilers::{ChosenCompilers, HostCompilers};
pub use cuda::CudaToolkit;
pub use dialect::Dialect;
pub use doctor::{DoctorReport, TRIAL_DEADLINE, doctor, examine};
pub use facts::Facts;
pub use gpu::Driver;
use gpurig_host::Context;
pub use gpurig_host::{
    ByteSize, CancelToken, Environment, Error, ErrorKind, Event, Finding, Result, SCHEMA_VERSION, Severity,
};
pub use jax::Jax;
pub use library::Library;
#[doc(hidden)]
pub use loadable::Loadable;
pub use python::Python;
pub use requirement::marker_holds;
pub use rocm::RocmToolkit;
pub use runtime::{Libstdcxx, Runtime};
pub use search::{Loser, Search};
pub use settings::{Framework, Overrides, Settings};
pub use tool::Tool;
pub use torch::Torch;
pub use version::Version;
pub use wheel::{WheelLibrary, WheelReport, check_wheel};

/// For the tools that a build cannot do without. It is generous, because a first start from a cluster file system is slow.
const PROBE_DEADLINE: Duration = Duration::from_secs(60);
/// For drivers and optional tools, so that one that hangs does not hold up the rest of a report.
const SHORT_DEADLINE: Duration = Duration::from_secs(8);
