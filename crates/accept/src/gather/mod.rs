//! Putting the loads on each node, then on pairs, then on all. Nothing here judges what they give.

mod crew;
mod exchange;
pub(crate) mod network;
mod node;
mod progress;
mod tournament;

use std::time::{Instant, SystemTime};

pub(crate) use exchange::{Exchange, Problem};
use gpurig_host::Context;
use mpi_launch::fleet::{Fleet, in_parallel};
use progress::Stages;

use crate::evidence::Evidence;
use crate::{CancelToken, Environment, Event, Report, Request, Result, judge};

/// Tests the nodes that `request` names, and judges them.
///
/// A fault is no error: see [`Report::passed`]. Nor is an interruption once the nodes are reached. It gives a report in
/// which the rest is not tested.
pub fn accept(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Report> {
    request.validate()?;
    let (began, timestamp) = (Instant::now(), SystemTime::now().max(SystemTime::UNIX_EPOCH));
    let evidence = Context::run(env, cancel, on_event, |context| {
        Fleet::with(&request.cluster, context, |fleet| Ok(gather(fleet, request)))
    })?;
    Ok(Report {
        timestamp_utc: humantime::format_rfc3339_seconds(timestamp).to_string(),
        seconds: began.elapsed().as_secs_f64(),
        ..judge::judge(evidence, request)
    })
}

fn gather(fleet: &Fleet, request: &Request) -> Evidence {
    let (context, places) = (fleet.context(), Vec::from_iter(0..fleet.nodes.len()));
    let nodes = Stages::showing(places.len(), context, |stages| {
        in_parallel(&places, places.len(), |&place| node::test(fleet, place, request, stages))
    });
    let mut evidence = Evidence { nodes, ..Evidence::default() };
    network::test(&mut evidence, request, context, &|seats, work, patience| {
        exchange::run(fleet, seats, work, patience)
    });
    context.step("Reading the counters again");
    let recounts = in_parallel(&places, places.len(), |&place| {
        node::recount(fleet, place, &evidence.nodes[place], request)
    });
    for ((node, recount), reached) in evidence.nodes.iter_mut().zip(recounts).zip(&fleet.nodes) {
        recount.add_to(node);
        // A signal may also have ended the programs that reach the nodes.
        node.loss = node.loss.take().or(reached.loss().filter(|_| context.cancel.check().is_ok()));
    }
    evidence
}
