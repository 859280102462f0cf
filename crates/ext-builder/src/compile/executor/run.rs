//! Driving the scheduler and a worker until every unit that the cache lacked has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gpurig_host::{ByteSize, Error, ErrorKind, Result};

use super::bundle::{Bundle, Piece};
use super::scheduler::{AfterKill, Job, Scheduler};
use super::worker::{Ending, News, Room, Worker};
use super::{Executor, Outcome, Shortcuts, UnitStatus, precompiled};
use crate::base::diagnose;
use crate::base::event::{Event, Progress};
use crate::base::failure::Failure;
use crate::base::unit::{Cost, Need, PrecompiledHeader, Unit};
use crate::cache::{ChangeTime, Uncacheable};
use crate::compile::timings::Span;

pub(super) const TICK: Duration = Duration::from_millis(100);
const LAST_STRETCH: Duration = Duration::from_secs(40);
/// What must be free for other work to begin then.
const SPARE_MEMORY: ByteSize = ByteSize::mib(8192);

/// One compile.
struct Task<'a> {
    name: String,
    unit: Unit,
    goal: Goal<'a>,
    started: ChangeTime,
    /// If it has been given a precompiled header, when that began to read its files.
    precompiled_since: Option<ChangeTime>,
}

enum Goal<'a> {
    /// With the number of its bundle.
    Object(usize, &'a Piece),
    /// A precompiled header for those tasks.
    Header(Vec<(usize, PrecompiledHeader)>),
}

/// The state of one pass over a batch. Jobs are numbered by their place in `tasks`.
pub(super) struct Run<'a> {
    executor: &'a Executor<'a>,
    worker: Box<dyn Worker + 'a>,
    scheduler: Scheduler,
    units: &'a [Unit],
    bundles: &'a [Bundle],
    /// The bundles whose objects are in place.
    delivered: BTreeSet<usize>,
    /// What each finished piece of a bundle took.
    spent: Vec<Vec<Cost>>,
    tasks: Vec<Task<'a>>,
    /// With the time at which each began.
    running: BTreeMap<usize, Instant>,
    /// Each place's room before any unit ran.
    whole_rooms: Vec<Room>,
    began: Instant,
    shortcuts: &'a mut Shortcuts,
    outcome: &'a mut Outcome,
    reasons_told: BTreeSet<String>,
}

impl<'a> Run<'a> {
    /// If it closes one of `shortcuts`, units may still be absent.
    pub(super) fn to_end(
        executor: &'a Executor,
        worker: Box<dyn Worker + 'a>,
        units: &'a [Unit],
        bundles: &'a [Bundle],
        shortcuts: &'a mut Shortcuts,
        outcome: &'a mut Outcome,
    ) -> Result<()> {
        let task = |name, unit, goal| Task {
            name,
            unit,
            goal,
            started: ChangeTime::default(),
            precompiled_since: None,
        };
        let mut tasks = Vec::new();
        for (number, bundle) in bundles.iter().enumerate() {
            tasks.extend(
                bundle
                    .lacking()
                    .map(|piece| task(piece.name(), piece.unit.clone(), Goal::Object(number, piece))),
            );
        }
        // Nodes would each have to read it from the shared file system.
        if worker.node(0).is_none() {
            let all: Vec<_> = tasks.iter().map(|task| &task.unit).collect();
            for header in precompiled::choose(executor, &all, executor.jobs)? {
                let name = format!("{} (precompiled)", header.unit.name());
                tasks.push(task(name, header.unit, Goal::Header(header.users)));
            }
        }
        let job = |Task { unit, goal, .. }: &Task| match goal {
            Goal::Object(_, piece) => {
                let cost = |key| executor.cache.cost(key).or_else(|| executor.shared?.cost(key));
                let measured = piece.key.as_ref().ok().and_then(cost);
                Job::new(unit.compiler, executor.pace.applied_to(unit.guess), measured, !unit.generated)
            }
            Goal::Header(_) => {
                Job::new(unit.compiler, executor.pace.applied_to(unit.guess), None, false).urgent()
            }
        };
        let mut run = Self {
            executor,
            scheduler: Scheduler::new(tasks.iter().map(job).collect(), worker.slots()),
            whole_rooms: worker.whole_rooms(),
            worker,
            units,
            bundles,
            delivered: BTreeSet::new(),
            spent: vec![Vec::new(); bundles.len()],
            tasks,
            running: BTreeMap::new(),
            began: Instant::now(),
            shortcuts,
            outcome,
            reasons_told: BTreeSet::new(),
        };
        run.forecast();
        while !run.scheduler.is_finished() {
            run.tick()?;
        }
        Ok(())
    }

    fn forecast(&self) {
        let Executor { alternative: Some(alternative), pace, .. } = self.executor else { return };
        let rooms: Vec<_> = self.whole_rooms.iter().map(|room| room.bytes).collect();
        let own = self.scheduler.time_left(&rooms, Duration::ZERO);
        alternative
            .offer(own, *pace, &self.worker.slots(), &rooms)
            .into_iter()
            .for_each(|text| self.notice(text));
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
            let Task { unit, goal, started, .. } = &mut self.tasks[id];
            let key = if let Goal::Object(_, piece) = goal { piece.key.as_ref().ok() } else { None };
            *started = self.worker.start(place, id, unit, key)?;
            self.running.insert(id, Instant::now());
        }
        let memory = in_use.into_iter().sum();
        self.outcome.timeline.sample(memory);
        let time_left = self.scheduler.time_left(&rooms, self.began.elapsed());
        self.report(memory, &rooms, time_left);
        let has_spare = self.scheduler.has_spare_slot(0) && memory + SPARE_MEMORY < rooms[0];
        if time_left < LAST_STRETCH && has_spare && self.worker.node(0).is_none() {
            (self.executor.on_last_stretch)();
        }
        // A unit that has just begun may be a tiny one, whose core should not then idle for a whole tick.
        if let Some(youngest) = self.running.values().max() {
            std::thread::sleep((youngest.elapsed() / 2).clamp(TICK / 10, TICK));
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
            lost.iter().map(|&id| self.tasks[id].name.clone()).reduce(|all, name| format!("{all}, {name}"));
        let sequel = names.map(|names| format!("; the others take over {names}")).unwrap_or_default();
        self.notice(loss + &sequel);
        Ok(())
    }

    fn node_of(&self, id: usize) -> Option<String> {
        self.worker.node(self.scheduler.place_of(id)?).map(String::from)
    }

    fn finish(&mut self, id: usize) -> Result<()> {
        let Some(began) = self.running.remove(&id) else { return Ok(()) };
        let node = self.node_of(id);
        let cost = self.scheduler.finish(id, self.began.elapsed());
        let Task { name, unit, goal, started, precompiled_since } = &self.tasks[id];
        let started = precompiled_since.unwrap_or(*started);
        self.outcome.timeline.spans.push(Span { name: name.clone(), began, cost, node: node.clone() });
        let (number, piece) = match goal {
            Goal::Object(number, piece) => (*number, piece),
            Goal::Header(users) => {
                for (user, precompiled) in
                    users.clone().into_iter().filter(|(user, _)| !self.running.contains_key(user))
                {
                    (self.tasks[user].unit.precompiled, self.tasks[user].precompiled_since) =
                        (Some(precompiled), Some(started));
                }
                return Ok(());
            }
        };
        let cache = self.executor.cache;
        let stored = piece.key.as_ref().map_err(Clone::clone).and_then(|key| {
            let address = cache.add(unit, key, started)?;
            cache.set_cost(key, cost)?;
            self.executor.shared.iter().for_each(|shared| shared.send(cache, &address));
            Ok(())
        });
        if let Err(Uncacheable(reason)) = stored {
            cache.watch.doubt();
            if self.reasons_told.insert(reason.clone()) {
                self.notice(format!("{name} is not cached: {reason}"));
            }
        }
        self.spent[number].push(cost);
        match self.spent[number].len() == self.bundles[number].lacking().count() {
            true => self.deliver(number, node),
            false => Ok(()),
        }
    }

    fn deliver(&mut self, number: usize, node: Option<String>) -> Result<()> {
        let bundle = &self.bundles[number];
        let joined = bundle.join_targets(self.executor.cache);
        // A build may link every object that it finds in the folder.
        bundle.targets.iter().for_each(|piece| _ = std::fs::remove_file(&piece.unit.output));
        if joined.is_none() && !bundle.targets.is_empty() {
            self.shortcuts.split = false;
            let name = bundle.whole.name();
            self.notice(format!(
                "the targets of {name} do not fit together, so it is compiled for all at once"
            ));
            return Ok(());
        }
        bundle.deliver(joined.as_deref(), self.units)?;
        self.delivered.insert(number);
        // The parts of a file count as one.
        let mut parts = (0..self.bundles.len()).filter(|&other| self.bundles[other].files == bundle.files);
        let spent: Vec<_> = parts.clone().flat_map(|part| &self.spent[part]).collect();
        if !parts.all(|part| self.delivered.contains(&part)) {
            return Ok(());
        }
        let time = Duration::from_secs_f64(spent.iter().map(|cost| cost.seconds).sum());
        let memory = spent.iter().map(|cost| cost.memory).max().unwrap_or_default();
        for &file in &bundle.files {
            self.outcome.statuses[file] = UnitStatus::Compiled;
            if !self.units[file].generated {
                node.iter().for_each(|node| *self.outcome.by_node.entry(node.clone()).or_default() += 1);
                let (unit, node, merged) = (self.units[file].name(), node.clone(), bundle.files.len() - 1);
                (self.executor.on_event)(Event::Compiled { unit, time, memory, node, merged });
            }
        }
        Ok(())
    }

    fn fail(&mut self, id: usize, ending: Ending) -> Result<()> {
        if !self.running.contains_key(&id) {
            return Ok(());
        }
        let Task { name, unit, precompiled_since, .. } = &self.tasks[id];
        let log = diagnose::read_log(&unit.log());
        if diagnose::ran_out_of_memory(ending.status(), &log) {
            return self.requeue(id);
        } else if precompiled_since.is_some() {
            (self.tasks[id].unit.precompiled, self.tasks[id].precompiled_since) = (None, None);
            self.running.remove(&id);
            self.scheduler.retry(id);
            return Ok(());
        }
        let place = self.node_of(id).map(|node| format!(" on {node}")).unwrap_or_default();
        let cause = diagnose::error_or_end(&log);
        let message = format!("{name} failed to compile{place} ({})\n{cause}", ending.status());
        let failure = Failure::Rejected { file: unit.name(), is_deliberate: cause.contains("#error") };
        let error = Error::new(ErrorKind::Compile, message.trim_end()).with_log(&unit.log());
        self.give_up(id, error.with_source(failure))
    }

    /// Returns `error`, unless the batch can go on without the task.
    fn give_up(&mut self, id: usize, error: Error) -> Result<()> {
        self.abandon(id);
        let Goal::Object(number, _) = self.tasks[id].goal else { return Ok(()) };
        let bundle @ Bundle { files, whole, .. } = &self.bundles[number];
        let reason = error.to_string().lines().next().unwrap_or_default().to_owned();
        // The others of its kind would fail likewise.
        if bundle.is_merged() && std::mem::replace(&mut self.shortcuts.merge, false) {
            self.notice(format!("{reason}, so files are now compiled one by one"));
            self.abandon_where(Bundle::is_merged);
            return Ok(());
        } else if bundle.is_part() && std::mem::replace(&mut self.shortcuts.part, false) {
            self.notice(format!("{reason}, so files are no longer split"));
            self.abandon_where(Bundle::is_part);
            return Ok(());
        } else if whole.unit.need == Need::Required || error.kind() == ErrorKind::Memory {
            return Err(error);
        }
        files.iter().for_each(|&file| self.outcome.statuses[file] = UnitStatus::Failed(error.clone()));
        // The failure will probably end the build, so what comes after it must not delay the news.
        self.abandon_where(|later| later.whole.unit.need == Need::Foreseen && later.files[0] >= files[0]);
        Ok(())
    }

    fn abandon_where(&mut self, is_meant: impl Fn(&Bundle) -> bool) {
        for id in 0..self.tasks.len() {
            if matches!(self.tasks[id].goal, Goal::Object(number, _) if is_meant(&self.bundles[number])) {
                self.abandon(id);
            }
        }
    }

    fn abandon(&mut self, id: usize) {
        self.worker.stop(id);
        self.running.remove(&id);
        self.scheduler.abandon(id);
    }

    fn notice(&self, text: String) {
        (self.executor.on_event)(Event::Notice(text));
    }

    fn requeue(&mut self, id: usize) -> Result<()> {
        self.running.remove(&id);
        let rooms = self.scheduler.places().map(|place| &self.whole_rooms[place]);
        let room = rooms.max_by_key(|room| room.bytes).unwrap_or(&self.whole_rooms[0]).clone();
        let Task { name, unit, .. } = &self.tasks[id];
        match self.scheduler.killed(id, room.bytes) {
            AfterKill::Retry { most_neighbours } => {
                let company = if most_neighbours == 0 {
                    "alone".into()
                } else {
                    format!("beside at most {most_neighbours} more")
                };
                self.notice(format!("{name} ran out of memory, and will run again {company}"));
                Ok(())
            }
            AfterKill::GiveUp { needs } => {
                let Room { bytes, bound_by } = room;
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
                let error =
                    Error::new(ErrorKind::Memory, message).with_fix(fix + "; finished units are kept");
                self.give_up(id, error.with_log(&unit.log()).with_source(Failure::UnitTooLarge))
            }
        }
    }

    fn report(&self, memory: ByteSize, rooms: &[ByteSize], time_left: Duration) {
        let count = |is_counted: fn(&UnitStatus) -> bool| {
            let statuses = self.units.iter().zip(&self.outcome.statuses).filter(|(unit, _)| !unit.generated);
            statuses.filter(|(_, status)| is_counted(status)).count()
        };
        let running = self.running.keys().map(|&id| &self.tasks[id]);
        let shown = running.filter(|task| !task.unit.generated || matches!(task.goal, Goal::Header(_)));
        (self.executor.on_event)(Event::Progress(Progress {
            done: count(|status| matches!(status, UnitStatus::Cached | UnitStatus::Compiled)),
            cached: count(|status| matches!(status, UnitStatus::Cached)),
            total: count(|_| true),
            running: shown.map(|task| task.name.clone()).collect(),
            memory,
            memory_limit: self.scheduler.places().map(|place| rooms[place]).sum(),
            time_left,
        }));
    }
}
