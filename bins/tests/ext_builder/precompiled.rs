//! Precompiled headers, with the real GCC and a small header in the place of `torch/extension.h`.

use crate::harness::Scratch;
use crate::run::run;

const HEADER: &str = "#pragma once\n#ifdef EARLY\n#define VALUE 100\n#else\n#define VALUE 1\n#endif\n\
    inline const char *place() { return __FILE__; }\n";

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_shared_header_is_precompiled_and_changes_no_result() {
    let scratch = Scratch::of_manifest();
    scratch.write("source/csrc/torch/extension.h", HEADER);
    for number in 0..5 {
        let start = match number {
            2 => "#include <vector> // standard\n#include \"torch/extension.h\"",
            3 => "int first;\n#include \"../csrc/torch/extension.h\"",
            // It would get another value if the header came first.
            4 => "#define EARLY\n#include \"torch/extension.h\"",
            _ => "#include \"torch/extension.h\"",
        };
        let code = format!("{start}\nint part{number}() {{ return VALUE; }}\n");
        scratch.write(&format!("source/csrc/part{number}.cpp"), code);
    }
    let sum = "int part0(), part1(), part2(), part3(), part4();\n\
        int kernel_answer() { return part0() + part1() + part2() + part3() + part4(); }\n";
    scratch.write("source/csrc/sum.cpp", sum);
    scratch.edit("source/extension.toml", "\"csrc/module.cpp\", \"csrc/kernel.cu\"]", "\"csrc/*.cpp\"]");
    // GCC then lists what it reads, and marks a precompiled header with `!`.
    scratch.edit("source/extension.toml", "defines", "flags.cxx = [\"-H\"]\ndefines");
    let build =
        || run(&mut scratch.build("source", &["--cpu-only", "--jobs", "1", "--timings", "--keep-files"]));
    let answer = |built| scratch.python_with(built, "import sample_one; print(sample_one.kernel)");

    let built = build();
    assert_eq!((built.units(), answer(&built).as_str()), ((7, 0), "104"));
    assert!(built.chart().contains("extension.h (precompiled)"));
    assert_eq!(scratch.shell("grep -rl --include '*.log' '^! ' cache | wc -l").trim(), "4");
    assert_eq!(build().units(), (0, 7));

    scratch.edit("source/csrc/torch/extension.h", "VALUE 1\n", "VALUE 2\n");
    let edited = build();
    assert_eq!((edited.units(), answer(&edited).as_str()), ((5, 2), "108"));
}
