//! Each command without a home, room, a network or a reader, and under a signal.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Desk, MEASURE};
use crate::run::{Finished, run};
use crate::wait::wait_until;

const DOWNLOAD: [&str; 6] = [
    "ext-builder flash-attn --arch 90",
    "ext-builder build causal-conv1d==1.7.0 --arch 90",
    "ext-builder build ./sample --torch 2.11.0 --arch 90",
    "ext-builder hipify sample/csrc",
    "env-provision apply",
    "env-provision fetch",
];
const IMPORT: &str = "ext-builder cache import stored/objects.tar.gz";
const READ_THE_CACHE: [&str; 3] = [
    "ext-builder cache info",
    "ext-builder cache prune --max-size 1G",
    "ext-builder cache export objects.tar.gz",
];
const NEED_NO_CACHE: [&str; 5] = [
    "toolchain-probe",
    "toolchain-probe doctor --facts stored/facts.json",
    MEASURE,
    "mpi-launch parse test.log",
    "mpi-launch --dry-run --hostfile hostfile true",
];
const PASSWORD: &str = "open-sesame";

#[track_caller]
fn assert_explained(line: &str, ended: &Finished, causes: &[&str]) {
    let names_cause = causes.iter().any(|cause| ended.stderr.contains(cause));
    let is_clear = names_cause && ended.stderr.contains("\nfix: ") && !ended.stderr.contains("panicked");
    assert!(matches!(ended.code, Some(1 | 2)) && is_clear, "{line}: {ended:?}");
}

#[test]
fn without_a_home_only_what_needs_a_folder_fails_and_names_the_variable() {
    let desk = Desk::new();
    let homeless = |line| run(desk.command(line).env_remove("HOME").env_remove("GPURIG_CACHE_DIR"));
    for line in DOWNLOAD.into_iter().chain(READ_THE_CACHE).chain([IMPORT]) {
        assert_explained(line, &homeless(line), &["HOME"]);
    }
    NEED_NO_CACHE.into_iter().for_each(|line| _ = homeless(line).succeeded());
}

#[test]
fn as_root_a_read_only_or_full_cache_is_named_and_stops_only_what_writes_there() {
    let desk = Desk::new();
    let faults = [("ro", "Read-only file system"), ("nr_inodes=1", "No space left on device")];
    for (option, cause) in faults {
        let mount = format!(
            r#"unshare --mount sh -c 'mkdir -p cache && mount -t tmpfs -o {option} none cache && exec "$@"' sh"#
        );
        let under_fault = |line| run(&mut desk.command(&format!("{mount} {line}")));
        for line in DOWNLOAD.into_iter().chain([IMPORT]) {
            assert_explained(line, &under_fault(line), &[cause]);
        }
        READ_THE_CACHE.into_iter().chain(NEED_NO_CACHE).for_each(|line| _ = under_fault(line).succeeded());
    }
}

#[test]
fn a_closed_pipe_is_no_failure_and_output_that_is_lost_is_one() {
    let desk = Desk::new();
    for line in
        NEED_NO_CACHE.into_iter().chain(READ_THE_CACHE).chain([IMPORT, "env-provision apply --dry-run"])
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        run(desk.command(line).stdout(writer.try_clone().unwrap()).stderr(writer)).succeeded();
        let ended = run(&mut desk.command(&format!("{line} >/dev/full")));
        assert_explained(line, &ended, &["cannot write the output"]);
    }
}

/// A package index on this machine, with a password, that hands each request to `answer`.
fn index(answer: impl Fn(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://me:{PASSWORD}@{}/simple", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            answer(stream);
        }
    });
    address
}

/// With `has_uv`, the one that the other tests install; without, the first download is that of uv.
fn using(desk: &Desk, line: &str, index: &str, has_uv: bool) -> Command {
    let mut command = desk.command(line);
    if has_uv {
        let path = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH")).unwrap();
        let path = format!("{}:{}", crate::tools::UV_DIR.display(), path.display());
        command.env("PATH", path);
    }
    command.env_remove("PIP_NO_INDEX").env("PIP_INDEX_URL", index).env("no_proxy", "127.0.0.1");
    command.envs([("PIP_RETRIES", "0"), ("UV_HTTP_RETRIES", "0"), ("UV_PYTHON_DOWNLOADS", "never")]);
    command
}

#[test]
#[ignore = "installs uv"]
fn an_index_that_hangs_up_or_refuses_is_named_without_its_password() {
    let replies = [
        "",
        "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 999\r\n\r\n<a href",
        "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
    ];
    for (reply, has_uv) in replies.map(|reply| (reply, true)).into_iter().chain([("", false)]) {
        let (desk, index) = (Desk::new(), index(move |mut stream| _ = stream.write_all(reply.as_bytes())));
        for line in DOWNLOAD {
            let ended = run(&mut using(&desk, &format!("{line} --json"), &index, has_uv));
            assert_explained(line, &ended, &["127.0.0.1", "cannot install uv"]);
            assert!(
                ended.json()["error"]["fix"].is_string() && !format!("{ended:?}").contains(PASSWORD),
                "{ended:?}"
            );
        }
        let holding_it = run(&mut desk.command(&format!("grep -rl {PASSWORD} .")));
        assert_eq!((holding_it.code, holding_it.stdout), (Some(1), String::new()));
    }
}

fn signal_when(command: &mut Command, signal: Signal, wait: impl FnOnce()) {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait();
    kill_process(Pid::from_child(&child), signal).unwrap();
    Finished::from(child.wait_with_output().unwrap()).failed(128 + signal.as_raw(), "error: ");
}

#[test]
#[ignore = "installs uv"]
fn a_signal_ends_a_download_that_stalls() {
    for (line, signal) in
        DOWNLOAD.into_iter().zip([Signal::INT, Signal::TERM, Signal::QUIT].into_iter().cycle())
    {
        let (sender, requests) = mpsc::channel();
        let (desk, index, mut stalled) = (Desk::new(), index(move |stream| _ = sender.send(stream)), None);
        let asked = || stalled = Some(requests.recv_timeout(std::time::Duration::from_secs(300)).unwrap());
        signal_when(&mut using(&desk, line, &index, true), signal, asked);
    }
}

#[test]
fn a_signal_ends_a_probe_whose_python_hangs() {
    let desk = Desk::new();
    gpurig_host::fs::write_script(&desk.path("python"), ": > began; exec sleep 600").unwrap();
    for line in ["toolchain-probe", "toolchain-probe doctor"] {
        let began = || wait_until("Python runs", || std::fs::remove_file(desk.path("began")).is_ok());
        signal_when(&mut desk.command(&format!("{line} --python ./python")), Signal::TERM, began);
    }
}
