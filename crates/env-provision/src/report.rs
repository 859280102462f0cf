//! What a run will do, and what it did. These types are also the JSON that `--json` prints.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::Finding;

/// How much of the environment changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// There is none yet.
    Create,
    /// A new one takes the place of the old.
    Recreate,
    /// Only what differs changes.
    Update,
    /// It is right, and has not passed these checks on this machine.
    Check,
    /// It is right.
    Nothing,
}

/// What is made, where, and why. `Display` gives a table for people.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Plan {
    /// The environment's name.
    pub name: String,
    /// Its folder.
    pub prefix: PathBuf,
    /// The conda, mamba or micromamba that makes it, or `None` for a venv.
    pub manager: Option<PathBuf>,
    /// The version of Python that is asked for.
    pub python: String,
    /// Which torch, and why, if the spec or the lock file names one.
    pub torch: Option<String>,
    /// The environment modules that are loaded.
    pub modules: Vec<String>,
    /// The lock file.
    pub lock: PathBuf,
    /// What will happen.
    pub action: Action,
    /// Each thing that differs from the spec.
    pub changes: Vec<String>,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let manager =
            self.manager.as_ref().map_or("uv, as a venv".into(), |program| program.display().to_string());
        writeln!(f, "  name      {} in {}", self.name, self.prefix.display())?;
        writeln!(f, "  python    {} from {manager}", self.python)?;
        self.torch.iter().try_for_each(|torch| writeln!(f, "  torch     {torch}"))?;
        if !self.modules.is_empty() {
            writeln!(f, "  modules   {}", self.modules.join(", "))?;
        }
        writeln!(f, "  lock      {}", self.lock.display())?;
        write!(f, "  action    {}", format!("{:?}", self.action).to_lowercase())?;
        self.changes.iter().try_for_each(|change| write!(f, "\n            {change}"))
    }
}

/// The result of [`apply`](crate::apply), [`fetch`](crate::fetch) or [`check`](crate::check).
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// What differed from the spec at the start.
    pub plan: Plan,
    /// Whether the environment changed. It never does when a check fails.
    pub changed: bool,
    /// What the checks proved, a line each.
    pub proved: Vec<String>,
    /// What they found wrong.
    pub findings: Vec<Finding>,
    /// The extensions that were built.
    pub builds: Vec<ext_builder::Report>,
    /// The wall time.
    pub seconds: f64,
    /// The seconds of each step that ran: `python`, `packages`, `nvcc`, `extensions` and `checks`.
    pub steps: BTreeMap<&'static str, f64>,
}

impl Report {
    pub(crate) fn new(plan: Plan) -> Self {
        Self {
            plan,
            changed: false,
            proved: Vec::new(),
            findings: Vec::new(),
            builds: Vec::new(),
            seconds: 0.0,
            steps: BTreeMap::new(),
        }
    }

    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }
}
