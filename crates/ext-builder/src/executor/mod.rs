//! Compiles a batch of units: from the cache where it can, and otherwise on every core that memory allows.
//! It knows no package by name.

pub(crate) mod nodes;
mod run;
mod scheduler;
#[cfg(test)]
mod tests;
mod worker;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use gpurig_host::{ByteSize, CancelToken, Environment, Error, Result, fs};
use nodes::Nodes;
use run::Run;
use worker::LocalWorker;
pub(crate) use worker::Room;

use crate::cache::{Cache, ChangeTime, CommandKey, Uncacheable};
use crate::event::{Event, OnEvent};
use crate::report::{Explanation, UnitCounts};
use crate::unit::{Need, Unit};

pub(crate) struct Executor<'a> {
    pub(crate) cache: &'a Cache,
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
    pub(crate) cancel: &'a CancelToken,
    pub(crate) on_event: &'a OnEvent<'a>,
}

/// What became of a unit.
#[derive(Debug, Clone)]
pub(crate) enum Fate {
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
    pub(crate) fates: Vec<Fate>,
    pub(crate) explanations: Vec<Explanation>,
    pub(crate) cpu: Duration,
    /// On any one machine.
    pub(crate) peak_memory: ByteSize,
    /// How many units each Slurm node compiled.
    pub(crate) by_node: BTreeMap<String, usize>,
}

/// A unit that the cache lacks.
struct Miss<'a> {
    /// Its place in the batch.
    index: usize,
    unit: &'a Unit,
    key: Result<CommandKey, Uncacheable>,
    started: ChangeTime,
}

impl Executor<'_> {
    /// Takes from the cache what it has, and compiles nothing.
    pub(crate) fn fetch(&self, units: &[Unit]) -> Result<Outcome> {
        Ok(self.restore(units)?.0)
    }

    /// Leaves every unit's object at its output path. Whatever is finished stays cached, also after an error.
    pub(crate) fn run(&self, units: &[Unit]) -> Result<Outcome> {
        let (outcome, misses) = self.restore(units)?;
        let mut counts = UnitCounts::default();
        let hits = units.iter().zip(&outcome.fates).filter(|(_, fate)| matches!(fate, Fate::Cached));
        hits.filter(|(unit, _)| !unit.generated).for_each(|_| counts.add(true));
        misses.iter().filter(|miss| !miss.unit.generated).for_each(|_| counts.add(false));
        // A build system that only asks what the compiler can do is not kept waiting in a queue.
        let is_trial = matches!(&misses[..], [only] if only.unit.need == Need::Tolerated);
        match self.nodes.filter(|_| !misses.is_empty() && !is_trial) {
            Some(nodes) => Run::to_end(self, nodes.borrow_mut().begin_batch(self)?, misses, counts, outcome),
            None => {
                let Self { env, jobs, memory: cap, overhead, .. } = *self;
                let worker = LocalWorker { env, jobs, cap, overhead, children: BTreeMap::new() };
                Run::to_end(self, worker, misses, counts, outcome)
            }
        }
    }

    fn restore<'u>(&self, units: &'u [Unit]) -> Result<(Outcome, Vec<Miss<'u>>)> {
        let (mut outcome, mut misses) = (Outcome::default(), Vec::new());
        let mut find = self.cache.finder();
        let keys = self.cache.keys(units, self.env, &self.scratch, self.cancel);
        for (index, (unit, key)) in units.iter().zip(keys).enumerate() {
            self.cancel.check()?;
            let object = key.as_ref().ok().and_then(|key| find(unit, key));
            outcome.fates.push(if object.is_some() { Fate::Cached } else { Fate::Absent });
            match (object, unit.need) {
                (Some(_), Need::Foreseen) => {}
                (Some(object), _) => {
                    unit.copies.iter().chain([&unit.output]).try_for_each(|path| fs::write(path, &object))?
                }
                // Its object could not be found again.
                (None, Need::Foreseen) if key.is_err() => {}
                (None, _) => {
                    if self.explain && !unit.generated {
                        let explanation =
                            Explanation { unit: unit.name(), reason: self.cache.explain(unit, &key) };
                        (self.on_event)(Event::Explained(explanation.clone()));
                        outcome.explanations.push(explanation);
                    }
                    misses.push(Miss { index, unit, key, started: ChangeTime::default() });
                }
            }
        }
        Ok((outcome, misses))
    }
}
