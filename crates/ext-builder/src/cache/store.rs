//! The cache's files. Each starts with the hash of the rest, so a damaged one reads as absent.
//!
//! ```text
//! objects-v1/<command key>/<hash>.inputs       the files that one compile read
//! objects-v1/<command key>/<fingerprint>.o     the object for one state of those files
//! objects-v1/<command key>/last.record         what the last compile was made of, to explain a miss
//! costs-v1/<command key>                       the time and memory that it took
//! files-v1/<source file's key>.<command key>   nothing: its name leads from a file to its commands
//! ```
//!
//! Files are only ever replaced whole, so builds can share the folder without locks.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gpurig_host::{Result, fs};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::explain::Record;
use crate::unit::Cost;

pub(super) const OBJECTS: &str = "objects-v1";
pub(super) const COSTS: &str = "costs-v1";
pub(super) const FILES: &str = "files-v1";

pub(super) struct Store {
    pub(super) dir: PathBuf,
    /// The sorted names in `files-v1`, which is too large to list for each unit.
    files: OnceLock<Vec<String>>,
}

impl Store {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), files: OnceLock::new() }
    }

    pub(super) fn input_lists(&self, command: &str) -> impl Iterator<Item = Vec<String>> {
        let lists = fs::list(&self.objects(command))
            .into_iter()
            .filter(|path| path.extension().is_some_and(|end| end == "inputs"));
        lists.filter_map(|path| serde_json::from_slice(&read_sealed(&path)?).ok())
    }

    pub(super) fn object(&self, command: &str, fingerprint: &str) -> Option<Vec<u8>> {
        let path = self.objects(command).join(format!("{fingerprint}.o"));
        let object = read_sealed(&path)?;
        mark_used(&path);
        Some(object)
    }

    pub(super) fn add_object(
        &self,
        command: &str,
        inputs: &[String],
        fingerprint: &str,
        object: &[u8],
    ) -> Result<()> {
        write_sealed(&self.objects(command).join(format!("{fingerprint}.o")), object)?;
        let list = serde_json::json!(inputs).to_string();
        write_sealed(
            &self.objects(command).join(format!("{}.inputs", blake3::hash(list.as_bytes()))),
            list.as_bytes(),
        )
    }

    pub(super) fn cost(&self, command: &str) -> Option<Cost> {
        serde_json::from_slice(&read_sealed(&self.costs(command))?).ok()
    }

    pub(super) fn set_cost(&self, command: &str, cost: Cost) -> Result<()> {
        write_sealed(&self.costs(command), serde_json::json!(cost).to_string().as_bytes())
    }

    pub(super) fn record(&self, command: &str) -> Option<Record> {
        serde_json::from_slice(&read_sealed(&self.objects(command).join("last.record"))?).ok()
    }

    pub(super) fn set_record(&self, file: &str, command: &str, record: &Record) -> Result<()> {
        write_sealed(
            &self.objects(command).join("last.record"),
            serde_json::json!(record).to_string().as_bytes(),
        )?;
        write_sealed(&self.dir.join(FILES).join(format!("{file}.{command}")), b"")
    }

    pub(super) fn commands_of(&self, file: &str) -> Vec<String> {
        let names = self
            .files
            .get_or_init(|| fs::list(&self.dir.join(FILES)).iter().map(|path| fs::name(path)).collect());
        let from_first = names[names.partition_point(|name| name.as_str() < file)..].iter();
        from_first.map_while(|name| Some(name.strip_prefix(file)?.strip_prefix('.')?.to_owned())).collect()
    }

    fn objects(&self, command: &str) -> PathBuf {
        self.dir.join(OBJECTS).join(command)
    }

    fn costs(&self, command: &str) -> PathBuf {
        self.dir.join(COSTS).join(command)
    }
}

/// Pruning goes by the last use. Unlike a chosen time, the present may be set by anyone who can write the file.
pub(super) fn mark_used(path: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
}

/// Tried twice, since pruning may remove the folder between its making and the file's.
pub(super) fn write_sealed(path: &Path, contents: &[u8]) -> Result<()> {
    let sealed = [blake3::hash(contents).as_bytes(), contents].concat();
    fs::write(path, &sealed).or_else(|_| fs::write(path, &sealed))
}

pub(super) fn read_sealed(path: &Path) -> Option<Vec<u8>> {
    unseal(&std::fs::read(path).ok()?).map(Vec::from)
}

pub(super) fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (seal, contents) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
    (blake3::hash(contents) == *seal).then_some(contents)
}
