//! The cache of finished wheels.

use gpurig_host::fs;

use crate::harness::{SAMPLE, Scratch};
use crate::run::run;

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_wheel_is_used_again_until_anything_that_went_into_it_changes() {
    let scratch = Scratch::of(SAMPLE);
    scratch.write("outside/offset.h", "constexpr int kOffset = 0;");
    scratch.write("outside/version", "1.0");
    scratch.write("source/csrc/offset.h", format!("#include {:?}", scratch.path("outside/offset.h")));
    let version = format!("version=Path({:?}).read_text()", scratch.path("outside/version"));
    scratch.edit("source/setup.py", "version=\"1.0\"", &version);
    // As pathlib does up to Python 3.10.
    let accessor = "type('Accessor', (), {'stat': os.stat})().stat('/')\nimport torch\n";
    scratch.edit("source/setup.py", "import torch\n", accessor);
    let command = || {
        let mut command = scratch.build("source", &["--cpu-only"]);
        command.env("SAMPLE_NO_KERNELS", "1");
        command
    };
    let is_reused = |command: &mut _| run(command).succeeded().json()["reused"] == true;

    let first = run(&mut command());
    let bytes = std::fs::read(first.wheel()).unwrap();
    let again = run(command().args(["--out", "other", "--jobs", "1"]).env("SSH_CLIENT", "elsewhere"));
    assert_eq!((again.units(), again.json()["reused"].as_bool()), ((0, 2), Some(true)));
    assert_eq!(again.json()["verification"], first.json()["verification"]);
    assert!(std::fs::read(again.wheel()).unwrap() == bytes);

    scratch.write("outside/offset.h", "constexpr int kOffset = 5;");
    assert_eq!(scratch.python_with(&run(&mut command()), "import sample_one; print(sample_one.host)"), "6");
    scratch.write("outside/version", "2.0");
    assert!(fs::name(&run(&mut command()).wheel()).starts_with("sample-2.0"));
    assert!(is_reused(&mut command()) && !is_reused(command().env("LDFLAGS", "-s")));
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn an_edit_a_damaged_wheel_or_the_flag_links_again() {
    let scratch = Scratch::of_manifest();
    let is_reused =
        |args: &[&str]| run(&mut scratch.build("source", args)).succeeded().json()["reused"] == true;
    assert_eq!([is_reused(&[]), is_reused(&[]), is_reused(&["--relink"])], [false, true, false]);
    scratch.shell("truncate -s 1000 cache/wheels-v1/*.wheel");
    assert_eq!([is_reused(&[]), is_reused(&[])], [false, true]);
    scratch.edit("source/csrc/offset.h", "0", "1");
    assert!(!is_reused(&[]));
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_build_that_compiles_nothing_keeps_the_earlier_chart() {
    let scratch = Scratch::of_manifest();
    let build = |args: &[&str]| run(scratch.build("source", &["--timings"]).args(args)).succeeded();
    let chart = build(&[]).chart();
    assert!(chart.contains("sample: 2 compiles"));
    let again = build(&[]);
    assert!(again.stderr.contains("the chart is that of an earlier build"), "{}", again.stderr);
    assert_eq!(again.chart(), chart);
    assert!(build(&["--out", "other"]).chart().contains("sample: 0 compiles"));
}
