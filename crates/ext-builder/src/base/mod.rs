//! The types and small helpers that every stage of a build shares.

pub(crate) mod causes;
pub(crate) mod config_settings;
pub(crate) mod context;
pub(crate) mod diagnose;
pub(crate) mod event;
pub(crate) mod failure;
pub(crate) mod folders;
pub(crate) mod group;
pub(crate) mod names;
pub(crate) mod options;
pub(crate) mod package;
pub(crate) mod patterns;
pub(crate) mod report;
mod saved_log;
pub(crate) mod slurm;
pub(crate) mod unit;
pub(crate) mod workdir;
