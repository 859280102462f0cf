//! Driving the scheduler and a worker until every unit that the cache lacked has ended.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gpurig_host::{ByteSize, Error, ErrorKind, IoContext, Result};

use super::scheduler::{AfterKill, Job, Scheduler};
use super::worker::{Ending, News, Room, Worker};
use super::{Executor, Fate, Miss, Outcome};
use crate::cache::Uncacheable;
use crate::diagnose;
use crate::event::{Event, Progress};
use crate::report::UnitCounts;
use crate::unit::{Need, Unit};

pub(super) const TICK: Duration = Duration::from_millis(100);

/// The state of one [`Executor::run`]. Jobs are numbered by their place in `misses`.
pub(super) struct Run<'a, W> {
    executor: &'a Executor<'a>,
    worker: W,
    scheduler: Scheduler,
    misses: Vec<Miss<'a>>,
    running: BTreeSet<usize>,
    /// Each place's room before any unit ran.
    whole_rooms: Vec<Room>,
    counts: UnitCounts,
    done: usize,
    began: Instant,
    outcome: Outcome,
    reasons_told: BTreeSet<String>,
}

impl<'a, W: Worker> Run<'a, W> {
    /// `counts` and `outcome` hold what the cache had.
    pub(super) fn to_end(
        executor: &'a Executor,
        worker: W,
        misses: Vec<Miss<'a>>,
        counts: UnitCounts,
        outcome: Outcome,
    ) -> Result<Outcome> {
        let job = |miss: &Miss| {
            let measured = miss.key.as_ref().ok().and_then(|key| executor.cache.cost(key));
            Job::new(miss.unit.compiler, miss.unit.guess, measured, !miss.unit.generated)
        };
        let mut run = Self {
            executor,
            scheduler: Scheduler::new(misses.iter().map(job).collect(), worker.slots()),
            whole_rooms: (0..worker.slots().len()).map(|place| worker.room(place, ByteSize(0))).collect(),
            worker,
            misses,
            running: BTreeSet::new(),
            done: counts.cached,
            began: Instant::now(),
            counts,
            outcome,
            reasons_told: BTreeSet::new(),
        };
        while !run.scheduler.is_finished() {
            run.tick()?;
        }
        Ok(run.outcome)
    }

    fn tick(&mut self) -> Result<()> {
        let (mut failures, mut losses) = (Vec::new(), Vec::new());
        for news in self.worker.poll()? {
            match news {
                News::Holds { id, memory } => self.scheduler.observe(id, memory),
                News::Ended { id, ending } => {
                    self.outcome.cpu += ending.cpu;
                    // A peak between two samples would otherwise go unseen.
                    self.scheduler.observe(id, ending.largest_process);
                    if ending.status().success() { self.finish(id)? } else { failures.push((id, ending)) }
                }
                News::Lost { place, why } => losses.push((place, why)),
            }
        }
        // After the successes are stored, and before a child that the same signal ended is taken for a failure.
        self.executor.cancel.check()?;
        losses.into_iter().try_for_each(|(place, why)| self.lose(place, &why))?;
        failures.into_iter().try_for_each(|(id, ending)| self.fail(id, ending))?;

        let in_use: Vec<_> =
            (0..self.whole_rooms.len()).map(|place| self.scheduler.memory_in_use(place)).collect();
        self.outcome.peak_memory = in_use.iter().copied().fold(self.outcome.peak_memory, ByteSize::max);
        let rooms: Vec<_> =
            in_use.iter().enumerate().map(|(place, &held)| self.worker.room(place, held).bytes).collect();
        if let Some(id) = self.scheduler.victim(&rooms) {
            self.worker.stop(id);
            return self.requeue(id);
        }
        while let Some((id, place)) = self.scheduler.start_next(&rooms, self.began.elapsed()) {
            let Miss { unit, key, started, .. } = &mut self.misses[id];
            *started = self.worker.start(place, id, unit, key.as_ref().ok())?;
            self.running.insert(id);
        }
        self.report(in_use.into_iter().sum(), &rooms);
        if !self.running.is_empty() {
            std::thread::sleep(TICK);
        }
        Ok(())
    }

    fn lose(&mut self, place: usize, why: &str) -> Result<()> {
        let lost = self.scheduler.lose(place);
        lost.iter().for_each(|id| _ = self.running.remove(id));
        let loss = format!("node {} is given up: {why}", self.worker.node(place).unwrap_or_default());
        if self.scheduler.places().next().is_none() && !self.scheduler.is_finished() {
            return Err(super::nodes::none_left(&loss));
        }
        let names =
            lost.iter().map(|&id| self.misses[id].unit.name()).reduce(|all, name| format!("{all}, {name}"));
        let sequel = names.map(|names| format!("; the others take over {names}")).unwrap_or_default();
        (self.executor.on_event)(Event::Notice(loss + &sequel));
        Ok(())
    }

    fn node_of(&self, id: usize) -> Option<String> {
        self.worker.node(self.scheduler.place_of(id)?).map(String::from)
    }

    fn finish(&mut self, id: usize) -> Result<()> {
        let node = self.node_of(id);
        let cost = self.scheduler.finish(id, self.began.elapsed());
        self.running.remove(&id);
        let Miss { index, unit, key, started } = &self.misses[id];
        self.outcome.fates[*index] = Fate::Compiled;
        for copy in &unit.copies {
            std::fs::copy(&unit.output, copy).cannot("write", copy)?;
        }
        let cache = self.executor.cache;
        let stored = key.as_ref().map_err(Clone::clone).and_then(|key| {
            cache.add(unit, key, *started)?;
            cache.set_cost(key, cost)
        });
        if let Err(Uncacheable(reason)) = stored
            && self.reasons_told.insert(reason.clone())
        {
            (self.executor.on_event)(Event::Notice(format!("{} is not cached: {reason}", unit.name())));
        }
        if !unit.generated {
            self.done += 1;
            node.iter().for_each(|node| *self.outcome.by_node.entry(node.clone()).or_default() += 1);
            let time = Duration::from_secs_f64(cost.seconds);
            (self.executor.on_event)(Event::Compiled { unit: unit.name(), time, memory: cost.memory, node });
        }
        Ok(())
    }

    fn fail(&mut self, id: usize, ending: Ending) -> Result<()> {
        if !self.running.contains(&id) {
            return Ok(());
        }
        let unit = self.misses[id].unit;
        let log = diagnose::read_log(&unit.log());
        if diagnose::ran_out_of_memory(ending.status(), &log) {
            return self.requeue(id);
        }
        let place = self.node_of(id).map(|node| format!(" on {node}")).unwrap_or_default();
        let message = format!(
            "{} failed to compile{place} ({})\n{}",
            unit.name(),
            ending.status(),
            diagnose::first_error(&log)
        );
        let error = Error::new(ErrorKind::Compile, message.trim_end()).with_log(&unit.log());
        if unit.need == Need::Required {
            return Err(error);
        }
        self.running.remove(&id);
        self.scheduler.abandon(id);
        self.outcome.fates[self.misses[id].index] = Fate::Failed(error);
        // The failure will probably end the build, so what comes after it must not delay the news.
        for (later, miss) in self.misses.iter().enumerate().skip(id + 1) {
            if miss.unit.need == Need::Foreseen && matches!(self.outcome.fates[miss.index], Fate::Absent) {
                self.worker.stop(later);
                self.running.remove(&later);
                self.scheduler.abandon(later);
            }
        }
        Ok(())
    }

    fn requeue(&mut self, id: usize) -> Result<()> {
        self.running.remove(&id);
        let rooms = self.scheduler.places().map(|place| &self.whole_rooms[place]);
        let (unit, room) = (
            self.misses[id].unit,
            rooms.max_by_key(|room| room.bytes).unwrap_or(&self.whole_rooms[0]).clone(),
        );
        match self.scheduler.killed(id, room.bytes) {
            AfterKill::Retry { most_neighbours } => {
                let company = if most_neighbours == 0 {
                    "alone".into()
                } else {
                    format!("beside at most {most_neighbours} more")
                };
                (self.executor.on_event)(Event::Notice(format!(
                    "{} ran out of memory, and will run again {company}",
                    unit.name()
                )));
                Ok(())
            }
            AfterKill::GiveUp { needs } => {
                let (name, Room { bytes, bound_by }) = (unit.name(), room);
                let (message, fix) = if needs > bytes {
                    let total = (needs + self.executor.overhead).scaled(1.1);
                    let message =
                        format!("{name} needs at least {needs} of memory, and {bound_by} leaves it {bytes}");
                    (message, format!("give the build {total} or more"))
                } else {
                    let message = format!(
                        "{name} ran out of memory twice with no neighbours: it needs at least {needs}"
                    );
                    (message, "look for other programs that fill the memory, and at `ulimit -v`".into())
                };
                Err(Error::new(ErrorKind::Memory, message)
                    .with_fix(fix + "; finished units are kept")
                    .with_log(&unit.log()))
            }
        }
    }

    fn report(&self, memory: ByteSize, rooms: &[ByteSize]) {
        let running = self.running.iter().map(|&id| self.misses[id].unit).filter(|unit| !unit.generated);
        (self.executor.on_event)(Event::Progress(Progress {
            done: self.done,
            cached: self.counts.cached,
            total: self.counts.total,
            running: running.map(Unit::name).collect(),
            memory,
            memory_limit: self.scheduler.places().map(|place| rooms[place]).sum(),
            time_left: self.scheduler.time_left(rooms, self.began.elapsed()),
        }));
    }
}
