//! What a shared cache holds. Every name can be worked out, so no store is ever listed.
//!
//! ```text
//! gpurig-v1/store                             shows that the location is a cache, and can be read
//! gpurig-v1/<command key>.index               an `Index`
//! gpurig-v1/<command key>.<fingerprint>.o     an object
//! gpurig-v1/<source file's key>.history       a `History`
//! ```
//!
//! An entry is the BLAKE3 of its name and contents, and then the contents in gzip. So one that is cut short, changed or
//! under another's name reads as absent. An index only says where to look: a hit rests on the object's name alone.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use gpurig_host::ByteSize;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::unit::Cost;
use crate::cache::explain::{Ingredients, Record};
use crate::cache::key::KeyHasher;

pub(super) const FOLDER: &str = "gpurig-v1";
pub(super) const MARKER: &str = "gpurig-v1/store";
pub(super) const LARGEST_ENTRY: ByteSize = ByteSize::mib(2048);
/// How many lists an index keeps, and how many commands a history.
const REMEMBERED: usize = 16;

/// What is known of one command.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Index {
    /// The files that each compile read, the latest first.
    pub(super) input_lists: Vec<Vec<String>>,
    pub(super) record: Option<Record>,
    pub(super) cost: Option<Cost>,
}

/// The commands that compiled one file, each with its key, the latest first. It only serves to explain a miss.
pub(super) type History = Vec<(String, Ingredients)>;

pub(super) fn index(command: &str) -> String {
    format!("{FOLDER}/{command}.index")
}

pub(super) fn object(command: &str, fingerprint: &str) -> String {
    format!("{FOLDER}/{command}.{fingerprint}.o")
}

pub(super) fn history(file: &str) -> String {
    format!("{FOLDER}/{file}.history")
}

/// Puts `item` first unless it is there, and forgets the oldest.
pub(super) fn remember<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.insert(0, item);
        items.truncate(REMEMBERED);
    }
}

pub(super) fn pack(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(seal(name, contents).into_bytes(), Compression::default());
    packer.write_all(contents).and_then(|()| packer.finish()).unwrap_or_default()
}

pub(super) fn unpack(name: &str, entry: &[u8]) -> Option<Vec<u8>> {
    let (stated, packed) = entry.split_at_checked(2 * blake3::OUT_LEN)?;
    let mut contents = Vec::new();
    GzDecoder::new(packed).take(LARGEST_ENTRY.0).read_to_end(&mut contents).ok()?;
    (seal(name, &contents).as_bytes() == stated).then_some(contents)
}

/// What cannot be read is as good as empty.
pub(super) fn parse<T: DeserializeOwned + Default>(contents: Option<Vec<u8>>) -> T {
    contents.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

fn seal(name: &str, contents: &[u8]) -> String {
    KeyHasher::default().field(name).field(contents).finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_is_cut_changed_or_renamed_is_absent() {
        let entry = pack("a", b"object");
        assert_eq!(unpack("a", &entry).unwrap(), b"object");
        assert_eq!(unpack("b", &entry), None);
        for place in 0..entry.len() {
            assert_eq!(unpack("a", &entry[..place]), None, "{place}");
            let mut changed = entry.clone();
            changed[place] ^= 1;
            assert!(unpack("a", &changed).is_none_or(|contents| contents == b"object"), "{place}");
        }
    }

    #[test]
    fn fuzz_shared_entries() {
        gpurig_fuzz::bytes(&[pack("a", b"object")], |entry| {
            unpack("a", entry).inspect(|contents| assert_eq!(contents, b"object")).is_some()
        });
    }

    #[test]
    fn fuzz_shared_indexes() {
        let index = r#"{"input_lists": [["<source>/a.cu"]], "cost": {"seconds": 1.5, "memory": 9}}"#;
        gpurig_fuzz::text(&[index], |json| parse::<Index>(Some(json.into())).cost.is_some());
    }
}
