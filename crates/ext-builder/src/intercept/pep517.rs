//! Building a Python project with its own backend, on the private copy of its source.

use std::path::PathBuf;
use std::time::Duration;

use gpurig_host::{Command, Environment, IoContext, Result, fs};
use serde::Serialize;

use super::intent::Intent;
use super::{Handling, Job, Shims, drive, reads};
use crate::base::config_settings::ConfigSettings;
use crate::base::workdir::WorkDir;
use crate::compile::{CompileSession, Work};
use crate::source::Tree;

const READS: &str = "backend/reads.json";
const DEADLINE: Duration = Duration::from_secs(3600);

/// The `[build-system]` of a `pyproject.toml`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct BuildSystem {
    pub(crate) backend: String,
    pub(crate) backend_path: Vec<String>,
    pub(crate) config_settings: ConfigSettings,
}

impl Default for BuildSystem {
    fn default() -> Self {
        Self {
            backend: "setuptools.build_meta:__legacy__".into(),
            backend_path: Vec::new(),
            config_settings: ConfigSettings::default(),
        }
    }
}

/// What a backend can tell without building.
#[derive(Clone, Copy)]
pub(crate) enum Question {
    /// What it needs beyond `requires`.
    MoreRequirements,
    /// What the wheel will require.
    RunRequirements,
}

impl BuildSystem {
    pub(crate) fn is_setuptools(&self) -> bool {
        self.backend.starts_with("setuptools.")
    }

    /// What the last build in `work` has shown. `options` are those that its `setup.py` takes from the command line.
    pub(crate) fn intent(work: &WorkDir, options: &[String], env: &Environment) -> Intent {
        Intent::read(&work.build.join(READS), options, env)
    }

    /// This runs the project's code, which may change `tree`. A backend that cannot tell gives an empty list.
    pub(crate) fn ask(
        &self,
        question: Question,
        env: &Environment,
        tree: &Tree,
        session: &CompileSession,
    ) -> Result<Vec<String>> {
        let (hook, subject) = match question {
            Question::MoreRequirements => ("requirements", "cannot ask for the build's requirements"),
            Question::RunRequirements => ("metadata", "cannot ask what the package requires"),
        };
        let answer = session.build().work.build.join(format!("backend/{hook}.json"));
        let json = self
            .command(hook, &answer, env, tree, session)
            .and_then(|command| command.output(DEADLINE, session.build().context.cancel))
            .and_then(|_| std::fs::read(&answer).cannot("read", &answer));
        Ok(serde_json::from_slice(&json.map_err(|error| error.about(subject))?).unwrap_or_default())
    }

    /// `env` is the build's, with whatever the front end has set. Returns the folder that the wheel is put in.
    pub(crate) fn build_wheel(
        &self,
        env: &Environment,
        handling: Handling,
        tree: &Tree,
        session: &mut CompileSession,
    ) -> Result<PathBuf> {
        let (work, context) = (session.build().work, session.build().context);
        context.step("Testing the toolchain, and reading the package's build");
        let (dir, out) = (work.build.join("backend"), work.build.join("wheel"));
        let shims = Shims::install(session.toolchain(), env, &dir)?;
        let reset = || {
            [&out, &work.temporary].iter().for_each(|dir| _ = std::fs::remove_dir_all(dir));
            fs::create_dir(&work.temporary).and_then(|()| tree.renew(&context))
        };
        let name =
            if self.is_setuptools() { "the package's setup.py" } else { "the package's build backend" };
        let hook = if handling.is_foreknown { "stored wheel" } else { "wheel" };
        let command = self.command(hook, &out, &shims.env, tree, session)?;
        drive(&Job { name, command, shims: &shims, reset: &reset, handling }, session)?;
        // A rehearsal may end before it has told what it read.
        if session.work() == Work::Compile {
            reads::note(&work.build.join(READS), &dir, &shims.env, session);
        }
        Ok(out)
    }

    fn command(
        &self,
        hook: &str,
        out: &std::path::Path,
        env: &Environment,
        tree: &Tree,
        session: &CompileSession,
    ) -> Result<Command> {
        let (work, toolchain) = (session.build().work, session.toolchain());
        let capability = toolchain.archs.iter().filter_map(|arch| arch.capability()).max();
        let job = serde_json::json!({
            "system": self,
            "hook": hook,
            "out": out,
            "source": tree.top(),
            "reads": work.build.join(READS),
            "private": work.private_dirs(&session.build().context)?,
            "has_gpu": !toolchain.archs.is_empty(),
            "gfx": toolchain.archs.iter().find(|arch| arch.capability().is_none()).map(|arch| arch.torch_name()),
            "capability": capability.map(|capability| [capability.major, capability.minor]),
        });
        let driver = work.build.join("backend/build_wheel.py");
        let mut env = env.clone();
        // Or git, run by the package, would find whichever repository the cache lies in.
        env.set("GIT_CEILING_DIRECTORIES", tree.top().with_file_name(""));
        env.set("PYTHONUNBUFFERED", "1").set_dir(tree.root());
        Ok(toolchain.target.script(&driver, include_str!("build_wheel.py"), &env)?.arg(job.to_string()))
    }
}
