//! The real flash-attn, from an empty cache. It is by far the longest test, and its name makes it start first.

use std::process::Command;

use gpurig_host::fs;
use serde_json::json;

use crate::harness::{SMALLEST, Scratch, TOOLS, run};

fn smallest_for(torch: &str, scratch: &Scratch) -> Command {
    let mut command = scratch.bare();
    command.args(SMALLEST).args(["--torch", torch, "--without", "dropout,alibi,softcap,local,uneven-k"]);
    // Spares a second download of torch.
    command.env("UV_CACHE_DIR", TOOLS.cache.join("uv-downloads"));
    command
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn an_empty_cache_becomes_a_real_flash_attn_wheel_and_the_newest_torch_costs_one_file() {
    let scratch = Scratch::new();
    let build_for = |torch| smallest_for(torch, &scratch);
    let built = run(&mut build_for("2.11.0"));
    assert_eq!(built.units(), (5, 0));
    assert_eq!(built.said("the numerical check did not run").json()["verification"]["gpu_check"], "not-run");
    assert!(
        fs::name(&built.wheel()).starts_with("flash_attn-2.8.3.post2-0_hdim32.bf16.inference.nodropout.")
    );

    let code = "import flash_attn, flash_attn_2_cuda as native, ctypes, os\n\
        ctypes.CDLL(native.__file__, os.RTLD_NOW)\n\
        library = open(native.__file__, 'rb').read()\n\
        print(flash_attn.__version__, callable(native.fwd), b'built with --without softcap' in library)";
    assert_eq!(scratch.torch_with(&built, code), "2.8.3.post2 True True");

    fs::create_dir(&scratch.path("elsewhere")).unwrap();
    let again = run(build_for("2.11.0").arg("--offline").current_dir(scratch.path("elsewhere")));
    assert_eq!((again.units(), &again.json()["reused"]), ((0, 5), &json!(true)));

    let built_for = built.json()["plan"]["python"].as_str().unwrap().to_owned();
    // It needs Python 3.12 or newer, and C++20. Verification imports the wheel.
    let toolkit = built.json()["plan"]["cuda"]["root"].as_str().unwrap().to_owned();
    let upgraded = run(build_for("2.16.0").env("CUDA_HOME", &toolkit));
    assert_eq!(upgraded.said("C++17 is raised, first in flash_api.cpp").units(), (1, 4));
    assert!([built, upgraded].iter().all(|done| !done.stderr.contains("does not compile with")));

    // Somebody else has the same nvcc from wheels, which share a folder with the other libraries that came with torch.
    let theirs =
        "cp -alL \"$(echo cache/environments-v2/torch-2.11*/lib/python*/site-packages/nvidia/cu13)\" cu13";
    scratch.shell(&format!("{theirs}; cp -aln '{toolkit}'/. cu13"));
    run(&mut scratch.command(&["cache", "push", "--shared-cache", "team"])).succeeded();
    let mut colleague = scratch.bare();
    colleague.args(SMALLEST).args([
        "--without",
        "dropout,alibi,softcap,local,uneven-k",
        "--shared-cache",
        "team",
    ]);
    colleague.arg("--python").arg(built_for).env("CUDA_HOME", scratch.path("cu13"));
    assert_eq!(run(colleague.env("GPURIG_CACHE_DIR", scratch.path("another cache"))).units(), (0, 5));
}

#[test]
#[ignore = "takes minutes: run `cargo xtask test ext-builder at_length`"]
fn at_length_pip_and_uv_install_the_real_flash_attn_and_causal_conv1d() {
    let scratch = Scratch::new();
    assert_eq!(run(&mut smallest_for("2.11.0", &scratch)).units(), (5, 0));
    crate::installers::real::pip_and_uv_install_flash_attn_and_causal_conv1d(&scratch.path("cache"));
}
