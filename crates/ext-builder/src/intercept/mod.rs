//! Runs a project's own build system, and takes its compiles through shims for ninja and the compilers.
//!
//! A build system that asks for one file at a time would leave all cores but one idle. So at the first unit that the
//! cache lacks, its run becomes a rehearsal: it gets placeholders, and we learn what it will ask for. Then it runs
//! again from the start, and all those units compile beside its first. Whatever it gets in that second run is real,
//! so a wrong guess only costs time.

mod command_line;
pub(crate) mod intent;
mod ninja_file;
pub(crate) mod pep517;
mod reads;
mod run;
mod shims;

use gpurig_host::{ByteSize, Command, Result};
use run::{Mode, Run};
pub(crate) use shims::Shims;

use crate::base::unit::Unit;
use crate::compile::{CompileSession, Work};
use crate::wheel::provenance;

/// A build system to run.
pub(crate) struct Job<'a> {
    /// What errors call it.
    pub(crate) name: &'a str,
    pub(crate) command: Command,
    pub(crate) shims: &'a Shims,
    /// Undoes a rehearsal.
    pub(crate) reset: &'a dyn Fn() -> Result<()>,
    pub(crate) handling: Handling<'a>,
}

/// Turns a batch into the units to compile. Every output path must still receive an object.
pub(crate) type Rewriter<'a> = &'a dyn Fn(Vec<Unit>) -> Result<Vec<Unit>>;

/// What a front end knows about the build system of its package. The default is nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Handling<'a> {
    /// Whether it is a mistake if it compiles no GPU code.
    pub(crate) has_gpu_code: bool,
    /// Whether it is a plain setuptools build that asks for all units at once, with placeholder targets that the front
    /// end chose. It needs no rehearsal then, and leaves the compressing of the wheel to us, who are quicker at it.
    pub(crate) is_foreknown: bool,
    /// What each GPU unit is guessed to hold.
    pub(crate) gpu_unit_memory: Option<ByteSize>,
    pub(crate) rewriter: Option<Rewriter<'a>>,
}

/// Runs `job` to a successful end, and returns whether it got real objects. A session that only counts may have none.
pub(crate) fn drive(job: &Job, session: &mut CompileSession) -> Result<bool> {
    let (may_compile, counts) = (session.work() == Work::Compile, session.unit_counts());
    if job.handling.is_foreknown {
        session.expect_one_batch();
    }
    let mode = if job.handling.is_foreknown && may_compile { Mode::Real } else { Mode::FromCache };
    let first = Run::to_end(job, mode, session)?;
    if first.mode != Mode::Rehearsal {
        return first.outcome.map(|()| true);
    }
    // A rehearsal may fail on a placeholder, and has then only taught us less.
    if first.outcome.is_ok() && job.handling.has_gpu_code && !first.saw_gpu_code {
        return Err(provenance::cpu_only_error());
    }
    first.placeholders.iter().for_each(|path| _ = std::fs::remove_file(path));
    if may_compile {
        (job.reset)()?;
        session.rewind(counts);
        Run::to_end(job, Mode::Real, session)?.outcome?;
    }
    Ok(may_compile)
}
