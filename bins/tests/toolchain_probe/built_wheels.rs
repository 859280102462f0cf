//! Wheels that are built here to have one fault each.

use gpurig_host::shell;

use crate::harness::{NEW, OLD, Scratch, check_wheel, cuobjdump_targets, finding, outcomes, probe, targets};
use crate::run::run;

/// Without Python's headers. Importing it ends the process with success, since only its loading matters.
const MODULE: &str =
    "void _exit(int); void needed(void); void *keep = needed; void PyInit_ext(void) { _exit(0); }";
const KERNEL: &str =
    "__global__ void set(int *out) { *out = 1; }\nvoid launch(int *out) { set<<<1, 1>>>(out); }\n";

#[test]
fn a_newer_glibc_or_libstdcxx_is_an_error_with_both_versions_here_and_for_a_saved_machine() {
    let cases = [
        ("libc.so.6", "GLIBC_2.99", "glibc-too-old"),
        ("libstdc++.so.6", "GLIBCXX_3.4.99", "libstdcxx-too-old"),
    ];
    for (library, version, code) in cases {
        let scratch = Scratch::new();
        scratch.write("ext.c", MODULE);
        scratch.write("versions", format!("{version} {{ needed; }};"));
        scratch.shell(&format!(
            "echo 'void needed(void) {{}}' | cc -shared -nostdlib -x c - -Wl,-soname,{library},--version-script=versions -o new.so
             cc -shared -fPIC -nostdlib ext.c new.so -o ext.so"
        ));
        let wheel = scratch.wheel(&["ext.so"]);
        scratch
            .python_with(&[&wheel], "python3", "import ext")
            .failed(1, &format!("version `{version}' not found"));
        let saved = scratch.write("node.json", run(&mut probe(&["--json"])).succeeded().stdout);
        for args in [&[][..], &["--facts", saved.to_str().unwrap()]] {
            let said = finding(&check_wheel(&wheel, "python3", args), code);
            let family = version.trim_end_matches('9');
            assert!(
                said.starts_with(&format!("error | ext.so needs {version}"))
                    && said.contains(&format!("has only {family}")),
                "{said}"
            );
        }
    }
}

#[test]
fn from_glibc_2_41_no_library_that_is_loaded_may_ask_for_an_executable_stack() {
    let scratch = Scratch::new();
    scratch.write("ext.c", MODULE);
    let on = |glibc: &str, tunables: &str| {
        let mut report = run(probe(&["--json"]).env("GLIBC_TUNABLES", tunables)).succeeded().json();
        report["runtime"]["glibc"] = glibc.into();
        let saved = scratch.write("node.json", report.to_string());
        let wheel = scratch.wheel(&["ext.so", "libhelp.so"]);
        run(probe(&["check-wheel", "--json", "--facts"]).arg(saved).arg(wheel))
    };
    let link = |flags: &str| {
        scratch.shell(&format!(
            "echo 'void needed(void) {{}}' | cc -shared -x c - {flags} -o libhelp.so
             cc -shared -fPIC ext.c -L. -lhelp -Wl,-rpath,'$ORIGIN' -o ext.so"
        ))
    };
    link("-Wl,-z,execstack");
    assert!(
        finding(&on("2.43", ""), "executable-stack").starts_with("error | libhelp.so asks for an executable")
    );
    assert_eq!(outcomes(&on("2.40", "")), "passed");
    assert_eq!(outcomes(&on("2.42", "glibc.malloc.check=0:glibc.rtld.execstack=2")), "passed");
    link("");
    assert_eq!(outcomes(&on("2.41", "")), "passed");

    // Without the program header that tells, the processor's default counts.
    let mut library = std::fs::read(scratch.path("libhelp.so")).unwrap();
    let header = library.windows(4).position(|bytes| bytes == 0x6474_e551_u32.to_le_bytes()).unwrap();
    library[header..header + 4].fill(0);
    scratch.write("libhelp.so", library);
    assert_eq!(on("2.41", "").code, Some(cfg!(target_arch = "x86_64").into()));
}

#[test]
fn a_wheel_is_said_to_load_only_if_all_of_it_was_checked() {
    let scratch = Scratch::new();
    scratch.write("ext.c", format!("{MODULE} void needed(void) {{}}"));
    scratch.shell(
        "cc -shared -fPIC ext.c -o ext.so; cc -shared -x c /dev/null -Wl,-soname,libabsent.so.1 -o stub.so
         mkdir more; cc -shared -fPIC ext.c -Wl,--no-as-needed stub.so -o more/optional.so",
    );
    let verdict = |files: &[&str], args: &[&str]| {
        let said = run(probe(&["check-wheel"]).arg(scratch.wheel(files)).args(args)).succeeded().stdout;
        said.lines().last().unwrap().to_owned()
    };
    let untested = "No check failed, but these were not tested: loading.";
    assert_eq!(verdict(&["ext.so"], &[]), "The wheel will load.");
    assert_eq!(verdict(&["ext.so", "more/optional.so"], &[]), untested);
    let mut report = run(&mut probe(&["--json"])).succeeded().json();
    report["python"]["chosen"]["executable"] = "/elsewhere/python".into();
    let saved = scratch.write("node.json", report.to_string());
    assert_eq!(verdict(&["ext.so"], &["--facts", saved.to_str().unwrap()]), untested);
}

#[test]
#[ignore = "needs torch: run `cargo xtask ci`"]
fn a_wheel_for_another_cuda_is_told_so_and_a_missing_temporary_folder_is_no_damage() {
    let scratch = Scratch::new();
    scratch.write("ext.c", MODULE);
    scratch.shell(
        "echo 'void needed(void) {}' | cc -shared -x c - -Wl,-soname,libcudart.so.10 -o old.so
         cc -shared -fPIC ext.c old.so -o ext.so",
    );
    let wheel = scratch.wheel(&["ext.so"]);
    let said = finding(&check_wheel(&wheel, &NEW.python, &[]), "missing-library");
    assert!(said.contains("it is for CUDA 10, and torch 2.11.0") && said.contains("for CUDA 13.0"), "{said}");
    let checked = run(probe(&["check-wheel"]).arg(&wheel).env("TMPDIR", scratch.path("gone")));
    assert!(checked.stderr.contains("set TMPDIR") && !checked.stderr.contains("damaged"), "{checked:?}");
}

#[test]
fn the_verdict_follows_the_loaders_own_search() {
    let scratch = Scratch::new();
    scratch.write("ext.c", MODULE);
    scratch.shell("mkdir libs; echo 'void needed(void) {}' | cc -shared -x c - -Wl,-soname,libhelp.so.1 -o libs/libhelp.so.1");
    let cases = [
        ("libs/libhelp.so.1 -Wl,-rpath,'$ORIGIN/libs' -Wl,-u,unused", None),
        ("libs/libhelp.so.1", Some("missing-library")),
        ("", Some("symbol-missing")),
    ];
    for (flags, code) in cases {
        scratch.shell(&format!("cc -shared -fPIC ext.c {flags} -o ext.so"));
        let wheel = scratch.wheel(&["ext.so", "libs/libhelp.so.1"]);
        let checked = check_wheel(&wheel, "python3", &[]);
        assert_eq!(checked.codes(), Vec::from_iter(code), "{flags}");
        assert_eq!(checked.code, scratch.python_with(&[&wheel], "python3", "import ext").code, "{flags}");
    }
}

#[test]
fn neither_an_absent_driver_nor_a_module_that_loads_hides_a_real_fault() {
    let scratch = Scratch::new();
    scratch.write("package/__init__.py", "from . import ext  # no CDLL here\n");
    scratch.shell("echo 'void PyInit_fine(void) {}' | cc -shared -x c - -o package/fine.so");
    let cases = [
        ("cuInit", "libcuda.so.1", Some(0)),
        ("run_kernel", "libcuda.so.1", Some(1)),
        ("PyNever_Existed", "libm.so.6", Some(1)),
        ("cos", "libabsent.so.1", Some(1)),
    ];
    for (symbol, library, code) in cases {
        scratch.write("ext.c", MODULE.replace("needed", symbol));
        scratch.shell(&format!(
            "cc -shared -x c /dev/null -Wl,-soname,{library} -o stub.so
             cc -w -shared -fPIC ext.c -Wl,--no-as-needed stub.so -o package/ext.so"
        ));
        let wheel = scratch.wheel(&["package/__init__.py", "package/ext.so", "package/fine.so"]);
        assert_eq!(check_wheel(&wheel, "python3", &[]).code, code, "{symbol}");
    }
}

#[test]
fn a_damaged_wheel_or_library_is_an_error_and_never_a_panic() {
    let scratch = Scratch::new();
    scratch.write(
        "ext.c",
        format!(
            "{MODULE} void needed(void) {{}} __attribute__((section(\".nv_fatbin\"))) char code[16] = {{0}};"
        ),
    );
    scratch.shell("cc -shared -fPIC -s ext.c -o ext.so");
    let (library, wheel) = (std::fs::read(scratch.path("ext.so")).unwrap(), scratch.wheel(&["ext.so"]));
    let (env, cancel) = (gpurig_host::Environment::current().unwrap(), gpurig_host::CancelToken::default());

    let facts = toolchain_probe::Facts::gather(None, &env, &cancel, &drop).unwrap();
    let check = || {
        toolchain_probe::check_wheel(&wheel, &facts, &[], &env, &cancel).map_err(|error| error.to_string())
    };
    assert_eq!(check().unwrap().findings, []);

    let whole = std::fs::read(&wheel).unwrap();
    let mut flipped = whole.clone();
    flipped[200] ^= 1;
    for damaged in (0..whole.len()).step_by(41).map(|length| &whole[..length]).chain([&flipped[..]]) {
        std::fs::write(&wheel, damaged).unwrap();
        assert!(check().unwrap_err().contains("is damaged"));
    }
    for length in (0..library.len()).step_by(97) {
        scratch.write("ext.so", &library[..length]);
        scratch.wheel(&["ext.so"]);
        assert!(check().unwrap_err().contains("is damaged: ext.so"), "{length}");
    }
    // Most of a small library is padding, and its tables are at the two ends.
    for at in (0..1200).chain(library.len() - 1800..library.len()).step_by(11) {
        let mut damaged = library.clone();
        damaged[at] ^= 0xa5;
        scratch.write("ext.so", damaged);
        scratch.wheel(&["ext.so"]);
        assert!(check().err().is_none_or(|error| error.contains("is damaged")), "{at}");
    }
    scratch.shell("sed -i 's/{0}/{0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0, 99}/' ext.c; cc -shared -fPIC -w ext.c -o ext.so");
    check_wheel(&scratch.wheel(&["ext.so"]), "python3", &[]).failed(2, "its CUDA fat binary is damaged");
}

#[test]
#[ignore = "needs two torches and their nvcc: run `cargo xtask ci`"]
fn under_both_torches_a_missing_symbol_is_named_with_the_advice_to_rebuild() {
    let scratch = Scratch::new();
    scratch.write("ext.c", MODULE.replace("needed", "aoti_torch_abi_version"));
    let torch = gpurig_host::fs::list(&NEW.python.parent().unwrap().with_file_name("lib"))[0]
        .join("site-packages/torch/lib");
    scratch.shell(&format!("cc -shared -fPIC ext.c -L{} -ltorch_cpu -o ext.so", shell::join([torch])));
    let wheel = scratch.wheel(&["ext.so"]);
    assert_eq!(check_wheel(&wheel, &NEW.python, &[]).codes(), ["import-torch-first"]);
    scratch.python_with(&[&wheel], &NEW.python, "import torch, ext").succeeded();
    let said = finding(&check_wheel(&wheel, &OLD.python, &[]), "torch-symbol-missing");
    assert!(
        said.contains("needs aoti_torch_abi_version, which torch 2.5.1+cu124 does not have | rebuild"),
        "{said}"
    );
    scratch
        .python_with(&[&wheel], &OLD.python, "import torch, ext")
        .failed(1, "undefined symbol: aoti_torch_abi_version");
}

#[test]
#[ignore = "needs two torches and their nvcc: run `cargo xtask ci`"]
fn under_both_torches_compressed_targets_agree_with_cuobjdump_and_must_suit_the_gpu() {
    for tools in [&NEW, &OLD] {
        let scratch = Scratch::new();
        scratch.write("kernel.cu", KERNEL);
        let build = |codes: &str| {
            let flags =
                "-shared -Xcompiler -fPIC -Xfatbin -compress-all -gencode arch=compute_90a,code=sm_90a";
            let [nvcc, lib] = ["bin/nvcc", "lib"].map(|part| shell::join([tools.toolkit.join(part)]));
            scratch.shell(&format!(
                "{nvcc} {flags} -L{lib} -gencode arch=compute_80,code={codes} kernel.cu -o libkernel.so"
            ));
            let checked =
                check_wheel(&scratch.wheel(&["libkernel.so"]), &tools.python, &["--arch", "8.6;9.0;12.0"]);
            assert_eq!(targets(&checked, "libkernel.so"), cuobjdump_targets(&scratch.path("libkernel.so")));
            checked
        };
        let without_ptx = build("sm_80");
        let said = finding(&without_ptx, "no-gpu-code");
        assert!(
            said.starts_with(
                "error | no code in libkernel.so runs on a 12.0 GPU: there is only sm_80, sm_90a"
            ),
            "{said}"
        );
        assert_eq!(without_ptx.codes().len(), 1);
        assert_eq!(build("[sm_80,compute_80]").succeeded().codes(), ["ptx-only"]);
    }
}

#[test]
#[ignore = "needs Debian's HIP: run `cargo xtask ci`"]
fn hip_5_bundles_must_suit_the_gpu() {
    let scratch = Scratch::new();
    scratch.write("kernel.cpp", format!("#include <hip/hip_runtime.h>\n{KERNEL}"));
    scratch.shell(
        "hipcc -shared -fPIC --offload-arch=gfx906 --offload-arch=gfx90a:xnack- kernel.cpp -o libkernel.so",
    );
    let on = |gpu| check_wheel(&scratch.wheel(&["libkernel.so"]), "python3", &["--arch", gpu]);
    let nowhere = check_wheel(&scratch.wheel(&["libkernel.so"]), "python3", &[]);
    assert_eq!(outcomes(&nowhere), "not-tested: gpu-code not-tested");
    assert_eq!(targets(&on("gfx90a").succeeded(), "libkernel.so"), ["gfx906", "gfx90a:xnack-"]);
    for gpu in ["gfx942", "gfx90a:xnack+", "90"] {
        assert!(finding(&on(gpu), "no-gpu-code").starts_with("error"));
    }
}
