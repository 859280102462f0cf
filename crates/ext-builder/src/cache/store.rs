//! Where the cache's bytes are kept. A store knows nothing of what they mean.

use std::path::PathBuf;

use gpurig_host::{IoContext, Result, fs};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

/// Keys are relative paths. A value is only ever replaced whole, so builds can share a store without locks.
pub(super) trait Store: Send + Sync {
    /// `None` if it is absent.
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;

    fn put(&self, key: &str, value: &[u8]) -> Result<()>;
}

/// One file for each key.
#[derive(Clone)]
pub(super) struct FolderStore(pub(super) PathBuf);

impl Store for FolderStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match std::fs::read(self.0.join(key)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some).cannot("read", &self.0.join(key)),
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let write = || fs::write(&self.0.join(key), value);
        // Pruning may remove the folder between its making and the file's.
        write().or_else(|_| write())
    }
}

impl FolderStore {
    /// The sorted names of the keys directly under `folder`.
    pub(super) fn list(&self, folder: &str) -> Vec<String> {
        fs::list(&self.0.join(folder)).iter().map(|path| fs::name(path)).collect()
    }

    /// Pruning goes by the last use. Unlike a chosen time, the present may be set by anyone who can write the file.
    pub(super) fn mark_used(&self, key: &str) {
        let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        let _ = rustix::fs::utimensat(CWD, self.0.join(key), &times, AtFlags::empty());
    }
}
