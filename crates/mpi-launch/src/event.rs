//! What a job tells its caller while it runs.

/// Progress, and the program's own output. Events may come from any thread.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A step has begun.
    Step(String),
    /// A choice or a condition that the user may not expect.
    Notice(String),
    /// The next bytes of the ranks' standard output.
    Stdout(Vec<u8>),
    /// The next bytes of their standard error, and of the launcher's.
    Stderr(Vec<u8>),
}

#[doc(hidden)]
impl From<gpurig_host::Event> for Event {
    fn from(event: gpurig_host::Event) -> Self {
        match event {
            gpurig_host::Event::Step(text) => Self::Step(text),
            gpurig_host::Event::Notice(text) => Self::Notice(text),
            other => Self::Notice(format!("{other:?}")),
        }
    }
}

pub(crate) type OnEvent<'a> = &'a (dyn Fn(Event) + Sync);
