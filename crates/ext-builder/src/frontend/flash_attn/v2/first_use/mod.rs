//! What lets a narrowed wheel compile a missing kernel on first use.
//!
//! The host unit's calls go through `dispatch`, which looks in a table of the kernels that the wheel has. For any other,
//! `loader.py` hands gpurig a [`Call`] with the wheel's [`Recipe`], and loads the library that it gets back.

pub(super) mod dispatch;
mod library;
mod recipe;
pub(crate) mod sources;
pub(crate) mod used;

pub(crate) use library::compile;
pub use recipe::UNREADABLE_CALL;
pub(crate) use recipe::{Call, Recipe};

/// What a compile may hold.
pub(crate) const UNIT_MEMORY: gpurig_host::ByteSize = super::costs::BACKWARD_MEMORY;
