//! Files as editors and other systems save them give the result of clean ones.

use crate::harness::{Desk, STORED};
use crate::run::run;

const BUILD: &str = "--dry-run --arch 90 --jobs 1 --memory 2G";

/// `comment` starts one, in a format that has them.
fn variants(clean: &str, comment: Option<&str>) -> [(&'static str, String); 7] {
    let remark = comment.map(|start| format!("{start} größe 尺寸\n")).unwrap_or_default();
    [
        ("a byte-order mark", format!("\u{feff}{clean}")),
        ("CRLF", clean.replace('\n', "\r\n")),
        ("blank lines", format!("\n\n{}", clean.replace('\n', "\n\n"))),
        ("spaces at the ends of lines", clean.replace('\n', " \t\n")),
        ("no last newline", clean.trim_end().into()),
        ("text beyond ASCII", format!("{remark}{clean}")),
        ("all at once", format!("\u{feff}{remark}\n{clean}").replace('\n', "  \r\n")),
    ]
}

#[test]
fn each_command_prints_the_same_however_its_file_was_saved() {
    let desk = Desk::new();
    let cases = [
        ("environment.toml", Some("#"), "env-provision apply --dry-run".into(), "demo"),
        ("hostfile", Some("#"), "mpi-launch --dry-run --hostfile hostfile true".into(), "node02:4"),
        (
            "stored/profile.toml",
            Some("#"),
            "mpi-launch --dry-run --profile stored/profile.toml -H a:1,b:1 true".into(),
            "2222",
        ),
        ("test.log", Some("#"), "mpi-launch parse test.log --json".into(), "189.649"),
        ("config.json", None, format!("ext-builder flash-attn --for-model config.json {BUILD}"), "128"),
        (
            "stored/recipe.toml",
            Some("#"),
            format!("ext-builder build ./sample --recipe stored/recipe.toml {BUILD}"),
            "sample",
        ),
        (
            "stored/facts.json",
            None,
            "toolchain-probe doctor --facts stored/facts.json --json".into(),
            "node01",
        ),
    ];
    for (file, comment, line, expected) in cases {
        let (clean, line): (_, String) = (std::fs::read_to_string(desk.path(file)).unwrap(), line);
        let printed = run(&mut desk.command(&line)).succeeded().stdout;
        assert!(printed.contains(expected), "{line}: {printed}");
        for (how, text) in variants(&clean, comment) {
            desk.write(file, text);
            let again = run(&mut desk.command(&line));
            assert_eq!(again.stdout, printed, "{file} with {how}: {}", again.stderr);
        }
        let wide: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        desk.write(file, wide);
        let again = run(&mut desk.command(&line));
        assert!(
            again.stdout == printed || again.code == Some(2) && again.stderr.contains("UTF-"),
            "{file}: {again:?}"
        );
        desk.write(file, clean);
    }
}

#[test]
fn manifests_and_baselines_read_the_same_however_they_were_saved() {
    let (desk, read) =
        (Desk::new(), |name: &str| std::fs::read_to_string(format!("{STORED}/{name}")).unwrap());
    let manifest: fn(&std::path::Path) -> String =
        |path| format!("{:?}", ext_builder::manifest::Manifest::read(path).unwrap());
    let baseline: fn(&std::path::Path) -> String =
        |path| format!("{:?}", membw::Baseline::read(path).unwrap());
    for (name, comment, parse) in [
        ("extension.toml", Some("#"), manifest),
        ("membw.txt", Some("#"), baseline),
        ("membw.json", None, baseline),
    ] {
        let path = desk.path("stored").join(name);
        let clean = parse(&path);
        for (how, text) in variants(&read(name), comment) {
            std::fs::write(&path, text).unwrap();
            assert_eq!(parse(&path), clean, "{name} with {how}");
        }
    }
}
