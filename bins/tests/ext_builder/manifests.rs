//! The two examples, on CUDA.

use gpurig_host::{CancelToken, Context, Environment};
use toolchain_probe::Python;

use crate::harness::{CMAKE_CORE, MOE, SAMPLE, Scratch};
use crate::run::run;
use crate::tools::TOOLS;

#[test]
#[ignore = "takes minutes: run `cargo xtask test ext-builder at_length`"]
fn at_length_the_mixture_of_experts_builds_with_its_features_on_and_off() {
    let scratch = Scratch::of(MOE);
    let facts = "from tiny_moe import kernels as k, version as v; print(hasattr(k, 'Exchange'), k.debug, v.__features__, v.__version__)";
    let usual = run(&mut scratch.build("source", &[]));
    assert_eq!(
        (usual.units(), scratch.python_with(&usual, facts).as_str()),
        ((3, 0), "True False ['nccl'] 1.1.0")
    );
    let members = usual.members();
    let metadata = &members["tiny_moe-1.1.0+cu130.torch2.11.dist-info/METADATA"];
    assert!(metadata.contains("\nLicense: MIT\nRequires-Dist: torch\n"), "{metadata}");
    assert!(
        members.values().any(|file| file.contains("libnccl.so.2"))
            && !scratch.path("source/tiny_moe/version.py").exists()
    );

    let flipped = run(scratch.build("source", &["--explain"]).env("USE_NCCL", "0").env("MOE_DEBUG", "1"));
    assert_eq!(
        (flipped.units(), scratch.python_with(&flipped, facts).as_str()),
        ((2, 0), "False True ['debug'] 1.1.0")
    );
    assert!(flipped.members().values().all(|file| !file.contains("libnccl")));
    flipped.said("routing.cu: its flags changed: ");
    assert_eq!(flipped.json()["plan"]["selection"], "--with debug --without nccl");
}

#[test]
#[ignore = "needs torch, nvcc and CMake: run `cargo xtask ci`"]
fn the_cmake_core_gets_a_binding_for_each_installed_framework_with_system_tools() {
    let scratch = Scratch::of(CMAKE_CORE);
    let (mut env, cancel) = (Environment::current().unwrap(), CancelToken::default());
    let context =
        Context::new(env.set("GPURIG_CACHE_DIR", &TOOLS.cache).set("UV_NO_CACHE", "1"), &cancel, &drop);
    let python = Python::inspect(&TOOLS.python, &context).unwrap();
    let jax = gpurig_python::package_folder(&python, &["jax==0.6.2"], &context).unwrap();

    let both = run(scratch.build("source", &["--parallel", "2"]).env("PYTHONPATH", jax));
    assert_eq!((both.units(), both.targets().as_str()), ((4, 0), r#"["sm_90"]"#));
    let facts = "import torch, saxpy, saxpy.for_torch as t, saxpy.for_jax as j; print(saxpy.describe(), callable(t.saxpy), type(j.handler()).__name__)";
    assert_eq!(scratch.python_with(&both, facts), "fused release True PyCapsule");
    let members = both.members();
    assert!(members.contains_key("saxpy/common/include/saxpy/saxpy.h"));
    assert!(members.contains_key("saxpy/common/util/arithmetic.cuh"));

    let torch_alone = run(&mut scratch.build("source", &[]));
    assert_eq!(torch_alone.said("the binding for jax is left out").units(), (0, 3));
    run(&mut scratch.build("source", &["--framework", "jax"])).failed(2, "needs jax");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn the_core_alone_builds_with_a_private_cmake_and_replaces_what_conflicts() {
    let scratch = Scratch::of(CMAKE_CORE);
    let site = scratch.make_environment();
    let rival = format!("{site}/saxpy_torch-1.dist-info");
    scratch.write(&format!("{rival}/METADATA"), "Metadata-Version: 2.1\nName: saxpy-torch\nVersion: 1\n");
    scratch.write(
        &format!("{rival}/RECORD"),
        "saxpy_torch-1.dist-info/METADATA,,\nsaxpy_torch-1.dist-info/RECORD,,\n",
    );
    scratch.edit("source/extension.toml", "conflicts =", "build-requires = [\"cmake==3.31.6\"]\nconflicts =");

    let mut build = scratch.command(&["build", "source", "--python", "env", "--install", "--debug"]);
    let built = run(build
        .env("CUDA_HOME", &TOOLS.toolkit)
        .env("NVTE_FRAMEWORK", "none")
        .env("NVTE_CUDA_ARCHS", "80;89")
        .env("SAXPY_FMA", "0"));
    assert_eq!((built.units(), built.targets().as_str()), ((2, 0), r#"["sm_80","sm_89"]"#));
    // The list goes on with ninja on a machine that has none.
    built.said("saxpy-torch was removed").said("Installing cmake==3.31.6");
    assert_eq!(scratch.shell("env/bin/python -c 'import saxpy; print(saxpy.describe())'"), "unfused debug\n");
    assert_eq!(scratch.shell(&format!("ls {site}")), "saxpy\nsaxpy-0.3.0.dist-info\n");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_module_without_torch_links_device_code_and_nvidias_libraries_and_must_import() {
    let scratch = Scratch::of(SAMPLE);
    let manifest = "package = { name = 'sample', version = '1', packages = ['sample'] }
        [[extension]]
        name = 'sample.inner'
        framework = 'none'
        sources = ['csrc/*.c*']
        defines = ['ANSWER=1', 'WITH_KERNEL', 'TORCH_EXTENSION_NAME=inner']
        libraries = ['cublas']
        flags = { nvcc = ['-rdc=true'], link = ['-Wl,--no-as-needed', '-lcublas'] }";
    scratch.write("source/extension.toml", manifest);
    let built = run(&mut scratch.build("source", &[]));
    assert_eq!((built.units(), built.targets().as_str()), ((2, 0), r#"["sm_90"]"#));
    assert!(
        built
            .members()
            .values()
            .any(|file| file.contains("libcublas.so.13") && file.contains("$ORIGIN/../nvidia/cu13/lib"))
    );
    scratch.edit("source/extension.toml", "sample.inner", "sample.other");
    run(&mut scratch.build("source", &[])).failed(1, "PyInit_other");
    scratch.edit("source/extension.toml", "['cublas']", "['absent']");
    run(&mut scratch.build("source", &[])).failed(1, "cannot find -labsent");
}
