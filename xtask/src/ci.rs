//! Every check that a change must pass.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use gpurig_host::Environment;

use crate::api;
use crate::codegen::{self, Mode};
use crate::tools::{self, Result, cargo, root};

const PYTHON_TOOLS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];
/// The folder in `bins/tests` that needs each, where it looks for it, a file that shows it is there, and its package.
const FROM_CONDA: [(&str, &str, &str, &str); 3] = [
    ("membw", "target/tmp/hip-6.3", "lib/libhiprtc.so", "hip-runtime-amd=6.3.3"),
    ("ext_builder", "target/tmp/minio", "bin/minio", "minio-server"),
    ("ext_builder", "target/tmp/gcc-14", "bin/g++", "gxx=14"),
];
/// A word in the names of the tests that would take CI past its time limit.
const LONG: &str = "at_length";
/// A test program, in a script that cargo runs in its place.
const RUN: &str = r#""$0" "$@""#;
/// Each area of `cargo xtask test`, its packages as a shell pattern, and its folders in `bins/tests`.
const AREAS: [(&str, &str, &[&str]); 7] = [
    ("accept", "gpurig-accept|gpurig-collectives", &["accept"]),
    ("env-provision", "env-provision", &["env_provision"]),
    ("ext-builder", "ext-builder", &["ext_builder", "flash_attn"]),
    ("membw", "membw", &["membw"]),
    ("mpi-launch", "mpi-launch", &["mpi_launch"]),
    ("toolchain-probe", "toolchain-probe", &["toolchain_probe"]),
    ("shared", "gpurig-*", &["every_command"]),
];

pub(crate) fn run() -> Result {
    lint()?;
    // Two sets of tests keep the cores busy while the others wait for hosts and downloads, and they give way to those.
    let case = "case $CARGO_PKG_NAME/${0##*/} in gpurig/ext_builder-*|gpurig/flash_attn-*)";
    let lanes = [format!("{case} exec nice -n 5 {RUN}; esac"), format!("{case} ;; *) exec {RUN}; esac")];
    test(&[], &["--skip".into(), LONG.into()], &lanes)?;
    println!("skipped: the tests named *{LONG}*, which `cargo xtask test ext-builder {LONG}` runs");
    Ok(())
}

pub(crate) fn lint() -> Result {
    tools::run(&mut cargo(&["fmt", "--all", "--check"]))?;
    tools::run(&mut cargo(&["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]))?;
    let mut doc = cargo(&["doc", "--workspace", "--lib", "--no-deps", "--locked"]);
    tools::run(doc.env("RUSTDOCFLAGS", "-D warnings"))?;
    lint_python()?;
    crate::layers::check()?;
    codegen::ptx(Mode::Check)?;
    if has_hip_5() || !may_skip() {
        codegen::hip_bindings(Mode::Check)?;
    } else {
        println!("skipped: the check of the HIP bindings, which needs libamdhip64-dev and libclang-dev");
    }
    if api::can_list() || !may_skip() {
        api::listings(Mode::Check)?;
    } else {
        println!("skipped: the check of the public API, which needs Rust {}", api::RUST);
    }
    Ok(())
}

/// Runs the unit and end-to-end tests of `area`. `filters` are for the test harness.
pub(crate) fn test_area(area: &OsStr, filters: &[OsString]) -> Result {
    let unknown = || format!("the areas are {}", AREAS.map(|(name, ..)| name).join(", "));
    let (_, packages, folders) = AREAS.iter().find(|(name, ..)| area == *name).ok_or_else(unknown)?;
    // `--package` would change the features of dependencies and rebuild them, so a runner passes over the other packages.
    let runner = format!("case $CARGO_PKG_NAME in gpurig|{packages}) exec {RUN}; esac");
    let selection: Vec<_> = folders.iter().flat_map(|folder| ["--test", folder]).chain(["--lib"]).collect();
    test(&selection, filters, &[runner])
}

/// Runs `cargo test` under each of the scripts `runners` at once.
fn test(selection: &[&str], filters: &[OsString], runners: &[String]) -> Result {
    let env = Environment::current()?;
    let has = |program: &str| env.clone().prepend("PATH", "/usr/sbin").which(program).is_some();
    for (folder, prefix, file, package) in FROM_CONDA {
        let is_tested = selection.is_empty() || selection.contains(&folder);
        if is_tested && has("micromamba") && !root().join(prefix).join(file).exists() {
            let create =
                ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
            tools::run(Command::new("micromamba").args(create).arg(root().join(prefix)).arg(package))?;
        }
    }
    // A word in the tests' names, whether they can run here, and what they need.
    let needs = [
        ("as_root", rustix::process::geteuid().is_root(), "root"),
        ("hip_5", has_hip_5(), "Debian's libamdhip64-dev, hipcc and libclang-dev"),
        ("hip_6", has("micromamba"), "micromamba"),
        ("both_torches", has("micromamba"), "micromamba"),
        (
            "system_tools",
            has("cmake") && has("mpirun") && has("ninja"),
            "cmake, ninja-build, pybind11-dev and openmpi-bin",
        ),
        ("with_stores", has("nginx") && has("micromamba"), "nginx and micromamba"),
        ("with_conda", has("micromamba"), "micromamba"),
        (
            "cluster_tools",
            has("slurmd") && has("munged") && Path::new("/usr/share/lmod").is_dir(),
            "slurm-wlm, munge, lmod and iproute2",
        ),
        (
            "mpi_tools",
            ["mpicc.openmpi", "sshd", "rsync", "slurmd", "tc", "micromamba"].into_iter().all(has),
            "openmpi-bin, libopenmpi-dev, openssh-server, rsync, slurm-wlm, iproute2 and micromamba",
        ),
        ("in_docker", has("dockerd") && has("busybox"), "docker.io and busybox-static"),
        ("in_podman", has("podman") && has("busybox"), "podman and busybox-static"),
    ];
    let skipped: Vec<_> = needs.iter().filter(|(_, possible, _)| may_skip() && !possible).collect();
    let start = |runner| {
        let runner = format!("target.{}.runner=['sh', '-c', '{runner}']", tools::host_target());
        // That program has no tests, and would take a minute to compile once more.
        let mut test =
            cargo(&["test", "--workspace", "--exclude", "gpurig-codegen", "--locked", "--config", &runner]);
        test.args(selection)
            .args(["--no-fail-fast", "--", "--include-ignored"])
            .args(filters)
            .current_dir(root());
        test.args(skipped.iter().flat_map(|(word, ..)| ["--skip", word])).spawn()
    };
    let started = runners.iter().map(start).collect::<std::io::Result<Vec<_>>>()?;
    let endings = started.into_iter().map(|mut test| test.wait()).collect::<std::io::Result<Vec<_>>>()?;
    if !endings.iter().all(|ending| ending.success()) {
        return Err("a test failed".into());
    }
    for (word, _, need) in skipped {
        println!("skipped: the tests named *{word}*, which need {need}");
    }
    Ok(())
}

fn may_skip() -> bool {
    std::env::var_os("CI").is_none_or(|value| value.is_empty())
}

fn has_hip_5() -> bool {
    Path::new("/usr/include/hip").is_dir()
}

fn lint_python() -> Result {
    let (packages, python) = tools::python_packages(&PYTHON_TOOLS)?;
    tools::run(Command::new(packages.join("bin/ruff")).arg("check"))?;
    tools::run(Command::new(packages.join("bin/ruff")).args(["format", "--check"]))?;
    tools::run(Command::new(python).args(["-m", "mypy"]).env("PYTHONPATH", packages))
}
