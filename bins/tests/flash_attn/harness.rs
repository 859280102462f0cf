//! A scratch folder with a source tree and a cache, and the command to run in it.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use gpurig_host::fs;
use serde_json::Value;

pub(crate) use crate::tools::TOOLS;
use crate::tools::ext_builder;
pub(crate) use crate::wait::wait_until;

/// Four kernel units and the host unit.
pub(crate) const SMALLEST: [&str; 5] = ["--head-dims", "32", "--dtypes", "bf16", "--inference"];
pub(crate) const TESTS_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flash_attn");

pub(crate) struct Scratch(tempfile::TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        let scratch = Self(
            tempfile::Builder::new().prefix("a földer ").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        );
        stdout(
            Command::new("cp")
                .arg("-R")
                .arg(Path::new(TESTS_DIR).join("miniature"))
                .arg(scratch.path("source")),
        );
        scratch.write("source/flash_attn/__init__.py", "__version__ = \"2.8.3\"\n");
        let passes =
            [("fwd", "fwd_", "fwd"), ("fwd_split", "fwd_splitkv_dispatch", "fwd"), ("bwd", "bwd_", "bwd")];
        for (file, function, params) in passes {
            for (size, dtype, element) in [
                (32, "fp16", "half_t"),
                (32, "bf16", "bfloat16_t"),
                (64, "fp16", "half_t"),
                (64, "bf16", "bfloat16_t"),
            ] {
                for (suffix, causal) in [("", false), ("_causal", true)] {
                    let kind = format!("<cutlass::{element}, {size}, {causal}>");
                    let head = format!(
                        "template <> void FLASH_NAMESPACE::run_mha_{function}{kind}(Flash_{params}_params &p, cudaStream_t s)"
                    );
                    let text = format!("#include \"kernel.h\"\n{head} {{ run{kind}(p.answer, s); }}\n");
                    scratch.write(
                        &format!(
                            "source/csrc/flash_attn/src/flash_{file}_hdim{size}_{dtype}{suffix}_sm80.cu"
                        ),
                        &text,
                    );
                }
            }
        }
        scratch
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(&self.path(name), text).unwrap();
    }

    /// Puts `text` at the start of a file among the kernels.
    pub(crate) fn prepend(&self, file: &str, text: &str) {
        let name = format!("source/csrc/flash_attn/src/{file}");
        self.write(&name, &format!("{text}\n{}", std::fs::read_to_string(self.path(&name)).unwrap()));
    }

    /// The command with this folder's cache, no GPU, and none of the developer's build settings.
    pub(crate) fn bare(&self) -> Command {
        let mut command = ext_builder(self.0.path());
        command.args(["flash-attn", "--json"]);
        command
    }

    /// An offline build of this folder's source with the shared tools.
    pub(crate) fn build(&self, args: &[&str]) -> Command {
        let mut command = self.bare();
        command
            .args(["--offline", "--source", "source", "--python"])
            .arg(&TOOLS.python)
            .args(args)
            .env("CUDA_HOME", &TOOLS.toolkit);
        command
    }

    /// A host compiler for nvcc that runs `script` before the last step of each kernel unit, whose arguments are in `$*`.
    pub(crate) fn hooked_compiler(&self, script: &str) -> PathBuf {
        // In a folder without spaces, which the variable cannot hold.
        let path = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep().join("g++");
        let enter = gpurig_host::shell::join(["cd".as_ref(), self.0.path()]);
        fs::write_script(
            &path,
            &format!("case \"$*\" in *' -c '*_sm80*) ({enter}; {script});; esac\nexec g++ \"$@\""),
        )
        .unwrap();
        path
    }

    /// What `code` prints with `wheel` unpacked on its path.
    pub(crate) fn python_with(&self, wheel: &Path, code: &str) -> String {
        let site = tempfile::tempdir_in(self.path("")).unwrap();
        zip::ZipArchive::new(std::fs::File::open(wheel).unwrap()).unwrap().extract(site.path()).unwrap();
        stdout(
            Command::new(&TOOLS.python)
                .arg("-c")
                .arg(format!("import torch\n{code}"))
                .env("PYTHONPATH", site.path()),
        )
    }
}

pub(crate) fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn start(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub(crate) fn run(command: &mut Command) -> Finished {
    Finished::of(start(command))
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) json: Value,
    pub(crate) stderr: String,
}

impl Finished {
    /// Also checks that stdout holds exactly one JSON document.
    pub(crate) fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let json: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|cause| panic!("{cause}: {stderr}"));
        assert_eq!(json["schema_version"], 1);
        Self { code: output.status.code(), json, stderr }
    }

    /// The units that were compiled, and those that were cached.
    #[track_caller]
    pub(crate) fn units(&self) -> (u64, u64) {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        assert!(!self.stderr.contains("is not cached"), "{}", self.stderr);
        let count = |name: &str| self.json["units"][name].as_u64().unwrap();
        assert_eq!(count("total"), count("compiled") + count("cached"));
        (count("compiled"), count("cached"))
    }

    pub(crate) fn wheel(&self) -> &Path {
        self.json["wheel"].as_str().unwrap_or_else(|| panic!("{}", self.stderr)).as_ref()
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self, code: i32, cause: &str) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(self.json["error"]["message"].as_str().unwrap().contains(cause), "{}", self.stderr);
        assert!(self.stderr.contains(cause), "{}", self.stderr);
    }
}
