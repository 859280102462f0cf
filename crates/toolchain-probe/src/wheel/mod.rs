//! Whether a wheel will load, without installing it and without a GPU.

mod archive;
mod gpu_code;
mod linking;
mod tags;
mod verdict;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use archive::Archive;
use serde::Serialize;

use crate::binary::GpuCode;
use crate::{Arch, CancelToken, Context, Environment, Facts, Finding};

/// What [`check_wheel`] found.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WheelReport {
    /// The wheel.
    pub wheel: PathBuf,
    /// Its shared libraries.
    pub libraries: Vec<WheelLibrary>,
    /// The GPU code in any of them, such as `sm_90`, `compute_90` (which is PTX) or `gfx942`.
    pub targets: Vec<String>,
    /// Why it will not load or run, and what could not be checked.
    pub findings: Vec<Finding>,
}

impl WheelReport {
    /// Whether no finding is an error.
    pub fn passed(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }
}

/// A shared library in a wheel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WheelLibrary {
    /// Its path in the wheel.
    pub path: String,
    /// The GPU code in it.
    pub targets: Vec<String>,
}

/// Checks the tags, symbols, symbol versions and GPU code of `wheel` against the Python and the machine in `facts`.
///
/// The GPU code must run on each of `gpus`, or if there are none, on the GPUs in `facts`. With saved facts, symbols are
/// checked only if their environment is also on this machine. A damaged wheel is an error, not a finding.
pub fn check_wheel(
    wheel: &Path,
    facts: &Facts,
    gpus: &[Arch],
    env: &Environment,
    cancel: &CancelToken,
) -> crate::Result<WheelReport> {
    let wheel = env.absolute(wheel);
    let archive = Archive::read(&wheel, env.temp_dir(), cancel)?;
    let mut findings = tags::check(&wheel, facts)?;
    findings.extend(tags::check_metadata(&archive, facts));
    // Whatever else is wrong with a wheel for another Python or processor follows from that.
    if findings.iter().all(|finding| finding.code == "glibc-too-old" || !finding.is_error()) {
        let (outcomes, remark) = linking::load_each(&archive, facts, &Context::new(env, cancel, &drop))?;
        let (linking, used) = verdict::judge(outcomes, &archive, facts);
        findings.retain(|tag| linking.iter().all(|finding| finding.code != tag.code));
        findings.extend(linking.into_iter().chain(gpu_code::check(&used, facts, gpus)).chain(remark));
    }
    findings.iter_mut().for_each(|finding| crate::doctor::aim_at_python(finding, facts));
    let names = |code: BTreeSet<&GpuCode>| {
        let mut names: Vec<_> = code.into_iter().map(ToString::to_string).collect();
        names.dedup();
        names
    };
    let library = |member: &archive::Member| WheelLibrary {
        path: member.name.clone(),
        targets: names(member.code.iter().collect()),
    };
    let targets = names(archive.libraries.iter().flat_map(|member| &member.code).collect());
    Ok(WheelReport { libraries: archive.libraries.iter().map(library).collect(), targets, wheel, findings })
}

/// The first few of `items`, and how many more there are.
fn some_of<T: AsRef<str>>(items: &[T], most: usize) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}
