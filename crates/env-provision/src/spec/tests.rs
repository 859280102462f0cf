//! Reading specs, and the variables over them.

use gpurig_host::fs;
use proptest::prelude::*;

use super::*;

impl Spec {
    /// From `text` in a folder of its own, or with no spec if that is empty.
    pub(crate) fn of(text: &str, variables: &[(&str, &str)]) -> Result<(Self, tempfile::TempDir)> {
        let dir = tempfile::tempdir().unwrap();
        if !text.is_empty() {
            fs::write(&dir.path().join(FILE_NAME), text).unwrap();
        }
        let mut env = Environment::empty(dir.path());
        variables.iter().for_each(|(name, value)| _ = env.set(name, value));
        Ok((Self::load(None, &env)?, dir))
    }
}

fn model(text: &str, variables: &[(&str, &str)]) -> Model {
    Spec::of(text, variables).unwrap().0.model
}

#[test]
fn each_mistake_has_its_line_and_column() {
    for (text, place) in [
        ("name = 'base'", "1:8: `base` is conda's own"),
        ("name = '../x'", "1:8: `../x` is not an environment's name"),
        ("name = 'a'\npython = 3.10", "2:10: invalid type: floating point"),
        ("name = 'a'\npakages = []", "2:1: unknown key `pakages`"),
        ("name = 'a'\npackages = ['six', '--index-url=x']", "2:20: `--index-url=x` is not a requirement"),
        ("name = 'a'\n[conda]\npackages = ['other::x']", "3:13: `other::x` is not a conda package"),
        ("name = 'a'\n[modules]\nload = ['a;b']", "3:9: `a;b` is not a module"),
        ("name = 'a'\n[flash-attn]\ndtypes = ['fp64']", "3:11: "),
        (
            "name = 'a'\n[flash-attn]\non-demand = true\nkernels = ['fwd']",
            "4:12: `fwd` is not a kernel's name",
        ),
        ("name = 'a'\n[build]\narch = 'fast'", "3:8: "),
        ("name = 'a'\n[paths]\nPYTHONPATH = ['a', '']", "3:20: `` is not one folder"),
        ("name = 'a'\n[variables]\nA = '$B'\nB = '$A'", "3:5: A refers to itself"),
        ("name = 'a'\n[caches]\nA = 'x'\n[variables]\nA = 'y'", "5:5: A is set twice"),
        ("name = 'a'\n[checks]\nimports = ['a b']", "3:12: "),
        ("name = 'a'\n[slurm]\ntime = '2h'", "3:8: `2h` is not a time limit"),
        ("name = 'a'\nroot = 'absent'", "2:8: the project's folder"),
        ("schema-version = 2", "1:18: this gpurig reads schema-version 1"),
    ] {
        let error = Spec::of(text, &[]).unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("environment.toml:{place}")) && error.fix().is_some(),
            "{error}"
        );
    }
}

#[test]
fn a_spec_saved_on_windows_reads_the_same() {
    assert_eq!(
        model(&format!("\u{feff}\r\n{}", DEFAULTS.replace('\n', "  \r\n")), &[]),
        model(DEFAULTS, &[])
    );
}

#[test]
fn without_a_spec_the_variables_drive_it() {
    let (bare, _dir) = Spec::of("", &[("RELEASE_DIR", ".")]).unwrap();
    assert_eq!((bare.name(), bare.model.python.as_str()), ("acdir_math500", "3.11"));
    assert_eq!((bare.torch().unwrap().as_str(), bare.flash_attn()), ("torch==2.5.1+cu121", None));

    let variables = [
        ("CONDA_ENV_NAME", "mine"),
        ("PYTHON_VERSION", "3.12\r"),
        ("TORCH_SPEC", "torch==2.11.0"),
        ("PYTORCH_INDEX_URL", "https://a.test/cu126"),
        ("CONDA_CREATE_CHANNEL", "site"),
        ("RUN_FLASH_ATTN_BUILD", "1"),
        ("FLASH_ATTN_VERSION", "2.7.4"),
        ("RELEASE_DIR", "/usr"),
    ];
    let (spec, _dir) = Spec::of("", &variables).unwrap();
    assert_eq!(
        (spec.companion("lock"), spec.torch().unwrap()),
        ("/usr/mine.lock".into(), "torch==2.11.0".into())
    );
    assert_eq!((spec.model.python.as_str(), spec.model.conda.channel.expose()), ("3.12", "site"));
    assert_eq!(spec.flash_attn().unwrap().version.as_deref(), Some("2.7.4"));
    assert_eq!(spec.model.torch.unwrap().index.unwrap().expose(), "https://a.test/cu126");
}

#[test]
fn with_neither_a_spec_nor_its_variables_there_is_nothing_to_make() {
    for ambient in [&[][..], &[("PYTHON_VERSION", "3.12.1")], &[("CONDA_ROOT", "/opt"), ("MAX_JOBS", "4")]] {
        let error = Spec::of("", ambient).unwrap_err();
        assert!(error.to_string().starts_with("there is no environment.toml in /"), "{error}");
    }
}

#[test]
fn a_variable_that_others_set_never_beats_a_spec() {
    let full = "name = 'a'\npython = '3.11'\nconda.root = '/c'\nmodules.load = ['cuda/11']\n\
        torch.index = 'https://a.test/cu126'\nflash-attn.version = '2.8.3'";
    let variables = [
        ("RELEASE_DIR", "/usr"),
        ("CONDA_ENV_NAME", "other"),
        ("PYTHON_VERSION", "3.13.1"),
        ("CONDA_ROOT", "/opt/conda"),
        ("CUDA_MODULE", "CUDA/12"),
        ("PYTORCH_INDEX_URL", "https://b.test/cu118"),
        ("FLASH_ATTN_VERSION", "2.5.8"),
    ];
    let (spec, _dir) = Spec::of(full, &variables).unwrap();
    assert_eq!(spec.model, model(full, &[]));
    assert_eq!(spec.variables.ignored, variables.map(|(name, _)| name));
    for unwritten in [("PYTHON_VERSION", "3.10"), ("PYTHON_VERSION", "3.14.0rc1"), variables[5]] {
        assert_eq!(model("name = 'a'", &[unwritten]), model("name = 'a'", &[]));
    }
    assert_eq!(model(full, &[("TORCH_SPEC", "torch<3")]).torch.unwrap().version.unwrap(), "torch<3");
}

#[test]
fn a_bad_variable_is_named_without_its_password() {
    let error = |name, value| Spec::of("", &[(name, value)]).unwrap_err().to_string();
    assert_eq!(error("RUN_FLASH_ATTN_BUILD", "yes"), "RUN_FLASH_ATTN_BUILD=yes: the switch takes 0 or 1");
    assert!(!error("PYTORCH_INDEX_URL", "ftp://me:secret@a.test").contains("secret"));
}

#[test]
fn module_variables_purge_only_with_conda() {
    let modules = |text, variables| model(text, variables).modules;
    let alone = modules("", &[("CUDA_MODULE", "cuda/12")]);
    assert_eq!((alone.load, alone.purge), (vec!["cuda/12".into()], Some(false)));
    assert_eq!(modules("", &[("CUDA_MODULE", "cuda"), ("CONDA_MODULE", "miniforge")]).purge, Some(true));
    assert_eq!(modules("name = 'a'", &[("CUDA_MODULE", "cuda/12")]).load, ["cuda/12"]);
}

#[test]
fn torch_takes_a_version_or_a_requirement() {
    let torch = |version| {
        Spec::of(&format!("name = 'a'\ntorch.version = '{version}'"), &[]).unwrap().0.torch().unwrap()
    };
    let read = ["auto", "2.5", "2.5.1+cu121", ">=2.7", "torch<3"].map(torch);
    assert_eq!(read, ["torch", "torch==2.5.*", "torch==2.5.1+cu121", "torch>=2.7", "torch<3"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..gpurig_fuzz::with_seed(62) })]

    #[test]
    fn a_damaged_spec_is_read_or_refused_with_a_place(at in 0..DEFAULTS.len(), cut in 0..9usize, noise in "[\\[\\]\"=${}é\n-]{0,3}") {
        let text = [&DEFAULTS[..at], &noise, &DEFAULTS[DEFAULTS.len().min(at + cut)..]].concat();
        if let Err(error) = Spec::of(&text, &[]) {
            prop_assert!(error.to_string().starts_with("environment.toml:"), "{error}");
        }
    }
}

#[test]
fn fuzz_specs() {
    gpurig_fuzz::text(&[DEFAULTS], |text| Spec::of(text, &[]).is_ok());
}

#[test]
fn a_spec_of_format_1_opens_whole() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/spec/spec-v1.toml");
    let spec = Spec::load(Some(path.as_ref()), &Environment::empty("/")).unwrap();
    let read = format!("{:?}", spec.model).to_lowercase();
    for word in include_str!("spec-v1.toml").split('"').skip(1).step_by(2) {
        assert!(read.contains(&gpurig_host::address::redact(word).to_lowercase()), "{word} is not in {read}");
    }
}
