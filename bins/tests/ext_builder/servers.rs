//! Real servers on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use gpurig_host::fs;

use crate::wait::wait_until;

/// Made up, and never to be printed.
pub(crate) const USER: &str = "MADEUPUSER";
pub(crate) const PASSWORD: &str = "MADEUPPASSWORD";
/// The header that they give.
const LOGIN: &str = "Basic TUFERVVQVVNFUjpNQURFVVBQQVNTV09SRA==";

pub(crate) struct Server {
    child: Child,
    /// With its port.
    pub(crate) host: String,
}

impl Server {
    /// It serves the folder `root`: as it is under `/static`, with WebDAV and a login under `/dav`, and under
    /// `/full` with room for the smallest files only. Under `/google` it wants a bearer token.
    pub(crate) fn nginx(root: &Path) -> Self {
        let (own, root) = (root.with_extension("nginx"), root.display());
        Self::start(|host| {
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|use_| format!("{use_}_temp_path {use_};"));
            let dav =
                format!("alias {root}/; dav_methods PUT; create_full_put_path on; client_max_body_size");
            let config = format!(
                "daemon off; master_process off; pid pid; events {{}}
                http {{ access_log access.log; {} server {{ listen {host}; types {{ text/html html; }}
                    location /static/ {{ alias {root}/; }}
                    location /dav/ {{ if ($http_authorization != '{LOGIN}') {{ return 401; }} {dav} 0; }}
                    location /google/ {{ if ($http_authorization != 'Bearer {PASSWORD}') {{ return 403; }} {dav} 0;
                        add_header ETag 1; }}
                    location /full/ {{ {dav} 200; }}
                    location /moved/ {{ return 302 /static/gpurig-v1/store; }}
                }} }}",
                temporary.concat()
            );
            fs::write(&own.join("nginx.conf"), config).unwrap();
            let mut command = Command::new("/usr/sbin/nginx");
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&own);
            command
        })
    }

    /// With the bucket `team`.
    pub(crate) fn minio(dir: &Path) -> Self {
        fs::create_dir(&dir.join("team")).unwrap();
        let server = Self::start(|host| {
            let mut command = Command::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("minio/bin/minio"));
            command
                .args(["server", "--quiet", "--address", host])
                .arg(dir)
                .env("HOME", dir.with_extension("home"));
            // It would otherwise look for a newer release.
            command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
            command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
            command
        });
        let ask =
            format!("import urllib.request as r; r.urlopen('http://{}/minio/health/cluster')", server.host);
        let is_ready = || {
            Command::new("python3").args(["-c", &ask]).env("no_proxy", "*").output().unwrap().status.success()
        };
        wait_until("MinIO is ready", is_ready);
        server
    }

    fn start(command: impl FnOnce(&str) -> Command) -> Self {
        let host = unused_host();
        let server =
            Self { child: command(&host).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), host };
        wait_until("the server listens", || TcpStream::connect(&server.host).is_ok());
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// An address on loopback at which nothing listens.
pub(crate) fn unused_host() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}
