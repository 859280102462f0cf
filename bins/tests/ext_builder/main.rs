//! `ext-builder build`, `hipify` and `cache` as their users run them.
//!
//! The ignored tests share the torch and nvcc of the flash-attn tests; `cargo xtask ci` runs them.
//! `sample/` is a Python project that has no recipe, and compiles in seconds since it includes nothing of torch.

mod causes;
mod compilers;
mod copies;
mod delivery;
mod harness;
mod hipify;
mod indexes;
mod manifests;
mod precompiled;
mod projects;
mod reuse;
mod rocm;
#[allow(dead_code, reason = "shared with the other tools' tests")]
#[path = "../common/run.rs"]
mod run;
#[path = "../common/scratch.rs"]
mod scratch;
mod servers;
mod shared_cache;
mod sharing;
mod staleness;
mod targets;
mod tiny;
#[path = "../common/tools.rs"]
mod tools;
#[path = "../common/wait.rs"]
mod wait;
mod wheelhouse;
