//! The stages of a build whose front end is known: set up, find or make the wheel, and verify it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gpurig_host::{ByteSize, Error, ErrorKind, Result, SCHEMA_VERSION, fs};
use gpurig_python::package_name;
use toolchain_probe::codes;

use super::advice::Scene;
use super::inputs::{environment_roots, toolchain_key};
use super::mode::Mode;
use super::prebuilt::{Search, Wanted};
use super::reuse::Finished;
use super::start::Driver;
use super::wheelhouse::Shelf;
use super::{BuildInputs, Report, logs, outputs, reuse};
use crate::base::context::BuildContext;
use crate::base::event::Event;
use crate::base::failure::Failure;
use crate::base::package::Package;
use crate::base::patterns::Patterns;
use crate::base::report::{Plan, UnitCounts};
use crate::cache::{Extent, Reads, SharedCache, Variables, change_time};
use crate::compile::{CompileSession, Record, Room};
use crate::frontend::{Frontend, Product};
use crate::source::{Source, Tree};
use crate::toolchain::{Survey, Toolchain};
use crate::wheel::verify::{self, Proof, Verifier};
use crate::wheel::{self, Label, provenance};

pub(super) struct Pipeline<'a> {
    pub(super) driver: &'a Driver<'a>,
    pub(super) build: BuildContext<'a>,
    pub(super) frontend: &'a dyn Frontend,
    /// Absent where getting it would take a download that is not to be made.
    pub(super) tree: Option<&'a Tree>,
    /// The folder for the wheel, or the wheelhouse.
    pub(super) out: &'a Path,
}

impl Pipeline<'_> {
    pub(super) fn run(&self, survey: Survey) -> Result<Report> {
        let BuildContext { options, parallelism, work, context, .. } = self.build;
        let shared = self.driver.sharing.and_then(|asked| asked.open(options, parallelism.jobs, context));
        let outcome = self.find_or_build(survey, shared.as_ref());
        // Also after a failure, since the objects that were finished are good.
        let shared_cache = shared.map(SharedCache::close);
        let outcome = outcome.map(|report| Report { shared_cache, ..report });
        let outcome = outcome.map_err(|error| logs::with_lasting_log(error, &context));
        let redacted = logs::redact_kept(work, &context);
        let mut report = outcome.and_then(|report| redacted.map(|()| report))?;
        report.seconds = self.driver.began.elapsed().as_secs_f64();
        Ok(report)
    }

    fn find_or_build<'s>(
        &'s self,
        mut survey: Survey,
        shared: Option<&'s SharedCache<'s>>,
    ) -> Result<Report> {
        let (BuildContext { options, context, on_event, .. }, mode) = (self.build, self.driver.mode());
        // Offline, this installs nothing and only refuses, as the real run would.
        let may_install = mode != Mode::DryRun || options.offline;
        if may_install {
            survey = survey.with_target(options, &context)?;
        }
        match mode {
            _ if options.find_links.is_empty() => {}
            Mode::DryRun => context.notice("a dry run does not look at --find-links"),
            Mode::Build if let Some(report) = self.find_prebuilt(&survey)? => return Ok(report),
            Mode::Build | Mode::Fetch => {}
        }
        if may_install {
            self.tree.ok_or_else(|| self.driver.source.offline_error())?;
            survey = survey.with_toolkit(options, &context)?;
        }
        let package = self.frontend.package(&survey)?;
        let mut report = self.planned(&package, &survey);
        outputs::check(&report.plan.out, &package, survey.target.as_ref(), options)?;
        on_event(Event::Planned(Box::new(report.plan.clone())));
        let Plan { memory, memory_bound_by, .. } = &report.plan;
        if let Some(needs) = package.largest_unit.filter(|needs| memory < needs) {
            context
                .notice(format!("the largest unit may need {needs}, and {memory_bound_by} leaves {memory}"));
        }
        match self.tree.filter(|_| survey.is_complete() || mode != Mode::DryRun) {
            Some(tree) => {
                let target = survey.target.clone();
                self.make(survey, &package, tree, shared, &mut report).map_err(|error| {
                    let (plan, work_dirs, context) = (&report.plan, self.build.work.dirs(), &context);
                    let scene =
                        target.as_ref().map(|target| Scene { plan, target, tree, work_dirs, context });
                    scene.iter().fold(self.with_switches(error), |error, scene| scene.advise(error))
                })?
            }
            None => report.units = all_uncached(&package),
        }
        Ok(report)
    }

    fn find_prebuilt(&self, survey: &Survey) -> Result<Option<Report>> {
        let Some(target) = &survey.target else { return Ok(None) };
        let (package, requirements) = (&self.frontend.package(survey)?, &survey.requirements);
        let (release, digest) = (self.tree.and_then(Tree::release), self.folder_digest(package));
        let wanted = match (self.driver.source, release, &digest) {
            (_, _, Some(digest)) => Wanted::Exactly(digest),
            (Source::Git(_), Some(commit), _) => Wanted::Exactly(&commit.0),
            (Source::Git(_), None, _) => return Ok(None),
            (source, ..) if source.is_folder() => {
                let text = "--find-links cannot serve a folder whose build may read anything, so it is built";
                self.build.context.notice(text);
                return Ok(None);
            }
            _ => Wanted::Sdist(release),
        };
        let (build, frontend, shelf) = (self.build, self.frontend, Shelf::of(survey));
        let search = Search { build, frontend, target, requirements, package, wanted, shelf };
        let Some(found) = search.find()? else { return Ok(None) };
        let mut reads = Reads::default();
        if let Some(Variables { names, extent, .. }) = found.variables {
            (reads.own, reads.is_open_ended) = (names, extent != Extent::Named);
        }
        let inputs = self.toolchain_key(survey).map(|tools| BuildInputs::new(self, tools, &reads, target));
        let mut report =
            Report { prebuilt: Some(found.link.to_string()), inputs, ..self.planned(package, survey) };
        self.deliver(&found.wheel, found.proof, package, target, &mut report)?;
        Ok(Some(report))
    }

    /// The hash of a folder's files, if they can tell its wheel.
    fn folder_digest(&self, package: &Package) -> Option<String> {
        self.tree.filter(|tree| tree.release().is_none() && package.has_known_inputs)?.digest()
    }

    /// Only a release has a use for it.
    fn toolchain_key(&self, survey: &Survey) -> Option<String> {
        let is_of_use = !self.driver.source.is_folder() && self.driver.mode() == Mode::Build;
        is_of_use.then(|| toolchain_key(survey, self.build.options, &self.build.context))?
    }

    fn make<'s>(
        &'s self,
        survey: Survey,
        package: &Package,
        tree: &Tree,
        shared: Option<&'s SharedCache<'s>>,
        report: &mut Report,
    ) -> Result<()> {
        let (BuildContext { options, downloads, context, work, .. }, mode) = (self.build, self.driver.mode());
        let (tools, digest) = (self.toolchain_key(&survey), self.folder_digest(package));
        let wheel_cache = reuse::wheel_cache(self, &survey, package);
        // A finished wheel would leave nothing to push.
        let pushes = shared.is_some() && self.driver.sharing.is_some_and(|asked| asked.pushes);
        if let (Some(wheel_cache), Some(tools), Some(target)) = (&wheel_cache, &tools, &survey.target)
            && !(options.relink || options.keep_files || pushes)
            && let Some((wheel, finished)) = wheel_cache.take::<Finished>()
            && finished.inputs.are_those_of(tree.release(), tools, target, (options, context.env))
        {
            return self.deliver_again(&wheel, finished, package, target, report);
        }
        let mut toolchain = Toolchain::assemble(survey, work, &context)?;
        let target = toolchain.target.clone();
        // Only told, since torch is about to be imported for real.
        target.facts.library_findings().iter().for_each(|finding| verify::tell(finding, &context));
        let is_provided = toolchain.provide(&package.build_requires, downloads, &context)?
            && toolchain.provide(self.driver.more_requirements, downloads, &context)?;
        if !is_provided && !options.offline {
            report.units = all_uncached(package);
            return Ok(());
        }
        let verifier = Verifier::new(self.build, &target, self.frontend.requirements(), package);
        fs::write(&work.build.join("began"), "")?;
        let began = change_time(&work.build.join("began")).unwrap_or_default();
        let binaries = provenance::binaries_in(tree.top());
        let mut session =
            CompileSession::new(self.build, mode.work(), toolchain, &package.name, tree, &verifier, shared)?;
        if mode == Mode::Fetch {
            report.requirements =
                [self.frontend.fetch(tree, &mut session)?, package.run_requires.clone()].concat();
            return Ok(());
        }
        let made = self.frontend.compile(package, tree, &mut session).and_then(|product| {
            (mode == Mode::Build).then(|| finish(product, package, &mut session)).transpose()
        });
        let made = made.map_err(|error| match error.kind() {
            ErrorKind::Program if !is_provided => {
                error.with_fix("run once without --offline, which gets the build's requirements")
            }
            _ => self.with_memory_needed(error, package),
        })?;
        let (record, watch, toolchain) = session.close();
        let Record { stats, reads, .. } = &record;
        tree.expect_enough(watch.paths(), reads)?;
        let digest = digest.filter(|_| reuse::is_self_contained(tree, &toolchain, work, &watch));
        reuse::watch_surroundings(&toolchain, &watch);
        report.add(stats);
        let Some(raw) = made else { return Ok(()) };
        if package.has_gpu_code
            && record.provenance.is_empty()
            && self.frontend.intent(work, context.env).is_pure_python
        {
            context.notice(
                "the source holds kernels that its build has no use for, so the wheel is pure Python",
            );
            verifier.expect_no_gpu_code();
        }

        context.step("Verifying");
        let source = tree.release().map(|release| release.0.clone());
        let variables =
            Variables::of_wheel(reads, context.env, &environment_roots(&target, options, context.env));
        let label = label(&report.plan, options.ptx_once, source.or(digest), variables);
        let labelled = wheel::relabel(&raw, &work.build.join("labelled"), &label, package)?;
        // Each takes seconds, and compressing changes no member.
        let (proof, wheel) = std::thread::scope(|scope| {
            let compressing = scope.spawn(|| wheel::compress(&labelled, &work.build));
            let proof = self.prove(&labelled, package, &verifier, &record, &binaries);
            (proof, compressing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (proof, wheel) = (proof?, wheel?);
        report.inputs =
            tools.filter(|_| is_provided).map(|tools| BuildInputs::new(self, tools, reads, &target));
        if let (Some(wheel_cache), Some(finished)) = (wheel_cache, Finished::of(&wheel, &proof, report))
            && !reads.is_open_ended
            && let Some(watched) = watch.close(began, &work.dirs(), &package.name)
        {
            // The wheel is good whether or not the cache has room for it.
            let _ = wheel_cache.put(&wheel, finished, watched);
        }
        self.deliver(&wheel, proof, package, &target, report)?;
        self.draw(&stats.timeline, report)
    }

    /// Shows that this build made the binaries in `wheel`, or found them `in_source`, and that they work.
    fn prove(
        &self,
        wheel: &Path,
        package: &Package,
        verifier: &Verifier,
        Record { stats, provenance, .. }: &Record,
        in_source: &HashSet<blake3::Hash>,
    ) -> Result<Proof> {
        let carried =
            provenance.check(&verifier.unpack(wheel)?, &Patterns::new(&package.prebuilt)?, in_source)?;
        if stats.units.total == 0 && provenance.is_empty() && !carried.is_empty() {
            let message =
                format!("the build compiled nothing, and only packed {} from the source", carried.join(", "));
            return Err(Error::new(ErrorKind::Verification, message)
                .with_fix("remove what an earlier build left there"));
        }
        for name in carried {
            self.build.context.notice(format!("{name} came with the source, and was not built here"));
        }
        verifier.prove(wheel, &|_| Ok(()))
    }

    fn planned(&self, package: &Package, survey: &Survey) -> Report {
        let room = self.room();
        let plan = Plan {
            package: package.name.clone(),
            version: package.version.clone(),
            selection: package.selection.clone(),
            python: survey.target.as_ref().map(|target| target.python.executable.clone()),
            torch: survey.torch_version.clone(),
            platform: survey.requirements.platform,
            cuda: survey.cuda.clone(),
            rocm: survey.rocm.clone(),
            compiler: survey.compilers.cxx.clone(),
            archs: survey.requirements.archs.clone(),
            jobs: self.build.parallelism.jobs,
            memory: room.bytes,
            memory_bound_by: room.bound_by,
            out: match self.build.options.wheelhouse {
                Some(_) => self.out.join(Shelf::of(survey).to_string()),
                None => self.out.into(),
            },
        };
        let revision = |tree| self.driver.source.revision(tree, &package.version, &self.build.context);
        Report::new(plan, self.tree.and_then(revision))
    }

    fn with_switches(&self, error: Error) -> Error {
        let switches = (error.code() == Some(codes::NO_GPU_CODE))
            .then(|| self.frontend.intent(self.build.work, self.build.context.env).switches);
        match switches.unwrap_or_default().join(", ") {
            list if list.is_empty() => error,
            list => error.with_fix(format!(
                "turn them on with a switch that the build looks at: {list}; or give --cpu-only to do without"
            )),
        }
    }

    fn room(&self) -> Room {
        Room::local(self.build.context.env, self.build.options.memory, ByteSize(0), ByteSize(0))
    }

    /// With so little memory that no unit even starts, the front end's figure is all there is to name.
    fn with_memory_needed(&self, error: Error, package: &Package) -> Error {
        let names_no_need =
            error.kind() == ErrorKind::Memory && Failure::of(&error) != Some(&Failure::UnitTooLarge);
        let Some(needs) = package.largest_unit.filter(|_| names_no_need) else { return error };
        let Room { bytes, bound_by } = self.room();
        let message = format!(
            "the build ran out of memory before it began: it needs about {needs}, and {bound_by} leaves it {bytes}"
        );
        Error::new(ErrorKind::Memory, message)
            .with_fix(format!("give the build {} or more", needs.scaled(1.2)))
    }
}

/// For a dry run that cannot ask the package's build.
fn all_uncached(package: &Package) -> UnitCounts {
    UnitCounts { total: package.unit_count, compiled: package.unit_count, cached: 0 }
}

/// Returns the unverified wheel.
fn finish(product: Product, package: &Package, session: &mut CompileSession) -> Result<PathBuf> {
    let work = &session.build().work.build;
    match product {
        Product::WheelIn(dir) => {
            fs::list(&dir).into_iter().find(|path| fs::name(path).ends_with(".whl")).ok_or_else(|| {
                Error::new(ErrorKind::Program, "the package's build made no wheel")
                    .with_log(&work.join("backend.log"))
            })
        }
        Product::Parts { links, members, metadata } => {
            if !links.is_empty() {
                session.begin_linking();
            }
            links.iter().try_for_each(|link| link.run(session))?;
            let stem = format!("{}-{}", package_name(&package.name).replace('-', "_"), package.version);
            wheel::pack(&stem, &metadata, &members, &session.toolchain().target.python, &work.join("wheel"))
        }
    }
}

fn label(plan: &Plan, ptx_once: bool, source: Option<String>, variables: Variables) -> Label {
    Label {
        schema_version: SCHEMA_VERSION,
        selection: plan.selection.clone(),
        archs: plan.archs.clone(),
        ptx_once: ptx_once && plan.cuda.is_some() && plan.archs.len() > 1,
        torch: plan.torch.clone(),
        cuda: plan.cuda.as_ref().map(|toolkit| toolkit.version.to_string()),
        hip: plan.rocm.as_ref().and_then(|toolkit| toolkit.hip).map(|hip| hip.to_string()),
        source: Some(source.unwrap_or_else(|| wheel::UNKNOWN_SOURCE.into())),
        variables: Some(variables),
    }
}
