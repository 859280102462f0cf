//! The known causes of failed builds and imports, which `table.toml` lists.

use std::sync::LazyLock;

use gpurig_host::toml_file::TomlFile;
use regex::Regex;
use serde::Deserialize;
use toolchain_probe::Version;

static TABLE: LazyLock<Vec<Cause>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Table {
        cause: Vec<Cause>,
    }
    TomlFile::new("table.toml", include_str!("table.toml"))
        .parse::<Table>()
        .expect("the table is tested")
        .cause
});

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cause {
    pub(crate) code: String,
    evidence: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is the entry's test"))]
    example: String,
    pub(crate) cause: String,
    pub(crate) fix: String,
    pub(crate) about: Option<Part>,
    since: Option<String>,
    before: Option<String>,
    pub(crate) cure: Option<Remedy>,
}

impl Cause {
    /// Whether it can be the cause where the part that it is about has that version.
    pub(crate) fn allows(&self, used: Version) -> bool {
        let read = |bound: &Option<String>| bound.as_deref().and_then(Version::leading);
        read(&self.since).is_none_or(|since| used >= since)
            && read(&self.before).is_none_or(|before| used < before)
    }
}

/// A part of the toolchain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Part {
    Torch,
    Cuda,
    Compiler,
    Glibc,
    Nccl,
    Python,
}

/// What mends a build without a change to its source or its environment.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Remedy {
    /// For the build alone.
    Requirement(String),
    /// An installed gcc of at most this major version.
    Gcc(u32),
    /// This release of CUDA, if the one in use is an earlier one of its major version.
    Toolkit(String),
}

pub(crate) fn all() -> &'static [Cause] {
    &TABLE
}

/// The cause of `error`, which is what [`real_error`](super::diagnose::real_error) gives.
pub(crate) fn of(error: &str) -> Option<&'static Cause> {
    let said = without_source(error);
    all().iter().find(|cause| Regex::new(&cause.evidence).is_ok_and(|evidence| evidence.is_match(&said)))
}

/// `error` in one line, without the source that it quotes: gcc's after a bar, and nvcc's above a caret.
fn without_source(error: &str) -> String {
    let lines: Vec<_> = error.lines().map(str::trim).collect();
    let is_source = |place: usize| {
        lines[place].trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|')
            || place > 0 && lines.get(place + 1) == Some(&"^")
    };
    let own = (0..lines.len()).filter(|place| !is_source(*place));
    Vec::from_iter(own.flat_map(|place| lines[place].split_whitespace())).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::diagnose::real_error;

    fn code(log: &str) -> Option<&str> {
        Some(&of(&real_error(log)?)?.code)
    }

    #[test]
    fn each_example_gives_its_own_cause_also_as_pip_indents_it() {
        for Cause { code: own, example, .. } in all() {
            let indented = example.replace('\n', "\r\n      ");
            let of_pip = format!(
                "  error: subprocess-exited-with-error\n      {indented}\r\n      [end of output]\nerror: failed-wheel-build"
            );
            assert_eq!([code(example), code(&of_pip)], [Some(&**own); 2]);
            assert_eq!(all().iter().filter(|other| other.code == *own).count(), 1);
        }
    }

    #[test]
    fn other_wordings_and_wrapped_lines_give_their_cause_and_look_alikes_none() {
        let cases = [
            (
                "× Failed to build `a`\n  RuntimeError: The detected CUDA version (12.4) mismatches the\n  version that",
                "cuda-differs-from-torch",
            ),
            (
                "CMake Error at a:1:\n\n  mathcalls.h(79): error: exception\n  specification is incompatible with that of previous function \"cospi\"",
                "glibc-too-new",
            ),
            ("Cannot create temporary file in /scratch/1/: No such file or directory", "no-temporary-folder"),
            ("/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found", "no-toolkit"),
            ("m.c:1:10: fatal error: 'Python.h' file not found", "python-headers-missing"),
            (
                "k.hip:3:5: error: no viable conversion from 'const at::DeprecatedTypeProperties' to 'c10::ScalarType'",
                "torch-dispatch-on-type",
            ),
            ("k.cu:3:5: error: 'Sum' is not a member of 'cub'", "cccl-name-gone"),
            ("k.cpp:4:1: error: 'ncclConfig_t' does not name a type", "nccl-too-old"),
            ("ImportError: libcudnn.so.8: cannot open shared object file", "library-of-other-cuda"),
            ("ImportError: libamdhip64.so.6: cannot open shared object file", "library-of-other-cuda"),
            (
                "m.c:3:5: error: call to undeclared function 'PyUnicode_GET_SIZE'; ISO [-Wimplicit-function-declaration]",
                "python-function-gone",
            ),
            (
                "m.c:3:5: error: implicit declaration of function 'PyArray_DATA' [-Wimplicit-function-declaration]",
                "c-too-lax",
            ),
            ("m.c:2:1: error: expected ';'\n    2 | puts(\"No space left on device\") x\n      | ^", ""),
            ("k.cu(2): error: expected ';'\n  puts(\"No space left on device\") x\n  ^", ""),
        ];
        cases.iter().for_each(|(log, own)| assert_eq!(code(log).unwrap_or_default(), *own, "{log}"));
    }

    #[test]
    fn a_version_that_contradicts_a_cause_rules_it_out() {
        let allows = |code: &str, major, minor| {
            all().iter().find(|known| known.code == code).unwrap().allows(Version::new(major, minor))
        };
        assert!(allows("nccl-lacks-send", 2, 4) && !allows("nccl-lacks-send", 2, 28));
        assert!(allows("cccl-name-gone", 13, 0) && !allows("cccl-name-gone", 12, 9));
    }

    #[test]
    fn no_example_counts_as_a_warning_or_in_a_run_that_went_on_to_succeed() {
        for Cause { example, .. } in all() {
            assert_eq!(code(&format!("a.h:1:2: warning: {}", example.replace('\n', " "))), None, "{example}");
            for end in ["Successfully installed m-1.0", "Successfully built m", "Installed 1 package in 2ms"]
            {
                assert_eq!(code(&format!("{example}\n{end}\n")), None, "{example}");
            }
        }
    }
}
