//! The `membw` command.

mod args;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use args::Args;
use gpurig_host::fs;
use membw::{Backend, CancelToken, Container, Environment, Error, Event, Finding, Report, Result, Severity};

use crate::shell;

/// Where the programs that calibrate kernels look for it.
const DEFAULT_REPORT: &str = ".humanize/lightop-agent/device-bandwidth.txt";

/// Runs `membw` with this process's arguments. HIP reads its choice of devices from the process's own variables,
/// so `set_variable` is called for that before any thread is started.
pub fn main(set_variable: fn(&str, &str)) -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if let [_, flag, order] = &words[..]
        && flag == Container::WORKER_FLAG
    {
        shell::print(Container::work(&order.to_string_lossy(), std::io::stdin()));
        return ExitCode::SUCCESS;
    }
    let args: Args = match shell::parse_or_complete(words) {
        Ok(args) => args,
        Err(code) => return code,
    };
    if let Some(devices) = args.hip_visible_devices() {
        set_variable("HIP_VISIBLE_DEVICES", devices);
    }
    shell::run(args.json, |cancel| {
        let report = measure_and_save(&args, cancel)?;
        if args.json {
            shell::print_json(&report);
        } else {
            shell::print(report.to_string().trim_end());
        }
        report.findings.iter().for_each(shell::tell_finding);
        Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn measure_and_save(args: &Args, cancel: &CancelToken) -> Result<Report> {
    let mut env = Environment::current()?;
    if let (Some(dir), None) = (args.workdir(), &args.docker) {
        let real = env.absolute(&dir).canonicalize().ok().filter(|real| real.is_dir());
        let absent =
            || Error::input(format!("--workdir {} is not a folder", dir.display()), "name one that exists");
        env.set_dir(real.ok_or_else(absent)?);
    }
    let request = args.request(&env)?;
    let container =
        args.docker.as_deref().map(|name| find_container(name, args, &env, cancel)).transpose()?;
    let mut report = match &container {
        Some(container) => container.measure(&request, cancel)?,
        None => membw::measure(&request, &env, cancel, &|event| {
            if let Event::Step(text) = event {
                shell::tell(text);
            }
        })?,
    };

    let text = report.to_string();
    // A node that overwrote its baseline would set its own standard. In a container it may have another path.
    let read =
        |path: &Path| std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let baseline = args.baseline.as_ref().and_then(|file| read(&env.absolute(file)));
    let kept = |path: &Path| format!("Left {} as it is, since it holds the baseline", path.display());
    let save_here = |path: &Path, contents: &str| match env.absolute(path) {
        path if baseline.is_some() && path.is_file() && read(&path) == baseline => Ok(kept(&path)),
        path => fs::save(&path, contents).map(|()| format!("Wrote {}", path.display())),
    };
    let saved_report =
        report_file(args, &report).map(|file| match (&container, Path::new(&report.cwd).join(&file)) {
            (None, _) => save_here(&file, &text),
            (Some(container), path)
                if baseline.is_some() && container.read(&path, cancel).ok() == baseline =>
            {
                Ok(kept(&path))
            }
            (Some(container), path) => container
                .save(&path, &text, cancel)
                .map(|()| format!("Wrote {} inside the container", path.display())),
        });
    let saved_copy = args.host_output.as_ref().map(|file| save_here(file, &text));
    let saved_chart = args.chart.as_ref().map(|file| save_here(file, &report.chart()?));
    // The figures are printed even if a file cannot be written.
    for saved in [saved_report, saved_copy, saved_chart].into_iter().flatten() {
        match saved {
            Ok(said) => shell::tell(said),
            Err(error) => {
                let fix = "name a file that you can write to; for no report file, give --output ''";
                report.findings.push(Finding::new(Severity::Error, "not-saved", error.to_string(), fix));
            }
        }
    }
    Ok(report)
}

/// The CPU's figures and those of a failed check go to a file only by name, since readers calibrate by the default one.
fn report_file(args: &Args, report: &Report) -> Option<PathBuf> {
    let is_of_gpu = report.devices.iter().any(|device| device.info.backend != Backend::Cpu);
    let file = args.output.clone().or((is_of_gpu && report.passed()).then(|| DEFAULT_REPORT.into()));
    file.filter(|file| !file.is_empty()).map(PathBuf::from)
}

fn find_container(name: &str, args: &Args, env: &Environment, cancel: &CancelToken) -> Result<Container> {
    if name.trim().is_empty() {
        return Err(Error::input(
            "--docker is empty",
            "name a container, or leave the flag out to measure this machine",
        ));
    }
    let workdir = args.workdir().ok_or_else(|| {
        Error::input("--workdir is required with --docker", "name a folder inside the container")
    })?;
    let program = gpurig_host::IoContext::cannot(std::env::current_exe(), "find", Path::new("membw"))?;
    let mut container = Container::find(name, workdir, program, env, cancel)?;
    container.hip_visible_devices = args.hip_visible_devices().map(Into::into);
    shell::tell(format_args!("Measuring in the container {name}"));
    Ok(container)
}
