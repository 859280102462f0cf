//! Bad hosts that are planted in a real network.

use serde_json::json;

use crate::harness::{Site, TEST};

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn as_root_mpi_tools_name_a_slow_host_and_one_that_drops_its_traffic_and_no_other() {
    let site = Site::with_ssh(8);
    // Slow enough that the links set the bandwidth, and not this machine's few cores.
    let limit = |host, rate| {
        site.cluster
            .shell(host, &format!("tc qdisc replace dev p14p2 root tbf rate {rate} burst 4k latency 1s"))
    };
    (1..=8).for_each(|host| _ = limit(host, "4mbit"));
    // Above 64 KiB a sender waits for an answer, which may queue behind the other's data and so halve the rate.
    let diagnose = |flags: &[&str]| {
        site.ask(
            &[&["diagnose", "-H", "n[1-8]:1"], flags, &[TEST, "-b", "60K", "-e", "60K", "-n", "3"]].concat(),
        )
    };
    let healthy = diagnose(&[]).succeeded().json();
    assert_eq!((&healthy["verdict"], &healthy["bad"]), (&"healthy".into(), &json!([])));

    limit(3, "2mbit");
    // It still answers ssh, and drops all else.
    site.cluster.shell(
        6,
        "ip rule add pref 1 ipproto tcp sport 3333 lookup main; ip rule add pref 2 to 10.77.0.0/24 blackhole",
    );
    let faulty = diagnose(&["--timeout", "20"]).failed(1, "Round 3");
    assert_eq!(
        (&faulty.json()["bad"], faulty.codes()),
        (&json!(["n3", "n6"]), vec!["slow-node".into(), "failing-node".into()]),
        "{faulty:?}"
    );
    assert_eq!(faulty.json()["good"].as_array().unwrap().len(), 6);

    limit(3, "4mbit");
    site.cluster.shell(6, "ip rule del pref 1");
    let silent = diagnose(&[]).failed(1, "");
    assert_eq!((&silent.json()["bad"], silent.codes()), (&json!(["n6"]), vec!["unreachable".into()]));
    let hopeless = site.ask(&["diagnose", "-H", "n[1-4]:1", "false"]).failed(1, "");
    assert_eq!((&hopeless.json()["verdict"], &hopeless.json()["bad"]), (&"inconclusive".into(), &json!([])));
}
