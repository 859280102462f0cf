//! Making room in a shared folder.

use std::collections::HashSet;
use std::path::PathBuf;

use gpurig_host::{ByteSize, CancelToken, Environment, Error, IoContext, Result, fs};

use super::layout::{self, FOLDER, History};
use super::location::Location;
use crate::cache::upkeep::{ABANDONED_AFTER, Object, age, is_object, remove, remove_least_used};
use crate::cache::{Limits, Pruned};

/// As [`prune`](crate::cache::prune), for the shared cache in the folder `location`. Reading an object is a use of it.
pub fn prune_shared(
    location: &str,
    limits: &Limits,
    env: &Environment,
    cancel: &CancelToken,
) -> Result<Pruned> {
    let Some(Location::Folder(root)) = Location::choose(Some(location), true, env)? else {
        let fix = "give a bucket a rule that expires old objects, or prune a server's folder on that server";
        return Err(Error::input("only a shared cache in a folder can be pruned", fix));
    };
    let folder = root.join(FOLDER);
    if !folder.is_dir() {
        let message = format!("{} holds no shared cache", root.display());
        return Err(Error::input(message, "name the folder that builds push to"));
    }
    let entries = std::fs::read_dir(&folder).cannot("read", &folder)?;
    let all: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    let finished: HashSet<_> = fs::list(&folder).into_iter().collect();
    let object = |path: &PathBuf| Object {
        bytes: ByteSize(path.metadata().map_or(0, |file| file.len())),
        age: age(path),
        path: path.clone(),
    };
    let pruned = remove_least_used(
        finished.iter().filter(|path| is_object(path)).map(object).collect(),
        limits,
        cancel,
    )?;
    if limits.dry_run {
        return Ok(pruned);
    }
    let key = |path: &PathBuf| fs::name(path).split('.').next().unwrap_or_default().to_owned();
    let commands: HashSet<_> = fs::list(&folder).iter().filter(|path| is_object(path)).map(key).collect();
    let is_waste = |path: &&PathBuf| match path.extension().and_then(|end| end.to_str()) {
        _ if !finished.contains(*path) => age(path) > ABANDONED_AFTER,
        Some("index") => !commands.contains(&key(path)),
        Some("history") => {
            let entry = std::fs::read(path).unwrap_or_default();
            let history: History = layout::parse(layout::unpack(&layout::history(&key(path)), &entry));
            !history.iter().any(|(command, _)| commands.contains(command))
        }
        _ => false,
    };
    all.iter().filter(is_waste).try_for_each(|path| remove(path))?;
    Ok(pruned)
}
