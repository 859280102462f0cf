//! The `ext-builder` command.

mod args;
mod cache;
mod hipify;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use args::{FlashAttnArgs, SourceArgs};
use clap::{Parser, Subcommand};
use ext_builder::cache::SharedUse;
use ext_builder::{
    CancelToken, Environment, ErrorKind, Event, Options, Report, Result, UnitCounts, flash_attn,
};
use gpurig_host::text::{clock, counted};

use crate::documents::Builds;
use crate::progress::Display;
use crate::{shell, workers};

const EXAMPLES: &str = "Examples:
  ext-builder flash-attn --for-model path/to/config.json --install
  ext-builder build causal-conv1d==1.7.0 --arch 90";

/// Build native PyTorch extensions into verified wheels.
#[derive(Parser)]
#[command(name = "ext-builder", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Build(SourceArgs),
    FlashAttn(FlashAttnArgs),
    Hipify(hipify::HipifyArgs),
    Cache(cache::CacheArgs),
    /// Name the cause in the log of a failed pip install or import
    #[command(after_help = "Example:\n  pip install mmcv 2>&1 | ext-builder explain -")]
    Explain {
        /// What pip, uv, setup.py or Python printed, or - for standard input
        log: PathBuf,
    },
}

#[cfg(feature = "front-door")]
pub(crate) fn grammar() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs `ext-builder` with the command line `words`.
pub fn main(words: Vec<OsString>) -> ExitCode {
    if let Some(code) = workers::serve_if_worker() {
        return code;
    }
    shell::main(words, |Cli { command }, json| match command {
        Command::Build(args) => run(json, |env, cancel| {
            let (torches, request) = (args.build.torches()?, args.into_request(env)?);
            build(json, torches, &request.options, |options, on_event| {
                let mut request = request.clone();
                request.options = options;
                ext_builder::build(&request, env, cancel, on_event)
            })
        }),
        Command::FlashAttn(args) => build_flash_attn((args, json)),
        Command::Hipify(args) => run(json, |env, cancel| args.run(json, env, cancel)),
        Command::Cache(args) => run(json, |env, cancel| args.run(json, env, cancel)),
        Command::Explain { log } => shell::conclude(json, explain(&log, json)),
    })
}

fn explain(log: &Path, json: bool) -> Result<ExitCode> {
    let report = ext_builder::explain(if log == "-" { Path::new("/dev/stdin") } else { log })?;
    shell::present(json, &report, &report);
    Ok(if report.cause.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs `ext-builder flash-attn` under another name, which is the first of `args`.
pub fn flash_attn_main(args: Vec<OsString>) -> ExitCode {
    shell::parse(args).map_or_else(|code| code, build_flash_attn)
}

fn build_flash_attn((args, json): (FlashAttnArgs, bool)) -> ExitCode {
    run(json, |env, cancel| {
        let (torches, request) = (args.build.torches()?, args.into_request(env)?);
        build(json, torches, &request.options, |options, on_event| {
            let mut request = request.clone();
            request.options = options;
            flash_attn::build(&request, env, cancel, on_event)
        })
    })
}

fn run(json: bool, job: impl FnOnce(&Environment, &CancelToken) -> Result<()>) -> ExitCode {
    shell::run(json, |cancel| job(&Environment::current()?, cancel).map(|()| ExitCode::SUCCESS))
}

/// Runs `job` for each of `torches`, or once if there are none.
fn build(
    json: bool,
    torches: Vec<String>,
    options: &Options,
    job: impl Fn(Options, &(dyn Fn(Event) + Sync)) -> Result<Report>,
) -> Result<()> {
    let (mut builds, mut options) = (Vec::new(), options.clone());
    for turn in 0..torches.len().max(1) {
        options.torch = torches.get(turn).cloned();
        let display = Display::new(!options.dry_run);
        let report =
            job(options.clone(), &|event| display.show(event)).map_err(|error| match error.kind() {
                ErrorKind::Cancelled => {
                    error.with_fix("run the same command to resume; finished work is kept")
                }
                _ if torches.len() > 1 => error.about(format!("torch {}", torches[turn])),
                _ => error,
            })?;
        drop(display);
        present(&report, json);
        options.preferred_toolkit = report.plan.cuda.as_ref().map(|toolkit| toolkit.root.clone());
        builds.push(report);
    }
    match &builds[..] {
        _ if !json => {}
        [only] => shell::print_json(only),
        _ => shell::print_json(&Builds { builds }),
    }
    Ok(())
}

/// Says how a build was verified, and what it took.
pub(crate) fn tell_outcome(report: &Report) {
    let UnitCounts { total, compiled, cached, .. } = report.units;
    if let Some(verification) = &report.verification {
        let (wall, cpu) = (clock(report.seconds), clock(report.cpu_seconds));
        shell::tell(format_args!("Verified: {verification}"));
        let total = counted(total, "unit");
        let origin = match &report.prebuilt {
            Some(place) => format!("prebuilt, from {place}"),
            None if report.reused => format!("{total}, and the finished wheel from the cache"),
            None => format!("{total}, {compiled} compiled and {cached} from the cache"),
        };
        if let Some(SharedUse { fetched, pushed, received, sent, .. }) =
            report.shared_cache.as_ref().filter(|shared| shared.fetched + shared.pushed > 0)
        {
            let fetched = counted(*fetched, "object");
            shell::tell(format_args!(
                "Shared cache: {fetched} fetched ({received}), {pushed} pushed ({sent})"
            ));
        }
        shell::tell(format_args!("Done in {wall} ({cpu} of CPU): {origin}"));
    }
}

fn present(report: &Report, json: bool) {
    let UnitCounts { total, compiled, cached, .. } = report.units;
    tell_outcome(report);
    report.timings.iter().for_each(|chart| shell::tell(format_args!("Timings: {}", chart.display())));
    match &report.wheel {
        _ if json => {}
        Some(wheel) => shell::print(wheel.display()),
        None if total == 0 => {
            shell::print(format_args!("{}\n  units     none, or unknown without a download", report.plan))
        }
        None => shell::print(format_args!(
            "{}\n  units     {total}: {compiled} to compile, {cached} in the cache",
            report.plan
        )),
    }
}
