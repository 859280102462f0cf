//! The preprocessor's search for each header that a compile mentions, replayed on the files as they are now.
//!
//! The depfile names every header that was included. So where a search ends at a file that was not read, or at none,
//! its directive is in a dead branch, and what lies there cannot matter. Nor can what lies behind the first match.
//! Two installations of one compiler thus agree, whatever else is installed beside it.
//!
//! A live directive that now leads to a new file no longer ends at one that was read, which changes the outcome.
//! `__has_include` also minds files that are never read, and `#include_next` those behind the first.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::compiler::Identity;
use super::inputs::{ChangeTime, Scan, Snapshot, Stat};
use crate::base::unit::text;

/// For each header's name, a hash of where its searches end. A name that cannot matter is left out.
pub(super) type Lookups = BTreeMap<String, blake3::Hash>;

/// A header's name in a file.
pub(super) struct Mention {
    pub(super) name: String,
    /// Whether it is first looked for beside that file.
    pub(super) is_quoted: bool,
    is_query: bool,
    search: Search,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Search {
    Include,
    /// `__has_include`
    Query,
    /// Either, from a folder further down the list.
    Next,
}

impl Mention {
    /// `text` runs from the directive or the operator to the end of the name. `None` if it spells no name.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (word, name) = text.split_once(['<', '"'])?;
        let is_query = !word.starts_with('#');
        let search = match word.to_lowercase().contains("_next") {
            true => Search::Next,
            false if is_query => Search::Query,
            false => Search::Include,
        };
        Some(Self { name: name[..name.len() - 1].into(), is_quoted: name.ends_with('"'), is_query, search })
    }
}

/// Also returns the file that changed last among those that a search met.
pub(super) fn replay(
    snapshot: &mut Snapshot,
    files: &[PathBuf],
    scans: &[Rc<Scan>],
    identity: &Identity,
    dir: &Path,
) -> (Lookups, Option<(ChangeTime, PathBuf)>) {
    let search_dirs: Vec<_> = identity.search_dirs.iter().map(|dir| text(dir)).collect();
    let (paths, working_dir) = (Vec::from_iter(files.iter().map(|file| text(file))), text(dir));
    let own_dirs: Vec<_> = files.iter().map(|file| text(file.parent().unwrap_or(dir))).collect();
    let mentions = || scans.iter().flat_map(|scan| &scan.mentions);
    let found_as = names_of(&paths, &search_dirs);
    let forced = identity.forced_includes.iter().map(String::as_str).filter(|name| !name.starts_with('/'));
    let any_name = || found_as.iter().copied().chain(mentions().map(|mention| mention.name.as_str()));

    // Each name with the number of the file beside which its search begins, if it does.
    let mut searches: BTreeSet<(&str, Search, Option<usize>)> = BTreeSet::new();
    searches.extend(found_as.iter().map(|&name| (name, Search::Include, None)));
    searches.extend(forced.map(|name| (name, Search::Include, Some(files.len()))));
    for (file, scan) in scans.iter().enumerate() {
        let own = scan.mentions.iter();
        searches.extend(own.clone().map(|it| (it.name.as_str(), it.search, it.is_quoted.then_some(file))));
        // It may stand in a macro, and then begins beside whichever file uses that.
        for query in own.filter(|it| it.is_quoted && it.is_query) {
            searches.extend((0..files.len()).map(|user| (query.name.as_str(), query.search, Some(user))));
        }
        if scan.has_computed_include {
            searches.extend(found_as.iter().map(|&name| (name, Search::Include, Some(file))));
        }
    }
    if scans.iter().any(|scan| scan.has_computed_next) {
        searches.extend(any_name().map(|name| (name, Search::Next, None)));
    }

    let mut replay = Replay {
        snapshot,
        by_inode: HashMap::new(),
        by_contents: scans.iter().map(|scan| scan.hash).collect(),
        sizes: scans.iter().map(|scan| scan.stat.size).collect(),
        newest: None,
    };
    for (path, scan) in paths.iter().zip(scans) {
        replay.by_inode.entry(scan.stat.file).or_default().push((path, scan.hash));
    }
    let mut outcomes: BTreeMap<&str, String> = BTreeMap::new();
    // The searches for one name follow each other, and most end in the same listed folder.
    let mut last_listed = (None, Vec::new());
    for (name, search, beside) in searches {
        let first = beside.map(|file| (0, own_dirs.get(file).unwrap_or(&working_dir)));
        let listed = || (1..).zip(&search_dirs);
        let is_near = first.is_some_and(|(_, dir)| replay.snapshot.stat(&place(dir, name)).is_some());
        let mut ends = if is_near {
            replay.ends(name, search, first.into_iter().chain(listed()))
        } else {
            if last_listed.0 != Some((name, search)) {
                last_listed = (Some((name, search)), replay.ends(name, search, listed()));
            }
            last_listed.1.clone()
        };
        // Names in angle brackets skip those, and so may be ones that a macro spells.
        if beside.is_none() && identity.quote_dirs > 0 {
            ends.extend(replay.ends(name, search, listed().skip(identity.quote_dirs)));
        }
        if !ends.is_empty() {
            let _ = writeln!(outcomes.entry(name).or_default(), "{} {beside:?} {ends:?}", search as u8);
        }
    }
    let lookups = outcomes.into_iter().map(|(name, outcome)| (name.into(), blake3::hash(outcome.as_bytes())));
    (lookups.collect(), replay.newest)
}

/// The names by which the search folders lead to `paths`. A macro can spell one that appears nowhere whole.
pub(super) fn names_of<'p>(paths: &'p [String], search_dirs: &[String]) -> BTreeSet<&'p str> {
    let under = |path: &'p String, dir: &String| {
        Some(path.strip_prefix(dir.as_str())?.strip_prefix('/')?.trim_start_matches('/'))
    };
    paths.iter().flat_map(|path| search_dirs.iter().filter_map(move |dir| under(path, dir))).collect()
}

/// Where the preprocessor looks for `name` in `dir`.
pub(super) fn place(dir: &str, name: &str) -> String {
    if name.starts_with('/') { name.into() } else { [dir, "/", name].concat() }
}

struct Replay<'a> {
    snapshot: &'a mut Snapshot,
    /// These three are of the files that were read.
    by_inode: HashMap<(u64, u64), Vec<(&'a str, blake3::Hash)>>,
    by_contents: HashSet<blake3::Hash>,
    sizes: HashSet<u64>,
    newest: Option<(ChangeTime, PathBuf)>,
}

impl Replay<'_> {
    /// The matches that matter among the numbered `dirs`, each with what was read of it.
    fn ends<'d>(
        &mut self,
        name: &str,
        search: Search,
        dirs: impl Iterator<Item = (usize, &'d String)>,
    ) -> Vec<(usize, Option<String>)> {
        let mut ends = Vec::new();
        for (number, dir) in dirs {
            let path = place(dir, name);
            let Some(stat) = self.snapshot.stat(&path) else { continue };
            let read = self.what_was_read(&path, stat);
            if read.is_some() || search != Search::Include {
                ends.push((number, read));
            }
            if self.newest.as_ref().is_none_or(|(time, _)| stat.changed > *time) {
                self.newest = Some((stat.changed, path.into()));
            }
            if search != Search::Next {
                break;
            }
        }
        ends
    }

    /// A symbolic link counts, since the depfile may name only its target. So does a copy, which GCC takes for the same
    /// file under `#pragma once`, and does not list. But a copy or a hard link has other neighbours, so it is told apart.
    fn what_was_read(&mut self, path: &str, stat: Stat) -> Option<String> {
        for &(listed, hash) in self.by_inode.get(&stat.file).into_iter().flatten() {
            if listed == path || self.snapshot.is_one_place(listed, path) {
                return Some(hash.to_string());
            }
        }
        let scan = self.sizes.contains(&stat.size).then(|| self.snapshot.scan(path.as_ref()).ok())??;
        self.by_contents.contains(&scan.hash).then(|| format!("a copy of {}", scan.hash))
    }
}
