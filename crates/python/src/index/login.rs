//! The login for an address that gpurig fetches itself.

use base64::Engine;
use gpurig_host::Environment;
use url::Url;
use uv_netrc::Netrc;

use super::{IndexSettings, read_config};

impl IndexSettings {
    /// The `Authorization` header for `url`: its own login, that of an index of the same origin, or that in `.netrc`.
    pub(crate) fn authorization(&self, url: &Url) -> Option<String> {
        let of_indexes = self.indexes.iter().filter_map(|index| {
            let address = Url::parse(&index.address).ok().filter(|known| known.origin() == url.origin())?;
            index.name.as_ref().and_then(|name| named_login(name, &self.env)).or_else(|| own_login(&address))
        });
        own_login(url)
            .into_iter()
            .chain(of_indexes)
            .next()
            .map(basic)
            .or_else(|| authorization(url, &self.env))
    }
}

/// The `Authorization` header for a `url` that belongs to no index: its own login, or that in `.netrc`.
pub fn authorization(url: &Url, env: &Environment) -> Option<String> {
    own_login(url).or_else(|| netrc_login(url.host_str()?, env)).map(basic)
}

fn basic(login: Vec<u8>) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login))
}

fn own_login(url: &Url) -> Option<Vec<u8>> {
    let encoded = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (encoded != ":").then(|| percent_encoding::percent_decode_str(&encoded).collect())
}

fn named_login(index: &str, env: &Environment) -> Option<Vec<u8>> {
    let name = index.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let parts = ["USERNAME", "PASSWORD"].map(|part| env.get(&format!("UV_INDEX_{name}_{part}")));
    parts.iter().any(Option::is_some).then(|| parts.map(Option::unwrap_or_default).join(":").into())
}

fn netrc_login(host: &str, env: &Environment) -> Option<Vec<u8>> {
    let netrc = read_config(&env.path("NETRC").or_else(|| Some(env.path("HOME")?.join(".netrc")))?)?;
    // The parser stumbles over a comment that follows a blank line.
    let netrc: String =
        netrc.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect();
    let entry = netrc.parse::<Netrc>().ok()?.hosts.remove(host)?;
    Some(format!("{}:{}", entry.login, entry.password).into())
}
