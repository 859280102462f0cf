//! Running programs from the checkout, and installing the ones that come from a package index.

use std::path::{Path, PathBuf};
use std::process::Command;

use gpurig_host::{CancelToken, Context, Environment, Event};
use toolchain_probe::Python;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub(crate) fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub(crate) fn host_target() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}

pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    // `cargo run` describes xtask in these, and a build script that watches them would run again.
    for (name, _) in std::env::vars_os().filter(|(name, _)| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start))
    }) {
        command.env_remove(name);
    }
    command.args(args);
    command
}

/// Installs `requirements` in a folder under `target`, and returns that with the interpreter that they are for.
pub(crate) fn python_packages(requirements: &[&str]) -> Result<(PathBuf, PathBuf)> {
    with_context(Environment::current()?.set("GPURIG_CACHE_DIR", root().join("target/tools")), |context| {
        let python = Python::on_path(context)
            .find(|python| python.version.minor >= 10)
            .ok_or("this needs Python 3.10 or newer on PATH")?;
        Ok((gpurig_python::package_folder(&python, requirements, context)?, python.executable))
    })
}

/// Runs `work` with a context that prints its steps.
pub(crate) fn with_context<T>(env: &Environment, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
    let tell = |event| {
        if let Event::Step(text) = event {
            eprintln!("{text}");
        }
    };
    work(&Context::new(env, &CancelToken::default(), &tell))
}

/// Runs `command` in the checkout, and fails if it does.
pub(crate) fn run(command: &mut Command) -> Result {
    let program = gpurig_host::fs::name(command.get_program().as_ref());
    let shown = format!("{program} {}", gpurig_host::shell::join(command.get_args()));
    eprintln!("$ {shown}");
    let status =
        command.current_dir(root()).status().map_err(|cause| format!("cannot run {program}: {cause}"))?;
    if status.success() { Ok(()) } else { Err(format!("`{shown}` failed").into()) }
}
