//! The `ext-builder cache` commands.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use ext_builder::cache::{self, Limits, Pruned, Transferred};
use ext_builder::settings::Settings;
use ext_builder::{CancelToken, Environment, Error, Options, Result};
use gpurig_host::text::counted;

use crate::shell;
use crate::shell::value;

/// Look at, shrink, move or share the cache of compiled objects.
#[derive(Args)]
#[command(after_help = "Example:\n  ext-builder cache info")]
pub(super) struct CacheArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show where the cache is and what it holds
    #[command(after_help = "Example:\n  ext-builder cache info --json")]
    Info,
    /// Remove the objects that were used longest ago; builds may run meanwhile
    #[command(after_help = "Example:\n  ext-builder cache prune --max-size 20G --older-than 30d")]
    Prune {
        /// Keep at most this much, such as 20G
        #[arg(long, value_name = "SIZE", required_unless_present = "older_than")]
        max_size: Option<String>,
        /// Remove what has not been used for this long, such as 30d
        #[arg(long, value_name = "AGE")]
        older_than: Option<String>,
        /// Prune the shared cache in this folder, and not your own
        #[arg(long, value_name = "DIR")]
        shared_cache: Option<String>,
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Send all objects to the shared cache
    #[command(after_help = "Example:\n  ext-builder cache push --shared-cache s3://our-bucket/gpurig")]
    Push {
        /// A folder, s3://, gs:// or a WebDAV address [default: GPURIG_SHARED_CACHE, else shared-cache in [tool.gpurig]]
        #[arg(long, value_name = "LOCATION")]
        shared_cache: Option<String>,
    },
    /// Write all objects to one file, for another machine
    #[command(after_help = "Example:\n  ext-builder cache export objects.tar.gz")]
    Export {
        /// The file to write
        file: PathBuf,
    },
    /// Add the objects of an exported file
    #[command(after_help = "Example:\n  ext-builder cache import objects.tar.gz")]
    Import {
        /// A file that `cache export` wrote
        file: PathBuf,
    },
}

impl CacheArgs {
    pub(super) fn run(self, json: bool, env: &Environment, cancel: &CancelToken) -> Result<()> {
        match self.action {
            Action::Info => cache::info(env, cancel).map(|info| shell::present(json, &info, &info))?,
            Action::Prune { max_size, older_than, shared_cache, dry_run } => {
                let unreadable =
                    |cause| Error::input(format!("--older-than: {cause}"), "write an age such as 30d or 12h");
                let mut limits = Limits::default();
                limits.size = value("--max-size", max_size)?;
                limits.age =
                    older_than.map(|age| humantime::parse_duration(&age).map_err(unreadable)).transpose()?;
                limits.dry_run = dry_run;
                let pruned @ Pruned { removed, freed, kept, kept_bytes, .. } = &match shared_cache {
                    Some(folder) => cache::prune_shared(&folder, &limits, env, cancel)?,
                    None => cache::prune(&limits, env, cancel)?,
                };
                let (verb, objects) =
                    (if dry_run { "Would remove" } else { "Removed" }, counted(*removed, "object"));
                let text = format!("{verb} {objects} ({freed}), which leaves {kept} ({kept_bytes})");
                shell::present(json, pruned, text);
            }
            Action::Push { shared_cache } => {
                let mut options = Options::default();
                options.shared_cache = shared_cache;
                Settings::read_sharing(env.dir(), env, &mut options)?;
                let sent @ Transferred { bytes, already_there, .. } =
                    &cache::push(options.shared_cache.as_deref(), env, cancel)?;
                let objects = counted(sent.objects, "object");
                let text =
                    format!("Pushed {objects} ({bytes}); the shared cache had {already_there} already");
                shell::present(json, sent, text);
            }
            Action::Export { file } => {
                let sent @ Transferred { objects, bytes, .. } = &cache::export(&file, env, cancel)?;
                let objects = counted(*objects, "object");
                shell::present(json, sent, format!("Exported {objects} ({bytes}) to {}", file.display()));
            }
            Action::Import { file } => {
                let got @ Transferred { bytes, already_there, .. } = &cache::import(&file, env, cancel)?;
                let objects = counted(got.objects, "object");
                let text = format!("Imported {objects} ({bytes}); the cache had {already_there} already");
                shell::present(json, got, text);
            }
        }
        Ok(())
    }
}
