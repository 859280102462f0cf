//! The `mpi-launch` command.

pub(crate) mod args;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use args::{Action, Args, Cli, Output};
use mpi_launch::{CancelToken, Environment, Error, Event, Outcome, Plan, Request, Result, Results};
use serde::Serialize;

use crate::{fleet, shell};

/// What each action is given.
struct Job<'a> {
    request: Request,
    output: &'a Output,
    json: bool,
    env: Environment,
    cancel: &'a CancelToken,
    on_event: &'a (dyn Fn(Event) + Sync),
}

#[cfg(feature = "front-door")]
pub(crate) fn grammar() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs `mpi-launch` with the command line `words`.
pub fn main(words: Vec<OsString>) -> ExitCode {
    if let Some(code) = fleet::serve_if_asked() {
        return code;
    }
    let words = args::as_clap_takes(words);
    shell::main(words, |cli: Cli, json| match cli.action.unwrap_or(Action::Run(cli.launch)) {
        Action::Run(args) => start(&args, json, [launch, plan]),
        Action::Check(args) => start(&args, json, [check, plan]),
        Action::Diagnose(args) => start(&args, json, [diagnose, plan_diagnosis]),
        // No ranks have to be ended, so a signal may end the reading at once.
        Action::Parse { file, output } => shell::conclude(json, parse(&file, &output, json)),
    })
}

fn start(args: &Args, json: bool, [act, dry_run]: [fn(Job) -> Result<u8>; 2]) -> ExitCode {
    shell::run(json, |cancel| {
        let mut env = Environment::current()?;
        let request = args.request(&mut env)?;
        check_chart_file(&args.output)?;
        let on_event = &|event| show(event, json);
        if let Some(flag) = args.misplaced_flag().filter(|_| std::env::args_os().all(|word| word != "--")) {
            on_event(Event::Notice(format!("{flag} stands after the program, and is passed on to it")));
        }
        let act = if args.dry_run { dry_run } else { act };
        act(Job { request, output: &args.output, json, env, cancel, on_event }).map(ExitCode::from)
    })
}

pub(crate) fn show(event: Event, json: bool) {
    match event {
        Event::Step(text) => shell::tell(text),
        Event::Notice(text) => shell::tell(format_args!("{} {text}", shell::label("note", 33))),
        Event::Stdout(bytes) if !json => shell::print_bytes(&bytes),
        Event::Stdout(bytes) | Event::Stderr(bytes) => _ = std::io::stderr().write_all(&bytes),
        _ => {}
    }
}

fn plan(job: Job) -> Result<u8> {
    let plan = mpi_launch::plan(&job.request, &job.env, job.cancel, job.on_event)?;
    Ok(print_plan(&plan, &plan, job.json))
}

fn plan_diagnosis(job: Job) -> Result<u8> {
    let plan = if job.request.command.is_empty() {
        gpurig_collectives::plan_diagnosis
    } else {
        mpi_launch::plan_diagnosis
    };
    let rounds = plan(&job.request, &job.env, job.cancel, job.on_event)?;
    Ok(print_plan(&rounds, &rounds.plan, job.json))
}

fn print_plan(whole: &(impl Display + Serialize), plan: &Plan, json: bool) -> u8 {
    plan.sync.iter().for_each(|path| shell::tell(format_args!("Would copy {}", path.display())));
    shell::present(json, whole, whole);
    0
}

fn launch(job: Job) -> Result<u8> {
    let report = mpi_launch::launch(&job.request, &job.env, job.cancel, job.on_event)?;
    if job.json {
        shell::print_json(&report);
    } else if !report.results.rows.is_empty() {
        shell::print(&report.results);
    } else if report.passed() {
        // The output is the program's own, and no verdict is printed.
        let untested = report
            .results
            .checks
            .iter()
            .filter(|check| check.name == "placement" && check.outcome == Outcome::NotTested);
        untested.for_each(shell::tell);
    }
    report.results.findings.iter().for_each(shell::tell_finding);
    Ok(report.exit_code.max(draw(&report.results, job.output)))
}

fn check(job: Job) -> Result<u8> {
    refuse_chart(job.output)?;
    let report = mpi_launch::check(&job.request, &job.env, job.cancel, job.on_event)?;
    if job.json {
        shell::print_json(&report);
    } else {
        report.inventory.iter().for_each(shell::print);
        report.groups.iter().filter(|_| report.groups.len() > 1).for_each(shell::print);
        for (host, kernels) in &report.memory_gbps {
            let figures: Vec<_> =
                kernels.iter().map(|(kernel, gbps)| format!("{kernel} {gbps:.0}")).collect();
            shell::print(format_args!("{host}: memory in GB/s: {}", figures.join(", ")));
        }
        report.results.findings.iter().for_each(shell::print_finding);
        shell::print(&report.results);
    }
    Ok(report.exit_code)
}

fn diagnose(job: Job) -> Result<u8> {
    refuse_chart(job.output)?;
    fleet::allow_many_files();
    let Job { request, env, cancel, on_event, .. } = &job;
    let diagnosis = match request.command.is_empty() {
        true => gpurig_collectives::diagnose(request, &shell::own::path()?, env, cancel, on_event),
        false => mpi_launch::diagnose(request, env, cancel, on_event),
    }?;
    diagnosis.findings.iter().filter(|_| !job.json).for_each(shell::print_finding);
    shell::present(job.json, &diagnosis, &diagnosis);
    Ok(u8::from(!diagnosis.passed()))
}

fn parse(file: &Path, output: &Output, json: bool) -> Result<ExitCode> {
    check_chart_file(output)?;
    let mut results =
        if file == Path::new("-") { Results::parse(std::io::stdin().lock()) } else { Results::read(file) }?;
    output.min_busbw.into_iter().for_each(|least| results.require_busbw(least));
    results.findings.iter().filter(|_| !json).for_each(shell::print_finding);
    shell::present(json, &results, &results);
    Ok(u8::from(!results.passed()).max(draw(&results, output)).into())
}

fn check_chart_file(output: &Output) -> Result<()> {
    output
        .chart
        .iter()
        .try_for_each(|file| Results::CHART_FILE.check(file))
        .map_err(|error| error.about("--chart"))
}

/// Returns an exit code, since the results are printed already and must stay the only document.
fn draw(results: &Results, output: &Output) -> u8 {
    let Some(Err(error)) =
        output.chart.as_ref().map(|file| Results::CHART_FILE.save(file, &results.chart()?))
    else {
        return 0;
    };
    shell::tell(format_args!("{} --chart: {error}", shell::label("error", 31)));
    1
}

fn refuse_chart(output: &Output) -> Result<()> {
    match output.chart {
        Some(_) => {
            Err(Error::input("only a launch and `parse` have a table for --chart", "leave the flag out"))
        }
        None => Ok(()),
    }
}
