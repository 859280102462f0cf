//! Looking for a wheel that makes the build unnecessary.

use std::path::PathBuf;

use gpurig_host::{Error, ErrorKind, Result};
use gpurig_python::{Link, package_name};
use toolchain_probe::{Arch, WheelReport, codes};

use super::inputs::environment_roots;
use super::wheelhouse::Shelf;
use crate::base::context::BuildContext;
use crate::base::package::Package;
use crate::cache::{Extent, Variables};
use crate::frontend::Frontend;
use crate::source::Release;
use crate::toolchain::{Requirements, Target};
use crate::wheel;
use crate::wheel::verify::{Proof, Verifier};

pub(super) struct Prebuilt {
    pub(super) link: Link,
    pub(super) wheel: PathBuf,
    pub(super) proof: Proof,
    /// Those that its build read, if gpurig built it.
    pub(super) variables: Option<Variables>,
}

/// What a wheel must have been built from.
pub(super) enum Wanted<'a> {
    /// An sdist, if it is at hand. A wheel that gpurig did not build is taken for its maker's own.
    Sdist(Option<&'a Release>),
    /// A commit, or the hash of a folder.
    Exactly(&'a str),
}

pub(super) struct Search<'a> {
    pub(super) build: BuildContext<'a>,
    pub(super) frontend: &'a dyn Frontend,
    pub(super) target: &'a Target,
    pub(super) requirements: &'a Requirements,
    pub(super) package: &'a Package,
    pub(super) wanted: Wanted<'a>,
    /// Where a wheelhouse would have this build's wheel.
    pub(super) shelf: Shelf,
}

impl Search<'_> {
    /// The first wheel under `--find-links` that is of this release, has all that was asked for, and passes verification.
    pub(super) fn find(&self) -> Result<Option<Prebuilt>> {
        let (package, BuildContext { context, options, .. }) = (self.package, &self.build);
        let is_remote = |link: &Link| link.local_path().is_none();
        let mut candidates = Vec::new();
        for location in &options.find_links {
            let page = Link::new(location, context).map_err(|error| error.about("--find-links"))?;
            // Whatever keeps a wheel from being found, building is still right.
            match (!options.offline || !is_remote(&page)).then(|| self.wheels_at(&page)) {
                Some(Ok(links)) => {
                    candidates.extend(links.into_iter().filter(|link| !options.offline || !is_remote(link)))
                }
                Some(Err(error)) => context.notice(format!("--find-links: {error}")),
                None => context.notice(format!("--find-links: {page} is not read, because of --offline")),
            }
        }
        let public = |version: &str| version.split('+').next().unwrap_or_default().to_lowercase();
        let python = self.target.python.version;
        let is_candidate = |link: &Link| {
            let file = link.file_name();
            let is_for_python = !file.contains("-cp3")
                || file.contains("-abi3-")
                || file.contains(&format!("-cp{}{}-", python.major, python.minor));
            wheel::release(&file).is_some_and(|(name, version)| {
                name == package_name(&package.name)
                    && (package.version.is_empty() || public(&version) == public(&package.version))
            }) && is_for_python
        };
        candidates.retain(is_candidate);
        // A release page has one for each torch, and names it in the local version.
        let torch =
            self.target.torch.as_ref().and_then(|torch| toolchain_probe::Version::leading(&torch.version));
        candidates.sort_by_key(|link| {
            (is_remote(link), torch.is_none_or(|torch| !link.file_name().contains(&format!("torch{torch}"))))
        });
        for link in candidates {
            context.step(format!("Trying {link}"));
            match self.try_one(&link) {
                Ok(found) => return Ok(Some(found)),
                Err(error) => {
                    context.cancel.check()?;
                    let reason = error.to_string().replace(", and was not kept", "").replace('\n', ": ");
                    context.notice(format!("{} is not used: {reason}", link.file_name()));
                }
            }
        }
        context.notice(format!("--find-links has no wheel of {} that will do, so it is built", package.name));
        Ok(None)
    }

    /// Its own wheels, and if it is a wheelhouse, those of each shelf that could serve, the nearest first.
    fn wheels_at(&self, page: &Link) -> Result<Vec<Link>> {
        let BuildContext { context, options, .. } = &self.build;
        let (mut wheels, others): (Vec<_>, _) = page.entries(context)?.into_iter().partition(Link::is_wheel);
        let shelves: Vec<_> =
            others.iter().filter_map(|link| Some((Shelf::parse(&link.file_name())?, link))).collect();
        let at_hand = shelves.iter().filter(|(_, link)| !options.offline || link.local_path().is_some());
        let mut fitting: Vec<_> =
            at_hand.filter_map(|(shelf, link)| Some((shelf.distance(&self.shelf)?, link))).collect();
        if fitting.is_empty() && !shelves.is_empty() {
            context.notice(format!(
                "--find-links: the wheelhouse {page} has no shelf that serves as {}",
                self.shelf
            ));
        }
        fitting.sort_by_key(|(distance, _)| *distance);
        for (_, shelf) in fitting {
            match shelf.entries(context) {
                Ok(links) => wheels.extend(links.into_iter().filter(Link::is_wheel)),
                Err(error) => context.notice(format!("--find-links: {error}")),
            }
        }
        Ok(wheels)
    }

    fn try_one(&self, link: &Link) -> Result<Prebuilt> {
        let Self { build, frontend, target, requirements, package, wanted, .. } = self;
        let wheel = link.fetch(&build.work.build.join("prebuilt"), &build.context)?;
        let label = wheel::label(&wheel)?;
        if !frontend.is_served_by(&label, package) {
            let flags = |selection: &Option<String>| selection.clone().unwrap_or_else(|| "no flags".into());
            return Err(unfit(format!(
                "it was built with {}, and this build has {}",
                flags(&label.selection),
                flags(&package.selection)
            )));
        }
        if label.ptx_once && !build.options.ptx_once {
            return Err(unfit("it was built with --ptx-once, which changes the machine code".into()));
        }
        let fault = match (label.source.as_deref(), wanted) {
            (Some(theirs), Wanted::Exactly(ours)) if theirs == *ours => None,
            (Some(theirs), Wanted::Sdist(Some(ours))) if theirs == ours.0 => None,
            (Some(wheel::UNKNOWN_SOURCE), _) => {
                Some("its build read more than its folder, and that may have changed")
            }
            (Some(_), Wanted::Exactly(_)) => Some("the source has changed since it was built"),
            (None, Wanted::Exactly(_)) => Some("it was not built from this source, whose files may differ"),
            (Some(theirs), Wanted::Sdist(ours)) if ours.is_some() || !Release::is_sdist(theirs) => {
                Some("it was built from other files than this sdist's")
            }
            _ if package.version.is_empty() => {
                Some("the version to build is unknown: pin it, as in name==1.0")
            }
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(unfit(fault.into())))?;
        let env = build.context.env;
        let roots = environment_roots(target, build.options, env);
        if let Some(Variables { names, extent, .. }) =
            label.variables.as_ref().filter(|read| !read.hold(env, &roots))
        {
            return Err(unfit(match extent {
                Extent::Named => format!(
                    "it was built with another value for one of {}",
                    Vec::from_iter(names.clone()).join(", ")
                ),
                _ => "its build may have read any variable, and they differ here".into(),
            }));
        }
        let mut package = (*package).clone();
        if let Some(arguments) = package.checks.arguments.as_object_mut() {
            arguments.insert("is_wider".into(), (label.selection != package.selection).into());
        }
        let verifier = Verifier::new(*build, target, requirements, &package);
        verifier.unpack(&wheel)?;
        let proof = verifier.prove(&wheel, &|report| has_every_target(report, &requirements.archs))?;
        Ok(Prebuilt { link: link.clone(), wheel, proof, variables: label.variables })
    }
}

/// `check_wheel` only warns where some libraries lack a target, or where the driver would have to compile PTX.
fn has_every_target(report: &WheelReport, archs: &[Arch]) -> Result<()> {
    if let Some(gap) = report
        .findings
        .iter()
        .find(|finding| [codes::NO_GPU_CODE, codes::PTX_ONLY].contains(&finding.code.as_str()))
    {
        return Err(unfit(gap.message.clone()));
    }
    // Code for 80 runs on an 86, but nothing stands in for `90a` or for PTX.
    let codes =
        archs.iter().flat_map(Arch::nvcc_args).filter_map(|arg| Some(arg.split_once("code=")?.1.to_owned()));
    let mut exact = codes.filter(|code| code.starts_with("compute_") || code.ends_with(['a', 'f']));
    match exact.find(|code| !report.targets.is_empty() && !report.targets.contains(code)) {
        Some(code) => Err(unfit(format!("it has no code for {code}"))),
        None => Ok(()),
    }
}

fn unfit(why: String) -> Error {
    Error::new(ErrorKind::Verification, why).with_code("unfit")
}
