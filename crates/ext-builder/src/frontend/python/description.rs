//! What can be told about a Python project from its files, without running any of them.

use std::path::Path;

use gpurig_host::toml_file::TomlFile;
use gpurig_host::{ByteSize, Result, fs, text};
use gpurig_python::package_name;
use regex::Regex;
use serde::Deserialize;

use crate::base::unit::is_gpu_source;
use crate::frontend::{DETECTORS, expect_build_files};
use crate::intercept::pep517::BuildSystem;
use crate::source::{Source, Tree, files_under, is_shipped};

const BUILD_FILES: [&str; 4] = ["setup.py", "pyproject.toml", "setup.cfg", "CMakeLists.txt"];
const VENDOR_FOLDERS: [&str; 4] = ["3rdparty", "extern", "external", "third_party"];

#[derive(Debug, Default)]
pub(crate) struct Description {
    /// As an index spells it.
    pub(crate) name: String,
    /// Empty if only the build can tell.
    pub(crate) version: String,
    pub(super) system: BuildSystem,
    pub(super) requires: Vec<String>,
    /// Whether its backend has to be asked what else it needs.
    pub(super) has_more_requirements: bool,
    pub(super) uses_torch: bool,
    pub(super) uses_gpu: bool,
    pub(super) has_kernels: bool,
    pub(super) runs_cmake: bool,
    /// Whether its build files know of any compiled code.
    pub(super) may_compile: bool,
    /// Those that its `setup.py` looks for on its command line.
    pub(super) options: Vec<String>,
    /// Its variables that stop it from downloading a wheel, each with the value that it compares with.
    pub(super) force_variables: Vec<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Pyproject {
    build_system: BuildTable,
    project: ProjectTable,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct BuildTable {
    requires: Vec<String>,
    build_backend: Option<String>,
    backend_path: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProjectTable {
    name: Option<String>,
    version: Option<String>,
}

impl Description {
    /// For a source that is not to be downloaded.
    pub(crate) fn expected(source: &Source) -> Self {
        let (name, version) = source.release().unwrap_or(("unnamed", None));
        let version = version.unwrap_or_default().into();
        Self { name: name.into(), version, uses_torch: true, uses_gpu: true, ..Self::default() }
    }

    pub(crate) fn read(tree: &Tree) -> Result<Self> {
        let root = tree.root();
        expect_build_files(&DETECTORS, root, tree.origin())?;
        let read = |name: &str| text::read(&root.join(name), ByteSize::mib(16)).unwrap_or_default();
        let Pyproject { build_system, project } =
            TomlFile::new(tree.shown("pyproject.toml"), &read("pyproject.toml")).parse()?;
        let (setup, info, build_files) = (read("setup.py"), read("PKG-INFO"), BUILD_FILES.map(read).concat());

        let header = |key: &str| capture(&info, &format!(r"(?m)^{key}: *(\S+)"));
        let name = package_name(&stated_name(root).unwrap_or_else(|| fs::name(tree.origin())));
        let own_version = || {
            capture(
                &read(&format!("{}/__init__.py", name.replace('-', "_"))),
                r#"(?m)^__version__ *= *["']([\w.+]+)["']"#,
            )
        };
        let version = project.version.or_else(|| header("Version")).or_else(own_version).unwrap_or_default();

        let files: Vec<_> = files_under(root).into_iter().filter(|file| is_shipped(file)).collect();
        let is_own = |file: &&String| !file.split('/').any(|part| VENDOR_FOLDERS.contains(&part));
        let mentions = |pattern: &str| capture(&build_files, pattern).is_some();
        let mentions_gpu = mentions(r"(?i)(cuda|nvcc|rocm|hipcc|\.cu\b)");
        // A vendored library such as Eigen has kernels that few of its users build.
        let has_kernels = files.iter().any(|file| is_gpu_source(file) && (mentions_gpu || is_own(&file)));
        // setup.py may leave the work to a module beside it, so the sources have a say.
        let includes_torch = |file: &String| {
            is_native(file) && capture(&read(file), r#"# *include *[<"](torch|ATen|c10)/"#).is_some()
        };
        let helpers =
            files.iter().filter(|file| !file.contains('/') && file.ends_with(".py")).map(|file| read(file));
        let mut system = BuildSystem { backend_path: build_system.backend_path, ..BuildSystem::default() };
        system.backend = build_system.build_backend.unwrap_or(system.backend);
        Ok(Self {
            has_more_requirements: !system.is_setuptools() || mentions("(setup_requires)"),
            uses_torch: mentions(r"(?m)(^\s*(?:import|from) torch\b|find_package\( *Torch)")
                || build_system.requires.iter().any(|requirement| package_name(requirement) == "torch")
                || files.iter().filter(is_own).any(includes_torch),
            uses_gpu: has_kernels || mentions_gpu,
            may_compile: capture(
                &(build_files.clone() + &read("Makefile") + &helpers.collect::<String>()),
                r"(?i)(ext[_-]modules|build_ext|nvcc|hipcc|cmake|meson|\.so\b)",
            )
            .is_some(),
            runs_cmake: capture(&setup, r#"([\[(]\s*["']cmake["'])"#).is_some(),
            options: options(&setup),
            force_variables: force_variables(&setup),
            requires: build_system.requires,
            name,
            version,
            system,
            has_kernels,
        })
    }
}

/// The name of the Python project in `dir`, as an index spells it. None of its code is run.
pub fn project_name(dir: &Path) -> String {
    package_name(&stated_name(dir).unwrap_or_else(|| fs::name(dir)))
}

fn stated_name(root: &Path) -> Option<String> {
    let read = |name: &str| text::read(&root.join(name), ByteSize::mib(16)).unwrap_or_default();
    let file = TomlFile::new("", &read("pyproject.toml")).parse::<Pyproject>().unwrap_or_default();
    let in_metadata = || capture(&read("PKG-INFO"), r"(?m)^Name: *(\S+)");
    let in_config =
        || capture(&read("setup.cfg"), r"(?m)^\[metadata\].*\n(?:(?:[^\[\n].*)?\n)*?name *[=:] *([\w.-]+)");
    file.project.name.or_else(in_metadata).or_else(|| name_in(&read("setup.py"))).or_else(in_config)
}

fn is_native(file: &str) -> bool {
    [".cpp", ".cc", ".cu", ".h", ".hip"].iter().any(|ending| file.ends_with(ending))
}

fn capture(text: &str, pattern: &str) -> Option<String> {
    Some(Regex::new(pattern).ok()?.captures(text)?.get(1)?.as_str().into())
}

/// `setup(name="x")`, or `setup(name=NAME)` with the constant above it.
fn name_in(setup: &str) -> Option<String> {
    let value = capture(setup, r#"(?s)\bsetup\((?:[^(]*?[\s,])?name *= *(["']?[\w.-]+)"#)?;
    match value.strip_prefix(['"', '\'']) {
        Some(name) => Some(name.into()),
        None => capture(setup, &format!(r#"(?m)^\s*{} *= *["']([\w.-]+)["']"#, regex::escape(&value))),
    }
}

fn options(setup: &str) -> Vec<String> {
    let pattern = Regex::new(r#"["'](--[\w-]+)["'] +(?:not +)?in +(?:sys\.)?argv"#);
    let found =
        pattern.iter().flat_map(|pattern| pattern.captures_iter(setup)).map(|found| found[1].to_owned());
    let mut options = Vec::new();
    for option in
        found.filter(|option| !["--help", "--version", "--user", "--inplace"].contains(&option.as_str()))
    {
        options.extend((!options.contains(&option)).then_some(option));
    }
    options
}

fn force_variables(setup: &str) -> Vec<(String, String)> {
    let pattern = Regex::new(r#"["'](\w*FORCE_BUILD)["'](?:[^=\n]*== *["'](\w+)["'])?"#);
    let found = pattern.iter().flat_map(|pattern| pattern.captures_iter(setup));
    found.map(|found| (found[1].into(), found.get(2).map_or("1", |value| value.as_str()).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_that_of_the_setup_call() {
        assert_eq!(
            name_in("Ext(name='x._C')\nsetup(\n  version=V,\n  name='a_b',\n  e=[Ext(name='c')])").unwrap(),
            "a_b"
        );
        assert_eq!(name_in("NAME = \"pkg\"\nsetuptools.setup(name=NAME)").unwrap(), "pkg");
        assert_eq!(name_in("setup(ext_modules=[Ext(name='x')])"), None);
    }

    #[test]
    fn a_variable_that_forces_a_build_gets_the_value_that_it_is_compared_with() {
        let setup =
            "A = os.getenv(\"A_FORCE_BUILD\", \"FALSE\") == \"TRUE\"\nif int(os.getenv('B_FORCE_BUILD', 0)):";
        assert_eq!(
            force_variables(setup),
            [("A_FORCE_BUILD".into(), "TRUE".into()), ("B_FORCE_BUILD".into(), "1".into())]
        );
    }

    #[test]
    fn fuzz_setup_scripts() {
        gpurig_fuzz::text(
            &["NAME = 'a'\nX = os.getenv(\"A_FORCE_BUILD\", \"FALSE\") == \"TRUE\"\nsetup(name=NAME)"],
            |setup| name_in(setup).is_some() & !force_variables(setup).is_empty(),
        );
    }
}
