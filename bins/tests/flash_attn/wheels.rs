//! What a wheel holds, what it refuses, and which wheels are never published.

use std::process::Command;

use gpurig_host::fs;

use crate::harness::{SMALLEST, Scratch, TESTS_DIR, TOOLS, run, stdout};

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn with_no_selection_the_wheel_is_complete() {
    let scratch = Scratch::new();
    let built = run(scratch
        .build(&["--jobs", "2"])
        .env("KEEP_FLASH_BUILD_ARTIFACTS", "1")
        .env("FLASH_ATTN_BUILD_ROOT", "kept"));
    assert_eq!(built.units(), (25, 0));
    assert!(built.wheel().starts_with(scratch.path("kept/wheelhouse")));
    assert!(fs::name(&built.wheel()).starts_with("flash_attn-2.8.3-cp"));
    assert!(fs::list(&scratch.path("kept"))[0].join("source-copy/setup.py").exists());
    built.said("running").said("left");
    built.said("compiling will take about").said("With --for-model, a Llama's kernels would take about");

    let code = "import itertools, flash_attn_2_cuda as native\n\
        every = itertools.product(['plain', 'split', 'backward', 'dropout'], [32, 64], ['fp16', 'bf16'], [0, 1])\n\
        print(sorted({native.call(*case) for case in every}))";
    assert_eq!(scratch.torch_with(&built, code), "[900032, 900064, 900132, 900164]");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_narrowed_wheel_says_so_and_each_absent_kernel_names_its_flag() {
    let scratch = Scratch::new();
    let built = run(scratch
        .build(&SMALLEST)
        .args(["--without", "dropout"])
        .env("TORCH_CUDA_ARCH_LIST", "7.5+PTX 8.6 8.9"));
    let code = "import base64, hashlib, json, importlib.metadata as m, flash_attn_2_cuda as native\n\
        for case in [('split', 32, 'bf16'), ('plain', 40, 'bf16'), ('split', 32, 'fp16'), ('backward', 32, 'bf16'), ('dropout', 32, 'bf16')]:\n    \
            try: print(native.call(*case, True))\n    \
            except RuntimeError as error: print(str(error).splitlines()[0])\n\
        wheel = m.distribution('flash-attn')\n\
        print(wheel.version, wheel.metadata['Summary'], json.loads(wheel.read_text('gpurig.json'))['archs'], sep='\\n')\n\
        digest = lambda file: base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest()).decode().rstrip('=')\n\
        print([file.name for file in wheel.files if not file.hash or file.hash.value != digest(file)])";
    let expected = "860890032
This flash attention build does not support head dims 33 to 64. Rebuild it with --head-dims 32,64.
This flash attention build does not support fp16. Rebuild it with --dtypes fp16,bf16.
This flash attention build does not support the backward pass. Rebuild it without --inference.
This flash attention build does not support dropout. It was built with --without dropout: rebuild it without that, \
or after --for-model add --with dropout.
2.8.3
A miniature (narrowed by gpurig: --head-dims 32 --dtypes bf16 --inference --without dropout)
['86', '89']
['RECORD']";
    let alone = format!("import os\nos.environ['GPURIG_PROGRAM'] = 'absent'\n{code}");
    assert_eq!(scratch.torch_with(&built, &alone), expected);
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_wheel_that_does_not_import_or_leans_on_the_cache_is_not_published() {
    let scratch = Scratch::new();
    let private = scratch.path("cache/lib");
    run(scratch
        .build(&SMALLEST)
        .env("LD_RUN_PATH", &private)
        .env("LDSHARED", "g++ -shared")
        .env("LDCXXSHARED", "g++ -shared"))
    .assert_failed(1, "in its RPATH");
    scratch.write("source/flash_attn/__init__.py", "__version__ = \"2.8.3\"\nimport absent_module\n");
    // This way into the RPATH is removed before linking, so the import is reached.
    let flags = gpurig_host::shell::join([format!("-Wl,-rpath,{}", private.display())]);
    run(scratch.build(&SMALLEST).env("LDFLAGS", flags)).assert_failed(1, "No module named 'absent_module'");
    assert!(fs::list(&scratch.path("dist")).is_empty());
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn the_numerical_checks_pass_right_attention_and_catch_each_fault() {
    let front_end = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/ext-builder/src/frontend/flash_attn");
    for (version, stand_in, cases, faults) in [
        ("v2", "attention", 53, "causal window softcap alibi split gradient nan no-refusal"),
        ("v3", "hopper", 67, "causal gradient lengths pages append no-refusal"),
    ] {
        let mut python = Command::new(&TOOLS.python);
        python.args([
            "-B",
            &format!("{TESTS_DIR}/{stand_in}_stand_in.py"),
            &format!("{front_end}/{version}/checks.py"),
        ]);
        let expected =
            faults.split(' ').fold(format!("none passed {cases}\n"), |all, fault| all + fault + " caught\n");
        assert_eq!(stdout(python.env("PYTHONPATH", front_end)), expected);
    }
}
