//! Leaving out the kernels for softcap with dropout, a call that flash-attn refuses.
//!
//! A launch template answers it with a kernel without dropout, but in dropout's tile shape. Where that shape differs,
//! those kernels are compiled and can never run. Such a launch now throws, so a mistake here cannot give wrong numbers.

use std::sync::LazyLock;

use regex::Regex;

use crate::frontend::flash_attn::code::{bare, edited, pattern, prefixed};

static SWITCH: LazyLock<Regex> = LazyLock::new(|| {
    let launch = r"auto kernel = &\w+<Kernel_traits, Is_dropout && !Is_softcap,";
    pattern(&format!(r"\bSOFTCAP_SWITCH\(params\.softcap > 0\.0, (Is_softcap, \[&\] \{{)\s*{launch}"))
});
const GUARDED: &str = "Asks_softcap, [&] { constexpr static bool Is_softcap = Asks_softcap && !Is_dropout; \
    if (Asks_softcap && Is_dropout) throw std::runtime_error(\"flash-attn has no softcap with dropout.\");";

/// `header` without those kernels. Whatever is not as expected is left as it is, and so compiled.
pub(super) fn never_with_dropout(header: &str) -> String {
    let code = bare(header);
    let places = SWITCH.captures_iter(&code).filter_map(|found| found.get(1));
    match places.map(|place| (place.range(), GUARDED.into())).collect::<Vec<_>>() {
        edits if edits.is_empty() => header.into(),
        edits => prefixed("#include <stdexcept>", &edited(header, edits)),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const HEADER: &str = r#"#include <cstdio>
#define SOFTCAP_SWITCH(test, name, ...) \
    if (test) { constexpr static bool name = true; __VA_ARGS__(); } else { constexpr static bool name = false; __VA_ARGS__(); }
struct Params { float softcap; };
template <typename Tile, bool Dropout, bool Softcap> void attend() { printf("%zu%d%d ", sizeof(Tile), Dropout, Softcap); }
template <typename Kernel_traits, bool Is_dropout> void run(Params params) {
    SOFTCAP_SWITCH(params.softcap > 0.0, Is_softcap, [&] {
        // A remark.
        auto kernel = &attend<Kernel_traits, Is_dropout && !Is_softcap, Is_softcap>;
        kernel();
    });
}
"#;

    #[test]
    fn only_the_refused_call_loses_its_kernel_and_it_throws() {
        let calls = "int main() { run<char, false>({0}); run<char, false>({1}); run<short, true>({0});\n\
            try { run<short, true>({1}); } catch (std::exception &error) { puts(error.what()); } }";
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("main.cpp"), never_with_dropout(HEADER) + calls).unwrap();
        let script = "g++ -std=c++17 main.cpp && ./a.out && nm -C a.out | grep -c attend";
        let ran = Command::new("sh").args(["-c", script]).current_dir(&dir).output().unwrap();
        let said = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        assert_eq!(said, "100 101 210 flash-attn has no softcap with dropout.\n3\n");
    }

    #[test]
    fn a_release_that_serves_both_together_keeps_its_kernels() {
        let header = HEADER.replace(" && !Is_softcap", "");
        assert_eq!(never_with_dropout(&header), header);
    }

    #[test]
    fn fuzz_softcap_switches() {
        gpurig_fuzz::text(&[HEADER], |header| never_with_dropout(header) != header);
    }
}
