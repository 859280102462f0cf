//! Telling how far the slowest node has come.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpurig_host::Context;
use gpurig_host::text::clock;

const TICK: Duration = Duration::from_millis(100);
const LONGEST_QUIET: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Survey,
    Memory,
    HostLink,
    Pattern,
    Gemm,
    Peers,
    Collectives,
    Done,
}

const NAMES: [&str; 7] = [
    "Looking at the GPUs",
    "Measuring their memory",
    "Measuring their links to the host",
    "Writing patterns to their memory",
    "Multiplying matrices",
    "Copying between them",
    "Running collectives among them",
];

/// That of each node.
pub(super) struct Stages(Mutex<Vec<Stage>>);

impl Stages {
    pub(super) fn showing<T>(nodes: usize, context: &Context, work: impl FnOnce(&Self) -> T) -> T {
        let (stages, (working, ended)) =
            (&Self(Mutex::new(vec![Stage::Survey; nodes])), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let (began, mut told) = (Instant::now(), None::<(Stage, Instant)>);
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    let all = stages.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
                    let Some(&last) = all.iter().min().filter(|stage| **stage < Stage::Done) else {
                        continue;
                    };
                    if told.is_none_or(|(stage, when)| stage != last || when.elapsed() > LONGEST_QUIET) {
                        let behind = all.iter().filter(|stage| **stage == last).count();
                        let share =
                            if nodes > 1 { format!(", on {behind} of {nodes} nodes") } else { String::new() };
                        context.step(format!(
                            "{}{share} ({})",
                            NAMES[last as usize],
                            clock(began.elapsed().as_secs_f64())
                        ));
                        told = Some((last, Instant::now()));
                    }
                }
            });
            let outcome = work(stages);
            drop(working);
            outcome
        })
    }

    pub(super) fn enter(&self, node: usize, stage: Stage) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)[node] = stage;
    }
}
