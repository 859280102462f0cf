//! Compiles a batch of units: from the cache where it can, and otherwise on every core that memory allows.
//! It knows no package by name.

mod bundle;
mod fatbin;
mod forecast;
mod merging;
pub(crate) mod nodes;
mod precompiled;
mod run;
mod scheduler;
mod sharing;
mod targets;
#[cfg(test)]
mod tests;
mod worker;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bundle::Bundle;
pub(crate) use forecast::Alternative;
use gpurig_host::{ByteSize, CancelToken, Environment, Error, Result};
use nodes::Nodes;
use run::Run;
use tracing::debug;
pub(crate) use worker::Room;
use worker::{LocalWorker, Worker};

use crate::base::event::{Event, OnEvent};
use crate::base::report::Explanation;
use crate::base::unit::{Need, Pace, Unit};
use crate::cache::{Cache, SharedCache};
use crate::compile::timings::Timeline;

pub(crate) struct Executor<'a> {
    pub(crate) cache: &'a Cache,
    pub(crate) shared: Option<&'a SharedCache<'a>>,
    /// What the compilers run in.
    pub(crate) env: &'a Environment,
    /// A folder under one of the cache's roots.
    pub(crate) scratch: PathBuf,
    pub(crate) jobs: usize,
    /// Where to compile, in place of this machine.
    pub(crate) nodes: Option<&'a RefCell<Nodes>>,
    /// The user's own limit for each machine.
    pub(crate) memory: Option<ByteSize>,
    /// What the build's other processes hold.
    pub(crate) overhead: ByteSize,
    /// Whether to work out why each miss is one.
    pub(crate) explain: bool,
    /// The compiler that can precompile a header, if one can.
    pub(crate) precompiler: Option<&'a Path>,
    pub(crate) pace: Pace,
    /// What to offer before a long batch.
    pub(crate) alternative: Option<&'a Alternative>,
    /// It is called now and then once the end is near, while a core and memory are spare.
    pub(crate) on_last_stretch: &'a dyn Fn(),
    pub(crate) cancel: &'a CancelToken,
    pub(crate) on_event: &'a OnEvent<'a>,
}

/// What became of a unit.
#[derive(Debug, Clone)]
pub(crate) enum UnitStatus {
    Cached,
    Compiled,
    /// Not in the cache, and not tried.
    Absent,
    /// Only a unit that is not [`Need::Required`] can end so.
    Failed(Error),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outcome {
    /// One for each unit, in order.
    pub(crate) statuses: Vec<UnitStatus>,
    pub(crate) explanations: Vec<Explanation>,
    pub(crate) cpu: Duration,
    /// On any one machine.
    pub(crate) peak_memory: ByteSize,
    /// How many units each Slurm node compiled.
    pub(crate) by_node: BTreeMap<String, usize>,
    pub(crate) timeline: Timeline,
}

/// The ways to save work that are still open. One that fails is closed, and the rest of the batch goes without.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Shortcuts {
    merge: bool,
    /// A file into its parts.
    part: bool,
    /// A compile into its targets.
    split: bool,
}

impl Shortcuts {
    const ALL: Self = Self { merge: true, part: true, split: true };
}

impl Executor<'_> {
    /// Takes from the cache what it has, and compiles nothing.
    pub(crate) fn fetch(&self, units: &[Unit]) -> Result<Outcome> {
        let mut outcome = Outcome { statuses: vec![UnitStatus::Absent; units.len()], ..Outcome::default() };
        let lacking = self.restore(units, Shortcuts::ALL, &mut outcome)?;
        self.explain(units, &lacking, &mut outcome);
        Ok(outcome)
    }

    /// Leaves every unit's object at its output path. Whatever is finished stays cached, also after an error.
    pub(crate) fn run(&self, units: &[Unit]) -> Result<Outcome> {
        let mut outcome = Outcome { statuses: vec![UnitStatus::Absent; units.len()], ..Outcome::default() };
        let mut lacking = self.restore(units, Shortcuts::ALL, &mut outcome)?;
        self.explain(units, &lacking, &mut outcome);
        let mut shortcuts = Shortcuts::ALL;
        while !lacking.is_empty() {
            let before = shortcuts;
            // A build system that only asks what the compiler can do is not kept waiting in a queue.
            let is_trial = matches!(&lacking[..], [only] if only.whole.unit.need == Need::Tolerated);
            let mut nodes = self.nodes.filter(|_| !is_trial).map(RefCell::borrow_mut);
            let worker: Box<dyn Worker> = match &mut nodes {
                Some(nodes) => Box::new(nodes.begin_batch(self)?),
                None => Box::new(LocalWorker::new(self.env, self.jobs, self.memory, self.overhead)),
            };
            targets::settle(self, &mut lacking, shortcuts.split);
            let rooms: Vec<_> = worker.whole_rooms().iter().map(|room| room.bytes).collect();
            let bundles = merging::choose(lacking, &worker.slots(), &rooms);
            Run::to_end(self, worker, units, &bundles, &mut shortcuts, &mut outcome)?;
            if shortcuts == before {
                break;
            }
            lacking = self.restore(units, shortcuts, &mut outcome)?;
        }
        Ok(outcome)
    }

    /// Delivers what the cache has of the units that are still absent, and returns the rest.
    fn restore(&self, units: &[Unit], shortcuts: Shortcuts, outcome: &mut Outcome) -> Result<Vec<Bundle>> {
        let absent = (0..units.len()).filter(|&file| matches!(outcome.statuses[file], UnitStatus::Absent));
        let mut lacking = Vec::new();
        for bundle in bundle::look_up(self, units, absent.collect(), shortcuts)? {
            let object = bundle.cached_object();
            match (&object, &bundle.whole.key) {
                (Some(_), _) => debug!("{} is in the cache", bundle.whole.name()),
                (None, Ok(key)) => debug!("{} is not in the cache, under {}", bundle.whole.name(), key.hash),
                (None, Err(reason)) => debug!("{} cannot be cached: {}", bundle.whole.name(), reason.0),
            }
            match object {
                Some(object) => {
                    bundle.deliver(Some(&object), units)?;
                    bundle.files.iter().for_each(|&file| outcome.statuses[file] = UnitStatus::Cached);
                }
                // Its object could not be found again.
                None if bundle.whole.unit.need == Need::Foreseen && bundle.whole.key.is_err() => {}
                None => lacking.push(bundle),
            }
        }
        // The cache may have had only some of their parts.
        lacking.iter().for_each(|bundle| outcome.statuses[bundle.files[0]] = UnitStatus::Absent);
        Ok(lacking)
    }

    fn explain(&self, units: &[Unit], lacking: &[Bundle], outcome: &mut Outcome) {
        let mut reasons: Vec<_> =
            lacking.iter().filter(|_| self.explain).flat_map(|bundle| bundle.explain(self.cache)).collect();
        reasons.sort();
        reasons.dedup_by_key(|(file, _)| *file);
        let shared = self.shared.filter(|_| self.explain);
        let of_shared = shared.map(|shared| sharing::explain(self, shared, lacking)).unwrap_or_default();
        for (file, mut reason) in reasons.into_iter().filter(|&(file, _)| !units[file].generated) {
            reason.extend(of_shared.get(&file).map(|more| format!("; {more}")));
            let explanation = Explanation { unit: units[file].name(), reason };
            (self.on_event)(Event::Explained(explanation.clone()));
            outcome.explanations.push(explanation);
        }
    }
}
