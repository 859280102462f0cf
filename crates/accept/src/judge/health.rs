//! What a GPU's counters and sensors say, before, under and after the load.

use super::floors;
use super::{Rulings, Standards, unless};
use crate::evidence::{Ending, NodeEvidence};
use crate::{Gpu, Health, codes};

/// Those on which Azure's health checks fail a node. Others mostly come from faults of programs.
const FATAL_XIDS: [u32; 18] = [48, 56, 57, 58, 62, 63, 64, 65, 68, 69, 73, 74, 79, 80, 81, 92, 119, 120];

pub(super) fn judge(node: &NodeEvidence, standards: &Standards, rulings: &mut Rulings) {
    for gpu in &node.facts.gpus {
        let ecc = counter(
            gpu,
            |health| health.ecc,
            "no error was left uncorrected",
            |ecc| match (ecc.uncorrected, ecc.uncorrected_in_sram) {
                (0, 0) => None,
                (0, count) => Some(format!("uncorrected errors in its SRAM: {count}")),
                (count, _) => Some(format!("uncorrected errors: {count}")),
            },
        );
        let remapping = counter(
            gpu,
            |health| health.remapping,
            "no repair is pending or has failed",
            |rows| {
                let pending = rows.is_pending.then(|| "a repair waits for a reset".into());
                rows.has_failed.then(|| "a repair has failed".into()).or(pending)
            },
        );
        let links =
            node.is_nvidia.then(|| (codes::NVLINK, nvlinks(gpu, node, standards), "it has no NVLink in use"));
        let checks = [
            (codes::ECC, ecc, "it has no ECC, or that is off"),
            (codes::REMAPPED_ROWS, remapping, "it reports none"),
            (codes::PCIE, pcie(gpu), "its link was not read under load"),
        ];
        for (name, ending, absence) in checks.into_iter().chain(links) {
            let ending = match (ending, gpu.readings().find_map(|health| health.unreadable.get(name))) {
                // A link that could not be read is not known to be down.
                (Some(fault @ Ending::Failed(_)), _) if name != codes::NVLINK => fault,
                (_, Some(why)) => Ending::Missed(why.clone()),
                (ending, None) => ending.unwrap_or_else(|| Ending::Needless(absence.into())),
            };
            rulings.add(name, Some(&gpu.part()), ending);
        }
        warn(gpu, rulings);
    }
    if node.is_nvidia {
        xids(node, rulings);
    }
}

/// A fault at either reading fails it, and it passes only with both. It is `None` if the GPU has no such counter.
fn counter<T>(
    gpu: &Gpu,
    of: impl Fn(&Health) -> Option<T>,
    proof: &str,
    fault: impl Fn(T) -> Option<String>,
) -> Option<Ending> {
    let readings: Vec<_> = gpu.readings().filter_map(of).collect();
    match (readings.len(), readings.into_iter().rev().find_map(fault)) {
        (0, _) => None,
        (1, None) => Some(unread()),
        (_, fault) => Some(unless(fault, proof)),
    }
}

pub(super) fn unread() -> Ending {
    Ending::Missed("it was not read both before and after the load".into())
}

fn pcie(gpu: &Gpu) -> Option<Ending> {
    let link = gpu.load.pcie?;
    let state = format!("generation {} with {} lanes", link.generation, link.lanes);
    let is_degraded = link.lanes < link.most_lanes || link.generation < link.highest_generation;
    let best = || {
        format!("{state} under load, where it can do {} with {}", link.highest_generation, link.most_lanes)
    };
    Some(unless(is_degraded.then(best), &state))
}

fn nvlinks(gpu: &Gpu, node: &NodeEvidence, standards: &Standards) -> Option<Ending> {
    let active = |health: &Health| health.nvlinks.iter().filter(|link| link.is_active).count();
    let least = gpu.readings().map(active).min()?;
    // A card for a slot has links that its bridges leave idle, and a lone GPU in a virtual machine may have none up.
    let are_all_due = floors::is_on_a_board(gpu) && (active(&gpu.before) > 0 || node.facts.gpus.len() > 1);
    let due = if are_all_due { gpu.before.nvlinks.len().max(1) } else { active(&gpu.before) };
    let down = (least < due).then(|| match least {
        0 => "no link is up".into(),
        _ => format!("{} of its {due} links are down", due - least),
    });
    let fewer = standards.iter().filter_map(|(who, own)| {
        own.nvlinks
            .filter(|&count| least < count.into())
            .map(|count| format!("{least} links are up, and {who} {count}"))
    });
    let mut both = gpu.before.nvlinks.iter().zip(gpu.after.iter().flat_map(|health| &health.nvlinks));
    let recovered =
        both.position(|(before, after)| before.recoveries.is_some() && after.recoveries > before.recoveries);
    let recovered = recovered.map(|number| format!("link {number} had to be recovered under load"));
    match down.into_iter().chain(fewer).chain(recovered).next() {
        None if least == 0 => None,
        None if gpu.after.is_none() => Some(unread()),
        fault => Some(unless(fault, format!("{least} links are up"))),
    }
}

fn xids(node: &NodeEvidence, rulings: &mut Rulings) {
    let (gpus, mut is_clean) = (&node.facts.gpus, true);
    for xid in node.facts.xids.iter().flatten().filter(|xid| FATAL_XIDS.contains(&xid.code)) {
        let gpu = gpus
            .iter()
            .find(|gpu| gpu.pci_address.as_ref().is_some_and(|own| own.starts_with(&xid.pci_address)));
        let part = gpu.map_or_else(|| format!("the card at {}", xid.pci_address), Gpu::part);
        rulings.add(codes::XID, Some(&part), Ending::Failed(format!("the driver logged Xid {}", xid.code)));
        is_clean = false;
    }
    let ending = match node.facts.xids {
        None => Ending::Needless("the kernel's log cannot be read, which as a rule takes root".into()),
        Some(_) if !is_clean => return,
        Some(_) if node.lacks_second_log || gpus.iter().any(|gpu| gpu.after.is_none()) => unread(),
        Some(_) => unless(None, "what the kernel's log holds of the last two hours has no hardware fault"),
    };
    rulings.add(codes::XID, None, ending);
}

fn warn(gpu: &Gpu, rulings: &mut Rulings) {
    for cause in &gpu.load.throttled_by {
        rulings.warn(codes::THROTTLED, format!("{} was held back by {cause}", gpu.part()));
    }
    if let Some([now, default]) = gpu.power_limit.filter(|_| gpu.has_lowered_power()) {
        let message =
            format!("a power limit is {now} W in place of {default}, so the model's floors do not apply");
        rulings.warn(codes::POWER_LOWERED, message);
    }
    let counts = gpu.before.ecc.zip(gpu.after.as_ref().and_then(|health| health.ecc));
    if counts.is_some_and(|(before, after)| after.corrected > before.corrected) {
        rulings.warn(codes::CORRECTED_ERRORS, format!("{} corrected errors under load", gpu.part()));
    }
}
