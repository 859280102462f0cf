//! Fetching one address into memory, for what uv cannot fetch: a file or a page that the user names, a model's
//! config, and uv itself.

use std::io::Read;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpurig_host::{ByteSize, CancelToken, Environment, Error, ErrorKind, Result};
use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use url::Url;

use crate::index::IndexSettings;
use crate::web::{STALL_LIMIT, agent_settings};

const SIZE_LIMIT: ByteSize = ByteSize::mib(1024);
/// uv's default.
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

/// The SHA-256 of `bytes`, as an index writes it.
pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The contents of `url`, if their SHA-256 is `expected`.
pub(crate) fn fetch_checked(
    url: &Url,
    expected: &str,
    index: &IndexSettings,
    cancel: &CancelToken,
) -> Result<Vec<u8>> {
    let bytes = fetch(url, index, cancel)?;
    let found = sha256(&bytes);
    if !found.eq_ignore_ascii_case(expected) {
        return Err(failure(url, &format!("its SHA-256 is {found}, and should be {expected}")));
    }
    Ok(bytes)
}

pub(crate) fn fetch(url: &Url, index: &IndexSettings, cancel: &CancelToken) -> Result<Vec<u8>> {
    let login =
        index.authorization(url).map(|header| Login { header, on_redirect: RedirectAuthHeaders::Never });
    try_fetch(url, &index.env, login, cancel)?.map_err(|cause| failure(url, &cause.to_string()))
}

/// What goes into `Authorization`.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) header: String,
    pub(crate) on_redirect: RedirectAuthHeaders,
}

/// The inner error is the last attempt's.
pub(crate) fn try_fetch(
    url: &Url,
    env: &Environment,
    login: Option<Login>,
    cancel: &CancelToken,
) -> Result<Result<Vec<u8>, ureq::Error>> {
    let mut retries = env.get("UV_HTTP_RETRIES").and_then(|count| count.parse().ok()).unwrap_or(RETRIES);
    let mut pause = FIRST_PAUSE;
    loop {
        let asked = match attempt(url, env, login.clone(), cancel)? {
            Err(Refusal { cause, retry_after })
                if retries > 0 && url.scheme() != "file" && may_pass(&cause) =>
            {
                retry_after
            }
            outcome => return Ok(outcome.map_err(|refusal| refusal.cause)),
        };
        let end = Instant::now() + asked.unwrap_or(pause).min(LONGEST_PAUSE);
        while Instant::now() < end {
            cancel.check()?;
            std::thread::sleep(POLL);
        }
        (retries, pause) = (retries - 1, LONGEST_PAUSE.min(pause * 2));
    }
}

/// Why an attempt failed.
struct Refusal {
    cause: ureq::Error,
    /// The pause that the server asks for.
    retry_after: Option<Duration>,
}

impl<E: Into<ureq::Error>> From<E> for Refusal {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), retry_after: None }
    }
}

fn may_pass(cause: &ureq::Error) -> bool {
    use ureq::Error::{ConnectionFailed, Io, Protocol, StatusCode, Timeout};

    matches!(cause, Io(_) | Timeout(_) | ConnectionFailed | Protocol(_) | StatusCode(408 | 429 | 500..))
}

fn failure(url: &Url, cause: &str) -> Error {
    Error::new(ErrorKind::Download, format!("cannot download {url}: {cause}"))
        .with_fix("try again, and check the network, the proxy and the index settings of uv or pip")
}

/// The transfer runs on its own thread, because a blocked read cannot see the token.
fn attempt(
    url: &Url,
    env: &Environment,
    login: Option<Login>,
    cancel: &CancelToken,
) -> Result<Result<Vec<u8>, Refusal>> {
    let (sender, chunks) = mpsc::channel();
    let (source, agent) = (url.clone(), agent_settings(url, env).build().new_agent());
    std::thread::spawn(move || {
        let transfer = || -> Result<(), Refusal> {
            let mut body = open(&source, &agent, login)?;
            let mut buffer = vec![0; 1 << 16];
            loop {
                let count = body.read(&mut buffer)?;
                if sender.send(Ok(buffer[..count].to_vec())).is_err() || count == 0 {
                    return Ok(());
                }
            }
        };
        if let Err(refusal) = transfer() {
            drop(sender.send(Err(refusal)));
        }
    });

    let (mut bytes, mut last_heard) = (Vec::new(), Instant::now());
    while last_heard.elapsed() < STALL_LIMIT {
        cancel.check()?;
        match chunks.recv_timeout(POLL) {
            Ok(Ok(chunk)) if chunk.is_empty() => return Ok(Ok(bytes)),
            Ok(Ok(_)) if bytes.len() as u64 > SIZE_LIMIT.0 => {
                return Err(failure(url, &format!("it is larger than the limit of {SIZE_LIMIT}")));
            }
            Ok(Ok(chunk)) => {
                bytes.extend_from_slice(&chunk);
                last_heard = Instant::now();
            }
            Ok(Err(cause)) => return Ok(Err(cause)),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    Err(failure(url, "the server stopped answering"))
}

fn open(url: &Url, agent: &ureq::Agent, login: Option<Login>) -> Result<Box<dyn Read>, Refusal> {
    if let Some(path) = url.to_file_path().ok().filter(|_| url.scheme() == "file") {
        return Ok(Box::new(std::fs::File::open(path)?));
    }
    let mut request = agent.get(url.as_str());
    if let Some(Login { header, on_redirect }) = login {
        request = request.header("Authorization", header).config().redirect_auth_headers(on_redirect).build();
    }
    let response = request.call()?;
    if response.status().as_u16() >= 400 {
        let seconds =
            response.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.parse().ok());
        let cause = ureq::Error::StatusCode(response.status().as_u16());
        return Err(Refusal { cause, retry_after: seconds.map(Duration::from_secs) });
    }
    Ok(Box::new(response.into_body().into_reader()))
}

#[cfg(test)]
pub(crate) mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use gpurig_host::Environment;

    use super::*;

    /// A loopback server that gives each of `replies` (a promised length and a body) to one request.
    pub(crate) fn serve(replies: Vec<(usize, Vec<u8>)>) -> Url {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://me:secret@{}/file", listener.local_addr().unwrap()).parse().unwrap();
        std::thread::spawn(move || {
            for (length, body) in replies {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
                    .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        url
    }

    fn get(replies: Vec<(usize, Vec<u8>)>) -> Result<Vec<u8>> {
        let mut env = Environment::empty("/");
        let index =
            IndexSettings::read(env.set("PIP_CONFIG_FILE", "/dev/null").set("PIP_RETRIES", "1")).unwrap();
        fetch_checked(&serve(replies), &sha256(b"whole"), &index, &CancelToken::default())
    }

    #[test]
    fn a_download_cut_short_is_tried_again() {
        assert_eq!(get(vec![(5, b"wh".into()), (5, b"whole".into())]).unwrap(), b"whole");
        assert_eq!(get(vec![(5, b"wh".into()); 2]).unwrap_err().kind(), ErrorKind::Download);
    }

    #[test]
    fn a_wrong_hash_is_an_error_that_hides_the_password() {
        let message = get(vec![(5, b"other".into())]).unwrap_err().to_string();
        assert!(message.contains(&format!("should be {}", sha256(b"whole"))), "{message}");
        assert!(!message.contains("secret"), "{message}");
    }
}
