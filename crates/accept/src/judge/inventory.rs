//! Whether a node has the GPUs that it should.

use std::collections::BTreeMap;

use gpurig_host::text::counted;

use super::{Rulings, Standards, unless};
use crate::evidence::{Ending, NodeEvidence};
use crate::expectation::is_model;
use crate::{Expectation, Node, codes};

fn commonest<'a>(texts: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut counts = BTreeMap::new();
    texts.for_each(|text| *counts.entry(text).or_insert(0) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(text, _)| text)
}

/// The most GPUs and fastest ports that any node has. Each gives its GPUs' names and its active ports' rates.
pub(crate) fn best_equipped<'a>(nodes: impl Iterator<Item = (Vec<&'a str>, Vec<f64>)>) -> Expectation {
    let nodes: Vec<_> = nodes.collect();
    let port_rate = nodes.iter().flat_map(|(_, rates)| rates.iter().copied()).reduce(f64::max);
    let fastest = |rates: &[f64]| rates.iter().filter(|rate| Some(**rate) >= port_rate).count() as u16;
    Expectation {
        gpus: nodes.iter().map(|(gpus, _)| gpus.len() as u16).max(),
        model: commonest(nodes.iter().flat_map(|(gpus, _)| gpus.iter().copied())).map(Into::into),
        ports: nodes.iter().map(|(_, rates)| fastest(rates)).max(),
        port_rate,
        ..Expectation::default()
    }
}

pub(super) fn of_siblings(nodes: &[NodeEvidence]) -> Expectation {
    let gpus = || nodes.iter().flat_map(|node| &node.facts.gpus);
    let active = gpus().map(|gpu| gpu.before.nvlinks.iter().filter(|link| link.is_active).count() as u16);
    let hardware = best_equipped(nodes.iter().map(|node| {
        let rates = node.facts.ports.iter().filter(|port| port.is_active()).map(|port| port.rate_gbps);
        (node.facts.gpus.iter().map(|gpu| &*gpu.name).collect(), rates.collect())
    }));
    Expectation { nvlinks: active.max(), ..hardware }
}

pub(super) fn judge(node: &NodeEvidence, standards: &Standards, rulings: &mut Rulings) {
    let (gpus, unseen) = (&node.facts.gpus, node.unseen.join(", "));
    let has = format!("it has {}", counted(gpus.len(), "GPU"));
    let lack = standards
        .iter()
        .find_map(|(who, own)| Some((who, own.gpus.filter(|&count| gpus.len() < count.into())?)));
    let ending = match (lack, &node.hidden_by) {
        // A job may hold only some of a node's GPUs. One that it holds and cannot see is lost.
        (Some((_, count)), Some((variable, named)))
            if *named <= gpus.len() && gpus.len() + node.unseen.len() >= count.into() =>
        {
            Ending::Missed(format!("{variable} leaves {} of {count} GPUs", gpus.len()))
        }
        (Some((who, count)), _) => Ending::Failed(format!("{has}, and {who} {count}")),
        (None, Some((variable, named))) if *named > gpus.len() => {
            Ending::Missed(format!("{has}, and {variable} names {named}"))
        }
        (None, Some((variable, _))) if !unseen.is_empty() => {
            Ending::Needless(format!("{variable} hides the cards at {unseen}"))
        }
        (None, _) if !unseen.is_empty() => {
            Ending::Missed(format!("the driver shows no GPU for the cards at {unseen}"))
        }
        (None, _) => unless(None, has),
    };
    rulings.add(codes::GPUS, None, ending);
    for gpu in gpus {
        let others = standards.iter().filter_map(|(who, own)| Some((who, own.model.as_ref()?)));
        let others = others.filter(|(_, model)| !is_model(&gpu.name, model));
        let faults = others.map(|(who, model)| format!("it is {}, and {who} {}", gpu.name, model.trim()));
        rulings.add(codes::MODEL, Some(&gpu.part()), unless(faults, &gpu.name));
    }
    if let Some(wanted) = standards.iter().find_map(|(_, own)| own.driver.as_deref()).map(str::trim) {
        let ending =
            node.facts.driver.as_ref().map_or(Ending::Missed("its version cannot be read".into()), |own| {
                let differs = !format!("{own}.").starts_with(&format!("{wanted}."));
                unless(differs.then(|| format!("it is {own}, and the order says {wanted}")), own)
            });
        rulings.add(codes::DRIVER, None, ending);
    }
}

pub(super) fn compare_versions(nodes: &[NodeEvidence], rulings: &mut Rulings) {
    type Versions = fn(&Node) -> Vec<&str>;
    let versions: [(_, Versions); 2] = [
        ("the driver", |node| node.driver.as_deref().into_iter().collect()),
        ("a GPU's firmware", |node| node.gpus.iter().filter_map(|gpu| gpu.firmware.as_deref()).collect()),
    ];
    for (what, of) in versions {
        let Some(usual) = commonest(nodes.iter().flat_map(|node| of(&node.facts))) else { continue };
        for node in nodes {
            rulings.host = Some(node.facts.host.clone());
            for own in of(&node.facts).into_iter().filter(|own| *own != usual) {
                rulings.warn(codes::VERSIONS_DIFFER, format!("{what} is {own}, where most have {usual}"));
            }
        }
    }
}
