//! The `gpurig` command, which hands most of its subcommands to the five tools.

mod accept;
mod cluster;
mod collectives;
mod hook;
mod init;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{env_provision, ext_builder, fleet, membw, mpi_launch, shell, toolchain_probe, workers};

const EXAMPLES: &str = "Examples:
  gpurig flash-attn --for-model Qwen/Qwen3-8B --install
  gpurig init
  gpurig doctor
  gpurig accept -H 'node[01-64]'";

/// Take a GPU machine or cluster from bare to proven.
#[derive(Parser)]
#[command(name = "gpurig", version, after_help = EXAMPLES, subcommands = DOORS.iter().map(Door::grammar))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::InitArgs),
    Accept(accept::AcceptArgs),
    Collectives(collectives::CollectivesArgs),
    #[command(subcommand, hide = true)]
    Hook(hook::Question),
}

#[derive(Clone, Copy)]
enum Tool {
    EnvProvision,
    ExtBuilder,
    Membw,
    MpiLaunch,
    ToolchainProbe,
}

/// A subcommand that belongs to a tool.
enum Door {
    /// The tool has a subcommand of this name.
    Part(&'static str, Tool),
    /// It is the whole tool.
    Whole(&'static str, Tool),
}

const DOORS: [Door; 11] = [
    Door::Part("flash-attn", Tool::ExtBuilder),
    Door::Part("build", Tool::ExtBuilder),
    Door::Part("explain", Tool::ExtBuilder),
    Door::Part("cache", Tool::ExtBuilder),
    Door::Part("hipify", Tool::ExtBuilder),
    Door::Whole("probe", Tool::ToolchainProbe),
    Door::Part("doctor", Tool::ToolchainProbe),
    Door::Part("check-wheel", Tool::ToolchainProbe),
    Door::Whole("env", Tool::EnvProvision),
    Door::Whole("membw", Tool::Membw),
    Door::Whole("launch", Tool::MpiLaunch),
];

/// Runs `gpurig` with this process's arguments. `set_variable` is as for [`membw::main`].
pub fn main(set_variable: fn(&str, &str)) -> ExitCode {
    shell::own::IS_FRONT_DOOR.get_or_init(|| ());
    if let Some(code) = workers::serve_if_worker().or_else(fleet::serve_if_asked) {
        return code;
    }
    let mut words: Vec<OsString> = std::env::args_os().collect();
    // Only the flags that all commands share may stand before the subcommand, and they take no values.
    let place = (1..words.len())
        .find(|&place| !["--json", "--verbose", "-v"].iter().any(|flag| words[place] == *flag));
    let word = place.and_then(|place| words[place].to_str()).unwrap_or_default().to_owned();
    let mut rename = |name: String, tool| {
        words.remove(place?);
        words[0] = name.into();
        Some(tool)
    };
    let by_own_name = Tool::ALL.into_iter().find(|tool| tool.name() == word && place == Some(1));
    let tool = match (DOORS.iter().find(|door| door.name() == word), by_own_name) {
        (Some(Door::Part(_, tool)), _) => Some(*tool),
        (Some(Door::Whole(name, tool)), _) => rename(format!("gpurig {name}"), *tool),
        // That is how the wheel's five programs call this one.
        (_, Some(tool)) => rename(word, tool),
        _ => (word == ::membw::Container::WORKER_FLAG).then_some(Tool::Membw),
    };
    match tool {
        Some(Tool::EnvProvision) => env_provision::main(words),
        Some(Tool::ExtBuilder) => ext_builder::main(words),
        Some(Tool::Membw) => membw::main(words, set_variable),
        Some(Tool::MpiLaunch) => mpi_launch::main(words),
        Some(Tool::ToolchainProbe) => toolchain_probe::main(words),
        None => shell::main(words, |Cli { command }, json| match command {
            Command::Init(args) => shell::run(json, |_| args.run(json)),
            Command::Accept(args) => shell::run(json, |cancel| args.run(json, cancel)),
            Command::Collectives(args) => shell::run(json, |cancel| args.run(json, cancel)),
            Command::Hook(question) => shell::run(json, |cancel| question.answer(cancel)),
        }),
    }
}

impl Tool {
    const ALL: [Self; 5] =
        [Self::EnvProvision, Self::ExtBuilder, Self::Membw, Self::MpiLaunch, Self::ToolchainProbe];

    fn name(self) -> &'static str {
        ["env-provision", "ext-builder", "membw", "mpi-launch", "toolchain-probe"][self as usize]
    }

    fn grammar(self) -> clap::Command {
        match self {
            Self::EnvProvision => env_provision::grammar(),
            Self::ExtBuilder => ext_builder::grammar(),
            Self::Membw => membw::grammar(),
            Self::MpiLaunch => mpi_launch::grammar(),
            Self::ToolchainProbe => toolchain_probe::grammar(),
        }
    }
}

impl Door {
    fn name(&self) -> &'static str {
        let (Self::Part(name, _) | Self::Whole(name, _)) = self;
        name
    }

    /// For the help and the completions. The tool itself reads the command line.
    fn grammar(&self) -> clap::Command {
        let grammar = match self {
            Self::Whole(name, tool) => tool.grammar().name(name),
            Self::Part(name, tool) => {
                let whole = tool.grammar();
                whole.find_subcommand(name).cloned().unwrap_or_default().args(whole.get_arguments())
            }
        };
        grammar.display_order(DOORS.iter().take_while(|door| door.name() != self.name()).count() + 1)
    }
}
