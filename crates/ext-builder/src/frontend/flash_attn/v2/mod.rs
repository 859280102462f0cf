//! The front end for flash-attn 2.7 and 2.8.

mod build;
mod costs;
pub(crate) mod first_use;
mod kernel;
mod kernel_name;
mod layout;
mod light;
mod limits;
mod shapes;
mod softcap;
mod transformer_engine;
mod units;
mod wide_dropout;

pub(super) use build::FlashAttn;
#[cfg(test)]
pub(crate) use costs::guess;
pub use kernel_name::KernelName;
pub(super) use layout::Layout;

use super::request::Request;
use super::source::{PACKAGE, is_supported};
use crate::frontend::python::Description;
use crate::frontend::{Candidate, Detected, Detector};
use crate::source::Tree;

pub(crate) const DETECTOR: Detector = Detector { files: &[], by_name, by_files };

fn by_name(candidate: &Candidate) -> Detected {
    let (name, version) = candidate.source.release().unwrap_or_default();
    detect(candidate, name, version.unwrap_or_default())
}

fn by_files(candidate: &Candidate, tree: Option<&Tree>) -> Detected {
    let Some(tree) = tree.filter(|tree| tree.root().join("flash_attn").is_dir()) else { return Ok(None) };
    let description = Description::read(tree)?;
    detect(candidate, &description.name, &description.version)
}

fn detect(&Candidate { request, source, context }: &Candidate, name: &str, version: &str) -> Detected {
    if name != PACKAGE || !is_supported(version) || request.is_for_own_build() || request.cpu_only {
        return Ok(None);
    }
    Ok(Some(Box::new(FlashAttn::new(Request::of(request)?, None, source, context)?)))
}
