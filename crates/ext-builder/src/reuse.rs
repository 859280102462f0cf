//! Telling whether a build would make the same wheel as the last of its kind.

use std::path::Path;

use gpurig_host::{Result, fs};

use crate::cache::{KeyHasher, Shelf, Watch};
use crate::pipeline::Pipeline;
use crate::recipe::Package;
use crate::setup::{Survey, Toolchain};
use crate::source::Tree;

/// Variables that differ between two shells or two jobs, and that no build has a use for. `*` ends a prefix.
const INCIDENTAL: [&str; 22] = [
    "_",
    "COLORTERM",
    "COLUMNS",
    "DBUS_*",
    "DISPLAY",
    "LINES",
    "NO_COLOR",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "SLURM_*",
    "SSH_*",
    "STY",
    "TERM",
    "TERM_*",
    "TMUX*",
    "VSCODE_*",
    "WINDOW",
    "WINDOWID",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_*",
    "MAX_JOBS",
];

/// The place for this build's wheel. A verdict holds for one machine, GPUs and driver included.
pub(crate) fn shelf(pipeline: &Pipeline, survey: &Survey, package: &Package, tree: &Tree) -> Result<Shelf> {
    let (options, context) = (pipeline.premises.options, pipeline.premises.context);
    let Survey { wants, target, cuda, rocm, compilers, .. } = survey;
    let python = target.as_ref().map(|target| &target.python.executable);
    let mut key = KeyHasher::default();
    let kind = key
        .field(format!("{:?}", (&package.name, &package.version, &package.selection, wants, python)))
        .finish();

    let digest = tree.digest();
    let sdist = digest
        .is_none()
        .then(|| std::fs::read(tree.origin()).unwrap_or_else(|_| crate::unit::text(tree.top()).into()));
    key.field(digest.unwrap_or_default()).field(sdist.unwrap_or_default());
    let work = &pipeline.premises.work.build;
    key.field(format!("{:?}", (pipeline.recipe, package)).replace(&*work.to_string_lossy(), ""));
    key.field(format!("{:?}", (target, cuda, rocm, compilers, options.ptx_once)));
    let is_incidental = |name: &str| {
        INCIDENTAL.iter().any(|pattern| {
            pattern.strip_suffix('*').map_or(name == *pattern, |start| name.starts_with(start))
        })
    };
    for (name, value) in context.env.vars().filter(|(name, _)| !is_incidental(&name.to_string_lossy())) {
        key.field(name.as_encoded_bytes()).field(value.as_encoded_bytes());
    }
    // Another gpurig, or another program around this library, may build or verify otherwise.
    let program = std::fs::metadata("/proc/self/exe").map(|file| (file.len(), file.modified().ok())).ok();
    key.field(format!("{:?}", (env!("CARGO_PKG_VERSION"), program)));
    Ok(Shelf::new(&context.cache_dir()?, &kind, key.finish()))
}

/// Watches what linking and verifying depend on, whatever the package.
pub(crate) fn watch_surroundings(toolchain: &Toolchain, watch: &Watch) {
    let Toolchain { target, env, libraries, .. } = toolchain;
    let named = env.get("PYTHONPATH").unwrap_or_default();
    watch.add_listings(std::env::split_paths(&named).chain([target.python.site.clone()]));
    watch.add([&target.python.executable, Path::new("/etc/ld.so.cache")]);
    watch.add(target.torch.iter().flat_map(|torch| fs::list(&torch.dir.join("lib"))));
    let links = libraries
        .iter()
        .flat_map(|prefix| ["include", "lib"].map(|dir| fs::list(&prefix.join(dir))))
        .flatten();
    watch.add(links.filter_map(|link| link.canonicalize().ok()));
}
