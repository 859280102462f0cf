//! The cache: what it holds, making room in it, and carrying its objects to another machine.

// A lookup has two steps. The command key (compiler, flags, source) gives the lists of files that earlier
// compiles read; the fingerprint of one such list, as the files are now, gives the object.
// A wrong hit is the worst bug that this crate can have, so whatever is in doubt is `Uncacheable`.

mod compiler;
mod depfile;
mod explain;
mod inputs;
mod key;
mod roots;
mod store;
mod transfer;
mod upkeep;

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use compiler::{Identity, Inspector};
use gpurig_host::{CancelToken, Environment, IoContext};
use inputs::Snapshot;
pub(crate) use inputs::{ChangeTime, change_time};
use key::KeyHasher;
pub(crate) use key::Uncacheable;
pub(crate) use roots::Roots;
use store::Store;
pub use transfer::{Transferred, export, import};
pub use upkeep::{Info, Limits, Part, Pruned, info, prune};

use crate::unit::{Cost, Unit};

pub(crate) struct Cache {
    store: Store,
    roots: Roots,
    /// Tells one package's `csrc/ops.cu` from another's when a miss is explained. No key holds it.
    package: String,
    /// Goes into the fingerprint of an object that is good for this build only.
    build: String,
}

/// Everything about a unit but the headers that it reads.
#[derive(Clone)]
pub(crate) struct CommandKey {
    pub(crate) hash: String,
    identity: Rc<Identity>,
    source: String,
}

impl Cache {
    pub(crate) fn new(dir: &Path, roots: Roots, package: &str) -> Self {
        let build = format!("{} {:?} {roots:?}", std::process::id(), SystemTime::now());
        Self { store: Store { dir: dir.to_owned() }, roots, package: package.into(), build }
    }

    /// The key of each unit. `scratch` is a folder under one of the roots.
    pub(crate) fn keys(
        &self,
        units: &[Unit],
        env: &Environment,
        scratch: &Path,
        cancel: &CancelToken,
    ) -> Vec<Result<CommandKey, Uncacheable>> {
        let mut inspector =
            Inspector { roots: &self.roots, cancel, scratch: scratch.to_owned(), programs: HashMap::new() };
        let mut identities = HashMap::new();
        let mut keys = Vec::new();
        for unit in units {
            let command = (&unit.program, &unit.flags, &unit.variables, &unit.dir, unit.source.extension());
            let identity =
                identities.entry(command).or_insert_with(|| inspector.identify(unit, env).map(Rc::new));
            keys.push(identity.clone().and_then(|identity| {
                let source = std::fs::read(&unit.source).cannot("read", &unit.source)?;
                let hash = KeyHasher::default()
                    .field(&identity.hash)
                    .field(self.roots.portable(&unit.source))
                    .field(&source)
                    .finish();
                Ok(CommandKey { hash, identity, source: blake3::hash(&source).to_string() })
            }));
        }
        keys
    }

    /// A function from a unit to its cached object. It reads each header once, so use it for one pass only.
    pub(crate) fn finder(&self) -> impl FnMut(&Unit, &CommandKey) -> Option<Vec<u8>> {
        let mut snapshot = Snapshot::default();
        move |unit, key| {
            self.store.input_lists(&key.hash).find_map(|inputs| {
                let fingerprint = self.fingerprint(&mut snapshot, &inputs, unit, key).ok()?;
                self.store.object(&key.hash, &fingerprint.hash)
            })
        }
    }

    /// A hash of what the finished compile of `unit` read, as this machine sees those files.
    pub(crate) fn inputs_hash(&self, unit: &Unit, key: &CommandKey) -> Result<String, Uncacheable> {
        let files: Vec<_> = self.inputs(unit)?.iter().map(|input| self.roots.locate(input)).collect();
        Ok(Snapshot::default().fingerprint(&files, &key.identity, &unit.dir)?.hash)
    }

    /// Stores the object of a compile that began at `started`.
    pub(crate) fn add(&self, unit: &Unit, key: &CommandKey, started: ChangeTime) -> Result<(), Uncacheable> {
        let inputs = self.inputs(unit)?;
        let fingerprint = self.fingerprint(&mut Snapshot::default(), &inputs, unit, key)?;
        if let Some((_, file)) = fingerprint.newest.as_ref().filter(|(changed, _)| *changed > started) {
            return Err(Uncacheable(format!("{} changed while it was being compiled", file.display())));
        }
        let object = std::fs::read(&unit.output).cannot("read", &unit.output)?;
        self.store.add_object(&key.hash, &inputs, &fingerprint.hash, &object)?;
        self.remember(unit, key, &inputs, &fingerprint)?;
        fingerprint.volatile.map_or(Ok(()), |reason| Err(Uncacheable(reason)))
    }

    /// What this command took when it last ran.
    pub(crate) fn cost(&self, key: &CommandKey) -> Option<Cost> {
        self.store.cost(&key.hash)
    }

    pub(crate) fn set_cost(&self, key: &CommandKey, cost: Cost) -> Result<(), Uncacheable> {
        Ok(self.store.set_cost(&key.hash, cost)?)
    }

    pub(crate) fn roots(&self) -> &Roots {
        &self.roots
    }

    fn inputs(&self, unit: &Unit) -> Result<Vec<String>, Uncacheable> {
        let rule = std::fs::read_to_string(unit.depfile()).cannot("read", &unit.depfile())?;
        let files = depfile::prerequisites(&rule).filter(|files| !files.is_empty());
        let files =
            files.ok_or_else(|| Uncacheable("the compiler did not list the files that it read".into()))?;
        Ok(files.iter().map(|file| self.roots.portable(&unit.dir.join(file))).collect())
    }

    fn fingerprint(
        &self,
        snapshot: &mut Snapshot,
        inputs: &[String],
        unit: &Unit,
        key: &CommandKey,
    ) -> Result<inputs::Fingerprint, Uncacheable> {
        let files: Vec<_> = inputs.iter().map(|input| self.roots.locate(input)).collect();
        let mut fingerprint = snapshot.fingerprint(&files, &key.identity, &unit.dir)?;
        let mut hasher = KeyHasher::default();
        hasher.field(inputs.join("\n")).field(&fingerprint.hash);
        if fingerprint.volatile.is_some() {
            hasher.field(&self.build);
        }
        fingerprint.hash = hasher.finish();
        Ok(fingerprint)
    }
}
