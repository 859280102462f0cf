//! Measures the memory bandwidth of a CUDA GPU, a HIP GPU or the CPU, and says when a figure would mislead.
//!
//! Each of four kernels is tuned on the device at hand, then timed, then checked. GPU libraries are loaded at run time.
//!
//! ```no_run
//! use membw::{CancelToken, Environment, Kernel, Request};
//!
//! let mut request = Request::default();
//! request.min_percent = Some(85.0);
//!
//! let report = membw::measure(&request, &Environment::current()?, &CancelToken::default(), &drop)?;
//! println!("{} TB/s", report.devices[0].results[&Kernel::Copy].tbps);
//! assert!(report.passed(), "{:?}", report.findings);
//! # Ok::<(), membw::Error>(())
//! ```

mod affinity;
mod baseline;
mod chart;
pub mod codes;
mod container;
mod cpu;
mod device;
mod discover;
mod dtype;
mod figure;
mod gpu;
mod hardware;
mod judge;
mod kernel;
mod measure;
mod meter;
mod pattern;
mod report;
mod request;
mod search;
mod text;
mod watch;

pub use baseline::Baseline;
// It needs the `membw` program of the same release, which alone uses it.
#[doc(hidden)]
pub use container::Container;
pub use device::{Backend, DeviceInfo};
pub use dtype::Dtype;
pub use figure::{Figure, Transfers};
#[doc(hidden)]
pub use gpu::raw;
pub use gpurig_host::{
    ByteSize, CancelToken, Environment, Error, ErrorKind, Event, Finding, Result, SCHEMA_VERSION, Severity,
};
pub use kernel::Kernel;
pub use measure::measure;
pub use meter::Meter;
pub use report::{DeviceReport, Report, SweepPoint};
pub use request::{Devices, Request};
