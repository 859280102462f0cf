//! Tasks for a gpurig checkout, run as `cargo xtask TASK`.

#![allow(clippy::print_stderr, clippy::print_stdout)]

mod bench;
mod ci;
mod codegen;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

use codegen::Mode;

const USAGE: &str = "Usage: cargo xtask TASK

Tasks:
  bench [CASE...]             Compare build speed with upstream's commands under ninja (see its --help)
  build-flash-attn [OPTIONS]  Build a verified flash-attn wheel (see its --help)
  ci                          Run every lint and every test, installing the tools that they need
  codegen                     Renew membw's PTX and the HIP bindings (needs HIP 5.2's headers and libclang)";

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let outcome = match args.first().and_then(|task| task.to_str()) {
        Some("build-flash-attn") => return gpurig::ext_builder::flash_attn_main(args),
        Some(gpurig::slurm::WORKER) => return gpurig::slurm::worker_main(),
        Some("bench") => bench::run(&args[1..]),
        Some("ci") if args.len() == 1 => ci::run(),
        Some("codegen") if args.len() == 1 => {
            codegen::ptx(Mode::Write).and_then(|()| codegen::hip_bindings(Mode::Write))
        }
        Some("--help" | "-h" | "help") => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
