//! The flags of `mpi-launch`.

use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use gpurig_host::vars;
use mpi_launch::{DeepTools, Environment, Error, Hosts, Profile, Request, Result, Transport};

use crate::repeated::only;
use crate::shell::own;
use crate::shell::{duration, words};

const EXAMPLES: &str = "Examples:
  mpi-launch ./build/all_reduce_perf -b 8 -e 1G -f 2
  mpi-launch -H 'node[01-16]:8' --min-busbw 150 --chart busbw.svg ./build/all_reduce_perf -b 1G -e 8G -f 2
  mpi-launch --profile dtk -np 16 -H node01,node02 ./build/all_reduce_perf -g 1
  mpi-launch check --deep --hostfile hosts
  mpi-launch diagnose -H 'node[01-64]' ./build/all_reduce_perf -b 1G -e 1G
  mpi-launch parse slurm-1234.out";

/// Copy an NCCL or RCCL test, or any MPI program, to its hosts, check them, run it, and judge its output.
#[derive(Parser)]
#[command(name = "mpi-launch", version, after_help = EXAMPLES, args_override_self = true)]
#[command(
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    subcommand_value_name = "ACTION"
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) action: Option<Action>,
    #[command(flatten)]
    pub(super) launch: Args,
}

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Copy, check, run and judge, as with no action
    #[command(
        after_help = "Example:\n  mpi-launch run -H 'node[01-16]' ./build/all_reduce_perf -b 1G -e 8G -f 2"
    )]
    Run(Args),
    /// Check the hosts, and run nothing
    #[command(after_help = "Example:\n  mpi-launch check -H 'node[01-16]' ./build/all_reduce_perf")]
    Check(Args),
    /// Find slow or failing hosts by running the program, or else our own all-reduce, on pairs of them
    #[command(
        after_help = "Examples:\n  mpi-launch diagnose -H 'node[01-64]'\n  mpi-launch diagnose -H 'node[01-64]' ./build/all_reduce_perf -b 1G -e 1G"
    )]
    Diagnose(Args),
    /// Judge the saved output of a test
    #[command(after_help = "Example:\n  mpi-launch parse slurm-1234.out --chart busbw.svg")]
    Parse {
        /// A log, the JSON file of nccl-tests' -J, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub(super) struct Output {
    /// Exit 1 if the bus bandwidth at the largest size is under this
    #[arg(long, value_name = "GB/s", value_parser = bandwidth)]
    pub(super) min_busbw: Option<f64>,
    /// Draw bus bandwidth by size
    #[arg(long, value_name = "FILE.svg")]
    pub(super) chart: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// The program and its own arguments; our flags go before it
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,

    /// The number of ranks, also written -np [default: one for each slot]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = "Hosts")]
    np: Option<NonZeroU32>,
    /// Such as node01:8,node[02-16]; a missing count is that host's GPUs [default: the Slurm job's, or this machine]
    #[arg(short = 'H', long, value_name = "LIST", help_heading = "Hosts")]
    hosts: Vec<String>,
    /// A file with a host on each line
    #[arg(long, value_name = "FILE", conflicts_with = "hosts", help_heading = "Hosts")]
    hostfile: Vec<PathBuf>,
    /// The interface for TCP [default: chosen by subnet]
    #[arg(long, value_name = "NAME", help_heading = "Hosts")]
    tcp_iface: Option<String>,
    /// The port of the hosts' sshd [default: ssh's own]
    #[arg(long, value_name = "PORT", help_heading = "Hosts")]
    ssh_port: Option<NonZeroU16>,
    /// How many hosts to contact at once [default: 32]
    #[arg(long, value_name = "N", help_heading = "Hosts")]
    fan_out: Option<NonZeroUsize>,

    /// A site's settings: dtk, or a TOML file [default: $GPURIG_MPI_PROFILE]
    #[arg(long, value_name = "NAME", help_heading = "Launch")]
    profile: Option<PathBuf>,
    /// openmpi, mpich, srun, or the path of an mpirun [default: the one on PATH that fits the program]
    #[arg(long, value_name = "NAME", help_heading = "Launch")]
    launcher: Option<String>,
    /// More flags for it, in one quoted word
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = "Launch")]
    launcher_flags: Vec<String>,
    /// More flags for salloc, which holds the hosts for srun outside a job
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = "Launch")]
    slurm_flags: Vec<String>,
    /// How MPI's own messages travel [default: UCX where every host has RDMA, and otherwise TCP]
    #[arg(long, value_parser = ["ucx", "tcp"], help_heading = "Launch")]
    transport: Option<String>,
    /// Forward one more variable, or all that match START*; NAME=VALUE also sets it
    #[arg(short = 'x', long, value_name = "NAME", help_heading = "Launch")]
    forward: Vec<String>,
    /// Stop the program and exit 1 after this long, such as 90 (seconds) or 10m
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Launch")]
    timeout: Option<Duration>,
    /// Print the launcher's command, and contact no host
    #[arg(long, help_heading = "Launch")]
    pub(super) dry_run: bool,

    /// Also copy this file or folder, replacing the hosts' own even if newer or outside the working folder
    #[arg(long, value_name = "PATH", help_heading = "Copying and checking")]
    sync: Vec<PathBuf>,
    /// Copy nothing
    #[arg(long, conflicts_with = "sync", help_heading = "Copying and checking")]
    no_sync: bool,
    /// Launch although a check fails, as long as the hosts answer
    #[arg(long, help_heading = "Copying and checking")]
    no_check: bool,
    /// Also compare what toolchain-probe and membw report on each host
    #[arg(long, conflicts_with = "no_check", help_heading = "Copying and checking")]
    deep: bool,
    /// How far under its peers a host may be, for diagnose and --deep [default: 10]
    #[arg(long, value_name = "PERCENT", help_heading = "Copying and checking")]
    tolerance: Option<f64>,

    #[command(flatten)]
    pub(super) output: Output,
}

impl Args {
    /// Sets in `env` what `-x NAME=VALUE` gives.
    pub(super) fn request(&self, env: &mut Environment) -> Result<Request> {
        let mut request = Request::new(&self.command);
        request.hosts = hosts(&self.hosts, &self.hostfile)?;
        if let Some(name) = self.profile.clone().or(env.get(vars::GPURIG_MPI_PROFILE).map(PathBuf::from)) {
            request.profile = Profile::load(&name)?;
        }
        request.forward = forwarded(&self.forward, env);
        (request.np, request.ssh_port, request.timeout) = (self.np, self.ssh_port, self.timeout);
        (request.launcher, request.tcp_iface) = (self.launcher.clone(), self.tcp_iface.clone());
        request.launcher_flags = words("--launcher-flags", &self.launcher_flags)?;
        request.slurm_flags = words("--slurm-flags", &self.slurm_flags)?;
        request.transport =
            self.transport.as_ref().map(|name| if name == "ucx" { Transport::Ucx } else { Transport::Tcp });
        (request.sync, request.no_sync, request.no_check) = (self.sync.clone(), self.no_sync, self.no_check);
        request.fan_out = self.fan_out.unwrap_or(request.fan_out);
        request.tolerance_percent = self.tolerance.unwrap_or(request.tolerance_percent);
        request.min_busbw = self.output.min_busbw;
        if self.deep {
            request.deep = Some(match own::IS_FRONT_DOOR.get() {
                Some(()) => DeepTools::within(own::path()?),
                None => DeepTools::new(sibling("toolchain-probe", env)?, sibling("membw", env)?),
            });
        }
        Ok(request)
    }

    /// One of our flags that stands after the program, and so is the program's.
    pub(super) fn misplaced_flag(&self) -> Option<&String> {
        let ours = [
            "-np",
            "-H",
            "--hosts",
            "--hostfile",
            "--tcp-iface",
            "--ssh-port",
            "--dry-run",
            "--min-busbw",
            "--json",
        ];
        self.command.iter().find(|word| ours.contains(&word.as_str()))
    }
}

/// From `-H` and `--hostfile`.
pub(crate) fn hosts(lists: &[String], files: &[PathBuf]) -> Result<Hosts> {
    Ok(match only("--hostfile", files)? {
        Some(file) => Hosts::File(file.clone()),
        None if lists.is_empty() => Hosts::Current,
        None => Hosts::List(lists.join(",")),
    })
}

/// The names that `-x` gives. It sets in `env` those that come with a value.
pub(crate) fn forwarded(variables: &[String], env: &mut Environment) -> Vec<String> {
    let name = |variable: &String| match variable.split_once('=') {
        Some((name, value)) => {
            env.set(name, value);
            name.into()
        }
        None => variable.clone(),
    };
    variables.iter().map(name).collect()
}

/// Spells `-np` as clap knows it and puts the action first, up to the program, whose own arguments stay as they are.
pub(super) fn as_clap_takes(mut args: Vec<OsString>) -> Vec<OsString> {
    let cli = Cli::command();
    let takes_value = |word: &str| {
        let is_named = |arg: &&clap::Arg| {
            arg.get_long().is_some_and(|long| word == format!("--{long}"))
                || arg
                    .get_short()
                    .is_some_and(|short| [format!("-{short}"), format!("-v{short}")].contains(&word.into()))
        };
        cli.get_arguments().find(is_named).is_some_and(|arg| arg.get_action().takes_values())
    };
    let (mut at, mut has_action) = (1, false);
    while let Some(word) = args.get(at).and_then(|word| word.to_str()).filter(|word| *word != "--") {
        if word.starts_with('-') {
            let word =
                if word == "-np" || word.starts_with("-np=") { format!("-{word}") } else { word.into() };
            args[at] = (&word).into();
            at += usize::from(takes_value(&word));
        } else if !has_action && cli.find_subcommand(word).is_some() {
            args[1..=at].rotate_right(1);
            has_action = true;
        } else {
            break;
        }
        at += 1;
    }
    args
}

fn sibling(name: &str, env: &Environment) -> Result<PathBuf> {
    let beside = own::path().ok().and_then(|own| env.which(own.with_file_name(name)));
    beside.or_else(|| env.which(name)).ok_or_else(|| {
        Error::toolchain(
            format!("--deep needs {name}, which is neither beside mpi-launch nor on PATH"),
            "install all of gpurig's programs",
        )
    })
}

pub(crate) fn bandwidth(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|gbps: &f64| gbps.is_finite() && *gbps >= 0.0)
        .ok_or("give a number of GB/s, such as 150")
}
