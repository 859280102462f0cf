//! Cache exports: a `.tar.gz` whose first member states the format's version, and whose others are the store's files.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use gpurig_host::output::Kind;
use gpurig_host::{ByteSize, CancelToken, Context, Environment, Error, IoContext, Result, fs};
use regex::Regex;
use serde::Serialize;

use super::entries::{COSTS, Entries, FILES, OBJECTS, unseal};
use super::store::FolderStore;
use super::upkeep::is_object;

const HEADING: &str = "gpurig-cache-export.json";
const FORMAT: u64 = 1;
const LARGEST_MEMBER: ByteSize = ByteSize::mib(2048);
const EXPORT: Kind = Kind { name: "a cache export", recognises: begins_with_heading };

/// Nothing else is ever written, so no member can reach a tool in the cache or a file outside it.
static MEMBER_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let key = "[0-9a-f]{64}";
    let names =
        format!(r"^({OBJECTS}/{key}/({key}\.(o|inputs)|last\.record)|{COSTS}/{key}|{FILES}/{key}\.{key})$");
    Regex::new(&names).expect("the pattern is valid")
});

/// What an export, an import or a push moved.
#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Transferred {
    /// The objects that were written.
    pub objects: usize,
    /// Their size before compression.
    pub bytes: ByteSize,
    /// The objects that an import or a push found in place already.
    pub already_there: usize,
}

impl Transferred {
    fn add(&mut self, path: &Path, length: usize) {
        if is_object(path) {
            (self.objects, self.bytes) = (self.objects + 1, self.bytes + ByteSize(length as u64));
        }
    }
}

fn begins_with_heading(file: &Path) -> bool {
    let first_name = || {
        let mut archive = tar::Archive::new(GzDecoder::new(BufReader::new(File::open(file).ok()?)));
        Some(archive.entries().ok()?.raw(true).next()?.ok()?.path_bytes().into_owned())
    };
    first_name().is_some_and(|name| name == HEADING.as_bytes())
}

/// Writes every intact object of the cache to `file`. Builds may run meanwhile.
///
/// It replaces an earlier export, and no other file.
pub fn export(file: &Path, env: &Environment, cancel: &CancelToken) -> Result<Transferred> {
    let (cache, file) = (Context::new(env, cancel, &drop).cache_dir()?, env.absolute(file));
    EXPORT.check(&file)?;
    let mut paths: Vec<PathBuf> =
        fs::list(&cache.join(OBJECTS)).iter().flat_map(|dir| fs::list(dir)).collect();
    paths.extend([COSTS, FILES].iter().flat_map(|part| fs::list(&cache.join(part))));
    EXPORT.publish(&file, |output| {
        let mut archive = tar::Builder::new(GzEncoder::new(output, Compression::fast()));
        let mut append = |name: &Path, bytes: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes).cannot("write", &file)
        };
        append(HEADING.as_ref(), serde_json::json!({"schema_version": FORMAT}).to_string().as_bytes())?;
        let mut moved = Transferred::default();
        for path in &paths {
            cancel.check()?;
            let name = path.strip_prefix(&cache).unwrap_or(path);
            let bytes = std::fs::read(path).unwrap_or_default();
            if let Some(contents) = unseal(&bytes).filter(|_| MEMBER_NAME.is_match(&name.to_string_lossy())) {
                moved.add(path, contents.len());
                append(name, &bytes)?;
            }
        }
        archive.into_inner().and_then(GzEncoder::finish).cannot("write", &file)?;
        Ok(moved)
    })
}

/// Adds the objects of an export to the cache. They will be linked into wheels, so import only what you trust.
///
/// Each member is checked against its hash, and may have 2 GiB. After an error, those before it stay.
pub fn import(file: &Path, env: &Environment, cancel: &CancelToken) -> Result<Transferred> {
    let (cache, file) = (Context::new(env, cancel, &drop).cache_dir()?, env.absolute(file));
    let refuse = |why: &dyn std::fmt::Display| {
        let message = format!("cannot import {}: {why}", file.display());
        Error::input(message, "name a whole file that `ext-builder cache export` wrote")
    };
    let unreadable = |cause: io::Error| refuse(&cause);
    let mut archive =
        tar::Archive::new(GzDecoder::new(BufReader::new(File::open(&file).map_err(unreadable)?)));
    let (entries, mut moved, mut has_heading) =
        (Entries::new(FolderStore(cache)), Transferred::default(), false);
    for member in archive.entries().map_err(unreadable)? {
        cancel.check()?;
        let mut member = member.map_err(unreadable)?;
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        let belongs = if has_heading { MEMBER_NAME.is_match(&name) } else { name == HEADING };
        if !belongs {
            return Err(refuse(&format_args!("{name:?} does not belong in an export")));
        }
        if member.size() > LARGEST_MEMBER.0 {
            return Err(refuse(&format_args!("{name} is larger than the limit of {LARGEST_MEMBER}")));
        }
        let mut bytes = Vec::new();
        member.read_to_end(&mut bytes).map_err(unreadable)?;
        if !std::mem::replace(&mut has_heading, true) {
            let heading: serde_json::Value =
                serde_json::from_slice(&bytes).map_err(|cause| refuse(&cause))?;
            let version = &heading["schema_version"];
            if version.as_u64().is_none_or(|version| version > FORMAT) {
                return Err(
                    refuse(&format_args!("its format is {version}")).with_fix("use a newer ext-builder")
                );
            }
            continue;
        }
        let contents = unseal(&bytes).ok_or_else(|| refuse(&format_args!("{name} is damaged")))?;
        if entries.get(&name).is_some() {
            moved.already_there += usize::from(is_object(name.as_ref()));
        } else {
            entries.put(&name, contents)?;
            moved.add(name.as_ref(), contents.len());
        }
    }
    // The checksum comes after the last member.
    io::copy(&mut archive.into_inner().take(LARGEST_MEMBER.0), &mut io::sink()).map_err(unreadable)?;
    if has_heading { Ok(moved) } else { Err(refuse(&"it is empty")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_cache(dir: &Path) -> Environment {
        Environment::empty("/").set("GPURIG_CACHE_DIR", dir).clone()
    }

    #[test]
    fn an_export_arrives_whole_and_every_truncation_is_an_error() {
        let (dir, cancel) = (tempfile::tempdir().unwrap(), CancelToken::default());
        let [from, to, file] = ["from", "to", "export"].map(|name| dir.path().join(name));
        let name = format!("{OBJECTS}/{0}/{0}.o", "a".repeat(64));
        Entries::new(FolderStore(from.clone())).put(&name, b"object").unwrap();
        fs::write(&from.join(name.replace("a.o", "b.o")), "damaged").unwrap();
        assert_eq!(export(&file, &in_cache(&from), &cancel).unwrap().objects, 1);
        assert_eq!(import(&file, &in_cache(&to), &cancel).unwrap().objects, 1);
        assert_eq!(Entries::new(FolderStore(to.clone())).get(&name).unwrap(), b"object");
        assert_eq!(import(&file, &in_cache(&to), &cancel).unwrap().already_there, 1);

        let whole = std::fs::read(&file).unwrap();
        for length in 0..whole.len() {
            fs::write(&file, &whole[..length]).unwrap();
            assert!(import(&file, &in_cache(&to), &cancel).is_err(), "{length} of {}", whole.len());
        }
    }

    #[test]
    fn a_foreign_member_or_a_newer_format_is_refused() {
        let (dir, cancel) = (tempfile::tempdir().unwrap(), CancelToken::default());
        for (format, cause) in [(1, "does not belong"), (2, "its format is 2")] {
            let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
            for (name, text) in
                [(HEADING, format!("{{\"schema_version\": {format}}}")), ("uv-v1/bin/uv", "x".into())]
            {
                let mut header = tar::Header::new_gnu();
                header.set_size(text.len() as u64);
                archive.append_data(&mut header, name, text.as_bytes()).unwrap();
            }
            let file = dir.path().join("export");
            fs::write(&file, archive.into_inner().unwrap().finish().unwrap()).unwrap();
            let error = import(&file, &in_cache(&dir.path().join("cache")), &cancel).unwrap_err();
            assert!(error.to_string().contains(cause) && !dir.path().join("cache").exists(), "{error}");
        }
    }

    #[test]
    fn fuzz_exports() {
        let (dir, cancel) = (tempfile::tempdir().unwrap(), CancelToken::default());
        let [from, to, file] = ["from", "to", "export"].map(|name| dir.path().join(name));
        let name = format!("{OBJECTS}/{0}/{0}.o", "a".repeat(64));
        Entries::new(FolderStore(from.clone())).put(&name, b"object").unwrap();
        export(&file, &in_cache(&from), &cancel).unwrap();
        let mut plain = Vec::new();
        GzDecoder::new(&std::fs::read(&file).unwrap()[..]).read_to_end(&mut plain).unwrap();
        gpurig_fuzz::bytes(&[plain], move |plain| {
            let mut packed = flate2::bufread::GzEncoder::new(plain, Compression::none());
            io::copy(&mut packed, &mut File::create(&file).unwrap()).unwrap();
            import(&file, &in_cache(&to), &cancel).is_ok()
        });
    }
}
