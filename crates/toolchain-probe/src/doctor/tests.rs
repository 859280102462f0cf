use serde_json::{Value, json};

use super::*;
use crate::facts::sample::{compilers, cuda, facts, python, rocm, search, torch};

fn driver(version: &str, arch: &str) -> Value {
    json!({"version": version, "origin": "", "gpus": [{"name": "GPU", "arch": arch}], "hidden": []})
}

/// The findings, one to a line, on a healthy CUDA 12.8 machine with `changes`.
fn verdict(changes: Value) -> String {
    verdict_for(&[], changes)
}

fn verdict_for(archs: &[&str], changes: Value) -> String {
    let mut parts = json!({
        "python": search(&[python("3.12", "")]), "torch": torch("cuda", "12.8"), "cuda": search(&[cuda("12.8", "PATH")]),
        "compilers": compilers(&[("g++", "13.2")]), "nvidia_driver": driver("570.86.10", "90"),
    });
    parts.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let findings = doctor(&facts(parts), &archs.iter().map(|arch| arch.parse().unwrap()).collect::<Vec<_>>());
    let line = |finding: &Finding| {
        format!("{:?} {}: {} | {}", finding.severity, finding.code, finding.message, finding.fix)
    };
    findings.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A torch for CUDA `release` beside `toolkits`, and a driver that runs every release.
fn on_a_new_driver(release: &str, toolkits: &[Value]) -> Value {
    json!({"torch": torch("cuda", release), "cuda": search(toolkits), "nvidia_driver": driver("580.1", "90")})
}

#[track_caller]
fn only(verdict: String, parts: &[&str]) {
    assert!(
        !verdict.contains('\n')
            && verdict.starts_with(parts[0])
            && parts.iter().all(|part| verdict.contains(part)),
        "{verdict}"
    );
}

#[test]
fn a_healthy_machine_has_no_finding_even_with_a_driver_of_an_older_minor_version() {
    assert_eq!(verdict(json!({})), "");
    assert_eq!(verdict(json!({"nvidia_driver": driver("535.54.03", "89")})), "");
}

#[test]
fn torch_from_pip_and_no_nvcc_is_told_how_to_get_one() {
    let bare = |release| verdict(on_a_new_driver(release, &[]));
    only(
        bare("13.0"),
        &[
            "Warning no-toolkit",
            "installs CUDA 13.0 by itself",
            "| uv pip install --python /python 'cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]==13.0.*'",
        ],
    );
    only(
        bare("12.4"),
        &["Warning no-toolkit", "| conda install -c conda-forge cuda-nvcc cuda-cudart-dev cuda-version=12.4"],
    );
}

#[test]
fn nvcc_12_9_with_a_torch_for_11_8_is_an_error_that_offers_a_matching_toolkit() {
    let with =
        |toolkits: &[Value]| verdict(json!({"torch": torch("cuda", "11.8"), "cuda": search(toolkits)}));
    let (other, offer) = (cuda("11.8", "a system folder"), "| export CUDA_HOME='/cuda 11.8'  # CUDA 11.8");
    only(with(&[cuda("12.9", "PATH")]), &["Error toolkit-mismatch", "CUDA 12.9", "built with CUDA 11.8"]);
    only(
        with(&[cuda("12.9", "CUDA_HOME"), other.clone()]),
        &["Error toolkit-mismatch", "built with CUDA 11.8 |", offer],
    );
    only(with(&[other, cuda("12.9", "PATH")]), &["Warning wrong-toolkit-on-path", offer]);
    only(verdict(json!({"cuda": search(&[cuda("12.4", "PATH")])})), &["Warning toolkit-minor-mismatch"]);
}

#[test]
fn a_broken_choice_is_told_once_whatever_the_wording() {
    let problems = json!([{"code": "bad-variable", "severity": "error", "message": "reworded", "fix": ""}]);
    let mut none = compilers(&[]);
    none["misnamed"] = json!(true);
    only(verdict(json!({"compilers": none, "problems": problems})), &["Error bad-variable"]);
    let broken = json!({"losers": [{"path": "/dev", "origin": "CUDA_HOME", "reason": "other words"}]});
    only(verdict(json!({"cuda": broken, "problems": problems})), &["Error bad-variable"]);
}

#[test]
fn gcc_15_with_cuda_12_8_gives_way_or_names_the_limit() {
    let with = |found| verdict(json!({"compilers": compilers(found)}));
    only(with(&[("g++", "15.1")]), &["Error compiler-too-new", "accepts gcc up to 14", "export CXX=g++-14"]);
    only(
        with(&[("g++", "15.1"), ("g++-14", "14.2")]),
        &["Warning wrong-compiler-on-path", "CXX=/bin/g++-14"],
    );
    only(with(&[]), &["Error no-compiler"]);
}

#[test]
fn a_compiler_without_the_cxx_of_this_torch_gives_way_or_is_an_error() {
    let with = |version: &str, compilers: Value| {
        let mut torch = torch("cuda", "12.8");
        torch["version"] = json!(version);
        verdict(json!({"torch": torch, "compilers": compilers}))
    };
    let old = [("g++", "10.5")];
    assert_eq!(with("2.13.1", compilers(&old)), "");
    only(
        with("2.14.0a0+git1", compilers(&old)),
        &["Error compiler-too-old", "C++20, and so gcc 11 or newer"],
    );
    only(
        with("3.0.0", compilers(&[old[0], ("g++-11", "11.4")])),
        &["Warning wrong-compiler-on-path", "CXX=/bin/g++-11"],
    );
    let mut for_nvcc = compilers(&[("g++", "13.2")]);
    for_nvcc["nvcc_host"] =
        json!({"path": "/c", "family": "clang", "version": "9.0", "origin": "CUDAHOSTCXX"});
    only(with("2.14.0", for_nvcc), &["Error compiler-too-old", "CUDAHOSTCXX", "clang 10 or newer"]);
}

#[test]
fn nvcc_13_0_with_nvvm_13_5_names_both() {
    let mut mixed = cuda("13.0", "NVIDIA's wheels");
    mixed["nvvm_version"] = json!("13.5");
    only(
        verdict(on_a_new_driver("13.0", &[mixed])),
        &["Error toolkit-mixed", "mixes nvcc 13.0 with nvvm 13.5 |"],
    );
}

#[test]
fn a_target_that_the_toolkit_lacks_names_those_that_have_it() {
    let with = |release, arch| {
        let changes = on_a_new_driver(release, &[cuda(release, "PATH")]);
        verdict_for(&[arch], changes).lines().next().unwrap().to_owned()
    };
    only(with("11.8", "90a"), &["Error target-unsupported", "CUDA 12.0 and newer can"]);
    only(with("13.0", "70"), &["Error target-unsupported", "CUDA 11.0 to 12.9 can"]);
}

#[test]
fn a_rocm_torch_takes_the_rocm_route_and_never_asks_for_nvcc() {
    let with = |toolkits: &[Value]| {
        let gpus = driver("6.10.5", "gfx942");
        verdict(
            json!({"torch": torch("hip", "6.3"), "rocm": search(toolkits), "cuda": search(&[]), "nvidia_driver": null, "amd_driver": gpus}),
        )
    };
    assert_eq!(with(&[rocm("6.3")]), "");
    only(with(&[]), &["Error no-rocm", "ROCm 6.3"]);
    let old = json!({"torch": torch("hip", "5.2"), "rocm": search(&[rocm("5.2")]), "nvidia_driver": null, "amd_driver": driver("6", "gfx942")});
    only(verdict(old), &["Error target-unsupported", "ROCm 6 or newer"]);
    only(with(&[rocm("5.7")]), &["Error toolkit-mismatch", "HIP 5.7, and torch was built with HIP 6.3"]);
}

#[test]
fn the_index_that_is_named_for_torch_fits_the_installed_rocm() {
    for (installed, index) in
        [("6.2", "rocm6.2"), ("7.1", "rocm7.1"), ("7.14", "rocm7.2"), ("8.0", "AMD's own index")]
    {
        let on_amd = json!({"rocm": search(&[rocm(installed)]), "nvidia_driver": null, "amd_driver": driver("6", "gfx90a")});
        only(verdict(on_amd), &["Error torch-wrong-platform", index]);
    }
}

#[test]
fn torch_must_suit_the_driver_and_the_gpu() {
    only(verdict(json!({"nvidia_driver": driver("470.1", "80")})), &["Error driver-too-old", "needs 525"]);
    only(
        verdict(json!({"nvidia_driver": driver("570.1", "120")})),
        &["Error torch-lacks-target", "for 80, 90", "--upgrade"],
    );
    only(verdict(json!({"torch": torch("cpu", "")})), &["Error torch-cpu-only"]);
    only(
        verdict(json!({"nvidia_driver": null, "amd_driver": driver("6", "gfx90a")})),
        &["Error torch-wrong-platform"],
    );
}

#[test]
fn a_compiler_newer_than_the_loaded_libstdcxx_is_a_warning() {
    let copy = |minor: u32| json!({"path": format!("/{minor}"), "glibcxx": format!("GLIBCXX_3.4.{minor}"), "cxxabi": ""});
    let with = |loaded, linked| {
        verdict(json!({"runtime": {"libstdcxx": copy(loaded), "compiler_libstdcxx": copy(linked)}}))
    };
    only(with(9, 30), &["Warning libstdcxx-older-than-compiler", "GLIBCXX_3.4.30", "GLIBCXX_3.4.9"]);
    assert_eq!(with(30, 9), "");
}

#[test]
fn fuzz_saved_reports() {
    let machine = facts(
        json!({"torch": torch("cuda", "13.0"), "nvidia_driver": driver("580.1", "90"), "compilers": compilers(&[("g++", "12.2")])}),
    );
    gpurig_fuzz::file("node.json", &[serde_json::to_string(&machine).unwrap()], |path| {
        let Ok(facts) = Facts::read(path) else { return false };
        assert!(doctor(&facts, &[]).iter().all(|finding| !finding.code.is_empty()));
        !facts.to_string().is_empty()
    });
}
