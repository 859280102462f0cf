//! A Python process that imports an unpacked wheel and runs its checks. It can load torch before the wheel exists.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gpurig_host::{CancelToken, Child, Environment, Error, ErrorKind, Result, fs};
use toolchain_probe::Version;

use super::{Proof, Verifier};
use crate::base::diagnose;
use crate::base::report::Verification;

/// A wheel that holds only PTX for this GPU is compiled by the driver first.
const DEADLINE: Duration = Duration::from_secs(3600);

/// As `verify_wheel.py` writes it.
#[derive(serde::Deserialize)]
struct Answer {
    #[serde(flatten)]
    verification: Verification,
    #[serde(default)]
    was_gpu_busy: bool,
}

pub(super) struct Importer {
    child: Child,
    dir: PathBuf,
}

impl Importer {
    pub(super) fn start(verifier: &Verifier, env: &Environment) -> Result<Self> {
        let Verifier { build, target, requirements, package, .. } = verifier;
        let (checks, archs, dir) = (&package.checks, &requirements.archs, &build.work.build.join("verify"));
        let torch = target.torch.is_some() && (requirements.torch || checks.script.is_some());
        let every_capability = (3..30).flat_map(|major| (0..10).map(move |minor| Version::new(major, minor)));
        let capabilities = every_capability
            .filter(|&gpu| archs.iter().any(|arch| arch.runs_on(gpu)))
            .map(|gpu| gpu.to_string());
        let by_name = archs.iter().filter_map(|arch| arch.to_string().split(':').next().map(String::from));
        let gpus: Vec<_> = capabilities.chain(by_name).collect();
        let job = serde_json::json!({"modules": checks.modules, "preload": checks.preload, "unchecked": checks.unchecked, "arguments": checks.arguments, "gpus": gpus, "torch": torch, "beside_nvidia": checks.beside_nvidia});
        let _ = std::fs::remove_dir_all(dir);
        checks.script.iter().try_for_each(|text| fs::write(&dir.join("recipe_checks.py"), text))?;
        checks.helpers.iter().try_for_each(|(name, text)| fs::write(&dir.join(name), text))?;
        fs::write(&dir.join("job.json"), job.to_string())?;
        let mut env = env.clone();
        checks.unset.iter().for_each(|name| _ = env.unset(name));
        let command = target
            .script(&dir.join("verify_wheel.py"), include_str!("verify_wheel.py"), env.set_dir(dir))?
            .arg(dir);
        Ok(Self { child: command.spawn(&dir.join("verification.log"))?, dir: dir.to_owned() })
    }

    /// Checks the wheel that is unpacked in `site`.
    pub(super) fn check(mut self, site: &Path, cancel: &CancelToken) -> Result<Proof> {
        fs::write(&self.dir.join("ready"), site.as_os_str().as_encoded_bytes())?;
        let exit = self.child.wait(DEADLINE, cancel)?;
        let result = std::fs::read(self.dir.join("result.json"))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        result.filter(|_| exit.status.success()).map(|Answer { verification, was_gpu_busy }| Proof { cpu: exit.cpu, was_gpu_busy, ..verification.into() }).ok_or_else(
            || {
                let log = self.dir.join("verification.log");
                let cause = diagnose::error_or_end(&diagnose::read_log(&log));
                let message =
                    format!("the wheel failed verification ({}), and was not kept\n{cause}", exit.status);
                let error = Error::new(ErrorKind::Verification, message.trim_end()).with_log(&log);
match cause.contains("cannot open shared object file") {
true => error.with_fix("link that library statically, install it in the environment, or put its folder on LD_LIBRARY_PATH"),
false => error,
}
            },
        )
    }
}
