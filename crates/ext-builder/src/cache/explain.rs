//! Why a cache lacks a unit, told by comparing it with the nearest earlier compile of the same file.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::compiler::Tools;
use super::inputs::{Fingerprint, Snapshot};
use super::key::{KeyHasher, short};
use super::{Cache, CommandKey, Uncacheable};
use crate::base::unit::Unit;

const MOST_NAMED: usize = 6;

/// What goes into a command's key, in a form that can be compared piece by piece.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Ingredients {
    flags: Vec<String>,
    source: String,
    /// 0.1.0 did not note them.
    tools: Option<Tools>,
}

/// What the last compile of one command was made of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub(super) ingredients: Ingredients,
    /// Each file that it read, with the start of its hash.
    pub(super) files: Vec<(String, String)>,
    /// Likewise for where each header was found. 0.1.0 did not note that.
    lookups: Option<BTreeMap<String, String>>,
    fingerprint: String,
    volatile: Option<String>,
}

impl Record {
    /// Whether another build could find the objects of its command.
    pub(super) fn is_worth_sharing(&self) -> bool {
        self.volatile.is_none() && self.lookups.is_some()
    }
}

impl Cache {
    pub(super) fn remember(
        &self,
        unit: &Unit,
        key: &CommandKey,
        inputs: &[String],
        fingerprint: &Fingerprint,
    ) -> Result<(), Uncacheable> {
        let record = Record {
            ingredients: Ingredients::of(key),
            files: inputs.iter().cloned().zip(fingerprint.contents.iter().map(short)).collect(),
            lookups: Some(lookups(fingerprint)),
            fingerprint: fingerprint.hash.clone(),
            volatile: fingerprint.volatile.as_ref().map(|reason| self.roots.hide(reason)),
        };
        Ok(self.entries.set_record(&self.file_key(unit), &key.hash, &record)?)
    }

    /// For a unit that was not found. `None` if its file was never compiled.
    pub(crate) fn explain(&self, unit: &Unit, key: &Result<CommandKey, Uncacheable>) -> Option<String> {
        let key = match key {
            Ok(key) => key,
            Err(Uncacheable(reason)) => return Some(format!("it cannot be cached: {reason}")),
        };
        if let Some(same_command) = self.entries.record(&key.hash) {
            return Some(self.changed_input(unit, key, &same_command));
        }
        let commands = self.entries.commands_of(&self.file_key(unit));
        let records = commands.iter().filter_map(|hash| self.entries.record(hash));
        changed_command(key, records.map(|record| record.ingredients))
    }

    /// For a unit whose command is that of `record`.
    pub(super) fn changed_input(&self, unit: &Unit, key: &CommandKey, record: &Record) -> String {
        let change = |(file, hash): &(String, String)| match std::fs::read(self.roots.locate(file)) {
            Ok(bytes) => (short(&blake3::hash(&bytes)) != *hash).then(|| format!("{file} changed")),
            Err(_) => Some(format!("{file} is gone")),
        };
        let changes: Vec<_> = record.files.iter().filter_map(change).collect();
        if let Some(reason) = &record.volatile {
            return format!("it cannot be cached: {reason}");
        } else if !changes.is_empty() {
            return some_of(&changes);
        }
        let inputs: Vec<_> = record.files.iter().map(|(file, _)| file.clone()).collect();
        let moved = match (self.fingerprint(&mut Snapshot::default(), &inputs, unit, key), &record.lookups) {
            (Err(Uncacheable(reason)), _) => return format!("it cannot be cached: {reason}"),
            (Ok(now), Some(then)) => differing(then, &lookups(&now)),
            (Ok(_), None) => return "a header that it looks for has appeared or gone".into(),
        };
        match moved.is_empty() {
            true => "its object was pruned or damaged".into(),
            false => format!("a header that it looks for has appeared or gone: {}", some_of(&moved)),
        }
    }

    pub(super) fn file_key(&self, unit: &Unit) -> String {
        KeyHasher::default().field(&self.package).field(self.roots.portable(&unit.source)).finish()
    }
}

impl Ingredients {
    fn of(key: &CommandKey) -> Self {
        let (flags, tools) = (key.identity.flags.clone(), Some(key.identity.tools.clone()));
        Self { flags, source: key.source.clone(), tools }
    }
}

/// How the command `key` differs from the nearest of the `earlier` ones of its file.
pub(super) fn changed_command(
    key: &CommandKey,
    earlier: impl Iterator<Item = Ingredients>,
) -> Option<String> {
    let differences = |then: Ingredients| {
        let flags = flag_changes(&then.flags, &key.identity.flags);
        let compiler = then.tools.as_ref().and_then(|tools| compiler_change(tools, &key.identity.tools));
        (flags.len(), then.source != key.source, compiler, flags, then.tools.map(|tools| tools.search_dirs))
    };
    let (count, is_edited, compiler, flags, search_dirs) = earlier.map(differences).min()?;
    let of_command = match (count, is_edited) {
        (0, false) => None,
        (0, true) => Some("the file changed".into()),
        (_, true) => Some(format!("the file changed, and its flags: {}", some_of(&flags))),
        (_, false) => Some(format!("its flags changed: {}", some_of(&flags))),
    };
    let dirs =
        search_dirs.map(|then| flag_changes(&then, &key.identity.tools.search_dirs)).unwrap_or_default();
    Some(match (compiler, of_command) {
        (Some(compiler), Some(rest)) => format!("{compiler}; {rest}"),
        (Some(only), None) | (None, Some(only)) => only,
        _ if !dirs.is_empty() => format!("the compiler searches other folders: {}", some_of(&dirs)),
        _ => "the compiler changed, or a variable that it reads".into(),
    })
}

fn compiler_change(then: &Tools, now: &Tools) -> Option<String> {
    let programs = differing(&then.programs, &now.programs);
    if then.version != now.version {
        return Some(format!("the compiler changed from {} to {}", then.version, now.version));
    }
    (!programs.is_empty()).then(|| format!("the compiler changed: another {}", some_of(&programs)))
}

fn lookups(fingerprint: &Fingerprint) -> BTreeMap<String, String> {
    fingerprint.lookups.iter().map(|(name, outcome)| (name.clone(), short(outcome))).collect()
}

/// The names whose values are not the same in both.
fn differing(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<String> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).cloned().collect()
}

fn flag_changes(old: &[String], new: &[String]) -> Vec<String> {
    let only_in = |these: &[String], those: &[String], verb| {
        these
            .iter()
            .filter(|flag| !those.contains(flag))
            .map(|flag| format!("{verb} {flag}"))
            .collect::<Vec<_>>()
    };
    let changes = [only_in(new, old, "added"), only_in(old, new, "removed")].concat();
    if changes.is_empty() && old != new { vec!["their order".into()] } else { changes }
}

fn some_of(items: &[String]) -> String {
    let named = items[..items.len().min(MOST_NAMED)].join(", ");
    if items.len() > MOST_NAMED { format!("{named}, and {} more", items.len() - MOST_NAMED) } else { named }
}
