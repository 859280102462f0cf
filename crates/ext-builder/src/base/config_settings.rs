//! The settings that pip's `--config-settings` gives a build backend.

use std::collections::BTreeMap;

use gpurig_host::address::Address;
use gpurig_host::{Error, Result};
use serde::{Deserialize, Serialize};

/// What a Python project's backend gets as `config_settings`. In TOML it is a table of strings, or of lists of them.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ConfigSettings(BTreeMap<String, Values>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings; put a key with a dot in quotes")]
enum Values {
    One(String),
    Several(Vec<String>),
}

/// A value may be a secret.
impl std::fmt::Debug for ConfigSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl ConfigSettings {
    /// Adds `KEY=VALUE`. As in pip, a key that is given again makes a list.
    pub fn add(&mut self, setting: &str) -> Result<()> {
        let Some((key, value)) = setting.split_once('=').filter(|(key, _)| !key.is_empty()) else {
            return Err(Error::input(
                "a setting is not of the form KEY=VALUE",
                "write one such as --build-option=--cuda_ext",
            ));
        };
        let values = match self.0.remove(key) {
            None => Values::One(value.into()),
            Some(Values::One(first)) => Values::Several(vec![first, value.into()]),
            Some(Values::Several(earlier)) => Values::Several([earlier, vec![value.into()]].concat()),
        };
        self.0.insert(key.into(), values);
        Ok(())
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With those keys of `defaults` that it lacks.
    pub(crate) fn over(&self, defaults: &Self) -> Self {
        Self(defaults.0.clone().into_iter().chain(self.0.clone()).collect())
    }

    /// Stands for them in a wheel's label. A short password could be guessed from its hash, so logins are left out.
    pub(crate) fn digest(&self) -> Option<String> {
        let plain = |values: &Values| match values {
            Values::One(value) => vec![Address::new(value).without_login()],
            Values::Several(all) => all.iter().map(|value| Address::new(value).without_login()).collect(),
        };
        let all: Vec<_> = self.0.iter().map(|(key, values)| (key, plain(values))).collect();
        (!all.is_empty())
            .then(|| blake3::hash(serde_json::json!(all).to_string().as_bytes()).to_hex()[..16].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_key_makes_a_list_and_beats_that_of_a_recipe() {
        let mut given = ConfigSettings::default();
        ["a=1", "b=x=y", "a=", "a=3"].iter().for_each(|setting| given.add(setting).unwrap());
        let of_recipe = serde_json::from_str(r#"{"a": "0", "c": ["z"]}"#).unwrap();
        assert_eq!(
            serde_json::json!(given.over(&of_recipe)).to_string(),
            r#"{"a":["1","","3"],"b":"x=y","c":["z"]}"#
        );
        assert!(given.add("a").is_err() && given.add("=1").is_err());
    }
}
