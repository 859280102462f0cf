//! The names of the checks, which never change. The manual's troubleshooting page is generated from here.

gpurig_host::codes! {
    OF_AN_ACCEPTANCE {
        NODE = "node" => "A node does not answer, or was lost during the run", "See that ssh or srun reaches it, and read its console";
        GPUS = "gpus", MODEL = "model", DRIVER = "driver" => "A node has no working GPU, or not those that were ordered or that its siblings have", "Compare `lspci` with the driver's list, and read the kernel's log";
        ECC = "ecc", REMAPPED_ROWS = "remapped-rows" => "A GPU's memory has had an uncorrected error, or a repair is pending or has failed", "Reset the GPU and test it again. If it stays, return the card.";
        XID = "xid" => "The driver has logged a hardware fault in the last two hours", "Look up the number in NVIDIA's list of Xid errors";
        PCIE = "pcie", HOST_COPIES = "host-copies" => "The link to the host is narrow or of a lower generation, or corrupts data", "Reseat the card and its riser, and check the slot's settings";
        HOST_TO_DEVICE = "host-to-device", DEVICE_TO_HOST = "device-to-host" => "Copies between the host and a GPU are slow", "If `pcie` passed, look at the host: other jobs, the IOMMU, and whether a virtual machine has its memory on the GPU's socket";
        NVLINK = "nvlink", PEER_COPIES = "peer-copies", PEER_TO_PEER = "peer-to-peer" => "A link between GPUs is down or slow, or corrupts data", "Check the fabric manager, the bridges and the baseboard";
        MEMORY_KERNELS = "memory-kernels", MEMORY_PATTERN = "memory-pattern", GEMM = "gemm" => "A GPU gave a wrong value, failed or hung", "Take the node out. If it does so again, return the card.";
        MEMORY_BANDWIDTH = "memory-bandwidth", GEMM_16 = "gemm-16", GEMM_32 = "gemm-32" => "A GPU is slow", "Check its cooling, its power limit and its clocks";
        PORTS = "ports", PORT_ERRORS = "port-errors" => "An RDMA port is missing, down or slow, or counted errors under load", "Check its cable and switch. Leave a spare port out with `NCCL_IB_HCA`, or give the count in `--expect`.";
        NODE_COLLECTIVES = "node-collectives", NODE_ALL_REDUCE = "node-all-reduce" => "Collectives among a node's own GPUs fail, give wrong values or are slow", "Run `NCCL_DEBUG=INFO gpurig collectives` there";
        RAIL = "rail", RAIL_ALL_REDUCE = "rail-all-reduce" => "A port does badly with its namesakes on other nodes, or all of them are slow", "Check its cable, its PCIe link and GPUDirect RDMA";
        PAIR = "pair", PATH = "path", PAIR_ALL_REDUCE = "pair-all-reduce" => "A node does badly with good partners, two do badly only together, or all pairs are slow", "Check the switches and cables, and run `gpurig collectives` on two of the nodes";
        CLUSTER_COLLECTIVES = "cluster-collectives", CLUSTER_ALL_REDUCE = "cluster-all-reduce" => "Collectives on all nodes together fail, give wrong values or are slow", "Check the links between the switches";
        BASELINE = "baseline" => "The baseline has no figure that can be compared with this run's", "Give a report of the same hardware";
        THROTTLED = "throttled", POWER_LOWERED = "power-lowered" => "These are warnings. Heat or a brake held a GPU back, or its power limit is under the default.", "Check the cooling and the power supplies";
        OLD_ERRORS = "old-errors", CORRECTED_ERRORS = "corrected-errors", VERSIONS_DIFFER = "versions-differ" => "These are warnings. A port had counted errors before the run, ECC corrected some during it, or the nodes' drivers or firmware differ.", "Watch whether the counts rise, and give all nodes the same versions";
    }
}

/// What helps where the check of that name has failed.
pub(crate) fn fix(name: &str) -> &'static str {
    OF_AN_ACCEPTANCE.iter().find(|(names, _)| names.contains(&name)).map_or("", |(_, cells)| cells[1])
}

/// The checks that are of a speed.
pub(crate) const SPEEDS: [&str; 10] = [
    MEMORY_BANDWIDTH,
    HOST_TO_DEVICE,
    DEVICE_TO_HOST,
    PEER_TO_PEER,
    GEMM_16,
    GEMM_32,
    NODE_ALL_REDUCE,
    RAIL_ALL_REDUCE,
    PAIR_ALL_REDUCE,
    CLUSTER_ALL_REDUCE,
];
