//! The last step of every build: the wheel links, imports, and on a GPU gives the right numbers.

mod importer;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpurig_host::{Context, Error, ErrorKind, Finding, Result, Severity, fs};
use importer::Importer;
use toolchain_probe::{Facts, WheelReport, check_wheel, codes};

use crate::base::context::BuildContext;
use crate::base::package::Package;
use crate::base::report::Verification;
use crate::source::files_under;
use crate::toolchain::{Requirements, Target};
use crate::wheel;
use crate::wheel::provenance;

pub(crate) struct Verifier<'a> {
    build: BuildContext<'a>,
    target: &'a Target,
    requirements: &'a Requirements,
    package: &'a Package,
    /// A Python that has begun to load torch.
    early: RefCell<Option<Importer>>,
    is_warm: Cell<bool>,
    needs_gpu_code: Cell<bool>,
}

pub(crate) struct Proof {
    pub(crate) verification: Verification,
    pub(crate) cpu: Duration,
    /// What the wheel requires and the target lacks.
    pub(crate) lacking: Vec<String>,
    /// Whether a GPU was there and could not be used. One that another job held may be free the next time.
    pub(crate) was_gpu_busy: bool,
}

impl From<Verification> for Proof {
    fn from(verification: Verification) -> Self {
        Self { verification, cpu: Duration::ZERO, lacking: Vec::new(), was_gpu_busy: false }
    }
}

/// A further condition on what `check_wheel` found.
pub(crate) type Demand<'a> = &'a dyn Fn(&WheelReport) -> Result<()>;

impl<'a> Verifier<'a> {
    pub(crate) fn new(
        build: BuildContext<'a>,
        target: &'a Target,
        requirements: &'a Requirements,
        package: &'a Package,
    ) -> Self {
        let needs_gpu_code = package.has_gpu_code.into();
        Self {
            build,
            target,
            requirements,
            package,
            early: None.into(),
            is_warm: false.into(),
            needs_gpu_code,
        }
    }

    /// For a build that has shown that it rightly has none.
    pub(crate) fn expect_no_gpu_code(&self) {
        self.needs_gpu_code.set(false);
    }

    /// Starts loading torch and CUDA, which takes seconds, before the wheel exists. Only the first call does anything.
    pub(crate) fn warm_up(&self) {
        if !self.is_warm.replace(true) {
            let env = self.target.python_env(&self.build.context);
            *self.early.borrow_mut() = env.and_then(|env| Importer::start(self, &env)).ok();
        }
    }

    /// Unpacks `wheel` as an installer would, and returns the folder.
    pub(crate) fn unpack(&self, wheel: &Path) -> Result<PathBuf> {
        let (site, BuildContext { work, context, .. }) = (self.site(), self.build);
        wheel::extract(wheel, &site)?;
        let private = work.private_dirs(&context)?;
        let libraries = files_under(&site).into_iter().map(|name| site.join(name));
        libraries
            .filter(|path| provenance::code_hash(path).is_some())
            .try_for_each(|path| wheel::check_rpath(&path, &private))?;
        Ok(site)
    }

    /// Proves a wheel that has been unpacked. What it requires is installed privately, but only if it fails without.
    pub(crate) fn prove(&self, wheel: &Path, demand: Demand) -> Result<Proof> {
        let BuildContext { context, options, .. } = self.build;
        let from_recipe = self.target.lacks(&self.package.run_requires, &context)?;
        let lacking = [
            gpurig_python::unmet_requirements(&self.target.python, &wheel::requirements(wheel)?, &context)?,
            from_recipe.clone(),
        ]
        .concat();
        let proof = |proof| Proof { lacking: lacking.clone(), ..proof };
        let python = &self.target.python;
        let cached = gpurig_python::package_folder_if_cached(python, &lacking, &context)?;
        let can_provide = !lacking.is_empty() && (cached.is_some() || !options.offline);
        if from_recipe.is_empty() || !can_provide {
            match self.attempt(wheel, None, demand) {
                Err(error) if can_provide && may_be_for_want_of_a_package(&error) => {}
                Err(error) if !lacking.is_empty() && may_be_for_want_of_a_package(&error) => {
                    return Err(
                        error.with_fix(format!("install {}, or run without --offline", lacking.join(", ")))
                    );
                }
                outcome => return outcome.map(proof),
            }
        }
        self.early.take();
        let packages = gpurig_python::package_folder(python, &lacking, &context)?;
        self.attempt(wheel, Some(&packages), demand).map(proof)
    }

    fn attempt(&self, wheel: &Path, packages: Option<&Path>, demand: Demand) -> Result<Proof> {
        let context = self.build.context;
        let mut env = self.target.python_env(&context)?;
        env.set("TMPDIR", &self.build.work.temporary);
        let mut facts = self.target.facts.clone();
        if let Some(packages) = packages {
            env.prepend("PYTHONPATH", packages);
            // As if they had replaced the ones beside torch.
            fs::list(&packages.join("nvidia"))
                .iter()
                .for_each(|part| _ = env.prepend("LD_LIBRARY_PATH", part.join("lib")));
            facts = Facts::gather(Some(&self.target.python.executable), &env, context.cancel, &drop)?;
        }
        // Against the targets that were asked for, since the wheel may be for another machine's GPUs.
        let report = check_wheel(wheel, &facts, &self.requirements.archs, &env, context.cancel)?;
        if let Some(Finding { code, message, fix, .. }) =
            report.findings.iter().find(|finding| finding.is_error())
        {
            let error = Error::new(
                ErrorKind::Verification,
                format!("the wheel would not work, and was not kept: {message}"),
            );
            return Err(error.with_fix(fix).with_code(code));
        }
        if self.needs_gpu_code.get() && report.targets.is_empty() {
            return Err(provenance::cpu_only_error());
        }
        demand(&report)?;
        let outcome = if report.findings.iter().any(|finding| finding.code == codes::NEEDS_DRIVER) {
            Verification::NoDriver.into()
        } else {
            let importer = self.early.take().map_or_else(|| Importer::start(self, &env), Ok)?;
            importer.check(&self.site(), context.cancel)?
        };
        report.findings.iter().for_each(|finding| tell(finding, &context));
        Ok(outcome)
    }

    fn site(&self) -> PathBuf {
        self.build.work.build.join("site")
    }
}

fn may_be_for_want_of_a_package(error: &Error) -> bool {
    error.kind() == ErrorKind::Verification
        && error.code().is_none_or(|code| [codes::SYMBOL_MISSING, codes::MISSING_LIBRARY].contains(&code))
}

pub(crate) fn tell(finding: &Finding, context: &Context) {
    if finding.severity != Severity::Note {
        context.notice(format!("{} ({})", finding.message, finding.fix));
    }
}
