//! `gpurig accept` on this machine.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Desk, REAL, STAND_INS};
use crate::run::{Finished, run};

const QUICK: &str = "accept --quick --json";

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn one_gpu_passes_and_all_that_it_cannot_test_is_listed() {
    let desk = Desk::new();
    let passed = desk.ask("*/*/lone */*/volta */*/hot", "accept --json --html page.html");
    assert_eq!((passed.outcome(), passed.codes()), ("passed: ".into(), vec!["throttled".into()]));
    let untested = passed.checks("not-tested", false);
    for name in [
        "peer-copies",
        "node-collectives",
        "rail",
        "pair",
        "cluster-collectives",
        "GPU 0 gemm-16",
        "GPU 0 host-to-device",
    ] {
        assert!(untested.contains(&name.into()), "{name}: {untested:?}");
    }
    let page = std::fs::read_to_string(desk.path("page.html")).unwrap();
    assert!(page.contains("<td>&#60;S&#38;") && page.contains("61 °C, 690 W, 1755 to 1755 MHz"), "{page}");
    desk.write("notes", "mine");
    desk.ask("", "accept --html notes").failed(2, "is not a page of gpurig accept's");
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn amds_gpus_pass_through_hip_hipblas_and_rccl_and_a_wrong_product_does_not() {
    let desk = Desk::new();
    let on_amd = |faults, line| {
        run(desk
            .command(faults, line)
            .env("LD_LIBRARY_PATH", STAND_INS.join("amd"))
            .env("HIP_VISIBLE_DEVICES", "0,1"))
    };
    let passed = on_amd("", "accept --json");
    assert_eq!(passed.outcome(), "passed: ");
    assert!(passed.checks("passed", true).contains(&"GPU 1 gemm".into()));
    assert!(passed.json()["nodes"][0]["nccl"].as_str().unwrap().starts_with("RCCL 2.99.1 at "));
    assert_eq!(on_amd("*/1/wrong-gemm", QUICK).outcome(), "failed: GPU 1 gemm");
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn what_could_not_run_makes_it_incomplete() {
    let desk = Desk::new();
    let busy = desk.ask("*/1/busy", QUICK);
    assert!(busy.outcome().starts_with("incomplete: GPU 1 memory-kernels"), "{}", busy.outcome());
    assert_eq!(busy.detail("gemm"), "others are using it");
    assert!(desk.ask("*/*/lone */*/no-nvml", QUICK).outcome().starts_with("incomplete: GPU 0 ecc, "));
    let without_nccl = run(desk.command("", QUICK).env("NCCL_HOME", "absent"));
    assert_eq!(without_nccl.outcome(), "incomplete: node-collectives");
    assert_eq!(desk.ask("*/1/unreadable */1/ecc", QUICK).outcome(), "incomplete: GPU 1 ecc, GPU 1 nvlink");
    assert!(desk.ask("*/1/no-blas", QUICK).outcome().starts_with("incomplete: GPU 1 gemm"));
    assert!(desk.ask("*/1/exclusive", QUICK).outcome().starts_with("incomplete: GPU 1 memory-kernels"));
    assert_eq!(desk.ask("*/*/small-shm", QUICK).outcome(), "incomplete: node-collectives");
    assert_eq!(
        run(desk.command("", QUICK).env("CUDA_VISIBLE_DEVICES", "0,1,2")).outcome(),
        "incomplete: gpus"
    );

    let in_container = run(desk
        .command("", QUICK)
        .env_remove("CUDA_VISIBLE_DEVICES")
        .env("NVIDIA_VISIBLE_DEVICES", "a,b,c"));
    assert_eq!(in_container.detail("gpus"), "it has 2 GPUs, and NVIDIA_VISIBLE_DEVICES=a,b,c names 3");

    // The real cuBLAS is loaded, and has no GPU to start on.
    let path = std::env::join_paths([STAND_INS.join("driver"), REAL.join("cu13/lib")]).unwrap();
    let with_real = run(desk.command("*/*/lone", QUICK).env("LD_LIBRARY_PATH", &path));
    assert_eq!(with_real.outcome(), "incomplete: GPU 0 gemm");
    assert!(with_real.detail("gemm").contains("libcublas.so.13 does not start"));
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn only_gpus_on_a_board_must_have_all_their_links_and_reach_each_other() {
    let desk = Desk::new();
    assert_eq!(
        desk.ask("*/*/no-peer", QUICK).outcome(),
        "failed: GPU 0 to GPU 1 peer-to-peer, GPU 1 to GPU 0 peer-to-peer"
    );
    let in_slots = desk.ask("*/*/no-peer */*/bridged", QUICK);
    assert_eq!(in_slots.outcome(), "passed: ");
    assert!(!in_slots.checks("passed", true).contains(&"peer-copies".into()));
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn parts_that_are_all_alike_fail_against_a_floor_an_order_and_a_baseline() {
    let desk = Desk::new();
    let slow = "failed: GPU 0 host-to-device, GPU 0 device-to-host";
    assert_eq!(desk.ask("*/*/lone */*/slow-link */*/h100", QUICK).outcome(), slow);
    assert_eq!(desk.ask("*/*/lone */*/slow-link */*/h100 */*/gen4", QUICK).outcome(), "passed: ");

    let good = desk.ask("*/*/lone", "accept --json").succeeded().stdout;
    desk.write("good.json", format!("\u{feff}{}", good.replace('\n', " \r\n")));
    let against = |faults, flags| desk.ask(faults, &format!("{QUICK} {flags}"));
    assert_eq!(against("*/*/lone */*/slow-link", "--baseline good.json").outcome(), slow);
    assert_eq!(against("*/*/lone */*/other-model", "--baseline good.json").outcome(), "failed: GPU 0 model");

    desk.write("quick.json", desk.ask("*/*/lone", QUICK).succeeded().stdout);
    let slower = |flags| against("*/*/lone */*/slow-gemm", flags).outcome();
    assert_eq!(slower("--baseline quick.json"), "failed: GPU 0 gemm-16");
    // A GPU may be slower once it is hot.
    assert_eq!(slower("--baseline quick.json --burn 2s"), "passed: ");

    desk.write(
        "order",
        "gpus = 1\nmodel = 'p1'\ndriver = '580.65'\nnvlinks = 4\n[least]\nmemory-bandwidth = 800",
    );
    assert_eq!(against("*/*/lone", "--expect order --baseline good.json").outcome(), "passed: ");
    desk.write(
        "order",
        "gpus = 2\nmodel = 'P2'\ndriver = '580.6'\nnvlinks = 6\nports = 99\n[least]\nmemory-bandwidth = 901",
    );
    assert_eq!(
        against("*/*/lone", "--expect order").outcome(),
        "failed: gpus, GPU 0 model, driver, GPU 0 nvlink, ports, GPU 0 memory-bandwidth"
    );
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn ctrl_c_still_leaves_a_report_with_what_the_load_did_to_the_counters() {
    let desk = Desk::new();
    let child = desk.start_until_stuck(
        &mut desk.command("*/*/lone */0/stuck-gemm */0/late-ecc", "accept --json --html page"),
    );
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let stopped = Finished::from(child.wait_with_output().unwrap());
    assert_eq!(
        (stopped.outcome(), stopped.detail("gemm")),
        ("failed: GPU 0 ecc".into(), "the run was interrupted".into())
    );
    assert!(
        stopped.checks("passed", true).contains(&"GPU 0 memory-pattern".into())
            && desk.path("page").is_file()
    );
}
