//! What a wheel records so that gpurig can compile its kernels later, and what it sends when it needs one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gpurig_host::{Environment, Error, Result, vars};
use serde::{Deserialize, Serialize};
use toolchain_probe::{Arch, Version};

use super::sources;
use crate::base::unit::Unit;
use crate::cache::{KeyHasher, Roots};
use crate::frontend::flash_attn::thin::Thin;
use crate::frontend::flash_attn::v2::limits::OLDEST_CAPABILITY;
use crate::frontend::flash_attn::v2::{KernelName, Layout};
use crate::toolchain::retarget::without_ours;
use crate::toolchain::{GpuToolkit, Toolchain};

/// The code of the error after which a wheel tries another gpurig.
#[doc(hidden)]
pub const UNREADABLE_CALL: &str = "unreadable-call";

/// How a wheel's kernels are compiled. It names no folder, and is the same for every selection.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(super) version: String,
    /// As [`sources::digest`].
    pub(super) source: String,
    pub(super) namespaced: bool,
    /// As `setup.py` gave them, without torch and the targets.
    flags: Vec<String>,
    appended_flags: Option<String>,
    /// A hash of torch's headers for random state, which is part of every kernel's parameters.
    pub(super) random_state: String,
    pub(crate) cuda: Option<Version>,
    archs: Vec<Arch>,
    pub(crate) ptx_once: bool,
}

/// A wheel's question.
#[derive(Debug, Deserialize)]
pub(crate) struct Call {
    /// `None` for a source whose kernels can only be compiled by its own build.
    pub(crate) recipe: Option<Recipe>,
    /// The kernels in the wheel.
    pub(crate) present: Vec<KernelName>,
    pub(crate) kernel: KernelName,
    pub(crate) python: PathBuf,
    /// The root of that Python's environment.
    pub(crate) prefix: PathBuf,
    /// Its release. Machines that share a cache may be unable to load each other's libraries.
    #[serde(default)]
    pub(crate) libc: String,
    /// The capabilities of those that the job sees.
    #[serde(default)]
    pub(crate) gpus: Vec<Version>,
    #[serde(default)]
    pub(crate) is_training: bool,
}

impl Call {
    /// Installed wheels go on sending the one that they were built with.
    pub(super) const VERSION: u32 = 1;

    pub(crate) fn parse(json: &str) -> Result<Self> {
        let unreadable = |why: String| {
            Error::input(format!("this gpurig cannot read the wheel's request: {why}"), "upgrade gpurig")
                .with_code(UNREADABLE_CALL)
        };
        let value: serde_json::Value =
            serde_json::from_str(json).map_err(|cause| unreadable(cause.to_string()))?;
        match &value["schema_version"] {
            version if version != Self::VERSION => Err(unreadable(format!("its version is {version}"))),
            _ => Self::deserialize(value).map_err(|cause| unreadable(cause.to_string())),
        }
    }

    pub(crate) fn has(&self, kernel: &KernelName) -> bool {
        self.present.iter().any(|own| own.serves(kernel))
    }
}

impl Recipe {
    /// All of it but the flags, which only `setup.py` can tell. `source` is the digest of the source.
    pub(in super::super) fn begin(
        layout: &Layout,
        source: String,
        thin: &Thin,
        toolchain: &Toolchain,
        ptx_once: bool,
    ) -> Self {
        Self {
            version: layout.version.clone(),
            source,
            namespaced: layout.namespaced,
            flags: Vec::new(),
            appended_flags: None,
            random_state: thin.random_state.clone(),
            cuda: if let GpuToolkit::Cuda { toolkit, .. } = &toolchain.kit {
                Some(toolkit.version)
            } else {
                None
            },
            archs: toolchain.archs.clone(),
            ptx_once,
        }
    }

    /// With the flags of the kernel files' `units`. `None` if those differ, or lead to a folder that is not kept.
    pub(in super::super) fn with_flags_of(
        &self,
        units: &[&Unit],
        thin: &Thin,
        roots: &Roots,
    ) -> Option<Self> {
        let first = units.first().filter(|first| units.iter().all(|unit| unit.flags == first.flags))?;
        let flags: Vec<_> =
            thin.own(without_ours(&first.flags)).iter().map(|flag| roots.hide(flag)).collect();
        let mut paths = flags.iter().filter_map(|flag| Some(flag.split_once("<source>/")?.1));
        let is_kept = |path: &str| sources::FOLDERS.iter().any(|folder| Path::new(path).starts_with(folder));
        let appended_flags = first.variables.get(vars::NVCC_APPEND_FLAGS).cloned();
        paths.all(is_kept).then(|| Self { flags, appended_flags, ..self.clone() })
    }

    /// The folders that its flags name by placeholder.
    pub(in super::super) fn roots(source: &Path, toolchain: &Toolchain) -> Roots {
        let roots = Roots::default().with("source", source);
        toolchain.kit.home().iter().fold(roots, |roots, home| roots.with("cuda home", home))
    }

    pub(super) fn flags(&self, roots: &Roots) -> Vec<String> {
        self.flags.iter().map(|flag| roots.reveal(flag)).collect()
    }

    /// Gives nvcc the flags that the wheel's build had in `env`, in place of the job's own.
    pub(crate) fn restore_variables(&self, env: &mut Environment) {
        env.unset(vars::NVCC_APPEND_FLAGS);
        self.appended_flags.iter().for_each(|flags| _ = env.set(vars::NVCC_APPEND_FLAGS, flags));
    }

    /// For each of `gpus`, the wheel's target that would run on it, or else its own.
    pub(crate) fn targets(&self, gpus: &[Version]) -> Vec<Arch> {
        let for_gpu = |&gpu: &Version| {
            let fitting = self.archs.iter().filter(|arch| arch.runs_on(gpu));
            fitting.max_by_key(|arch| arch.capability()).cloned().unwrap_or(Arch::cuda(gpu))
        };
        let mut archs: BTreeSet<_> =
            gpus.iter().filter(|&&gpu| gpu >= OLDEST_CAPABILITY).map(for_gpu).collect();
        // From one PTX, each target's code depends on the oldest.
        if archs.is_empty() || self.ptx_once {
            archs.extend(self.archs.iter().cloned());
        }
        archs.into_iter().collect()
    }

    /// The same for all recipes whose kernels for `archs` are alike.
    pub(crate) fn key(&self, archs: &[Arch], libc: &str) -> String {
        let own =
            serde_json::json!([Self { archs: archs.into(), ..self.clone() }, std::env::consts::ARCH, libc]);
        KeyHasher::default().field(own.to_string()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::flash_attn::choices::list;

    const STORED: &str = include_str!("call-v1.json");

    #[test]
    fn a_call_of_format_1_opens_whole_and_a_later_one_is_refused() {
        let (call, stored) = (Call::parse(STORED).unwrap(), STORED.parse::<serde_json::Value>().unwrap());
        assert_eq!(serde_json::json!(call.recipe), stored["recipe"]);
        assert!(
            call.is_training && !call.has(&call.kernel) && call.has(&"fwd.hdim128.bf16".parse().unwrap())
        );
        let later =
            Call::parse(&STORED.replace("\"schema_version\": 1", "\"schema_version\": 2")).unwrap_err();
        assert_eq!(later.fix(), Some("upgrade gpurig"));
    }

    #[test]
    fn each_gpu_gets_the_wheels_target_or_else_its_own() {
        let recipe = Call::parse(STORED).unwrap().recipe.unwrap();
        let targets = |recipe: &Recipe, gpus: &[&str]| {
            list(recipe.targets(&gpus.iter().map(|gpu| Version::leading(gpu).unwrap()).collect::<Vec<_>>()))
        };
        assert_eq!(targets(&recipe, &["9.0", "9.0", "7.5"]), "90");
        assert_eq!(targets(&recipe, &["8.9", "12.0"]), "80,120");
        assert_eq!(targets(&recipe, &[]), "80,90");
        assert_eq!(targets(&Recipe { ptx_once: true, ..recipe }, &["9.0"]), "80,90");
    }

    #[test]
    fn fuzz_calls() {
        gpurig_fuzz::text(&[STORED], |json| Call::parse(json).is_ok());
    }
}
