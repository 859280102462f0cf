//! The cache's entries. Each starts with the hash of the rest, so a damaged one reads as absent.
//!
//! ```text
//! objects-v1/<command key>/<hash>.inputs       the files that one compile read
//! objects-v1/<command key>/<fingerprint>.o     the object for one state of those files
//! objects-v1/<command key>/last.record         what the last compile was made of, to explain a miss
//! costs-v1/<command key>                       the time and memory that it took
//! files-v1/<source file's key>.<command key>   nothing: its name leads from a file to its commands
//! ```

use std::collections::BTreeMap;
use std::sync::OnceLock;

use gpurig_host::Result;
use gpurig_host::cache_folder::CacheFolder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::explain::Record;
use super::store::{FolderStore, Store};
use crate::base::unit::Cost;

pub(super) const OBJECTS: &str = CacheFolder::Objects.name();
pub(super) const COSTS: &str = CacheFolder::Costs.name();
pub(super) const FILES: &str = CacheFolder::Files.name();

#[derive(Clone)]
pub(super) struct Entries {
    store: FolderStore,
    /// The sorted names in `files-v1`, which is too large to list for each unit.
    files: OnceLock<Vec<String>>,
}

impl Entries {
    pub(super) fn new(store: FolderStore) -> Self {
        Self { store, files: OnceLock::new() }
    }

    pub(super) fn input_lists(&self, command: &str) -> impl Iterator<Item = Vec<String>> {
        let folder = format!("{OBJECTS}/{command}");
        let lists = self.store.list(&folder).into_iter().filter(|name| name.ends_with(".inputs"));
        lists.filter_map(move |name| self.get_json(&format!("{folder}/{name}")))
    }

    pub(super) fn object(&self, command: &str, fingerprint: &str) -> Option<Vec<u8>> {
        let key = format!("{OBJECTS}/{command}/{fingerprint}.o");
        self.get(&key).inspect(|_| self.store.mark_used(&key))
    }

    /// As [`object`](Self::object), where reading it is no use of it.
    pub(super) fn peek(&self, command: &str, fingerprint: &str) -> Option<Vec<u8>> {
        self.get(&format!("{OBJECTS}/{command}/{fingerprint}.o"))
    }

    /// The fingerprints that it has objects for.
    pub(super) fn fingerprints(&self, command: &str) -> Vec<String> {
        let names = self.store.list(&format!("{OBJECTS}/{command}"));
        names.iter().filter_map(|name| Some(name.strip_suffix(".o")?.into())).collect()
    }

    pub(super) fn remove_object(&self, command: &str, fingerprint: &str) {
        let _ = std::fs::remove_file(self.store.0.join(format!("{OBJECTS}/{command}/{fingerprint}.o")));
    }

    pub(super) fn add_object(
        &self,
        command: &str,
        inputs: &[String],
        fingerprint: &str,
        object: &[u8],
    ) -> Result<()> {
        self.put(&format!("{OBJECTS}/{command}/{fingerprint}.o"), object)?;
        let list = serde_json::json!(inputs).to_string();
        self.put(&format!("{OBJECTS}/{command}/{}.inputs", blake3::hash(list.as_bytes())), list.as_bytes())
    }

    pub(super) fn cost(&self, command: &str) -> Option<Cost> {
        self.get_json(&format!("{COSTS}/{command}"))
    }

    pub(super) fn set_cost(&self, command: &str, cost: Cost) -> Result<()> {
        self.put_json(&format!("{COSTS}/{command}"), &cost)
    }

    pub(super) fn record(&self, command: &str) -> Option<Record> {
        self.get_json(&format!("{OBJECTS}/{command}/last.record"))
    }

    pub(super) fn set_record(&self, file: &str, command: &str, record: &Record) -> Result<()> {
        self.put_json(&format!("{OBJECTS}/{command}/last.record"), record)?;
        self.put(&format!("{FILES}/{file}.{command}"), b"")
    }

    pub(super) fn commands_of(&self, file: &str) -> Vec<String> {
        let names = self.files.get_or_init(|| self.store.list(FILES));
        let from_first = names[names.partition_point(|name| name.as_str() < file)..].iter();
        from_first.map_while(|name| Some(name.strip_prefix(file)?.strip_prefix('.')?.to_owned())).collect()
    }

    /// Every command, with the key of its source file.
    pub(super) fn commands(&self) -> BTreeMap<String, String> {
        let names = self.store.list(FILES);
        let pairs = names.iter().filter_map(|name| name.split_once('.'));
        pairs.map(|(file, command)| (command.into(), file.into())).collect()
    }

    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        unseal(&self.store.get(key).ok()??).map(Vec::from)
    }

    pub(super) fn put(&self, key: &str, contents: &[u8]) -> Result<()> {
        self.store.put(key, &[blake3::hash(contents).as_bytes(), contents].concat())
    }

    pub(super) fn get_json<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(unseal(&self.store.get(key).ok()??)?).ok()
    }

    pub(super) fn put_json(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.put(key, serde_json::json!(value).to_string().as_bytes())
    }
}

pub(super) fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (seal, contents) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
    (blake3::hash(contents) == *seal).then_some(contents)
}
