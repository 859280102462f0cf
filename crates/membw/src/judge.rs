//! Reasons to doubt a figure, and the health checks. Pure.

use std::collections::BTreeSet;

use gpurig_host::{ByteSize, Finding};

use crate::baseline::Reference;
use crate::device::Disturbance;
use crate::{Backend, DeviceReport, Devices, Figure, Kernel, Report, Request, codes};

/// STREAM's rule. Caches keep part of a buffer that is somewhat larger than they are.
const CACHE_MULTIPLE: u64 = 4;
/// A health check settles for less, so that the default buffer does for a cache of 256 MiB.
const CACHE_MULTIPLE_TO_JUDGE: u64 = 2;
/// For a device that does not say.
const ASSUMED_CACHE: ByteSize = ByteSize::mib(64);
const NOISY_PERCENT: f64 = 3.0;
/// How far a GPU may be under the best of its model, unless the tolerance is wider.
const SIBLINGS_PERCENT: f64 = 10.0;

pub(crate) fn device(
    device: &DeviceReport,
    disturbances: &BTreeSet<Disturbance>,
    request: &Request,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings
        .extend(cache(device, CACHE_MULTIPLE).into_iter().chain(above_pin_rate(device)).chain(noise(device)));
    findings.extend(device.info.is_partition.then(|| {
        let message = "it is a partition, which has no pin rate of its own";
        Finding::note(codes::PARTITION, message, "for a health check, use --baseline")
    }));
    findings.extend(disturbances.iter().map(disturbance));
    findings.extend(request.min_percent.and_then(|least| below_min_percent(device, least)));
    if let Some(reference) =
        request.baseline.as_ref().and_then(|baseline| baseline.reference(device.info.index))
    {
        findings.extend(against_baseline(device, reference, request.tolerance_percent));
        findings.extend(link_against_baseline(device, reference, request.tolerance_percent));
    }
    for finding in &mut findings {
        finding.message = format!("device {}: {}", device.info.index, finding.message);
    }
    findings
}

pub(crate) fn whole_run(report: &Report, request: &Request) -> Vec<Finding> {
    let mut findings = Vec::new();
    let tolerance = request.tolerance_percent.max(SIBLINGS_PERCENT);
    findings
        .extend(report.devices.iter().filter_map(|own| against_siblings(own, &report.devices, tolerance)));
    let uses = |backend| report.devices.iter().any(|device| device.info.backend == backend);
    if request.min_buffer > request.max_buffer {
        let message = format!(
            "the minimum buffer of {} overrides the maximum of {}",
            request.min_buffer, request.max_buffer
        );
        findings.push(Finding::warning(
            codes::MINIMUM_ABOVE_MAXIMUM,
            message,
            "give both --min-mib and --max-mib",
        ));
    }
    if uses(Backend::Cuda) && !report.hip_visible_devices.is_empty() {
        let message = "HIP_VISIBLE_DEVICES does not choose among NVIDIA GPUs";
        findings.push(Finding::warning(
            codes::HIP_FILTER_IGNORED,
            message,
            "use --device or CUDA_VISIBLE_DEVICES",
        ));
    }
    if uses(Backend::Cpu) && request.transfers {
        findings.push(Finding::note(
            codes::NO_TRANSFERS,
            "the CPU has no link to measure",
            "leave out --transfers",
        ));
    }
    if let (Some(baseline), Devices::All) = (&request.baseline, request.devices)
        && report.devices.len() < baseline.devices.len()
    {
        let message = format!(
            "the baseline has {} devices, and {} worked",
            baseline.devices.len(),
            report.devices.len()
        );
        findings.push(Finding::error(codes::DEVICE_MISSING, message, "look for a GPU that has left the bus"));
    }
    findings
}

/// The kernels for which `describe` has something to say.
fn list(device: &DeviceReport, describe: impl Fn(Kernel, &Figure) -> Option<String>) -> Option<String> {
    let parts = device
        .results
        .iter()
        .filter_map(|(&kernel, figure)| Some(format!("{kernel} {}", describe(kernel, figure)?)));
    parts.reduce(|all, part| format!("{all}, {part}"))
}

fn cache(device: &DeviceReport, multiple: u64) -> Option<Finding> {
    let (buffer, cache) = (ByteSize(device.buffer_bytes), device.info.cache_bytes.unwrap_or(ASSUMED_CACHE));
    let message = match device.info.cache_bytes {
        None => format!("a buffer of {buffer} may fit in the cache, whose size is unknown"),
        Some(_) if buffer <= cache => {
            format!(
                "a buffer of {buffer} fits in the {cache} cache, so these figures are of cache, not memory"
            )
        }
        Some(_) => format!(
            "a buffer of {buffer} is under {multiple} times the {cache} cache, which may raise these figures"
        ),
    };
    let fix = format!("give --max-mib {} or more", (cache.0 * CACHE_MULTIPLE).div_ceil(1 << 20));
    (buffer.0 < cache.0 * multiple).then(|| Finding::warning(codes::CACHE, message, fix))
}

fn above_pin_rate(device: &DeviceReport) -> Option<Finding> {
    let kernels = list(device, |_, figure| {
        Some(format!("at {:.0}%", figure.percent_of_pin_rate.filter(|&share| share > 100.0)?))
    })?;
    let message = format!("memory cannot exceed its pin rate, and yet there is {kernels}");
    Some(Finding::warning(
        codes::ABOVE_PIN_RATE,
        message,
        "use a larger buffer, or correct the rate with --pin-rate",
    ))
}

fn noise(device: &DeviceReport) -> Option<Finding> {
    let kernels = list(device, |_, figure| {
        Some(format!("by {:.1}%", figure.spread_percent.filter(|&spread| spread > NOISY_PERCENT)?))
    })?;
    Some(Finding::warning(
        codes::NOISE,
        format!("the batches vary: {kernels}"),
        "stop other work, or raise --iters",
    ))
}

fn disturbance(disturbance: &Disturbance) -> Finding {
    match disturbance {
        Disturbance::Throttled(cause) => Finding::warning(
            codes::THROTTLED,
            format!("it was held back by {cause}"),
            "check its cooling, power and clocks",
        ),
        Disturbance::OtherProcesses(count) => {
            let who = if *count == 1 {
                "another process is".into()
            } else {
                format!("{count} other processes are")
            };
            Finding::warning(codes::SHARED_GPU, format!("{who} using it"), "measure it when it is idle")
        }
    }
}

/// A check that cannot be made fails, so that a sick node never passes by accident.
fn cannot_judge(check: &str, why: &str, fix: &str) -> Finding {
    Finding::error(codes::CANNOT_JUDGE, format!("{check} cannot be judged, since {why}"), fix)
}

fn below_min_percent(device: &DeviceReport, least: f64) -> Option<Finding> {
    if device.info.pin_rate_tbps.is_none() {
        return Some(cannot_judge(
            "--min-percent",
            "its pin rate is unknown",
            "give --pin-rate, or use --baseline",
        ));
    }
    let share = |_, figure: &Figure| {
        Some(format!("at {:.1}%", figure.percent_of_pin_rate.filter(|&share| share < least)?))
    };
    if let Some(kernels) = list(device, share) {
        let message = format!("under {least}% of the pin rate: {kernels}");
        return Some(Finding::error(
            codes::BELOW_MIN_PERCENT,
            message,
            "check its clocks, cooling and other users",
        ));
    }
    let doubt = cache(device, CACHE_MULTIPLE_TO_JUDGE).or_else(|| above_pin_rate(device))?;
    Some(cannot_judge("--min-percent", "the figures may not be those of memory", &doubt.fix))
}

fn against_baseline(device: &DeviceReport, reference: &Reference, tolerance: f64) -> Option<Finding> {
    if device.info.name != reference.name {
        let why = format!("it is of {}, and this is {}", reference.name, device.info.name);
        return Some(cannot_judge("--baseline", &why, "use a baseline of the same model"));
    }
    let loss = |kernel, figure: &Figure| {
        let lost = 100.0 * (1.0 - figure.tbps / reference.tbps.get(&kernel)?);
        (lost > tolerance).then(|| format!("by {lost:.1}%"))
    };
    if let Some(kernels) = list(device, loss) {
        let message = format!("more than {tolerance}% slower than the baseline: {kernels}");
        return Some(Finding::error(
            codes::BELOW_BASELINE,
            message,
            "check its clocks, cooling and other users",
        ));
    }
    let same_size =
        format!("give --min-mib {0} --max-mib {0}, as in the baseline", reference.buffer_bytes >> 20);
    let is_unfair =
        device.buffer_bytes < reference.buffer_bytes && cache(device, CACHE_MULTIPLE_TO_JUDGE).is_some();
    is_unfair.then(|| cannot_judge("--baseline", "the cache helps this smaller buffer more", &same_size))
}

fn link_against_baseline(device: &DeviceReport, reference: &Reference, tolerance: f64) -> Option<Finding> {
    let transfers = device.transfers.as_ref().filter(|_| device.info.name == reference.name)?;
    if reference.link_tbps.is_empty() {
        let message = "its host link was not judged, since the baseline has no figures for it";
        return Some(Finding::warning(codes::LINK_NOT_JUDGED, message, "make the baseline with --transfers"));
    }
    let losses = transfers.tbps().filter_map(|(way, tbps)| {
        let lost = 100.0 * (1.0 - tbps / reference.link_tbps.get(way)?);
        (lost > tolerance).then(|| format!("{way} by {lost:.1}%"))
    });
    let ways = losses.reduce(|all, one| format!("{all}, {one}"))?;
    let message = format!("its host link is more than {tolerance}% slower than the baseline's: {ways}");
    Some(Finding::error(
        codes::BELOW_BASELINE,
        message,
        "check the width and the generation of its PCIe link",
    ))
}

/// Siblings have the same chip and memory, whatever their boards are called, and were measured with buffers of one size.
fn against_siblings(device: &DeviceReport, all: &[DeviceReport], tolerance: f64) -> Option<Finding> {
    let kind = |DeviceReport { info, buffer_bytes, .. }: &DeviceReport| {
        (
            info.arch.clone(),
            info.total_mem_bytes.0 >> 30,
            info.pin_rate_tbps.ok_or(info.name.clone()),
            *buffer_bytes,
        )
    };
    let kernels = list(device, |kernel, figure| {
        let siblings = all.iter().filter(|other| kind(other) == kind(device));
        let figures = siblings.filter_map(|other| Some((other.results.get(&kernel)?.tbps, other.info.index)));
        let (best, index) = figures.max_by(|one, other| one.0.total_cmp(&other.0))?;
        let lost = 100.0 * (1.0 - figure.tbps / best);
        (lost > tolerance).then(|| format!("{lost:.1}% under device {index}"))
    })?;
    let message = format!("device {}: it is slower than others of its model: {kernels}", device.info.index);
    Some(Finding::error(codes::BELOW_SIBLINGS, message, "check its clocks, cooling and other users"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Baseline;

    /// The codes of the findings, with `!` after each error.
    fn codes(request: &Request, edit: impl FnOnce(&mut DeviceReport)) -> String {
        let mut report = Report::sample();
        edit(&mut report.devices[0]);
        let findings =
            [device(&report.devices[0], &BTreeSet::new(), request), whole_run(&report, request)].concat();
        let code = |finding: &Finding| finding.code.clone() + if finding.is_error() { "!" } else { "" };
        findings.iter().map(code).collect::<Vec<_>>().join(" ")
    }

    fn copy(device: &mut DeviceReport) -> &mut Figure {
        device.results.get_mut(&Kernel::Copy).unwrap()
    }

    /// What an H100 gives with 16 MiB buffers.
    fn in_cache(device: &mut DeviceReport) {
        device.buffer_bytes = 16 << 20;
        (copy(device).tbps, copy(device).percent_of_pin_rate) = (3.842, Some(114.6));
    }

    #[test]
    fn a_figure_of_cache_or_of_noise_is_flagged() {
        let plain = Request::default();
        assert_eq!(codes(&plain, |_| ()), "");
        assert_eq!(codes(&plain, in_cache), "cache above-pin-rate");
        assert_eq!(codes(&plain, |device| device.buffer_bytes = 128 << 20), "cache");
        assert_eq!(codes(&plain, |device| copy(device).spread_percent = Some(8.0)), "noise");
    }

    #[test]
    fn min_percent_cannot_pass_by_accident() {
        let request = |least| Request { min_percent: Some(least), ..Request::default() };
        assert_eq!(codes(&request(89.0), |_| ()), "");
        assert_eq!(
            codes(&request(89.0), |device| device.info.cache_bytes = Some(ByteSize::mib(256))),
            "cache"
        );
        assert_eq!(codes(&request(90.0), |_| ()), "below-min-percent!");
        assert_eq!(codes(&request(80.0), in_cache), "cache above-pin-rate cannot-judge!");
        assert_eq!(codes(&request(80.0), |device| device.info.pin_rate_tbps = None), "cannot-judge!");
    }

    #[test]
    fn a_device_is_held_to_the_best_of_its_own_model() {
        let codes_with = |tbps, pin_rate| {
            let mut report = Report::sample();
            report.devices.push(report.devices[0].clone());
            (copy(&mut report.devices[1]).tbps, report.devices[1].info.pin_rate_tbps) =
                (tbps, Some(pin_rate));
            Vec::from_iter(whole_run(&report, &Request::default()).into_iter().map(|finding| finding.code))
        };
        assert_eq!(codes_with(2.6, 3.352), ["below-siblings"]);
        assert!(codes_with(2.8, 3.352).is_empty() && codes_with(0.3, 0.32).is_empty());
    }

    #[test]
    fn a_baseline_fails_a_slow_device_a_lost_one_and_an_unfair_comparison() {
        let mut baseline = Baseline::from(&Report::sample());
        let request = Request { baseline: Some(baseline.clone()), ..Request::default() };
        assert_eq!(codes(&request, |device| copy(device).tbps = 2.86), "");
        assert_eq!(codes(&request, |device| copy(device).tbps = 2.84), "below-baseline!");
        assert_eq!(codes(&request, in_cache), "cache above-pin-rate cannot-judge!");
        assert_eq!(codes(&request, |device| device.info.name = "NVIDIA B200".into()), "cannot-judge!");
        baseline.devices.push(Reference { index: 1, ..baseline.devices[0].clone() });
        let request = Request { baseline: Some(baseline), devices: Devices::All, ..request };
        assert_eq!(codes(&request, |_| ()), "device-missing!");
    }
}
