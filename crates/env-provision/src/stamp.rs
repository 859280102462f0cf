//! Noticing that a local source has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpurig_host::fs;

use crate::{Spec, digest};

/// What builds, jobs and we ourselves leave in a source's folder.
const NOT_SOURCE_ENDINGS: [&str; 6] = ["egg-info", "err", "lock", "log", "out", "sbatch"];
/// Only at the top: deeper down, these are names of packages too.
const OUTPUT_FOLDERS: [&str; 2] = ["build", "dist"];

/// The sizes and times of the files at `path`. Reading them all would take longer than an idle run may.
pub(crate) fn stamp(path: &Path, spec: &Spec) -> String {
    let is_source = |entry: &PathBuf| {
        let (name, ending) = (fs::name(entry), entry.extension().unwrap_or_default());
        let is_environment =
            ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(|mark| entry.join(mark).exists());
        let is_output = name == "__pycache__"
            || OUTPUT_FOLDERS.contains(&name.as_str()) && entry.parent() == Some(path)
            || NOT_SOURCE_ENDINGS.iter().any(|own| ending == *own);
        !name.starts_with('.') && !is_output && !is_environment && Some(entry) != spec.path.as_ref()
    };
    let (mut files, mut seen, mut open) =
        (Vec::new(), std::collections::HashSet::new(), vec![path.to_owned()]);
    while let Some(entry) = open.pop() {
        match entry.metadata() {
            Ok(folder) if folder.is_dir() && seen.insert((folder.dev(), folder.ino())) => {
                open.extend(fs::list(&entry).into_iter().filter(is_source));
            }
            Ok(file) if file.is_file() => {
                let name = entry.strip_prefix(path).unwrap_or(&entry).to_string_lossy().into_owned();
                files.push((name, file.len(), file.mtime(), file.mtime_nsec()));
            }
            _ => {}
        }
    }
    digest(files)
}
