"""Kernels that are compiled on first use, beside those that were built ahead of time. It needs an sm_90 GPU."""

from __future__ import annotations

import os
import queue
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import HERE, Bench, Rows, attention_times, row
from sides import Result, Side, baseline, pinned, run
from wheels import COMPLETE_BUILD_IN_UNITS, CORES, LLAMA, REFERENCE_UNIT

# The CPU time of upstream's complete build, in that of the reference unit.
COMPLETE_CPU_IN_UNITS = 84
ON_DEMAND = ["--arch", "90", "--on-demand"]
ATTENTION = str(HERE / "attention.py")
RANKS = 8
# One case for each, since a case compiles its kernels in turn.
SEEDS = 16
LEAST_KERNELS = 30


def job(site: Path, cache: Path, *steps: str, **variables: str) -> Side:
    """The functions `steps` of `first_use_steps.py`, with the wheel in `site` and the cache in `cache`."""
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONPATH": path, "GPURIG_CACHE_DIR": str(cache / "cache"), "GPURIG_OFFLINE": "1", **variables}
    return Side([sys.executable, str(HERE / "first_use_steps.py"), *steps], env)


def compiles(result: Result) -> int:
    return sum(line.startswith("gpurig: compiling") for _, line in result.lines)


def holds(what: str, is_so: bool) -> str:
    return f"| {what} | | {'yes' if is_so else 'NO'} | |"


def from_nothing(bench: Bench, name: str, cores: list[int]) -> tuple[Result, Result, Path]:
    built = run(bench.flash_attn(*ON_DEMAND, name=name), cores)
    site = bench.site(built)
    trained = run(job(site, bench.folder / name, "train"), cores)
    if not compiles(trained):
        raise RuntimeError("the step found kernels of another run: work in a folder that only you can write to")
    return built, trained, site


def side_by_side(sides: list[Side], cores: list[int], width: int) -> list[Result | None]:
    """Each runs on `width` of the `cores`, which it has to itself. One that fails gives None, and stops no other."""
    free: queue.Queue[list[int]] = queue.Queue()
    for start in range(0, len(cores), width):
        free.put(cores[start : start + width])

    def attempt(side: Side) -> Result | None:
        own = free.get()
        try:
            return run(side, own)
        except RuntimeError as error:
            print(error, file=sys.stderr)
            return None
        finally:
            free.put(own)

    with ThreadPoolExecutor(free.qsize()) as pool:
        return list(pool.map(attempt, sides))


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

    kinds = {"graph": "during the capture of a CUDA graph", "traced": "under torch.compile"}
    warm_up = Side([sys.executable, ATTENTION, "flash_attn"], job(site, cache).env)
    sides = [*(job(site, cache, step) for step in kinds), warm_up]
    with ThreadPoolExecutor() as pool:
        crowded = pool.submit(crowd, job(site, cache, "rank"), CORES[:4])
        for what, result in zip(kinds.values(), side_by_side(sides, CORES[4:], 4)):
            yield holds(f"A first call {what} compiles, and is right", bool(result and compiles(result)))
        yield holds(f"Of {RANKS} processes, the one that compiles is killed and the others finish", crowded.result())
    os.environ["GPURIG_CACHE_DIR"] = str(cache / "cache")
    yield from attention_times("Ahead of time and on first use", (llama, "flash_attn"), (site, "flash_attn"))


def crowd(rank: Side, cores: list[int]) -> bool:
    def watch(process: subprocess.Popen[str]) -> int:
        for line in process.stderr or []:
            if line.startswith("gpurig: compiling") and not killed:
                killed.append(process)
                time.sleep(5)
                process.kill()
        return process.wait()

    killed: list[object] = []
    env, command = {**os.environ, **rank.env}, pinned(rank.command, cores)
    ranks = [subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) for _ in range(RANKS)]
    with ThreadPoolExecutor(RANKS) as pool:
        return sorted(pool.map(watch, ranks)) == [-9] + [0] * (RANKS - 1)


def beyond_the_wheel(bench: Bench) -> Rows:
    """The Llama wheel with what it lacks: each feature against float64, and a seeded sample of upstream's tests."""
    site, cache = bench.site(run(bench.flash_attn(*LLAMA), CORES)), bench.folder / "ours"
    # So that only the sample's own kernels are counted.
    apart = Path(shutil.copytree(cache, bench.folder / "sample", symlinks=True))
    tests = [str(HERE.parent / "flash_attn/upstream_tests.py"), str(bench.upstream() / "tests/test_flash_attn.py")]
    sample = [sys.executable, *tests, "--all", "--sample", "1", "--kv-cache", "1", "--seed"]
    features = ["fp16", "dim_64", "dim_80", "window", "dropout", "softcap"]
    sides = [Side([*sample, str(seed)], job(site, apart).env) for seed in range(SEEDS)]
    results = side_by_side(sides + [job(site, cache, step) for step in features], CORES, 1)
    for step, result in zip(features, results[SEEDS:]):
        yield holds(f"It compiles for {step}, and agrees with float64", bool(result and compiles(result)))
    lines = Counter(line for result in results[:SEEDS] if result for line in result.stdout.splitlines())
    outcomes = "; ".join(f"{count} times {line}" for line, count in lines.items())
    yield holds(f"Upstream's sample has no failure ({outcomes})", all(results[:SEEDS]))
    compiled = {library.name.split("_")[0] for library in apart.glob("cache/kernels-v1/*/*.so")}
    reached = len(compiled & {mark.name for mark in apart.glob("cache/used-kernels-v1/*/*")})
    yield holds(f"Its {reached} kernels outside the wheel are at least {LEAST_KERNELS}", reached >= LEAST_KERNELS)
