//! Running shell scripts on the hosts: here, through Slurm, or over one reused ssh connection each.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use gpurig_host::{CancelToken, Command, Context, IoContext, fs, shell, text};
use gpurig_slurm::{Allocation, Gpus, fold_hosts};

use crate::hosts::is_this_host;
use crate::launcher::Kind;
use crate::setup::Setup;
use crate::{Environment, Error, Result};

/// Linux takes no argument of more than 128 KiB.
pub(crate) const LONGEST_ARGUMENT: usize = 100_000;
/// A connection that we were killed too hard to close ends after its idle time.
const SSH_OPTIONS: [&str; 5] =
    ["-oControlMaster=auto", "-oControlPersist=30", "-oConnectTimeout=10", "-oServerAliveInterval=10", "-x"];
/// A socket's path has at most 107 bytes, of which ssh and our folder take 75.
const LONGEST_SCRATCH_PARENT: usize = 30;

pub(crate) struct Remote<'a> {
    pub(crate) context: Context<'a>,
    port: Option<String>,
    fan_out: usize,
    pub(crate) allocation: Option<Allocation>,
    connected: Mutex<BTreeSet<String>>,
    scratch: tempfile::TempDir,
}

impl<'a> Remote<'a> {
    /// It uses the current Slurm job, if there is one.
    pub(crate) fn new(
        port: Option<NonZeroU16>,
        fan_out: NonZeroUsize,
        context: &Context<'a>,
    ) -> Result<Self> {
        // Launchers split their ssh command at spaces and colons, and ssh expands a percent sign.
        let is_plain = |dir: &String| {
            dir.len() <= LONGEST_SCRATCH_PARENT
                && dir.starts_with('/')
                && dir.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
                && Path::new(dir).is_dir()
        };
        let parent = context.env.get("TMPDIR").filter(is_plain).unwrap_or("/tmp".into());
        let scratch = tempfile::Builder::new()
            .prefix("mpi-launch")
            .tempdir_in(&parent)
            .cannot("write in", parent.as_ref())?;
        Ok(Self {
            context: *context,
            port: port.map(|port| port.to_string()),
            fan_out: fan_out.get(),
            allocation: current_job(context.env)?,
            connected: Mutex::default(),
            scratch,
        })
    }

    /// For srun outside a job, it waits for one.
    pub(crate) fn open(setup: &Setup, context: &Context<'a>) -> Result<Self> {
        let mut remote = Self::new(setup.request.port(), setup.request.fan_out, context)?;
        if remote.allocation.is_none() && setup.launcher.kind == Kind::Srun {
            let (names, file) = (setup.hosts.iter().map(|host| &host.name), remote.scratch().join("nodes"));
            let mut list = fold_hosts(names.clone());
            if list.len() > LONGEST_ARGUMENT {
                fs::write(&file, names.map(|name| format!("{name}\n")).collect::<String>())?;
                list = file.display().to_string();
            }
            let nodes = [format!("--nodelist={list}"), format!("--nodes={}", setup.hosts.len())];
            let flags = [
                &["--job-name=mpi-launch".into(), "--exclusive".into(), "--no-kill".into()],
                &nodes[..],
                &setup.request.slurm_flags,
            ]
            .concat();
            context.step(format!("Waiting for Slurm: salloc {}", shell::join(&flags)));
            remote.allocation = Some(Allocation::request(&flags, context)?);
        }
        Ok(remote)
    }

    /// The GPUs of the Slurm job, if there is one.
    pub(crate) fn granted(&self) -> Option<&Gpus> {
        self.allocation.as_ref().map(|job| job.gpus(self.context.env))
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// With these, any ssh uses our connection if there is one.
    pub(crate) fn sharing_options(&self) -> [String; 2] {
        [format!("-oControlPath={}/%C", self.scratch().display()), "-oBatchMode=yes".into()]
    }

    /// The arguments of an ssh to `host`, up to its name.
    pub(crate) fn ssh_options(&self, host: &str) -> Vec<String> {
        if let Ok(mut connected) = self.connected.lock() {
            connected.insert(host.into());
        }
        let port = self.port.iter().flat_map(|port| ["-p".into(), port.clone()]);
        port.chain(self.sharing_options()).chain(SSH_OPTIONS.map(String::from)).collect()
    }

    pub(crate) fn run(&self, host: &str, script: &str, args: &[String], limit: Duration) -> Result<Answer> {
        self.context.cancel.check()?;
        Ok(Answer(self.command(host, script, args)?.output(limit, self.context.cancel)?.stdout))
    }

    /// As [`run`](Self::run), whatever has been cancelled.
    pub(crate) fn run_regardless(&self, host: &str, script: &str, limit: Duration) -> Result<Answer> {
        Ok(Answer(self.command(host, script, &[])?.output(limit, &CancelToken::default())?.stdout))
    }

    /// What runs `script` with `args` on `host`. It travels as input, since the login shell may be of any kind.
    pub(crate) fn command(&self, host: &str, script: &str, args: &[String]) -> Result<Command> {
        let mut input = tempfile::tempfile_in(self.scratch()).cannot("write in", self.scratch())?;
        // A start-up file may have printed half a line.
        writeln!(input, "set -- {}\n{{ echo\n{script}\n}} < /dev/null; exit 0", shell::join(args))
            .and_then(|()| input.rewind())
            .cannot("write in", self.scratch())?;
        Ok(self.shell(host)?.input(input))
    }

    /// A shell on `host` that reads its commands from its input.
    pub(crate) fn shell(&self, host: &str) -> Result<Command> {
        let env = self.context.env;
        Ok(match self.job_with(host) {
            _ if is_this_host(host) => Command::new("/bin/sh", env),
            // Many clusters allow no ssh to their nodes.
            Some(job) => job.step_on(host, env)?.args(["--chdir=/", "/bin/sh"]),
            None => Command::new("ssh", env).args(self.ssh_options(host)).args(["-T", host, "/bin/sh"]),
        })
    }

    /// Whether a shell there has none of our variables.
    pub(crate) fn is_by_ssh(&self, host: &str) -> bool {
        !is_this_host(host) && self.job_with(host).is_none()
    }

    fn job_with(&self, host: &str) -> Option<&Allocation> {
        self.allocation.as_ref().filter(|job| job.nodes().iter().any(|node| node == host))
    }

    pub(crate) fn each<T: Sync, R: Send>(&self, items: &[T], job: impl Fn(&T) -> R + Sync) -> Vec<R> {
        in_parallel(items, self.fan_out, job)
    }
}

/// The job that `env` belongs to, if steps can be started in it from here.
pub(crate) fn current_job(env: &Environment) -> Result<Option<Allocation>> {
    Ok(Allocation::current(env)?.filter(|_| env.which("srun").is_some()))
}

impl Drop for Remote<'_> {
    fn drop(&mut self) {
        let hosts = Vec::from_iter(self.connected.get_mut().map(std::mem::take).unwrap_or_default());
        let env = self.context.env;
        self.each(&hosts, |host| {
            let close = Command::new("ssh", env).args(self.ssh_options(host)).args(["-O", "exit", host]);
            // It fails where no connection was made.
            let _ = close.output(Duration::from_secs(5), &CancelToken::default());
        });
    }
}

/// What a script printed. Its own lines begin with `@key `, which sets them apart from a login banner.
pub(crate) struct Answer(pub(crate) String);

impl Answer {
    pub(crate) fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.strip_prefix('@')?.split_once(' '))
    }

    pub(crate) fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.lines().filter(move |(own, _)| *own == key).map(|(_, value)| value)
    }
}

/// The last words of `error`, without the host's name, so that equal failures can be folded.
pub(crate) fn last_words(error: &Error, host: &str) -> String {
    let words = text::tail(&error.to_string(), 1);
    let unnamed = |word: &str| {
        if word.trim_end_matches(':') == host { word.replace(host, "HOST") } else { word.into() }
    };
    words.split_whitespace().map(unnamed).collect::<Vec<_>>().join(" ")
}

/// Does `job` for each of `items`, at most `width` at once. The results are in the same order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], width: usize, job: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
        std::iter::from_fn(take).map(|index| (index, job(&items[index]))).collect::<Vec<_>>()
    };
    let mut done: Vec<_> = std::thread::scope(|scope| {
        // A login node may limit threads, and this one then does more of the work.
        let helpers: Vec<_> = (1..width.min(items.len()))
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let own = work();
        helpers
            .into_iter()
            .flat_map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .chain(own)
            .collect()
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fan_out_is_bounded_and_the_order_kept() {
        let (running, all_three) = (AtomicUsize::new(0), std::sync::Barrier::new(3));
        let items: Vec<_> = (0..30).collect();
        let done = in_parallel(&items, 3, |item| {
            assert!(running.fetch_add(1, Ordering::SeqCst) < 3);
            all_three.wait();
            running.fetch_sub(1, Ordering::SeqCst);
            *item
        });
        assert_eq!(done, items);
    }
}
