//! The files that a build leaves in the output folder, where it replaces only what a build made.

use std::fs::File;
use std::path::{Path, PathBuf};

use gpurig_host::output::Kind;
use gpurig_host::{IoContext, Result};
use gpurig_python::package_name;
use toolchain_probe::Version;

use crate::base::group;
use crate::base::options::Options;
use crate::base::package::Package;
use crate::compile::timings;
use crate::toolchain::Target;
use crate::wheel::{self, Label};

const WHEEL: Kind = Kind {
    name: "a wheel that gpurig built",
    recognises: |file| wheel::label(file).is_ok_and(|label| label.schema_version > 0),
};

/// Refuses a file that is in the way before anything is compiled, as far as the names are known by then.
pub(crate) fn check(out: &Path, package: &Package, target: Option<&Target>, options: &Options) -> Result<()> {
    if options.fetch_only {
        return Ok(());
    }
    if options.wheelhouse.is_some() {
        super::wheelhouse::check(out)?;
    }
    if options.timings {
        timings::CHART.check(&chart(out, &package.name))?;
    }
    let Some(Target { python, facts, .. }) = target else { return Ok(()) };
    let (name, Version { major, minor }) = (package_name(&package.name).replace('-', "_"), python.version);
    let tags = format!("cp{major}{minor}-cp{major}{minor}-linux_{}", facts.runtime.machine);
    let plain = format!("{name}-{}-{tags}.whl", package.version);
    wheel::Name::parse(&plain, package.variant.as_deref())
        .map_or(Ok(()), |name| WHEEL.check(&out.join(name.file())))
}

/// Where the chart of `--timings` goes.
pub(crate) fn chart(out: &Path, package: &str) -> PathBuf {
    out.join(format!("{}-timings.svg", package_name(package)))
}

/// What the wheel `old` was made for, as far as `new` is not.
pub(crate) fn other_purpose(old: &Path, new: &Path) -> Option<String> {
    let traits = |file| {
        let Label { archs, torch, cuda, hip, selection, .. } = wheel::label(file).ok()?;
        let names: Vec<_> = archs.iter().map(ToString::to_string).collect();
        Some([
            if names.is_empty() { "the CPU".into() } else { format!("the targets {}", names.join(", ")) },
            torch.map(|version| format!("torch {version}")).unwrap_or_default(),
            cuda.map(|it| format!("CUDA {it}")).or(hip.map(|it| format!("HIP {it}"))).unwrap_or_default(),
            format!("other flags ({})", selection.as_deref().unwrap_or("none")),
        ])
    };
    let (theirs, ours) = (traits(old).filter(|_| (WHEEL.recognises)(old))?, traits(new)?);
    let own: Vec<_> = theirs.into_iter().filter(|it| !it.is_empty() && !ours.contains(it)).collect();
    (!own.is_empty()).then(|| own.join(" and "))
}

/// Copies the `verified` wheel to `place`. On a shelf, it gets the wheelhouse's group and modes.
pub(crate) fn deliver(verified: &Path, place: &Path, is_on_shelf: bool) -> Result<()> {
    // A prebuilt wheel has no label, and may be there from the last run.
    if WHEEL.check(place).is_err()
        && std::fs::read(place).ok() == Some(std::fs::read(verified).cannot("read", verified)?)
    {
        return Ok(());
    }
    let mut original = File::open(verified).cannot("read", verified)?;
    let shelf = is_on_shelf.then(|| place.with_file_name(""));
    shelf.iter().try_for_each(|shelf| group::create_dir(shelf))?;
    WHEEL.publish(place, |file| {
        let written = std::io::copy(&mut original, file);
        written
            .and_then(|_| shelf.iter().try_for_each(|shelf| group::adopt(file, shelf)))
            .cannot("write", place)
    })
}
