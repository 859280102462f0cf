//! The part of HIP and hiprtc that gpurig uses, loaded at run time.
//!
//! It serves membw, and may change in any release.
//!
//! bindgen makes the bindings from HIP 5.2's headers (`cargo xtask codegen`). They name only symbols whose ABI is the
//! same in ROCm 5 to 7 and in Hygon's DTK. Status codes are plain integers, since each release adds some.
//!
//! Each function is a field that holds an error if the library lacks it, and a method that panics in that case.
//! Call through the fields unless you have checked.

#![allow(unsafe_code)]

#[rustfmt::skip]
#[allow(missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    pub mod rtc;
    pub mod runtime;
}

pub use generated::{rtc, runtime};
