//! One run of collectives, reduced to what an acceptance needs of it.

use std::time::Duration;

use gpurig_collectives::Collective;
use gpurig_collectives::session::{Failure, Seat, Session, Trouble, Work};
use mpi_launch::fleet::Fleet;
use mpi_launch::{Results, codes as launch};

use crate::evidence::{Ending, NodeEvidence, Speed};

/// The variable that chooses a rail.
pub(super) const PORT: &str = "NCCL_IB_HCA";
const USUAL_BYTES: u64 = 1 << 30;
/// The published floors are for this size.
const LARGE_BYTES: u64 = 16 << 30;

#[derive(Debug, Clone, Default)]
pub(crate) struct Exchange {
    pub(crate) library: Option<String>,
    /// Each size of all-reduce, with its bus bandwidth.
    pub(crate) all_reduces: Vec<(u64, f64)>,
    pub(crate) collectives: usize,
    pub(crate) problem: Option<(Problem, String)>,
    /// Whether it was told a port, and NCCL's log does not show that it took that one.
    pub(crate) strays: bool,
    /// The node of a rank that crashed.
    pub(crate) culprit: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Problem {
    WrongValues,
    Failed,
    /// That node can take part in no run, which is no fault of its network.
    Absent(usize),
    Interrupted,
}

/// The usual and the large size that the GPUs of all `nodes` have room for.
pub(super) fn sizes<'a>(nodes: impl IntoIterator<Item = &'a NodeEvidence>) -> [u64; 2] {
    let memories = nodes.into_iter().flat_map(|node| &node.facts.gpus).filter_map(|gpu| gpu.memory_bytes);
    let least = memories.min().unwrap_or_default().max(1 << 20);
    [(least / 8).min(USUAL_BYTES), (least / 4).min(LARGE_BYTES)].map(|bytes| 1 << bytes.ilog2())
}

pub(super) fn run(fleet: &Fleet, seats: &[Seat], work: &Work, patience: Duration) -> Exchange {
    let session = Session { seats, work, shares_gpus: false, patience: &|| patience };
    let (Ok(record), Ok(())) = (session.run(fleet, &|_| {}), fleet.context().cancel.check()) else {
        return Exchange { problem: Some((Problem::Interrupted, String::new())), ..Exchange::default() };
    };
    let findings = Results::parse(record.text.as_bytes()).map(|results| results.findings).unwrap_or_default();
    let said =
        |code| findings.iter().find(|finding| finding.code == code).map(|finding| finding.message.clone());
    let has_rdma = |seat: &Seat| {
        let node = &fleet.nodes[seat.node];
        !node.wants_sockets() && node.ports().iter().any(|port| port.is_active())
    };
    // A plugin, such as that for EFA, chooses its adapters itself.
    let took = |port: &String| {
        let named = format!("{}/", port.trim_start_matches('='));
        record.text.lines().any(|line| line.contains("NET/IB : Using") && line.contains(&named))
    };
    let (strays, mut culprit) = (seats[0].variables.get(PORT).is_some_and(|port| !took(port)), None);
    let problem = match record.failure {
        _ if !record.wrong_ranks.is_empty() => {
            let is_wrong = |table: &&gpurig_collectives::Table| {
                table.rows.iter().any(|row| row.out_of_place.wrong > Some(0) || row.in_place.wrong > Some(0))
            };
            let names = record.tables.iter().filter(is_wrong).map(|table| table.collective.to_string());
            let (names, ranks) = (Vec::from_iter(names).join(", "), Vec::from_iter(record.wrong_ranks));
            Some((
                Problem::WrongValues,
                format!("{} found wrong values after {names}", session.name(&ranks, fleet)),
            ))
        }
        Some(Failure { trouble: Trouble::Unready | Trouble::Lost, ranks, error }) => {
            Some((Problem::Absent(seats[ranks[0]].node), error.to_string()))
        }
        Some(Failure { error, trouble, ranks }) => {
            let hardware = said(launch::HARDWARE_FAULT);
            let unready = record.unready.filter(|_| hardware.is_none());
            let warning = hardware.or_else(|| said(launch::NCCL_WARNING));
            culprit = (trouble == Trouble::Own).then(|| seats[ranks[0]].node);
            Some((
                unready.map_or(Problem::Failed, |rank| Problem::Absent(seats[rank].node)),
                warning.map_or(error.to_string(), |warning| format!("{error}; {warning}")),
            ))
        }
        None => {
            let sockets = || said(launch::SOCKETS).filter(|_| seats.iter().all(has_rdma));
            let sockets = || sockets().map(|took| format!("{took}; each has an active RDMA port"));
            said(launch::HARDWARE_FAULT).or_else(sockets).map(|message| (Problem::Failed, message))
        }
    };
    let rows = record
        .tables
        .iter()
        .filter(|table| table.collective == Collective::AllReduce)
        .flat_map(|table| &table.rows);
    Exchange {
        library: Some(record.library).filter(|library| !library.is_empty()),
        all_reduces: rows.map(|row| (row.size, row.out_of_place.busbw.min(row.in_place.busbw))).collect(),
        collectives: record.tables.len(),
        problem,
        strays,
        culprit,
    }
}

impl Exchange {
    /// Its speeds get `name`, and the largest size is held to `limit`.
    pub(super) fn ending(self, name: &str, ranks: usize, limit: Option<(f64, String)>) -> Ending {
        let largest = self.all_reduces.last().map(|(size, _)| *size);
        let speed = |&(size, busbw): &(u64, f64)| Speed {
            ranks,
            limit: limit.clone().filter(|_| Some(size) == largest),
            ..Speed::new(name, busbw, size)
        };
        match self.problem {
            Some((Problem::WrongValues | Problem::Failed, message)) => Ending::Failed(message),
            Some((Problem::Absent(_), message)) => Ending::Missed(message),
            Some((Problem::Interrupted, _)) => Ending::interrupted(),
            None => {
                let what = gpurig_host::text::counted(self.collectives, "collective");
                Ending::Proved(
                    format!("{what} gave right values on {ranks} GPUs"),
                    self.all_reduces.iter().map(speed).collect(),
                )
            }
        }
    }
}
