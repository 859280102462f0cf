//! Recipe files: what one package needs beyond what every package gets.

use std::collections::BTreeMap;
use std::path::Path;

use gpurig_host::toml_file::{Checked, LARGEST_FILE, TomlFile, check_each, check_one};
use gpurig_host::{ByteSize, Error, Result, text};
use gpurig_python::package_name;
use serde::{Deserialize, Serialize};

use crate::base::config_settings::ConfigSettings;
use crate::base::names;
use crate::base::patterns::Patterns;

/// Each with the text of its `check`.
const BUILT_IN: [(&str, Option<&str>); 5] = [
    (include_str!("recipes/causal-conv1d.toml"), Some(include_str!("recipes/check_causal_conv1d.py"))),
    (include_str!("recipes/grouped-gemm.toml"), Some(include_str!("recipes/check_grouped_gemm.py"))),
    (include_str!("recipes/torch-scatter.toml"), Some(include_str!("recipes/check_torch_scatter.py"))),
    (include_str!("recipes/transformer-engine-torch.toml"), None),
    (include_str!("recipes/xformers.toml"), None),
];

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Recipe {
    #[serde(rename = "schema-version")]
    _version: u32,
    pub(super) package: Option<String>,
    pub(super) set: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "ConfigSettings::is_empty")]
    pub(super) config_settings: ConfigSettings,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) may_be_pure: bool,
    pub(super) unset: Vec<String>,
    pub(super) build_requires: Vec<String>,
    ignore_requires: Vec<String>,
    pub(super) run_requires: Vec<String>,
    /// By CUDA's major version.
    pub(super) cuda_run_requires: BTreeMap<String, Vec<String>>,
    pub(super) conflicts: Vec<String>,
    pub(super) imports: Vec<String>,
    pub(super) gpu_code: Option<bool>,
    pub(super) prebuilt: Vec<String>,
    memory: Option<String>,
    check: Option<String>,
    #[serde(skip_deserializing)]
    pub(super) check_script: Option<String>,
}

impl Recipe {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let mut recipe = Self::parse(&file)?;
        let script =
            recipe.check.as_ref().map(|name| text::read(&path.with_file_name("").join(name), LARGEST_FILE));
        recipe.check_script = script.transpose().map_err(|error| file.locate("check", error))?;
        Ok(recipe)
    }

    pub(crate) fn built_in(package: &str) -> Result<Option<Self>> {
        for (text, script) in BUILT_IN {
            let recipe = Self::parse(&TomlFile::new("a built-in recipe", text))?;
            if recipe.is_for(package) {
                return Ok(Some(Self { check_script: script.map(String::from), ..recipe }));
            }
        }
        Ok(None)
    }

    pub(super) fn is_for(&self, package: &str) -> bool {
        self.package.as_deref().is_none_or(|own| package_name(own) == package)
    }

    pub(super) fn ignores(&self, requirement: &str) -> bool {
        self.ignore_requires.iter().any(|name| package_name(name) == package_name(requirement))
    }

    /// Stands for the variables that it sets, which may shape the wheel and may be secret.
    pub(super) fn variables_digest(&self) -> Option<String> {
        let json = serde_json::json!(self.set).to_string();
        (!self.set.is_empty()).then(|| blake3::hash(json.as_bytes()).to_hex()[..8].into())
    }

    /// About what one GPU unit holds.
    pub(super) fn memory(&self) -> Option<ByteSize> {
        self.memory.as_ref()?.parse().ok()
    }

    fn parse(file: &TomlFile) -> Result<Self> {
        let recipe: Self = file.parse_versioned()?;
        recipe.validate().map_err(|found| file.locate(&found.0, found.1))?;
        Ok(recipe)
    }

    fn validate(&self) -> Checked {
        for name in self.set.keys() {
            check_one(&format!("set.{name}"), Some(name), names::variable)?;
        }
        for (major, requirements) in &self.cuda_run_requires {
            let key = format!("cuda-run-requires.{major}");
            let unusable = |_| Error::input("not a major version of CUDA", "write 12 or 13");
            check_one(&key, Some(major), |major| major.parse::<u32>().map(drop).map_err(unusable))?;
            check_each(&key, requirements, names::requirement)?;
        }
        check_each("unset", &self.unset, names::variable)?;
        check_each("build-requires", &self.build_requires, names::requirement)?;
        check_each("ignore-requires", &self.ignore_requires, names::package)?;
        check_each("run-requires", &self.run_requires, names::requirement)?;
        check_each("conflicts", &self.conflicts, names::package)?;
        check_each("imports", &self.imports, names::module)?;
        check_each("prebuilt", &self.prebuilt, |pattern| Patterns::new(&[pattern]).map(drop))?;
        check_one("memory", self.memory.as_ref(), |size| size.parse::<ByteSize>().map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_recipe_is_valid_and_for_one_package() {
        for name in ["causal-conv1d", "grouped-gemm", "torch-scatter", "transformer-engine-torch", "xformers"]
        {
            let recipe = Recipe::built_in(name).unwrap().unwrap();
            assert_eq!(
                (recipe.package.as_deref(), recipe.check.is_some()),
                (Some(name), recipe.check_script.is_some())
            );
        }
        assert!(Recipe::built_in("another").unwrap().is_none());
    }

    #[test]
    fn mistakes_have_their_place() {
        let error = |text| Recipe::parse(&TomlFile::new("r.toml", text)).unwrap_err().to_string();
        assert!(error("\nsett = 1").starts_with("r.toml:2:1: unknown key `sett`"));
        assert!(error("build-requires = ['a', '--index-url=x']").starts_with("r.toml:1:24: "));
        assert!(error("memory = 'lots'").starts_with("r.toml:1:10: "));
        assert!(error("[set]\nA = 1").starts_with("r.toml:2:5: "));
    }

    #[test]
    fn fuzz_recipes() {
        gpurig_fuzz::text(&[BUILT_IN[0].0, BUILT_IN[3].0], |text| {
            Recipe::parse(&TomlFile::new("r", text)).is_ok()
        });
    }
}
