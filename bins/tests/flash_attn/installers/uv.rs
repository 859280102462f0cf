//! The hook under `uv sync`, and what uv's cache may serve.

use super::user::{SMALLEST_TABLE, User, assert_has};

const SUMMARY: &str = "grep -h Summary .venv/lib/*/site-packages/flash_attn-2.8.3.dist-info/METADATA";

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn projects_that_share_uvs_cache_each_get_their_own_kernels() {
    let user = User::with_miniature();
    let on_demand = "[tool.gpurig]\non-demand = true\n";
    for (folder, table, flags) in
        [("one", SMALLEST_TABLE, "--head-dims 32 "), ("two", on_demand, "--on-demand")]
    {
        user.init_uv_project(folder, &["flash-attn"], table);
        let synced = user.shell(&format!(
            "uv run --python $python --project {folder} true --project other; cd {folder}; {SUMMARY}"
        ));
        assert_has(&synced, flags);
        let again = user.shell(&format!("cd {folder}; uv sync --check"));
        assert_has(&again, "Would make no changes");
    }
    // uv has removed the environment that had gpurig, and the folder that had the source.
    let call = "import flash_attn_2_cuda as native; print(native.call('plain', 64, 'fp16', 0))";
    assert_has(&user.shell(&format!("cd two; .venv/bin/python -c \"import torch; {call}\"")), "900064");

    let wheel =
        "ext-builder flash-attn --source ../flash_attn-2.8.3 --head-dims 32 --dtypes bf16 --inference";
    let installed =
        user.shell(&format!("cd two; uvx --from ../wheels/gpurig-*.whl {wheel} --python .venv --install"));
    assert_has(&installed, "after `gpurig init flash-attn` there");
}

#[test]
#[ignore = "needs torch and nvcc: run `cargo xtask ci`"]
fn a_folder_is_built_only_once_uv_knows_its_torch_and_its_purpose() {
    let user = User::with_miniature();
    let table = "[project]\nname = 'flash-attn'\nversion = '2.8.3'\ndescription = 'A miniature'\ndependencies = ['torch']";
    user.write("flash_attn-2.8.3/pyproject.toml", table);
    let source = "[tool.uv.sources]\nflash-attn = { path = '../flash_attn-2.8.3' }\n";
    user.init_uv_project("lab", &["flash-attn"], &format!("{source}{SMALLEST_TABLE}"));
    let sync = "cd lab; UV_NO_WRAP=1 uv sync --python $python";

    user.shell("cp lab/pyproject.toml right.toml; sed -i 's/match-runtime = true/match-runtime = false/' lab/pyproject.toml");
    user.attempt(sync).failed(1, "apart from the project's");
    user.shell("cp right.toml lab/pyproject.toml");

    let apart = "uv pip install --no-build-isolation ./flash_attn-2.8.3";
    user.shell("uv venv --python $python venv; uv pip install --python venv torch wheels/*.whl");
    user.attempt(&format!("UV_NO_WRAP=1 {apart} --python venv")).failed(1, "beside any other torch too");

    let purpose = "--arch 90 --head-dims 32 --dtypes bf16 --inference";
    let lines = format!("flash-attn = {{ GPURIG_BUILT_FOR = \"{purpose}\" }}");
    // In the shell, the variable would be no part of uv's key.
    user.attempt(&format!("export GPURIG_BUILT_FOR='{purpose}'; {sync}")).failed(1, &lines);
    user.shell(&format!("printf '[tool.uv.extra-build-variables]\n%s' '{lines}' >> lab/pyproject.toml"));
    assert_has(&user.shell(&format!("{sync}; {SUMMARY}")), "--head-dims 32 ");
}
