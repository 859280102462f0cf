//! What a job tells its caller while it runs.

use gpurig_host::{CancelToken, Context, Environment};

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

pub(crate) type OnEvent<'a> = &'a (dyn Fn(Event) + Sync);

pub(crate) fn in_context<T>(
    env: &Environment,
    cancel: &CancelToken,
    on_event: OnEvent,
    job: impl FnOnce(&Context) -> T,
) -> T {
    let pass_on = |event| match event {
        gpurig_host::Event::Step(text) => on_event(Event::Step(text)),
        gpurig_host::Event::Notice(text) => on_event(Event::Notice(text)),
        _ => {}
    };
    job(&Context::new(env, cancel, &pass_on))
}
