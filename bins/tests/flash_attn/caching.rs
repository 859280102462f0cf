//! What hits the cache and what must not, with the real nvcc.

use std::process::Command;

use gpurig_host::fs;

use crate::harness::{Finished, SMALLEST, Scratch, TOOLS, run, start, stdout};

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn another_folder_hits_and_each_real_change_misses() {
    let (first, other) = (Scratch::new(), Scratch::new());
    let dry_run = || run(first.build(&SMALLEST).arg("--dry-run")).units();
    assert_eq!(dry_run(), (5, 0));
    assert!(!first.path("dist").exists());
    assert_eq!(run(&mut first.build(&SMALLEST)).units(), (5, 0));
    assert_eq!(dry_run(), (0, 5));

    let elsewhere = || {
        let mut command = other.build(&SMALLEST);
        command
            .env("GPURIG_CACHE_DIR", first.path("cache"))
            .env("FLASH_ATTN_TMP_ROOT", other.path("scratch"));
        command
    };
    assert_eq!(run(elsewhere().env("NVCC_THREADS", "2")).units(), (0, 5));
    assert_eq!(run(first.build(&["--head-dims", "32", "--dtypes", "bf16"]).arg("--dry-run")).units(), (2, 5));
    assert_eq!(run(elsewhere().arg("--dry-run").env("NVCC_APPEND_FLAGS", "-lineinfo")).units(), (4, 1));
    assert_eq!(run(elsewhere().args(["--dry-run", "--arch", "80"])).units(), (4, 1));

    // Only the device pass reads this header.
    let header = other.path("source/csrc/flash_attn/src/device_only.h");
    let time = header.metadata().unwrap().modified().unwrap();
    std::fs::write(&header, "constexpr long kOnDevice = 2;\n").unwrap();
    std::fs::File::open(header).unwrap().set_modified(time).unwrap();
    assert_eq!(run(&mut elsewhere()).units(), (4, 1));
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_moved_toolkit_hits_and_a_changed_part_of_it_misses() {
    let scratch = Scratch::new();
    assert_eq!(run(&mut scratch.build(&SMALLEST)).units(), (5, 0));
    let moved = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let toolkit = moved.path().join("cuda");
    stdout(Command::new("cp").arg("-R").arg(&TOOLS.toolkit).arg(&toolkit));
    let would_compile =
        || run(scratch.build(&SMALLEST).arg("--dry-run").env("CUDA_HOME", &toolkit)).units().0;
    assert_eq!(would_compile(), 0);

    for part in ["bin/ptxas", "nvvm/bin/cicc"] {
        let (path, original) = (toolkit.join(part), TOOLS.toolkit.join(part));
        std::fs::write(&path, [std::fs::read(&original).unwrap(), vec![0]].concat()).unwrap();
        assert_eq!(would_compile(), 4, "{part}");
        std::fs::copy(original, path).unwrap();
    }
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn two_builds_share_a_cache_at_once_and_a_truncated_entry_is_rebuilt() {
    let scratch = Scratch::new();
    let both = ["one", "two"].map(|out| start(scratch.build(&SMALLEST).args(["--jobs", "1", "--out", out])));
    for finished in both.map(Finished::of) {
        assert!(finished.wheel().is_file());
    }
    assert!(fs::list(&scratch.path("cache/builds-v1")).is_empty());

    let entries = fs::list(&scratch.path("cache/objects-v1")).into_iter().flat_map(|dir| fs::list(&dir));
    let is_kernel = |path: &std::path::PathBuf| {
        String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(".nv_fatbin")
    };
    let kernel = entries.into_iter().find(is_kernel).unwrap();
    std::fs::File::options().write(true).open(kernel).unwrap().set_len(1000).unwrap();
    assert_eq!(run(scratch.build(&SMALLEST).arg("--relink")).units(), (4, 1));
}
