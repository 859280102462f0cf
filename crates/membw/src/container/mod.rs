//! Measuring inside a running container, which needs only a shell and a few of its utilities.
//!
//! The membw program is copied in and run as a worker. No engine passes a signal on through `exec`, so the
//! worker stops when its standard input closes, which also happens if we are killed.

mod install;
mod worker;

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use gpurig_host::{CancelToken, Command, Environment, Error, ErrorKind, IoContext, Result, text};

use crate::text::{TOP_KEY, is_one_report};
use crate::{Report, Request};

const ENGINES: [&str; 2] = ["docker", "podman"];
const STEP_DEADLINE: Duration = Duration::from_secs(120);
/// How long a worker that was told to stop may take.
const STOP_DEADLINE: Duration = Duration::from_secs(10);

/// Users' text only ever arrives in these scripts as arguments.
const LOGIN: &str = r#"if command -v bash >/dev/null; then exec bash -lc "$@"; else exec sh -lc "$@"; fi"#;
/// Prints nothing where nothing could be lost. A file of another kind may be huge, so it is not sent.
const READ_IF_REPORT: &str = r#"if [ -d "$1" ]; then echo folder; elif [ -f "$1" ] && [ -s "$1" ]; then
    read -r first < "$1"
    case $first in "$2":*) cat < "$1";; *) echo other;; esac
fi"#;
const RUN: &str = r#"exec 2>&1
dir=$1 workdir=$2 devices=$3
shift 3
trap 'rm -rf "$dir"' EXIT
cd -- "$workdir" || { echo membw-no-workdir; exit; }
[ -z "$devices" ] || export HIP_VISIBLE_DEVICES="$devices"
if [ -e "$dir/loader" ]; then
    # By descriptor, since a library path cannot hold every folder's name.
    "$dir/loader" --library-path "/proc/self/fd/9${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$dir/membw" "$@" 9<"$dir"
else
    "$dir/membw" "$@"
fi"#;
const SAVE: &str = r#"mkdir -p -- "${1%/*}/" && cat > "$1""#;

/// A running Docker or podman container.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Container {
    /// The value of `HIP_VISIBLE_DEVICES` inside, in place of the container's own.
    pub hip_visible_devices: Option<String>,
    name: String,
    engine: &'static str,
    workdir: PathBuf,
    program: PathBuf,
    env: Environment,
}

impl Container {
    /// The running container `name` of Docker, or else of podman. `workdir` is a folder inside it, and `program`
    /// the `membw` executable on this machine.
    pub fn find(
        name: &str,
        workdir: impl Into<PathBuf>,
        program: impl Into<PathBuf>,
        env: &Environment,
        cancel: &CancelToken,
    ) -> Result<Self> {
        if name.trim().is_empty() || name.starts_with('-') {
            return Err(Error::input(
                format!("`{name}` is not a container's name"),
                "name a running container",
            ));
        }
        let mut answers = Vec::new();
        for engine in ENGINES.into_iter().filter(|engine| env.which(engine).is_some()) {
            let ask = Command::new(engine, env).args([
                "container",
                "inspect",
                "--format",
                "{{.State.Running}}",
                name,
            ]);
            match ask.output(STEP_DEADLINE, cancel) {
                Ok(answer) if answer.stdout.trim() == "true" => {
                    let (name, workdir, program) =
                        (name.into(), workdir.into(), env.absolute(program.into()));
                    return Ok(Self {
                        hip_visible_devices: None,
                        name,
                        engine,
                        workdir,
                        program,
                        env: env.clone(),
                    });
                }
                Ok(_) => answers.push(format!("{engine}: it is not running")),
                Err(error) => answers.push(format!("{engine}: {}", text::tail(&error.to_string(), 1))),
            }
            cancel.check()?;
        }
        let why = if answers.is_empty() {
            "neither docker nor podman is on PATH".into()
        } else {
            answers.join("; ")
        };
        let error = Error::new(ErrorKind::Program, format!("cannot use the container {name} ({why})"));
        Err(error.with_fix("start it, and check that `docker ps` or `podman ps` lists it"))
    }

    /// Like [`measure`](crate::measure()), inside the container and under its login shell, so that its library
    /// paths apply. Nothing is left behind there.
    pub fn measure(&self, request: &Request, cancel: &CancelToken) -> Result<Report> {
        request.validate()?;
        let installed = install::Installed::new(self, cancel)?;
        let order = serde_json::json!(request).to_string();
        let (orders, keep_going) = std::io::pipe().cannot("make a pipe for", self.engine.as_ref())?;
        let devices = self.hip_visible_devices.as_deref().unwrap_or_default();
        let command = self.script(LOGIN).args([RUN, "membw", &installed.dir]).arg(&self.workdir).arg(devices);
        let command = command.args([Self::WORKER_FLAG, &order]).input(orders);

        let (ended, give_up) = (mpsc::channel(), CancelToken::default());
        let output = std::thread::scope(|scope| {
            scope.spawn(|| ended.0.send(command.output(Duration::MAX, &give_up)));
            while cancel.check().is_ok() {
                if let Ok(output) = ended.1.recv_timeout(Duration::from_millis(20)) {
                    return output;
                }
            }
            drop(keep_going);
            let _ = ended.1.recv_timeout(STOP_DEADLINE);
            give_up.cancel();
            Err(Error::new(ErrorKind::Cancelled, "interrupted"))
        });
        let said = output.map_err(|error| self.about(error))?.stdout;
        if said.lines().any(|line| line == "membw-no-workdir") {
            let message = format!("cannot enter the folder {}", self.workdir.display());
            return Err(
                self.about(Error::input(message, "give a --workdir that exists inside the container"))
            );
        }
        worker::answer_in(&said).map_err(|error| self.about(error))
    }

    /// The text of the file at the absolute `path` inside the container.
    pub fn read(&self, path: &std::path::Path, cancel: &CancelToken) -> Result<String> {
        let read = self.script(r#"cat "$1""#).arg(path).output(STEP_DEADLINE, cancel);
        read.map(|output| output.stdout).map_err(|error| self.about(error))
    }

    /// Whether the absolute `path` is a folder inside the container.
    pub fn has_folder(&self, path: &std::path::Path, cancel: &CancelToken) -> Result<bool> {
        let look = self.script(r#"[ ! -d "$1" ] || echo yes"#).arg(path).output(STEP_DEADLINE, cancel);
        look.map(|output| !output.stdout.is_empty()).map_err(|error| self.about(error))
    }

    /// Fails if the file at `path` inside the container holds anything but a text report.
    pub fn check_report_file(&self, path: &std::path::Path, cancel: &CancelToken) -> Result<()> {
        let read = self.script(READ_IF_REPORT).arg(path).arg(TOP_KEY).output(STEP_DEADLINE, cancel);
        match read.map_err(|error| self.about(error))?.stdout {
            text if text.is_empty() || is_one_report(&text) => Ok(()),
            _ => Err(self.about(Report::TEXT_FILE.refusal(path))),
        }
    }

    /// Writes `contents` to the file at the absolute `path` inside the container, creating its folder.
    pub fn save(&self, path: &std::path::Path, contents: &str, cancel: &CancelToken) -> Result<()> {
        let (source, mut sink) = std::io::pipe().cannot("make a pipe for", self.engine.as_ref())?;
        let contents = contents.to_owned();
        std::thread::spawn(move || sink.write_all(contents.as_bytes()));
        let saved = self.script(SAVE).arg(path).input(source).output(STEP_DEADLINE, cancel);
        saved.map(drop).map_err(|error| self.about(error.about(format!("cannot write {}", path.display()))))
    }

    /// Arguments that are added become `$1` and so on.
    fn script(&self, text: &str) -> Command {
        Command::new(self.engine, &self.env).args([
            "exec",
            "--interactive",
            &self.name,
            "sh",
            "-c",
            text,
            "sh",
        ])
    }

    fn about(&self, error: Error) -> Error {
        error.about(format!("in the container {}", self.name))
    }
}
