//! Small headers in place of torch's, so that the kernel units stay the same when torch or Python changes.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gpurig_host::{Result, fs};
use regex::Regex;

use super::code::pattern;
use crate::base::unit::text;
use crate::cache::KeyHasher;
use crate::source::files_under;
use crate::toolchain::Toolchain;

const UNPACK: &str = "ATen/cuda/detail/UnpackRaw.cuh";
/// torch's own, which lay out the random generator's state. Being copied, they are in each key by their contents.
const COPIED: [&str; 2] = ["ATen/cuda/detail/PhiloxCudaStateRaw.cuh", UNPACK];
const GENERATOR: &str = include_str!("generator.h");
const WITH_UNPACK: &str =
    "#pragma once\n#include <ATen/cuda/CUDAGeneratorImpl.h>\n#include <ATen/cuda/detail/UnpackRaw.cuh>\n";
const OURS: [(&str, &str); 5] = [
    ("gpurig_standard.h", include_str!("standard.h")),
    ("ATen/cuda/CUDAGeneratorImpl.h", GENERATOR),
    ("ATen/cuda/CUDAGraphsUtils.cuh", WITH_UNPACK),
    ("ATen/cuda/PhiloxUtils.cuh", WITH_UNPACK),
    ("c10/cuda/CUDAException.h", include_str!("errors.h")),
];
/// What they define, and a header that release 2.7 names for a torch older than any that gpurig supports.
const GIVEN: [&str; 5] = [
    "at::PhiloxCudaState",
    "at::cuda::philox::unpack",
    "C10_CUDA_CHECK",
    "C10_CUDA_KERNEL_LAUNCH_CHECK",
    "ATen/CUDAGeneratorImpl.h",
];
/// The starts of the definitions that torch's build adds for its own headers.
const TORCHS_MACROS: [&str; 4] = ["-DTORCH_", "-DPYBIND11_", "-DPy_", "-D_GLIBCXX_USE_CXX11_ABI=1"];

/// Comments come first, so that what is in them matches nothing else.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let header = r"(?:ATen|c10|torch|caffe2|pybind11)/[\w/.]+|Python\.h";
    let name = r"(?:at|c10|torch|caffe2|pybind11)(?:::\w+)+|(?:AT|C10|TORCH|PYBIND11|PY)_\w+";
    pattern(&format!(r"//.*|(?s:/\*.*?\*/)|(?-u:\b)({header}|{name})"))
});

/// The folder of thin headers.
#[derive(Debug)]
pub(super) struct Thin {
    dir: PathBuf,
    /// The folders of the source and the toolkit, the only ones that a kernel unit may still search.
    kept: Vec<PathBuf>,
    /// What the host unit must define for them.
    pub(super) host_code: &'static str,
    /// A hash of the headers that are copied from torch.
    pub(super) random_state: String,
}

impl Thin {
    /// Writes the headers in `dir`. The inner error says why they will not do for those of `source` that lie in `kernels`.
    pub(super) fn write(
        source: &Path,
        kernels: &Path,
        toolchain: &Toolchain,
        dir: &Path,
    ) -> Result<std::result::Result<Self, String>> {
        let torch = toolchain.target.torch.as_ref().map_or(Path::new(""), |torch| &torch.dir);
        let (toolkit, mut host_code) = (toolchain.kit.home().unwrap_or(Path::new("")), "");
        let is_for_kernels =
            |file: &&String| [".h", ".hpp", ".cuh", ".cu", ".inl"].iter().any(|end| file.ends_with(end));
        for file in files_under(kernels).iter().filter(is_for_kernels) {
            let code = std::fs::read(kernels.join(file)).unwrap_or_default();
            let code = String::from_utf8_lossy(&code);
            if let Some(more) = mentions(&code).find(|name| !is_given(name)) {
                return Ok(Err(format!("{file} uses {more}")));
            } else if mentions(&code).any(|name| name.starts_with("C10_CUDA_")) {
                host_code = include_str!("host.cpp");
            }
        }
        let mut random_state = KeyHasher::default();
        for name in COPIED {
            match std::fs::read_to_string(torch.join("include").join(name)) {
                Ok(code) if !code.lines().any(|line| line.trim_start().starts_with("#include")) => {
                    random_state.field(&code);
                    fs::write(&dir.join(name), code)?
                }
                _ => return Ok(Err(format!("this torch has no {name} that stands alone"))),
            }
        }
        OURS.iter().try_for_each(|(name, code)| fs::write(&dir.join(name), code))?;
        Ok(Ok(Self {
            dir: dir.to_owned(),
            kept: vec![source.to_owned(), toolkit.join("include")],
            host_code,
            random_state: random_state.finish(),
        }))
    }

    /// Takes torch and Python out of a kernel unit's `flags`.
    pub(super) fn apply(&self, flags: &mut Vec<String>) {
        *flags = [vec![format!("-I{}", text(&self.dir))], self.own(std::mem::take(flags))].concat();
    }

    /// Those of `flags` that are not for torch or Python.
    pub(super) fn own(&self, flags: Vec<String>) -> Vec<String> {
        let is_foreign = |dir: &str| {
            Path::new(dir).is_absolute() && !self.kept.iter().any(|kept| Path::new(dir).starts_with(kept))
        };
        let (mut own, mut rest) = (Vec::new(), flags.into_iter().peekable());
        while let Some(flag) = rest.next() {
            let is_dropped = match flag.as_str() {
                "-I" | "-isystem" => rest.next_if(|dir| is_foreign(dir)).is_some(),
                _ => {
                    flag.strip_prefix("-I").is_some_and(is_foreign)
                        || TORCHS_MACROS.iter().any(|start| flag.starts_with(start))
                }
            };
            own.extend((!is_dropped).then_some(flag));
        }
        own
    }
}

/// The headers and names of torch and Python in `code`.
pub(super) fn mentions(code: &str) -> impl Iterator<Item = &str> {
    MENTION.captures_iter(code).filter_map(|found| Some(found.get(1)?.as_str()))
}

pub(super) fn fallback_notice(obstacle: &str) -> String {
    format!("the kernels use torch's own headers, so another torch will compile them again: {obstacle}")
}

fn is_given(name: &str) -> bool {
    GIVEN.contains(&name) || COPIED.contains(&name) || OURS.iter().any(|(header, _)| *header == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_thin_headers_lack_is_found() {
        let code = "#include <ATen/cuda/CUDAGeneratorImpl.h> // at::Generator\n/* c10::Half\n */ at::PhiloxCudaState s;\n\
            flat::x; C10_CUDA_CHECK(f());\n#include <torch/types.h>\n#if TORCH_VERSION_MAJOR\nat::cuda::getStream();";
        let lacking: Vec<_> = mentions(code).filter(|name| !is_given(name)).collect();
        assert_eq!(lacking, ["torch/types.h", "TORCH_VERSION_MAJOR", "at::cuda::getStream"]);
    }

    #[test]
    fn no_flag_of_torch_or_python_is_left() {
        let thin = Thin {
            dir: "/thin".into(),
            kept: vec!["/src".into(), "/cuda/include".into()],
            host_code: "",
            random_state: String::new(),
        };
        let flags = "-I/src/csrc -I/site/torch/include -isystem /python -I/cuda/include -DTORCH_EXTENSION_NAME=a -DMINE -O3";
        let mut flags = flags.split(' ').map(String::from).collect();
        thin.apply(&mut flags);
        assert_eq!(flags.join(" "), "-I/thin -I/src/csrc -I/cuda/include -DMINE -O3");
    }

    #[test]
    fn fuzz_kernel_sources() {
        gpurig_fuzz::text(
            &["#include <c10/cuda/CUDAException.h>\nat::PhiloxCudaState a; C10_CUDA_CHECK(b);"],
            |code| mentions(code).filter(|name| is_given(name)).count() > 0,
        );
    }
}
