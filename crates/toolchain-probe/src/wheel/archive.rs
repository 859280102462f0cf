//! Reading a wheel: its libraries, and what its metadata and its Python code tell of how they are loaded.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpurig_host::{ByteSize, fs};

use super::metadata::Metadata;
use crate::binary::{self, Damage, Elf, GpuCode};
use crate::{CancelToken, Error, ErrorKind, Result, codes};

const MOST_MEMBERS: usize = 200_000;
const LARGEST_UNPACKED: ByteSize = ByteSize::mib(32 << 10);
/// How much of a text file is searched.
const LARGEST_TEXT: u64 = 4 << 20;
const ELF_64: &[u8] = b"\x7fELF\x02";
/// How the name of a module's entry point starts. The second came with Python 3.15.
const MODULE_ENTRIES: [&[u8]; 2] = [b"PyInit_", b"PyModExport_"];

pub(super) struct Member {
    pub(super) name: String,
    pub(super) elf: Rc<Elf>,
    pub(super) code: BTreeSet<GpuCode>,
    /// Whether `import` loads it. Other libraries are loaded by the package's code, or by one another.
    pub(super) is_module: bool,
}

#[derive(Default)]
pub(super) struct Archive {
    pub(super) libraries: Vec<Member>,
    pub(super) metadata: Metadata,
    /// Each name that an `__init__.py` always imports, after that file's folder.
    pub(super) always_imported: BTreeSet<String>,
    pub(super) imports_torch: bool,
    /// Whether gpurig built it, which it does against a torch.
    pub(super) is_ours: bool,
    /// Whether its code loads libraries by path.
    pub(super) preloads: bool,
    /// Whether its code makes one library's symbols visible to the next.
    pub(super) loads_globally: bool,
    /// Where libraries are unpacked.
    scratch: PathBuf,
}

impl Archive {
    /// Every member is read, so that every checksum is checked.
    pub(super) fn read(wheel: &Path, scratch: PathBuf, cancel: &CancelToken) -> Result<Self> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::input(format!("cannot read {}: {cause}", wheel.display()), "name a .whl file")
        };
        let file = File::open(wheel).map_err(|cause| unreadable(&cause))?;
        if !wheel.is_file() {
            return Err(unreadable(&"it is not a file"));
        }
        let mut archive = Self { scratch, ..Self::default() };
        let outcome = archive.read_members(file, cancel);
        cancel.check()?;
        outcome.map(|()| archive).map_err(|cause| match cause.downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => {
                let error = Error::input(
                    format!("{} is damaged: {cause}", fs::name(wheel)),
                    "download or build it again",
                );
                error.with_code(codes::WHEEL_DAMAGED)
            }
        })
    }

    fn read_members(&mut self, file: File, cancel: &CancelToken) -> Result<(), Damage> {
        let mut zip = zip::ZipArchive::new(BufReader::new(file))?;
        let sizes = (0..zip.len().min(MOST_MEMBERS))
            .map(|index| zip.by_index_raw(index).map(|member| ByteSize(member.size())));
        if sizes.sum::<Result<ByteSize, _>>()? > LARGEST_UNPACKED || zip.len() > MOST_MEMBERS {
            let message = format!(
                "the wheel unpacks to more than the limit of {LARGEST_UNPACKED} or {MOST_MEMBERS} files"
            );
            return Err(Error::input(message, "check that this is the right file").into());
        }
        let mut has_metadata = false;
        for index in 0..zip.len() {
            cancel.check()?;
            let member = zip.by_index(index)?;
            let (name, size) = (member.name()?.into_owned(), member.size());
            let is_metadata = name
                .split_once('/')
                .is_some_and(|(dir, file)| dir.ends_with(".dist-info") && file == "METADATA");
            has_metadata |= is_metadata;
            self.is_ours |= name.ends_with(".dist-info/gpurig.json");
            // One byte more than it declares lets the checksum be reached, and no more than that.
            self.read_member(&name, is_metadata, member.take(size + 1)).map_err(|cause| {
                match cause.is::<Error>() {
                    true => cause,
                    false => format!("{name}: {cause}").into(),
                }
            })?;
        }
        if has_metadata { Ok(()) } else { Err("it has no .dist-info/METADATA".into()) }
    }

    fn read_member(&mut self, name: &str, is_metadata: bool, mut member: impl Read) -> Result<(), Damage> {
        let mut start = Vec::new();
        member.by_ref().take(LARGEST_TEXT).read_to_end(&mut start)?;
        let file_name = name.rsplit('/').next().unwrap_or(name);
        let is_library = file_name.ends_with(".so") || file_name.contains(".so.");
        if is_library && start.starts_with(ELF_64) {
            return self.read_library(name, start.as_slice().chain(member));
        }
        io::copy(&mut member, &mut io::sink())?;
        let text = String::from_utf8_lossy(if is_metadata || name.ends_with(".py") { &start } else { &[] });
        if is_metadata {
            self.metadata = Metadata::parse(&text);
        } else if name.ends_with(".py") {
            self.read_python(name, &text);
        } else if file_name.ends_with(".so") && is_broken_library(file_name, &start) {
            return Err("it is not an ELF file".into());
        }
        Ok(())
    }

    fn read_python(&mut self, name: &str, source: &str) {
        for line in source.lines().map(|line| line.split('#').next().unwrap_or_default()) {
            self.preloads |=
                ["CDLL", "LoadLibrary", "load_library", "pathfinder"].iter().any(|word| line.contains(word));
            self.loads_globally |= line.contains("RTLD_GLOBAL");
            let mut words =
                line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
            if matches!(words.next(), Some("import" | "from")) {
                self.imports_torch |= words.clone().next() == Some("torch");
                if let Some(folder) =
                    name.strip_suffix("__init__.py").filter(|_| line.starts_with(['i', 'f']))
                {
                    self.always_imported.extend(words.map(|word| format!("{folder}{word}")));
                }
            }
        }
    }

    fn read_library(&mut self, name: &str, mut contents: impl Read) -> Result<(), Damage> {
        let no_room = |cause: io::Error| {
            let error = Error::new(
                ErrorKind::Io,
                format!("cannot unpack {name} in {}: {cause}", self.scratch.display()),
            );
            error.with_fix("set TMPDIR to a folder with room for the wheel's libraries")
        };
        let mut unpacked = tempfile::tempfile_in(&self.scratch).map_err(no_room)?;
        io::copy(&mut contents, &mut unpacked).map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Damage::from(no_room(cause)),
            _ => cause.into(),
        })?;
        let elf = Elf::parse(binary::map_file(&unpacked)?)?;
        if elf.is_shared_library {
            let mut is_module = false;
            elf.each_export(|symbol, _| {
                is_module |= MODULE_ENTRIES.iter().any(|entry| symbol.starts_with(entry))
            })?;
            self.libraries.push(Member {
                name: name.into(),
                code: elf.gpu_code()?,
                elf: Rc::new(elf),
                is_module,
            });
        }
        Ok(())
    }
}

/// A wheel may also hold a linker script, a link that was stored as text, or a library for another system.
fn is_broken_library(file_name: &str, start: &[u8]) -> bool {
    let is_text =
        file_name.starts_with("lib") && !start.is_empty() && !start.contains(&0) && start.is_ascii();
    let others: [&[u8]; 4] = [b"\x7fELF\x01", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ"];
    !is_text && !others.iter().any(|magic| start.starts_with(magic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_wheels() {
        use std::io::Write;

        let sample = "Metadata-Version: 2.1\nRequires-Python: >=3.9\nRequires-Dist: torch==2.11\n\nimport torch\nfrom . import _C\n";
        gpurig_fuzz::file("text", &[sample], |path| {
            // A change to the archive's own bytes would only fail its checksum.
            let (wheel, text) = (path.with_file_name("a-1-py3-none-any.whl"), std::fs::read(path).unwrap());
            let mut zip = zip::ZipWriter::new(File::create(&wheel).unwrap());
            for name in ["a-1.dist-info/METADATA", "a-1.dist-info/WHEEL", "a/__init__.py"] {
                let stored = zip::write::SimpleFileOptions::default()
                    .compression_method(zip::CompressionMethod::Stored);
                zip.start_file(name, stored).unwrap();
                zip.write_all(&text).unwrap();
            }
            zip.finish().unwrap();
            Archive::read(&wheel, std::env::temp_dir(), &CancelToken::default()).is_ok()
        });
    }
}
