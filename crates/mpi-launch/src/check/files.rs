//! Whether every host has the same program and libraries, and the launcher's daemon.

use std::collections::BTreeMap;

use gpurig_slurm::fold_hosts;

use super::{Comparison, tally};
use crate::setup::Setup;
use crate::survey::files::{Files, Found, Wanted};
use crate::{Finding, Severity, error};

const MISSING: &str = "missing";
/// Parts of the names of libraries that talk to their peers or to the GPU, and so must be alike wherever they lie.
const VITAL: [&str; 14] = [
    "mpi", "ccl", "libuc", "cud", "hip", "hsa", "roc", "pmi", "open-pal", "open-rte", "fabric", "verbs",
    "mlx", "rdma",
];

/// `original` is this machine's answer, where it is not among the hosts.
pub(crate) fn judge(
    setup: &Setup,
    wanted: &Wanted,
    answers: &[(&String, Files)],
    original: Option<&(&String, Files)>,
    comparison: &mut Comparison,
) -> Vec<Finding> {
    let mut absences: Vec<((&str, String), &String)> = Vec::new();
    let mut items: BTreeMap<String, (&str, Severity)> = BTreeMap::new();
    for (host, answer) in answers {
        let mut absent = |code, what: String| absences.push(((code, what), *host));
        if answer.lacks_folder {
            absent("folder-missing", format!("the working folder {}", setup.env.dir().display()));
        }
        let mut has = BTreeMap::new();
        let daemon =
            wanted.daemon.iter().zip(&answer.daemon).map(|(name, found)| ("daemon-missing", name, found));
        let files = wanted.files.iter().zip(&answer.files).map(|(name, found)| ("file-missing", name, found));
        for (code, name, found) in daemon.chain(files) {
            let is_daemon = code == "daemon-missing";
            if found.hash.is_none() {
                absent(code, if is_daemon { format!("MPI's daemon {name}") } else { name.clone() });
            } else if !found.is_executable && (is_daemon || setup.command.first() == Some(name)) {
                absent(code, format!("leave to run {name}"));
            }
            has.insert(name, short(&found.hash));
            items.insert(name.clone(), ("file-differs", Severity::Error));
            for library in &found.lacks {
                absent("library-missing", format!("{library}, which {name} needs,"));
                has.insert(library, MISSING);
            }
            // The daemon's may rightly come from elsewhere on this machine, which has the user's variables.
            for (library, (path, hash)) in found.libraries.iter().filter(|_| !is_daemon) {
                has.insert(library, short(hash));
                let item = items.entry(library.clone()).or_insert(("library-differs", Severity::Warning));
                if !is_the_systems(library, path) {
                    item.1 = Severity::Error;
                }
            }
        }
        has.into_iter().for_each(|(item, value)| comparison.note(item, host, value));
    }
    if let Some((host, answer)) = original {
        let is_copied = |(name, found): &(&String, &Found)| {
            found.hash.is_some() && setup.cargo.holds(&setup.env.absolute(name))
        };
        wanted
            .files
            .iter()
            .zip(&answer.files)
            .filter(is_copied)
            .for_each(|(name, found)| comparison.note(name, host, short(&found.hash)));
    }
    let missing = tally(absences).into_iter().map(|((code, what), hosts)| {
        error(code, format!("{what} is missing on {}", fold_hosts(hosts)), fix(code))
    });
    let differing = items.iter().filter_map(|(item, &(code, severity))| {
        Some(Finding::new(severity, code, comparison.difference(item, MISSING)?, fix(code)))
    });
    missing.chain(differing).collect()
}

fn short(hash: &Option<String>) -> &str {
    hash.as_ref().map_or(MISSING, |hash| hash.get(..12).unwrap_or(hash))
}

/// Hosts of one cluster often differ in their updates, which does no harm.
fn is_the_systems(name: &str, path: &str) -> bool {
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"].iter().any(|dir| path.starts_with(dir))
        && !VITAL.iter().any(|part| name.contains(part))
}

fn fix(code: &str) -> &'static str {
    match code {
        "daemon-missing" => "install the same MPI at the same path there, or copy it with --sync FOLDER",
        "library-missing" => {
            "put its folder in LD_LIBRARY_PATH, and install it there or copy it with --sync FOLDER"
        }
        "library-differs" => "install the same there, or copy its folder with --sync FOLDER",
        _ => {
            "check the path. A launch copies build/, scripts/ and a program in the working folder; --sync PATH copies more"
        }
    }
}
