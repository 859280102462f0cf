//! Keeping the part of the source that the kernels are compiled from, and finding it again by its hash.

use std::fs::File;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{Context, Error, IoContext, Result, fs, vars};

use super::Recipe;
use crate::base::context::Downloads;
use crate::base::workdir::WorkDir;
use crate::cache::KeyHasher;
use crate::frontend::flash_attn::source::PACKAGE;
use crate::source::{Source, Tree, files_under};

pub(super) const FOLDERS: [&str; 2] = ["csrc/flash_attn", "csrc/cutlass/include"];

fn files(root: &Path) -> impl Iterator<Item = String> {
    let within =
        |folder| files_under(&root.join(folder)).into_iter().map(move |name| format!("{folder}/{name}"));
    FOLDERS.into_iter().flat_map(within)
}

/// A hash of the names and contents of the files in [`FOLDERS`].
pub(super) fn digest(root: &Path) -> Result<String> {
    let mut key = KeyHasher::default();
    for name in files(root) {
        let path = root.join(&name);
        key.field(name).field(std::fs::read(&path).cannot("read", &path)?);
    }
    Ok(key.finish())
}

fn archive(cache: &Path, digest: &str) -> PathBuf {
    cache.join(CacheFolder::KernelSources.name()).join(format!("{digest}.tar.gz"))
}

/// Puts that part of the unedited source at `root` in the cache, and returns its digest.
pub(in super::super) fn keep(root: &Path, context: &Context) -> Result<String> {
    let digest = digest(root)?;
    let path = archive(&context.cache_dir()?, &digest);
    let pack = |output: &mut File| {
        let mut tar = tar::Builder::new(GzEncoder::new(output, Compression::fast()));
        files(root)
            .try_for_each(|name| tar.append_path_with_name(root.join(&name), format!("{PACKAGE}/{name}")))?;
        tar.into_inner()?.finish().map(drop)
    };
    if !path.exists() {
        fs::publish(&path, |output| pack(output).cannot("write", &path))?;
    }
    Ok(digest)
}

/// A private copy of just the files that `recipe` was made from: from one of `caches`, else from the source that a
/// variable names, else from the index.
pub(crate) fn obtain(
    recipe: &Recipe,
    caches: &[PathBuf],
    downloads: Downloads,
    work: &WorkDir,
    context: &Context,
) -> Result<Tree> {
    let copy = |source: &Source, downloads| {
        let _ = std::fs::remove_dir_all(&work.source);
        let tree = source.obtain(None, downloads, work, context)?;
        Ok::<_, Error>(tree.filter(|tree| digest(tree.root()).is_ok_and(|digest| digest == recipe.source)))
    };
    let kept = |cache: &PathBuf| copy(&Source::Sdist(archive(cache, &recipe.source)), Downloads::Off).ok()?;
    if let Some(tree) = caches.iter().find_map(kept) {
        return Ok(tree);
    }
    let (cache, variable) = (context.cache_dir()?, vars::GPURIG_FLASH_ATTN_SOURCE);
    let fix = format!("set {variable} to the sdist or checkout that the wheel was built from");
    let absent =
        |why: String| Error::input(format!("the wheel's source is not in the cache, and {why}"), &fix);
    let (whole, otherwise) = match context.env.parse(variable, |text| Source::parse(text, context))? {
        Some(named) => (copy(&named, downloads)?, format!("{variable} names another")),
        None => {
            let release =
                Source::Requirement { name: PACKAGE.into(), specifier: format!("=={}", recipe.version) };
            let otherwise = match downloads {
                Downloads::Off => "downloads are off".into(),
                _ => format!("{PACKAGE} {} on the index is another", recipe.version),
            };
            let found =
                copy(&release, Downloads::Off).transpose().or_else(|| copy(&release, downloads).transpose());
            (found.transpose().map_err(|error| absent(error.to_string()))?, otherwise)
        }
    };
    let whole = whole.ok_or_else(|| absent(otherwise))?;
    // If one is there, it is damaged.
    let _ = std::fs::remove_file(archive(&cache, &recipe.source));
    keep(whole.root(), context)?;
    kept(&cache).ok_or_else(|| absent("it cannot be kept there".into()))
}
