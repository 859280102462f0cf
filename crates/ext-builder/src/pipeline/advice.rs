//! Giving a failed build the advice that follows from its cause, and finding what may cure it.

use std::path::{Path, PathBuf};

use gpurig_host::{ByteSize, Context, Error, ErrorKind, text, vars};
use toolchain_probe::{CompilerFamily, HostCompiler, Version};

use super::cure::Cure;
use crate::base::causes::{self, Cause, Part, Remedy};
use crate::base::diagnose;
use crate::base::failure::Failure;
use crate::base::report::Plan;
use crate::source::Tree;
use crate::toolchain::Target;

/// With less, a program could not even write why it stopped.
const LEAST_ROOM: ByteSize = ByteSize::mib(1);

/// What a build ran with.
pub(super) struct Scene<'a> {
    pub(super) plan: &'a Plan,
    pub(super) target: &'a Target,
    pub(super) tree: &'a Tree,
    pub(super) work_dirs: [PathBuf; 3],
    pub(super) context: &'a Context<'a>,
}

impl Scene<'_> {
    pub(super) fn advise(&self, error: Error) -> Error {
        let log = error.log().filter(|_| ![ErrorKind::Cancelled, ErrorKind::Memory].contains(&error.kind()));
        let log = log.map(|log| diagnose::read_log(&log));
        let real = log.as_deref().and_then(diagnose::real_error);
        let used = |known: &Cause| self.version_of(known.about?);
        let is_possible = |known: &&Cause| used(known).is_none_or(|(version, _)| known.allows(version));
        if let Some(known) = real.as_deref().and_then(causes::of).filter(is_possible) {
            let used = used(known).map(|(_, words)| format!("\nThis build has {words}."));
            let error = error.followed_by(format!("cause: {}{}", known.cause, used.unwrap_or_default()));
            let error = error.with_code(&known.code).with_fix(&known.fix);
            // A cure lasts only for the build, so the wheel would fail its import again.
            let cure = self.cure(known).filter(|_| error.kind() != ErrorKind::Verification);
            return cure.into_iter().fold(error, Error::with_source);
        }
        let lacks = match (Failure::of(&error), &real, &log) {
            (Some(Failure::MissingSource(file)), ..) => Some(file.display().to_string()),
            (_, Some(real), Some(log)) if lacks_a_file(real) => Some(commands_and(real, log)),
            _ => None,
        };
        if let Some(folder) = lacks
            .and_then(|text| empty_submodules(self.tree.top()).into_iter().find(|name| has_path(&text, name)))
        {
            let error = error.followed_by(format!(
                "cause: the git submodule {folder} was never fetched, so its folder is empty"
            ));
            return error.with_fix("in your checkout, run `git submodule update --init --recursive`");
        }
        match (&log, self.work_dirs.iter().find(|dir| is_full(dir))) {
            (Some(_), Some(dir)) => error
                .followed_by(format!("cause: there is no space left for {}", dir.display()))
                .with_fix("make room, or move the cache with GPURIG_CACHE_DIR"),
            (Some(_), None) if error.fix().is_none() => {
                error.followed_by("Its cause is none that gpurig knows.")
            }
            _ => error,
        }
    }

    /// The version that the build has of `part`, and the words for that.
    fn version_of(&self, part: Part) -> Option<(Version, String)> {
        let (facts, cuda) = (&self.target.facts, self.plan.cuda.as_ref().map(|toolkit| toolkit.version));
        Some(match part {
            Part::Torch => {
                let torch = self.plan.torch.as_ref()?;
                (Version::leading(torch)?, format!("torch {torch}"))
            }
            Part::Cuda => (cuda?, format!("CUDA {}", cuda?)),
            Part::Compiler => (self.plan.compiler.version, self.plan.compiler.to_string()),
            Part::Glibc => {
                (facts.runtime.glibc?, format!("glibc {} and CUDA {}", facts.runtime.glibc?, cuda?))
            }
            Part::Nccl => {
                let library = facts.nccl.chosen.as_ref().or(facts.rccl.chosen.as_ref())?;
                (Version::leading(&library.version)?, format!("NCCL {library}"))
            }
            Part::Python => (self.target.python.version, format!("Python {}", self.target.python)),
        })
    }

    /// What the user has chosen by a variable stays.
    fn cure(&self, known: &Cause) -> Option<Cure> {
        let is_free = |names: &[&str]| names.iter().all(|name| self.context.env.get(name).is_none());
        match known.cure.as_ref()? {
            Remedy::Requirement(requirement) => Some(Cure::Requirement(requirement.clone())),
            Remedy::Gcc(most)
                if is_free(&[vars::CC, vars::CXX, vars::CUDAHOSTCXX])
                    && self.plan.compiler.version.major > *most =>
            {
                let fits =
                    |own: &&HostCompiler| own.family == CompilerFamily::Gcc && own.version.major <= *most;
                let newest =
                    self.target.facts.compilers.cxx.working().filter(fits).max_by_key(|own| own.version)?;
                Some(Cure::Compiler(newest.path.clone()))
            }
            Remedy::Toolkit(release)
                if is_free(&[vars::CUDA_HOME, vars::DEFAULT_CUDA_HOME, vars::CUDA_PATH]) =>
            {
                let (release, used) = (Version::leading(release)?, self.plan.cuda.as_ref()?.version);
                (used.major == release.major && used < release)
                    .then(|| Cure::Toolkit(release, self.target.python.clone().into()))
            }
            Remedy::Gcc(_) | Remedy::Toolkit(_) => None,
        }
    }
}

/// A missing header is named without its folder, which only the compiler's flags have.
fn commands_and(error: &str, log: &str) -> String {
    Vec::from_iter(log.lines().filter(|line| line.starts_with("$ ")).chain([error])).join("\n")
}

fn lacks_a_file(error: &str) -> bool {
    let signs = [
        "No such file",
        "file not found",
        "cannot open source file",
        "does not contain a CMakeLists.txt",
        "does not exist",
    ];
    let words = Vec::from_iter(error.split_whitespace()).join(" ");
    signs.iter().any(|sign| words.contains(sign))
}

/// As whole parts of a path, so that `cub` is not found in `cublas.h`.
fn has_path(text: &str, path: &str) -> bool {
    let before = r"(^|[^\w.-]|-I)";
    regex::Regex::new(&format!(r"{before}{}($|[^\w.-])", regex::escape(path)))
        .is_ok_and(|whole| whole.is_match(text))
}

fn empty_submodules(top: &Path) -> Vec<String> {
    let listed = text::read(&top.join(".gitmodules"), ByteSize::mib(1)).unwrap_or_default();
    let path = |line: &str| {
        Some(
            line.split_once('=')
                .filter(|(key, _)| key.trim() == "path")?
                .1
                .trim()
                .trim_matches('"')
                .to_owned(),
        )
    };
    listed.lines().filter_map(path).filter(|path| gpurig_host::fs::list(&top.join(path)).is_empty()).collect()
}

fn is_full(dir: &Path) -> bool {
    rustix::fs::statvfs(dir)
        .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < LEAST_ROOM.0)
}
