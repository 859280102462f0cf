//! The tests between nodes: each rail, then pairs of whole nodes, then all of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpurig_collectives::Collective;
use gpurig_collectives::session::{Seat, Work};
use gpurig_host::Context;
use gpurig_host::text::counted;
use mpi_launch::fleet::in_parallel;

use super::Exchange;
use super::exchange::{PORT, sizes};
use super::node::all_collectives;
use super::tournament::{Player, Tournament};
use crate::evidence::{Ending, Evidence, NodeEvidence, Trial};
use crate::{Port, Request, codes};

/// More would take minutes over plain Ethernet.
const MOST_OVER_SOCKETS: u64 = 128 << 20;
const MOST_AT_ONCE: usize = 4096;
/// Once a pair has finished, another gets ten times as long as the slowest so far, and no less than this.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// The ranks of so many nodes take about as long again to meet.
const NODES_PER_TIMEOUT: usize = 128;

/// Runs collectives, and gives up after so long without progress.
pub(crate) type Runner<'a> = &'a (dyn Fn(&[Seat], &Work, Duration) -> Exchange + Sync);

struct Network<'a> {
    request: &'a Request,
    context: &'a Context<'a>,
    runner: Runner<'a>,
    /// Each node's, as only equal runs can be compared.
    gpus: usize,
    sizes: [u64; 2],
    slowest: Mutex<Option<Duration>>,
}

pub(crate) fn test(evidence: &mut Evidence, request: &Request, context: &Context, runner: Runner) {
    let unrun = |names: &[&'static str], ending: Ending| {
        Vec::from_iter(names.iter().map(|&name| Trial { name, part: None, ending: ending.clone() }))
    };
    let all_three = [codes::RAIL, codes::PAIR, codes::CLUSTER_COLLECTIVES];
    let (gpus, fit) = fit_nodes(&evidence.nodes);
    let obstacle = match (evidence.nodes.len(), fit.len()) {
        (1, _) => Some(Ending::Needless("there is only one node".into())),
        _ if context.cancel.check().is_err() => Some(Ending::interrupted()),
        (_, 0 | 1) => Some(Ending::Missed("fewer than two nodes passed by themselves".into())),
        _ => None,
    };
    if let Some(ending) = obstacle {
        return evidence.trials.extend(unrun(&all_three, ending));
    }
    for (_, node) in
        evidence.nodes.iter_mut().enumerate().filter(|(place, _)| fit.binary_search(place).is_err())
    {
        node.trials.extend(unrun(
            &[codes::PAIR],
            Ending::Missed("it was left out, for what it showed by itself".into()),
        ));
    }
    let nodes = || fit.iter().map(|&place| &evidence.nodes[place]);
    let rate = nodes().map(|node| ports_rate(node, gpus)).reduce(f64::min).filter(|rate| *rate > 0.0);
    let most = if nodes().any(|node| rails(node).next().is_some()) { u64::MAX } else { MOST_OVER_SOCKETS };
    let sizes = sizes(nodes()).map(|bytes| bytes.min(most));
    let network = Network { request, context, runner, gpus, sizes, slowest: Mutex::default() };
    if request.is_quick {
        evidence.trials.extend(unrun(&all_three[..2], Ending::Needless("--quick leaves it out".into())));
    } else {
        network.test_rails(&fit, evidence);
        let players =
            fit.iter().map(|&node| Player { node, seats: Seat::on_each(&[node], gpus as u32) }).collect();
        network.play("Pairs", vec![Tournament::new(None, players, rate, request.tolerance())], evidence);
    }
    network.test_all(&fit, rate, evidence);
}

/// The usual number of GPUs, and the nodes that have so many and have passed all loads.
fn fit_nodes(nodes: &[NodeEvidence]) -> (usize, Vec<usize>) {
    let mut by_count: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (place, node) in nodes.iter().enumerate().filter(|(_, node)| is_sound(node)) {
        by_count.entry(node.facts.gpus.len()).or_default().push(place);
    }
    by_count.into_iter().max_by_key(|(_, places)| places.len()).unwrap_or_default()
}

fn is_sound(node: &NodeEvidence) -> bool {
    node.unsurveyed.is_none() && !node.trials.iter().any(|trial| trial.ending.is_bad())
}

/// A node's fastest ports. Slower ones are for storage, or have already failed their check.
fn rails(node: &NodeEvidence) -> impl Iterator<Item = &Port> {
    let active = || node.facts.ports.iter().filter(|port| port.is_active() && !node.wants_sockets);
    let top = active().map(|port| port.rate_gbps).fold(0.0, f64::max);
    active().filter(move |port| port.rate_gbps >= top)
}

/// In GB/s. Each GPU feeds one port.
fn ports_rate(node: &NodeEvidence, gpus: usize) -> f64 {
    rails(node).take(gpus).map(|port| port.rate_gbps / 8.0).sum()
}

impl Network<'_> {
    fn test_rails(&self, fit: &[usize], evidence: &mut Evidence) {
        let mut by_name: BTreeMap<String, Vec<(usize, f64)>> = BTreeMap::new();
        for &node in fit {
            rails(&evidence.nodes[node])
                .for_each(|port| by_name.entry(port.name.clone()).or_default().push((node, port.rate_gbps)));
        }
        if by_name.is_empty() {
            let ending = Ending::Needless("no node has an RDMA port for NCCL".into());
            evidence.trials.push(Trial { name: codes::RAIL, part: None, ending });
        }
        let (shared, lone): (Vec<_>, Vec<_>) = by_name.into_iter().partition(|(_, ports)| ports.len() > 1);
        for (name, ports) in lone {
            let ending = Ending::Missed("no other node has an active port of that name".into());
            evidence.nodes[ports[0].0].trials.push(Trial { name: codes::RAIL, part: Some(name), ending });
        }
        // Rails run side by side, as long as each has a GPU of its own.
        for wave in shared.chunks(self.gpus) {
            let mut taken = vec![Vec::new(); evidence.nodes.len()];
            let mut tournament = |(name, ports): &(String, Vec<(usize, f64)>)| {
                let variables = BTreeMap::from([(PORT.into(), format!("={name}"))]);
                let player = |&(node, _): &(usize, f64)| {
                    let closeness =
                        evidence.nodes[node].closeness.get(name.split(':').next().unwrap_or(name));
                    let free = (0..self.gpus).filter(|gpu| !taken[node].contains(gpu));
                    let gpu =
                        free.min_by_key(|&gpu| Reverse(closeness.and_then(|all| all.get(gpu)))).unwrap_or(0);
                    taken[node].push(gpu);
                    Player {
                        node,
                        seats: vec![Seat { node, device: gpu as u32, variables: variables.clone() }],
                    }
                };
                let rate = ports.iter().map(|(_, rate)| rate / 8.0).reduce(f64::min);
                Tournament::new(
                    Some(name.clone()),
                    ports.iter().map(player).collect(),
                    rate,
                    self.request.tolerance(),
                )
            };
            let tournaments = wave.iter().map(&mut tournament).collect();
            self.play("Rails", tournaments, evidence);
        }
    }

    /// Their rounds run at the same time.
    fn play(&self, title: &str, mut tournaments: Vec<Tournament>, evidence: &mut Evidence) {
        let work = Work::brief(vec![(Collective::AllReduce, vec![self.sizes[0]])]);
        let mut is_whole = false;
        for round in 1.. {
            let planned: Vec<_> = tournaments.iter().map(Tournament::next_round).collect();
            let runs: Vec<_> = planned.iter().flatten().map(|(_, seats)| seats).collect();
            is_whole = runs.is_empty();
            if is_whole || self.context.cancel.check().is_err() {
                break;
            }
            self.context.step(format!("{title}, round {round}: {}", counted(runs.len(), "run")));
            let mut done = in_parallel(&runs, MOST_AT_ONCE, |seats| self.run_pair(seats, &work)).into_iter();
            if self.context.cancel.check().is_err() {
                break;
            }
            evidence.rounds += 1;
            for (tournament, pairs) in
                tournaments.iter_mut().zip(&planned).filter(|(_, pairs)| !pairs.is_empty())
            {
                tournament.record(pairs.iter().map(|(pair, _)| *pair).zip(&mut done).collect());
            }
        }
        tournaments.into_iter().for_each(|tournament| tournament.conclude(is_whole, evidence));
    }

    fn run_pair(&self, seats: &[Seat], work: &Work) -> Exchange {
        let slowest = || self.slowest.lock().unwrap_or_else(PoisonError::into_inner);
        let patience =
            slowest().map_or(Duration::MAX, |time| (time * 10).max(LEAST_PATIENCE)).min(self.request.timeout);
        // NVLink between the nodes of a rack would hide their network, and put pairs from two racks to shame.
        let mut seats = seats.to_vec();
        seats.iter_mut().for_each(|seat| drop(seat.variables.insert("NCCL_MNNVL_ENABLE".into(), "0".into())));
        let began = Instant::now();
        let exchange = (self.runner)(&seats, work, patience);
        // A rail's two ranks meet much sooner than those of whole nodes.
        if exchange.problem.is_none() && seats.len() == 2 * self.gpus {
            let mut slowest = slowest();
            *slowest = slowest.max(Some(began.elapsed()));
        }
        exchange
    }

    fn test_all(&self, fit: &[usize], rate: Option<f64>, evidence: &mut Evidence) {
        let good: Vec<_> = fit.iter().copied().filter(|&node| is_sound(&evidence.nodes[node])).collect();
        let mut culprit = None;
        let ending = match good.len() {
            _ if self.context.cancel.check().is_err() => Ending::interrupted(),
            0 | 1 => Ending::Missed("fewer than two nodes passed in pairs".into()),
            count => {
                self.context.step(format!("Running collectives on {count} nodes"));
                let patience = self.request.timeout.saturating_mul(count.div_ceil(NODES_PER_TIMEOUT) as u32);
                let seats = Seat::on_each(&good, self.gpus as u32);
                let exchange = (self.runner)(&seats, &all_collectives(self.sizes, self.request), patience);
                // Only the first rank's is known.
                let first = &mut evidence.nodes[good[0]].facts;
                first.nccl = first.nccl.take().or(exchange.library.clone());
                culprit = exchange.culprit;
                exchange.ending(
                    codes::CLUSTER_ALL_REDUCE,
                    seats.len(),
                    rate.map(|rate| (rate, "the ports' rate".into())),
                )
            }
        };
        culprit.map_or(&mut evidence.trials, |node| &mut evidence.nodes[node].trials).push(Trial {
            name: codes::CLUSTER_COLLECTIVES,
            part: None,
            ending,
        });
    }
}
