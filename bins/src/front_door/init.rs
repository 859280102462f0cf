//! `gpurig init`.

use std::process::ExitCode;

use clap::Args;
use gpurig_host::{Environment, Result};
use gpurig_installers::init::{Report, Request, init};

use crate::shell;

const EXAMPLES: &str = "Examples:
  gpurig init --for-model Qwen/Qwen3-8B --arch 90
  gpurig init mamba-ssm --from wheels --dry-run";

/// Set up this project, so that pip or uv builds its GPU extensions through gpurig
#[derive(Args)]
#[command(after_help = EXAMPLES, args_override_self = true, display_order = 0)]
pub(super) struct InitArgs {
    /// More packages to build through gpurig [default: those of the project that have a recipe, else flash-attn]
    #[arg(value_name = "PACKAGE")]
    packages: Vec<String>,
    /// The folder of gpurig's two wheels, or its git address [default: where this program was installed from]
    #[arg(long, value_name = "PLACE")]
    from: Option<String>,
    /// Print the lines, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// GPU targets, such as 90 or "80;90" [default: those of each machine that builds]
    #[arg(long, value_name = "LIST", help_heading = "Settings")]
    arch: Vec<String>,
    /// Build only the flash-attn kernels that this model needs: its id, its folder or its config.json
    #[arg(long, value_name = "MODEL", help_heading = "Settings")]
    for_model: Vec<String>,
    /// The head dims to serve, such as 64,128
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Settings")]
    head_dims: Vec<String>,
    /// Any of fp16 and bf16
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Settings")]
    dtypes: Vec<String>,
    /// Leave out the backward pass
    #[arg(long, help_heading = "Settings")]
    inference: bool,
    /// Leave out any of dropout, alibi, softcap, local, uneven-k
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', help_heading = "Settings")]
    without: Vec<String>,
    /// Build no flash-attn kernels ahead of time, and compile each on first use
    #[arg(long, help_heading = "Settings")]
    on_demand: bool,
}

impl InitArgs {
    pub(super) fn run(self, json: bool) -> Result<ExitCode> {
        let Self {
            packages,
            from,
            dry_run,
            arch,
            for_model,
            head_dims,
            dtypes,
            inference,
            without,
            on_demand,
        } = self;
        let settings = vec![
            ("for-model", for_model),
            ("arch", arch),
            ("head-dims", head_dims),
            ("dtypes", dtypes),
            ("inference", Vec::from_iter(inference.then(|| "true".into()))),
            ("without", without),
            ("on-demand", Vec::from_iter(on_demand.then(|| "true".into()))),
        ];
        let request = Request { packages, settings, from, program: shell::own::path()?, dry_run };
        let report = init(&request, &Environment::current()?)?;
        shell::present(json, &report, text(&report));
        Ok(ExitCode::SUCCESS)
    }
}

fn text(report: &Report) -> String {
    let verb = if report.written { "Wrote in" } else { "Would write in" };
    let changes = report
        .changes
        .iter()
        .map(|change| format!("{verb} {}:\n{}\n\n", change.file.display(), change.lines.join("\n")));
    let changes = changes.reduce(|all, more| all + &more).unwrap_or("No file needs a change.\n\n".into());
    format!(
        "{changes}To install the project, run this in {}:\n  {}",
        report.project.display(),
        report.commands.join("\n  ")
    )
}
