//! The `env-provision` command.

mod args;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use args::{Cli, Command, Common, RunArgs, SubmitArgs};
use env_provision::{
    Action, CancelToken, Environment, Error, ErrorKind, Event, Options, Report, Result, Spec,
};
use gpurig_host::text::clock;

use crate::progress::Display;
use crate::{documents, shell, workers};

type Job = fn(&Spec, &Options, &Environment, &CancelToken, &(dyn Fn(Event) + Sync)) -> Result<Report>;

#[cfg(feature = "front-door")]
pub(crate) fn grammar() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs `env-provision` with the command line `words`.
pub fn main(words: Vec<OsString>) -> ExitCode {
    if let Some(code) = workers::serve_if_worker() {
        return code;
    }
    shell::main(words, |Cli { command }, json| match command {
        Command::Apply(args) => {
            report(&args.fetch.check.common, json, args.options(), env_provision::apply, applied)
        }
        Command::Fetch(args) => {
            report(&args.check.common, json, Ok(args.options()), env_provision::fetch, fetched)
        }
        Command::Check(args) => report(&args.common, json, Ok(args.options()), env_provision::check, checked),
        Command::Submit(args) => submit(&args, json),
        Command::Activate(args) => activate(&args, json),
        Command::Run(args) => run(&args, json),
    })
}

fn with_spec(
    common: &Common,
    json: bool,
    job: impl FnOnce(&Spec, &Environment, &CancelToken) -> Result<bool>,
) -> ExitCode {
    shell::run(json, |cancel| {
        let env = Environment::current()?;
        let passed = job(&Spec::load(common.spec.as_deref(), &env)?, &env, cancel)?;
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn report(
    common: &Common,
    json: bool,
    options: Result<Options>,
    job: Job,
    summary: fn(&Report) -> String,
) -> ExitCode {
    with_spec(common, json, |spec, env, cancel| {
        let display = Display::new(true);
        let report = job(spec, &options?, env, cancel, &|event| display.show(event)).map_err(|error| {
            match error.kind() {
                ErrorKind::Cancelled => {
                    error.with_fix("run the same command to resume; downloads and compiled units are kept")
                }
                _ => error,
            }
        })?;
        drop(display);
        if json {
            shell::print_json(&report);
        } else if common.dry_run {
            shell::print(&report.plan);
        } else {
            report.proved.iter().for_each(|line| shell::print(format_args!("ok: {line}")));
            report.findings.iter().for_each(shell::print_finding);
            shell::print(summary(&report));
        }
        Ok(report.passed())
    })
}

fn applied(report: &Report) -> String {
    let (name, prefix) = (&report.plan.name, report.plan.prefix.display());
    match (report.plan.action, report.passed()) {
        (Action::Check, false) => checked(report),
        (Action::Create, false) => format!("{name} failed its checks, and was not kept"),
        (_, false) => format!("the new {name} failed its checks, so the old one stays"),
        _ if report.changed => format!("{name} is ready in {prefix}, after {}", clock(report.seconds)),
        _ => format!("{name} is up to date in {prefix}"),
    }
}

fn fetched(report: &Report) -> String {
    format!(
        "{} is locked in {}, and can be applied with --offline",
        report.plan.name,
        report.plan.lock.display()
    )
}

fn checked(report: &Report) -> String {
    format!("{} {} its checks", report.plan.name, if report.passed() { "passed" } else { "failed" })
}

fn submit(args: &SubmitArgs, json: bool) -> ExitCode {
    let common = &args.apply.fetch.check.common;
    with_spec(common, json, |spec, env, cancel| {
        let (options, submission, display) =
            (args.apply.options()?, args.submission(spec, env)?, Display::new(false));
        let submitted =
            env_provision::submit(spec, &options, &submission, env, cancel, &|event| display.show(event))?;
        drop(display);
        match (&submitted.job, &submitted.state) {
            _ if json => shell::print_json(&submitted),
            (None, _) => shell::print(submitted.script.trim_end()),
            (Some(job), None) => {
                shell::print(format_args!("Submitted {} as job {job}", submitted.path.display()))
            }
            (Some(job), Some(state)) => shell::print(format_args!("Job {job} ended as {state}")),
        }
        Ok(submitted.state.is_none_or(|state| state == "COMPLETED"))
    })
}

fn activate(common: &Common, json: bool) -> ExitCode {
    let code = with_spec(common, json, |spec, env, cancel| {
        // Refused here and not by clap, so that `false` is printed.
        if common.dry_run {
            return Err(Error::input(
                "activate has no --dry-run",
                "leave it out: without `eval`, activate only prints",
            ));
        }
        let activation = env_provision::activate(spec, env, cancel)?;
        shell::present(json, documents::Activation { variables: activation.changes() }, activation.script());
        Ok(true)
    });
    if code != ExitCode::SUCCESS && !json {
        // `eval "$(…)"` drops our exit code, and a job would go on in the wrong environment.
        shell::print("false");
    }
    code
}

/// The program takes our place, so signals and the exit code are its own.
fn run(args: &RunArgs, json: bool) -> ExitCode {
    shell::run(json, |cancel| {
        if json {
            return Err(Error::input(
                "run has no result for --json",
                "for the program's own flag, put it after `--`",
            ));
        }
        let env = Environment::current()?;
        let activation = env_provision::activate(&Spec::load(args.spec.as_deref(), &env)?, &env, cancel)?;
        let mut program = std::process::Command::new(&args.command[0]);
        let cause = program.args(&args.command[1..]).env_clear().envs(activation.environment().vars()).exec();
        shell::tell(format_args!(
            "{} cannot run {}: {cause}",
            shell::label("error", 31),
            args.command[0].display()
        ));
        // As a shell would.
        Ok(ExitCode::from(if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
    })
}
