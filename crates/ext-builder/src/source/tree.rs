//! The private copy of a source, in which a build may do as it likes.

use std::collections::HashSet;
use std::fs::{File, Metadata, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use gpurig_host::{Context, Error, IoContext, Result, fs};

use super::git;
use crate::provenance::code_hash;
use crate::workdir::WorkDir;

const DEEPEST_FOLDER: usize = 40;
/// Just after 1980, before which a zip file has no dates.
const EARLY: Duration = Duration::from_secs(11 * 365 * 86_400);
/// Code in these is not what a package ships.
const SIDE_FOLDERS: [&str; 7] = ["benchmark", "benchmarks", "docs", "example", "examples", "test", "tests"];
/// A folder with one of these is an environment, a cache or an earlier build.
const FOREIGN_MARKS: [&str; 4] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt"];

#[derive(Debug)]
enum Origin {
    Folder(PathBuf),
    Sdist(PathBuf),
}

#[derive(Debug)]
pub(crate) struct Tree {
    origin: Origin,
    /// The folder that is made anew.
    holder: PathBuf,
    top: PathBuf,
    root: PathBuf,
    /// The build's own folders, which may lie inside the user's.
    ours: Vec<PathBuf>,
    /// That of each copy so far, for a folder.
    digests: Mutex<Vec<Option<String>>>,
}

impl Tree {
    pub(super) fn of_folder(
        dir: &Path,
        subdirectory: &Path,
        work: &WorkDir,
        context: &Context,
    ) -> Result<Self> {
        let (holder, mut ours) = (work.source.clone(), work.private_dirs(context)?);
        ours.extend(holder.parent().map(Path::to_owned));
        let root = holder.join(subdirectory).components().collect();
        let tree = Self {
            origin: Origin::Folder(dir.into()),
            top: holder.clone(),
            root,
            holder,
            ours,
            digests: Mutex::default(),
        };
        tree.renew(context)?;
        match tree.root.is_dir() {
            true => Ok(tree),
            false => Err(Error::input(
                format!("the source has no folder {}", subdirectory.display()),
                "correct `subdirectory=`",
            )),
        }
    }

    pub(super) fn of_sdist(sdist: &Path, work: &WorkDir, context: &Context) -> Result<Self> {
        let top = gpurig_python::unpack(sdist, &work.source, context.cancel)?;
        Ok(Self {
            origin: Origin::Sdist(sdist.into()),
            holder: work.source.clone(),
            root: top.clone(),
            top,
            ours: Vec::new(),
            digests: Mutex::default(),
        })
    }

    /// The project's folder.
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of all that was copied, which holds more than the project in a repository of several.
    pub(crate) fn top(&self) -> &Path {
        &self.top
    }

    /// What this is a copy of.
    pub(crate) fn origin(&self) -> &Path {
        let (Origin::Folder(path) | Origin::Sdist(path)) = &self.origin;
        path
    }

    /// The project's file `name`, as its user would find it.
    pub(crate) fn shown(&self, name: &str) -> PathBuf {
        match &self.origin {
            Origin::Folder(dir) if !self.ours.iter().any(|ours| dir.starts_with(ours.join("clone"))) => {
                dir.join(self.root.strip_prefix(&self.top).unwrap_or("".as_ref())).join(name)
            }
            _ => name.into(),
        }
    }

    /// Makes the copy again, at the same place.
    pub(crate) fn renew(&self, context: &Context) -> Result<()> {
        if self.holder.exists() {
            std::fs::remove_dir_all(&self.holder).cannot("remove", &self.holder)?;
        }
        match &self.origin {
            Origin::Sdist(sdist) => gpurig_python::unpack(sdist, &self.holder, context.cancel).map(drop),
            Origin::Folder(dir) => {
                copy_tree(dir, &self.holder, &self.ours, context)?;
                self.digests.lock().iter_mut().for_each(|digests| digests.push(self.hash_files()));
                // Few builds need the history, and one that does will say so.
                if dir.join(".git").exists() && git::share_history(dir, &self.holder, context).is_err() {
                    let _ = std::fs::remove_dir_all(self.holder.join(".git"));
                }
                Ok(())
            }
        }
    }

    /// A hash of the files of a folder, which unlike a release can change without its version. It is of the last copy.
    pub(crate) fn digest(&self) -> Option<String> {
        self.digests.lock().ok()?.last()?.clone()
    }

    /// Whether the folder changed between two copies.
    pub(crate) fn was_edited(&self) -> bool {
        self.digests.lock().is_ok_and(|digests| digests.windows(2).any(|pair| pair[0] != pair[1]))
    }

    fn hash_files(&self) -> Option<String> {
        let mut hasher = blake3::Hasher::new();
        for name in files_under(&self.top).iter().filter(|name| !name.ends_with(".whl")) {
            hasher
                .update(name.as_bytes())
                .update(blake3::hash(&std::fs::read(self.top.join(name)).ok()?).as_bytes());
        }
        Some(hasher.finalize().to_string())
    }

    /// The machine code of the binaries in it. Take it before the build.
    pub(crate) fn binaries(&self) -> HashSet<blake3::Hash> {
        files_under(&self.top).iter().filter_map(|name| code_hash(&self.top.join(name))).collect()
    }
}

/// The relative paths of the files under `dir`, sorted, without git's. Links to folders are not followed.
pub(crate) fn files_under(dir: &Path) -> Vec<String> {
    let (mut files, mut folders) = (Vec::new(), vec![dir.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::list(&folder).into_iter().filter(|path| !path.ends_with(".git")) {
            if path.is_file() {
                files.extend(path.strip_prefix(dir).map(crate::unit::text));
            } else if !path.is_symlink() {
                folders.push(path);
            }
        }
    }
    files.sort();
    files
}

pub(crate) fn is_shipped(file: &str) -> bool {
    !file.split('/').any(|part| SIDE_FOLDERS.contains(&part))
}

/// Copies what outward links lead to, so that nothing written in the copy can reach the user's files. It leaves out what
/// earlier builds made, and the folders `ours`.
pub(crate) fn copy_tree(from: &Path, to: &Path, ours: &[PathBuf], context: &Context) -> Result<()> {
    copy_folder(from, to, ours, &mut Vec::new(), context)
}

fn copy_folder(
    from: &Path,
    to: &Path,
    ours: &[PathBuf],
    above: &mut Vec<PathBuf>,
    context: &Context,
) -> Result<()> {
    context.cancel.check()?;
    let real = from.canonicalize().cannot("read", from)?;
    let is_foreign = ours.contains(&real) || FOREIGN_MARKS.iter().any(|mark| from.join(mark).exists());
    // A link that leads back up would never end.
    if !above.is_empty() && (is_foreign || above.iter().any(|outer| outer.starts_with(&real))) {
        return Ok(());
    }
    if above.len() > DEEPEST_FOLDER {
        let message = format!("{} is more than {DEEPEST_FOLDER} folders deep", from.display());
        return Err(Error::input(message, "check that this is the project's folder"));
    }
    fs::create_dir(to)?;
    above.push(real);
    for entry in std::fs::read_dir(from).cannot("read", from)? {
        let path = entry.cannot("read", from)?.path();
        let copy = to.join(path.file_name().unwrap_or_default());
        match path.metadata() {
            _ if is_leftover(&path, above.len()) => {}
            Ok(file) if file.is_file() => match inner_link(&path, above) {
                // git would take a copy for a change, and a version that is made from git would say so.
                Some(target) => std::os::unix::fs::symlink(target, &copy).cannot("write", &copy)?,
                None => copy_file(&path, &file, &copy).cannot("copy", &path)?,
            },
            Ok(folder) if folder.is_dir() => copy_folder(&path, &copy, ours, above, context)?,
            _ => {}
        }
    }
    above.pop();
    Ok(())
}

/// Where `path` leads, if it is a link that leads to the same file within the copy. `above` are its real folders.
fn inner_link(path: &Path, above: &[PathBuf]) -> Option<PathBuf> {
    let target = std::fs::read_link(path).ok().filter(|target| target.is_relative())?;
    let ups = target.components().take_while(|part| *part == Component::ParentDir).count();
    let is_direct = target.components().skip(ups).all(|part| part != Component::ParentDir);
    let is_in_place = above.windows(2).all(|pair| pair[1].parent() == Some(&pair[0]));
    (is_direct && is_in_place && ups < above.len()).then_some(target)
}

/// make goes by the times. What an earlier build compiled is made older than any source, since its flags are unknown.
fn copy_file(from: &Path, file: &Metadata, to: &Path) -> std::io::Result<()> {
    std::fs::copy(from, to)?;
    std::fs::set_permissions(to, Permissions::from_mode(file.permissions().mode() & 0o777 | 0o600))?;
    let is_compiled =
        from.extension().is_some_and(|ending| ["o", "a", "so"].iter().any(|own| ending == *own));
    File::options().write(true).open(to)?.set_modified(if is_compiled {
        UNIX_EPOCH + EARLY
    } else {
        file.modified()?
    })
}

/// `build` itself may hold a project's scripts, so only what setuptools puts there is left out.
fn is_leftover(path: &Path, depth: usize) -> bool {
    let name = fs::name(path);
    let is_of_setuptools =
        || name == "lib" || ["lib.", "temp.", "bdist."].iter().any(|start| name.starts_with(start));
    [".git", "__pycache__"].contains(&name.as_str())
        || depth == 1 && name == "dist"
        || depth == 2 && path.with_file_name("").ends_with("build") && path.is_dir() && is_of_setuptools()
}

#[cfg(test)]
mod tests {
    use gpurig_host::{CancelToken, Environment};

    use super::*;

    #[test]
    fn a_copy_keeps_times_and_inner_links_and_cannot_reach_the_original() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        ["outside", "from/a.cpp", "from/obj/a.o"].iter().for_each(|name| fs::write(&path(name), "").unwrap());
        let links = [
            ("../a.cpp".into(), "inner"),
            ("../../outside".into(), "outer"),
            (path("from/a.cpp"), "absolute"),
        ];
        for (target, name) in &links {
            std::os::unix::fs::symlink(target, path("from/obj").join(name)).unwrap();
        }
        let (env, cancel) = (Environment::empty("/"), CancelToken::default());
        copy_tree(&path("from"), &path("to"), &[], &Context::new(&env, &cancel, &drop)).unwrap();
        assert_eq!(links.map(|(_, name)| path("to/obj").join(name).is_symlink()), [true, false, false]);
        let time = |name| path(name).metadata().unwrap().modified().unwrap();
        assert!(time("to/a.cpp") == time("from/a.cpp") && time("to/obj/a.o") < time("to/a.cpp"));
    }
}
