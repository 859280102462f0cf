//! Trying a build again with a tool that mends it. Neither its source nor its environment is touched.

use std::error::Error as _;
use std::path::PathBuf;

use gpurig_host::{Context, Error, Result, vars};
use gpurig_python::package_name;
use toolchain_probe::{Python, Version};

use super::mode::Mode;
use crate::base::context::Downloads;
use crate::base::options::Options;

/// It travels as the source of the error that it may mend.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(super) enum Cure {
    #[error("{0}")]
    Requirement(String),
    #[error("{}", .0.display())]
    Compiler(PathBuf),
    #[error("CUDA {0}")]
    Toolkit(Version, Box<Python>),
}

/// Runs `build` until it ends, or fails in a way that no new cure mends. It is given the requirements to add.
pub(super) fn with_cures<T>(
    options: &Options,
    context: &Context,
    build: impl Fn(&Context, &[String]) -> Result<T>,
) -> Result<T> {
    let (mut env, mut requirements, mut tried) = (context.env.clone(), Vec::new(), Vec::new());
    let may_download = Mode::of(options).downloads(options) != Downloads::Off;
    loop {
        let mut cured = *context;
        cured.env = &env;
        let error: Error = match build(&cured, &requirements) {
            Err(error) => error,
            done => return done,
        };
        let Some(cure) = error
            .source()
            .and_then(|source| source.downcast_ref::<Cure>())
            .filter(|cure| !tried.contains(*cure))
        else {
            return Err(error);
        };
        let is_cached = |release| {
            gpurig_python::cached_toolkits(context)
                .is_ok_and(|all| all.iter().any(|own| own.version == release))
        };
        if matches!(cure, Cure::Toolkit(release, _) if !may_download && !is_cached(*release)) {
            return Err(error);
        }
        context.notice(format!(
            "the build failed ({}), so it is tried again with {cure}",
            error.code().unwrap_or_default()
        ));
        match cure {
            Cure::Requirement(requirement) => {
                // A project may need a CMake that is newer than the system's and older than 4.
                requirements.retain(|earlier: &String| package_name(earlier) != package_name(requirement));
                requirements.push(requirement.clone());
            }
            Cure::Compiler(path) => _ = env.set(vars::CXX, path),
            Cure::Toolkit(release, python) => {
                let Ok(toolkit) = gpurig_python::install_toolkit(python, *release, context) else {
                    return Err(error);
                };
                env.set(vars::CUDA_HOME, toolkit.root);
            }
        }
        tried.push(cure.clone());
    }
}
