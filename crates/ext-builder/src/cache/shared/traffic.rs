//! Transfers side by side, and how long they are waited for.
//!
//! They run on threads that nobody joins, since a read from a dead server or mount cannot be interrupted.

use std::io::Read;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gpurig_host::{CancelToken, Error, ErrorKind, Result};

const POLL: Duration = Duration::from_millis(50);
/// The seconds that an answer earns, however short it is.
const ANSWER_WORTH: f64 = 0.02;
/// The seconds that a second of other work earns.
const PAUSE_WORTH: f64 = 0.05;

/// What has passed to and from a store.
#[derive(Debug, Default)]
pub(super) struct Meter {
    pub(super) received: AtomicU64,
    pub(super) sent: AtomicU64,
    pub(super) answers: AtomicU64,
    /// How many threads are packing or unpacking, which is no fault of the store's.
    busy: AtomicU64,
}

impl Meter {
    pub(super) fn excusing<T>(&self, work: impl FnOnce() -> T) -> T {
        self.busy.fetch_add(1, Relaxed);
        let value = work();
        self.busy.fetch_sub(1, Relaxed);
        value
    }

    fn worth(&self, bytes_per_second: f64) -> f64 {
        let bytes = self.received.load(Relaxed) + self.sent.load(Relaxed);
        bytes as f64 / bytes_per_second + self.answers.load(Relaxed) as f64 * ANSWER_WORTH
    }
}

/// Adds what is read to a count.
pub(super) struct Counted<'a, R>(pub(super) R, pub(super) &'a AtomicU64);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        // A mount fills the whole buffer before it returns, and would show no progress meanwhile.
        let most = buffer.len().min(1 << 18);
        self.0.read(&mut buffer[..most]).inspect(|&count| _ = self.1.fetch_add(count as u64, Relaxed))
    }
}

/// Threads that each take the next job. Once it is dropped, they take no more.
pub(super) struct Crew<J, T> {
    jobs: Sender<J>,
    results: Receiver<T>,
    unanswered: usize,
}

impl<J: Send + 'static, T: Send + 'static> Crew<J, T> {
    pub(super) fn new(threads: usize, work: impl Fn(J) -> T + Send + Sync + 'static) -> Self {
        let ((jobs, queue), (done, results)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::new((Mutex::new(queue), work));
        for _ in 0..threads {
            let (shared, done) = (shared.clone(), done.clone());
            // Fewer threads will do, and none shows as a store that does not answer.
            let _ = std::thread::Builder::new().spawn(move || {
                let (queue, work) = &*shared;
                let next = || queue.lock().ok()?.recv().ok();
                while next().is_some_and(|job| done.send(work(job)).is_ok()) {}
            });
        }
        Self { jobs, results, unanswered: 0 }
    }

    pub(super) fn add(&mut self, job: J) {
        self.unanswered += 1;
        let _ = self.jobs.send(job);
    }
}

/// The seconds that a store may still keep us waiting. Waiting spends them, and whatever it delivers earns them back.
/// One rule thus ends the wait for a store that hangs, and for one that is slower than it is worth.
pub(super) struct Patience {
    pub(super) meter: Arc<Meter>,
    most: f64,
    left: f64,
    last_wait: Instant,
}

impl Patience {
    pub(super) fn new(most: Duration) -> Self {
        Self {
            meter: Arc::default(),
            most: most.as_secs_f64(),
            left: most.as_secs_f64(),
            last_wait: Instant::now(),
        }
    }

    /// Hands `take` each result of `crew`, for as long as the store moves `bytes_per_second`.
    pub(super) fn wait<J, T>(
        &mut self,
        crew: &mut Crew<J, Result<T>>,
        bytes_per_second: f64,
        cancel: &CancelToken,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let mut counted = self.meter.worth(bytes_per_second);
        while crew.unanswered > 0 {
            cancel.check()?;
            let (pause, began) = (self.last_wait.elapsed().as_secs_f64(), Instant::now());
            let result = crew.results.recv_timeout(POLL);
            // More than that is this process being stopped, or kept from a core.
            let waited = began.elapsed().min(2 * POLL).as_secs_f64();
            let spent = if self.meter.busy.load(Relaxed) > 0 { 0.0 } else { waited };
            let before = std::mem::replace(&mut counted, self.meter.worth(bytes_per_second));
            self.left = (self.left + pause * PAUSE_WORTH + counted - before - spent).min(self.most);
            self.last_wait = Instant::now();
            match result {
                Ok(result) => {
                    crew.unanswered -= 1;
                    take(result?);
                }
                Err(RecvTimeoutError::Timeout) if self.left > 0.0 => {}
                Err(_) => return Err(too_slow()),
            }
            if self.left <= 0.0 && crew.unanswered > 0 {
                return Err(too_slow());
            }
        }
        Ok(())
    }
}

pub(super) fn too_slow() -> Error {
    Error::new(ErrorKind::Download, "it does not answer, or too slowly")
}
