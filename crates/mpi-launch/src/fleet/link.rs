//! The connection to one host's agent.

use std::collections::HashMap;
use std::fs::File;
use std::io::{PipeReader, PipeWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use gpurig_host::{ByteSize, CancelToken, Child, IoContext, shell, text};

use super::wire::{self, Order, Reply};
use super::{AGENT, News};
use crate::remote::Remote;
use crate::{Error, ErrorKind, Result};

/// It may have to receive the program.
const START_DEADLINE: Duration = Duration::from_secs(180);
/// An agent speaks every second.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(3);
const TIME_TO_END: Duration = Duration::from_secs(5);

/// The program that the agents are.
pub(super) struct Worker {
    path: PathBuf,
    script: String,
}

impl Worker {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let file = std::fs::metadata(path).cannot("read", path)?;
        let (size, ask) = (file.len().to_string(), wire::line(&Reply::SendProgram));
        // With the owner, no stranger's file at the same path is taken for ours.
        let identity = format!("{size} {} {}", file.mtime(), file.uid());
        let args = shell::join([&*path.to_string_lossy(), &identity, &size, AGENT, &ask]);
        // The shell reads the whole block before it runs any, so what follows is left to the agent.
        Ok(Self {
            path: path.into(),
            script: format!("set -- {args}\n{{ echo\n{}exit 1\n}}\n", include_str!("start.sh")),
        })
    }
}

/// Where a job's news go, and the place that it has there.
type Listener = (Sender<(usize, News)>, usize);

struct Shared {
    input: Mutex<Option<PipeWriter>>,
    listeners: Mutex<HashMap<u64, Listener>>,
    heard: Mutex<Instant>,
    loss: OnceLock<String>,
}

pub(super) struct Link {
    shared: Arc<Shared>,
    jobs: AtomicU64,
    child: Mutex<Child>,
    watched: Mutex<Watched>,
}

/// The time through which we have asked for a loss without a break.
struct Watched {
    since: Instant,
    last: Instant,
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub(super) fn open(host: &str, worker: &Worker, remote: &Remote) -> Result<Self> {
        let (name, scratch) = (Path::new(host), remote.scratch());
        let pipe = || std::io::pipe().cannot("talk to", name);
        let ((orders, mut input), (replies, output)) = (pipe()?, pipe()?);
        let (errors, errors_path) =
            tempfile::NamedTempFile::new_in(scratch).cannot("write in", scratch)?.into_parts();
        input.write_all(worker.script.as_bytes()).cannot("talk to", name)?;
        let child = remote.shell(host)?.input(orders).spawn_with(output, errors)?;
        let shared = Arc::new(Shared {
            input: Mutex::new(Some(input)),
            listeners: Mutex::default(),
            heard: Mutex::new(Instant::now()),
            loss: OnceLock::new(),
        });
        let ((greet, greeting), own, program) = (mpsc::channel(), shared.clone(), worker.path.clone());
        let listen = move || {
            own.listen(replies, &program, &greet);
            let said = text::tail(&text::read(&errors_path, ByteSize::mib(1)).unwrap_or_default(), 1);
            own.loss.get_or_init(|| if said.is_empty() { "its connection closed".into() } else { said });
        };
        std::thread::Builder::new().spawn(listen).cannot("listen to", name)?;
        let began = Instant::now();
        while greeting.recv_timeout(Duration::from_millis(50)).is_err() {
            remote.context.cancel.check()?;
            let late =
                (began.elapsed() > START_DEADLINE).then(|| "our program did not start there in time".into());
            if let Some(cause) = shared.loss.get().cloned().or(late) {
                return Err(Error::new(ErrorKind::Program, cause));
            }
        }
        Ok(Self {
            shared,
            jobs: AtomicU64::new(0),
            child: Mutex::new(child),
            watched: Mutex::new(Watched { since: began, last: began }),
        })
    }

    /// The number for a new job, whose news go to `listener`.
    pub(super) fn enrol(&self, listener: Listener) -> u64 {
        let job = self.jobs.fetch_add(1, Ordering::Relaxed);
        locked(&self.shared.listeners).insert(job, listener);
        job
    }

    /// A failure shows as a [`loss`](Self::loss).
    pub(super) fn send(&self, order: &Order) {
        if let (None, Some(input)) = (self.loss(), &mut *locked(&self.shared.input)) {
            let _ = wire::write(input, order);
        }
    }

    pub(super) fn loss(&self) -> Option<String> {
        let mut watched = locked(&self.watched);
        // After a pause of ours, such as Ctrl-Z, its words may still wait in the pipe.
        if watched.last.elapsed() > TIME_TO_CATCH_UP {
            watched.since = Instant::now();
        }
        watched.last = Instant::now();
        if locked(&self.shared.heard).elapsed() > LONGEST_SILENCE
            && watched.since.elapsed() > TIME_TO_CATCH_UP
        {
            self.shared.loss.get_or_init(|| format!("it gave no answer for {} s", LONGEST_SILENCE.as_secs()));
        }
        self.shared.loss.get().cloned()
    }

    /// The agent then ends its jobs and itself.
    pub(super) fn close(&self) {
        locked(&self.shared.input).take();
    }

    /// Left to end by itself, a Slurm step counts as completed.
    pub(super) fn await_end(&self, closed: Instant) {
        let mut child = locked(&self.child);
        let _ = child.wait(TIME_TO_END.saturating_sub(closed.elapsed()), &CancelToken::default());
        child.kill();
    }
}

impl Shared {
    fn listen(&self, replies: PipeReader, program: &Path, greet: &Sender<()>) {
        for reply in wire::read(replies) {
            *locked(&self.heard) = Instant::now();
            match reply {
                Reply::SendProgram => {
                    let sent = locked(&self.input)
                        .as_mut()
                        .map(|input| std::io::copy(&mut File::open(program)?, input));
                    if !matches!(sent, Some(Ok(_))) {
                        locked(&self.input).take();
                    }
                }
                Reply::Beat => drop(greet.send(())),
                Reply::Of(job, news) => {
                    let (mut listeners, is_last) = (locked(&self.listeners), matches!(news, News::Ended(_)));
                    if let Some((listener, place)) = listeners.get(&job) {
                        let _ = listener.send((*place, news));
                    }
                    listeners.retain(|own, _| *own != job || !is_last);
                }
            }
        }
    }
}
