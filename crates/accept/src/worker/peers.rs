//! Checked copies from each GPU of a node straight to each other one.

use gpurig_host::Context;
use membw::raw::{Element, Gpus, Pattern};

use crate::evidence::{Ending, Speed};
use crate::{Result, codes};

const LARGEST_COPY: u64 = 512 << 20;
const COPIES: u32 = 10;
const MOST_NAMED: usize = 8;

pub(super) fn copy_between(devices: &[u32], beat: &dyn Fn(), context: &Context) -> Result<Ending> {
    let found = Gpus::find(context)?;
    let mut gpus: Vec<_> =
        devices.iter().map(|&device| found.open(device, context.cancel)).collect::<Result<_>>()?;
    let bytes = gpus.iter().map(|gpu| gpu.info.total_mem_bytes.0 / 64 * 8).fold(LARGEST_COPY, u64::min);
    let buffers: Vec<_> = gpus.iter_mut().map(|gpu| gpu.allocate(bytes)).collect::<Result<_>>()?;
    let (mut speeds, mut spoiled, count) = (Vec::new(), Vec::new(), gpus.len());
    for (from, to) in
        (0..count * count).map(|pair| (pair / count, pair % count)).filter(|(from, to)| from != to)
    {
        let (bits, way) =
            (Pattern::bits(Element::Uint64, (from * count + to) as u64), [devices[from], devices[to]]);
        let named = format!("GPU {} to GPU {}", way[0], way[1]);
        let mut copy = || {
            // A pair that cannot gets a figure of 0, which fails where its siblings can.
            if !gpus[from].reach(&gpus[to])? {
                return Ok(0.0);
            }
            gpus[from].lay(buffers[from], bits)?;
            gpus[to].lay(buffers[to], bits.inverted()).and_then(|()| gpus[to].finish())?;
            let copy = |_| gpus[from].copy(buffers[to], buffers[from]);
            copy(0)?;
            let time = gpus[from].time(|| (0..COPIES).try_for_each(copy))?;
            gpus[to].check(buffers[to], bits)?;
            spoiled.extend((gpus[to].take_wrong()? > 0).then(|| named.clone()));
            Ok(bytes as f64 * f64::from(COPIES) / time.as_secs_f64().max(1e-9) / 1e9)
        };
        let gbps = copy().map_err(|error: crate::Error| error.about(&named))?;
        speeds.push(Speed { gpus: way.into(), ..Speed::new(codes::PEER_TO_PEER, gbps, bytes) });
        beat();
    }
    let direct = speeds.iter().filter(|speed| speed.value > 0.0).count();
    spoiled.truncate(MOST_NAMED);
    Ok(match spoiled.is_empty() {
        // Nothing was copied, so only the figures are judged.
        true if direct == 0 => Ending::Proved(String::new(), speeds),
        true => Ending::Proved(
            format!("{direct} of {} ways are direct, and spoiled no data", speeds.len()),
            speeds,
        ),
        false => Ending::Failed(format!("wrong data arrived from {}", spoiled.join(", "))),
    })
}
