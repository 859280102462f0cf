//! `--help` and `--completions`.

use crate::harness::{Desk, PROGRAMS};
use crate::run::run;

/// The help of `command` and of all that lie under it.
fn pages(desk: &Desk, command: &str) -> Vec<(String, String)> {
    let page = run(&mut desk.command(&format!("{command} --help"))).succeeded().stdout;
    let listed =
        page.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names =
        listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let below =
        names.filter(|name| *name != "help").flat_map(|name| pages(desk, &format!("{command} {name}")));
    below.chain([(command.into(), page.clone())]).collect()
}

#[test]
fn each_command_has_an_example_whose_flags_exist() {
    let desk = Desk::new();
    for program in PROGRAMS {
        let pages = pages(&desk, program);
        let known: String = pages.iter().map(|(_, page)| page.split("\nExample").next().unwrap()).collect();
        for (command, page) in &pages {
            let (_, examples) =
                page.split_once("\nExample").unwrap_or_else(|| panic!("{command} has no example"));
            assert!(examples.contains(command), "{command}: {examples}");
            let words = examples.lines().flat_map(|line| {
                line.split_whitespace().skip_while(|word| *word != program).take_while(|word| *word != "--")
            });
            for flag in words.filter(|word| word.starts_with("--")) {
                assert!(known.contains(flag), "{command} has no {flag}");
            }
        }
    }
}

#[test]
fn bash_completes_a_flag_of_each_program() {
    let desk = Desk::new();
    for program in PROGRAMS {
        let script = format!(
            r#"eval "$({program} --completions bash)"; COMP_WORDS=({program} --vers); COMP_CWORD=1
            $(complete -p {program} | sed -E "s/.* -F ([^ ]+) .*/\1/") {program} --vers {program}; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(run(&mut desk.command(&format!("bash -c '{script}'"))).succeeded().stdout, "--version\n");
        for shell in ["zsh", "fish"] {
            assert!(
                run(&mut desk.command(&format!("{program} --completions {shell}")))
                    .succeeded()
                    .stdout
                    .contains(program)
            );
        }
    }
}
