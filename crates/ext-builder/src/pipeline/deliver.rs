//! The last stage of a build: putting its wheel and its chart in the output folder, and installing the wheel.

use std::path::Path;

use gpurig_host::{Environment, IoContext, Result, fs};

use super::reuse::Finished;
use super::stages::Pipeline;
use super::{Report, outputs, wheelhouse};
use crate::base::context::BuildContext;
use crate::base::package::Package;
use crate::base::report::UnitCounts;
use crate::cache::keep_program;
use crate::compile::timings::{self, Timeline};
use crate::toolchain::Target;
use crate::wheel;
use crate::wheel::verify::Proof;

impl Pipeline<'_> {
    pub(super) fn deliver_again(
        &self,
        wheel: &[u8],
        finished: Finished,
        package: &Package,
        target: &Target,
        report: &mut Report,
    ) -> Result<()> {
        let Finished { file_name, units, rewrites, verification, lacking, inputs } = finished;
        self.build.context.step("Nothing has changed since this wheel was built and verified");
        let copy = self.build.work.build.join(file_name);
        std::fs::write(&copy, wheel).cannot("write", &copy)?;
        (report.reused, report.rewrites, report.inputs) = (true, rewrites, Some(inputs));
        report.units = UnitCounts { total: units, compiled: 0, cached: units };
        self.deliver(&copy, Proof { lacking, ..verification.into() }, package, target, report)?;
        self.draw(&Timeline::default(), report)
    }

    pub(super) fn draw(&self, timeline: &Timeline, report: &mut Report) -> Result<()> {
        if !self.build.options.timings {
            return Ok(());
        }
        let chart = report.timings.insert(outputs::chart(&report.plan.out, &report.plan.package));
        // An empty chart is no reason to lose one that may have taken an hour to make.
        if timeline.spans.is_empty() && chart.is_file() {
            self.build.context.notice("nothing was compiled, so the chart is that of an earlier build");
            return Ok(());
        }
        timings::CHART.save(chart, &timeline.chart(&report.plan.package, self.driver.began)?)
    }

    pub(super) fn deliver(
        &self,
        verified: &Path,
        proof: Proof,
        package: &Package,
        target: &Target,
        report: &mut Report,
    ) -> Result<()> {
        let BuildContext { options, context, .. } = self.build;
        let wheel = report.plan.out.join(fs::name(verified));
        let replaced = outputs::other_purpose(&wheel, verified);
        outputs::deliver(verified, &wheel, options.wheelhouse.is_some())?;
        if let Some(purpose) = replaced {
            let advice =
                if options.wheelhouse.is_some() { "" } else { "; --wheelhouse keeps such wheels apart" };
            context
                .notice(format!("{} replaces a wheel that was made for {purpose}{advice}", fs::name(&wheel)));
        }
        if let Some(program) = options.kernel_compiler.as_ref().filter(|_| package.compiles_later)
            && let Err(error) = keep_program(program, &context)
        {
            context.notice(format!("{error}, so the wheel needs gpurig on PATH to compile what it lacks"));
        }
        if options.wheelhouse.is_some() {
            wheelhouse::refresh(&report.plan.out)?;
        }
        if let Some(release) = wheel::release(&fs::name(&wheel)) {
            (report.plan.package, report.plan.version) = release;
        }
        report.requirements = [wheel::requirements(&wheel)?, package.run_requires.clone()].concat();
        (report.verification, report.installed) = (Some(proof.verification), options.install);
        report.cpu_seconds += proof.cpu.as_secs_f64();
        let mut lacking = proof.lacking.clone();
        lacking.retain(|requirement| !options.is_for_installer || package.run_requires.contains(requirement));
        if !lacking.is_empty() && (options.offline || !options.install) {
            context.notice(format!("the package needs {}, which the environment lacks", lacking.join(", ")));
        }
        if options.install {
            self.install(&wheel, &proof.lacking, package, target)
                .map_err(|error| error.about(format!("{} is built, but not installed", wheel.display())))?;
        }
        report.wheel = Some(wheel);
        Ok(())
    }

    /// Requirements come first, since a download can fail, and nothing has been removed then.
    fn install(&self, wheel: &Path, lacking: &[String], package: &Package, target: &Target) -> Result<()> {
        let (BuildContext { options, context, .. }, python) = (self.build, &target.python);
        context.step(format!("Installing the wheel for {}", python.executable.display()));
        if !lacking.is_empty() && !options.offline {
            context.step(format!("Installing {}", lacking.join(", ")));
            gpurig_python::install_requirements(python, lacking, &context)?;
        }
        for name in gpurig_python::uninstall(python, &package.conflicts, options.offline, &context)? {
            context.notice(format!("{name} was removed, since it conflicts with {}", package.name));
        }
        gpurig_python::install_wheel(python, wheel, options.offline, &context)?;
        if let Some(project) = uv_project_of(&python.prefix, context.env) {
            context.notice(format!(
                "the next `uv sync` or `uv run` in {} may replace or remove this wheel; \
                after `gpurig init {}` there, uv builds it through gpurig",
                project.display(),
                package.name
            ));
        }
        Ok(())
    }
}

/// The folder of the project whose environment uv keeps in `prefix`.
fn uv_project_of<'a>(prefix: &'a Path, env: &'a Environment) -> Option<&'a Path> {
    let name = env.get("UV_PROJECT_ENVIRONMENT").unwrap_or(".venv".into());
    let real = prefix.canonicalize().ok();
    let mut folders = prefix.ancestors().chain(env.dir().ancestors());
    folders.find(|dir| dir.join("uv.lock").is_file() && dir.join(&name).canonicalize().ok() == real)
}
