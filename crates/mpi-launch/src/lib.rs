//! Launches NCCL and RCCL tests, or any MPI program, on many hosts: checked first, and judged by what they print.
//!
//! [`plan`] contacts nobody. [`check()`] looks at every host. [`launch()`] copies files, checks, runs and reads the
//! [`Results`]. [`diagnose()`] runs pairs of hosts until it can name the bad ones.
//!
//! ```
//! use mpi_launch::{CancelToken, Environment, Hosts, Request};
//!
//! let mut request = Request::new(["./build/all_reduce_perf", "-b", "8", "-e", "1G", "-f", "2"]);
//! request.hosts = Hosts::List("node[01-16]:8".into());
//! let plan = mpi_launch::plan(&request, &Environment::current()?, &CancelToken::default(), &|_| {})?;
//! assert_eq!(plan.np, 128);
//! # Ok::<(), mpi_launch::Error>(())
//! ```

pub mod codes;
mod compare;
mod diagnose;
mod event;
mod fabric;
#[doc(hidden)]
pub mod fleet;
mod hosts;
mod inventory;
mod judge;
mod launch;
mod launcher;
mod layout;
mod log;
mod payload;
mod planning;
mod profile;
mod program;
mod remote;
mod report;
mod request;
mod results;
mod run;
mod setup;
mod site;
mod survey;
mod sync;

pub use compare::Group;
pub use diagnose::{Diagnosis, DiagnosisPlan, Health, HostFigure, Trial, diagnose, plan_diagnosis};
pub use event::Event;
pub use gpurig_host::{
    CancelToken, Environment, Error, ErrorKind, Finding, Result, SCHEMA_VERSION, Severity,
};
pub use hosts::{Host, Hosts};
pub use inventory::Inventory;
pub use judge::{Check, Outcome, Verdict};
pub use launch::{check, launch, plan};
pub use log::{Measure, Row};
pub use planning::Plan;
pub use profile::{Profile, Transport};
pub use report::Report;
pub use request::{DeepTools, Request};
pub use results::Results;
pub use survey::Port;
