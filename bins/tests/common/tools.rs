//! A real torch with its nvcc, installed once and kept between runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use gpurig_host::{CancelToken, Context, Environment, fs, vars};
use toolchain_probe::Torch;

/// The starts of the variables besides our own that a developer may have set, and that would change a build.
const SETTINGS: [&str; 15] = [
    "AWS_",
    "CMAKE_",
    "CONDA",
    "CUDA",
    "FLASH_",
    "FORCE_",
    "GOOGLE_",
    "HF_",
    "MOE_",
    "NCCL_",
    "NVCC_",
    "SLURM_",
    "TORCH_",
    "USE_NCCL",
    "VIRTUAL_ENV",
];

pub(crate) static TOOLS: LazyLock<Tools> = LazyLock::new(|| Tools::install("2.11.0"));

#[allow(dead_code, reason = "only some tools' tests need uv alone")]
pub(crate) static UV_DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools");
    let (mut env, cancel) = (Environment::current().unwrap(), CancelToken::default());
    gpurig_python::Uv::get(&Context::new(env.set("GPURIG_CACHE_DIR", &cache), &cancel, &drop)).unwrap();
    cache.join(format!("uv-v1-{}/bin", std::env::consts::ARCH))
});

/// `ext-builder` in `dir`, with its cache there, no GPU, and none of the developer's build settings.
pub(crate) fn ext_builder(dir: &Path) -> Command {
    isolated(env!("CARGO_BIN_EXE_ext-builder"), dir)
}

/// Likewise for any program.
pub(crate) fn isolated(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    let ours = vars::TABLES.iter().flat_map(|(_, rows)| *rows).flat_map(|(names, _)| *names);
    let is_setting = |name: &str| ours.clone().chain(&SETTINGS).any(|start| name.starts_with(start));
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command
        .current_dir(dir)
        .env("GPURIG_CACHE_DIR", dir.join("cache"))
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("HIP_VISIBLE_DEVICES", "");
    command
}

pub(crate) struct Tools {
    pub(crate) cache: PathBuf,
    pub(crate) python: PathBuf,
    pub(crate) toolkit: PathBuf,
}

impl Tools {
    /// The one that comes with torch's triton.
    #[allow(dead_code, reason = "only some tools' tests read GPU code")]
    pub(crate) fn cuobjdump(&self) -> PathBuf {
        let lib = self.python.parent().unwrap().with_file_name("lib");
        fs::list(&lib)[0].join("site-packages/triton/backends/nvidia/bin/cuobjdump")
    }

    /// The machine code in `wheel`, as NVIDIA's own tool extracts it.
    #[allow(dead_code, reason = "only some tools' tests read GPU code")]
    pub(crate) fn cubins(&self, wheel: &Path) -> BTreeSet<Vec<u8>> {
        let [site, out] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        zip::ZipArchive::new(std::fs::File::open(wheel).unwrap()).unwrap().extract(site.path()).unwrap();
        let library = fs::list(site.path()).into_iter().find(|path| fs::name(path).ends_with(".so")).unwrap();
        let mut extract = Command::new(self.cuobjdump());
        let output = extract.args(["-xelf", "all"]).arg(library).current_dir(out.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        fs::list(out.path()).iter().map(|cubin| std::fs::read(cubin).unwrap()).collect()
    }

    pub(crate) fn install(torch: &str) -> Self {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools");
        let (mut env, cancel) = (Environment::current().unwrap(), CancelToken::default());
        let context = Context::new(env.set("GPURIG_CACHE_DIR", &cache), &cancel, &drop);
        let python = gpurig_python::torch_environment(torch, &context).unwrap();
        // Another test's install would link to the same files, which the cache must take for a change in mid-compile.
        let context = Context::new(env.set("UV_NO_CACHE", "1"), &cancel, &drop);
        let toolkit = gpurig_python::install_toolkit(
            &python,
            Torch::find(&python).unwrap().unwrap().cuda.unwrap(),
            &context,
        )
        .unwrap();
        // Compiles the bytecode that builds use, which saves each of them several seconds.
        let mut import = Command::new(&python.executable);
        let modules = "import contextlib, torch\nwith contextlib.suppress(ImportError): \
            import torch.utils.cpp_extension, setuptools.build_meta, setuptools.command.bdist_wheel";
        import.args(["-c", modules]).env_remove("PYTHONDONTWRITEBYTECODE");
        assert!(import.output().unwrap().status.success());
        Self { cache, python: python.executable, toolkit: toolkit.root }
    }
}
