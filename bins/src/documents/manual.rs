//! Holds the manual's reference tables to what the code declares. `cargo xtask codegen` renews them.

use std::path::Path;

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::tables::Row;
use gpurig_host::vars;

fn line((names, cells): &Row) -> String {
    format!("| `{}` | {} |\n", names.join("`, `"), cells.join(" | "))
}

/// Replaces the rows of the first table under each heading.
fn expect_tables<'a>(page: &str, tables: impl IntoIterator<Item = (&'a str, String)>) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
    let mut text = std::fs::read_to_string(&file).unwrap();
    for (heading, rows) in tables {
        let after = |from: usize, mark: &str| Some(from + text[from..].find(mark)? + mark.len());
        let start = after(0, &format!("# {heading}\n")).and_then(|at| after(at, "---|\n")).expect(heading);
        text.replace_range(start..after(start, "\n\n").map_or(text.len(), |end| end - 1), &rows);
    }
    expect_test::expect_file![file].assert_eq(&text);
}

#[test]
fn each_published_table_is_current() {
    let rows = |(heading, rows): (&'static str, &[Row])| (heading, rows.iter().map(line).collect());
    let codes = [
        ("The machine", toolchain_probe::codes::OF_A_MACHINE),
        ("A wheel", toolchain_probe::codes::OF_A_WHEEL),
        ("An environment", env_provision::codes::OF_AN_ENVIRONMENT),
        ("Bandwidth", membw::codes::OF_A_MEASUREMENT),
        ("A launch", mpi_launch::codes::OF_A_LAUNCH),
        ("An acceptance", gpurig_accept::codes::OF_AN_ACCEPTANCE),
    ];
    let cause = |([code, cause, fix], is_cured): ([&str; 3], bool)| {
        format!("| `{code}` | {cause} | {fix} | {} |\n", if is_cured { "yes" } else { "" })
    };
    let causes = ("A failed build or import", ext_builder::known_causes().map(cause).collect());
    expect_tables("troubleshooting.md", codes.map(rows).into_iter().chain([causes]));
    expect_tables("variables.md", vars::TABLES.iter().copied().map(rows));
    let folders = CacheFolder::TABLE.iter().map(|(name, holds)| format!("| `{name}` | {holds} |\n"));
    expect_tables("ext-builder.md", [("Its folders", folders.collect())]);
}
