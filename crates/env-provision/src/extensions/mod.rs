//! The extensions of a spec, as requests to ext-builder.

mod required;

use std::path::Path;

use ext_builder::{ArchList, Event, Report, Request, flash_attn};
use gpurig_host::address::Address;
use gpurig_host::{Context, Environment, Error, Result, vars};
use gpurig_python::{HubModel, package_name};
use required::Required;
use toolchain_probe::Arch;

use crate::addresses::stand_in;
use crate::lock::Pinned;
use crate::packages::{Installed, Wanted, with_extras};
use crate::record::{Built, Record};
use crate::release::Release;
use crate::spec::model::{self, Device};
use crate::spec::template::Template;
use crate::torch::Target;
use crate::{OnEvent, Options, Spec, within};

pub(crate) const FLASH_ATTN: &str = "flash-attn";

enum Kind<'a> {
    FlashAttn(&'a model::FlashAttn),
    /// With its source's variables expanded.
    Other(&'a model::Extension, Address),
    /// One of the requirements, for which there is no table.
    Required(Box<Required>),
}

pub(crate) struct Extension<'a> {
    /// What the lock file and the record call it.
    pub(crate) name: String,
    kind: Kind<'a>,
    /// For one that comes from an index.
    pub(crate) release: Option<Release>,
    /// Empty if ext-builder is to decide.
    pub(crate) archs: Vec<Arch>,
}

/// What ext-builder is asked.
enum BuildRequest {
    FlashAttn(Box<flash_attn::Request>),
    Other(Box<Request>),
}

/// Where and how to build.
pub(crate) struct BuildSite<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) options: &'a Options,
    pub(crate) prefix: &'a Path,
    pub(crate) out: &'a Path,
    pub(crate) fetch_only: bool,
    pub(crate) on_event: &'a OnEvent<'a>,
}

/// In the order of their builds.
pub(crate) fn list<'a>(
    spec: &'a Spec,
    wanted: &Wanted,
    target: &Target,
    context: &Context,
) -> Result<Vec<Extension<'a>>> {
    let env = context.env;
    let archs = Some(target.named.clone())
        .filter(|named| !named.is_empty())
        .unwrap_or_else(|| target.gpus(target.device(spec)));
    let archs_of_flash_attn = || {
        let own = match spec.arch()? {
            Some(_) => None,
            None => env.parse(vars::FLASH_ATTN_CUDA_ARCHS, str::parse::<ArchList>)?,
        };
        own.map_or_else(|| Ok(archs.clone()), |list| list.resolve(&target.facts.gpus(None)))
    };
    let mut all = Vec::new();
    if let Some(keys) = spec.flash_attn() {
        let release = keys.source.is_none().then(|| Release::of_flash_attn(spec, wanted)).transpose()?;
        let (name, archs) = (FLASH_ATTN.into(), archs_of_flash_attn()?);
        all.push(Extension { name, kind: Kind::FlashAttn(keys), release, archs });
    }
    for served in &wanted.served {
        let package = served.package.as_deref().unwrap_or_default();
        let named = with_extras(package, &served.extras);
        let (name, release) = match &served.place {
            Some(place) if package.is_empty() => (stand_in(place), None),
            Some(place) => (format!("{named} @ {}", stand_in(place)), None),
            None if package == FLASH_ATTN => (named, Some(Release::of_flash_attn(spec, wanted)?)),
            None => (named, Some(Release::of_package(package, wanted)?)),
        };
        let required = Required::new(served, spec, wanted, target, env);
        if required.ignores_selection(release.as_ref().and_then(Release::describe).as_deref(), spec) {
            context.notice(format!(
                "{name} is built with all its kernels: only a release from 2.7 on, or a checkout, can be narrowed"
            ));
        }
        let archs = match package {
            FLASH_ATTN => archs_of_flash_attn()?,
            _ if required.cpu_only => Vec::new(),
            _ => archs.clone(),
        };
        all.push(Extension { name, kind: Kind::Required(required.into()), release, archs });
    }
    for (index, keys) in spec.model.extensions.iter().enumerate() {
        let source = Template::parse(keys.source.expose())?.expand(env)?;
        let at_source = |error| spec.at(&format!("extensions.{index}.source"), error);
        let folder = keys.source.expose().split('#').next();
        if source.starts_with(['.', '/']) && !spec.locate(folder.unwrap_or_default(), env)?.exists() {
            return Err(at_source(Error::input(
                format!("{source} does not exist"),
                "check the path, which is read from the project's folder",
            )));
        }
        let is_for_cpu = keys.cpu_only || spec.device() == Some(Device::Cpu);
        let archs = if is_for_cpu { Vec::new() } else { archs.clone() };
        let release = Release::of_source(&source, spec, wanted).map_err(at_source)?;
        let kind = Kind::Other(keys, Address::new(source));
        all.push(Extension { name: stand_in(&keys.source), kind, release, archs });
    }
    Ok(all)
}

impl Extension<'_> {
    /// Its name and the release that would be built, for a plan.
    pub(crate) fn describe(&self, locked: Option<&Pinned>) -> String {
        let release = self.release.as_ref().and_then(|release| {
            self.pinned(locked).and_then(|pinned| pinned.revision).or_else(|| release.describe())
        });
        match release.filter(|release| !self.name.ends_with(release)) {
            Some(release) => format!("{} {release}", self.name),
            None => self.name.clone(),
        }
    }

    /// `env` with the indexes that the project's files name for it.
    pub(crate) fn with_indexes(&self, env: &Environment) -> Environment {
        let mut env = env.clone();
        if let Kind::Required(required) = &self.kind {
            required.indexes.iter().for_each(|(name, value)| _ = env.set(name, value));
        }
        env
    }

    /// Fails if the project's files give hashes for it, and the sdist of the release `revision` has none of them.
    pub(crate) fn expect_hash(
        &self,
        revision: Option<&str>,
        place: &BuildSite,
        context: &Context,
    ) -> Result<()> {
        match &self.kind {
            Kind::Required(required) => {
                required.expect_hash(revision, place, &within(context, &self.with_indexes(context.env)))
            }
            _ => Ok(()),
        }
    }

    /// What the environment of `record` has of it, if that is still installed and serves its targets.
    pub(crate) fn built<'r>(&self, record: &'r Record, installed: &Installed) -> Option<&'r Built> {
        // A wheel without kernels serves every target.
        let serves = |built: &Built| {
            built.archs.is_empty() || self.archs.iter().all(|arch| built.archs.contains(arch))
        };
        let built = record.extensions.get(&self.name);
        built.filter(|built| installed.version(&built.package) == Some(&built.version) && serves(built))
    }

    /// Whether ext-builder finds `built` as good as a new wheel of the release `revision`.
    pub(crate) fn is_current(
        &self,
        built: &Built,
        revision: Option<String>,
        place: &BuildSite,
        context: &Context,
    ) -> Result<bool> {
        let Some(inputs) = &built.inputs else { return Ok(false) };
        let (order, env) = self.order(revision, &self.archs, place, context)?;
        let answer = match order {
            BuildRequest::FlashAttn(request) => {
                flash_attn::is_current(&request, inputs, &env, context.cancel, place.on_event)
            }
            BuildRequest::Other(request) => {
                ext_builder::is_current(&request, inputs, &env, context.cancel, place.on_event)
            }
        };
        answer.map_err(|error| error.about(&self.name))
    }

    /// What can be told of it before it is built. `locked` holds unless the spec or a pin asks for another release.
    pub(crate) fn pinned(&self, locked: Option<&Pinned>) -> Option<Pinned> {
        let known = |package: String, requires| {
            Some(Pinned { source: self.name.clone(), package, revision: None, requires })
        };
        let locked = locked.filter(|locked| {
            self.release.as_ref().is_none_or(|release| release.allows(locked.revision.as_deref()))
        });
        let is_place = |text: &str| text.contains('/') && !text.contains(" @ ") || text.starts_with('.');
        match &self.kind {
            _ if locked.is_some() => locked.cloned(),
            Kind::FlashAttn(_) => known(FLASH_ATTN.into(), vec!["einops".into()]),
            Kind::Required(required) => match required.served.package.clone()? {
                package if package == FLASH_ATTN => known(package, vec!["einops".into()]),
                package => known(package, Vec::new()),
            },
            Kind::Other(_, source) if is_place(source.expose()) => None,
            Kind::Other(_, source) => known(package_name(source.expose()), Vec::new()),
        }
    }

    /// The request, with the variables to make it in.
    fn order(
        &self,
        revision: Option<String>,
        archs: &[Arch],
        place: &BuildSite,
        context: &Context,
    ) -> Result<(BuildRequest, Environment)> {
        let (spec, mut env) = (place.spec, self.with_indexes(context.env));
        let mut options = build_options(place, &env)?;
        let path =
            |text: &Option<String>| text.as_ref().map(|text| spec.locate(text, context.env)).transpose();
        // By the variable and not by `arch`, which would make a package without kernels a GPU build.
        if let Some(first) = archs.first() {
            let name = if first.capability().is_some() {
                vars::TORCH_CUDA_ARCH_LIST
            } else {
                vars::PYTORCH_ROCM_ARCH
            };
            let list: Vec<_> = archs.iter().map(Arch::torch_name).collect();
            env.set(name, list.join(";")).unset(vars::FLASH_ATTN_CUDA_ARCHS);
        }
        if spec.arch()?.is_some() {
            env.unset(vars::NVTE_CUDA_ARCHS).unset(vars::NVTE_ROCM_ARCH);
        }
        // The spec has taken it in, unless something wins over it.
        env.unset(vars::FLASH_ATTN_VERSION);
        let order = match &self.kind {
            Kind::FlashAttn(keys) => {
                let mut request = flash_attn::Request::default();
                options.out.take_if(|_| env.get(vars::FLASH_ATTN_WHEEL_DIR).is_some());
                (request.options, request.version) =
                    (options, if keys.source.is_some() { keys.version.clone() } else { revision });
                request.source = path(&keys.source)?;
                // One that is not there may be a model's id.
                let model = |text: &String| {
                    spec.locate(text, context.env).map(|path| {
                        if HubModel::parse(text).is_some() && !path.exists() { text.into() } else { path }
                    })
                };
                request.for_models = keys.models().iter().map(model).collect::<Result<_>>()?;
                (request.head_dims, request.inference) = (keys.head_dims.clone(), keys.inference);
                (request.dtypes, request.with, request.without) =
                    (parsed(&keys.dtypes)?, parsed(&keys.with)?, parsed(&keys.without)?);
                (request.on_demand, request.kernels) = (keys.on_demand, parsed(&keys.kernels)?);
                BuildRequest::FlashAttn(request.into())
            }
            Kind::Other(keys, source) => {
                let mut request = Request::new(source.expose());
                (request.options, request.revision, request.recipe) =
                    (options, revision, path(&keys.recipe)?);
                request.frameworks =
                    keys.framework.as_deref().map(str::parse).transpose()?.unwrap_or_default();
                (request.with, request.without, request.debug) =
                    (keys.with.clone(), keys.without.clone(), keys.debug);
                request.config_settings = keys.config_settings.clone();
                request.cpu_only = keys.cpu_only || spec.device() == Some(Device::Cpu);
                BuildRequest::Other(request.into())
            }
            Kind::Required(required) => required.request(revision, options, spec, &mut env),
        };
        Ok((order, env))
    }

    /// Builds it for `archs` and installs it, or only fetches it. Returns the report, and what to lock.
    pub(crate) fn build(
        &self,
        revision: Option<String>,
        archs: &[Arch],
        place: &BuildSite,
        context: &Context,
    ) -> Result<(Report, Pinned)> {
        // Its advice names a flag that env-provision has under another name.
        let reworded = |text: &str| text.replace("with --arch", "with `build.arch`");
        let on_event = |event| {
            (place.on_event)(match event {
                Event::Notice(text) => Event::Notice(reworded(&text)),
                other => other,
            });
        };
        let (order, env) = self.order(revision, archs, place, context)?;
        let built = match order {
            BuildRequest::FlashAttn(request) => flash_attn::build(&request, &env, context.cancel, &on_event),
            BuildRequest::Other(request) => ext_builder::build(&request, &env, context.cancel, &on_event),
        };
        let report = built.map_err(|error| match error.fix().map(reworded) {
            Some(fix) => error.with_fix(fix).about(&self.name),
            None => error.about(&self.name),
        })?;
        // Its torch is the environment's, whatever it asks for, and `fastpt` comes only with Hygon's DTK.
        let is_ours = |text: &&String| {
            !["torch", "fastpt"].contains(&package_name(text).as_str())
                && !text.replace(' ', "").contains("extra==")
        };
        let mut requires: Vec<_> = report.requirements.iter().filter(is_ours).cloned().collect();
        if let Kind::Required(required) = &self.kind {
            requires.extend(required.needs_of_extras(&report.requirements, &place.spec.model.python));
        }
        requires.sort();
        let pinned = Pinned {
            source: self.name.clone(),
            package: package_name(&report.plan.package),
            revision: report.revision.clone(),
            requires,
        };
        Ok((report, pinned))
    }
}

fn parsed<T: std::str::FromStr<Err = Error>>(words: &[String]) -> Result<Vec<T>> {
    words.iter().map(|word| word.parse()).collect()
}

fn build_options(place: &BuildSite, env: &Environment) -> Result<ext_builder::Options> {
    let (keys, given, mut options) =
        (&place.spec.model.build, place.options, ext_builder::Options::default());
    let of_project = place.spec.settings.flash_attn().options;
    options.kernel_compiler = given.kernel_compiler.clone();
    // Not so `MAX_JOBS`, which container images set.
    options.jobs =
        given.jobs.or(keys.jobs.or(of_project.jobs).filter(|_| env.get(vars::SLURM_MAX_JOBS).is_none()));
    options.memory =
        given.memory.or(keys.memory.as_deref().map(str::parse).transpose()?).or(of_project.memory);
    options.find_links = keys
        .find_links
        .iter()
        .map(|text| Template::parse(text.expose())?.expand(env))
        .collect::<Result<_>>()?;
    // The project's settings hold the variables, which beat the spec.
    let written = keys.shared_cache.as_ref().filter(|_| env.get(vars::GPURIG_SHARED_CACHE).is_none());
    let written = written.map(|text| Template::parse(text.expose())?.expand(env)).transpose()?;
    options.shared_cache = written.or(of_project.shared_cache);
    options.push = keys.push.filter(|_| env.get(vars::GPURIG_PUSH).is_none()).unwrap_or(of_project.push);
    (options.python, options.out) = (Some(place.prefix.into()), Some(place.out.into()));
    (options.install, options.fetch_only) = (!place.fetch_only, place.fetch_only);
    (options.offline, options.slurm) = (given.offline, given.slurm.clone());
    Ok(options)
}
