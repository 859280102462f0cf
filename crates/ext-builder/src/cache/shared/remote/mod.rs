//! A shared cache in a bucket or on a web server. `object_store` signs, retries and gets tokens.

mod aws;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use gpurig_host::{Environment, Error, ErrorKind, Result};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use transport::{Fault, Transport};
use url::Url;

use super::link::FORBIDDEN;
use super::traffic::Meter;
use crate::cache::store::Store;

pub(super) struct RemoteStore {
    store: Box<dyn ObjectStore>,
    prefix: String,
    /// What to try when it refuses.
    login_advice: &'static str,
}

impl RemoteStore {
    pub(super) fn new(url: &Url, env: &Environment, meter: Arc<Meter>) -> Result<Self> {
        let retry =
            RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let (bucket, mut prefix) = (url.host_str().unwrap_or_default(), url.path());
        let transport = Transport::new(env, meter);
        let (store, login_advice): (Result<Box<dyn ObjectStore>, _>, _) = match url.scheme() {
            "s3" => {
                let builder = aws::builder(env)?.with_bucket_name(bucket).with_retry(retry);
                let advice = "check the bucket, AWS_REGION, AWS_ENDPOINT_URL and your keys";
                (builder.with_http_connector(transport).build().map(|store| Box::new(store) as _), advice)
            }
            "gs" => {
                let builder = settings(env, "GOOGLE_")
                    .fold(GoogleCloudStorageBuilder::new(), |builder, (key, value)| {
                        builder.with_config(key, value)
                    });
                let builder =
                    builder.with_bucket_name(bucket).with_retry(retry).with_http_connector(transport);
                (
                    builder.build().map(|store| Box::new(store) as _),
                    "check the bucket and GOOGLE_APPLICATION_CREDENTIALS",
                )
            }
            _ => {
                let mut base = url.clone();
                let _ = (base.set_username(""), base.set_password(None));
                base.set_path(std::mem::take(&mut prefix).trim_end_matches('/'));
                let builder = HttpBuilder::new().with_url(base).with_retry(retry);
                let builder = builder.with_http_connector(transport.for_web_server(url));
                (
                    builder.build().map(|store| Box::new(store) as _),
                    "give a login in the address or in ~/.netrc",
                )
            }
        };
        // Its own words could quote a key.
        let unusable = |_| {
            Error::new(ErrorKind::Download, "its settings are incomplete or unreadable")
                .with_fix(login_advice)
        };
        Ok(Self { store: store.map_err(unusable)?, prefix: prefix.trim_matches('/').into(), login_advice })
    }

    /// Each call has a runtime of its own, because the transport blocks its thread.
    fn run<T>(
        &self,
        key: &str,
        request: impl AsyncFnOnce(&Path) -> object_store::Result<T>,
    ) -> Result<Result<T, Failure>> {
        let unusable = |_| Error::input("its prefix cannot be part of a key", "leave out `.`, `..` and `//`");
        let path = Path::from_url_path(format!("{}/{key}", self.prefix)).map_err(unusable)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        let runtime = runtime
            .map_err(|cause| Error::new(ErrorKind::Io, format!("cannot start a transfer: {cause}")))?;
        let outcome = runtime.block_on(request(&path));
        let fault = Fault::take_last();
        Ok(outcome.map_err(|error| Failure {
            is_absence: matches!(error, object_store::Error::NotFound { .. }),
            fault,
        }))
    }

    /// A server's own words are left out, since S3's quote the key and the token.
    fn error(&self, fault: Option<Fault>) -> Error {
        let error = |text: String| Error::new(ErrorKind::Download, text);
        match fault {
            Some(Fault::Status(status)) => {
                let error = error(format!("it answers {status}"));
                match status.as_u16() {
                    403 => error.with_fix(self.login_advice).with_code(FORBIDDEN),
                    301 | 400 | 401 | 404 => error.with_fix(self.login_advice),
                    405 | 501 => error.with_fix("a web server needs WebDAV to take a push"),
                    _ => error,
                }
            }
            Some(Fault::Connection(cause)) => error(cause),
            None => {
                error("its answer, or your credentials, cannot be read".into()).with_fix(self.login_advice)
            }
        }
    }
}

struct Failure {
    is_absence: bool,
    fault: Option<Fault>,
}

impl Store for RemoteStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match self.run(key, async |path| self.store.get(path).await?.bytes().await)? {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(Failure { is_absence: true, .. }) => Ok(None),
            Err(Failure { fault, .. }) => Err(self.error(fault)),
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let sent = self.run(key, async |path| self.store.put(path, value.to_vec().into()).await)?;
        sent.map(drop).map_err(|failure| self.error(failure.fault))
    }
}

/// The settings of `object_store` among the variables whose names begin with `start`.
fn settings<K: std::str::FromStr>(env: &Environment, start: &str) -> impl Iterator<Item = (K, String)> {
    let names = env.vars().filter_map(|(name, _)| name.to_str()).filter(move |name| name.starts_with(start));
    names.filter_map(|name| Some((name.to_lowercase().parse().ok()?, env.get(name)?)))
}
