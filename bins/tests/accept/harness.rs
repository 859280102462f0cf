//! The stand-ins, and the command that uses them.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use gpurig_host::{CancelToken, Context, Environment, fs};

use crate::run::{Finished, run};
use crate::tools::{TOOLS, isolated};
use crate::wait::wait_until;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_gpurig");

/// The folder of NVIDIA's own wheels.
pub(crate) static REAL: LazyLock<PathBuf> = LazyLock::new(|| {
    fs::list(&TOOLS.python.parent().unwrap().with_file_name("lib"))[0].join("site-packages/nvidia")
});

/// Its folders `nvidia`, `driver` and `amd` hold one library under the names that each stands in for.
pub(crate) static STAND_INS: LazyLock<PathBuf> = LazyLock::new(|| {
    let (package, dir) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-ins"));
    let (mut env, cancel) = (Environment::current().unwrap(), CancelToken::default());
    let context = Context::new(env.set("GPURIG_CACHE_DIR", &TOOLS.cache), &cancel, &drop);
    let python = toolchain_probe::Python::on_path(&context).next().unwrap();
    let nvml = gpurig_python::package_folder(&python, &["nvidia-nvml-dev==13.0.87"], &context).unwrap();
    let headers = [REAL.join("nccl"), REAL.join("cu13"), TOOLS.toolkit.clone(), nvml.join("nvidia/cu13")];
    let sources = fs::list(&package.join("tests/accept/stand_ins"))
        .into_iter()
        .filter(|file| !fs::name(file).ends_with(".h"));
    let _ = std::fs::remove_dir_all(&dir);
    fs::create_dir(&dir).unwrap();
    let mut compile = Command::new("g++");
    compile
        .args(["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-I"])
        .arg(package.join("../crates/membw/src/gpu"));
    compile.args(headers.iter().flat_map(|root| ["-isystem".into(), root.join("include")]));
    run(compile.args(sources).arg("-o").arg(dir.join("all.so"))).succeeded();
    let names = "nvidia/libcuda.so nvidia/libnvidia-ml.so.1 nvidia/libcublas.so.13 nvidia/libnccl.so.2 \
        driver/libcuda.so driver/libnvidia-ml.so.1 amd/libamdhip64.so.6 amd/libhipblas.so.2 amd/librccl.so.1";
    for link in names.split(' ').map(|name| dir.join(name)) {
        fs::create_dir(link.parent().unwrap()).unwrap();
        symlink(dir.join("all.so"), link).unwrap();
    }
    dir
});

/// A working folder, where the ranks also meet.
pub(crate) struct Desk(tempfile::TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        Self(tempfile::Builder::new().prefix("it's $a desk").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(&self.path(name), text).unwrap();
    }

    /// `program` with the words of `line`, on NVIDIA's GPUs. Each of `faults` is `HOST/GPU/KIND`.
    pub(crate) fn running(&self, program: &str, faults: &str, line: &str) -> Command {
        let mut command = isolated(program, self.0.path());
        command
            .args(shlex::split(line).unwrap())
            .env("PATH", "/usr/bin:/bin")
            .env_remove("HIP_VISIBLE_DEVICES");
        command
            .env("LD_LIBRARY_PATH", STAND_INS.join("nvidia"))
            .env("FAULTS", faults)
            .env("MEETING", self.0.path());
        command
    }

    pub(crate) fn command(&self, faults: &str, line: &str) -> Command {
        self.running(PROGRAM, faults, line)
    }

    pub(crate) fn ask(&self, faults: &str, line: &str) -> Finished {
        run(&mut self.command(faults, line))
    }

    /// Returns once a GPU of `command`'s has got stuck.
    pub(crate) fn start_until_stuck(&self, command: &mut Command) -> Child {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("a GPU is stuck", || self.path("stalled").exists());
        child
    }
}

impl Finished {
    /// The checks that came out so, each as its host, part and name. This machine's name is left out.
    pub(crate) fn checks(&self, outcome: &str, is_required: bool) -> Vec<String> {
        let (json, here) = (self.json(), gpurig_host::host_name());
        let all = json["checks"].as_array().unwrap_or_else(|| panic!("{self:?}")).iter();
        let line = |check: &serde_json::Value| {
            let words = ["host", "part", "name"].into_iter().filter_map(|key| check[key].as_str());
            Vec::from_iter(words.filter(|word| *word != here)).join(" ")
        };
        all.filter(|check| check["outcome"] == outcome && check["is_required"] == is_required)
            .map(line)
            .collect()
    }

    /// The verdict, and after it all that failed or else all that was missed.
    #[track_caller]
    pub(crate) fn outcome(&self) -> String {
        let verdict = self.json()["verdict"].as_str().unwrap_or_else(|| panic!("{self:?}")).to_owned();
        assert_eq!(self.code, Some((verdict != "passed").into()));
        let named = self.checks(if verdict == "failed" { "failed" } else { "not-tested" }, true);
        format!("{verdict}: {}", named.join(", "))
    }

    /// That of the first check of that name which did not pass.
    #[track_caller]
    pub(crate) fn detail(&self, name: &str) -> String {
        let json = self.json();
        let mut all = json["checks"].as_array().unwrap().iter();
        let found = all.find(|check| check["name"] == name && check["outcome"] != "passed");
        found.unwrap_or_else(|| panic!("{json}"))["detail"].as_str().unwrap().into()
    }
}
