//! The Python packages that an environment holds, read from the names of their metadata folders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpurig_host::fs;
use gpurig_python::package_name;

use super::files::local_path;

#[derive(Debug, Default)]
pub(crate) struct Installed(BTreeMap<String, (String, PathBuf)>);

impl Installed {
    pub(crate) fn look(site: &Path) -> Self {
        let package = |info: PathBuf| {
            let folder = fs::name(&info);
            let mut parts =
                folder.strip_suffix(".dist-info").or(folder.strip_suffix(".egg-info"))?.split('-');
            Some((package_name(parts.next()?), (parts.next().unwrap_or_default().to_owned(), info)))
        };
        Self(fs::list(site).into_iter().filter_map(package).collect())
    }

    pub(crate) fn version(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|(version, _)| version.as_str())
    }

    /// Each as `name==version`.
    pub(super) fn pins(&self) -> impl Iterator<Item = String> {
        let versioned =
            self.0.iter().filter(|(_, (version, _))| version.starts_with(|c: char| c.is_ascii_digit()));
        versioned.map(|(name, (version, _))| format!("{name}=={version}"))
    }

    /// The names and versions of those that `pins` stand for. A path or an address is matched by where a package came from.
    pub(super) fn among(&self, pins: &[String], root: &Path) -> BTreeMap<String, String> {
        let (named, unnamed): (Vec<_>, Vec<_>) = pins.iter().partition(|pin| is_named(pin));
        let names: Vec<_> = named.into_iter().map(|pin| package_name(pin)).collect();
        let came_from_pin = |info: &Path| {
            let origin: serde_json::Value =
                serde_json::from_slice(&std::fs::read(info.join("direct_url.json")).ok()?).ok()?;
            let address = origin["url"].as_str()?;
            let is_same = |pin: &&String| {
                pin.contains(address)
                    || local_path(pin, root).is_some_and(|path| local_path(address, root) == Some(path))
            };
            Some(unnamed.iter().any(is_same))
        };
        let ours = self.0.iter().filter(|(name, (_, info))| {
            names.contains(name) || !unnamed.is_empty() && came_from_pin(info) == Some(true)
        });
        ours.map(|(name, (version, _))| (name.clone(), version.clone())).collect()
    }
}

fn is_named(pin: &str) -> bool {
    let name = pin.split(['=', ' ', '[']).next().unwrap_or_default();
    name.len() < pin.len() && !name.starts_with(['-', '.']) && !name.contains('/')
}
