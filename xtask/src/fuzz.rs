//! Running each `fuzz_` test under libFuzzer.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use gpurig_host::Environment;

use crate::tools::{Result, cargo, host_target, root};

const DIR: &str = "target/fuzz";
const FLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";
const WITH_PARSERS: [&str; 8] = [
    "env-provision",
    "ext-builder",
    "gpurig-host",
    "gpurig-python",
    "gpurig-slurm",
    "membw",
    "mpi-launch",
    "toolchain-probe",
];

struct Target {
    program: String,
    test: String,
    name: String,
}

/// Gives `seconds` to each target whose name holds `word`, one to a core.
pub(crate) fn run(seconds: &str, word: &str) -> Result {
    seconds.parse::<std::num::NonZeroU32>().map_err(|_| "give the seconds for each parser, such as 300")?;
    let mut targets = build()?;
    targets.retain(|target| target.name.contains(word));
    if targets.is_empty() {
        return Err(format!("no fuzz target has `{word}` in its name").into());
    }
    let (queue, failed) = (Mutex::new(targets.iter()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(target) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            match fuzz(target, seconds) {
                Ok(summary) => println!("{}: {summary}", target.name),
                Err(error) => failed.lock().into_iter().for_each(|mut all| all.push(error.to_string())),
            }
        }
    };
    let cores = gpurig_host::limits::cores(&Environment::current()?).get();
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let failed = failed.into_inner()?;
    if failed.is_empty() { Ok(()) } else { Err(failed.join("\n").into()) }
}

fn build() -> Result<Vec<Target>> {
    // With a target named, the flags do not reach build scripts.
    let mut test = cargo(&["test", "--lib", "--no-run", "--locked", "--target", &host_target()]);
    test.args(["--target-dir", DIR, "--message-format", "json-render-diagnostics"]);
    test.args(WITH_PARSERS.iter().flat_map(|package| ["--package", package]));
    test.env("RUSTFLAGS", FLAGS).env("CARGO_PROFILE_DEV_OPT_LEVEL", "1").env("CARGO_INCREMENTAL", "0");
    let built = test.current_dir(root()).stderr(Stdio::inherit()).output()?;
    if !built.status.success() {
        return Err("the fuzz targets did not build".into());
    }
    let mut targets = Vec::new();
    for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>() {
        let message = message?;
        let (Some(program), Some(library)) =
            (message["executable"].as_str(), message["target"]["name"].as_str())
        else {
            continue;
        };
        let listing = String::from_utf8(Command::new(program).args(["--list", "::fuzz_"]).output()?.stdout)?;
        targets.extend(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(|test| Target {
            program: program.into(),
            test: test.into(),
            name: format!("{library}-{}", test.rsplit("fuzz_").next().unwrap_or(test)),
        }));
    }
    Ok(targets)
}

/// Returns libFuzzer's last line.
fn fuzz(target: &Target, seconds: &str) -> Result<String> {
    let dir = root().join(DIR).join(&target.name);
    fs::create_dir_all(&dir)?;
    let (path, mut command) = (dir.join("log"), Command::new(&target.program));
    command.args(["--exact", "--nocapture", &target.test]).stdout(Stdio::null()).stderr(File::create(&path)?);
    let status = command.env("GPURIG_FUZZ_DIR", &dir).env("GPURIG_FUZZ_SECONDS", seconds).status()?;
    let log = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
    let done = log.lines().rfind(|line| status.success() && line.starts_with("Done "));
    Ok(done
        .ok_or_else(|| format!("{} failed: its log and the input are in {}", target.name, dir.display()))?
        .into())
}
