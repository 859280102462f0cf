//! "Up to date" is said only of what a new build would give again.

use gpurig_host::fs;

use crate::harness::{Project, VENV};
use crate::run::run;

const MODULE: &str = r#"
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "k", 0, -1};
PyMODINIT_FUNC PyInit_k(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "value", VALUE);
    return module;
}
"#;

impl Project {
    /// What `apply` did under `variables`, whether it built anything, and the value in `module` after it.
    #[track_caller]
    fn outcome(&self, module: &str, variables: &[(&str, &str)]) -> String {
        let applied = run(self.command(&["apply", "--json"]).envs(variables.iter().copied())).succeeded();
        let built = if applied.json()["builds"][0].is_null() { "" } else { ", built" };
        format!("{}{built}: {}", applied.action(), self.python(module, &format!("{module}.value")))
    }
}

#[test]
#[ignore = "needs uv"]
fn an_extension_from_a_folder_follows_all_that_its_build_reads() {
    let project = Project::venv("[[extensions]]\nsource = './k'\n");
    let manifest = format!(
        "package = {{ name = 'k', version = '1.0' }}\nfeatures.fast = {{ env = 'USE_FAST' }}\n[[extension]]\nname = 'k'\n\
         framework = 'none'\nsources = ['k.c']\ninclude-dirs = [{:?}]\nwhen = [{{ feature = 'fast', defines = ['FAST=1000'] }}]",
        project.path("common")
    );
    project.write("k/extension.toml", &manifest);
    let prologue = "#include \"build/a.h\"\n#include \".deps/b.h\"\n#include <c.h>\n#ifndef FAST\n#define FAST 0\n#endif";
    project.write("k/k.c", &format!("{prologue}\n#define VALUE (FAST + 100 * A + 10 * B + C){MODULE}"));
    let headers = [("k/build/a.h", "A"), ("k/.deps/b.h", "B"), ("common/c.h", "C")];
    headers.iter().for_each(|(file, name)| project.write(file, &format!("#define {name} 1")));

    assert_eq!([(); 2].map(|()| project.outcome("k", &[])), ["create, built: 111", "nothing, built: 111"]);
    assert_eq!(project.ask(&["apply", "--dry-run"]).action(), "update");
    assert_eq!(project.ask(&["check"]).succeeded().codes(), ["not-compared"]);
    assert_eq!(project.copies(), 1);
    for ((file, name), value) in headers.into_iter().zip([211, 221, 222]) {
        project.write(file, &format!("#define {name} 2"));
        assert_eq!(project.outcome("k", &[]), format!("update, built: {value}"));
    }
    assert_eq!(project.outcome("k", &[("USE_FAST", "1")]), "update, built: 1222");
    assert_eq!(project.outcome("k", &[]), "update, built: 222");
    project.edit("[[extensions]]", "variables.USE_FAST = '1'\n[[extensions]]");
    assert_eq!(project.outcome("k", &[]), "update, built: 1222");
}

#[test]
#[ignore = "needs uv"]
fn a_release_is_current_while_its_hash_its_toolchain_and_its_variables_are_the_same() {
    let project =
        Project::with_own_index(&format!("{}packages = []\n[[extensions]]\nsource = 'pinned==1.0'\n", *VENV));
    project.publish_source("pinned", "os.getenv('SLURM_JOB_PARTITION', 'none')");
    project.write("site.flags", "-O1");
    let wrapper = format!("exec gcc $(cat {}) \"$@\"", project.path("site.flags").display());
    fs::write_script(&project.path("cc"), &wrapper).unwrap();
    let cc = project.path("cc").display().to_string();
    let outcome = |name, value| project.outcome("pinned", &[("CC", &cc), (name, value)]);

    assert_eq!([outcome("UNREAD", "1"), outcome("UNREAD", "2")], ["create, built: none", "nothing: none"]);
    project.edit("packages = []", "packages = ['alpha']");
    assert_eq!([outcome("UNREAD", "1"), outcome("SLURM_JOB_ID", "7")], ["update: none", "nothing: none"]);
    let in_b = || outcome("SLURM_JOB_PARTITION", "b");
    assert_eq!([in_b(), in_b()], ["update, built: b", "nothing: b"]);
    project.write("site.flags", "-O2");
    assert_eq!(in_b(), "update, built: b");
    project.publish_source("pinned", "subprocess.getoutput('echo patched$MORE')");
    assert_eq!([in_b(), in_b()], ["update, built: patched", "nothing: patched"]);
    assert_eq!(
        project.outcome("pinned", &[("CC", &cc), ("SLURM_JOB_PARTITION", "b"), ("MORE", "!")]),
        "update, built: patched!"
    );
}

#[test]
#[ignore = "needs uv"]
fn a_local_package_keeps_nothing_of_an_earlier_build_by_setuptools() {
    let project = Project::online(&format!("{}packages = ['./mine']\n", *VENV));
    let setup = "from setuptools import *\nsetup(name='mine', version='1', packages=['more'], ext_modules=[Extension('k', ['k.c'])])";
    project.write("mine/setup.py", setup);
    project.write("mine/k.c", &format!("#include \"value.h\"{MODULE}"));
    project.write("mine/value.h", "#define VALUE 1");
    ["mine/more/__init__.py", "mine/more/old.py"].iter().for_each(|file| project.write(file, ""));
    assert_eq!([(); 2].map(|()| project.outcome("k", &[])), ["create: 1", "nothing: 1"]);

    project.write("mine/value.h", "#define VALUE 2");
    assert_eq!(project.outcome("k", &[]), "update: 2");
    std::fs::remove_file(project.path("mine/more/old.py")).unwrap();
    assert_eq!(project.apply(), "update");
    assert_eq!(project.python("importlib.util as u", "u.find_spec('more.old')"), "None");
}

#[test]
#[ignore = "needs uv"]
fn an_editable_package_is_built_again_if_it_has_compiled_code() {
    let project = Project::online(&format!("{}requirements = ['needs.txt']\n", *VENV));
    let setup = |keywords| format!("from setuptools import *\nsetup(version='1', {keywords})");
    project.write("pure/setup.py", &setup("name='pure', py_modules=[]"));
    project.write("mine/setup.py", &setup("name='mine', ext_modules=[Extension('k', ['k.c'])]"));
    project.write("mine/k.c", &format!("#include \"value.h\"{MODULE}"));
    project.write("needs.txt", "-e ./pure\n-e ./mine");
    for value in ["1", "2"] {
        project.write("mine/value.h", &format!("#define VALUE {value}"));
        project.apply();
        assert_eq!(project.python("k", "k.value"), value);
    }
    let planned = project.ask(&["apply", "--dry-run"]).json()["plan"]["changes"].to_string();
    assert_eq!(planned, r#"["build -e ./mine again, and keep it if it differs"]"#);
}

#[test]
#[ignore = "needs uv"]
fn a_specs_shared_cache_serves_another_project_and_is_no_part_of_the_environment() {
    let with_extension = |keys: &str| {
        let project = Project::venv(&format!("{keys}\n[[extensions]]\nsource = './k'\n"));
        let manifest = "package = { name = 'k', version = '1.0' }\n[[extension]]\nname = 'k'\nframework = 'none'\nsources = ['k.c']";
        project.write("k/extension.toml", manifest);
        project.write("k/k.c", &format!("#define VALUE 20 // {}{MODULE}", std::process::id()));
        project
    };
    let moved = |project: &Project, variables: &[(&str, &std::path::Path)]| {
        let applied = run(project.command(&["apply", "--json"]).envs(variables.to_vec())).succeeded().json();
        ["fetched", "pushed"].map(|count| applied["builds"][0]["shared_cache"][count].as_u64().unwrap())
    };
    let first = with_extension("build = { shared-cache = 'team', push = true }");
    assert_eq!(moved(&first, &[]), [0, 1]);
    assert!(first.path("team/gpurig-v1").is_dir());
    first.edit("'team'", "'${HOME}/elsewhere'");
    first.edit("true", "false");
    assert_eq!(first.apply(), "nothing");

    let second = with_extension("build.shared-cache = 'overruled'");
    let variables =
        [("GPURIG_SHARED_CACHE", &*first.path("team")), ("GPURIG_CACHE_DIR", &second.path("own"))];
    assert_eq!(moved(&second, &variables), [1, 0]);
}
