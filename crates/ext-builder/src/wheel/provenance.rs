//! Making sure that each binary in a wheel is one that this build made, and that its GPU code is there.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use gpurig_host::{Error, ErrorKind, Result};
use object::{Object, ObjectKind, ObjectSection};

use crate::base::patterns::Patterns;
use crate::source::files_under;

/// What a rehearsal gets for an object or a library. No linker and no loader accepts it.
pub(crate) const PLACEHOLDER: &[u8] = b"\0gpurig placeholder: no real object\n";

/// The binaries that were linked, by their machine code, which `strip` and a changed RPATH leave alone.
#[derive(Default)]
pub(crate) struct Provenance(HashSet<blake3::Hash>);

impl Provenance {
    pub(crate) fn add(&mut self, binary: &Path) {
        self.0.extend(code_hash(binary));
    }

    /// Checks the unpacked wheel in `site`, and returns the binaries that came with the source.
    /// Those that `prebuilt` matches may come from anywhere.
    pub(crate) fn check(
        &self,
        site: &Path,
        prebuilt: &Patterns,
        in_source: &HashSet<blake3::Hash>,
    ) -> Result<Vec<String>> {
        let mut carried = Vec::new();
        for name in files_under(site) {
            let refuse = |why: &str| {
                Error::new(ErrorKind::Verification, format!("the wheel was not kept: its {name} {why}"))
            };
            if is_placeholder(&site.join(&name)) {
                let fix = "the package keeps build files outside its source: remove them, and build again";
                return Err(refuse("is a placeholder from the rehearsal").with_fix(fix));
            }
            match code_hash(&site.join(&name)) {
                Some(hash) if self.0.contains(&hash) || prebuilt.matches(&name) => {}
                Some(hash) if in_source.contains(&hash) => carried.push(name),
                Some(_) => {
                    let fix = "set the package's variable that forces a build; or, if the file is meant to come from \
                               elsewhere, list it under `prebuilt` in a --recipe";
                    return Err(
                        refuse("was not built here, so the package downloaded or copied it").with_fix(fix)
                    );
                }
                None => {}
            }
        }
        Ok(carried)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The machine code of the binaries under `dir`.
pub(crate) fn binaries_in(dir: &Path) -> HashSet<blake3::Hash> {
    files_under(dir).iter().filter_map(|name| code_hash(&dir.join(name))).collect()
}

/// `None` for anything but a shared library or a program.
pub(crate) fn code_hash(path: &Path) -> Option<blake3::Hash> {
    let data = object::ReadCache::new(File::open(path).ok()?);
    let elf = object::read::elf::ElfFile64::<object::Endianness, _>::parse(&data).ok()?;
    // A cubin is ELF too, and has one section for each kernel.
    let code = elf.section_by_name(".text").filter(|_| elf.kind() != ObjectKind::Relocatable)?;
    Some(blake3::hash(code.data().ok()?))
}

fn is_placeholder(path: &Path) -> bool {
    let mut start = Vec::new();
    // The first member of an archive comes after a short header.
    let _ = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
    start.windows(PLACEHOLDER.len()).any(|bytes| bytes == PLACEHOLDER)
}

pub(crate) fn cpu_only_error() -> Error {
    let message =
        "the source has GPU kernels, and its build compiles none of them, so the wheel would be CPU-only";
    let fix = "set the package's variable that turns its GPU code on; give --cpu-only to build without it; or, if it \
               compiles its kernels at run time, say `gpu-code = false` in a --recipe or in its extension.toml";
    Error::new(ErrorKind::Verification, message).with_fix(fix).with_code(toolchain_probe::codes::NO_GPU_CODE)
}
