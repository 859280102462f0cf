//! Unpacking a `.tar.gz` without writing, or pointing, outside its folder.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use gpurig_host::{ByteSize, CancelToken, Error, IoContext, Result, fs};
use tar::EntryType;

const SIZE_LIMIT: ByteSize = ByteSize::mib(4096);
const MEMBER_LIMIT: usize = 200_000;

/// Unpacks `archive` into the new folder `into`, and returns the project's root: the archive's one top folder,
/// or else `into`.
///
/// A member that leads outside, a device file, more than 200,000 members or more than 4 GiB is an error.
pub fn unpack(archive: &Path, into: &Path, cancel: &CancelToken) -> Result<PathBuf> {
    let refuse = |why: String| {
        Error::input(format!("cannot unpack {}: {why}", archive.display()), "get a fresh copy of the .tar.gz")
    };
    let failed = |cause: io::Error| {
        // The tar crate wraps the cause, which for a full disk is no fault of the archive.
        let detail = std::error::Error::source(&cause).map_or_else(String::new, |inner| format!(": {inner}"));
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Err::<(), _>(cause).cannot("write in", into).unwrap_err()
            }
            _ => refuse(format!("{cause}{detail}")),
        }
    };
    let file = File::open(archive).cannot("read", archive)?;
    let mut tar = tar::Archive::new(MultiGzDecoder::new(BufReader::with_capacity(1 << 16, file)));
    tar.set_preserve_mtime(false);
    fs::create_dir(into)?;

    let (mut size, mut links) = (ByteSize(0), Vec::new());
    for (count, member) in tar.entries().map_err(failed)?.enumerate() {
        cancel.check()?;
        let mut member = member.map_err(failed)?;
        let path = member.path().map_err(failed)?.into_owned();
        size = size + ByteSize(member.size());
        if size > SIZE_LIMIT || count >= MEMBER_LIMIT {
            return Err(refuse(format!("it is past the limit of {SIZE_LIMIT} or {MEMBER_LIMIT} files")));
        }
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(refuse(format!("{} leads outside its folder", path.display())));
        }
        match member.header().entry_type() {
            EntryType::Regular | EntryType::Link => {}
            EntryType::Symlink => links.push(path),
            // Folders are made as files need them, so that a read-only one cannot block its own contents.
            EntryType::Directory | EntryType::XGlobalHeader => continue,
            _ => return Err(refuse(format!("{} is not a file, a folder or a link", path.display()))),
        }
        // This checks the real parent of each file and the target of each hard link.
        member.unpack_in(into).map_err(failed)?;
    }
    // The checksum comes after the last member.
    io::copy(&mut io::Read::take(tar.into_inner(), SIZE_LIMIT.0), &mut io::sink()).map_err(failed)?;

    // The build writes in this tree too, and must not be led out of it.
    let inside = into.canonicalize().cannot("read", into)?;
    for link in links {
        match into.join(&link).canonicalize() {
            Ok(target) if target.starts_with(&inside) => {}
            Ok(_) => return Err(refuse(format!("{} leads outside its folder", link.display()))),
            Err(_) => drop(std::fs::remove_file(into.join(link))),
        }
    }
    Ok(match &fs::list(into)[..] {
        [top] if top.is_dir() => top.clone(),
        _ => into.to_owned(),
    })
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) enum Member<'a> {
        File(&'a str, &'a str),
        Symlink(&'a str, &'a str),
        HardLink(&'a str, &'a str),
    }

    pub(crate) fn archive(members: &[Member]) -> Vec<u8> {
        let mut tar =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for member in members {
            let (kind, name, contents, target) = match *member {
                Member::File(name, contents) => (EntryType::Regular, name, contents, ""),
                Member::Symlink(name, target) => (EntryType::Symlink, name, "", target),
                Member::HardLink(name, target) => (EntryType::Link, name, "", target),
            };
            // The setters refuse the names that these tests are about.
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(contents.len() as u64);
            header.set_cksum();
            tar.append(&header, contents.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    fn unpack_bytes(dir: &Path, bytes: &[u8]) -> Result<PathBuf> {
        fs::write(&dir.join("a.tar.gz"), bytes).unwrap();
        unpack(&dir.join("a.tar.gz"), &tempfile::tempdir_in(dir).unwrap().keep(), &CancelToken::default())
    }

    #[test]
    fn an_ordinary_archive_gives_its_top_folder() {
        let dir = tempfile::tempdir().unwrap();
        let members = [Member::File("./p-1/src/a.h", "text"), Member::Symlink("p-1/include", "src")];
        let root = unpack_bytes(dir.path(), &archive(&members)).unwrap();
        assert_eq!(fs::name(&root), "p-1");
        assert_eq!(std::fs::read_to_string(root.join("include/a.h")).unwrap(), "text");
    }

    #[test]
    fn nothing_outside_is_written_or_linked() {
        let dir = tempfile::tempdir().unwrap();
        let outside = dir.path().join("outside");
        fs::write(&outside, "untouched").unwrap();
        let absolute = outside.to_str().unwrap();
        let escapes: [&[Member]; 6] = [
            &[Member::File("../outside", "x")],
            &[Member::File(absolute, "x")],
            &[Member::Symlink("up", ".."), Member::File("up/outside", "x")],
            &[Member::Symlink("here", "."), Member::Symlink("up", "here/..")],
            &[Member::Symlink("setup.py", absolute)],
            &[Member::HardLink("setup.py", "../outside")],
        ];
        for members in escapes {
            assert!(unpack_bytes(dir.path(), &archive(members)).is_err());
            assert_eq!(std::fs::read_to_string(&outside).unwrap(), "untouched");
        }
    }

    #[test]
    fn every_truncation_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let whole = archive(&[Member::File("p/a", "one"), Member::File("p/b", "two")]);
        for length in 0..whole.len() {
            assert!(unpack_bytes(dir.path(), &whole[..length]).is_err(), "{length} of {}", whole.len());
        }
    }

    #[test]
    fn fuzz_archives() {
        let mut plain = Vec::new();
        let sample = archive(&[
            Member::File("p/a", "one"),
            Member::Symlink("p/b", "a"),
            Member::HardLink("p/c", "p/a"),
        ]);
        io::copy(&mut MultiGzDecoder::new(&sample[..]), &mut plain).unwrap();
        gpurig_fuzz::bytes(&[plain], |plain| {
            let mut packed = Vec::new();
            io::copy(&mut flate2::bufread::GzEncoder::new(plain, flate2::Compression::none()), &mut packed)
                .unwrap();
            unpack_bytes(tempfile::tempdir().unwrap().path(), &packed).is_ok()
        });
    }
}
