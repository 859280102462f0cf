//! Wheels that compile the kernels which they lack while a job runs.
//!
//! The miniature answers with its targets and its head dim, plus 100 for dropout and 200 for a window.

use std::process::Command;

use gpurig_host::fs;

use crate::harness::{Finished, KERNEL_DIR, Scratch, TESTS_DIR, TOOLS, run};
use crate::tools::isolated;

/// The host unit's end, by way of pybind11 as in the real one.
const WITH_PYBIND11: &str = r#"#include <pybind11/pybind11.h>
PYBIND11_MODULE(flash_attn_2_cuda, module) {
    module.def("call", [](std::string what, int size, std::string dtype, bool causal) {
        return (dtype == "bf16" ? answer<cutlass::bfloat16_t> : answer<cutlass::half_t>)(what, size, causal);
    });
}
"#;

impl Scratch {
    /// Builds a wheel, and unpacks it in `site`.
    fn install(&self, args: &[&str]) -> Finished {
        self.shell("rm -rf site; mkdir -p tmp");
        let built = run(self.build(args).env("TMPDIR", self.path("tmp"))).succeeded();
        built.archive().extract(self.path("site")).unwrap();
        built
    }

    /// Runs the functions `steps` of `first_use_job.py`, with no gpurig on `PATH`.
    fn job(&self, steps: &str) -> Command {
        let mut job = isolated(TOOLS.python.to_str().unwrap(), &self.path(""));
        job.args(["-B", &format!("{TESTS_DIR}/first_use_job.py")]).args(steps.split(' '));
        job.env("PYTHONPATH", self.path("site")).env("TMPDIR", self.path("tmp")).env("PATH", "/usr/bin:/bin");
        job.env("CUDA_HOME", &TOOLS.toolkit).env("GPURIG_OFFLINE", "1").env("GPURIG_JOBS", "1");
        job
    }
}

impl Finished {
    /// gpurig's lines on stderr, without their times.
    fn told(&self) -> Vec<String> {
        let lines = self.stderr.lines().filter_map(|line| line.strip_prefix("gpurig: "));
        let is_time = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        lines
            .map(|line| line.split(' ').filter(|word| !is_time(word)).collect::<Vec<_>>().join(" "))
            .collect()
    }
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn from_no_kernels_through_a_trial_to_a_wheel_with_those_that_it_used() {
    let scratch = Scratch::new();
    run(scratch.build(&["--as-used"]).env("TMPDIR", scratch.path(""))).assert_failed(2, "has used a kernel");
    let built = scratch.install(&["--on-demand"]);
    assert_eq!(built.said("no kernel was asked for ahead of time").units(), (1, 0));
    assert!(fs::name(&built.wheel()).starts_with("flash_attn-2.8.3-0_ondemand-"));

    // The wheel's own source is compiled, whatever has become of the folder and of the job's flags.
    scratch.prepend("kernel.h", "#error edited");
    let variables =
        [("NVCC_APPEND_FLAGS", "--frobnicate"), ("GPURIG_SHARED_CACHE", "team"), ("GPURIG_PUSH", "1")];
    let first = run(scratch.job("trial").envs(variables)).succeeded();
    assert_eq!(first.stdout, "900032 900032 900164 900264 900064\n");
    let compiling = |names| format!("compiling flash-attn's {names} on first use, which takes about");
    let batches = [
        "fwd.hdim32.bf16.causal, bwd.hdim32.bf16.causal",
        "fwd.hdim64.fp16.dropout",
        "fwd.hdim64.fp16.local",
    ];
    let told: Vec<_> = first.told().into_iter().filter(|line| !line.starts_with("Shared cache")).collect();
    assert_eq!(told, batches.map(compiling));
    let second = run(scratch.job("trial").env("GPURIG_NO_COMPILE", "1")).succeeded();
    assert_eq!((&second.stdout, second.told().len()), (&first.stdout, 0));

    // The first use compiled just what a build does, so only the host unit and the file with two features are new.
    scratch.edit(&format!("{KERNEL_DIR}/kernel.h"), "#error edited\n", "");
    scratch.shell("rm -r cache/objects-v1");
    let used = scratch.install(&["--as-used", "--shared-cache", "team"]);
    assert_eq!(used.units(), (2, 2));
    assert_eq!(
        used.json()["plan"]["selection"],
        "--kernels fwd.hdim32.bf16.causal,fwd.hdim64.fp16,fwd.hdim64.fp16.dropout,fwd.hdim64.fp16.local,bwd.hdim32.bf16.causal"
    );
    let mut in_image = scratch.job("trial split");
    in_image.env("GPURIG_CACHE_DIR", scratch.path("empty")).env("GPURIG_NO_COMPILE", "1");
    let refusal = format!(
        "This flash attention build does not support split.hdim32.bf16.\n\
         It cannot be compiled now: gpurig is not installed; put it on PATH, or name it with GPURIG_PROGRAM\n\
         This builds a wheel that has it: gpurig flash-attn --source SOURCE --arch 90 {} --kernels split.hdim32.bf16\n",
        used.json()["plan"]["selection"].as_str().unwrap()
    );
    assert_eq!(run(&mut in_image).succeeded().stdout, first.stdout.clone() + &refusal);
    let with_gpurig = run(in_image.env("GPURIG_PROGRAM", env!("CARGO_BIN_EXE_gpurig"))).succeeded();
    assert!(with_gpurig.stdout.contains("now: GPURIG_NO_COMPILE is set\n"), "{}", with_gpurig.stdout);
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn many_processes_compile_a_kernel_once_whoever_is_killed_or_interrupted() {
    let scratch = Scratch::new();
    let host = scratch.read("source/csrc/flash_attn/flash_api.cpp");
    scratch.write(
        "source/csrc/flash_attn/flash_api.cpp",
        host[..host.find("static PyObject").unwrap()].to_owned() + WITH_PYBIND11,
    );
    scratch.install(&["--on-demand"]);
    let script = "echo >> compiles; while [ ! -e go ]; do sleep 0.1; done";
    let ran =
        run(scratch.job("interrupt crowd compiled").env("CUDAHOSTCXX", scratch.hooked_compiler(script)))
            .succeeded();
    let expected = "KeyboardInterrupt, with no compiler left\n\
        7 of 8 processes got 900032 in each thread, from 2 compiles\n\
        900033\n";
    assert_eq!(ran.stdout, expected, "{}", ran.stderr);
    ran.said("for another process to compile flash-attn's kernel split.hdim32.bf16");
    assert_eq!(fs::list(&fs::list(&scratch.path("cache/kernels-v1"))[0]).len(), 1);
}

#[test]
#[ignore = "needs root, torch and nvcc: run `cargo xtask ci`"]
fn as_root_nothing_is_taken_from_others_or_from_another_source_and_a_read_only_cache_will_do() {
    let scratch = Scratch::new();
    // Every file is in this wheel, so its table is in the host unit.
    scratch.shell(&format!(
        "cd {KERNEL_DIR}; rm *hdim64*; sed -i 's/kHeadDim = 64/kHeadDim= 32/' static_switch.h"
    ));
    scratch.install(&["--without", "local"]);
    scratch
        .shell("chmod 755 . tmp; cp -R source edited; echo >> edited/csrc/cutlass/include/cutlass/cutlass.h");
    let window = |job: &mut Command| {
        let ran = run(job).succeeded();
        (ran.stdout.lines().nth(1).unwrap_or(&ran.stdout).trim().to_owned(), ran.told())
    };
    let job = scratch.job("window");
    let mut read_only = Command::new("unshare");
    read_only.args(["-mn", "sh", "-c", "mount --bind -o ro cache cache && exec \"$@\"", "sh"]);
    read_only.arg(job.get_program()).args(job.get_args()).current_dir(scratch.path(""));
    read_only.envs(job.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let (answer, told) = window(&mut read_only);
    assert_eq!((answer.as_str(), told.len()), ("900232", 2), "{told:?}");
    assert!(
        told[0].contains("Read-only file system") && told[0].contains("so kernels are kept in"),
        "{told:?}"
    );

    scratch.shell("mv tmp/gpurig-0/kernels-v1 cache; rm -r tmp/gpurig-0; cp -a cache/kernels-v1 whole");
    let faults = scratch.job("faults").env("GPURIG_NO_COMPILE", "1").output().unwrap();
    let expected = "whole: 900232\ndamaged: refused\nopen file: refused\nopen folder: refused\nopen cache: refused\n\
        another's file: refused\nanother's cache: refused\nopen program: refused\n";
    assert_eq!(String::from_utf8_lossy(&faults.stdout), expected, "{faults:?}");

    scratch.shell(
        "rm -r cache/kernels-v1; for file in cache/kernel-sources-v1/*; do tar -czf $file edited; done",
    );
    let absent = "It cannot be compiled now: the wheel's source is not in the cache, and";
    assert_eq!(window(&mut scratch.job("window")).0, format!("{absent} downloads are off"));
    let named = |source| window(scratch.job("window").env("GPURIG_FLASH_ATTN_SOURCE", source)).0;
    assert_eq!(named("edited"), format!("{absent} GPURIG_FLASH_ATTN_SOURCE names another"));
    // Neither a job's umask nor a temporary folder that anyone can change keeps it from its own cache.
    scratch.shell("chmod 777 tmp");
    let mut job = scratch.job("umask window");
    assert_eq!(window(job.env("GPURIG_FLASH_ATTN_SOURCE", "source")).0, "900232");
    assert_eq!(scratch.shell("find cache -perm /022 ! -type l"), "");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_kernel_that_is_handed_a_feature_which_it_lacks_throws() {
    let scratch = Scratch::new();
    // This source has a window that gpurig's dispatch does not know of.
    scratch.edit(&format!("{KERNEL_DIR}/kernel.h"), "p.window_size_left >= 0", "true");
    scratch.install(&["--kernels", "split.hdim32.bf16"]);
    assert_eq!(
        run(&mut scratch.job("split")).succeeded().stdout,
        "This kernel was compiled without local.\n"
    );
}
