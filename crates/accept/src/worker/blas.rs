//! cuBLAS or hipBLAS, loaded at run time, for one product of square matrices.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use gpurig_host::Context;
use membw::Backend;
use membw::raw::{Buffer, Element, Gpu, Gpus};
use toolchain_probe::Loadable;

use crate::{Error, Result};

type Pointer = *mut c_void;
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    Pointer, c_int, c_int, c_int, c_int, c_int,
    *const f32, Pointer, c_int, c_int, Pointer, c_int, c_int,
    *const f32, Pointer, c_int, c_int, c_int, c_int,
) -> c_int;

/// The numbers in a library's headers.
struct Dialect {
    /// The types float, half and bfloat16.
    types: [c_int; 3],
    untransposed: c_int,
    in_floats: c_int,
    any_algorithm: c_int,
}

const CUBLAS: Dialect = Dialect { types: [0, 2, 14], untransposed: 0, in_floats: 68, any_algorithm: -1 };
const HIPBLAS: Dialect = Dialect { types: [0, 2, 14], untransposed: 111, in_floats: 2, any_algorithm: 160 };
/// Up to ROCm 6, the function of that name took types of hipBLAS's own.
const OLD_HIPBLAS: Dialect = Dialect { types: [151, 150, 168], in_floats: 151, ..HIPBLAS };

/// It lasts as long as the process, which does nothing after this load.
pub(super) struct Blas {
    name: &'static str,
    dialect: Dialect,
    handle: Pointer,
    gemm: Gemm,
}

impl Blas {
    /// `None` if there is none for this driver. The error says why the one that there is does not work.
    pub(super) fn open(gpu: &Gpu, gpus: &Gpus, context: &Context) -> Result<Option<Self>, String> {
        let major =
            gpu.info.runtime_version.as_deref().and_then(|version| version.split('.').next()?.parse().ok());
        let cublas = if major < Some(13) { Loadable::CUBLAS_BEFORE_13 } else { Loadable::CUBLAS };
        let (kind, names) = match gpus.backend {
            Backend::Hip => (Loadable::HIPBLAS, ["hipblasCreate", "hipblasSetAtomicsMode", "hipblasGemmEx"]),
            _ => (cublas, ["cublasCreate_v2", "cublasSetAtomicsMode", "cublasGemmEx"]),
        };
        let found = gpu.activate().and_then(|()| kind.find(gpus.runtime_folder().as_deref(), context));
        let Some(path) = found.map_err(|error| error.to_string())? else { return Ok(None) };
        let dialect = match gpus.backend {
            Backend::Hip if major < Some(7u32) => OLD_HIPBLAS,
            Backend::Hip => HIPBLAS,
            _ => CUBLAS,
        };
        match start(&path, names).map_err(|cause| format!("{} does not load: {cause}", path.display()))? {
            (0, handle, gemm) => Ok(Some(Self { name: kind.name, dialect, handle, gemm })),
            (status, ..) => Err(format!("{} does not start (status {status})", path.display())),
        }
    }

    /// Enqueues `product = left * right` for matrices of `side` squared elements, stored column by column.
    pub(super) fn multiply(
        &self,
        element: Element,
        side: u64,
        [left, right]: [Buffer; 2],
        product: Buffer,
    ) -> Result<()> {
        let Dialect { types, untransposed: plain, in_floats, any_algorithm } = self.dialect;
        let kind = types[[Element::Float, Element::Half].iter().position(|own| *own == element).unwrap_or(2)];
        let [a, b, c] =
            [left, right, product].map(|matrix| matrix.part(0, side * side * element.bytes()).pointer());
        let n = side as c_int;
        // SAFETY: each matrix lies within its buffer.
        let status = unsafe {
            (self.gemm)(
                self.handle,
                plain,
                plain,
                n,
                n,
                n,
                &1.0,
                a,
                kind,
                n,
                b,
                kind,
                n,
                &0.0,
                c,
                kind,
                n,
                in_floats,
                any_algorithm,
            )
        };
        match status {
            0 => Ok(()),
            _ => Err(Error::toolchain(
                format!("{} cannot multiply (status {status})", self.name),
                "check the GPU and its driver",
            )),
        }
    }
}

/// The status of making a handle, the handle, and the product's function.
fn start(
    path: &Path,
    [create, set_atomics, gemm]: [&str; 3],
) -> Result<(c_int, Pointer, Gemm), libloading::Error> {
    // SAFETY: a library of this name is cuBLAS or hipBLAS, and each type is that of its function in their headers.
    unsafe {
        let (library, mut handle) = (&*Box::leak(Box::new(libloading::Library::new(path)?)), null_mut());
        let status = library.get::<unsafe extern "C" fn(*mut Pointer) -> c_int>(create)?(&mut handle);
        if status == 0 {
            // With atomics, the same product may be rounded in another way each time.
            library.get::<unsafe extern "C" fn(Pointer, c_int) -> c_int>(set_atomics)?(handle, 0);
        }
        Ok((status, handle, *library.get(gemm)?))
    }
}
