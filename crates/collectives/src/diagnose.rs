//! mpi-launch's search for bad hosts, with our all-reduce for a program.

use std::path::Path;
use std::time::Duration;

use gpurig_host::Context;
use mpi_launch::fleet::{self, Fleet, Printed};
use mpi_launch::{Diagnosis, DiagnosisPlan};

use crate::session::{Seat, Session, Work};
use crate::{CancelToken, Collective, Environment, Event, Result};

/// It fills the ports, and still takes only seconds over sockets.
const BYTES: u64 = 256 << 20;
const COMMAND: [&str; 6] = ["gpurig", "collectives", "-b", "256M", "-e", "256M"];

/// [`mpi_launch::diagnose()`] for a request with no program. `worker` is as in a [`Cluster`](crate::Cluster).
pub fn diagnose(
    request: &mpi_launch::Request,
    worker: &Path,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Diagnosis> {
    Context::run(env, cancel, on_event, |context| fleet::diagnose_with(&all_reduce, worker, request, context))
}

/// What [`diagnose`] would run if every host passed. No host is contacted.
pub fn plan_diagnosis(
    request: &mpi_launch::Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<DiagnosisPlan> {
    Context::run(env, cancel, on_event, |context| fleet::plan_diagnosis_with(&COMMAND, request, context))
}

fn all_reduce(fleet: &Fleet, nodes: &[usize], gpus: u32, patience: &dyn Fn() -> Duration) -> Result<Printed> {
    let (seats, work) =
        (&Seat::on_each(nodes, gpus), &Work::brief(vec![(Collective::AllReduce, vec![BYTES])]));
    let record = Session { seats, work, shares_gpus: false, patience }.run(fleet, &|_| {})?;
    Ok(Printed { is_whole: record.failure.is_none(), text: record.text })
}
