"""The cases that build a whole wheel on all cores, which should be 16, and set it beside upstream's complete build."""

from __future__ import annotations

import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from bench import HERE, KERNELS, PLAIN_MACROS, Bench, Rows, attention_times, beside_import, row, same_code
from machine_code import kernels
from sharing import ANOTHER_TORCH, colleague, moved
from sides import Result, Side, baseline, ours, run, unpack, upstream_objects

# For the same target as upstream's build.
LLAMA = ["--arch", "90", "--for-model", str(HERE.parent.parent / "examples/models/llama.json")]
REFERENCE_UNIT = "flash_fwd_hdim128_bf16_causal_sm80"
# Upstream's complete build for sm_90 with MAX_JOBS=16 on 16 cores took 1,277 s, and the unit above 204 s of it.
COMPLETE_BUILD_IN_UNITS = 6.26
HOPPER = "third_party/flash-attention/hopper"
SAMPLED_UNITS = 10
# A unit that takes longer counts as this long, which errs against us.
SAMPLE_SECONDS = 330
CORES = sorted(os.sched_getaffinity(0))


def details(built: Result) -> Rows:
    yield f"| Its CPU time and peak memory | | {built.cpu:,.0f} s, {built.report()['peak_memory'] / 2**30:.1f} GiB | |"
    first_end = next(when for when, line in built.lines if line.startswith("compiled "))
    last_end = next(when for when, line in built.lines if line == "Linking and packing")
    start = next(when for when, line in built.lines if line.endswith(" left"))
    stages = f"{start:.1f}, {last_end - start:.1f} and {built.wall - last_end:.1f} s"
    yield f"| Its set-up, compiling, and linking and verifying | | {stages} | |"
    ratios = []
    for when, line in built.lines:
        clock = re.search(r"about (?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)? left", line)
        # In the last tenth, a second is a large share.
        if clock and first_end <= when < last_end - (last_end - start) / 10:
            hours, minutes, seconds = (int(part or 0) for part in clock.groups())
            ratios.append((3600 * hours + 60 * minutes + seconds) / (last_end - when))
    shown = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    yield f"| Each estimate of the time left from the first unit's end, over the true time | | {shown} | |"


def scaled(bench: Bench, what: str, build: Side, built: list[Result]) -> Generator[str, None, float]:
    """A build, and another after a new torch, beside the reference unit. The first is left in `built`.

    Returns the seconds of upstream's complete build.
    """
    reference = baseline(bench.upstream(), [REFERENCE_UNIT])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, reference, CORES)
        built.append(run(build, CORES))
        upgraded = run(replace(build, env={**build.env, **ANOTHER_TORCH, "GPURIG_PUSH": "0"}), CORES)
        # The unit's wall time would flatter us, since it waits for a core whenever the build fills them all.
        unit = running.result().cpu
    title = f"{what} on {len(CORES)} cores, beside upstream's complete build on 16, scaled from {unit:.0f} s"
    yield row(title, unit * COMPLETE_BUILD_IN_UNITS, built[0].wall)
    yield from details(built[0])
    compiled = upgraded.report()["units"]["compiled"]
    yield row(f"After a torch upgrade, compiling {compiled} unit", unit * COMPLETE_BUILD_IN_UNITS, upgraded.wall)
    return unit * COMPLETE_BUILD_IN_UNITS


def llama(bench: Bench) -> Rows:
    """The README's wheel on 16 cores, and its kernels beside upstream's on an sm_90 GPU."""
    built: list[Result] = []
    yield from scaled(bench, "A Llama wheel", bench.flash_attn(*LLAMA, "--timings"), built)
    yield from beside_import(bench, bench.flash_attn(*LLAMA))
    source, site = bench.upstream("narrowed"), bench.site(built[0])
    stems = ["flash_api", *(path.stem for path in source.glob(f"{KERNELS}/*_hdim128_bf16*.cu"))]
    run(baseline(source, stems, macros=PLAIN_MACROS), CORES)
    objects, libraries = list(source.glob("build/**/*.o")), Path(torch.__file__).with_name("lib")
    searched = [f"-L{folder}" for folder in [libraries, *Path(os.environ["CUDA_HOME"]).glob("lib*")]]
    linked = [f"-l{name}" for name in ["c10", "c10_cuda", "torch_cpu", "torch_cuda", "torch_python", "cudart"]]
    # Lazily, since it lacks the other kernels.
    link = ["g++", "-shared", "-Wl,-z,lazy", *objects, *searched, *linked, "-o", source / "flash_attn_2_cuda.so"]
    subprocess.run([str(word) for word in link], check=True)
    yield from attention_times("Upstream's kernels and ours", (source, "flash_attn"), (site, "flash_attn"))
    yield from same_code(source.glob("*.so"), site.glob("*.so"))


def complete(bench: Bench) -> Rows:
    """The complete wheel on 16 cores, and then another user's from the shared cache that it has filled."""
    built: list[Result] = []
    with tempfile.TemporaryDirectory() as shared:
        build = bench.flash_attn("--arch", "90", "--timings")
        filling = replace(build, env={**build.env, "GPURIG_SHARED_CACHE": f"{shared}/store", "GPURIG_PUSH": "1"})
        upstream = yield from scaled(bench, "The complete wheel", filling, built)
        for what, variables in [("the same torch", {}), ("another torch", ANOTHER_TORCH)]:
            side = colleague(bench, Path(shared), built[0], "--arch", "90")
            served = run(replace(side, env={**side.env, **variables}), CORES)
            yield row(f"Another user, from the shared cache with {what}: {moved(served)}", upstream, served.wall)
    reference = kernels((bench.folder / "upstream").glob("build/**/*.o"))
    own = kernels(bench.site(built[0]).glob("*.so"))
    kept = reference.keys() & own.keys()
    counts = f"{len(reference)} | {len(kept)} | {sum(reference[name] == own[name] for name in kept)}"
    yield f"| The reference unit's kernels, and how many of ours have the same machine code | {counts} |"


def hopper(bench: Bench) -> Rows:
    """FlashAttention-3 for a Llama on 16 cores, and its speed beside version 2's on an sm_90 GPU."""
    named = f"{bench.options.xformers}#subdirectory={HOPPER}"
    built = run(ours(bench.options.ext_builder, bench.folder / "3", "flash-attn", "--source", named, *LLAMA), CORES)
    source = unpack(bench.options.xformers, bench.folder / "upstream") / HOPPER
    (source.parent / "README.md").touch()
    folder, objects = upstream_objects(source)

    def sampled(path: str) -> float:
        ninja = [shutil.which("ninja") or sys.exit("ninja is not on PATH"), "-C", str(folder), "-t", "commands", path]
        command = subprocess.check_output(ninja, text=True).strip()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        result = run(Side(["sh", "-c", f"timeout {SAMPLE_SECONDS} {command} || [ $? = 124 ]"]), CORES)
        print(f"{Path(path).stem}: {result.cpu:.0f} s of CPU time in {result.wall:.0f} s", file=sys.stderr, flush=True)
        # The compilers that are cut short are waited for by nobody, so their CPU time is not counted.
        return SAMPLE_SECONDS if result.wall >= SAMPLE_SECONDS else result.cpu

    yield f"| A Llama wheel of version 3 | | {built.wall:.0f} s | |"
    yield from details(built)
    # From the cache of an earlier case, if one has run.
    name = "complete" if bench.folder.with_name("complete").is_dir() else "llama"
    earlier = bench.site(
        run(bench.flash_attn(*LLAMA[: 2 if name == "complete" else None], name=f"../{name}/ours"), CORES)
    )
    with ThreadPoolExecutor(SAMPLED_UNITS) as pool:
        running = pool.map(sampled, random.Random(0).sample(sorted(objects.values()), SAMPLED_UNITS))
        later = bench.site(built)
        yield from attention_times("Versions 2 and 3", (earlier, "flash_attn"), (later, "flash_attn_interface"))
        times = list(running)
    cut = sum(time >= SAMPLE_SECONDS for time in times)
    title = f"A Llama wheel of version 3, beside {len(objects)} units on 16 cores, from {len(times)} ({cut} cut short)"
    yield row(title, statistics.mean(times) * len(objects) / 16, built.wall)
