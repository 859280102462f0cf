//! Files that share templates compile as one where cores are the limit.

use crate::harness::{SMALLEST, Scratch, run};

const EVERY_ANSWER: &str = "import flash_attn_2_cuda as native\n\
    print({native.call(what, 32, 'bf16', causal) for what in ['plain', 'split'] for causal in [0, 1]})";

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn the_cores_decide_what_is_merged_and_any_other_number_of_them_reuses_it() {
    for (jobs, merged, other_jobs) in [("1", 4, "8"), ("8", 0, "1")] {
        let scratch = Scratch::new();
        let built = run(scratch.build(&SMALLEST).args(["--jobs", jobs, "--timings"]));
        assert_eq!(built.units(), (5, 0));
        assert_eq!(built.stderr.matches("as one with 3 more").count(), merged, "{}", built.stderr);
        assert_eq!(scratch.python_with(built.wheel(), EVERY_ANSWER), "{900032}\n");
        let chart = std::fs::read_to_string(built.json["timings"].as_str().unwrap()).unwrap();
        assert_eq!(chart.contains("merged_fwd_and_split_hdim32_bf16"), merged > 0);
        // Both dtypes and the backward pass.
        let wider = run(&mut scratch.build(&["--head-dims", "32", "--jobs", other_jobs, "--dry-run"]));
        assert_eq!(wider.units(), (8, 5));
    }
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn files_that_clash_when_merged_are_compiled_one_by_one_and_then_cached_so() {
    let scratch = Scratch::new();
    for file in ["flash_fwd_hdim32_bf16_sm80.cu", "flash_fwd_hdim32_bf16_causal_sm80.cu"] {
        scratch.prepend(file, "struct Private {};");
    }
    let build = || run(scratch.build(&SMALLEST).args(["--jobs", "1", "--relink"]));
    let built = build();
    assert!(built.stderr.contains("so files are now compiled one by one"), "{}", built.stderr);
    assert_eq!(scratch.python_with(built.wheel(), EVERY_ANSWER), "{900032}\n");
    assert_eq!([built.units(), build().units()], [(5, 0), (0, 5)]);
}
