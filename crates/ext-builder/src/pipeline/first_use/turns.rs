//! How the jobs of one user on one machine take turns: one compiles each kernel, and all together fit the machine.
//!
//! The locks are on files, in the temporary folder if that will do, and end with their process. Where locks do not work, a kernel may
//! be compiled twice, which does no harm.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{Context, IoContext, Result, fs};

const POLL: Duration = Duration::from_millis(100);

pub(super) struct Turns(PathBuf);

/// It is held until it is dropped.
pub(super) struct Lock(File);

impl Turns {
    /// `cache` may be on a shared file system.
    pub(super) fn new(cache: &Path) -> Result<Self> {
        let folder = cache.join(CacheFolder::Locks.name()).join(gpurig_host::host_name());
        fs::create_dir(&folder).map(|()| Self(folder))
    }

    /// `None` if another process has it.
    pub(super) fn try_take(&self, name: &str) -> Result<Option<Lock>> {
        let path = self.0.join(name);
        let file =
            File::options().create(true).truncate(false).write(true).open(&path).cannot("write", &path)?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        file.set_len(0).cannot("write", &path).map(|()| Some(Lock(file)))
    }

    /// Calls `on_wait` with the time to expect, once the holder has told that.
    pub(super) fn take(&self, name: &str, context: &Context, on_wait: impl FnOnce(Duration)) -> Result<Lock> {
        let mut on_wait = Some(on_wait);
        loop {
            if let Some(lock) = self.try_take(name)? {
                return Ok(lock);
            }
            let end = std::fs::read_to_string(self.0.join(name)).ok().and_then(|text| text.parse().ok());
            if let Some((end, tell)) = end.and_then(|end| Some((end, on_wait.take()?))) {
                tell(Duration::from_secs(end).saturating_sub(now()));
            }
            context.cancel.check()?;
            std::thread::sleep(POLL);
        }
    }

    /// At least one and at most `wanted` of the places for a compile, of which the machine has `count`.
    pub(super) fn take_slots(&self, wanted: usize, count: usize, context: &Context) -> Result<Vec<Lock>> {
        let mut notice = Some("waiting for other kernels to be compiled, which leave no core or memory");
        loop {
            let free = (0..count).filter_map(|slot| self.try_take(&format!("slot-{slot}")).transpose());
            let slots = free.take(wanted).collect::<Result<Vec<_>>>()?;
            if !slots.is_empty() {
                return Ok(slots);
            }
            notice.take().into_iter().for_each(|notice| context.notice(notice));
            context.cancel.check()?;
            std::thread::sleep(POLL);
        }
    }
}

impl Lock {
    /// Tells those who wait for it.
    pub(super) fn expect_to_hold(&self, time: Duration) {
        let _ = self.0.write_all_at((now() + time).as_secs().to_string().as_bytes(), 0);
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
