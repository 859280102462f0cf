//! Prints the command for a test on four hosts. Given hosts and a program, it runs that and judges it.
//!
//! `cargo run --example launch [HOSTS PROGRAM...]`

#![allow(clippy::print_stdout)]

use std::process::ExitCode;

use mpi_launch::{CancelToken, Environment, Event, Hosts, Request};

fn main() -> mpi_launch::Result<ExitCode> {
    let (env, cancel, mut args) = (Environment::current()?, CancelToken::default(), std::env::args().skip(1));
    let Some(hosts) = args.next() else {
        let mut request = Request::new(["./build/all_reduce_perf", "-b", "1G", "-e", "8G", "-f", "2"]);
        request.hosts = Hosts::List("node[01-04]:8".into());
        println!("{}", mpi_launch::plan(&request, &env, &cancel, &drop)?);
        return Ok(ExitCode::SUCCESS);
    };
    let mut request = Request::new(args);
    request.hosts = Hosts::List(hosts);
    let show = |event| {
        if let Event::Stdout(bytes) | Event::Stderr(bytes) = event {
            print!("{}", String::from_utf8_lossy(&bytes));
        }
    };
    let report = mpi_launch::launch(&request, &env, &cancel, &show)?;
    println!("{}", if report.passed() { "passed" } else { "failed" });
    Ok(ExitCode::from(u8::from(!report.passed())))
}
