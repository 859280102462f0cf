//! Clusters of real hosts, each with two pretended GPUs and two pretended ports.

use std::process::Command;

use gpurig_host::fs;
use rustix::process::{Pid, Signal, kill_process};

use crate::cluster::Cluster;
use crate::harness::{Desk, PROGRAM};
use crate::run::{Finished, run};

const BY_SSH: &str = "--ssh-port 3333 -x FAULTS -x MEETING --json";
const BOOTED: &str = "6,1,0,-;Linux version\n";
const PORT: [(&str, &str); 5] = [
    ("state", "4: ACTIVE"),
    ("phys_state", "5: LinkUp"),
    ("link_layer", "InfiniBand"),
    ("rate", "400 Gb/sec (4X NDR)"),
    ("counters/link_downed", "0"),
];

struct Site {
    cluster: Cluster,
    desk: Desk,
    hosts: usize,
}

impl Site {
    fn with_ssh(hosts: usize) -> Self {
        Self::on(Cluster::start(hosts).serving("ssh"), hosts)
    }

    fn on(cluster: Cluster, hosts: usize) -> Self {
        let site = Self { cluster, desk: Desk::new(), hosts };
        site.mend();
        for host in 1..=hosts {
            let own = site.cluster.path(&format!("n{host}"));
            let script =
                "cp -a /sys/class/net class; mount --bind class /sys/class; mount --bind kmsg /dev/kmsg";
            site.cluster.shell(host, &format!("cd {}; {script}", own.display()));
        }
        site
    }

    fn mend(&self) {
        for host in 1..=self.hosts {
            self.log(host, "");
            (0..2)
                .for_each(|port| PORT.iter().for_each(|(name, text)| self.set_port(host, port, name, text)));
        }
    }

    fn log(&self, host: usize, records: &str) {
        std::fs::write(self.cluster.path(&format!("n{host}/kmsg")), format!("{BOOTED}{records}")).unwrap();
    }

    fn set_port(&self, host: usize, port: usize, name: &str, text: &str) {
        let file = self.cluster.path(&format!("n{host}/class/infiniband/hca_{port}/ports/1/{name}"));
        fs::write(&file, format!("{text}\n")).unwrap();
    }

    fn running(&self, program: &str, faults: &str, line: &str) -> Command {
        let mut command = self.desk.running(program, faults, line);
        self.cluster.on(1, command.env_remove("CUDA_VISIBLE_DEVICES"))
    }

    fn accept(&self, faults: &str, flags: &str) -> Finished {
        run(&mut self.running(PROGRAM, faults, &format!("accept -H n[1-{}] {BY_SSH} {flags}", self.hosts)))
    }
}

#[test]
#[ignore = "needs root, sshd and torch: run `cargo xtask ci`"]
fn as_root_with_mpi_tools_each_fault_of_a_node_is_named_alone() {
    let site = Site::with_ssh(2);
    let cases = [
        ("n2/*/no-driver", "n2 gpus"),
        ("n2/*/lone", "n2 gpus"),
        ("n2/1/other-model", "n2 GPU 1 model"),
        ("n2/1/late-ecc", "n2 GPU 1 ecc"),
        ("n1/0/remap", "n1 GPU 0 remapped-rows"),
        ("n2/0/narrow", "n2 GPU 0 pcie"),
        ("n2/1/nvlink", "n2 GPU 1 nvlink"),
        ("n2/0/slow-memory", "n2 GPU 0 memory-bandwidth"),
        ("n2/1/slow-link", "n2 GPU 1 host-to-device, n2 GPU 1 device-to-host"),
        ("n2/1/stuck-bit", "n2 GPU 1 memory-pattern"),
        ("n2/0/wrong-gemm", "n2 GPU 0 gemm"),
        ("n2/1/flaky-gemm", "n2 GPU 1 gemm"),
        ("n1/1/slow-gemm", "n1 GPU 1 gemm-16"),
        ("n2/1/no-peer", "n2 GPU 1 to GPU 0 peer-to-peer"),
        ("n2/0/wrong-peer", "n2 peer-copies"),
        ("n2/0/wrong-sum", "n2 node-collectives"),
        ("n2/1/slow-inside", "n2 node-all-reduce"),
        ("n2/1/crash-on-wire", "n2 cluster-collectives"),
        ("n2/0/flap", "n2 hca_0:1 port-errors"),
    ];
    for (fault, named) in cases {
        assert_eq!(site.accept(fault, "--quick").outcome(), format!("failed: {named}"), "{fault}");
        site.mend();
    }
    assert_eq!(site.accept("n2/0/late-log", "--quick").outcome(), "incomplete: n2 xid");
    site.mend();
    let shut_out = run(&mut site.running(PROGRAM, "", "accept -H n[1-2] --ssh-port 3334 --quick --json"));
    assert!(shut_out.outcome().starts_with("incomplete: "), "{}", shut_out.outcome());
    site.log(2, "4,2,999999999999999,-;NVRM: Xid (PCI:0000:e1:00): 79, pid=1, GPU has fallen off the bus.\n");
    assert_eq!(site.accept("", "--quick").outcome(), "failed: n2 GPU 1 xid");
    site.mend();
    site.set_port(1, 1, "state", "1: DOWN");
    assert_eq!(site.accept("", "--quick").outcome(), "failed: n1 hca_1:1 ports");
}

#[test]
#[ignore = "needs root, sshd and torch: run `cargo xtask ci`"]
fn as_root_with_mpi_tools_each_fault_of_the_network_is_named_alone_and_a_healthy_cluster_passes() {
    let site = Site::with_ssh(4);
    // Only n1 has this one, so it is copied to the others.
    std::fs::hard_link(PROGRAM, site.cluster.path("n1/private/gpurig")).unwrap();
    let private = site.cluster.path("private/gpurig").display().to_string();
    let healthy = run(&mut site.running(&private, "", &format!("accept -H n[1-4] {BY_SSH}")));
    assert_eq!(
        (healthy.outcome(), healthy.checks("not-tested", false)),
        ("passed: ".into(), vec!["cluster-all-reduce".into()])
    );

    assert_eq!(site.accept("n3/*/slow=hca_1:1", "").outcome(), "failed: n3 hca_1:1 rail");
    assert!(site.accept("*/*/plugin", "").checks("not-tested", false).contains(&"n1 hca_0:1 rail".into()));
    assert_eq!(site.accept("n2/*/slow-network", "").outcome(), "failed: n2 pair");
    let path = site.accept("n1/*/slow-to-n3", "");
    assert_eq!(path.outcome(), "failed: path");
    assert!(path.detail("path").starts_with("n1 and n3 do badly only together: 30.0 GB/s"));
    assert_eq!(site.accept("*/*/slow-network", "--quick").outcome(), "failed: cluster-all-reduce");
    assert!(
        site.accept("*/*/sockets", "--quick")
            .detail("cluster-collectives")
            .starts_with("NCCL used sockets on n[1-4]")
    );

    let line = format!("launch diagnose -H n[1-4]:2 {BY_SSH} -x NCCL_IB_DISABLE=1");
    let diagnosis = run(&mut site.running(PROGRAM, "n4/*/refused", &line)).json();
    assert_eq!(
        (&diagnosis["bad"], &diagnosis["verdict"]),
        (&serde_json::json!(["n4"]), &"faulty".into()),
        "{diagnosis:#}"
    );
}

#[test]
#[ignore = "needs root, Slurm and torch: run `cargo xtask ci`"]
fn as_root_with_mpi_tools_in_a_slurm_job_several_faults_together_are_each_named() {
    let site = Site::on(Cluster::with_slurm_and_gpus(6, 2), 6);
    let in_job = |faults, flags| {
        run(&mut site.running("salloc", faults, &format!("-N6 --gres=gpu:2 '{PROGRAM}' accept {flags}")))
    };
    let healthy = in_job("", "--quick --bad-hosts").succeeded();
    assert!(
        healthy.stdout.is_empty() && healthy.stderr.contains("verdict: passed: 6 nodes with 12 GPUs"),
        "{healthy:?}"
    );

    site.set_port(1, 0, "rate", "200 Gb/sec (4X HDR)");
    let faults = "n2/0/ecc n2/1/slow-peer n5/1/wrong-wire n6/1/wrong-gemm n6/0/narrow";
    let sick = in_job(faults, "--json");
    assert_eq!(
        sick.outcome(),
        "failed: n1 hca_0:1 ports, n2 GPU 0 ecc, n5 hca_1:1 rail, n5 pair, n6 GPU 0 pcie, n6 GPU 1 gemm, n2 GPU 1 to GPU 0 peer-to-peer"
    );
    assert_eq!(in_job(faults, "--quick --bad-hosts").stdout, "n[1-2,6]\n");
}

#[test]
#[ignore = "needs root, sshd and torch: run `cargo xtask ci`"]
fn as_root_with_mpi_tools_a_node_that_is_absent_lost_or_stuck_is_named_and_the_rest_are_tested() {
    let site = Site::with_ssh(4);
    let line = format!("accept -H n[1-5] {BY_SSH} --quick --timeout 25");
    let child =
        site.desk.start_until_stuck(&mut site.running(PROGRAM, "n3/1/stuck-gemm n4/0/stuck-gemm", &line));
    site.cluster.kill(4);
    let report = Finished::from(child.wait_with_output().unwrap());
    assert_eq!(report.outcome(), "failed: n3 GPU 1 gemm, n4 node, n5 node");
    assert_eq!(report.detail("gemm"), "it hung for 25s");
    assert!(report.checks("passed", true).contains(&"cluster-collectives".into()));
}

#[test]
#[ignore = "needs root, sshd and torch: run `cargo xtask ci`"]
fn as_root_with_mpi_tools_no_node_is_blamed_for_a_pause_here_and_ctrl_c_finds_a_port_that_went_down() {
    let site = Site::with_ssh(2);
    let line = format!("accept -H n[1-2] {BY_SSH} --quick");
    let child = site.desk.start_until_stuck(&mut site.running(PROGRAM, "n2/0/stuck-gemm n2/0/flap", &line));
    // As Ctrl-Z would, for longer than a node may be silent.
    let signals = "kill -s STOP $own; sleep 22; kill -s CONT $own; sleep 4; kill -s INT $own";
    site.cluster.shell(1, &format!("own=$(pgrep -f '^[^ ]*gpurig accept '); {signals}"));
    // nsenter stops itself when its child does.
    kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
    let report = Finished::from(child.wait_with_output().unwrap());
    assert_eq!(report.outcome(), "failed: n2 hca_0:1 port-errors");
    assert!(report.checks("passed", true).contains(&"n2 node".into()));
}
