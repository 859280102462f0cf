//! Holds each document to its published schema in docs/schemas. `cargo xtask codegen` records additions.

use std::path::Path;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::*;

fn schema<T: JsonSchema>(name: &'static str, title: &str) -> (&'static str, Value) {
    let mut schema =
        SchemaSettings::default().for_serialize().into_generator().into_root_schema_for::<Document<T>>();
    schema.insert("title".into(), title.into());
    (name, schema.into())
}

/// The place of the first promise in `old` that `new` does not keep.
fn broken(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(key, old)| {
            let new = new.get(key).unwrap_or(&Value::Null);
            let below = match key.as_str() {
                "description" | "title" if old.is_string() => None,
                // A type that gains null breaks its readers too.
                "type" if !old.is_object() => (old != new).then(String::new),
                _ => broken(old, new),
            };
            below.map(|below| format!("/{key}{below}"))
        }),
        (Value::Array(old), Value::Array(new)) => {
            let lost = old.iter().find(|old| new.iter().all(|new| broken(old, new).is_some()));
            lost.map(|lost| format!("/{lost}"))
        }
        _ => (old != new).then(String::new),
    }
}

#[test]
fn an_addition_is_no_break_and_a_loss_is() {
    let old = json!({"required": ["a"], "properties": {"a": {"type": "string", "description": "Old"}}});
    let new = |required: &str, kind| json!({"required": ["b", required], "properties": {"a": {"type": kind}, "b": {}}});
    assert_eq!(broken(&old, &new("a", json!("string"))), None);
    assert_eq!(broken(&old, &new("c", json!("string"))).unwrap(), "/required/\"a\"");
    assert_eq!(broken(&old, &new("a", json!(["string", "null"]))).unwrap(), "/properties/a/type");
}

#[test]
fn each_document_keeps_its_published_schema() {
    let schemas = [
        schema::<Failure>("error", "Any command that could not do its job"),
        schema::<gpurig_installers::init::Report>("gpurig-init", "gpurig init"),
        schema::<gpurig_accept::Report>("gpurig-accept", "gpurig accept"),
        schema::<gpurig_collectives::Report>("gpurig-collectives", "gpurig collectives"),
        schema::<Machine>("toolchain-probe", "toolchain-probe"),
        schema::<toolchain_probe::DoctorReport>("toolchain-probe-doctor", "toolchain-probe doctor"),
        schema::<toolchain_probe::WheelReport>("toolchain-probe-check-wheel", "toolchain-probe check-wheel"),
        schema::<ext_builder::Report>("ext-builder", "ext-builder build and flash-attn"),
        schema::<Builds>("ext-builder-torches", "ext-builder build and flash-attn, with --torch repeated"),
        schema::<ext_builder::LogReport>("ext-builder-explain", "ext-builder explain"),
        schema::<ext_builder::hipify::Report>("ext-builder-hipify", "ext-builder hipify"),
        schema::<ext_builder::cache::Info>("ext-builder-cache-info", "ext-builder cache info"),
        schema::<ext_builder::cache::Pruned>("ext-builder-cache-prune", "ext-builder cache prune"),
        schema::<ext_builder::cache::Transferred>(
            "ext-builder-cache-export",
            "ext-builder cache export, import and push",
        ),
        schema::<env_provision::Report>("env-provision", "env-provision apply, check and fetch"),
        schema::<env_provision::Submitted>("env-provision-submit", "env-provision submit"),
        schema::<Activation>("env-provision-activate", "env-provision activate"),
        schema::<membw::Report>("membw", "membw"),
        schema::<mpi_launch::Report>("mpi-launch", "mpi-launch, and its check"),
        schema::<mpi_launch::Plan>("mpi-launch-dry-run", "mpi-launch --dry-run"),
        schema::<mpi_launch::Diagnosis>("mpi-launch-diagnose", "mpi-launch diagnose"),
        schema::<mpi_launch::Results>("mpi-launch-parse", "mpi-launch parse"),
    ];
    for (name, now) in schemas {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../docs/schemas/{name}.json"));
        let published = std::fs::read(&file).map_or(json!({}), |text| serde_json::from_slice(&text).unwrap());
        assert_eq!(broken(&published, &now), None, "this breaks the readers of {name}.json");
        expect_test::expect_file![file].assert_eq(&format!("{now:#}\n"));
    }
}
