//! Putting the build's GPU targets in place of those that a package chose.

pub(crate) mod announce;
pub(crate) mod suffix;

use std::collections::BTreeSet;
use std::path::PathBuf;

use toolchain_probe::{Arch, ArchScope};

use crate::base::unit::{Compiler, THREAD_OPTIONS, take_options, text, without_options};

/// The nvcc options that choose GPU targets.
pub(crate) const TARGET_OPTIONS: [&str; 6] =
    ["-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"];
const HIP_TARGET_OPTIONS: [&str; 3] = ["--offload-arch", "--amdgpu-target", "--cuda-gpu-arch"];
const HOST_COMPILER_OPTIONS: [&str; 2] = ["-ccbin", "--compiler-bindir"];
/// Otherwise random temporary names end up in the object.
const FIXED_NAMES: &str = "--objdir-as-tempdir";

pub(crate) struct Retargeter {
    pub(crate) archs: Vec<Arch>,
    pub(crate) nvcc_host: PathBuf,
    pub(crate) nvcc_threads: usize,
    pub(crate) ptx_once: bool,
}

/// The targets that a command named, and the different ones that it now has.
pub(crate) type Change = (Vec<String>, Vec<String>);

impl Retargeter {
    /// Also replaces nvcc's host compiler and threads.
    pub(crate) fn apply(&self, compiler: Compiler, flags: &mut Vec<String>) -> Option<Change> {
        let options = match compiler {
            Compiler::Nvcc => &TARGET_OPTIONS[..],
            Compiler::Hipcc => &HIP_TARGET_OPTIONS,
            Compiler::Host => return None,
        };
        let (values, mut rest) = take_options(flags, options);
        let theirs = named_in(&values);
        let archs = suffix::keep(&self.archs, &values);
        if compiler == Compiler::Nvcc {
            rest = without_options(&rest, &[HOST_COMPILER_OPTIONS, THREAD_OPTIONS].concat());
            rest.extend(if self.ptx_once { from_one_ptx(&archs) } else { nvcc_args(&archs) });
            rest.extend(["-ccbin".into(), text(&self.nvcc_host)]);
            rest.extend(["--threads".into(), self.nvcc_threads.to_string(), FIXED_NAMES.into()]);
        } else {
            rest.extend(archs.iter().map(|arch| format!("--offload-arch={arch}")));
        }
        *flags = rest;
        let ours: Vec<_> = archs.iter().map(Arch::to_string).collect();
        let is_same = theirs.iter().collect::<BTreeSet<_>>() == ours.iter().collect();
        (!theirs.is_empty() && !is_same).then_some((theirs, ours))
    }
}

/// The flags of nvcc without those that a [`Retargeter`] gives.
pub(crate) fn without_ours(flags: &[String]) -> Vec<String> {
    let mut rest =
        without_options(flags, &[&TARGET_OPTIONS[..], &HOST_COMPILER_OPTIONS, &THREAD_OPTIONS].concat());
    rest.retain(|flag| flag != FIXED_NAMES);
    rest
}

/// The target options for the device link of units that were described with `flags`.
pub(crate) fn link_args(archs: &[Arch], flags: &[String]) -> Vec<String> {
    nvcc_args(&suffix::keep(archs, &take_options(flags, &TARGET_OPTIONS).0))
}

fn nvcc_args<'a>(archs: impl IntoIterator<Item = &'a Arch>) -> Vec<String> {
    archs.into_iter().flat_map(Arch::nvcc_args).collect()
}

/// A target such as `90a` has instructions that no older PTX holds, so it keeps its own.
fn from_one_ptx(archs: &[Arch]) -> Vec<String> {
    let name = |arch: &Arch| arch.with_ptx(false);
    let (plain, special): (Vec<_>, Vec<_>) =
        archs.iter().partition(|arch| arch.scope() == ArchScope::Portable);
    let Some(oldest) = plain.iter().min_by_key(|arch| arch.capability()).filter(|_| plain.len() > 1) else {
        return nvcc_args(archs);
    };
    let ptx = format!("compute_{}", name(oldest));
    let mut codes: Vec<_> = plain.iter().map(|arch| format!("sm_{}", name(arch))).collect();
    codes.extend(plain.iter().any(|arch| arch.has_ptx()).then(|| ptx.clone()));
    [vec!["-gencode".into(), format!("arch={ptx},code=[{}]", codes.join(","))], nvcc_args(special)].concat()
}

/// The targets in option values such as `arch=compute_80,code=[sm_80,compute_80]`, `sm_90` and `gfx90a`.
fn named_in(values: &[String]) -> Vec<String> {
    let codes = values.iter().map(|value| value.split_once("code=").map_or(value.as_str(), |(_, code)| code));
    let words =
        codes.flat_map(|code| code.split([',', '[', ']', '"', '\\', '\''])).filter(|word| !word.is_empty());
    let names: BTreeSet<_> = words.map(|word| word.parse::<Arch>().map_err(|_| word)).collect();
    let mut names: Vec<_> =
        names.into_iter().map(|name| name.map_or_else(Into::into, |arch| arch.to_string())).collect();
    let all = names.clone();
    names.retain(|name| !all.contains(&format!("{name}+PTX")));
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(compiler: Compiler, arch: &str, flags: &str) -> (String, Option<String>) {
        let retargeter = Retargeter {
            archs: vec![arch.parse().unwrap()],
            nvcc_host: "/g++".into(),
            nvcc_threads: 1,
            ptx_once: false,
        };
        let mut flags = flags.split(' ').map(String::from).collect();
        let change = retargeter.apply(compiler, &mut flags);
        (flags.join(" "), change.map(|(from, to)| format!("{} -> {}", from.join(" "), to.join(" "))))
    }

    #[test]
    fn every_spelling_is_replaced_and_the_rest_is_kept() {
        let flags = "-I/x -gencode arch=compute_80,code=[sm_80,compute_80] -arch=sm_75 -O3 -ccbin gcc -t 4 -arch native";
        let (flags, change) = apply(Compiler::Nvcc, "89", flags);
        assert_eq!(
            flags,
            "-I/x -O3 -gencode arch=compute_89,code=sm_89 -ccbin /g++ --threads 1 --objdir-as-tempdir"
        );
        assert_eq!(change.unwrap(), "75 80+PTX native -> 89");
        let (flags, change) = apply(Compiler::Hipcc, "gfx90a", "--offload-arch=gfx906,gfx908 -O3");
        assert_eq!(
            (flags.as_str(), change.unwrap().as_str()),
            ("-O3 --offload-arch=gfx90a", "gfx906 gfx908 -> gfx90a")
        );
    }

    #[test]
    fn one_ptx_serves_every_target_without_a_suffix() {
        let args = |list: &str| {
            from_one_ptx(&list.split(' ').map(|arch| arch.parse().unwrap()).collect::<Vec<_>>()).join(" ")
        };
        assert_eq!(args("90"), "-gencode arch=compute_90,code=sm_90");
        assert_eq!(
            args("100+PTX 80 90a"),
            "-gencode arch=compute_80,code=[sm_100,sm_80,compute_80] -gencode arch=compute_90a,code=sm_90a"
        );
    }

    #[test]
    fn the_same_targets_are_no_rewrite_and_a_packages_suffix_stays() {
        assert_eq!(apply(Compiler::Nvcc, "90", "-gencode=arch=compute_90,code=sm_90").1, None);
        let (flags, change) = apply(Compiler::Nvcc, "90", "-arch=sm_90a -arch=sm_100a");
        assert!(flags.contains("code=sm_90a"));
        assert_eq!(change.unwrap(), "90a 100a -> 90a");
    }

    #[test]
    fn fuzz_target_flags() {
        gpurig_fuzz::text(
            &["-gencode arch=compute_90a,code=[sm_90a,compute_80] -arch=sm_75 -t 4 --offload-arch=gfx90a"],
            |flags| {
                apply(Compiler::Nvcc, "90", flags).1.is_some()
                    | apply(Compiler::Hipcc, "gfx942", flags).1.is_some()
            },
        );
    }
}
