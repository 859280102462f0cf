//! From a bare machine to a working toolchain: look, choose, and install what is missing.

mod libraries;
pub(crate) mod retarget;
pub(crate) mod settings;
pub(crate) mod smoke;
mod target;
mod tools;

use gpurig_host::{Context, Error, Result, vars};
pub(crate) use target::Target;
use toolchain_probe::{
    Arch, ChosenCompilers, CudaToolkit, Facts, HostCompilers, Platform, RocmToolkit, Version, codes, doctor,
    fit,
};
pub(crate) use tools::{GpuToolkit, Toolchain};

use crate::base::options::Options;

/// The doctor's findings that rule out a ROCm build.
const ROCM_OBSTACLES: [&str; 3] = [codes::NO_ROCM, codes::TOOLKIT_MISMATCH, codes::TARGET_UNSUPPORTED];

/// What a build asks of the machine.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Requirements {
    /// `None` for a CPU-only wheel.
    pub(crate) platform: Option<Platform>,
    pub(crate) archs: Vec<Arch>,
    pub(crate) torch: bool,
}

/// What the machine has, and the choice among it. Nothing has been changed yet.
pub(crate) struct Survey {
    pub(crate) requirements: Requirements,
    pub(crate) target: Option<Target>,
    pub(crate) torch_version: Option<String>,
    /// The release that a toolkit is chosen or installed for.
    pub(crate) cuda_release: Option<Version>,
    pub(crate) cuda: Option<CudaToolkit>,
    pub(crate) rocm: Option<RocmToolkit>,
    pub(crate) compilers: ChosenCompilers,
    candidates: HostCompilers,
}

impl Survey {
    pub(crate) fn take(
        target: Option<Target>,
        requirements: Requirements,
        options: &Options,
        context: &Context,
    ) -> Result<Self> {
        Self::around(target, HostCompilers::look(context)?, requirements, options, context)
    }

    fn around(
        target: Option<Target>,
        candidates: HostCompilers,
        requirements: Requirements,
        options: &Options,
        context: &Context,
    ) -> Result<Self> {
        target.iter().try_for_each(|target| target.check(requirements.torch, requirements.platform))?;
        let torch_version = match &target {
            Some(target) => target.torch.as_ref().map(|torch| torch.version.clone()),
            None => Some(target::managed_torch(options).into()),
        };
        let candidates = candidates.for_torch(torch_version.as_deref().filter(|_| requirements.torch))?;
        let compilers = candidates.choose(None)?;
        let mut survey = Self {
            requirements,
            target,
            torch_version,
            cuda_release: None,
            cuda: None,
            rocm: None,
            compilers,
            candidates,
        };
        match survey.requirements.platform {
            Some(Platform::Rocm) => survey.choose_rocm(context)?,
            Some(_) => survey.choose_cuda(options, context)?,
            None => {}
        }
        Ok(survey)
    }

    fn choose_cuda(&mut self, options: &Options, context: &Context) -> Result<()> {
        let (target, archs) = (self.target.as_ref(), &self.requirements.archs);
        let named = CudaToolkit::from_env(context)?;
        let mut toolkits = CudaToolkit::discover(target.map(|target| &target.python), context);
        toolkits.extend(gpurig_python::cached_toolkits(context)?);
        context.cancel.check()?;
        let builds_targets = |toolkit: &&CudaToolkit| fit::toolkit(toolkit, toolkit.version, archs).is_ok();
        let at_hand = named.as_ref().or(toolkits.iter().find(builds_targets)).map(|toolkit| toolkit.version);
        self.cuda_release = match target {
            Some(target) => target
                .torch
                .as_ref()
                .and_then(|torch| torch.cuda)
                .or(at_hand)
                .or(Some(target::DEFAULT_TORCH_CUDA)),
            None => (self.torch_version.as_deref() == Some(target::DEFAULT_TORCH))
                .then_some(target::DEFAULT_TORCH_CUDA),
        };
        let is_preferred = |toolkit: &CudaToolkit| {
            let fits = |wanted| toolkit.version <= wanted && fit::toolkit(toolkit, wanted, archs).is_ok();
            options.preferred_toolkit.as_ref() == Some(&toolkit.root) && self.cuda_release.is_some_and(fits)
        };
        if toolkits.iter().any(is_preferred) {
            toolkits.retain(is_preferred);
        }
        (self.cuda, self.compilers) =
            fit::choose(self.cuda_release, named.as_ref(), &toolkits, &self.candidates, archs)?;
        if let (None, Some(wanted), Some(_)) = (&self.cuda, self.cuda_release, target) {
            let misfits = toolkits.iter().filter_map(|toolkit| fit::toolkit(toolkit, wanted, archs).err());
            misfits.for_each(|misfit| context.notice(format!("{misfit}, so it is not used")));
        }
        Ok(())
    }

    /// No package index has hipcc, so there is nothing to install.
    fn choose_rocm(&mut self, context: &Context) -> Result<()> {
        if self.target.is_none() && self.requirements.torch {
            let message = "there is no environment with a ROCm torch, and gpurig installs only CUDA's";
            return Err(Error::toolchain(message, "activate one, or name it with --python"));
        }
        let facts = self
            .target
            .as_ref()
            .map_or_else(|| Facts::gather_in(None, context), |target| Ok(target.facts.clone()))?;
        if let Some(name) =
            [vars::ROCM_PATH, vars::ROCM_HOME].into_iter().find(|name| context.env.get(name).is_some())
            && let Some(loser) = facts.rocm.losers.iter().find(|loser| loser.origin == name)
        {
            let message = format!("{name}={}: {}", loser.path.display(), loser.reason);
            return Err(Error::input(
                message,
                format!("set {name} to the ROCm or DTK that torch was built with"),
            ));
        }
        let findings = doctor(&facts, &self.requirements.archs);
        if let Some(obstacle) =
            findings.iter().find(|finding| ROCM_OBSTACLES.contains(&finding.code.as_str()))
        {
            let message = &obstacle.message;
            return Err(Error::toolchain(message, &obstacle.fix).with_code(&obstacle.code));
        }
        self.rocm = facts.rocm.chosen;
        Ok(())
    }

    fn lacks_nvcc(&self) -> bool {
        self.requirements.platform == Some(Platform::Cuda) && self.cuda.is_none()
    }

    /// Whether torch and the compilers are all installed.
    pub(crate) fn is_complete(&self) -> bool {
        self.target.is_some() && !self.lacks_nvcc()
    }

    /// Installs torch if there is no target, and chooses again among what there is then.
    pub(crate) fn with_target(self, options: &Options, context: &Context) -> Result<Self> {
        if self.target.is_some() {
            return Ok(self);
        }
        let target = Target::install(options, context)?;
        Self::around(Some(target), self.candidates, self.requirements, options, context)
    }

    /// Likewise for nvcc.
    pub(crate) fn with_toolkit(self, options: &Options, context: &Context) -> Result<Self> {
        let (Some(target), Some(release), true) = (&self.target, self.cuda_release, self.lacks_nvcc()) else {
            return Ok(self);
        };
        refuse_offline(
            options,
            &format!("no CUDA {} toolkit here fits", release.major),
            "set CUDA_HOME to one",
        )?;
        gpurig_python::install_toolkit(&target.python, release, context)?;
        Self::around(self.target, self.candidates, self.requirements, options, context)
    }
}

pub(crate) fn refuse_offline(options: &Options, lack: &str, fix: &str) -> Result<()> {
    if options.offline {
        let message = format!("{lack}, and --offline forbids a download");
        return Err(Error::toolchain(message, format!("{fix}, or run once without --offline")));
    }
    Ok(())
}
