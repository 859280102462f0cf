//! What NVML says of a GPU.

#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons as Reasons;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, MemoryLocation, TemperatureSensor,
};
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;

use crate::{Ecc, Gpu, Health, Load, Nvlink, Pcie, Remapping};

/// More than any GPU has.
const MOST_NVLINKS: u32 = 64;
/// `NVML_NVLINK_DEVICE_TYPE_SWITCH`
const SWITCH: u32 = 2;
const CAUSES: [(Reasons, &str); 3] = [
    (Reasons::SW_THERMAL_SLOWDOWN.union(Reasons::HW_THERMAL_SLOWDOWN), "its temperature"),
    (Reasons::HW_POWER_BRAKE_SLOWDOWN, "the power brake"),
    (Reasons::HW_SLOWDOWN, "a hardware slowdown"),
];

pub(super) fn describe(gpu: &Device) -> Gpu {
    let limits = gpu.enforced_power_limit().ok().zip(gpu.power_management_limit_default().ok());
    Gpu {
        serial: gpu.serial().ok(),
        uuid: gpu.uuid().ok(),
        firmware: gpu.vbios_version().ok(),
        power_limit: limits.map(|(now, default)| [now, default].map(watts)),
        ..Gpu::default()
    }
}

pub(super) fn health(gpu: &Device) -> Health {
    let since_start = |kind| gpu.total_ecc_errors(kind, EccCounter::Volatile).ok();
    let in_sram =
        gpu.memory_error_counter(MemoryError::Uncorrected, EccCounter::Aggregate, MemoryLocation::SRAM);
    let counts = since_start(MemoryError::Corrected).zip(since_start(MemoryError::Uncorrected));
    let ecc =
        |(corrected, uncorrected)| Ecc { corrected, uncorrected, uncorrected_in_sram: in_sram.unwrap_or(0) };
    // Before Ampere, a GPU retired pages.
    let retiring =
        || Some(Remapping { is_pending: gpu.are_pages_pending_retired().ok()?, has_failed: false });
    Health {
        users: gpu.running_compute_processes_count().ok(),
        used_bytes: gpu.memory_info().ok().map(|memory| memory.used),
        ecc: counts.map(ecc),
        remapping: remapping(gpu).or_else(retiring),
        nvlinks: (0..MOST_NVLINKS).filter_map(|link| nvlink(gpu, link)).collect(),
    }
}

pub(super) fn sample(gpu: &Device) -> Load {
    let reasons = gpu.current_throttle_reasons().unwrap_or(Reasons::empty());
    let pcie = || {
        Some(Pcie {
            lanes: gpu.current_pcie_link_width().ok()?,
            most_lanes: gpu.max_pcie_link_width().ok()?,
            generation: gpu.current_pcie_link_gen().ok()?,
            highest_generation: gpu.max_pcie_link_gen().ok()?,
        })
    };
    Load {
        celsius: gpu.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
        watts: gpu.power_usage().ok().map(watts),
        megahertz: gpu.clock_info(Clock::SM).ok().map(|clock| [clock.into(); 2]),
        throttled_by: CAUSES
            .iter()
            .filter(|(bits, _)| reasons.intersects(*bits))
            .map(|(_, cause)| cause.to_string())
            .collect(),
        pcie: pcie(),
    }
}

fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / 1e3
}

/// nvml-wrapper has no method for this.
fn remapping(gpu: &Device) -> Option<Remapping> {
    let ask = gpu.nvml().lib().nvmlDeviceGetRemappedRows.as_ref().ok()?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is NVML's own, and the pointers are to locals.
    let status = unsafe { ask(gpu.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed) };
    (status == 0).then_some(Remapping { is_pending: pending != 0, has_failed: failed != 0 })
}

fn nvlink(gpu: &Device, number: u32) -> Option<Nvlink> {
    let (link, mut remote) = (gpu.link_wrapper_for(number), 0);
    let is_active = link.is_active().ok()?;
    // nvml-wrapper's method for this drops the answer.
    if let Ok(ask) = &gpu.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType {
        // SAFETY: as above.
        unsafe { ask(gpu.handle(), number, &mut remote) };
    }
    Some(Nvlink {
        is_active,
        is_to_switch: remote == SWITCH,
        recoveries: link.error_counter(ErrorCounter::DlRecovery).ok(),
    })
}
