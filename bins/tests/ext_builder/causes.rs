//! Failures that people have reported, made again with the real tools, and what cures some of them.

use serde_json::Value;

use crate::harness::{SAMPLE, Scratch};
use crate::run::run;
use crate::tools::{TOOLS, UV_DIR};

/// Each has its cause, its source, and the command that fails on it. Where it was reported stands above it.
const REPORTED: [(&str, &str, &str); 15] = [
    // open-mmlab/mmdetection3d 1332
    ("torch-thc-gone", "#include <THC/THC.h>", "$GXX"),
    // MhLiao/DB 245
    ("torch-at-check-gone", "void rows(int n) { AT_CHECK(n > 0); }", "$GXX"),
    // NVlabs/FoundationPose 374
    ("cxx-standard-too-old", "#include <ATen/ATen.h>", "$GXX -std=c++14 -Wfatal-errors"),
    // OpenPPL/ppl.cv 132
    ("texture-references-gone", "texture<float, 1> table;", "$NVCC"),
    // facebookincubator/AITemplate 1045
    ("device-property-gone", "int khz(cudaDeviceProp &of) { return of.clockRate; }", "$NVCC"),
    // zju3dv/street_gaussians 71
    ("cfloat-not-included", "float worst = FLT_MAX;", "$NVCC"),
    // NVIDIA/MinkowskiEngine 594
    (
        "thrust-not-included",
        "#include <thrust/version.h>\nvoid order(int *p) { thrust::sort(p, p + 8); }",
        "$NVCC",
    ),
    // deepspeedai/DeepSpeed 1089
    (
        "half-operators-off",
        "#include <cuda_fp16.h>\n__global__ void twice(__half *x) { *x = *x + *x; }",
        "$NVCC -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__",
    ),
    // Dao-AILab/causal-conv1d 70
    ("target-dropped", "", "$NVCC -gencode arch=compute_70,code=sm_70"),
    // ModelCloud/GPTQModel 1620
    (
        "instruction-needs-target",
        "__global__ void k() { asm(\"cp.async.commit_group;\"); }",
        "$NVCC -arch=sm_75",
    ),
    // NVlabs/tiny-cuda-nn 183
    ("driver-library-missing", "", "$LINK -nostdlib -Wl,-nostdlib,-Bstatic -lcuda"),
    // traveller59/spconv 109
    ("cmake-too-old", "cmake_minimum_required(VERSION 99.0)", "cmake -P a"),
    // Dao-AILab/flash-attention 2219
    (
        "built-for-other-torch",
        "namespace c10 { void gone(); } auto keep = c10::gone;",
        "$LINK; $PY -c 'import a'",
    ),
    // HuiZeng/Image-Adaptive-3DLUT 28
    ("torch-not-imported-first", "", "$LINK -Wl,--no-as-needed -L$TORCH/lib -lc10; $PY -c 'import a'"),
    // facebookresearch/detectron2 5501
    ("torch-hidden", "import torch", "$PY -S a"),
];

impl Scratch {
    fn explain(&self, log: &str) -> Value {
        run(&mut self.command(&["explain", log])).json()
    }

    /// `tiny`, with `code` before its `setup.py`.
    fn tiny_after(code: &str, keywords: &str) -> Self {
        let scratch = Self::tiny("", keywords);
        scratch.write("tiny/setup.py", format!("{code}\n{}", scratch.read("tiny/setup.py")));
        scratch
    }
}

#[test]
#[ignore = "needs torch, nvcc and CMake: run `cargo xtask ci`"]
fn each_reported_failure_is_given_its_cause_with_system_tools() {
    let scratch = Scratch::plain(SAMPLE);
    let (python, toolkit) = (TOOLS.python.display(), TOOLS.toolkit.display());
    let torch = scratch.shell(&format!("'{python}' -c 'import importlib.util as u; print(*u.find_spec(\"torch\").submodule_search_locations)'"));
    let torch = torch.trim();
    let tools = format!(
        "PY={python} TORCH={torch} GXX='g++ -fsyntax-only -I{torch}/include -xc++ a' \
         NVCC='{toolkit}/bin/nvcc -c -x cu a' LINK='g++ -shared -fPIC -xc++ a -o a.so'"
    );
    for (code, source, command) in REPORTED {
        scratch.write("a", format!("{source}\n"));
        scratch.shell(&format!(
            "{tools}; unset LD_LIBRARY_PATH; if {{ {command}; }} > log 2>&1; then exit 1; fi"
        ));
        assert_eq!(scratch.explain("log")["cause"]["code"], code, "{}", scratch.read("log"));
    }
}

#[test]
fn a_log_with_no_known_cause_gets_its_first_error_and_no_guess() {
    let scratch = Scratch::plain(SAMPLE);
    scratch.write(
        "log",
        "\u{feff}  error: subprocess-exited-with-error\r\n\r\n  ╰─> KeyError: 'AT_CHECK' \r\nERROR: Failed",
    );
    let report = scratch.explain("log");
    assert_eq!((&report["first_error"], &report["cause"]), (&"KeyError: 'AT_CHECK'".into(), &Value::Null));
    run(&mut scratch.command(&["explain", "absent"])).failed(2, "save the output");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn settings_reach_a_backend_that_asks_about_the_gpu_and_has_no_temporary_folder() {
    let code = "import sys, torch\nasked = '--fast' in sys.argv\nif asked: sys.argv.remove('--fast')\n\
        torch.cuda.set_device(0)\ngpu = torch.cuda.get_device_properties(torch.cuda.current_device())\ngpu.multi_processor_count";
    let scratch =
        Scratch::tiny_after(code, "define_macros=[('VALUE', str(gpu.major * 10 + gpu.minor + 100 * asked))]");
    scratch.write("recipe.toml", "gpu-code = false\nconfig-settings.--build-option = '--unknown'");
    let mut build =
        scratch.build("tiny", &["--arch", "89", "--recipe", "recipe.toml", "-C--build-option=--fast"]);
    let built = run(build.env("TMPDIR", scratch.path("gone"))).succeeded();
    assert_eq!(scratch.value_of(&built), "189");
    built.said("a GPU that is not here, and was told multi_processor_count = 108");
    let logs = gpurig_host::fs::list(&scratch.path("cache/logs-v1"));
    assert!(logs.iter().all(|log| scratch.explain(log.to_str().unwrap())["first_error"].is_null()));

    scratch.add_manifest(&[]);
    std::fs::remove_file(scratch.path("tiny/setup.py")).unwrap();
    run(&mut scratch.build("tiny", &["-Ca=b"])).failed(2, "a manifest has none");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_source_that_needs_pkg_resources_is_cured_with_a_setuptools_of_its_own() {
    let scratch = Scratch::tiny_after("import pkg_resources", "define_macros=[('VALUE', '1')]");
    let (python, uv) = (TOOLS.python.display(), UV_DIR.display());
    scratch.shell(&format!(
        "'{python}' -m venv --without-pip bare; '{uv}/uv' pip install --quiet --no-cache --python bare 'setuptools>=82'"
    ));
    let built = run(&mut scratch.command(&["build", "tiny", "--python", "bare"])).succeeded();
    assert_eq!(scratch.value_of(&built), "1");
    built.said("(pkg-resources-gone), so it is tried again with setuptools<82");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_build_finds_the_cmake_of_an_environment_that_is_not_activated() {
    let code = "import subprocess\nvalue = subprocess.check_output(['cmake'], text=True)";
    let scratch = Scratch::tiny_after(code, "define_macros=[('VALUE', value.strip())]");
    scratch.write("bare/bin/cmake", "#!/bin/sh\necho 7\n");
    let python = TOOLS.python.display();
    scratch.shell(&format!("'{python}' -m venv --without-pip bare; chmod +x bare/bin/cmake"));
    let built = run(&mut scratch.command(&["build", "tiny", "--python", "bare"])).succeeded();
    assert_eq!(scratch.value_of(&built), "7");
}

#[test]
#[ignore = "needs torch, g++ 12 and micromamba: run `cargo xtask ci`"]
fn with_conda_a_source_that_gcc_14_refuses_is_cured_with_an_older_one_unless_that_was_named() {
    let scratch = Scratch::tiny("int *lax = 1;", "define_macros=[('VALUE', '1')]");
    let newer = concat!(env!("CARGO_TARGET_TMPDIR"), "/gcc-14/bin");
    let build = || {
        let mut build = scratch.build("tiny", &[]);
        build.env("PATH", format!("{newer}:{}:/usr/bin:/bin", UV_DIR.display()));
        build
    };
    run(build().env("CXX", format!("{newer}/g++"))).failed(1, "only warned of before version 14");
    let built = run(&mut build()).succeeded();
    assert_eq!(scratch.value_of(&built), "1");
    built.said("(c-too-lax), so it is tried again with /usr/bin/");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_glibc_that_is_too_new_for_torchs_cuda_is_cured_with_a_later_toolkit() {
    let scratch = Scratch::tiny("", "define_macros=[('VALUE', '1')]");
    scratch.write("tiny/kernel.cu", "__global__ void kernel() {}\n");
    let setup = "from setuptools import setup\nfrom torch.utils.cpp_extension import BuildExtension, CUDAExtension\n\
        setup(name='tiny', version='1.0', cmdclass={'build_ext': BuildExtension}, \
        ext_modules=[CUDAExtension('tiny', ['tiny.c', 'kernel.cu'], define_macros=[('VALUE', '1')])])\n";
    scratch.write("tiny/setup.py", setup);
    // These two headers stand in for glibc 2.42.
    scratch.write(
        "glibc/features.h",
        "#include_next <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 42\n",
    );
    scratch.write(
        "glibc/bits/mathcalls.h",
        "#include_next <bits/mathcalls.h>\n#ifdef __cplusplus\nextern double rsqrt(double) noexcept(true);\n#endif\n",
    );
    let mut build = scratch.command(&["build", "tiny", "--arch", "90"]);
    let built =
        run(build.arg("--python").arg(&TOOLS.python).env("CPLUS_INCLUDE_PATH", scratch.path("glibc")))
            .succeeded();
    built.said("(glibc-too-new), so it is tried again with CUDA 13.2").said("Verified");
}

#[test]
#[ignore = "needs torch and CMake: run `cargo xtask ci`"]
fn with_system_tools_cmake_leaves_a_torch_of_the_cache_out_of_the_rpath() {
    let scratch = Scratch::tiny("", "");
    scratch.write(
        "tiny/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(tiny C)\nlink_directories(${TORCH}/lib/)\n\
         add_library(tiny SHARED tiny.c)\ntarget_compile_definitions(tiny PRIVATE VALUE=1)\n\
         target_include_directories(tiny PRIVATE ${HEADERS})\ntarget_link_libraries(tiny c10)\n",
    );
    let setup = "import os, shutil, subprocess, sysconfig, torch\n\
        from setuptools import Extension, setup\nfrom setuptools.command.build_ext import build_ext\n\
        class Build(build_ext):\n def build_extension(self, _):\n  \
        places = [f'-DTORCH={torch.__path__[0]}', f'-DHEADERS={sysconfig.get_path(\"include\")}']\n  \
        subprocess.check_call(['cmake', '-B', 'made', *places])\n  \
        subprocess.check_call(['cmake', '--build', 'made'])\n  \
        os.makedirs(self.build_lib, exist_ok=True)\n  \
        shutil.copy('made/libtiny.so', self.get_ext_fullpath('tiny'))\n\
        setup(name='tiny', version='1.0', ext_modules=[Extension('tiny', [])], cmdclass={'build_ext': Build})\n";
    scratch.write("tiny/setup.py", setup);
    run(scratch.build("tiny", &[]).env("GPURIG_CACHE_DIR", &TOOLS.cache)).succeeded().said("Verified");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn an_unfetched_submodule_is_named() {
    let scratch = Scratch::tiny("#include <value.h>", "include_dirs=['third_party/values']");
    scratch.write("tiny/.gitmodules", "[submodule \"v\"]\r\n\tpath = third_party/values\r\n");
    let failed = run(&mut scratch.build("tiny", &[]))
        .failed(1, "the git submodule third_party/values was never fetched");
    failed.said("git submodule update --init");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn optional_kernels_are_told_their_switch_and_those_that_no_build_uses_are_let_be() {
    let scratch = Scratch::plain(SAMPLE);
    scratch.write("plain/plain/__init__.py", "");
    scratch.write("plain/plain/compiled_at_run_time.cu", "__global__ void k() {}\n");
    let setup = "from setuptools import setup\nsetup(name='plain', version='1.0', packages=['plain'])\n";
    scratch.write("plain/setup.py", setup);
    run(&mut scratch.build("plain", &[])).succeeded().said("the wheel is pure Python");
    scratch.write("plain/setup.py", setup.replace("])", "], package_data={'plain': ['*.so']})"));
    run(&mut scratch.build("plain", &[])).failed(1, "the wheel would be CPU-only");
    scratch.write("plain/setup.py", format!("import os\nos.getenv('PLAIN_BUILD_OPS')\n{setup}"));
    run(&mut scratch.build("plain", &[])).failed(1, "a switch that the build looks at: PLAIN_BUILD_OPS");
    scratch.write("plain/support/__init__.py", "import os\nos.getenv('USE_CUTLASS')");
    scratch.write("plain/setup.py", format!("import sys\nsys.path.append('.')\nimport support\n{setup}"));
    run(&mut scratch.build("plain", &[])).failed(1, "a switch that the build looks at: USE_CUTLASS");
}
