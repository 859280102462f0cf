//! The tests of one node by itself.

use gpurig_collectives::Collective;
use gpurig_collectives::session::{Seat, Work};
use mpi_launch::fleet::Fleet;

use super::crew::Crew;
use super::exchange::{self, sizes};
use super::progress::{Stage, Stages};
use crate::evidence::{Ending, NodeEvidence, Trial};
use crate::worker::{Answer, Counters, Exercise, Survey, Task};
use crate::{Node, Port, Request, codes};

pub(super) fn test(fleet: &Fleet, place: usize, request: &Request, stages: &Stages) -> NodeEvidence {
    let reached = &fleet.nodes[place];
    let mut node = NodeEvidence {
        facts: Node { host: reached.name.clone(), ports: reached.ports(), ..Node::default() },
        silence: reached.silence().map(Into::into),
        is_here: reached.is_here(),
        is_untried: reached.is_untried,
        is_tuned: ["NCCL_ALGO", "NCCL_NVLS_ENABLE"].iter().any(|name| reached.setting(name).is_some()),
        wants_sockets: reached.wants_sockets(),
        ..NodeEvidence::default()
    };
    match Crew::ask_one(fleet, place, Task::Survey, request.timeout) {
        Answer::Surveyed(survey) => {
            take_in(*survey, &mut node);
            let enter = |stage| stages.enter(place, stage);
            let sound = load_each(&mut node, fleet, place, request, &enter);
            load_together(&mut node, &sound, fleet, place, request, &enter);
        }
        other => node.unsurveyed = Some(other.into_ending().0),
    }
    stages.enter(place, Stage::Done);
    node
}

fn take_in(survey: Survey, node: &mut NodeEvidence) {
    let Survey { is_nvidia, serial, kernel, driver, gpus, xids, unseen, hidden_by, closeness } = survey;
    node.facts = Node { serial, kernel: Some(kernel), driver, gpus, xids, ..std::mem::take(&mut node.facts) };
    *node = NodeEvidence { is_nvidia, unseen, hidden_by, closeness, ..std::mem::take(node) };
}

/// Returns the GPUs that did all of it.
fn load_each(
    node: &mut NodeEvidence,
    fleet: &Fleet,
    place: usize,
    request: &Request,
    enter: &dyn Fn(Stage),
) -> Vec<u32> {
    let (gpus, trials) = (&mut node.facts.gpus, &mut node.trials);
    let (mut crew, members) =
        (Crew::start(fleet, place, gpus.len(), request.timeout), Vec::from_iter(0..gpus.len()));
    for &member in members.iter().filter(|&&member| gpus[member].before.is_in_use()) {
        crew.retire(member, Ending::Missed("others are using it".into()));
    }
    let mut unopened = vec![None; gpus.len()];
    let opened = crew.ask(members.iter().map(|&member| (member, Task::Open(member as u32))).collect());
    for (member, answer) in opened.into_iter().enumerate() {
        match answer {
            Answer::Opened(info) => {
                (gpus[member].memory_bytes, gpus[member].is_partition) =
                    (Some(info.total_mem_bytes.0), info.is_partition)
            }
            other => {
                unopened[member] = Some(other.into_ending().0);
                crew.retire(member, Ending::Missed("it could not be opened".into()));
            }
        }
    }
    let exercises = [
        (Stage::Memory, codes::MEMORY_KERNELS, Exercise::MemoryKernels),
        (Stage::HostLink, codes::HOST_COPIES, Exercise::HostCopies),
        (
            Stage::Pattern,
            codes::MEMORY_PATTERN,
            Exercise::MemoryPattern { rounds: if request.is_quick { 1 } else { 8 } },
        ),
        (
            Stage::Gemm,
            codes::GEMM,
            Exercise::Gemm { time: request.gemm_time(), with_floats: !request.is_quick },
        ),
    ];
    let mut sound = members.clone();
    for (stage, name, exercise) in exercises {
        enter(stage);
        // GPUs may share a link to the host.
        for together in members.chunks(if stage == Stage::HostLink { 1 } else { usize::MAX }) {
            let answers = crew.ask(together.iter().map(|&member| (member, Task::Load(exercise))).collect());
            for (&member, answer) in together.iter().zip(answers) {
                let (ending, load) = answer.into_ending();
                let ending = unopened[member].take().unwrap_or(ending);
                sound.retain(|own| *own != member || !ending.is_bad());
                gpus[member].load.add(load);
                trials.push(Trial { name, part: Some(gpus[member].part()), ending });
            }
        }
    }
    sound.into_iter().map(|member| member as u32).collect()
}

fn load_together(
    node: &mut NodeEvidence,
    sound: &[u32],
    fleet: &Fleet,
    place: usize,
    request: &Request,
    enter: &dyn Fn(Stage),
) {
    let obstacle = match (node.facts.gpus.len(), sound.len()) {
        (1, _) => Some(Ending::Needless("there is only one GPU".into())),
        _ if fleet.context().cancel.check().is_err() => Some(Ending::interrupted()),
        (_, 0 | 1) => Some(Ending::Missed("fewer than two GPUs passed by themselves".into())),
        _ => None,
    };
    let copies = obstacle.clone().unwrap_or_else(|| {
        enter(Stage::Peers);
        Crew::ask_one(fleet, place, Task::Peers(sound.into()), request.timeout).into_ending().0
    });
    node.trials.push(Trial { name: codes::PEER_COPIES, part: None, ending: copies });
    let collectives = obstacle.unwrap_or_else(|| {
        enter(Stage::Collectives);
        let seats: Vec<_> =
            sound.iter().map(|&device| Seat { node: place, device, ..Seat::default() }).collect();
        let exchange =
            exchange::run(fleet, &seats, &all_collectives(sizes([&*node]), request), request.timeout);
        node.facts.nccl = exchange.library.clone();
        exchange.ending(codes::NODE_ALL_REDUCE, seats.len(), None)
    });
    node.trials.push(Trial { name: codes::NODE_COLLECTIVES, part: None, ending: collectives });
}

/// All six, with the all-reduce also at the `large` size. A quick test has only the `usual` all-reduce.
pub(super) fn all_collectives([usual, large]: [u64; 2], request: &Request) -> Work {
    let sizes = |&own| {
        (own, if own == Collective::AllReduce && large > usual { vec![usual, large] } else { vec![usual] })
    };
    Work::brief(match request.is_quick {
        true => vec![(Collective::AllReduce, vec![usual])],
        false => Collective::ALL.iter().map(sizes).collect(),
    })
}

/// What a node's counters say after all loads.
#[derive(Default)]
pub(super) struct Recount(Option<Counters>, Option<Vec<Port>>);

pub(super) fn recount(fleet: &Fleet, place: usize, node: &NodeEvidence, request: &Request) -> Recount {
    if node.unsurveyed.is_some() {
        return Recount::default();
    }
    let addresses = node.facts.gpus.iter().map(|gpu| gpu.pci_address.clone()).collect();
    let counters = match Crew::ask_one(
        fleet,
        place,
        Task::Recount { is_nvidia: node.is_nvidia, addresses },
        request.timeout,
    ) {
        Answer::Recounted(counters) => Some(counters),
        _ => None,
    };
    Recount(
        counters,
        if node.facts.ports.is_empty() { Some(Vec::new()) } else { fleet.ports_now(&fleet.nodes[place]) },
    )
}

impl Recount {
    pub(super) fn add_to(self, evidence: &mut NodeEvidence) {
        evidence.lacks_second_log = self.0.as_ref().is_none_or(|counters| counters.xids.is_none());
        let node = &mut evidence.facts;
        node.ports_after = self.1;
        let Some(Counters { gpus, xids }) = self.0 else { return };
        node.gpus.iter_mut().zip(gpus).for_each(|(gpu, health)| gpu.after = Some(health));
        if let Some((known, found)) = node.xids.as_mut().zip(xids) {
            known.retain(|xid| !found.contains(xid));
            known.extend(found);
        }
    }
}
