//! ROCm and Hygon's DTK, read from their files: hipcc is slow to start, and Debian's prints a traceback.

use std::fmt;
use std::path::{Path, PathBuf};

use gpurig_host::{fs, vars};

use crate::search::{self, Candidate, first_group, text_of};
use crate::{Context, Error, ErrorKind, Python, Result, Search, Version};

/// The first has the headers of all libraries, and the second those of HIP alone.
const WHEELS: [&str; 2] = ["_rocm_sdk_devel", "_rocm_sdk_core"];
const DTK_VERSION_FILES: [&str; 3] = [".info/rocm_version", ".dtk_version", ".info/version-dev"];
const HIP_VERSION_FILES: [&str; 5] = [
    "share/hip/version",
    "include/hip/hip_version.h",
    "bin/.hipVersion",
    "hip/bin/.hipVersion",
    "hip/include/hip/hip_version.h",
];

/// A HIP compiler with its headers.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RocmToolkit {
    /// Its top folder, which is `/usr` for Debian's.
    pub root: PathBuf,
    /// Where it was found: a variable's name, `PATH`, or a phrase.
    pub origin: String,
    /// Whether it is Hygon's DTK.
    pub dtk: bool,
    /// The release of ROCm or DTK, such as `6.3.3` or `25.04`.
    pub version: Option<String>,
    /// The version of HIP.
    pub hip: Option<Version>,
    /// The compiler.
    pub hipcc: PathBuf,
}

pub(crate) fn is_dtk(root: &Path) -> bool {
    ["dcc", ".dtk_version", ".info/rocm_version", "lib/libgalaxyhip.so.5"]
        .iter()
        .any(|mark| root.join(mark).exists())
}

impl RocmToolkit {
    fn inspect(root: &Path, origin: &str, context: &Context) -> Result<Self> {
        let hipcc = ["bin/hipcc", "hip/bin/hipcc"].iter().find_map(|name| context.env.which(root.join(name)));
        let hipcc = hipcc
            .ok_or_else(|| Error::new(ErrorKind::Toolchain, "neither ROCm nor DTK: it has no bin/hipcc"))?;
        let hip = HIP_VERSION_FILES.iter().find_map(|file| {
            let text = text_of(&root.join(file));
            let part = |name| {
                first_group(&format!(r"HIP_VERSION_{name}[= \t]+(\d+)"), text.as_bytes())?.parse().ok()
            };
            Some(Version::new(part("MAJOR")?, part("MINOR")?))
        });
        let dtk = is_dtk(root);
        let files = if dtk { &DTK_VERSION_FILES[..] } else { &[".info/version"] };
        let version = files.iter().find_map(|file| {
            first_group(r"(\d+(?:\.\d+)+)", text_of(&root.join(file)).as_bytes()).map(String::from)
        });
        Ok(Self { root: root.to_owned(), origin: origin.into(), dtk, version, hip, hipcc })
    }

    /// The one that a variable names, or else the first with the major version of torch's HIP. `system` is `/`
    /// outside tests. The error is for a variable that names none.
    pub(crate) fn search(
        torch_hip: Option<Version>,
        python: Option<&Python>,
        system: &Path,
        context: &Context,
    ) -> (Search<Self>, Option<Error>) {
        let inspect = |root: &Path, origin: &str| Self::inspect(root, origin, context);
        let named = search::named(&[vars::ROCM_PATH, vars::ROCM_HOME], context.env);
        let named = named.map(|(root, name)| Candidate::at(root, name, inspect));
        // Before ROCm 6, and in DTK, hipcc really lies one folder down.
        let top = |root: PathBuf| {
            if root.ends_with("hip") { root.with_file_name("") } else { root }.components().collect()
        };
        // As for torch, AMD's wheels come first. The hipcc that they put on PATH is a script, far from their headers.
        let wheels =
            WHEELS.iter().filter_map(|name| python?.package(name)).map(|root| (root.clone(), "AMD's wheels"));
        let on_path = search::roots_on_path("hipcc", context.env).map(|root| (top(root), "PATH"));
        let mut roots: Vec<_> = wheels.chain(on_path).collect();
        let mut installed = fs::list(&system.join("opt"));
        installed.retain(|root| ["rocm", "dtk"].iter().any(|start| fs::name(root).starts_with(start)));
        // The unversioned link, and then the newest.
        installed.sort_by_key(|root| {
            let version = fs::name(root).split_once('-').map(|(_, version)| crate::version::numbers(version));
            version.map(std::cmp::Reverse)
        });
        installed.extend(Some(system.join("usr")).filter(|usr| usr.join("bin/hipcc").exists()));
        roots.extend(installed.into_iter().map(|root| (root, "a system folder")));

        let known = named.as_ref().map(|named| named.path.as_path());
        let others = search::inspect_all(roots, known, inspect);
        Search::obeying(named, "bin/hipcc", others, |toolkit| toolkit.mismatch(torch_hip))
    }

    pub(crate) fn mismatch(&self, torch_hip: Option<Version>) -> Option<String> {
        let (ours, torch) = self.hip.zip(torch_hip).filter(|(ours, torch)| ours.major != torch.major)?;
        Some(format!("it has HIP {ours}, and torch was built with HIP {torch}"))
    }
}

impl fmt::Display for RocmToolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.dtk { "DTK" } else { "ROCm" })?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))?;
        self.hip.iter().try_for_each(|hip| write!(f, " with HIP {hip}"))?;
        write!(f, " at {} (from {})", self.root.display(), self.origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CancelToken, Environment};

    #[test]
    fn with_no_variable_the_newest_that_suits_torch_wins_and_the_rest_say_why() {
        let system = tempfile::tempdir().unwrap();
        for (version, major) in [("5.7.1", 5), ("6.2.0", 6), ("6.10.0", 6), ("7.0.0", 7)] {
            let root = system.path().join(format!("opt/rocm-{version}"));
            fs::write_script(&root.join("bin/hipcc"), "exit 1").unwrap();
            fs::write(&root.join(".info/version"), format!("{version}-66\n")).unwrap();
            fs::write(
                &root.join("share/hip/version"),
                format!("HIP_VERSION_MAJOR={major}\nHIP_VERSION_MINOR=0\n"),
            )
            .unwrap();
        }
        fs::create_dir(&system.path().join("opt/rocm-4.0")).unwrap();
        let (env, cancel) = (Environment::empty("/"), CancelToken::default());
        let (found, _) = RocmToolkit::search(
            Some(Version::new(6, 2)),
            None,
            system.path(),
            &Context::new(&env, &cancel, &drop),
        );
        assert_eq!(found.chosen.unwrap().version.unwrap(), "6.10.0");
        let reasons: Vec<_> =
            found.losers.iter().map(|loser| loser.reason.rsplit('/').next().unwrap()).collect();
        assert_eq!(
            reasons[..2],
            ["it has HIP 7.0, and torch was built with HIP 6.2", "rocm-6.10.0 comes first"]
        );
        assert_eq!(reasons.len(), 4);
    }
}
