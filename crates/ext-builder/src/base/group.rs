//! Files and folders that take their parent's group and modes, so that nobody's umask shuts the others out.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use gpurig_host::{IoContext, Result, fs};

/// Without the sticky bit, which would keep each user from replacing another's files.
const FOLDER_BITS: u32 = 0o2777;
const FILE_BITS: u32 = 0o666;

/// Does nothing if it exists.
pub(crate) fn create_dir(dir: &Path) -> Result<()> {
    fs::publish_dir(dir, |new| {
        File::open(new).and_then(|new| adopt(&new, &dir.with_file_name(""))).cannot("create the folder", dir)
    })
}

/// Some file systems have neither groups nor modes, and the file is as good there.
pub(crate) fn adopt(new: &File, parent: &Path) -> io::Result<()> {
    let parent = parent.metadata()?;
    let _ = std::os::unix::fs::fchown(new, None, Some(parent.gid()));
    let own = new.metadata()?;
    let bits = if own.is_dir() { FOLDER_BITS } else { FILE_BITS };
    // What the parent grants its group is not for any other.
    let mode = match own.gid() == parent.gid() {
        true => parent.mode(),
        false => parent.mode() & !0o2070 | (parent.mode() & 0o7) << 3,
    };
    let _ = new.set_permissions(Permissions::from_mode(mode & bits));
    Ok(())
}
