//! What an environment remembers of how it was made.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpurig_host::{Result, fs};
use serde::{Deserialize, Serialize};
use toolchain_probe::Arch;

use crate::lock::Lock;

/// Our folder inside an environment.
pub(crate) const OWN_FOLDER: &str = "gpurig";
const FILE: &str = "record-v1.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// Such as `3.12.11`.
    pub(crate) python: String,
    /// The versions that it was given.
    pub(crate) lock: Lock,
    /// The packages that came from those, as they were then found. Any others are the user's, and are left alone.
    pub(crate) packages: BTreeMap<String, String>,
    /// By their names in the spec.
    pub(crate) extensions: BTreeMap<String, Built>,
    pub(crate) cuda_home: Option<PathBuf>,
    /// The spec's `nvcc` key then.
    pub(crate) nvcc: Option<bool>,
    pub(crate) has_bytecode: bool,
    /// A digest of the checks that it passed last, and of the GPUs that they ran on.
    pub(crate) checked: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Built {
    /// A digest of all that it was built from, but for the targets.
    pub(crate) stamp: String,
    pub(crate) package: String,
    pub(crate) version: String,
    pub(crate) archs: Vec<Arch>,
}

impl Record {
    pub(crate) fn read(prefix: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(prefix.join(OWN_FOLDER).join(FILE)).ok()?).ok()
    }

    pub(crate) fn write(&self, prefix: &Path) -> Result<()> {
        fs::write(&prefix.join(OWN_FOLDER).join(FILE), serde_json::to_vec_pretty(self).unwrap_or_default())
    }

    /// Whether its Python is `asked`, such as `3.12`, or a patch of that.
    pub(crate) fn has_python(&self, asked: &str) -> bool {
        format!("{}.", self.python).starts_with(&format!("{asked}."))
    }

    /// Where its packages lie.
    pub(crate) fn site(&self, prefix: &Path) -> PathBuf {
        prefix.join(format!("lib/python{}/site-packages", minor(&self.python)))
    }
}

/// `3.12` of `3.12.11`.
pub(crate) fn minor(python: &str) -> String {
    python.split('.').take(2).collect::<Vec<_>>().join(".")
}
