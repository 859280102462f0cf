//! Naming the cause in the log of a build or an import that gpurig did not run.

use std::fmt;
use std::path::Path;

use gpurig_host::address::redact;
use gpurig_host::{ByteSize, Error, Finding, Result, text};
use serde::Serialize;

use crate::base::{causes, diagnose};

const LARGEST_LOG: ByteSize = ByteSize::mib(64);

/// The result of [`explain`]. It displays as the error, its cause and its fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LogReport {
    /// The lines of the first real error. There is none in the log of a run that succeeded.
    pub first_error: Option<String>,
    /// Its cause, if that is a known one.
    pub cause: Option<Finding>,
}

/// Finds the first real error in a log of at most 64 MiB, of pip, uv, `setup.py` or an import, and its cause.
pub fn explain(log: impl AsRef<Path>) -> Result<LogReport> {
    let unreadable =
        |error: Error| Error::input(error.to_string(), "save the output with `pip install … > LOG 2>&1`");
    let first_error =
        diagnose::real_error(&redact(&text::read(log.as_ref(), LARGEST_LOG).map_err(unreadable)?));
    let cause = first_error.as_deref().and_then(causes::of);
    Ok(LogReport {
        cause: cause.map(|known| Finding::error(&known.code, &known.cause, &known.fix)),
        first_error,
    })
}

/// The code, the cause and the fix of each known one, and whether a build tries to cure it.
pub fn known_causes() -> impl Iterator<Item = ([&'static str; 3], bool)> {
    causes::all().iter().map(|known| ([&*known.code, &known.cause, &known.fix], known.cure.is_some()))
}

impl fmt::Display for LogReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.first_error, &self.cause) {
            (None, _) => f.write_str("The log shows no error, or none after its last success."),
            (Some(error), None) => {
                write!(f, "{error}\n\nThat is its first real error. Its cause is none that gpurig knows.")
            }
            (Some(error), Some(Finding { code, message, fix, .. })) => {
                write!(f, "{error}\n\ncause[{code}]: {message}\nfix: {fix}")
            }
        }
    }
}
