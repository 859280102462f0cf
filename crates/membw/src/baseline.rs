//! Reading the figures of an earlier report, in its text or its JSON form.

use std::collections::BTreeMap;
use std::path::Path;

use gpurig_host::{ByteSize, Error, Result, SCHEMA_VERSION};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::TOP_KEY;
use crate::{Kernel, Report, Transfers, codes};

const LARGEST_FILE: ByteSize = ByteSize::mib(4);

/// The figures that a later run is held to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub(crate) devices: Vec<Reference>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) buffer_bytes: u64,
    pub(crate) tbps: BTreeMap<Kernel, f64>,
    /// Under each of the names in [`Transfers::WAYS`], if the link was measured.
    #[serde(default)]
    pub(crate) link_tbps: BTreeMap<String, f64>,
}

impl Baseline {
    /// Reads a text or JSON report of at most 4 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let fix = "name a report that membw wrote, with --output or --json";
        let text = gpurig_host::text::read(path, LARGEST_FILE)
            .map_err(|error| Error::input(error.to_string(), fix))?;
        Self::parse(&text).map_err(|cause| Error::input(format!("{}: {cause}", path.display()), fix))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let devices = if text.trim_start().starts_with('{') { from_json(text)? } else { from_text(text)? };
        if devices.is_empty() {
            return Err("it holds no measurement".into());
        }
        if let Some(device) = devices.iter().find(|device| device.buffer_bytes == 0) {
            return Err(format!("it has no whole buffer_bytes for device {}", device.index));
        }
        for (device, kernel) in
            devices.iter().flat_map(|device| Kernel::ALL.iter().map(move |kernel| (device, kernel)))
        {
            if !device.tbps.get(kernel).is_some_and(|tbps| tbps.is_finite() && *tbps > 0.0) {
                return Err(format!("it has no positive tbps for {kernel} on device {}", device.index));
            }
        }
        let mut links =
            devices.iter().flat_map(|device| device.link_tbps.iter().map(|way| (device.index, way)));
        if let Some((index, (way, _))) = links.find(|(_, (_, tbps))| !(tbps.is_finite() && **tbps >= 0.0)) {
            return Err(format!("it has no usable figure for {way} on device {index}"));
        }
        Ok(Self { devices })
    }

    /// The device with that number, or else the first, so that one good card can stand for a whole node.
    pub(crate) fn reference(&self, index: u32) -> Option<&Reference> {
        self.devices.iter().find(|device| device.index == index).or(self.devices.first())
    }
}

impl From<&Report> for Baseline {
    fn from(report: &Report) -> Self {
        let devices = report.devices.iter().map(|device| Reference {
            index: device.info.index,
            name: device.info.name.clone(),
            buffer_bytes: device.buffer_bytes,
            tbps: device.results.iter().map(|(&kernel, figure)| (kernel, figure.tbps)).collect(),
            link_tbps: device
                .transfers
                .iter()
                .flat_map(Transfers::tbps)
                .map(|(way, tbps)| (way.into(), tbps))
                .collect(),
        });
        Self { devices: devices.collect() }
    }
}

fn check_finding(code: &str) -> Result<(), String> {
    if [
        codes::DEVICE_FAILED,
        codes::DEVICE_MISSING,
        codes::BELOW_MIN_PERCENT,
        codes::BELOW_BASELINE,
        codes::BELOW_SIBLINGS,
    ]
    .contains(&code)
    {
        return Err(format!("it is of a run that failed with {code}"));
    }
    Ok(())
}

fn check_version(version: u64) -> Result<(), String> {
    if version > SCHEMA_VERSION.into() {
        return Err(format!("it is of version {version}, from a newer membw than this"));
    }
    Ok(())
}

/// Only what is needed is read, so that a report of any release will do.
fn from_json(text: &str) -> Result<Vec<Reference>, String> {
    let document: Value = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
    check_version(document["schema_version"].as_u64().unwrap_or(1))?;
    let findings = document["findings"].as_array().into_iter().flatten();
    findings.filter_map(|finding| finding["code"].as_str()).try_for_each(check_finding)?;
    let reference = |device: &Value| Reference {
        index: device["index"].as_u64().and_then(|index| index.try_into().ok()).unwrap_or(0),
        name: device["name"].as_str().unwrap_or_default().into(),
        buffer_bytes: device["buffer_bytes"].as_u64().unwrap_or(0),
        tbps: Kernel::ALL
            .iter()
            .filter_map(|&kernel| Some((kernel, device["results"][kernel.name()]["tbps"].as_f64()?)))
            .collect(),
        link_tbps: Transfers::WAYS
            .iter()
            .filter_map(|&way| Some((way.into(), device["transfers"][way]["tbps"].as_f64()?)))
            .collect(),
    };
    Ok(document["devices"].as_array().into_iter().flatten().map(reference).collect())
}

/// By lines and not as YAML, because the scripts that wrote older reports quoted nothing.
fn from_text(text: &str) -> Result<Vec<Reference>, String> {
    let (mut devices, mut kernel, mut has_begun) = (Vec::<Reference>::new(), None, false);
    for (number, line) in (1..).zip(text.split_inclusive('\n').flat_map(|line| line.trim_end().split('\r'))) {
        let Some((key, value)) = line.split_once(':') else { continue };
        let (key, value) = (key.trim(), value.trim());
        let unreadable = || format!("line {number}: {key} is `{value}`, which is not a number");
        let bare = value.split(" #").next().unwrap_or(value).trim().trim_matches(['"', '\'']);
        match (key, devices.last_mut()) {
            (TOP_KEY, _) if has_begun => return Err(format!("line {number}: a second report begins")),
            (TOP_KEY, _) => has_begun = true,
            _ if !has_begun => {}
            ("report_version", _) => check_version(bare.parse().map_err(|_| unreadable())?)?,
            ("device_index", _) => {
                devices.push(Reference {
                    index: bare.parse().map_err(|_| unreadable())?,
                    ..Reference::default()
                });
            }
            ("device_name", Some(device)) => {
                device.name = serde_json::from_str(value).unwrap_or(value.into())
            }
            ("buffer_bytes", Some(device)) => device.buffer_bytes = bare.parse().map_err(|_| unreadable())?,
            ("tbps", Some(device)) => {
                let tbps = bare.parse().map_err(|_| unreadable())?;
                device.tbps.extend(kernel.take().map(|kernel| (kernel, tbps)));
            }
            (_, Some(device)) if Transfers::WAYS.contains(&key) => {
                device.link_tbps.insert(key.into(), bare.parse::<f64>().map_err(|_| unreadable())? / 1e3);
            }
            _ if bare.is_empty() || bare.starts_with('#') => kernel = Kernel::named(key),
            _ => check_finding(key.trim_start_matches("- "))?,
        }
    }
    if has_begun { Ok(devices) } else { Err(format!("it is no bandwidth report: it has no {TOP_KEY}")) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_report_with_only_the_old_keys_reads_however_it_was_saved() {
        let report = Report::sample();
        let new_keys = ["tbps_", "percent", "report_version", "backend", "pin_rate"];
        let text = report.to_string();
        let old: Vec<_> =
            text.lines().filter(|line| !new_keys.iter().any(|key| line.contains(key))).collect();
        let dir = tempfile::tempdir().unwrap();
        for saved in
            [old.join("\n"), old.join("\r"), format!("\u{feff}login: banner\r\n{}", old.join(" \r\n\r\n"))]
        {
            gpurig_host::fs::write(&dir.path().join("report"), saved).unwrap();
            assert_eq!(Baseline::read(dir.path().join("report")).unwrap(), Baseline::from(&report));
        }
    }

    #[test]
    fn a_report_that_would_pass_anything_is_refused() {
        let text = Report::sample().to_string();
        let cases = [
            (String::new(), "no bandwidth report"),
            (text.replace("tbps: 3.0", "tbps: -3.0"), "no positive tbps for write_fill"),
            (text.replace("tbps: 3.000000", "tbps: NaN"), "no positive tbps"),
            (text.replace("tbps: 3.0", "tbps: 3,0"), "line 20: tbps is `3,000000`"),
            (text[..text.find("read_reduce").unwrap()].into(), "no positive tbps for read_reduce"),
            (text.replace("report_version: 1", "report_version: 2"), "newer membw"),
            (format!("{text}  findings:\n    - device-failed: device 1"), "failed with device-failed"),
            (text.replace("buffer_bytes", "bytes"), "no whole buffer_bytes"),
            (text.repeat(2), "a second report"),
            (r#"{"schema_version": 1, "error": {}}"#.into(), "holds no measurement"),
            ("{\"a\":".repeat(10_000), "recursion limit"),
        ];
        for (text, cause) in cases {
            assert!(Baseline::parse(&text).unwrap_err().contains(cause), "{cause}");
        }
    }

    proptest! {
        #![proptest_config(gpurig_fuzz::with_seed(7))]

        #[test]
        fn both_forms_read_back_whatever_the_names(names in prop::collection::vec("(?s).{0,12}|tbps: 1", 1..4)) {
            let mut report = Report::sample();
            let device = report.devices.remove(0);
            for (index, name) in (0..).zip(names) {
                let mut device = device.clone();
                (device.info.index, device.info.name, report.cwd) = (index, name.clone(), name);
                report.devices.push(device);
            }
            for text in [report.to_string(), serde_json::to_string(&report).unwrap()] {
                prop_assert_eq!(Baseline::parse(&text), Ok(Baseline::from(&report)));
            }
        }

        #[test]
        fn a_damaged_report_gives_four_positive_figures_or_an_error(at in 0usize..1200, junk in "[0-9:\n e-]{0,3}") {
            let mut text = Report::sample().to_string();
            text.replace_range(at..at + 2, &junk);
            for device in Baseline::parse(&text).into_iter().flat_map(|baseline| baseline.devices) {
                prop_assert_eq!(device.tbps.values().filter(|&&tbps| tbps > 0.0).count(), 4);
            }
        }
    }

    #[test]
    fn fuzz_baselines() {
        gpurig_fuzz::text(
            &[Report::sample().to_string(), serde_json::to_string(&Report::sample()).unwrap()],
            |text| Baseline::parse(text).is_ok(),
        );
    }
}
