//! `gpurig hook`, which only the package `gpurig-hook` runs.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use gpurig_host::{CancelToken, Environment, Result};
use gpurig_installers::hook::{Job, serves};
use serde_json::json;

use crate::progress::Display;
use crate::shell;

#[derive(Subcommand)]
pub(super) enum Question {
    Serves {
        #[arg(long, required_unless_present = "source")]
        name: Option<String>,
        #[arg(long)]
        source: Option<PathBuf>,
    },
    Requirements(Target),
    Wheel {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_parser = ["pip", "uv"])]
        installer: String,
        #[arg(long, num_args = 0..)]
        told: Option<Vec<String>>,
    },
}

#[derive(Args)]
pub(super) struct Target {
    #[arg(long)]
    source: PathBuf,
    #[arg(long)]
    python: PathBuf,
    #[arg(long)]
    out: PathBuf,
}

impl Question {
    pub(super) fn answer(self, cancel: &CancelToken) -> Result<ExitCode> {
        let (env, display) = (&Environment::current()?, Display::new(true));
        let (on_event, program) = (&|event| display.show(event), &shell::own::path()?);
        let answer = match &self {
            Self::Serves { name, source } => {
                let name = source.as_deref().map(ext_builder::project_name).or(name.clone());
                json!({ "served": serves(&name.unwrap_or_default(), env)? })
            }
            Self::Requirements(Target { source, python, out }) => {
                json!({ "requirements": Job { source, python, program, env, cancel, on_event }.requirements(out)? })
            }
            Self::Wheel { target: Target { source, python, out }, installer, told } => {
                let job = Job { source, python, program, env, cancel, on_event };
                let report = match installer.as_str() {
                    "pip" => job.build_for_pip(out, told.as_deref())?,
                    _ => job.build_for_uv(out)?,
                };
                crate::ext_builder::tell_outcome(&report);
                json!({ "wheel": report.wheel })
            }
        };
        shell::print_json(answer);
        Ok(ExitCode::SUCCESS)
    }
}
