//! The files that `membw` writes: the report, its copy outside a container, and the chart.

use std::path::{Path, PathBuf};

use gpurig_host::output::Kind;
use membw::{Backend, CancelToken, Container, Environment, Error, Report, Result};

use super::args::Args;

/// Where the programs that calibrate kernels look for it.
const DEFAULT_REPORT: &str = ".humanize/lightop-agent/device-bandwidth.txt";
/// Only a project that has this folder uses those programs.
const DEFAULT_ROOT: &str = ".humanize";

pub(super) struct Files<'a> {
    args: &'a Args,
    container: Option<&'a Container>,
    env: &'a Environment,
    cancel: &'a CancelToken,
    /// A node that overwrote its baseline would set its own standard. In a container it may have another path,
    /// so it is known by its text.
    baseline: Option<String>,
    has_default_root: bool,
}

impl<'a> Files<'a> {
    /// Fails, before anything is measured, if one of them would destroy a file of another kind.
    pub(super) fn checked(
        args: &'a Args,
        container: Option<&'a Container>,
        env: &'a Environment,
        cancel: &'a CancelToken,
    ) -> Result<Self> {
        let baseline = args.baseline.first().and_then(|file| read(&env.absolute(file)));
        let has_default_root = match container {
            Some(container) => {
                container.has_folder(&args.workdir().unwrap_or_default().join(DEFAULT_ROOT), cancel)?
            }
            None => env.absolute(DEFAULT_ROOT).is_dir(),
        };
        let files = Self { args, container, env, cancel, baseline, has_default_root };
        let mut reports: Vec<_> =
            args.host_output.iter().map(|file| ("--host-output", env.absolute(file))).collect();
        match (files.report_file(args.backend != "cpu"), container) {
            (Some(file), Some(container)) => {
                let path = args.workdir().unwrap_or_default().join(file);
                container.check_report_file(&path, cancel).or_else(|refusal| {
                    if files.is_baseline_in(container, &path) {
                        Ok(())
                    } else {
                        Err(refusal.about("--output"))
                    }
                })?;
            }
            (Some(file), None) => reports.push(("--output", env.absolute(file))),
            (None, _) => {}
        }
        let chart = args.chart.as_ref().map(|file| env.absolute(file));
        for (flag, path) in reports.iter().filter(|(_, path)| !files.is_baseline(path)) {
            Report::TEXT_FILE.check(path).map_err(|error| error.about(flag))?;
            if chart.as_ref() == Some(path) && (path.is_file() || !path.exists()) {
                let message = format!("--chart and {flag} both name {}", path.display());
                return Err(Error::input(message, "give the chart a name of its own"));
            }
        }
        chart
            .iter()
            .try_for_each(|path| Report::CHART_FILE.check(path))
            .map_err(|error| error.about("--chart"))?;
        Ok(files)
    }

    /// What became of each file.
    pub(super) fn save(&self, report: &Report) -> Vec<Result<String>> {
        let text = report.to_string();
        let is_of_gpu = report.devices.iter().any(|device| device.info.backend != Backend::Cpu);
        let saved_report = self.report_file(is_of_gpu && report.passed()).map(|file| match self.container {
            Some(container) => self.save_in(container, &Path::new(&report.cwd).join(file), &text),
            None => self.save_here(Report::TEXT_FILE, &file, &text),
        });
        let saved_copy =
            self.args.host_output.as_ref().map(|file| self.save_here(Report::TEXT_FILE, file, &text));
        let saved_chart =
            self.args.chart.as_ref().map(|file| self.save_here(Report::CHART_FILE, file, &report.chart()?));
        [saved_report, saved_copy, saved_chart].into_iter().flatten().collect()
    }

    /// The CPU's figures and those of a failed check go to a file only by name, since readers calibrate by the default one.
    fn report_file(&self, may_be_default: bool) -> Option<PathBuf> {
        let file = self
            .args
            .output
            .clone()
            .or((may_be_default && self.has_default_root).then(|| DEFAULT_REPORT.into()));
        file.filter(|file| !file.is_empty()).map(PathBuf::from)
    }

    fn save_here(&self, kind: Kind, file: &Path, contents: &str) -> Result<String> {
        match self.env.absolute(file) {
            path if self.is_baseline(&path) => Ok(kept(&path)),
            path => kind.save(&path, contents).map(|()| format!("Wrote {}", path.display())),
        }
    }

    fn save_in(&self, container: &Container, path: &Path, text: &str) -> Result<String> {
        if self.is_baseline_in(container, path) {
            return Ok(kept(path));
        }
        container
            .save(path, text, self.cancel)
            .map(|()| format!("Wrote {} inside the container", path.display()))
    }

    fn is_baseline(&self, path: &Path) -> bool {
        self.baseline.is_some() && path.is_file() && read(path) == self.baseline
    }

    fn is_baseline_in(&self, container: &Container, path: &Path) -> bool {
        self.baseline.is_some() && container.read(path, self.cancel).ok() == self.baseline
    }
}

fn read(path: &Path) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn kept(path: &Path) -> String {
    format!("Left {} as it is, since it holds the baseline", path.display())
}
