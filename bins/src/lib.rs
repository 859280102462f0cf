//! The command lines of gpurig's tools. This library exists so that the binaries and `cargo xtask` share them;
//! programs should depend on the tools' own crates.

mod documents;
#[cfg(feature = "env-provision")]
pub mod env_provision;
pub mod ext_builder;
#[cfg(feature = "mpi-launch")]
mod fleet;
#[cfg(feature = "front-door")]
pub mod front_door;
#[cfg(feature = "membw")]
pub mod membw;
#[cfg(feature = "mpi-launch")]
pub mod mpi_launch;
mod progress;
mod repeated;
mod shell;
mod slurm;
pub mod toolchain_probe;
pub mod workers;
