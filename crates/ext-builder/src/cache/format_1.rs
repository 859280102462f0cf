//! The fingerprint under which 0.1.0 stored an object, so that one from its caches and exports can be given its new name.
//!
//! It noted every file under every mentioned name in every folder. Nothing here may change.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::compiler::Identity;
use super::inputs::Snapshot;
use super::key::{KeyHasher, Uncacheable};
use super::lookups::{names_of, place};
use crate::base::unit::text;

/// `inputs` are the portable names of `files`.
pub(super) fn fingerprint(
    snapshot: &mut Snapshot,
    (inputs, files): (&[String], &[PathBuf]),
    identity: &Identity,
    dir: &Path,
) -> Result<String, Uncacheable> {
    let scans = snapshot.scan_all(files)?;
    let read: HashMap<_, _> = scans.iter().map(|scan| (scan.stat.file, scan.hash)).collect();
    let [search_dirs, paths] =
        [&identity.search_dirs[..], files].map(|all| Vec::from_iter(all.iter().map(|path| text(path))));
    let found_as = names_of(&paths, &search_dirs);

    let forced = identity.forced_includes.iter().map(String::as_str);
    let mut names: BTreeSet<_> = forced.filter(|name| !name.starts_with('/')).collect();
    let mut candidates: Vec<_> = names.iter().map(|name| place(&text(dir), name)).collect();
    names.extend(scans.iter().flat_map(|scan| &scan.mentions).map(|mention| mention.name.as_str()));
    names.extend(&found_as);
    for (file, scan) in files.iter().zip(&scans) {
        let quoted = scan.mentions.iter().filter(|it| it.is_quoted).map(|it| it.name.as_str());
        let computed = scan.has_computed_include.then_some(&found_as).into_iter().flatten().copied();
        let own_dir = text(file.parent().unwrap_or(dir));
        candidates.extend(quoted.chain(computed).map(|name| place(&own_dir, name)));
    }
    candidates.extend(names.iter().flat_map(|name| search_dirs.iter().map(move |dir| place(dir, name))));

    let mut key = KeyHasher::default();
    scans.iter().for_each(|scan| _ = key.field(scan.hash.as_bytes()));
    for (index, candidate) in candidates.iter().enumerate() {
        if let Some(stat) = snapshot.stat(candidate) {
            let hash = read.get(&stat.file).map_or(&[][..], |hash| hash.as_bytes());
            key.field(index.to_le_bytes()).field(hash);
        }
    }
    Ok(KeyHasher::default().field(inputs.join("\n")).field(key.finish()).finish())
}
