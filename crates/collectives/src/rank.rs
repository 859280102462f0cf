//! One rank: a process with one GPU, which lays out its data, times each collective and checks the result.

use std::mem::ManuallyDrop;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use gpurig_host::Context;
use membw::raw::{Buffer, Gpu, Gpus, Pattern};
use mpi_launch::fleet::Line;

use crate::nccl::{Group, Nccl, with_runtime};
use crate::protocol::{Answer, Order, Place, Stage, Timing, Work};
use crate::{CancelToken, Collective, Environment, Error, Rank, Result};

/// The first argument that makes the worker a rank.
pub const RANK: &str = "rank-worker";
const BEAT: Duration = Duration::from_millis(250);
/// A rank waits for its GPU after so many bytes, so that a slow run still shows progress.
const BATCH_BYTES: u64 = 4 << 30;

/// Does what `line` says.
pub fn serve_as_rank(line: &Line, env: &Environment, cancel: &CancelToken) {
    let (progress, (alive, ended)) = (Progress::default(), mpsc::channel::<()>());
    let mut orders = line.orders();
    std::thread::scope(|scope| {
        let progress = &progress;
        scope.spawn(move || {
            while ended.recv_timeout(BEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                line.say(&Answer::At(progress.with(|stage| stage.clone())));
            }
        });
        let served = with_runtime(&Context::new(env, cancel, &drop))
            .and_then(|env| serve(line, &mut orders, progress, &Context::new(&env, cancel, &drop)));
        if let Err(error) = served {
            line.say(&Answer::Failed(error));
            // If it ended now, the others would fail too, and hide who was first.
            orders.for_each(drop);
        }
        drop(alive);
    });
}

#[derive(Default)]
struct Progress(Mutex<Stage>);

impl Progress {
    fn with<T>(&self, visit: impl FnOnce(&mut Stage) -> T) -> T {
        visit(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn enter(&self, doing: impl Into<String>) {
        self.with(|stage| *stage = Stage { number: stage.number + 1, doing: doing.into() });
    }

    fn advance(&self) {
        self.with(|stage| stage.number += 1);
    }
}

fn serve(
    line: &Line,
    orders: &mut impl Iterator<Item = Order>,
    progress: &Progress,
    context: &Context,
) -> Result<()> {
    progress.enter("opening its GPU");
    let gpus = Gpus::find(context)?;
    let Some(Order::Prepare(place, work)) = orders.next() else {
        line.say(&Answer::Count(gpus.count));
        return Ok(());
    };
    if place.device >= gpus.count && !place.wraps {
        let message = format!("there are more ranks than the {} GPUs that it sees", gpus.count);
        return Err(Error::toolchain(message, "give it fewer, or give --share-gpus"));
    }
    let nccl = Nccl::load(&gpus, context)?;
    // Freeing its memory would wait for a collective that may never end.
    let mut gpu = ManuallyDrop::new(gpus.open(place.device % gpus.count, context.cancel)?);
    let largest = work.cases().map(|(_, bytes)| bytes).max().unwrap_or_default();
    let (buffers, token) = ([gpu.allocate(largest)?, gpu.allocate(largest)?], gpu.allocate(8)?);
    let rank = Rank {
        host: gpurig_host::host_name(),
        pid: std::process::id(),
        device: gpu.info.index,
        pci_address: gpu.info.pci_address.clone(),
        name: gpu.info.name.clone(),
    };
    let id = if place.rank == 0 { nccl.new_id()? } else { Vec::new() };
    progress.enter("waiting for the others");
    line.say(&Answer::Ready { rank, library: nccl.about.clone(), id });
    let Some(Order::Join(id)) = orders.next() else { return Ok(()) };
    progress.enter("joining the others");
    let group = nccl.join(place, &id)?;
    let mut bench = Bench { gpu, group, place, work: &work, buffers, token, progress, seed: 0 };
    for (collective, bytes) in work.cases() {
        line.say(&Answer::Row([
            bench.measure(collective, bytes, false)?,
            bench.measure(collective, bytes, true)?,
        ]));
    }
    progress.enter("waiting for the others");
    orders.next();
    bench.group.leave();
    Ok(())
}

struct Bench<'a> {
    gpu: ManuallyDrop<Gpu>,
    group: Group<'a>,
    place: Place,
    work: &'a Work,
    buffers: [Buffer; 2],
    /// What is reduced to hold the ranks together.
    token: Buffer,
    progress: &'a Progress,
    /// It is the same on all ranks, and new for each check.
    seed: u64,
}

/// A collective with its buffers.
#[derive(Clone, Copy)]
struct Call {
    collective: Collective,
    /// What NCCL is given.
    count: u64,
    input: Buffer,
    output: Buffer,
    is_in_place: bool,
}

impl Bench<'_> {
    fn measure(&mut self, collective: Collective, bytes: u64, is_in_place: bool) -> Result<Timing> {
        let (work, call) = (self.work, self.call(collective, bytes, is_in_place));
        let result = self.lay(call)?;
        self.time(call, work.warmup)?;
        self.progress.enter("waiting for the others");
        self.gpu.time(|| self.group.run(Collective::AllReduce, work, self.token, self.token))?;
        let seconds = self.time(call, work.iters)?.as_secs_f64() / f64::from(work.iters);
        if work.checks == 0 || is_in_place && !collective.works_in_place() {
            return Ok(Timing { seconds, wrong: None });
        }
        // In place, each timed run has taken the result of the one before.
        let mut wrong = if is_in_place { 0 } else { self.count_wrong(call, result)? };
        for _ in 0..work.checks {
            let result = self.lay(call)?;
            self.time(call, 1)?;
            wrong += self.count_wrong(call, result)?;
        }
        Ok(Timing { seconds, wrong: Some(wrong) })
    }

    fn call(&self, collective: Collective, bytes: u64, is_in_place: bool) -> Call {
        let element = self.work.data_type.0;
        let (count, bytes) = collective.fit(bytes, element, self.place.ranks);
        let [input, output] = [usize::from(is_in_place), 1].map(|which| self.buffers[which].part(0, bytes));
        let each = count * element.bytes();
        let own = |buffer: Buffer| buffer.part(u64::from(self.place.rank) * each, each);
        let (input, output) = match collective {
            Collective::AllGather => (own(input), output),
            Collective::ReduceScatter => (input, own(output)),
            _ => (input, output),
        };
        Call { collective, count, input, output, is_in_place }
    }

    /// Lays out a new input, and an output that is wrong everywhere. Returns what it is to become.
    fn lay(&mut self, Call { collective, count, input, output, .. }: Call) -> Result<Pattern> {
        self.progress.enter("laying out its data");
        self.seed += 1;
        let (Work { data_type, operation, root, .. }, Place { rank, ranks, .. }) = (self.work, self.place);
        let (element, own, all) = (data_type.0, u64::from(rank), u64::from(ranks));
        let (bits, total) =
            (Pattern::bits(element, self.seed), Pattern::total(element, self.seed, operation.0, ranks));
        let share = Pattern::share(element, self.seed, operation.0, rank, ranks);
        let (given, result) = match collective {
            Collective::AllReduce => (share, total),
            Collective::ReduceScatter => (share, total.from(own * count)),
            Collective::AllGather => (bits.from(own * count), bits),
            Collective::Broadcast => (if rank == *root { bits } else { bits.inverted() }, bits),
            Collective::Alltoall => (bits, bits.from(own * all * count)),
            Collective::Sendrecv => (bits.from(own * count), bits.from((own + all - 1) % all * count)),
        };
        self.gpu.lay(output, result.inverted())?;
        if collective == Collective::Alltoall {
            let each = count * element.bytes();
            let lay =
                |peer| self.gpu.lay(input.part(peer * each, each), given.from((peer * all + own) * count));
            (0..all).try_for_each(lay)?;
        } else {
            self.gpu.lay(input, given)?;
        }
        self.gpu.finish().map(|()| result)
    }

    fn time(&self, Call { collective, input, output, is_in_place, .. }: Call, runs: u32) -> Result<Duration> {
        let bytes = input.bytes.max(output.bytes);
        let how = if is_in_place { " in place" } else { "" };
        self.progress.enter(format!("in {collective} of {}{how}", crate::ByteSize(bytes)));
        let batch = (BATCH_BYTES / bytes.max(1)).clamp(1, u32::MAX.into()) as u32;
        let run = |_| self.group.run(collective, self.work, input, output).map(|()| self.progress.advance());
        let batches = (0..runs).step_by(batch as usize).map(|first| (runs - first).min(batch));
        batches.map(|runs| self.gpu.time(|| (0..runs).try_for_each(run))).sum()
    }

    fn count_wrong(&mut self, call: Call, result: Pattern) -> Result<u64> {
        self.progress.enter("checking its data");
        self.gpu.check(call.output, result)?;
        self.gpu.take_wrong()
    }
}
