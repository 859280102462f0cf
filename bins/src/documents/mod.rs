//! The JSON documents that are not a library's own report.

#[cfg(all(test, feature = "front-door"))]
mod manual;
#[cfg(all(test, feature = "front-door"))]
mod schemas;

use gpurig_host::{Error, SCHEMA_VERSION};
use serde::Serialize;
use toolchain_probe::{Facts, Settings};

/// What `--json` prints.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Document<T> {
    /// Fields are added without changing it.
    schema_version: u32,
    #[serde(flatten)]
    body: T,
}

impl<T> Document<T> {
    pub(crate) fn of(body: T) -> Self {
        Self { schema_version: SCHEMA_VERSION, body }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Failure {
    pub(crate) error: Error,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Machine<'a> {
    #[serde(flatten)]
    pub(crate) facts: &'a Facts,
    /// What a build would choose, unless the facts allow none.
    pub(crate) settings: Option<Settings>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Builds {
    /// One for each torch, the oldest first.
    pub(crate) builds: Vec<ext_builder::Report>,
}

#[cfg(feature = "env-provision")]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Activation {
    /// Those that change, with null for one that is unset.
    pub(crate) variables: std::collections::BTreeMap<String, Option<String>>,
}
