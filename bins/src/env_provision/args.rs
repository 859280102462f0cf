//! The flags of `env-provision`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::Resettable;
use clap::{Args, Parser, Subcommand};
use env_provision::{Environment, Options, Result, Spec, Submission};

use crate::shell::own;
use crate::slurm::SlurmArgs;

const EXAMPLES: &str = "Examples:
  env-provision apply environment.toml
  env-provision apply requirements.txt
  env-provision run -- python train.py";

/// Make a Python environment for GPU work from a spec or the project's own files, on a laptop or under Slurm.
#[derive(Parser)]
#[command(name = "env-provision", version, after_help = EXAMPLES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make the environment, or change what differs from the spec
    #[command(after_help = "Example:\n  env-provision apply environment.toml --facts gpu-node.json")]
    Apply(ApplyArgs),
    /// Apply the spec in a Slurm job, which requeues itself near its time limit
    #[command(
        after_help = "Example:\n  env-provision submit --offline -A project -p gpu --wait -- --qos=high"
    )]
    #[command(mut_arg("slurm_flags", |flag| flag.requires(Resettable::Reset)))]
    Submit(SubmitArgs),
    /// Import what the spec lists, and run a kernel on each GPU
    #[command(after_help = "Example:\n  srun --gpus=1 env-provision check")]
    Check(CheckArgs),
    /// Print shell code that enters the environment
    #[command(after_help = "Example:\n  eval \"$(env-provision activate)\"")]
    #[command(mut_arg("dry_run", |flag| flag.hide(true)))]
    Activate(Common),
    /// Write the lock file, and download all that `apply --offline` needs
    #[command(after_help = "Example:\n  env-provision fetch --facts gpu-node.json")]
    Fetch(FetchArgs),
    /// Run a command inside the environment
    #[command(after_help = "Example:\n  env-provision run -- python train.py")]
    Run(RunArgs),
}

#[derive(Args)]
pub(super) struct Common {
    /// The spec, or a pyproject.toml, requirements.txt or environment.yml [default: the one in this folder]
    pub(super) spec: Option<PathBuf>,
    /// Print the plan, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}

#[derive(Args)]
pub(super) struct CheckArgs {
    #[command(flatten)]
    pub(super) common: Common,
    /// The target machine's `toolchain-probe --json`, in place of this one's GPUs
    #[arg(long, value_name = "FILE")]
    facts: Option<PathBuf>,
    /// An extra of the pyproject.toml to include; may be repeated
    #[arg(long = "extra", value_name = "NAME")]
    extras: Vec<String>,
    /// A dependency group of the pyproject.toml to include; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
}

#[derive(Args)]
pub(super) struct FetchArgs {
    #[command(flatten)]
    pub(super) check: CheckArgs,
    /// Take the newest versions that the spec allows, and lock those
    #[arg(long, conflicts_with = "locked")]
    update: bool,
    /// Fail if the lock file is missing or would change
    #[arg(long)]
    locked: bool,
}

#[derive(Args)]
pub(super) struct ApplyArgs {
    #[command(flatten)]
    pub(super) fetch: FetchArgs,
    /// Download nothing; `fetch` must have run
    #[arg(long, conflicts_with = "update")]
    offline: bool,
    /// Make the environment anew, undoing edits to its packages [default: FORCE_RECREATE_ENV]
    #[arg(long)]
    recreate: bool,
    /// Make the environment anew, without the files and packages that you added to it
    #[arg(long)]
    discard_additions: bool,
    /// Replace the environment NAME, which is another project's or which env-provision did not make
    #[arg(long, value_name = "NAME")]
    replace: Option<String>,
    /// The most units to compile at once on each machine
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The most memory for a build on each machine, such as 48G
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    #[command(flatten)]
    slurm: SlurmArgs,
}

#[derive(Args)]
pub(super) struct SubmitArgs {
    #[command(flatten)]
    pub(super) apply: ApplyArgs,
    /// Wait for the job and follow its log; the exit code tells whether it succeeded
    #[arg(long, short = 'W', alias = "follow", help_heading = "Slurm")]
    wait: bool,
    /// The account
    #[arg(long, short = 'A', help_heading = "Slurm")]
    account: Option<String>,
    /// The partition
    #[arg(long, short, help_heading = "Slurm")]
    partition: Option<String>,
    /// The quality of service
    #[arg(long, short, help_heading = "Slurm")]
    qos: Option<String>,
    /// The time limit of each run, such as 4:00:00
    #[arg(long, short, help_heading = "Slurm")]
    time: Option<String>,
    /// Any other flags of sbatch
    #[arg(last = true, value_name = "SBATCH_FLAGS")]
    flags: Vec<String>,
}

#[derive(Args)]
pub(super) struct RunArgs {
    /// The spec [default: as for apply]
    pub(super) spec: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub(super) command: Vec<OsString>,
}

impl CheckArgs {
    pub(super) fn options(&self) -> Options {
        let mut options = Options::default();
        (options.facts, options.dry_run) = (self.facts.clone(), self.common.dry_run);
        (options.extras, options.groups) = (self.extras.clone(), self.groups.clone());
        options
    }
}

impl FetchArgs {
    pub(super) fn options(&self) -> Options {
        let mut options = self.check.options();
        (options.update, options.locked) = (self.update, self.locked);
        options
    }
}

impl ApplyArgs {
    pub(super) fn options(&self) -> Result<Options> {
        let mut options = self.fetch.options();
        (options.offline, options.recreate, options.replace) =
            (self.offline, self.recreate, self.replace.clone());
        options.discard_additions = self.discard_additions;
        (options.jobs, options.slurm) = (self.jobs, self.slurm.options()?);
        options.kernel_compiler = Some(own::path()?);
        options.memory = crate::shell::value("--memory", self.memory.clone())?;
        Ok(options)
    }

    /// The same flags again, for another folder.
    fn command(&self, spec: &Spec, env: &Environment) -> Result<Vec<OsString>> {
        let FetchArgs { check, update, locked } = &self.fetch;
        let switches = [
            ("--update", *update),
            ("--locked", *locked),
            ("--offline", self.offline),
            ("--recreate", self.recreate),
            ("--discard-additions", self.discard_additions),
        ];
        let values: [(&str, Option<OsString>); 5] = [
            ("--facts", check.facts.as_ref().map(|file| env.absolute(file).into())),
            ("--replace", self.replace.clone().map(Into::into)),
            ("--jobs", self.jobs.map(|jobs| jobs.to_string().into())),
            ("--memory", self.memory.clone().map(Into::into)),
            ("--slurm", self.slurm.options()?.map(|slurm| slurm.nodes.to_string().into())),
        ];
        let mut command = vec![own::path()?.into()];
        command.extend(own::IS_FRONT_DOOR.get().map(|()| "env".into()));
        command.push("apply".into());
        command.extend(spec.path().map(Into::into));
        command.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()));
        command.extend(values.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten());
        command.extend(check.extras.iter().map(|name| format!("--extra={name}").into()));
        command.extend(check.groups.iter().map(|name| format!("--group={name}").into()));
        Ok(command)
    }
}

impl SubmitArgs {
    pub(super) fn submission(&self, spec: &Spec, env: &Environment) -> Result<Submission> {
        let named = [
            ("account", &self.account),
            ("partition", &self.partition),
            ("qos", &self.qos),
            ("time", &self.time),
        ];
        let mut submission = Submission::new(self.apply.command(spec, env)?);
        submission.flags.extend(self.apply.slurm.flags()?);
        submission
            .flags
            .extend(named.iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?))));
        submission.flags.extend(self.flags.iter().cloned());
        submission.wait = self.wait;
        Ok(submission)
    }
}
