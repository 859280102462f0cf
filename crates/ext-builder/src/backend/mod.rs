//! Runs a project's own build system, and takes its compiles by standing in for ninja and the compilers.
//!
//! A build system that asks for one file at a time would leave all cores but one idle. So at the first unit that the
//! cache lacks, its run becomes a rehearsal: it gets placeholders, and we learn what it will ask for. Then it runs
//! again from the start, and all those units compile beside its first. Whatever it gets in that second run is real,
//! so a wrong guess only costs time.

mod command_line;
mod ninja_file;
pub(crate) mod pep517;
mod reads;
mod run;
mod stand_ins;

use gpurig_host::{Command, Result};
use run::{Mode, Run};
pub(crate) use stand_ins::StandIns;

use crate::provenance;
use crate::unit::Unit;
use crate::workshop::Workshop;

/// A build system to run.
pub(crate) struct Job<'a> {
    /// What errors call it.
    pub(crate) name: &'a str,
    pub(crate) command: Command,
    pub(crate) stand_ins: &'a StandIns,
    /// Undoes a rehearsal.
    pub(crate) reset: &'a dyn Fn() -> Result<()>,
    /// Whether it is a mistake if it compiles no GPU code.
    pub(crate) has_gpu_code: bool,
    pub(crate) habits: &'a dyn Habits,
}

/// What a recipe knows about the units of its package.
pub(crate) trait Habits {
    /// Whether they come in one batch, with stand-in targets that the recipe chose. There is no rehearsal then.
    fn is_foreknown(&self) -> bool {
        false
    }

    /// Whether its setuptools may leave the compressing of the wheel to us, who are quicker at it.
    fn takes_stock_options(&self) -> bool {
        false
    }

    /// Turns a batch into the units to compile. Every output path must still receive an object.
    fn rewrite(&self, units: Vec<Unit>) -> Result<Vec<Unit>> {
        Ok(units)
    }
}

/// For a package about which nothing is known.
impl Habits for () {}

/// Runs `job` to a successful end. In a dry run, what it makes is made of placeholders.
pub(crate) fn drive(job: &Job, shop: &mut Workshop) -> Result<()> {
    let (dry_run, counted) = (shop.premises.options.dry_run, shop.accounts.units);
    let mode = if job.habits.is_foreknown() && !dry_run { Mode::Real } else { Mode::FromCache };
    let first = Run::to_end(job, mode, shop)?;
    if first.mode != Mode::Rehearsal {
        return first.outcome;
    }
    // A rehearsal may fail on a placeholder, and has then only taught us less.
    if first.outcome.is_ok() && job.has_gpu_code && !first.saw_gpu_code {
        return Err(provenance::cpu_only_error());
    }
    first.placeholders.iter().for_each(|path| _ = std::fs::remove_file(path));
    if dry_run {
        return Ok(());
    }
    (job.reset)()?;
    shop.accounts.units = counted;
    Run::to_end(job, Mode::Real, shop)?.outcome
}
