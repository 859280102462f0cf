//! flash-attn as the pipeline sees it.

use std::path::Path;

use gpurig_host::{Context, Environment, Error, IoContext, Result, fs};
use toolchain_probe::{Dialect, Platform, Version};

use super::costs::{self, BACKWARD_MEMORY, FORWARD_MEMORY};
use super::first_use::{Recipe, dispatch, sources};
use super::kernel::{HOST_UNIT, KERNEL_DIR, Kernel};
use super::layout::Layout;
use super::light::Light;
use super::limits::{Limits, supported};
use super::units::{KernelUnits, Rewriter};
use super::{KernelName, wide_dropout};
use crate::base::failure::Failure;
use crate::base::folders::Folders;
use crate::base::options::Options;
use crate::base::package::{Checks, Package};
use crate::compile::CompileSession;
use crate::frontend::flash_attn::choices::list;
use crate::frontend::flash_attn::model::Needs;
use crate::frontend::flash_attn::request::{DEFAULT_VERSION, Request};
use crate::frontend::flash_attn::selection::Selection;
use crate::frontend::flash_attn::source::{PACKAGE, asked_version};
use crate::frontend::flash_attn::thin::{self, Thin};
use crate::frontend::flash_attn::{checks, variables};
use crate::frontend::{Frontend, Product};
use crate::intercept::Handling;
use crate::intercept::pep517::BuildSystem;
use crate::source::{Source, Tree};
use crate::toolchain::{Requirements, Survey, Target, settings};
use crate::wheel::Label;

const SMALL_SHARED_MEMORY: [Version; 3] = [Version::new(8, 6), Version::new(8, 9), Version::new(12, 0)];
/// It makes both setup.py and the package itself switch to Triton kernels for AMD.
const TRITON_SWITCH: &str = "FLASH_ATTENTION_TRITON_AMD_ENABLE";

pub(crate) struct FlashAttn {
    request: Request,
    model: Option<Needs>,
    requirements: Requirements,
    /// Until the source is read, the one that its release is expected to have.
    layout: Layout,
    selection: Selection,
    local_version: String,
    is_from_index: bool,
}

impl FlashAttn {
    /// Refuses whatever can be refused without a download. `source` takes the place of the request's.
    pub(in crate::frontend::flash_attn) fn new(
        request: Request,
        model: Option<Needs>,
        source: &Source,
        context: &Context,
    ) -> Result<Self> {
        variables::refuse_hazardous_flags(context)?;
        let local_version = variables::local_version(context.env)?;
        let selection = Selection::resolve(&request, model.as_ref(), &Layout::widest().offer)?;
        let targets = settings::targets(&request.options, Dialect::FlashAttn, Platform::Cuda, context)?;
        let (archs, version) =
            (supported(targets, context)?, source.release().and_then(|(_, version)| version));
        version.map_or(Ok(()), |version| Limits::published(version).check(version, &archs))?;
        if let Source::Folder(dir) = source {
            // Read first, so that a wrong folder is not copied whole.
            Layout::read(dir).map_err(|error| error.about(dir.display()))?;
        }
        let requirements = Requirements { platform: Some(Platform::Cuda), archs, torch: true };
        let layout = Layout::expected(version.unwrap_or(DEFAULT_VERSION));
        let is_from_index = source.release().is_some();
        Ok(Self { request, model, requirements, layout, selection, local_version, is_from_index })
    }
}

impl Frontend for FlashAttn {
    fn folders(&self, options: &Options, env: &Environment) -> Result<Folders> {
        variables::folders(options, env)
    }

    fn requirements(&self) -> &Requirements {
        &self.requirements
    }

    fn read(&mut self, tree: Option<&Tree>, context: &Context) -> Result<()> {
        let Self { request, model, requirements: Requirements { archs, .. }, layout, selection, .. } = self;
        if let Some(tree) = tree {
            *layout = read_layout(tree, request)?;
        }
        layout.limits.check(&layout.version, archs)?;
        layout.limits.notice(&layout.version).into_iter().for_each(|notice| context.notice(notice));
        *selection = Selection::resolve(request, model.as_ref(), &layout.offer)?;
        selection.notices(request, model.as_ref()).into_iter().for_each(|notice| context.notice(notice));
        if wide_dropout::has_wide_dropout_backward(selection)
            && archs.iter().any(|arch| SMALL_SHARED_MEMORY.iter().any(|&gpu| arch.runs_on(gpu)))
        {
            context.notice(
                "on sm_86, sm_89 and sm_120, flash-attn has no backward pass with dropout above head dim 192",
            );
        }
        Ok(())
    }

    fn package(&self, survey: &Survey) -> Result<Package> {
        let files = Kernel::all(&self.selection.offer)
            .filter_map(|kernel| KernelName::of_file(kernel, &self.selection));
        let (has_kernels, host_unit) = (!self.selection.is_empty(), 1);
        Ok(Package {
            name: PACKAGE.into(),
            version: format!("{}+{}", self.layout.version, self.local_version)
                .trim_end_matches('+')
                .to_owned(),
            selection: self.selection.flags(),
            variant: self.selection.variant(),
            remark: self.selection.flags().map(|flags| format!("narrowed by gpurig: {flags}")),
            unit_count: files.count() + host_unit,
            largest_unit: has_kernels.then_some(if self.selection.backward {
                BACKWARD_MEMORY
            } else {
                FORWARD_MEMORY
            }),
            build_requires: survey.target.as_ref().map(Target::missing_for_setup).unwrap_or_default(),
            has_gpu_code: has_kernels,
            compiles_later: self.selection.flags().is_some(),
            has_known_inputs: true,
            checks: self.checks(),
            ..Package::default()
        })
    }

    fn is_served_by(&self, label: &Label, _: &Package) -> bool {
        self.selection.is_within(label.selection.as_deref().unwrap_or_default())
    }

    fn fetch(&self, _: &Tree, _: &mut CompileSession) -> Result<Vec<String>> {
        Ok(vec!["torch".into(), "einops".into()])
    }

    fn compile(&self, package: &Package, tree: &Tree, session: &mut CompileSession) -> Result<Product> {
        let (context, root) = (session.build().context, tree.root());
        let engines = session.toolchain().target.python.package_dirs("transformer_engine");
        if let Some(notice) =
            engines.iter().find_map(|dir| super::transformer_engine::notice(dir, &package.version))
        {
            context.notice(notice);
        }
        let (dir, host_unit) = (session.build().work.build.join("generated"), root.join(HOST_UNIT));
        let thin = Thin::write(root, &root.join(KERNEL_DIR), session.toolchain(), &dir.join("thin"))?;
        let mut thin = thin.inspect_err(|obstacle| context.notice(thin::fallback_notice(obstacle))).ok();
        let host_code = std::fs::read_to_string(&host_unit).cannot("read", &host_unit)?;
        let mut light =
            Light::write(&host_code, variables::asks_for_debugging(context.env), &dir.join("light"))?;
        session.set_alternative(costs::alternative(&self.selection, self.requirements.archs.len()));
        let digest = package.compiles_later.then(|| sources::keep(root, &context)).transpose()?;
        let (command, ptx_once) = (self.command(), self.request.options.ptx_once);
        loop {
            let env = self.prepare(root, &host_code, thin.as_ref(), &dir, session)?;
            let (Self { layout, selection, .. }, toolchain) = (self, session.toolchain());
            let recipe = digest.clone().zip(thin.as_ref()).map(|(digest, thin)| {
                (Recipe::begin(layout, digest, thin, toolchain, ptx_once), Recipe::roots(root, toolchain))
            });
            if package.compiles_later && recipe.is_none() {
                context.notice("for that reason this wheel cannot compile a missing kernel on first use");
            }
            let kernels = KernelUnits::prepare(root, thin.as_ref(), &dir)?;
            let rewriter =
                Rewriter { layout, selection, kernels, light: light.as_ref(), recipe, command: &command };
            let rewrite = |batch| rewriter.rewrite(batch);
            let handling = Handling {
                has_gpu_code: true,
                is_foreknown: true,
                rewriter: Some(&rewrite),
                gpu_unit_memory: None,
            };
            let outcome = BuildSystem::default().build_wheel(&env, handling, tree, session);
            // It may be for want of more of torch than our headers give.
            let rejected = match outcome.as_ref().err().and_then(Failure::of) {
                Some(Failure::Rejected { file, is_deliberate: false }) => file.as_str(),
                _ => "",
            };
            if rejected.ends_with("_sm80.cu") && thin.take().is_some() {
                context.notice(thin::fallback_notice("one does not compile without them"));
            } else if Path::new(HOST_UNIT).ends_with(rejected)
                && !rejected.is_empty()
                && light.take().is_some()
            {
                context.notice(format!(
                    "{rejected} does not compile with few of torch's headers, so it gets them all"
                ));
            } else {
                return outcome.map(Product::WheelIn);
            }
            tree.renew(&context)?;
            let _ = std::fs::remove_dir_all(session.build().work.build.join("backend"));
        }
    }
}

fn read_layout(tree: &Tree, request: &Request) -> Result<Layout> {
    let layout = Layout::read(tree.root()).map_err(|error| error.about(tree.origin().display()))?;
    if let Some(asked) = asked_version(request)?
        .filter(|asked| !format!("{}.", layout.version).starts_with(&format!("{asked}.")))
    {
        let message = format!("--source is flash-attn {}, and --version asks for {asked}", layout.version);
        return Err(Error::input(message, "give only one of them"));
    }
    Ok(layout)
}

impl FlashAttn {
    /// Readies our private copy of the source, whose host unit was `host_code`. Returns the backend's environment.
    fn prepare(
        &self,
        source: &Path,
        host_code: &str,
        thin: Option<&Thin>,
        generated: &Path,
        session: &CompileSession,
    ) -> Result<Environment> {
        // With it, setup.py would fetch the submodule of the ROCm kernels.
        let _ = std::fs::remove_dir_all(source.join(".git"));
        // They list the files for an sdist, and setuptools would take seconds after the link to visit those in csrc.
        for (list, start) in
            [("MANIFEST.in", "recursive-include csrc "), ("flash_attn.egg-info/SOURCES.txt", "csrc/")]
        {
            if let Ok(text) = std::fs::read_to_string(source.join(list)) {
                let kept: String =
                    text.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect();
                fs::write(&source.join(list), kept)?;
            }
        }
        let mut text = wide_dropout::refuse_missing_backward(host_code);
        if self.selection.flags().is_some() {
            text = dispatch::route(&text, self.layout.namespaced);
        }
        fs::write(&source.join(HOST_UNIT), text + thin.map_or("", |thin| thin.host_code))?;
        let mut env = session.toolchain().env.clone();
        variables::set_for_setup(
            env.set("BUILD_TARGET", "cuda").unset(TRITON_SWITCH),
            &self.local_version,
            generated,
        )?;
        Ok(env)
    }

    fn checks(&self) -> Checks {
        let checks =
            checks::of(&self.selection, &["flash_attn_2_cuda", "flash_attn"], include_str!("checks.py"));
        let unchecked = self.selection.is_empty().then_some("no kernel was asked for ahead of time");
        let script = checks.script.filter(|_| unchecked.is_none());
        Checks { unset: vec![TRITON_SWITCH.into()], script, unchecked, ..checks }
    }

    /// The one that builds this wheel, as its errors give it.
    fn command(&self) -> String {
        let source = if self.is_from_index {
            &format!("--version {}", self.layout.version)
        } else {
            "--source SOURCE"
        };
        let (archs, flags) = (list(&self.requirements.archs), self.selection.flags().unwrap_or_default());
        format!("gpurig flash-attn {source} --arch {archs} {flags}")
    }
}
