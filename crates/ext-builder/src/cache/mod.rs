//! The cache: what it holds, making room in it, and sharing its objects with other machines.

// A lookup has two steps. The command key (compiler, flags, source) gives the lists of files that earlier
// compiles read; the fingerprint of one such list, as the files are now, gives the object.
// A wrong hit is the worst bug that this crate can have, so whatever is in doubt is `Uncacheable`.

mod compiler;
mod depfile;
mod entries;
mod explain;
mod finder;
mod format_1;
mod inputs;
mod key;
mod lookups;
mod private;
mod queries;
mod roots;
mod shared;
mod store;
mod transfer;
mod untracked;
mod upkeep;
mod variables;
mod watch;
mod wheels;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

pub(crate) use compiler::tools_key;
use compiler::{Identity, Inspector};
use entries::Entries;
pub(crate) use finder::Finder;
use gpurig_host::{CancelToken, Environment, IoContext};
pub(crate) use inputs::{ChangeTime, TARGET_LIST_MACRO, change_time};
use inputs::{Fingerprint, Snapshot};
pub(crate) use key::{KeyHasher, Uncacheable};
pub(crate) use private::{PrivateCaches, allows_loading, keep_program, private};
pub(crate) use roots::Roots;
pub(crate) use shared::{Location, Offer, SharedCache};
pub use shared::{SharedUse, prune_shared, push};
use store::FolderStore;
pub use transfer::{Transferred, export, import};
pub use upkeep::{Info, Limits, Part, Pruned, info, prune};
pub(crate) use variables::{Extent, Reads, Variables};
pub(crate) use watch::Watch;
pub(crate) use wheels::WheelCache;

use crate::base::unit::{Cost, Unit};

pub(crate) struct Cache {
    entries: Entries,
    roots: Roots,
    /// Tells one package's `csrc/ops.cu` from another's when a miss is explained. No key holds it.
    package: String,
    /// Goes into the fingerprint of an object that is good for this build only.
    build: String,
    /// What the objects that were taken or stored so far depend on.
    pub(crate) watch: Watch,
}

/// A cached object.
pub(crate) struct Found {
    pub(crate) object: Vec<u8>,
    /// See [`Cache::names_target_list`].
    pub(crate) names_target_list: bool,
    pub(crate) address: ObjectAddress,
}

/// What leads to one object, in any cache.
#[derive(Clone)]
pub(crate) struct ObjectAddress {
    command: String,
    /// The files that its compile read.
    inputs: Vec<String>,
    fingerprint: String,
    /// The key of its source file.
    file: String,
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
        Self {
            entries: Entries::new(FolderStore(dir.into())),
            roots,
            package: package.into(),
            build,
            watch: Watch::default(),
        }
    }

    /// The key of each unit. `scratch` is a folder under one of the roots.
    pub(crate) fn keys<'u>(
        &self,
        units: impl IntoIterator<Item = &'u Unit>,
        env: &Environment,
        scratch: &Path,
        cancel: &CancelToken,
    ) -> Vec<Result<CommandKey, Uncacheable>> {
        let mut inspector = Inspector::new(&self.roots, cancel, scratch);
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
        self.watch.add(inspector.programs.keys().chain(&inspector.absent_dirs));
        keys
    }

    pub(crate) fn finder(&self) -> Finder<'_> {
        Finder::new(self)
    }

    /// Whether a file in the depfile of `unit` could make its code depend on the other GPU targets. In doubt, one does.
    pub(crate) fn names_target_list(&self, unit: &Unit, key: &CommandKey) -> bool {
        let fingerprint = |inputs: Vec<_>| self.fingerprint(&mut Snapshot::default(), &inputs, unit, key);
        self.inputs(unit).and_then(fingerprint).map_or(true, |fingerprint| fingerprint.names_target_list)
    }

    /// A hash of what the finished compile of `unit` read, as this machine sees those files.
    pub(crate) fn inputs_hash(&self, unit: &Unit, key: &CommandKey) -> Result<String, Uncacheable> {
        let files = self.locate(&self.inputs(unit)?);
        Ok(Snapshot::default().fingerprint(&files, &key.identity, &unit.dir)?.hash)
    }

    /// Stores the object of a compile that began at `started`.
    pub(crate) fn add(
        &self,
        unit: &Unit,
        key: &CommandKey,
        started: ChangeTime,
    ) -> Result<ObjectAddress, Uncacheable> {
        let (inputs, mut snapshot) = (self.inputs(unit)?, Snapshot::default());
        let fingerprint = self.fingerprint(&mut snapshot, &inputs, unit, key)?;
        self.watch.add(snapshot.paths());
        if let Some((_, file)) = fingerprint.newest.as_ref().filter(|(changed, _)| *changed > started) {
            return Err(Uncacheable(format!("{} changed while it was being compiled", file.display())));
        }
        let object = std::fs::read(&unit.output).cannot("read", &unit.output)?;
        self.keep(unit, key, &inputs, &fingerprint, &object)?;
        let address = self.address(unit, key, inputs, &fingerprint);
        fingerprint.volatile.map_or(Ok(address), |reason| Err(Uncacheable(reason)))
    }

    fn keep(
        &self,
        unit: &Unit,
        key: &CommandKey,
        inputs: &[String],
        fingerprint: &Fingerprint,
        object: &[u8],
    ) -> Result<(), Uncacheable> {
        self.entries.add_object(&key.hash, inputs, &fingerprint.hash, object)?;
        self.remember(unit, key, inputs, fingerprint)
    }

    fn address(
        &self,
        unit: &Unit,
        key: &CommandKey,
        inputs: Vec<String>,
        fingerprint: &Fingerprint,
    ) -> ObjectAddress {
        let (command, fingerprint) = (key.hash.clone(), fingerprint.hash.clone());
        ObjectAddress { command, inputs, fingerprint, file: self.file_key(unit) }
    }

    fn locate(&self, inputs: &[String]) -> Vec<PathBuf> {
        inputs.iter().map(|input| self.roots.locate(input)).collect()
    }

    /// What this command took when it last ran.
    pub(crate) fn cost(&self, key: &CommandKey) -> Option<Cost> {
        self.entries.cost(&key.hash)
    }

    pub(crate) fn set_cost(&self, key: &CommandKey, cost: Cost) -> Result<(), Uncacheable> {
        Ok(self.entries.set_cost(&key.hash, cost)?)
    }

    pub(crate) fn roots(&self) -> &Roots {
        &self.roots
    }

    fn inputs(&self, unit: &Unit) -> Result<Vec<String>, Uncacheable> {
        let rule = std::fs::read_to_string(unit.depfile()).cannot("read", &unit.depfile())?;
        let files = depfile::prerequisites(&rule).filter(|files| !files.is_empty());
        let files =
            files.ok_or_else(|| Uncacheable("the compiler did not list the files that it read".into()))?;
        let is_precompiled = |file: &PathBuf| {
            unit.precompiled.as_ref().is_some_and(|precompiled| file.parent() == precompiled.header.parent())
        };
        let files = files.iter().map(|file| unit.dir.join(file)).filter(|file| !is_precompiled(file));
        Ok(files.map(|file| self.roots.portable(&file)).collect())
    }

    fn fingerprint(
        &self,
        snapshot: &mut Snapshot,
        inputs: &[String],
        unit: &Unit,
        key: &CommandKey,
    ) -> Result<Fingerprint, Uncacheable> {
        let mut fingerprint = snapshot.fingerprint(&self.locate(inputs), &key.identity, &unit.dir)?;
        let mut hasher = KeyHasher::default();
        hasher.field(inputs.join("\n")).field(&fingerprint.hash);
        if fingerprint.volatile.is_some() {
            hasher.field(&self.build);
            self.watch.doubt();
        }
        fingerprint.hash = hasher.finish();
        Ok(fingerprint)
    }
}
