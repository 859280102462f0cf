//! Turning the units that flash-attn's `setup.py` asks for into those that are compiled.

use std::collections::BTreeMap;
use std::path::Path;

use gpurig_host::{IoContext, Result, fs};
use toolchain_probe::Arch;

use super::costs::{SPREAD, Variants};
use super::generated;
use super::kernel::{KERNEL_DIR, Kernel, Pass};
use super::layout::Layout;
use super::light::Light;
use super::shapes::Shapes;
use super::softcap;
use crate::base::unit::{BRANCHES_OPTION, Compiler, Unit, take_options, virtual_arch};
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
pub(super) struct Template {
    shapes: Shapes,
    allows_parts: bool,
}

impl Template {
    /// Edits the one of `pass`, which is `fwd` or `bwd`, in our copy `source`.
    pub(super) fn prepare(source: &Path, pass: &str) -> Result<Self> {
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

pub(super) struct Rewriter<'a> {
    pub(super) layout: &'a Layout,
    pub(super) selection: &'a Selection,
    pub(super) forward: Template,
    pub(super) backward: Template,
    pub(super) thin: Option<&'a Thin>,
    pub(super) light: Option<&'a Light>,
    /// The folder for our own files.
    pub(super) dir: &'a Path,
}

impl Rewriter<'_> {
    pub(super) fn rewrite(&self, units: Vec<Unit>) -> Result<Vec<Unit>> {
        let (Self { layout, selection, dir, .. }, mut kept) = (self, Vec::new());
        let (flags, mut absent, mut spare_outputs) =
            (guards::write_header(selection, &[], dir)?, Vec::new(), Vec::new());
        for mut unit in units {
            match Kernel::of_file(&unit.name()) {
                Some(kernel) if !kernel.lacks(selection).is_empty() => {
                    absent.push(kernel);
                    spare_outputs.push(unit.output);
                }
                _ => {
                    unit.flags.extend_from_slice(&flags);
                    kept.push(unit);
                }
            }
        }
        let stubs =
            guards::stub_unit(&generated::stubs(&absent, selection, layout), &kept, &mut spare_outputs, dir)?;
        for unit in &mut kept {
            match (Kernel::of_file(&unit.name()), self.light) {
                (Some(kernel), _) => self.adapt(unit, kernel, &mut spare_outputs)?,
                (None, Some(light)) if unit.compiler == Compiler::Host => light.apply(unit),
                _ => {}
            }
        }
        kept.extend(stubs);
        Ok(kept)
    }

    fn adapt(
        &self,
        unit: &mut Unit,
        kernel: Kernel,
        spare_outputs: &mut Vec<std::path::PathBuf>,
    ) -> Result<()> {
        self.thin.iter().for_each(|thin| thin.apply(&mut unit.flags));
        // The split-KV files have no branch, but only files with the same flags can be merged.
        let template = if kernel.pass == Pass::Backward { &self.backward } else { &self.forward };
        unit.branches = template.branches(kernel.bucket, &unit.flags);
        let all = unit.branches.values().copied().reduce(|all, own| all | own);
        unit.flags.extend(all.map(|all| format!("{BRANCHES_OPTION}={all}")));

        let has_one_shape = unit.branches.values().any(|own| own.count_ones() == 1);
        let variants = Variants { has: &|feature| self.selection.has(feature), has_one_shape };
        (unit.guess, unit.merge_groups) = (kernel.cost(variants), kernel.merge_groups(variants));
        match template.allows_parts {
            true => parts::split(unit, SPREAD, &kernel.part_costs(variants), spare_outputs),
            false => Ok(()),
        }
    }
}
