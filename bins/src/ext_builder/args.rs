//! The flags of `ext-builder`'s two commands that build.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser};
use ext_builder::settings::Settings;
use ext_builder::{Environment, Error, Options, Request, Result, Version, flash_attn};

use crate::repeated::only;
use crate::shell::{own, value};
use crate::slurm::SlurmArgs;

const EXAMPLES: &str = "Examples:
  ext-builder flash-attn --for-model path/to/config.json --install
  ext-builder flash-attn --arch '80;90' --head-dims 64,128 --dtypes bf16 --without dropout,alibi
  ext-builder flash-attn --source flash-attention#subdirectory=hopper --for-model Qwen/Qwen3-8B";

const BUILD_EXAMPLES: &str = "Examples:
  ext-builder build causal-conv1d==1.7.0 --arch 90 --install
  ext-builder build git+https://example.com/me/kernels@v1.2 --find-links /shared/wheels
  ext-builder build . --framework pytorch --without nccl";

/// Build a verified wheel of any Python project or extension.toml.
#[derive(Args)]
#[command(after_help = BUILD_EXAMPLES, args_override_self = true)]
pub(super) struct SourceArgs {
    /// A requirement, an sdist, a folder or a git URL
    source: String,
    /// A file of the package's quirks, in place of the built-in one
    #[arg(long, value_name = "FILE")]
    recipe: Vec<PathBuf>,
    /// A setting for the project's build backend, as in pip, such as -C--build-option=--cuda_ext
    #[arg(short = 'C', long, alias = "config-setting", value_name = "KEY=VALUE", allow_hyphen_values = true)]
    config_settings: Vec<String>,
    /// Build without GPU code
    #[arg(long)]
    cpu_only: bool,
    #[command(flatten)]
    pub(super) build: BuildArgs,
    /// As --jobs, where 0 means every core
    #[arg(long, value_name = "N", conflicts_with = "jobs")]
    parallel: Option<usize>,

    /// The bindings to build: pytorch, jax, all or none [default: NVTE_FRAMEWORK, else those installed]
    #[arg(long, value_name = "LIST", help_heading = "Manifests")]
    framework: Vec<String>,
    /// Build for debugging [default: NVTE_BUILD_DEBUG]
    #[arg(long, help_heading = "Manifests")]
    debug: bool,
    /// Turn features on, whatever their variables say
    #[arg(long, value_name = "FEATURES", help_heading = "Manifests")]
    with: Vec<String>,
    /// Turn features off
    #[arg(long, value_name = "FEATURES", help_heading = "Manifests")]
    without: Vec<String>,
}

/// Build a verified flash-attn wheel, installing in the cache whichever tools are missing.
#[derive(Parser)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(super) struct FlashAttnArgs {
    /// The release to build, 2.7 or 2.8 [default: FLASH_ATTN_VERSION, else 2.8.3.post2]
    #[arg(long, value_name = "V")]
    version: Option<String>,
    /// A local sdist or checkout to build instead. SOURCE#subdirectory=hopper builds FlashAttention-3
    #[arg(long, value_name = "PATH")]
    source: Option<PathBuf>,
    #[command(flatten)]
    pub(super) build: BuildArgs,

    /// Derive the kernels from a Hugging Face model or a diffusers pipeline: its id, its folder or its config.json.
    /// Repeat it to serve several. The flags below override it
    #[arg(long, value_name = "MODEL", help_heading = "Kernels")]
    for_model: Vec<PathBuf>,
    /// The head dims to serve, such as 64,128 [default: all]
    #[arg(long, value_name = "LIST", help_heading = "Kernels")]
    head_dims: Vec<String>,
    /// Any of fp16, bf16 and, for FlashAttention-3, fp8 [default: all]
    #[arg(long, value_name = "LIST", help_heading = "Kernels")]
    dtypes: Vec<String>,
    /// Leave out the backward pass
    #[arg(long, help_heading = "Kernels")]
    inference: bool,
    /// Leave out any of dropout, alibi, softcap, local, uneven-k, mixed-dims
    #[arg(long, value_name = "FEATURES", help_heading = "Kernels")]
    without: Vec<String>,
    /// Keep features that --for-model would leave out
    #[arg(long, value_name = "FEATURES", help_heading = "Kernels")]
    with: Vec<String>,
    /// Build no kernels ahead of time. Like any narrowed wheel, it compiles what it lacks on first use
    #[arg(long, help_heading = "Kernels")]
    on_demand: bool,
    /// Build the kernels that jobs have used in the environment, and no others unless flags choose them
    #[arg(long, help_heading = "Kernels")]
    as_used: bool,
    /// Likewise for the kernels with these names, such as fwd.hdim128.bf16.causal
    #[arg(long, value_name = "LIST", help_heading = "Kernels")]
    kernels: Vec<String>,
}

#[derive(Args)]
pub(super) struct BuildArgs {
    /// The interpreter or environment to build for [default: the active one if it has torch, else one in the cache]
    #[arg(long, value_name = "P")]
    python: Option<PathBuf>,
    /// Build for this torch release, installed in the cache. With --wheelhouse it may be repeated [default: 2.11.0]
    #[arg(long, value_name = "V")]
    torch: Vec<String>,
    /// GPU targets, such as 90, sm_89, "8.0;9.0+PTX", gfx942 or native [default: FLASH_ATTN_CUDA_ARCHS for
    /// flash-attn, TORCH_CUDA_ARCH_LIST or PYTORCH_ROCM_ARCH, the GPUs present, 90]
    #[arg(long, value_name = "LIST")]
    arch: Vec<String>,
    /// Compile once to the oldest target's PTX and assemble that for all, which is faster and changes the machine code
    #[arg(long)]
    ptx_once: bool,
    /// The folder that receives the wheel [default: FLASH_ATTN_WHEEL_DIR for flash-attn, else dist]
    #[arg(long, visible_alias = "output", value_name = "DIR")]
    out: Option<PathBuf>,
    /// File the wheel in this folder by torch, CUDA and targets, with index pages for pip and uv
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    wheelhouse: Option<PathBuf>,
    /// Install the verified wheel in the target environment
    #[arg(long)]
    install: bool,
    /// The most units to compile at once [default: SLURM_MAX_JOBS, MAX_JOBS, every core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The most memory to use, such as 48G [default: what the cgroup, Slurm and the machine leave]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    #[command(flatten)]
    slurm: SlurmArgs,
    /// A folder or page of prebuilt wheels; one is used if it is proved to work here and lacks no kernel
    #[arg(long, short, value_name = "PLACE")]
    find_links: Vec<String>,
    /// A second cache that a team shares: a folder, s3://, gs://, an HTTP(S) address, or none [default:
    /// GPURIG_SHARED_CACHE, else shared-cache in [tool.gpurig]]
    #[arg(long, value_name = "LOCATION")]
    shared_cache: Option<String>,
    /// Also send the objects to the shared cache
    #[arg(long)]
    push: bool,
    /// Say why each unit is compiled
    #[arg(long)]
    explain: bool,
    /// Write a chart of the units over time, with memory, beside the wheel
    #[arg(long)]
    timings: bool,
    /// Link and verify again, although the cache has the finished wheel
    #[arg(long)]
    relink: bool,
    /// Keep the build's folder, to examine it
    #[arg(long)]
    keep_files: bool,
    /// Download nothing
    #[arg(long)]
    offline: bool,
    /// Print the plan and what is cached, without downloading or building
    #[arg(long)]
    dry_run: bool,
}

impl FlashAttnArgs {
    pub(super) fn into_request(self, env: &Environment) -> Result<flash_attn::Request> {
        let head_dim = |word: &str| {
            word.parse().map_err(|_| {
                Error::input(format!("`{word}` is not a head dim"), "write a list such as 64,128")
            })
        };
        let mut request = flash_attn::Request::default();
        request.options = self.build.into_options(env)?;
        request.version = self.version;
        request.source = self.source;
        request.for_models = self.for_model;
        request.head_dims = items("--head-dims", &self.head_dims, head_dim)?;
        request.dtypes = items("--dtypes", &self.dtypes, str::parse)?;
        request.inference = self.inference;
        request.without = items("--without", &self.without, str::parse)?;
        request.with = items("--with", &self.with, str::parse)?;
        (request.on_demand, request.as_used) = (self.on_demand, self.as_used);
        request.kernels = items("--kernels", &self.kernels, str::parse)?;
        Ok(request)
    }
}

impl SourceArgs {
    pub(super) fn into_request(self, env: &Environment) -> Result<Request> {
        let words = |flag, lists| items(flag, lists, |word| Ok(word.to_owned()));
        let mut request = Request::new(self.source);
        request.options = self.build.into_options(env)?;
        if let Some(count) = self.parallel {
            request.options.jobs = NonZeroUsize::new(count).or(Some(gpurig_host::limits::cores(env)));
        }
        request.recipe = only("--recipe", &self.recipe)?.cloned();
        let added = self.config_settings.iter().try_for_each(|setting| request.config_settings.add(setting));
        added.map_err(|error| error.about("--config-settings"))?;
        request.cpu_only = self.cpu_only;
        request.frameworks =
            value("--framework", Some(words("--framework", &self.framework)?.join(",")))?.unwrap_or_default();
        request.debug = self.debug;
        request.with = words("--with", &self.with)?;
        request.without = words("--without", &self.without)?;
        Ok(request)
    }
}

impl BuildArgs {
    /// The releases that `--torch` names, the oldest first, since its nvcc serves the later ones too.
    pub(super) fn torches(&self) -> Result<Vec<String>> {
        let mut torches = self.torch.clone();
        torches.sort_by_key(|torch| (Version::leading(torch), torch.clone()));
        torches.dedup();
        if torches.len() > 1 && self.wheelhouse.is_none() {
            let message = "the wheels for several torches would all have one name";
            return Err(Error::input(message, "give --wheelhouse DIR, or one --torch"));
        }
        Ok(torches)
    }

    fn into_options(self, env: &Environment) -> Result<Options> {
        let mut options = Options::default();
        options.python = self.python;
        options.arch = value("--arch", self.arch.into_iter().reduce(|all, more| format!("{all};{more}")))?;
        (options.out, options.wheelhouse) = (self.out, self.wheelhouse);
        options.install = self.install;
        options.jobs = self.jobs;
        options.memory = value("--memory", self.memory)?;
        options.slurm = self.slurm.options()?;
        options.kernel_compiler = Some(own::path()?);
        options.find_links = self.find_links;
        (options.shared_cache, options.push) = (self.shared_cache, self.push);
        Settings::read_sharing(env.dir(), env, &mut options)?;
        options.explain = self.explain;
        options.ptx_once = self.ptx_once;
        options.timings = self.timings;
        options.relink = self.relink;
        options.keep_files = self.keep_files;
        options.offline = self.offline;
        options.dry_run = self.dry_run;
        Ok(options)
    }
}

/// The items of a flag that may be repeated, and whose values are lists.
fn items<T>(flag: &str, lists: &[String], parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let words: Vec<_> =
        lists.iter().flat_map(|list| list.split([',', ';', ' '])).filter(|word| !word.is_empty()).collect();
    if words.is_empty() && !lists.is_empty() {
        return Err(Error::input(format!("{flag} is empty"), "give it a value, or leave the flag out"));
    }
    words.into_iter().map(|word| parse(word).map_err(|error| error.about(flag))).collect()
}
