//! The record of the kernels that each environment's jobs have used.
//!
//! It is a folder with an empty file for each, which many nodes can add to at once.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{Context, Error, Result, fs};

use crate::cache::{KeyHasher, PrivateCaches};
use crate::frontend::flash_attn::v2::KernelName;

fn folder(cache: &Path, environment: &Path) -> PathBuf {
    let real = environment.canonicalize().unwrap_or_else(|_| environment.into());
    let key = KeyHasher::default().field(real.as_os_str().as_encoded_bytes()).finish();
    cache.join(CacheFolder::UsedKernels.name()).join(&key[..32])
}

pub(crate) fn record(kernel: &KernelName, environment: &Path, caches: &PrivateCaches) -> Result<()> {
    let mark = |cache: &Path| folder(cache, environment).join(kernel.to_string());
    match caches.all().iter().any(|cache| mark(cache).exists()) {
        true => Ok(()),
        false => fs::write(&mark(&caches.writable()?), ""),
    }
}

/// Those that jobs in `environment` have used. It is an error if there are none.
pub(in crate::frontend::flash_attn) fn read(
    environment: &Path,
    context: &Context,
) -> Result<BTreeSet<KernelName>> {
    let mut folders: Vec<_> =
        PrivateCaches::find(context).all().iter().map(|cache| folder(cache, environment)).collect();
    folders.retain(|folder| !fs::list(folder).is_empty());
    if folders.is_empty() {
        return Err(Error::input(
            format!("--as-used: no job in {} has used a kernel of a narrowed wheel", environment.display()),
            "install a wheel that was built with --on-demand there, and run the job once; or name its environment with --python",
        ));
    }
    let mut used = BTreeSet::new();
    for folder in &folders {
        context.notice(format!("the kernels that were used are recorded in {}", folder.display()));
        used.extend(fs::list(folder).iter().filter_map(|mark| fs::name(mark).parse().ok()));
    }
    Ok(used)
}
