//! One pass of lookups in the local cache.

use std::collections::HashMap;
use std::rc::Rc;

use super::inputs::{Fingerprint, Snapshot};
use super::{Cache, CommandKey, Found, KeyHasher, format_1};
use crate::base::unit::{Unit, text};

/// Looks units up. It reads each header once, so use it for one pass only.
pub(crate) struct Finder<'a> {
    cache: &'a Cache,
    snapshot: Snapshot,
    /// Each takes tens of milliseconds to work out.
    offered: HashMap<String, Rc<Fingerprint>>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(cache: &'a Cache) -> Self {
        Self { cache, snapshot: Snapshot::default(), offered: HashMap::new() }
    }

    fn fingerprint(&mut self, inputs: &[String], unit: &Unit, key: &CommandKey) -> Option<Rc<Fingerprint>> {
        match self.offered.get(&offer_key(inputs, unit, key)) {
            Some(known) => Some(known.clone()),
            None => self.cache.fingerprint(&mut self.snapshot, inputs, unit, key).ok().map(Rc::new),
        }
    }

    /// As [`fingerprint`](Self::fingerprint), for an object that will be sought again once it is fetched.
    pub(super) fn lasting_fingerprint(
        &mut self,
        inputs: &[String],
        unit: &Unit,
        key: &CommandKey,
    ) -> Option<Rc<Fingerprint>> {
        let fingerprint = self.fingerprint(inputs, unit, key)?;
        self.offered.insert(offer_key(inputs, unit, key), fingerprint.clone());
        Some(fingerprint)
    }

    pub(crate) fn find(&mut self, unit: &Unit, key: &CommandKey) -> Option<Found> {
        let cache = self.cache;
        cache.entries.input_lists(&key.hash).find_map(|inputs| {
            let fingerprint = self.fingerprint(&inputs, unit, key)?;
            let object = cache.entries.object(&key.hash, &fingerprint.hash);
            Some(Found {
                object: object.or_else(|| self.migrate(unit, key, &inputs, &fingerprint))?,
                names_target_list: fingerprint.names_target_list,
                address: cache.address(unit, key, inputs, &fingerprint),
            })
        })
    }

    /// The object that 0.1.0 stored for these files, which then gets its new name.
    fn migrate(
        &mut self,
        unit: &Unit,
        key: &CommandKey,
        inputs: &[String],
        new: &Fingerprint,
    ) -> Option<Vec<u8>> {
        let (cache, files) = (self.cache, self.cache.locate(inputs));
        let old =
            format_1::fingerprint(&mut self.snapshot, (inputs, &files), &key.identity, &unit.dir).ok()?;
        let object = cache.entries.object(&key.hash, &old).filter(|_| new.volatile.is_none())?;
        if cache.keep(unit, key, inputs, new, &object).is_ok() {
            cache.entries.remove_object(&key.hash, &old);
        }
        Some(object)
    }
}

fn offer_key(inputs: &[String], unit: &Unit, key: &CommandKey) -> String {
    KeyHasher::default().field(&key.hash).field(text(&unit.dir)).field(inputs.join("\n")).finish()
}

impl Drop for Finder<'_> {
    fn drop(&mut self) {
        self.cache.watch.add(self.snapshot.paths());
    }
}
