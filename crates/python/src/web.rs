//! How a web server is reached: by the user's proxy, certificates and login.

use std::time::Duration;

use gpurig_host::Environment;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use url::Url;

use crate::certificates;
pub use crate::index::authorization;

pub(crate) const STALL_LIMIT: Duration = Duration::from_secs(180);

fn certificates_in(pem: &[u8]) -> Vec<Certificate<'static>> {
    let certificates = ureq::tls::parse_pem(pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    certificates.collect()
}

/// For an agent that talks to the host of `url`. A failing status is no error to it.
pub fn agent_settings(url: &Url, env: &Environment) -> ConfigBuilder<AgentScope> {
    let roots =
        certificates::bundle(env).map_or(RootCerts::PlatformVerifier, |pem| certificates_in(&pem).into());
    let identity = env.path("SSL_CLIENT_CERT").and_then(|path| {
        let pem = std::fs::read(path).ok()?;
        Some(ClientCert::new_with_certs(&certificates_in(&pem), PrivateKey::from_pem(&pem).ok()?))
    });
    let listed = |names: &[&str], matches: &dyn Fn(&str, &str) -> bool| {
        let list = names.iter().find_map(|name| env.get(name)).unwrap_or_default();
        list.split([' ', ','])
            .any(|entry| !entry.is_empty() && matches(url.host_str().unwrap_or_default(), entry))
    };
    let trusted = listed(&["UV_INSECURE_HOST"], &|host, entry| {
        let entry = entry.trim_start_matches("https://").trim_end_matches('/');
        [host, "*", &format!("{host}:{}", url.port_or_known_default().unwrap_or_default())].contains(&entry)
    });
    let direct = listed(&["no_proxy", "NO_PROXY"], &|host, entry| {
        entry == "*" || format!(".{host}").ends_with(&format!(".{}", entry.trim_start_matches('.')))
    });
    let by_scheme = format!("{}_proxy", url.scheme());
    let proxy = [&by_scheme, &by_scheme.to_uppercase(), "all_proxy", "ALL_PROXY"]
        .iter()
        .find_map(|name| env.get(name));
    ureq::Agent::config_builder()
        .tls_config(
            TlsConfig::builder()
                .root_certs(roots)
                .client_cert(identity)
                .disable_verification(trusted)
                .build(),
        )
        .proxy(proxy.filter(|_| !direct).and_then(|address| ureq::Proxy::new(&address).ok()))
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(STALL_LIMIT))
}
