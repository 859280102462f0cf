//! The least that a model of GPU gives, where somebody has published that.

use crate::evidence::Speed;
use crate::{Gpu, codes};

/// A node's all-reduce has a floor only at this size, on so many GPUs.
const ALL_REDUCE: (u64, usize) = (16 << 30, 8);
/// DCGM passes a GPU at this share of its target.
const OF_TARGET: f64 = 0.95;

/// The bandwidths are from `conf/nd96*.conf` of Azure's azurehpc-health-checks, and the targets for a product of
/// floats from `nvvs/diag-skus.yaml.in` of NVIDIA's DCGM. They hold for SXM and OAM boards, which have these names.
struct Floors {
    name: &'static str,
    /// With the generation of PCIe that it takes.
    host_link: (f64, u32),
    peer: f64,
    all_reduce: f64,
    gemm_target: Option<f64>,
}

static ALL: [Floors; 4] = [
    Floors {
        name: "NVIDIA A100-SXM4-80GB",
        host_link: (21.0, 4),
        peer: 238.0,
        all_reduce: 228.0,
        gemm_target: None,
    },
    Floors {
        name: "NVIDIA H100 80GB HBM3",
        host_link: (48.0, 5),
        peer: 335.0,
        all_reduce: 460.0,
        gemm_target: Some(29.25),
    },
    Floors {
        name: "NVIDIA H200",
        host_link: (48.0, 5),
        peer: 335.0,
        all_reduce: 431.0,
        gemm_target: Some(37.5),
    },
    Floors {
        name: "AMD Instinct MI300X",
        host_link: (48.0, 5),
        peer: 44.0,
        all_reduce: 314.0,
        gemm_target: None,
    },
];

/// A MIG slice has a longer name. A card in a virtual machine is the same card.
fn of(gpu: &Gpu) -> Option<&'static Floors> {
    let name = gpu.name.trim_end_matches(" OAM").trim_end_matches(" VF");
    ALL.iter().find(|floors| floors.name == name && !gpu.is_partition)
}

/// Whether it is known to be linked alike to each other GPU of its node.
pub(super) fn is_on_a_board(gpu: &Gpu) -> bool {
    of(gpu).is_some() || gpu.before.nvlinks.iter().any(|link| link.is_to_switch)
}

/// For a speed of `gpu`, or of a node of such GPUs. The all-reduce's takes NCCL's own choice of algorithm.
pub(super) fn floor(speed: &Speed, gpu: &Gpu, is_tuned: bool) -> Option<f64> {
    let floors = of(gpu).filter(|_| !gpu.has_lowered_power())?;
    match speed.name.as_str() {
        codes::HOST_TO_DEVICE | codes::DEVICE_TO_HOST => {
            let (floor, generation) = floors.host_link;
            gpu.load.pcie.is_none_or(|link| link.highest_generation >= generation).then_some(floor)
        }
        codes::PEER_TO_PEER => Some(floors.peer),
        codes::NODE_ALL_REDUCE if (speed.size, speed.ranks) == ALL_REDUCE && !is_tuned => {
            Some(floors.all_reduce)
        }
        codes::GEMM_32 => floors.gemm_target.map(|target| target * OF_TARGET),
        _ => None,
    }
}
