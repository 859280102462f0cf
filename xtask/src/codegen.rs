//! The generated files that are committed. With the PTX and the bindings, a build needs neither nvcc nor HIP's headers.

use std::fs::{self, File};
use std::process::Command;

use crate::tools::{self, Result, root};

const NVCC: &str = "cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]==13.0.2";
const KERNELS: [&str; 2] = ["crates/membw/src/gpu/kernels", "crates/membw/src/gpu/raw/patterns"];
/// nvcc writes its own PTX version, which older drivers refuse. ptxas proves that the code needs no more than this.
const PTX_HEADER: &str = ".version 6.0\n.target sm_53\n";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Write,
    /// Fails if a file is stale.
    Check,
}

pub(crate) fn ptx(mode: Mode) -> Result {
    KERNELS.iter().try_for_each(|kernels| ptx_of(kernels, mode))
}

fn ptx_of(kernels: &str, mode: Mode) -> Result {
    let bin = tools::python_packages(&[NVCC])?.0.join("nvidia/cu13/bin");
    let scratch = root().join("target/kernels.ptx");
    let source = format!("{kernels}.cu");
    tools::run(
        Command::new(bin.join("nvcc")).args(["-ptx", "-arch=compute_75", &source, "-o"]).arg(&scratch),
    )?;
    let compiled = fs::read_to_string(&scratch)?;
    let (_, body) = compiled.split_once(".target sm_75\n").ok_or("nvcc wrote no .target line")?;
    let name = gpurig_host::fs::name(source.as_ref());
    let lowered =
        format!("// Made from {name} by `cargo xtask codegen`.\n\n{PTX_HEADER}{}\n", body.trim_end());
    fs::write(&scratch, &lowered)?;
    for target in ["-arch=sm_75", "-arch=sm_120"] {
        tools::run(
            Command::new(bin.join("ptxas")).args([target, "-o", "target/kernels.cubin"]).arg(&scratch),
        )?;
    }
    settle(&format!("{kernels}.ptx"), &lowered, mode)
}

pub(crate) fn hip_bindings(mode: Mode) -> Result {
    let scratch = root().join("target/bindings.rs");
    for library in ["runtime", "rtc"] {
        let mut bindgen = tools::cargo(&["run", "--quiet", "--package", "gpurig-codegen", "--", library]);
        tools::run(bindgen.stdout(File::create(&scratch)?))?;
        settle(&format!("crates/hip-sys/src/generated/{library}.rs"), &fs::read_to_string(&scratch)?, mode)?;
    }
    Ok(())
}

/// The schemas, the manual's tables and the snapshots of outputs, each of which a test holds current.
pub(crate) fn expectations() -> Result {
    let mut tests =
        tools::cargo(&["test", "--lib", "--test", "every_command", "--", "published_", "snapshot"]);
    tools::run(tests.env("UPDATE_EXPECT", "1"))
}

pub(crate) fn settle(file: &str, fresh: &str, mode: Mode) -> Result {
    let path = root().join(file);
    match mode {
        Mode::Write => Ok(gpurig_host::fs::write(&path, fresh)?),
        Mode::Check if fs::read_to_string(path)? == fresh => Ok(()),
        Mode::Check => Err(format!("{file} is stale: run `cargo xtask codegen`").into()),
    }
}
