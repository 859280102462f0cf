//! The loads on a GPU's memory and on its link to the host.

use gpurig_host::{ByteSize, Context};
use membw::raw::{Element, Gpu, Pattern};
use membw::{DeviceInfo, Devices, Kernel, Meter, Request};

use crate::evidence::{Ending, Speed};
use crate::{ErrorKind, Result, codes};

const LARGEST_BLOCK: u64 = 1 << 30;

fn meter(gpu: &DeviceInfo, context: &Context) -> Result<Meter> {
    let mut request = Request::default();
    (request.backend, request.devices, request.min_buffer) =
        (Some(gpu.backend), Devices::Index(gpu.index), ByteSize(0));
    Meter::open(&request, context.env, context.cancel)
}

pub(super) fn kernels(gpu: &DeviceInfo, context: &Context) -> Result<Ending> {
    let (mut meter, usual) = (meter(gpu, context)?, Request::default());
    let mut slowest = f64::MAX;
    for &kernel in Kernel::ALL {
        slowest = slowest.min(meter.figure(kernel, usual.warmup, usual.iters)?.tbps_median);
    }
    let speed = Speed {
        gpus: vec![gpu.index],
        limit: gpu.pin_rate_tbps.map(|rate| (rate * 1e3, "the pin rate".into())),
        ..Speed::new(codes::MEMORY_BANDWIDTH, slowest * 1e3, meter.buffer_bytes())
    };
    Ok(Ending::Proved("four kernels gave right values".into(), vec![speed]))
}

pub(super) fn host_copies(gpu: &DeviceInfo, context: &Context) -> Result<Ending> {
    let Some(link) = meter(gpu, context)?.transfers()? else {
        return Ok(Ending::Missed("it has no link to a host".into()));
    };
    let speeds = [(codes::HOST_TO_DEVICE, link.host_to_device), (codes::DEVICE_TO_HOST, link.device_to_host)]
        .map(|(name, figure)| Speed {
            gpus: vec![gpu.index],
            ..Speed::new(name, figure.tbps_median * 1e3, figure.bytes_moved)
        });
    Ok(Ending::Proved("the data arrived whole both ways".into(), speeds.into()))
}

/// Each round writes random bits to all free memory and reads them back, and then their inverse.
pub(super) fn pattern(mut gpu: Gpu, rounds: u64, beat: &dyn Fn()) -> Result<Ending> {
    let DeviceInfo { free_mem_bytes_at_start: ByteSize(free), total_mem_bytes: total, .. } = gpu.info;
    // Where the GPU's memory is the host's, taking all of it would end other programs.
    let is_shared = gpu.info.name.contains("MI300A")
        || gpu.info.backend == membw::Backend::Cuda && gpu.info.pin_rate_tbps.is_none();
    let wanted = if is_shared { free / 2 } else { free - free / 100 };
    let (mut blocks, mut left) = (Vec::new(), wanted / 8 * 8);
    while left > 0 {
        match gpu.allocate(left.min(LARGEST_BLOCK)) {
            Ok(block) => blocks.push(block),
            // The driver needs some for its own tables.
            Err(error) if error.kind() == ErrorKind::Memory && left < wanted / 10 => break,
            Err(error) => return Err(error),
        }
        left -= left.min(LARGEST_BLOCK);
    }
    let tested: u64 = blocks.iter().map(|block| block.bytes).sum();
    for bits in
        (0..rounds).map(|seed| Pattern::bits(Element::Uint64, seed)).flat_map(|bits| [bits, bits.inverted()])
    {
        // All is written before any is read, so that two addresses of one cell show.
        let parts =
            || blocks.iter().zip(0..).map(|(block, place)| (*block, bits.from(place * LARGEST_BLOCK / 8)));
        parts().try_for_each(|(block, part)| gpu.lay(block, part))?;
        parts().try_for_each(|(block, part)| gpu.check(block, part))?;
        if let wrong @ 1.. = gpu.take_wrong()? {
            return Ok(Ending::Failed(format!(
                "{wrong} of the 8-byte words in {} read back wrong",
                ByteSize(tested)
            )));
        }
        beat();
    }
    Ok(Ending::Proved(
        format!("{}% of its {total} held {} patterns", tested * 100 / total.0.max(1), 2 * rounds),
        Vec::new(),
    ))
}
