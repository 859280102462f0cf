//! What the messages of NCCL, RCCL and their tests mean.

use std::sync::LazyLock;

use regex::RegexSetBuilder;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sort {
    /// The host that says so has a fault of its own.
    Hardware,
    /// It has RDMA that NCCL cannot use.
    Rdma,
    /// Its software, or what else runs there, is at fault.
    Setup,
    Other,
    /// It follows from a failure elsewhere.
    Echo,
}

pub(crate) struct Cause {
    pattern: &'static str,
    pub(crate) sort: Sort,
    pub(crate) meaning: &'static str,
    pub(crate) fix: &'static str,
}

const fn cause(sort: Sort, pattern: &'static str, meaning: &'static str, fix: &'static str) -> Cause {
    Cause { pattern, sort, meaning, fix }
}

/// The first that matches counts.
pub(crate) static CAUSES: [Cause; 14] = [
    cause(
        Sort::Hardware,
        "uncorrectable (ECC|NVLink)|ECCUncorrectable",
        "a GPU's memory or NVLink has failed",
        "take the host out, and look at its Xid errors in `dmesg`",
    ),
    cause(
        Sort::Hardware,
        "async (fatal )?event.*(port error|fatal|catastrophic)|async fatal event",
        "an RDMA port or adapter failed during the run",
        "look at that port's cable and switch, and at `dmesg` there",
    ),
    cause(
        Sort::Hardware,
        "system not yet initialized|failure 802",
        "CUDA cannot start, as a rule because the fabric manager is not running",
        "start nvidia-fabricmanager there",
    ),
    cause(
        Sort::Setup,
        "shared memory segment|/dev/shm|posix_fallocate",
        "/dev/shm is full or too small",
        "make room there; give a container --shm-size=1g or --ipc=host",
    ),
    cause(
        Sort::Rdma,
        "ibv_(reg_mr|create_cq|create_qp)[a-z_0-9]* failed",
        "RDMA cannot lock or register memory",
        "set `ulimit -l unlimited` for the ranks, and load nvidia-peermem",
    ),
    cause(
        Sort::Rdma,
        "Unable to open device|ibv_open_device failed",
        "the RDMA device cannot be opened",
        "give the ranks /dev/infiniband, and leave to use it",
    ),
    cause(
        Sort::Other,
        "Failed to open libibverbs",
        "libibverbs is missing, so RDMA cannot be used",
        "install rdma-core there, if the host has RDMA",
    ),
    cause(
        Sort::Other,
        "Got completion .*(error 12|status=12|RETRY_EXC)|ibv_modify_qp failed",
        "a peer does not answer over RDMA",
        "look at the ports on both ends; for RoCE, at NCCL_IB_GID_INDEX",
    ),
    cause(
        Sort::Setup,
        "Duplicate GPU detected",
        "two ranks were given the same GPU",
        "run no more ranks on a host than it has GPUs, and let each rank see them all",
    ),
    cause(
        Sort::Setup,
        "driver version is insufficient",
        "the driver is older than the test's CUDA needs",
        "update the driver, or build the test with an older CUDA",
    ),
    cause(
        Sort::Setup,
        "out of memory",
        "a GPU has too little free memory",
        "end what else runs there, or lower the test's -e",
    ),
    cause(
        Sort::Setup,
        "no socket interface found|Failed to initialize any NET plugin|network .* not found",
        "NCCL's settings leave it no network",
        "check NCCL_SOCKET_IFNAME, NCCL_NET and NCCL_IB_HCA",
    ),
    cause(
        Sort::Other,
        "Connection (refused|timed out)|No route to host|Network is unreachable",
        "the ranks cannot reach each other's ports",
        "open the firewall between the hosts, or choose another interface with --tcp-iface",
    ),
    cause(
        Sort::Echo,
        "closed by remote peer|remote process exited|Connection reset by peer",
        "another rank has failed",
        "look for the first failure in the output",
    ),
];

/// Whether a line of NCCL's log is a warning whose cause is the set-up of its host, and not its hardware.
pub fn blames_the_setup(line: &str) -> bool {
    line.contains("NCCL WARN") && find(line).is_some_and(|place| CAUSES[place].sort == Sort::Setup)
}

/// Its place in [`CAUSES`].
pub(super) fn find(text: &str) -> Option<usize> {
    static PATTERNS: LazyLock<regex::RegexSet> = LazyLock::new(|| {
        let mut set = RegexSetBuilder::new(CAUSES.iter().map(|cause| cause.pattern));
        set.case_insensitive(true).build().expect("the patterns are tested")
    });
    PATTERNS.matches(text).iter().next()
}
