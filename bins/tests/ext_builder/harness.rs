//! A scratch folder with a copy of a project and a cache, and the commands to run in it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use gpurig_host::fs;

use crate::run::{Finished, run};
use crate::tools::{TOOLS, ext_builder};

pub(crate) const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ext_builder/sample");
pub(crate) const MOE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/moe");
pub(crate) const CMAKE_CORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cmake-core");

const MANIFEST: &str = r#"
[package]
name = "sample"
version = "1.0"
[features]
more = {}
[[extension]]
name = "sample_one"
framework = "none"
sources = ["csrc/module.cpp", "csrc/kernel.cu"]
defines = ["ANSWER=1", "WITH_KERNEL", "TORCH_EXTENSION_NAME=sample_one"]
"#;

pub(crate) struct Scratch(tempfile::TempDir);

impl Scratch {
    /// With a copy of `project` as `source`.
    pub(crate) fn of(project: &str) -> Self {
        Self::named("a földer ", project)
    }

    /// With the sample's two files under a manifest, which builds without importing torch.
    pub(crate) fn of_manifest() -> Self {
        let scratch = Self::of(SAMPLE);
        scratch.write("source/extension.toml", MANIFEST);
        scratch
    }

    /// In a folder without spaces, at which hipcc splits its arguments.
    pub(crate) fn plain(project: &str) -> Self {
        Self::named("plain", project)
    }

    fn named(prefix: &str, project: &str) -> Self {
        let scratch =
            Self(tempfile::Builder::new().prefix(prefix).tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        run(Command::new("cp").args(["-R", project]).arg(scratch.path("source"))).succeeded();
        scratch
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(&self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into_owned()
    }

    pub(crate) fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{from}");
        self.write(name, self.read(name).replace(from, to));
    }

    pub(crate) fn shell(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]).current_dir(self.path(""))).succeeded().stdout
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = ext_builder(self.0.path());
        command.args(args).arg("--json");
        command
    }

    /// A build of `source` with the shared tools.
    pub(crate) fn build(&self, source: &str, args: &[&str]) -> Command {
        let mut command = self.command(&["build", source]);
        command.arg("--python").arg(&TOOLS.python).args(args).env("CUDA_HOME", &TOOLS.toolkit);
        command
    }

    /// What `code` prints with the wheel of `built` unpacked on its path.
    pub(crate) fn python_with(&self, built: &Finished, code: &str) -> String {
        let site = tempfile::tempdir_in(self.path("")).unwrap();
        zip::ZipArchive::new(std::fs::File::open(built.wheel()).unwrap())
            .unwrap()
            .extract(site.path())
            .unwrap();
        run(Command::new(&TOOLS.python).args(["-c", code]).env("PYTHONPATH", site.path()))
            .succeeded()
            .stdout
            .trim()
            .into()
    }
}

impl Finished {
    /// The units that were compiled, and those that were cached.
    #[track_caller]
    pub(crate) fn units(&self) -> (u64, u64) {
        assert!(self.code == Some(0) && !self.stderr.contains("is not cached"), "{}", self.stderr);
        let count = |name: &str| self.json()["units"][name].as_u64().unwrap();
        (count("compiled"), count("cached"))
    }

    #[track_caller]
    pub(crate) fn wheel(&self) -> PathBuf {
        self.json()["wheel"].as_str().unwrap_or_else(|| panic!("{}", self.stderr)).into()
    }

    /// The wheel's files, as text.
    pub(crate) fn members(&self) -> BTreeMap<String, String> {
        let mut archive = zip::ZipArchive::new(std::fs::File::open(self.wheel()).unwrap()).unwrap();
        let count = archive.len();
        let member = |index| {
            let (mut file, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
            file.read_to_end(&mut bytes).unwrap();
            (file.name().unwrap().into_owned(), String::from_utf8_lossy(&bytes).into_owned())
        };
        (0..count).map(member).collect()
    }

    /// The chart of `--timings`.
    pub(crate) fn chart(&self) -> String {
        std::fs::read_to_string(self.json()["timings"].as_str().unwrap()).unwrap()
    }

    /// The GPU code in the wheel, as `check-wheel` reads it.
    pub(crate) fn targets(&self) -> String {
        let mut check = Command::new(env!("CARGO_BIN_EXE_toolchain-probe"));
        check.args(["check-wheel", "--json", "--python"]).arg(&TOOLS.python).arg(self.wheel());
        run(&mut check).json()["targets"].to_string()
    }
}
