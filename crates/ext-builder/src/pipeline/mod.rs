//! The one driver of every build, and the functions that start it.
//!
//! ```text
//! source -> front end -> toolchain -> units -> compile -> wheel -> verify -> deliver
//! ```

mod advice;
mod cure;
mod deliver;
mod explain;
mod first_use;
mod inputs;
mod logs;
mod mode;
mod outputs;
mod prebuilt;
mod report;
mod reuse;
mod sharing;
mod stages;
mod start;
#[cfg(test)]
mod tests;
mod wheelhouse;

use std::time::Instant;

pub use explain::{LogReport, explain, known_causes};
pub use first_use::provide_kernel;
use gpurig_host::{CancelToken, Context, Environment, Result};
pub use inputs::BuildInputs;
pub use report::Report;
use sharing::Sharing;
use start::Driver;

use crate::base::event::{Event, OnEvent};
use crate::frontend::flash_attn::{self, Order};
use crate::frontend::{Candidate, DETECTORS, Detector, Request};
use crate::source::Source;
use crate::toolchain::settings;

/// Builds and verifies a wheel, first installing in the cache whichever tools the machine lacks.
///
/// A source with an `extension.toml` is built from that, and any other by its own build backend.
/// After a failure or a cancellation, the same call compiles only what was unfinished.
pub fn build(
    request: &Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Report> {
    Context::run(&env.noting_reads(), cancel, on_event, |context| {
        build_among(&DETECTORS, request, context, on_event)
    })
}

fn build_among(
    detectors: &[Detector],
    request: &Request,
    context: &Context,
    on_event: &OnEvent,
) -> Result<Report> {
    let (options, request_key) = (&request.options, request.key(context.env)?);
    settings::refuse_targets_in_flags(context)?;
    let sharing = Sharing::read(options, context.env)?;
    let source = &source_of(request, context)?;
    let (sharing, request_key, began) = (sharing.as_ref(), &request_key, Instant::now());
    cure::with_cures(options, context, |context, more_requirements| {
        Driver {
            source,
            options,
            sharing,
            request_key,
            more_requirements,
            began,
            context: *context,
            on_event,
        }
        .detect(detectors, Candidate { request, source, context })
    })
}

/// Builds and verifies a wheel, first installing in the cache whichever tools the machine lacks.
///
/// After a failure or a cancellation, the same call compiles only what was unfinished.
pub fn build_flash_attn(
    request: &flash_attn::Request,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Report> {
    Context::run(&env.noting_reads(), cancel, on_event, |context| {
        // What is read for the order is in its key, and so is no variable of the build's.
        let mut unwatched = *context;
        unwatched.env = env;
        let sharing = Sharing::read(&request.options, env)?;
        let (options, sharing, began) = (&request.options, sharing.as_ref(), Instant::now());
        cure::with_cures(options, context, |context, more_requirements| {
            let order = Order::read(request, &unwatched)?;
            let (source, request_key) = (&order.source.clone(), &order.key()?);
            Driver {
                source,
                options,
                sharing,
                request_key,
                more_requirements,
                began,
                context: *context,
                on_event,
            }
            .build(order.frontend(context)?)
        })
    })
}

/// Whether the wheel that was made from `inputs` is as good as one that `request` would give for the same targets.
pub fn is_current(
    request: &Request,
    inputs: &BuildInputs,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<bool> {
    Context::run(env, cancel, on_event, |context| {
        inputs.hold(&request.key(env)?, &source_of(request, context)?, &request.options, context)
    })
}

/// As [`crate::is_current`].
pub fn is_flash_attn_current(
    request: &flash_attn::Request,
    inputs: &BuildInputs,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<bool> {
    Context::run(env, cancel, on_event, |context| {
        let order = Order::read(request, context)?;
        inputs.hold(&order.key()?, &order.source, &request.options, context)
    })
}

fn source_of(request: &Request, context: &Context) -> Result<Source> {
    let source = Source::parse(&request.source, context)?.at(request.revision.as_deref())?;
    flash_attn::default_release(source, request, context)
}
