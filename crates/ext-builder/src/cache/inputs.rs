//! The fingerprint of what a compile reads.
//!
//! The contents of the files in the depfile are not enough: a new header can shadow one of them, and
//! `__has_include` can start to succeed. So the fingerprint also covers the [lookups](super::lookups) of every header
//! that those files mention.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use gpurig_host::IoContext;
use regex::bytes::Regex;

use super::compiler::Identity;
use super::key::{KeyHasher, Uncacheable};
use super::lookups::{self, Lookups, Mention};
use super::queries::{QUERY_NAME, has_computed_query};

/// Matches more than the preprocessor would, comments and dead branches included, which can only cause a miss.
static HEADER_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let directive = r"#[ \t]*(?:include|include_next|import|embed)[ \t]*";
    let query = format!(r"{QUERY_NAME}[ \t]*\([ \t]*");
    let in_macro = r#"#[ \t]*define[ \t]+\w+[ \t]+(?:<[\w./+-]+>|"[\w./+-]+\.\w+")"#;
    let computed = r"#[ \t]*include[ \t]+\w";
    pattern(&format!(r#"(?:{directive}|{query})(?:<[^>\n]+>|"[^"\n]+")|{in_macro}|{computed}"#))
});
static COMPUTED_NEXT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"#[ \t]*include_next[ \t]*[^<" \t]"#));
/// The clock, and the files that only the assembler reads.
static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"\b__(?:DATE|TIME|TIMESTAMP)__\b|(?i:\.incbin)\b|(?:["; \t(]|\\[nt])\.include\b[ \t]*\\?""#)
});

static TARGET_LIST: LazyLock<Regex> = LazyLock::new(|| pattern(TARGET_LIST_MACRO));

/// The only way for one target's code to depend on which others are built.
pub(crate) const TARGET_LIST_MACRO: &str = "__CUDA_ARCH_LIST__";

pub(super) fn pattern(text: &str) -> Regex {
    regex::bytes::RegexBuilder::new(text).unicode(false).build().expect("the patterns above are valid")
}

/// A status-change time, which unlike a modification time cannot be set back.
pub(crate) type ChangeTime = (i64, i64);

#[derive(Clone, Copy)]
pub(super) struct Stat {
    pub(super) file: (u64, u64),
    pub(super) size: u64,
    pub(super) changed: ChangeTime,
}

impl Stat {
    fn of(path: &Path) -> Option<Self> {
        let stat = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
        let mut changed = (stat.ctime(), stat.ctime_nsec());
        // uv links a header into each environment, which touches it in all others. One put here touches the folder.
        if let Some(folder) = path.parent().filter(|_| stat.nlink() > 1 && !path.is_symlink()) {
            let placed = folder.metadata().map_or(changed, |folder| (folder.ctime(), folder.ctime_nsec()));
            changed = changed.min(placed.max((stat.mtime(), stat.mtime_nsec())));
        }
        Some(Self { file: (stat.dev(), stat.ino()), size: stat.len(), changed })
    }
}

pub(crate) fn change_time(path: &Path) -> Option<ChangeTime> {
    Stat::of(path).map(|stat| stat.changed)
}

/// What one file holds.
pub(super) struct Scan {
    pub(super) stat: Stat,
    pub(super) hash: blake3::Hash,
    pub(super) mentions: Vec<Mention>,
    /// Whether a macro spells the name of an `#include`, and of an `#include_next`.
    pub(super) has_computed_include: bool,
    pub(super) has_computed_next: bool,
    names_target_list: bool,
    volatile: Option<String>,
}

pub(super) struct Fingerprint {
    pub(super) hash: String,
    /// The file that changed last among all that count.
    pub(super) newest: Option<(ChangeTime, PathBuf)>,
    /// The hash of each file that was read.
    pub(super) contents: Vec<blake3::Hash>,
    pub(super) lookups: Lookups,
    /// Why the same files may give another object next time.
    pub(super) volatile: Option<String>,
    /// Whether a file that was read mentions [`TARGET_LIST_MACRO`].
    pub(super) names_target_list: bool,
}

/// A view of the file system that reads each file once. Make a new one to see changes.
#[derive(Default)]
pub(super) struct Snapshot {
    scans: HashMap<PathBuf, Rc<Scan>>,
    stats: HashMap<String, Option<Stat>>,
    real_paths: HashMap<String, Option<PathBuf>>,
}

impl Snapshot {
    /// `files` are the depfile's, the source first; `dir` is where the compiler runs.
    pub(super) fn fingerprint(
        &mut self,
        files: &[PathBuf],
        identity: &Identity,
        dir: &Path,
    ) -> Result<Fingerprint, Uncacheable> {
        let scans = self.scan_all(files)?;
        self.refuse_precompiled(files, &scans, identity)?;
        let (lookups, met) = lookups::replay(self, files, &scans, identity, dir);
        let mut key = KeyHasher::default();
        key.field("lookups");
        scans.iter().for_each(|scan| _ = key.field(scan.hash.as_bytes()));
        lookups.iter().for_each(|(name, outcome)| _ = key.field(name).field(outcome.as_bytes()));
        let read = scans.iter().map(|scan| scan.stat.changed).zip(files).max();
        Ok(Fingerprint {
            hash: key.finish(),
            newest: read.map(|(time, file)| (time, file.clone())).max(met),
            lookups,
            contents: scans.iter().map(|scan| scan.hash).collect(),
            volatile: scans.iter().find_map(|scan| scan.volatile.clone()),
            names_target_list: scans.iter().any(|scan| scan.names_target_list),
        })
    }

    /// Every file that was read or looked for.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.scans.keys().map(PathBuf::as_path).chain(self.stats.keys().map(Path::new))
    }

    /// GCC reads `x.h.gch` in place of the first header, and lists neither.
    fn refuse_precompiled(
        &self,
        files: &[PathBuf],
        scans: &[Rc<Scan>],
        identity: &Identity,
    ) -> Result<(), Uncacheable> {
        let from_source =
            scans.first().into_iter().flat_map(|scan| &scan.mentions).map(|mention| &mention.name);
        let dirs = identity
            .search_dirs
            .iter()
            .map(PathBuf::as_path)
            .chain(files.first().and_then(|source| source.parent()));
        let mut places = from_source
            .chain(&identity.forced_includes)
            .flat_map(|name| dirs.clone().map(move |dir| dir.join(format!("{name}.gch"))));
        places
            .find(|path| path.exists())
            .map_or(Ok(()), |path| Err(Uncacheable(format!("{} is a precompiled header", path.display()))))
    }

    pub(super) fn stat(&mut self, path: &str) -> Option<Stat> {
        if let Some(known) = self.stats.get(path) {
            return *known;
        }
        *self.stats.entry(path.into()).or_insert(Stat::of(path.as_ref()))
    }

    /// Whether both lead to one entry of one folder.
    pub(super) fn is_one_place(&mut self, one: &str, other: &str) -> bool {
        let [one, other] = [one, other].map(|path| {
            self.real_paths.entry(path.into()).or_insert_with(|| Path::new(path).canonicalize().ok()).clone()
        });
        one.is_some() && one == other
    }

    pub(super) fn scan_all(&mut self, files: &[PathBuf]) -> Result<Vec<Rc<Scan>>, Uncacheable> {
        files.iter().map(|file| self.scan(file)).collect()
    }

    pub(super) fn scan(&mut self, path: &Path) -> Result<Rc<Scan>, Uncacheable> {
        if let Some(known) = self.scans.get(path) {
            return Ok(known.clone());
        }
        let bytes = std::fs::read(path).cannot("read", path)?;
        let stat = Stat::of(path).ok_or_else(|| Uncacheable(format!("{} is not a file", path.display())))?;
        let volatile = VOLATILE.find_iter(&bytes).find(|word| !in_comment_line(&bytes, word.start()));
        let volatile = volatile
            .map(|word| String::from_utf8_lossy(word.as_bytes()).trim_matches([' ', '"', '\\']).to_owned())
            .or_else(|| has_computed_query(&bytes).then(|| "__has_include on a macro".into()))
            .map(|what| format!("{} uses {what}", path.display()));
        let mut scan = Scan {
            stat,
            hash: blake3::hash(&bytes),
            mentions: Vec::new(),
            has_computed_include: false,
            has_computed_next: COMPUTED_NEXT.is_match(&bytes),
            names_target_list: TARGET_LIST.is_match(&bytes),
            volatile,
        };
        for found in HEADER_NAME.find_iter(&bytes) {
            match Mention::parse(&String::from_utf8_lossy(found.as_bytes())) {
                Some(mention) => scan.mentions.push(mention),
                None => scan.has_computed_include = true,
            }
        }
        Ok(self.scans.entry(path.to_owned()).or_insert(Rc::new(scan)).clone())
    }
}

fn in_comment_line(text: &[u8], position: usize) -> bool {
    let line = text[..position].rsplit(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_start();
    line.starts_with(b"//")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_made_elsewhere_is_no_change_and_one_made_here_is() {
        let [here, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (header, older) = (here.path().join("a.h"), elsewhere.path().join("older.h"));
        [&older, &header].iter().for_each(|file| std::fs::write(file, "").unwrap());
        let before = change_time(&header);
        std::thread::sleep(std::time::Duration::from_millis(20));
        std::fs::hard_link(&header, elsewhere.path().join("a.h")).unwrap();
        assert_eq!(change_time(&header), before);
        std::fs::remove_file(&header).unwrap();
        std::fs::hard_link(&older, &header).unwrap();
        assert!(change_time(&header) > before);
    }

    #[test]
    fn fuzz_headers() {
        gpurig_fuzz::file(
            "a.h",
            &["#if __has_include(<b.h>)\n#include \"c.h\" // __TIME__\n#endif\n"],
            |path| Snapshot::default().scan(path).is_ok(),
        );
    }
}
