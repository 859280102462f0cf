//! Reading an earlier report. Only what is needed is read, so that a report of any release will do.

use std::collections::HashMap;
use std::path::Path;

use gpurig_host::{ByteSize, SCHEMA_VERSION, text};
use serde::Deserialize;

use crate::judge::inventory::best_equipped;
use crate::{Error, Expectation, Result};

const LARGEST_FILE: ByteSize = ByteSize::mib(256);

/// The hardware and the figures that a later run is held to.
#[derive(Debug, Clone)]
pub struct Baseline {
    pub(crate) hardware: Expectation,
    pub(crate) is_quick: bool,
    /// The median under each check's name and setting.
    pub(crate) figures: HashMap<(String, String), f64>,
}

#[derive(Deserialize)]
struct Version {
    schema_version: u32,
}

#[derive(Deserialize)]
struct Saved {
    verdict: String,
    #[serde(default)]
    is_quick: bool,
    checks: Vec<SavedCheck>,
    nodes: Vec<SavedNode>,
}

#[derive(Deserialize)]
struct SavedCheck {
    name: String,
    figure: Option<SavedFigure>,
}

#[derive(Deserialize)]
struct SavedFigure {
    value: f64,
    setting: String,
}

#[derive(Deserialize)]
struct SavedNode {
    gpus: Vec<SavedGpu>,
    ports: Vec<SavedPort>,
}

#[derive(Deserialize)]
struct SavedGpu {
    name: String,
}

#[derive(Deserialize)]
struct SavedPort {
    state: String,
    rate_gbps: f64,
}

impl Baseline {
    /// Reads what `gpurig accept --json` printed for a run that passed, of at most 256 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, fix) = (path.as_ref(), "save a run that passes with `gpurig accept --json > FILE`");
        let text = text::read(path, LARGEST_FILE).map_err(|error| Error::input(error.to_string(), fix))?;
        Self::parse(&text).map_err(|cause| Error::input(format!("{}: {cause}", path.display()), fix))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let unreadable = |cause| format!("it is no report of gpurig accept: {cause}");
        let Version { schema_version } = serde_json::from_str(text).map_err(unreadable)?;
        if schema_version > SCHEMA_VERSION {
            return Err(format!("it is of version {schema_version}, from a newer gpurig than this"));
        }
        let saved: Saved = serde_json::from_str(text).map_err(unreadable)?;
        if saved.verdict.trim() != "passed" {
            return Err(format!("its verdict is `{}`", saved.verdict.escape_debug()));
        }
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        for (name, figure) in saved.checks.into_iter().filter_map(|check| Some((check.name, check.figure?))) {
            if figure.value <= 0.0 {
                return Err(format!("it has a {} of {}", name.escape_debug(), figure.value));
            }
            all.entry((name, figure.setting)).or_default().push(figure.value);
        }
        let median = |(key, mut values): (_, Vec<f64>)| {
            values.sort_by(f64::total_cmp);
            (key, values[values.len() / 2])
        };
        let hardware = best_equipped(saved.nodes.iter().map(|node| {
            let active = node.ports.iter().filter(|port| port.state == "ACTIVE");
            (node.gpus.iter().map(|gpu| &*gpu.name).collect(), active.map(|port| port.rate_gbps).collect())
        }));
        Ok(Self { hardware, is_quick: saved.is_quick, figures: all.into_iter().map(median).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"{"schema_version": 1, "verdict": "passed",
        "checks": [{"name": "gemm-16", "figure": {"value": 700, "setting": "a"}}, {"name": "ecc", "figure": null}],
        "nodes": [{"gpus": [{"name": "H100"}], "ports": [{"state": "ACTIVE", "rate_gbps": 400}]}]}"#;

    #[test]
    fn only_a_run_that_passed_is_a_baseline() {
        let baseline = Baseline::parse(SAMPLE).unwrap();
        assert_eq!(
            (baseline.figures[&("gemm-16".into(), "a".into())], baseline.hardware.ports),
            (700.0, Some(1))
        );
        for (from, to, cause) in [
            ("passed", "incomplete", "its verdict is `incomplete`"),
            (": 1,", ": 2,", "from a newer gpurig"),
            ("700", "0", "a gemm-16 of 0"),
            ("checks", "devices", "missing field `checks`"),
        ] {
            assert!(Baseline::parse(&SAMPLE.replace(from, to)).unwrap_err().contains(cause), "{to}");
        }
    }

    #[test]
    fn fuzz_baseline() {
        gpurig_fuzz::text(&[SAMPLE], |text| Baseline::parse(text).is_ok());
    }
}
