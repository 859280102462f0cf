//! What every tool owes the shell that runs it: exit codes, one JSON document, and stopping on a signal.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use gpurig_host::{CancelToken, Error, ErrorKind, Finding, SCHEMA_VERSION, Severity};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};

const JOB_FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;

#[derive(Serialize)]
struct Document<T> {
    schema_version: u32,
    #[serde(flatten)]
    body: T,
}

/// Prints a result. A closed pipe is the reader's choice, and no reason to fail a finished job.
pub(crate) fn print(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub(crate) fn print_json(body: impl Serialize) {
    match serde_json::to_string_pretty(&Document { schema_version: SCHEMA_VERSION, body }) {
        Ok(json) => print(json),
        Err(cause) => print_json(serde_json::json!({"error": Error::new(ErrorKind::Io, cause.to_string())})),
    }
}

/// Prints progress or an error.
pub(crate) fn tell(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// `label` and a colon for stderr, in an ANSI colour where that is wanted.
pub(crate) fn label(label: &str, colour: u8) -> String {
    label_for(&std::io::stderr(), label, colour)
}

fn label_for(stream: &impl IsTerminal, label: &str, colour: u8) -> String {
    let wanted = stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if wanted { format!("\x1b[1;{colour}m{label}:\x1b[0m") } else { format!("{label}:") }
}

/// Prints a finding that is the result.
pub(crate) fn print_finding(finding: &Finding) {
    print(finding_for(&std::io::stdout(), finding));
}

/// Prints a finding that goes with some other result.
pub(crate) fn tell_finding(finding: &Finding) {
    tell(finding_for(&std::io::stderr(), finding));
}

fn finding_for(stream: &impl IsTerminal, finding: &Finding) -> String {
    let (word, colour) = match finding.severity {
        Severity::Error => ("error", 31),
        Severity::Warning => ("warning", 33),
        Severity::Note => ("note", 33),
    };
    let [heading, fix] = [(format!("{word}[{}]", finding.code), colour), ("  fix".into(), 36)]
        .map(|(label, colour)| label_for(stream, &label, colour));
    format!("{heading} {}\n{fix} {}", finding.message, finding.fix)
}

/// Parses the command line, or reports why not.
pub(crate) fn parse<T: clap::Parser>(args: Vec<OsString>) -> Result<T, ExitCode> {
    let json = args.iter().take_while(|arg| *arg != "--").any(|arg| arg == "--json");
    T::try_parse_from(args).map_err(|usage| {
        let _ = usage.print();
        if !usage.use_stderr() {
            return ExitCode::SUCCESS;
        }
        if json {
            let text = usage.to_string();
            let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            print_json(serde_json::json!({"error": Error::input(message, "see --help")}));
        }
        ExitCode::from(BAD_INPUT)
    })
}

/// Runs a job that Ctrl-C and TERM cancel, and turns its failure into a message and an exit code.
pub(crate) fn run(json: bool, job: impl FnOnce(&CancelToken) -> Result<ExitCode, Error>) -> ExitCode {
    run_until(&[SIGINT, SIGTERM], json, job)
}

/// Likewise, with the signals that cancel it.
pub(crate) fn run_until(
    signals: &[i32],
    json: bool,
    job: impl FnOnce(&CancelToken) -> Result<ExitCode, Error>,
) -> ExitCode {
    let (cancel, received) = (CancelToken::default(), Arc::new(OnceLock::new()));
    if let Ok(mut signals) = signal_hook::iterator::Signals::new(signals) {
        let (cancel, received) = (cancel.clone(), received.clone());
        std::thread::spawn(move || {
            for signal in &mut signals {
                // The second time, the user does not want to wait for the clean-up.
                if received.set(signal).is_err() {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                cancel.cancel();
            }
        });
    }
    let error = match job(&cancel) {
        Ok(code) => return code,
        Err(error) => error,
    };
    tell(format_args!("{} {error}", label("error", 31)));
    if let Some(log) = error.log() {
        tell(format_args!("{} {}", label("full log", 36), log.display()));
    }
    if let Some(fix) = error.fix() {
        tell(format_args!("{} {fix}", label("fix", 36)));
    }
    if json {
        print_json(serde_json::json!({"error": error}));
    }
    ExitCode::from(match (error.kind(), received.get()) {
        (ErrorKind::Cancelled, Some(&signal)) => 128 + signal as u8,
        (ErrorKind::Input, _) => BAD_INPUT,
        _ => JOB_FAILED,
    })
}

/// Values are parsed here and not by clap, which would drop the fix that comes with each error.
pub(crate) fn value<T: std::str::FromStr<Err = Error>>(
    flag: &str,
    text: Option<String>,
) -> Result<Option<T>, Error> {
    text.map(|text| text.parse().map_err(|error: Error| error.about(flag))).transpose()
}
