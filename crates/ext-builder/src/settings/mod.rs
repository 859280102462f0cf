//! What a project asks of the builds of its dependencies: `[tool.gpurig]` in its `pyproject.toml`, and variables.
//!
//! ```toml
//! [tool.gpurig]
//! for-model = "Qwen/Qwen3-8B"
//! arch = "80;90"
//! packages = ["mamba-ssm"]
//! ```

mod table;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use gpurig_host::{Environment, Error, Result, vars};
use gpurig_python::package_name;
use table::Table;

use crate::base::names;
use crate::base::options::Options;
use crate::cache::Location;
use crate::frontend::{Request, flash_attn, has_recipe};

/// The settings of one project. A variable beats the key of the same name.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    packages: Vec<String>,
    /// Its options hold for every package.
    flash_attn: flash_attn::Request,
}

impl Settings {
    /// Reads the variables, and the nearest `pyproject.toml` at or above `folder` that has a `[tool.gpurig]`.
    pub fn read(folder: &Path, env: &Environment) -> Result<Self> {
        Self::of(&Table::find(&env.absolute(folder))?, env)
    }

    /// Reads only [`packages`](Self::packages), whatever is wrong with the other keys.
    pub fn read_packages(folder: &Path, env: &Environment) -> Result<Vec<String>> {
        packages(&Table::find(&env.absolute(folder))?, env)
    }

    /// Likewise reads only `shared-cache` and `push`, into those of `options` that are not set.
    pub fn read_sharing(folder: &Path, env: &Environment, options: &mut Options) -> Result<()> {
        let table = Table::find(&env.absolute(folder))?;
        if options.shared_cache.is_none() {
            options.shared_cache = shared_cache(&table, env)?;
        }
        options.push = options.push || push(&table, env)?;
        Ok(())
    }

    /// As [`read`](Self::read), as if the file at `path` held `text`.
    #[doc(hidden)]
    pub fn parse(path: &Path, text: &str, env: &Environment) -> Result<Self> {
        Self::of(&Table::parse(path, text)?, env)
    }

    /// Whether `package` has a recipe, or is listed under `packages`.
    pub fn serves(&self, package: &str) -> bool {
        has_recipe(package) || self.packages.contains(&package_name(package))
    }

    /// Those that are listed, as an index spells them.
    pub fn packages(&self) -> &[String] {
        &self.packages
    }

    /// The request to build flash-attn with these settings.
    pub fn flash_attn(&self) -> flash_attn::Request {
        self.flash_attn.clone()
    }

    /// The request to build any other `source` with them.
    pub fn request(&self, source: impl Into<String>) -> Request {
        Request { options: self.flash_attn.options.clone(), ..Request::new(source) }
    }

    fn of(table: &Table, env: &Environment) -> Result<Self> {
        table.check()?;
        let archs = table.words("arch", vars::GPURIG_ARCH, env, |word| {
            toolchain_probe::ArchList::from_str(word).map(|_| word.to_owned())
        })?;
        let options = Options {
            arch: (!archs.is_empty()).then(|| archs.join(";").parse()).transpose()?,
            jobs: table.one("jobs", vars::GPURIG_JOBS, env, number::<NonZeroUsize>)?,
            memory: table.one("memory", vars::GPURIG_MEMORY, env, str::parse)?,
            offline: table.one("offline", vars::GPURIG_OFFLINE, env, switch)?.unwrap_or(false),
            shared_cache: shared_cache(table, env)?,
            push: push(table, env)?,
            ..Options::default()
        };
        let flash_attn = flash_attn::Request {
            options,
            for_models: table.paths("for-model", vars::GPURIG_FOR_MODEL, env, model)?,
            head_dims: table.words("head-dims", vars::GPURIG_HEAD_DIMS, env, number)?,
            dtypes: table.words("dtypes", vars::GPURIG_DTYPES, env, str::parse)?,
            inference: table.one("inference", vars::GPURIG_INFERENCE, env, switch)?.unwrap_or(false),
            without: table.words("without", vars::GPURIG_WITHOUT, env, str::parse)?,
            with: table.words("with", vars::GPURIG_WITH, env, str::parse)?,
            on_demand: table.one("on-demand", vars::GPURIG_ON_DEMAND, env, switch)?.unwrap_or(false),
            kernels: table.words("kernels", vars::GPURIG_KERNELS, env, str::parse)?,
            ..flash_attn::Request::default()
        };
        Ok(Self { packages: packages(table, env)?, flash_attn })
    }
}

fn shared_cache(table: &Table, env: &Environment) -> Result<Option<String>> {
    table.place("shared-cache", vars::GPURIG_SHARED_CACHE, env, |text, folder| {
        Location::parse(text, folder, env).map(Location::spell)
    })
}

fn push(table: &Table, env: &Environment) -> Result<bool> {
    Ok(table.one("push", vars::GPURIG_PUSH, env, switch)?.unwrap_or(false))
}

fn packages(table: &Table, env: &Environment) -> Result<Vec<String>> {
    table.words("packages", vars::GPURIG_PACKAGES, env, |name| {
        names::package(name).map(|()| package_name(name))
    })
}

/// A model's id stays as it is. A path is made absolute, since the build may run in another folder.
fn model(name: &str, folder: &Path) -> PathBuf {
    let path = folder.join(name);
    if gpurig_python::HubModel::parse(name).is_some() && !path.exists() { name.into() } else { path }
}

fn number<T: FromStr>(word: &str) -> Result<T> {
    word.parse()
        .map_err(|_| Error::input(format!("`{word}` is not a whole number above 0"), "write one such as 64"))
}

pub(crate) fn switch(word: &str) -> Result<bool> {
    match word {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(Error::input(format!("`{word}` is neither true nor false"), "write true, false, 1 or 0")),
    }
}
