//! The error that gpurig's crates share: a kind, a cause, and advice kept apart from both.

use std::io;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::address::redact;

/// A result whose error is gpurig's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that a caller acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, a variable or a file that the user gave is unusable.
    Input,
    /// A tool is missing, or the installed ones do not fit together.
    Toolchain,
    /// A download failed, or did not match its hash.
    Download,
    /// An outside program failed or passed its deadline.
    Program,
    /// A compiler rejected a source file.
    Compile,
    /// The job cannot fit in the memory that it may use.
    Memory,
    /// The result was made, and failed its checks.
    Verification,
    /// A file could not be read or written.
    Io,
    /// The [`CancelToken`](crate::CancelToken) was cancelled.
    Cancelled,
}

/// A failure. `Display` gives the cause; [`fix`](Self::fix) and [`log`](Self::log) give the rest.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Error {
    kind: ErrorKind,
    message: String,
    fix: Option<String>,
    log: Option<String>,
    code: Option<String>,
    #[serde(skip)]
    source: Option<Arc<dyn Source>>,
}

/// These bounds keep [`Error`] usable across threads and unwinding.
trait Source: std::error::Error + Send + Sync + RefUnwindSafe + 'static {}

impl<T: std::error::Error + Send + Sync + RefUnwindSafe + 'static> Source for T {}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl Error {
    /// An error of `kind` whose cause is `message`. Any address in it loses the parts that may be secrets.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: redact(&message.into()), fix: None, log: None, code: None, source: None }
    }

    /// An [`ErrorKind::Input`] error, which always comes with a fix.
    pub fn input(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message).with_fix(fix)
    }

    /// An [`ErrorKind::Toolchain`] error with its fix.
    pub fn toolchain(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(ErrorKind::Toolchain, message).with_fix(fix)
    }

    /// Sets what the user can do about it.
    #[must_use]
    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// Sets the file that holds the full output.
    #[must_use]
    pub fn with_log(mut self, log: &Path) -> Self {
        self.log = Some(log.display().to_string());
        self
    }

    /// Sets the code of the [`Finding`](crate::Finding) that says the same.
    #[must_use]
    pub fn with_code(mut self, code: &str) -> Self {
        self.code = Some(code.into());
        self
    }

    /// Sets a typed cause, which a caller gets back from [`source`](std::error::Error::source) to match on.
    #[must_use]
    pub fn with_source(
        mut self,
        source: impl std::error::Error + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// The code of the [`Finding`](crate::Finding) that says the same, if there is one.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// Puts `subject` (a variable, a file, a step) in front of the cause.
    #[must_use]
    pub fn about(mut self, subject: impl std::fmt::Display) -> Self {
        if self.kind != ErrorKind::Cancelled {
            self.message = format!("{}: {}", redact(&subject.to_string()), self.message);
        }
        self
    }

    /// Adds `text` to the cause, on a line of its own.
    #[doc(hidden)]
    #[must_use]
    pub fn followed_by(self, text: impl AsRef<str>) -> Self {
        self.map_message(|message| format!("{message}\n{}", redact(text.as_ref())))
    }

    pub(crate) fn map_message(self, change: impl FnOnce(&str) -> String) -> Self {
        Self { message: change(&self.message), ..self }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it.
    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }

    /// The file that holds the full output of the program that failed.
    pub fn log(&self) -> Option<PathBuf> {
        self.log.as_ref().map(PathBuf::from)
    }
}

/// Names the action and the path in an I/O error.
pub trait IoContext<T> {
    /// Turns the error into "cannot `action` `path`: cause".
    fn cannot(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let error = Error::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()));
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => error.with_fix(
                    "free some space there, or choose another folder (GPURIG_CACHE_DIR moves the cache)",
                ),
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => error.with_fix(
                    "check its permissions, or choose another folder (GPURIG_CACHE_DIR moves the cache)",
                ),
                _ => error,
            }
        })
    }
}
