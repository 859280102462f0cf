//! Copying files to the hosts with rsync.

mod cargo;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use cargo::Cargo;
use gpurig_host::{Command, Context, shell, text};
use gpurig_slurm::fold_hosts;
use tempfile::TempPath;

use crate::check::tally;
use crate::hosts::is_this_host;
use crate::remote::Remote;
use crate::survey::Look;
use crate::{Finding, Result, error};

const MARKER: &str = ".mpi-launch-seen-";
/// rsync itself gives up after two silent minutes.
const DEADLINE: Duration = Duration::from_secs(24 * 3600);
const OPTIONS: [&str; 9] = [
    "--recursive",
    "--links",
    "--perms",
    "--times",
    "--omit-dir-times",
    "--relative",
    "--protect-args",
    "--timeout=120",
    "--out-format=%i %n",
];

/// A new empty file in each folder that is to be copied. A host that sees it shares that folder.
pub(crate) struct Markers(BTreeMap<PathBuf, TempPath>);

impl Markers {
    pub(crate) fn place(cargo: &Cargo) -> Self {
        let place = |dir: &Path| tempfile::Builder::new().prefix(MARKER).rand_bytes(12).tempfile_in(dir).ok();
        Self(
            cargo
                .paths()
                .filter_map(|path| Some((folder(path).into(), place(folder(path))?.into_temp_path())))
                .collect(),
        )
    }

    pub(crate) fn paths(&self) -> Vec<String> {
        self.0.values().map(|marker| marker.display().to_string()).collect()
    }
}

fn folder(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(path) }
}

/// What one host does not share.
pub(crate) struct Delivery {
    pub(crate) host: String,
    own: Vec<PathBuf>,
    named: Vec<PathBuf>,
}

pub(crate) fn deliveries(cargo: &Cargo, looks: &[Look], context: &Context) -> Vec<Delivery> {
    let delivery = |look: &Look| {
        let is_shared = |path: &PathBuf| {
            look.markers.iter().any(|marker| Path::new(marker).parent() == Some(folder(path)))
        };
        let unshared = |paths: &[PathBuf]| paths.iter().filter(|path| !is_shared(path)).cloned().collect();
        Delivery { host: look.host.clone(), own: unshared(&cargo.own), named: unshared(&cargo.named) }
    };
    let others = looks.iter().filter(|look| !is_this_host(&look.host) && cargo.paths().next().is_some());
    let (sharing, needy): (Vec<_>, Vec<_>) =
        others.map(delivery).partition(|due| due.own.is_empty() && due.named.is_empty());
    if !sharing.is_empty() {
        context.step(format!(
            "Nothing to copy to {}: the file system is shared",
            fold_hosts(sharing.iter().map(|due| &due.host))
        ));
    }
    needy
}

/// With `by_content`, files of equal size and time are compared too.
pub(crate) fn deliver(
    deliveries: &[Delivery],
    by_content: bool,
    remote: &Remote,
    context: &Context,
) -> Result<Vec<Finding>> {
    if deliveries.is_empty() {
        return Ok(Vec::new());
    }
    context.step(format!("Copying what differs to {}", fold_hosts(deliveries.iter().map(|due| &due.host))));
    let outcomes: Vec<Result<_>> = remote.each(deliveries, |due| {
        // Only `dir` itself is sure to be reached through the host's links.
        let rsync = |dir: &Path, paths: &[PathBuf], flag: Option<&str>| {
            if paths.is_empty() {
                return Ok(String::new());
            }
            let ssh = format!("--rsh=ssh {}", remote.ssh_options(&due.host).join(" "));
            let there =
                format!("--rsync-path=mkdir -p {} && rsync", shell::join([&dir.display().to_string()]));
            let command = Command::new("rsync", context.env).args(OPTIONS).args([
                ssh,
                there,
                format!("--exclude={MARKER}*"),
            ]);
            let command = command.args(flag).args(by_content.then_some("--checksum"));
            let sources = paths.iter().map(|path| {
                let source = dir.join(".").join(path.strip_prefix(dir).unwrap_or(path));
                // The slash makes rsync follow a folder that is a link.
                if path.is_dir() { source.join("") } else { source }
            });
            let command = command.args(sources).arg(format!("{}:{}/", due.host, dir.display()));
            command.output(DEADLINE, context.cancel).map(|output| output.stdout)
        };
        // A link in the host's working folder may lead out of it, and is not followed.
        rsync(context.env.dir(), &due.own, None)?;
        let mut lost = Vec::new();
        for path in &due.named {
            let listing = rsync(folder(path), std::slice::from_ref(path), Some("--keep-dirlinks"))?;
            lost.extend(replaced(&listing).map(|file| folder(path).join(file).display().to_string()));
        }
        Ok(lost)
    });
    context.cancel.check()?;
    let outcomes = || outcomes.iter().zip(deliveries.iter().map(|due| &due.host));
    let replaced = outcomes().filter_map(|(outcome, host)| Some((summary(outcome.as_ref().ok()?)?, host)));
    for (files, hosts) in tally(replaced) {
        context.notice(format!("on {}, replaced {files}", fold_hosts(hosts)));
    }
    let failures = outcomes()
        .filter_map(|(outcome, host)| Some((text::tail(&outcome.as_ref().err()?.to_string(), 4), host)));
    let fix = "see that rsync is on every host, with room and leave to write; --no-sync copies nothing";
    let finding = |(cause, hosts)| {
        error("sync-failed", format!("cannot copy to {}: {cause}", fold_hosts::<Vec<_>>(hosts)), fix)
    };
    Ok(tally(failures).into_iter().map(finding).collect())
}

/// The files that a host had, and that rsync's `listing` shows as sent.
fn replaced(listing: &str) -> impl Iterator<Item = &str> {
    let changes = listing.lines().filter_map(|line| line.split_once(' '));
    let is_replaced =
        |change: &str| (change.starts_with("<f") || change.starts_with("cL")) && !change.contains('+');
    changes.filter(move |(change, _)| is_replaced(change)).map(|(_, file)| file.trim_start())
}

fn summary(files: &[String]) -> Option<String> {
    match files.split_at_checked(3) {
        Some((first, rest @ [_, ..])) => Some(format!("{} and {} more", first.join(", "), rest.len())),
        _ => Some(files.join(", ")).filter(|files| !files.is_empty()),
    }
}
