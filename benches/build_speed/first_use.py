"""Kernels that are compiled on first use, beside those that were built ahead of time. It needs an sm_90 GPU."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import HERE, Bench, Rows, attention_times, row
from sides import Result, Side, baseline, run
from wheels import COMPLETE_BUILD_IN_UNITS, CORES, LLAMA, REFERENCE_UNIT

# The CPU time of upstream's complete build, in that of the reference unit.
COMPLETE_CPU_IN_UNITS = 84
ON_DEMAND = ["--arch", "90", "--on-demand"]
RANKS = 8


def job(site: Path, cache: Path, *steps: str, **variables: str) -> Side:
    """The functions `steps` of `first_use_steps.py`, with the wheel in `site` and the cache in `cache`."""
    env = {"PYTHONPATH": str(site), "GPURIG_CACHE_DIR": str(cache / "cache"), "GPURIG_OFFLINE": "1", **variables}
    return Side([sys.executable, str(HERE / "first_use_steps.py"), *steps], env)


def compiles(result: Result) -> int:
    return sum(line.startswith("gpurig: compiling") for _, line in result.lines)


def holds(what: str, is_so: bool) -> str:
    return f"| {what} | | {'yes' if is_so else 'NO'} | |"


def from_nothing(bench: Bench, name: str, cores: list[int]) -> tuple[Result, Result, Path]:
    built = run(bench.flash_attn(*ON_DEMAND, name=name), cores)
    site = bench.site(built)
    return built, run(job(site, bench.folder / name, "train"), cores), site


def first_use(bench: Bench) -> Rows:
    """The --on-demand wheel from nothing to a training step, on 16 cores and on 4, and in other kinds of job."""
    reference, cache = baseline(bench.upstream(), [REFERENCE_UNIT]), bench.folder / "wide"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, reference, CORES)
        built, trained, site = from_nothing(bench, "wide", CORES)
        narrow = pool.submit(from_nothing, bench, "narrow", CORES[:4])
        llama = bench.site(run(bench.flash_attn(*LLAMA, name="llama"), CORES[4:]))
        unit, (few_built, few_trained, _) = running.result().cpu, narrow.result()
    upstream = unit * COMPLETE_BUILD_IN_UNITS
    yield row(
        f"The --on-demand wheel, beside upstream's complete build, scaled from {unit:.0f} s", upstream, built.wall
    )
    yield row(f"From nothing to the end of a training step, on {len(CORES)} cores", upstream, built.wall + trained.wall)
    yield row("The same on 4 cores", unit * COMPLETE_CPU_IN_UNITS / 4, few_built.wall + few_trained.wall)

    ahead = run(job(llama, bench.folder / "llama", "train"), CORES)
    yield holds("The step has the same bits as with the Llama wheel", ahead.stdout == trained.stdout)
    as_used = bench.site(run(bench.flash_attn("--arch", "90", "--as-used", name="wide"), CORES))
    in_image = run(job(as_used, bench.folder / "empty", "train", GPURIG_NO_COMPILE="1"), CORES)
    yield holds("So it has with an --as-used wheel, an empty cache and no compiling", in_image.stdout == trained.stdout)

    starts = [job(llama, bench.folder / "llama", "start", GPURIG_PROGRAM=os.devnull), job(site, cache, "start")]
    run(starts[1], CORES)
    rounds = [[run(side, CORES) for side in starts] for _ in range(5)]
    theirs, mine = (statistics.median(float(result.stdout) for result in side) for side in zip(*rounds))
    yield row("A later run's first forward and backward call, beside a wheel that runs no gpurig", theirs, mine)
    yield holds("It compiles nothing", not any(compiles(result) for _, result in rounds))

    with ThreadPoolExecutor() as pool:
        crowded = pool.submit(crowd, job(site, cache, "rank"))
        for step, what in [("graph", "during the capture of a CUDA graph"), ("traced", "under torch.compile")]:
            result = run(job(site, cache, step), CORES)
            yield holds(f"A first call {what} compiles, and is right", compiles(result) == 1)
        yield holds(f"Of {RANKS} processes, the one that compiles is killed and the others finish", crowded.result())
    os.environ["GPURIG_CACHE_DIR"] = str(cache / "cache")
    yield from attention_times("Ahead of time and on first use", (llama, "flash_attn"), (site, "flash_attn"))


def crowd(rank: Side) -> bool:
    def watch(process: subprocess.Popen[str]) -> int:
        for line in process.stderr or []:
            if line.startswith("gpurig: compiling") and not killed:
                killed.append(process)
                time.sleep(5)
                process.kill()
        return process.wait()

    killed: list[object] = []
    env = {**os.environ, **rank.env}
    ranks = [subprocess.Popen(rank.command, env=env, stderr=subprocess.PIPE, text=True) for _ in range(RANKS)]
    with ThreadPoolExecutor(RANKS) as pool:
        return sorted(pool.map(watch, ranks)) == [-9] + [0] * (RANKS - 1)


def beyond_the_wheel(bench: Bench) -> Rows:
    """The Llama wheel with what it lacks: each feature against float64, and a seeded sample of upstream's tests."""
    site, cache = bench.site(run(bench.flash_attn(*LLAMA), CORES)), bench.folder / "ours"
    tests = [str(HERE.parent / "flash_attn/upstream_tests.py"), str(bench.upstream() / "tests/test_flash_attn.py")]
    sides = [job(site, cache, step) for step in ["fp16", "dim_64", "dim_80", "window", "dropout", "softcap"]]
    sample = [sys.executable, *tests, "--all", "--sample", "3", "--kv-cache", "1", "--seed"]
    sides += [Side([*sample, str(seed)], sides[0].env) for seed in range(4)]
    with ThreadPoolExecutor(len(sides)) as pool:
        results = list(pool.map(lambda side: run(side, CORES), sides))
    reached = len(list(cache.glob("cache/used-kernels-v1/*/*")))
    compiled = len(list(cache.glob("cache/kernels-v1/*/*.so")))
    outcomes = "; ".join(line for result in results for line in result.stdout.splitlines())
    yield f"| With no failure, {reached} kernels were used and {compiled} compiled | | {outcomes} | |"
