//! NVIDIA GPUs, through the driver alone: it compiles our PTX, and caches the result.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result as driver};
use gpurig_host::{ByteSize, CancelToken, Context, Error, Result};

use super::nvml::Watcher;
use super::runtime::{Address, Launch, Module, Runtime, call_failed, from_milliseconds};
use super::shape::Limits;
use crate::device::{Device, Disturbance, Probe, Unallocated};
use crate::dtype::Format;
use crate::{Backend, DeviceInfo};

pub(crate) fn probe(context: &Context) -> Result<Probe> {
    // SAFETY: loading the driver runs only its own initialisers. Without it, every other call of cudarc panics.
    if !unsafe { sys::is_culib_present() } {
        return Ok(Probe::Absent("libcuda is not installed".into()));
    }
    let count = || driver::init().and_then(|()| driver::device::get_count());
    match context.cancel.wait_for(super::DRIVER_DEADLINE, count)? {
        Some(Ok(count @ 1..)) => Ok(Probe::Found {
            count: count.unsigned_abs(),
            open: Arc::new(|index| Ok(Box::new(Cuda::open(index)?))),
        }),
        Some(Ok(_) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE))) => {
            Ok(Probe::Absent("CUDA sees no device".into()))
        }
        Some(Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY))) => Ok(Probe::Absent(
            "libcuda.so is a toolkit's stub: take its stubs folder off LD_LIBRARY_PATH".into(),
        )),
        Some(Err(cause @ DriverError(CUresult::CUDA_ERROR_SYSTEM_NOT_READY))) => {
            let fix = "on a machine with NVSwitch, start NVIDIA's fabric manager, of the driver's version";
            Err(cause).to("start CUDA").map_err(|error| error.with_fix(fix))
        }
        Some(Err(cause)) => Err(cause).to("start CUDA"),
        None => {
            let message = "the NVIDIA driver gave no answer";
            Err(Error::toolchain(message, "look for Xid errors in the kernel's log"))
        }
    }
}

pub(super) fn locate(index: u32) -> Result<(String, Option<String>)> {
    let device = find(index)?;
    Ok((name(device)?, Some(pci_address(device))))
}

pub(super) fn open_with(index: u32, module: &Module) -> Result<(DeviceInfo, Box<dyn Runtime>)> {
    let mut cuda = Cuda::open(index)?;
    cuda.load(module, 0)?;
    Ok((cuda.info.clone(), Box::new(cuda)))
}

fn find(index: u32) -> Result<sys::CUdevice> {
    driver::device::get(index as i32).to("find the GPU")
}

fn name(device: sys::CUdevice) -> Result<String> {
    driver::device::get_name(device).to("ask for the GPU's name")
}

fn read(device: sys::CUdevice, attribute: Attribute) -> u32 {
    // SAFETY: the driver gave us `device`.
    unsafe { driver::device::get_attribute(device, attribute) }.map_or(0, i32::unsigned_abs)
}

fn pci_address(device: sys::CUdevice) -> String {
    let [domain, bus, slot] = [
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
    ]
    .map(|attribute| read(device, attribute));
    format!("{domain:04x}:{bus:02x}:{slot:02x}.0")
}

trait Attempt<T> {
    fn to(self, action: &str) -> Result<T>;
}

impl<T> Attempt<T> for Result<T, DriverError> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|cause| {
            call_failed(
                action,
                cause.0 as u32,
                &cause.error_string().unwrap_or(c"no description").to_string_lossy(),
            )
        })
    }
}

/// Holds a device's primary context, and gives the thread its former context back.
struct ContextHold {
    device: sys::CUdevice,
    context: sys::CUcontext,
    former: Option<sys::CUcontext>,
}

impl Drop for ContextHold {
    fn drop(&mut self) {
        // SAFETY: `former` was current when we began, and we retained the primary context once.
        unsafe {
            let _ = driver::ctx::set_current(self.former.unwrap_or_default());
            let _ = driver::primary_ctx::release(self.device);
        }
    }
}

struct Cuda {
    info: DeviceInfo,
    limits: Limits,
    watcher: Watcher,
    module: Option<sys::CUmodule>,
    functions: HashMap<String, sys::CUfunction>,
    events: Vec<sys::CUevent>,
    buffers: Vec<Address>,
    pinned: Vec<*mut c_void>,
    hold: ContextHold,
}

impl Cuda {
    fn open(index: u32) -> Result<Self> {
        let device = find(index)?;
        let attribute = |attribute| read(device, attribute);
        let (name, pci_address) = (name(device)?, pci_address(device));
        let watcher = Watcher::start(pci_address.clone());

        let former = driver::ctx::get_current().to("start CUDA")?;
        // SAFETY: the driver gave us `device`.
        let context = unsafe { driver::primary_ctx::retain(device) }.to("make a context on the GPU")?;
        let hold = ContextHold { device, context, former };
        let mut version = 0;
        // SAFETY: the context is retained, and the pointer is to a local.
        unsafe { driver::ctx::set_current(context).and(sys::cuDriverGetVersion(&mut version).result()) }
            .to("use the GPU")?;
        let (free, total) = driver::mem_get_info().to("ask for the free memory")?;

        let kilohertz = f64::from(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE));
        let bus_bytes = f64::from(attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)) / 8.0;
        // An integrated GPU gives some other clock as that of its memory.
        let has_own_memory = attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) == 0;
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        let info = DeviceInfo {
            index,
            name,
            backend: Backend::Cuda,
            arch: format!("sm_{major}{}", attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
            runtime_version: Some(format!("{}.{}", version / 1000, version % 1000 / 10)),
            pci_address: Some(pci_address),
            total_mem_bytes: ByteSize(total as u64),
            free_mem_bytes_at_start: ByteSize(free as u64),
            cache_bytes: Some(ByteSize(attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE).into())),
            pin_rate_tbps: Some(2.0 * kilohertz * bus_bytes / 1e9)
                .filter(|&rate| has_own_memory && rate > 0.0),
            is_partition: false,
        };
        let limits = Limits {
            threads: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
            shared_bytes_a_block: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        };
        let (functions, events, buffers, pinned) = Default::default();
        Ok(Self { info, limits, watcher, module: None, functions, events, buffers, pinned, hold })
    }

    /// A launch may then claim `shared_bytes`.
    fn load(&mut self, kernels: &Module, shared_bytes: u32) -> Result<()> {
        self.load_kernels(kernels, shared_bytes).to(&format!("load the kernels on {}", self.info.arch))
    }

    fn load_kernels(&mut self, kernels: &Module, shared_bytes: u32) -> Result<(), DriverError> {
        // SAFETY: the text ends in a NUL.
        let module = *self.module.insert(unsafe { driver::module::load_data(kernels.ptx.as_ptr().cast()) }?);
        for name in (kernels.functions)() {
            let claim = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the module stays loaded until we are dropped.
            unsafe {
                let function =
                    driver::module::get_function(module, CString::new(&*name).unwrap_or_default())?;
                driver::function::set_function_attribute(function, claim, shared_bytes as i32)?;
                self.functions.insert(name, function);
            }
        }
        for _ in 0..2 {
            self.events.push(driver::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)?);
        }
        Ok(())
    }
}

impl Unallocated for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(mut self: Box<Self>, format: Format, bytes: u64, _: &CancelToken) -> Result<Box<dyn Device>> {
        let limits = self.limits;
        self.load(&super::KERNELS, limits.largest_claim())?;
        super::allocate(*self, limits, format, bytes)
    }
}

impl Runtime for Cuda {
    fn activate(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { driver::ctx::set_current(self.hold.context) }.to("use the GPU")
    }

    fn allocate(&mut self, bytes: u64) -> Result<Address> {
        // SAFETY: the memory is written before it counts for anything.
        let address =
            unsafe { driver::malloc_sync(bytes as usize) }.to(&format!("allocate {}", ByteSize(bytes)))?;
        self.buffers.push(address);
        Ok(address)
    }

    fn allocate_pinned(&mut self, bytes: u64) -> Result<*mut u8> {
        // SAFETY: as above.
        let start = unsafe { driver::malloc_host(bytes as usize, 0) }.to("pin host memory")?;
        self.pinned.push(start);
        Ok(start.cast())
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the size.
        unsafe { driver::memcpy_htod_sync(to, from) }.to("copy to the GPU")
    }

    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: the caller vouches for the size.
        unsafe { driver::memcpy_dtoh_sync(to, from) }.to("copy from the GPU")
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller vouches for the size.
        unsafe { sys::cuMemcpyAsync(to, from, bytes as usize, driver::stream::null()) }
            .result()
            .to("copy between GPUs")
    }

    fn reach(&self, peer: u32) -> Result<bool> {
        let (peer, mut is_possible) = (find(peer)?, 0);
        // SAFETY: the driver gave us both devices, the pointer is to a local, and the context is retained while it is used.
        let enabled = unsafe {
            sys::cuDeviceCanAccessPeer(&mut is_possible, self.hold.device, peer)
                .result()
                .to("look for a peer")?;
            if is_possible == 0 {
                return Ok(false);
            }
            driver::primary_ctx::retain(peer).and_then(|context| {
                sys::cuCtxEnablePeerAccess(context, 0).result().and(driver::primary_ctx::release(peer))
            })
        };
        enabled.to("reach a peer's memory").map(|()| true)
    }

    unsafe fn launch(&self, kernel: &str, launch: Launch, arguments: &mut [*mut c_void]) -> Result<()> {
        let (grid, block) = ((launch.blocks, launch.rows, 1), (launch.threads, 1, 1));
        let (function, stream) = (self.functions[kernel], driver::stream::null());
        // SAFETY: the caller vouches for the arguments.
        unsafe { driver::launch_kernel(function, grid, block, launch.shared_bytes, stream, arguments) }
            .to("launch a kernel")
    }

    fn start_clock(&self) -> Result<()> {
        // SAFETY: the events live until we are dropped.
        unsafe { driver::event::record(self.events[0], driver::stream::null()) }.to("record an event")
    }

    fn stop_clock(&self) -> Result<Duration> {
        let (start, stop) = (self.events[0], self.events[1]);
        // SAFETY: as above.
        let milliseconds = unsafe {
            driver::event::record(stop, driver::stream::null())
                .and_then(|()| driver::event::synchronize(stop))
                .and_then(|()| driver::event::elapsed(start, stop))
        };
        milliseconds.map(from_milliseconds).to("run a kernel")
    }

    fn disturbances(&mut self, cancel: &CancelToken) -> Result<Vec<Disturbance>> {
        self.watcher.look(cancel)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let _ = self.activate();
        // SAFETY: each handle is ours, and is given back once. The host program may keep the context alive.
        unsafe {
            self.buffers.drain(..).for_each(|buffer| _ = driver::free_sync(buffer));
            self.pinned.drain(..).for_each(|start| _ = driver::free_host(start));
            self.events.drain(..).for_each(|event| _ = driver::event::destroy(event));
            self.module.map(|module| driver::module::unload(module));
        }
    }
}
