"""Print the time and memory of each job at its usual size and at ten times that, and how soon a refusal comes.

Usage: python3 benches/scale.py target/release
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PROGRAMS = Path(sys.argv[1]).resolve()
LOG = Path(__file__).resolve().parent.parent / "crates/mpi-launch/src/results/samples/current.txt"
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "many"};
PyMODINIT_FUNC PyInit_many(void) { return PyModule_Create(&module); }
"""
MANIFEST = """[package]
name = "many"
version = "1"
[[extension]]
name = "many"
framework = "none"
sources = ["*.c"]
"""
BUILD = f"ext-builder build ./many --cpu-only --offline --python {sys.executable}"
Figures = dict[str, str]


def measure(line: str, code: int = 0) -> str:
    """Memory is that of the largest process."""
    program, *arguments = line.split()
    began, env = time.monotonic(), {**os.environ, "GPURIG_CACHE_DIR": os.path.abspath("cache")}
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([PROGRAMS / program, *arguments], env=env, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != code:
            log.seek(0)
            sys.exit(f"{line}: {log.read()}")
    return f"{time.monotonic() - began:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def units(count: int) -> Figures:
    Path("many").mkdir()
    Path("many/extension.toml").write_text(MANIFEST)
    Path("many/module.c").write_text(MODULE)
    for number in range(1, count):
        Path(f"many/unit{number}.c").write_text(f"int f{number}(void) {{ return {number}; }}\n")
    return {"build": measure(BUILD), "link again": measure(f"{BUILD} --relink")}


def hosts(count: int) -> Figures:
    Path("hostfile").write_text("".join(f"node{number} slots=8\n" for number in range(count)))
    return {"plan": measure("mpi-launch --dry-run --hostfile hostfile true")}


def megabytes(count: int) -> Figures:
    test = LOG.read_bytes()
    with open("log", "wb") as log:
        log.writelines(test for _ in range(count * 10**6 // len(test)))
    return {"judge": measure("mpi-launch parse log")}


def entries(count: int) -> Figures:
    units(1)
    files = next(Path("cache/objects-v1").glob("*/*.o")).parent.iterdir()
    contents = {file.name: file.read_bytes() for file in files if file.suffix == ".o"}
    for number in range(count):
        folder = Path(f"cache/objects-v1/{number:064x}")
        folder.mkdir()
        for name, content in contents.items():
            (folder / name).write_bytes(content)
    return {
        "link again": measure(f"{BUILD} --relink"),
        "export": measure("ext-builder cache export objects.tar.gz"),
        "prune all": measure("ext-builder cache prune --max-size 1K"),
        "import": measure("ext-builder cache import objects.tar.gz"),
    }


def refusals() -> Figures:
    with open("huge", "wb") as huge:
        huge.truncate(10**10)
    Path("deep").write_text('{"a":' * 10**6)
    lines = {
        "A billion hosts": "mpi-launch --dry-run -H n[1-1000000000] true",
        "A hostfile of 10 GB": "mpi-launch --dry-run --hostfile huge true",
        "A spec of 10 GB": "env-provision apply huge",
        "A report of 10 GB": "toolchain-probe doctor --facts huge",
        "A config nested a million deep": "ext-builder flash-attn --dry-run --for-model deep",
    }
    return {what: measure(line, code=2) for what, line in lines.items()}


def in_new_folder(job: Callable[..., Figures], *size: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return job(*size)


def main() -> None:
    print("| Job | A tenth of that size | That size |\n|---|---|---|")
    # First, while this process is small: a child's peak memory starts at its parent's.
    for what, figures in in_new_folder(refusals).items():
        print(f"| {what}: refuse | | {figures} |")
    jobs = [(units, 1000, "units"), (hosts, 10_000, "hosts"), (megabytes, 1000, "MB of log")]
    for job, size, what in [*jobs, (entries, 100_000, "cached objects")]:
        usual, large = in_new_folder(job, size // 10), in_new_folder(job, size)
        for step in usual:
            print(f"| {size:,} {what}: {step} | {usual[step]} | {large[step]} |", flush=True)


main()
