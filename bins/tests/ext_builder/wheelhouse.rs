//! Wheels for a mixed fleet, and what `--out` says when it replaces one.

use std::process::Command;

use gpurig_host::fs;
use serde_json::json;

use crate::harness::Scratch;
use crate::run::run;
use crate::scratch::stdout;
use crate::servers::Server;
use crate::tools::{TOOLS, UV_DIR};

const SETUP: &str = r##"
import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

open("release.h", "w").write("#define RELEASE " + torch.__version__.split(".")[1])
# Left to torch, the standard would differ between its releases.
extension = CUDAExtension("tinyk", ["k.cu", "module.cpp"], extra_compile_args=["-std=c++20"])
setup(name="Tiny.K", version="1.0", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"##;
const MODULE: &str = r#"
#include <Python.h>
#include "release.h"
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tinyk", nullptr, RELEASE};
PyMODINIT_FUNC PyInit_tinyk() { return PyModule_Create(&definition); }
"#;

#[test]
#[ignore = "needs two torches, nvcc and nginx: run `cargo xtask ci`"]
fn with_stores_of_wheels_for_two_torches_and_two_targets_each_installer_gets_its_own() {
    let scratch = Scratch::tiny("", "");
    scratch.shell("rm tiny/*");
    scratch.write("tiny/setup.py", SETUP);
    scratch.write("tiny/module.cpp", format!("// {:?}\n{MODULE}", scratch.path("")));
    // The tools' cache outlives this test, and must not have these files' objects yet.
    scratch.write(
        "tiny/k.cu",
        format!("// {:?}\n__global__ void bump(float *x) {{ *x += 1; }}\n", scratch.path("")),
    );
    scratch.shell("printf 'Metadata-Version: 2.2\\nName: Tiny.K\\nVersion: 1.0\\n' > tiny/PKG-INFO; tar czf tiny_k-1.0.tar.gz tiny");
    let build = |args: &str| {
        let mut command = scratch.command(&["build", "tiny_k-1.0.tar.gz"]);
        run(command.args(args.split(' ')).env("GPURIG_CACHE_DIR", &TOOLS.cache).env("no_proxy", "127.0.0.1"))
    };
    let compiled = |arch| {
        let built = build(&format!("--torch 2.12.0 --torch 2.11.0 --arch {arch} --wheelhouse www"))
            .succeeded()
            .json();
        json!([built["builds"][0]["units"]["compiled"], built["builds"][1]["units"]["compiled"]])
    };
    assert_eq!((compiled(80), compiled(90)), (json!([2, 1]), json!([1, 0])));
    build("--torch 2.12.0 --torch 2.11.0").failed(2, "would all have one name");

    let nginx = Server::nginx(&scratch.path("www"));
    let root = format!("http://{}/static", nginx.host);
    scratch.shell(&format!("'{}' -m venv with-pip", TOOLS.python.display()));
    for (torch, arch, installer, place) in [
        ("2.11.0", "80", "pip", "--no-index --find-links SHELF/"),
        ("2.11.0", "90", "uv", "--no-index --find-links SHELF/"),
        ("2.12.0", "80", "uv", "--index-url SHELF/simple"),
        ("2.12.0", "90", "pip", "--index-url SHELF/simple"),
    ] {
        let (shelf, site) =
            (format!("torch{torch}-cu13.0-sm{arch}"), scratch.path(&format!("{torch}-{arch}")));
        let python = fs::list(&TOOLS.cache.join("environments-v2"))
            .into_iter()
            .find(|env| fs::name(env).starts_with(&format!("torch-{torch}-")) && env.is_dir())
            .unwrap();
        let is_uv = installer == "uv";
        let mut install =
            Command::new(if is_uv { UV_DIR.join("uv") } else { scratch.path("with-pip/bin/pip") });
        match is_uv {
            true => install.args(["pip", "install", "--no-config", "--no-cache", "--python"]).arg(python),
            false => install.arg("--python").arg(python).args([
                "install",
                "--isolated",
                "--no-cache-dir",
                "--disable-pip-version-check",
            ]),
        };
        install.env_clear().args(place.replace("SHELF", &format!("{root}/{shelf}")).split(' '));
        stdout(install.arg("--target").arg(&site).arg("tiny-k"));
        let label = std::fs::read(site.join("tiny_k-1.0.dist-info/gpurig.json")).unwrap();
        let label: serde_json::Value = serde_json::from_slice(&label).unwrap();
        assert_eq!((&label["torch"], &label["archs"]), (&json!(format!("{torch}+cu130")), &json!([arch])));
    }

    for (place, asked, shelf) in [
        (&root[..], "2.12.0 --arch 86", "torch2.12.0-cu13.0-sm80"),
        ("www", "2.11.0 --arch 90", "torch2.11.0-cu13.0-sm90"),
    ] {
        let found = build(&format!("--find-links {place}/ --torch {asked} --out {shelf}")).succeeded();
        let original = scratch.path("www").join(shelf).join(fs::name(&found.wheel()));
        assert!(
            found.json()["prebuilt"].is_string() && !found.stderr.contains("is not used"),
            "{}",
            found.stderr
        );
        assert!(std::fs::read(found.wheel()).unwrap() == std::fs::read(original).unwrap());
    }
    let other = build("--find-links www --torch 2.11.0 --arch 120").succeeded();
    assert!(other.said("no shelf that serves as torch2.11.0-cu13.0-sm120").json()["prebuilt"].is_null());
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_wheel_for_something_else_is_not_replaced_in_silence_and_a_strangers_page_not_at_all() {
    let scratch = Scratch::of_manifest();
    let build = |args: &[&str]| run(&mut scratch.build("source", args));
    for arch in ["80", "80"] {
        assert!(!build(&["--arch", arch]).succeeded().stderr.contains("replaces"));
    }
    build(&["--arch", "90"]).said("replaces a wheel that was made for the targets 80; --wheelhouse keeps");

    scratch.write("site/index.html", "<h1>Our lab</h1>");
    build(&["--arch", "90", "--wheelhouse", "site"]).failed(2, "is not a page of a wheelhouse");
    scratch.shell("mkdir -m 2770 wheels");
    let filed = build(&["--arch", "90", "--wheelhouse", "wheels"]);
    assert_eq!(scratch.shell("find wheels -printf '%y %m\\n' | sort -u"), "d 2770\nf 660\n");
    assert_eq!(filed.wheel().parent().unwrap(), scratch.path("wheels/cu13.0-sm90"));
}
