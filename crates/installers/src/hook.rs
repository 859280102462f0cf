//! What the hook asks: whether a package is ours, what it requires, and its wheel.
//!
//! The working folder of the `Environment` is the installer's, and the project's settings are looked for from there.

use std::path::{Path, PathBuf};

use ext_builder::settings::Settings;
use ext_builder::{Event, Options, Report, flash_attn};
use gpurig_host::{CancelToken, Context, Environment, Error, ErrorKind, Result};
use gpurig_python::package_name;
use toolchain_probe::{Python, Torch};

use crate::project::Project;
use crate::uv_cache::{self, Entry};

/// Whether the package `name` is built through gpurig.
pub fn serves(name: &str, env: &Environment) -> Result<bool> {
    // A mistake in the settings must stop such a build, and not hand it back to the installer.
    Ok(ext_builder::has_recipe(name)
        || Settings::read_packages(env.dir(), env)?.contains(&package_name(name)))
}

/// A package that an installer has unpacked, and the interpreter that it is for.
pub struct Job<'a> {
    /// The folder of its source.
    pub source: &'a Path,
    /// It has the torch to build for.
    pub python: &'a Path,
    /// gpurig itself, which a narrowed flash-attn runs to compile what it lacks.
    pub program: &'a Path,
    /// The user's variables, and the installer's working folder.
    pub env: &'a Environment,
    /// Stops the build.
    pub cancel: &'a CancelToken,
    /// Gets its progress.
    pub on_event: &'a (dyn Fn(Event) + Sync),
}

impl Job<'_> {
    /// What its wheel will require, or `None` where the sdist's own list has to do.
    pub fn requirements(&self, scratch: &Path) -> Result<Option<Vec<String>>> {
        // Its list is fixed.
        if flash_attn::PACKAGES.contains(&self.name().as_str()) {
            return Ok(None);
        }
        match self.run(scratch, |options| options.fetch_only = true, &drop) {
            Ok(report) => Ok(Some(report.requirements)),
            Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
            // pip may be about to install or replace torch. Any other fault will stop the build as well.
            Err(_) => Ok(None),
        }
    }

    /// Builds and verifies the wheel in `out` for pip, which was `told` that it has these requirements.
    pub fn build_for_pip(&self, out: &Path, told: Option<&[String]>) -> Result<Report> {
        self.expect_torch("install torch first, and then run this command again")?;
        let report = self.run(out, |_| {}, self.on_event)?;
        let is_news = |requirement: &&String| {
            let is_told = |told: &String| package_name(told) == package_name(requirement);
            !requirement.contains(';') && told.is_some_and(|told| !told.iter().any(is_told))
        };
        match report.requirements.iter().find(is_news) {
            Some(news) => Err(Error::input(
                format!(
                    "with this torch, {} needs {news}, and pip has made its choice without that",
                    self.name()
                ),
                "install torch first, and then run this command again; what was compiled is kept",
            )),
            None => Ok(report),
        }
    }

    /// Likewise for uv, whose `python` is that of its environment for the build.
    pub fn build_for_uv(&self, out: &Path) -> Result<Report> {
        const FIX: &str = "run `gpurig init` in the project, which gives the build the project's own torch";
        self.expect_torch(FIX)?;
        let name = self.name();
        if self.has_torch()?
            && let Some(project) = Project::find(self.env)?
            && project.hooks_without_its_torch(&name)?
        {
            return Err(Error::input(
                format!("uv chose the torch for {name}'s build apart from the project's"),
                FIX,
            ));
        }
        let entry = Entry::of(self.source);
        if entry.is_none() {
            if self.has_torch()? && !uv_cache::is_isolated(self.python) {
                return Err(Error::input(
                    format!(
                        "without build isolation, uv would install this wheel of {name} beside any other torch too"
                    ),
                    "use pip, or `gpurig build SOURCE --install`",
                ));
            }
            let plan = self.run(out, |options| options.dry_run = true, &drop)?.plan;
            uv_cache::expect_key(&name, &plan, self.env)?;
        }
        let report = self.run(out, |_| {}, self.on_event)?;
        entry.map_or(Ok(()), Entry::retire)?;
        Ok(report)
    }

    fn name(&self) -> String {
        ext_builder::project_name(self.source)
    }

    fn has_torch(&self) -> Result<bool> {
        let python = Python::search(Some(self.python), &Context::new(self.env, self.cancel, &drop))?.chosen;
        Ok(python.as_ref().map(Torch::find).transpose()?.flatten().is_some())
    }

    fn expect_torch(&self, fix: &str) -> Result<()> {
        match ext_builder::has_recipe(&self.name()) && !self.has_torch()? {
            true => {
                Err(Error::input(format!("{} is built against torch, and there is none", self.name()), fix))
            }
            false => Ok(()),
        }
    }

    fn run(
        &self,
        out: &Path,
        set_mode: fn(&mut Options),
        on_event: &(dyn Fn(Event) + Sync),
    ) -> Result<Report> {
        let Self { source, python, env, cancel, .. } = *self;
        let (settings, name) = (Settings::read(env.dir(), env)?, self.name());
        let complete = |options: &mut Options| {
            (options.python, options.out) = (Some(python.into()), Some(out.into()));
            (options.is_for_installer, options.kernel_compiler) = (true, Some(self.program.into()));
            set_mode(options);
        };
        let mut kernels = settings.flash_attn();
        if name == "flash-attn-3" {
            // A project may have both, and only version 2 knows these.
            (kernels.on_demand, kernels.kernels) = (false, Vec::new());
        }
        // Unless kernels are chosen, any release of flash-attn is built, and for ROCm too.
        let outcome = if name == "flash-attn-3" || name == "flash-attn" && kernels.chooses_kernels() {
            kernels.source = Some(PathBuf::from(source));
            complete(&mut kernels.options);
            flash_attn::build(&kernels, env, cancel, on_event)
        } else {
            let mut request = settings.request(source.to_string_lossy());
            complete(&mut request.options);
            ext_builder::build(&request, env, cancel, on_event)
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::Cancelled => error.with_fix("run the same command to resume; finished work is kept"),
            _ => error,
        })
    }
}
