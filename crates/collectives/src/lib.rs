//! Times and checks the collectives of NCCL or RCCL, and prints the table of nccl-tests. It needs no MPI.
//!
//! Each rank is a run of the `gpurig` program, started here, over ssh or in the current Slurm job.
//!
//! ```no_run
//! use gpurig_collectives::{CancelToken, Cluster, Environment, Hosts, Request};
//!
//! let mut request = Request::new(Cluster::new("/usr/local/bin/gpurig"));
//! request.cluster.hosts = Hosts::List("node[01-16]".into());
//! let report = gpurig_collectives::run(&request, &Environment::current()?, &CancelToken::default(), &|_| {})?;
//! assert!(report.passed(), "{:?}", report.findings);
//! # Ok::<(), gpurig_collectives::Error>(())
//! ```

mod benchmark;
mod collective;
mod diagnose;
mod nccl;
mod protocol;
mod rank;
mod report;
mod request;
#[doc(hidden)]
pub mod session;
mod table;
mod watch;

pub use benchmark::run;
pub use collective::{Collective, DataType, Operation};
pub use diagnose::{diagnose, plan_diagnosis};
pub use gpurig_host::ByteSize;
#[doc(inline)]
pub use mpi_launch::fleet::Cluster;
pub use mpi_launch::{
    CancelToken, Check, Environment, Error, ErrorKind, Event, Finding, Hosts, Outcome, Result, Verdict,
};
#[doc(hidden)]
pub use nccl::with_runtime;
#[doc(hidden)]
pub use rank::{RANK, serve_as_rank};
pub use report::{Measure, Rank, Report, Row, Table};
pub use request::{Request, Step};
