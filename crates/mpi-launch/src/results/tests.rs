use std::borrow::Borrow;
use std::path::PathBuf;

use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::Outcome;

const MEASURE: &str = r#"{"time":36.8,"alg_bw":28.47,"bus_bw":42.71,"nwrong":0.0}"#;

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/results/samples")
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(samples().join(format!("{name}.txt"))).unwrap()
}

fn parse(text: &str) -> Results {
    Results::parse(text.as_bytes()).unwrap()
}

fn codes(results: &Results) -> Vec<&str> {
    results.findings.iter().map(|finding| finding.code.as_str()).collect()
}

fn outcome(results: &Results, name: &str) -> Outcome {
    results.checks.iter().find(|check| check.name == name).unwrap().outcome
}

/// `current` with NCCL's `lines` before its table.
fn logging(lines: &[impl Borrow<str>]) -> Results {
    parse(&sample("current").replacen("#\n", &format!("{}\n", lines.join("\n")), 1))
}

/// `current` with each row and the heading changed.
fn relaid(row: impl Fn(&str) -> String, heading: impl Fn(&str) -> String) -> String {
    let line = |line: &str| match line {
        _ if line.contains("#wrong") => heading(line),
        _ if line.starts_with('#') => line.into(),
        _ => row(line),
    };
    sample("current").lines().map(|own| line(own) + "\n").collect()
}

fn holds(found: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(name, value)| holds(&found[name], value)),
        Value::Array(items) => {
            found.as_array().unwrap().len() == items.len()
                && (0..items.len()).all(|at| holds(&found[at], &items[at]))
        }
        _ => found == expected,
    }
}

#[test]
fn a_good_test_hides_no_bad_one_in_the_same_log() {
    let good = sample("current");
    for bad in ["invalid option 'H'\nUSAGE: all_reduce_perf \n", "# Bitwise mismatches : 12 FAILED\n"] {
        assert_eq!(parse(&format!("{good}{bad}")).verdict, Verdict::Failed, "{bad}");
    }
    let mut both = parse(&(good + &sample("rccl")));
    assert!(both.verdict == Verdict::Ok && both.avg_busbw > Some(100.0));
    both.require_busbw(100.0);
    assert_eq!(both.verdict, Verdict::Failed);
}

#[test]
fn a_table_of_several_collectives_names_each() {
    let one = sample("current");
    let other = one.replace("all_reduce_perf", "broadcast_perf").replace("189.649", "0.1");
    let unnamed = one.replace("Collective test starting", "");
    let names = |log: &str| {
        let shown = parse(log).to_string();
        let is_name = |line: &&str| !line.contains("  ") && !line.contains(':');
        shown.lines().filter(is_name).collect::<Vec<_>>().join(", ")
    };
    let all = format!("{one}{other}{unnamed}");
    assert_eq!([names(&one), names(&all)], ["", "all_reduce, broadcast, another test"]);
    assert!(parse(&all).to_string().ends_with("and 126.47 on average"));
}

#[test]
fn every_sample_gives_what_is_expected_also_as_windows_saves_it() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(samples().join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected.as_object().unwrap().len(), 9);
    for (name, expected) in expected.as_object().unwrap() {
        let results = parse(&sample(name));
        assert!(holds(&serde_json::to_value(&results).unwrap(), expected), "{name}: {results:?}");
        let windows = format!("\u{feff}{}", sample(name).replace('\n', " \r\n\r\n"));
        assert_eq!(parse(&windows), results, "{name}");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
        assert_eq!(Results::read(file.path()).unwrap(), results, "{name}");
    }
}

#[test]
fn what_launchers_and_log_collectors_put_before_a_line_is_passed_over() {
    for label in [
        "0: ",
        "  0: ",
        "[0] ",
        "[1,0]<stdout>: ",
        "[prterun-n1-77@1,0]<stdout>: ",
        "Mon Jan  5 10:00:00 2026[1,0]<stdout>:",
        "2026-01-02T03:04:05.123456789Z ",
        "2026-01-02T03:04:05Z stdout F ",
        "[pod/nccl-launcher-x7/main] 2026-01-02T03:04:05+01:00 ",
        "Jan 02 03:04:05 node01 job.sh[412]: ",
        "worker-1  | ",
        "node01: ",
        "[default0]:",
        "[12:00:01]",
        "1767322045.118 ",
    ] {
        for name in ["current", "crashed", "separate-jobs", "old-with-log-lines"] {
            let labelled: String = sample(name).lines().map(|line| format!("{label}{line}\n")).collect();
            assert_eq!(parse(&labelled), parse(&sample(name)), "{label} {name}");
        }
    }
}

#[test]
fn colours_and_optional_columns_change_nothing() {
    let stamped = |row: &str| format!("{row}  2026-01-05 10:00:00");
    let iterated =
        |row: &str| format!("{}  1.00  2.00  1.90  3.5{}  1.00  2.00  1.90  3.5", &row[..86], &row[86..]);
    let per_iteration = |heading: &str| heading.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%");
    for text in [
        relaid(stamped, |heading| format!("{heading} timestamp")),
        relaid(iterated, per_iteration),
        relaid(
            |row| format!("\x1b[32m{row} RING LL 16\x1b[0m"),
            |heading| format!("{heading} algo proto nchannels"),
        ),
        relaid(
            |row| format!("{row} host RING  LL128 32 4"),
            |heading| format!("{heading} impl algo proto channels warps"),
        ),
        relaid(
            |row| format!("{} 7 {}", &row[..54], &row[54..]),
            |heading| heading.replacen("time", "iters time", 1),
        ),
        relaid(
            |row| stamped(&iterated(row)),
            |heading| per_iteration(heading).replace("time", "cputime") + " timestamp",
        ),
    ] {
        assert_eq!(parse(&text), parse(&sample("current")), "{text}");
    }
    assert_eq!(parse(&relaid(|row| row.replace("sum", ""), str::to_owned)).rows[5].out_of_place.busbw, 268.6);
}

#[test]
fn a_row_that_a_log_line_cuts_in_two_is_joined() {
    for log in [
        "node01:4100:4100 [0] NCCL INFO Launch mode Parallel\n",
        "\nnode01:4100:4100 [0] net.cc:63 NCCL WARN slow\n",
    ] {
        for at in [54, 86] {
            let text = relaid(|row| format!("{}{log}{}", &row[..at], &row[at..]), str::to_owned);
            let Results { rows, verdict, .. } = parse(&text);
            assert_eq!((rows, verdict), (parse(&sample("current")).rows, Verdict::Ok), "{text}");
        }
    }
}

#[test]
fn wrong_values_fail_whatever_the_last_lines_say() {
    let results = parse(&sample("current").replace("114.71      0", "114.71  1.04858e+06"));
    assert_eq!(
        (results.verdict, results.rows[1].in_place.unwrap().wrong),
        (Verdict::Failed, Some(1_048_580))
    );
    assert!(results.findings[0].message.contains("4 MiB"));
    assert_eq!(parse(&sample("old-with-log-lines").replacen("2e-07", "1e+00*", 1)).verdict, Verdict::Failed);
    assert_eq!(parse(&sample("current").replace("189.649", "189.649 FAILED")).verdict, Verdict::Failed);
}

#[test]
fn several_tests_in_a_row_pass_only_if_each_ends_as_one_job() {
    let (whole, cut) = (sample("current"), sample("cut-off"));
    let twice = parse(&whole.repeat(2));
    assert_eq!((twice.verdict, twice.avg_busbw), (Verdict::Ok, Some(189.649)));
    assert_eq!(parse(&(cut + &whole)).verdict, Verdict::Incomplete);
    assert_eq!(parse(&(whole.clone() + &sample("separate-jobs"))).verdict, Verdict::NotOneJob);
    // One process with four GPUs.
    let threaded = whole.replace("nGpus 1", "nGpus 4").replace("node02", "node01").repeat(2);
    assert_eq!(parse(&threaded).verdict, Verdict::Ok);
}

#[test]
fn the_json_file_gives_its_results_and_nothing_of_its_environment() {
    let text = format!(
        r#"{{"version":1,"env":["TOKEN=secret"],"config":{{"nthreads":1,"ngpus":1}},"results":[{{"size":8,"count":2,"type":"float",
        "redop":"sum","out_of_place":{MEASURE},"in_place":{MEASURE}}}],"out_of_bounds":{{"count":0,"okay":"true"}},
        "average_bus_bandwidth":{{"bandwidth":42.71,"okay":"unchecked"}},"errors":[""]}}"#
    );
    let results = parse(&text);
    assert_eq!((results.verdict, results.avg_busbw, results.rows[0].size), (Verdict::Ok, Some(42.71), 8));
    assert!(!format!("{results:?}").contains("secret"));
    assert_eq!(parse(&text.replacen("0.0}", "3.0}", 1)).verdict, Verdict::Failed);
    assert_eq!(parse(&text[..200]).verdict, Verdict::Incomplete);
}

#[test]
fn a_floor_is_for_the_largest_size_and_its_slower_half() {
    let held_to = |text: &str, least| {
        let mut results = parse(text);
        results.require_busbw(least);
        (results.verdict, outcome(&results, "speed"))
    };
    let (log, passed) = (sample("current"), (Verdict::Ok, Outcome::Passed));
    assert_eq!(outcome(&parse(&log), "speed"), Outcome::NotTested);
    assert_eq!([held_to(&log, 260.0), held_to(&log, 280.0)], [passed, (Verdict::Failed, Outcome::Failed)]);
    assert_eq!(held_to(&log.replacen("268.60", "26.86", 1), 100.0).0, Verdict::Failed);
}

#[test]
fn one_rank_alone_has_tested_no_link() {
    let [one, two] = ["real-one-rank", "real-two-ranks"].map(|name| parse(&sample(name)));
    assert_eq!((codes(&one), outcome(&one, "links")), (vec!["one-rank"], Outcome::NotTested));
    assert!(one.to_string().contains("verdict: ok (not tested: links, nccl, speed)"), "{one}");
    assert_eq!(
        (codes(&two), outcome(&two, "links"), two.peak_busbw),
        (vec!["gpu-shared"], Outcome::Passed, Some(1.83))
    );
}

#[test]
fn a_failure_gets_the_cause_and_the_fix_of_nccls_warning() {
    for (warning, meaning, fix) in [
        (
            "init.cc:904 NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 60",
            "same GPU",
            "no more ranks",
        ),
        (
            "misc/ibvwrap.cc:262 NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
            "lock",
            "ulimit -l",
        ),
        (
            "misc/socket.cc:484 NCCL WARN socketStartConnect: Connect to 10.0.0.2<4711> failed : No route to host",
            "reach",
            "firewall",
        ),
    ] {
        let echo =
            "vm:2:2 [0] misc/socket.cc:50 NCCL WARN socketProgress: Connection closed by remote peer vm<1>";
        let results = parse(&format!(
            "{echo}\n[2026-12-31 05:25:22] vm:1:1 [0] {warning}\n{}",
            sample("real-duplicate-gpu")
        ));
        let [crash, cause, _] = &results.findings[..] else { panic!("{results:?}") };
        assert!(crash.message.contains(meaning) && crash.fix.contains(fix), "{crash:?}");
        assert!(
            cause.message.contains(warning.split("WARN ").last().unwrap())
                && cause.message.contains(" on vm "),
            "{cause:?}"
        );
    }
}

#[test]
fn a_failing_port_fails_a_run_that_ended_well_and_an_unknown_warning_is_shown() {
    let port =
        logging(&["node02:7:9 [1] net_ib.cc:120 NCCL WARN NET/IB : mlx5_4:1 Got async event : port error"]);
    assert_eq!((port.verdict, codes(&port)), (Verdict::Failed, vec!["hardware-fault"]));
    let odd = logging(&["node01:7:7 [0] a.cc:1 NCCL WARN odd 1", "node02:8:8 [0] a.cc:1 NCCL WARN odd 2"]);
    assert_eq!((odd.verdict, &*odd.findings[0].message), (Verdict::Ok, "NCCL on node[01-02] warns `odd 1`"));
}

#[test]
fn sockets_fail_a_saved_log_only_where_it_shows_rdma() {
    let on = |host: &str, text: &str| format!("{host}:7:7 [0] NCCL INFO {text}");
    let (socket, also) = (on("node01", "Using network Socket"), on("node02", "Using network Socket"));
    let judged = |lines: &[&str]| {
        let results = logging(lines);
        (results.verdict, codes(&results).join(" "))
    };
    assert_eq!(judged(&[&socket, &also]), (Verdict::Ok, "sockets".into()));
    assert_eq!(judged(&[&socket, &on("node02", "Using network IB")]), (Verdict::Failed, "sockets".into()));
    assert_eq!(
        judged(&[&socket, &on("node01", "NCCL_IB_DISABLE set by environment to 1.")]),
        (Verdict::Ok, "".into())
    );
    let closed = "node01:7:7 [0] net_ib.cc:148 NCCL WARN NET/IB : Unable to open device mlx5_0";
    assert_eq!(judged(&[closed, &socket]), (Verdict::Failed, "nccl-warning sockets".into()));
}

#[test]
fn the_evidence_in_a_log_survives_what_surrounds_it() {
    let on = |host: &str, text: &str| format!("{host}:7:7 [0] {text}");
    let both = |text: &str| [on("node01", text), on("node02", text)];
    let judged = |lines: &[String]| {
        let results = logging(lines);
        (results.verdict, codes(&results).contains(&"sockets"))
    };
    let mut crowd: Vec<_> =
        (0..500).map(|host| on(&format!("h{host}"), "init.cc:1 NCCL WARN NUMA balancing")).collect();
    crowd.push(on("node02", "net_ib.cc:1 NCCL WARN NET/IB : Got async event : port error"));
    assert_eq!(judged(&crowd).0, Verdict::Failed);

    let fabric =
        [both("NCCL INFO NET/OFI Selected Provider is tcp"), both("NCCL INFO Using network Libfabric")];
    assert_eq!(judged(&fabric.concat()), (Verdict::Ok, true));
    assert_eq!(
        judged(&both("net_ib.cc:1 NCCL WARN NET/IB : Unable to open device mlx5_0")),
        (Verdict::Failed, true)
    );
    let in_turn = ["Using network IB", "NCCL_IB_DISABLE set by environment to 1.", "Using network Socket"];
    assert_eq!(
        judged(&in_turn.map(|text| both(&format!("NCCL INFO {text}"))).concat()),
        (Verdict::Ok, false)
    );

    let stamped: String =
        sample("current").lines().map(|line| format!("2025-01-01 10:26:31 [0] {line}\n")).collect();
    assert_eq!(parse(&stamped), parse(&sample("current")));
}

#[test]
fn a_smaller_size_never_stands_in_for_a_largest_whose_row_is_broken() {
    let broken =
        sample("rccl").replace("-1  97643.9", "-1[17.1] [n1:7:0] ucp.c:1 UCX WARN no memory\n  97643.9");
    let results = parse(&broken);
    assert_eq!((results.verdict, codes(&results)), (Verdict::Incomplete, vec!["incomplete"]));
}

#[test]
fn the_chart_has_a_point_for_each_measure() {
    let svg = parse(&sample("current")).chart().unwrap();
    assert_eq!(svg.matches("<circle").count(), 12);
    assert!(svg.contains("verdict: ok") && svg.contains("1.0 GiB"), "{svg}");
    assert!(parse("").chart().is_err());
}

proptest! {
    #![proptest_config(gpurig_fuzz::with_seed(7))]

    #[test]
    fn chunks_and_chatter_change_nothing(size in 1..200usize, at in 0..20usize, chatter in r"[a-z][\PC]{0,40}") {
        let text = sample("current");
        let mut lines: Vec<_> = text.lines().collect();
        lines.insert(at, &chatter);
        let noisy = lines.join("\n");
        prop_assert_eq!(Results::parse(BufReader::with_capacity(size, noisy.as_bytes())).unwrap(), parse(&text));
    }

    #[test]
    fn a_log_that_is_cut_short_never_passes(end in 0..1620usize) {
        prop_assert_ne!(parse(&sample("current")[..end]).verdict, Verdict::Ok);
    }

    #[test]
    fn damage_never_turns_a_failure_into_a_pass(at in 0..1500usize, damage in r"[\PC\n#0-9 ]{0,6}") {
        let mut text = sample("crashed");
        text.replace_range(at..at + 6, &damage);
        let results = parse(&text);
        prop_assert_ne!(results.verdict, Verdict::Ok);
        prop_assert_eq!(results.chart().is_ok(), results.rows.iter().any(|row| row.size > 0));
    }
}

#[test]
fn fuzz_logs() {
    let json = format!(
        r#"{{"version":1,"results":[{{"size":8,"count":2,"out_of_place":{MEASURE},"in_place":{MEASURE}}}]}}"#
    );
    gpurig_fuzz::bytes(
        &[sample("current"), sample("tagged"), sample("rccl"), sample("old-wrong-results"), json],
        |log| {
            let Ok(results) = Results::parse(log) else { return false };
            assert!(results.passed() || !results.findings.is_empty(), "{results}");
            results.chart().is_ok()
        },
    );
}
