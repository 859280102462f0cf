//! Wheels: reading them, labelling them with how they were built, packing them, and proving that they work.

mod name;
mod pack;
pub(crate) mod provenance;
mod rpath;
pub(crate) mod verify;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use gpurig_host::{Error, ErrorKind, IoContext, Result, fs};
pub(crate) use name::Name;
pub(crate) use pack::{Content, pack};
pub(crate) use rpath::check_rpath;
use serde::{Deserialize, Serialize};
use toolchain_probe::Arch;
use zip::result::ZipResult;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::base::package::Package;
use crate::cache::{KeyHasher, Variables};

/// Stands for a folder whose build may have read more than its files.
pub(crate) const UNKNOWN_SOURCE: &str = "folder";
const LABEL: &str = "gpurig.json";
const LARGEST_METADATA: u64 = 16 << 20;

/// What a wheel records of its own build. It holds no path, since wheels are passed around.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Label {
    pub(crate) schema_version: u32,
    pub(crate) selection: Option<String>,
    pub(crate) archs: Vec<Arch>,
    /// Whether its machine code was assembled from the oldest target's PTX.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) ptx_once: bool,
    pub(crate) torch: Option<String>,
    pub(crate) cuda: Option<String>,
    pub(crate) hip: Option<String>,
    /// The release, or the hash of a folder's files, or [`UNKNOWN_SOURCE`].
    pub(crate) source: Option<String>,
    /// Those that its build read.
    pub(crate) variables: Option<Variables>,
}

/// The package's name and version in a wheel's file name.
pub(crate) fn release(file_name: &str) -> Option<(String, String)> {
    let mut parts = file_name.split('-');
    Some((gpurig_python::package_name(parts.next()?), parts.next()?.into()))
}

/// A wheel that gpurig did not build has the default label.
pub(crate) fn label(wheel: &Path) -> Result<Label> {
    let unreadable =
        |cause| Error::new(ErrorKind::Verification, format!("its {LABEL} cannot be read: {cause}"));
    metadata_file(wheel, LABEL)?
        .map_or(Ok(Label::default()), |json| serde_json::from_str(&json).map_err(unreadable))
}

/// What its metadata requires.
pub(crate) fn requirements(wheel: &Path) -> Result<Vec<String>> {
    let metadata = metadata_file(wheel, "METADATA")?.unwrap_or_default();
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    Ok(headers.filter_map(|line| Some(line.strip_prefix("Requires-Dist:")?.trim().into())).collect())
}

/// A hash of what installing `wheel` gives, whenever and wherever it was made.
pub fn contents_digest(wheel: &Path) -> Result<String> {
    let read = || -> ZipResult<_> {
        let (mut archive, mut members) = (ZipArchive::new(File::open(wheel)?)?, BTreeMap::new());
        for index in 0..archive.len() {
            let mut member = archive.by_index(index)?;
            let (name, is_program) =
                (member.name()?.into_owned(), member.unix_mode().unwrap_or(0) & 0o100 != 0);
            if in_metadata(&name).is_none_or(|(_, file)| ![LABEL, "RECORD"].contains(&file)) {
                members
                    .insert(name, (blake3::Hasher::new().update_reader(&mut member)?.finalize(), is_program));
            }
        }
        Ok(members)
    };
    let mut key = KeyHasher::default();
    for (name, (hash, is_program)) in read().map_err(Into::into).cannot("read", wheel)? {
        key.field(name).field(hash.as_bytes()).field([u8::from(is_program)]);
    }
    Ok(key.finish())
}

fn metadata_file(wheel: &Path, wanted: &str) -> Result<Option<String>> {
    let read = || -> ZipResult<_> {
        let mut archive = ZipArchive::new(File::open(wheel)?)?;
        let name = archive
            .file_names()
            .flatten()
            .find(|name| in_metadata(name).is_some_and(|(_, file)| file == wanted));
        let Some(name) = name.map(String::from) else { return Ok(None) };
        let mut bytes = Vec::new();
        archive.by_name(&name)?.take(LARGEST_METADATA).read_to_end(&mut bytes)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    };
    read().map_err(Into::into).cannot("read", wheel)
}

/// The stem of the metadata folder and the file's name in it.
fn in_metadata(member: &str) -> Option<(&str, &str)> {
    member.split_once(".dist-info/").filter(|(stem, _)| !stem.contains('/'))
}

/// Copies `wheel` into `dir` under the name for `package`, adding `label` to its metadata and the package's remark to
/// its summary.
pub(crate) fn relabel(wheel: &Path, dir: &Path, label: &Label, package: &Package) -> Result<PathBuf> {
    let file = fs::name(wheel);
    let name = Name::parse(&file, package.variant.as_deref()).ok_or_else(|| {
        Error::new(ErrorKind::Program, format!("the build made {file}, which is no wheel's name"))
    })?;
    let to = dir.join(name.file());
    fs::publish(&to, |output| {
        let written = write_relabelled(wheel, output, label, &name, package.remark.as_deref());
        written.map_err(Into::into).cannot("repack", wheel)
    })?;
    Ok(to)
}

fn write_relabelled(
    wheel: &Path,
    output: &mut File,
    label: &Label,
    own: &Name,
    remark: Option<&str>,
) -> ZipResult<()> {
    let (mut original, mut copy) = (ZipArchive::new(File::open(wheel)?)?, ZipWriter::new(output));
    let [mut info_dir, mut metadata, mut tags, mut record] = [const { String::new() }; 4];
    for index in 0..original.len() {
        let name = original.by_index_raw(index)?.name()?.into_owned();
        match in_metadata(&name) {
            Some((_, "METADATA")) => drop(original.by_index(index)?.read_to_string(&mut metadata)?),
            Some((_, "WHEEL")) => drop(original.by_index(index)?.read_to_string(&mut tags)?),
            Some((stem, "RECORD")) => {
                info_dir = format!("{stem}.dist-info");
                original.by_index(index)?.read_to_string(&mut record)?;
            }
            Some((_, LABEL)) => {}
            _ => copy.raw_copy_file(original.by_index_raw(index)?)?,
        }
    }
    if let Some((remark, start)) = remark.zip(metadata.find("\nSummary:")) {
        let end = metadata[start + 1..].find('\n').map_or(metadata.len(), |length| start + 1 + length);
        metadata.insert_str(end, &format!(" ({remark})"));
    }

    let ours = [
        ("METADATA", metadata),
        ("WHEEL", own.describe(&tags)),
        (LABEL, format!("{:#}\n", serde_json::json!(label))),
    ];
    let is_stale =
        |line: &&str| ours.iter().any(|(name, _)| line.starts_with(&format!("{info_dir}/{name},")));
    let mut record: String =
        record.lines().filter(|line| !is_stale(line)).flat_map(|line| [line, "\n"]).collect();
    for (name, contents) in &ours {
        record += &pack::add(&mut copy, &format!("{info_dir}/{name}"), contents.as_bytes(), 0o644)?;
    }
    pack::add(&mut copy, &format!("{info_dir}/RECORD"), record.as_bytes(), 0o644)?;
    copy.finish().map(drop)
}

/// Copies `wheel` into `dir`, compressing each member that is not compressed yet.
pub(crate) fn compress(wheel: &Path, dir: &Path) -> Result<PathBuf> {
    let write = |output: &mut File| -> ZipResult<()> {
        let (mut original, mut copy) = (ZipArchive::new(File::open(wheel)?)?, ZipWriter::new(output));
        for index in 0..original.len() {
            let member = original.by_index_raw(index)?;
            if member.compression() != CompressionMethod::Stored || member.size() == 0 {
                copy.raw_copy_file(member)?;
                continue;
            }
            drop(member);
            let mut member = original.by_index(index)?;
            copy.start_file(
                member.name()?,
                member.options().compression_method(CompressionMethod::Deflated),
            )?;
            std::io::copy(&mut member, &mut copy)?;
        }
        copy.finish().map(drop)
    };
    let to = dir.join(fs::name(wheel));
    fs::publish(&to, |output| write(output).map_err(Into::into).cannot("compress", wheel))?;
    Ok(to)
}

/// Unpacks `wheel` in place of whatever `into` held.
pub(crate) fn extract(wheel: &Path, into: &Path) -> Result<()> {
    let _ = std::fs::remove_dir_all(into);
    let unzip = || ZipArchive::new(File::open(wheel)?)?.extract(into);
    unzip().map_err(Into::into).cannot("unpack", wheel)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_of_format_1_opens_whole() {
        let stored: serde_json::Value = serde_json::from_str(include_str!("label-v1.json")).unwrap();
        let now = serde_json::json!(Label::deserialize(&stored).unwrap());
        stored.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(now[key], *value, "{key}"));
    }
}
