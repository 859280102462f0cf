//! Where the files of a build go.

use std::path::PathBuf;

use gpurig_host::{Environment, Error, IoContext, Result, fs};

use super::options::Options;
use super::workdir::ScratchDirs;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Folders {
    pub(crate) scratch: ScratchDirs,
    /// It receives the wheel.
    pub(crate) out: PathBuf,
    /// The folders to try before the build, each with the flag or variable that named it.
    pub(crate) named: Vec<(String, PathBuf)>,
}

impl Folders {
    /// Scratch files go in the cache, and the wheel in `--wheelhouse`, `--out` or else `dist`.
    pub(crate) fn usual(options: &Options, env: &Environment) -> Self {
        let (origin, out) = match (&options.wheelhouse, &options.out) {
            (Some(root), _) => ("--wheelhouse", env.absolute(root)),
            (_, Some(out)) => ("--out", env.absolute(out)),
            _ => ("the default of --out", env.absolute("dist")),
        };
        let scratch = ScratchDirs { keep: options.keep_files, ..ScratchDirs::default() };
        Self { scratch, named: vec![(origin.into(), out.clone())], out }
    }

    /// Makes each named folder and writes in it, so that a wrong one fails before an hour is spent.
    pub(crate) fn try_writing(&self) -> Result<()> {
        self.named.iter().try_for_each(|(origin, dir)| {
            let written =
                fs::create_dir(dir).and_then(|()| tempfile::tempfile_in(dir).cannot("write in", dir));
            let refuse =
                |error| Error::input(format!("{origin}: {error}"), "name a folder that you can write to");
            written.map(drop).map_err(refuse)
        })
    }
}
