//! The options under which no key can cover all that a compile reads or writes.

use super::key::Uncacheable;

/// Options that read a file which no depfile lists, or write one beside the object.
const UNTRACKED_FILES: [&str; 32] = [
    "@",
    "--coverage",
    "--keep",
    "--options-file",
    "--save-temps",
    "--specs",
    "-fauto-profile",
    "-fbranch-probabilities",
    "-fembed-offload-object",
    "-fmemory-profile-use",
    "-fmodule",
    "-fpass-plugin",
    "-fplugin",
    "-fprofile-",
    "-frandomize-layout-seed-file",
    "-fsanitize-blacklist",
    "-fsanitize-coverage-allowlist",
    "-fsanitize-coverage-ignorelist",
    "-fsanitize-ignorelist",
    "-ftest-coverage",
    "-fthinlto-index",
    "-fxray-always-instrument",
    "-fxray-attr-list",
    "-fxray-never-instrument",
    "-gsplit-dwarf",
    "-include-pch",
    "-ivfsoverlay",
    "-keep",
    "-optf",
    "-save-temps",
    "-specs",
    "-wrapper",
];

pub(super) fn refuse_untracked(words: &[String]) -> Result<(), Uncacheable> {
    let untracked = |word: &&String| {
        word.contains("__has_include")
            || word.split(',').any(|part| UNTRACKED_FILES.iter().any(|start| part.starts_with(start)))
    };
    words
        .iter()
        .find(untracked)
        .map_or(Ok(()), |word| Err(Uncacheable(format!("{word} uses files that the cache cannot track"))))
}
