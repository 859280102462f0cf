//! What the user asks of a build of any source.

use std::path::PathBuf;

use gpurig_host::address::Address;
use gpurig_host::{Context, Environment, Error, Result};
use toolchain_probe::{Arch, Dialect, Platform};

use super::manifest::{self, Frameworks, Manifest};
use super::python::Recipe;
use crate::base::config_settings::ConfigSettings;
use crate::base::options::Options;
use crate::cache::KeyHasher;
use crate::toolchain::{Target, settings};

/// What to build.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// A requirement such as `torch-scatter==2.1.2`, an sdist, a folder or a git URL. It is never changed.
    pub source: String,
    /// The [`Report::revision`](crate::Report::revision) of an earlier build, to get the same source again.
    pub revision: Option<String>,
    /// How to build it.
    pub options: Options,
    /// A recipe file for a Python project, in place of the built-in one.
    pub recipe: Option<PathBuf>,
    /// For a Python project's backend. Each key beats that of the recipe.
    pub config_settings: ConfigSettings,
    /// Takes the place of the source's `extension.toml`.
    pub manifest: Option<Manifest>,
    /// Which of a manifest's bindings to build.
    pub frameworks: Frameworks,
    /// Build a manifest's code for debugging.
    pub debug: bool,
    /// The features to turn on, whatever their variables say.
    pub with: Vec<String>,
    /// The features to turn off.
    pub without: Vec<String>,
    /// Build without GPU code, which is otherwise an error for a source that has some.
    pub cpu_only: bool,
}

/// The source may hold a password.
impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = f.debug_struct("Request");
        shown
            .field("source", &Address::new(&self.source))
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl Request {
    /// The request to build `source` with the defaults.
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            revision: None,
            options: Options::default(),
            recipe: None,
            config_settings: ConfigSettings::default(),
            manifest: None,
            frameworks: Frameworks::default(),
            debug: false,
            with: Vec::new(),
            without: Vec::new(),
            cpu_only: false,
        }
    }

    /// The family of GPUs to build for, if any.
    pub(super) fn platform(&self, target: Option<&Target>, env: &Environment) -> Result<Option<Platform>> {
        match (self.cpu_only, &self.options.arch) {
            (true, Some(_)) => {
                Err(Error::input("--cpu-only and --arch contradict each other", "give only one of them"))
            }
            (true, None) => Ok(None),
            _ => settings::platform(&self.options, target.map(|target| &target.facts), env).map(Some),
        }
    }

    /// The targets, which are none without a `platform`.
    pub(super) fn archs(
        &self,
        dialect: Dialect,
        platform: Option<Platform>,
        context: &Context,
    ) -> Result<Vec<Arch>> {
        let Some(platform) = platform else { return Ok(Vec::new()) };
        Ok(settings::targets(&self.options, dialect, platform, context)?.archs)
    }

    /// A hash of what it asks of the wheel, besides the source and the targets.
    pub(crate) fn key(&self, env: &Environment) -> Result<String> {
        let Self {
            source: _,
            revision: _,
            options,
            recipe: _,
            config_settings,
            manifest,
            frameworks,
            debug,
            with,
            without,
            cpu_only,
        } = self;
        let asked =
            (options.ptx_once, self.read_recipe(env)?, manifest, frameworks, debug, with, without, cpu_only);
        Ok(KeyHasher::default()
            .field(serde_json::json!(asked).to_string() + &config_settings.digest().unwrap_or_default())
            .finish())
    }

    /// Whether it speaks to the project's own build, which then runs as it is.
    pub(super) fn is_for_own_build(&self) -> bool {
        self.recipe.is_some() || !self.config_settings.is_empty()
    }

    pub(super) fn read_recipe(&self, env: &Environment) -> Result<Option<Recipe>> {
        self.recipe.as_ref().map(|path| Recipe::read(&env.absolute(path))).transpose()
    }

    /// Fails if a flag is set that only a manifest gives a meaning.
    pub(super) fn refuse_manifest_flags(&self, has_features: bool) -> Result<()> {
        let flags = [
            ("--framework", self.frameworks != Frameworks::Installed),
            ("--debug", self.debug),
            ("--with", !has_features && !self.with.is_empty()),
            ("--without", !has_features && !self.without.is_empty()),
        ];
        let Some((flag, _)) = flags.into_iter().find(|(_, is_set)| *is_set) else { return Ok(()) };
        Err(Error::input(
            format!(
                "{flag} is for a project with an {}, and this one has a build of its own",
                manifest::FILE_NAME
            ),
            "set the project's own variable instead, in the environment or in a --recipe",
        ))
    }
}
