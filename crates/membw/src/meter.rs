//! One device with its buffers, and the order of steps that makes a figure: search, warm up, time, check.

use std::collections::BTreeSet;
use std::time::Duration;

use gpurig_host::{CancelToken, Context, Environment, Result};

use crate::device::{Device, Disturbance, Unallocated, Work};
use crate::figure::Batch;
use crate::search::Winner;
use crate::watch::Pulse;
use crate::{DeviceInfo, Figure, Kernel, Request, SweepPoint, Transfers, affinity, discover};

const BATCHES: u32 = 10;
/// A batch cannot be interrupted.
const LONGEST_BATCH: Duration = Duration::from_millis(200);
/// How long each kernel is timed at each size of a sweep.
const SWEEP_TIME: Duration = Duration::from_millis(20);

/// A device with its buffers, for a benchmark harness that does its own statistics.
/// [`measure`](crate::measure()) is the usual way. It stays on the thread that opened it.
pub struct Meter {
    pub(crate) info: DeviceInfo,
    pub(crate) disturbances: BTreeSet<Disturbance>,
    device: Box<dyn Device>,
    buffer_bytes: u64,
    cancel: CancelToken,
    pulse: Pulse,
    prepared: Option<(Work, Winner<String>)>,
}

impl std::fmt::Debug for Meter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Meter").field("device", &self.info).finish_non_exhaustive()
    }
}

impl Meter {
    /// Takes the first device that `request` names, with its size and type of buffer.
    pub fn open(request: &Request, env: &Environment, cancel: &CancelToken) -> Result<Self> {
        request.validate()?;
        let choice = discover::choose(request, &Context::new(env, cancel, &drop))?;
        Self::on((choice.open)(choice.indexes.start)?, request, cancel, Pulse::unheard())
    }

    pub(crate) fn on(
        device: Box<dyn Unallocated>,
        request: &Request,
        cancel: &CancelToken,
        pulse: Pulse,
    ) -> Result<Self> {
        let mut info = device.info().clone();
        info.pin_rate_tbps = request.pin_rate_tbps.or(info.pin_rate_tbps);
        let buffer_bytes = request.buffer_bytes(info.free_mem_bytes_at_start)?;
        let device = device.allocate(request.dtype.format, buffer_bytes, cancel)?;
        let (cancel, disturbances) = (cancel.clone(), BTreeSet::new());
        Ok(Self { info, disturbances, device, buffer_bytes, cancel, pulse, prepared: None })
    }

    /// The device.
    pub fn device(&self) -> &DeviceInfo {
        &self.info
    }

    /// The size of each buffer.
    pub fn buffer_bytes(&self) -> u64 {
        self.buffer_bytes
    }

    /// The time of `passes` passes of `kernel`, whose result is then checked. A change of kernel begins with an
    /// untimed search for its launch shape.
    pub fn time(&mut self, kernel: Kernel, passes: u32) -> Result<Duration> {
        let pass = self.prepare(Work { kernel, bytes: self.buffer_bytes })?.pass;
        let batches = self.run(passes, 1, pass)?;
        if passes > 0 {
            self.device.check()?;
        }
        Ok(batches.iter().map(|batch| batch.time).sum())
    }

    #[doc(hidden)]
    pub fn figure(&mut self, kernel: Kernel, warmup: u32, iters: u32) -> Result<Figure> {
        let Winner { shape, pass } = self.prepare(Work { kernel, bytes: self.buffer_bytes })?;
        self.run(warmup, 1, pass)?;
        let batches = self.run(iters, BATCHES, pass)?;
        self.disturbances.extend(self.device.disturbances(&self.cancel)?);
        self.device.check()?;
        let figure = Figure::new(kernel.bytes_moved(self.buffer_bytes), &batches)?;
        let percent_of_pin_rate = self.info.pin_rate_tbps.map(|pin_rate| 100.0 * figure.tbps / pin_rate);
        Ok(Figure { percent_of_pin_rate, shape: Some(shape), ..figure })
    }

    /// Every power of two under the buffer's size, and that size. Each is tuned anew, since caches favour other shapes.
    pub(crate) fn sweep(&mut self) -> Result<Vec<SweepPoint>> {
        let (smallest, largest) = (self.device.smallest_buffer().next_power_of_two(), self.buffer_bytes);
        let doubling = std::iter::successors(Some(smallest), |bytes| bytes.checked_mul(2));
        let sizes = doubling.take_while(|&bytes| bytes < largest).chain([largest]);
        let mut median = |work: Work| {
            let pass = self.prepare(work)?.pass;
            let batches = self.run(passes_in(SWEEP_TIME, pass).max(3), BATCHES, pass)?;
            self.device.check()?;
            Ok((work.kernel, Figure::new(work.kernel.bytes_moved(work.bytes), &batches)?.tbps_median))
        };
        sizes
            .map(|bytes| {
                let tbps = Kernel::ALL.iter().map(|&kernel| median(Work { kernel, bytes }));
                Ok(SweepPoint { buffer_bytes: bytes, tbps: tbps.collect::<Result<_>>()? })
            })
            .collect()
    }

    #[doc(hidden)]
    pub fn transfers(&mut self) -> Result<Option<Transfers>> {
        self.prepared = None;
        affinity::near(self.info.pci_address.as_deref(), || self.device.transfers(&self.cancel))
    }

    fn prepare(&mut self, work: Work) -> Result<Winner<String>> {
        let winner = match self.prepared.take() {
            Some((prepared, winner)) if prepared == work => winner,
            _ => self.device.prepare(work, &self.cancel)?,
        };
        self.prepared = Some((work, winner.clone()));
        Ok(winner)
    }

    /// Runs `passes` in `batches` even batches, or in more if those would be long.
    fn run(&mut self, passes: u32, batches: u32, pass: Duration) -> Result<Vec<Batch>> {
        let batches = batches.max(passes.div_ceil(passes_in(LONGEST_BATCH, pass))).min(passes);
        let batch = |index| {
            self.cancel.check()?;
            self.pulse.beat();
            let passes = passes / batches + u32::from(index < passes % batches);
            Ok(Batch { passes, time: self.device.time(passes)? })
        };
        (0..batches).map(batch).collect()
    }
}

fn passes_in(time: Duration, pass: Duration) -> u32 {
    (time.div_duration_f64(pass) as u32).clamp(1, 1 << 20)
}
