//! The keys of a spec, as its file has them. docs/env-provision.md describes each.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use gpurig_host::address::Address;
use serde::{Deserialize, Serialize};

pub(crate) const DEFAULT_CHANNEL: &str = "conda-forge";

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Model {
    #[serde(rename = "schema-version")]
    _schema_version: Option<u32>,
    pub(crate) name: String,
    #[serde(default = "default_python")]
    pub(crate) python: String,
    pub(crate) root: Option<String>,
    pub(crate) prefix: Option<String>,
    pub(crate) manager: Option<Manager>,
    #[serde(default)]
    pub(crate) packages: Vec<String>,
    #[serde(default)]
    pub(crate) requirements: Vec<String>,
    #[serde(default)]
    pub(crate) extras: Vec<String>,
    #[serde(default)]
    pub(crate) groups: Vec<String>,
    #[serde(default)]
    pub(crate) overrides: Vec<String>,
    #[serde(default)]
    pub(crate) compile_bytecode: bool,
    #[serde(default)]
    pub(crate) conda: Conda,
    pub(crate) torch: Option<Torch>,
    #[serde(default)]
    pub(crate) modules: Modules,
    pub(crate) flash_attn: Option<FlashAttn>,
    #[serde(default)]
    pub(crate) extensions: Vec<Extension>,
    #[serde(default)]
    pub(crate) build: Build,
    #[serde(default)]
    pub(crate) caches: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) variables: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) paths: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub(crate) checks: Checks,
    #[serde(default)]
    pub(crate) slurm: Slurm,
}

fn default_python() -> String {
    "3.12".into()
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Manager {
    Conda,
    Mamba,
    Micromamba,
    Venv,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Conda {
    pub(crate) channel: Address,
    /// Those that an `environment.yml` lists after the first.
    #[serde(skip)]
    pub(crate) more_channels: Vec<Address>,
    pub(crate) packages: Vec<String>,
    pub(crate) root: Option<String>,
}

impl Default for Conda {
    fn default() -> Self {
        Self {
            channel: Address::new(DEFAULT_CHANNEL),
            more_channels: Vec::new(),
            packages: Vec::new(),
            root: None,
        }
    }
}

impl Conda {
    /// The first is preferred.
    pub(crate) fn channels(&self) -> impl Iterator<Item = &Address> {
        [&self.channel].into_iter().chain(&self.more_channels)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Torch {
    pub(crate) version: Option<String>,
    pub(crate) index: Option<Address>,
    pub(crate) device: Option<Device>,
    pub(crate) nvcc: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Device {
    Cuda,
    Rocm,
    Cpu,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Modules {
    pub(crate) load: Vec<String>,
    pub(crate) purge: Option<bool>,
    pub(crate) init: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct FlashAttn {
    pub(crate) enabled: Option<bool>,
    pub(crate) version: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) for_model: Option<Paths>,
    pub(crate) head_dims: Vec<u32>,
    pub(crate) dtypes: Vec<String>,
    pub(crate) inference: bool,
    pub(crate) on_demand: bool,
    pub(crate) kernels: Vec<String>,
    pub(crate) with: Vec<String>,
    pub(crate) without: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a path, or a list of paths")]
pub(crate) enum Paths {
    One(String),
    Several(Vec<String>),
}

impl FlashAttn {
    pub(crate) fn models(&self) -> &[String] {
        match &self.for_model {
            Some(Paths::One(path)) => std::slice::from_ref(path),
            Some(Paths::Several(paths)) => paths,
            None => &[],
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Extension {
    pub(crate) source: Address,
    pub(crate) recipe: Option<String>,
    #[serde(default)]
    pub(crate) config_settings: ext_builder::ConfigSettings,
    pub(crate) framework: Option<String>,
    #[serde(default)]
    pub(crate) with: Vec<String>,
    #[serde(default)]
    pub(crate) without: Vec<String>,
    #[serde(default)]
    pub(crate) cpu_only: bool,
    #[serde(default)]
    pub(crate) debug: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Build {
    pub(crate) arch: Option<String>,
    pub(crate) jobs: Option<NonZeroUsize>,
    pub(crate) memory: Option<String>,
    pub(crate) find_links: Vec<Address>,
    pub(crate) shared_cache: Option<Address>,
    pub(crate) push: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Checks {
    pub(crate) imports: Vec<String>,
    pub(crate) gpu: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Slurm {
    pub(crate) job_name: Option<String>,
    pub(crate) nodes: u32,
    pub(crate) gpus_per_node: Gpus,
    pub(crate) cpus_per_task: u32,
    pub(crate) mem: String,
    pub(crate) time: String,
    pub(crate) output: String,
    pub(crate) error: String,
    pub(crate) mail_type: String,
    pub(crate) account: String,
    pub(crate) partition: String,
    pub(crate) flags: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a count such as 1, or a kind and a count such as \"h100:1\"")]
pub(crate) enum Gpus {
    Count(u32),
    Kind(String),
}

impl Default for Slurm {
    fn default() -> Self {
        Self {
            job_name: None,
            nodes: 1,
            gpus_per_node: Gpus::Count(1),
            cpus_per_task: 12,
            mem: "160G".into(),
            time: "12:00:00".into(),
            output: "batch_setup_env_%j.out".into(),
            error: "batch_setup_env_%j.err".into(),
            mail_type: "END,FAIL".into(),
            account: String::new(),
            partition: String::new(),
            flags: Vec::new(),
        }
    }
}
