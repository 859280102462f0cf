//! One host's interfaces, GPUs, RDMA ports and settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use gpurig_host::vars;

use super::Port;
use crate::remote::{Answer, Remote};
use crate::setup::Setup;
use crate::{Error, ErrorKind, Result};

const DEADLINE: Duration = Duration::from_secs(60);
const AFTER_A_CANCELLATION: Duration = Duration::from_secs(10);

/// A host that answered.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostFacts {
    pub(crate) host: String,
    /// What it calls itself.
    pub(crate) node_name: String,
    /// Its address that ssh came in by.
    pub(crate) reached_at: Option<Ipv4Addr>,
    /// The interfaces that are up and have a route.
    pub(crate) interfaces: Vec<String>,
    pub(crate) links: Vec<Link>,
    /// The interfaces that are up, with or without a route.
    pub(crate) all_interfaces: Vec<String>,
    /// The model of each.
    pub(crate) gpus: Vec<String>,
    pub(crate) is_nvidia: bool,
    pub(crate) ports: Vec<Port>,
    /// Whether it has the device files by which programs use those ports.
    pub(crate) has_verbs: bool,
    /// What its own shell and NCCL's files set of the variables that choose GPUs and networks.
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) has_rsync: bool,
    /// Those of our markers that it sees.
    pub(crate) markers: Vec<String>,
}

/// An address of a host, in a subnet that it reaches without a router.
#[derive(Debug, Clone)]
pub(crate) struct Link {
    pub(crate) interface: String,
    pub(crate) address: Ipv4Addr,
    /// Such as `10.0.0.0/24`.
    pub(crate) subnet: String,
    /// In Mbit/s, or 0.
    pub(crate) speed: u32,
}

impl HostFacts {
    pub(crate) fn at(host: &str, markers: &[String], remote: &Remote) -> Result<Self> {
        let look = Self::parse(host, &remote.run(host, include_str!("look.sh"), markers, DEADLINE)?);
        match look.node_name.is_empty() {
            true => Err(Error::new(ErrorKind::Program, "its shell ran none of our commands")),
            false => Ok(look),
        }
    }

    /// A last look, which a cancellation does not stop and only makes impatient.
    pub(crate) fn at_the_end(host: &str, remote: &Remote) -> Option<Self> {
        let deadline = if remote.context.cancel.check().is_ok() { DEADLINE } else { AFTER_A_CANCELLATION };
        let answer = remote.run_regardless(host, include_str!("look.sh"), deadline).ok()?;
        Some(Self::parse(host, &answer)).filter(|look| !look.node_name.is_empty())
    }

    pub(crate) fn parse(host: &str, answer: &Answer) -> Self {
        let addresses: BTreeSet<Ipv4Addr> =
            answer.all("address").filter_map(|text| text.trim().parse().ok()).collect();
        let (mut interfaces, mut links) = (BTreeSet::new(), Vec::new());
        for route in answer.all("route") {
            let words: Vec<_> = route.split_whitespace().collect();
            let [interface, network, gateway, mask, "up" | "unknown", ref speed @ ..] = words[..] else {
                continue;
            };
            // The kernel prints the bytes of an address as one number of its own order.
            let number = |hex| u32::from_str_radix(hex, 16).ok().map(u32::swap_bytes);
            let [Some(network), Some(gateway), Some(mask)] = [network, gateway, mask].map(number) else {
                continue;
            };
            interfaces.insert(interface.to_owned());
            let inside = addresses
                .iter()
                .filter(|address| gateway == 0 && mask != 0 && address.to_bits() & mask == network);
            links.extend(inside.map(|&address| Link {
                interface: interface.into(),
                address,
                subnet: format!("{}/{}", Ipv4Addr::from_bits(network), mask.count_ones()),
                speed: speed.first().and_then(|speed| speed.parse().ok()).unwrap_or(0),
            }));
        }
        let mut variables = BTreeMap::new();
        for (name, value) in answer.all("variable").filter_map(|line| line.split_once('=')) {
            variables.entry(name.into()).or_insert(value.trim().into());
        }
        let listed = answer.all("smi").filter_map(|line| line.strip_prefix("GPU ")?.split_once(": "));
        let listed = listed.map(|(_, model)| model.split(" (UUID").next().unwrap_or(model));
        let nvidia: Vec<_> = answer.all("nvidia").chain(listed).collect();
        // hy-smi prints several lines for each, which begin as `DCU[0]`.
        let hygon: BTreeSet<_> =
            answer.all("smi").filter_map(|line| line.split_once("CU[")?.1.split(']').next()).collect();
        let is_nvidia = !nvidia.is_empty();
        // NVIDIA's cards often sit beside a processor that has graphics of its own.
        let gpus =
            if is_nvidia { nvidia } else { answer.all("kfd").chain(hygon.iter().map(|_| "DCU")).collect() };
        let states = answer.all("interface").filter_map(|line| line.split_once(' '));
        Self {
            host: host.into(),
            node_name: answer.all("name").next().unwrap_or_default().into(),
            reached_at: answer.all("via").find_map(|ends| ends.split(' ').nth(2)?.parse().ok()),
            interfaces: Vec::from_iter(interfaces),
            links,
            all_interfaces: states
                .filter(|(_, state)| *state != "down")
                .map(|(name, _)| name.into())
                .collect(),
            gpus: gpus.into_iter().map(String::from).collect(),
            is_nvidia,
            ports: super::port::parse(answer),
            has_verbs: answer.all("verbs").next().is_some(),
            variables,
            has_rsync: answer.all("rsync").next().is_some(),
            markers: answer.all("sees").map(String::from).collect(),
        }
    }

    /// The value of a variable as its ranks will have it.
    pub(crate) fn setting(&self, name: &str, setup: &Setup) -> Option<String> {
        setup.passed_on(name).or_else(|| self.variables.get(name).cloned())
    }

    /// The variables that hide its GPUs. Slurm's own comes first.
    pub(crate) fn gpu_filters(&self) -> &'static [&'static str] {
        match self.is_nvidia || self.gpus.is_empty() {
            true => &[vars::CUDA_VISIBLE_DEVICES],
            false => &[vars::ROCR_VISIBLE_DEVICES, vars::HIP_VISIBLE_DEVICES, vars::CUDA_VISIBLE_DEVICES],
        }
    }

    pub(crate) fn has_rdma(&self) -> bool {
        self.has_verbs && self.ports.iter().any(Port::is_active)
    }

    /// Its name as nccl-tests and NCCL print it.
    pub(crate) fn short_name(&self) -> &str {
        short(&self.node_name)
    }
}

/// A host's name without its domain.
pub(crate) fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ANSWER: &str = "Welcome!\n@name n1.lab\n@via 10.0.0.9 5000 10.77.0.1 22
@route Iface Destination Gateway Mask unknown 0
@route eth0 00000000 FE004D0A 00000000 up 25000
@route eth0 00004D0A 00000000 00FFFFFF up 25000
@route docker0 000011AC 00000000 0000FFFF down
@address 10.77.0.1\n@address 172.17.0.1\n@address 127.0.0.1\n@address 10.77.0.1\n@nvidia A 1\n@nvidia A 1\n@kfd iGPU
@port mlx5_0:1\n@state 4: ACTIVE\n@rate 2.5 Gb/sec (1X SDR)\n@counter symbol_error 7\n@counter link_downed N/A
@variable NCCL_NET=IB\n@variable NCCL_NET=Socket\n";

    #[test]
    fn addresses_are_matched_to_the_routes_that_are_up() {
        let look = HostFacts::parse("n1", &Answer(ANSWER.into()));
        let [link] = &look.links[..] else { panic!("{look:?}") };
        assert_eq!((&*link.interface, &*link.subnet, link.speed), ("eth0", "10.77.0.0/24", 25000));
        assert_eq!(look.reached_at, Some(link.address));
    }

    #[test]
    fn gpus_ports_and_settings_are_read() {
        let look = HostFacts::parse("n1", &Answer(ANSWER.into()));
        let [port] = &look.ports[..] else { panic!("{look:?}") };
        assert_eq!((port.is_active(), port.rate_gbps, port.lanes), (true, 2.5, Some(1)));
        assert_eq!(port.errors, [("symbol_error".into(), 7)].into());
        assert_eq!((look.has_rdma(), &*look.variables["NCCL_NET"]), (false, "IB"));
        assert_eq!(look.gpus, ["A 1", "A 1"]);
        let listed = |text: &str| HostFacts::parse("n1", &Answer(text.into())).gpus;
        assert_eq!(
            listed("@smi GPU 0: NVIDIA T4 (UUID: GPU-1)\n@smi   MIG 1g Device 0: (UUID: M)"),
            ["NVIDIA T4"]
        );
        assert_eq!(listed("@smi ====\n@smi DCU[0] : ID\n@smi DCU[0] : Rev\n@smi HCU[1] : ID").len(), 2);
    }

    proptest! {
        #![proptest_config(gpurig_fuzz::with_seed(7))]

        #[test]
        fn a_damaged_answer_gives_no_link_without_its_interface(at in 0..ANSWER.len() - 3, damage in r"[\PC\n F0]{0,3}") {
            let mut text = ANSWER.to_owned();
            text.replace_range(at..at + 3, &damage);
            let look = HostFacts::parse("n1", &Answer(text));
            prop_assert!(look.links.iter().all(|link| look.interfaces.contains(&link.interface)));
        }
    }

    #[test]
    fn fuzz_answers() {
        gpurig_fuzz::text(&[ANSWER], |text| !HostFacts::parse("n1", &Answer(text.into())).links.is_empty());
    }
}
