use std::path::PathBuf;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/results/samples")
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(samples().join(format!("{name}.txt"))).unwrap()
}

fn parse(text: &str) -> Results {
    Results::parse(text.as_bytes()).unwrap()
}

fn launched(text: &str, np: u32) -> Verdict {
    let mut reader = Reader::default();
    Lines::default().feed(text.as_bytes(), &mut reader);
    reader.finish(Some(np)).verdict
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
fn colours_and_the_columns_of_rccls_algorithm_change_nothing() {
    let log = relaid(
        |row| format!("\x1b[32m{row} RING LL 16\x1b[0m"),
        |heading| format!("{heading} algo proto nchannels"),
    );
    assert_eq!(parse(&log), parse(&sample("current")));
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
fn the_labels_of_each_launcher_are_passed_over() {
    for label in [
        "0: ",
        "  0: ",
        "[0] ",
        "[1,0]<stdout>: ",
        "[prterun-n1-77@1,0]<stdout>: ",
        "Mon Jan  5 10:00:00 2026[1,0]<stdout>:",
    ] {
        for name in ["current", "crashed", "separate-jobs", "old-with-log-lines"] {
            let labelled: String = sample(name).lines().map(|line| format!("{label}{line}\n")).collect();
            assert_eq!(parse(&labelled), parse(&sample(name)), "{label} {name}");
        }
    }
}

#[test]
fn timestamps_and_per_iteration_columns_are_optional() {
    let stamped = |row: &str| format!("{row}  2026-01-05 10:00:00");
    let iterated =
        |row: &str| format!("{}  1.00  2.00  1.90  3.5{}  1.00  2.00  1.90  3.5", &row[..86], &row[86..]);
    let per_iteration = |heading: &str| heading.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%");
    for text in [
        relaid(stamped, |heading| format!("{heading} timestamp")),
        relaid(iterated, per_iteration),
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
            assert_eq!(parse(&text), parse(&sample("current")), "{text}");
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
    assert_eq!(
        (parse(&whole.repeat(2)).verdict, parse(&whole.repeat(2)).avg_busbw),
        (Verdict::Ok, Some(189.649))
    );
    assert_eq!(parse(&(cut + &whole)).verdict, Verdict::Incomplete);
    assert_eq!(parse(&(whole.clone() + &sample("separate-jobs"))).verdict, Verdict::NotOneJob);
    assert_eq!([4, 8].map(|np| launched(&whole, np)), [Verdict::Ok, Verdict::NotOneJob]);
    // One process with four GPUs.
    let threaded = whole.replace("nGpus 1", "nGpus 4").replace("node02", "node01").repeat(2);
    assert_eq!((parse(&threaded).verdict, launched(&threaded, 2)), (Verdict::Ok, Verdict::NotOneJob));
}

#[test]
fn the_json_file_gives_its_results_and_nothing_of_its_environment() {
    let measure = r#"{"time":36.8,"alg_bw":28.47,"bus_bw":42.71,"nwrong":0.0}"#;
    let text = format!(
        r#"{{"version":1,"env":["TOKEN=secret"],"config":{{"nthreads":1,"ngpus":1}},"results":[{{"size":8,"count":2,"type":"float",
        "redop":"sum","out_of_place":{measure},"in_place":{measure}}}],"out_of_bounds":{{"count":0,"okay":"true"}},
        "average_bus_bandwidth":{{"bandwidth":42.71,"okay":"unchecked"}},"errors":[""]}}"#
    );
    let results = parse(&text);
    assert_eq!((results.verdict, results.avg_busbw, results.rows[0].size), (Verdict::Ok, Some(42.71), 8));
    assert!(!format!("{results:?}").contains("secret"));
    assert_eq!(parse(&text.replacen("0.0}", "3.0}", 1)).verdict, Verdict::Failed);
    assert_eq!(parse(&text[..200]).verdict, Verdict::Incomplete);
}

#[test]
fn the_chart_has_a_point_for_each_measure() {
    let svg = parse(&sample("current")).chart().unwrap();
    assert_eq!(svg.matches("<circle").count(), 12);
    assert!(svg.contains("verdict: ok") && svg.contains("1.0 GiB"), "{svg}");
    assert!(parse("").chart().is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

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
    let measure = r#"{"time":36.8,"alg_bw":28.47,"bus_bw":42.71,"nwrong":0.0}"#;
    let json = format!(
        r#"{{"version":1,"results":[{{"size":8,"count":2,"out_of_place":{measure},"in_place":{measure}}}]}}"#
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
