//! FlashAttention-3, with its real `setup.py`, host unit and list of files, and kernels that compile in a second.

use std::io::Read;
use std::process::Command;

use gpurig_host::{CancelToken, Context, Environment, fs};
use gpurig_python::Sdist;

use crate::harness::{Finished, Scratch, TOOLS, run, stdout};
use crate::tools::Tools;

const NAMED: &str = "copy.tar.gz#subdirectory=hopper";
const LIBRARY: &str = "flash_attn_3/_C.abi3.so";
const LLAMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/models/llama.json");

fn hollow_copy() -> Scratch {
    let (scratch, mut env, cancel) =
        (Scratch::new(), Environment::current().unwrap(), CancelToken::default());
    let context = Context::new(env.set("GPURIG_CACHE_DIR", &TOOLS.cache), &cancel, &drop);
    let sdist = Sdist::find("xformers", "==0.0.34", None, &context).unwrap().fetch(&context).unwrap();
    let members = ["hopper", "csrc/cutlass/include"]
        .map(|part| format!("xformers-0.0.34/third_party/flash-attention/{part}"));
    stdout(
        Command::new("tar")
            .arg("-xf")
            .arg(sdist)
            .arg("--strip-components=2")
            .args(members)
            .current_dir(scratch.path("")),
    );
    for way in ["fwd", "bwd", "fwd_combine"] {
        scratch.write(
            &format!("flash-attention/hopper/flash_{way}_launch_template.h"),
            include_str!("hollow_hopper.h"),
        );
    }
    let scheduler = "#include \"flash_fwd_launch_template.h\"\n\
        void prepare_varlen_num_blocks(Flash_fwd_params &, cudaStream_t, bool, int, int, bool) { hollow<0, false><<<1, 1>>>(nullptr); }";
    scratch.write("flash-attention/hopper/flash_prepare_scheduler.cu", scheduler);
    scratch.shell("tar -czf copy.tar.gz flash-attention");
    scratch
}

fn library(built: &Finished) -> String {
    let mut bytes = Vec::new();
    built.archive().by_name(LIBRARY).unwrap().read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_llamas_wheel_has_each_familys_kernels_for_its_own_target_and_names_what_it_lacks() {
    let scratch = hollow_copy();
    let build = |more: &[&str]| {
        run(scratch
            .with_tools(&["flash-attn", "--source", NAMED, "--for-model", LLAMA], more)
            .arg("--offline"))
    };
    let built = build(&["--arch", "80;90"]);
    assert_eq!((built.units(), &built.json()["plan"]["archs"][1]), ((14, 0), &"90a".into()));
    assert!(
        fs::name(&built.wheel())
            .starts_with("flash_attn_3-3.0.0b1-0_hdim128.bf16.nosoftcap.nolocal.nomixeddims-")
    );
    let text = library(&built);
    for advice in [
        "head dims 1 to 64. Rebuild it with --head-dims 64,128.",
        "fp8. Rebuild it with --dtypes bf16,fp8.",
        "tanh softcapping. It was built with --without softcap",
        "local attention. It was built with --without local",
    ] {
        assert!(text.contains(advice), "{advice}");
    }
    assert!(!text.contains(".nv_debug_line_sass"));
    built.archive().extract(scratch.path("site")).unwrap();
    let listing =
        stdout(Command::new(TOOLS.cuobjdump()).arg("-lelf").arg(scratch.path("site").join(LIBRARY)));
    assert_eq!([".sm_80", ".sm_90"].map(|target| listing.matches(target).count()), [7, 8], "{listing}");

    let narrower = build(&["--arch", "90", "--inference"]);
    assert_eq!(narrower.units(), (0, 8));
    assert!(library(&narrower).contains("this GPU. Rebuild it with 80 in --arch."));
    // As in release 2.8, where one unit includes the forward files of all head dims.
    scratch.edit(
        "flash-attention/hopper/setup.py",
        "HEAD_DIMENSIONS_FWD = HEAD_DIMENSIONS_BWD",
        "HEAD_DIMENSIONS_FWD = ['all']",
    );
    let gathered = run(&mut scratch.with_tools(
        &["flash-attn", "--source", "flash-attention/hopper", "--for-model", LLAMA],
        &["--inference"],
    ));
    assert_eq!(gathered.said("compiled flash_fwd_hdimall_bf16_sm90.cu").units(), (5, 3));
    assert!(library(&gathered).contains("head dims 1 to 64. Rebuild it with --head-dims 64,128."));

    // `build` knows it by its files.
    let complete =
        run(&mut scratch.with_tools(&["build", NAMED, "--dry-run", "--offline"], &["--arch", "80;90"]));
    assert_eq!(complete.json()["units"]["total"], 293, "{}", complete.stderr);
}

#[test]
#[ignore = "takes minutes: run `cargo xtask test ext-builder at_length`"]
fn at_length_with_both_torches_the_older_cuda_downloads_no_compiler() {
    let (scratch, older) = (hollow_copy(), Tools::install("2.5.1"));
    let mut build = scratch.command(&["flash-attn", "--source", NAMED, "--for-model", LLAMA, "--inference"]);
    build
        .arg("--python")
        .arg(&older.python)
        .env("CUDA_HOME", &older.toolkit)
        .env("FLASH_ATTENTION_HOME", scratch.path("home"));
    assert_eq!(run(&mut build).said("no other nvcc is downloaded").units(), (8, 0));
    assert!(!scratch.path("home").exists());
}
