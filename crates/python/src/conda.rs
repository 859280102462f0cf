//! Packages from conda-forge, for what no wheel holds.

use std::path::{Path, PathBuf};

use gpurig_host::{Command, Context, Environment, Error, ErrorKind, Result, fs};

use crate::INSTALL_DEADLINE;

/// The user's micromamba, mamba and conda, the fastest first.
pub fn conda_programs(env: &Environment) -> Vec<PathBuf> {
    // After shell activation these are functions, and the programs are off PATH.
    let named: Vec<_> =
        ["MAMBA_EXE", "CONDA_EXE"].iter().filter_map(|name| env.which(env.path(name)?)).collect();
    let find =
        |name: &str| env.which(name).or_else(|| named.iter().find(|path| fs::name(path) == name).cloned());
    ["micromamba", "mamba", "conda"].into_iter().filter_map(find).collect()
}

/// Makes an environment at `prefix`.
pub(crate) fn create(prefix: &Path, packages: &[String], context: &Context) -> Result<()> {
    let tool = conda_programs(context.env).into_iter().next().ok_or_else(|| {
        Error::new(
            ErrorKind::Toolchain,
            "it comes from conda-forge, and there is no micromamba, mamba or conda on PATH",
        )
    })?;
    let options =
        ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    Command::new(tool, context.env)
        .args(options)
        .arg(prefix)
        .args(packages)
        .output(INSTALL_DEADLINE, context.cancel)?;
    Ok(())
}
