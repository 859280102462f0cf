use gpurig_host::fs;

use super::*;
use crate::frontend::flash_attn::{Dtype, Feature};

const SAMPLE: &str = r#"[project]
name = "lab"

[tool.gpurig]
schema-version = 1
packages = ["Mamba_SSM"]
for-model = ["models/a, b", "Qwen/Qwen3-8B"]
head-dims = [64, "128"]
dtypes = "bf16"
inference = true
without = "dropout, alibi"
with = ["local"]
on-demand = true
kernels = ["fwd.hdim64.fp16.causal"]
arch = [8.0, 90]
jobs = 4
memory = "48G"
offline = true
"#;

fn parse(text: &str, env: &Environment) -> Result<Settings> {
    Settings::parse("/lab/pyproject.toml".as_ref(), text, env)
}

#[test]
fn each_key_reaches_the_request() {
    let settings = parse(SAMPLE, &Environment::empty("/")).unwrap();
    let request = settings.flash_attn();
    assert_eq!(request.for_models, ["/lab/models/a, b", "Qwen/Qwen3-8B"].map(PathBuf::from));
    assert_eq!(
        (request.head_dims, request.dtypes, request.inference),
        (vec![64, 128], vec![Dtype::Bf16], true)
    );
    assert_eq!(
        (request.without, request.with),
        (vec![Feature::Dropout, Feature::Alibi], vec![Feature::Local])
    );
    assert_eq!((request.on_demand, request.kernels), (true, vec!["fwd.hdim64.fp16.causal".parse().unwrap()]));
    let Options { arch, jobs, memory, offline, .. } = settings.request("other").options;
    assert_eq!((arch, jobs), ("80;90".parse().ok(), NonZeroUsize::new(4)));
    assert_eq!((memory, offline), ("48G".parse().ok(), true));
    let served =
        ["mamba-ssm==2.0", "flash_attn", "Causal.Conv1d", "einops"].map(|name| settings.serves(name));
    assert_eq!(served, [true, true, true, false]);
}

#[test]
fn a_variable_beats_its_key_and_is_named_when_wrong() {
    let mut env = Environment::empty("/here");
    env.set("GPURIG_HEAD_DIMS", "32, 96").set("GPURIG_INFERENCE", "0").set("GPURIG_FOR_MODEL", "./a,./b");
    let request = parse(SAMPLE, &env).unwrap().flash_attn();
    assert_eq!((request.head_dims, request.inference), (vec![32, 96], false));
    assert_eq!(request.for_models, ["/here/a", "/here/b"].map(PathBuf::from));
    let error = parse(SAMPLE, env.set("GPURIG_JOBS", "0")).unwrap_err();
    assert_eq!(error.to_string(), "GPURIG_JOBS=0: `0` is not a whole number above 0");
}

#[test]
fn the_nearest_table_counts_however_its_file_was_saved() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(&dir.path().join("pyproject.toml"), format!("\u{feff}{}", SAMPLE.replace('\n', " \r\n")))
        .unwrap();
    fs::write(&dir.path().join("member/pyproject.toml"), "[project]\nname = 'gpurig-demo'").unwrap();
    fs::write(&dir.path().join("member/src/pyproject.toml"), "{{ a template }}").unwrap();
    let settings = Settings::read("member/src".as_ref(), &Environment::empty(dir.path())).unwrap();
    assert_eq!(settings.flash_attn().head_dims, [64, 128]);

    fs::write(&dir.path().join("member/pyproject.toml"), "[tool.gpurig]\npackages = 'A_b'\narchs = 90")
        .unwrap();
    assert_eq!(Settings::read_packages("member".as_ref(), &Environment::empty(dir.path())).unwrap(), ["a-b"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask ci`"]
fn as_root_a_strangers_file_in_a_folder_like_tmp_names_no_shared_cache() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("pyproject.toml");
    std::fs::write(&file, "[tool.gpurig]\nshared-cache = '/theirs'").unwrap();
    for (owner, mode, counts) in [(61001, 0o1777, false), (61001, 0o2775, true), (0, 0o1777, true)] {
        std::os::unix::fs::chown(&file, Some(owner), None).unwrap();
        std::fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
        let settings = Settings::read("below".as_ref(), &Environment::empty(dir.path())).unwrap();
        assert_eq!(settings.flash_attn.options.shared_cache.is_some(), counts, "{owner} {mode:o}");
    }
}

#[test]
fn mistakes_have_their_place() {
    for (line, start) in [
        ("for_model = 'a'", "2:13: unknown key `for_model`"),
        ("schema-version = 2", "2:18: this gpurig reads schema-version 1"),
        ("head-dims = [[64]]", "2:13: a list or a table"),
        ("jobs = [1, 2]", "2:8: it takes one value"),
        ("inference = 'perhaps'", "2:13: `perhaps` is neither"),
        ("packages = ['--index-url=x']", "2:12: "),
        ("arch = 'pentium'", "2:8: "),
    ] {
        let error =
            parse(&format!("[tool.gpurig]\n{line}"), &Environment::empty("/")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("/lab/pyproject.toml:{start}")), "{error}");
    }
}

#[test]
fn fuzz_project_settings() {
    gpurig_fuzz::text(&[SAMPLE], |text| parse(text, &Environment::empty("/")).is_ok());
}
