//! What a project's Python build looked at, which decides whether its wheel can be used again.

use std::path::{Path, PathBuf};

use gpurig_host::fs;
use serde::Deserialize;

use crate::cache::Watch;

/// Programs that only describe the machine, as the probe does too.
const DESCRIBING: [&str; 9] =
    ["which", "uname", "ldconfig", "lscpu", "file", "nproc", "nvidia-smi", "hipconfig", "rocminfo"];

/// As `build_wheel.py` writes it.
#[derive(Deserialize)]
struct Reads {
    files: Vec<PathBuf>,
    listings: Vec<PathBuf>,
    /// By their full paths, with an empty one for a shell or a connection.
    programs: Vec<PathBuf>,
}

/// Tells `watch` of the record in `file`. Our stand-ins, which report for themselves, lie in `stand_ins`.
pub(super) fn watch(file: &Path, stand_ins: &Path, source: &Path, watch: &Watch) {
    let reads = std::fs::read(file).ok().and_then(|json| serde_json::from_slice::<Reads>(&json).ok());
    let Some(Reads { files, listings, programs }) = reads else { return watch.doubt() };
    // A version that is made from the history can change while the files do not.
    let history = source.join(".git");
    let is_known = |program: &PathBuf| {
        let name = fs::name(program);
        program.starts_with(stand_ins)
            || DESCRIBING.contains(&name.as_str())
            || name == "git" && !history.exists()
    };
    if !programs.iter().all(is_known) || files.iter().any(|file| file.starts_with(&history) && file.is_file())
    {
        watch.doubt();
    }
    watch.add(files);
    watch.add_listings(listings);
}
