//! The caches from which a running job may take code: those that no other user can write to.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{Context, Error, IoContext, Result, fs};
use rustix::fs::StatVfsMountFlags;

/// Whom a user namespace shows as the owner of what belongs to a user outside it, root included.
const UNMAPPED_USER: u32 = 65534;
/// Those that hold what a compile runs or links.
const WITH_CODE: [CacheFolder; 5] = [
    CacheFolder::Objects,
    CacheFolder::Kernels,
    CacheFolder::Toolkits,
    CacheFolder::CudaHomes,
    CacheFolder::Builds,
];

/// The usual cache, and a spare one in the temporary folder for when that will not do.
pub(crate) struct PrivateCaches {
    usual: Result<PathBuf>,
    spare: PathBuf,
}

impl PrivateCaches {
    pub(crate) fn find(context: &Context) -> Self {
        let usual = context.cache_dir().and_then(|dir| {
            fs::create_dir(&dir)?;
            let real = private(&dir, "".as_ref())?;
            let mut folders =
                WITH_CODE.iter().map(|folder| folder.name()).filter(|name| real.join(name).exists());
            folders.try_for_each(|name| private(&real, name.as_ref()).map(drop)).map(|()| real)
        });
        Self { usual, spare: context.env.temp_dir().join(format!("gpurig-{}", own_user())) }
    }

    /// Those that exist and are private, the usual one first.
    pub(crate) fn all(&self) -> Vec<PathBuf> {
        self.usual.iter().cloned().chain(private(&self.spare, "".as_ref())).collect()
    }

    /// The usual cache if it is private and can be written to, or else why not.
    pub(crate) fn usual_if_writable(&self) -> Result<PathBuf> {
        let dir = self.usual.clone()?;
        // Another build may have had another umask.
        for entry in WITH_CODE.iter().flat_map(|folder| fs::list(&dir.join(folder.name()))) {
            private(&dir, &entry)
                .map(drop)
                .or_else(|error| if entry.exists() { Err(error) } else { Ok(()) })?;
        }
        tempfile::tempfile_in(&dir).cannot("write in", &dir).map(|_| dir)
    }

    /// The spare cache, which is made if it is not there.
    pub(crate) fn spare(&self) -> Result<PathBuf> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.spare)
            .cannot("create the folder", &self.spare)?;
        private(&self.spare, "".as_ref())
            .map_err(|error| error.with_fix("set TMPDIR to a folder of your own"))
    }

    pub(crate) fn writable(&self) -> Result<PathBuf> {
        self.usual_if_writable().or_else(|_| self.spare())
    }
}

fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The real path of `inner` in `cache`, unless another user could change what lies there.
pub(crate) fn private(cache: &Path, inner: &Path) -> Result<PathBuf> {
    let real = |path: &Path| path.canonicalize().cannot("read", path);
    let (top, path) = (real(cache)?, real(&cache.join(inner))?);
    let has_unmapped_users = || {
        std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains(&u32::MAX.to_string()))
    };
    let mut is_out_of_reach = false;
    for step in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
        let facts = step.metadata().cannot("read", step)?;
        let is_above = step != top && top.starts_with(step);
        let is_trusted = [0, own_user()].contains(&facts.uid())
            || is_above && facts.uid() == UNMAPPED_USER && has_unmapped_users();
        // In a folder such as /tmp, only its owner can move an entry.
        let is_open = of_others(&facts) & 0o022 != 0 && !(is_above && facts.mode() & 0o1000 != 0);
        if !is_out_of_reach && (!is_trusted || is_open) {
            let message = format!("other users can write to {}", step.display());
            return Err(Error::input(message, "set GPURIG_CACHE_DIR to a folder of your own"));
        }
        is_out_of_reach |= facts.uid() == own_user() && of_others(&facts) & 0o011 == 0 && facts.is_dir();
    }
    Ok(path)
}

/// The permissions that reach other users. A group with the user's own number is that user's alone.
fn of_others(facts: &Metadata) -> u32 {
    facts.mode() & if facts.gid() == own_user() && own_user() != 0 { 0o007 } else { 0o077 }
}

/// Fails if no library can be loaded from `cache`.
pub(crate) fn allows_loading(cache: PathBuf) -> Result<PathBuf> {
    match rustix::fs::statvfs(&cache).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        true => Err(Error::input(
            format!("{} is mounted with noexec", cache.display()),
            "set GPURIG_CACHE_DIR to a folder of your own from which programs can run",
        )),
        false => Ok(cache),
    }
}

/// Copies `program` to where a narrowed wheel looks for gpurig first.
pub(crate) fn keep_program(program: &Path, context: &Context) -> Result<()> {
    let kept = context.cache_folder(CacheFolder::Programs)?.join(std::env::consts::ARCH);
    let stamp = |path: &Path| path.metadata().and_then(|file| Ok((file.len(), file.modified()?)));
    let (length, modified) = stamp(program).cannot("read", program)?;
    if stamp(&kept).ok() == Some((length, modified)) {
        return Ok(());
    }
    let copy = |file: &mut File| {
        std::io::copy(&mut File::open(program)?, file)?;
        file.set_permissions(Permissions::from_mode(0o755))?;
        file.set_modified(modified)
    };
    fs::publish(&kept, |file| copy(file).cannot("write", &kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_private_unless_others_can_write_on_the_way_to_it() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(&dir.path().join("home/cache/kernels/a.so"), "").unwrap();
        let is_private = |modes: [u32; 5]| {
            let names = ["", "home", "home/cache", "home/cache/kernels", "home/cache/kernels/a.so"];
            for (name, mode) in names.iter().zip(modes) {
                std::fs::set_permissions(dir.path().join(name), Permissions::from_mode(mode)).unwrap();
            }
            private(&dir.path().join("home/cache"), "kernels/a.so".as_ref()).is_ok()
        };
        assert!(is_private([0o755, 0o755, 0o755, 0o755, 0o644]));
        assert!(is_private([0o1777, 0o755, 0o755, 0o755, 0o644]));
        assert!(is_private([0o755, 0o700, 0o777, 0o777, 0o666]));
        assert!(!is_private([0o777, 0o700, 0o755, 0o755, 0o644]));
        assert!(!is_private([0o755, 0o755, 0o1777, 0o755, 0o644]));
        assert!(!is_private([0o755, 0o755, 0o755, 0o757, 0o644]));
        assert!(!is_private([0o755, 0o755, 0o755, 0o755, 0o646]));
    }
}
