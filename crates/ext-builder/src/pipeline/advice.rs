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
        if let Some(known) = real.as_deref().and_then(causes::of) {
            let used = known
                .about
                .and_then(|part| self.version_of(part))
                .map(|used| format!("\nThis build has {used}."));
            let error = error.followed_by(format!("cause: {}{}", known.cause, used.unwrap_or_default()));
            let error = error.with_code(&known.code).with_fix(&known.fix);
            return self.cure(known).into_iter().fold(error, Error::with_source);
        }
        let lacks = match (Failure::of(&error), &real, &log) {
            (Some(Failure::MissingSource(file)), ..) => Some(file.display().to_string()),
            (_, Some(real), Some(log)) if lacks_a_file(real) => Some(commands_and(real, log)),
            _ => None,
        };
        if let Some(folder) = lacks
            .and_then(|text| empty_submodules(self.tree.top()).into_iter().find(|name| text.contains(name)))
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

    fn version_of(&self, part: Part) -> Option<String> {
        let (facts, cuda) =
            (&self.target.facts, self.plan.cuda.as_ref().map(|toolkit| format!("CUDA {}", toolkit.version)));
        match part {
            Part::Torch => self.plan.torch.as_ref().map(|version| format!("torch {version}")),
            Part::Cuda => cuda,
            Part::Compiler => Some(self.plan.compiler.to_string()),
            Part::Glibc => Some(format!("glibc {} and {}", facts.runtime.glibc?, cuda?)),
            Part::Nccl => facts
                .nccl
                .chosen
                .as_ref()
                .or(facts.rccl.chosen.as_ref())
                .map(|library| format!("NCCL {library}")),
            Part::Python => Some(format!("Python {}", self.target.python)),
        }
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
