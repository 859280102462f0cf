//! From what stayed unresolved to findings. Pure.
//!
//! Many working wheels hold libraries that cannot load: one build for each CUDA release, or an optional back end.
//! So a library is excused if another build of it loads, and a missing third-party library is only a warning
//! while some other part of the wheel loads.

use std::collections::BTreeMap;

use super::archive::{Archive, Member};
use super::linking::{Load, is_for, is_torchs};
use super::some_of;
use super::tags::for_another_system;
use crate::binary::{DRIVER_LIBRARIES, demangled, is_of_torch, string_abi};
use crate::python::pip_install;
use crate::{Facts, Finding, Severity, codes};

const BACK_ENDS: [&str; 7] = ["cpu", "cuda", "cu", "rocm", "hip", "xpu", "npu"];

/// The findings, and the wheel's libraries that a program would use.
pub(super) fn judge<'a>(
    loads: Vec<Load<'a>>,
    archive: &'a Archive,
    packages: &[String],
    facts: &Facts,
) -> (Vec<Finding>, Vec<&'a Member>) {
    let something_loads = loads.iter().any(works);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for load in loads {
        groups.entry(group(load.root)).or_default().push(load);
    }
    let (mut findings, mut used) = (Vec::new(), Vec::new());
    for mut builds in groups.into_values() {
        if builds.iter().any(works) {
            builds.retain(works);
        } else {
            builds.sort_by_key(|load| (load.missing.len(), load.gaps.len(), load.undefined.len()));
            builds.truncate(1);
            let load = &builds[0];
            findings.extend(
                missing(load, something_loads && !is_essential(load.root, archive), facts)
                    .into_iter()
                    .chain(gaps(load))
                    .chain(load.stack.clone())
                    .chain(undefined(load, packages, facts)),
            );
        }
        used.extend(builds.into_iter().flat_map(|load| load.members));
    }
    if let Some(module) = archive.libraries.iter().find(|member| member.is_module)
        && !archive.libraries.iter().any(|member| is_for(member, facts))
    {
        let message =
            format!("{} is built for another Python or processor than the wheel's name says", module.name);
        findings.push(for_another_system(codes::WRONG_PLATFORM, message));
    }
    if !archive.imports_torch
        && used.iter().any(|member| member.elf.needed.iter().any(|name| is_torchs(name)))
    {
        let message = "nothing in the wheel imports torch, whose libraries must be loaded first";
        findings.push(Finding::note(codes::IMPORT_TORCH_FIRST, message, "import torch before it"));
    }
    (findings, used)
}

fn works(load: &Load) -> bool {
    load.missing.is_empty() && load.gaps.is_empty() && load.stack.is_none() && load.undefined.is_empty()
}

/// The same for `libx_cuda124.so`, `libx_rocm70.so` and `libx_cpu.so`. A module is imported by its own name, so
/// nothing stands in for one.
fn group(member: &Member) -> String {
    let (folder, file) = member.name.rsplit_once('/').unwrap_or(("", &member.name));
    if member.is_module {
        return member.name.clone();
    }
    let stem = file.split('.').next().unwrap_or(file).trim_end_matches(|c: char| c.is_ascii_digit());
    let shared = stem
        .rsplit_once('_')
        .filter(|(_, last)| BACK_ENDS.contains(last))
        .map(|(shared, _)| format!("{shared}_"));
    format!("{folder}/{}", shared.as_deref().unwrap_or(stem))
}

fn is_essential(member: &Member, archive: &Archive) -> bool {
    let file = member.name.rfind('/').map_or(0, |slash| slash + 1);
    let stem = &member.name[..file + member.name[file..].find('.').unwrap_or(0)];
    file == 0 || member.is_module && archive.always_imported.contains(stem)
}

fn missing(load: &Load, is_optional: bool, facts: &Facts) -> Option<Finding> {
    let (subject, all) = (&load.root.name, &load.missing);
    let error = |code, message: String, fix: &str| Some(Finding::error(code, message, fix));
    if let Some((name, _)) = all.iter().find(|(name, _)| is_torchs(name)) {
        return match &facts.torch {
            Some(torch) => error(
                codes::MISSING_LIBRARY,
                format!("{subject} needs {name}, which torch {} does not have", torch.version),
                REBUILD,
            ),
            None => error(
                codes::NO_TORCH,
                format!("{subject} needs {name}, and this Python has no torch"),
                &pip_install(facts.interpreter(), "torch"),
            ),
        };
    }
    let cuda_of = |name: &str| name.strip_prefix("libcudart.so.")?.split('.').next()?.parse::<u32>().ok();
    if let Some(torch) = &facts.torch
        && let Some((wheels, torchs)) = all.iter().find_map(|(name, _)| cuda_of(name)).zip(torch.cuda)
        && wheels != torchs.major
    {
        let message = format!(
            "{subject} needs libcudart.so.{wheels}: it is for CUDA {wheels}, and torch {} for CUDA {torchs}",
            torch.version
        );
        return error(codes::MISSING_LIBRARY, message, REBUILD);
    }
    if let Some((name, present)) = all.iter().find_map(|(name, present)| Some((name, present.as_ref()?))) {
        return error(
            codes::MISSING_LIBRARY,
            format!("{subject} needs {name}, and the environment has {present}"),
            REBUILD,
        );
    }
    let names: Vec<_> =
        all.iter().map(|(name, _)| name.as_str()).filter(|name| !DRIVER_LIBRARIES.contains(name)).collect();
    if names.is_empty() {
        let message = format!(
            "{subject} needs {}, so it loads only where NVIDIA's driver is installed",
            all.first()?.0
        );
        let finding = Finding::warning(codes::NEEDS_DRIVER, message, "import it on a machine with a GPU");
        return Some(finding).filter(|_| !facts.is_saved || facts.nvidia_driver.is_none());
    }
    let (severity, effect) = match (is_optional, facts.is_saved) {
        (true, _) => (Severity::Warning, ", which matters if that part is used"),
        (false, true) => (Severity::Warning, ", which this machine lacks and the other may have"),
        (false, false) => (Severity::Error, ""),
    };
    let message = format!("{subject} cannot load without {}{effect}", some_of(&names, 3));
    Some(Finding::new(
        severity,
        codes::MISSING_LIBRARY,
        message,
        "install that, or add its folder to LD_LIBRARY_PATH",
    ))
}

const REBUILD: &str =
    "rebuild it in this environment: pip wheel --no-build-isolation --no-cache-dir --no-deps SOURCE";

/// The largest for each library.
fn gaps(load: &Load) -> Vec<Finding> {
    let mut gaps = load.gaps.clone();
    gaps.sort_by_key(|gap| gap.size());
    let by_code =
        gaps.iter().map(|gap| gap.finding(&load.root.name)).map(|finding| (finding.code.clone(), finding));
    by_code.collect::<BTreeMap<_, _>>().into_values().collect()
}

fn undefined(load: &Load, packages: &[String], facts: &Facts) -> Vec<Finding> {
    let subject = &load.root.name;
    let error = |code, message: String, fix: &str| Finding::error(code, message, fix);
    let more = |count: usize| if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
    let (of_torch, others): (Vec<_>, Vec<_>) =
        load.undefined.iter().partition(|(import, _)| facts.torch.is_some() && is_of_torch(&import.name));
    let mut findings = Vec::new();
    if let (Some(torch), Some((first, _))) = (&facts.torch, of_torch.first()) {
        let abi_name = |is_new| {
            if is_new {
                "C++11 string ABI (_GLIBCXX_USE_CXX11_ABI=1)"
            } else {
                "old string ABI (_GLIBCXX_USE_CXX11_ABI=0)"
            }
        };
        let with_abi = of_torch.iter().filter_map(|(import, _)| Some((import, string_abi(&import.name)?)));
        let foreign = with_abi
            .filter(|&(_, own)| torch.cxx11_abi == Some(!own))
            .min_by_key(|(import, _)| import.name.len());
        findings.push(match foreign {
            Some((import, own)) => {
                let (ours, theirs, symbol) = (abi_name(own), abi_name(!own), demangled(&import.name));
                let message = format!("{subject} is built for the {ours}, and torch {} for the {theirs}, so {symbol} is undefined", torch.version);
                error(codes::ABI_MISMATCH, message, REBUILD)
            }
            None => {
                let message = format!("{subject} needs {}{}, which torch {} does not have", demangled(&first.name), more(of_torch.len()), torch.version);
                error(codes::TORCH_SYMBOL_MISSING, message, REBUILD)
            }
        });
    }
    if let Some((import, library)) = others.iter().find(|(_, library)| library.is_some()).or(others.first()) {
        let (symbol, count) = (demangled(&import.name), more(others.len()));
        let installed = facts.interpreter().map(|python| python.distributions()).unwrap_or_default();
        let absent: Vec<_> = packages
            .iter()
            .filter(|name| installed.iter().all(|package| package.name != **name))
            .cloned()
            .collect();
        let lack = library.as_ref().map(|library| format!("{} does not have", library.display()));
        let lack = lack.as_deref().unwrap_or("none of its libraries defines");
        let fix = match library {
            Some(_) => "upgrade the package that holds that library, or rebuild against this one".into(),
            None if absent.is_empty() => {
                "rebuild it here, with the file or library that defines the symbol".into()
            }
            None => pip_install(facts.interpreter(), &absent.join(" ")) + "  # or else rebuild it",
        };
        let message = format!("{subject} needs {symbol}{count}, which {lack}");
        findings.push(error(codes::SYMBOL_MISSING, message, &fix));
    }
    findings
}
