//! Builds native PyTorch extensions into verified wheels.
//!
//! A build sets up its own tools, runs the package's own build backend, and takes over its compiles: it runs
//! them on every core that memory allows, and caches each object by content, so that an interrupted build resumes.
//!
//! [`build`] takes any Python project, or a [`manifest`]. [`flash_attn`] can also leave out kernels:
//!
//! ```no_run
//! use ext_builder::flash_attn::{self, Dtype, Request};
//! use ext_builder::{CancelToken, Environment};
//!
//! let mut request = Request::default();
//! request.head_dims = vec![128];
//! request.dtypes = vec![Dtype::Bf16];
//! request.options.arch = Some("90".parse()?);
//!
//! let on_event = |event| eprintln!("{event:?}");
//! let report = flash_attn::build(&request, &Environment::current()?, &CancelToken::default(), &on_event)?;
//! println!("{:?}", report.wheel);
//! # Ok::<(), ext_builder::Error>(())
//! ```

// Each module uses only those before it in `xtask/src/layers.rs`. docs/architecture.md explains them.
mod base;
pub mod cache;
mod compile;
mod frontend;
pub mod hipify;
mod intercept;
mod pipeline;
pub mod settings;
mod source;
mod toolchain;
mod wheel;

/// flash-attn 2.7 and 2.8: the complete wheel, or only the kernels that a model needs.
pub mod flash_attn {
    pub use crate::frontend::flash_attn::{DEFAULT_VERSION, Dtype, Feature, KernelName, PACKAGES, Request};
    pub use crate::pipeline::{build_flash_attn as build, is_flash_attn_current as is_current};
    #[doc(hidden)]
    pub use crate::{frontend::flash_attn::first_use::UNREADABLE_CALL, pipeline::provide_kernel};
}

/// Spreading a build's units over Slurm nodes.
pub mod slurm {
    pub use crate::base::slurm::Slurm;
    pub use crate::compile::serve;
}

pub use base::config_settings::ConfigSettings;
pub use base::event::{Event, Progress};
pub use base::options::Options;
pub use base::report::{Explanation, Plan, Rewrite, UnitCounts, Verification};
pub use frontend::{Request, has_recipe, manifest, project_name};
pub use gpurig_host::{ByteSize, CancelToken, Environment, Error, ErrorKind, Result, SCHEMA_VERSION};
#[doc(hidden)]
pub use pipeline::known_causes;
pub use pipeline::{BuildInputs, LogReport, Report, build, explain, is_current};
pub use toolchain_probe::{
    Arch, ArchList, CudaToolkit, Framework, HostCompiler, Platform, RocmToolkit, Version,
};
#[doc(hidden)]
pub use wheel::contents_digest;
