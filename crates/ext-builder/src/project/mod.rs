//! An unmodified Python project, built by its own backend.

mod description;
mod quirks;

use std::path::PathBuf;

pub(crate) use description::{Description, expect_build_files};
use gpurig_host::{Context, Environment, Error, Result};
use gpurig_python::package_name;
pub(crate) use quirks::Quirks;

use crate::backend::Habits;
use crate::recipe::{Checks, Package, Recipe};
use crate::request::Prepared;
use crate::setup::{Survey, Target, Wants};
use crate::source::Tree;
use crate::unit::{Compiler, Unit};
use crate::workshop::Workshop;
use crate::{Request, settings};

#[derive(Debug)]
struct Project {
    description: Description,
    quirks: Quirks,
    cpu_only: bool,
    selection: Option<String>,
}

/// `quirks` are the user's own.
pub(crate) fn prepare(
    description: Description,
    quirks: Option<Quirks>,
    request: &Request,
    context: &Context,
) -> Result<Prepared> {
    let own_variables =
        quirks.as_ref().and_then(Quirks::variables_digest).map(|digest| format!("--recipe {digest}"));
    let selection = own_variables
        .into_iter()
        .chain(request.cpu_only.then(|| "--cpu-only".into()))
        .reduce(|all, flag| format!("{all} {flag}"));
    let quirks = match quirks {
        Some(quirks) if !quirks.is_for(&description.name) => {
            let message = format!(
                "--recipe is for {}, and the source is {}",
                quirks.package.unwrap_or_default(),
                description.name
            );
            return Err(Error::input(message, "name the right recipe, or remove its `package`"));
        }
        Some(quirks) => quirks,
        None => Quirks::built_in(&description.name)?.unwrap_or_default(),
    };
    let options = request.options.clone();
    let target = Target::look(&options, description.uses_torch, context)?;
    let uses_gpu = description.uses_gpu || quirks.gpu_code == Some(true) || options.arch.is_some();
    let platform = request.platform(target.as_ref(), context.env)?.filter(|_| uses_gpu);
    let wants = Wants {
        platform,
        archs: settings::archs(&options, false, platform, context)?,
        torch: description.uses_torch,
    };
    Ok(Prepared {
        recipe: Box::new(Project { description, quirks, cpu_only: request.cpu_only, selection }),
        target,
        wants,
        options,
    })
}

impl Recipe for Project {
    fn package(&self, survey: &Survey) -> Result<Package> {
        let (description, quirks) = (&self.description, &self.quirks);
        let is_wanted = |requirement: &&String| {
            !quirks.ignore_requires.iter().any(|name| package_name(name) == package_name(requirement))
        };
        let mut build_requires: Vec<_> =
            description.requires.iter().filter(is_wanted).chain(&quirks.build_requires).cloned().collect();
        if description.system.is_setuptools() {
            let is_named = |ours: &String| {
                build_requires.iter().any(|theirs| {
                    package_name(theirs) == package_name(ours)
                        && theirs.contains(['<', '='])
                        && !theirs.contains('>')
                })
            };
            let usual: Vec<_> = survey
                .target
                .iter()
                .flat_map(Target::missing_for_setup)
                .filter(|ours| !is_named(ours))
                .collect();
            build_requires.extend(usual);
        }
        let for_cuda =
            survey.cuda_release.and_then(|release| quirks.cuda_run_requires.get(&release.major.to_string()));
        let public_version = description.version.split('+').next().unwrap_or_default();
        let run_requires = quirks.run_requires.iter().chain(for_cuda.into_iter().flatten());
        Ok(Package {
            name: description.name.clone(),
            version: description.version.clone(),
            selection: self.selection.clone(),
            largest_unit: quirks.memory(),
            build_requires,
            run_requires: run_requires
                .map(|text| text.replace("{version}", public_version).trim_end_matches("==").into())
                .collect(),
            conflicts: quirks.conflicts.clone(),
            has_gpu_code: !self.cpu_only && quirks.gpu_code.unwrap_or(description.has_kernels),
            prebuilt: quirks.prebuilt.clone(),
            checks: Checks {
                modules: quirks.imports.clone(),
                script: quirks.check_script.clone().filter(|_| !self.cpu_only),
                ..Checks::default()
            },
            ..Package::default()
        })
    }

    fn fetch(&self, tree: &Tree, shop: &mut Workshop) -> Result<Vec<String>> {
        self.provide_more(tree, shop)?;
        self.description.system.run_requirements(&self.environment(shop), tree, shop)
    }

    fn make_wheel(&self, package: &Package, tree: &Tree, shop: &mut Workshop) -> Result<Option<PathBuf>> {
        self.provide_more(tree, shop)?;
        let (system, env) = (&self.description.system, self.environment(shop));
        system.build_wheel(&env, package.has_gpu_code, self, tree, shop).map_err(|error| match error.fix() {
            None if error.to_string().contains("No module named") => {
                error.with_fix("install that module, or list it under `build-requires` in a --recipe")
            }
            _ => error,
        })
    }
}

impl Project {
    /// Provides the build requirements that only the backend can name.
    fn provide_more(&self, tree: &Tree, shop: &mut Workshop) -> Result<()> {
        if !self.description.has_more_requirements {
            return Ok(());
        }
        let (options, context) = (shop.premises.options, shop.premises.context);
        let mut more = self.description.system.more_requirements(&self.environment(shop), tree, shop)?;
        more.retain(|asked| {
            self.quirks.ignore_requires.iter().all(|name| package_name(name) != package_name(asked))
        });
        shop.toolchain.provide(&more, options, &context)?;
        tree.renew(&context)
    }

    fn environment(&self, shop: &Workshop) -> Environment {
        let mut env = shop.toolchain.env.clone();
        shop.toolchain.announce_targets(&mut env);
        // Without a GPU at hand, many packages would take themselves to be on a machine that needs no kernels.
        if self.cpu_only {
            env.unset("FORCE_CUDA").set("CUDA_VISIBLE_DEVICES", "").set("HIP_VISIBLE_DEVICES", "");
        } else if !shop.toolchain.archs.is_empty() {
            env.set("FORCE_CUDA", "1");
        }
        self.quirks.unset.iter().for_each(|name| _ = env.unset(name));
        let variables = self.description.force_variables.iter().map(|(name, value)| (name, value));
        variables.chain(&self.quirks.set).for_each(|(name, value)| _ = env.set(name, value));
        env
    }
}

impl Habits for Project {
    fn rewrite(&self, mut units: Vec<Unit>) -> Result<Vec<Unit>> {
        for unit in units.iter_mut().filter(|unit| unit.compiler != Compiler::Host) {
            unit.guess.memory = self.quirks.memory().unwrap_or(unit.guess.memory);
        }
        Ok(units)
    }
}
