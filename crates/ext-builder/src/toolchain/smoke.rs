//! Compiling and linking one tiny file, so that a broken toolchain fails in seconds. It also shows the machine's pace.

use std::path::Path;
use std::time::Duration;

use gpurig_host::{CancelToken, Command, Environment, Error, ErrorKind, Result, fs, vars};
use tracing::debug;

use super::{GpuToolkit, Toolchain};
use crate::base::diagnose;
use crate::base::unit::{Compiler, Pace};
use crate::toolchain::retarget::Retargeter;

const DEADLINE: Duration = Duration::from_secs(600);
/// The CPU time that nvcc takes for [`SOURCE`] where guesses hold, once and for each target.
const USUAL_SECONDS: [f64; 2] = [0.95, 0.42];

/// `cuda_fp16.h` needs CCCL, which NVIDIA's wheels ship apart; the launch needs the runtime library.
const SOURCE: &str = "#include <cuda_fp16.h>
#include <patchlevel.h>
__global__ void fill(__half *out) { *out = __float2half(PY_MINOR_VERSION); }
void launch(__half *out) { fill<<<1, 1>>>(out); }
";

const HIP_SOURCE: &str = "#include <hip/hip_runtime.h>
#include <patchlevel.h>
__global__ void fill(int *out) { *out = PY_MINOR_VERSION; }
void launch(int *out) { fill<<<1, 1>>>(out); }
";

pub(crate) fn test(toolchain: &Toolchain, dir: &Path, cancel: &CancelToken) -> Result<Pace> {
    let env = &toolchain.env;
    let failure = match attempt(toolchain, env, &dir.join("smoke"), cancel) {
        Ok(pace) => return Ok(pace),
        Err(failure) => failure,
    };
    let variable = vars::NVCC_APPEND_FLAGS;
    match env.get(variable) {
        Some(flags)
            if attempt(toolchain, env.clone().unset(variable), &dir.join("smoke-plain"), cancel).is_ok() =>
        {
            Err(Error::input(
                format!("{variable}={flags}: {failure}"),
                format!("correct or unset {variable}"),
            ))
        }
        _ => Err(failure),
    }
}

fn attempt(toolchain: &Toolchain, env: &Environment, dir: &Path, cancel: &CancelToken) -> Result<Pace> {
    let Toolchain { kit, compilers, archs, .. } = toolchain;
    let (name, source, tools, mut flags) = match kit {
        GpuToolkit::Cuda { toolkit, .. } => {
            ("smoke.cu", SOURCE, format!("{toolkit} with {}", compilers.nvcc_host), vec!["-Xcompiler".into()])
        }
        GpuToolkit::Rocm(toolkit) => ("smoke.hip", HIP_SOURCE, toolkit.to_string(), Vec::new()),
        GpuToolkit::CpuOnly => return Ok(Pace::UNKNOWN),
    };
    let Some(((compiler, program), runtime)) = kit.compiler().zip(kit.runtime()) else {
        return Ok(Pace::UNKNOWN);
    };
    fs::write(&dir.join(name), source)?;
    let mut env = env.clone();
    env.set_dir(dir);
    flags.extend(["-fPIC", "-std=c++17", "-c", name, "-o", "smoke.o"].map(String::from));
    let nvcc_host = compilers.nvcc_host.path.clone();
    Retargeter { archs: archs.clone(), nvcc_host, nvcc_threads: 1, ptx_once: false }
        .apply(compiler, &mut flags);
    let compile = Command::new(program, &env)
        .args(flags)
        .arg(format!("-I{}", toolchain.target.python.include.display()));
    let link = Command::new(&compilers.cxx.path, &env)
        .args(["-shared", "smoke.o", "-o", "smoke.so"])
        .args(kit.library_dirs().iter().map(|dir| format!("-L{}", dir.display())))
        .arg(format!("-l{runtime}"));

    let log = dir.join("toolchain-test.log");
    let mut cpu = Duration::ZERO;
    for (step, command) in [("compile", compile), ("link", link)] {
        let exit = command.spawn(&log)?.wait(DEADLINE, cancel)?;
        let status = exit.status;
        if status.success() {
            cpu += exit.cpu;
            continue;
        }
        let output = diagnose::read_log(&log);
        let (kind, cause) = match diagnose::ran_out_of_memory(status, &output) {
            true => (ErrorKind::Memory, "it ran out of memory".into()),
            false => (ErrorKind::Toolchain, diagnose::error_or_end(&output)),
        };

        let error = Error::new(kind, format!("{tools} cannot {step} a small test file\n{cause}"));
        return Err(error
            .with_fix(format!(
                "choose another toolkit with {}, or another compiler with CXX",
                kit.home_variables()[0]
            ))
            .with_log(&log));
    }
    debug!("the toolchain's test took {cpu:.2?} of CPU time");
    let usual = USUAL_SECONDS[0] + USUAL_SECONDS[1] * archs.len() as f64;
    Ok(if compiler == Compiler::Nvcc { Pace(cpu.as_secs_f64() / usual) } else { Pace::UNKNOWN })
}
