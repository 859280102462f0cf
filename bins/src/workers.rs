//! The hidden commands by which each binary that builds serves a build on Slurm nodes, or a narrowed flash-attn wheel.

use std::process::ExitCode;

use ext_builder::{Event, flash_attn, slurm};
use gpurig_host::{CancelToken, Environment, Result};
use rustix::fs::Mode;
use rustix::process::umask;
use serde_json::json;

use crate::shell;

pub(crate) const SLURM: &str = "slurm-worker";
/// Wheels have this word built in.
const KERNEL: &str = "kernel-worker";

/// If this process was started as a worker, does that job.
pub fn serve_if_worker() -> Option<ExitCode> {
    let job = match std::env::args_os().nth(1)?.to_str()? {
        SLURM => serve_build,
        KERNEL => serve_wheel,
        _ => return None,
    };
    Some(shell::run(false, |cancel| job(&Environment::current()?, cancel).map(|()| ExitCode::SUCCESS)))
}

fn serve_build(env: &Environment, cancel: &CancelToken) -> Result<()> {
    slurm::serve(std::io::stdin(), std::io::stdout(), env, cancel)
}

/// The wheel puts a failure in its exception, so that is not shown here.
fn serve_wheel(env: &Environment, cancel: &CancelToken) -> Result<()> {
    // Code that others can change would not be loaded.
    umask(umask(Mode::RWXO) | Mode::WGRP | Mode::WOTH);
    let abandoned = cancel.clone();
    // The wheel holds this open for as long as it waits.
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        abandoned.cancel();
    });
    let on_event = |event| {
        if let Event::Step(text) | Event::Notice(text) = event {
            shell::tell(format_args!("gpurig: {text}"));
        }
    };
    let call = std::env::args_os().nth(2).unwrap_or_default();
    let answer = match flash_attn::provide_kernel(&call.to_string_lossy(), env, cancel, &on_event) {
        Ok(library) => json!({ "library": library.map(|path| path.display().to_string()) }),
        Err(error) if error.code() == Some(flash_attn::UNREADABLE_CALL) => return Err(error),
        Err(error) => {
            let log = error.log().map(|log| format!("\nfull log: {}", log.display())).unwrap_or_default();
            let fix = error.fix().map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
            json!({ "obstacle": format!("{error}{log}{fix}") })
        }
    };
    shell::print(answer);
    Ok(())
}
