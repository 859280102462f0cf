//! A site's settings, from a TOML file.

use std::num::NonZeroU16;
use std::path::Path;

use gpurig_host::toml_file::{Checked, TomlFile, check_each, check_one, matching};
use gpurig_host::vars;
use serde::Deserialize;

use crate::{Error, Result};

pub(crate) const FORWARDED: [&str; 10] = [
    "NCCL_*",
    "RCCL_*",
    "UCX_*",
    "HSA_*",
    "HIP_*",
    "FI_*",
    "MPIR_CVAR_*",
    vars::ROCM_PATH,
    "PATH",
    "LD_LIBRARY_PATH",
];

/// A site's settings. The default has none, so that all is detected.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    #[serde(rename = "schema-version")]
    _schema_version: u32,
    pub(crate) launcher: Option<String>,
    pub(crate) prefix: Option<String>,
    pub(crate) ssh_port: Option<NonZeroU16>,
    pub(crate) tcp_iface: Option<String>,
    pub(crate) transport: Option<Transport>,
    pub(crate) sync: Vec<String>,
    pub(crate) single_node: Mode,
    pub(crate) multi_node: Mode,
}

/// How MPI's own messages travel between hosts. NCCL and RCCL choose for themselves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    /// UCX, over RDMA where every host has it and otherwise over TCP.
    Ucx,
    /// Plain TCP.
    Tcp,
}

/// What differs between a launch with hosts and one without.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Mode {
    mca: Option<Vec<String>>,
    forward: Option<Vec<String>>,
    pub(crate) flags: Vec<String>,
}

impl Profile {
    /// The profile that is shipped as `name`, which is only `dtk`, or else the file at that path.
    pub fn load(name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        if name == Path::new("dtk") {
            return Self::parse(&TomlFile::new("dtk", include_str!("dtk.toml")));
        } else if !name.exists() {
            return Err(Error::input(
                format!("there is no profile {}", name.display()),
                "give `dtk`, or the path of a TOML file",
            ));
        }
        Self::parse(&TomlFile::read(name)?)
    }

    fn parse(file: &TomlFile) -> Result<Self> {
        let profile: Self = file.parse_versioned()?;
        profile.validate().map_err(|mistake| file.locate(&mistake.0, mistake.1))?;
        Ok(profile)
    }

    pub(crate) fn validate(&self) -> Checked {
        let path = |path: &str| matching(path, r"/?[^/\pC]\PC*", "a path", "/opt/mpi");
        check_one("launcher", self.launcher.as_ref(), path)?;
        check_one("prefix", self.prefix.as_ref(), |path| {
            matching(path, r"/\PC*", "an absolute path", "/opt/mpi")
        })?;
        check_one("tcp-iface", self.tcp_iface.as_ref(), check_interface)?;
        check_each("sync", &self.sync, path)?;
        for (table, mode) in [("single-node", &self.single_node), ("multi-node", &self.multi_node)] {
            let setting = |text: &str| matching(text, r"\w+=\PC*", "an MCA setting", "pml=ucx");
            let [mca, forward] = [&mode.mca, &mode.forward].map(|list| list.as_deref().unwrap_or_default());
            check_each(&format!("{table}.mca"), mca, setting)?;
            check_each(&format!("{table}.forward"), forward, check_variable)?;
        }
        Ok(())
    }
}

impl Mode {
    /// With these, the site has chosen Open MPI's transport itself.
    pub(crate) fn mca(&self) -> Option<Vec<(String, String)>> {
        let settings = self.mca.as_ref()?.iter().filter_map(|setting| setting.split_once('='));
        Some(settings.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub(crate) fn forward(&self) -> Vec<String> {
        self.forward.clone().unwrap_or_else(|| FORWARDED.map(String::from).into())
    }
}

pub(crate) fn check_variable(name: &str) -> Result<()> {
    matching(name, r"[A-Za-z_][A-Za-z0-9_]*\*?", "a variable's name", "OMP_NUM_THREADS or MY_*")
}

pub(crate) fn check_interface(name: &str) -> Result<()> {
    matching(name, r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}", "an interface's name", "eth0")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Profile> {
        Profile::parse(&TomlFile::new("site.toml", text))
    }

    #[test]
    fn a_mistake_is_shown_with_its_place() {
        for (text, cause) in [
            ("ssh_port = 22", "site.toml:1:1: unknown key `ssh_port`"),
            ("\nssh-port = 0", "site.toml:2:12"),
            ("sync = ['/opt', '/']", "site.toml:1:17: `/` is not a path"),
            ("tcp-iface = 'a b'", "not an interface"),
            ("[multi-node]\nmca = ['pml ucx']", "site.toml:2:8: `pml ucx` is not an MCA setting"),
            ("[single-node]\nforward = ['*']", "not a variable"),
            ("schema-version = 2\nnew = 1", "upgrade"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(format!("{error} {:?}", error.fix()).contains(cause), "{error}");
        }
    }

    #[test]
    fn a_profile_that_a_caller_deserialises_is_checked_too() {
        let mut request = crate::Request::new(["true"]);
        request.profile = serde_json::from_str(r#"{"tcp-iface": "a b"}"#).unwrap();
        assert!(request.validate().unwrap_err().to_string().contains("not an interface"));
    }

    proptest! {
        #![proptest_config(gpurig_fuzz::with_seed(7))]

        #[test]
        fn a_damaged_profile_is_read_or_its_line_is_named(at in 0..300usize, damage in r#"[\PC\n"\[]{0,3}"#) {
            let mut text = include_str!("dtk.toml").to_owned();
            text.replace_range(at..at + 2, &damage);
            prop_assert!(parse(&text).err().is_none_or(|error| error.to_string().starts_with("site.toml:")));
        }
    }

    #[test]
    fn fuzz_profiles() {
        gpurig_fuzz::text(&[include_str!("dtk.toml")], |text| parse(text).is_ok());
    }
}
