//! Running the launcher to its end, and leaving no rank behind.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use gpurig_host::{CancelToken, Child, Command, Context, IoContext, fs};
use gpurig_slurm::fold_hosts;

use crate::event::OnEvent;
use crate::launcher::Kind;
use crate::prepare::Prepared;
use crate::results::{Lines, Reader};
use crate::{Event, Plan, Result, Results, Verdict, error};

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
/// Linux takes no argument of more than 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;

/// How long the launch may take, which may be learned while it runs.
type Limit<'a> = &'a (dyn Fn() -> Option<Duration> + Sync);

/// How a launch ended.
pub(crate) struct Outcome {
    pub(crate) results: Results,
    /// The launcher's exit code, as a shell gives it. `None` if it was stopped at the time limit.
    pub(crate) code: Option<i32>,
    /// Whether it is one of nccl-tests or rccl-tests, whose output decides the verdict.
    pub(crate) is_test: bool,
    pub(crate) time: Duration,
}

pub(crate) fn run(
    plan: &Plan,
    prepared: &Prepared,
    limit: Limit,
    on_output: OnEvent,
    context: &Context,
) -> Result<Outcome> {
    let scratch = prepared.remote.scratch();
    let dir = tempfile::tempdir_in(scratch).cannot("write in", scratch)?;
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let mark = format!("{nanos}{}", fs::name(dir.path()));
    let is_srun = prepared.setup.launcher.kind == Kind::Srun;
    let mut env =
        if is_srun { gpurig_slurm::without_step_requests(context.env) } else { context.env.clone() };
    plan.variables.iter().for_each(|(name, value)| _ = env.set(name, value));
    let argv = with_short_arguments(&plan.argv, dir.path())?;

    let (sender, output) = mpsc::sync_channel(64);
    let pipe = |wrap| relay(wrap, sender.clone()).cannot("talk to", Path::new(&argv[0]));
    let command = Command::new(&argv[0], &env).args(&argv[1..]).env(MARK, &mark).ending_gently();
    let child = command.spawn_with(pipe(Event::Stdout)?, pipe(Event::Stderr)?)?;
    drop(sender);
    let mut listener = Listener { output, lines: Default::default(), reader: Reader::default(), on_output };
    // Whoever takes the output may stall, and the ranks must end all the same.
    let (status, time) = std::thread::scope(|scope| {
        let watcher =
            scope.spawn(|| watch(child, limit, &|| sweep(plan, &mark, prepared, context), context.cancel));
        while !watcher.is_finished() {
            listener.hear(TICK);
        }
        watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let reader = listener.finish();
    context.cancel.check()?;
    Ok(Outcome::new(reader, status, time, plan, prepared))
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
    }
    Ok((status, time))
}

impl Outcome {
    fn new(
        reader: Reader,
        status: Option<ExitStatus>,
        time: Duration,
        plan: &Plan,
        prepared: &Prepared,
    ) -> Self {
        let code = status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or_default()));
        let least = prepared.setup.request.min_busbw;
        let is_test = reader.is_test()
            || prepared.setup.runs_a_known_test()
            || prepared.setup.is_named_as_a_test() && code != Some(0);
        let (cause, mut results) = (
            reader.cause().map(|line| format!(": {line}")).unwrap_or_default(),
            reader.finish(Some(plan.np)),
        );
        if !is_test && (least.is_none() || code != Some(0)) {
            (results.verdict, results.findings) = (Verdict::Ok, Vec::new());
        }
        let failure = match code {
            Some(0) => None,
            Some(_)
                if results
                    .findings
                    .iter()
                    .any(|finding| finding.is_error() && finding.code != "incomplete") =>
            {
                None
            }
            Some(code) => {
                let signal = if (129..160).contains(&code) {
                    format!(", as for signal {}", code - 128)
                } else {
                    String::new()
                };
                let message = format!("{} ended with exit code {code}{signal}{cause}", plan.launcher);
                Some(error(
                    "crashed",
                    message,
                    "read the ranks' output; `mpi-launch diagnose` looks for a bad host",
                ))
            }
            None => {
                let message =
                    format!("the program was stopped at its timeout, after {:.0} s", time.as_secs_f64());
                Some(error(
                    "timeout",
                    message,
                    "raise --timeout; if it hangs, `mpi-launch diagnose` looks for the host",
                ))
            }
        };
        if let Some(failure) = failure {
            results.findings.retain(|finding| finding.code != "incomplete");
            results.fail(failure);
        }
        least.into_iter().for_each(|least| results.require_busbw(least));
        Self { results, code, is_test, time }
    }
}

struct Listener<'a> {
    output: Receiver<Event>,
    /// For each stream, since their lines may be cut anywhere.
    lines: [Lines; 2],
    reader: Reader,
    on_output: OnEvent<'a>,
}

impl Listener<'_> {
    /// Returns whether anything came.
    fn hear(&mut self, patience: Duration) -> bool {
        let event = match self.output.recv_timeout(patience) {
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => return false,
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(Duration::from_millis(1));
                return false;
            }
        };
        match &event {
            Event::Stdout(bytes) => self.lines[0].feed(bytes, &mut self.reader),
            Event::Stderr(bytes) => self.lines[1].feed(bytes, &mut self.reader),
            _ => {}
        }
        (self.on_output)(event);
        true
    }

    /// A daemon that a rank left may hold the pipes open, and write to them for ever.
    fn finish(mut self) -> Reader {
        (0..1000).all(|_| self.hear(Duration::from_secs(1)));
        self.lines.iter_mut().for_each(|lines| lines.feed(b"\n", &mut self.reader));
        self.reader
    }
}

/// A pipe whose bytes become events.
fn relay(wrap: fn(Vec<u8>) -> Event, sender: SyncSender<Event>) -> std::io::Result<std::io::PipeWriter> {
    let (mut reader, writer) = std::io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 16384];
        while let Ok(count @ 1..) = reader.read(&mut buffer) {
            if sender.send(wrap(buffer[..count].into())).is_err() {
                return;
            }
        }
    })?;
    Ok(writer)
}

/// Launchers miss a rank that ignores TERM or has left its session, and those on a host whose daemon has died.
fn sweep(plan: &Plan, mark: &str, prepared: &Prepared, context: &Context) {
    let (remote, args) = (&prepared.remote, [format!("{MARK}={mark}")]);
    let swept = remote.each(&plan.hosts, |host| {
        remote.run(&host.name, SWEEP, &args, Duration::from_secs(15), &CancelToken::default())
    });
    let missed = fold_hosts(
        plan.hosts.iter().zip(swept).filter(|(_, swept)| swept.is_err()).map(|(host, _)| &host.name),
    );
    if !missed.is_empty() {
        context.notice(format!("cannot make sure that no rank is left on {missed}"));
    }
}

/// Moves a very long host list into a file in `dir`.
fn with_short_arguments(argv: &[String], dir: &Path) -> Result<Vec<String>> {
    let (mut argv, file) = (argv.to_vec(), dir.join("hosts"));
    let Some(place) = argv.iter().position(|word| word.len() > LONGEST_ARGUMENT).filter(|&place| place > 0)
    else {
        return Ok(argv);
    };
    let (flag, list) = match (&*argv[place - 1], argv[place].strip_prefix("--nodelist=")) {
        (_, Some(list)) => (None, list.into()),
        ("-H", _) => (Some("--hostfile"), argv[place].replace(':', " slots=")),
        ("-hosts", _) => (Some("-f"), argv[place].clone()),
        _ => return Ok(argv),
    };
    fs::write(
        &file,
        gpurig_slurm::host_entries(&list).map(|entry| format!("{entry}\n")).collect::<String>(),
    )?;
    match flag {
        Some(flag) => (argv[place - 1], argv[place]) = (flag.into(), file.display().to_string()),
        None => argv[place] = format!("--nodelist={}", file.display()),
    }
    Ok(argv)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_list_past_the_kernels_limit_becomes_a_file() {
        let dir = tempfile::tempdir().unwrap();
        let list = (0..20_000).map(|index| format!("n{index}:8")).collect::<Vec<_>>().join(",");
        let argv = with_short_arguments(&["mpirun", "-H", &list, "x"].map(String::from), dir.path()).unwrap();
        assert_eq!((&*argv[1], &*argv[3]), ("--hostfile", "x"));
        assert!(std::fs::read_to_string(&argv[2]).unwrap().ends_with("\nn19999 slots=8\n"));
    }
}
