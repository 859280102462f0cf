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
use rustix::thread::{CpuSet, sched_getaffinity};

const POLL: Duration = Duration::from_millis(100);

pub(super) struct Turns(PathBuf);

/// It is held until it is dropped.
pub(super) struct Lock(File);

/// What one process may compile with.
pub(super) struct Space {
    /// Ranks that are bound to cores of their own need not wait for each other.
    cores: Vec<usize>,
    jobs: usize,
    shares_of_memory: usize,
}

impl Space {
    pub(super) fn here(jobs: usize, shares_of_memory: usize) -> Self {
        let own = |set: CpuSet| (0..CpuSet::MAX_CPU).filter(|core| set.is_set(*core)).collect();
        let cores = sched_getaffinity(None).map_or_else(|_| vec![0], own);
        Self { cores, jobs, shares_of_memory: shares_of_memory.max(1) }
    }
}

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

    /// At least one and at most `wanted` of the places for a compile in `space`. Each is a core and a share of the memory.
    pub(super) fn take_slots(
        &self,
        wanted: usize,
        space: &Space,
        context: &Context,
    ) -> Result<Vec<[Lock; 2]>> {
        // Only the head of the queue takes any, or a job that asks again at once would always beat one that polls.
        let (queue, mut head) = (format!("next-{}", space.cores[0]), None);
        let mut polls = 0;
        loop {
            if head.is_none() {
                head = self.try_take(&queue)?;
            }
            let slots = if head.is_some() { self.free_slots(wanted, space)? } else { Vec::new() };
            if !slots.is_empty() {
                return Ok(slots);
            }
            // Not at first, since the head may only be passing through.
            if polls == 1 {
                context.notice("waiting for other kernels to be compiled, which leave no core or memory");
            }
            context.cancel.check()?;
            std::thread::sleep(POLL);
            polls += 1;
        }
    }

    fn free_slots(&self, wanted: usize, space: &Space) -> Result<Vec<[Lock; 2]>> {
        let free = |name: String| self.try_take(&name).transpose();
        let turns = (0..space.jobs).zip(space.cores.iter().cycle());
        let cores = turns.map(|(job, core)| format!("core-{core}-{}", job / space.cores.len()));
        let shares = (0..space.shares_of_memory).map(|share| format!("memory-{share}"));
        let both = cores.filter_map(free).zip(shares.filter_map(free)).take(wanted);
        both.map(|(core, share)| Ok([core?, share?])).collect()
    }
}

impl Lock {
    /// Tells those who wait for it.
    pub(super) fn expect_to_hold(&self, time: Duration) {
        let _ = self.0.write_all_at((now() + time).as_secs().to_string().as_bytes(), 0);
    }
}

impl Drop for Lock {
    /// Closing is not enough while another thread's new child still has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use gpurig_host::{CancelToken, Environment};

    use super::*;

    #[test]
    fn processes_share_the_cores_that_they_have_in_common_and_all_memory() {
        let (dir, env, cancel) =
            (tempfile::tempdir().unwrap(), Environment::empty("/"), CancelToken::default());
        // So that it ends where it would wait.
        cancel.cancel();
        let (turns, context) = (Turns::new(dir.path()).unwrap(), Context::new(&env, &cancel, &drop));
        let take = |cores: &[usize], jobs| {
            let space = Space { cores: cores.into(), jobs, shares_of_memory: 5 };
            turns.take_slots(9, &space, &context).unwrap_or_default()
        };
        let held = [
            take(&[0], 1),
            take(&[0], 1),
            take(&[1], 2),
            take(&[0, 1, 2], 3),
            take(&[3, 4], 2),
            take(&[5], 1),
        ];
        assert_eq!(held.each_ref().map(Vec::len), [1, 0, 2, 1, 1, 0]);
    }

    #[test]
    fn a_process_that_waits_for_cores_is_not_overtaken() {
        let (dir, env) = (tempfile::tempdir().unwrap(), Environment::empty("/"));
        let (patient, cancelled) = (CancelToken::default(), CancelToken::default());
        cancelled.cancel();
        let (turns, space) =
            (Turns::new(dir.path()).unwrap(), Space { cores: vec![0, 1], jobs: 2, shares_of_memory: 2 });
        let at_once = || turns.take_slots(2, &space, &Context::new(&env, &cancelled, &drop));
        let (first, (tell, told)) = (at_once().unwrap(), std::sync::mpsc::channel());
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                turns.take_slots(2, &space, &Context::new(&env, &patient, &|_| tell.send(()).unwrap()))
            });
            told.recv().unwrap();
            drop(first);
            assert!(at_once().is_err());
            assert!(waiter.join().unwrap().is_ok());
        });
    }
}
