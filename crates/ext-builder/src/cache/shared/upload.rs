//! Sending the local cache's objects to a shared one.

use std::time::Duration;

use gpurig_host::{ByteSize, CancelToken, Context, Environment, Result};

use super::layout::{self, History, Index};
use super::link::Link;
use super::location::Location;
use super::traffic::{Crew, Patience};
use crate::cache::entries::Entries;
use crate::cache::store::FolderStore;
use crate::cache::{ObjectAddress, Transferred};

pub(super) const THREADS: usize = 8;
/// Sending is all that `cache push` is for, so it bears much more than a build does.
const PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: f64 = 10e3;

/// Objects of one command, to be sent.
pub(super) struct Parcel {
    command: String,
    file: String,
    fingerprints: Vec<String>,
    input_lists: Vec<Vec<String>>,
}

impl From<ObjectAddress> for Parcel {
    fn from(ObjectAddress { command, inputs, fingerprint, file }: ObjectAddress) -> Self {
        Self { command, file, fingerprints: vec![fingerprint], input_lists: vec![inputs] }
    }
}

impl Parcel {
    /// Objects go first, so that a push which is cut short leaves nothing that points at a gap.
    pub(super) fn send(self, local: &Entries, link: &Link) -> Result<Transferred> {
        let Self { command, file, fingerprints, input_lists } = self;
        let mut moved = Transferred::default();
        let Some(record) = local.record(&command).filter(|record| record.is_worth_sharing()) else {
            return Ok(moved);
        };
        for fingerprint in fingerprints {
            let name = layout::object(&command, &fingerprint);
            // Only reading it shows that it is whole.
            if link.get(&name)?.is_some() {
                moved.already_there += 1;
            } else if let Some(object) = local.peek(&command, &fingerprint) {
                link.put(&name, &object)?;
                (moved.objects, moved.bytes) =
                    (moved.objects + 1, moved.bytes + ByteSize(object.len() as u64));
            }
        }
        if moved.objects + moved.already_there == 0 {
            return Ok(moved);
        }
        let ingredients = record.ingredients.clone();
        link.amend(&layout::index(&command), |index: &mut Index| {
            input_lists.into_iter().for_each(|inputs| layout::remember(&mut index.input_lists, inputs));
            (index.record, index.cost) = (Some(record), local.cost(&command).or(index.cost));
        })?;
        link.amend(&layout::history(&file), |history: &mut History| {
            layout::remember(history, (command, ingredients));
        })?;
        Ok(moved)
    }
}

/// Sends each object of the local cache that the shared one lacks, or has damaged.
///
/// `location` is as [`Options::shared_cache`](crate::Options::shared_cache). Unlike a build, it fails if the store does.
pub fn push(location: Option<&str>, env: &Environment, cancel: &CancelToken) -> Result<Transferred> {
    let location = Location::choose(location, false, env)?.ok_or_else(Location::missing)?;
    let local = Entries::new(FolderStore(Context::new(env, cancel, &drop).cache_dir()?));
    let about = format!("cannot push to {location}");
    send_all(location, local, env.clone(), cancel)
        .map_err(|error| cancel.check().err().unwrap_or(error.about(about)))
}

fn send_all(
    location: Location,
    local: Entries,
    env: Environment,
    cancel: &CancelToken,
) -> Result<Transferred> {
    let mut patience = Patience::new(PATIENCE);
    let (link, refusal) = Link::open_within(&mut patience, location, true, env, cancel)?;
    refusal.map_or(Ok(()), Err)?;
    let commands = local.commands();
    let mut crew = Crew::new(THREADS, move |(command, file): (String, String)| {
        let (fingerprints, input_lists) =
            (local.fingerprints(&command), local.input_lists(&command).collect());
        Parcel { command, file, fingerprints, input_lists }.send(&local, &link)
    });
    commands.into_iter().for_each(|command| crew.add(command));
    let mut all = Transferred::default();
    patience.wait(&mut crew, SLOWEST_BYTES_PER_SECOND, cancel, |moved| {
        (all.objects, all.bytes) = (all.objects + moved.objects, all.bytes + moved.bytes);
        all.already_there += moved.already_there;
    })?;
    Ok(all)
}
