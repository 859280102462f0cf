//! Taking from a log what its tools said in the run that failed, whatever has saved it.

use std::sync::LazyLock;

use regex::Regex;

use super::diagnose::pattern;

static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[\d;]*[mK]|╰─> "));
static PREFIXES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xm)^((
            (\#\d+\x20)?\d+\.\d+                                  # Docker
          | ([^\t\n]*\t){0,2}\[?\d{4}-\d\d-\d\dT[\d:.,]+Z?\]?     # CI services, and pip --log
          | \[rank\d+\]: | \x20*\d+:                              # torchrun, and srun --label
        )(\x20|$))+",
    )
});
static FAILED_STEP: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(#\d+ )ERROR: "));
/// uv and CMake may break a line between an error and its place.
static BROKEN_PLACE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)((?::\d+|\(\d+\)):(?: fatal)?) *\n *((?:fatal )?error\b)"));
/// The last words of pip, uv, setuptools and gpurig after a run that went well.
static SUCCESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^ *(Successfully (installed|built) |Installed \d+ package|removing build/bdist|Finished processing dependencies|Verified: )",
    )
});

/// `log` without colours and the prefixes of its lines.
pub(super) fn plain(log: &str) -> String {
    // A progress bar ends its line with a carriage return alone.
    let mut log = COLOUR.replace_all(log, "").replace("\r\n", "\n").replace('\r', "\n");
    // Docker mixes the lines of the steps that it runs at once.
    if let Some(step) = FAILED_STEP.captures(&log).map(|found| found[1].to_owned()) {
        log = Vec::from_iter(log.lines().filter(|line| line.contains(&step))).join("\n");
    }
    BROKEN_PLACE.replace_all(&PREFIXES.replace_all(&log, ""), "$1 $2").into_owned()
}

/// The lines of a [`plain`] log that may tell of a failure, without its commands.
pub(super) fn since_the_last_success(log: &str) -> Vec<&str> {
    let mut lines: Vec<_> = log.lines().map(str::trim_end).filter(|line| !line.starts_with("$ ")).collect();
    // pip also names the packages that it did build or install, beside those that it could not.
    if !lines.iter().enumerate().any(|(place, line)| names_a_lasting_failure(line, &lines[place..])) {
        lines.drain(..lines.iter().rposition(|line| SUCCESS.is_match(line)).map_or(0, |place| place + 1));
    }
    lines
}

fn names_a_lasting_failure(line: &str, later: &[&str]) -> bool {
    let Some(failed) = line.trim_start().strip_prefix("Failed to build ") else { return false };
    let installed = later.iter().filter_map(|line| line.trim_start().strip_prefix("Successfully installed "));
    let installed: Vec<_> = installed
        .flat_map(str::split_whitespace)
        .filter_map(|release| Some(gpurig_python::package_name(release.rsplit_once('-')?.0)))
        .collect();
    failed.split_whitespace().any(|name| !installed.contains(&gpurig_python::package_name(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_saving_a_log_gives_the_same_lines() {
        let prefixes = [
            "2025-01-01T10:00:00.1234567Z #12 34.5 ",
            "[2025-01-01T10:00:00.123Z] ",
            "build\tInstall it\t2025-01-01T10:00:00.1234567Z ",
            "2025-01-01T10:00:00,123 ",
            "\x1b[91m#12 3.4 ",
            "34.56 ",
            " 7: [rank7]: ",
        ];
        for prefix in prefixes {
            let log = format!("{prefix}a\r\n{}\r\n{prefix}  KeyError: 1: b", prefix.trim_end());
            assert_eq!(plain(&log), "a\n\n  KeyError: 1: b", "{prefix}");
        }
    }

    #[test]
    fn only_a_success_of_the_same_work_ends_a_failure() {
        let lasts = |end: &str| {
            since_the_last_success(&plain(&format!("#8 3.1 KeyError\n{end}"))).contains(&"KeyError")
        };
        assert!(lasts("#8 ERROR: it failed\n#9 3.4 Successfully installed a-1"));
        assert!(lasts("Failed to build a b\nSuccessfully installed a-1"));
        assert!(!lasts("Failed to build a_b\nSuccessfully installed A-b-1.0 c-2"));
        assert!(!lasts("removing build/bdist.linux-x86_64/wheel"));
    }
}
