//! The tags in a wheel's name and the bounds in its metadata, by which an installer takes or refuses it.

use std::path::Path;

use gpurig_host::fs;

use super::archive::Archive;
use crate::{Error, Facts, Finding, Python, Result, Severity, Version};

pub(super) fn check(wheel: &Path, facts: &Facts) -> Result<Vec<Finding>> {
    let name = fs::name(wheel);
    let parts: Vec<_> = name.strip_suffix(".whl").unwrap_or_default().split('-').collect();
    let ([_, _, pythons, abis, platforms] | [_, _, _, pythons, abis, platforms]) = parts[..] else {
        let message =
            format!("{name} is not named NAME-VERSION-PYTHON-ABI-PLATFORM.whl, so no installer takes it");
        return Err(Error::input(message, "give it back the name that it was built with"));
    };
    let error = |code, message: String| {
        Finding::new(Severity::Error, code, message, "get or build a wheel for this Python and machine")
    };
    let mut findings = Vec::new();
    match &facts.python.chosen {
        Some(python) if !pythons.split('.').any(|tag| abis.split('.').any(|abi| suits(tag, abi, python))) => {
            let message = format!(
                "the wheel is for {pythons}-{abis}, and {} is {}",
                python.executable.display(),
                own_abi(python)
            );
            findings.push(error("wrong-python", message));
        }
        Some(_) => {}
        None => findings.push(Finding::new(
            Severity::Warning,
            "no-python",
            "there is no Python to check against",
            "name one with --python",
        )),
    }
    let (machine, glibc) = (&facts.runtime.machine, facts.runtime.glibc);
    let oldest = platforms.split('.').filter_map(|tag| oldest_glibc(tag, machine, glibc.is_some())).min();
    match (oldest, glibc) {
        (None, _) => findings.push(error(
            "wrong-platform",
            format!("the wheel is for {platforms}, and this is Linux on {machine}"),
        )),
        (Some(Some(needed)), Some(has)) if needed > has => {
            findings.push(error(
                "glibc-too-old",
                format!("the wheel is for glibc {needed} or newer, and the machine has {has}"),
            ));
        }
        _ => {}
    }
    Ok(findings)
}

pub(super) fn check_metadata(archive: &Archive, facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some((bounds, python)) = archive.requires_python.as_ref().zip(facts.python.chosen.as_ref())
        && bounds.split(',').any(|bound| excludes(bound, python.version))
    {
        let message = format!("the wheel requires Python {bounds}, and this is {}", python.version);
        findings.push(Finding::new(
            Severity::Error,
            "wrong-python",
            message,
            "get a release that supports this Python",
        ));
    }
    if let Some((pin, torch)) = archive.torch_pin.as_ref().zip(facts.torch.as_ref())
        && !torch.version.starts_with(pin.trim_end_matches('*'))
    {
        let message = format!("the wheel requires torch {pin}, so pip would replace torch {}", torch.version);
        findings.push(Finding::new(
            Severity::Warning,
            "torch-pinned",
            message,
            "get the release that goes with this torch",
        ));
    }
    findings
}

/// Whether `bound`, such as `>=3.10`, rules out every release of `python`.
fn excludes(bound: &str, python: Version) -> bool {
    let (operator, version) = bound.split_at(bound.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
    Version::leading(version).is_some_and(|limit| match operator.trim() {
        ">=" | ">" | "~=" => python < limit,
        "<" if version.trim() == limit.to_string() => python >= limit,
        "<" | "<=" => python > limit,
        "==" => python != limit,
        _ => false,
    })
}

/// Such as `cp312` or `cp313t`.
fn own_abi(python: &Python) -> String {
    match python.soabi.split('-').collect::<Vec<_>>()[..] {
        ["cpython", version, ..] => format!("cp{version}"),
        [first, second, ..] => format!("{first}_{second}"),
        _ => format!("cp{}{}", python.version.major, python.version.minor),
    }
}

fn suits(tag: &str, abi: &str, python: &Python) -> bool {
    let (own, minor) = (own_abi(python), python.version.minor);
    let minor_after = |prefix| tag.strip_prefix(prefix).and_then(|digits| digits.parse::<u32>().ok());
    match abi {
        "none" => {
            tag == "py3"
                || minor_after("py3").is_some_and(|oldest| oldest <= minor)
                || minor_after("cp3") == Some(minor)
        }
        // Free-threaded builds have no stable ABI.
        "abi3" => {
            own.starts_with("cp")
                && !own.ends_with('t')
                && minor_after("cp3").is_some_and(|oldest| oldest <= minor)
        }
        _ => abi == own,
    }
}

/// `None` if the tag is for another system. Otherwise the glibc that it demands, if any.
fn oldest_glibc(tag: &str, machine: &str, has_glibc: bool) -> Option<Option<Version>> {
    if tag == "any" {
        return Some(None);
    }
    match tag.strip_suffix(machine)?.split('_').collect::<Vec<_>>()[..] {
        ["linux", ""] => Some(None),
        ["musllinux", ..] if !has_glibc => Some(None),
        _ if !has_glibc => None,
        ["manylinux1", ""] => Some(Some(Version::new(2, 5))),
        ["manylinux2010", ""] => Some(Some(Version::new(2, 12))),
        ["manylinux2014", ""] => Some(Some(Version::new(2, 17))),
        ["manylinux", major, minor, ""] => Some(Some(Version::new(major.parse().ok()?, minor.parse().ok()?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn codes(tags: &str, soabi: &str) -> String {
        let python = json!({
            "executable": "/python", "version": "3.13", "prefix": "/", "include": "/", "headers": true,
            "soabi": format!("cpython-{soabi}-x86_64-linux-gnu"), "site": "/", "path": [], "packages": {},
        });
        let parts = json!({"python": {"chosen": python, "losers": []}, "runtime": {"machine": "x86_64", "glibc": "2.28"}});
        let findings =
            check(format!("a-1-{tags}.whl").as_ref(), &crate::facts::sample::facts(parts)).unwrap();
        findings.into_iter().map(|finding| finding.code).collect()
    }

    #[test]
    fn a_bound_excludes_only_whole_releases() {
        let excluded = |bound| excludes(bound, Version::new(3, 11));
        assert!([">=3.13", " < 3.11", "==3.12.*"].into_iter().all(excluded));
        assert!(![">=3.11.4", "<3.11.9", "<4", "!=3.0.*", "", "==3.11.*"].into_iter().any(excluded));
    }

    #[test]
    fn tags_are_taken_as_pip_takes_them() {
        let taken = [
            "py2.py3-none-any",
            "7-cp313-cp313-linux_x86_64",
            "cp39-abi3-manylinux_2_34_x86_64.manylinux2014_x86_64",
            "py39-none-manylinux_2_28_x86_64",
        ];
        assert_eq!(taken.map(|tags| codes(tags, "313")), [""; 4]);
        let other_pythons = [
            "cp312-cp312-linux_x86_64",
            "cp314-abi3-linux_x86_64",
            "cp313-cp313t-linux_x86_64",
            "py2-none-any",
        ];
        assert_eq!(other_pythons.map(|tags| codes(tags, "313")), ["wrong-python"; 4]);
        assert_eq!(codes("cp39-abi3-linux_x86_64", "313t"), "wrong-python");
        let other_systems =
            ["py3-none-linux_aarch64", "py3-none-musllinux_1_2_x86_64", "py3-none-macosx_11_0_x86_64"];
        assert_eq!(other_systems.map(|tags| codes(tags, "313")), ["wrong-platform"; 3]);
        assert_eq!(codes("py3-none-manylinux_2_34_x86_64", "313"), "glibc-too-old");
    }

    #[test]
    fn fuzz_tags() {
        gpurig_fuzz::text(&["cp39-abi3-manylinux_2_17_x86_64 >=3.13"], |text| {
            let (tags, bound) = text.split_once(' ').unwrap_or((text, ""));
            let parts: Vec<_> = tags.split('-').collect();
            let is_taken = matches!(parts[..], [python, abi, platform] if ![python, abi, platform].contains(&"") && !tags.contains('/'))
                && codes(tags, "313").is_empty();
            is_taken & excludes(bound, Version::new(3, 11))
        });
    }
}
