//! Tasks for a gpurig checkout, run as `cargo xtask TASK`.

#![allow(clippy::print_stderr, clippy::print_stdout)]

mod api;
mod bench;
mod ci;
mod codegen;
mod dist;
mod fuzz;
mod layers;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

use codegen::Mode;

const USAGE: &str = "Usage: cargo xtask TASK

Tasks:
  bench [CASE...]             Compare build speed with upstream's commands under ninja (see its --help)
  build-flash-attn [OPTIONS]  Build a verified flash-attn wheel (see its --help)
  ci                          Run every lint and all tests but the longest, installing the tools that they need
  codegen                     Renew the PTX, the HIP bindings, the API listings, schemas, tables and snapshots (needs what .ci/run installs)
  dist                        Make an archive of the programs that runs on glibc 2.28 and newer
  fuzz SECONDS [WORD]         Fuzz each parser, or those with WORD in their name, for that long
  lint                        Run the lints of `ci`, and check that generated files are fresh
  packages [NAME...]          Build popular packages from their sdists, with --beside-pip also by pip (takes hours)
  test AREA [WORD...]         Run the tests of one program, slow ones too, or those with WORD in their name;
                              the area `shared` is what all programs use
  wheel                       Make the wheels of gpurig, for glibc 2.28 and newer, and of gpurig-hook";

fn main() -> ExitCode {
    if let Some(code) = gpurig::workers::serve_if_worker() {
        return code;
    }
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let outcome = match args.first().and_then(|task| task.to_str()) {
        Some("build-flash-attn") => return gpurig::ext_builder::flash_attn_main(args),

        Some("packages") => bench::packages(&args[1..]),
        Some("bench") => bench::run(&args[1..]),
        Some("ci") if args.len() == 1 => ci::run(),
        Some("codegen") if args.len() == 1 => codegen::ptx(Mode::Write)
            .and_then(|()| codegen::hip_bindings(Mode::Write))
            .and_then(|()| api::listings(Mode::Write))
            .and_then(|()| codegen::expectations()),
        Some("dist") if args.len() == 1 => dist::archive(),
        Some("fuzz") if matches!(args.len(), 2 | 3) => fuzz::run(
            &args[1].to_string_lossy(),
            &args.get(2).map(|word| word.to_string_lossy()).unwrap_or_default(),
        ),
        Some("lint") if args.len() == 1 => ci::lint(),
        Some("test") if args.len() > 1 => ci::test_area(&args[1], &args[2..]),
        Some("wheel") if args.len() == 1 => dist::wheels(),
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
