//! AMD and Hygon GPUs, through HIP.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::mem::offset_of;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use gpurig_hip_sys::runtime::{self as sys, hipDeviceProp_t};
use gpurig_host::{ByteSize, CancelToken, Context, Error, ErrorKind, Result};

use super::hip_library::{Library, symbol};
use super::runtime::{Address, Launch, Module, Runtime, from_milliseconds};
use super::shape::Limits;
use super::{amd_sysfs, hiprtc};
use crate::device::{Device, Disturbance, Probe, Unallocated};
use crate::dtype::Format;
use crate::{Backend, DeviceInfo};

const COPY: &str = "copy between the host and the GPU";

/// Calls a function of the runtime, and turns its status into "cannot `action`".
macro_rules! call {
    ($library:expr, $action:expr, $name:ident($($argument:expr),*)) => {
        symbol!($library.hip, $name).and_then(|function| $library.check($action, function($($argument),*)))
    };
}

pub(crate) fn probe(context: &Context) -> Result<Probe> {
    let library = match Library::load(context.env) {
        Ok(library) => library,
        Err(reason) => return Ok(Probe::Absent(reason)),
    };
    let count_devices = *symbol!(library.hip, hipGetDeviceCount)?;
    let count = move || {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        (unsafe { count_devices(&mut count) }, count)
    };
    match context.cancel.wait_for(super::DRIVER_DEADLINE, count)? {
        Some((sys::hipSuccess, count @ 1..)) => {
            let open =
                Arc::new(move |index| Ok(Box::new(Hip::open(library, index)?) as Box<dyn Unallocated>));
            Ok(Probe::Found { count: count.unsigned_abs(), open })
        }
        Some((status, _)) => {
            if status != sys::hipErrorNoDevice {
                library.check("start HIP", status)?;
            }
            let denied = std::fs::File::options().read(true).write(true).open("/dev/kfd").err();
            let denied = denied.filter(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied);
            let hint = denied.map_or("", |_| ", and you may not open /dev/kfd: join its group");
            Ok(Probe::Absent(format!("HIP {} sees no device{hint}", version(library).unwrap_or_default())))
        }
        None => Err(Error::toolchain("HIP gave no answer", "look for errors in the kernel's log")),
    }
}

pub(super) fn locate(library: Library, index: u32) -> Result<(String, Option<String>)> {
    let properties = properties(library, index)?;
    // SAFETY: any bytes are valid for this field.
    Ok((text_at(unsafe { &properties.bytes }), pci_address(library, index)))
}

pub(super) fn open_with(
    library: Library,
    index: u32,
    module: &Module,
    cancel: &CancelToken,
) -> Result<(DeviceInfo, Box<dyn Runtime>)> {
    let mut hip = Hip::open(library, index)?;
    hip.load(module, cancel)?;
    Ok((hip.info.clone(), Box::new(hip)))
}

fn properties(library: Library, index: u32) -> Result<Properties> {
    let mut properties = Properties { bytes: [0; 4096] };
    // SAFETY: the pointer is to a local that is large enough.
    unsafe {
        call!(library, "describe the GPU", hipGetDeviceProperties((&raw mut properties).cast(), index as i32))
    }?;
    Ok(properties)
}

fn pci_address(library: Library, index: u32) -> Option<String> {
    let mut address = [0u8; 64];
    // SAFETY: as above.
    unsafe {
        call!(library, "locate the GPU", hipDeviceGetPCIBusId(address.as_mut_ptr().cast(), 63, index as i32))
    }
    .ok()?;
    Some(text_at(&address).to_lowercase()).filter(|address| !address.is_empty())
}

fn version(library: Library) -> Result<String> {
    let mut number = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(library, "ask for HIP's version", hipRuntimeGetVersion(&mut number)) }?;
    Ok(format!("{}.{}.{}", number / 10_000_000, number / 100_000 % 100, number % 100_000))
}

/// Every release fills in the start of this structure alike. DTK moves the target's name, and may write more.
#[repr(C)]
union Properties {
    fields: std::mem::ManuallyDrop<hipDeviceProp_t>,
    bytes: [u8; 4096],
}

fn text_at(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

fn target_in(properties: &[u8]) -> Option<String> {
    let after_name = properties.get(offset_of!(hipDeviceProp_t, totalGlobalMem)..)?;
    Some(text_at(&after_name[after_name.windows(3).position(|start| start == b"gfx")?..]))
}

/// How many transfers a pin makes in one tick of the clock that HIP reports, which depends on the kind of memory,
/// and the size of any cache behind L2, which HIP does not report. For other targets no pin rate is stated.
fn memory_system(target: &str) -> (Option<f64>, Option<ByteSize>) {
    match target.split(':').next().unwrap_or(target) {
        "gfx906" | "gfx908" | "gfx90a" => (Some(2.0), None),
        "gfx940" | "gfx941" | "gfx942" | "gfx950" => (Some(4.0), Some(ByteSize::mib(256))),
        radeon if ["gfx103", "gfx11", "gfx120"].iter().any(|family| radeon.starts_with(family)) => {
            (None, Some(ByteSize::mib(128)))
        }
        _ => (None, None),
    }
}

/// A partition of an MI300 or MI350 states the whole card's memory bus, and only its compute units give it away.
fn is_partition(target: &str, compute_units: i32) -> bool {
    let of_whole_cards: &[i32] = match target.split(':').next() {
        Some("gfx940" | "gfx941" | "gfx942") => &[80, 228, 304],
        Some("gfx950") => &[256],
        _ => return false,
    };
    !of_whole_cards.contains(&compute_units)
}

struct Hip {
    library: Library,
    info: DeviceInfo,
    limits: Limits,
    module: sys::hipModule_t,
    functions: HashMap<String, sys::hipFunction_t>,
    events: [sys::hipEvent_t; 2],
    buffers: Vec<*mut c_void>,
    pinned: Vec<*mut c_void>,
}

impl Hip {
    fn open(library: Library, index: u32) -> Result<Self> {
        let (properties, mut free, mut total) = (properties(library, index)?, 0, 0);
        // SAFETY: each pointer is to a local, and any bytes are valid for either field.
        let (fields, bytes) = unsafe {
            call!(library, "use the GPU", hipSetDevice(index as i32))?;
            call!(library, "ask for the free memory", hipMemGetInfo(&mut free, &mut total))?;
            (&properties.fields, &properties.bytes)
        };
        let arch = target_in(bytes)
            .ok_or_else(|| Error::new(ErrorKind::Toolchain, "HIP names no gfx target for this GPU"))?;
        let (transfers_a_tick, outer_cache) = memory_system(&arch);
        let ticks_by_bytes = f64::from(fields.memoryClockRate) * f64::from(fields.memoryBusWidth) / 8.0 / 1e9;
        let l2 = Some(ByteSize(fields.l2CacheSize.unsigned_abs().into())).filter(|size| size.0 > 0);
        let is_partition = is_partition(&arch, fields.multiProcessorCount);
        let info = DeviceInfo {
            index,
            name: text_at(bytes),
            backend: Backend::Hip,
            arch,
            runtime_version: version(library).ok(),
            pci_address: pci_address(library, index),
            total_mem_bytes: ByteSize(total as u64),
            free_mem_bytes_at_start: ByteSize(free as u64),
            cache_bytes: outer_cache.or(l2),
            pin_rate_tbps: transfers_a_tick
                .map(|transfers| transfers * ticks_by_bytes)
                .filter(|&rate| rate > 0.0 && !is_partition),
            is_partition,
        };
        // One block may take all of a compute unit's shared memory.
        let shared_bytes = fields.sharedMemPerBlock as u32;
        let threads = fields.maxThreadsPerMultiProcessor.unsigned_abs();
        let limits = Limits { threads, shared_bytes, shared_bytes_a_block: shared_bytes };
        let (module, functions, events, buffers, pinned) = Default::default();
        Ok(Self { library, info, limits, module, functions, events, buffers, pinned })
    }

    fn load(&mut self, kernels: &Module, cancel: &CancelToken) -> Result<()> {
        let library = self.library;
        let code = hiprtc::compile(library.compiler()?, kernels.source, &self.info.arch, cancel)?;
        // SAFETY: the code is a whole object, the names end in a NUL, and the other pointers are to our own fields.
        unsafe {
            call!(library, "load the kernels", hipModuleLoadData(&mut self.module, code.as_ptr().cast()))?;
            for name in (kernels.functions)() {
                let (mut function, symbol) = (null_mut(), CString::new(&*name).unwrap_or_default());
                call!(
                    library,
                    "find a kernel",
                    hipModuleGetFunction(&mut function, self.module, symbol.as_ptr())
                )?;
                self.functions.insert(name, function);
            }
            for event in &mut self.events {
                call!(library, "make an event", hipEventCreate(event))?;
            }
        }
        Ok(())
    }
}

impl Unallocated for Hip {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(
        mut self: Box<Self>,
        format: Format,
        bytes: u64,
        cancel: &CancelToken,
    ) -> Result<Box<dyn Device>> {
        self.load(&super::KERNELS, cancel)?;
        let limits = self.limits;
        super::allocate(*self, limits, format, bytes)
    }
}

impl Runtime for Hip {
    fn activate(&self) -> Result<()> {
        // SAFETY: it takes any number.
        unsafe { call!(self.library, "use the GPU", hipSetDevice(self.info.index as i32)) }
    }

    fn allocate(&mut self, bytes: u64) -> Result<Address> {
        let mut start = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe {
            call!(
                self.library,
                &format!("allocate {}", ByteSize(bytes)),
                hipMalloc(&mut start, bytes as usize)
            )
        }?;
        self.buffers.push(start);
        Ok(start as Address)
    }

    fn allocate_pinned(&mut self, bytes: u64) -> Result<*mut u8> {
        let mut start = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(self.library, "pin host memory", hipHostMalloc(&mut start, bytes as usize, 0)) }?;
        self.pinned.push(start);
        Ok(start.cast())
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        let (to, way) = (to as *mut c_void, sys::hipMemcpyHostToDevice);
        // SAFETY: the caller vouches for the size.
        unsafe { call!(self.library, COPY, hipMemcpy(to, from.as_ptr().cast(), from.len(), way)) }
    }

    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        let (from, way) = (from as *const c_void, sys::hipMemcpyDeviceToHost);
        // SAFETY: the caller vouches for the size.
        unsafe { call!(self.library, COPY, hipMemcpy(to.as_mut_ptr().cast(), from, to.len(), way)) }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: u64) -> Result<()> {
        let (to, from, way) = (to as *mut c_void, from as *const c_void, sys::hipMemcpyDeviceToDevice);
        // SAFETY: the caller vouches for the size.
        unsafe {
            call!(
                self.library,
                "copy between GPUs",
                hipMemcpyAsync(to, from, bytes as usize, way, null_mut())
            )
        }
    }

    fn reach(&self, peer: u32) -> Result<bool> {
        let (own, peer, mut is_possible) = (self.info.index as i32, peer as i32, 0);
        // SAFETY: they take any numbers, and the pointer is to a local.
        unsafe {
            call!(self.library, "look for a peer", hipDeviceCanAccessPeer(&mut is_possible, own, peer))?;
            if is_possible != 0 {
                call!(self.library, "reach a peer's memory", hipDeviceEnablePeerAccess(peer, 0))?;
            }
        }
        Ok(is_possible != 0)
    }

    unsafe fn launch(&self, kernel: &str, launch: Launch, arguments: &mut [*mut c_void]) -> Result<()> {
        let Launch { blocks, rows, threads, shared_bytes } = launch;
        let (function, stream, pointers) = (self.functions[kernel], null_mut(), arguments.as_mut_ptr());
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            call!(
                self.library,
                "launch a kernel",
                hipModuleLaunchKernel(
                    function,
                    blocks,
                    rows,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    pointers,
                    null_mut()
                )
            )
        }
    }

    fn start_clock(&self) -> Result<()> {
        // SAFETY: the events live until we are dropped.
        unsafe { call!(self.library, "record an event", hipEventRecord(self.events[0], null_mut())) }
    }

    fn stop_clock(&self) -> Result<Duration> {
        let ([start, stop], mut milliseconds) = (self.events, 0.0);
        // SAFETY: as above, and the pointer is to a local.
        unsafe {
            call!(self.library, "record an event", hipEventRecord(stop, null_mut()))?;
            call!(self.library, "run a kernel", hipEventSynchronize(stop))?;
            call!(self.library, "read an event", hipEventElapsedTime(&mut milliseconds, start, stop))?;
        }
        Ok(from_milliseconds(milliseconds))
    }

    fn disturbances(&mut self, _: &CancelToken) -> Result<Vec<Disturbance>> {
        let address = self.info.pci_address.as_deref();
        Ok(address.map(|address| amd_sysfs::disturbances(Path::new("/sys"), address)).unwrap_or_default())
    }
}

impl Drop for Hip {
    fn drop(&mut self) {
        let (library, _) = (self.library, self.activate());
        // SAFETY: each handle is ours, and is given back once.
        unsafe {
            self.buffers.drain(..).for_each(|start| _ = call!(library, "free", hipFree(start)));
            self.pinned.drain(..).for_each(|start| _ = call!(library, "free", hipHostFree(start)));
            for event in self.events.into_iter().filter(|event| !event.is_null()) {
                let _ = call!(library, "free", hipEventDestroy(event));
            }
            if !self.module.is_null() {
                let _ = call!(library, "free", hipModuleUnload(self.module));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_told_from_a_whole_card() {
        let cases = [
            ("gfx942:sramecc+", 304),
            ("gfx942", 228),
            ("gfx90a", 38),
            ("gfx942:xnack-", 38),
            ("gfx950", 128),
        ];
        assert_eq!(
            cases.map(|(target, units)| is_partition(target, units)),
            [false, false, false, true, true]
        );
    }

    #[test]
    fn the_target_is_found_wherever_a_release_puts_it_but_not_in_the_name() {
        for offset in [396, 400, 1160] {
            let mut properties = [0; 4096];
            properties[..9].copy_from_slice(b"Super gfx");
            properties[offset..offset + 13].copy_from_slice(b"gfx928:xnack-");
            assert_eq!(target_in(&properties).unwrap(), "gfx928:xnack-");
        }
    }
}
