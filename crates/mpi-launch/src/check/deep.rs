//! Comparing what toolchain-probe and membw report on each host.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use gpurig_host::Context;
use gpurig_slurm::fold_hosts;
use serde_json::Value;
use toolchain_probe::Facts;

use super::{Comparison, tally};
use crate::remote::{Remote, last_words};
use crate::setup::Setup;
use crate::survey::Look;
use crate::{DeepTools, Error, ErrorKind, Finding, Result, error};

const DEADLINE: Duration = Duration::from_secs(600);
/// The arguments are variables, the tool and its flags. A failed check has a document too.
const SCRIPT: &str = r#"{ env "$@" --json 2>&3 | sed 's/^/@json /'; } 3>&1"#;

/// The GB/s of each kernel on a host's slowest device.
pub(crate) type Bandwidths = BTreeMap<String, f64>;

pub(crate) fn compare(
    tools: &DeepTools,
    setup: &Setup,
    looks: &[Look],
    comparison: &mut Comparison,
    remote: &Remote,
    context: &Context,
) -> Result<(BTreeMap<String, Bandwidths>, Vec<Finding>)> {
    context.step("Running toolchain-probe and membw on every host");
    let forwarded = setup.forwarded();
    let places = ["PATH", "LD_LIBRARY_PATH", "ROCM_PATH", "HIP_VISIBLE_DEVICES"]
        .into_iter()
        .filter(|name| forwarded.iter().any(|own| own == name));
    let variables: Vec<_> =
        places.filter_map(|name| Some(format!("{name}={}", setup.env.get(name)?))).collect();
    let ask = |host: &str, tool: &Path, flags: &[&str]| -> Result<Value> {
        // Through a shell, since `env` takes a path with an equals sign for a variable.
        let command = ["/bin/sh", "-c", r#"exec "$0" "$@""#, &tool.to_string_lossy()].map(String::from);
        let args: Vec<_> =
            variables.iter().cloned().chain(command).chain(flags.iter().map(|&flag| flag.into())).collect();
        let answer = remote.run(host, SCRIPT, &args, DEADLINE, context.cancel)?;
        let document: Value = serde_json::from_str(&answer.all("json").collect::<String>())
            .map_err(|_| Error::new(ErrorKind::Program, &answer.0))?;
        match document["error"]["message"].as_str() {
            Some(message) => Err(Error::new(ErrorKind::Program, message)),
            None => Ok(document),
        }
    };
    let answers = remote.each(looks, |look| {
        let read = |json| {
            serde_json::from_value(json).map_err(|cause| Error::new(ErrorKind::Program, cause.to_string()))
        };
        let facts: Result<Facts> = ask(&look.host, &tools.toolchain_probe, &[]).and_then(read);
        let has_gpu = look.gpus > 0 || facts.as_ref().is_ok_and(|facts| !facts.gpus(None).is_empty());
        (facts, ask(&look.host, &tools.membw, &[if has_gpu { "--all-devices" } else { "--backend=cpu" }]))
    });
    context.cancel.check()?;

    let (mut failures, mut measured, mut items) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (Look { host, .. }, (facts, membw)) in looks.iter().zip(answers) {
        match facts.as_ref().map(toolchain) {
            Ok(values) => {
                items = values.iter().map(|(item, _)| *item).collect();
                values
                    .into_iter()
                    .for_each(|(item, value)| comparison.note(item, host, value.unwrap_or("none".into())));
            }
            Err(cause) => failures.push((("toolchain-probe", last_words(cause, host)), host)),
        }
        match membw {
            Ok(report) => {
                let errors = report["findings"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|finding| finding["severity"] == "error");
                failures.extend(errors.map(|finding| {
                    (("membw", finding["message"].as_str().unwrap_or_default().into()), host)
                }));
                measured.insert(host.clone(), slowest(&report));
            }
            Err(cause) => failures.push((("membw", last_words(&cause, host)), host)),
        }
    }
    let failed = |((tool, cause), hosts)| {
        error(
            "deep-check-failed",
            format!("{tool} failed on {}: {cause}", fold_hosts::<Vec<_>>(hosts)),
            format!("run {tool} there"),
        )
    };
    let differences = items.iter().filter_map(|item| comparison.difference(item, ""));
    let differing = differences
        .map(|message| error("toolchain-differs", message, "compare `toolchain-probe` on those hosts"));
    let findings = tally(failures)
        .into_iter()
        .map(failed)
        .chain(differing)
        .chain(slow(&measured, setup.request.tolerance()))
        .collect();
    Ok((measured, findings))
}

fn toolchain(facts: &Facts) -> Vec<(&'static str, Option<String>)> {
    let models = tally(facts.gpus(None).into_iter().map(|gpu| (gpu.name, ())));
    let gpus: Vec<_> = models.iter().map(|(name, each)| format!("{} x {name}", each.len())).collect();
    vec![
        ("the GPU model", Some(gpus.join(", ")).filter(|gpus| !gpus.is_empty())),
        (
            "the driver",
            facts.nvidia_driver.iter().chain(&facts.amd_driver).find_map(|driver| driver.version.clone()),
        ),
        ("CUDA", facts.cuda.chosen.as_ref().map(|cuda| cuda.version.to_string())),
        ("ROCm or DTK", facts.rocm.chosen.as_ref().and_then(|rocm| rocm.version.clone())),
        ("NCCL", facts.nccl.chosen.as_ref().map(|nccl| nccl.version.clone())),
        ("RCCL", facts.rccl.chosen.as_ref().map(|rccl| rccl.version.clone())),
        ("MPI", facts.mpi.chosen.as_ref().and_then(|mpi| mpi.version.clone())),
        ("glibc", facts.runtime.glibc.map(|glibc| glibc.to_string())),
    ]
}

fn slowest(report: &Value) -> Bandwidths {
    let mut slowest = Bandwidths::new();
    let devices = report["devices"].as_array().into_iter().flatten();
    for (kernel, figure) in devices.filter_map(|device| device["results"].as_object()).flatten() {
        let gbps = figure["tbps"].as_f64().unwrap_or_default() * 1e3;
        slowest.entry(kernel.clone()).and_modify(|least| *least = least.min(gbps)).or_insert(gbps);
    }
    slowest
}

fn slow(measured: &BTreeMap<String, Bandwidths>, tolerance: f64) -> Vec<Finding> {
    let mean = |kernels: &Bandwidths| kernels.values().sum::<f64>() / kernels.len().max(1) as f64;
    let mut means: Vec<_> = measured.values().map(mean).collect();
    means.sort_by(f64::total_cmp);
    let median = means.get(means.len() / 2).copied().unwrap_or_default();
    let finding = |(host, kernels)| {
        let message =
            format!("memory on {host} gives {:.0} GB/s, and the hosts' median is {median:.0}", mean(kernels));
        error("slow-memory", message, "run `membw --all-devices` there, with nothing else running")
    };
    measured.iter().filter(|(_, kernels)| mean(kernels) < median * (1.0 - tolerance)).map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_as_slow_as_its_slowest_device() {
        let host = |name: &str, second: f64| {
            let devices = [3.0, second].map(|tbps| serde_json::json!({"results": {"copy": {"tbps": tbps}}}));
            (name.into(), slowest(&serde_json::json!({"devices": devices})))
        };
        let findings = slow(&[host("a", 2.9), host("b", 1.5), host("c", 3.1)].into(), 0.25);
        let messages: Vec<_> = findings.iter().map(|finding| &finding.message).collect();
        assert_eq!(messages, ["memory on b gives 1500 GB/s, and the hosts' median is 2900"]);
    }
}
