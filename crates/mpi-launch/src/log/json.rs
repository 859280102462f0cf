//! The file that nccl-tests writes for `-J`. It holds the whole environment, so only the results are taken from it.

use std::io::Read;
use std::path::Path;

use gpurig_host::{ByteSize, IoContext};
use serde::Deserialize;
use serde_json::Value;

use super::table::Parsed;
use super::{Measure, Reader, Row};
use crate::{Error, Result};

const LARGEST_FILE: ByteSize = ByteSize::mib(256);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    config: Value,
    results: Vec<Value>,
    out_of_bounds: Value,
    // Some releases spell it so.
    #[serde(alias = "average_bus_bandwidith")]
    average_bus_bandwidth: Value,
    errors: Vec<Value>,
}

pub(super) fn begins(start: &[u8]) -> bool {
    let rest = start.trim_ascii_start().strip_prefix(b"{");
    rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\"version\""))
}

pub(super) fn read(input: impl Read, reader: &mut Reader) -> Result<()> {
    let mut bytes = Vec::new();
    input.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes).cannot("read", Path::new("the JSON"))?;
    if bytes.len() as u64 > LARGEST_FILE.0 {
        return Err(Error::input(
            format!("the JSON is larger than the limit of {LARGEST_FILE}"),
            "give the test's text output",
        ));
    }
    let document: Document = match serde_json::from_slice(&bytes) {
        Ok(document) => document,
        Err(cause) if cause.is_eof() => return Ok(()),
        // Its message could quote a secret.
        Err(cause) => {
            let message = format!("the JSON is damaged at line {}, column {}", cause.line(), cause.column());
            return Err(Error::input(message, "give the test's text output"));
        }
    };
    let whole = |value: &Value| value.as_u64().and_then(|number| u32::try_from(number).ok());
    reader.announce(
        whole(&document.config["nthreads"]).unwrap_or(1),
        whole(&document.config["ngpus"]).unwrap_or(1),
    );
    for device in document.config["devices"].as_array().into_iter().flatten() {
        if let Some((rank, host)) = whole(&device["rank"]).zip(device["hostname"].as_str()) {
            reader.log.ranks.add(rank, host, Some(format!("{} {}", device["device"], device["device_hex"])));
        }
    }
    document.results.iter().filter_map(row).for_each(|row| reader.row(row));
    if document.out_of_bounds["count"].as_f64().is_some_and(|count| count != 0.0) {
        reader.log.wrong.get_or_insert_default();
    }
    let average = &document.average_bus_bandwidth;
    if let Some(bandwidth) = average["bandwidth"].as_f64().or(average["bandwidith"].as_f64()) {
        reader.end(bandwidth, average["okay"] == false || average["okay"] == "false");
    }
    if let Some(error) = document.errors.iter().filter_map(Value::as_str).find(|error| !error.is_empty()) {
        reader.fail(None, error);
    }
    Ok(())
}

fn row(row: &Value) -> Option<Parsed> {
    let measure = |measure: &Value| {
        let figure = |name| measure[name].as_f64().unwrap_or_default();
        let time_us = measure["time"].as_f64().or(measure["cpu_time"].as_f64())?;
        Some(Measure {
            time_us,
            algbw: figure("alg_bw"),
            busbw: figure("bus_bw"),
            wrong: measure["nwrong"].as_f64().map(|wrong| wrong as u64),
        })
    };
    let text = |name| row[name].as_str().filter(|text| !["", "none"].contains(text)).map(String::from);
    let (out_of_place, in_place) = (measure(&row["out_of_place"])?, measure(&row["in_place"]));
    let wrong = out_of_place.wrong.max(in_place.and_then(|measure| measure.wrong));
    let row = Row {
        collective: None,
        size: row["size"].as_u64()?,
        count: row["count"].as_u64()?,
        data_type: text("type"),
        redop: text("redop"),
        out_of_place,
        in_place,
    };
    Some(Parsed { row, is_wrong: wrong > Some(0), is_checked: wrong.is_some() })
}
