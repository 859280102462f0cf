//! What was ordered, from a TOML file.

use std::collections::BTreeMap;
use std::path::Path;

use gpurig_host::toml_file::{Checked, TomlFile, check_one, matching, mistake};
use serde::Deserialize;

use crate::{Error, Result, codes};

/// What each node must have. A key that is left out is not judged.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Expectation {
    #[serde(rename = "schema-version")]
    pub(crate) _schema_version: u32,
    pub(crate) gpus: Option<u16>,
    pub(crate) model: Option<String>,
    pub(crate) driver: Option<String>,
    pub(crate) nvlinks: Option<u16>,
    pub(crate) ports: Option<u16>,
    /// In Gb/s.
    pub(crate) port_rate: Option<f64>,
    /// The least figure of each speed.
    pub(crate) least: BTreeMap<String, f64>,
}

impl Expectation {
    /// Reads a file of at most 1 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&TomlFile::read(path.as_ref())?)
    }

    pub(crate) fn parse(file: &TomlFile) -> Result<Self> {
        let expectation: Self = file.parse_versioned()?;
        expectation.validate().map_err(|mistake| file.locate(&mistake.0, mistake.1))?;
        Ok(expectation)
    }

    fn validate(&self) -> Checked {
        check_one("model", self.model.as_ref(), |text| {
            matching(text, r"\PC*[[:alnum:]]\PC*", "a model", "H100")
        })?;
        check_one("driver", self.driver.as_ref(), |text| {
            matching(text, r" *[0-9]+(\.[0-9]+)* *", "a version", "580.65")
        })?;
        if let Some(name) = self.least.keys().find(|name| !codes::SPEEDS.contains(&name.as_str())) {
            let fix = format!("choose among {}", codes::SPEEDS.join(", "));
            return mistake(
                &format!("least.{name}"),
                Error::input(format!("`{}` is no speed", name.escape_debug()), fix),
            );
        }
        let figures = self.least.iter().map(|(name, least)| (format!("least.{name}"), *least));
        let mut figures = figures.chain(self.port_rate.map(|rate| ("port-rate".into(), rate)));
        if let Some((key, figure)) = figures.find(|(_, figure)| !(figure.is_finite() && *figure > 0.0)) {
            return mistake(
                &key,
                Error::input(format!("{figure} is not above 0"), "give a number such as 400"),
            );
        }
        if *self == (Self { _schema_version: self._schema_version, ..Self::default() }) {
            return mistake("", Error::input("nothing is expected", "give gpus, model, ports or port-rate"));
        }
        Ok(())
    }
}

/// Whether `name` has each word of `wanted`. So `H20` is no `NVIDIA H200`, and `A100 80GB` is an `A100-SXM4-80GB`.
pub(crate) fn is_model(name: &str, wanted: &str) -> bool {
    let words =
        |text: &str| Vec::from_iter(text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase));
    words(wanted).iter().all(|word| word.is_empty() || words(name).contains(word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str =
        "schema-version = 1\ngpus = 8\nmodel = 'H100'\nport-rate = 400\n[least]\ngemm-16 = 600.5\n";

    fn parse(text: &str) -> Result<Expectation> {
        Expectation::parse(&TomlFile::new("order.toml", text))
    }

    #[test]
    fn a_mistake_is_shown_with_its_place() {
        for (text, cause) in [
            ("gpu = 8", "order.toml:1:1: unknown key `gpu`"),
            ("gpus = -1", "order.toml:1:8"),
            ("model = ' '", "order.toml:1:9"),
            ("port-rate = nan", "order.toml:1:13: NaN is not above 0"),
            ("[least]\ngemm = 1", "order.toml:2:8: `gemm` is no speed"),
            ("# to do", "nothing is expected"),
            ("schema-version = 2\nlinks = 1", "reads schema-version 1"),
        ] {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}: {:?}", parse(text));
        }
    }

    #[test]
    fn a_model_is_matched_by_whole_words() {
        assert!(is_model("NVIDIA A100-SXM4-80GB", " a100 80GB") && !is_model("NVIDIA H200", "H20"));
    }

    proptest! {
        #![proptest_config(gpurig_fuzz::with_seed(22))]

        #[test]
        fn line_ends_and_spaces_change_nothing(end in r"[ \t]{0,2}(\n|\r\n|\r){1,2}[ \t]{0,2}") {
            prop_assert_eq!(parse(&SAMPLE.replace('\n', &end)).unwrap(), parse(SAMPLE).unwrap());
        }
    }

    #[test]
    fn fuzz_expectation() {
        gpurig_fuzz::text(&[SAMPLE], |text| parse(text).is_ok());
    }
}
