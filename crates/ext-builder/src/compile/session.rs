//! The compiling of one build. Every front end brings its units here, to be retargeted, compiled and counted.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use gpurig_host::{ByteSize, Error, Result};
use toolchain_probe::CompilerFamily;

use crate::base::context::BuildContext;
use crate::base::failure::Failure;
use crate::base::report::{Explanation, Rewrite, UnitCounts};
use crate::base::unit::{Compiler, Need, Pace, Unit, UnitId};
use crate::cache::{Cache, Reads, Roots, SharedCache, Watch};
use crate::compile::executor::nodes::Nodes;
use crate::compile::executor::{Alternative, Executor, Outcome, UnitStatus};
use crate::compile::standard;
use crate::compile::timings::Timeline;
use crate::source::Tree;
use crate::toolchain::retarget::{Retargeter, suffix};
use crate::toolchain::{Toolchain, smoke};
use crate::wheel::provenance::Provenance;
use crate::wheel::verify::Verifier;

/// What a build has done so far.
#[derive(Default)]
pub(crate) struct BuildStats {
    pub(crate) units: UnitCounts,
    pub(crate) cpu: Duration,
    pub(crate) peak_memory: ByteSize,
    pub(crate) by_node: BTreeMap<String, usize>,
    pub(crate) rewrites: Vec<Rewrite>,
    pub(crate) explanations: Vec<Explanation>,
    pub(crate) timeline: Timeline,
}

/// What a session has learnt, for the stages after it.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) stats: BuildStats,
    pub(crate) provenance: Provenance,
    pub(crate) reads: Reads,
}

/// What a session does with a unit that the cache lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    Compile,
    /// The unit gets no object.
    Count,
}

pub(crate) struct CompileSession<'a> {
    build: BuildContext<'a>,
    work: Work,
    toolchain: Toolchain,
    record: Record,
    /// The targets that the package would name if it were not given ours. Their suffixes stay too.
    default_targets: Vec<String>,
    verifier: &'a Verifier<'a>,
    source: &'a Path,
    cache: Cache,
    shared: Option<&'a SharedCache<'a>>,
    nodes: Option<RefCell<Nodes>>,
    /// Known once the toolchain is tested.
    pace: Option<Pace>,
    alternative: Option<Alternative>,
    /// A verifier that may start before the batch has ended, since no other will follow.
    early_verifier: Option<&'a Verifier<'a>>,
    has_raised_standard: bool,
    /// Units that the package will ask for later, each with the hash that its source had.
    foreseen: Vec<(Unit, blake3::Hash)>,
    /// Those that this build compiled, so that they do not count as cached when their turn comes.
    compiled: HashSet<UnitId>,
}

impl<'a> CompileSession<'a> {
    pub(crate) fn new(
        build: BuildContext<'a>,
        work: Work,
        toolchain: Toolchain,
        package: &str,
        tree: &'a Tree,
        verifier: &'a Verifier<'a>,
        shared: Option<&'a SharedCache<'a>>,
    ) -> Result<Self> {
        let roots = Roots::default().with("source", tree.root()).with("repository", tree.top());
        let roots = toolchain.add_roots(roots.with("work", &build.work.build));
        let BuildContext { options, parallelism, context, .. } = build;
        let nodes =
            |slurm| Nodes::new(slurm, parallelism, context.env, build.work.build.join("nodes")).into();
        Ok(Self {
            nodes: options.slurm.as_ref().map(nodes),
            cache: Cache::new(&build.context.cache_dir()?, roots, package),
            shared,
            build,
            toolchain,
            work,
            record: Record::default(),
            default_targets: Vec::new(),
            verifier,
            source: tree.top(),
            pace: None,
            alternative: None,
            early_verifier: None,
            has_raised_standard: false,
            foreseen: Vec::new(),
            compiled: HashSet::new(),
        })
    }

    /// Gives back any nodes.
    pub(crate) fn close(self) -> (Record, Watch, Toolchain) {
        (self.record, self.cache.watch, self.toolchain)
    }

    pub(crate) fn build(&self) -> BuildContext<'a> {
        self.build
    }

    pub(crate) fn work(&self) -> Work {
        self.work
    }

    pub(crate) fn toolchain(&self) -> &Toolchain {
        &self.toolchain
    }

    /// As [`Toolchain::provide`].
    pub(crate) fn provide(&mut self, requirements: &[String]) -> Result<bool> {
        self.toolchain.provide(requirements, self.build.downloads, &self.build.context)
    }

    /// Takes what the package's own build was seen to depend on.
    pub(crate) fn reads(&mut self) -> &mut Reads {
        &mut self.record.reads
    }

    /// Only a binary that was noted here may be in the wheel.
    pub(crate) fn note_linked(&mut self, binary: &Path) {
        self.record.provenance.add(binary);
    }

    pub(crate) fn add_cpu_time(&mut self, time: Duration) {
        self.record.stats.cpu += time;
    }

    pub(crate) fn unit_counts(&self) -> UnitCounts {
        self.record.stats.units
    }

    /// For a build system that starts over, and will ask for its units again.
    pub(crate) fn rewind(&mut self, counts: UnitCounts) {
        self.record.stats.units = counts;
    }

    pub(crate) fn set_default_targets(&mut self, targets: Vec<String>) {
        self.default_targets = targets;
    }

    /// It is offered if this build turns out to be long.
    pub(crate) fn set_alternative(&mut self, alternative: Option<Alternative>) {
        self.alternative = alternative;
    }

    /// For a build system that asks for all its units at once.
    pub(crate) fn expect_one_batch(&mut self) {
        self.early_verifier = Some(self.verifier);
    }

    /// For when the last unit is compiled. Verification loads torch meanwhile.
    pub(crate) fn begin_linking(&self) {
        self.build.context.step("Linking and packing");
        self.verifier.warm_up();
    }

    /// Takes whatever the wheel depends on besides its units.
    pub(crate) fn watch(&self) -> &Watch {
        &self.cache.watch
    }

    /// Watches the inputs of a link that runs in `dir`.
    pub(crate) fn watch_link(&self, args: &[String], dir: &Path) {
        match self.toolchain.linker_dirs(self.build.context.cancel) {
            Some(searched) => self.watch().add_link(args, dir, &searched),
            None => self.watch().doubt(),
        }
        self.watch().add(self.toolchain.env.which("ld"));
    }

    /// Gives `units` the C++ standard that torch needs, if theirs is older.
    pub(crate) fn raise_standard(&mut self, units: &mut [Unit]) {
        let Some(torch) = &self.toolchain.target.torch else { return };
        for unit in units {
            if let Some(had) = standard::raise(unit, torch)
                && !std::mem::replace(&mut self.has_raised_standard, true)
            {
                let (version, name) = (&torch.version, unit.name());
                let text =
                    format!("torch {version} needs C++20, so the package's {had} is raised, first in {name}");
                self.build.context.notice(text);
            }
        }
    }

    /// Only the first call does anything.
    pub(crate) fn test_toolchain(&mut self) -> Result<()> {
        if self.pace.is_none() {
            self.pace =
                Some(smoke::test(&self.toolchain, &self.build.work.build, self.build.context.cancel)?);
        }
        Ok(())
    }

    /// Gives a compiler's `flags` our targets, and reports what the package had named for the file `unit`, if any.
    pub(crate) fn retarget(&mut self, compiler: Compiler, flags: &mut Vec<String>, unit: Option<String>) {
        let Toolchain { archs, compilers, .. } = &self.toolchain;
        let retargeter = Retargeter {
            archs: suffix::keep(archs, &self.default_targets),
            nvcc_host: compilers.nvcc_host.path.clone(),
            nvcc_threads: self.build.parallelism.nvcc_threads,
            ptx_once: self.build.options.ptx_once,
        };
        let Some(((from, to), unit)) = retargeter.apply(compiler, flags).zip(unit) else { return };
        match self.record.stats.rewrites.iter_mut().find(|known| known.from == from && known.to == to) {
            Some(known) if known.units.contains(&unit) => {}
            Some(known) => known.units.push(unit),
            None => {
                let (theirs, ours) = (from.join(", "), to.join(", "));
                self.build.context.notice(format!(
                    "the package's targets {theirs} are replaced by {ours}, first in {unit}"
                ));
                self.record.stats.rewrites.push(Rewrite { from, to, units: vec![unit] });
            }
        }
    }

    /// Readies a unit as the package described it. `report` is off where the targets in it are not the package's own.
    pub(crate) fn adopt(&mut self, unit: &mut Unit, report: bool) -> Result<()> {
        if !unit.source.is_file() {
            let file = unit.source.strip_prefix(self.source).unwrap_or(&unit.source);
            let fix = match file.starts_with("..") {
                true => "name the folder that holds it too, as in ./repository#subdirectory=python",
                false => "build a complete copy, such as the project's git repository with its submodules",
            };
            return Err(Error::input(
                format!("the build needs {}, which its source lacks", file.display()),
                fix,
            )
            .with_source(Failure::MissingSource(file.into())));
        }
        let name = report.then(|| unit.name());
        self.retarget(unit.compiler, &mut unit.flags, name);
        if let Some(prefix) = &self.toolchain.libraries {
            unit.flags.insert(0, format!("-I{}/include", prefix.display()));
        }
        Ok(())
    }

    /// Takes `units` from the cache and returns `true` if it has them all. Only then are they counted, unless the session only counts.
    pub(crate) fn fetch(&mut self, units: &[Unit]) -> Result<bool> {
        let only_counts = self.work == Work::Count;
        let outcome = self.executor(ByteSize(0), only_counts, &|| ()).fetch(units)?;
        let has_all = outcome.statuses.iter().all(|status| matches!(status, UnitStatus::Cached));
        if has_all || only_counts {
            self.book(units, outcome);
        }
        Ok(has_all)
    }

    /// Notes units that will be asked for later. They are compiled beside the next one that the cache lacks.
    pub(crate) fn foresee(&mut self, units: &[Unit]) {
        for unit in units {
            let output = self.build.work.build.join(format!("foreseen/{}", self.foreseen.len()));
            let output = output.join(unit.output.file_name().unwrap_or_default());
            if let Some(hash) =
                source_hash(unit).filter(|_| self.foreseen.iter().all(|(known, _)| known.id() != unit.id()))
            {
                self.foreseen.push((Unit { output, need: Need::Foreseen, ..unit.clone() }, hash));
            }
        }
    }

    /// Gives each of `units` its object, and returns the failure of each that was tolerated.
    /// `overhead` is what the build's other processes hold meanwhile.
    pub(crate) fn compile(&mut self, units: &[Unit], overhead: ByteSize) -> Result<Vec<Option<Error>>> {
        self.foreseen.retain(|(foreseen, _)| units.iter().all(|unit| unit.id() != foreseen.id()));
        let only_counts = self.work == Work::Count;
        let has_all = (only_counts || !self.foreseen.is_empty()) && self.fetch(units)?;
        if has_all || only_counts {
            return Ok(vec![None; units.len()]);
        }
        // A file that the build generates may not be written yet.
        let is_ready = |(unit, hash): &&(Unit, _)| unit.dir.is_dir() && source_hash(unit) == Some(*hash);
        let ahead = self.foreseen.iter().filter(is_ready).map(|(unit, _)| unit);
        let batch: Vec<_> = units.iter().chain(ahead).cloned().collect();
        let warm_up = || self.early_verifier.iter().for_each(|verifier| verifier.warm_up());
        let outcome = self.executor(overhead, true, &warm_up).run(&batch)?;
        let failure = |status: &UnitStatus| {
            if let UnitStatus::Failed(error) = status { Some(error.clone()) } else { None }
        };
        let failures = outcome.statuses[..units.len()].iter().map(failure).collect();
        self.book(&batch, outcome);
        Ok(failures)
    }

    fn book(&mut self, units: &[Unit], outcome: Outcome) {
        let stats = &mut self.record.stats;
        for (unit, status) in units.iter().zip(&outcome.statuses) {
            let id = unit.id();
            match (unit.need, status) {
                (Need::Foreseen, UnitStatus::Absent) => {}
                (Need::Foreseen, _) => self.foreseen.retain(|(foreseen, _)| foreseen.id() != id),
                // What it lacked may be there the next time.
                (_, UnitStatus::Failed(_)) => self.cache.watch.doubt(),
                _ if unit.generated => {}
                _ => stats.units.add(matches!(status, UnitStatus::Cached) && !self.compiled.contains(&id)),
            }
            if matches!(status, UnitStatus::Compiled) {
                self.compiled.insert(id);
            }
        }
        stats.cpu += outcome.cpu;
        stats.peak_memory = stats.peak_memory.max(outcome.peak_memory);
        for (node, count) in outcome.by_node {
            *stats.by_node.entry(node).or_default() += count;
        }
        stats.explanations.extend(outcome.explanations);
        stats.timeline.append(outcome.timeline);
    }

    fn executor<'s>(
        &'s self,
        overhead: ByteSize,
        may_explain: bool,
        on_last_stretch: &'s dyn Fn(),
    ) -> Executor<'s> {
        let BuildContext { options, parallelism, work, context, on_event, .. } = &self.build;
        let cxx = &self.toolchain.compilers.cxx;
        Executor {
            cache: &self.cache,
            shared: self.shared,
            env: &self.toolchain.env,
            scratch: work.build.join("probe"),
            jobs: parallelism.jobs,
            nodes: self.nodes.as_ref(),
            memory: options.memory,
            overhead,
            explain: may_explain && options.explain,
            precompiler: (cxx.family == CompilerFamily::Gcc).then_some(&cxx.path),
            pace: self.pace.unwrap_or(Pace::UNKNOWN),
            alternative: self.alternative.as_ref(),
            on_last_stretch,
            cancel: context.cancel,
            on_event: *on_event,
        }
    }
}

fn source_hash(unit: &Unit) -> Option<blake3::Hash> {
    std::fs::read(&unit.source).ok().map(|bytes| blake3::hash(&bytes))
}
