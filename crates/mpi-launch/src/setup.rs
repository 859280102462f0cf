//! All that can be settled on this machine, before any host is contacted.

use gpurig_host::{Context, Environment};
use toolchain_probe::Driver;

use crate::hosts::{MOST_SLOTS, Named, is_this_host};
use crate::launcher::{Family, Kind, Launcher};
use crate::payload::Payload;
use crate::profile::Mode;
use crate::program::Program;
use crate::{ErrorKind, Request, Result};

/// What the user has asked mpi-launch to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    DryRun,
    Check,
    Launch,
    Diagnosis,
}

pub(crate) struct Setup<'a> {
    pub(crate) request: &'a Request,
    pub(crate) purpose: Purpose,
    /// The user's own.
    pub(crate) env: &'a Environment,
    pub(crate) program: Program,
    pub(crate) hosts: Vec<Named>,
    /// Whether no host was named, so that it is this machine.
    pub(crate) is_single_node: bool,
    pub(crate) launcher: Launcher,
    pub(crate) cargo: Payload,
}

impl<'a> Setup<'a> {
    pub(crate) fn new(request: &'a Request, purpose: Purpose, context: &Context<'a>) -> Result<Self> {
        Self::with(None, request, purpose, context)
    }

    /// With a `launcher`, none is looked for.
    pub(crate) fn with(
        launcher: Option<Launcher>,
        request: &'a Request,
        purpose: Purpose,
        context: &Context<'a>,
    ) -> Result<Self> {
        request.validate()?;
        let named = request.hosts.resolve(context.env)?;
        let (program, is_single_node) = (Program::look(&request.command, context), named.is_none());
        let mut hosts =
            named.unwrap_or_else(|| vec![Named { name: gpurig_host::host_name(), slots: None, cores: None }]);
        if is_single_node {
            hosts[0].slots = match request.np {
                Some(np) => Some(np.get().min(MOST_SLOTS)),
                None => gpus_here(context)?.map(|gpus| (gpus / program.gpus_per_rank()).max(1)),
            };
        }
        let choice = request.launcher.as_deref().or(request.profile.launcher.as_deref());
        let launcher = match launcher.map_or_else(|| Launcher::find(choice, program.linked, context), Ok) {
            Err(missing) if purpose == Purpose::DryRun && missing.kind() == ErrorKind::Toolchain => {
                let assumed = Launcher::assumed(choice);
                context.notice(format!("{missing}, so {assumed} is assumed"));
                assumed
            }
            found => found?,
        };
        let has_other_hosts = !hosts.iter().all(|host| is_this_host(&host.name));
        let cargo = Payload::new(request, &program, has_other_hosts, context)?;
        Ok(Self { request, purpose, env: context.env, program, hosts, is_single_node, launcher, cargo })
    }

    pub(crate) fn mode(&self) -> &Mode {
        if self.is_single_node { &self.request.profile.single_node } else { &self.request.profile.multi_node }
    }

    /// The MPI of the ranks. A script hides it, and is taken for the launcher's.
    pub(crate) fn family(&self) -> Family {
        self.launcher.family().or(self.program.linked).unwrap_or(Family::OpenMpi)
    }

    /// Where the hosts find Open MPI. A profile's does not hold for another launcher.
    pub(crate) fn prefix(&self) -> Option<String> {
        let is_wanted = !self.is_single_node && self.launcher.family() == Some(Family::OpenMpi);
        let stated = self.request.profile.prefix.clone().filter(|_| self.request.launcher.is_none());
        stated.or_else(|| self.launcher.prefix()).filter(|_| is_wanted)
    }

    /// The names of the variables that are set here and go to the ranks.
    pub(crate) fn forwarded(&self) -> Vec<String> {
        matching(&[self.mode().forward(), self.request.forward.clone()].concat(), self.env)
    }

    /// The value that the ranks of every host get from this machine.
    pub(crate) fn passed_on(&self, name: &str) -> Option<String> {
        let forwards_all = matches!(self.launcher.kind, Kind::Hydra | Kind::Srun);
        self.env.get(name).filter(|_| forwards_all || self.forwarded().iter().any(|own| own == name))
    }

    /// The profile's flags for the launcher, and the user's.
    pub(crate) fn launcher_flags(&self) -> Vec<String> {
        [&self.mode().flags[..], &self.request.launcher_flags].concat()
    }

    /// Whether those flags decide where the ranks go, so that they need not fill the hosts in order.
    pub(crate) fn has_own_mapping(&self) -> bool {
        const STARTS: [&str; 12] = [
            "bynode",
            "distribution",
            "map-by",
            "nolocal",
            "npernode",
            "ntasks",
            "perhost",
            "pernode",
            "ppn",
            "rankfile",
            "rmaps",
            "rr",
        ];
        let is_mapping = |flag: &String| {
            ["-N", "-m"].contains(&flag.as_str())
                || STARTS.iter().any(|start| flag.trim_start_matches('-').starts_with(start))
        };
        self.launcher_flags().iter().any(is_mapping)
    }
}

/// The names of the variables that are set, and that fit one of `patterns`.
pub(crate) fn matching(patterns: &[String], env: &Environment) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for pattern in patterns {
        let fits =
            |name: &&str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
        let set = env.vars().filter_map(|(name, _)| name.to_str()).filter(|name| !name.contains('*'));
        let new: Vec<_> = set.filter(fits).map(String::from).filter(|name| !names.contains(name)).collect();
        names.extend(new);
    }
    names
}

fn gpus_here(context: &Context) -> Result<Option<u32>> {
    for look in [Driver::amd, Driver::nvidia] {
        match look(context) {
            Ok(Some(driver)) if !driver.gpus.is_empty() => {
                let count = driver.visible_count.unwrap_or(driver.gpus.len());
                context.step(format!("GPUs here: {count}, from {}", driver.origin));
                return Ok(Some(count as u32));
            }
            Ok(_) => {}
            Err(error) => {
                context.cancel.check()?;
                context.notice(error.to_string());
            }
        }
    }
    Ok(None)
}
