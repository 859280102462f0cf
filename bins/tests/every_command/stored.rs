//! Each file in `format-1` uses every key of its format, and must open in every release. They are never edited.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Desk, STORED};
use crate::run::run;

fn stored(name: &str) -> PathBuf {
    Path::new(STORED).join(name)
}

/// Every quoted word of the file must have arrived in `read`. An unknown key would have been an error.
#[track_caller]
fn assert_whole(name: &str, read: impl std::fmt::Debug) {
    let (text, read) = (std::fs::read_to_string(stored(name)).unwrap(), format!("{read:?}").to_lowercase());
    for word in text.split('"').skip(1).step_by(2) {
        assert!(read.contains(&word.to_lowercase()), "{name}: {word} is not in {read}");
    }
}

#[test]
fn a_manifest_and_a_profile_open_whole() {
    assert_whole("extension.toml", ext_builder::manifest::Manifest::read(stored("extension.toml")).unwrap());
    assert_whole("profile.toml", mpi_launch::Profile::load(stored("profile.toml")).unwrap());
}

#[track_caller]
fn assert_within(old: &Value, new: &Value, place: &str) {
    match old {
        Value::Object(old) => {
            old.iter().for_each(|(key, old)| assert_within(old, &new[key], &format!("{place}.{key}")))
        }
        Value::Array(old) => {
            old.iter().enumerate().for_each(|(index, old)| assert_within(old, &new[index], place))
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

#[test]
fn a_report_of_the_probe_opens_whole() {
    let mut old: Value = serde_json::from_slice(&std::fs::read(stored("facts.json")).unwrap()).unwrap();
    // These two describe the document, and are no facts.
    old.as_object_mut().unwrap().retain(|key, _| !["schema_version", "settings"].contains(&key.as_str()));
    assert_within(&old, &serde_json::json!(toolchain_probe::Facts::read(stored("facts.json")).unwrap()), "");
}

#[test]
fn both_kinds_of_bandwidth_report_serve_as_a_baseline() {
    for name in ["membw.txt", "membw.json"] {
        let baseline = format!("{:?}", membw::Baseline::read(stored(name)).unwrap());
        assert!(
            ["EPYC", "Fill", "Copy", "Add", "Read"].iter().all(|part| baseline.contains(part)),
            "{baseline}"
        );
    }
}

#[test]
fn an_export_arrives_whole() {
    let desk = Desk::new();
    let imported =
        run(&mut desk.command("ext-builder cache import stored/objects.tar.gz --json")).succeeded();
    assert_eq!(imported.json()["objects"], 1);
    assert_eq!(run(&mut desk.command("ext-builder cache info --json")).json()["objects"], 1);
}
