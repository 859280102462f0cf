//! The listings in docs/api of what programs may rely on. They may only grow.
//! cargo-semver-checks would miss a changed type of a field or a parameter.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use crate::codegen::{Mode, settle};
use crate::tools::{self, Result, cargo, root};

/// The others re-export the items of the last.
const CRATES: [&str; 8] = [
    "env-provision",
    "ext-builder",
    "gpurig-accept",
    "gpurig-collectives",
    "membw",
    "mpi-launch",
    "toolchain-probe",
    "gpurig-host",
];
/// rustdoc's JSON changes between releases, and so does the spelling of the items.
pub(crate) const RUST: &str = env!("CARGO_PKG_RUST_VERSION");

pub(crate) fn can_list() -> bool {
    let version = Command::new("rustdoc").arg("--version").output();
    version.is_ok_and(|version| version.stdout.starts_with(format!("rustdoc {RUST}.").as_bytes()))
}

pub(crate) fn listings(mode: Mode) -> Result {
    // Set for cargo as a whole, the variable would make it compile every dependency again.
    let rustdoc = root().join("target/rustdoc-json");
    gpurig_host::fs::write_script(
        &rustdoc,
        r#"RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Zunstable-options --output-format json"#,
    )?;
    let mut doc = cargo(&["doc", "--workspace", "--lib", "--no-deps", "--locked", "--target-dir", "target"]);
    tools::run(doc.env("RUSTDOC", rustdoc))?;
    let scratch = root().join("target/api.txt");
    for name in CRATES {
        let json = format!("target/doc/{}.json", name.replace('-', "_"));
        tools::run(
            cargo(&["run", "--quiet", "--package", "gpurig-codegen", "--", "api", &json])
                .stdout(File::create(&scratch)?),
        )?;
        let (file, now) = (format!("docs/api/{name}.txt"), fs::read_to_string(&scratch)?);
        let released = fs::read_to_string(root().join(&file)).unwrap_or_default();
        let kept: BTreeSet<_> = now.lines().collect();
        let lost: Vec<_> = released.lines().filter(|item| !kept.contains(item)).collect();
        if !lost.is_empty() {
            return Err(format!("programs may rely on these items of {file}:\n{}", lost.join("\n")).into());
        }
        settle(&file, &now, mode)?;
    }
    Ok(())
}
