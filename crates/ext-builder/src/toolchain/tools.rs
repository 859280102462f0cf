//! Tools that are all installed and fit together, and the environment that they run in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gpurig_host::{CancelToken, Command, Context, Environment, Error, Result, vars};
use toolchain_probe::{Arch, ChosenCompilers, CudaToolkit, Python, RocmToolkit};

use super::{Survey, Target, libraries};
use crate::base::context::Downloads;
use crate::base::unit::Compiler;
use crate::base::workdir::{WorkDir, check_compilable};
use crate::cache::Roots;
use crate::toolchain::retarget::announce;

/// The GPU compiler, with its headers and libraries.
pub(crate) enum GpuToolkit {
    Cuda { toolkit: CudaToolkit, home: PathBuf },
    Rocm(RocmToolkit),
    CpuOnly,
}

impl GpuToolkit {
    /// The folder that `CUDA_HOME` or `ROCM_PATH` names.
    pub(crate) fn home(&self) -> Option<&Path> {
        match self {
            Self::Cuda { home, .. } => Some(home),
            Self::Rocm(toolkit) => Some(&toolkit.root),
            Self::CpuOnly => None,
        }
    }

    /// The variables that name [`home`](Self::home).
    pub(crate) fn home_variables(&self) -> &'static [&'static str] {
        match self {
            Self::Cuda { .. } => &[vars::CUDA_HOME, vars::CUDA_PATH],
            Self::Rocm(_) => &[vars::ROCM_PATH, vars::ROCM_HOME],
            Self::CpuOnly => &[],
        }
    }

    pub(crate) fn compiler(&self) -> Option<(Compiler, PathBuf)> {
        match self {
            Self::Cuda { home, .. } => Some((Compiler::Nvcc, home.join("bin/nvcc"))),
            Self::Rocm(toolkit) => Some((Compiler::Hipcc, toolkit.hipcc.clone())),
            Self::CpuOnly => None,
        }
    }

    pub(crate) fn include_dirs(&self) -> Vec<PathBuf> {
        self.folders(&["include", "hip/include"])
    }

    pub(crate) fn library_dirs(&self) -> Vec<PathBuf> {
        self.folders(&["lib64", "lib", "hip/lib"])
    }

    /// The runtime library, as `-l` takes it.
    pub(crate) fn runtime(&self) -> Option<&'static str> {
        let has = |name| self.library_dirs().iter().any(|dir| dir.join(name).exists());
        match self {
            Self::Cuda { .. } => Some("cudart"),
            Self::Rocm(_) if has("libgalaxyhip.so") && !has("libamdhip64.so") => Some("galaxyhip"),
            Self::Rocm(_) => Some("amdhip64"),
            Self::CpuOnly => None,
        }
    }

    /// None for `/usr`, whose folders the compilers search anyway, and in an order that matters.
    fn folders(&self, names: &[&str]) -> Vec<PathBuf> {
        let home = self.home().filter(|home| *home != Path::new("/usr"));
        home.iter()
            .flat_map(|home| names.iter().map(|name| home.join(name)))
            .filter(|dir| dir.is_dir())
            .collect()
    }
}

pub(crate) struct Toolchain {
    pub(crate) target: Target,
    pub(crate) kit: GpuToolkit,
    pub(crate) archs: Vec<Arch>,
    pub(crate) compilers: ChosenCompilers,
    /// What the package's build and the compilers run in.
    pub(crate) env: Environment,
    /// A prefix of links to NCCL, RCCL and cuDNN, if the toolkit does not lead to the ones that were chosen.
    pub(crate) libraries: Option<PathBuf>,
    /// The folders of private Python packages.
    pub(crate) packages: Vec<PathBuf>,
}

impl Toolchain {
    pub(crate) fn assemble(survey: Survey, work: &WorkDir, context: &Context) -> Result<Self> {
        let is_complete = survey.is_complete();
        let Some(target) = survey.target.filter(|_| is_complete) else {
            let message = "the nvcc that matches this torch does not build the chosen targets";
            return Err(Error::toolchain(message, "choose other targets with --arch"));
        };
        let kit = match (survey.cuda, survey.rocm) {
            (Some(toolkit), _) => {
                if let Some(own) =
                    target.torch.as_ref().and_then(|torch| torch.cuda).filter(|&own| own != toolkit.version)
                {
                    context.notice(format!(
                        "nvcc is {} and torch was built with CUDA {own}, which usually works",
                        toolkit.version
                    ));
                }
                check_compilable(&toolkit.root)?;
                GpuToolkit::Cuda {
                    home: gpurig_python::cuda_home::assemble(&toolkit, &target.python, context)?,
                    toolkit,
                }
            }
            (None, Some(toolkit)) => GpuToolkit::Rocm(toolkit),
            (None, None) => GpuToolkit::CpuOnly,
        };
        let torch_dir = target.torch.as_ref().map(|torch| torch.dir.as_path());
        [kit.home(), torch_dir, Some(&target.python.include)]
            .into_iter()
            .flatten()
            .try_for_each(check_compilable)?;
        let libraries = libraries::gather(&target.facts, &kit, &work.build.join("libraries"), context)?;

        let mut env = target.python_env(context)?;
        lead_to_programs(&target.python, &mut env);
        for (name, home) in kit.home_variables().iter().zip(kit.home().into_iter().cycle()) {
            env.set(name, home);
        }
        if let Some((_, compiler)) = kit.compiler().filter(|_| kit.home() != Some(Path::new("/usr"))) {
            env.prepend("PATH", compiler.with_file_name(""));
        }
        let gathered = libraries.iter().map(|prefix| prefix.join("lib"));
        let private = work.private_dirs(context)?;
        let private_torch = torch_dir.filter(|dir| private.iter().any(|own| dir.starts_with(own)));
        // CMake then finds libraries there, and takes the folders for the system's, which it keeps out of RPATHs.
        let of_torch = private_torch.map(|dir| dir.join("lib")).into_iter();
        for dir in of_torch.chain(kit.library_dirs().into_iter().rev()).chain(gathered) {
            env.prepend("LIBRARY_PATH", &dir).prepend("CMAKE_LIBRARY_PATH", &dir);
        }
        libraries.iter().for_each(|prefix| _ = env.prepend("CMAKE_INCLUDE_PATH", prefix.join("include")));
        let compilers = survey.compilers;
        env.set(vars::CC, &compilers.cc)
            .set(vars::CXX, &compilers.cxx.path)
            .set(vars::CUDAHOSTCXX, &compilers.nvcc_host.path);
        // conda's activation puts another host compiler in the first two.
        env.unset(vars::NVCC_PREPEND_FLAGS).unset("NVCC_CCBIN").unset("PYTORCH_NVCC");
        // The toolkit's own header has been asked, and torch's table disagrees with it.
        env.set("TORCH_DONT_CHECK_COMPILER_ABI", "1");
        for name in ["TMPDIR", "TMP", "TEMP"] {
            env.set(name, &work.temporary);
        }
        Ok(Self {
            target,
            kit,
            archs: survey.requirements.archs,
            compilers,
            env,
            libraries,
            packages: Vec::new(),
        })
    }

    /// Installs in the cache those of `requirements` that the environment lacks, for the build alone. It returns
    /// `false` if that takes a download which is not to be made. Projects list more than they use, so that is no error.
    pub(crate) fn provide(
        &mut self,
        requirements: &[String],
        downloads: Downloads,
        context: &Context,
    ) -> Result<bool> {
        let (python, lacking) = (&self.target.python, self.target.lacks(requirements, context)?);
        let folder = match lacking[..] {
            [] => return Ok(true),
            _ if downloads == Downloads::Off => {
                gpurig_python::package_folder_if_cached(python, &lacking, context)?
            }
            _ => Some(gpurig_python::package_folder(python, &lacking, context)?),
        };
        match &folder {
            Some(folder) => {
                self.env.prepend("PYTHONPATH", folder).prepend("PATH", folder.join("bin"));
                self.packages.insert(0, folder.clone());
            }
            None => context.notice(format!(
                "the build asks for {}, which only a download would give",
                lacking.join(", ")
            )),
        }
        Ok(folder.is_some())
    }

    /// The RPATHs by which a library in the wheel's `folder` finds those of NVIDIA's wheels, once it is installed.
    pub(crate) fn nvidia_rpaths(&self, folder: &Path) -> Vec<String> {
        let (python, up) = (&self.target.python, "../".repeat(folder.iter().count()));
        let dirs = python
            .nvidia_dirs()
            .into_iter()
            .filter(|dir| matches!(self.kit, GpuToolkit::Cuda { .. }) && dir.join("lib").is_dir());
        dirs.map(|dir| format!("$ORIGIN/{up}nvidia/{}/lib", gpurig_host::fs::name(&dir))).collect()
    }

    /// The folder with pybind11's headers, unless the compilers search it anyway.
    pub(crate) fn pybind11_headers(&self) -> Option<PathBuf> {
        let private = self.packages.iter().map(|folder| folder.join("pybind11"));
        let places = private.chain(self.target.facts.pybind11.iter().map(|found| found.path.clone()));
        let folders =
            places.flat_map(|place| place.ancestors().map(|dir| dir.join("include")).collect::<Vec<_>>());
        folders
            .into_iter()
            .find(|dir| dir.join("pybind11/pybind11.h").is_file())
            .filter(|dir| dir != Path::new("/usr/include"))
    }

    /// Where a link looks for a library that no `-L` leads to.
    pub(crate) fn linker_dirs(&self, cancel: &CancelToken) -> Option<Vec<PathBuf>> {
        let ask =
            Command::new(&self.compilers.cxx.path, &self.env).env("LC_ALL", "C").arg("-print-search-dirs");
        let listing = ask.output(Duration::from_secs(60), cancel).ok()?.stdout;
        let drivers = listing.lines().find_map(|line| line.strip_prefix("libraries: ="))?;
        let named = self.env.get("LIBRARY_PATH").unwrap_or_default();
        Some(
            [drivers, &named, "/usr/local/lib:/usr/local/lib64"]
                .into_iter()
                .flat_map(std::env::split_paths)
                .collect(),
        )
    }

    /// Names the targets in the variables that torch and CMake read.
    pub(crate) fn announce_targets(&self, env: &mut Environment) {
        let list = |name: fn(&Arch) -> String| self.archs.iter().map(name).collect::<Vec<_>>().join(";");
        match self.kit {
            GpuToolkit::Cuda { .. } => {
                env.set(
                    vars::TORCH_CUDA_ARCH_LIST,
                    announce::for_torch(&self.archs, self.target.torch.as_ref()),
                );
                env.set("CUDAARCHS", announce::for_cmake(&self.archs));
            }
            GpuToolkit::Rocm(_) => _ = env.set(vars::PYTORCH_ROCM_ARCH, list(Arch::torch_name)),
            GpuToolkit::CpuOnly => {}
        }
    }

    /// Adds the folders that may move without changing any object.
    pub(crate) fn add_roots(&self, mut roots: Roots) -> Roots {
        let Target { python, torch, .. } = &self.target;
        if let GpuToolkit::Cuda { toolkit, home } = &self.kit {
            // An activated environment names a home of ours, whose nvcc is as good as the same one anywhere else.
            let origin = gpurig_python::cuda_home::origin(&toolkit.root);
            roots = roots.with("cuda home", home).with("toolkit", origin.as_ref().unwrap_or(&toolkit.root));
        }
        for (index, folder) in self.packages.iter().enumerate() {
            roots = roots.with(&format!("packages {index}"), folder);
        }
        roots
            .with("python headers", &python.include)
            .with("environment headers", &python.prefix.join("include"))
            .with("site", torch.as_ref().and_then(|torch| torch.dir.parent()).unwrap_or(&python.site))
    }
}

/// A requirement that `python` has is not installed again, so a build must find its programs without activation.
fn lead_to_programs(python: &Python, env: &mut Environment) {
    let (bin, path) = (python.prefix.join("bin"), env.get("PATH").unwrap_or_default());
    if std::env::split_paths(&path).any(|dir| dir == bin) {
        return;
    }
    // Any other prefix comes last, because it may hold a linker that does not fit the chosen compiler.
    if python.prefix.join("pyvenv.cfg").exists() || path.is_empty() {
        env.prepend("PATH", bin);
    } else {
        env.set("PATH", bin).prepend("PATH", path);
    }
}
