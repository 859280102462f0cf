//! Choosing a back end and its devices. A GPU that is there but does not work is never taken for an absent one.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use gpurig_host::{Context, Environment, Error, Finding, Result, vars};

use crate::cpu::Cpu;
use crate::device::{Opener, Probe};
use crate::gpu::{cuda, hip};
use crate::{Backend, Devices, Request, codes, hardware};

const OR_THE_CPU: &str = "or give --backend cpu to measure main memory";

pub(crate) struct Choice {
    pub(crate) backend: Backend,
    pub(crate) open: Opener,
    pub(crate) indexes: Range<u32>,
    /// Says why it is the CPU, if that was not asked for, or that some cards are not among all the devices.
    pub(crate) remark: Option<Finding>,
}

pub(crate) fn choose(request: &Request, context: &Context) -> Result<Choice> {
    choose_among(request, context.env, &hardware::gpus(Path::new("/")), |backend| match backend {
        Backend::Cuda => cuda::probe(context),
        Backend::Hip => hip::probe(context),
        Backend::Cpu => {
            let env = context.env.clone();
            Ok(Probe::Found { count: 1, open: Arc::new(move |_| Ok(Box::new(Cpu::open(&env)))) })
        }
    })
}

fn choose_among(
    request: &Request,
    env: &Environment,
    cards: &[(Backend, String)],
    probe: impl Fn(Backend) -> Result<Probe>,
) -> Result<Choice> {
    let card = |backend| cards.iter().find(|(needs, _)| *needs == backend).map(|(_, address)| address);
    // DTK also has a libcuda, which cannot run our kernels.
    let hip_first =
        env.get(vars::HIP_VISIBLE_DEVICES).is_some() || card(Backend::Cuda).is_none() && !cards.is_empty();
    let mut order = match request.backend {
        Some(backend) => vec![backend],
        None if hip_first => vec![Backend::Hip, Backend::Cuda],
        None => vec![Backend::Cuda, Backend::Hip],
    };
    if request.backend.is_none() && request.devices == Devices::Any {
        order.push(Backend::Cpu);
    }
    let mut absences = Vec::new();
    for backend in order {
        match probe(backend)? {
            Probe::Found { count, open } => {
                let fallback = (backend == Backend::Cpu && !absences.is_empty()).then(|| {
                    let message =
                        format!("there is no GPU ({}), so this measures the CPU", absences.join("; "));
                    Finding::note(codes::CPU_FALLBACK, message, "give --backend cpu if that is meant")
                });
                let present = cards.iter().filter(|(needs, _)| *needs == backend).count();
                let unseen = (request.devices == Devices::All && present > count as usize).then(|| {
                    let message = format!("this machine has {present} GPUs, and {backend} sees {count}");
                    let fix = "unless a job, a container or a variable hides them, look for errors in the kernel's log";
                    Finding::warning(codes::DEVICES_UNSEEN, message, fix)
                });
                let indexes = indexes(request.devices, count)?;
                return Ok(Choice { backend, open, indexes, remark: fallback.or(unseen) });
            }
            Probe::Absent(reason) => absences.push(explain_absence(backend, reason, card(backend), env)?),
        }
    }
    let message = format!("there is no GPU ({})", absences.join("; "));
    Err(Error::toolchain(message, format!("run this where a GPU is visible, {OR_THE_CPU}")))
}

/// The reason, or an error if the machine has such a card and nobody hid it on purpose.
fn explain_absence(
    backend: Backend,
    reason: String,
    card: Option<&String>,
    env: &Environment,
) -> Result<String> {
    let Some(address) = card else { return Ok(reason) };
    let filters: &[&str] = match backend {
        Backend::Hip => &[vars::HIP_VISIBLE_DEVICES, vars::ROCR_VISIBLE_DEVICES, vars::CUDA_VISIBLE_DEVICES],
        _ => &[vars::CUDA_VISIBLE_DEVICES],
    };
    let filter = filters.iter().find(|name| env.contains(name));
    let fix = match filter.map(|name| (name, env.get(name).unwrap_or_default())) {
        Some((name, value)) if ["", "-1"].contains(&value.as_str()) => return Ok(format!("{name} hides it")),
        Some((name, value)) => format!("check its driver and {name}={value}"),
        None => "install or load its driver and runtime, and give a container or job access to it".into(),
    };
    let message = format!("the GPU at {address} is unusable: {reason}");
    Err(Error::toolchain(message, format!("{fix}, {OR_THE_CPU}")))
}

fn indexes(devices: Devices, count: u32) -> Result<Range<u32>> {
    match devices {
        Devices::Any => Ok(0..1),
        Devices::All => Ok(0..count),
        Devices::Index(index) if index < count => Ok(index..index + 1),
        Devices::Index(index) => {
            let message = format!("there is no device {index} among {count} visible");
            Err(Error::toolchain(message, "give a --device below that count; they are numbered from 0"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Backend::{Cpu, Cuda, Hip};

    /// The back end and devices chosen, or the error. `working` back ends have two devices.
    fn outcome(
        devices: Devices,
        cards: &[Backend],
        working: &[Backend],
        variable: Option<(&str, &str)>,
    ) -> String {
        let mut env = Environment::empty("/");
        variable.map(|(name, value)| env.set(name, value));
        let cards: Vec<_> = cards.iter().map(|&backend| (backend, "0000:01:00.0".into())).collect();
        let probe = |backend: Backend| {
            let open: Opener =
                Arc::new(move |_| Err(Error::new(gpurig_host::ErrorKind::Io, backend.to_string())));
            let works = backend == Cpu || working.contains(&backend);
            Ok(if works { Probe::Found { count: 2, open } } else { Probe::Absent(format!("no {backend}")) })
        };
        match choose_among(&Request { devices, ..Request::default() }, &env, &cards, probe) {
            Ok(choice) if choice.remark.as_ref().is_some_and(|remark| remark.code == "devices-unseen") => {
                "unseen".into()
            }
            Ok(choice) => format!("{} {:?}", (choice.open)(0).err().unwrap(), choice.indexes),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_cpu_stands_in_only_when_no_device_is_named_and_no_card_is_there() {
        assert_eq!(outcome(Devices::Any, &[], &[], None), "cpu 0..1");
        assert_eq!(outcome(Devices::All, &[], &[], None), "there is no GPU (no cuda; no hip)");
        assert_eq!(outcome(Devices::Any, &[Cuda], &[], None), "the GPU at 0000:01:00.0 is unusable: no cuda");
        assert_eq!(outcome(Devices::Any, &[Cuda], &[], Some(("CUDA_VISIBLE_DEVICES", ""))), "cpu 0..1");
        assert!(
            outcome(Devices::Any, &[Cuda], &[], Some(("CUDA_VISIBLE_DEVICES", "7"))).contains("unusable")
        );
    }

    #[test]
    fn the_back_end_follows_the_cards() {
        assert_eq!(outcome(Devices::All, &[Hip], &[Cuda, Hip], None), "hip 0..2");
        assert_eq!(outcome(Devices::All, &[Hip; 3], &[Hip], None), "unseen");
        assert_eq!(outcome(Devices::Index(1), &[Hip, Cuda], &[Cuda, Hip], None), "cuda 1..2");
        assert_eq!(
            outcome(Devices::Any, &[Hip, Cuda], &[Cuda, Hip], Some(("HIP_VISIBLE_DEVICES", "0"))),
            "hip 0..1"
        );
        assert!(outcome(Devices::Any, &[Hip, Cuda], &[Hip], None).contains("unusable"));
        assert_eq!(outcome(Devices::Index(2), &[], &[Cuda], None), "there is no device 2 among 2 visible");
    }
}
