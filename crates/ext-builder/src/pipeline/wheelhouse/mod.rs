//! A wheelhouse: wheels filed on shelves by what they need, since their own names tell neither torch nor GPU.
//!
//! ```text
//! index.html                                      links to the shelves, and to no wheel
//! torch2.11.0-cu13.0-sm90/*.whl                   one shelf
//! torch2.11.0-cu13.0-sm90/index.html              its wheels, for --find-links
//! torch2.11.0-cu13.0-sm90/simple/NAME/index.html  the same, as a package index
//! ```

mod pages;

use std::fmt;

pub(super) use pages::{check, refresh};
use toolchain_probe::{Arch, Platform};

use crate::toolchain::Survey;

/// The wheels that suit one kind of machine. It prints as its folder's name.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Shelf {
    /// Such as `torch2.11.0-cu13.0`.
    software: String,
    /// Such as `sm90a`, `sm80ptx` or `gfx942`.
    targets: Vec<String>,
}

impl Shelf {
    /// The one for this build.
    pub(super) fn of(survey: &Survey) -> Self {
        let torch = survey.target.as_ref().and_then(|target| target.torch.as_ref());
        let torch = torch.filter(|_| survey.requirements.torch);
        let cuda = torch.and_then(|torch| torch.cuda).or(survey.cuda.as_ref().map(|toolkit| toolkit.version));
        let hip = torch.and_then(|torch| torch.hip).or(survey.rocm.as_ref().and_then(|toolkit| toolkit.hip));
        let (word, release) = match survey.requirements.platform {
            Some(Platform::Rocm) => ("rocm", hip),
            Some(_) => ("cu", cuda.or(survey.cuda_release)),
            None => ("cpu", None),
        };
        let runtime = format!("{word}{}", release.map(|release| release.to_string()).unwrap_or_default());
        let version = survey.torch_version.as_deref().filter(|_| survey.requirements.torch);
        Self::new(version, &runtime, &survey.requirements.archs)
    }

    fn new(torch: Option<&str>, runtime: &str, archs: &[Arch]) -> Self {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
        let public = torch
            .map(|version| format!("torch{}-", version.split(|c| !is_plain(c)).next().unwrap_or_default()));
        let mut archs = archs.to_vec();
        archs.sort();
        archs.dedup();
        let spell = |arch: &Arch| match arch.capability() {
            Some(_) => format!("sm{}", arch.to_string().replace("+PTX", "ptx")),
            None => arch.to_string().replace('+', "on").replace('-', "off").replace(|c| !is_plain(c), "."),
        };
        Self { software: public.unwrap_or_default() + runtime, targets: archs.iter().map(spell).collect() }
    }

    /// `None` unless `name` is a shelf's.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let words: Vec<_> = name.split('-').collect();
        let (software, targets) = words.split_at_checked(if name.starts_with("torch") { 2 } else { 1 })?;
        let is_of = |word: &str, starts: &[&str]| {
            let rest = starts.iter().find_map(|start| word.strip_prefix(start));
            rest.is_some_and(|rest| rest.chars().next().is_none_or(|first| first.is_ascii_digit()))
        };
        let is_sound = name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
            && is_of(software.last()?, &["cu", "rocm", "cpu"])
            && targets.iter().all(|target| is_of(target, &["sm", "gfx"]));
        is_sound.then(|| Self {
            software: software.join("-"),
            targets: targets.iter().map(|&it| it.into()).collect(),
        })
    }

    /// How far its wheels are from those of the shelf `wanted`, or `None` if they cannot serve for them.
    /// Code for the very GPU comes first, and then the wheel with the least to spare.
    pub(super) fn distance(&self, wanted: &Self) -> Option<(u32, usize)> {
        let arch = |target: &str| target.replace("ptx", "+PTX").parse::<Arch>().ok();
        let gap = |own: &String, wanted: &String| {
            if own == wanted {
                return Some(0);
            }
            let (own, gpu) = (arch(own)?.with_ptx(false), arch(wanted)?.capability()?);
            own.runs_on(gpu).then(|| Some(gpu.minor - own.capability()?.minor + 1))?
        };
        let nearest = |wanted| self.targets.iter().filter_map(|own| gap(own, wanted)).min();
        let gaps = wanted.targets.iter().map(nearest).sum::<Option<u32>>()?;
        (self.software == wanted.software).then_some((gaps, self.targets.len()))
    }
}

impl fmt::Display for Shelf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.software)?;
        self.targets.iter().try_for_each(|target| write!(f, "-{target}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shelf(torch: Option<&str>, runtime: &str, archs: &str) -> Shelf {
        Shelf::new(
            torch,
            runtime,
            &Vec::from_iter(archs.split_whitespace().map(|arch| arch.parse().unwrap())),
        )
    }

    #[test]
    fn a_name_reads_back_and_no_other_folder_is_a_shelf() {
        for (shelf, name) in [
            (
                shelf(Some("2.11.0+cu130"), "cu13.0", "100f 90+PTX 80"),
                "torch2.11.0-cu13.0-sm80-sm90ptx-sm100f",
            ),
            (
                shelf(Some("2.9.0a0+git/.."), "rocm6.3", "gfx90a:xnack-"),
                "torch2.9.0a0-rocm6.3-gfx90a.xnackoff",
            ),
            (shelf(None, "cpu", ""), "cpu"),
        ] {
            assert_eq!((shelf.to_string(), Shelf::parse(name)), (name.into(), Some(shelf)));
        }
        for other in ["", "simple", "custom", "torch2.11.0", "cu13.0-old", "cu13.0-sm9\"><b", "cu13.0-small"]
        {
            assert_eq!(Shelf::parse(other), None, "{other}");
        }
    }

    #[test]
    fn the_nearest_shelf_has_the_same_torch_and_machine_code_for_the_gpu() {
        let ranked = |gpu: &str| {
            let wanted = shelf(Some("2.11.0"), "cu13.0", gpu);
            let names = ["sm80", "sm80-sm86-sm90", "sm86", "sm90a", "sm75ptx"]
                .map(|it| format!("torch2.11.0-cu13.0-{it}"));
            let others = ["torch2.12.0-cu13.0-sm86".into(), "torch2.11.0-cu12.8-sm86".into()];
            let shelves = names.iter().chain(&others).map(|name| Shelf::parse(name).unwrap());
            let mut fit: Vec<_> =
                shelves.filter_map(|it| Some((it.distance(&wanted)?, it.targets.join("+")))).collect();
            fit.sort();
            Vec::from_iter(fit.into_iter().map(|(_, name)| name)).join(" ")
        };
        assert_eq!(ranked("89"), "sm86 sm80+sm86+sm90 sm80");
        assert_eq!(ranked("90"), "sm80+sm86+sm90 sm90a");
        assert_eq!(ranked("80 90"), "sm80+sm86+sm90");
        assert_eq!(ranked("120"), "");
    }

    #[test]
    fn fuzz_shelves() {
        let wanted = shelf(Some("2.11.0"), "cu13.0", "86");
        gpurig_fuzz::text(&["torch2.11.0-cu13.0-sm80-sm90aptx"], move |name| {
            Shelf::parse(name)
                .inspect(|it| assert_eq!(it.to_string(), name))
                .and_then(|it| it.distance(&wanted))
                .is_some()
        });
    }
}
