//! Choosing the network between the hosts, and how MPI uses it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::Path;

use gpurig_host::Context;

use crate::launcher::{Family, Kind};
use crate::setup::Setup;
use crate::survey::{HostFacts, Link, Survey};
use crate::{Error, Result, Transport};

/// The bridges of containers and virtual machines, which lead to no other host.
const HOST_ONLY: [&str; 6] = ["docker", "podman", "virbr", "br-", "cni", "lxcbr"];

/// How MPI's messages travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    UcxOverRdma,
    UcxOverTcp,
    Tcp,
    SharedMemory,
    /// The profile's MCA settings decide.
    Stated,
    /// The hosts have RDMA, and the MPI is not known to have UCX.
    MpisOwn,
}

impl Route {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::UcxOverRdma | Self::UcxOverTcp => "ucx",
            Self::Tcp => "tcp",
            Self::SharedMemory => "shared-memory",
            Self::Stated => "profile",
            Self::MpisOwn => "default",
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Fabric {
    pub(crate) route: Route,
    /// The route in words, with its reason.
    why: &'static str,
    pub(crate) network: Network,
    /// The variables that some host sets by itself, and that we therefore leave alone.
    pub(crate) hosts_own: BTreeSet<String>,
}

impl Fabric {
    /// Without a `survey`, as in a dry run, the hosts are taken to have RDMA if this machine has.
    pub(crate) fn choose(setup: &Setup, survey: Option<&Survey>, context: &Context) -> Result<Self> {
        let (interface, looks) = (setup.request.interface(), survey.map_or(&[][..], |survey| &survey.looks));
        let has_rdma = match survey {
            Some(_) => !looks.is_empty() && looks.iter().all(HostFacts::has_rdma),
            None => Path::new("/dev/infiniband").is_dir(),
        };
        let network = match survey.and_then(|survey| survey.own.as_ref()) {
            Some(own) => Network::choose(interface, looks, own),
            None => Network::named(interface.filter(|_| !setup.is_single_node), None),
        };
        let is_srun = setup.launcher.kind == Kind::Srun;
        let (route, why) = match setup.request.transport.or(setup.request.profile.transport) {
            None if setup.mode().mca().is_some() && setup.family() == Family::OpenMpi => {
                (Route::Stated, "the profile's MCA settings")
            }
            Some(Transport::Ucx)
                if setup.launcher.is_real() && !is_srun && !setup.launcher.has_ucx(context) =>
            {
                context.cancel.check()?;
                return Err(Error::input(
                    format!("{} was built without UCX", setup.launcher),
                    "give --transport tcp, or another MPI",
                ));
            }
            Some(Transport::Ucx) if has_rdma => (Route::UcxOverRdma, "UCX over RDMA, as asked"),
            Some(Transport::Ucx) => (Route::UcxOverTcp, "UCX over TCP, as asked"),
            Some(Transport::Tcp) => (Route::Tcp, "TCP, as asked"),
            None if setup.hosts.len() == 1 => (Route::SharedMemory, "shared memory, as there is one host"),
            None if !has_rdma => (Route::Tcp, "TCP, as not every host has RDMA for UCX"),
            None if is_srun => (Route::MpisOwn, "its own choice of transport, as every host has RDMA"),
            None if setup.launcher.has_ucx(context) => (Route::UcxOverRdma, "UCX, as every host has RDMA"),
            // Holding its libfabric to TCP would hold that of NCCL's plugin too.
            None if setup.family() == Family::Mpich => {
                (Route::MpisOwn, "its own choice of transport, as it has no UCX")
            }
            None => (Route::Tcp, "TCP, as this MPI has no UCX"),
        };
        let hosts_own = looks.iter().flat_map(|look| look.variables.keys().cloned()).collect();
        Ok(Self { route, why, network, hosts_own })
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MPI uses {}", self.why)?;
        self.network.name.iter().try_for_each(|name| write!(f, "; the network is {name}"))
    }
}

/// The default says nothing, and leaves the choice to MPI and NCCL.
#[derive(Debug, Clone, Default)]
pub(crate) struct Network {
    /// The interface that the user named, or else a subnet.
    pub(crate) name: Option<String>,
    /// Each host's own name and its interface, unless the user named one for all.
    pub(crate) interfaces: BTreeMap<String, (String, String)>,
    /// This machine's address in it, if it has one.
    pub(crate) own_address: Option<Ipv4Addr>,
    pub(crate) gap: Option<Gap>,
}

/// Why no subnet was chosen.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Gap {
    /// Some hosts lack the interface that was named.
    Interface,
    /// These hosts are not in the subnet that most share.
    Outside(Vec<String>, String),
    /// No host has an address there.
    NoAddresses,
    /// Several hosts have the same address in each subnet.
    SameAddresses,
}

impl Network {
    fn named(interface: Option<&String>, gap: Option<Gap>) -> Self {
        Self { name: interface.cloned(), gap, ..Self::default() }
    }

    /// `own` is this machine, which need not be among the hosts.
    pub(crate) fn choose(interface: Option<&String>, looks: &[HostFacts], own: &HostFacts) -> Self {
        if interface.is_some_and(|name| !looks.iter().all(|look| look.interfaces.contains(name))) {
            return Self::named(interface, Some(Gap::Interface));
        }
        let is_fit = |link: &&Link| {
            interface.map_or_else(
                || !HOST_ONLY.iter().any(|start| link.interface.starts_with(start)),
                |name| link.interface == *name,
            )
        };
        let mut subnets: BTreeMap<&str, BTreeMap<usize, &Link>> = BTreeMap::new();
        for (index, look) in looks.iter().enumerate() {
            for link in look.links.iter().filter(is_fit) {
                subnets.entry(&link.subnet).or_default().entry(index).or_insert(link);
            }
        }
        // Hosts with the same address each have a network of their own. Two names of one host are no such case.
        let is_shared = |links: &BTreeMap<usize, &Link>| {
            let nodes: BTreeSet<_> = links.keys().map(|&index| &looks[index].node_name).collect();
            links.values().map(|link| link.address).collect::<BTreeSet<_>>().len() >= nodes.len()
        };
        let merit = |links: &BTreeMap<usize, &Link>| {
            let carries_ssh =
                links.iter().any(|(&index, link)| looks[index].reached_at == Some(link.address));
            (links.len(), links.values().map(|link| link.speed).min(), carries_ssh)
        };
        let best = subnets
            .iter()
            .filter(|(_, links)| is_shared(links))
            .min_by_key(|(_, links)| Reverse(merit(links)));
        let Some((subnet, links)) = best.filter(|(_, links)| links.len() == looks.len()) else {
            let gap = match best {
                Some((subnet, links)) => {
                    let outside = looks.iter().enumerate().filter(|(index, _)| !links.contains_key(index));
                    Gap::Outside(outside.map(|(_, look)| look.host.clone()).collect(), subnet.to_string())
                }
                None if subnets.is_empty() => Gap::NoAddresses,
                None => Gap::SameAddresses,
            };
            return Self::named(interface, Some(gap));
        };
        let interfaces = links.iter().map(|(&index, link)| {
            (looks[index].host.clone(), (looks[index].node_name.clone(), link.interface.clone()))
        });
        Self {
            name: Some(interface.cloned().unwrap_or_else(|| subnet.to_string())),
            interfaces: interfaces.filter(|_| interface.is_none()).collect(),
            own_address: own
                .links
                .iter()
                .filter(is_fit)
                .find(|link| link.subnet == *subnet)
                .map(|link| link.address),
            gap: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host's links, as `interface subnet.host speed`, where the subnet is 10.0.`subnet`.0/24.
    fn choose(named: Option<&str>, hosts: &[&str]) -> String {
        let link = |text: &str| {
            let [interface, address, speed] = text.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{text}")
            };
            let subnet = format!("10.0.{}.0/24", &address[..1]);
            Link {
                interface: interface.into(),
                address: format!("10.0.{address}").parse().unwrap(),
                subnet,
                speed: speed.parse().unwrap(),
            }
        };
        let look = |(index, text): (usize, &&str)| {
            let (host, links): (_, Vec<_>) =
                (format!("n{}", index + 1), text.split(", ").map(link).collect());
            let interfaces = links.iter().map(|link| link.interface.clone()).collect();
            HostFacts {
                node_name: host.clone(),
                host,
                reached_at: Some(links[0].address),
                interfaces,
                links,
                ..HostFacts::default()
            }
        };
        let looks: Vec<_> = hosts.iter().enumerate().map(look).collect();
        let network = Network::choose(named.map(String::from).as_ref(), &looks, &looks[0]);
        network.gap.map_or_else(|| network.name.unwrap(), |gap| format!("{gap:?}"))
    }

    #[test]
    fn the_fastest_common_subnet_wins_and_then_that_of_ssh() {
        assert_eq!(choose(None, &["a 1.1 1, b 2.1 100, c 3.1 400", "a 1.2 1, b 2.2 100"]), "10.0.2.0/24");
        assert_eq!(choose(None, &["a 2.1 1, b 1.1 1", "c 2.2 1, b 1.2 1"]), "10.0.2.0/24");
        assert_eq!(
            choose(None, &["a 1.1 1, b 2.1 9, docker0 3.1 9", "a 1.2 1, b 2.1 9, docker0 3.2 9"]),
            "10.0.1.0/24"
        );
    }

    #[test]
    fn what_stands_in_the_way_of_a_subnet_is_told() {
        assert_eq!(choose(None, &["a 1.1 1", "a 2.2 1", "a 1.3 1"]), r#"Outside(["n2"], "10.0.1.0/24")"#);
        assert_eq!(choose(Some("a"), &["a 1.1 1", "a 1.1 1"]), "SameAddresses");
        assert_eq!(choose(Some("a"), &["a 1.1 1", "b 1.2 1"]), "Interface");
    }
}
