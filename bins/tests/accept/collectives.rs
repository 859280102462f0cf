//! `gpurig collectives` on this machine.

use crate::harness::{Desk, REAL, STAND_INS};
use crate::run::run;

const SMALL: &str = "-b 4K -e 4K -n 2 -w 1";

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn all_six_have_the_bus_bandwidth_of_nccl_tests_in_a_table_that_mpi_launch_reads() {
    let desk = Desk::new();
    let printed =
        desk.ask("*/*/three", "collectives all -b 9600 -e 1M -f 10 -n 3 -r 2 --min-busbw 399").succeeded();
    let rows = [
        "960000 240000 float sum -1 3.20 300.00 400.00 0 3.20 300.00 400.00 0",
        "960000 80000 float none -1 1.60 600.00 400.00 0 1.60 600.00 400.00 0",
        "960000 80000 float sum -1 1.60 600.00 400.00 0 1.60 600.00 400.00 0",
        "960000 240000 float none 2 2.40 400.00 400.00 0 2.40 400.00 400.00 0",
        "960000 80000 float none -1 1.60 600.00 400.00 0 1.60 600.00 400.00 N/A",
        "960000 240000 float none -1 2.40 400.00 400.00 0 2.40 400.00 400.00 N/A",
    ];
    let lines = printed.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert_eq!(Vec::from_iter(lines.filter(|line| line.starts_with("960000 "))), rows);
    desk.write("log", printed.stdout);
    let read = desk.ask("", "launch parse log --json").succeeded().json();
    let busbws =
        read["rows"].as_array().unwrap().iter().map(|row| row["out_of_place"]["busbw"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(busbws), [400.0; 18]);
    assert_eq!(
        desk.ask("*/1/slow-inside", &format!("collectives {SMALL} --min-busbw 399 --json")).codes(),
        ["too-slow"]
    );
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn each_type_and_operation_is_exact_also_on_more_ranks_than_give_to_an_element() {
    let cases =
        ["int8 -o prod", "uint8", "int32 -o min", "int64 -o max", "half", "bfloat16", "double -o prod"];
    for flags in cases {
        let line =
            format!("collectives all_reduce reduce_scatter {SMALL} -g 11 --share-gpus --json -d {flags}");
        let checked = Desk::new().ask("", &line).succeeded();
        assert_eq!(
            (checked.codes(), &checked.json()["tables"][1]["rows"][0]["in_place"]["wrong"]),
            (vec!["gpu-shared".into()], &0.into())
        );
    }
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn a_wrong_value_is_caught_in_each_collective() {
    let caught = Desk::new()
        .ask("*/0/wrong-sum", &format!("collectives all {SMALL} --json"))
        .failed(1, "in the results of every rank");
    for table in caught.json()["tables"].as_array().unwrap() {
        assert!(table["rows"][0]["out_of_place"]["wrong"].as_u64() > Some(0), "{table}");
    }
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn a_rank_that_hangs_or_crashes_is_named_and_all_are_ended() {
    let cases = [
        ("stuck-rank", "hung while laying out its data"),
        ("frozen", "stopped answering"),
        ("crash", "ended early (signal: 11"),
    ];
    std::thread::scope(|scope| {
        for (fault, what) in cases {
            scope.spawn(move || {
                let named = format!("rank 1 (GPU 1 of {}) {what}", gpurig_host::host_name());
                let ended = Desk::new()
                    .ask(&format!("*/*/three */1/{fault}"), &format!("collectives {SMALL} -T 8 --json"));
                let json = ended.failed(1, &named).json();
                assert_eq!(json["failed_ranks"], serde_json::json!([1]));
                for rank in json["ranks"].as_array().unwrap() {
                    assert!(!std::path::Path::new(&format!("/proc/{}/exe", rank["pid"])).exists());
                }
            });
        }
    });
}

#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn what_keeps_the_ranks_from_starting_is_an_error_with_its_fix() {
    let desk = Desk::new();
    desk.ask("", "collectives -g 3").failed(1, "or give --share-gpus");
    desk.ask("", "collectives broadcast -r 2").failed(2, "-r 2 is none of the 2 ranks");
    desk.ask("*/*/no-driver", "collectives").failed(1, "fabric manager");
    run(desk.command("", "collectives").env("NCCL_HOME", "absent"))
        .failed(1, "absent has no lib/libnccl.so.2");
}

/// It gets as far as it can without a GPU: it is found, has every function, makes an id, and logs why it stops.
#[test]
#[ignore = "needs g++ 12 and torch: run `cargo xtask ci`"]
fn the_real_nccl_is_found_in_torchs_environment() {
    let desk = Desk::new();
    let mut command = desk.command("", &format!("collectives {SMALL} --json"));
    command.env("LD_LIBRARY_PATH", STAND_INS.join("driver")).env("NCCL_SOCKET_IFNAME", "lo");
    let stopped = run(command.env("VIRTUAL_ENV", REAL.ancestors().nth(4).unwrap()))
        .failed(1, "NCCL cannot join the ranks");
    assert_eq!(stopped.json()["library"], format!("NCCL 2.28.9 at {}/nccl/lib/libnccl.so.2", REAL.display()));
    assert!(stopped.codes().contains(&"nccl-warning".into()), "{stopped:?}");
}
