//! From what is known to the launcher's command. Nothing here looks or acts.

mod launchers;
mod transport;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use gpurig_host::shell;
use serde::Serialize;

use crate::Host;
use crate::fabric::Fabric;
use crate::hosts::filled;
use crate::launcher::Kind;
use crate::setup::Setup;

/// A launch in full. It holds no value from the user's environment, and displays as a shell command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Plan {
    /// The number of ranks.
    pub np: u32,
    /// The hosts, which the ranks fill in order.
    pub hosts: Vec<Host>,
    /// The launcher's command.
    pub argv: Vec<String>,
    /// Such as `Open MPI 5.0.7`.
    pub launcher: String,
    /// `ucx`, `tcp`, `shared-memory`, `profile` or `default`.
    pub transport: String,
    /// The interface that was named, or the subnet that was chosen.
    pub network: Option<String>,
    /// The variables that are set for the launcher.
    pub variables: BTreeMap<String, String>,
    /// The names of the variables that go to the ranks.
    pub forwarded: Vec<String>,
    /// What is copied to the hosts that do not share it.
    pub sync: Vec<PathBuf>,
}

/// What only a real launch has.
#[derive(Default)]
pub(crate) struct Live {
    /// Slurm's job.
    pub(crate) job: Option<String>,
    /// With these, the launcher's ssh uses our connections.
    pub(crate) ssh_options: Vec<String>,
}

/// A plan in the making.
struct Draft<'a> {
    setup: &'a Setup<'a>,
    fabric: &'a Fabric,
    live: &'a Live,
    /// Open MPI's settings.
    mca: Vec<(String, String)>,
    command: Vec<String>,
    plan: Plan,
}

impl Plan {
    pub(crate) fn new(setup: &Setup, hosts: &[Host], np: u32, fabric: &Fabric, live: &Live) -> Self {
        let plan = Self {
            np,
            hosts: hosts.into(),
            argv: vec![setup.launcher.program.clone()],
            launcher: setup.launcher.to_string(),
            transport: fabric.route.name().into(),
            network: fabric.network.name.clone(),
            variables: setup.cargo.moved_topology(),
            forwarded: setup.forwarded(),
            sync: setup.cargo.paths().cloned().collect(),
        };
        let mut draft = Draft { setup, fabric, live, mca: Vec::new(), command: setup.command.clone(), plan };
        draft.choose_transport();
        draft.name_interfaces();
        match setup.launcher.kind {
            Kind::OpenMpi4 | Kind::OpenMpi5 => draft.open_mpi(),
            Kind::Hydra => draft.hydra(),
            Kind::Srun => draft.srun(&filled(hosts, np)),
        }
        draft.plan.argv.extend(draft.command);
        draft.plan
    }
}

impl Draft<'_> {
    fn args<W: Into<String>>(&mut self, words: impl IntoIterator<Item = W>) {
        self.plan.argv.extend(words.into_iter().map(Into::into));
    }

    /// For the launcher. The user's own value wins.
    fn set(&mut self, name: &str, value: &str) {
        if !self.setup.env.contains(name) {
            self.plan.variables.insert(name.into(), value.into());
        }
    }

    /// For the ranks too.
    fn export(&mut self, name: &str, value: &str) {
        self.set(name, value);
        if !self.plan.forwarded.iter().any(|own| own == name) {
            self.plan.forwarded.push(name.into());
        }
    }

    fn user_flags(&self) -> Vec<String> {
        [&self.setup.mode().flags[..], &self.setup.request.launcher_flags].concat()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.variables.iter().try_for_each(|(name, value)| write!(f, "{name}={} ", shell::join([value])))?;
        f.write_str(&shell::join(&self.argv))
    }
}
