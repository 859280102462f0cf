//! The kinds of project that can be built. A new kind takes one folder here, and one row in [`DETECTORS`].

pub(crate) mod flash_attn;
pub mod manifest;
mod python;
mod request;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpurig_host::{Context, Environment, Error, Result};
pub use python::project_name;
pub use request::Request;
use toolchain_probe::Dialect;

use crate::base::folders::Folders;
use crate::base::options::Options;
use crate::base::package::Package;
use crate::base::workdir::WorkDir;
use crate::compile::{CompileSession, Link};
use crate::intercept::intent::Intent;
use crate::source::{Source, Tree};
use crate::toolchain::{Requirements, Survey, Target};
use crate::wheel::{Content, Label};

/// The first that knows a source builds it. The last takes whatever is left, so a new one goes before it.
pub(crate) const DETECTORS: [Detector; 4] =
    [manifest::DETECTOR, flash_attn::DETECTOR, flash_attn::HOPPER_DETECTOR, python::DETECTOR];

/// How a front end knows its projects.
#[derive(Clone, Copy)]
pub(crate) struct Detector {
    /// A folder is not even copied unless it has one of some front end's files.
    pub(crate) files: &'static [&'static str],
    /// It is asked first, so that what it refuses costs no download.
    pub(crate) by_name: fn(&Candidate) -> Detected,
    /// There is no copy if that takes a download which is not to be made.
    pub(crate) by_files: fn(&Candidate, Option<&Tree>) -> Detected,
}

/// `None` for a project of another kind.
pub(crate) type Detected = Result<Option<Box<dyn Frontend>>>;

/// A source whose kind is not yet known.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub(crate) request: &'a Request,
    pub(crate) source: &'a Source,
    pub(crate) context: &'a Context<'a>,
}

/// One project, as its front end sees it. The pipeline calls these in their order here.
pub(crate) trait Frontend {
    fn folders(&self, options: &Options, env: &Environment) -> Result<Folders> {
        Ok(Folders::usual(options, env))
    }

    fn requirements(&self) -> &Requirements;

    /// Whose variables may give the number of jobs.
    fn dialect(&self) -> Dialect {
        Dialect::Usual
    }

    /// The Python environment to build for, or `None` if it is yet to be installed.
    fn target(&self, options: &Options, context: &Context) -> Result<Option<Target>> {
        Target::look(options, self.requirements().torch, context)
    }

    /// For a front end that was chosen before there was a copy.
    fn read(&mut self, _tree: Option<&Tree>, _context: &Context) -> Result<()> {
        Ok(())
    }

    fn package(&self, survey: &Survey) -> Result<Package>;

    /// Whether a wheel that was built with the flags in `label` has all that `package` would.
    fn is_served_by(&self, label: &Label, package: &Package) -> bool {
        label.selection == package.selection
    }

    /// Gets whatever only `compile` would download, and returns what the wheel will require.
    fn fetch(&self, tree: &Tree, session: &mut CompileSession) -> Result<Vec<String>>;

    /// Brings the project's units to `session`.
    fn compile(&self, package: &Package, tree: &Tree, session: &mut CompileSession) -> Result<Product>;

    /// What its build in `work` has shown of why it compiled no kernels.
    fn intent(&self, _work: &WorkDir, _env: &Environment) -> Intent {
        Intent::default()
    }
}

/// What is left to do for a wheel when the units are compiled.
pub(crate) enum Product {
    /// Nothing: the project's own build system has put one in this folder.
    WheelIn(PathBuf),
    /// Running the links, and packing the members under their names.
    Parts { links: Vec<Link>, members: BTreeMap<String, Content>, metadata: String },
}

/// Whether gpurig knows how to build `package`, a name or a requirement: it is flash-attn, or has a built-in recipe.
pub fn has_recipe(package: &str) -> bool {
    let name = gpurig_python::package_name(package);
    flash_attn::PACKAGES.contains(&name.as_str())
        || python::Recipe::built_in(&name).is_ok_and(|recipe| recipe.is_some())
}

/// Fails unless one of `detectors` has a use for `dir`. `shown` is what the user calls it.
pub(crate) fn expect_build_files(detectors: &[Detector], dir: &Path, shown: &Path) -> Result<()> {
    let names: Vec<_> = detectors.iter().rev().flat_map(|detector| detector.files).copied().collect();
    let has = |name: &&str| dir.join(name).is_file();
    let Some((last, others)) = names.split_last().filter(|_| !names.iter().any(has)) else { return Ok(()) };
    let fix = match has(&"CMakeLists.txt") {
        true => {
            "add an extension.toml such as\n  [package]\n  name = \"my-library\"\n  version = \"1.0\"\n  [cmake]"
        }
        false => "name the project's top folder",
    };
    Err(Error::input(format!("{} has no {} or {last}", shown.display(), others.join(", ")), fix))
}
