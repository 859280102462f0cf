//! The front end for FlashAttention-3, which is the folder `hopper` of flash-attn's repository.

mod build;
mod kernel;
mod layout;
mod targets;
mod units;

pub(super) use build::Hopper;
pub(super) use layout::widest_offer;

use super::request::Request;
use crate::frontend::{Candidate, Detected, Detector};
use crate::source::Tree;

pub(crate) const DETECTOR: Detector = Detector { files: &[], by_name: |_| Ok(None), by_files };

/// Whoever chooses the kernels with upstream's own variables gets upstream's own build.
fn by_files(&Candidate { request, context, .. }: &Candidate, tree: Option<&Tree>) -> Detected {
    let is_ours =
        !request.is_for_own_build() && !request.cpu_only && build::upstream_switch(context.env).is_none();
    if !tree.is_some_and(|tree| is_ours && layout::is_project(tree.root())) {
        return Ok(None);
    }
    Ok(Some(Box::new(Hopper::new(Request::of(request)?, None, context)?)))
}
