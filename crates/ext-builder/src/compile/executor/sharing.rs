//! What a batch takes from the shared cache, and gives to it.

use std::collections::{HashMap, HashSet};

use gpurig_host::Result;

use super::Executor;
use super::bundle::{Bundle, Piece};
use crate::cache::{Finder, Offer, SharedCache};

/// Brings into the local cache whichever forms of `bundles` leave the least to compile.
pub(super) fn fetch(executor: &Executor, finder: &mut Finder, bundles: &[Bundle]) -> Result<()> {
    let Some(shared) = executor.shared else { return Ok(()) };
    let (mut local, mut lacking) = (HashSet::new(), Vec::new());
    for bundle in bundles {
        let mut is_local = |piece: &Piece| {
            let Ok(key) = &piece.key else { return false };
            finder.find(&piece.unit, key).inspect(|_| _ = local.insert(key.hash.clone())).is_some()
        };
        if best_form(bundle, &mut is_local).0 < 1.0 {
            lacking.push(bundle);
        }
    }
    shared.look_up(
        lacking.iter().flat_map(|bundle| bundle.pieces()).filter_map(|piece| piece.key.as_ref().ok()),
    );
    // An offer may come to nothing, and the next round then goes for another form.
    loop {
        executor.cancel.check()?;
        let (mut offered, mut wanted): (HashMap<_, Vec<Offer>>, _) = (HashMap::new(), Vec::new());
        let mut has_all = true;
        for bundle in &lacking {
            let (share, pieces) = best_form(bundle, &mut |piece| {
                let Ok(key) = &piece.key else { return false };
                let offers = || shared.offers(finder, &piece.unit, key);
                local.contains(&key.hash) || !offered.entry(&key.hash).or_insert_with(offers).is_empty()
            });
            has_all &= share == 1.0;
            let keys = pieces.into_iter().filter_map(|piece| piece.key.as_ref().ok());
            wanted.extend(keys.filter_map(|key| offered.remove(&key.hash)).flatten());
        }
        if wanted.is_empty() {
            return Ok(());
        } else if has_all {
            (executor.on_last_stretch)();
        }
        local.extend(shared.fetch(executor.cache, &wanted));
    }
}

/// The pieces that are at hand in that form of `bundle` which has most, and the share of it that they make up.
fn best_form<'b>(
    bundle: &'b Bundle,
    is_at_hand: &mut impl FnMut(&'b Piece) -> bool,
) -> (f64, Vec<&'b Piece>) {
    if is_at_hand(&bundle.whole) {
        return (1.0, vec![&bundle.whole]);
    }
    let targets: Vec<_> = bundle.targets.iter().filter(|piece| is_at_hand(piece)).collect();
    let of_targets = targets.len() as f64 / bundle.targets.len().max(1) as f64;
    if of_targets == 1.0 || bundle.parts.is_empty() {
        return (of_targets, targets);
    }
    let (mut spared, mut all, mut pieces) = (0.0, 0.0, Vec::new());
    for part in &bundle.parts {
        let (share, found) = best_form(part, is_at_hand);
        (spared, all) = (spared + share * part.weight, all + part.weight);
        pieces.extend(found);
    }
    if spared / all > of_targets { (spared / all, pieces) } else { (of_targets, targets) }
}

/// Sends what the local cache had of `bundles`, so that a push does not depend on what had to be compiled.
pub(super) fn send_found(executor: &Executor, bundles: &[Bundle]) {
    let Some(shared) = executor.shared else { return };
    for found in bundles.iter().flat_map(Bundle::pieces).filter_map(|piece| piece.found.as_ref()) {
        shared.send(executor.cache, &found.address);
    }
}

/// Why `shared` lacks each file of `bundles`. Nothing, if it has not answered.
pub(super) fn explain(
    executor: &Executor,
    shared: &SharedCache,
    bundles: &[Bundle],
) -> HashMap<usize, String> {
    let cache = executor.cache;
    let cacheable = || bundles.iter().filter(|bundle| bundle.whole.key.is_ok());
    shared.read_histories(cache, cacheable().flat_map(Bundle::pieces).map(|piece| &piece.unit));
    let reason = |piece: &Piece| shared.explain(cache, &piece.unit, piece.key.as_ref().ok()?);
    let reasons = cacheable().filter(|_| shared.has_answered()).flat_map(|bundle| {
        let reason = bundle.pieces().into_iter().filter(|piece| piece.found.is_none()).find_map(reason);
        let text = match reason {
            Some(reason) => format!("against the shared cache, {reason}"),
            None => "the shared cache has no compile of it".into(),
        };
        bundle.files.iter().map(move |&file| (file, text.clone()))
    });
    reasons.collect()
}
