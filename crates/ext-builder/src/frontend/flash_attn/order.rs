//! A request, with its source chosen, and its models and used kernels read.

use gpurig_host::{Context, Error, Result};

use super::model::{self, Needs};
use super::request::Request;
use super::selection::Selection;
use super::{source, v2, v3};
use crate::cache::KeyHasher;
use crate::frontend::Frontend;
use crate::source::Source;
use crate::toolchain::Target;

pub(crate) struct Order {
    request: Request,
    model: Option<Needs>,
    pub(crate) source: Source,
}

impl Order {
    pub(crate) fn read(request: &Request, context: &Context) -> Result<Self> {
        let source = source::choose(request, context)?;
        let names: Vec<_> = request.for_model.iter().chain(&request.for_models).cloned().collect();
        let (model, mut request) =
            (model::read_all(&names, request.options.offline, context)?, request.clone());
        if request.as_used {
            let target = Target::look(&request.options, true, context)?.ok_or_else(|| {
                Error::input("--as-used: there is no environment with torch", "name the job's with --python")
            })?;
            request.kernels.extend(v2::first_use::used::read(&target.python.prefix, context)?);
        }
        Ok(Self { request, model, source })
    }

    /// A hash of what it asks of the wheel, besides the source and the targets.
    pub(crate) fn key(&self) -> Result<String> {
        let offer =
            if source::is_hopper(&self.source) { v3::widest_offer() } else { v2::Layout::widest().offer };
        let flags = Selection::resolve(&self.request, self.model.as_ref(), &offer)?.flags();
        Ok(KeyHasher::default()
            .field(flags.unwrap_or_default())
            .field([self.request.options.ptx_once.into()])
            .finish())
    }

    pub(crate) fn frontend(self, context: &Context) -> Result<Box<dyn Frontend>> {
        let Self { request, model, source } = self;
        Ok(match source::is_hopper(&source) {
            true => Box::new(v3::Hopper::new(request, model, context)?),
            false => Box::new(v2::FlashAttn::new(request, model, &source, context)?),
        })
    }
}
