//! Linking a shared library, for a project that has no build system of its own.

use std::path::PathBuf;
use std::time::Duration;

use gpurig_host::{Command, Error, ErrorKind, Result, fs};

use super::CompileSession;
use crate::base::diagnose;

const DEADLINE: Duration = Duration::from_secs(3600);

pub(crate) struct Link {
    /// What errors call the library.
    pub(crate) name: String,
    /// It runs first, and makes one of the objects.
    pub(crate) device_link: Option<Command>,
    /// For the C++ compiler.
    pub(crate) args: Vec<String>,
    pub(crate) dir: PathBuf,
    pub(crate) output: PathBuf,
}

impl Link {
    pub(crate) fn run(&self, session: &mut CompileSession) -> Result<()> {
        let (build, toolchain) = (session.build(), session.toolchain());
        fs::create_dir(&self.output.with_file_name(""))?;
        session.watch_link(&self.args, &self.dir);
        let linker = Command::new(&toolchain.compilers.cxx.path, toolchain.env.clone().set_dir(&self.dir));
        let log = build.work.build.join("link.log");
        for command in self.device_link.iter().chain([&linker.args(&self.args)]) {
            if !command.spawn(&log)?.wait(DEADLINE, build.context.cancel)?.status.success() {
                let cause = diagnose::error_or_end(&diagnose::read_log(&log));
                let error = Error::new(ErrorKind::Compile, format!("{} failed to link\n{cause}", self.name));
                return Err(error.with_log(&log).with_fix("check its `libraries` and `library-dirs`"));
            }
        }
        session.note_linked(&self.output);
        Ok(())
    }
}
