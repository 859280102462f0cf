//! The user's index settings. uv reads none of pip's, so each is handed over where uv has none of its own.

mod login;
mod pip;
mod uv;

pub use login::authorization;

use std::path::{Path, PathBuf};

use gpurig_host::address::Address;
use gpurig_host::{ByteSize, Environment, Result, text};

use self::pip::PipSettings;
pub use self::uv::workspace_root;
use self::uv::{Index, UvSettings};
use crate::certificates;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

/// How to run uv, and fetch an address, under the user's settings.
pub(crate) struct IndexSettings {
    pub(crate) env: Environment,
    /// Arguments for `uv pip install` and `uv pip compile`, for settings that have no variable.
    pub(crate) args: Vec<String>,
    /// With the folders and pages of `find-links`.
    indexes: Vec<Index>,
    /// Whether uv has no default index of its own, so that pip's counts.
    pub(crate) follows_pip: bool,
}

/// Whether uv is set to any source of its own, beside which only pip's main index counts.
pub fn has_uv_sources(env: &Environment) -> bool {
    !UvSettings::read(env).indexes(env).is_empty() || env.get("UV_FIND_LINKS").is_some()
}

impl IndexSettings {
    pub(crate) fn read(user_env: &Environment) -> Result<Self> {
        let (pip, uv) = (PipSettings::read(user_env)?, UvSettings::read(user_env));
        let indexes = uv.indexes(user_env);
        let follows_pip = !indexes.iter().any(|index| index.is_default);
        let mut settings = Self { env: user_env.clone(), args: Vec::new(), indexes, follows_pip };
        settings.take_connection(&pip, &uv);
        if uv.get("no-index").and_then(toml::Value::as_bool) == Some(true) {
            settings.args.push("--no-index".into());
        } else if follows_pip {
            settings.take_sources(&pip, &uv);
        }
        // uv has only the flag and the key.
        if user_env.get("UV_NO_INDEX").is_some_and(|value| is_true(&value)) {
            settings.args.push("--no-index".into());
            settings.args.dedup();
        }
        let links = settings.env.get("UV_FIND_LINKS").unwrap_or_default();
        let links = links.split_terminator(',').chain(uv.texts("find-links"));
        settings.indexes = uv.indexes(&settings.env);
        settings.indexes.extend(links.map(|link| Index {
            name: None,
            address: link.into(),
            is_default: false,
        }));
        Ok(settings)
    }

    /// The packages that uv insists on installing together with an sdist of `package`.
    pub(crate) fn companions(&self, package: &str) -> Vec<String> {
        UvSettings::read(&self.env).matched_at_runtime(package)
    }

    /// A digest of where packages come from. It is the same for whoever logs in.
    pub(crate) fn digest(&self) -> String {
        let indexes =
            self.indexes.iter().flat_map(|index| [index.address.clone(), index.is_default.to_string()]);
        let all = indexes.chain(self.env.get("UV_INDEX_STRATEGY")).chain(self.args.clone());
        crate::digest::of_words(all.map(|text| Address::new(text).without_login()))
    }

    fn hand_over(&mut self, variable: &str, value: Option<impl AsRef<str>>) {
        if let Some(value) =
            value.filter(|value| !value.as_ref().is_empty() && self.env.get(variable).is_none())
        {
            self.env.set(variable, value.as_ref());
        }
    }

    /// How servers are reached, whichever they are.
    fn take_connection(&mut self, pip: &PipSettings, uv: &UvSettings) {
        for (key, variable) in [("cert", certificates::OF_PIP), ("client-cert", "SSL_CLIENT_CERT")] {
            if let Some(path) = pip.get(key).filter(|_| key == "cert" || self.env.get(variable).is_none()) {
                let path = self.env.absolute(with_home(path, &self.env));
                self.env.set(variable, path);
            }
        }
        // pip trusts the system's authorities and a list of its own, and uv only the latter. Older releases of uv
        // know only the first variable.
        let is_decided = ["native-tls", "system-certs", "tls-ca-store"].iter().any(|key| {
            uv.get(key).is_some()
                || self.env.contains(&format!("UV_{}", key.to_uppercase().replace('-', "_")))
        });
        if !is_decided && certificates::of_system().is_some() {
            self.env.set("UV_SYSTEM_CERTS", "1").set("UV_TLS_CA_STORE", "system,bundled");
        }

        let own = self.env.get("UV_INSECURE_HOST").unwrap_or_default();
        let hosts =
            own.split_whitespace().chain(uv.texts("allow-insecure-host")).chain(pip.words("trusted-host"));
        let hosts = hosts.collect::<Vec<_>>().join(" ");
        self.env.unset("UV_INSECURE_HOST");
        self.hand_over("UV_INSECURE_HOST", Some(hosts));
        self.hand_over("ALL_PROXY", pip.get("proxy"));

        // uv takes only whole numbers, and would stop at others.
        let number = |key| Some(pip.get(key)?.parse::<f64>().ok()?.ceil() as u32);
        self.hand_over("UV_HTTP_RETRIES", number("retries").map(|count| count.to_string()));
        self.hand_over("UV_HTTP_TIMEOUT", number("timeout").map(|seconds| seconds.max(1).to_string()));
        let has_keyring = matches!(pip.get("keyring-provider"), Some("subprocess" | "import"));
        let has_keyring = has_keyring && uv.get("keyring-provider").is_none();
        self.hand_over("UV_KEYRING_PROVIDER", has_keyring.then_some("subprocess"));
    }

    /// Puts pip's sources in the place of the public index.
    fn take_sources(&mut self, pip: &PipSettings, uv: &UvSettings) {
        self.hand_over("UV_INDEX_URL", pip.get("index-url"));
        // For pip, its own proxy beats the variables.
        if let Some(proxy) = pip.get("proxy") {
            for variable in PROXY_VARIABLES {
                self.env.set(variable, proxy);
            }
        }
        // pip's other sources would come before uv's own, and could then supply a package that is private.
        if !self.indexes.is_empty() {
            return;
        }
        let extra = pip.words("extra-index-url");
        let mut links: Vec<_> =
            pip.words("find-links").iter().map(|link| with_home(link, &self.env)).collect();
        // pip only warns about a missing folder, and uv stops.
        links.retain(|link| link.contains("://") || self.env.absolute(link).exists());
        self.hand_over("UV_EXTRA_INDEX_URL", Some(extra.join(" ")));
        self.hand_over("UV_FIND_LINKS", Some(links.join(",")));
        // pip looks at all its sources, where uv stops at the first that knows the name.
        let looks_at_all = !(extra.is_empty() && links.is_empty()) && uv.get("index-strategy").is_none();
        self.hand_over("UV_INDEX_STRATEGY", looks_at_all.then_some("unsafe-best-match"));
        self.args.extend(pip.get("no-index").is_some_and(is_true).then(|| "--no-index".into()));
    }
}

/// pip and uv take the same words.
fn is_true(text: &str) -> bool {
    ["1", "true", "t", "yes", "y", "on"].contains(&text.to_lowercase().as_str())
}

fn with_home(path: &str, env: &Environment) -> String {
    path.strip_prefix("~/").zip(env.get("HOME")).map_or(path.into(), |(rest, home)| format!("{home}/{rest}"))
}

fn read_config(path: &Path) -> Option<String> {
    text::read(path, ByteSize::mib(1)).ok()
}

/// The system's configuration folders, and the user's.
fn config_dirs(env: &Environment) -> (Vec<PathBuf>, Option<PathBuf>) {
    let system = env.get("XDG_CONFIG_DIRS").unwrap_or_else(|| "/etc/xdg".into());
    let user = env.path("XDG_CONFIG_HOME").or_else(|| Some(env.path("HOME")?.join(".config")));
    (system.split(':').map(PathBuf::from).collect(), user)
}

#[cfg(test)]
mod tests;
