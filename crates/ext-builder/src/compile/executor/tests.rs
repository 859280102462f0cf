//! The executor and the cache together, with the real g++.

mod lookups;

use std::sync::Mutex;

use gpurig_host::{ErrorKind, fs};

use super::*;
use crate::base::report::UnitCounts;
use crate::base::unit::{Compiler, Cost};
use crate::cache::{self, Limits, Roots};

struct Project {
    dir: tempfile::TempDir,
    cache: PathBuf,
    env: Environment,
    compiler: PathBuf,
    flags: Vec<String>,
    memory: Option<ByteSize>,
    notices: Mutex<Vec<String>>,
}

impl Project {
    /// `a.cpp` holds the text of `value.h`, which lies in the second of two include folders.
    fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("my project").tempdir().unwrap();
        let flags = ["first", "second"].map(|name| format!("-I{}/{name}", dir.path().display())).into();
        let (cache, env) = (dir.path().join("cache"), Environment::current().unwrap());
        let project =
            Self { dir, cache, env, compiler: "g++".into(), flags, memory: None, notices: Mutex::default() };
        project.write("first/unused.h", "");
        project.write("second/value.h", "#define VALUE \"old text\"\n");
        project.write("a.cpp", "#include \"value.h\"\nconst char *text() { return VALUE; }\n");
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(&self.path(name), text).unwrap();
    }

    /// Runs `script` before each real compile, with the source file in `$source`.
    fn wrap_compiler(&mut self, script: &str) {
        let body = format!(
            "for word; do case $word in */empty.*) ;; *.cpp) source=$word;; esac; done\nif [ -n \"$source\" ]; then {script}; fi\nexec g++ \"$@\""
        );
        self.compiler = self.path("wrapper");
        fs::write_script(&self.compiler, &body).unwrap();
    }

    fn build(&self, sources: &[&str]) -> Result<UnitCounts> {
        let unit = |name: &&str| {
            let (source, output) = (self.path(name), self.path("out").join(name).with_extension("o"));
            let (program, dir) = (self.compiler.clone(), self.dir.path());
            let unit = Unit::new(Compiler::Host, program, &self.flags, source, output, dir);
            Unit { guess: Cost { seconds: 1.0, memory: ByteSize::mib(10) }, ..unit }
        };
        let on_event = |event| {
            if let Event::Notice(text) | Event::Explained(Explanation { reason: text, .. }) = event {
                self.notices.lock().unwrap().push(text);
            }
        };
        let _ = std::fs::remove_dir_all(self.path("out"));
        let executor = Executor {
            cache: &Cache::new(&self.cache, Roots::default().with("source", self.dir.path()), "project"),
            shared: None,
            env: &self.env,
            scratch: self.path("probe"),
            jobs: 2,
            nodes: None,
            memory: self.memory,
            overhead: ByteSize(0),
            explain: true,
            precompiler: Some(&self.compiler),
            pace: Pace::UNKNOWN,
            alternative: None,
            on_last_stretch: &|| (),
            cancel: &CancelToken::default(),
            on_event: &on_event,
        };
        let mut counts = UnitCounts::default();
        let outcome = executor.run(&sources.iter().map(unit).collect::<Vec<_>>())?;
        outcome.statuses.iter().for_each(|status| counts.add(matches!(status, UnitStatus::Cached)));
        Ok(counts)
    }

    fn hits(&self) -> bool {
        self.build(&["a.cpp"]).unwrap().cached == 1
    }

    /// The cache's entry that ends so, after one compile.
    fn entry(&self, extension: &str) -> PathBuf {
        let files = fs::list(&fs::list(&self.cache.join("objects-v1"))[0]);
        files.into_iter().find(|file| file.extension().unwrap() == extension).unwrap()
    }

    fn object_holds(&self, text: &str) -> bool {
        String::from_utf8_lossy(&std::fs::read(self.path("out/a.o")).unwrap()).contains(text)
    }

    fn noticed(&self, text: &str) -> bool {
        self.notices.lock().unwrap().iter().any(|notice| notice.contains(text))
    }

    /// Checks that the cache hits before `change`, misses once after it, and then hits again.
    fn misses_after(mut self, change: impl FnOnce(&mut Self)) -> Self {
        assert!(!self.hits() && self.hits(), "{:?}", self.notices);
        change(&mut self);
        assert!(!self.hits(), "a wrong hit");
        assert!(self.hits(), "{:?}", self.notices);
        self
    }
}

#[test]
fn another_folder_hits() {
    let (first, mut second) = (Project::new(), Project::new());
    second.cache = first.cache.clone();
    assert!(!first.hits() && second.hits() && second.object_holds("old text"));
}

#[test]
fn a_header_with_the_same_size_and_time_misses() {
    let project = Project::new().misses_after(|project| {
        let header = project.path("second/value.h");
        let time = header.metadata().unwrap().modified().unwrap();
        std::fs::write(&header, "#define VALUE \"new text\"\n").unwrap();
        std::fs::File::open(header).unwrap().set_modified(time).unwrap();
    });
    assert!(project.object_holds("new text"));
    project.write("second/value.h", "#define VALUE \"old text\"\n");
    assert!(project.hits() && project.object_holds("old text"));
}

#[test]
fn a_shadowing_header_misses() {
    let (plain, computed) = ("#include \"value.h\"", "#define S(x) #x\n#include S(value.h)");
    for (include, shadow) in [(plain, "first/value.h"), (plain, "value.h"), (computed, "value.h")] {
        let project = Project::new();
        project.write("a.cpp", &format!("{include}\nconst char *text() {{ return VALUE; }}\n"));
        let project = project.misses_after(|project| project.write(shadow, "#define VALUE \"shadow\"\n"));
        assert!(project.object_holds("shadow"));
    }
}

#[test]
fn a_header_that_is_only_tested_for_misses() {
    let project = Project::new();
    project
        .write("a.cpp", "#if __has_include(<extra.h>)\nconst char *text() { return \"found\"; }\n#endif\n");
    assert!(project.misses_after(|project| project.write("first/extra.h", "")).object_holds("found"));
}

#[test]
fn a_system_header_and_a_redirected_link_to_one_miss() {
    let link = |project: &Project, target: &str| {
        let _ = std::fs::remove_file(project.path("system-headers/value.h"));
        std::os::unix::fs::symlink(project.path(target), project.path("system-headers/value.h")).unwrap();
    };
    let mut project = Project::new();
    project.flags = vec!["-isystem".into(), project.path("system-headers").display().to_string()];
    project.write("system-headers/value.h", "");
    project.write("1.h", "#define VALUE \"one\"\n");
    project.write("2.h", "#define VALUE \"two\"\n");
    link(&project, "1.h");
    let project = project.misses_after(|project| link(project, "2.h"));
    assert!(project.object_holds("two"));
    project.write("2.h", "#define VALUE \"six\"\n");
    assert!(!project.hits() && project.object_holds("six"));
}

#[test]
fn a_changed_flag_variable_or_compiler_misses() {
    Project::new().misses_after(|project| project.flags.push("-O2".into()));
    Project::new().misses_after(|project| {
        let first = project.path("first");
        project.flags.remove(0);
        project.env.set("CPATH", first);
    });
    let mut wrapped = Project::new();
    wrapped.wrap_compiler("true one");
    wrapped.misses_after(|project| project.wrap_compiler("true two"));
}

#[test]
fn a_flag_that_a_wrapper_gives_only_the_assembler_misses() {
    let mut project = Project::new();
    project.compiler = project.path("wrapper");
    fs::write_script(&project.compiler, "exec g++ $(cat site.flags) \"$@\"").unwrap();
    project.write("site.flags", "-Wa,--defsym,old_name=1");
    let project = project.misses_after(|project| project.write("site.flags", "-Wa,--defsym,new_name=1"));
    assert!(project.object_holds("new_name"));
}

#[test]
fn a_changed_cc1plus_behind_the_same_driver_misses() {
    let real = std::process::Command::new("g++").arg("-print-prog-name=cc1plus").output().unwrap().stdout;
    let real = String::from_utf8(real).unwrap();
    let install = |project: &Project, build| {
        fs::write_script(&project.path("tools/cc1plus"), &format!("exec {} \"$@\" # {build}", real.trim()))
            .unwrap()
    };
    let mut project = Project::new();
    project.flags.push(format!("-B{}/", project.path("tools").display()));
    install(&project, 1);
    project.misses_after(|project| install(project, 2));
}

#[test]
fn a_folder_inside_a_macro_is_part_of_the_key() {
    let (mut first, mut second) = (Project::new(), Project::new());
    second.cache = first.cache.clone();
    for project in [&mut first, &mut second] {
        project.flags.push(format!("-DHOME=\"{}\"", project.dir.path().display()));
    }
    assert!(!first.hits() && !second.hits());
}

#[test]
fn damaged_entries_are_rebuilt() {
    for extension in ["o", "inputs"] {
        let project = Project::new().misses_after(|project| {
            let file = project.entry(extension);
            let length = file.metadata().unwrap().len();
            std::fs::File::options().write(true).open(file).unwrap().set_len(length - 1).unwrap();
        });
        assert!(project.object_holds("old text"));
    }
}

#[test]
fn what_cannot_be_tracked_is_compiled_every_time_with_the_reason() {
    let dated = Project::new();
    dated.write("second/value.h", "#define VALUE __TIME__\n");
    let mut response_file = Project::new();
    response_file.write("flags", "-O1");
    response_file.flags.push("@flags".into());
    let mut edited = Project::new();
    edited.wrap_compiler("sleep 0.1; echo >> second/value.h");
    let queried = Project::new();
    queried.write("a.cpp", "#define CONFIG \"config.h\"\n#if __has_include(CONFIG)\n#endif\n");
    let assembled = Project::new();
    assembled.write("table.s", "");
    assembled.write("a.cpp", "asm(\".include \\\"table.s\\\"\");\n");
    for (project, reason) in [
        (dated, "uses __TIME__"),
        (response_file, "@flags uses files"),
        (edited, "value.h changed while"),
        (queried, "uses __has_include on a macro"),
        (assembled, "uses .include"),
    ] {
        assert!(!project.hits() && !project.hits());
        assert!(project.noticed(reason), "{:?}", project.notices);
    }
}

#[test]
fn a_failure_shows_the_first_error_and_keeps_finished_units() {
    let mut project = Project::new();
    project.write("b.cpp", "#warning noise\nint x = first_mistake;\nint y = second_mistake;\n");
    project.wrap_compiler(
        "case $source in *b.cpp) until ls cache/objects-v1/*/*.inputs; do sleep 0.05; done;; esac",
    );
    let error = project.build(&["a.cpp", "b.cpp"]).unwrap_err();
    assert!(
        error.to_string().contains("first_mistake") && !error.to_string().contains("second_mistake"),
        "{error}"
    );
    assert!(std::fs::read_to_string(error.log().unwrap()).unwrap().contains("second_mistake"));
    assert!(project.hits());
    assert!(project.build(&["absent.cpp"]).unwrap_err().to_string().contains("absent.cpp"));
}

#[test]
fn a_killed_unit_runs_again_alone() {
    let mut project = Project::new();
    project.write("b.cpp", "");
    project.wrap_compiler("case $source in *a.cpp) mkdir killed && kill -9 $$;; esac");
    assert_eq!(project.build(&["a.cpp", "b.cpp"]).unwrap().compiled, 2);
    assert!(project.noticed("a.cpp ran out of memory, and will run again alone"));
}

#[test]
fn units_that_outgrow_their_guess_take_turns_and_one_that_never_fits_is_an_error() {
    let mut project = Project::new();
    project.write("b.cpp", "");
    project.wrap_compiler("dd if=/dev/zero bs=100M count=1 | sleep 2");
    project.memory = Some(ByteSize::mib(60));
    let error = project.build(&["a.cpp"]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory);
    assert!(
        error.to_string().contains("a.cpp needs at least")
            && error.to_string().ends_with("--memory leaves it 60 MiB"),
        "{error}"
    );

    project.memory = Some(ByteSize::mib(160));
    assert_eq!(project.build(&["a.cpp", "b.cpp"]).unwrap().compiled, 2);
    assert!(project.noticed("will run again alone"));

    // Their measured memory now keeps them apart from the start.
    project.notices.lock().unwrap().clear();
    std::fs::remove_dir_all(project.cache.join("objects-v1")).unwrap();
    assert_eq!(project.build(&["a.cpp", "b.cpp"]).unwrap().compiled, 2);
    assert!(!project.noticed("ran out of memory"));
}

#[test]
fn each_kind_of_miss_is_explained() {
    type Change = fn(&mut Project);
    let changes: [(Change, &str); 6] = [
        (|project| project.write("a.cpp", "int other;"), "the file changed"),
        (|project| project.flags.push("-DNEW".into()), "its flags changed: added -DNEW"),
        (|project| project.wrap_compiler(":"), "the compiler changed: another g++, wrapper"),
        (|project| project.write("second/value.h", "#define VALUE 0"), "<source>/second/value.h changed"),
        (|project| project.write("first/value.h", "#define VALUE 0"), "has appeared or gone: value.h"),
        (|project| fs::write(&project.entry("o"), "cut").unwrap(), "pruned or damaged"),
    ];
    for (change, reason) in changes {
        let project = Project::new().misses_after(change);
        assert!(project.noticed("no earlier compile") && project.noticed(reason), "{:?}", project.notices);
    }
}

#[test]
fn pruning_keeps_what_was_used_last() {
    let mut project = Project::new();
    project.write("b.cpp", "int b;");
    project.env.set("GPURIG_CACHE_DIR", project.cache.clone());
    project.build(&["a.cpp"]).and_then(|_| project.build(&["b.cpp"])).unwrap();
    assert!(project.hits());

    let cancel = CancelToken::default();
    let prune = |size, age, dry_run| {
        cache::prune(&Limits { size, age, dry_run }, &project.env, &cancel).unwrap().removed
    };
    let held = cache::info(&project.env, &cancel).unwrap().object_bytes;
    assert_eq!(prune(Some(held), Some(Duration::from_secs(3600)), false), 0);
    assert_eq!(prune(None, Some(Duration::ZERO), true), 2);
    assert_eq!(prune(Some(held - ByteSize(1)), None, false), 1);
    assert!(project.hits());
    assert_eq!(prune(None, Some(Duration::ZERO), false), 1);
    assert_eq!(cache::info(&project.env, &cancel).unwrap().bytes, ByteSize(0));
}
