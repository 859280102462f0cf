//! What the user asks of a build of flash-attn.

use std::path::PathBuf;

use gpurig_host::Result;

use super::choices::{Dtype, Feature};
use super::v2::KernelName;
use crate::base::options::Options;
use crate::frontend;

/// The release that is built when none is named.
pub const DEFAULT_VERSION: &str = "2.8.3.post2";

/// What to build. The default is the complete wheel of [`DEFAULT_VERSION`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// How to build it.
    pub options: Options,
    /// A 2.7 or 2.8 release. FlashAttention-3 has none, and is named by `source`.
    pub version: Option<String>,
    /// A local sdist or checkout to build instead of a download. It is never changed. With `#subdirectory=` and a
    /// `hopper` folder it is FlashAttention-3, and may also be a git address or a requirement.
    pub source: Option<PathBuf>,
    /// A Hugging Face `config.json`, a model's or a diffusers pipeline's folder, or the id of either, to derive the
    /// selection from. The fields below override it.
    pub for_model: Option<PathBuf>,
    /// More such models. The wheel serves each of these, and `for_model`.
    pub for_models: Vec<PathBuf>,
    /// The head dims to serve. Empty means all.
    pub head_dims: Vec<u32>,
    /// The data types to serve. Empty means all.
    pub dtypes: Vec<Dtype>,
    /// Leave out the backward pass.
    pub inference: bool,
    /// The features to leave out.
    pub without: Vec<Feature>,
    /// The features to keep although the model does not use them.
    pub with: Vec<Feature>,
    /// Build no kernels ahead of time. Like any narrowed wheel, it compiles what it lacks on first use.
    pub on_demand: bool,
    /// Single kernels to build: only these, or these too if other fields choose some.
    pub kernels: Vec<KernelName>,
    /// Add to `kernels` those that jobs have used in the environment that the wheel is for.
    pub as_used: bool,
}

impl Request {
    /// Whether it asks for anything but the complete wheel.
    pub fn chooses_kernels(&self) -> bool {
        self.narrows_by_flags() || self.on_demand || self.as_used || !self.kernels.is_empty()
    }

    pub(super) fn narrows_by_flags(&self) -> bool {
        let Self { for_model, for_models, head_dims, dtypes, inference, without, .. } = self;
        *inference
            || for_model.is_some()
            || for_models.len() + head_dims.len() + dtypes.len() + without.len() > 0
    }

    /// What a request for any source comes to, if that is flash-attn.
    pub(super) fn of(request: &frontend::Request) -> Result<Self> {
        request.refuse_manifest_flags(true)?;
        let features = |names: &[String]| names.iter().map(|name| name.parse()).collect::<Result<_>>();
        let (with, without) = (features(&request.with)?, features(&request.without)?);
        Ok(Self { options: request.options.clone(), with, without, ..Self::default() })
    }
}
