//! An agent of ours on each host, which starts jobs there and carries their messages.
//!
//! All of it travels in the pipes of ssh or srun, so no port is opened, and nobody else can join.

mod agent;
mod line;
mod link;
mod team;
mod wire;

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};

pub use agent::serve_as_agent;
use gpurig_host::{Context, vars};
use gpurig_slurm::fold_hosts;
pub use line::Line;
use link::Link;
pub use team::{Job, News, Team};

pub use crate::diagnose::{Printed, Score, Search, Standing, diagnose_with, plan_diagnosis_with};
use crate::fabric::Network;
use crate::hosts::{Named, is_this_host};
use crate::judge::admits;
pub use crate::log::causes::blames_the_setup;
use crate::profile::{FORWARDED, check_interface, check_variable};
pub use crate::remote::in_parallel;
use crate::remote::{Remote, last_words};
use crate::setup::matching;
use crate::survey::HostFacts;
use crate::{ErrorKind, Hosts, Port, Request, Result};

/// The first argument that makes the worker an agent.
pub const AGENT: &str = "node-agent";
/// With these, a host finds the libraries that this machine would.
const PLACES: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", vars::CUDA_HOME, vars::ROCM_HOME];
const SOCKET_IFNAME: &str = "NCCL_SOCKET_IFNAME";

/// Some hosts, and the way to them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Cluster {
    /// The `gpurig` program of this release. A host that does not share it gets a copy for as long as it runs.
    pub worker: PathBuf,
    /// By default the nodes of the current Slurm job, or else this machine.
    pub hosts: Hosts,
    /// The port of the hosts' sshd.
    pub ssh_port: Option<NonZeroU16>,
    /// The interface on which NCCL's ranks meet. By default it is chosen by subnet.
    pub tcp_iface: Option<String>,
    /// More variables to forward: names, or starts of names with a `*`.
    pub forward: Vec<String>,
    /// How many hosts are connected to at once.
    pub fan_out: NonZeroUsize,
}

impl Cluster {
    /// The current Slurm job, or else this machine.
    pub fn new(worker: impl Into<PathBuf>) -> Self {
        Self::of(&Request::new([""; 0]), &worker.into())
    }

    pub(crate) fn of(request: &Request, worker: &Path) -> Self {
        Self {
            worker: worker.into(),
            hosts: request.hosts.clone(),
            ssh_port: request.port(),
            tcp_iface: request.interface().cloned(),
            forward: [request.profile.multi_node.forward(), request.forward.clone()]
                .concat()
                .into_iter()
                .filter(|name| !FORWARDED.contains(&name.as_str()))
                .collect(),
            fan_out: request.fan_out,
        }
    }
}

/// The hosts of a [`Cluster`], in their order. The agents end when it is dropped.
pub struct Fleet<'a> {
    /// Also those that did not answer.
    pub nodes: Vec<Node>,
    remote: &'a Remote<'a>,
}

/// One host of a fleet.
pub struct Node {
    /// As it was named.
    pub name: String,
    /// The count that was given with it.
    pub slots: Option<u32>,
    /// Whether this machine could not even try to reach it, as for lack of files or processes.
    pub is_untried: bool,
    look: HostFacts,
    /// What its jobs get from us.
    variables: BTreeMap<String, String>,
    link: Result<Link, String>,
}

impl Fleet<'_> {
    /// Starts the agents, and lets `job` use them.
    pub fn with<T>(cluster: &Cluster, context: &Context, job: impl FnOnce(&Fleet) -> Result<T>) -> Result<T> {
        cluster.forward.iter().try_for_each(|name| check_variable(name))?;
        cluster.tcp_iface.iter().try_for_each(|name| check_interface(name))?;
        let here = || vec![Named { name: gpurig_host::host_name(), slots: None, cores: None }];
        let mut hosts = cluster.hosts.resolve(context.env)?.unwrap_or_else(here);
        if cluster.hosts == Hosts::Current {
            // A job's tasks say nothing of its GPUs.
            hosts.iter_mut().for_each(|host| host.slots = None);
        }
        let remote = Remote::new(cluster.ssh_port, cluster.fan_out, context)?;
        job(&Fleet::start(cluster, &hosts, &remote)?)
    }

    /// The context of the command.
    pub fn context(&self) -> &Context<'_> {
        &self.remote.context
    }

    /// The ports that `node` has now, of those that NCCL may use. They are read after a cancellation too.
    pub fn ports_now(&self, node: &Node) -> Option<Vec<Port>> {
        let look = node.loss().is_none().then(|| HostFacts::at_the_end(&node.name, self.remote))??;
        Some(node.chosen(&look.ports))
    }
}

impl<'a> Fleet<'a> {
    pub(crate) fn start(cluster: &Cluster, hosts: &[Named], remote: &'a Remote<'a>) -> Result<Self> {
        let (context, env) = (&remote.context, remote.context.env);
        if !hosts.iter().all(|host| is_this_host(&host.name)) {
            context.step(format!("Connecting to {}", fold_hosts(hosts.iter().map(|host| &host.name))));
        }
        let worker = link::Worker::read(&env.absolute(&cluster.worker))?;
        let patterns = FORWARDED.into_iter().chain(PLACES).map(String::from).chain(cluster.forward.clone());
        let forwarded: BTreeMap<_, _> = matching(&Vec::from_iter(patterns), env)
            .into_iter()
            .filter_map(|name| Some((name.clone(), env.get(&name)?)))
            .collect();
        let mut nodes = remote.each(hosts, |Named { name, slots, .. }| {
            let reached = HostFacts::at(name, &[], remote)
                .and_then(|look| Ok((look, Link::open(name, &worker, remote)?)));
            let is_untried = reached.as_ref().is_err_and(|cause| cause.kind() != ErrorKind::Program);
            let (look, link) = match reached {
                Ok((look, link)) => (look, Ok(link)),
                Err(cause) => (HostFacts::default(), Err(last_words(&cause, name))),
            };
            let variables = if remote.is_by_ssh(name) { forwarded.clone() } else { BTreeMap::new() };
            Node { name: name.clone(), slots: *slots, is_untried, look, variables, link }
        });
        context.cancel.check()?;
        choose_interfaces(&mut nodes, cluster.tcp_iface.as_ref());
        Ok(Self { nodes, remote })
    }
}

/// Left to itself, NCCL takes each host's first interface, which may lead to no other.
fn choose_interfaces(nodes: &mut [Node], named: Option<&String>) {
    let looks: Vec<_> = nodes.iter().filter(|node| node.link.is_ok()).map(|node| node.look.clone()).collect();
    let chosen = match &looks[..] {
        [first, _, ..] => Network::choose(None, &looks, first).interfaces,
        _ => BTreeMap::new(),
    };
    for node in nodes {
        let own = chosen
            .get(&node.name)
            .map(|(_, interface)| interface)
            .filter(|_| node.setting(SOCKET_IFNAME).is_none());
        // Without the sign, NCCL takes the name for the start of any.
        node.variables.extend(named.or(own).map(|interface| (SOCKET_IFNAME.into(), format!("={interface}"))));
    }
}

impl Drop for Fleet<'_> {
    fn drop(&mut self) {
        let links = || self.nodes.iter().filter_map(|node| node.link.as_ref().ok());
        links().for_each(Link::close);
        let began = std::time::Instant::now();
        links().for_each(|link| link.await_end(began));
    }
}

impl Node {
    /// Whether it is this machine.
    pub fn is_here(&self) -> bool {
        is_this_host(&self.name)
    }

    /// Why it never answered.
    pub fn silence(&self) -> Option<&str> {
        self.link.as_ref().err().map(String::as_str)
    }

    /// Why it does not answer now.
    pub fn loss(&self) -> Option<String> {
        self.link.as_ref().map_or_else(|cause| Some(cause.clone()), Link::loss)
    }

    /// What its jobs see of a variable that chooses GPUs or networks.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.variables.get(name).or(self.look.variables.get(name)).map(String::as_str)
    }

    /// The ports that it had at the start, of those that NCCL may use.
    pub fn ports(&self) -> Vec<Port> {
        self.chosen(&self.look.ports)
    }

    /// Whether its settings keep NCCL from RDMA.
    pub fn wants_sockets(&self) -> bool {
        self.setting("NCCL_IB_DISABLE").is_some_and(|value| value.parse().is_ok_and(|value: i64| value != 0))
            || self.setting("NCCL_NET").is_some_and(|name| name.eq_ignore_ascii_case(crate::log::SOCKET))
    }

    fn chosen(&self, ports: &[Port]) -> Vec<Port> {
        let list = self.setting("NCCL_IB_HCA").unwrap_or_default();
        ports.iter().filter(|port| admits(list, &port.name)).cloned().collect()
    }
}
