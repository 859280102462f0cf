//! The causes of an error that a later stage acts on. They travel as the error's source.

use std::error::Error as _;

use gpurig_host::Error;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    /// `is_deliberate` holds if the source itself refused, with an `#error`.
    #[error("the compiler rejected {file}")]
    Rejected { file: String, is_deliberate: bool },
    /// The error says how much memory the unit needs.
    #[error("a unit does not fit in memory")]
    UnitTooLarge,
    #[error("the package's build could not import a module")]
    MissingModule,
    #[error("the source lacks {}", .0.display())]
    MissingSource(std::path::PathBuf),
}

impl Failure {
    pub(crate) fn of(error: &Error) -> Option<&Self> {
        error.source()?.downcast_ref()
    }
}
