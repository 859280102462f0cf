//! `gpurig collectives`.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use gpurig_collectives::{ByteSize, CancelToken, Collective, Error, Request, Result, Step};

use super::cluster::ClusterArgs;
use crate::mpi_launch::args::bandwidth;
use crate::mpi_launch::show;
use crate::shell::{self, duration, value};

const EXAMPLES: &str = "Examples:
  gpurig collectives -b 8 -e 1G -f 2
  gpurig collectives all -H 'node[01-16]' -b 1G -e 8G -f 2 --min-busbw 150";

/// Time and check NCCL's or RCCL's collectives, as nccl-tests does, with no MPI
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(super) struct CollectivesArgs {
    /// all_reduce, all_gather, reduce_scatter, broadcast, alltoall, sendrecv, or all [default: all_reduce]
    #[arg(value_name = "COLLECTIVE", value_delimiter = ',')]
    collectives: Vec<String>,
    /// The first size, such as 8, 4K or 1G [default: 32M]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = size)]
    minbytes: Option<ByteSize>,
    /// The largest size [default: 32M]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = size)]
    maxbytes: Option<ByteSize>,
    /// What each size is larger by [default: 1M]
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = size)]
    stepbytes: Option<ByteSize>,
    /// What each size is multiplied by instead
    #[arg(short = 'f', long, value_name = "N")]
    stepfactor: Option<u64>,
    /// The ranks of each host that has no count of its own [default: one for each GPU]
    #[arg(short = 'g', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    ngpus: Option<u32>,
    /// The timed runs at each size [default: 20]
    #[arg(short = 'n', long, value_name = "N")]
    iters: Option<NonZeroU32>,
    /// The runs before those [default: 5]
    #[arg(short = 'w', long = "warmup_iters", value_name = "N")]
    warmup: Option<u32>,
    /// The runs on new data of which every value is checked [default: 1]
    #[arg(short = 'c', long, value_name = "N")]
    check: Option<u32>,
    /// float, half, bfloat16, double, int8, uint8, int32, uint32, int64 or uint64 [default: float]
    #[arg(short = 'd', long, value_name = "TYPE")]
    datatype: Option<String>,
    /// sum, prod, max or min [default: sum]
    #[arg(short = 'o', long, value_name = "NAME")]
    op: Option<String>,
    /// The rank that broadcasts
    #[arg(short = 'r', long, value_name = "RANK", default_value_t = 0)]
    root: u32,
    /// End the ranks when none makes progress for this long [default: 5m]
    #[arg(short = 'T', long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Let ranks share a GPU, and talk over sockets; it tests NCCL, and no link
    #[arg(long)]
    share_gpus: bool,
    /// Exit 1 if the bus bandwidth at the largest size is under this
    #[arg(long, value_name = "GB/s", value_parser = bandwidth)]
    min_busbw: Option<f64>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// As in nccl-tests, a bare number is of bytes.
fn size(text: &str) -> Result<ByteSize, &'static str> {
    text.parse().map(ByteSize).or_else(|_| text.parse().map_err(|_: Error| "give a size such as 8, 4K or 1G"))
}

impl CollectivesArgs {
    pub(super) fn run(self, json: bool, cancel: &CancelToken) -> Result<ExitCode> {
        let (cluster, env) = self.cluster.cluster()?;
        let mut request = Request::new(cluster);
        if !self.collectives.is_empty() {
            let named = |name: &String| {
                if name == "all" { Ok(Collective::ALL.to_vec()) } else { Ok(vec![name.parse()?]) }
            };
            request.collectives = self.collectives.iter().map(named).collect::<Result<Vec<_>>>()?.concat();
        }
        request.min_bytes = self.minbytes.unwrap_or(request.min_bytes);
        request.max_bytes = self.maxbytes.unwrap_or(request.max_bytes);
        let factor = self.stepfactor.filter(|factor| *factor > 1).map(Step::Multiply);
        request.step = factor.or(self.stepbytes.map(Step::Add)).unwrap_or(request.step);
        request.iters = self.iters.unwrap_or(request.iters);
        request.warmup = self.warmup.unwrap_or(request.warmup);
        request.checks = self.check.unwrap_or(request.checks);
        request.timeout = self.timeout.unwrap_or(request.timeout);
        request.data_type = value("-d", self.datatype)?.unwrap_or_default();
        request.operation = value("-o", self.op)?.unwrap_or_default();
        (request.gpus, request.share_gpus) = (self.ngpus.and_then(NonZeroU32::new), self.share_gpus);
        (request.root, request.min_busbw) = (self.root, self.min_busbw);
        let report = gpurig_collectives::run(&request, &env, cancel, &|event| show(event, json))?;
        if json {
            shell::print_json(&report);
        } else {
            report.checks.iter().for_each(shell::tell);
        }
        report.findings.iter().for_each(shell::tell_finding);
        Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
