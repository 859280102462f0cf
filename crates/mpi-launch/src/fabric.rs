//! Choosing the network between the hosts, and how MPI uses it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::Path;

use gpurig_host::Context;
use gpurig_slurm::fold_hosts;

use crate::check::tally;
use crate::launcher::{Family, Kind};
use crate::setup::Setup;
use crate::survey::{Link, Look};
use crate::{Error, Finding, Result, Transport, error, warning};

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
}

impl Fabric {
    /// Without `looks`, as in a dry run, the hosts are taken to have RDMA if this machine has.
    pub(crate) fn choose(
        setup: &Setup,
        looks: Option<&[Look]>,
        network: Network,
        context: &Context,
    ) -> Result<Self> {
        let has_rdma = match looks {
            Some(looks) => !looks.is_empty() && looks.iter().all(|look| look.has_rdma),
            None => Path::new("/dev/infiniband").is_dir(),
        };
        let (is_srun, wanted) = (setup.launcher.kind == Kind::Srun, setup.request.wanted_transport());
        let (route, why) = match wanted {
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
        Ok(Self { route, why, network })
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
}

impl Network {
    pub(crate) fn named(interface: Option<&String>) -> Self {
        Self { name: interface.cloned(), ..Self::default() }
    }

    /// `own` is this machine, which need not be among the hosts.
    pub(crate) fn choose(
        interface: Option<&String>,
        looks: &[Look],
        own: &Look,
        findings: &mut Vec<Finding>,
    ) -> Self {
        let fix = "name the right one with --tcp-iface";
        if let Some(interface) = interface {
            let lacking = looks.iter().filter(|look| !look.interfaces.contains(interface));
            for (others, hosts) in tally(lacking.map(|look| (look.interfaces.join(", "), &look.host))) {
                let message = format!(
                    "{interface} is missing or down on {}, where these are up: {others}",
                    fold_hosts(hosts)
                );
                findings.push(error(
                    "interface-missing",
                    message,
                    format!("{fix}, or none to have one chosen by subnet"),
                ));
            }
            if !looks.iter().all(|look| look.interfaces.contains(interface)) {
                return Self::named(Some(interface));
            }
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
            let outside = looks
                .iter()
                .enumerate()
                .filter(|(index, _)| !best.is_some_and(|(_, links)| links.contains_key(index)));
            let outside = fold_hosts(outside.map(|(_, look)| &look.host));
            let message = match best {
                Some((subnet, _)) => format!("the hosts have no common subnet: {outside} is not in {subnet}"),
                None => format!("{outside} have no subnet in which each has an address of its own"),
            };
            findings.push(match interface {
                Some(_) if best.is_some() || subnets.is_empty() => {
                    warning("no-common-subnet", message, "nothing, if the network is routed")
                }
                _ => error(
                    "no-common-subnet",
                    message,
                    format!("check the addresses; in a routed network, {fix}"),
                ),
            });
            return Self::named(interface);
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
            Look {
                node_name: host.clone(),
                host,
                reached_at: Some(links[0].address),
                interfaces,
                links,
                ..Look::default()
            }
        };
        let (looks, mut findings): (Vec<_>, _) = (hosts.iter().enumerate().map(look).collect(), Vec::new());
        let network = Network::choose(named.map(String::from).as_ref(), &looks, &looks[0], &mut findings);
        findings.first().map_or_else(
            || network.name.unwrap(),
            |finding| format!("{:?}: {}", finding.severity, finding.message),
        )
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
    fn the_host_outside_is_named_and_a_named_interface_may_be_routed() {
        let hosts = ["a 1.1 1", "a 2.2 1", "a 1.3 1"];
        assert_eq!(choose(None, &hosts), "Error: the hosts have no common subnet: n2 is not in 10.0.1.0/24");
        assert!(choose(Some("a"), &hosts).starts_with("Warning"));
        assert!(choose(Some("a"), &["a 1.1 1", "a 1.1 1"]).starts_with("Error"));
        assert_eq!(
            choose(Some("a"), &["a 1.1 1", "b 1.2 1"]),
            "Error: a is missing or down on n2, where these are up: b"
        );
    }
}
