//! Real toolkits, libraries and tools.

use std::process::Command;

use gpurig_host::{CancelToken, Context, Environment, shell};
use serde_json::json;
use toolchain_probe::Facts;

use crate::harness::{NEW, OLD, Scratch, finding, judge_report, probe};
use crate::run::run;

#[test]
#[ignore = "needs two torches and their nvcc: run `cargo xtask ci`"]
fn under_both_torches_the_report_agrees_with_torch_and_the_matching_toolkit_wins() {
    let bins = [&NEW, &OLD].map(|tools| tools.toolkit.join("bin").display().to_string()).join(":");
    let path = format!("{bins}:{}", std::env::var("PATH").unwrap());
    for (tools, other) in [(&NEW, &OLD), (&OLD, &NEW)] {
        let mut ask = probe(&["--json", "--python"]);
        let report = run(ask.arg(&tools.python).env("PATH", &path)).succeeded().json();
        let code = "import torch, json\n\
            flags = torch._C._cuda_getArchFlags().split()\n\
            cudnn = torch._C._cudnn.getCompileVersion()\n\
            print(json.dumps([torch.__version__, torch.version.cuda, torch.compiled_with_cxx11_abi(), \
            [flag[3:] for flag in flags if flag.startswith('sm_')], \
            *('.'.join(map(str, version)) for version in (torch.cuda.nccl.version(), cudnn))]))";
        let truth: serde_json::Value =
            serde_json::from_str(&run(Command::new(&tools.python).args(["-c", code])).succeeded().stdout)
                .unwrap();
        let (torch, version) = (&report["torch"], |part: &str| report[part]["chosen"]["version"].clone());
        assert_eq!(
            json!([
                torch["version"],
                torch["cuda"],
                torch["cxx11_abi"],
                torch["archs"],
                version("nccl"),
                version("cudnn")
            ]),
            truth
        );
        assert_eq!(
            [&version("cuda"), &report["cuda"]["chosen"]["root"]],
            [&torch["cuda"], &json!(tools.toolkit)]
        );
        let loser = &report["cuda"]["losers"][0];
        assert!(
            loser["path"] == json!(other.toolkit)
                && loser["reason"].as_str().unwrap().contains("cannot build for a torch")
        );
        assert_eq!(
            judge_report(&mut ask).succeeded().codes().contains(&"wrong-toolkit-on-path".into()),
            tools.python == OLD.python
        );
    }
    let named =
        judge_report(probe(&["--python"]).arg(&OLD.python).env("PATH", &path).env("CUDA_HOME", &NEW.toolkit));
    assert!(
        finding(&named, "toolkit-mismatch")
            .contains(&format!("export CUDA_HOME={}", shell::join([&OLD.toolkit])))
    );
}

#[test]
#[ignore = "needs two torches and their nvcc: run `cargo xtask ci`"]
fn under_both_torches_nccl_and_cudnn_from_wheels_compile_and_link() {
    for tools in [&NEW, &OLD] {
        let (mut env, cancel, scratch) =
            (Environment::current().unwrap(), CancelToken::default(), Scratch::new());
        let context = Context::new(
            env.set("GPURIG_CACHE_DIR", &tools.cache).set("CUDA_HOME", &tools.toolkit),
            &cancel,
            &drop,
        );
        let facts = Facts::gather(Some(&tools.python), context.env, &cancel, &drop).unwrap();
        let home = gpurig_python::cuda_home::assemble(
            &facts.cuda.chosen.unwrap(),
            &facts.python.chosen.unwrap(),
            &context,
        )
        .unwrap();
        let source = "#include <cudnn.h>\n#include <nccl.h>\nint f(int *v) { return ncclGetVersion(v) + cudnnGetVersion(); }\n";
        scratch.write("a.cpp", source);
        let [include, lib] = ["include", "lib64"].map(|part| shell::join([home.join(part)]));
        let flags = format!("-I {include} -L {lib} -lnccl -lcudnn");
        scratch.shell(&format!("g++ -shared -fPIC -Wl,--no-undefined -o a.so a.cpp {flags}"));
    }
}

#[test]
#[ignore = "needs two torches: run `cargo xtask ci`"]
fn under_both_torches_a_library_is_called_shadowed_exactly_when_torch_loads_the_other() {
    // torch's RPATH beats the variable for cuBLAS. cuSPARSE's RUNPATH does not for nvJitLink, unless torch preloads it.
    for (tools, major, is_shadowed) in [(&NEW, 13, false), (&OLD, 12, true)] {
        let (scratch, names) =
            (Scratch::new(), ["libcublas", "libnvJitLink"].map(|name| format!("{name}.so.{major}")));
        for name in &names {
            scratch.shell(&format!("cc -shared -x c /dev/null -Wl,-soname,{name} -o {name}"));
        }
        let [older_cublas, older] = names.clone().map(|name| scratch.path(&name).display().to_string());
        let mut import = Command::new(&tools.python);
        import.args(["-c", "import torch"]).env("LD_LIBRARY_PATH", scratch.path("")).env("LD_DEBUG", "libs");
        let trace = run(&mut import).stderr;
        assert_eq!([trace.contains(&older_cublas), trace.contains(&older)], [false, is_shadowed]);

        let judged =
            judge_report(probe(&["--python"]).arg(&tools.python).env("LD_LIBRARY_PATH", scratch.path("")));
        assert_eq!(
            judged.codes().iter().filter(|code| *code == "library-shadowed").count(),
            usize::from(is_shadowed)
        );
        if is_shadowed {
            let warning = finding(&judged, "library-shadowed");
            assert!(
                warning.starts_with(&format!("warning | {older}"))
                    && warning.contains(&format!("nvjitlink/lib/{}", names[1])),
                "{warning}"
            );
        }
    }
}

#[test]
fn rocm_from_amds_wheels_is_found_as_torch_finds_it() {
    let scratch = Scratch::new();
    let root = scratch.shell(
        r#"python3 -m venv --without-pip venv; root=$(echo "$PWD"/venv/lib/python3*/site-packages)/_rocm_sdk_devel
        mkdir -p "$root/bin" "$root/include/hip" "$root/lib" "$root/share/hip"; cd "$root"
        touch __init__.py lib/libamdhip64.so; cp /bin/true bin/hipcc
        printf 'HIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=14\n' > share/hip/version; pwd"#,
    );
    let report = run(probe(&["--json", "--python"]).arg(scratch.path("venv"))).json();
    assert_eq!([&report["rocm"]["chosen"]["root"], &report["rocm"]["chosen"]["hip"]], [root.trim(), "7.14"]);
}

#[test]
#[ignore = "needs Debian's HIP: run `cargo xtask ci`"]
fn hip_5_from_debian_is_found_without_a_variable() {
    let report = run(&mut probe(&["--json"])).succeeded().json();
    let hip = &report["rocm"]["chosen"];
    assert_eq!(
        json!([hip["root"], hip["hip"], hip["dtk"], report["amd_driver"]]),
        json!(["/usr", "5.2", false, null])
    );
}

#[test]
#[ignore = "needs CMake, ninja, pybind11 and Open MPI: run `cargo xtask ci`"]
fn system_tools_are_found_with_the_versions_that_they_state() {
    let scratch = Scratch::new();
    let report =
        run(probe(&["--json"]).env("PATH", "/usr/bin:/bin").current_dir(scratch.path(""))).succeeded().json();
    assert_eq!(scratch.shell("ls -A"), "", "CMake must leave nothing behind");
    for (part, program) in [("cmake", "cmake"), ("ninja", "ninja"), ("mpi", "mpirun")] {
        let stated = scratch.shell(&format!("/usr/bin/{program} --version"));
        assert!(
            stated.split_whitespace().any(|word| word == report[part]["chosen"]["version"]),
            "{part}: {stated}"
        );
    }
    assert_eq!(report["mpi"]["chosen"]["name"], "Open MPI");
    let pybind11 = scratch.shell("dpkg-query --show --showformat '${source:Upstream-Version}' pybind11-dev");
    assert_eq!([&report["pybind11"]["version"], &report["pybind11"]["origin"]], [&pybind11, "CMake"]);
    assert_eq!(
        scratch.shell("getconf GNU_LIBC_VERSION").trim(),
        format!("glibc {}", report["runtime"]["glibc"].as_str().unwrap())
    );
}

#[test]
#[ignore = "needs nvcc: run `cargo xtask ci`"]
fn the_build_script_example_compiles_links_and_runs_its_cuda_file() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--locked", "--package", "cuda-build"]).env("CUDA_HOME", &NEW.toolkit);
    let said = run(cargo.env("NVTE_CUDA_ARCHS", "90").env("CUDA_VISIBLE_DEVICES", "")).succeeded().stdout;
    assert!(said.starts_with("built with CUDA 13.0 for 90\nthe kernel did not run: "), "{said}");
}
