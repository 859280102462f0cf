//! Turning the units of FlashAttention-3's complete build into those that are compiled.
//!
//! Upstream's macros for head dims, dtypes and GPUs would send some calls to the wrong kernel. So its dispatch stays
//! whole, and each entry point that is left out throws.

use std::fmt::Write;
use std::path::Path;
use std::sync::LazyLock;

use gpurig_host::{ByteSize, Error, Result, fs, text};
use regex::Regex;
use toolchain_probe::Arch;

use super::kernel::{Kernel, OTHERS};
use super::targets::Family;
use crate::base::unit::{Compiler, Unit, without_options};
use crate::frontend::flash_attn::choices::Feature;
use crate::frontend::flash_attn::code::pattern;
use crate::frontend::flash_attn::selection::Selection;
use crate::frontend::flash_attn::thin::Thin;
use crate::frontend::flash_attn::{guards, parts};

/// The ends of the names of upstream's other macros.
const NEVER_DISABLED: [&str; 16] = [
    "PAGEDKV",
    "SPLIT",
    "APPENDKV",
    "PACKGQA",
    "FP16",
    "FP8",
    "VARLEN",
    "CLUSTER",
    "HDIM64",
    "HDIM96",
    "HDIM128",
    "HDIM192",
    "HDIM256",
    "SM8x",
    "HDIMDIFF64",
    "HDIMDIFF192",
];
const STUBS_START: &str = "#include <cuda_runtime.h>\n\n#include <stdexcept>\n\n#include \"flash.h\"\n\n\
    namespace cutlass {\nstruct half_t;\nstruct bfloat16_t;\nstruct float_e4m3_t;\n}\n\n";

const DEEPEST_INCLUDE: usize = 3;

static INCLUDE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^#include "(\w+\.cu)""#));
/// Its name and parameters.
static ENTRY_POINT: LazyLock<Regex> = LazyLock::new(|| pattern(r"void (run_mha_[fb]wd_<[^<>]+>\([^()]*\))"));

pub(super) struct Rewriter<'a> {
    pub(super) selection: &'a Selection,
    pub(super) archs: &'a [Arch],
    /// It takes the place of one that `setup.py` would download.
    pub(super) nvcc: &'a Path,
    pub(super) thin: Option<&'a Thin>,
    /// For the forward and the backward files.
    pub(super) allows_parts: [bool; 2],
    pub(super) keeps_debugging: bool,
    /// The folder for our own files.
    pub(super) dir: &'a Path,
}

impl Rewriter<'_> {
    pub(super) fn rewrite(&self, units: Vec<Unit>) -> Result<Vec<Unit>> {
        let Self { selection, archs, dir, .. } = self;
        let flags = guards::write_header(&selection.without, &NEVER_DISABLED, dir)?;
        let (mut kept, mut stubs, mut spare_outputs) = (Vec::new(), STUBS_START.to_owned(), Vec::new());
        for mut unit in units {
            unit.flags.extend_from_slice(&flags);
            if !unit.source.with_file_name("").ends_with("instantiations") {
                kept.push((unit, Vec::new()));
                continue;
            }
            let files = kernel_files(&unit.source, 0)?;
            let (wanted, absent): (Vec<_>, Vec<_>) =
                files.iter().partition(|file| file.kernel.lacks(selection, archs).is_empty());
            for KernelFile { kernel, code, .. } in &absent {
                let throw = guards::throw(kernel.lacks(selection, archs));
                ENTRY_POINT
                    .captures_iter(code)
                    .for_each(|found| _ = writeln!(stubs, "template <> void {} {{ {throw} }}", &found[1]));
            }
            if wanted.is_empty() {
                spare_outputs.push(unit.output);
                continue;
            } else if !absent.is_empty() {
                fs::write(
                    &unit.source,
                    wanted.iter().map(|file| format!("#include \"{}\"\n", file.name)).collect::<String>(),
                )?;
            }
            kept.push((unit, wanted.iter().map(|file| file.kernel).collect()));
        }
        let (mut kept, kernels): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
        let stubs = guards::stub_unit(&stubs, &kept, &mut spare_outputs, dir)?;
        for (unit, kernels) in kept.iter_mut().zip(kernels) {
            if unit.compiler == Compiler::Nvcc {
                self.adapt(unit, kernels.first().map(|kernel| kernel.family));
            } else if !self.keeps_debugging {
                // The `-g` that most Pythons pass on would double its time.
                unit.flags.push("-g0".into());
            }
            let Some(kernel) = kernels.first() else {
                let other = OTHERS.iter().find(|(name, _)| unit.name().starts_with(name));
                unit.guess.seconds = other.map_or(unit.guess.seconds, |&(_, seconds)| seconds);
                continue;
            };
            let (cost, spread) =
                (|parts| kernel.cost(selection.has(Feature::Local), kernels.len(), parts), kernel.spread());
            unit.guess = cost(1);
            if self.allows_parts[usize::from(kernel.is_backward)] {
                parts::split(unit, spread, &[cost(spread)].repeat(spread), &mut spare_outputs)?;
            }
        }
        kept.extend(stubs);
        Ok(kept)
    }

    /// A unit of no `family` is for every target.
    fn adapt(&self, unit: &mut Unit, family: Option<Family>) {
        self.thin.iter().for_each(|thin| thin.apply(&mut unit.flags));
        unit.program = self.nvcc.into();
        unit.flags = without_options(&unit.flags, &["-gencode"]);
        // The first costs time and makes the wheel several times as large. The second only fills the logs.
        unit.flags.retain(|flag| !["-lineinfo", "--resource-usage"].contains(&flag.as_str()));
        let own = self.archs.iter().filter(|arch| family.is_none() || Family::of(arch) == family);
        unit.flags.extend(own.flat_map(Arch::nvcc_args));
    }
}

struct KernelFile {
    name: String,
    kernel: Kernel,
    code: String,
}

/// `file` itself, or those that it gathers. Some releases gather all head dims in one unit.
fn kernel_files(file: &Path, depth: usize) -> Result<Vec<KernelFile>> {
    let (name, code) = (fs::name(file), text::read(file, ByteSize::mib(1))?);
    let included = INCLUDE.captures_iter(&code).filter(|_| depth < DEEPEST_INCLUDE);
    let gathered = included.map(|found| kernel_files(&file.with_file_name(&found[1]), depth + 1));
    let gathered: Vec<_> = gathered.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    match (Kernel::of_file(&name), gathered.is_empty(), ENTRY_POINT.is_match(&code)) {
        (_, false, false) => Ok(gathered),
        (Some(kernel), true, true) => Ok(vec![KernelFile { name, kernel, code }]),
        _ => Err(Error::input(
            format!(
                "{name} is not laid out as gpurig knows FlashAttention-3's kernels, so it cannot choose among them"
            ),
            "name an earlier commit, or set FLASH_ATTENTION_DISABLE_ variables and run `ext-builder build` on this one",
        )),
    }
}
