//! Running the launcher to its end, and leaving no rank behind.

mod screen;

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use gpurig_host::{CancelToken, Child, Command, Context, IoContext, fs};
use gpurig_slurm::fold_hosts;
pub(crate) use screen::RankReport;
use screen::Screen;

use crate::event::OnEvent;
use crate::layout::Layout;
use crate::log::{Lines, Log, Reader};
use crate::planning::FOLDER;
use crate::remote::Remote;
use crate::survey::HostFacts;
use crate::{Event, Plan, Result};

/// Marks our ranks. Open MPI forwards a variable with this start unasked, and the other launchers forward all.
const MARK: &str = "OMPI_GPURIG_LAUNCH";
/// Again and again, since a rank may fork while it is being looked for.
const SWEEP: &str = r#"for round in 1 2 3 4 5; do
    marked=$(grep -lszxF -- "$1" /proc/[0-9]*/environ | cut -d/ -f3)
    [ -n "$marked" ] || break
    kill -s KILL $marked 2> /dev/null
done"#;
const TICK: Duration = Duration::from_millis(10);
/// What a launcher gets to end its ranks by itself.
const GRACE: Duration = Duration::from_secs(3);
/// How long half a line may be kept from the user.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

/// How long the launch may take, which may be learned while it runs.
pub(crate) type Limit<'a> = &'a (dyn Fn() -> Option<Duration> + Sync);

/// How a launch went, apart from what the program printed.
pub(crate) struct Run<'a> {
    pub(crate) layout: &'a Layout,
    /// The launcher's exit code, as a shell gives it. `None` if it was stopped at the time limit.
    pub(crate) code: Option<i32>,
    pub(crate) time: Duration,
    pub(crate) reports: Vec<RankReport>,
}

pub(crate) fn run<'a>(
    (plan, layout): (&Plan, &'a Layout),
    looks: &[HostFacts],
    remote: &Remote,
    limit: Limit,
    on_output: OnEvent,
) -> Result<(Run<'a>, Log)> {
    let (scratch, context) = (remote.scratch(), &remote.context);
    let dir = tempfile::tempdir_in(scratch).cannot("write in", scratch)?;
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let mark = format!("{nanos}{}", fs::name(dir.path()));
    let command = command(plan, dir.path(), context)?.env(MARK, &mark).ending_gently();

    let (sender, output) = mpsc::sync_channel(64);
    let pipe = |stream| relay(stream, sender.clone()).cannot("talk to", Path::new(&plan.argv[0]));
    let child = command.spawn_with(pipe(0)?, pipe(1)?)?;
    drop(sender);
    let (screen, heard) = (Screen::new(plan, looks), Instant::now());
    let mut listener =
        Listener { output, lines: Default::default(), reader: Reader::default(), screen, heard, on_output };
    // Whoever takes the output may stall, and the ranks must end all the same.
    let (status, time) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| watch(child, limit, &|| sweep(plan, &mark, remote), context.cancel));
        while !watcher.is_finished() {
            listener.hear(TICK);
        }
        watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let (log, reports) = listener.finish();
    context.cancel.check()?;
    let code = status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or_default()));
    Ok((Run { layout, code, time, reports }, log))
}

/// Writes the plan's files in `dir`.
fn command(plan: &Plan, dir: &Path, context: &Context) -> Result<Command> {
    for (name, text) in &plan.files {
        let file = dir.join(name);
        fs::write(&file, text)?;
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o700)).cannot("write", &file)?;
    }
    let placed = |word: &String| {
        if plan.files.is_empty() { word.clone() } else { word.replace(FOLDER, &dir.to_string_lossy()) }
    };
    let mut env = context.env.clone();
    plan.unset.iter().for_each(|name| _ = env.unset(name));
    plan.variables.iter().for_each(|(name, value)| _ = env.set(name, placed(value)));
    Ok(Command::new(&plan.argv[0], &env).args(plan.argv[1..].iter().map(placed)))
}

/// Sees the launcher to its end. Returns its status, unless it had to be stopped, and how long it ran.
fn watch(
    mut child: Child,
    limit: Limit,
    sweep: &dyn Fn(),
    cancel: &CancelToken,
) -> Result<(Option<ExitStatus>, Duration)> {
    let began = Instant::now();
    let status = loop {
        std::thread::sleep(TICK);
        if let Some(exit) = child.poll()? {
            break Some(exit.status);
        } else if cancel.check().is_err() || limit().is_some_and(|limit| began.elapsed() > limit) {
            break None;
        }
    };
    let time = began.elapsed();
    if status.is_none() {
        child.kill();
        let _ = child.wait(GRACE, &CancelToken::default());
    }
    if !status.is_some_and(|status| status.success()) {
        sweep();
        // Open MPI 4 needs about three seconds, and a second TERM would make it leave its daemons behind.
        let _ = child.wait(GRACE, &CancelToken::default());
    }
    Ok((status, time))
}

/// Bytes of the standard output, which is stream 0, or of the standard error.
type Chunk = (usize, Vec<u8>);

struct Listener<'a> {
    output: Receiver<Chunk>,
    /// For each stream, since their lines may be cut anywhere.
    lines: [Lines; 2],
    reader: Reader,
    screen: Screen<'a>,
    heard: Instant,
    on_output: OnEvent<'a>,
}

impl Listener<'_> {
    /// Returns whether anything came.
    fn hear(&mut self, patience: Duration) -> bool {
        let (stream, bytes) = match self.output.recv_timeout(patience) {
            Ok(chunk) => chunk,
            Err(RecvTimeoutError::Timeout) => {
                if self.heard.elapsed() > LONGEST_HOLD {
                    self.release();
                }
                return false;
            }
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(Duration::from_millis(1));
                return false;
            }
        };
        self.lines[stream].feed(&bytes, &mut self.reader);
        let shown = self.screen.pass(stream, &bytes);
        self.show(stream, shown);
        self.heard = Instant::now();
        true
    }

    fn show(&self, stream: usize, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            (self.on_output)([Event::Stdout, Event::Stderr][stream](bytes));
        }
    }

    fn release(&mut self) {
        for stream in 0..2 {
            let held = self.screen.release(stream);
            self.show(stream, held);
        }
    }

    /// A daemon that a rank left may hold the pipes open, and write to them for ever.
    fn finish(mut self) -> (Log, Vec<RankReport>) {
        (0..1000).all(|_| self.hear(Duration::from_secs(1)));
        self.release();
        self.lines.iter_mut().for_each(|lines| lines.feed(b"\n", &mut self.reader));
        (self.reader.log, self.screen.reports)
    }
}

/// A pipe whose bytes become chunks.
fn relay(stream: usize, sender: SyncSender<Chunk>) -> std::io::Result<std::io::PipeWriter> {
    let (mut reader, writer) = std::io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 16384];
        while let Ok(count @ 1..) = reader.read(&mut buffer) {
            if sender.send((stream, buffer[..count].into())).is_err() {
                return;
            }
        }
    })?;
    Ok(writer)
}

/// Launchers miss a rank that ignores TERM or has left its session, and those on a host whose daemon has died.
fn sweep(plan: &Plan, mark: &str, remote: &Remote) {
    let args = [format!("{MARK}={mark}")];
    let swept = remote.each(&plan.hosts, |host| {
        remote.command(&host.name, SWEEP, &args)?.output(Duration::from_secs(15), &CancelToken::default())
    });
    let missed = fold_hosts(
        plan.hosts.iter().zip(swept).filter(|(_, swept)| swept.is_err()).map(|(host, _)| &host.name),
    );
    if !missed.is_empty() {
        remote.context.notice(format!("cannot make sure that no rank is left on {missed}"));
    }
}
