//! An extension that a requirement asks for, without a table in the spec.

use std::path::PathBuf;

use gpurig_host::address::Address;
use gpurig_host::{Context, Environment, Error, IoContext, Result};
use gpurig_python::{Sdist, sha256};
use toolchain_probe::{Python, Version};

use super::{BuildRequest, BuildSite, FLASH_ATTN};
use crate::Spec;
use crate::packages::{Requirement, Served, Wanted};
use crate::spec::model::Device;
use crate::torch::Target;

/// An earlier flash-attn is built like any other package.
const OLDEST_NARROWED: Version = Version::new(2, 7);

pub(super) struct Required {
    pub(super) served: Served,
    /// The variables that name the indexes of the project's files.
    pub(super) indexes: Vec<(String, String)>,
    /// The places in which those files look for wheels.
    find_links: Vec<String>,
    pub(super) cpu_only: bool,
}

impl Required {
    pub(super) fn new(
        served: &Served,
        spec: &Spec,
        wanted: &Wanted,
        target: &Target,
        env: &Environment,
    ) -> Self {
        let package = served.package.as_deref().unwrap_or_default();
        Self {
            served: served.clone(),
            indexes: wanted.index_variables(package, env),
            // Hashes are checked for the sdist alone.
            find_links: if served.hashes.is_empty() { wanted.find_links(env) } else { Vec::new() },
            cpu_only: package != FLASH_ATTN && (spec.device() == Some(Device::Cpu) || target.names_cpu_torch),
        }
    }

    fn is_flash_attn(&self) -> bool {
        self.served.package.as_deref() == Some(FLASH_ATTN)
    }

    /// The source of a request that can choose flash-attn's kernels: a checkout, an sdist, or none for `release`.
    fn narrowed_source(&self, release: Option<&str>, spec: &Spec) -> Option<Option<PathBuf>> {
        let Some(place) = self.served.place.as_ref().map(Address::expose) else {
            return release
                .and_then(Version::leading)
                .is_none_or(|own| own >= OLDEST_NARROWED)
                .then_some(None);
        };
        match url::Url::parse(place) {
            Ok(address) if address.scheme() == "file" && !place.contains("subdirectory=") => {
                address.to_file_path().ok().map(Some)
            }
            Ok(_) => None,
            Err(_) => Some(Some(spec.root.join(place))),
        }
    }

    /// Whether the project's settings choose among kernels that are all built nonetheless.
    pub(super) fn ignores_selection(&self, release: Option<&str>, spec: &Spec) -> bool {
        let is_narrowed = spec.settings.flash_attn().chooses_kernels();
        is_narrowed && self.is_flash_attn() && self.narrowed_source(release, spec).is_none()
    }

    pub(super) fn request(
        &self,
        revision: Option<String>,
        mut options: ext_builder::Options,
        spec: &Spec,
        env: &mut Environment,
    ) -> BuildRequest {
        options.find_links.extend(self.find_links.iter().cloned());
        if self.is_flash_attn() {
            if let Some(source) = self.narrowed_source(revision.as_deref(), spec) {
                let mut request = spec.settings.flash_attn();
                (request.options, request.version) = (options, revision.filter(|_| source.is_none()));
                request.source = source;
                return BuildRequest::FlashAttn(request.into());
            }
            // Or its setup.py would download a wheel.
            env.set("FLASH_ATTENTION_FORCE_BUILD", "TRUE");
        }
        let Served { package, place, .. } = &self.served;
        let source = match (place, package.as_deref().unwrap_or_default()) {
            (Some(place), _) => self.address_with_hash().unwrap_or_else(|| place.expose().into()),
            // A bare name would stand for a checkout that has it.
            (None, name) if spec.root.join(name).exists() => format!("{name}>=0"),
            (None, name) => name.to_owned(),
        };
        let mut request = spec.settings.request(source);
        (request.options, request.revision, request.cpu_only) = (options, revision, self.cpu_only);
        BuildRequest::Other(request.into())
    }

    /// Those of its wheel's `requirements` that only its extras bring, without their markers.
    pub(super) fn needs_of_extras(&self, requirements: &[String], python: &str) -> Vec<String> {
        let is_asked = |need: Requirement| {
            !need.applies(python, "") && self.served.extras.iter().any(|extra| need.applies(python, extra))
        };
        let asked = requirements.iter().filter(|text| Requirement::parse(text).is_some_and(is_asked));
        asked.filter_map(|text| Some(text.split(';').next()?.trim().to_owned())).collect()
    }

    /// Fails if the project's files give hashes for it, and the sdist of `release` has none of them.
    pub(super) fn expect_hash(
        &self,
        release: Option<&str>,
        site: &BuildSite,
        context: &Context,
    ) -> Result<()> {
        let Served { package, place, hashes, .. } = &self.served;
        let package = package.as_deref().unwrap_or_default();
        let file = place.as_ref().map(Address::expose).and_then(|place| match url::Url::parse(place) {
            Ok(address) => address.to_file_path().ok().filter(|_| address.scheme() == "file"),
            Err(_) => Some(site.spec.root.join(place)),
        });
        let found = match (place, file, release) {
            _ if hashes.is_empty() || self.address_with_hash().is_some() => None,
            (Some(_), Some(file), _) if file.is_file() => {
                Some(sha256(&std::fs::read(&file).cannot("read", &file)?))
            }
            // Without one, the build says what is missing.
            (None, _, Some(release)) if site.options.offline => {
                Sdist::remembered(package, &format!("=={release}"), context)?.map(|sdist| sdist.hash)
            }
            (None, _, Some(release)) => {
                let python = Python::inspect(site.prefix, context)?;
                Some(Sdist::find(package, &format!("=={release}"), Some(&python), context)?.hash)
            }
            _ => {
                let fix = "pin a release with ==, or name an sdist with one SHA-256";
                return Err(Error::input(
                    format!("the hashes that are given for {package} cannot be checked"),
                    fix,
                ));
            }
        };
        match found.filter(|hash| !hashes.contains(hash)) {
            Some(hash) => Err(Error::input(
                format!(
                    "the sdist of {package} has the hash sha256:{hash}, which the project's files do not list"
                ),
                "check where it comes from, and list that hash only if you trust the file",
            )),
            None => Ok(()),
        }
    }

    /// The address of an sdist on a server, in the form whose download is checked against its one SHA-256.
    fn address_with_hash(&self) -> Option<String> {
        let (place, [hash]) = (self.served.place.as_ref()?.expose(), &self.served.hashes[..]) else {
            return None;
        };
        let plain = place.strip_suffix(&format!("#sha256={hash}")).unwrap_or(place);
        (plain.starts_with("http") && !plain.contains('#') && hash.len() == 64)
            .then(|| format!("{plain}#sha256={hash}"))
    }
}
