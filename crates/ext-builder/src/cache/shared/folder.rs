//! A shared cache in a folder that several users write to.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpurig_host::{IoContext, Result, fs};

use super::layout::{FOLDER, LARGEST_ENTRY};
use super::link::FORBIDDEN;
use super::traffic::{Counted, Meter};
use crate::base::group;
use crate::cache::store::{FolderStore, Store};

const ADVICE: &str = "check that folder's modes and its free space";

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
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                Err(cause).cannot("read", &path).map_err(|error| error.with_fix(ADVICE).with_code(FORBIDDEN))
            }
            read => {
                FolderStore(self.root.clone()).mark_used(key);
                read.map(|_| Some(bytes)).cannot("read", &path)
            }
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let (folder, path) = (self.root.join(FOLDER), self.root.join(key));
        let write = |file: &mut File| {
            let written = io::copy(&mut Counted(value, &self.meter.sent), file);
            // A network file system may only now say that it is full.
            written
                .and_then(|_| group::adopt(file, &folder))
                .and_then(|()| file.sync_data())
                .cannot("write", &path)
        };
        group::create_dir(&folder)
            .and_then(|()| fs::publish(&path, write))
            .map_err(|error| error.with_fix(ADVICE))?;
        self.meter.answers.fetch_add(1, Relaxed);
        Ok(())
    }
}
