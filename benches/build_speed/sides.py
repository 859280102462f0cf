"""The two sides of a comparison, upstream's commands under ninja and ext-builder, and running them at once."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TUNING = {
    "FLASH_ATTENTION_FORCE_BUILD": "TRUE",
    "FLASH_ATTENTION_OFFLINE_BUILD": "1",
    "NVTE_PYTORCH_FORCE_BUILD": "TRUE",
    "MAX_JOBS": "1",
    "NVCC_THREADS": "1",
}


@dataclass
class Side:
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    # The line of its stderr at which it is stopped.
    ends_at: str | None = None


@dataclass
class Result:
    wall: float
    cpu: float
    stdout: str
    # Those of its stderr, each with the seconds since its start.
    lines: list[tuple[float, str]]

    def report(self) -> Any:
        return json.loads(self.stdout)


def unpack(sdist: Path, into: Path) -> Path:
    into.mkdir(parents=True)
    subprocess.run(["tar", "-xzf", sdist, "--strip-components=1", "-C", into], check=True)
    return into


def upstream_objects(source: Path, archs: str = "90", macros: str = "") -> tuple[Path, dict[str, str]]:
    """Let the `setup.py` in `source` write its build file. Return that file's folder, and each object by its stem."""
    ninja = shutil.which("ninja") or sys.exit("ninja is not on PATH")
    stop = source / "stop/ninja"
    stop.parent.mkdir()
    stop.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec {shlex.quote(ninja)} --version\n')
    stop.chmod(0o755)
    env = {**os.environ, **TUNING, "FLASH_ATTN_CUDA_ARCHS": archs, "PATH": f"{stop.parent}:{os.environ['PATH']}"}
    env["CPPFLAGS"] = macros
    setup = subprocess.run([sys.executable, "setup.py", "build_ext"], cwd=source, env=env, capture_output=True)
    build = next(source.glob("build/temp.*/build.ninja"), None) or sys.exit(setup.stderr.decode())
    rules = [line.split()[1].rstrip(":") for line in build.read_text().splitlines() if line.startswith("build ")]
    return build.parent, {Path(path).stem: path for path in rules}


def baseline(source: Path, stems: Iterable[str], archs: str = "90", macros: str = "") -> Side:
    """The real ninja with upstream's commands for the files with those stems. `macros` reach both compilers."""
    folder, objects = upstream_objects(source, archs, macros)
    # In upstream's order, and with one job for each core that it is given.
    wanted = [path for stem, path in objects.items() if stem in set(stems)]
    command = ["sh", "-c", 'exec ninja "$@" -j "$(nproc)"', "sh", "-C", str(folder), *wanted]
    return Side(command, {"NVCC_APPEND_FLAGS": macros})


def ours(program: Path, folder: Path, *arguments: object, ends_at: str | None = None) -> Side:
    """ext-builder with its cache and its wheel in `folder`."""
    common = ["--offline", "--json", "--python", sys.executable, "--out", folder / "dist"]
    command = [str(word) for word in [program, *arguments, *common]]
    return Side(command, {"GPURIG_CACHE_DIR": str(folder / "cache")}, ends_at)


def pinned(command: list[str], cores: list[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def run(side: Side, cores: list[int]) -> Result:
    command = pinned(side.command, cores)
    with tempfile.TemporaryFile("w+") as stdout:
        began, is_stopped, lines = time.monotonic(), False, []
        child = subprocess.Popen(command, env={**os.environ, **side.env}, stdout=stdout, stderr=subprocess.PIPE)
        for line in child.stderr or []:
            lines.append((time.monotonic() - began, line.decode().strip()))
            print(line.decode(), end="", file=sys.stderr, flush=True)
            if line.decode().strip() == side.ends_at:
                is_stopped = True
                os.kill(child.pid, 15)
        _, status, usage = os.wait4(child.pid, 0)
        wall, child.returncode = time.monotonic() - began, status
        stdout.seek(0)
        result = Result(wall, usage.ru_utime + usage.ru_stime, stdout.read(), lines)
    if status != 0 and not is_stopped:
        raise RuntimeError(f"{shlex.join(side.command)} failed\n{result.stdout}")
    return result


def race(first: Side, second: Side, cores: list[int]) -> tuple[Result, Result]:
    """Run both at once, each on its own half of `cores`."""
    half = len(cores) // 2
    with ThreadPoolExecutor() as pool:
        one, other = pool.submit(run, first, cores[:half]), pool.submit(run, second, cores[half : 2 * half])
        return one.result(), other.result()
