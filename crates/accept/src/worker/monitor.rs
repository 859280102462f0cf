//! A GPU's counters and sensors, from either vendor. They are only ever read.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nvml_wrapper::Nvml;

use super::{amd, nvidia};
use crate::{Gpu, Health, Load, codes};

const BETWEEN_SAMPLES: Duration = Duration::from_millis(50);

pub(super) enum Monitor {
    Nvidia(Option<Box<Nvml>>),
    Amd,
}

/// The trimmed text of one of the kernel's files, if it has any.
pub(super) fn read(path: &Path) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

impl Monitor {
    pub(super) fn open(is_nvidia: bool) -> Self {
        match is_nvidia {
            true => {
                Self::Nvidia(Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok().map(Box::new))
            }
            false => Self::Amd,
        }
    }

    pub(super) fn driver(&self) -> Option<String> {
        match self {
            Self::Nvidia(nvml) => nvml.as_ref()?.sys_driver_version().ok(),
            Self::Amd => read("/sys/module/amdgpu/version".as_ref()),
        }
    }

    /// What never changes.
    pub(super) fn describe(&self, address: &str) -> Gpu {
        self.ask(Some(address), nvidia::describe, amd::describe).unwrap_or_default()
    }

    pub(super) fn health(&self, address: Option<&str>) -> Health {
        self.ask(address, nvidia::health, amd::health).unwrap_or_else(|why| {
            let checks = [codes::ECC, codes::REMAPPED_ROWS, codes::PCIE, codes::NVLINK];
            Health { unreadable: checks.map(|name| (name.into(), why.clone())).into(), ..Health::default() }
        })
    }

    /// It adds what it sees to `load`.
    pub(super) fn watcher<'a>(&'a self, address: Option<&'a str>, load: &'a mut Load) -> Watcher<'a> {
        Watcher { monitor: self, address, load }
    }

    fn ask<T>(
        &self,
        address: Option<&str>,
        nvidia: fn(&nvml_wrapper::Device) -> T,
        amd: fn(&Path, &str) -> T,
    ) -> Result<T, String> {
        let address = address.ok_or("its PCI address is unknown")?;
        match self {
            Self::Nvidia(nvml) => {
                let gpu = nvml.as_ref().ok_or("NVML does not load")?.device_by_pci_bus_id(address);
                Ok(nvidia(&gpu.map_err(|cause| format!("NVML cannot find it: {cause}"))?))
            }
            Self::Amd => Ok(amd("/sys".as_ref(), address)),
        }
    }
}

pub(super) struct Watcher<'a> {
    monitor: &'a Monitor,
    address: Option<&'a str>,
    load: &'a mut Load,
}

impl Watcher<'_> {
    /// Reads the sensors while `work` runs, and as it ends. The clock means something only if it `keeps_cores_busy`.
    pub(super) fn during<T>(&mut self, keeps_cores_busy: bool, work: impl FnOnce() -> T) -> T {
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut goes_on = true;
                while goes_on {
                    goes_on = ended.recv_timeout(BETWEEN_SAMPLES) == Err(RecvTimeoutError::Timeout);
                    let sample =
                        self.monitor.ask(self.address, nvidia::sample, amd::sample).unwrap_or_default();
                    self.load
                        .add(Load { megahertz: sample.megahertz.filter(|_| keeps_cores_busy), ..sample });
                }
            });
            let outcome = work();
            drop(working);
            outcome
        })
    }
}
