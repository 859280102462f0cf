//! Prints the plan for the sample spec. Given a spec, it makes that environment and runs its Python.
//!
//! `cargo run --example provision [SPEC]`

#![allow(clippy::print_stdout)]

use std::path::PathBuf;
use std::process::Command;

use env_provision::{CancelToken, Environment, Event, Options, Spec};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../environments/moe.toml");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (env, cancel) = (Environment::current()?, CancelToken::default());
    let named = std::env::args_os().nth(1).map(PathBuf::from);
    let mut options = Options::default();
    options.dry_run = named.is_none();
    let spec = Spec::load(Some(&named.unwrap_or_else(|| SAMPLE.into())), &env)?;
    let show = |event| {
        if let Event::Step(text) = event {
            println!("{text}");
        }
    };
    let report = env_provision::apply(&spec, &options, &env, &cancel, &show)?;
    println!("{}", report.plan);
    if let Some(finding) = report.findings.iter().find(|finding| finding.is_error()) {
        return Err(finding.message.clone().into());
    }
    if !options.dry_run {
        let inside = env_provision::activate(&spec, &env, &cancel)?;
        Command::new("python").arg("--version").env_clear().envs(inside.environment().vars()).status()?;
    }
    Ok(())
}
