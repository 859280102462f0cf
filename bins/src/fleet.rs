//! The hidden commands by which this program serves a fleet on its nodes.

use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use gpurig_host::{CancelToken, Environment, IoContext, Result};
use mpi_launch::fleet::{AGENT, Line, serve_as_agent};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::shell;

/// A copy of this program may have no other name.
const OWN: &str = "/proc/self/exe";

/// If this process was started as an agent or as one of its jobs, does that work.
pub(crate) fn serve_if_asked() -> Option<ExitCode> {
    let job: fn(&Line, &Environment, &CancelToken) = match std::env::args_os().nth(1)?.to_str()? {
        AGENT => return Some(shell::run(false, serve_as_the_agent)),
        gpurig_collectives::RANK => gpurig_collectives::serve_as_rank,
        #[cfg(feature = "front-door")]
        gpurig_accept::TESTER => gpurig_accept::serve_as_tester,
        _ => return None,
    };
    let served = || {
        let socket = std::io::stdin().as_fd().try_clone_to_owned().cannot("read", Path::new("the input"))?;
        job(&Line::new(socket.into()), &Environment::current()?, &CancelToken::default());
        Ok(ExitCode::SUCCESS)
    };
    Some(shell::conclude(false, served()))
}

fn serve_as_the_agent(cancel: &CancelToken) -> Result<ExitCode> {
    allow_many_files();
    serve_as_agent(std::io::stdin(), std::io::stdout(), OWN.as_ref(), &Environment::current()?, cancel)?;
    Ok(ExitCode::SUCCESS)
}

/// Hundreds of hosts need more descriptors than the usual 1,024. If that is refused, fewer may do.
pub(crate) fn allow_many_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(1 << 16);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|now| now.max(wanted)), maximum });
}
