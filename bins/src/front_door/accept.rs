//! `gpurig accept`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use gpurig_accept::{Baseline, CancelToken, Error, Event, Expectation, Report, Request, Result};

use super::cluster::ClusterArgs;
use crate::repeated::only;
use crate::shell::{self, duration};

const EXAMPLES: &str = "Examples:
  gpurig accept
  gpurig accept -H 'node[01-64]' --burn 10m --expect order.toml --html report.html
  gpurig accept --quick --baseline good.json";

/// Test a node or a cluster under load, and name each bad part
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(super) struct AcceptArgs {
    /// Take seconds, as for a Slurm health check, and leave out the rails and the pairs
    #[arg(long)]
    quick: bool,
    /// Multiply matrices for this long, such as 10m [default: 15s, or 1s with --quick]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    burn: Option<Duration>,
    /// End a test that makes no progress for this long [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// A TOML file of what was ordered: gpus, model, ports, port-rate
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    expect: Vec<PathBuf>,
    /// What --json printed for an earlier run that passed
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    baseline: Vec<PathBuf>,
    /// How far under its siblings or the baseline a figure may be [default: 10]
    #[arg(long, value_name = "PERCENT", help_heading = "Judging")]
    tolerance: Option<f64>,
    /// Also write the report as one page
    #[arg(long, value_name = "FILE.html", help_heading = "Output")]
    html: Option<PathBuf>,
    /// Print only the list of bad hosts, for scontrol; the table goes to stderr
    #[arg(long, help_heading = "Output")]
    bad_hosts: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl AcceptArgs {
    pub(super) fn run(self, json: bool, cancel: &CancelToken) -> Result<ExitCode> {
        if json && self.bad_hosts {
            return Err(Error::input("--bad-hosts and --json both print", "read `bad_hosts` in the JSON"));
        }
        let (cluster, env) = self.cluster.cluster()?;
        let mut request = Request::new(cluster);
        (request.is_quick, request.burn) = (self.quick, self.burn);
        request.timeout = self.timeout.unwrap_or(request.timeout);
        request.tolerance_percent = self.tolerance.unwrap_or(request.tolerance_percent);
        request.expectation = only("--expect", &self.expect)?.map(Expectation::read).transpose()?;
        request.baseline = only("--baseline", &self.baseline)?.map(Baseline::read).transpose()?;
        self.html
            .iter()
            .try_for_each(|file| Report::HTML_FILE.check(file))
            .map_err(|error| error.about("--html"))?;
        let report = gpurig_accept::accept(&request, &env, cancel, &|event| {
            if let Event::Step(text) | Event::Notice(text) = event {
                shell::tell(text);
            }
        })?;
        report.findings.iter().for_each(shell::tell_finding);
        if !self.bad_hosts {
            shell::present(json, &report, &report);
        } else {
            shell::tell(&report);
            Some(report.bad_host_list()).filter(|list| !list.is_empty()).into_iter().for_each(shell::print);
        }
        // The report is printed already, and must stay the only document.
        let saved = self.html.iter().try_for_each(|file| Report::HTML_FILE.save(file, &report.html()));
        if let Err(error) = &saved {
            shell::tell(format_args!("{} --html: {error}", shell::label("error", 31)));
        }
        Ok(if report.passed() && saved.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
