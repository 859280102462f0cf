//! Real containers with neither Python nor membw, under engines that the tests start for themselves.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use gpurig_host::{Environment, fs};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{DEFAULT_REPORT, Finished, PROGRAM, SIMULATED_GPU, Scratch, run};

const NAME: &str = "box";
const WORKDIR: &str = "/work/it's $HOME; x";

/// One engine with its own state. The other engine is pointed at nothing, so that no test meets the machine's own.
struct Engine {
    program: &'static str,
    state: tempfile::TempDir,
    daemon: Option<gpurig_host::Child>,
}

impl Engine {
    fn new(program: &'static str) -> Self {
        let engine = Self { program, state: tempfile::tempdir().unwrap(), daemon: None };
        let state = engine.state.path().display();
        let storage =
            format!("[storage]\ndriver = 'vfs'\ngraphroot = '{state}/images'\nrunroot = '{state}/run'\n");
        let settings = format!(
            "[containers]\ndefault_ulimits = []\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\ntmp_dir = '{state}/tmp'\n"
        );
        fs::write(&engine.path("storage.conf"), storage).unwrap();
        fs::write(&engine.path("containers.conf"), settings).unwrap();
        engine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.state.path().join(name)
    }

    fn address(&self) -> String {
        format!("unix://{}", self.path("docker.sock").display())
    }

    fn reaching(&self, mut command: Command) -> Command {
        command.env("DOCKER_HOST", self.address()).env_remove("DOCKER_CONTEXT").env_remove("CONTAINER_HOST");
        command.env("CONTAINERS_CONF", self.path("containers.conf"));
        command.env("CONTAINERS_STORAGE_CONF", self.path("storage.conf"));
        command
    }

    fn ask(&self, args: &[&str]) -> Finished {
        run(self.reaching(Command::new(self.program)).args(args))
    }

    fn inside(&self, script: &str) -> String {
        self.ask(&["exec", NAME, "sh", "-c", script, "sh", WORKDIR]).succeeded().stdout
    }

    /// In namespaces of its own, so that it has no network and everything that it starts ends with it.
    fn start_dockerd(&mut self) {
        let script = r#"mount -t tmpfs none /run && { [ ! -d /etc/docker ] || mount -t tmpfs none /etc/docker; } &&
            exec dockerd --host "$1" --data-root "$2" --storage-driver vfs --cgroup-parent gpurig-test \
            --bridge none --iptables=false --ip-forward=false"#;
        let mut env = Environment::current().unwrap();
        let daemon = gpurig_host::Command::new("unshare", env.prepend("PATH", "/usr/sbin")).args([
            "--mount",
            "--net",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            script,
            "sh",
        ]);
        self.daemon =
            Some(daemon.arg(self.address()).arg(self.path("docker")).spawn(&self.path("log")).unwrap());
        let is_up = eventually(|| self.ask(&["version"]).code == Some(0));
        assert!(is_up, "{}", std::fs::read_to_string(self.path("log")).unwrap());
    }

    /// busybox and the simulated GPU, which only a login shell can find. `programs` come with their libraries.
    fn start_container(&self, programs: &[&str], options: &[&str]) {
        let root = self.path("root");
        let copy = |from: &Path, to: &str| {
            let to = root.join(to.trim_start_matches('/'));
            fs::create_dir(to.parent().unwrap()).unwrap();
            std::fs::copy(from, to).unwrap();
        };
        copy("/bin/busybox".as_ref(), "bin/busybox");
        for applet in "sh cat chmod mkdir rm sleep ps find env".split(' ') {
            std::os::unix::fs::symlink("busybox", root.join("bin").join(applet)).unwrap();
        }
        for program in programs {
            copy(program.as_ref(), program);
            let libraries = run(Command::new("ldd").args([program, &PROGRAM])).succeeded().stdout;
            let paths =
                libraries.split_whitespace().filter(|word| word.starts_with('/') && word.contains(".so"));
            paths.for_each(|path| copy(path.as_ref(), path));
        }
        copy(&SIMULATED_GPU.join("libamdhip64.so.6"), "site/libamdhip64.so.6");
        let profile = "printf 'Welcome!'\nexport LD_LIBRARY_PATH=/site GPU_BUSY_FILE=/work/busy\n";
        fs::write(&root.join("etc/profile"), profile).unwrap();
        fs::create_dir(&root.join("tmp")).unwrap();
        let archive = self.path("root.tar");
        run(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(&root).arg(".")).succeeded();
        self.ask(&["import", archive.to_str().unwrap(), "localhost/bare"]).succeeded();

        fs::create_dir(&self.path(&WORKDIR[1..]).join(".humanize")).unwrap();
        let volume = format!("{}:/work", self.path("work").display());
        let start =
            ["run", "--detach", "--name", NAME, "--network", "none", "--pull", "never", "--volume", &volume];
        self.ask(&[&start, options, &["localhost/bare", "sleep", "900"]].concat()).succeeded();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.ask(&["kill", NAME]);
        self.ask(&["rm", "--force", NAME]);
    }
}

fn eventually(holds: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > Duration::from_secs(120) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    true
}

fn measures_reports_and_stops(engine: &Engine) {
    let scratch = Scratch::new();
    let membw = |args: &[&str]| {
        engine.reaching(scratch.membw(&[&["--docker", NAME, "--workdir", WORKDIR], args].concat()))
    };
    let traces = || {
        engine.inside("ps | while read -r line; do case $line in *worke[r]*) echo \"$line\";; esac; done; find /tmp /dev/shm /work -name '.membw-*'")
    };

    let measured = run(&mut membw(&["--hip-visible-devices", "5", "--host-output", "copy"])).succeeded();
    assert!(measured.stdout.contains("  device_name: Simulated GPU 5\n"), "{measured:?}");
    assert!(measured.stdout.contains(&format!("  cwd: {WORKDIR}\n")), "{measured:?}");
    assert_eq!(engine.inside(&format!("cat \"$1/{DEFAULT_REPORT}\"")), measured.stdout);
    assert_eq!(scratch.read("copy"), measured.stdout);
    assert_eq!(traces(), "");

    let on_cpu =
        run(&mut membw(&["--backend", "cpu", "--output", "/work/$(id)", "--baseline", "copy", "--json"]));
    assert_eq!(on_cpu.json()["devices"][0]["backend"], "cpu");
    assert!(on_cpu.codes().contains(&"cannot-judge".into()) && engine.path("work/$(id)").is_file());

    let mounted = engine.path(&WORKDIR[1..]).join(DEFAULT_REPORT);
    run(membw(&["--hip-visible-devices", "5", "--iters", "3", "--baseline"]).arg(&mounted)).succeeded();
    assert_eq!(
        std::fs::read_to_string(mounted).unwrap(),
        measured.stdout,
        "the baseline must not be overwritten"
    );

    std::fs::write(engine.path("work/notes"), "mine").unwrap();
    run(&mut membw(&["--output", "/work/notes"])).failed(2, "/work/notes exists and is not");
    run(&mut membw(&["--host-output", "/bin"])).failed(2, "--host-output: /bin is a folder");

    run(&mut membw(&["--min-percent", "90"])).failed(1, "under 90% of the pin rate");
    run(&mut membw(&["--backend", "cuda"])).failed(1, "in the container box: there is no GPU");
    run(&mut membw(&["--workdir", "/absent"])).failed(2, "cannot enter the folder /absent");
    run(&mut membw(&["--docker", "absent"])).failed(1, "cannot use the container absent");

    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let busy = engine.path("work/busy");
        let _ = std::fs::remove_file(&busy);
        let mut endless = membw(&["--iters", "10000000"]).stdout(Stdio::null()).spawn().unwrap();
        assert!(eventually(|| busy.exists()));
        assert!(traces().contains("--container-worker"));
        kill_process(Pid::from_child(&endless), signal).unwrap();
        assert_eq!(endless.wait().unwrap().code(), code);
        assert!(eventually(|| traces().is_empty()), "{signal:?} left {}", traces());
    }
}

#[test]
#[ignore = "needs root, dockerd and busybox: run `cargo xtask ci`"]
fn in_docker_with_bash_and_glibc_as_root() {
    let mut engine = Engine::new("docker");
    engine.start_dockerd();
    engine.start_container(&["/bin/bash"], &[]);
    measures_reports_and_stops(&engine);
}

#[test]
#[ignore = "needs root, podman and busybox: run `cargo xtask ci`"]
fn in_podman_with_no_c_library_and_no_running_from_tmp_as_root() {
    let engine = Engine::new("podman");
    engine.start_container(
        &[],
        &["--cgroups", "no-conmon", "--cgroup-parent", "gpurig-test", "--tmpfs", "/tmp:noexec"],
    );
    measures_reports_and_stops(&engine);
}
