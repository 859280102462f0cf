//! `gpurig accept` and `gpurig collectives`, with stand-ins for the GPUs and their libraries.
//!
//! They need g++ and NVIDIA's headers, and some start hosts with real sshd and Slurm; `cargo xtask ci` runs them.

#[path = "../common/cluster.rs"]
mod cluster;
mod collectives;
mod harness;
mod many_nodes;
mod one_node;
#[path = "../common/run.rs"]
mod run;
#[allow(dead_code, reason = "shared with the other tools' tests")]
#[path = "../common/tools.rs"]
mod tools;
#[path = "../common/wait.rs"]
mod wait;
