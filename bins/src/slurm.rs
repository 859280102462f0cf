//! `--slurm`.

use std::num::NonZeroUsize;

use clap::Args;
use ext_builder::slurm::Slurm;
use gpurig_host::Result;

use crate::shell::{self, own};
use crate::workers;

#[derive(Args)]
pub(crate) struct SlurmArgs {
    /// Compile on N Slurm nodes: those of this job, or else of one that is asked for
    #[arg(long, value_name = "N")]
    slurm: Option<NonZeroUsize>,
    /// More flags for asking, such as "-A project -p cpu -t 60"
    #[arg(long, value_name = "FLAGS", requires = "slurm", allow_hyphen_values = true)]
    slurm_flags: Vec<String>,
}

impl SlurmArgs {
    pub(crate) fn options(&self) -> Result<Option<Slurm>> {
        let Some(nodes) = self.slurm else { return Ok(None) };
        let mut slurm = Slurm::new(nodes, vec![own::path()?.into(), workers::SLURM.into()]);
        slurm.flags = self.flags()?;
        Ok(Some(slurm))
    }

    pub(crate) fn flags(&self) -> Result<Vec<String>> {
        shell::words("--slurm-flags", &self.slurm_flags)
    }
}
