//! Reading the log of a program that failed.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::LazyLock;

use gpurig_host::address::redact;
use gpurig_host::text;
use regex::Regex;

use super::saved_log;

const SIGKILL: i32 = 9;
const CONTEXT_LINES: usize = 2;
const LONGEST_LINE: usize = 400;

/// What GCC, Clang, nvcc and a shell print when a step is killed or an allocation fails.
const OUT_OF_MEMORY: [&str; 8] = [
    "killed signal terminated program",
    "unable to execute command: killed",
    "died due to signal 9",
    "out of memory",
    "virtual memory exhausted",
    "cannot allocate memory",
    "memory allocation failure",
    "instance of 'std::bad_alloc'",
];
const LONGEST_MESSAGE: usize = 10;

pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are tested")
}

/// An error of a compiler, an assembler, a linker or CMake, at the start of a line.
static OF_A_TOOL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)^(
            [^\s|][^|:]*(:\d+(:\d+)?|\(\d+\)|\(\.text\S*\)):\x20((fatal|catastrophic|Fatal|internal\x20compiler)\x20)?[eE]rror\b
          | (\S*(cc1plus|cc1|gcc|g\+\+|c\+\+|cc|clang\S*|hipcc|lld)(-[\d.]+)?|<command-line>):\x20((fatal|internal\x20compiler)\x20)?error:
          | (nvcc|ptxas|nvlink|fatbinary|cicc)\x20.*\b(fatal|error)\x20+:
          | (Catastrophic|Internal|Error:\x20Internal\x20Compiler)\x20[eE]rror
          | \S*\bld(\.\w+)?:\x20(cannot|error|final\x20link|.*multiple\x20definition|.*can\x20not\x20be\x20used)
          | [^\s|][^|]*\bundefined\x20reference\x20to\x20
          | Cannot\x20create\x20temporary\x20file\x20in\x20
          | \S*sh:\x20.*(not\x20found$|\x20Killed\x20)
          | fatal\x20error:\x20 | CMake\x20Error | ninja:\x20error | Killed$
        )",
    )
});
static EXCEPTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(\w+\.)*\w*(Error|Exception)(: |:?$)|^error: "));
/// What is left to show where no tool or exception has spoken.
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(ERROR:|error:|×) "));
/// These only say that something else has failed.
static ECHO: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"CalledProcessError|Error compiling objects|Error building extension|ChildFailedError|Pip failed|(Compile|Link|DistutilsExec)Error|^error: ([a-z-]+$|[Cc]ommand .*(exit|returned)|Failed to |The build backend|Call to )",
    )
});
/// uv and CMake break the long lines that they quote.
static WRAPPER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(× Failed to |CMake Error)"));
/// A file and a line, as gcc, clang and nvcc write them.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:In file included from|from)? ?([^\s:(|][^:(|]*)[:(](\d+)[:,)]|at line (\d+) of (.+)$")
});
/// The headers of the system, a toolkit or an installed package.
static FOREIGN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(site|dist)-packages/|^/usr/(include|lib)|^/opt/(rocm|dtk)|/cuda[^/]*/(.*/)?include/|/include/(c\+\+|python3|cccl|crt)",
    )
});

/// Secrets go first, since an address that has been cut short is no longer known for one.
pub(crate) fn read_log(path: &Path) -> String {
    redact(&String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()))
}

pub(crate) fn ran_out_of_memory(status: ExitStatus, log: &str) -> bool {
    // Indented lines quote the source, and a diagnostic with a line number is about the source.
    let about_source =
        |line: &str| line.starts_with([' ', '$']) || line.contains(": warning") || line.contains("#error");
    let says_so = |line: &str| {
        line == "killed" || line.contains(" killed  ") || OUT_OF_MEMORY.iter().any(|sign| line.contains(sign))
    };
    status.signal() == Some(SIGKILL)
        || status.code() == Some(128 + SIGKILL)
        || log.to_lowercase().lines().any(|line| !about_source(line) && says_so(line))
}

/// The error that stopped a program, or failing that the end of its log.
pub(crate) fn error_or_end(log: &str) -> String {
    let lines = || Vec::from_iter(log.lines().filter(|line| !line.starts_with("$ ")).map(shorten)).join("\n");
    real_error(log)
        .filter(|error| !error.lines().take(1).any(|line| ECHO.is_match(line)))
        .unwrap_or_else(|| text::tail(&lines(), LONGEST_MESSAGE))
}

/// The error that stopped a build or an import, however many warnings come before it and echoes after it.
/// It begins at the user's own line where that is known. There is none in a log that ends in success.
pub(crate) fn real_error(log: &str) -> Option<String> {
    let log = saved_log::plain(log);
    let lines = saved_log::since_the_last_success(&log);
    let holds = |line: &&str, pattern: &Regex| pattern.is_match(line.trim_start());

    let of_tools: Vec<_> = (0..lines.len()).filter(|&place| holds(&lines[place], &OF_A_TOOL)).collect();
    let exception = deepest_exception(&lines);
    // An error that came before a build's own exception was that of a test which was allowed to fail.
    let is_last_word = |&place: &usize| {
        of_tools.last().is_none_or(|last| *last < place) && !follows_a_compile(&lines[..place])
    };
    let first = first_fatal(&lines, &of_tools);
    // CMake quotes, further in, the compiler that it could not use.
    let is_quoted = |outer: usize, inner: usize| {
        lines[outer].contains("CMake Error")
            && (outer + 1..=inner).all(|at| lines[at].is_empty() || indent(lines[at]) > indent(lines[outer]))
    };
    let first = first.map(|outer| {
        of_tools.iter().find(|inner| *inner > outer && is_quoted(*outer, **inner)).unwrap_or(outer)
    });
    let (place, is_compile) = match (exception.filter(is_last_word), first) {
        (None, Some(&place)) => (place, !lines[place].contains("CMake Error")),
        _ => (exception.or_else(|| lines.iter().position(|line| holds(line, &COMPLAINT)))?, false),
    };
    let depth = indent(lines[place]);
    let is_wrapped = lines[..place].iter().any(|line| holds(line, &WRAPPER));
    let belongs = |line: &&&str| match is_compile {
        true if is_wrapped && indent(line) == depth => {
            !line.is_empty() && !holds(line, &OF_A_TOOL) && !holds(line, &ECHO) && !holds(line, &PLACE)
        }
        true => indent(line) > depth,
        false => {
            line.is_empty()
                || indent(line) >= depth && !holds(line, &ECHO) && !is_an_ending(line.trim_start())
        }
    };
    let rest = lines[place + 1..].iter().take_while(belongs).filter(|line| !line.is_empty());
    let shown = [&lines[place]].into_iter().chain(rest.take(if is_compile {
        CONTEXT_LINES
    } else {
        LONGEST_MESSAGE
    }));
    let own = is_compile.then(|| own_line(&lines, place, &of_tools)).flatten();
    Some(Vec::from_iter(own.into_iter().chain(shown.map(|line| shorten(&line[depth..])))).join("\n"))
}

/// Which of the tools' errors at the places `errors` stopped the build. Earlier ones were of tests that may fail.
fn first_fatal<'a>(lines: &[&str], errors: &'a [usize]) -> Option<&'a usize> {
    let starts = |line: &&str, start: &str| line.trim_start().starts_with(start);
    let after = |start: usize| errors.iter().filter(move |place| **place >= start);
    if let Some(failed) = lines.iter().position(|line| starts(line, "FAILED: ")) {
        return after(failed).next().or(errors.first());
    }
    let begun = lines[..*errors.last()?].iter().rposition(|line| starts(line, "building '")).unwrap_or(0);
    // The build went on without a program that a shell did not find.
    let lacks_a_program = |place: usize| lines[place].contains("sh: ") && lines[place].ends_with("not found");
    after(begun).find(|place| !lacks_a_program(**place)).or(errors.last())
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// The last exception that is no echo, or the one that it names as its direct cause, or the failed import that it rewords.
fn deepest_exception(lines: &[&str]) -> Option<usize> {
    let mut found = None;
    for (place, line) in lines.iter().map(|line| line.trim_start()).enumerate().rev() {
        if EXCEPTION.is_match(line) && !ECHO.is_match(line) {
            let is_its_cause = |last: usize| {
                let says = |words| lines[place..last].iter().any(|line| line.contains(words));
                let are_imports =
                    [line, lines[last].trim_start()].iter().all(|own| own.starts_with("ImportError"));
                says("was the direct cause") || are_imports && says("During handling of the above")
            };
            if !found.is_none_or(is_its_cause) {
                break;
            }
            found = Some(place);
        }
    }
    found
}

/// Whether a tool's failure is what the exception after these lines passes on.
fn follows_a_compile(before: &[&str]) -> bool {
    let has = |start: &str| before.iter().any(|line| line.trim_start().starts_with(start));
    has("FAILED: ") || has("CMake Error")
}

fn is_an_ending(line: &str) -> bool {
    [
        "[end of output]",
        "The above exception",
        "During handling",
        "Traceback (",
        "hint: ",
        "note: This error",
        "-- Configuring",
        "Call Stack",
    ]
    .iter()
    .any(|start| line.starts_with(start))
}

/// For an error in a header that is not the user's, the line of theirs that led to it.
fn own_line(lines: &[&str], error: usize, errors: &[usize]) -> Option<String> {
    let place = |line: &str| {
        let found = PLACE.captures(line.trim_start())?;
        let (file, number) =
            (found.get(1).or(found.get(4))?.as_str(), found.get(2).or(found.get(3))?.as_str());
        Some((format!("{file}:{number}"), FOREIGN.is_match(file) && !file.contains("/source-copy/")))
    };
    place(lines[error]).filter(|(_, is_foreign)| *is_foreign)?;
    let is_another = |at: &usize| {
        errors.contains(at) || lines[*at].contains(": warning") || lines[*at].contains("FAILED: ")
    };
    // The notes of a macro follow the error. A template's uses and the includes come before it.
    let after = (error + 1..lines.len()).take_while(|at| !is_another(at));
    let before = (0..error).rev().take_while(|at| !is_another(at));
    let marks = ["in expansion of macro", "at line ", "required from", "requested here", "from "];
    let tells = |at: &usize| marks.iter().any(|mark| lines[*at].contains(mark));
    let (own, _) = after
        .take_while(|at| !lines[*at].contains("In file included"))
        .chain(before)
        .filter(tells)
        .filter_map(|at| place(lines[at]))
        .find(|(_, is_foreign)| !is_foreign)?;
    Some(format!("{own}: this line leads to an error in a header"))
}

/// Template names run to thousands of characters.
fn shorten(line: &str) -> String {
    line.char_indices()
        .nth(LONGEST_LINE)
        .map_or_else(|| line.into(), |(end, _)| format!("{}...", &line[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_error_is_found_behind_warnings() {
        let warnings = "a.h:1:2: warning: no error: here\n    1 | puts(\"error: x\");\n".repeat(500);
        let log = format!(
            "$ nvcc -Werror: a.cu\n{warnings}a.cu(7): error: identifier \"x\" is undefined\n    x;\n    ^\n\na.cu(9): error: later\n"
        );
        assert_eq!(error_or_end(&log), "a.cu(7): error: identifier \"x\" is undefined\n    x;\n    ^");
        assert_eq!(
            error_or_end("$ nvcc\nnvcc fatal   : Unknown option '--x'\n"),
            "nvcc fatal   : Unknown option '--x'"
        );
        assert_eq!(error_or_end("$ cc\nSegmentation fault\n"), "Segmentation fault");
    }

    #[test]
    fn a_kill_is_told_from_an_error_that_mentions_memory() {
        let failed = ExitStatus::from_raw(1 << 8);
        assert!(ran_out_of_memory(ExitStatus::from_raw(SIGKILL), ""));
        assert!(ran_out_of_memory(failed, "Killed\n"));
        assert!(ran_out_of_memory(failed, "g++: fatal error: Killed signal terminated program cc1plus\n"));
        assert!(!ran_out_of_memory(
            failed,
            "a.cc:1:2: error: expected ';'\n    1 | throw \"out of memory\"\n"
        ));
    }

    #[test]
    fn a_traceback_gives_its_exception() {
        let log =
            "noise\nTraceback (most recent call last):\n  File \"x\"\n    import y\nImportError: no y\n";
        assert_eq!(error_or_end(log), "ImportError: no y");
    }

    #[test]
    fn an_exception_beats_a_test_that_was_allowed_to_fail_and_an_echo_does_not() {
        let probe = "/usr/bin/ld: cannot find -laio\nTraceback (most recent call last):\n  File \"x\"\n";
        assert_eq!(error_or_end(&format!("{probe}AssertionError: no op")), "AssertionError: no op");
        assert_eq!(
            error_or_end(&format!("{probe}RuntimeError: Error compiling objects")),
            "/usr/bin/ld: cannot find -laio"
        );
        let guessed = "#7 1.5 urllib.error.HTTPError: 404\n#7 1.6 k.cu(1): \x1b[31merror\x1b[0m: no\nerror: command 'nvcc' failed with exit code 1";
        assert_eq!(error_or_end(guessed), "k.cu(1): error: no");
    }

    #[test]
    fn what_wraps_an_error_does_not_hide_it() {
        for (log, error) in [
            ("  RuntimeError: \n  CUDA differs\n  [end of output]", "RuntimeError:\nCUDA differs"),
            ("Collecting a\rERROR: No matching distribution", "ERROR: No matching distribution"),
            ("[rank0]: KeyError: a\nelastic.ChildFailedError:", "KeyError: a"),
            (
                "  KeyError: a\nFailed to build a\nSuccessfully installed b\nCondaEnvException: Pip failed",
                "KeyError: a",
            ),
            (
                "KeyError: a\nThe above exception was the direct cause of the following exception:\nImportError: b",
                "KeyError: a",
            ),
            (
                "FAILED: a.o\n/bin/sh: 1: nvcc: not found\nurllib.error.HTTPError: 404",
                "/bin/sh: 1: nvcc: not found",
            ),
            ("ImportError: a\nDuring handling of the above exception\nImportError: b", "ImportError: a"),
            ("KeyError: a\nDuring handling of the above exception\nImportError: b", "ImportError: b"),
            (
                "× Failed to build `a`\n  k.cu:3:6:\n  error: cannot\n  convert\n  k.cu:4:1: note: a",
                "k.cu:3:6: error: cannot\nconvert",
            ),
            ("CMake Error at a:1:\n  The output was:\n\n  b.h:1:2: error: no\n", "b.h:1:2: error: no"),
        ] {
            assert_eq!(real_error(log).as_deref(), Some(error));
        }
    }

    #[test]
    fn a_test_that_the_build_survived_does_not_hide_its_error() {
        for probe in ["/usr/bin/ld: cannot find -lcuda\nbuilding 'x' extension", "/bin/sh: 1: git: not found"]
        {
            let log = format!("{probe}\nm.c:3:1: error: no\nerror: command 'gcc' failed with exit code 1");
            assert_eq!(error_or_end(&log), "m.c:3:1: error: no");
        }
    }

    #[test]
    fn an_error_in_a_header_begins_at_the_users_own_line() {
        let header = "/env/site-packages/torch/a.h";
        let logs = [
            format!(
                "In file included from m.cpp:1:\n{header}:9:1: error: no\nm.cpp:3:4: note: in expansion of macro 'A'"
            ),
            format!(
                "{header}: In instantiation of 'f':\nm.cpp:3:4:   required from here\n{header}:9:1: error: no"
            ),
            format!(
                "In file included from {header}:2,\n                 from m.cpp:3:\n{header}:9:1: error: no"
            ),
            format!(
                "{header}(9): error: no\n   f();\n   ^\n     detected during instantiation of \"f\" at line 3 of m.cpp"
            ),
        ];
        logs.iter().for_each(|log| {
            assert!(error_or_end(log).starts_with("m.cpp:3: this line"), "{}", error_or_end(log))
        });
    }

    #[test]
    fn fuzz_logs() {
        gpurig_fuzz::text(
            &[
                "a.cu(3): warning: x\na.cu(4): error: y\n  code\n",
                "Traceback (most recent call last):\n  File \"a\"\nValueError: b\n",
            ],
            |log| real_error(log).is_some(),
        );
    }
}
