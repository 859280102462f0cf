//! `ext-builder flash-attn` as its users run it.
//!
//! The ignored tests install torch and nvcc under `target/tmp` (3 GB to download); `cargo xtask ci` runs them.
//! Most build `miniature/`, a project in flash-attn's shape that compiles in seconds.

mod bare_machine;
mod caching;
mod first_use;
mod harness;
mod hopper;
mod installers;
mod interruption;
mod memory;
mod merging;
mod refusals;
mod releases;
#[allow(dead_code, reason = "shared with the other tools' tests")]
#[path = "../common/run.rs"]
mod run;
#[path = "../common/scratch.rs"]
mod scratch;
mod set_up;
mod shapes;
mod thin_headers;
#[path = "../common/tools.rs"]
mod tools;
#[path = "../common/wait.rs"]
mod wait;
mod wheels;
