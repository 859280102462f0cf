//! The variables, programs, paths and modules that a project's Python build was seen to use.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gpurig_host::{Environment, fs};
use serde::Deserialize;

use crate::compile::CompileSession;

/// No variable changes what these add to a build.
const PLAIN_PROGRAMS: [&str; 13] = [
    "ar",
    "file",
    "git",
    "hipconfig",
    "ldconfig",
    "lscpu",
    "nproc",
    "nvidia-smi",
    "ranlib",
    "rocminfo",
    "strip",
    "uname",
    "which",
];

/// As `build_wheel.py` writes it.
#[derive(Deserialize)]
pub(super) struct Record {
    pub(super) own: BTreeSet<String>,
    of_tools: BTreeSet<String>,
    lists_variables: bool,
    /// The sizes of an absent GPU that it was told.
    assumed: Vec<String>,
    /// By their full paths, with an empty one for a shell.
    programs: Vec<PathBuf>,
    sought: Vec<PathBuf>,
    listed: Vec<PathBuf>,
    pub(super) modules: Vec<PathBuf>,
}

impl Record {
    pub(super) fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    /// Those in the folder `shims` count as plain too.
    pub(super) fn ran_only_plain_programs(&self, shims: Option<&Path>) -> bool {
        let is_ours = |program: &Path| shims.is_some_and(|shims| program.starts_with(shims));
        self.programs
            .iter()
            .all(|program| is_ours(program) || PLAIN_PROGRAMS.contains(&fs::name(program).as_str()))
    }
}

/// Tells `session` of the record in `file`, from a build that ran in `env`. Our shims lie in the folder `shims`.
pub(super) fn note(file: &Path, shims: &Path, env: &Environment, session: &mut CompileSession) {
    let Some(record) = Record::read(file) else { return session.reads().is_open_ended = true };
    if !record.assumed.is_empty() {
        session.build().context.notice(format!(
            "the build asked for sizes of a GPU that is not here, and was told {}; if it compiles them in, build on that GPU",
            record.assumed.join(", ")
        ));
    }
    let are_programs_plain = record.ran_only_plain_programs(Some(shims));
    let Record { mut own, of_tools, lists_variables, sought, listed, modules, .. } = record;
    // The user's value of one that we replace has no effect. To a search path we only add.
    own.retain(|name| name.ends_with("PATH") || env.get(name) == session.build().context.env.get(name));
    let site = &session.toolchain().target.python.site.clone();
    let tops = modules.iter().filter_map(|file| file.strip_prefix(site).ok()?.iter().next());
    let reads = session.reads();
    reads.is_open_ended |= lists_variables || !are_programs_plain;
    reads.imports.extend(tops.map(|top| top.to_string_lossy().trim_end_matches(".py").to_lowercase()));
    reads.sought.extend(sought);
    reads.listed.extend(listed);
    reads.own.extend(own);
    reads.of_tools.extend(of_tools);
    session.watch().add(modules);
}
