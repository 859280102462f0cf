//! Getting what the benchmarks of build speed need, and running them.

use std::ffi::OsString;
use std::process::Command;

use gpurig_host::{Context, Environment};
use toolchain_probe::Torch;

use crate::tools::{self, Result, cargo, root};

const TORCH: &str = "2.11.0";
const SDISTS: [(&str, &str, &str); 3] = [
    ("--flash-attn", "flash-attn", "2.8.3.post2"),
    ("--transformer-engine", "transformer-engine-torch", "2.21.0"),
    // It holds a copy of FlashAttention-3.
    ("--xformers", "xformers", "0.0.34"),
];

const PACKAGES: [(&str, &str); 7] = [
    ("torchsort", "0.1.10"),
    ("torch-spline-conv", "1.2.2"),
    ("deepspeed", "0.20.4"),
    ("mamba-ssm", "2.3.2.post1"),
    ("gsplat", "1.5.3"),
    ("torch-cluster", "1.6.3"),
    ("natten", "0.21.7"),
];

pub(crate) fn run(args: &[OsString]) -> Result {
    run_script(
        "benches/build_speed/compare.py",
        &SDISTS.map(|(flag, name, version)| (format!("{flag}="), name, version)),
        &["pytest", "transformers"],
        args,
    )
}

/// Builds those of [`PACKAGES`] that `args` names, or else all.
pub(crate) fn packages(args: &[OsString]) -> Result {
    let (named, flags): (Vec<_>, Vec<_>) =
        args.iter().cloned().partition(|arg| PACKAGES.iter().any(|(name, _)| arg == name));
    let chosen = PACKAGES.into_iter().filter(|(name, _)| named.is_empty() || named.contains(&name.into()));
    let sdists: Vec<_> = chosen.map(|(name, version)| (format!("--sdist={name}="), name, version)).collect();
    run_script("benches/packages/build.py", &sdists, &[], &flags)
}

/// Each sdist has the start of the argument that gives its file to the script, its name and its version.
/// `needs` are the Python packages that the script imports.
fn run_script(script: &str, sdists: &[(String, &str, &str)], needs: &[&str], args: &[OsString]) -> Result {
    tools::run(&mut cargo(&["build", "--release", "--locked", "--bin", "ext-builder"]))?;
    let mut command =
        tools::with_context(&Environment::current()?, |context| prepare(script, sdists, needs, context))?;
    tools::run(command.args(args))
}

/// The tools go into the user's cache, where a build would put them too.
fn prepare(
    script: &str,
    sdists: &[(String, &str, &str)],
    needs: &[&str],
    context: &Context,
) -> Result<Command> {
    let python = gpurig_python::torch_environment(TORCH, context)?;
    let cuda = Torch::find(&python)?.and_then(|torch| torch.cuda).ok_or("this torch is not for CUDA")?;
    let toolkit = gpurig_python::install_toolkit(&python, cuda, context)?;
    // What upstream's own build needs.
    let packages = gpurig_python::package_folder(
        &python,
        &[&["ninja", "packaging", "psutil", "pip", "wheel", "cmake"], needs].concat(),
        context,
    )?;

    let mut command = Command::new(&python.executable);
    command
        .env("CUDA_HOME", gpurig_python::cuda_home::assemble(&toolkit, &python, context)?)
        .env(
            "PATH",
            context.env.clone().prepend("PATH", packages.join("bin")).get("PATH").unwrap_or_default(),
        )
        .env("PYTHONPATH", &packages)
        .args([script, "--ext-builder"])
        .arg(
            root()
                .join(context.env.get("CARGO_TARGET_DIR").unwrap_or("target".into()))
                .join("release/ext-builder"),
        );
    for (start, name, version) in sdists {
        let sdist = gpurig_python::Sdist::find(name, &format!("=={version}"), Some(&python), context)?;
        let sdist = sdist.fetch(context)?;
        command.arg(format!("{start}{}", sdist.display()));
    }
    Ok(command)
}
