//! Accepts a GPU node or a cluster: it loads each GPU, link and network path, checks every result, and judges.
//!
//! The nodes need only their driver, and NCCL or RCCL. The `gpurig` program does the work there.
//!
//! ```no_run
//! use gpurig_accept::{CancelToken, Cluster, Environment, Hosts, Request};
//!
//! let mut request = Request::new(Cluster::new("/usr/local/bin/gpurig"));
//! request.cluster.hosts = Hosts::List("node[01-64]".into());
//! let report = gpurig_accept::accept(&request, &Environment::current()?, &CancelToken::default(), &drop)?;
//! assert!(report.passed(), "{report}");
//! # Ok::<(), gpurig_accept::Error>(())
//! ```

mod baseline;
pub mod codes;
mod evidence;
mod expectation;
mod facts;
mod gather;
mod judge;
mod report;
mod request;
#[cfg(test)]
mod simulation;
mod worker;

pub use baseline::Baseline;
pub use expectation::Expectation;
pub use facts::{Ecc, Gpu, Health, Load, Node, Nvlink, Pcie, Remapping, Xid};
pub use gather::accept;
pub use gpurig_host::{CancelToken, Environment, Error, ErrorKind, Event, Finding, Result};
#[doc(inline)]
pub use mpi_launch::fleet::Cluster;
pub use mpi_launch::{Hosts, Outcome, Port};
pub use report::{Check, Figure, PairRun, Report, Verdict};
pub use request::Request;
#[doc(hidden)]
pub use worker::{TESTER, serve_as_tester};
