//! Judging the facts together. All is pure but [`examine`], which has the trials run first.

mod cuda;
mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use gpurig_host::Severity::{Error, Note, Warning};
use gpurig_host::vars;
pub use report::DoctorReport;

use crate::python::pip_install;
use crate::trial::{Goal, Tester};
use crate::version::numbers;
use crate::{
    Arch, ArchList, CancelToken, Context, Environment, Event, Facts, Finding, Overrides, Platform, Result,
    Settings, Version, codes, settings,
};

/// The usual `deadline` for [`examine`]. A first import of torch from a cluster file system is slow.
pub const TRIAL_DEADLINE: Duration = Duration::from_secs(90);

/// The findings of [`doctor()`], and those of trying: it starts the driver, imports torch and JAX, computes on each
/// GPU, and compiles small files. Each trial is a child process that gets `deadline`.
///
/// Nothing is tried for saved facts, so their verdict is at best "not tested". The only error is cancellation.
pub fn examine(
    facts: &Facts,
    archs: &[Arch],
    deadline: Duration,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<DoctorReport> {
    let goal = &goal(facts, archs);
    let trials = Tester { facts, goal, deadline, context: &Context::new(env, cancel, on_event) }.run()?;
    Ok(report::judge(facts, archs, goal, &trials))
}

fn goal(facts: &Facts, archs: &[Arch]) -> Goal {
    let by_target =
        archs.first().map(|arch| if arch.capability().is_some() { Platform::Cuda } else { Platform::Rocm });
    let platform = by_target.or(settings::platform(facts).ok().flatten());
    let archs = match settings::named_archs(facts, platform) {
        _ if !archs.is_empty() => archs.to_vec(),
        Ok(Some(named)) => named,
        _ => ArchList::native().resolve(&facts.gpus(platform)).unwrap_or_default(),
    };
    let for_cuda = platform == Some(Platform::Cuda) && !cuda::is_misnamed(facts);
    let with_toolkit = for_cuda.then(|| cuda::choose(facts, &archs).ok()).flatten();
    let tools = with_toolkit.or_else(|| Some((None, facts.compilers_for_torch().ok()?.choose(None).ok()?)));
    Goal { platform, archs, tools }
}

/// What the facts show to stand in the way of building for `archs` and running the result, errors first.
/// With no `archs`, the targets are those that a variable names, or else those of the GPUs.
///
/// It tries nothing, so an empty list does not prove that the machine works: [`examine`] does.
pub fn doctor(facts: &Facts, archs: &[Arch]) -> Vec<Finding> {
    let mut findings = facts.problems.clone();
    findings.extend(
        Settings::resolve(facts, &Overrides::default())
            .err()
            .map(|error| Finding::from_error(&error, codes::BAD_VARIABLE)),
    );
    let Goal { platform, archs, .. } = goal(facts, archs);

    findings.extend(python(facts).into_iter().chain(flavour(facts, platform)));
    match platform {
        Some(Platform::Cuda) => findings.extend(cuda::judge(facts, &archs)),
        Some(Platform::Rocm) => {
            findings.extend(rocm(facts).into_iter().chain(rocm_target(facts, &archs)).chain(compiler(facts)))
        }
        None => findings.extend(compiler(facts)),
    }
    findings.extend(libraries(facts).chain(libstdcxx(facts)).chain(no_gpu(facts)).chain(cmake(facts)));
    sort(&mut findings);
    findings
}

fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| {
        [Error, Warning, Note].iter().position(|&severity| severity == finding.severity)
    });
}

impl Facts {
    /// The findings of [`doctor()`] about the libraries that torch loads.
    #[doc(hidden)]
    pub fn library_findings(&self) -> Vec<Finding> {
        self.runtime.torch_findings.clone()
    }
}

fn python(facts: &Facts) -> Option<Finding> {
    let Some(python) = &facts.python.chosen else {
        return Some(Finding::warning(
            codes::NO_PYTHON,
            "there is no Python 3 on PATH",
            "apt-get install python3-dev",
        ));
    };
    if facts.torch.is_none() && facts.jax.is_none() {
        let message = format!("{} has neither torch nor JAX", python.executable.display());
        return Some(Finding::note(
            codes::NO_FRAMEWORK,
            message,
            pip_install(Some(python), "torch  # or name another with --python"),
        ));
    }
    let message =
        format!("there is no Python.h in {}, so no extension can be compiled", python.include.display());
    let fix = format!("apt-get install python{0}-dev  # or dnf install python{0}-devel", python.version);
    (!python.has_headers()).then(|| Finding::error(codes::NO_PYTHON_HEADERS, message, fix))
}

/// How to get a torch for the ROCm that is installed, or else for the newest.
fn rocm_torch(facts: &Facts) -> String {
    // The newest minor version of each ROCm for which PyTorch has an index, and uv a name.
    const INDEXES: [Version; 3] = [Version::new(5, 7), Version::new(6, 4), Version::new(7, 2)];
    let toolkit = facts.rocm.chosen.as_ref().or(facts.rocm.working().next());
    let installed = toolkit.and_then(|toolkit| toolkit.hip).unwrap_or(INDEXES[2]);
    match INDEXES.iter().find(|index| index.major == installed.major) {
        _ if toolkit.is_some_and(|toolkit| toolkit.dtk) => {
            "install Hygon's wheel of torch for this DTK".into()
        }
        Some(newest) => cuda::reinstalling_from(&format!("rocm{}", installed.min(*newest)), facts),
        None => format!("install a torch for ROCm {installed} from AMD's own index"),
    }
}

/// Whether torch is built for the platform and the GPUs.
fn flavour(facts: &Facts, platform: Option<Platform>) -> Option<Finding> {
    let torch = facts.torch.as_ref()?;
    let own = torch.platform();
    let fix = |platform| match platform {
        Some(Platform::Rocm) if own.is_some() && facts.variables.contains_key(vars::NVTE_USE_ROCM) => {
            "unset NVTE_USE_ROCM  # or install a torch for ROCm".into()
        }
        Some(Platform::Rocm) => rocm_torch(facts),
        _ => cuda::reinstalling_torch(facts),
    };
    let present =
        [Platform::Cuda, Platform::Rocm].into_iter().find(|&platform| !facts.gpus(Some(platform)).is_empty());
    let Some(own) = own else {
        let severity = if present.is_some() { Error } else { Warning };
        return Some(Finding::new(
            severity,
            codes::TORCH_CPU_ONLY,
            format!("torch {} has no GPU support", torch.version),
            fix(present),
        ));
    };
    let (wanted, why) = match (platform, present) {
        (Some(platform), _) if platform != own => (platform, "the build is"),
        (_, Some(present)) if facts.gpus(Some(own)).is_empty() => (present, "the GPUs are"),
        _ => return None,
    };
    let message = format!("torch {} is for {own}, and {why} for {wanted}", torch.version);
    Some(Finding::error(codes::TORCH_WRONG_PLATFORM, message, fix(Some(wanted))))
}

fn rocm(facts: &Facts) -> Option<Finding> {
    let torch_hip = facts.torch.as_ref().and_then(|torch| torch.hip);
    let fitting = facts.rocm.working().find(|toolkit| toolkit.mismatch(torch_hip).is_none());
    let fix = match (fitting, torch_hip) {
        (Some(other), _) => format!("export ROCM_PATH={}", gpurig_host::shell::join([&other.root])),
        (None, Some(hip)) => {
            format!("export ROCM_PATH=/opt/rocm  # after installing ROCm {hip}; for DTK, source its env.sh")
        }
        (None, None) => {
            "export ROCM_PATH=/opt/rocm  # after installing ROCm; for DTK, source its env.sh".into()
        }
    };
    let Some(toolkit) = facts.rocm.working().next() else {
        return Some(Finding::error(
            codes::NO_ROCM,
            "there is no hipcc, so nothing can be compiled for ROCm",
            fix,
        ));
    };
    if let Some(mismatch) = toolkit.mismatch(torch_hip) {
        return Some(Finding::error(
            codes::TOOLKIT_MISMATCH,
            format!("{toolkit} does not fit: {mismatch}"),
            fix,
        ));
    }
    let (ours, torch) = toolkit.hip.zip(torch_hip).filter(|(ours, torch)| ours != torch)?;
    let message = format!("hipcc has HIP {ours} and torch was built with HIP {torch}, which usually works");
    Some(Finding::warning(
        codes::TOOLKIT_MINOR_MISMATCH,
        message,
        format!("export ROCM_PATH=/opt/rocm-{torch}.0  # if it is installed"),
    ))
}

/// Only what is certain: a target that this does not know passes.
fn rocm_target(facts: &Facts, archs: &[Arch]) -> Option<Finding> {
    let toolkit = facts.rocm.chosen.as_ref().filter(|toolkit| !toolkit.dtk)?;
    archs.iter().find_map(|arch| {
        let needs = match arch.name().split(':').next()? {
            "gfx926" | "gfx928" | "gfx936" | "gfx938" => "Hygon's DTK",
            "gfx942" | "gfx950" | "gfx1200" | "gfx1201" if toolkit.hip? < Version::new(5, 7) => {
                "ROCm 6 or newer"
            }
            _ => return None,
        };
        let fix = format!("export ROCM_PATH=FOLDER  # of {needs}");
        Some(Finding::error(
            codes::TARGET_UNSUPPORTED,
            format!("{toolkit} cannot build for {arch}, which needs {needs}"),
            fix,
        ))
    })
}

fn compiler(facts: &Facts) -> Option<Finding> {
    let error = facts.compilers_for_torch().and_then(|able| able.choose(None)).err()?;
    // A variable that names a broken one is among the problems already.
    (!facts.compilers.misnamed).then(|| Finding::from_error(&error, codes::NO_COMPILER))
}

/// A report words its fixes for the active Python, and the doctor for the one that was examined.
fn libraries(facts: &Facts) -> impl Iterator<Item = Finding> {
    facts.library_findings().into_iter().map(|mut finding| {
        if let Some(torch) = facts.torch.as_ref().filter(|_| finding.code == codes::TORCH_BROKEN) {
            finding.fix = torch.mending(facts.interpreter());
        }
        finding
    })
}

fn libstdcxx(facts: &Facts) -> Option<Finding> {
    let (loaded, linked) = facts.runtime.libstdcxx.as_ref().zip(facts.runtime.compiler_libstdcxx.as_ref())?;
    let age = |name: &str| numbers(name.trim_start_matches("GLIBCXX_"));
    let message = format!(
        "the compiler links against {linked}, and Python loads only {loaded}, so what is built may not import"
    );
    let fix = format!(
        "export LD_PRELOAD={}  # in conda, update libstdcxx-ng",
        gpurig_host::shell::join([&linked.path])
    );
    (age(&loaded.glibcxx) < age(&linked.glibcxx))
        .then(|| Finding::warning(codes::LIBSTDCXX_OLDER_THAN_COMPILER, message, fix))
}

fn no_gpu(facts: &Facts) -> Option<Finding> {
    if !facts.gpus(None).is_empty() || facts.driver_faults().next().is_some() {
        return None;
    }
    let hidden = [&facts.nvidia_driver, &facts.amd_driver]
        .into_iter()
        .flatten()
        .flat_map(|driver| &driver.hidden)
        .next();
    Some(match hidden.and_then(|gpu| gpu.hidden_by.as_ref()) {
        Some(setting) => {
            let variable = setting.split('=').next().unwrap_or_default();
            Finding::warning(
                codes::GPUS_HIDDEN,
                format!("{setting} hides every GPU"),
                format!("unset {variable}"),
            )
        }
        None => {
            let fix = "srun --gpus 1 toolchain-probe doctor  # or run it on a GPU node in another way";
            Finding::note(codes::NO_GPU, "there is no GPU, so no driver was judged", fix)
        }
    })
}

fn cmake(facts: &Facts) -> Option<Finding> {
    let old = facts.cmake.working().next().filter(|_| facts.cmake.chosen.is_none())?;
    Some(Finding::warning(
        codes::CMAKE_TOO_OLD,
        format!("{old} is too old for CUDA and HIP projects"),
        pip_install(facts.interpreter(), "'cmake>=3.18'"),
    ))
}
