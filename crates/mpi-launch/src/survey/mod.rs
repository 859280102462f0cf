//! Looking at the hosts. Nothing here judges what it finds.

pub(crate) mod files;

use std::net::Ipv4Addr;
use std::time::Duration;

use gpurig_host::CancelToken;

use crate::remote::{Answer, Remote};
use crate::{Error, ErrorKind, Result};

const DEADLINE: Duration = Duration::from_secs(60);

/// A host that answered.
#[derive(Debug, Clone, Default)]
pub(crate) struct Look {
    pub(crate) host: String,
    /// What it calls itself.
    pub(crate) node_name: String,
    /// Its address that ssh came in by.
    pub(crate) reached_at: Option<Ipv4Addr>,
    /// The interfaces that are up and have a route.
    pub(crate) interfaces: Vec<String>,
    pub(crate) links: Vec<Link>,
    pub(crate) gpus: u32,
    pub(crate) has_rdma: bool,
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

impl Look {
    pub(crate) fn at(host: &str, markers: &[String], remote: &Remote, cancel: &CancelToken) -> Result<Self> {
        let look = Self::parse(host, &remote.run(host, include_str!("look.sh"), markers, DEADLINE, cancel)?);
        match look.node_name.is_empty() {
            true => Err(Error::new(ErrorKind::Program, "its shell ran none of our commands")),
            false => Ok(look),
        }
    }

    pub(crate) fn parse(host: &str, answer: &Answer) -> Self {
        let mut addresses: Vec<Ipv4Addr> =
            answer.all("address").filter_map(|text| text.trim().parse().ok()).collect();
        addresses.sort();
        addresses.dedup();
        let (mut interfaces, mut links) = (Vec::new(), Vec::new());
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
            interfaces.push(interface.into());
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
        interfaces.sort();
        interfaces.dedup();
        Self {
            host: host.into(),
            node_name: answer.all("name").next().unwrap_or_default().into(),
            reached_at: answer.all("via").find_map(|ends| ends.split(' ').nth(2)?.parse().ok()),
            interfaces,
            links,
            gpus: answer.all("gpu").count() as u32,
            has_rdma: answer.all("rdma").next().is_some(),
            markers: answer.all("sees").map(String::from).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ANSWER: &str = "Welcome!\n@name n1.lab\n@via 10.0.0.9 5000 10.77.0.1 22
@route Iface Destination Gateway Mask unknown 0
@route eth0 00000000 FE004D0A 00000000 up 25000
@route eth0 00004D0A 00000000 00FFFFFF up 25000
@route docker0 000011AC 00000000 0000FFFF down
@address 10.77.0.1\n@address 172.17.0.1\n@address 127.0.0.1\n@address 10.77.0.1\n@gpu a\n@gpu b\n";

    #[test]
    fn addresses_are_matched_to_the_routes_that_are_up() {
        let look = Look::parse("n1", &Answer(ANSWER.into()));
        let [link] = &look.links[..] else { panic!("{look:?}") };
        assert_eq!((&*link.interface, &*link.subnet, link.speed), ("eth0", "10.77.0.0/24", 25000));
        assert_eq!((look.reached_at, look.gpus, look.has_rdma), (Some(link.address), 2, false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_answer_gives_no_link_without_its_interface(at in 0..ANSWER.len() - 3, damage in r"[\PC\n F0]{0,3}") {
            let mut text = ANSWER.to_owned();
            text.replace_range(at..at + 3, &damage);
            let look = Look::parse("n1", &Answer(text));
            prop_assert!(look.links.iter().all(|link| look.interfaces.contains(&link.interface)));
        }
    }

    #[test]
    fn fuzz_answers() {
        gpurig_fuzz::text(&[ANSWER], |text| !Look::parse("n1", &Answer(text.into())).links.is_empty());
    }
}
