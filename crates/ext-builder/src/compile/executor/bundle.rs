//! The ways in which a batch's files can become objects: merged, alone or in parts, and whole or target by target.

use std::collections::BTreeMap;

use gpurig_host::{Result, fs};

use super::fatbin::{self, Kernels};
use super::{Executor, Shortcuts, sharing, targets};
use crate::base::unit::{Compiler, EMPTY_OBJECT, Need, Part, Unit};
use crate::cache::{Cache, CommandKey, Finder, Found, Uncacheable};

/// How many instructions cicc inlines in one unit. Past that it leaves even the smallest functions as calls, and takes
/// several times as long to make slow kernels. NVIDIA does not document it; it is the same from CUDA 11.8 to 13.0.
const INLINING_BUDGET: usize = 500_000;

/// One run of a compiler.
pub(super) struct Piece {
    pub(super) unit: Unit,
    pub(super) key: std::result::Result<CommandKey, Uncacheable>,
    pub(super) found: Option<Found>,
    /// The GPU target, if it is one of several.
    pub(super) target: Option<String>,
}

/// One or more files, or a part of one, that give one object.
pub(super) struct Bundle {
    /// Their places in the batch. The first receives the object.
    pub(super) files: Vec<usize>,
    /// How many files' worth it is.
    pub(super) weight: f64,
    pub(super) whole: Piece,
    /// The same work in one piece for each target, or nothing if it is not to be done so.
    pub(super) targets: Vec<Piece>,
    /// The same work in smaller bundles, or nothing if it must stay together.
    pub(super) parts: Vec<Bundle>,
}

/// Bundles that hold each of `files` once, and that leave the least to compile.
/// Where merging is closed, only what the cache has whole stays together.
pub(super) fn look_up(
    executor: &Executor,
    units: &[Unit],
    files: Vec<usize>,
    shortcuts: Shortcuts,
) -> Result<Vec<Bundle>> {
    let mut bundles = Bundle::gather(executor, units, files, 0, shortcuts.part)?;
    let mut pieces = Vec::new();
    bundles.iter_mut().for_each(|bundle| bundle.every_piece(&mut pieces));
    let Executor { cache, env, scratch, cancel, .. } = executor;
    let keys = cache.keys(pieces.iter().map(|piece| &piece.unit), env, scratch, cancel);
    pieces.into_iter().zip(keys).for_each(|(piece, key)| piece.key = key);

    let (mut finder, mut chosen) = (cache.finder(), Vec::new());
    sharing::fetch(executor, &mut finder, &bundles)?;
    for bundle in bundles {
        cancel.check()?;
        chosen.extend(bundle.cover(&mut finder, shortcuts.merge));
    }
    sharing::send_found(executor, &chosen);
    Ok(chosen)
}

impl Piece {
    pub(super) fn new(unit: Unit, target: Option<String>) -> Self {
        Self { unit, key: Err(Uncacheable("it has not been looked up".into())), found: None, target }
    }

    pub(super) fn name(&self) -> String {
        self.unit.name() + &self.target.as_ref().map(|target| format!(" for {target}")).unwrap_or_default()
    }

    fn look_up(&mut self, finder: &mut Finder) {
        self.found = self.key.as_ref().ok().and_then(|key| finder.find(&self.unit, key));
    }
}

impl Bundle {
    /// Groups `files` by their merge group at `depth`.
    fn gather(
        executor: &Executor,
        units: &[Unit],
        files: Vec<usize>,
        depth: usize,
        may_part: bool,
    ) -> Result<Vec<Self>> {
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for file in files {
            let unit = &units[file];
            let group = unit
                .merge_groups
                .get(depth)
                .map(|group| (unit.source.with_file_name(&group.name), &unit.flags));
            groups.entry(group.ok_or(file)).or_default().push(file);
        }
        let mut bundles = Vec::new();
        for (group, mut files) in groups {
            files.sort_by_key(|&file| &units[file].source);
            let first = &units[files[0]];
            let (unit, parts) = match group {
                Ok((source, _)) if files.len() > 1 => {
                    // Beside its files, so that it names no folder.
                    let lines = files.iter().map(|&file| format!("#include \"{}\"\n", units[file].name()));
                    fs::write(&source, lines.collect::<String>())?;
                    let mut merged = Unit { source, guess: first.merge_groups[depth].guess, ..first.clone() };
                    if merged.compiler == Compiler::Nvcc {
                        let budget = format!("--Xopt,-inline-total-budget={}", INLINING_BUDGET * files.len());
                        merged.flags.extend(["-Xcicc".into(), budget]);
                    }
                    (merged, Self::gather(executor, units, files.clone(), depth + 1, may_part)?)
                }
                _ => {
                    let parts = first.parts.iter().filter(|_| may_part);
                    let parts = parts.map(|part| Self::of_part(executor, files[0], first, part));
                    (first.clone(), parts.collect::<Result<_>>()?)
                }
            };
            let (whole, targets) = targets::pieces(executor, unit)?;
            bundles.push(Self { weight: files.len() as f64, files, whole, targets, parts });
        }
        Ok(bundles)
    }

    fn of_part(executor: &Executor, file: usize, unit: &Unit, part: &Part) -> Result<Self> {
        let Part { source, output, guess } = part.clone();
        let (whole, targets) = targets::pieces(executor, Unit { source, output, guess, ..unit.clone() })?;
        Ok(Self {
            files: vec![file],
            weight: 1.0 / unit.parts.len() as f64,
            whole,
            targets,
            parts: Vec::new(),
        })
    }

    pub(super) fn is_merged(&self) -> bool {
        self.weight > 1.0
    }

    pub(super) fn is_part(&self) -> bool {
        self.weight < 1.0
    }

    fn kernels(&self) -> Kernels {
        if self.whole.unit.branches.is_empty() { Kernels::Same } else { Kernels::WithinOne }
    }

    /// Those of all its forms.
    pub(super) fn pieces(&self) -> Vec<&Piece> {
        [&self.whole]
            .into_iter()
            .chain(&self.targets)
            .chain(self.parts.iter().flat_map(Self::pieces))
            .collect()
    }

    fn every_piece<'b>(&'b mut self, pieces: &mut Vec<&'b mut Piece>) {
        pieces.push(&mut self.whole);
        pieces.extend(&mut self.targets);
        self.parts.iter_mut().for_each(|part| part.every_piece(pieces));
    }

    /// Itself or its parts, whichever the cache has more of. It keeps its parts only if the cache has nothing.
    fn cover(mut self, finder: &mut Finder, may_merge: bool) -> Vec<Self> {
        self.whole.look_up(finder);
        if self.whole.found.is_none() {
            self.targets.iter_mut().for_each(|piece| piece.look_up(finder));
        }
        let found = || self.targets.iter().filter_map(|piece| piece.found.as_ref());
        let objects: Vec<_> = found().map(|found| &found.object[..]).collect();
        // The piece that has all kernels may be the one that is yet to come.
        let may_join = self.kernels() == Kernels::WithinOne && objects.len() < self.targets.len()
            || fatbin::can_join(&objects, self.kernels());
        if found().any(|found| found.names_target_list) || !may_join {
            self.targets.clear();
        }
        let (own, parts) = (self.spared(), std::mem::take(&mut self.parts));
        if own >= self.weight {
            return vec![self];
        }
        let parts: Vec<_> = parts.into_iter().flat_map(|part| part.cover(finder, may_merge)).collect();
        if parts.iter().map(Self::spared).sum::<f64>() > own || !may_merge && self.is_merged() {
            return parts;
        }
        vec![Self { parts: if own > 0.0 { Vec::new() } else { parts }, ..self }]
    }

    /// How many files' worth of compiling the cache spares it.
    pub(super) fn spared(&self) -> f64 {
        let found = self.targets.iter().filter(|piece| piece.found.is_some()).count();
        let share =
            if self.whole.found.is_some() { 1.0 } else { found as f64 / self.targets.len().max(1) as f64 };
        share * self.weight
    }

    pub(super) fn cached_object(&self) -> Option<Vec<u8>> {
        let objects = self.targets.iter().map(|piece| piece.found.as_ref().map(|found| &found.object[..]));
        let whole = self.whole.found.as_ref().map(|found| found.object.clone());
        whole.or_else(|| fatbin::join(&objects.collect::<Option<Vec<_>>>()?, self.kernels()))
    }

    /// What there is to compile.
    pub(super) fn lacking(&self) -> impl Iterator<Item = &Piece> {
        let whole = self.targets.is_empty().then_some(&self.whole);
        whole.into_iter().chain(&self.targets).filter(|piece| piece.found.is_none())
    }

    /// The object of its targets, once they are all compiled. `None` if they do not fit together after all.
    pub(super) fn join_targets(&self, cache: &Cache) -> Option<Vec<u8>> {
        let object = |piece: &Piece| match &piece.found {
            Some(found) => Some(found.object.clone()),
            None if cache.names_target_list(&piece.unit, piece.key.as_ref().ok()?) => None,
            None => std::fs::read(&piece.unit.output).ok(),
        };
        let objects = self.targets.iter().map(object).collect::<Option<Vec<_>>>()?;
        fatbin::join(&objects.iter().map(Vec::as_slice).collect::<Vec<_>>(), self.kernels())
    }

    /// Gives each of its files something to link. Without `object`, the compiler has written that already.
    pub(super) fn deliver(&self, object: Option<&[u8]>, units: &[Unit]) -> Result<()> {
        if self.whole.unit.need == Need::Foreseen {
            return Ok(());
        }
        object.iter().try_for_each(|object| fs::write(&self.whole.unit.output, object))?;
        let outputs = self.files.iter().filter(|_| !self.is_part()).flat_map(|&file| units[file].outputs());
        outputs.skip(1).try_for_each(|output| fs::write(output, EMPTY_OBJECT))
    }

    /// Why each of its files is compiled.
    pub(super) fn explain(&self, cache: &Cache) -> Vec<(usize, String)> {
        let reason = match self.spared() > 0.0 {
            true => {
                let new: Vec<_> = self.lacking().filter_map(|piece| piece.target.as_deref()).collect();
                Some(format!("the cache has it for the other targets, and not for {}", new.join(", ")))
            }
            false => {
                let pieces = [&self.whole].into_iter().chain(&self.targets);
                pieces.into_iter().find_map(|piece| cache.explain(&piece.unit, &piece.key))
            }
        };
        match reason {
            None if !self.parts.is_empty() => {
                self.parts.iter().flat_map(|part| part.explain(cache)).collect()
            }
            reason => {
                let reason = reason.unwrap_or_else(|| "the cache has no earlier compile of it".into());
                self.files.iter().map(|&file| (file, reason.clone())).collect()
            }
        }
    }
}
