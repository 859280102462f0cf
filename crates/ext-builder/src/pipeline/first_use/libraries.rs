//! The libraries that were compiled on first use.
//!
//! Each file's name has its kernel, a hash of its contents and a random part. So none is ever replaced, which on NFS
//! would end the jobs that have it mapped, and a damaged one is never loaded.

use std::io::Write;
use std::path::{Path, PathBuf};

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{IoContext, Result, fs};

use crate::cache::{PrivateCaches, private};
use crate::frontend::flash_attn::KernelName;

/// Those of one recipe and its targets.
pub(super) struct Libraries<'a> {
    pub(super) caches: &'a PrivateCaches,
    pub(super) key: &'a str,
}

impl Libraries<'_> {
    fn folder(&self) -> PathBuf {
        Path::new(CacheFolder::Kernels.name()).join(self.key)
    }

    /// One that serves `kernel`, is whole, and that no other user can have written.
    pub(super) fn find(&self, kernel: &KernelName) -> Option<PathBuf> {
        let usable = |cache: &Path, file: String| {
            let mut parts = file.strip_suffix(".so")?.split('_');
            parts.next()?.parse::<KernelName>().ok().filter(|own| own.serves(kernel))?;
            let path = private(cache, &self.folder().join(&file)).ok()?;
            (parts.next()? == hash(&std::fs::read(&path).ok()?)).then_some(path)
        };
        self.caches.all().iter().find_map(|cache| {
            fs::list(&cache.join(self.folder())).iter().find_map(|path| usable(cache, fs::name(path)))
        })
    }

    /// Copies `library` into `cache`, and returns the copy.
    pub(super) fn add(&self, kernel: &KernelName, library: &Path, cache: &Path) -> Result<PathBuf> {
        let (folder, contents) = (cache.join(self.folder()), std::fs::read(library).cannot("read", library)?);
        fs::create_dir(&folder)?;
        let write = || {
            let prefix = format!("{kernel}_{}_", hash(&contents));
            let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".so").tempfile_in(&folder)?;
            file.write_all(&contents)?;
            Ok(file.keep()?.1)
        };
        let copy = write().cannot("write in", &folder)?;
        private(cache, &self.folder().join(fs::name(&copy)))
    }
}

fn hash(contents: &[u8]) -> String {
    blake3::hash(contents).to_hex()[..32].into()
}
