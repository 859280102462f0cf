//! The known causes of failed builds and imports, which `table.toml` lists.

use std::sync::LazyLock;

use gpurig_host::toml_file::TomlFile;
use regex::Regex;
use serde::Deserialize;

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
    pub(crate) cure: Option<Remedy>,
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
    all().iter().find(|cause| Regex::new(&cause.evidence).is_ok_and(|evidence| evidence.is_match(error)))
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
