//! The whole pipeline, with the real g++ and a front end that only this file knows.

use std::path::Path;
use std::sync::Mutex;

use gpurig_host::{ByteSize, fs};

use super::*;
use crate::base::package::{Checks, Package};
use crate::base::unit::{Compiler, Unit, text};
use crate::compile::{CompileSession, Link};
use crate::frontend::{Detected, Frontend, Product};
use crate::source::Tree;
use crate::toolchain::{Requirements, Survey};
use crate::wheel::Content;
use crate::{ErrorKind, UnitCounts};

const DETECTOR: Detector = Detector { files: &["lone.cpp"], by_name: |_| Ok(None), by_files: detect };
const LOADER: &str = "import ctypes, os
assert ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'liblone.so')).answer() == 42, 'a wrong answer'
";

/// A project of one C++ file, which Python loads through ctypes.
struct LoneFile(Requirements);

fn detect(_: &Candidate, tree: Option<&Tree>) -> Detected {
    let frontend = LoneFile(Requirements { platform: None, archs: Vec::new(), torch: false });
    Ok(tree.filter(|tree| tree.root().join("lone.cpp").is_file()).map(|_| Box::new(frontend) as _))
}

impl Frontend for LoneFile {
    fn requirements(&self) -> &Requirements {
        &self.0
    }

    fn package(&self, _: &Survey) -> Result<Package> {
        let checks = Checks { modules: vec!["lone".into()], ..Checks::default() };
        Ok(Package { name: "lone".into(), version: "1.0".into(), checks, ..Package::default() })
    }

    fn fetch(&self, _: &Tree, _: &mut CompileSession) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn compile(&self, _: &Package, tree: &Tree, session: &mut CompileSession) -> Result<Product> {
        let (dir, cxx) = (tree.root(), session.toolchain().compilers.cxx.path.clone());
        let [object, output] = ["lone.o", "liblone.so"].map(|name| session.build().work.build.join(name));
        let unit =
            Unit::new(Compiler::Host, cxx, &["-fPIC".into()], dir.join("lone.cpp"), object.clone(), dir);
        session.compile(&[unit], ByteSize(0))?;
        let args = vec!["-shared".into(), text(&object), "-o".into(), text(&output)];
        let members =
            [("__init__.py", Content::Text(LOADER.into())), ("liblone.so", Content::File(output.clone()))];
        Ok(Product::Parts {
            links: vec![Link { name: "lone".into(), device_link: None, args, dir: dir.into(), output }],
            members: members.map(|(name, content)| (format!("lone/{name}"), content)).into(),
            metadata: "Metadata-Version: 2.1\nName: lone\nVersion: 1.0\n".into(),
        })
    }
}

/// Returns the steps too.
fn build_lone(dir: &Path, detectors: &[Detector], dry_run: bool) -> (Result<Report>, Vec<String>) {
    let (mut env, mut request, steps) =
        (Environment::current().unwrap(), Request::new("./project"), Mutex::new(Vec::new()));
    env.set_dir(dir).set("GPURIG_CACHE_DIR", dir.join("cache"));
    (request.options.python, request.options.offline, request.options.dry_run) =
        (env.which("python3"), true, dry_run);
    let on_event = |event| {
        if let Event::Step(step) = event {
            steps.lock().unwrap().push(step);
        }
    };
    let report = Context::run(&env, &CancelToken::default(), &on_event, |context| {
        build_among(detectors, &request, context, &on_event)
    });
    (report, steps.into_inner().unwrap())
}

#[test]
fn a_new_front_end_takes_one_row_and_gets_the_cache_dry_runs_and_verification() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(&dir.path().join("project").join(name), text).unwrap();
    write("lone.cpp", "#include \"answer.h\"\nextern \"C\" int answer() { return ANSWER; }\n");
    write("answer.h", "#define ANSWER 42\n");
    let unknown = build_lone(dir.path(), &DETECTORS, false).0.unwrap_err();
    assert!(unknown.to_string().ends_with("has no setup.py, pyproject.toml or extension.toml"), "{unknown}");

    let detectors = [&[DETECTOR][..], &DETECTORS].concat();
    let build = |dry_run| build_lone(dir.path(), &detectors, dry_run);
    let [compiled, cached] = [0, 1].map(|cached| UnitCounts { total: 1, compiled: 1 - cached, cached });
    let planned = build(true).0.unwrap();
    assert_eq!((planned.units, planned.wheel, dir.path().join("dist").exists()), (compiled, None, false));

    let (report, steps) = build(false);
    let report = report.unwrap();
    assert_eq!((report.units, steps), (compiled, vec!["Linking and packing".into(), "Verifying".into()]));
    assert!(report.wheel.unwrap().starts_with(dir.path().join("dist")));
    assert_eq!(build(false).0.unwrap().units, cached);

    write("answer.h", "#define ANSWER 41\n");
    let wrong = build(false).0.unwrap_err();
    assert_eq!(wrong.kind(), ErrorKind::Verification);
    let ending = "AssertionError: a wrong answer\nIts cause is none that gpurig knows.";
    assert!(wrong.to_string().ends_with(ending), "{wrong}");
}
