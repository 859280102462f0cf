//! The GPU path, on a simulated device that runs the real kernels' source at 1 GB/s, or 78% of its pin rate.

use std::process::Command;

use gpurig_host::{CancelToken, Context, Environment};

use crate::harness::{DEFAULT_REPORT, KERNELS, Scratch, run};

#[test]
#[ignore = "needs g++ 12: run `cargo xtask ci`"]
fn each_dtype_verifies_and_counts_its_bytes_rightly_at_a_size_that_fills_no_tile() {
    for (dtype, bytes) in [("fp32", 1_200_004), ("fp16", 1_200_006), ("bf16", 1_200_006)] {
        let args = ["--dtype", dtype, "--max-mib", "9", "--transfers", "--chart", "c.svg", "--json"];
        let measured = run(Scratch::new().with_gpu(&args).env("GPU_FREE", "6000035")).succeeded();
        let device = &measured.json()["devices"][0];
        assert_eq!((&device["buffer_bytes"], measured.codes()), (&bytes.into(), vec![]));
        let rounded = |value: &serde_json::Value| format!("{:.3}", value.as_f64().unwrap() * 1e3);
        for kernel in KERNELS {
            assert_eq!(
                [&device["results"][kernel]["tbps"], &device["sweep"][0]["tbps"][kernel]].map(rounded),
                ["1.000"; 2]
            );
        }
        assert_eq!(
            ["host_to_device", "device_to_host"].map(|way| rounded(&device["transfers"][way]["tbps"])),
            ["0.250"; 2]
        );
    }
}

#[test]
#[ignore = "needs g++ 12: run `cargo xtask ci`"]
fn one_block_at_a_wrong_index_fails_each_kernel_and_leaves_no_report() {
    for kernel in KERNELS {
        let scratch = Scratch::new();
        let failed = run(scratch.with_gpu(&[]).env("GPU_FAULTY_KERNEL", kernel))
            .failed(1, &format!("device 0: {kernel} "));
        assert!(failed.stdout.is_empty() && scratch.is_empty());
    }
}

#[test]
#[ignore = "needs g++ 12: run `cargo xtask ci`"]
fn a_yaml_reader_finds_the_old_keys_first_in_the_default_file() {
    let scratch = Scratch::new();
    let workdir = "odd: name #1";
    gpurig_host::fs::create_dir(&scratch.path(workdir).join(".humanize")).unwrap();
    let args =
        ["--workdir", workdir, "--hip-visible-devices", "3", "--all-devices", "--sweep", "--transfers"];
    let printed =
        run(scratch.with_gpu(&args).env("GPU_COUNT", "2").env("GPU_CACHE", "9999999")).succeeded().stdout;
    let file = format!("{workdir}/{DEFAULT_REPORT}");
    assert_eq!(scratch.read(&file), printed);

    let (mut env, cancel) = (Environment::current().unwrap(), CancelToken::default());
    let context = Context::new(
        env.set("GPURIG_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/yaml")),
        &cancel,
        &drop,
    );
    let python = toolchain_probe::Python::on_path(&context).next().unwrap();
    let yaml = gpurig_python::package_folder(&python, &["pyyaml"], &context).unwrap();
    let code = "import sys, yaml\n\
        (top, report), = yaml.safe_load(open(sys.argv[1], encoding='utf-8')).items()\n\
        print(top, *list(report)[:17])\n\
        print(*report['results'], *list(report['results']['read_reduce'].items())[:3])\n\
        print(report['cwd'].split('/')[-1], *(report[key] for key in ['hip', 'device_name', 'gcn_arch']), sep='|')";
    let read = run(Command::new(python.executable)
        .args(["-c", code])
        .arg(scratch.path(&file))
        .env("PYTHONPATH", yaml));
    assert_eq!(
        read.succeeded().stdout,
        "device_bandwidth_calibration timestamp_utc host cwd python torch hip hip_visible_devices device_index \
         device_name gcn_arch dtype buffer_bytes total_mem_bytes free_mem_bytes_at_start warmup iters results\n\
         write_fill copy_read_write triad_2read_1write read_reduce \
         ('tbps', 0.001) ('us_per_iter', 1048.576) ('bytes_moved', 1048576)\n\
         odd: name #1|6.3.42134|Simulated GPU 3|gfx90a:xnack-\n"
    );
}

#[test]
#[ignore = "needs g++ 12: run `cargo xtask ci`"]
fn a_buffer_in_cache_and_a_figure_above_the_pin_rate_are_flagged() {
    let flagged =
        run(Scratch::new().with_gpu(&["--pin-rate", "0.0009", "--json"]).env("GPU_CACHE", "52428800"));
    assert!(flagged.stderr.contains("these figures are of cache, not memory"));
    assert_eq!(flagged.succeeded().codes(), ["cache", "above-pin-rate"]);
}

#[test]
#[ignore = "needs g++ 12: run `cargo xtask ci`"]
fn a_gpu_that_does_not_start_is_an_error_and_never_the_cpu() {
    let failed = run(Scratch::new().with_gpu(&[]).env("GPU_STATUS", "35")).failed(1, "cannot start HIP");
    assert!(failed.stdout.is_empty());
}

#[test]
#[ignore = "needs g++ 12: run `cargo xtask ci`"]
fn a_health_check_names_the_slow_and_the_broken_device_and_reports_the_rest() {
    let scratch = Scratch::new();
    gpurig_host::fs::create_dir(&scratch.path(".humanize")).unwrap();
    let node = |args: &[&str]| {
        let mut command = scratch.with_gpu(args);
        command.args(["--all-devices", "--json"]).env("GPU_COUNT", "3");
        command
    };
    run(&mut node(&["--min-percent", "78"])).succeeded();
    let healthy = scratch.read(DEFAULT_REPORT);
    run(&mut node(&["--baseline", DEFAULT_REPORT])).succeeded();

    let mut sick = node(&["--min-percent", "78", "--baseline", DEFAULT_REPORT]);
    sick.env("GPU_HALF_SPEED", "2").env("GPU_FAULTY_DEVICE", "1").env("GPU_FAULTY_KERNEL", "copy");
    let sick = run(&mut sick).failed(1, "device 2: under 78% of the pin rate: write_fill at 39.1%");
    assert_eq!(
        sick.codes(),
        ["device-failed", "below-min-percent", "below-baseline", "below-siblings", "device-missing"]
    );
    assert_eq!(sick.json()["devices"].as_array().unwrap().len(), 2);
    assert_eq!(scratch.read(DEFAULT_REPORT), healthy, "the baseline must not be overwritten");
}

#[test]
#[ignore = "needs g++ 12: run `cargo xtask ci`"]
fn a_slow_host_link_fails_against_either_form_of_baseline_and_no_folder_is_made() {
    let scratch = Scratch::new();
    let json = run(&mut scratch.with_gpu(&["--transfers", "--json"])).succeeded().stdout;
    assert!(scratch.is_empty());
    gpurig_host::fs::write(&scratch.path("json"), json).unwrap();
    run(&mut scratch.with_gpu(&["--transfers", "--output", "text"])).succeeded();
    for baseline in ["json", "text"] {
        let mut check = scratch.with_gpu(&["--transfers", "--baseline", baseline]);
        run(&mut check).succeeded();
        run(check.env("GPU_LINK", "64")).failed(1, "host_to_device by 93.8%, device_to_host by 93.8%");
    }
}
