//! Compiling kernels as the wheel's build would have, each into a shared library of its own.

use std::path::PathBuf;

use gpurig_host::{ByteSize, Error, Result, fs};

use super::{Recipe, dispatch};
use crate::base::unit::{Compiler, Unit, text};
use crate::compile::{CompileSession, Link};
use crate::frontend::flash_attn::thin::Thin;
use crate::frontend::flash_attn::v2::KernelName;
use crate::frontend::flash_attn::v2::kernel::KERNEL_DIR;
use crate::frontend::flash_attn::v2::units::KernelUnits;
use crate::source::Tree;

/// Libraries with other features define the same templates otherwise, so none may see another's.
const EXPORTS: &str = "{ global: gpurig_entry; local: *; };\n";
/// The thin headers call this. The wheel's own is hidden in its module.
const CHECK: &str = r#"#include <cuda_runtime_api.h>
#include <stdexcept>
#include <string>

void gpurig_check_cuda(int status, const char *, const char *, int) {
    if (status == 0) return;
    cudaGetLastError();
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(cudaError_t(status)));
}
"#;

/// Returns a library in the work folder for each of `kernels`. `tree` is the source of `recipe`.
pub(crate) fn compile(
    kernels: &[KernelName],
    recipe: &Recipe,
    tree: &Tree,
    session: &mut CompileSession,
) -> Result<Vec<PathBuf>> {
    let (root, build) = (tree.root(), &session.build().work.build);
    let generated = build.join("generated");
    let thin = Thin::write(root, &root.join(KERNEL_DIR), session.toolchain(), &generated.join("thin"))?;
    let thin = thin.ok().filter(|thin| thin.random_state == recipe.random_state).ok_or_else(|| {
        let message =
            "this torch lays out its random state otherwise than the one that the wheel was built for";
        Error::toolchain(message, "build the wheel again")
    })?;
    let files = KernelUnits::prepare(root, Some(&thin), &generated)?;
    let flags = recipe.flags(&Recipe::roots(root, session.toolchain()));
    let nvcc = session.toolchain().kit.compiler().map(|(_, program)| program).unwrap_or_default();
    let mut units = Vec::new();
    for name in kernels {
        let dir = build.join(name.to_string());
        fs::create_dir(&dir)?;
        let source = root.join(KERNEL_DIR).join(name.kernel.file());
        let object = dir.join(name.kernel.file()).with_extension("o");
        let mut unit = Unit::new(Compiler::Nvcc, nvcc.clone(), &flags, source, object, &dir);
        session.adopt(&mut unit, false)?;
        files.adapt(&mut unit, name, &mut vec![dir.join("part1.o"), dir.join("part2.o")])?;
        unit.merge_groups.clear();
        units.push(unit);
    }
    session.test_toolchain()?;
    session.compile(&units, ByteSize(0))?;
    kernels.iter().zip(&units).map(|(name, unit)| link(name, unit, recipe, session)).collect()
}

fn link(name: &KernelName, unit: &Unit, recipe: &Recipe, session: &mut CompileSession) -> Result<PathBuf> {
    let (declarations, entry) =
        (dispatch::declarations(recipe.namespaced), dispatch::entry_point(name.kernel, recipe.namespaced));
    let definition = format!(
        "template <typename Params> void call(void (*entry)(Params &, CUstream_st *), void *params, CUstream_st *stream) {{\n\
         entry(*static_cast<Params *>(params), stream);\n}}\n\
         extern \"C\" void gpurig_entry(void *params, CUstream_st *stream) {{ call(&{entry}, params, stream); }}\n"
    );
    fs::write(&unit.dir.join("entry.cpp"), [CHECK, &declarations, &definition].concat())?;
    fs::write(&unit.dir.join("exports"), EXPORTS)?;
    let kit = &session.toolchain().kit;
    let headers = kit.include_dirs().into_iter().chain([unit.source.with_file_name("")]);
    let mut args: Vec<_> = "-shared -fPIC -Wl,-z,defs,--version-script=exports -o kernel.so entry.cpp"
        .split(' ')
        .map(String::from)
        .chain(unit.outputs().map(|object| text(object)))
        .chain(headers.map(|dir| format!("-I{}", text(&dir))))
        .chain(kit.library_dirs().iter().map(|dir| format!("-L{}", text(dir))))
        .collect();
    args.push("-lcudart".into());
    let output = unit.dir.join("kernel.so");
    let link = Link { name: name.to_string(), device_link: None, args, dir: unit.dir.clone(), output };
    link.run(session).map_err(|error| error.with_fix("check the C++ compiler that CXX names"))?;
    Ok(link.output)
}
