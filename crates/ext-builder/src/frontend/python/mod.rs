//! An unmodified Python project, built by its own backend.

mod description;
mod recipe;

pub(super) use description::Description;
pub use description::project_name;
use gpurig_host::{Context, Environment, Error, Result, vars};
use gpurig_python::package_name;
pub(super) use recipe::Recipe;
use toolchain_probe::Dialect;

use super::{Candidate, Detected, Detector, Frontend, Product};
use crate::base::failure::Failure;
use crate::base::options::Options;
use crate::base::package::{Checks, Package};
use crate::base::workdir::WorkDir;
use crate::compile::CompileSession;
use crate::intercept::Handling;
use crate::intercept::intent::Intent;
use crate::intercept::pep517::{BuildSystem, Question};
use crate::source::Tree;
use crate::toolchain::{Requirements, Survey, Target};

/// It takes whatever no other front end does.
pub(super) const DETECTOR: Detector =
    Detector { files: &["setup.py", "pyproject.toml"], by_name: |_| Ok(None), by_files: detect };

struct Project {
    description: Description,
    recipe: Recipe,
    cpu_only: bool,
    selection: Option<String>,
    target: Option<Target>,
    requirements: Requirements,
}

fn detect(&Candidate { request, source, context }: &Candidate, tree: Option<&Tree>) -> Detected {
    let mut description = tree.map_or_else(|| Ok(Description::expected(source)), Description::read)?;
    request.refuse_manifest_flags(false)?;
    let recipe = request.read_recipe(context.env)?;
    let own_variables =
        recipe.as_ref().and_then(Recipe::variables_digest).map(|digest| format!("--recipe {digest}"));
    let recipe = match recipe {
        Some(recipe) if !recipe.is_for(&description.name) => {
            let message = format!(
                "--recipe is for {}, and the source is {}",
                recipe.package.unwrap_or_default(),
                description.name
            );
            return Err(Error::input(message, "name the right recipe, or remove its `package`"));
        }
        Some(recipe) => recipe,
        None => Recipe::built_in(&description.name)?.unwrap_or_default(),
    };
    description.system.config_settings = request.config_settings.over(&recipe.config_settings);
    let settings =
        description.system.config_settings.digest().map(|digest| format!("--config-settings {digest}"));
    let flags =
        own_variables.into_iter().chain(settings).chain(request.cpu_only.then(|| "--cpu-only".into()));
    let selection = flags.reduce(|all, flag| format!("{all} {flag}"));
    let options = &request.options;
    let target = Target::look(options, description.uses_torch, context)?;
    let uses_gpu = description.uses_gpu || recipe.gpu_code == Some(true) || options.arch.is_some();
    let platform = request.platform(target.as_ref(), context.env)?.filter(|_| uses_gpu);
    let requirements = Requirements {
        platform,
        archs: request.archs(Dialect::Usual, platform, context)?,
        torch: description.uses_torch,
    };
    let cpu_only = request.cpu_only;
    Ok(Some(Box::new(Project { description, recipe, cpu_only, selection, target, requirements })))
}

impl Frontend for Project {
    fn requirements(&self) -> &Requirements {
        &self.requirements
    }

    fn target(&self, _: &Options, _: &Context) -> Result<Option<Target>> {
        Ok(self.target.clone())
    }

    fn package(&self, survey: &Survey) -> Result<Package> {
        let (description, recipe) = (&self.description, &self.recipe);
        let wanted = description.requires.iter().filter(|requirement| !recipe.ignores(requirement));
        let mut build_requires: Vec<_> = wanted.chain(&recipe.build_requires).cloned().collect();
        if description.system.is_setuptools() {
            let is_named = |ours: &String| {
                build_requires.iter().any(|theirs| {
                    package_name(theirs) == package_name(ours)
                        && theirs.contains(['<', '='])
                        && !theirs.contains('>')
                })
            };
            let mut usual = survey.target.as_ref().map(Target::missing_for_setup).unwrap_or_default();
            usual.retain(|ours| !is_named(ours));
            build_requires.extend(usual);
        }
        if description.runs_cmake && !build_requires.iter().any(|listed| package_name(listed) == "cmake") {
            build_requires.push("cmake".into());
        }
        let for_cuda =
            survey.cuda_release.and_then(|release| recipe.cuda_run_requires.get(&release.major.to_string()));
        let public_version = description.version.split('+').next().unwrap_or_default();
        let run_requires = recipe.run_requires.iter().chain(for_cuda.into_iter().flatten());
        Ok(Package {
            name: description.name.clone(),
            version: description.version.clone(),
            selection: self.selection.clone(),
            largest_unit: recipe.memory(),
            build_requires,
            run_requires: run_requires
                .map(|text| text.replace("{version}", public_version).trim_end_matches("==").into())
                .collect(),
            conflicts: recipe.conflicts.clone(),
            has_gpu_code: !self.cpu_only && recipe.gpu_code.unwrap_or(description.has_kernels),
            prebuilt: recipe.prebuilt.clone(),
            checks: Checks {
                modules: recipe.imports.clone(),
                script: recipe.check_script.clone().filter(|_| !self.cpu_only),
                ..Checks::default()
            },
            ..Package::default()
        })
    }

    fn fetch(&self, tree: &Tree, session: &mut CompileSession) -> Result<Vec<String>> {
        self.provide_more(tree, session)?;
        self.description.system.ask(Question::RunRequirements, &self.environment(session), tree, session)
    }

    fn compile(&self, package: &Package, tree: &Tree, session: &mut CompileSession) -> Result<Product> {
        self.provide_more(tree, session)?;
        let handling = Handling {
            has_gpu_code: package.has_gpu_code,
            gpu_unit_memory: self.recipe.memory(),
            ..Handling::default()
        };
        let built = self.description.system.build_wheel(&self.environment(session), handling, tree, session);
        built.map(Product::WheelIn).map_err(|error| match Failure::of(&error) {
            Some(Failure::MissingModule) => {
                error.with_fix("install that module, or list it under `build-requires` in a --recipe")
            }
            _ => error,
        })
    }

    fn intent(&self, work: &WorkDir, env: &Environment) -> Intent {
        let (recipe, mut intent) = (&self.recipe, BuildSystem::intent(work, &self.description.options, env));
        // It may have skipped its kernels for a reason that we cannot see, or pack what another build should have made.
        intent.is_pure_python &=
            recipe.gpu_code.is_none() && (recipe.may_be_pure || !self.description.may_compile);
        intent
    }
}

impl Project {
    /// Provides the build requirements that only the backend can name.
    fn provide_more(&self, tree: &Tree, session: &mut CompileSession) -> Result<()> {
        if !self.description.has_more_requirements {
            return Ok(());
        }
        let env = self.environment(session);
        let mut more = self.description.system.ask(Question::MoreRequirements, &env, tree, session)?;
        more.retain(|asked| !self.recipe.ignores(asked));
        session.provide(&more)?;
        tree.renew(&session.build().context)
    }

    fn environment(&self, session: &CompileSession) -> Environment {
        let mut env = session.toolchain().env.clone();
        session.toolchain().announce_targets(&mut env);
        // Without a GPU at hand, many packages would take themselves to be on a machine that needs no kernels.
        if self.cpu_only {
            env.unset("FORCE_CUDA").set(vars::CUDA_VISIBLE_DEVICES, "").set(vars::HIP_VISIBLE_DEVICES, "");
        } else if !session.toolchain().archs.is_empty() {
            env.set("FORCE_CUDA", "1");
        }
        // Our shim answers for ninja, and installs the real one where that is needed.
        if self.description.runs_cmake && env.which("make").is_none() && env.get("CMAKE_GENERATOR").is_none()
        {
            env.set("CMAKE_GENERATOR", "Ninja");
        }
        self.recipe.unset.iter().for_each(|name| _ = env.unset(name));
        let variables = self.description.force_variables.iter().map(|(name, value)| (name, value));
        variables.chain(&self.recipe.set).for_each(|(name, value)| _ = env.set(name, value));
        env
    }
}
