//! Holding each figure to all that is known of it: its siblings, its hardware, its model, the order and the baseline.

use std::collections::{BTreeSet, HashMap};

use gpurig_host::ByteSize;

use super::{Rulings, floors, unless};
use crate::evidence::{Ending, Evidence, NodeEvidence, Speed, Trial};
use crate::report::figure_in_words;
use crate::{Baseline, Figure, Gpu, Health, Request, codes};

/// Of what the hardware can do at best. Sound parts give three quarters or more.
const LEAST_SHARE: f64 = 0.5;

/// A speed in its place.
struct Entry<'a> {
    speed: &'a Speed,
    node: Option<&'a NodeEvidence>,
    part: Option<String>,
    /// The GPU that it is of, or one that stands for the node's or the cluster's.
    gpu: &'a Gpu,
    /// Figures of one name and setting can be compared.
    setting: String,
}

pub(super) fn judge(evidence: &Evidence, request: &Request, rulings: &mut Rulings) {
    let any_gpu = evidence.nodes.iter().find_map(|node| node.facts.gpus.first());
    let of_nodes =
        evidence.nodes.iter().flat_map(|node| entries(&node.trials, Some(node), node.facts.gpus.first()));
    let entries: Vec<_> = of_nodes.chain(entries(&evidence.trials, None, any_gpu)).collect();
    let mut groups: HashMap<_, Vec<f64>> = HashMap::new();
    entries.iter().for_each(|entry| {
        groups.entry((&entry.speed.name, &entry.setting)).or_default().push(entry.speed.value)
    });
    let references: HashMap<_, _> = groups
        .into_iter()
        .filter_map(|(key, values)| Some((key, reference(values, request.tolerance())?)))
        .collect();
    let (mut has_used_baseline, mut measured) = (false, BTreeSet::new());
    for Entry { speed, node, part, gpu, setting } in &entries {
        let key = (speed.name.clone(), setting.clone());
        // A GPU is faster before it comes to its limits of power and heat.
        let is_fair = |baseline: &&Baseline| {
            speed.name != codes::GEMM_16 || request.is_quick && request.burn.is_none() || !baseline.is_quick
        };
        let earlier =
            request.baseline.as_ref().filter(is_fair).and_then(|baseline| baseline.figures.get(&key));
        let ordered = request.expectation.as_ref().and_then(|own| own.least.get(&speed.name));
        let within = |figure: &f64, whose| {
            let words = format!("{}% under {whose} {}", request.tolerance_percent, figure_in_words(*figure));
            (figure * (1.0 - request.tolerance()), words)
        };
        let standards = [
            references.get(&(&speed.name, setting)).map(|figure| within(figure, "its siblings'")),
            earlier.map(|figure| within(figure, "the baseline's")),
            speed.limit.as_ref().map(|(limit, what)| (limit * LEAST_SHARE, format!("half of {what}"))),
            floors::floor(speed, gpu, node.is_some_and(|node| node.is_tuned))
                .map(|floor| (floor, "the published floor of its model".into())),
            ordered.map(|least| (*least, "what the order says".into())),
        ];
        let is_shared = || {
            let gpus = node.iter().flat_map(|node| &node.facts.gpus);
            let own = gpus.filter(|gpu| speed.gpus.is_empty() || speed.gpus.contains(&gpu.index));
            own.flat_map(|gpu| &gpu.after).any(Health::is_in_use)
        };
        let ending = match standards.into_iter().flatten().max_by(|one, other| one.0.total_cmp(&other.0)) {
            None if speed.value == 0.0 && floors::is_on_a_board(gpu) => {
                Ending::Failed("it has no direct way, though both are on one board".into())
            }
            None if speed.value == 0.0 => Ending::Needless("it has no direct way".into()),
            None => Ending::Needless("there is nothing to compare it with".into()),
            Some((least, _)) if speed.value < least && is_shared() => {
                Ending::Missed("others began to use the GPU".into())
            }
            Some((least, why)) => {
                let standard = format!("it needs {} ({why})", figure_in_words(least));
                unless((speed.value < least).then(|| standard.clone()), standard)
            }
        };
        has_used_baseline |= earlier.is_some();
        measured.insert(&speed.name);
        rulings.host = node.map(|node| node.facts.host.clone());
        let unit =
            if [codes::GEMM_16, codes::GEMM_32].contains(&speed.name.as_str()) { "TFLOP/s" } else { "GB/s" };
        let figure = Figure { value: speed.value, unit: unit.into(), setting: setting.clone() };
        rulings.add(&speed.name, part.as_deref(), ending).figure = (speed.value > 0.0).then_some(figure);
    }
    rulings.host = None;
    for name in
        request.expectation.iter().flat_map(|own| own.least.keys()).filter(|name| !measured.contains(name))
    {
        rulings.add(name, None, Ending::Missed("the order names it, and it was not measured".into()));
    }
    if request.baseline.is_some() && !has_used_baseline {
        rulings.add(codes::BASELINE, None, Ending::Missed("it has no figure of such hardware".into()));
    }
}

fn entries<'a>(
    trials: &'a [Trial],
    node: Option<&'a NodeEvidence>,
    any_gpu: Option<&'a Gpu>,
) -> Vec<Entry<'a>> {
    let entry = |trial: &Trial, speed: &'a Speed| {
        let own = speed.gpus.first().zip(node).and_then(|(index, node)| node.facts.gpus.get(*index as usize));
        let gpu = own.or(any_gpu)?;
        let way = speed
            .gpus
            .iter()
            .map(|index| format!("GPU {index}"))
            .reduce(|from, to| format!("{from} to {to}"));
        let size = match speed.name.as_str() {
            codes::GEMM_16 | codes::GEMM_32 => format!("side {}", speed.size),
            _ if speed.ranks > 0 => format!("{} on {} GPUs", ByteSize(speed.size), speed.ranks),
            _ => ByteSize(speed.size).to_string(),
        };
        // Through PCIe or bridges, each way has a speed of its own.
        let place = way.clone().filter(|_| speed.gpus.len() == 2 && !floors::is_on_a_board(gpu));
        let model = gpu.name.clone() + if gpu.is_partition { " partition" } else { "" };
        let setting = Vec::from_iter([model, size].into_iter().chain(place)).join(", ");
        Some(Entry { speed, node, part: way.or(trial.part.clone()), gpu, setting })
    };
    let speeds = |trial: &'a Trial| match &trial.ending {
        Ending::Proved(_, speeds) => speeds.iter().filter_map(|speed| entry(trial, speed)).collect(),
        _ => Vec::new(),
    };
    trials.iter().flat_map(speeds).collect()
}

/// The median of the figures near the best, which holds even where most are slow. One figure alone has no sibling.
fn reference(mut values: Vec<f64>, tolerance: f64) -> Option<f64> {
    values.sort_by(|one, other| other.total_cmp(one));
    // Among very many, a few stray upwards.
    let values = &values[values.len() / 50..];
    let near = values.iter().take_while(|value| **value >= values[0] * (1.0 - tolerance)).count();
    (values.len() > 1 && values[0] > 0.0).then(|| values[near / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_is_that_of_the_good_ones_however_few() {
        assert_eq!(reference(vec![50.0, 100.0, 50.0, 50.0], 0.1), Some(100.0));
        assert_eq!(reference(vec![96.0, 104.0, 100.0, 60.0], 0.1), Some(100.0));
        assert_eq!(reference([vec![130.0], vec![100.0; 63]].concat(), 0.1), Some(100.0));
        assert_eq!([reference(vec![100.0], 0.1), reference(vec![0.0, 0.0], 0.1)], [None, None]);
    }
}
