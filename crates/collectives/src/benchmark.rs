//! A whole benchmark, from a request to its report.

use gpurig_host::Context;
use mpi_launch::fleet::{Fleet, in_parallel};
use mpi_launch::{Results, codes};

use crate::session::{Seat, Session, count_gpus};
use crate::{CancelToken, Environment, Error, Event, Report, Request, Result};

/// Runs the collectives. Their tables come as [`Event::Stdout`], row by row.
///
/// It is an error if the ranks cannot be started. What goes wrong after that is in the report.
pub fn run(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Report> {
    let work = request.work()?;
    Context::run(env, cancel, on_event, |context| {
        Fleet::with(&request.cluster, context, |fleet| {
            let seats = seats(request, fleet)?;
            let session = Session {
                seats: &seats,
                work: &work,
                shares_gpus: request.share_gpus,
                patience: &|| request.timeout,
            };
            let record = session.run(fleet, &|text| on_event(Event::Stdout(text.into())))?;
            if let (Some(failure), []) = (&record.failure, &record.ranks[..]) {
                return Err(failure.error.clone());
            }
            let mut results = Results::parse(record.text.as_bytes())?;
            request.min_busbw.into_iter().for_each(|least| results.require_busbw(least));
            let wrong_ranks = Vec::from_iter(record.wrong_ranks);
            for finding in results.findings.iter_mut().filter(|finding| finding.code == codes::WRONG_VALUES) {
                finding.message += &format!(", in the results of {}", session.name(&wrong_ranks, fleet));
            }
            Ok(Report {
                verdict: results.verdict,
                library: record.library,
                ranks: record.ranks,
                tables: record.tables.into_iter().filter(|table| !table.rows.is_empty()).collect(),
                failed_ranks: record.failure.map(|failure| failure.ranks).unwrap_or_default(),
                wrong_ranks,
                checks: results.checks,
                findings: results.findings,
            })
        })
    })
}

fn seats(request: &Request, fleet: &Fleet) -> Result<Vec<Seat>> {
    let of_node = |&place: &usize| {
        let node = &fleet.nodes[place];
        if let Some(cause) = node.silence() {
            let fix = "check the name and --ssh-port, and that ssh lets you in there with no question asked";
            return Err(Error::toolchain(format!("cannot reach {}: {cause}", node.name), fix));
        }
        let stated = node.slots.or(request.gpus.map(Into::into));
        Ok(Seat::on_each(&[place], stated.map_or_else(|| count_gpus(fleet, place, request.timeout), Ok)?))
    };
    let seats = in_parallel(&Vec::from_iter(0..fleet.nodes.len()), fleet.nodes.len(), of_node);
    let seats = seats.into_iter().collect::<Result<Vec<_>>>()?.concat();
    match request.root as usize {
        root if root < seats.len() => Ok(seats),
        root => Err(Error::input(
            format!("-r {root} is none of the {} ranks", seats.len()),
            "they are numbered from 0",
        )),
    }
}
