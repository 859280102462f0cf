//! Gets what a build needs and the machine lacks: uv, an interpreter, torch, sdists and a CUDA toolkit.
//!
//! It serves gpurig's own crates, and may change in any release.
//!
//! Everything is installed under gpurig's cache and published by rename. Packages come from whichever index
//! the user's uv or pip is configured for. This crate knows nothing of compiling.

mod certificates;
mod conda;
pub mod cuda_home;
mod download;
mod environment;
mod hub;
mod index;
pub mod inventory;
mod links;
mod packages;
mod sdist;
mod toolkit;
mod unpack;
mod unpacked;
mod uv;
mod uv_download;
pub mod web;

use std::time::Duration;

pub use conda::{conda_command, conda_programs, lock_conda_cache};
pub use download::sha256;
pub use environment::{torch_environment, torch_environment_if_cached};
use gpurig_host::{IoContext, digest};
pub use hub::HubModel;
pub use index::{has_uv_sources, workspace_root};
pub use links::Link;
pub use packages::{
    install_requirements, install_wheel, package_folder, package_folder_if_cached, package_name, uninstall,
    unmet_requirements,
};
pub use sdist::Sdist;
pub use toolkit::{cached_toolkits, install_toolkit};
pub use unpack::unpack;
pub use unpacked::{record_entry, sha256_of};
pub use uv::Uv;

/// How long an install may take: gigabytes over a slow link. The installers have their own, shorter limits on a stalled connection.
pub const INSTALL_DEADLINE: Duration = Duration::from_secs(6 * 3600);

/// A folder in `shared` that only this user can enter. uv and conda keep whole addresses in their caches.
fn own_folder(shared: &std::path::Path) -> gpurig_host::Result<std::path::PathBuf> {
    use std::os::unix::fs::DirBuilderExt;

    let own = shared.join(rustix::process::geteuid().as_raw().to_string());
    gpurig_host::fs::create_dir(shared)?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&own).cannot("create the folder", &own)?;
    Ok(own)
}
