//! One run of a build system: answering its shims until it ends.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use gpurig_host::{Child, Error, ErrorKind, MemoryUse, Result, fs};

use super::command_line::CommandLine;
use super::shims::{Call, Reply, Role};
use super::{Handling, Job, ninja_file};
use crate::base::diagnose;
use crate::base::failure::Failure;
use crate::base::unit::{Compiler, Need, Unit, text};
use crate::compile::{CompileSession, Work};
use crate::toolchain::refuse_offline;
use crate::wheel::provenance::PLACEHOLDER;

const POLL: Duration = Duration::from_millis(5);
/// Where CMake and Meson find out what the compilers can do.
const TRIAL_FOLDERS: [&str; 4] = ["CMakeScratch", "CMakeTmp", "CompilerId", "meson-private"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Every unit so far was in the cache. The first that is not turns this into a rehearsal.
    FromCache,
    Rehearsal,
    Real,
}

pub(super) struct Run<'a> {
    job: &'a Job<'a>,
    pub(super) mode: Mode,
    pub(super) outcome: Result<()>,
    pub(super) placeholders: BTreeSet<PathBuf>,
    pub(super) saw_gpu_code: bool,
    /// The compile errors that the build system was told of.
    tolerated: Vec<Error>,
}

/// What a call comes to.
enum Demand {
    Units { units: Vec<Unit>, depfile: Option<PathBuf> },
    Other(Reply),
}

impl<'a> Run<'a> {
    /// The error is ours. The build system's own is in `outcome`.
    pub(super) fn to_end(job: &'a Job, mode: Mode, session: &mut CompileSession) -> Result<Self> {
        let log = session.build().work.build.join("backend.log");
        fs::write(&log, "")?;
        // Those of an earlier run's stray children.
        job.shims.take_calls()?;
        let mut child = job.command.spawn(&log)?;
        // While the build system imports torch.
        session.test_toolchain()?;
        let mut run = Self {
            job,
            mode,
            outcome: Ok(()),
            placeholders: BTreeSet::new(),
            saw_gpu_code: false,
            tolerated: Vec::new(),
        };
        loop {
            session.build().context.cancel.check()?;
            if let Some(exit) = child.poll()? {
                session.add_cpu_time(exit.cpu);
                run.end(exit.status, &log, session);
                return Ok(run);
            }
            match job.shims.take_calls()? {
                calls if calls.is_empty() => std::thread::sleep(POLL),
                calls => run.answer(calls, &child, session)?,
            }
        }
    }

    fn end(&mut self, status: ExitStatus, log: &Path, session: &CompileSession) {
        if status.success() {
            let tell = |error| session.build().context.notice(format!("the build went on although {error}"));
            return self.tolerated.iter().for_each(tell);
        }
        let (name, output) = (self.job.name, diagnose::read_log(log));
        self.outcome = Err(self.tolerated.pop().unwrap_or_else(|| {
            let cause = diagnose::error_or_end(&output);
            let error = match diagnose::ran_out_of_memory(status, &output) {
                true => Error::new(ErrorKind::Memory, format!("{name} ran out of memory")),
                false => Error::new(ErrorKind::Program, format!("{name} failed ({status})\n{cause}")),
            };
            match cause.contains("No module named") {
                true => error.with_log(log).with_source(Failure::MissingModule),
                false => error.with_log(log),
            }
        }));
    }

    /// Calls that arrive together make one batch.
    fn answer(&mut self, calls: Vec<Call>, child: &Child, session: &mut CompileSession) -> Result<()> {
        let (mut batch, mut waiting) = (Vec::new(), Vec::new());
        for mut call in calls {
            match self.read(&mut call, session)? {
                Demand::Other(reply) => call.answer(&reply)?,
                Demand::Units { mut units, depfile } => {
                    let Handling { is_foreknown, gpu_unit_memory, rewriter, .. } = self.job.handling;
                    for unit in &mut units {
                        unit.variables = call.variables.clone();
                        session.adopt(unit, !is_foreknown)?;
                        if unit.compiler != Compiler::Host {
                            self.saw_gpu_code = true;
                            unit.guess.memory = gpu_unit_memory.unwrap_or(unit.guess.memory);
                        }
                    }
                    // The build system reads it. It never builds twice, so the headers are of no interest.
                    depfile
                        .iter()
                        .zip(&units)
                        .try_for_each(|(path, unit)| fs::write(path, rule(unit, &call.dir)))?;
                    let start = batch.len();
                    batch.extend(rewriter.unwrap_or(&Ok)(units)?);
                    session.raise_standard(&mut batch[start..]);
                    waiting.push((call, start..batch.len()));
                }
            }
        }
        let failures = if batch.is_empty() { Vec::new() } else { self.provide(&batch, child, session)? };
        for (call, range) in waiting {
            let failure = failures.get(range).and_then(|failures| failures.iter().flatten().next());
            self.tolerated.extend(failure.cloned());
            call.answer(
                &failure
                    .map_or(Reply::DONE, |error| Reply::Exit { status: 1, message: format!("{error}\n") }),
            )?;
        }
        Ok(())
    }

    fn provide(
        &mut self,
        batch: &[Unit],
        child: &Child,
        session: &mut CompileSession,
    ) -> Result<Vec<Option<Error>>> {
        if self.mode == Mode::Real {
            let failures = session.compile(batch, MemoryUse::sample([child]).of(child))?;
            if self.job.handling.is_foreknown {
                session.begin_linking();
            }
            return Ok(failures);
        }
        session.foresee(batch);
        let asks = self.mode == Mode::FromCache || session.work() == Work::Count;
        if !(asks && session.fetch(batch)?) {
            self.mode = Mode::Rehearsal;
            batch.iter().try_for_each(|unit| self.leave_placeholder(&unit.output))?;
        }
        Ok(Vec::new())
    }

    fn leave_placeholder(&mut self, path: &Path) -> Result<()> {
        self.placeholders.insert(path.components().collect());
        fs::write(path, PLACEHOLDER)
    }

    fn read(&mut self, call: &mut Call, session: &mut CompileSession) -> Result<Demand> {
        match call.role {
            Role::Ninja => self.read_ninja(call, session),
            Role::Compiler(compiler) => self.read_compiler(compiler, call, session),
            Role::Launcher if !call.args.is_empty() => {
                call.program = call.args.remove(0).into();
                self.read_compiler(Compiler::Hipcc, call, session)
            }
            Role::Launcher | Role::Linked => {
                session.note_linked(&call.program);
                Ok(Demand::Other(Reply::DONE))
            }
        }
    }

    /// torch's flat files are read here. Any other goes to the real ninja, whose compiles come back one by one.
    fn read_ninja(&self, call: &Call, session: &mut CompileSession) -> Result<Demand> {
        let shims = self.job.shims;
        let is_torchs_call =
            call.args.iter().all(|arg| ["-v", "-j"].contains(&arg.as_str()) || arg.parse::<u32>().is_ok());
        let text_of_file =
            std::fs::read_to_string(call.dir.join("build.ninja")).ok().filter(|_| is_torchs_call);
        if let Some(mut units) = text_of_file.and_then(|text| ninja_file::units(&text, &call.dir)) {
            for unit in &mut units {
                if let Some(real) = shims.real_program(&unit.program) {
                    (unit.compiler, unit.program) = real.clone();
                }
                unit.flags = shims.with_real_paths(&unit.flags);
            }
            return Ok(Demand::Units { units, depfile: None });
        }
        session.reads().is_open_ended = true;
        let (target, context) = (&session.toolchain().target, &session.build().context);
        let found = target.facts.ninja.chosen.as_ref().map(|ninja| ninja.path.clone());
        let ninja = match session.toolchain().env.which("ninja").or(found) {
            Some(ninja) => ninja,
            None => {
                if gpurig_python::package_folder_if_cached(&target.python, &["ninja"], context)?.is_none() {
                    refuse_offline(session.build().options, "the build needs ninja", "install it")?;
                }
                gpurig_python::package_folder(&target.python, &["ninja"], context)?.join("bin/ninja")
            }
        };
        let argv = [text(&ninja)].into_iter().chain(call.args.iter().cloned()).collect();
        Ok(Demand::Other(Reply::Run { argv, variables: Default::default(), product: None }))
    }

    fn read_compiler(
        &mut self,
        compiler: Compiler,
        call: &Call,
        session: &mut CompileSession,
    ) -> Result<Demand> {
        let line = CommandLine::read(&call.args, &call.dir);
        let is_in_trial =
            |path: &Path| TRIAL_FOLDERS.iter().any(|folder| path.to_string_lossy().contains(folder));
        let is_scratch =
            |path: &PathBuf| path.starts_with(&session.build().work.temporary) || is_in_trial(path);
        let is_trial =
            is_in_trial(&call.dir) || !line.sources.is_empty() && line.sources.iter().all(is_scratch);

        if let Some((source, output)) = line.single_compile(&call.dir).filter(|_| !is_trial) {
            let mut unit = Unit::new(compiler, call.program.clone(), &line.args, source, output, &call.dir);
            if compiler == Compiler::Host {
                unit.need = Need::Tolerated;
            }
            return Ok(Demand::Units { units: vec![unit], depfile: line.depfile });
        }
        let is_placeholder = |arg: &String| self.placeholders.contains(&call.dir.join(arg));
        if let Some(output) = line.output.as_ref().filter(|_| line.args.iter().any(is_placeholder)) {
            self.leave_placeholder(output)?;
            return Ok(Demand::Other(Reply::DONE));
        }
        let mut args = call.args.clone();
        if let Some(output) = line.output.as_ref().filter(|_| !is_in_trial(&call.dir)) {
            let unit = (!is_trial).then(|| fs::name(line.sources.first().unwrap_or(output)));
            self.saw_gpu_code |= compiler != Compiler::Host && !is_trial && !line.sources.is_empty();
            // Such a file holds one target, and the package knows which.
            if !args.iter().any(|arg| ["-ptx", "--ptx", "-cubin", "--cubin"].contains(&arg.as_str())) {
                session.retarget(compiler, &mut args, unit);
            }
        }
        if let Some(prefix) = session.toolchain().libraries.as_ref().filter(|_| line.output.is_some()) {
            args.splice(
                ..0,
                [format!("-I{}/include", prefix.display()), format!("-L{}/lib", prefix.display())],
            );
        }
        match line.output {
            // Its headers are listed nowhere.
            _ if !line.sources.is_empty() || args.iter().any(|arg| arg == "-") => session.watch().doubt(),
            Some(_) => session.watch_link(&args, &call.dir),
            None => {}
        }
        args.insert(0, text(&call.program));
        let variables = self.job.shims.real_variables.clone();
        Ok(Demand::Other(Reply::Run { argv: args, variables, product: line.output.filter(|_| !is_trial) }))
    }
}

fn rule(unit: &Unit, dir: &Path) -> String {
    let escaped = |path: &Path| text(path.strip_prefix(dir).unwrap_or(path)).replace(' ', "\\ ");
    format!("{}: {}\n", escaped(&unit.output), escaped(&unit.source))
}
