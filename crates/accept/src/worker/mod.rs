//! What runs on a node. Each GPU has a process of its own, so that one that hangs stops no other.

mod amd;
mod blas;
mod gemm;
mod memory;
mod monitor;
mod nvidia;
mod peers;
mod survey;
mod xid;

use std::time::Duration;

use gpurig_host::Context;
use membw::DeviceInfo;
use membw::raw::Gpus;
use monitor::Monitor;
use mpi_launch::fleet::Line;
use serde::{Deserialize, Serialize};
pub(crate) use survey::{Counters, Survey};

use crate::evidence::Ending;
use crate::{CancelToken, Environment, Error, ErrorKind, Load, Result};

/// The first argument that makes the worker do these tasks.
pub const TESTER: &str = "node-tester";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Task {
    /// It opens no GPU.
    Survey,
    /// Reads the counters of the GPUs at these addresses again.
    Recount {
        is_nvidia: bool,
        addresses: Vec<Option<String>>,
    },
    Peers(Vec<u32>),
    /// The loads that follow are for this GPU.
    Open(u32),
    Load(Exercise),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Exercise {
    MemoryKernels,
    HostCopies,
    MemoryPattern { rounds: u64 },
    Gemm { time: Duration, with_floats: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// The task goes on.
    Alive,
    Surveyed(Box<Survey>),
    Recounted(Counters),
    Opened(DeviceInfo),
    Ended(Ending, Load),
}

/// Does the tasks that `line` gives.
pub fn serve_as_tester(line: &Line, env: &Environment, cancel: &CancelToken) {
    let mut tasks = line.orders();
    let served = gpurig_collectives::with_runtime(&Context::new(env, cancel, &drop))
        .and_then(|env| serve(line, &mut tasks, &Context::new(&env, cancel, &drop)));
    if let Err(error) = served {
        line.say(&Answer::Ended(failure(&error), Load::default()));
    }
}

fn serve(line: &Line, tasks: &mut impl Iterator<Item = Task>, context: &Context) -> Result<()> {
    let beat = || line.say(&Answer::Alive);
    let answer = match tasks.next() {
        Some(Task::Survey) => Answer::Surveyed(survey::take(context)?.into()),
        Some(Task::Recount { is_nvidia, addresses }) => {
            Answer::Recounted(survey::count(&Monitor::open(is_nvidia), &addresses))
        }
        Some(Task::Peers(devices)) => {
            Answer::Ended(peers::copy_between(&devices, &beat, context)?, Load::default())
        }
        Some(Task::Open(device)) => return load(device, line, tasks, context),
        Some(Task::Load(_)) | None => return Ok(()),
    };
    line.say(&answer);
    Ok(())
}

fn load(device: u32, line: &Line, tasks: &mut impl Iterator<Item = Task>, context: &Context) -> Result<()> {
    let (gpus, beat) = (Gpus::find(context)?, || line.say(&Answer::Alive));
    // It keeps the context between the loads, each of which frees its own memory.
    let held = gpus.open(device, context.cancel)?;
    let (monitor, address) =
        (Monitor::open(gpus.backend == membw::Backend::Cuda), held.info.pci_address.as_deref());
    line.say(&Answer::Opened(held.info.clone()));
    while let Some(Task::Load(exercise)) = tasks.next() {
        let (open, mut load) = (|| gpus.open(device, context.cancel), Load::default());
        let mut watch = monitor.watcher(address, &mut load);
        let ending = match exercise {
            Exercise::MemoryKernels => memory::kernels(&held.info, context),
            Exercise::HostCopies => watch.during(false, || memory::host_copies(&held.info, context)),
            Exercise::MemoryPattern { rounds } => open().and_then(|gpu| memory::pattern(gpu, rounds, &beat)),
            Exercise::Gemm { time, with_floats } => open()
                .and_then(|gpu| gemm::sustain(gpu, &gpus, (time, with_floats), &mut watch, &beat, context)),
        };
        line.say(&Answer::Ended(ending.unwrap_or_else(|error| failure(&error)), load));
    }
    Ok(())
}

/// Another user may have taken the memory, which is no fault of the GPU's.
fn failure(error: &Error) -> Ending {
    match error.kind() {
        ErrorKind::Memory | ErrorKind::Cancelled => Ending::Missed(error.to_string()),
        _ => Ending::Failed(error.to_string()),
    }
}
