//! Measuring the cache, and removing the objects that were used longest ago.

use std::collections::HashSet;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{ByteSize, CancelToken, Context, Environment, IoContext, Result, fs};
use serde::Serialize;

use super::entries::{COSTS, FILES, OBJECTS};
use super::wheels::WHEELS;

/// No write takes this long, so a partial file of this age is a killed build's.
pub(super) const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// What the cache holds. `Display` gives a table for people.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Info {
    /// The cache's folder.
    pub dir: PathBuf,
    /// How many compiled objects it has.
    pub objects: usize,
    /// Their size with their indexes, which is what [`prune`] limits.
    pub object_bytes: ByteSize,
    /// The size of all parts.
    pub bytes: ByteSize,
    /// Each of its folders.
    pub parts: Vec<Part>,
}

/// One folder of the cache.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Part {
    /// Its name.
    pub name: String,
    /// Its size. A file that several parts link to counts in the first.
    pub bytes: ByteSize,
}

/// What [`prune`] leaves.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Limits {
    /// The most room for objects. Those that were used last stay, and finished wheels get what room is left.
    pub size: Option<ByteSize>,
    /// Objects that were not used for this long go, and so do wheels and logs.
    pub age: Option<Duration>,
    /// Count, and remove nothing.
    pub dry_run: bool,
}

/// What [`prune`] did.
#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Pruned {
    /// The objects that were removed.
    pub removed: usize,
    /// The room that they took.
    pub freed: ByteSize,
    /// The objects that are left.
    pub kept: usize,
    /// The room that those take.
    pub kept_bytes: ByteSize,
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.dir.display())?;
        self.parts
            .iter()
            .try_for_each(|part| writeln!(f, "  {:<20}{:>10}", part.name, part.bytes.to_string()))?;
        write!(
            f,
            "{} in all, with {} in {}",
            self.bytes,
            self.object_bytes,
            gpurig_host::text::counted(self.objects, "object")
        )
    }
}

/// Measures the cache that `env` names.
pub fn info(env: &Environment, cancel: &CancelToken) -> Result<Info> {
    let dir = Context::new(env, cancel, &drop).cache_dir()?;
    let (mut parts, mut seen) = (Vec::new(), HashSet::new());
    for part in fs::list(&dir) {
        parts.push(Part { name: fs::name(&part), bytes: size(&part, &mut seen, cancel)? });
    }
    let objects = objects(&dir);
    Ok(Info {
        objects: objects.len(),
        object_bytes: objects.iter().map(|object| object.bytes).sum(),
        bytes: parts.iter().map(|part| part.bytes).sum(),
        parts,
        dir,
    })
}

/// Removes objects until `limits` hold. Tools and sources stay, and a running build at worst compiles a unit again.
pub fn prune(limits: &Limits, env: &Environment, cancel: &CancelToken) -> Result<Pruned> {
    let dir = Context::new(env, cancel, &drop).cache_dir()?;
    let is_old = |age: Duration| limits.age.is_some_and(|limit| age >= limit);
    let pruned = remove_least_used(objects(&dir), limits, cancel)?;
    if !limits.dry_run {
        prune_wheels(&dir, limits.size.map(|limit| limit - pruned.kept_bytes), is_old)?;
        fs::list(&dir.join(CacheFolder::Logs.name()))
            .iter()
            .filter(|log| is_old(age(log)))
            .try_for_each(|log| remove(log))?;
        remove_orphans(&dir)?;
    }
    Ok(pruned)
}

pub(super) fn remove_least_used(
    mut objects: Vec<Object>,
    limits: &Limits,
    cancel: &CancelToken,
) -> Result<Pruned> {
    objects.sort_by_key(|object| object.age);
    let (mut pruned, mut newer) = (Pruned::default(), ByteSize(0));
    for Object { path, bytes, age } in objects {
        cancel.check()?;
        newer = newer + bytes;
        if limits.age.is_some_and(|limit| age >= limit) || limits.size.is_some_and(|limit| newer > limit) {
            (pruned.removed, pruned.freed) = (pruned.removed + 1, pruned.freed + bytes);
            if !limits.dry_run {
                remove(&path)?;
            }
        } else {
            (pruned.kept, pruned.kept_bytes) = (pruned.kept + 1, newer);
        }
    }
    Ok(pruned)
}

/// Wheels get the `room` that objects leave, since they are made again in seconds.
fn prune_wheels(cache: &Path, room: Option<ByteSize>, is_old: impl Fn(Duration) -> bool) -> Result<()> {
    let mut wheels = fs::list(&cache.join(WHEELS));
    wheels.retain(|path| path.extension().is_some_and(|end| end == "wheel"));
    wheels.sort_by_cached_key(|wheel| age(wheel));
    let mut newer = ByteSize(0);
    for wheel in wheels {
        let files = [wheel.with_extension("entry"), wheel];
        newer = newer + files.iter().map(|file| ByteSize(file.metadata().map_or(0, |file| file.len()))).sum();
        if is_old(age(&files[1])) || room.is_some_and(|room| newer > room) {
            files.iter().try_for_each(|file| remove(file))?;
        }
    }
    Ok(())
}

pub(super) struct Object {
    pub(super) path: PathBuf,
    /// In the local cache, with its share of its command's indexes.
    pub(super) bytes: ByteSize,
    pub(super) age: Duration,
}

pub(super) fn is_object(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "o")
}

fn objects(cache: &Path) -> Vec<Object> {
    let length = |path: &Path| path.metadata().map_or(0, |file| file.len());
    let of_command = |command: PathBuf| {
        let (objects, indexes): (Vec<_>, Vec<_>) =
            fs::list(&command).into_iter().partition(|path| is_object(path));
        let share =
            indexes.iter().map(|path| length(path)).sum::<u64>().div_ceil(objects.len().max(1) as u64);
        objects.into_iter().map(move |path| Object {
            bytes: ByteSize(length(&path) + share),
            age: age(&path),
            path,
        })
    };
    fs::list(&cache.join(OBJECTS)).into_iter().flat_map(of_command).collect()
}

/// Removes what belongs to commands that have no object left. A build writes the object first.
fn remove_orphans(cache: &Path) -> Result<()> {
    for command in fs::list(&cache.join(OBJECTS)) {
        let finished = fs::list(&command);
        let all = std::fs::read_dir(&command).into_iter().flatten().flatten().map(|entry| entry.path());
        all.filter(|path| !finished.contains(path) && age(path) > ABANDONED_AFTER)
            .try_for_each(|path| remove(&path))?;
        if !finished.iter().any(|path| is_object(path)) {
            finished.iter().try_for_each(|path| remove(path))?;
            // This fails, as it should, if a build has just put a file there.
            let _ = std::fs::remove_dir(&command);
        }
    }
    let is_orphan = |path: &PathBuf| {
        !cache.join(OBJECTS).join(fs::name(path).rsplit('.').next().unwrap_or_default()).exists()
    };
    [COSTS, FILES]
        .iter()
        .flat_map(|part| fs::list(&cache.join(part)))
        .filter(is_orphan)
        .try_for_each(|path| remove(&path))
}

/// Another prune may have been quicker.
pub(super) fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.cannot("remove", path),
    }
}

pub(super) fn age(path: &Path) -> Duration {
    path.metadata()
        .and_then(|file| file.modified())
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}

fn size(path: &Path, seen: &mut HashSet<(u64, u64)>, cancel: &CancelToken) -> Result<ByteSize> {
    cancel.check()?;
    match path.symlink_metadata() {
        Ok(entry) if entry.is_dir() => fs::list(path).iter().map(|inner| size(inner, seen, cancel)).sum(),
        Ok(entry) if seen.insert((entry.dev(), entry.ino())) => Ok(ByteSize(entry.len())),
        _ => Ok(ByteSize(0)),
    }
}
