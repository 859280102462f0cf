//! A second cache behind the local one, which a team fills and reads.
//!
//! It can only help: what it gives goes through the local cache, and once it fails, the build goes on without it.

mod folder;
mod layout;
mod link;
mod location;
mod prune;
#[cfg(feature = "remote-cache")]
mod remote;
mod traffic;
mod upload;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpurig_host::{ByteSize, Context, Environment, Error, Result};
use layout::{History, Index};
use link::Link;
pub(crate) use location::Location;
pub use prune::prune_shared;
use serde::Serialize;
use traffic::{Crew, Patience};
use upload::Parcel;
pub use upload::push;

use super::explain::changed_command;
use super::inputs::Fingerprint;
use super::{Cache, CommandKey, Finder, ObjectAddress, Transferred};
use crate::base::unit::{Cost, Unit};

const READERS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(5);
/// One core compiles about this many bytes of packed objects in a second, so a slower store gains nothing.
const COMPILED_BYTES_PER_SECOND: f64 = 16e3;
/// The wheel is ready by then, and waits for no slower upload.
const SLOWEST_UPLOAD_BYTES_PER_SECOND: f64 = 500e3;

/// What a build did with the shared cache.
#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SharedUse {
    /// The objects that came from it. One may hold several units, or a part of one.
    pub fetched: usize,
    /// The objects that were sent to it.
    pub pushed: usize,
    /// All that came from it, in compressed bytes.
    pub received: ByteSize,
    /// All that went to it, likewise.
    pub sent: ByteSize,
    /// Why it was not used to the end, if it was not.
    pub failure: Option<String>,
}

/// An object that the shared cache may have, and that would be right for a unit here.
pub(crate) struct Offer<'u> {
    unit: &'u Unit,
    key: &'u CommandKey,
    inputs: Vec<String>,
    fingerprint: Rc<Fingerprint>,
}

impl Offer<'_> {
    fn name(&self) -> String {
        layout::object(&self.key.hash, &self.fingerprint.hash)
    }
}

/// One build's use of a shared cache. Nothing is contacted until there is something to ask or to send.
pub(crate) struct SharedCache<'a> {
    location: Location,
    jobs: usize,
    context: Context<'a>,
    state: RefCell<State>,
}

struct State {
    connection: Connection,
    pushes: bool,
    patience: Patience,
    /// By their names, as is `histories`.
    indexes: HashMap<String, Index>,
    histories: HashMap<String, History>,
    /// The objects that were asked for, and those that it is known to have or is being sent.
    asked: HashSet<String>,
    settled: HashSet<String>,
    uploads: Option<Crew<Parcel, Result<Transferred>>>,
    usage: SharedUse,
}

enum Connection {
    Untried,
    Open(Link),
    GivenUp,
}

impl<'a> SharedCache<'a> {
    /// `jobs` is how many units could be compiled at once in its place.
    pub(crate) fn new(location: Location, pushes: bool, jobs: usize, context: Context<'a>) -> Self {
        let (indexes, histories, asked, settled, uploads, usage) = Default::default();
        let (connection, patience) = (Connection::Untried, Patience::new(PATIENCE));
        let state =
            State { connection, pushes, patience, indexes, histories, asked, settled, uploads, usage };
        Self { location, jobs, context, state: state.into() }
    }

    /// Reads what it has on each of `keys`, all at once.
    pub(crate) fn look_up<'k>(&self, keys: impl Iterator<Item = &'k CommandKey>) {
        let state = &mut *self.state.borrow_mut();
        let names = keys.map(|key| layout::index(&key.hash)).filter(|name| !state.indexes.contains_key(name));
        let (names, mut read) = (names.collect(), Vec::new());
        self.read(state, names, |name, contents| read.push((name, layout::parse(contents))));
        state.indexes.extend(read);
    }

    /// Those that have not been asked for yet, of a unit that was [looked up](Self::look_up).
    pub(crate) fn offers<'u>(
        &self,
        finder: &mut Finder,
        unit: &'u Unit,
        key: &'u CommandKey,
    ) -> Vec<Offer<'u>> {
        let state = self.state.borrow();
        let index = state.indexes.get(&layout::index(&key.hash));
        let index = index.filter(|_| matches!(state.connection, Connection::Open(_)));
        let offer = |inputs: &Vec<String>| {
            let fingerprint = finder.lasting_fingerprint(inputs, unit, key)?;
            fingerprint.volatile.is_none().then(|| Offer { unit, key, inputs: inputs.clone(), fingerprint })
        };
        let offers = index.into_iter().flat_map(|index| &index.input_lists).filter_map(offer);
        offers.filter(|offer| !state.asked.contains(&offer.name())).collect()
    }

    /// Puts in `cache` those of `offers` that it does have, and returns the command keys that are served.
    pub(crate) fn fetch(&self, cache: &Cache, offers: &[Offer]) -> HashSet<String> {
        let state = &mut *self.state.borrow_mut();
        let by_name: HashMap<_, _> = offers.iter().map(|offer| (offer.name(), offer)).collect();
        state.asked.extend(by_name.keys().cloned());
        let mut kept = Vec::new();
        self.read(state, by_name.keys().cloned().collect(), |name, object| {
            let offer @ Offer { unit, key, inputs, fingerprint } = by_name[&name];
            kept.extend(
                object
                    .and_then(|object| cache.keep(unit, key, inputs, fingerprint, &object).ok())
                    .map(|()| offer),
            );
        });
        for offer @ Offer { key, .. } in &kept {
            let cost = state.indexes.get(&layout::index(&key.hash)).and_then(|index| index.cost);
            cost.filter(|_| cache.cost(key).is_none())
                .into_iter()
                .for_each(|cost| _ = cache.set_cost(key, cost));
            state.settled.insert(offer.name());
        }
        state.usage.fetched += kept.len();
        kept.iter().map(|offer| offer.key.hash.clone()).collect()
    }

    /// What the command took for whoever pushed it last.
    pub(crate) fn cost(&self, key: &CommandKey) -> Option<Cost> {
        self.state.borrow().indexes.get(&layout::index(&key.hash))?.cost
    }

    /// Begins to send an object of `cache`, if this build pushes.
    pub(crate) fn send(&self, cache: &Cache, address: &ObjectAddress) {
        let state = &mut *self.state.borrow_mut();
        if !state.pushes || !state.settled.insert(layout::object(&address.command, &address.fingerprint)) {
            return;
        }
        if let Some(link) = self.link(state).filter(|_| state.pushes) {
            let local = cache.entries.clone();
            let start = || Crew::new(upload::THREADS, move |parcel: Parcel| parcel.send(&local, &link));
            state.uploads.get_or_insert_with(start).add(address.clone().into());
        }
    }

    /// Reads, all at once, what [`explain`](Self::explain) needs for `units`.
    pub(crate) fn read_histories<'u>(&self, cache: &Cache, units: impl Iterator<Item = &'u Unit>) {
        let state = &mut *self.state.borrow_mut();
        let names = units.map(|unit| layout::history(&cache.file_key(unit)));
        let (names, mut read) =
            (names.filter(|name| !state.histories.contains_key(name)).collect(), Vec::new());
        self.read(state, names, |name, contents| read.push((name, layout::parse(contents))));
        state.histories.extend(read);
    }

    /// Whether every question so far has had its answer.
    pub(crate) fn has_answered(&self) -> bool {
        matches!(self.state.borrow().connection, Connection::Open(_))
    }

    /// As [`Cache::explain`].
    pub(crate) fn explain(&self, cache: &Cache, unit: &Unit, key: &CommandKey) -> Option<String> {
        let state = self.state.borrow();
        if let Some(record) =
            state.indexes.get(&layout::index(&key.hash)).and_then(|index| index.record.as_ref())
        {
            return Some(cache.changed_input(unit, key, record));
        }
        let history = state.histories.get(&layout::history(&cache.file_key(unit)))?;
        match history.iter().any(|(command, _)| *command == key.hash) {
            true => Some("its index was pruned or damaged".into()),
            false => changed_command(key, history.iter().map(|(_, ingredients)| ingredients.clone())),
        }
    }

    /// Waits for what is being sent.
    pub(crate) fn close(self) -> SharedUse {
        let state = &mut *self.state.borrow_mut();
        if let Some(mut uploads) = state.uploads.take() {
            let State { patience, usage, .. } = state;
            let count = |moved: Transferred| usage.pushed += moved.objects;
            if let Err(error) =
                patience.wait(&mut uploads, SLOWEST_UPLOAD_BYTES_PER_SECOND, self.context.cancel, count)
            {
                self.tell(
                    state,
                    "did not get every object",
                    error.with_fix("`gpurig cache push` sends the rest"),
                );
            }
        }
        let meter = &state.patience.meter;
        let [received, sent] = [&meter.received, &meter.sent].map(|count| ByteSize(count.load(Relaxed)));
        SharedUse { received, sent, ..state.usage.clone() }
    }

    fn read(
        &self,
        state: &mut State,
        names: BTreeSet<String>,
        mut take: impl FnMut(String, Option<Vec<u8>>),
    ) {
        let Some(link) = (!names.is_empty()).then(|| self.link(state)).flatten() else { return };
        let mut crew = Crew::new(names.len().min(READERS), move |name: String| {
            link.get(&name).map(|contents| (name, contents))
        });
        names.into_iter().for_each(|name| crew.add(name));
        let slowest = COMPILED_BYTES_PER_SECOND * self.jobs as f64;
        let take = |(name, contents)| take(name, contents);
        if let Err(error) = state.patience.wait(&mut crew, slowest, self.context.cancel, take) {
            self.give_up(state, error);
        }
    }

    fn link(&self, state: &mut State) -> Option<Link> {
        if let Connection::Untried = state.connection {
            // What leads to the store is no input of the build's, so its reading must not be noted.
            let mut env = Environment::empty(self.context.env.dir());
            self.context.env.vars().for_each(|(name, value)| _ = env.set(name, value));
            match Link::open_within(
                &mut state.patience,
                self.location.clone(),
                state.pushes,
                env,
                self.context.cancel,
            ) {
                Ok((link, refusal)) => {
                    (state.connection, state.pushes) =
                        (Connection::Open(link), state.pushes && refusal.is_none());
                    refusal.into_iter().for_each(|error| self.tell(state, "is only read", error));
                }
                Err(error) => self.give_up(state, error),
            }
        }
        if let Connection::Open(link) = &state.connection { Some(link.clone()) } else { None }
    }

    fn give_up(&self, state: &mut State, error: Error) {
        (state.connection, state.uploads) = (Connection::GivenUp, None);
        self.tell(state, "is left out", error);
    }

    fn tell(&self, state: &mut State, outcome: &str, error: Error) {
        if self.context.cancel.check().is_ok() {
            let fix = error.fix().map(|fix| format!("; {fix}")).unwrap_or_default();
            self.context.notice(format!("the shared cache {} {outcome}: {error}{fix}", self.location));
        }
        state.usage.failure = Some(self.context.env.redact(&error.to_string()));
    }
}
