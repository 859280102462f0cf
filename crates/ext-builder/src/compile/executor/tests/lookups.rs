//! Which files beside the headers that were read may come and go without a miss.

use std::os::unix::fs::symlink;
use std::process::Command;

use gpurig_host::fs;
use proptest::prelude::*;

use super::Project;

#[test]
fn a_header_that_no_live_directive_leads_to_may_come_and_go() {
    let project = Project::new();
    project.write("first/early.h", "#if 0\n#include <dead.h>\n#include \"beside.h\"\n#endif\n");
    project.write("a.cpp", "#include <early.h>\nint a;\n");
    assert!(!project.hits());
    for unread in ["second/early.h", "second/dead.h", "first/beside.h"] {
        project.write(unread, "#error never read\n");
        assert!(project.hits(), "{unread}: {:?}", project.notices);
    }
}

#[test]
fn a_copy_that_gcc_took_for_the_same_header_counts_as_read() {
    let project = Project::new();
    project.write("first/one.h", "#pragma once\n#define VALUE \"old text\"\n");
    assert!(
        Command::new("cp")
            .arg("-p")
            .args([project.path("first/one.h"), project.path("first/two.h")])
            .status()
            .unwrap()
            .success()
    );
    project.write("a.cpp", "#include <one.h>\n#include <two.h>\nconst char *text() { return VALUE; }\n");
    let project = project
        .misses_after(|project| project.write("first/two.h", "#undef VALUE\n#define VALUE \"new text\"\n"));
    assert!(project.object_holds("new text"));
}

#[test]
fn a_link_that_now_leads_to_the_same_header_among_other_neighbours_misses() {
    for is_hard_link in [false, true] {
        let mut project = Project::new();
        project.flags.extend(["-isystem".into(), project.path("sdk/current").display().to_string()]);
        project.write("sdk/1/api.h", "#include \"detail.h\"\n");
        project.write("sdk/1/detail.h", "#define VALUE \"old text\"\n");
        project.write("sdk/2/detail.h", "#define VALUE \"new text\"\n");
        let [first, second, link] =
            ["sdk/1/api.h", "sdk/2/api.h", "sdk/current"].map(|name| project.path(name));
        if is_hard_link { std::fs::hard_link(first, second) } else { std::fs::copy(first, second).map(drop) }
            .unwrap();
        symlink("1", &link).unwrap();
        project.write("a.cpp", "#include <api.h>\nconst char *text() { return VALUE; }\n");
        let project =
            project.misses_after(|_| std::fs::remove_file(&link).and_then(|()| symlink("2", &link)).unwrap());
        assert!(project.object_holds("new text"));
    }
}

#[test]
fn a_query_in_a_macro_minds_the_folder_of_the_file_that_uses_it() {
    let project = Project::new();
    project.write("first/has.h", "#define HAS_OWN __has_include(\"own.h\")\n");
    let choice = "#if HAS_OWN\n#define VALUE \"new text\"\n#else\n#include <value.h>\n#endif\n";
    project.write("a.cpp", &format!("#include <has.h>\n{choice}const char *text() {{ return VALUE; }}\n"));
    assert!(project.misses_after(|project| project.write("own.h", "")).object_holds("new text"));
}

/// What 0.1.0 named the object of this project.
const NAME_IN_FORMAT_1: &str = "8c9524468a7c60775dd02cc3db17bfe46d397ffebd0869ead830b485cd2b57af.o";

#[test]
fn an_object_of_0_1_0_is_found_and_renamed_only_while_its_headers_are_the_same() {
    let mut project = Project::new();
    project.flags.push("-nostdinc".into());
    project.write("first/near.h", "#if __has_include(<absent.h>)\n#endif\n#include \"value.h\"\n");
    project.write("second/near.h", "#error shadowed\n");
    project.write("a.cpp", "#include <near.h>\nconst char *text() { return VALUE; }\n");
    assert!(!project.hits());
    let (new, old) = (project.entry("o"), project.entry("o").with_file_name(NAME_IN_FORMAT_1));
    std::fs::rename(&new, &old).unwrap();

    project.write("second/absent.h", "");
    assert!(!project.hits());
    std::fs::remove_file(project.path("second/absent.h")).unwrap();
    assert!(project.hits() && project.object_holds("old text"));
    assert!(new.exists() && !old.exists());
}

const FOLDERS: [&str; 4] = [".", "quoted", "first", "second"];
const NAMES: usize = 3;

/// A header that spells its own place, and then reaches for a later one, or for the next of its own name.
fn header(folder: &str, name: usize, form: usize) -> String {
    let (own, later) = (format!("<h{name}.h>"), format!("h{}.h", name + 1));
    let reach = match form {
        0 => format!("#if __has_include_next({own})\n#include_next {own}\n#endif"),
        _ if name + 1 == NAMES => String::new(),
        1 => format!("#include <{later}>"),
        2 => format!("#include \"{later}\""),
        3 => format!("#if __has_include(<{later}>)\n\"has \"\n#endif"),
        4 => format!("#if __has_include(\"{later}\")\n\"near \"\n#endif"),
        5 => format!("#define S(x) #x\n#include S({later})"),
        _ => format!("#if 0\n#include <{later}>\n#endif"),
    };
    format!("\"{folder}{name} \"\n{reach}\n")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, max_shrink_iters: 20, ..gpurig_fuzz::with_seed(20) })]

    #[test]
    #[ignore = "takes half a minute: run `cargo xtask ci`"]
    fn however_headers_come_and_go_an_object_is_what_the_compiler_would_make(
        forms in prop::collection::vec(0..7usize, FOLDERS.len() * NAMES),
        toggled in prop::collection::vec(0..FOLDERS.len() * NAMES, 40),
        source in prop::sample::select(vec!["<h0.h>", "\"h0.h\""]),
    ) {
        let mut project = Project::new();
        project.flags.extend(["-w".into(), "-iquote".into(), project.path("quoted").display().to_string()]);
        project.write("quoted/unused.h", "");
        project.write("a.cpp", &format!("const char *text = \"[\"\n#include {source}\n\"]\";\n"));
        for place in (0..NAMES).map(|name| name * FOLDERS.len() + 3).chain(toggled) {
            let (folder, name) = (FOLDERS[place % FOLDERS.len()], place / FOLDERS.len());
            let file = project.path(&format!("{folder}/h{name}.h"));
            if std::fs::remove_file(&file).is_err() {
                fs::write(&file, header(folder, name, forms[place])).unwrap();
            }
            let mut preprocess = Command::new("g++");
            let truth = preprocess.args(&project.flags).args(["-E", "-P"]).arg(project.path("a.cpp")).output().unwrap();
            prop_assert_eq!(project.build(&["a.cpp"]).is_ok(), truth.status.success());
            let text = String::from_iter(String::from_utf8(truth.stdout).unwrap().split('"').skip(1).step_by(2));
            prop_assert!(!truth.status.success() || project.object_holds(&text), "not {text}");
        }
    }
}
