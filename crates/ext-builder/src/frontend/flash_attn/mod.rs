//! flash-attn 2.7, 2.8 and 3: the complete wheel, or only the kernels that a model needs.
//!
//! `v2` and `v3` are the two front ends. The rest is what they share.

mod checks;
mod choices;
mod code;
mod guards;
mod model;
mod order;
mod parts;
mod request;
mod selection;
mod source;
mod thin;
mod v2;
mod v3;
mod variables;

pub use choices::{Dtype, Feature};
pub(crate) use order::Order;
pub use request::{DEFAULT_VERSION, Request};
pub use source::PACKAGES;
pub(crate) use source::default_release;
pub(super) use v2::DETECTOR;
pub use v2::KernelName;
pub(crate) use v2::first_use;
#[cfg(test)]
pub(crate) use v2::guess;
pub(super) use v3::DETECTOR as HOPPER_DETECTOR;
