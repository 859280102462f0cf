//! A large cluster whose runs take no time, through the real schedule, judge and page.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use gpurig_collectives::session::{Seat, Work};
use gpurig_host::Context;
use html5gum::{Token, Tokenizer};
use proptest::prelude::*;

use crate::evidence::{Ending, Evidence, NodeEvidence, Speed, Trial};
use crate::gather::{Exchange, Problem, network};
use crate::*;

const SLOW_NODES: [usize; 3] = [17, 400, 901];
const CORRUPTING_NODE: usize = 650;
const SLOW_PORT: (usize, &str) = (222, "=mlx5_5:1");
const SLOW_GPU: (usize, u32) = (777, 3);

/// From 0.98 to 1.02.
fn noise(of: impl Hash) -> f64 {
    0.98 + (BuildHasherDefault::<DefaultHasher>::default().hash_one(of) % 400) as f64 / 1e4
}

fn node(place: usize, host: String, name: &str, is_sick: bool) -> NodeEvidence {
    let link = Nvlink { is_active: true, is_to_switch: true, recoveries: Some(0) };
    let health = Health {
        ecc: Some(Ecc::default()),
        remapping: Some(Remapping::default()),
        nvlinks: vec![link; 18],
        ..Health::default()
    };
    let pcie = Some(Pcie { lanes: 16, most_lanes: 16, generation: 5, highest_generation: 5 });
    let gpu = |index| Gpu {
        index,
        name: name.into(),
        serial: Some(format!("{host}-{index}")),
        memory_bytes: Some(80 << 30),
        before: health.clone(),
        after: Some(health.clone()),
        load: Load { pcie, ..Load::default() },
        ..Gpu::default()
    };
    let port = |index| {
        let mut port = Port::default();
        (port.name, port.state, port.rate_gbps) = (format!("mlx5_{index}:1"), "ACTIVE".into(), 400.0);
        port.errors.insert("link_downed".into(), 0);
        port
    };
    let gemm = |index| {
        let tflops =
            noise((place, index)) * if is_sick && (place, index) == SLOW_GPU { 410.0 } else { 660.0 };
        let speed = Speed { gpus: vec![index], ..Speed::new(codes::GEMM_16, tflops, 8192) };
        let ending = Ending::Proved("every product was right".into(), vec![speed]);
        Trial { name: codes::GEMM, part: Some(format!("GPU {index}")), ending }
    };
    let (gpus, ports): (Vec<_>, Vec<_>) = (0..8).map(|index| (gpu(index), port(index))).unzip();
    let facts = Node {
        host,
        gpus,
        ports_after: Some(ports.clone()),
        ports,
        xids: Some(Vec::new()),
        ..Node::default()
    };
    NodeEvidence { facts, is_nvidia: true, trials: (0..8).map(gemm).collect(), ..NodeEvidence::default() }
}

fn run(seats: &[Seat], work: &Work, is_sick: bool) -> Exchange {
    let (nodes, rail) =
        (BTreeSet::from_iter(seats.iter().map(|seat| seat.node)), seats[0].variables.get("NCCL_IB_HCA"));
    let busbw = match rail {
        Some(rail) if is_sick && rail == SLOW_PORT.1 && nodes.contains(&SLOW_PORT.0) => 22.0,
        Some(_) => 46.0,
        None if is_sick && SLOW_NODES.iter().chain([&SLOW_PORT.0]).any(|node| nodes.contains(node)) => 190.0,
        None => 370.0,
    };
    let is_wrong = is_sick && rail.is_none() && nodes.contains(&CORRUPTING_NODE);
    Exchange {
        all_reduces: work.tables[0].1.iter().map(|&size| (size, busbw * noise((&nodes, rail)))).collect(),
        collectives: work.tables.len(),
        problem: is_wrong.then(|| (Problem::WrongValues, "wrong values after all_reduce".into())),
        ..Exchange::default()
    }
}

fn accept_simulated(hosts: impl Iterator<Item = String>, model: &str, is_sick: bool) -> Report {
    let nodes = hosts.enumerate().map(|(place, host)| node(place, host, model, is_sick)).collect();
    let (mut evidence, request) =
        (Evidence { nodes, ..Evidence::default() }, Request::new(Cluster::new("gpurig")));
    let (env, cancel) = (Environment::empty("/"), CancelToken::default());
    network::test(&mut evidence, &request, &Context::new(&env, &cancel, &drop), &|seats, work, _| {
        run(seats, work, is_sick)
    });
    judge::judge(evidence, &request)
}

/// With `SAVE_PAGE` set to a path, it writes the manual's picture's page there.
#[test]
#[ignore = "takes some seconds: run `cargo xtask ci`"]
fn a_thousand_nodes_take_few_rounds_and_give_a_short_report() {
    let hosts = || (0..1024).map(|place| format!("node{place:04}"));
    let healthy = accept_simulated(hosts(), "Simulated GPU", false);
    assert_eq!((healthy.verdict, healthy.rounds), (Verdict::Passed, 12));

    let sick = accept_simulated(hosts(), "Simulated GPU", true);
    assert_eq!((sick.bad_host_list(), sick.rounds), ("node[0017,0222,0400,0650,0777,0901]".into(), 20));
    let (table, page) = (sick.to_string(), sick.html());
    assert!(
        table.lines().count() < 30 && table.contains("node0222 mlx5_5:1") && table.contains("node0777 GPU 3"),
        "{table}"
    );
    assert!(page.len() < 4 << 20, "{}", page.len());
    std::env::var_os("SAVE_PAGE").into_iter().for_each(|path| std::fs::write(path, &page).unwrap());
}

#[test]
fn a_report_is_a_baseline_for_the_same_nodes() {
    let report = accept_simulated((0..3).map(|place| format!("n{place}")), "Simulated GPU", false);
    let mut json = serde_json::to_value(&report).unwrap();
    json["schema_version"] = 1.into();
    let baseline = Baseline::parse(&json.to_string()).unwrap();
    assert_eq!(
        (baseline.hardware.gpus, baseline.hardware.ports, baseline.figures.len()),
        (Some(8), Some(8), 5)
    );
}

/// The tags with their attributes' names, and all text.
fn read(page: &str) -> (Vec<Vec<Vec<u8>>>, String) {
    let (mut tags, mut text) = (Vec::new(), String::new());
    for Ok(token) in Tokenizer::new(page) {
        match token {
            Token::StartTag(tag) => tags.push(
                [tag.name].into_iter().chain(tag.attributes.into_keys()).map(|name| name.to_vec()).collect(),
            ),
            Token::String(own) => text += &String::from_utf8_lossy(&own),
            _ => {}
        }
    }
    (tags, text)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..gpurig_fuzz::with_seed(22) })]

    #[test]
    fn names_stay_text_in_the_page(name in r#"(<script>|</td>|<!--|&amp;|'|"| onclick=|>|é){1,6}"#) {
        let page = |name: &str| read(&accept_simulated((0..2).map(|place| format!("{name}x{place}")), name, false).html());
        let (tags, text) = page(&name);
        prop_assert_eq!(tags, page("plain").0);
        let serial = format!("{name}x1-7");
        prop_assert!(text.contains(&serial));
    }
}
