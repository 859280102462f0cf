//! A GPU's counters and sensors, from either vendor. They are only ever read.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nvml_wrapper::Nvml;

use super::{amd, nvidia};
use crate::{Gpu, Health, Load};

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

    pub(super) fn works(&self) -> bool {
        !matches!(self, Self::Nvidia(None))
    }

    pub(super) fn driver(&self) -> Option<String> {
        match self {
            Self::Nvidia(nvml) => nvml.as_ref()?.sys_driver_version().ok(),
            Self::Amd => read("/sys/module/amdgpu/version".as_ref()),
        }
    }

    /// What never changes.
    pub(super) fn describe(&self, address: &str) -> Gpu {
        self.ask(Some(address), nvidia::describe, amd::describe)
    }

    pub(super) fn health(&self, address: Option<&str>) -> Health {
        self.ask(address, nvidia::health, amd::health)
    }

    /// It adds what it sees to `load`.
    pub(super) fn watcher<'a>(&'a self, address: Option<&'a str>, load: &'a mut Load) -> Watcher<'a> {
        Watcher { monitor: self, address, load }
    }

    fn ask<T: Default>(
        &self,
        address: Option<&str>,
        nvidia: fn(&nvml_wrapper::Device) -> T,
        amd: fn(&Path, &str) -> T,
    ) -> T {
        let asked = address.and_then(|address| match self {
            Self::Nvidia(nvml) => Some(nvidia(&nvml.as_ref()?.device_by_pci_bus_id(address).ok()?)),
            Self::Amd => Some(amd("/sys".as_ref(), address)),
        });
        asked.unwrap_or_default()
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
                    let sample = self.monitor.ask(self.address, nvidia::sample, amd::sample);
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
