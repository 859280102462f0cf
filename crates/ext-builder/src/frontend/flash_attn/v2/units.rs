//! Turning the units that flash-attn's `setup.py` asks for into those that are compiled.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gpurig_host::{Error, IoContext, Result, fs};
use toolchain_probe::Arch;

use super::costs::{SPREAD, Variants};
use super::first_use::{Recipe, dispatch};
use super::kernel::{HOST_UNIT, KERNEL_DIR, Kernel, Pass};
use super::layout::{FEATURES, Layout};
use super::light::Light;
use super::shapes::Shapes;
use super::{KernelName, softcap};
use crate::base::unit::{BRANCHES_OPTION, Compiler, Unit, take_options, text, virtual_arch};
use crate::cache::Roots;
use crate::frontend::flash_attn::guards;
use crate::frontend::flash_attn::parts::{self, Launches};
use crate::frontend::flash_attn::selection::Selection;
use crate::frontend::flash_attn::thin::Thin;

const LAUNCHES: Launches = Launches {
    main: "flash_fwd_kernel|flash_fwd_splitkv_kernel|flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel",
    helpers: Some("flash_fwd_splitkv_combine_kernel|flash_bwd_dot_do_o_kernel|flash_bwd_convert_dq_kernel"),
};

/// The launch template of the forward or the backward kernels.
#[derive(Default)]
struct Template {
    shapes: Shapes,
    allows_parts: bool,
}

impl Template {
    /// Edits the one of `pass`, which is `fwd` or `bwd`, in our copy `source`.
    fn prepare(source: &Path, pass: &str) -> Result<Self> {
        let file = source.join(KERNEL_DIR).join(format!("flash_{pass}_launch_template.h"));
        if !file.is_file() {
            return Ok(Self::default());
        }
        let header = std::fs::read_to_string(&file).cannot("read", &file)?;
        let (shapes, guarded) = Shapes::read(&softcap::never_with_dropout(&header));
        let routed = LAUNCHES.route(&guarded);
        fs::write(&file, routed.as_ref().unwrap_or(&guarded))?;
        Ok(Self { shapes, allows_parts: routed.is_some() })
    }

    /// The branches at the head dim `bucket` for each virtual architecture in `flags`. Empty if all must be compiled.
    fn branches(&self, bucket: u32, flags: &[String]) -> BTreeMap<String, u32> {
        let mut branches = BTreeMap::new();
        for gencode in take_options(flags, &["-gencode"]).0 {
            let codes = gencode.rsplit('=').next().unwrap_or_default().trim_matches(['[', ']']);
            for code in codes.split(',') {
                let Some(taken) = code.parse::<Arch>().ok().and_then(|arch| self.shapes.taken(bucket, &arch))
                else {
                    return BTreeMap::new();
                };
                *branches.entry(virtual_arch(&gencode).into()).or_default() |= taken;
            }
        }
        branches
    }
}

/// What turns the command for a kernel file into ours, in a build and on first use alike.
pub(super) struct KernelUnits<'a> {
    forward: Template,
    backward: Template,
    thin: Option<&'a Thin>,
    /// The folder for our own files.
    dir: &'a Path,
}

impl<'a> KernelUnits<'a> {
    /// Edits the kernels' headers in our copy `source`.
    pub(super) fn prepare(source: &Path, thin: Option<&'a Thin>, dir: &'a Path) -> Result<Self> {
        dispatch::guard_switches(source)?;
        Ok(Self {
            forward: Template::prepare(source, "fwd")?,
            backward: Template::prepare(source, "bwd")?,
            thin,
            dir,
        })
    }

    /// Makes `unit` compile `name`. Its parts take some of `spare_outputs`.
    pub(super) fn adapt(
        &self,
        unit: &mut Unit,
        name: &KernelName,
        spare_outputs: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let KernelName { kernel, features } = name;
        unit.flags.extend(guards::write_header(&(&BTreeSet::from(FEATURES) - features), &[], self.dir)?);
        self.thin.iter().for_each(|thin| thin.apply(&mut unit.flags));
        // The split-KV files have no branch, but only files with the same flags can be merged.
        let template = if kernel.pass == Pass::Backward { &self.backward } else { &self.forward };
        unit.branches = template.branches(kernel.bucket, &unit.flags);
        let all = unit.branches.values().copied().reduce(|all, own| all | own);
        unit.flags.extend(all.map(|all| format!("{BRANCHES_OPTION}={all}")));

        let has_one_shape = unit.branches.values().any(|own| own.count_ones() == 1);
        let variants = Variants { has: &|feature| features.contains(&feature), has_one_shape };
        (unit.guess, unit.merge_groups) = (kernel.cost(variants), kernel.merge_groups(variants));
        match template.allows_parts {
            true => parts::split(unit, SPREAD, &kernel.part_costs(variants), spare_outputs),
            false => Ok(()),
        }
    }
}

pub(super) struct Rewriter<'a> {
    pub(super) layout: &'a Layout,
    pub(super) selection: &'a Selection,
    pub(super) kernels: KernelUnits<'a>,
    pub(super) light: Option<&'a Light>,
    /// For a narrowed wheel whose kernels need no torch, without its flags, and with the folders that those name.
    pub(super) recipe: Option<(Recipe, Roots)>,
    /// The command that builds this wheel.
    pub(super) command: &'a str,
}

impl Rewriter<'_> {
    pub(super) fn rewrite(&self, units: Vec<Unit>) -> Result<Vec<Unit>> {
        let (selection, dir, recipe) = (self.selection, self.kernels.dir, self.recipe_for(&units)?);
        let (mut kept, mut files, mut spare_outputs) = (Vec::new(), Vec::new(), Vec::new());
        for mut unit in units {
            match Kernel::of_file(&unit.name()).map(|kernel| KernelName::of_file(kernel, selection)) {
                Some(Some(name)) => files.push((unit, name)),
                Some(None) => spare_outputs.push(unit.output),
                None => {
                    unit.flags.extend(guards::write_header(&BTreeSet::new(), &[], dir)?);
                    kept.push(unit);
                }
            }
        }
        let present: Vec<_> = files.iter().map(|(_, name)| name.clone()).collect();
        let (command, namespaced) = (self.command, self.layout.namespaced);
        let table = dispatch::Table { selection, present: &present, recipe, command, namespaced }.code();
        let table_unit = guards::stub_unit(&table, &kept, &mut spare_outputs, dir)?;
        for host in kept.iter_mut().filter(|unit| unit.compiler == Compiler::Host) {
            self.light.iter().for_each(|light| light.apply(host));
            // Where no file is left out, the link has no place for another object.
            if table_unit.is_none()
                && selection.flags().is_some()
                && Path::new(HOST_UNIT).ends_with(host.name())
            {
                fs::write(&dir.join("gpurig_table.h"), &table)?;
                host.flags.extend(["-include".into(), text(&dir.join("gpurig_table.h"))]);
            }
        }
        for (mut unit, name) in files {
            self.kernels.adapt(&mut unit, &name, &mut spare_outputs)?;
            // The others of its set may be absent, or have other features.
            if KernelName::by_flags(name.kernel, selection) != Some(name) {
                unit.merge_groups.clear();
            }
            kept.push(unit);
        }
        kept.extend(table_unit);
        Ok(kept)
    }

    fn recipe_for(&self, units: &[Unit]) -> Result<Option<Recipe>> {
        let files: Vec<_> = units.iter().filter(|unit| Kernel::of_file(&unit.name()).is_some()).collect();
        let begun = self.recipe.as_ref().zip(self.kernels.thin);
        match begun.and_then(|((recipe, roots), thin)| recipe.with_flags_of(&files, thin, roots)) {
            None if self.selection.is_empty() => Err(Error::input(
                "--on-demand: this source's kernels need torch's headers, flags of their own or other folders, \
                 so only its own build can compile them",
                "choose the kernels with --for-model or --head-dims",
            )),
            recipe => Ok(recipe),
        }
    }
}
