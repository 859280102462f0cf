//! The code in a narrowed wheel by which a call finds its kernel.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use gpurig_host::{IoContext, Result, fs};

use super::{Call, Recipe};
use crate::frontend::flash_attn::choices::{Dtype, Feature};
use crate::frontend::flash_attn::code::prefixed;
use crate::frontend::flash_attn::guards;
use crate::frontend::flash_attn::selection::Selection;
use crate::frontend::flash_attn::v2::KernelName;
use crate::frontend::flash_attn::v2::kernel::{KERNEL_DIR, Kernel};

/// For each pass, the function that a file defines and the type of its parameters.
const ENTRY_POINTS: [(&str, &str); 3] = [
    ("run_mha_fwd_", "Flash_fwd_params"),
    ("run_mha_fwd_splitkv_dispatch", "Flash_fwd_params"),
    ("run_mha_bwd_", "Flash_bwd_params"),
];
/// Upstream's macro for each feature, and the value that it takes for granted when the feature is left out.
const SWITCHES: [(Feature, &str, bool); 5] = [
    (Feature::Dropout, "DROPOUT_SWITCH", false),
    (Feature::Alibi, "ALIBI_SWITCH", false),
    (Feature::Softcap, "SOFTCAP_SWITCH", false),
    (Feature::Local, "LOCAL_SWITCH", false),
    (Feature::UnevenK, "EVENK_SWITCH", true),
];

/// Makes each switch in our copy `source` throw where it would ignore a feature that was left out.
/// So a call that is sent to the wrong kernel cannot give wrong numbers.
pub(in super::super) fn guard_switches(source: &Path) -> Result<()> {
    let file = source.join(KERNEL_DIR).join("static_switch.h");
    let mut header = std::fs::read_to_string(&file).cannot("read", &file)? + "\n#include <stdexcept>\n";
    for (feature, name, granted) in SWITCHES {
        let _ = writeln!(
            header,
            "#ifdef FLASHATTENTION_{}\n#undef {name}\n#define {name}(TEST, NAME, ...) [&] {{ \
             if (bool(TEST) != {granted}) throw std::runtime_error(\"This kernel was compiled without {feature}.\"); \
             constexpr static bool NAME = {granted}; return __VA_ARGS__(); }}()\n#endif",
            guards::switch(feature)
        );
    }
    fs::write(&file, header)
}

/// The host unit `code`, with each of its calls of an entry point going through the table.
pub(in super::super) fn route(code: &str, namespaced: bool) -> String {
    let renames = ENTRY_POINTS.map(|(name, _)| format!("#define {name} gpurig_{name}")).join("\n");
    let (begin, end) = if namespaced { ("namespace FLASH_NAMESPACE {", "}") } else { ("", "") };
    let ours = include_str!("dispatch.h").replace("GPURIG_NAMESPACE_BEGIN", begin);
    prefixed(&renames, code) + &ours.replace("GPURIG_NAMESPACE_END", end)
}

/// Declares the entry points without upstream's headers, so that what follows compiles in a moment.
pub(super) fn declarations(namespaced: bool) -> String {
    let mut code = String::from("struct Flash_fwd_params;\nstruct Flash_bwd_params;\n");
    for (name, params) in ENTRY_POINTS {
        let _ = writeln!(code, "template <typename, int, bool> void {name}({params} &, CUstream_st *);");
    }
    if namespaced {
        code = format!("#include \"namespace_config.h\"\nnamespace FLASH_NAMESPACE {{\n{code}}}\n");
    }
    "struct CUstream_st;\nnamespace cutlass {\nstruct half_t;\nstruct bfloat16_t;\n}\n".to_owned() + &code
}

/// The function that the file of `kernel` defines.
pub(super) fn entry_point(kernel: Kernel, namespaced: bool) -> String {
    let Kernel { pass, bucket, dtype, causal } = kernel;
    let element = if dtype == Dtype::Fp16 { "half_t" } else { "bfloat16_t" };
    let scope = if namespaced { "FLASH_NAMESPACE" } else { "" };
    format!("{scope}::{}<cutlass::{element}, {bucket}, {causal}>", ENTRY_POINTS[pass as usize].0)
}

/// What a wheel knows of itself.
pub(in super::super) struct Table<'a> {
    pub(in super::super) selection: &'a Selection,
    pub(in super::super) present: &'a [KernelName],
    pub(in super::super) recipe: Option<Recipe>,
    /// It builds this wheel.
    pub(in super::super) command: &'a str,
    pub(in super::super) namespaced: bool,
}

impl Table<'_> {
    /// The definition of `gpurig_find_kernel`.
    pub(in super::super) fn code(&self) -> String {
        let mut code =
            format!("#include <Python.h>\n\n#include <string>\n\n{}", declarations(self.namespaced));
        code += "static const struct gpurig_row { const char *file; unsigned features; void *entry; } gpurig_present[] = {\n";
        for KernelName { kernel, features } in self.present {
            let bits: u32 = features.iter().map(|&feature| 1 << feature as u32).sum();
            let (file, entry) = (KernelName::from(*kernel), entry_point(*kernel, self.namespaced));
            let _ = writeln!(code, "    {{\"{file}\", {bits}, (void *)&{entry}}},");
        }
        let wheel = serde_json::json!({
            "call": {"schema_version": Call::VERSION, "recipe": self.recipe, "present": self.present},
            "refusals": self.refusals(),
            "command": self.command,
        });
        let (loader, wheel) = (literal(include_str!("loader.py")), literal(&wheel.to_string()));
        let _ = writeln!(code, "    {{}},\n}};\nstatic const char gpurig_loader[] = {loader};");
        code + &format!("static const char gpurig_wheel[] = {wheel};\n") + include_str!("table.h")
    }

    /// For each file and feature that a flag left out, what a call that needs it raises if it cannot be compiled.
    fn refusals(&self) -> BTreeMap<String, String> {
        let Selection { offer, without, .. } = self.selection;
        let files = Kernel::all(offer).filter(|_| !self.selection.is_bare()).filter_map(|kernel| {
            let lacks = Some(kernel.lacks(self.selection)).filter(|lacks| !lacks.is_empty())?;
            Some((KernelName::from(kernel).to_string(), guards::refusal(lacks)))
        });
        without
            .iter()
            .map(|&feature| (feature.to_string(), guards::refusal_of(feature)))
            .chain(files)
            .collect()
    }
}

/// `text` as a string of C++.
fn literal(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'\n' => "\\n\"\n\"".to_owned(),
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
