//! Bad input is refused with its cause and a fix, and before any download.

use crate::harness::{SMALLEST, Scratch, run};

#[test]
fn each_unusable_variable_is_named() {
    let scratch = Scratch::new();
    let variables = [
        ("FLASH_ATTN_VERSION", "2.6.3"),
        ("FLASH_ATTN_CUDA_ARCHS", "ninety"),
        ("TORCH_CUDA_ARCH_LIST", "7.5+PTX"),
        ("SLURM_MAX_JOBS", "four"),
        ("MAX_JOBS", "-1"),
        ("NVCC_THREADS", "-1"),
        ("CUDA_HOME", "/dev"),
        ("DEFAULT_CUDA_HOME", "/nowhere"),
        ("CC", "false"),
        ("CXX", "no-such-compiler"),
        ("CUDAHOSTCXX", "true"),
        ("NVCC_APPEND_FLAGS", "-DFLASHATTENTION_DISABLE_BACKWARD"),
        ("KEEP_FLASH_BUILD_ARTIFACTS", "perhaps"),
        ("FLASH_ATTN_LOCAL_VERSION", "a+b"),
        ("FLASH_ATTN_TMP_ROOT", "/dev/null/x"),
        ("FLASH_ATTN_TMPDIR", "/dev/null/x"),
        ("FLASH_ATTN_BUILD_ROOT", "/dev/null/x"),
        ("FLASH_ATTN_WHEEL_DIR", "/dev/null/x"),
        ("FLASH_ATTN_SRC_PARENT", "/dev/null/$x"),
    ];
    for (name, value) in variables {
        let refused = run(scratch.bare().args(["--offline", "--torch", "2.11.0"]).env(name, value));
        refused.assert_failed(2, &format!("{name}={value}: "));
        assert!(refused.json()["error"]["fix"].is_string());
    }
}

#[test]
fn a_dry_run_on_a_bare_machine_plans_without_downloading() {
    let scratch = Scratch::new();
    let plan = |args: &[&str]| run(scratch.bare().args(["--dry-run", "--torch", "2.11.0"]).args(args));
    assert_eq!(plan(&[]).units(), (73, 0));
    assert_eq!(plan(&["--version", "2.7.4.post1"]).units(), (85, 0));

    let llama = plan(&[
        "--arch",
        "7.5+PTX;8.6",
        "--for-model",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/models/llama.json"),
    ]);
    assert_eq!(llama.units(), (7, 0));
    assert_eq!(llama.json()["plan"]["archs"], serde_json::json!(["86"]));
    llama.said("target 75+PTX is dropped");
    llama.said("--head-dims 128 --dtypes bf16 --without dropout,alibi,softcap,local,uneven-k");
    plan(&["--arch", "89"]).said("no backward pass with dropout above head dim 192").json();
    assert_eq!(gpurig_host::fs::list(&scratch.path("cache")), [scratch.path("cache/builds-v1")]);
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_failed_compile_shows_its_first_error_and_a_log_that_outlasts_the_build() {
    let scratch = Scratch::new();
    scratch.write(
        "source/csrc/flash_attn/src/device_only.h",
        "#warning noise\nconstexpr long kOnDevice = mistake;\n",
    );
    let failed = run(&mut scratch.build(&SMALLEST));
    failed.assert_failed(1, "device_only.h(2): error: identifier \"mistake\" is undefined");
    let log = failed.json()["error"]["log"].as_str().unwrap().to_owned();
    assert!(failed.stderr.contains(&log) && std::fs::read_to_string(log).unwrap().contains("#warning noise"));
    assert!(gpurig_host::fs::list(&scratch.path("dist")).is_empty());
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn flags_that_would_break_the_wheel_are_refused_however_they_arrive() {
    let scratch = Scratch::new();
    run(scratch.build(&SMALLEST).env("NVCC_APPEND_FLAGS", "--frobnicate"))
        .assert_failed(2, "NVCC_APPEND_FLAGS=--frobnicate: ");

    scratch.edit("source/setup.py", "\"--threads\"", "\"-DFLASHATTENTION_DISABLE_BACKWARD\", \"--threads\"");
    run(&mut scratch.build(&SMALLEST))
        .assert_failed(1, "FLASHATTENTION_DISABLE_BACKWARD is not yours to set");
}
