//! What NVML says of a GPU.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons as Reasons;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, MemoryLocation, TemperatureSensor,
};
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::error::{NvmlError, nvml_try};

use crate::codes::{ECC, NVLINK, PCIE, REMAPPED_ROWS};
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

/// The errors so far that leave it open whether the GPU has a counter.
#[derive(Default)]
struct Unreadable(BTreeMap<String, String>);

impl Unreadable {
    fn read<T>(&mut self, check: &str, answer: Result<T, NvmlError>) -> Option<T> {
        use NvmlError::{FailedToLoadSymbol, FunctionNotFound, InvalidArg, NotSupported};
        match &answer {
            Ok(_) | Err(NotSupported | InvalidArg | FunctionNotFound | FailedToLoadSymbol(_)) => {}
            Err(cause) => drop(self.0.insert(check.into(), format!("NVML cannot read it: {cause}"))),
        }
        answer.ok()
    }
}

pub(super) fn health(gpu: &Device) -> Health {
    let mut errors = Unreadable::default();
    let [corrected, uncorrected] = [MemoryError::Corrected, MemoryError::Uncorrected]
        .map(|kind| errors.read(ECC, gpu.total_ecc_errors(kind, EccCounter::Volatile)));
    let in_sram =
        gpu.memory_error_counter(MemoryError::Uncorrected, EccCounter::Aggregate, MemoryLocation::SRAM);
    let uncorrected_in_sram = errors.read(ECC, in_sram).unwrap_or(0);
    let remapping = remapping(gpu).and_then(|answer| errors.read(REMAPPED_ROWS, answer)).or_else(|| {
        // Before Ampere, a GPU retired pages.
        let is_pending = errors.read(REMAPPED_ROWS, gpu.are_pages_pending_retired())?;
        Some(Remapping { is_pending, has_failed: false })
    });
    errors.read(PCIE, gpu.current_pcie_link_width());
    Health {
        users: gpu.running_compute_processes_count().ok(),
        used_bytes: gpu.memory_info().ok().map(|memory| memory.used),
        ecc: corrected.zip(uncorrected).map(|(corrected, uncorrected)| Ecc {
            corrected,
            uncorrected,
            uncorrected_in_sram,
        }),
        remapping,
        nvlinks: (0..MOST_NVLINKS).filter_map(|link| errors.read(NVLINK, nvlink(gpu, link))).collect(),
        unreadable: errors.0,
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
fn remapping(gpu: &Device) -> Option<Result<Remapping, NvmlError>> {
    let ask = gpu.nvml().lib().nvmlDeviceGetRemappedRows.as_ref().ok()?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is NVML's own, and the pointers are to locals.
    let status = unsafe { ask(gpu.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed) };
    Some(nvml_try(status).map(|()| Remapping { is_pending: pending != 0, has_failed: failed != 0 }))
}

fn nvlink(gpu: &Device, number: u32) -> Result<Nvlink, NvmlError> {
    let (link, mut remote) = (gpu.link_wrapper_for(number), 0);
    let is_active = link.is_active()?;
    // nvml-wrapper's method for this drops the answer.
    if let Ok(ask) = &gpu.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType {
        // SAFETY: as above.
        unsafe { ask(gpu.handle(), number, &mut remote) };
    }
    Ok(Nvlink {
        is_active,
        is_to_switch: remote == SWITCH,
        recoveries: link.error_counter(ErrorCounter::DlRecovery).ok(),
    })
}
