//! A miniature of flash-attn, and the commands to build it.

use std::path::PathBuf;
use std::process::Command;

use gpurig_host::fs;

pub(crate) use crate::run::{Finished, run};
pub(crate) use crate::scratch::{Scratch, start, stdout};
pub(crate) use crate::tools::TOOLS;
pub(crate) use crate::wait::wait_until;

/// Four kernel units and the host unit.
pub(crate) const SMALLEST: [&str; 5] = ["--head-dims", "32", "--dtypes", "bf16", "--inference"];
pub(crate) const TESTS_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flash_attn");

pub(crate) const KERNEL_DIR: &str = "source/csrc/flash_attn/src";

impl Scratch {
    pub(crate) fn new() -> Self {
        let scratch = Self::of(&format!("{TESTS_DIR}/miniature"));
        scratch.write("source/flash_attn/__init__.py", "__version__ = \"2.8.3\"\n");
        let passes =
            [("fwd", "fwd_", "fwd"), ("fwd_split", "fwd_splitkv_dispatch", "fwd"), ("bwd", "bwd_", "bwd")];
        for (file, function, params) in passes {
            for (dtype, element) in [("fp16", "half_t"), ("bf16", "bfloat16_t")] {
                for (size, causal) in [(32, false), (32, true), (64, false), (64, true)] {
                    let suffix = if causal { "_causal" } else { "" };
                    let kind = format!("<cutlass::{element}, {size}, {causal}>");
                    let head = format!(
                        "template <> void FLASH_NAMESPACE::run_mha_{function}{kind}(Flash_{params}_params &p, cudaStream_t s)"
                    );
                    let text = format!(
                        "#include \"kernel.h\"\n{head} {{ run{kind}(p.answer, s); add_features(p); }}\n"
                    );
                    let name = format!("{KERNEL_DIR}/flash_{file}_hdim{size}_{dtype}{suffix}_sm80.cu");
                    scratch.write(&name, text);
                }
            }
        }
        scratch
    }

    /// Puts `text` at the start of a file among the kernels.
    pub(crate) fn prepend(&self, file: &str, text: &str) {
        let name = format!("{KERNEL_DIR}/{file}");
        self.write(&name, format!("{text}\n{}", self.read(&name)));
    }

    /// The command without the shared tools.
    pub(crate) fn bare(&self) -> Command {
        self.command(&["flash-attn"])
    }

    /// An offline build of this folder's source with the shared tools.
    pub(crate) fn build(&self, args: &[&str]) -> Command {
        self.with_tools(&["flash-attn", "--offline", "--source", "source"], args)
    }

    /// A host compiler for nvcc that runs `script` before the last step of each kernel unit, whose arguments are in `$*`.
    pub(crate) fn hooked_compiler(&self, script: &str) -> PathBuf {
        // In a folder without spaces, which the variable cannot hold.
        let path = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep().join("g++");
        let enter = gpurig_host::shell::join(["cd".into(), self.path("")]);
        let body = format!("case \"$*\" in *' -c '*_sm80*) ({enter}; {script});; esac\nexec g++ \"$@\"");
        fs::write_script(&path, &body).unwrap();
        path
    }

    /// What `code` prints with torch loaded, and the wheel of `built` on its path.
    pub(crate) fn torch_with(&self, built: &Finished, code: &str) -> String {
        self.python_with(built, &format!("import torch\n{code}"))
    }
}

impl Finished {
    /// Both for people and in the JSON document.
    #[track_caller]
    pub(crate) fn assert_failed(&self, code: i32, cause: &str) {
        assert_eq!(self.said(cause).code, Some(code), "{}", self.stderr);
        assert!(self.json()["error"]["message"].as_str().unwrap().contains(cause), "{}", self.stderr);
    }
}
