//! Which shared cache a build uses, if any.

use gpurig_host::{Context, Environment, Result, vars};

use super::mode::Mode;
use crate::base::options::Options;
use crate::cache::{Location, SharedCache};
use crate::settings::switch;

/// What was asked for.
pub(super) struct Sharing {
    location: Location,
    pub(super) pushes: bool,
}

impl Sharing {
    /// It contacts nothing, so a slip is refused before any work.
    pub(super) fn read(options: &Options, env: &Environment) -> Result<Option<Self>> {
        let pushes = options.push || env.parse(vars::GPURIG_PUSH, switch)? == Some(true);
        let location = Location::choose(options.shared_cache.as_deref(), pushes, env)?;
        Ok(location.map(|location| Self { location, pushes }))
    }

    pub(super) fn open<'a>(
        &self,
        options: &Options,
        jobs: usize,
        context: Context<'a>,
    ) -> Option<SharedCache<'a>> {
        let Self { location, pushes } = self;
        match Mode::of(options) {
            Mode::Fetch => {}
            Mode::DryRun => context.notice("a dry run does not look at the shared cache"),
            Mode::Build if options.offline && matches!(location, Location::Remote(_)) => {
                context.notice(format!("the shared cache {location} is left out, because of --offline"));
            }
            Mode::Build => {
                context.step(format!(
                    "Shared cache: {location}, to read{}",
                    if *pushes { " and to write" } else { "" }
                ));
                return Some(SharedCache::new(location.clone(), *pushes, jobs, context));
            }
        }
        None
    }
}
