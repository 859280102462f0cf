//! All that can be settled on this machine, before any host is contacted.

use std::path::Path;
use std::time::Duration;

use gpurig_host::{Command, Context, Environment};

use crate::hosts::{is_this_host, slots_here};
use crate::launcher::{Family, Kind, Launcher};
use crate::profile::Mode;
use crate::sync::Cargo;
use crate::{Error, ErrorKind, Finding, Host, Request, Result};

/// Those of nccl-tests and rccl-tests.
const COLLECTIVES: &str = "all_gather all_reduce alltoall alltoallv broadcast gather hypercube reduce reduce_scatter scatter sendrecv";

const MOST_LOCAL_RANKS: u32 = 4096;

pub(crate) struct Setup<'a> {
    pub(crate) request: &'a Request,
    /// The user's own.
    pub(crate) env: &'a Environment,
    pub(crate) command: Vec<String>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) is_single_node: bool,
    pub(crate) np: u32,
    pub(crate) launcher: Launcher,
    /// The MPI that the program is linked to, where that shows.
    pub(crate) linked: Option<Family>,
    /// Whether its name or its libraries say that each rank takes a GPU.
    pub(crate) needs_gpus: bool,
    pub(crate) cargo: Cargo,
}

impl<'a> Setup<'a> {
    pub(crate) fn new(request: &'a Request, is_dry_run: bool, context: &Context<'a>) -> Result<Self> {
        request.validate()?;
        let env = context.env;
        let mut command = request.command.clone();
        // Open MPI also looks in the working folder, and the other launchers do not.
        if let Some(program) = command.first_mut().filter(|program| env.which(program).is_none())
            && env.which(format!("./{program}")).is_some()
        {
            program.insert_str(0, "./");
        }
        let named = request.hosts.resolve(context)?;
        let is_single_node = named.is_none();
        let hosts = match (named, request.np) {
            (Some(hosts), _) => hosts,
            (None, Some(np)) => {
                vec![Host { name: gpurig_host::host_name(), slots: np.get().min(MOST_LOCAL_RANKS) }]
            }
            (None, None) => vec![Host { name: gpurig_host::host_name(), slots: slots_here(context)? }],
        };
        let libraries = libraries(&command, context);
        let linked = Family::linked(&libraries);
        let choice = request.launcher.as_deref().or(request.profile.launcher.as_deref());
        let launcher = match Launcher::find(choice, linked, context) {
            Err(missing) if is_dry_run && missing.kind() == ErrorKind::Toolchain => {
                let assumed = Launcher::assumed(choice);
                context.notice(format!("{missing}, so {assumed} is assumed"));
                assumed
            }
            found => found?,
        };
        let has_other_hosts = !hosts.iter().all(|host| is_this_host(&host.name));
        Ok(Self {
            request,
            env,
            np: request.np.map_or(hosts.iter().map(|host| host.slots).sum(), Into::into),
            cargo: Cargo::new(request, &command, has_other_hosts, context)?,
            needs_gpus: libraries.contains("libnccl") || libraries.contains("librccl"),
            command,
            hosts,
            is_single_node,
            launcher,
            linked,
        })
    }

    pub(crate) fn mode(&self) -> &Mode {
        self.request.profile.mode(self.is_single_node)
    }

    /// The MPI of the ranks. A script hides it, and is taken for the launcher's.
    pub(crate) fn family(&self) -> Family {
        self.launcher.family().or(self.linked).unwrap_or(Family::OpenMpi)
    }

    /// Where the hosts find Open MPI. A profile's does not hold for another launcher.
    pub(crate) fn prefix(&self) -> Option<String> {
        let is_wanted = !self.is_single_node && self.launcher.family() == Some(Family::OpenMpi);
        let stated = self.request.profile.prefix.clone().filter(|_| self.request.launcher.is_none());
        stated.or_else(|| self.launcher.prefix()).filter(|_| is_wanted)
    }

    /// The names of the variables that are set here and go to the ranks.
    pub(crate) fn forwarded(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for pattern in [self.mode().forward(), self.request.forward.clone()].concat() {
            let fits = |name: &&str| {
                pattern.strip_suffix('*').map_or(*name == pattern, |start| name.starts_with(start))
            };
            let set =
                self.env.vars().filter_map(|(name, _)| name.to_str()).filter(|name| !name.contains('*'));
            let new: Vec<_> =
                set.filter(fits).map(String::from).filter(|name| !names.contains(name)).collect();
            names.extend(new);
        }
        names
    }

    pub(crate) fn need_slots(&self) -> Result<()> {
        let slots: u32 = self.hosts.iter().map(|host| host.slots).sum();
        if self.np <= slots {
            return Ok(());
        }
        let message = format!("-np asks for {} ranks, and the hosts have {slots} slots", self.np);
        Err(Error::input(message, "lower -np, or name more hosts or larger counts")
            .with_code("too-few-slots"))
    }

    pub(crate) fn mismatch(&self) -> Option<Finding> {
        let linked =
            self.linked.filter(|linked| self.launcher.kind != Kind::Srun && self.family() != *linked)?;
        Some(crate::error(
            "not-one-job",
            format!(
                "{} is linked to {linked}, and under {} its ranks would not join one job",
                self.command[0], self.launcher
            ),
            "give --launcher the mpirun of the MPI that the program was built with",
        ))
    }

    /// The program, and any other that its arguments name, as after `python` or `numactl`.
    pub(crate) fn programs(&self) -> Vec<&String> {
        programs(&self.command, self.env)
    }

    /// nccl-tests and rccl-tests name all of their programs so.
    pub(crate) fn is_named_as_a_test(&self) -> bool {
        self.programs().iter().any(|program| program.ends_with("_perf") || program.ends_with("_perf_mpi"))
    }

    /// Such a program must print a table, whereas a user's own `x_perf` need not.
    pub(crate) fn runs_a_known_test(&self) -> bool {
        let name =
            self.command.first().map(|program| gpurig_host::fs::name(program.as_ref())).unwrap_or_default();
        let collective = name.trim_end_matches("_mpi").strip_suffix("_perf");
        collective.is_some_and(|collective| COLLECTIVES.split(' ').any(|known| known == collective))
    }
}

pub(crate) fn programs<'a>(command: &'a [String], env: &Environment) -> Vec<&'a String> {
    let is_program = |word: &str| {
        let is_script = Path::new(word).extension().is_some_and(|kind| kind == "py" || kind == "sh");
        !word.contains(char::is_control)
            && (is_script && env.absolute(word).is_file() || word.contains('/') && env.which(word).is_some())
    };
    command
        .iter()
        .enumerate()
        .filter(|(index, word)| *index == 0 || is_program(word))
        .map(|(_, word)| word)
        .collect()
}

/// What `ldd` prints of the programs as they are here.
fn libraries(command: &[String], context: &Context) -> String {
    let paths = programs(command, context.env).into_iter().filter_map(|program| context.env.which(program));
    let listings = paths.filter_map(|path| {
        Command::new("ldd", context.env).arg(path).output(Duration::from_secs(60), context.cancel).ok()
    });
    listings.map(|listing| listing.stdout).collect()
}
