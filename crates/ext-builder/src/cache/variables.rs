//! The variables that a build read, and whether they still have the same values.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gpurig_host::address::Address;
use gpurig_host::{Environment, vars};
use serde::{Deserialize, Serialize};

use super::{KeyHasher, Roots};

/// They differ between two terminals. In these lists, `*` ends a prefix.
const OF_THE_SHELL: [&str; 23] = [
    "_",
    "_GPURIG_*",
    "COLORTERM",
    "COLUMNS",
    "DBUS_*",
    "DISPLAY",
    "LINES",
    "LS_COLORS",
    vars::NO_COLOR,
    "OLDPWD",
    "PWD",
    vars::RUST_LOG,
    "SHLVL",
    "SSH_*",
    "STY",
    "TERM",
    "TERM_*",
    "TMUX*",
    "VSCODE_*",
    "WINDOW",
    "WINDOWID",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_*",
];

/// To gpurig, torch and setuptools these say where and how fast to work. What they lead to is compared by itself.
const OF_THE_MEANS: [&str; 28] = [
    "ALL_PROXY",
    "AWS_*",
    vars::CUDA_VISIBLE_DEVICES,
    "GOOGLE_*",
    "GPURIG_*",
    vars::HIP_VISIBLE_DEVICES,
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    vars::MAX_JOBS,
    "NETRC",
    "NO_PROXY",
    vars::NVCC_THREADS,
    "PATH",
    "PIP_*",
    vars::ROCR_VISIBLE_DEVICES,
    "SLURM_*",
    "SLURMD_*",
    "SSL_CERT_*",
    "TEMP",
    "TMP",
    "TMPDIR",
    "UV_*",
    "XDG_*",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// The targets are chosen before the build, which is told of them.
const OF_THE_TARGETS: [&str; 3] =
    [vars::FLASH_ATTN_CUDA_ARCHS, vars::PYTORCH_ROCM_ARCH, vars::TORCH_CUDA_ARCH_LIST];
/// They change the code of any build, on any machine.
const OF_THE_FLAGS: [&str; 6] =
    ["CFLAGS", "CPPFLAGS", "CXXFLAGS", "HIPCC_COMPILE_FLAGS_APPEND", "LDFLAGS", vars::NVCC_APPEND_FLAGS];
/// The interpreter and the linker read these, and tell nobody.
const UNSEEN: [&str; 3] = ["LD_RUN_PATH", "PYTHONPATH", "SOURCE_DATE_EPOCH"];

/// What a package's build was seen to depend on.
#[derive(Debug, Default)]
pub(crate) struct Reads {
    /// The variables that the package's own code asked for, but for those that it gets from us.
    pub(crate) own: BTreeSet<String>,
    /// Those that torch, setuptools and their like asked for.
    pub(crate) of_tools: BTreeSet<String>,
    /// Whether it went through all variables, or ran a program that may have.
    pub(crate) is_open_ended: bool,
    /// The top-level modules that it imported from the environment, in lower case.
    pub(crate) imports: BTreeSet<String>,
    /// The paths that it opened or asked about, and the folders that it listed, if they may lie outside its source.
    pub(crate) sought: Vec<PathBuf>,
    pub(crate) listed: Vec<PathBuf>,
}

/// Which variables count besides the named ones.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Extent {
    Named,
    AllButMeans,
    All,
}

/// Some variables, with a hash of their values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variables {
    pub(crate) names: BTreeSet<String>,
    pub(crate) extent: Extent,
    digest: String,
}

impl Variables {
    pub(crate) fn new(names: BTreeSet<String>, extent: Extent, env: &Environment, roots: &Roots) -> Self {
        let counts = |name: &str| {
            let is_swept_up = match extent {
                Extent::Named => false,
                Extent::AllButMeans => !is_among(name, &OF_THE_MEANS),
                Extent::All => true,
            };
            !is_among(name, &OF_THE_TARGETS)
                && (names.contains(name) || is_swept_up && !is_among(name, &OF_THE_SHELL))
        };
        let mut key = KeyHasher::default();
        for (name, value) in env.vars().filter(|(name, _)| counts(&name.to_string_lossy())) {
            // A short password could be guessed from its hash.
            let value = Address::new(roots.hide(&value.to_string_lossy())).without_login();
            key.field(name.as_encoded_bytes()).field(value);
        }
        Self { names, extent, digest: key.finish() }
    }

    /// All that could have shaped a wheel on this machine.
    pub(crate) fn of_build(reads: &Reads, env: &Environment, roots: &Roots) -> Self {
        let mut names = &reads.of_tools | &env.names_read();
        names.retain(|name| !is_among(name, &OF_THE_SHELL) && !is_among(name, &OF_THE_MEANS));
        names.extend(
            reads.own.iter().cloned().chain(OF_THE_FLAGS.iter().chain(&UNSEEN).map(|&name| name.into())),
        );
        Self::new(names, if reads.is_open_ended { Extent::All } else { Extent::Named }, env, roots)
    }

    /// Those that another machine must share, to be served by the wheel. Its tools lie elsewhere, and are verified.
    pub(crate) fn of_wheel(reads: &Reads, env: &Environment, roots: &Roots) -> Self {
        let own = reads
            .own
            .iter()
            .filter(|name| !["HOME", "PATH", vars::MAX_JOBS, vars::NVCC_THREADS].contains(&name.as_str()));
        let names = own.cloned().chain(OF_THE_FLAGS.map(String::from)).collect();
        Self::new(names, if reads.is_open_ended { Extent::AllButMeans } else { Extent::Named }, env, roots)
    }

    pub(crate) fn hold(&self, env: &Environment, roots: &Roots) -> bool {
        *self == Self::new(self.names.clone(), self.extent, env, roots)
    }

    pub(crate) fn digest(&self) -> &str {
        &self.digest
    }
}

fn is_among(name: &str, patterns: &[&str]) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern.strip_suffix('*').map_or(name == *pattern, |start| name.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_counts_if_the_package_may_have_read_it() {
        let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let named = Reads {
            own: names(&["SLURM_JOB_PARTITION"]),
            of_tools: names(&["TMPDIR", "TORCH_X"]),
            ..Reads::default()
        };
        let open_ended = Reads { is_open_ended: true, ..Reads::default() };
        let (before, roots) = (Environment::empty("/").noting_reads(), Roots::default());
        before.get("USE_FAST");
        for (changed, counts) in [
            ("SLURM_JOB_PARTITION", [true, true]),
            ("TORCH_X", [true, true]),
            ("USE_FAST", [true, true]),
            ("CFLAGS", [true, true]),
            ("TMPDIR", [false, true]),
            ("OTHER", [false, true]),
            ("SSH_CLIENT", [false, false]),
        ] {
            let is_stale = |reads| {
                !Variables::of_build(reads, &before, &roots).hold(before.clone().set(changed, ""), &roots)
            };
            assert_eq!([is_stale(&named), is_stale(&open_ended)], counts, "{changed}");
        }
    }
}
