//! FlashAttention-3 as the pipeline sees it.

use std::path::Path;

use gpurig_host::{Context, Environment, Error, IoContext, Result, fs, shell};
use toolchain_probe::{Dialect, Platform, Version};

use super::kernel::{BACKWARD_MEMORY, FORWARD_MEMORY, Kernel, OTHERS};
use super::layout::{self, HOST_UNITS, NAME};
use super::targets::supported;
use super::units::Rewriter;
use crate::base::folders::Folders;
use crate::base::options::Options;
use crate::base::package::Package;
use crate::compile::{Alternative, CompileSession};
use crate::frontend::flash_attn::choices::Dtype;
use crate::frontend::flash_attn::model::Needs;
use crate::frontend::flash_attn::parts::Launches;
use crate::frontend::flash_attn::request::Request;
use crate::frontend::flash_attn::selection::Selection;
use crate::frontend::flash_attn::thin::{self, Thin};
use crate::frontend::flash_attn::{checks, guards, variables};
use crate::frontend::{Frontend, Product};
use crate::intercept::Handling;
use crate::intercept::pep517::BuildSystem;
use crate::source::Tree;
use crate::toolchain::{GpuToolkit, Requirements, Survey, Target, settings};
use crate::wheel::Label;

const OLDEST_CUDA: Version = Version::new(12, 3);
/// From this one on, `setup.py` takes the toolkit's own nvcc or one as good.
const FAST_CUDA: Version = Version::new(12, 8);
/// Where `setup.py` expects the nvcc that it has downloaded.
const DOWNLOADED_NVCC: &str = "../third_party/nvidia/backend/bin/nvcc";
const FORWARD: Launches = Launches { main: "run_flash_fwd", helpers: None };
const BACKWARD: Launches = Launches { main: "run_flash_bwd", helpers: None };

pub(in crate::frontend::flash_attn) struct Hopper {
    request: Request,
    model: Option<Needs>,
    requirements: Requirements,
    /// Empty until the source is read.
    version: String,
    selection: Selection,
    local_version: String,
}

/// The first of upstream's variables for choosing kernels that is on.
pub(super) fn upstream_switch(env: &Environment) -> Option<String> {
    let on =
        env.vars().filter(|(_, value)| *value == "TRUE").map(|(name, _)| name.to_string_lossy().into_owned());
    on.filter(|name| name.starts_with("FLASH_ATTENTION_DISABLE_")).min()
}

impl Hopper {
    /// Refuses whatever can be refused without a download.
    pub(in crate::frontend::flash_attn) fn new(
        request: Request,
        model: Option<Needs>,
        context: &Context,
    ) -> Result<Self> {
        variables::refuse_hazardous_flags(context)?;
        if let Some(name) = upstream_switch(context.env) {
            let fix = "unset it and use --for-model, --head-dims, --dtypes, --inference or --without, \
                or keep it and run `ext-builder build` on the same source";
            return Err(Error::input(
                format!("{name} is set, and this command chooses the kernels by its flags"),
                fix,
            ));
        }
        let archs = supported(
            settings::targets(&request.options, Dialect::FlashAttn, Platform::Cuda, context)?,
            context,
        )?;
        let selection = Selection::resolve(&request, model.as_ref(), &layout::offer(&archs))?;
        let local_version = variables::local_version(context.env)?;
        let requirements = Requirements { platform: Some(Platform::Cuda), archs, torch: true };
        Ok(Self { request, model, requirements, version: String::new(), selection, local_version })
    }

    /// Readies our private copy of the source, and returns the backend's environment.
    fn prepare(
        &self,
        tree: &Tree,
        nvcc: &Path,
        thin: Option<&Thin>,
        generated: &Path,
        session: &CompileSession,
    ) -> Result<Environment> {
        let root = tree.root();
        // With it, setup.py would fetch CUTLASS again.
        let _ = std::fs::remove_dir_all(tree.top().join(".git"));
        // Copies of the repository inside other projects lack it.
        if !root.join("../README.md").exists() {
            fs::write(&root.join("../README.md"), NAME)?;
        }
        fs::write_script(&root.join(DOWNLOADED_NVCC), &format!("exec {} \"$@\"", shell::join([nvcc])))?;
        for (name, file) in
            HOST_UNITS.map(|name| (name, root.join(name))).iter().filter(|(_, file)| file.exists())
        {
            let code = std::fs::read_to_string(file).cannot("read", file)?;
            let named = guards::name_flags_in_refusals(name, &code, &self.selection)?;
            fs::write(file, named + thin.map_or("", |thin| thin.host_code))?;
        }
        let mut env = session.toolchain().env.clone();
        env.set("FLASH_ATTENTION_OFFLINE_BUILD", "1");
        guards::switches(&self.selection.without)
            .for_each(|switch| _ = env.set(format!("FLASH_ATTENTION_{switch}"), "TRUE"));
        variables::set_for_setup(&mut env, &self.local_version, generated)?;
        Ok(env)
    }

    /// The wheel for a Llama, if this is the complete one.
    fn alternative(&self) -> Option<Alternative> {
        let without = self.selection.offer.features.iter().copied().collect();
        let llama = Selection {
            buckets: [128].into(),
            dtypes: [Dtype::Bf16].into(),
            without,
            ..self.selection.clone()
        };
        let costs = Kernel::expected(&llama, &self.requirements.archs)
            .iter()
            .map(|kernel| kernel.cost(false, 1, 1))
            .collect();
        self.selection.flags().is_none().then(|| Alternative {
            subject: "With --for-model, a Llama's kernels".into(),
            forms: vec![costs],
        })
    }
}

impl Frontend for Hopper {
    fn folders(&self, options: &Options, env: &Environment) -> Result<Folders> {
        variables::folders(options, env)
    }

    fn requirements(&self) -> &Requirements {
        &self.requirements
    }

    fn read(&mut self, tree: Option<&Tree>, context: &Context) -> Result<()> {
        if let Some(tree) = tree {
            self.version = layout::read_version(tree.root())?;
        }
        self.selection
            .notices(&self.request, self.model.as_ref())
            .into_iter()
            .for_each(|notice| context.notice(notice));
        Ok(())
    }

    fn package(&self, survey: &Survey) -> Result<Package> {
        if let Some(toolkit) = survey.cuda.as_ref().filter(|toolkit| toolkit.version < OLDEST_CUDA) {
            let fix = "choose a newer toolkit with CUDA_HOME, and a torch that is built for it";
            return Err(Error::toolchain(
                format!("{NAME} needs CUDA {OLDEST_CUDA} or later, and this is {toolkit}"),
                fix,
            ));
        }
        let (selection, local) =
            (&self.selection, if self.version.is_empty() { "" } else { &self.local_version });
        Ok(Package {
            name: "flash-attn-3".into(),
            version: format!("{}+{local}", self.version).trim_end_matches('+').to_owned(),
            selection: selection.flags(),
            variant: selection.variant(),
            remark: selection.flags().map(|flags| format!("narrowed by gpurig: {flags}")),
            unit_count: Kernel::expected(selection, &self.requirements.archs).len() + OTHERS.len(),
            largest_unit: Some(if selection.backward { BACKWARD_MEMORY } else { FORWARD_MEMORY }),
            build_requires: survey.target.as_ref().map(Target::missing_for_setup).unwrap_or_default(),
            has_gpu_code: true,
            has_known_inputs: true,
            checks: checks::of(selection, &["flash_attn_interface"], include_str!("checks.py")),
            ..Package::default()
        })
    }

    fn is_served_by(&self, label: &Label, _: &Package) -> bool {
        self.selection.is_within(label.selection.as_deref().unwrap_or_default())
    }

    fn fetch(&self, _: &Tree, _: &mut CompileSession) -> Result<Vec<String>> {
        Ok(["torch", "einops", "packaging", "ninja"].map(String::from).into())
    }

    fn compile(&self, _: &Package, tree: &Tree, session: &mut CompileSession) -> Result<Product> {
        let (context, dir) = (session.build().context, session.build().work.build.join("generated"));
        let nvcc = session.toolchain().kit.compiler().map(|(_, nvcc)| nvcc).unwrap_or_default();
        if let GpuToolkit::Cuda { toolkit, .. } = &session.toolchain().kit
            && toolkit.version < FAST_CUDA
        {
            context.notice(format!("no other nvcc is downloaded, although upstream finds its kernels faster with CUDA {FAST_CUDA}"));
        }
        let thin = Thin::write(tree.top(), tree.root(), session.toolchain(), &dir.join("thin"))?;
        let thin = thin.inspect_err(|obstacle| context.notice(thin::fallback_notice(obstacle))).ok();
        let env = self.prepare(tree, &nvcc, thin.as_ref(), &dir, session)?;
        let route = |pass, launches: Launches| {
            let template = tree.root().join(format!("flash_{pass}_launch_template.h"));
            let routed = std::fs::read_to_string(&template).ok().and_then(|header| launches.route(&header));
            routed.map_or(Ok(false), |header| fs::write(&template, header).map(|()| true))
        };
        let allows_parts = [route("fwd", FORWARD)?, route("bwd", BACKWARD)?];
        session.set_alternative(self.alternative());

        let (selection, archs) = (&self.selection, &self.requirements.archs[..]);
        let rewriter = Rewriter {
            selection,
            archs,
            nvcc: &nvcc,
            thin: thin.as_ref(),
            allows_parts,
            keeps_debugging: variables::asks_for_debugging(context.env),
            dir: &dir,
        };
        let rewrite = |batch| rewriter.rewrite(batch);
        let handling = Handling {
            has_gpu_code: true,
            is_foreknown: true,
            rewriter: Some(&rewrite),
            gpu_unit_memory: None,
        };
        BuildSystem::default().build_wheel(&env, handling, tree, session).map(Product::WheelIn)
    }
}
