//! Finished wheels, each with the verdict of its verification.
//!
//! ```text
//! wheels-v1/<kind>.entry   what the last wheel of that kind was made from, and what was proved
//! wheels-v1/<kind>.wheel   that wheel
//! ```
//!
//! A new wheel replaces the last of its kind, so the folder does not grow with each edit.

use std::path::Path;

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{IoContext, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::entries::Entries;
use super::store::{FolderStore, Store};
use super::watch::Watched;

pub(super) const WHEELS: &str = CacheFolder::Wheels.name();

#[derive(Serialize, Deserialize)]
struct Entry<T> {
    key: String,
    watched: Watched,
    /// Another build may have replaced one of the two files.
    wheel_hash: String,
    finished: T,
}

/// The place of one kind of wheel. What is kept beside the wheel, `T`, is up to the caller.
pub(crate) struct WheelCache {
    entries: Entries,
    wheels: FolderStore,
    entry: String,
    wheel: String,
    key: String,
}

impl WheelCache {
    /// `key` is a hash of what the build and its verdict depend on, besides its inputs and the files that it watches.
    pub(crate) fn new(cache: &Path, kind: &str, key: String) -> Self {
        let [entry, wheel] = ["entry", "wheel"].map(|ending| format!("{WHEELS}/{kind}.{ending}"));
        Self {
            entries: Entries::new(FolderStore(cache.into())),
            wheels: FolderStore(cache.into()),
            entry,
            wheel,
            key,
        }
    }

    /// The wheel, if a build would make the same again.
    pub(crate) fn take<T: DeserializeOwned>(&self) -> Option<(Vec<u8>, T)> {
        let entry: Entry<T> = self.entries.get_json(&self.entry)?;
        if entry.key != self.key {
            tracing::debug!("the last wheel was for another request, machine or set of variables");
            return None;
        } else if !entry.watched.is_unchanged() {
            tracing::debug!("a file that the last wheel's build read has changed");
            return None;
        }
        let wheel = self.wheels.get(&self.wheel).ok()??;
        self.wheels.mark_used(&self.wheel);
        (blake3::hash(&wheel).to_string() == entry.wheel_hash).then_some((wheel, entry.finished))
    }

    pub(crate) fn put(&self, wheel: &Path, finished: impl Serialize, watched: Watched) -> Result<()> {
        let bytes = std::fs::read(wheel).cannot("read", wheel)?;
        let entry =
            Entry { key: self.key.clone(), watched, wheel_hash: blake3::hash(&bytes).to_string(), finished };
        self.wheels.put(&self.wheel, &bytes)?;
        self.entries.put_json(&self.entry, &entry)
    }
}
