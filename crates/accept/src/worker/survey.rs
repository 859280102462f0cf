//! Looking at a node's GPUs without opening one.

use std::collections::BTreeMap;
use std::path::Path;

use gpurig_host::{Context, fs, vars};
use membw::Backend;
use membw::raw::Gpus;
use serde::{Deserialize, Serialize};

use super::monitor::{Monitor, read};
use super::xid;
use crate::{Gpu, Health, Result, Xid};

/// With it, Docker and Kubernetes hide cards that the bus still shows.
const OF_A_CONTAINER: &str = "NVIDIA_VISIBLE_DEVICES";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub(crate) is_nvidia: bool,
    pub(crate) serial: Option<String>,
    pub(crate) kernel: String,
    pub(crate) driver: Option<String>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) xids: Option<Vec<Xid>>,
    pub(crate) unseen: Vec<String>,
    pub(crate) hidden_by: Option<(String, usize)>,
    pub(crate) closeness: BTreeMap<String, Vec<usize>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub(crate) gpus: Vec<Health>,
    pub(crate) xids: Option<Vec<Xid>>,
}

pub(super) fn take(context: &Context) -> Result<Survey> {
    let found = Gpus::find(context)?;
    let is_nvidia = found.backend == Backend::Cuda;
    let monitor = Monitor::open(is_nvidia);
    let describe = |index| {
        let (name, pci_address) = found.locate(index)?;
        let gpu = pci_address.as_deref().map(|address| monitor.describe(address)).unwrap_or_default();
        Ok(Gpu { index, name, before: monitor.health(pci_address.as_deref()), pci_address, ..gpu })
    };
    let gpus: Vec<_> = (0..found.count).map(describe).collect::<Result<_>>()?;
    let mut unseen = found.on_the_bus();
    unseen
        .retain(|address| gpus.iter().all(|gpu| gpu.pci_address.as_deref().map(card) != Some(card(address))));
    let filters: &[_] = match is_nvidia {
        true => &[vars::CUDA_VISIBLE_DEVICES, OF_A_CONTAINER],
        false => &[vars::HIP_VISIBLE_DEVICES, vars::CUDA_VISIBLE_DEVICES, vars::ROCR_VISIBLE_DEVICES],
    };
    let filter = |name: &&str| {
        let list = context.env.get(name).filter(|list| list != "all")?;
        Some((format!("{name}={list}"), list.split_terminator(',').count()))
    };
    Ok(Survey {
        is_nvidia,
        serial: read("/sys/class/dmi/id/product_serial".as_ref()),
        kernel: rustix::system::uname().release().to_string_lossy().into(),
        driver: monitor.driver(),
        xids: xid::recent(),
        unseen,
        hidden_by: filters.iter().find_map(filter),
        closeness: closeness(&gpus),
        gpus,
    })
}

pub(super) fn count(monitor: &Monitor, addresses: &[Option<String>]) -> Counters {
    Counters {
        gpus: addresses.iter().map(|address| monitor.health(address.as_deref())).collect(),
        xids: xid::recent(),
    }
}

/// An address without its function, by which partitions differ.
fn card(address: &str) -> &str {
    address.split('.').next().unwrap_or(address)
}

/// The more bridges two devices share, the longer is the common start of their paths.
fn closeness(gpus: &[Gpu]) -> BTreeMap<String, Vec<usize>> {
    let real = |path: &Path| path.canonicalize().unwrap_or_default();
    let place = |gpu: &Gpu| {
        real(&Path::new("/sys/bus/pci/devices").join(gpu.pci_address.as_deref().unwrap_or("none")))
    };
    let places: Vec<_> = gpus.iter().map(place).collect();
    let of = |adapter: &Path| {
        let own = real(&adapter.join("device"));
        places
            .iter()
            .map(|gpu| gpu.iter().zip(&own).take_while(|(one, other)| one == other).count())
            .collect()
    };
    fs::list("/sys/class/infiniband".as_ref())
        .iter()
        .map(|adapter| (fs::name(adapter), of(adapter)))
        .collect()
}
