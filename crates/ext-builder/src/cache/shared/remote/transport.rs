//! Carries `object_store`'s requests as our downloads go: by the caller's proxy, certificates and logins.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use gpurig_host::Environment;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use ureq::http::header::{AUTHORIZATION, CONTENT_LENGTH};
use ureq::http::request::Parts;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Agent, SendBody};
use url::{Origin, Url};

use crate::cache::shared::READERS;
use crate::cache::shared::layout::LARGEST_ENTRY;
use crate::cache::shared::traffic::{Counted, Meter};

thread_local! {
    /// `object_store` keeps the status of a failed request to itself.
    static LAST_FAULT: RefCell<Option<Fault>> = const { RefCell::new(None) };
}

/// What was wrong with a request.
pub(super) enum Fault {
    Status(StatusCode),
    Connection(String),
}

impl Fault {
    /// That of this thread's last request.
    pub(super) fn take_last() -> Option<Self> {
        LAST_FAULT.take()
    }
}

#[derive(Clone)]
pub(super) struct Transport {
    env: Environment,
    meter: Arc<Meter>,
    agents: Arc<Mutex<HashMap<Origin, Agent>>>,
    /// The `Authorization` header for a web server.
    login: Option<String>,
    follows_redirects: bool,
}

impl Transport {
    pub(super) fn new(env: &Environment, meter: Arc<Meter>) -> Self {
        Self { env: env.clone(), meter, agents: Arc::default(), login: None, follows_redirects: false }
    }

    pub(super) fn for_web_server(self, url: &Url) -> Self {
        Self { login: gpurig_python::web::authorization(url, &self.env), follows_redirects: true, ..self }
    }

    fn agent(&self, url: &Url) -> Agent {
        let new = || {
            let settings =
                gpurig_python::web::agent_settings(url, &self.env).allow_non_standard_methods(true);
            settings.max_idle_connections(READERS).max_idle_connections_per_host(READERS).build().into()
        };
        self.agents
            .lock()
            .map_or_else(|_| new(), |mut all| all.entry(url.origin()).or_insert_with(new).clone())
    }

    fn exchange(&self, mut head: Parts, body: &[u8]) -> Result<Response<Vec<u8>>, ureq::Error> {
        // Not the whole address, which may hold a token.
        let url =
            Url::parse(&head.uri.to_string()).map_err(|cause| ureq::Error::BadUri(cause.to_string()))?;
        if let Some(login) = self.login.as_ref().and_then(|login| login.parse().ok()) {
            head.headers.insert(AUTHORIZATION, login);
        }
        let agent = self.agent(&url);
        // A redirect would turn a PUT into a GET, whose success would pass for ours.
        let redirects = if self.follows_redirects && head.method == Method::GET { 10 } else { 0 };
        let response = if [Method::PUT, Method::POST].contains(&head.method) {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
            let mut counted = Counted(body, &self.meter.sent);
            let request = Request::from_parts(head, SendBody::from_reader(&mut counted));
            agent.run(agent.configure_request(request).max_redirects(redirects).build())
        } else {
            agent.run(agent.configure_request(Request::from_parts(head, ())).max_redirects(redirects).build())
        };
        let (mut head, body) = response?.into_parts();
        let mut bytes = Vec::new();
        Counted(body.into_reader(), &self.meter.received).take(LARGEST_ENTRY.0).read_to_end(&mut bytes)?;
        // `object_store` needs it also of an answer that came in chunks.
        head.headers.insert(CONTENT_LENGTH, bytes.len().into());
        self.meter.answers.fetch_add(1, Relaxed);
        Ok(Response::from_parts(head, bytes))
    }
}

/// It holds a login.
impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        match self.exchange(head, &body) {
            Ok(response) => {
                let status = response.status();
                LAST_FAULT.set((!status.is_success()).then_some(Fault::Status(status)));
                Ok(response.map(Into::into))
            }
            Err(cause) => {
                let text = gpurig_host::address::redact(&cause.to_string());
                LAST_FAULT.set(Some(Fault::Connection(text.clone())));
                Err(HttpError::new_boxed(HttpErrorKind::Request, text.into()))
            }
        }
    }
}
