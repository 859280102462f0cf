//! NCCL, RCCL and cuDNN, which are often on nobody's search path.

use std::fmt;
use std::path::{Path, PathBuf};

use gpurig_host::{fs, vars};

use crate::search::{self, Candidate, first_group, text_of};
use crate::{Environment, Error, ErrorKind, Result, Search};

/// A library with its headers.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Library {
    /// Its version, from its header.
    pub version: String,
    /// The folder to give the compiler.
    pub include: PathBuf,
    /// The file to give the linker. NVIDIA's wheels have no unversioned name for `-l` to find.
    pub library: PathBuf,
    /// Where it was found: a variable's name or a phrase.
    pub origin: String,
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {} (from {})", self.version, self.library.display(), self.origin)
    }
}

/// How to recognise one of them.
pub(crate) struct Kind {
    variables: &'static [&'static str],
    /// Those that may state the version, under an include folder.
    headers: &'static [&'static str],
    macros: [&'static str; 3],
    library: &'static str,
}

const NCCL_MACROS: [&str; 3] = ["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"];
pub(crate) const NCCL: Kind = Kind {
    variables: &[vars::NCCL_ROOT, vars::NCCL_HOME],
    headers: &["nccl.h"],
    macros: NCCL_MACROS,
    library: "libnccl.so",
};
pub(crate) const RCCL: Kind = Kind {
    variables: &[vars::RCCL_ROOT, vars::RCCL_HOME],
    headers: &["rccl/rccl.h", "rccl.h"],
    macros: NCCL_MACROS,
    library: "librccl.so",
};
pub(crate) const CUDNN: Kind = Kind {
    variables: &[vars::CUDNN_PATH, vars::CUDNN_HOME, vars::CUDNN_ROOT],
    headers: &["cudnn_version.h", "cudnn.h"],
    macros: ["CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"],
    library: "libcudnn.so",
};

/// The `parts` of `root`, and of conda's `targets` inside it, also under Debian's multiarch names.
pub(crate) fn folders(root: &Path, parts: &[&str]) -> Vec<PathBuf> {
    let bases = [vec![root.to_owned()], fs::list(&root.join("targets"))].concat();
    let plain = bases.iter().flat_map(|base| parts.iter().map(|part| base.join(part)));
    plain.flat_map(|dir| [dir.clone(), dir.join(format!("{}-linux-gnu", std::env::consts::ARCH))]).collect()
}

impl Kind {
    /// The one that a variable names, or else the first in `roots`. The error is for a variable that names none.
    pub(crate) fn search(
        &self,
        roots: &[(PathBuf, &str)],
        env: &Environment,
    ) -> (Search<Library>, Option<Error>) {
        let inspect = |root: &Path, origin: &str| self.inspect(root, origin);
        let named = search::named(self.variables, env).map(|(root, name)| Candidate::at(root, name, inspect));
        let holding =
            roots.iter().filter(|(root, _)| self.header(root).is_some() || self.file(root).is_some());
        let known = named.as_ref().map(|named| named.path.as_path());
        let others = search::inspect_all(holding.cloned().collect(), known, inspect);
        Search::obeying(named, &format!("include/{}", self.headers[0]), others, |_| None)
    }

    fn inspect(&self, root: &Path, origin: &str) -> Result<Library> {
        let lacks = |part| Error::new(ErrorKind::Toolchain, format!("it has no {part}"));
        let (include, header) = self.header(root).ok_or_else(|| lacks(self.headers[0]))?;
        let library = self.file(root).ok_or_else(|| lacks(self.library))?;
        let text = text_of(&header);
        let numbers = self
            .macros
            .iter()
            .map(|name| first_group(&format!(r"#define\s+{name}\s+(\d+)"), text.as_bytes()));
        let version =
            numbers.collect::<Option<Vec<_>>>().ok_or_else(|| lacks("version in its header"))?.join(".");
        Ok(Library { version, include, library, origin: origin.into() })
    }

    fn header(&self, root: &Path) -> Option<(PathBuf, PathBuf)> {
        let includes = folders(root, &["include"]);
        let mut places = self
            .headers
            .iter()
            .flat_map(|header| includes.iter().map(move |dir| (dir.clone(), dir.join(header))));
        places.find(|(_, header)| header.is_file())
    }

    fn file(&self, root: &Path) -> Option<PathBuf> {
        let names = || {
            [self.library.to_owned()]
                .into_iter()
                .chain((1..=12).rev().map(|major| format!("{}.{major}", self.library)))
        };
        let dirs = folders(root, &["lib64", "lib"]).into_iter().filter(|dir| dir.is_dir());
        dirs.flat_map(|dir| names().map(move |name| dir.join(name))).find(|file| file.is_file())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn condas_targets_folder_is_searched_and_a_wrong_variable_has_no_fallback() {
        let dir = tempfile::tempdir().unwrap();
        let header = "#define NCCL_MAJOR 2\n#define NCCL_MINOR\t28\n#define NCCL_PATCH 9\n";
        for file in
            ["runtime/lib/libnccl.so.2", "conda/targets/x/include/nccl.h", "conda/targets/x/lib/libnccl.so.2"]
        {
            fs::write(&dir.path().join(file), header).unwrap();
        }
        let roots = ["nothing", "runtime", "conda"].map(|name| (dir.path().join(name), name));
        let mut env = Environment::empty("/");
        let (found, _) = NCCL.search(&roots, &env);
        let chosen = found.chosen.unwrap();
        assert_eq!(
            (chosen.version.as_str(), chosen.include),
            ("2.28.9", dir.path().join("conda/targets/x/include"))
        );
        assert_eq!(found.losers.iter().map(|loser| &loser.reason).collect::<Vec<_>>(), ["it has no nccl.h"]);

        let (found, error) = NCCL.search(&roots, env.set("NCCL_HOME", "/absent"));
        assert_eq!(
            (found.chosen, error.unwrap().to_string()),
            (None, "NCCL_HOME=/absent: it has no nccl.h".into())
        );
    }
}
