//! How a run ends: its verdict, its exit code, and no rank left.

use std::process::{Command, Stdio};

use crate::harness::{MPICH, OPEN_MPI_4, OPEN_MPI_5, PROGRAM, SAMPLES, Site, TEST, typed};
use crate::run::run;
use crate::wait::wait_until;

#[test]
#[ignore = "needs root, sshd, Open MPI and micromamba"]
fn as_root_mpi_tools_let_no_bad_run_pass() {
    let site = Site::with_ssh(2);
    let launch = |args: &str| site.ask(&format!("NCCL_TOKEN=secret -H n[1-2]:2 {args}"));
    let printing = |name: &str, then: &str| {
        launch(&format!(r#"sh -c "[ $OMPI_COMM_WORLD_RANK != 0 ] || cat '{SAMPLES}/{name}.txt'; {then}""#))
    };
    let good = printing("current", "").succeeded();
    assert!(
        good.json()["avg_busbw"] == 189.649
            && !good.stdout.contains("secret")
            && !good.stderr.contains("secret")
    );
    assert_eq!(printing("old-wrong-results", "").failed(1, "wrong values").json()["verdict"], "failed");
    assert_eq!(printing("cut-off", "").failed(1, "stops before").json()["verdict"], "incomplete");
    printing("current", "[ $OMPI_COMM_WORLD_RANK != 0 ] || kill -SEGV $$").failed(1, "signal 11");
    launch("--min-busbw 9000 TEST -n 1").failed(1, "asks for 9000");
    launch("--min-busbw 1 true").failed(1, "no table");
    launch("TEST -h").failed(1, "usage: ");
    site.script("scripts/broadcast_perf", "exit 0");
    launch("scripts/broadcast_perf").failed(1, "no table");
    assert_eq!(launch("sh -c 'exit 42'").failed(42, "exit code 42").json()["exit_code"], 42);

    // Each rank runs alone, as one that was built without MPI does, and the launcher exits 0.
    site.script("scripts/hidden", &format!("exec {TEST}"));
    let alone = launch(&format!("--launcher '{}' scripts/hidden", MPICH.mpirun)).failed(1, "never joined");
    assert_eq!(
        (&alone.json()["verdict"], alone.places().len()),
        (&"not-one-job".into(), "n1 n1 n2 n2".len())
    );
    assert_eq!(
        launch(&format!("--launcher '{}' TEST", MPICH.mpirun)).failed(1, "linked to Open MPI").json()["verdict"],
        "not-one-job"
    );
}

#[test]
#[ignore = "needs root, sshd, Open MPI and micromamba"]
fn as_root_mpi_tools_stream_output_and_leave_no_rank_after_any_signal() {
    let site = Site::with_ssh(2);
    let running = |pattern: &str| {
        (1..=2)
            .map(|host| site.cluster.shell(host, &format!("pgrep -fa '{pattern}' || :")))
            .collect::<String>()
    };
    let (ranks, left) = (|| running("^sleep 777"), || running("^sleep 777|orte[d]|prte[d]|pmi_prox[y]"));
    site.script(
        "scripts/stubborn",
        "trap '' TERM HUP INT; [ $1 = KILL ] || setsid sleep 777 & echo \">$(hostname)\"; exec sleep 777",
    );
    let cases = [
        (&OPEN_MPI_4, &["TERM", "HUP", "INT", "KILL"][..]),
        (&OPEN_MPI_5, &["TERM", "KILL"]),
        (&MPICH, &["HUP", "KILL"]),
    ];
    for (mpi, signal) in
        cases.iter().flat_map(|(mpi, signals)| signals.iter().map(move |signal| (mpi, *signal)))
    {
        let log = site.cluster.path("log");
        let mut command =
            site.command(&format!("--launcher '{}' -H n[1-2]:1 scripts/stubborn {signal}", mpi.mpirun));
        let mut launch =
            command.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
        wait_until("both ranks have spoken", || {
            std::fs::read_to_string(&log).unwrap().matches("\n>n").count() == 2
        });
        site.cluster.shell(1, &format!("kill -s {signal} $(pgrep -x mpi-launch)"));
        assert!(!launch.wait().unwrap().success());
        if signal != "KILL" {
            assert_eq!(ranks(), "", "{} {signal}", mpi.mpirun);
        }
        // A daemon ends by itself, and may do so just after its launcher.
        wait_until("the ranks and the daemons have gone", || left().is_empty());
    }
    assert_eq!(
        site.ask("--timeout 2 -H n[1-2]:1 scripts/stubborn -").failed(1, "timeout").codes(),
        ["timeout"]
    );
    assert_eq!(ranks(), "");

    site.script("scripts/loud", "head -c 9000000 /dev/zero >&2 & exec sleep 777");
    let mut command = site.command("--timeout 4 -H n[1-2]:1 scripts/loud");
    let unread = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the ranks run", || !ranks().is_empty());
    wait_until("the ranks have gone, although nobody reads their output", || left().is_empty());
    assert_eq!(unread.wait_with_output().unwrap().status.code(), Some(1));
}

#[test]
#[ignore = "needs root, sshd and Open MPI"]
fn as_root_mpi_tools_fail_any_program_whose_ranks_run_elsewhere() {
    let site = Site::with_ssh(3);
    let moving = format!(
        r#"for word; do shift; set -- "$@" "$(echo "$word" | sed 's/^n1:1,n2:1,n3:1$/n1:1,n2:2/')"; done; exec {} "$@""#,
        OPEN_MPI_4.mpirun
    );
    let mpirun = site.cluster.path("mpi/bin/mpirun");
    gpurig_host::fs::write_script(&mpirun, &moving).unwrap();
    std::os::unix::fs::symlink("/usr/bin/orted", mpirun.with_file_name("orted")).unwrap();
    let launch = |launcher: &str| {
        let mut command = site.command(&format!("--launcher '{launcher}' -H n[1-3]:1 bash -c greet"));
        run(command.env("BASH_FUNC_greet%%", "() { echo \">$HOSTNAME\"; }"))
    };
    let placed = launch(&MPICH.mpirun).succeeded();
    assert_eq!((placed.said(), &*placed.outcome("placement")), (vec!["n1", "n2", "n3"], "passed"));
    assert!(!placed.stderr.contains("mpi-launch-rank n"), "{placed:?}");
    let moved = site
        .ask(&format!("--launcher '{}' -H n[1-3]:1 true", mpirun.display()))
        .failed(1, "no rank ran on n3");
    assert_eq!(moved.codes(), ["ranks-misplaced"]);
}

#[test]
#[ignore = "needs Open MPI and micromamba"]
fn mpi_tools_launch_on_this_machine_in_silence_where_there_is_no_ssh() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["uname", "sed", "grep", "stat", "tr", "xargs", "ldd", "mkdir", "echo"] {
        std::os::unix::fs::symlink(format!("/usr/bin/{name}"), dir.path().join(name)).unwrap();
    }
    for (mpi, hosts) in [&*OPEN_MPI_4, &*OPEN_MPI_5]
        .into_iter()
        .flat_map(|mpi| [(mpi, "--np=2"), (mpi, "--hosts=localhost:2")])
    {
        let mut command =
            typed(Command::new(PROGRAM), &format!("--launcher '{}' {hosts} echo hi", mpi.mpirun));
        let done = run(command.current_dir(&dir).env("PATH", dir.path())).succeeded();
        assert!(done.stdout == "hi\nhi\n" && !done.stderr.contains("ssh"), "{done:?}");
    }
}
