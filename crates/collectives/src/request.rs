//! What the caller asks for.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::protocol::Work;
use crate::{ByteSize, Cluster, Collective, DataType, Error, Operation, Result};

const MOST_SIZES: usize = 10_000;

/// The way from one size to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// It grows by so much.
    Add(ByteSize),
    /// It is multiplied by this.
    Multiply(u64),
}

/// What to run, and where. The defaults are those of nccl-tests.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// The hosts. One with a count gets so many ranks.
    pub cluster: Cluster,
    /// The ranks of any other host. By default each of its GPUs gets one.
    pub gpus: Option<NonZeroU32>,
    /// Lets a host's ranks outnumber its GPUs. All ranks then talk over sockets.
    pub share_gpus: bool,
    /// Each gives a table. By default there is only all-reduce.
    pub collectives: Vec<Collective>,
    /// The first size, 32 MiB by default.
    pub min_bytes: ByteSize,
    /// No size is larger. 32 MiB by default.
    pub max_bytes: ByteSize,
    /// 1 MiB more by default. There may be 10,000 sizes.
    pub step: Step,
    /// The type of the elements.
    pub data_type: DataType,
    /// The reduction.
    pub operation: Operation,
    /// The rank that broadcasts.
    pub root: u32,
    /// The timed runs at each size, 20 by default.
    pub iters: NonZeroU32,
    /// The runs before those, 5 by default.
    pub warmup: u32,
    /// The runs on new data after those, of which every value is checked. 1 by default.
    pub checks: u32,
    /// The ranks are ended when none has made progress for so long. 5 minutes by default.
    pub timeout: Duration,
    /// The least bus bandwidth at the largest size that passes, in GB/s.
    pub min_busbw: Option<f64>,
}

impl Request {
    /// An all-reduce of 32 MiB on all GPUs of `cluster`.
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            gpus: None,
            share_gpus: false,
            collectives: vec![Collective::AllReduce],
            min_bytes: ByteSize::mib(32),
            max_bytes: ByteSize::mib(32),
            step: Step::Add(ByteSize::mib(1)),
            data_type: DataType::default(),
            operation: Operation::default(),
            root: 0,
            iters: const { NonZeroU32::new(20).unwrap() },
            warmup: 5,
            checks: 1,
            timeout: Duration::from_secs(300),
            min_busbw: None,
        }
    }

    pub(crate) fn work(&self) -> Result<Work> {
        let next = |&bytes: &u64| match self.step {
            Step::Add(more) => bytes.checked_add(more.0),
            Step::Multiply(factor) => bytes.checked_mul(factor),
        };
        let sizes = std::iter::successors(Some(self.min_bytes.0), next)
            .take_while(|&bytes| bytes <= self.max_bytes.0);
        let sizes: Vec<_> = sizes.take(MOST_SIZES + 1).collect();
        let (least, most) = (self.min_bytes, self.max_bytes);
        if sizes.is_empty() {
            return Err(Error::input(
                format!("the first size, {least}, is above the last, {most}"),
                "give both -b and -e",
            ));
        } else if sizes.len() > MOST_SIZES {
            let message = format!("there are more than {MOST_SIZES} sizes from {least} to {most}");
            return Err(Error::input(message, "give -f 2, or a larger -i"));
        } else if self.collectives.is_empty() {
            return Err(Error::input("there is no collective to run", "name one, such as all_reduce"));
        }
        Ok(Work {
            tables: self.collectives.iter().map(|&collective| (collective, sizes.clone())).collect(),
            data_type: self.data_type,
            operation: self.operation,
            root: self.root,
            iters: self.iters.get(),
            warmup: self.warmup,
            checks: self.checks,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_end_at_the_last_and_a_step_that_goes_nowhere_is_refused() {
        let sizes = |least, most, step| {
            let (min_bytes, max_bytes) = (ByteSize(least), ByteSize(most));
            let work = Request { min_bytes, max_bytes, step, ..Request::new(Cluster::new("gpurig")) }.work();
            work.ok().map(|work| work.tables[0].1.clone())
        };
        assert_eq!(sizes(8, 100, Step::Multiply(3)).unwrap(), [8, 24, 72]);
        assert_eq!(sizes(u64::MAX - 1, u64::MAX, Step::Add(ByteSize(2))).unwrap(), [u64::MAX - 1]);
        assert_eq!([sizes(0, 8, Step::Multiply(2)), sizes(9, 8, Step::Multiply(2))], [None, None]);
    }
}
