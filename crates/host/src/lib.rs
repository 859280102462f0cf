//! The machine that gpurig runs on: child processes, atomic files, a snapshot of the environment,
//! CPU and memory limits, and the text files that users write.
//!
//! This crate knows nothing of GPUs, Python or compilers.

mod cancel;
mod context;
mod env;
mod error;
mod finding;
pub mod fs;
pub mod limits;
mod process;
pub mod shell;
mod size;
pub mod text;
pub mod toml_file;
mod usage;

pub use cancel::CancelToken;
pub use context::{Context, Note};
pub use env::Environment;
pub use error::{Error, ErrorKind, IoContext, Result};
pub use finding::{Finding, Severity};
pub use process::{Child, Command, Exit, Output};
pub use size::ByteSize;
pub use usage::MemoryUse;

/// The version of the JSON documents that gpurig prints and stores. Fields are added without changing it.
pub const SCHEMA_VERSION: u32 = 1;
