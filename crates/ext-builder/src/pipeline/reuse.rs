//! When a finished wheel may stand in for a build. It may only where all that the build reads is known.

use std::path::{Path, PathBuf};

use gpurig_host::fs;
use serde::{Deserialize, Serialize};

use super::stages::Pipeline;
use super::{BuildInputs, Report};
use crate::base::context::BuildContext;
use crate::base::package::Package;
use crate::base::report::{Rewrite, Verification};
use crate::base::workdir::WorkDir;
use crate::cache::{Extent, KeyHasher, Roots, Variables, Watch, WheelCache};
use crate::source::Tree;
use crate::toolchain::{GpuToolkit, Survey, Toolchain};
use crate::wheel::verify::Proof;

const SYSTEM_FOLDERS: [&str; 4] = ["/etc", "/lib", "/lib64", "/usr"];

/// What a report says of a wheel.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Finished {
    pub(super) file_name: String,
    pub(super) units: usize,
    pub(super) rewrites: Vec<Rewrite>,
    pub(super) verification: Verification,
    /// What it requires and the target lacks.
    pub(super) lacking: Vec<String>,
    pub(super) inputs: BuildInputs,
}

impl Finished {
    /// `None` for a wheel of unknown inputs, and for a verdict that may not last.
    pub(super) fn of(wheel: &Path, proof: &Proof, report: &Report) -> Option<Self> {
        Some(Self {
            file_name: fs::name(wheel),
            units: report.units.total,
            rewrites: report.rewrites.clone(),
            verification: proof.verification.clone(),
            lacking: proof.lacking.clone(),
            inputs: report.inputs.clone().filter(|_| !proof.was_gpu_busy)?,
        })
    }
}

/// The place for this build's wheel, if it may be kept. A verdict holds for one machine, GPUs and driver included.
pub(super) fn wheel_cache(pipeline: &Pipeline, survey: &Survey, package: &Package) -> Option<WheelCache> {
    let (BuildContext { context, .. }, Survey { requirements, cuda, rocm, compilers, .. }) =
        (pipeline.build, survey);
    let target = survey.target.as_ref().filter(|_| package.has_known_inputs)?;
    let mut key = KeyHasher::default();
    let kind = (&package.name, &package.version, &package.selection, requirements, &target.python.executable);
    let kind = key.field(serde_json::to_vec(&kind).ok()?).finish();

    let tools =
        (&target.python, &target.torch, cuda, rocm, &compilers.cc, &compilers.cxx, &compilers.nvcc_host);
    key.field(pipeline.driver.request_key).field(serde_json::to_vec(&(package, tools, &target.facts)).ok()?);
    // Nobody sees which of them the loader and the driver read while the wheel is verified.
    key.field(
        Variables::new(Default::default(), Extent::AllButMeans, context.env, &Roots::default()).digest(),
    );
    // Another gpurig, or another program around this library, may build or verify otherwise.
    let program = std::fs::metadata("/proc/self/exe").map(|file| (file.len(), file.modified().ok())).ok();
    key.field(serde_json::to_vec(&(env!("CARGO_PKG_VERSION"), program)).ok()?);
    Some(WheelCache::new(&context.cache_dir().ok()?, &kind, key.finish()))
}

/// Watches what linking and verifying depend on, whatever the package.
pub(super) fn watch_surroundings(toolchain: &Toolchain, watch: &Watch) {
    let Toolchain { target, env, libraries, .. } = toolchain;
    let named = env.get("PYTHONPATH").unwrap_or_default();
    watch.add_listings(std::env::split_paths(&named).chain([target.python.site.clone()]));
    watch.add([&target.python.executable, Path::new("/etc/ld.so.cache")]);
    watch.add(env.path("HOME").map(|home| home.join(".pydistutils.cfg")));
    watch.add(target.torch.iter().flat_map(|torch| fs::list(&torch.dir.join("lib"))));
    let links = libraries
        .iter()
        .flat_map(|prefix| ["include", "lib"].map(|dir| fs::list(&prefix.join(dir))))
        .flatten();
    watch.add(links.filter_map(|link| link.canonicalize().ok()));
}

/// Whether the build of a folder read nothing but that folder and the toolchain, so that its files tell its wheel.
pub(super) fn is_self_contained(tree: &Tree, toolchain: &Toolchain, work: &WorkDir, watch: &Watch) -> bool {
    let Toolchain { target, kit, compilers, packages, .. } = toolchain;
    let installation = |program: &Path| Some(program.canonicalize().ok()?.ancestors().nth(2)?.to_owned());
    let mut dirs: Vec<PathBuf> = SYSTEM_FOLDERS.map(Into::into).into();
    dirs.extend(
        [&target.python.prefix, &target.python.site, &target.python.include]
            .into_iter()
            .chain(packages)
            .cloned(),
    );
    dirs.extend(kit.home().map(Into::into).into_iter().chain(installation(&target.python.executable)));
    dirs.extend(if let GpuToolkit::Cuda { toolkit, .. } = kit { Some(toolkit.root.clone()) } else { None });
    dirs.extend(installation(&compilers.cxx.path).filter(|dir| dir.join("lib/gcc").is_dir()));
    dirs.extend(work.dirs());
    dirs.extend(dirs.clone().iter().filter_map(|dir| dir.canonicalize().ok()));
    watch.saw_only(|path| match path.starts_with(tree.top()) {
        true => path.starts_with(tree.named()),
        false => dirs.iter().any(|dir| path.starts_with(dir)),
    })
}
