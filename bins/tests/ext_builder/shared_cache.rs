//! The shared cache, in a folder and on real servers. Each test gives keys or a server, so none asks a cloud for any.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpurig_host::fs;
use serde_json::Value;

use crate::harness::Scratch;
use crate::run::{Finished, run};
use crate::scratch::start;
use crate::servers::{PASSWORD, Server, USER, unused_host};
use crate::wait::wait_until;

/// One of the team, with a project whose module has the value 7.
fn member() -> Scratch {
    let scratch = Scratch::tiny("#include \"value.h\"\n", "");
    scratch.write("tiny/value.h", "#define VALUE 7\n");
    scratch.add_manifest(&[]);
    scratch
}

impl Scratch {
    fn sharing(&self, location: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = self.build("tiny", &["--cpu-only"]);
        command.arg("--shared-cache").arg(location.as_ref()).args(args).env("no_proxy", "*");
        command
    }

    fn forget(&self) {
        let _ = std::fs::remove_dir_all(self.path("cache/objects-v1"));
    }
}

impl Finished {
    /// The objects that were fetched, and those that were pushed.
    #[track_caller]
    fn moved(&self) -> (u64, u64) {
        let shared = &self.json()["shared_cache"];
        assert!(shared["failure"].is_null() && self.code == Some(0), "{}", self.stderr);
        self.keeps_secrets();
        (shared["fetched"].as_u64().unwrap(), shared["pushed"].as_u64().unwrap())
    }

    #[track_caller]
    fn keeps_secrets(&self) {
        assert!([&self.stdout, &self.stderr].iter().all(|text| !text.contains("MADEUP")), "{self:?}");
    }

    #[track_caller]
    fn explanation(&self) -> String {
        self.json()["explanations"][0]["reason"].as_str().unwrap_or_else(|| panic!("{self:?}")).into()
    }
}

fn entries(store: &Path, ending: &str) -> Vec<PathBuf> {
    fs::list(&store.join("gpurig-v1")).into_iter().filter(|path| fs::name(path).ends_with(ending)).collect()
}

fn s3_variables(minio: &Server) -> Vec<(&'static str, String)> {
    let endpoint = format!("http://{}", minio.host);
    vec![
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", USER.into()),
        ("AWS_SECRET_ACCESS_KEY", PASSWORD.into()),
    ]
}

#[test]
#[ignore = "needs torch, nginx and MinIO: run `cargo xtask ci`"]
fn with_stores_of_each_kind_one_build_serves_the_next() {
    let (first, second) = (member(), member());
    let (nginx, minio) = (Server::nginx(&first.path("www")), Server::minio(&first.path("s3")));
    let (web, folder) = (&nginx.host, first.path("team").display().to_string());
    let mut variables = s3_variables(&minio);
    variables.extend([
        ("GOOGLE_BASE_URL", format!("http://{web}/google")),
        ("GOOGLE_BEARER_TOKEN", PASSWORD.into()),
    ]);
    variables.push(("RUST_LOG", "trace".into()));
    for (written, read) in [
        (&folder[..], &folder[..]),
        ("s3://team/a b/c", "s3://team/a b/c/"),
        ("gs://team", "gs://team"),
        (&format!("http://{USER}:{PASSWORD}@{web}/dav/MADEUP/"), &format!("http://{web}/static/MADEUP")),
    ] {
        // But for the first, these push what the local cache has.
        assert_eq!(
            run(first.sharing(written, &["--push"]).envs(variables.clone())).moved(),
            (0, 1),
            "{written}"
        );
        second.forget();
        let served = run(second.sharing(read, &[]).envs(variables.clone()));
        assert_eq!((served.moved(), served.units(), second.value_of(&served)), ((1, 0), (0, 1), "7".into()));
        let mut push = second.command(&["cache", "push", "--shared-cache", written]);
        assert_eq!(run(push.envs(variables.clone()).env("no_proxy", "*")).json()["already_there"], 1);
    }
    let costs = |member: &Scratch| member.shell("cat cache/costs-v1/* | cksum");
    assert_eq!(costs(&first), costs(&second));

    second.forget();
    second.write("home/.netrc", format!("machine 127.0.0.1 login {USER} password {PASSWORD}\n"));
    let mut by_netrc = second.sharing(format!("http://{web}/dav/MADEUP"), &[]);
    assert_eq!(run(by_netrc.env("NETRC", second.path("home/.netrc"))).moved(), (1, 0));
    second.forget();
    let profile =
        format!("[profile lab]\nendpoint_url = http://{}\naws_access_key_id = {USER}\n", minio.host);
    second.write("home/config", format!("{profile}aws_secret_access_key = {PASSWORD}\n"));
    let mut by_profile = second.sharing("s3://team/a b/c", &[]);
    by_profile.env("AWS_PROFILE", "lab").env("AWS_CONFIG_FILE", second.path("home/config"));
    assert_eq!(run(by_profile.env("AWS_EC2_METADATA_DISABLED", "true")).moved(), (1, 0));
}

#[test]
#[ignore = "needs torch, nginx and MinIO: run `cargo xtask ci`"]
fn with_stores_that_fail_a_build_goes_on_after_one_notice_and_a_push_fails() {
    let scratch = member();
    let (nginx, minio) = (Server::nginx(&scratch.path("www")), Server::minio(&scratch.path("s3")));
    let (web, hanging) = (&nginx.host, TcpListener::bind("127.0.0.1:0").unwrap());
    scratch.write("www/gpurig-v1/store", "");
    let mut variables = s3_variables(&minio);
    let failing = |location: &str, args: &[&str], variables: &[(&str, String)], cause: &str| {
        scratch.forget();
        let built = run(scratch.sharing(location, args).envs(variables.to_vec()).env("RUST_LOG", "trace"));
        assert_eq!(
            (built.units(), built.stderr.matches("note: the shared cache").count()),
            ((1, 0), 1),
            "{built:?}"
        );
        built.said(cause).keeps_secrets();
        assert!(built.json()["shared_cache"]["failure"].is_string(), "{built:?}");
    };
    failing("absent", &[], &[], "nothing has been pushed there");
    failing(&format!("http://{}/", hanging.local_addr().unwrap()), &["--push"], &[], "does not answer");
    failing(&format!("http://{web}/dav"), &[], &[], "answers 401 Unauthorized; give a login");
    let refused = |location: &str, variables: &[(&str, String)], cause: &str| {
        failing(location, &["--push"], variables, cause);
        let mut push = scratch.command(&["cache", "push", "--shared-cache", location]);
        run(push.envs(variables.to_vec()).env("no_proxy", "*")).failed(1, cause).keeps_secrets();
    };
    refused("tiny/tiny.c", &[], "cannot create the folder");
    refused(&format!("http://{USER}:{PASSWORD}@{}/MADEUP?t=MADEUP", unused_host()), &[], "refused");
    refused(&format!("http://{web}/static"), &[], "405 Method Not Allowed");
    refused(&format!("http://{web}/moved"), &[], "302 Found");
    refused(&format!("http://{web}/full"), &[], "413 Payload Too Large");
    refused("s3://absent", &variables, "404 Not Found");
    variables.push(("AWS_SECRET_ACCESS_KEY", "MADEUPOTHER".into()));
    refused("s3://team", &variables, "403 Forbidden");
}

#[test]
#[ignore = "needs torch: run `cargo xtask ci`"]
fn no_server_is_contacted_offline_in_a_dry_run_or_when_nothing_is_lacking() {
    let (scratch, listener) = (member(), TcpListener::bind("127.0.0.1:0").unwrap());
    let location = format!("http://{}/", listener.local_addr().unwrap());
    run(&mut scratch.sharing(&location, &["--dry-run", "--push"]))
        .succeeded()
        .said("a dry run does not look");
    run(&mut scratch.sharing(&location, &["--offline", "--push"])).succeeded().said("because of --offline");
    assert_eq!(run(&mut scratch.sharing(&location, &[])).units(), (0, 1));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
#[ignore = "needs torch: run `cargo xtask ci`"]
fn a_flag_beats_the_variable_which_beats_the_table() {
    let scratch = member();
    scratch
        .write("pyproject.toml", "\u{feff}[tool.gpurig]\r\nshared-cache = ' by-table '\r\npush = true\r\n");
    let build = || {
        let mut command = scratch.build(".", &["--cpu-only", "--out", "../dist"]);
        command.current_dir(scratch.path("tiny"));
        command
    };
    assert_eq!(run(&mut build()).moved(), (0, 1));
    assert_eq!(run(build().env("GPURIG_SHARED_CACHE", "../by-variable")).moved(), (0, 1));
    assert_eq!(
        run(build().env("GPURIG_SHARED_CACHE", "unused").args(["--shared-cache", "../by-flag"])).moved(),
        (0, 1)
    );
    assert_eq!(run(build().env("GPURIG_SHARED_CACHE", "../unused").env("GPURIG_PUSH", "0")).moved(), (0, 0));
    assert!(run(build().args(["--shared-cache", "none"])).succeeded().json()["shared_cache"].is_null());
    assert_eq!(
        scratch.shell("find . -name '*.index' | cut -d/ -f2 | sort"),
        "by-flag\nby-table\nby-variable\n"
    );
    assert_eq!(run(&mut scratch.command(&["cache", "push"])).json()["already_there"], 1);

    scratch.write("pyproject.toml", "");
    run(build().arg("--push")).failed(2, "there is no shared cache to push to");
    run(build().env("GPURIG_SHARED_CACHE", "redis://a.test")).failed(2, "GPURIG_SHARED_CACHE=redis://a.test");
}

#[test]
#[ignore = "needs torch: run `cargo xtask ci`"]
fn each_miss_of_the_shared_cache_is_explained() {
    let (first, second) = (member(), member());
    let store = first.path("team");
    run(&mut first.sharing(&store, &["--push"])).succeeded();
    let reason = |change: &dyn Fn(&mut Command)| {
        second.forget();
        let mut command = second.sharing(&store, &["--explain"]);
        change(&mut command);
        let reason = run(&mut command).explanation();
        reason
            .strip_prefix("the cache has no earlier compile of it; against the shared cache, ")
            .unwrap_or(&reason)
            .to_owned()
    };
    let newer = "{ { gcc \"$@\" 2>&1 >&3; echo $? > $0.$$; } | sed 's/^gcc version .*/gcc version 99.1/' >&2; } 3>&1\nexit $(cat $0.$$)";
    fs::write_script(&second.path("newer/gcc"), newer).unwrap();
    let of_compiler = reason(&|build| _ = build.env("CC", second.path("newer/gcc")));
    assert!(
        of_compiler.starts_with("the compiler changed from gcc version ")
            && of_compiler.ends_with(" to gcc version 99.1"),
        "{of_compiler}"
    );
    second.edit("tiny/extension.toml", "sources", "defines = ['MORE']\nsources");
    assert_eq!(reason(&|_| ()), "its flags changed: added -DMORE");
    second.add_manifest(&[]);
    second.write("tiny/value.h", "#define VALUE 8\n");
    assert_eq!(reason(&|_| ()), "<source>/value.h changed");
    second.write("tiny/value.h", "#define VALUE 7\n");
    std::fs::write(&entries(&store, ".o")[0], "cut").unwrap();
    assert_eq!(reason(&|_| ()), "its object was pruned or damaged");

    // A push mends what it finds damaged.
    assert_eq!(run(&mut first.command(&["cache", "push", "--shared-cache", "team"])).json()["objects"], 1);
    second.forget();
    assert_eq!(run(&mut second.sharing(&store, &[])).moved(), (1, 0));
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn another_target_is_fetched_alone_and_joined_to_one_that_is_here() {
    let (first, second) = (Scratch::of_manifest(), Scratch::of_manifest());
    let build = |member: &Scratch, archs: &str| {
        run(member.build("source", &["--arch", archs, "--push", "--shared-cache"]).arg(first.path("team")))
    };
    assert_eq!(build(&first, "80").moved(), (0, 2));
    assert_eq!(build(&second, "90").moved(), (1, 1));
    let both = build(&first, "80;90");
    assert_eq!((both.moved(), both.units(), both.targets()), ((1, 0), (0, 2), r#"["sm_80","sm_90"]"#.into()));
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn the_cuda_home_of_an_activated_environment_hits_what_its_nvcc_built_elsewhere() {
    let (first, second) = (Scratch::of_manifest(), Scratch::of_manifest());
    let args = ["--arch", "90", "--push", "--shared-cache"];
    assert_eq!(run(first.build("source", &args).arg(first.path("team"))).moved(), (0, 2));
    let assembled = &fs::list(&first.path("cache/cuda-homes-v1"))[0];
    let served = run(second.build("source", &args).arg(first.path("team")).env("CUDA_HOME", assembled));
    assert_eq!((served.moved(), served.units()), ((2, 0), (0, 2)));
}

const FILES: usize = 6;

/// Its module's value has one digit from each file, so any object in another's place shows.
fn builder_of(digit: usize) -> Scratch {
    let sum: Vec<_> = (0..FILES).map(|file| format!("part{file}() * {}", 10usize.pow(file as u32))).collect();
    let declared = String::from_iter((0..FILES).map(|file| format!("int part{file}(void);\n")));
    let scratch = Scratch::tiny(&format!("{declared}#define VALUE ({})\n", sum.join(" + ")), "");
    scratch.write("tiny/digit.h", format!("#define DIGIT {digit}\n"));
    for file in 0..FILES {
        let code = format!("#include \"digit.h\"\nint part{file}(void) {{ return DIGIT + {file}; }}\n");
        scratch.write(&format!("tiny/part{file}.c"), code);
    }
    scratch.add_manifest(&[]);
    scratch.edit("tiny/extension.toml", "'tiny.c'", "'*.c'");
    scratch
}

/// Cuts every third entry short, and lets the others change places two by two.
fn vandalise(store: &Path, round: usize) {
    for ending in [".o", ".index", ".history"] {
        let all = entries(store, ending);
        for (number, three) in all[round.min(all.len())..].chunks_exact(3).enumerate() {
            let [cut, one, other] = [0, 1, 2].map(|place| std::fs::read(&three[place]).unwrap());
            std::fs::write(&three[0], &cut[..cut.len() * (number % 5) / 5]).unwrap();
            std::fs::write(&three[1], other).and_then(|()| std::fs::write(&three[2], one)).unwrap();
        }
    }
}

#[test]
#[ignore = "needs torch and nginx: run `cargo xtask ci`"]
fn with_stores_under_eight_pushes_kills_and_damage_every_wheel_is_right() {
    let place = member();
    let (store, nginx) = (place.path("www"), Server::nginx(&place.path("www")));
    let ways = [store.display().to_string(), format!("http://{USER}:{PASSWORD}@{}/dav", nginx.host)];
    let team: Vec<_> =
        (0..8).map(|number| (builder_of(number % 3), 543_210 + 111_111 * (number % 3))).collect();
    let mut fetched = 0;
    for round in 0..3 {
        let written =
            || entries(&store, "").iter().filter_map(|path| path.metadata().ok()?.modified().ok()).max();
        let before = written();
        team.iter().for_each(|(member, _)| member.forget());
        let mut builds: Vec<_> = team
            .iter()
            .zip(ways.iter().cycle())
            .map(|((member, _), way)| start(&mut member.sharing(way, &["--push"])))
            .collect();
        wait_until("a build pushes", || written() > before && !entries(&store, ".o").is_empty());
        let killed = [round, round + 3];
        killed.iter().for_each(|&number| builds[number].kill().unwrap());
        vandalise(&store, round);
        for (number, built) in
            builds.into_iter().map(Finished::of).enumerate().filter(|(number, _)| !killed.contains(number))
        {
            let (member, value) = &team[number];
            assert_eq!(member.value_of(&built), value.to_string(), "{}", built.stderr);
            fetched += built.moved().0;
        }
        vandalise(&store, round + 1);
    }
    assert!(fetched > 0);
    // One more push mends the store for everyone.
    let (mender, (reader, value)) = (&team[0].0, &team[3]);
    run(&mut mender.sharing(&store, &["--push"])).succeeded();
    reader.forget();
    let served = run(&mut reader.sharing(&store, &[]));
    assert_eq!((served.units(), reader.value_of(&served)), ((0, FILES as u64 + 1), value.to_string()));
}

#[test]
#[ignore = "needs root and torch: run `cargo xtask ci`"]
fn as_root_two_users_of_a_group_fill_mend_and_prune_one_folder() {
    let (first, second) = (builder_of(1), builder_of(2));
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let (store, shown) = (dir.path().join("team"), dir.path().display());
    for (member, user) in [(&first, 61001), (&second, 61002)] {
        run(&mut member.build("tiny", &["--cpu-only"])).succeeded();
        member.shell(&format!("cp -r cache {shown}/{user}; chown -R {user} {shown}/{user}"));
    }
    let program = env!("CARGO_BIN_EXE_ext-builder");
    first.shell(&format!(
        "cd {shown}; cp '{program}' program; chmod 755 program; install -d -m 770 -g 61000 team"
    ));
    let as_user = |user: u32, groups: &str, words: &str| -> Value {
        let ids = format!("--reuid {user} --regid {user} --groups {groups}");
        let script =
            format!("umask 077; exec setpriv {ids} ./program cache {words} --shared-cache team --json");
        let mut command = Command::new("sh");
        run(command.args(["-c", &script]).current_dir(dir.path()).env("GPURIG_CACHE_DIR", user.to_string()))
            .json()
    };
    let filled = as_user(61001, "61000", "push");
    assert_eq!(filled["objects"], 7, "{filled}");
    let added = as_user(61002, "61000", "push");
    assert_eq!((&added["objects"], &added["already_there"]), (&6.into(), &1.into()));
    assert!(
        as_user(61002, "61002", "push")["error"]["message"].as_str().unwrap().contains("Permission denied")
    );
    assert_eq!(first.shell(&format!("stat -c '%g %a' {shown}/team/*/* | sort -u")), "61000 660\n");

    first.shell(&format!("chmod 0 $(ls {shown}/team/*/*.o)"));
    assert_eq!(as_user(61002, "61000", "push")["objects"], 7);
    first.shell(&format!("chmod 660 {shown}/team/*/*.o"));

    first.shell(&format!("touch -d '2 days ago' {shown}/team/*/*"));
    assert_eq!(as_user(61002, "61000", "prune --older-than 1d --dry-run")["removed"], 13);
    first.forget();
    assert_eq!(run(&mut first.sharing(&store, &[])).moved(), (7, 0));
    assert_eq!(as_user(61002, "61000", "prune --older-than 1d")["removed"], 6);
    first.forget();
    assert_eq!(run(&mut first.sharing(&store, &[])).moved(), (7, 0));
    assert_eq!(as_user(61002, "61000", "prune --older-than 0s")["removed"], 7);
    assert_eq!(entries(&store, ""), [store.join("gpurig-v1/store")]);
    run(&mut first.command(&["cache", "prune", "--max-size", "1G", "--shared-cache", "s3://a"]))
        .failed(2, "only a shared cache in a folder");
}
