//! `ext-builder build --slurm`.

use std::process::{Command, Stdio};

use gpurig_host::fs;

use crate::cluster::Cluster;
use crate::harness::Project;
use crate::run::{Finished, run};
use crate::tools::ext_builder;
use crate::wait::wait_until;

const UNITS: usize = 9;
/// Notes where each unit starts, and holds back a node's units once it has done one, if that node has a gate.
const COMPILER: &str = r#"here=${0%/*} unit=$(echo " $* " | grep -e ' -c ' | grep -o 'unit[0-9]*\.cpp' | head -n 1)
if [ -n "$unit" ]; then
    echo "$(hostname) $unit" >> "$here/starts"
    while [ -e "$here/gate-$(hostname)" ] && [ "$(grep -c "^$(hostname)" "$here/starts")" -gt 1 ]; do sleep .1; done
fi
exec /usr/bin/g++ "$@""#;

/// An extension of several C++ units, whose `total` is right only if it has them all.
fn extension() -> Project {
    let project = Project::online("");
    let manifest = "[package]\nname = 'many'\nversion = '1.0'\n[[extension]]\nname = 'many'\nframework = 'none'\nsources = ['*.cpp']\n";
    project.write("source/extension.toml", manifest);
    let module = "#include <Python.h>\nint total;\nstatic PyModuleDef definition = {PyModuleDef_HEAD_INIT, \"many\", nullptr, -1};
        PyMODINIT_FUNC PyInit_many() { return total == 8 ? PyModule_Create(&definition) : nullptr; }\n";
    project.write("source/unit0.cpp", module);
    for index in 1..UNITS {
        project.write(
            &format!("source/unit{index}.cpp"),
            "#include <stdlib.h>\nextern int total;\nstatic int added = ++total;\n",
        );
    }
    fs::write_script(&project.path("bin/g++"), COMPILER).unwrap();
    project
}

fn build(cluster: &Cluster, project: &Project, nodes: &str) -> Command {
    let python =
        run(Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"])).stdout;
    let mut command = ext_builder(&project.path(""));
    command.args(["build", "./source", "--offline", "--json", "--jobs", "1"]);
    command.args(["--python", &python, "--slurm", nodes]);
    let mut command =
        cluster.on(1, command.args(["--slurm-flags", "-p other"]).env("CXX", project.path("bin/g++")));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// How many units have started on the nodes.
fn starts(project: &Project) -> usize {
    project.read("bin/starts").lines().filter(|line| line.starts_with('n')).count()
}

#[track_caller]
fn assert_said(done: &Finished, phrases: [&str; 2]) {
    assert!(phrases.iter().all(|phrase| done.stderr.contains(phrase)), "{}", done.stderr);
}

fn open_two_gates(project: &Project) {
    for gate in ["bin/gate-n1", "bin/gate-n2"] {
        std::fs::remove_file(project.path(gate)).unwrap();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn as_root_cluster_tools_lose_only_the_running_unit_of_a_killed_node() {
    let (cluster, project) = (Cluster::with_slurm(3), extension());
    ["n1", "n2", "n3"].iter().for_each(|node| project.write(&format!("bin/gate-{node}"), ""));
    let building = build(&cluster, &project, "3").spawn().unwrap();
    wait_until("each node is at its second unit", || starts(&project) == 6);
    cluster.kill(3);
    open_two_gates(&project);

    let done = Finished::from(building.wait_with_output().unwrap()).succeeded();
    assert_said(&done, ["node n3 is given up", "take over unit"]);
    assert_eq!((&done.json()["nodes"]["n3"], starts(&project)), (&1.into(), UNITS + 1));
    let again = run(&mut build(&cluster, &project, "3")).succeeded();
    assert!(again.json()["units"]["cached"] == UNITS && !again.stderr.contains("salloc"), "{again:?}");
}

#[test]
#[ignore = "needs root and Slurm"]
fn as_root_cluster_tools_drop_a_node_that_differs_and_leave_no_job_behind() {
    let (cluster, project) = (Cluster::with_slurm(3), extension());
    let has_no_job = || cluster.shell(1, "squeue -h").is_empty();
    project.write("bin/gate-n2", "");
    project.write("bin/gate-n1", "");
    let mut killed = build(&cluster, &project, "2").spawn().unwrap();
    wait_until("both nodes are held", || starts(&project) == 4);
    cluster.shell(1, "kill -9 $(pgrep -f 'ext-builder buil[d]')");
    killed.wait().unwrap();
    wait_until("the job has gone", has_no_job);
    assert_eq!(cluster.shell(2, "pgrep -fa 'bin/g[+]|slurm-worke[r]' || :"), "");

    open_two_gates(&project);
    let replace = |host, file: &str, comment: &str| {
        cluster.shell(
            host,
            &format!(
                "cp {file} /run/other; echo '{comment} changed' >> /run/other; mount --bind /run/other {file}"
            ),
        )
    };
    replace(2, "/usr/include/stdlib.h", "//");
    replace(3, &project.path("bin/g++").display().to_string(), "#");
    let done = run(&mut build(&cluster, &project, "3")).succeeded();
    assert_said(&done, ["n2 is given up: the headers", "n3 is given up: its compiler"]);
    assert_eq!(done.json()["nodes"].to_string(), format!(r#"{{"n1":{}}}"#, UNITS - 2));
    wait_until("the job has gone", has_no_job);

    project.write("source/unit1.cpp", "not C++");
    run(&mut build(&cluster, &project, "1")).failed(1, "unit1.cpp failed to compile on n1");
    cluster.shell(1, "scontrol update PartitionName=other State=INACTIVE");
    run(&mut build(&cluster, &project, "1")).failed(1, "Slurm granted no nodes");
}

#[test]
#[ignore = "needs root and Slurm"]
fn as_root_cluster_tools_build_in_a_job_that_asks_for_a_total_of_gpus() {
    let (cluster, project) = (Cluster::with_slurm_and_gpus(2, 2), extension());
    let build = build(&cluster, &project, "2");
    let words: Vec<_> =
        build.get_args().skip_while(|word| !word.to_string_lossy().ends_with("ext-builder")).collect();
    let mut salloc = Command::new("salloc");
    salloc.args(["--nodes=2", "--gpus=3"]).args(&words[..words.len() - 2]).current_dir(project.path(""));
    salloc.envs(build.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let done = run(&mut cluster.on(1, &salloc)).succeeded();
    assert!(["n1", "n2"].iter().all(|node| done.json()["nodes"][node].as_u64() > Some(0)), "{done:?}");
}
