//! A shared cache in a folder that several users write to.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpurig_host::{IoContext, Result, fs};

use super::layout::{FOLDER, LARGEST_ENTRY};
use super::traffic::{Counted, Meter};
use crate::cache::store::{FolderStore, Store};

/// Without the sticky bit, which would keep each user from replacing another's index.
const FOLDER_BITS: u32 = 0o2777;
const FILE_BITS: u32 = 0o666;

/// Whatever is made in `root` gets its group and its modes, so that nobody's umask shuts the others out.
pub(super) struct GroupFolder {
    pub(super) root: PathBuf,
    pub(super) meter: Arc<Meter>,
}

impl Store for GroupFolder {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let (path, mut bytes) = (self.root.join(key), Vec::new());
        let read = File::open(&path).and_then(|file| {
            Counted(file, &self.meter.received).take(LARGEST_ENTRY.0).read_to_end(&mut bytes)
        });
        self.meter.answers.fetch_add(1, Relaxed);
        match read {
            // NFS says the latter of a file that another machine has just replaced.
            Err(cause)
                if [io::ErrorKind::NotFound, io::ErrorKind::StaleNetworkFileHandle]
                    .contains(&cause.kind()) =>
            {
                Ok(None)
            }
            read => {
                FolderStore(self.root.clone()).mark_used(key);
                read.map(|_| Some(bytes)).cannot("read", &path)
            }
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let (folder, path) = (self.root.join(FOLDER), self.root.join(key));
        fs::publish_dir(&folder, |new| {
            File::open(new)
                .and_then(|new| inherit(&new, &self.root, FOLDER_BITS))
                .cannot("create the folder", &folder)
        })?;
        fs::publish(&path, |file| {
            let written = io::copy(&mut Counted(value, &self.meter.sent), file);
            // A network file system may only now say that it is full.
            written
                .and_then(|_| inherit(file, &folder, FILE_BITS))
                .and_then(|()| file.sync_data())
                .cannot("write", &path)
        })?;
        self.meter.answers.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// Some file systems have neither groups nor modes, and the file is as good there.
fn inherit(new: &File, parent: &Path, bits: u32) -> io::Result<()> {
    let parent = parent.metadata()?;
    let _ = std::os::unix::fs::fchown(new, None, Some(parent.gid()));
    // What the parent grants its group is not for any other.
    let bits = if new.metadata()?.gid() == parent.gid() {
        bits
    } else {
        bits & !0o2070 | (parent.mode() & 0o7) << 3
    };
    let _ = new.set_permissions(Permissions::from_mode(parent.mode() & bits));
    Ok(())
}
