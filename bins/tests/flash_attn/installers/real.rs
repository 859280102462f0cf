//! Real packages and real releases of torch, under the newest pip and uv.

use std::path::Path;

use super::user::{SMALLEST_TABLE, User, assert_has, on_terminal};

const IMPORT: &str = "python -c 'import torch, flash_attn, causal_conv1d; print(torch.__version__)'";

/// causal-conv1d has no selection, and one of its files takes five minutes. This leaves one variant of each kernel.
const FEWER_KERNELS: &str = r#"#if __has_include("static_switch.h")
#include "static_switch.h"
#undef BOOL_SWITCH
#define BOOL_SWITCH(condition, name, ...) [&] { static constexpr bool name = false; return __VA_ARGS__(); }()
#endif
"#;

/// `cache` has the kernels of flash-attn's smallest selection, which would take minutes to compile once more.
pub(crate) fn pip_and_uv_install_flash_attn_and_causal_conv1d(cache: &Path) {
    let user = User::online(cache);
    let table = format!("{SMALLEST_TABLE}without = ['dropout', 'alibi', 'softcap', 'local', 'uneven-k']\n");
    user.write("pyproject.toml", &table);
    user.shell("uv venv --python $python venv; uv pip install --python venv pip torch==2.11.0; pip install wheels/*.whl");
    let packages = ["flash-attn==2.8.3.post2", "causal-conv1d==1.7.0"];
    user.write("fewer.h", FEWER_KERNELS);
    // For the shell and for TOML.
    let fewer = format!("NVCC_APPEND_FLAGS='-include {}'", user.path("fewer.h").display());
    for (package, flags) in packages.iter().zip(["", &fewer]) {
        let by_pip = user.shell(&on_terminal(&format!("{flags} pip install {package}")));
        assert_has(&by_pip, "gpurig: Verified: the wheel imports");
    }
    assert_has(&user.shell(IMPORT), "2.11.0");

    let quick = format!("[tool.uv.extra-build-variables]\ncausal-conv1d.{fewer}\n");
    user.init_uv_project("lab", &[packages[0], packages[1], "torch==2.11.0"], &(table + &quick));
    user.shell("cd lab; uv sync --python $python");
    assert_has(&user.shell(&format!("cd lab; uv sync --check; .venv/bin/{IMPORT}")), "Would make no changes");

    let upgraded = user.shell(&format!("cd lab; {}", on_terminal("uv --no-progress add torch==2.12.0")));
    let flash_attn = upgraded.lines().filter(|line| line.contains("gpurig:   compiled flash_"));
    assert!(flash_attn.map(|line| line.contains("flash_api.cpp")).eq([true]), "{upgraded}");
    assert_has(&user.shell(&format!("lab/.venv/bin/{IMPORT}")), "2.12.0");
}
