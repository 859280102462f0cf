//! The first stages of a build: its folders, a private copy of its source, and its front end.

use std::time::Instant;

use gpurig_host::{Context, Error, Result};
use toolchain_probe::Python;

use super::Report;
use super::mode::Mode;
use super::sharing::Sharing;
use super::stages::Pipeline;
use crate::base::context::{BuildContext, Parallelism};
use crate::base::event::OnEvent;
use crate::base::folders::Folders;
use crate::base::options::Options;
use crate::base::workdir::{ScratchDirs, WorkDir};
use crate::frontend::{Candidate, Detected, Detector, Frontend, expect_build_files};
use crate::source::{Source, Tree};
use crate::toolchain::{Survey, settings};

/// What is known of a build before anything is done.
pub(super) struct Driver<'a> {
    pub(super) source: &'a Source,
    pub(super) options: &'a Options,
    pub(super) sharing: Option<&'a Sharing>,
    /// A hash of what the request asks of the wheel, besides the source and the targets.
    pub(super) request_key: &'a String,
    /// Those that may cure an earlier try.
    pub(super) more_requirements: &'a [String],
    pub(super) began: Instant,
    pub(super) context: Context<'a>,
    pub(super) on_event: &'a OnEvent<'a>,
}

impl Driver<'_> {
    pub(super) fn mode(&self) -> Mode {
        Mode::of(self.options)
    }

    /// Builds with the first of `detectors` that knows the source.
    pub(super) fn detect(&self, detectors: &[Detector], candidate: Candidate) -> Result<Report> {
        let first =
            |ask: &dyn Fn(&Detector) -> Detected| detectors.iter().find_map(|row| ask(row).transpose());
        if let Some(frontend) = first(&|row| (row.by_name)(&candidate)) {
            return self.build(frontend?);
        } else if let (Source::Folder(dir), None) = (self.source, &candidate.request.manifest) {
            expect_build_files(detectors, dir, dir)?;
        }
        let folders = Folders::usual(self.options, self.context.env);
        let work = self.make(&folders)?;
        let python = match self.source.release() {
            Some(_) => Python::search(self.options.python.as_deref(), &self.context)?.chosen,
            None => None,
        };
        let tree = self.copy_source(python.as_ref(), &work)?;
        let unknown = || Err(Error::input("the source is of no known kind", "name the project's top folder"));
        let frontend = first(&|row| (row.by_files)(&candidate, tree.as_ref())).unwrap_or_else(unknown)?;
        if frontend.folders(self.options, self.context.env)? != folders {
            drop(work);
            return self.build(frontend);
        }
        let (parallelism, survey) = (self.parallelism(&*frontend)?, self.survey(&*frontend)?);
        self.run(frontend, parallelism, survey, tree, &folders, &work)
    }

    /// Builds with a front end that is known before its source is copied.
    pub(super) fn build(&self, frontend: Box<dyn Frontend>) -> Result<Report> {
        let (parallelism, folders) =
            (self.parallelism(&*frontend)?, frontend.folders(self.options, self.context.env)?);
        let work = self.make(&folders)?;
        let copy = || self.copy_source(None, &work);
        // These two are most of an unchanged rebuild. A download waits, since the survey may refuse the build.
        let (survey, tree) = std::thread::scope(|scope| {
            let early = self.source.is_at_hand(&self.context).then(|| scope.spawn(copy));
            let survey = self.survey(&*frontend)?;
            let joined =
                early.map(|early| early.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            Ok::<_, Error>((survey, joined.unwrap_or_else(copy)?))
        })?;
        self.run(frontend, parallelism, survey, tree, &folders, &work)
    }

    fn run(
        &self,
        mut frontend: Box<dyn Frontend>,
        parallelism: Parallelism,
        survey: Survey,
        tree: Option<Tree>,
        folders: &Folders,
        work: &WorkDir,
    ) -> Result<Report> {
        let Self { options, context, on_event, .. } = *self;
        frontend.read(tree.as_ref(), &context)?;
        let downloads = self.mode().downloads(options);
        let build = BuildContext { options, downloads, parallelism, work, context, on_event };
        let pipeline =
            Pipeline { driver: self, build, frontend: &*frontend, tree: tree.as_ref(), out: &folders.out };
        pipeline.run(survey).map_err(|error| folders.scratch.with_advice(error))
    }

    /// A dry run makes no folder outside the cache, and keeps none.
    fn make(&self, folders: &Folders) -> Result<WorkDir> {
        if self.mode() == Mode::DryRun {
            return WorkDir::create(&ScratchDirs::default(), &self.context);
        }
        folders.try_writing()?;
        WorkDir::create(&folders.scratch, &self.context)
    }

    /// `None` for want of a download, in a dry run or while a prebuilt wheel may still do.
    fn copy_source(&self, python: Option<&Python>, work: &WorkDir) -> Result<Option<Tree>> {
        match self.source.obtain(python, self.mode().downloads(self.options), work, &self.context)? {
            None if self.options.offline && self.options.find_links.is_empty() => {
                Err(self.source.offline_error())
            }
            tree => Ok(tree),
        }
    }

    fn parallelism(&self, frontend: &dyn Frontend) -> Result<Parallelism> {
        let (Options { jobs, slurm, fetch_only, .. }, env) = (self.options, self.context.env);
        let parallelism =
            settings::parallelism(*jobs, frontend.dialect(), frontend.requirements().archs.len(), env)?;
        slurm.iter().filter(|_| !fetch_only).try_for_each(|slurm| slurm.check(env))?;
        Ok(parallelism)
    }

    fn survey(&self, frontend: &dyn Frontend) -> Result<Survey> {
        let target = frontend.target(self.options, &self.context)?;
        Survey::take(target, frontend.requirements().clone(), self.options, &self.context)
    }
}
