//! Builds a wheel in `dist`, by default of the mixture of experts beside this folder.
//!
//! `cargo run --example extension [SOURCE]`

#![allow(clippy::print_stdout)]

use ext_builder::{CancelToken, Environment, Event, Request};

const MOE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../moe");

fn main() -> ext_builder::Result<()> {
    let request = Request::new(std::env::args().nth(1).unwrap_or_else(|| MOE.into()));
    let show = |event| match event {
        Event::Step(text) | Event::Notice(text) => println!("{text}"),
        Event::Compiled { unit, time, memory, .. } => println!("  {unit}: {time:.1?}, {memory}"),
        _ => {}
    };
    let report = ext_builder::build(&request, &Environment::current()?, &CancelToken::default(), &show)?;
    report.wheel.iter().for_each(|wheel| println!("{}", wheel.display()));
    Ok(())
}
