//! flash-attn as the pipeline sees it.

use std::path::{Path, PathBuf};

use gpurig_host::{ByteSize, Environment, Error, IoContext, Result, fs};

use super::kernel::{BACKWARD_MEMORY, FORWARD_MEMORY, Kernel};
use super::layout::{HOST_UNIT, Layout};
use super::selection::{Feature, Selection};
use super::{PACKAGE, generated};
use crate::backend::Habits;
use crate::backend::pep517::BuildSystem;
use crate::recipe::{Checks, Package, Recipe};
use crate::setup::{Survey, Target};
use crate::source::Tree;
use crate::unit::{Compiler, Cost, Unit};
use crate::wheel::Label;
use crate::workshop::Workshop;

const GUARD_HEADER: &str = "gpurig_selection.h";
/// It makes both setup.py and the package itself switch to Triton kernels for AMD.
const TRITON_SWITCH: &str = "FLASH_ATTENTION_TRITON_AMD_ENABLE";

pub(super) struct FlashAttn {
    pub(super) layout: Layout,
    pub(super) selection: Selection,
    /// The user's own local version, which ours follows.
    pub(super) local_prefix: Option<String>,
    /// The folder for our own files.
    pub(super) generated: PathBuf,
}

impl Recipe for FlashAttn {
    fn package(&self, survey: &Survey) -> Result<Package> {
        let passes = if self.selection.backward { 3 } else { 2 };
        let (causal_or_not, host_unit) = (2, 1);
        Ok(Package {
            name: PACKAGE.into(),
            version: format!("{}+{}", self.layout.version, self.local_version())
                .trim_end_matches('+')
                .to_owned(),
            selection: self.selection.flags(),
            remark: self.selection.flags().map(|flags| format!("narrowed by gpurig: {flags}")),
            unit_count: self.selection.buckets.len() * self.selection.dtypes.len() * passes * causal_or_not
                + host_unit,
            largest_unit: Some(if self.selection.backward { BACKWARD_MEMORY } else { FORWARD_MEMORY }),
            build_requires: survey.target.as_ref().map(Target::missing_for_setup).unwrap_or_default(),
            has_gpu_code: true,
            checks: self.checks(),
            ..Package::default()
        })
    }

    fn is_served_by(&self, label: &Label, _: &Package) -> bool {
        self.selection.is_within(label.selection.as_deref().unwrap_or_default(), &self.layout)
    }

    fn fetch(&self, _: &Tree, _: &mut Workshop) -> Result<Vec<String>> {
        Ok(vec!["torch".into(), "einops".into()])
    }

    fn make_wheel(&self, _: &Package, tree: &Tree, shop: &mut Workshop) -> Result<Option<PathBuf>> {
        let mut env = shop.toolchain.env.clone();
        self.prepare(tree.root(), &mut env)?;
        BuildSystem::default().build_wheel(&env, true, self, tree, shop)
    }
}

impl FlashAttn {
    fn local_version(&self) -> String {
        self.local_prefix.iter().cloned().chain(self.selection.local_version()).collect::<Vec<_>>().join(".")
    }

    /// Readies our private copy of the source and the backend's environment.
    fn prepare(&self, source: &Path, env: &mut Environment) -> Result<()> {
        let generated = &self.generated;
        // With it, setup.py would fetch the submodule of the ROCm kernels.
        let _ = std::fs::remove_dir_all(source.join(".git"));
        let host_unit = source.join(HOST_UNIT);
        let mut text = std::fs::read_to_string(&host_unit).cannot("read", &host_unit)?;
        if self.selection.has_wide_dropout_backward() {
            text = generated::refuse_missing_backward(&text);
        }
        fs::write(&host_unit, generated::name_flags_in_refusals(&text, &self.selection)?)?;
        fs::write(&generated.join(GUARD_HEADER), generated::guard_header(&self.selection))?;

        // Anything but exactly TRUE downloads a prebuilt wheel.
        env.set("FLASH_ATTENTION_FORCE_BUILD", "TRUE").set("BUILD_TARGET", "cuda");
        env.unset("FLASH_ATTENTION_SKIP_CUDA_BUILD")
            .unset("FLASH_ATTENTION_FORCE_CXX11_ABI")
            .unset(TRITON_SWITCH);
        env.set("FLASH_ATTN_LOCAL_VERSION", self.local_version());
        // Placeholders that setup.py accepts. It silently drops most targets, so the real ones are written into each unit.
        env.set("FLASH_ATTN_CUDA_ARCHS", "80")
            .set("TORCH_CUDA_ARCH_LIST", "8.0")
            .set("MAX_JOBS", "1")
            .set("NVCC_THREADS", "1");
        if env.which("git").is_none() {
            // Before 2.7.4, setup.py calls git even in an sdist, and ignores only its failure.
            fs::write_script(&generated.join("bin/git"), "exit 1")?;
            env.prepend("PATH", generated.join("bin"));
        }
        Ok(())
    }

    fn checks(&self) -> Checks {
        let Selection { buckets, dtypes, backward, without, .. } = &self.selection;
        let arguments = serde_json::json!({
            "head_dims": buckets,
            "absent_head_dims": self.layout.buckets.iter().filter(|size| !buckets.contains(size)).collect::<Vec<_>>(),
            "dtypes": dtypes.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "backward": backward,
            "without": without.iter().map(Feature::to_string).collect::<Vec<_>>(),
        });
        Checks {
            modules: vec!["flash_attn_2_cuda".into(), "flash_attn".into()],
            script: Some(include_str!("checks.py").into()),
            arguments,
            unset: vec![TRITON_SWITCH.into()],
            beside_nvidia: false,
        }
    }
}

impl Habits for FlashAttn {
    fn is_foreknown(&self) -> bool {
        true
    }

    fn rewrite(&self, units: Vec<Unit>) -> Result<Vec<Unit>> {
        let generated = &self.generated;
        let mut flags: Vec<_> = self
            .selection
            .without
            .iter()
            .map(|&feature| format!("-D{}", generated::disabling_macro(feature)))
            .collect();
        flags.extend(["-include".into(), generated.join(GUARD_HEADER).to_string_lossy().into_owned()]);

        let (mut kept, mut absent, mut spare_outputs) = (Vec::new(), Vec::new(), Vec::new());
        for mut unit in units {
            match Kernel::of_file(&unit.name()) {
                Some(kernel) if !kernel.is_in(&self.selection) => {
                    absent.push(kernel);
                    spare_outputs.push(unit.output);
                    continue;
                }
                Some(kernel) => unit.guess = kernel.cost(&self.selection),
                None => {}
            }
            unit.flags.extend_from_slice(&flags);
            kept.push(unit);
        }
        let host = kept.iter().find(|unit| unit.compiler == Compiler::Host).cloned();
        let host = host.ok_or_else(|| {
            Error::input(format!("setup.py does not compile {HOST_UNIT}"), "use an unmodified setup.py")
        })?;

        // torch links every path that it asked for, so one receives the stand-ins and the rest an empty object.
        let mut add = |name: &str, text: String, output: PathBuf, copies: Vec<PathBuf>| {
            let (source, guess) = (generated.join(name), Cost { seconds: 1.0, memory: ByteSize::mib(128) });
            kept.push(Unit {
                source: source.clone(),
                output,
                copies,
                generated: true,
                guess,
                ..host.clone()
            });
            fs::write(&source, text)
        };
        if let Some(output) = spare_outputs.pop() {
            add(
                "gpurig_absent_kernels.cpp",
                generated::stand_ins(&absent, &self.selection, &self.layout),
                output,
                Vec::new(),
            )?;
        }
        if let Some(output) = spare_outputs.pop() {
            add("gpurig_empty.cpp", String::new(), output, spare_outputs)?;
        }
        Ok(kept)
    }
}
