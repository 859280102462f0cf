"""The shared cache: as another user has it, beside sccache, and on a server that is far away or hangs."""

from __future__ import annotations

import contextlib
import functools
import http.server
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import KERNELS, PLAIN, PLAIN_MACROS, Bench, Rows, row
from sides import Result, Side, ours, run

# As a new torch would, this changes the key of the host unit and of no kernel.
ANOTHER_TORCH = {"CPPFLAGS": "-DANOTHER_TORCH"}
NOBODY = "65534"
SMALLEST = ["--arch", "90", "--head-dims", "32", "--inference", *PLAIN]
ROUND_TRIP = 0.05
LOOKUPS = 73


def moved(built: Result) -> str:
    units, shared = built.report()["units"], built.report()["shared_cache"]
    return f"{units['cached']} of {units['total']} units hit, {shared['received'] / 1e6:.2f} MB"


def colleague(bench: Bench, shared: Path, filled: Result, *arguments: str) -> Side:
    """A build from `shared/store` in a new folder, with a copy of the toolkit. Root runs it as nobody."""
    shared.chmod(0o755)
    home = Path(tempfile.mkdtemp(dir=shared))
    program, sdist = (Path(shutil.copy(file, home)) for file in [bench.options.ext_builder, bench.options.flash_attn])

    def copy(original: str, to: str) -> None:
        is_library = Path(original).name.startswith("lib") and Path(original).stat().st_size > 10e6
        if is_library:
            os.symlink(original, to)
        else:
            shutil.copy2(original, to)

    if not (shared / "cuda").exists():
        toolkit, profilers = filled.report()["plan"]["cuda"]["root"], shutil.ignore_patterns("nsight*", "cuda-gdb*")
        shutil.copytree(toolkit, shared / "cuda", symlinks=True, ignore=profilers, copy_function=copy)
    side = ours(program, home, "flash-attn", "--source", sdist, "--shared-cache", shared / "store", *arguments)
    command = ["env", "--chdir", str(home), *side.command, "--explain"]
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", NOBODY, home], check=True)
        command = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", *command]
    return Side(command, {**side.env, "HOME": str(home), "CUDA_HOME": str(shared / "cuda")})


def beside_sccache(bench: Bench) -> Rows:
    """A small wheel from a filled store, with the same torch and with that of --newer-python. Needs sccache on PATH."""
    pythons = [sys.executable, sys.executable, bench.options.newer_python or sys.exit("give --newer-python")]
    store, results = bench.folder / "store", []
    for turn, python in enumerate(pythons):
        ours_side = bench.flash_attn(*SMALLEST, "--shared-cache", str(store), *["--push"][turn:], name=f"ours{turn}")
        results.append(
            (
                with_sccache(bench, python, turn),
                run(replace(ours_side, command=[*ours_side.command, "--python", python]), bench.cores),
            )
        )
    for what, ((theirs, account), mine) in zip(["Filling the store", "The same torch", "A newer torch"], results):
        yield row(f"{what}. sccache: {account}. gpurig: {moved(mine)}", theirs.wall, mine.wall)


def with_sccache(bench: Bench, python: str, turn: int) -> tuple[Result, str]:
    """Upstream's build of the same files, in a new folder. Its wheel lacks the other kernels, and is not verified."""
    source, store = bench.upstream(f"upstream{turn}"), bench.folder / "sccache"
    setup = (source / "setup.py").read_text().splitlines(keepends=True)
    kept = [
        line
        for line in setup
        if KERNELS not in line or "_sm80.cu" not in line or "fwd" in line and "hdim32_bf16" in line
    ]
    (source / "setup.py").write_text("".join(kept))
    site = subprocess.check_output([python, "-c", "import site; print(site.getsitepackages()[0])"], text=True).strip()
    sccache = shutil.which("sccache") or sys.exit("sccache is not on PATH")
    (source / "wrapped").mkdir()
    wrapper = f'case "$*" in *" -c "*) exec "{sccache}" g++ "$@";; esac\nexec g++ "$@"'
    (source / "wrapped/c++").write_text(f"#!/bin/sh\n{wrapper}\n")
    (source / "wrapped/c++").chmod(0o755)
    env = {
        "SCCACHE_DIR": str(store),
        "SCCACHE_SERVER_UDS": str(source / "socket"),
        "SCCACHE_BASEDIRS": f"{source}:{site}",
        "SCCACHE_IDLE_TIMEOUT": "0",
        "PYTORCH_NVCC": f"{sccache} {os.environ['CUDA_HOME']}/bin/nvcc",
        "CXX": str(source / "wrapped/c++"),
        # sccache cannot cache with the flag that torch gives nvcc for its list of headers.
        "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",
        "TORCH_DONT_CHECK_COMPILER_ABI": "1",
        "FLASH_ATTENTION_FORCE_BUILD": "TRUE",
        "FLASH_ATTN_CUDA_ARCHS": "90",
        "MAX_JOBS": str(len(bench.cores)),
        "NVCC_THREADS": "1",
        "CPPFLAGS": PLAIN_MACROS,
        "NVCC_APPEND_FLAGS": PLAIN_MACROS,
        "LIBRARY_PATH": f"{os.environ['CUDA_HOME']}/lib64",
    }

    def control(*words: str) -> bytes:
        pinned = ["taskset", "--cpu-list", ",".join(map(str, bench.cores)), sccache, *words]
        return subprocess.check_output(pinned, env={**os.environ, **env})

    began, known = time.time(), {path: path.read_bytes() for path in store.glob("?/?/*")}
    control("--start-server")
    try:
        result = run(Side(["env", "--chdir", str(source), python, "setup.py", "-q", "bdist_wheel"], env), bench.cores)
        stats = json.loads(control("--show-stats", "--stats-format=json"))["stats"]
    finally:
        control("--stop-server")
    # It touches each entry that it reads. What this turn has added is removed, as if the store were only read.
    used = sum(len(entry) for path, entry in known.items() if path.stat().st_mtime > began)
    for path in store.glob("?/?/*") if turn else []:
        if path not in known:
            path.unlink()
    hits, misses = (sum(stats[kind]["counts"].values()) for kind in ["cache_hits", "cache_misses"])
    return result, f"{hits} of {hits + misses} steps hit, {used / 1e6:.2f} MB"


@contextlib.contextmanager
def far_server(folder: Path, delay: float) -> Iterator[str]:
    """Serves `folder`, and takes `delay` more for each connection and for each request."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def setup(self) -> None:
            time.sleep(delay)
            super().setup()

        def do_GET(self) -> None:
            time.sleep(delay)
            super().do_GET()

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), functools.partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def distance(bench: Bench) -> Rows:
    """A build of 73 small units from a server that is 50 ms away, and with one that hangs."""
    project, store = bench.folder / "project", bench.folder / "store"
    project.mkdir(parents=True)
    for number in range(1, LOOKUPS):
        (project / f"unit{number}.c").write_text(f"int unit{number}(void) {{ return {number}; }}\n")
    definition = 'static PyModuleDef module = {PyModuleDef_HEAD_INIT, "many"};'
    entry = "PyMODINIT_FUNC PyInit_many(void) { return PyModule_Create(&module); }"
    (project / "module.c").write_text(f"#include <Python.h>\n{definition}\n{entry}\n")
    extension = "name = 'many'\nframework = 'none'\nsources = ['*.c']"
    (project / "extension.toml").write_text(f"package = {{ name = 'many', version = '1' }}\n[[extension]]\n{extension}")

    def seconds(location: object, compiled: int, *flags: str) -> float:
        def once() -> float:
            folder = Path(tempfile.mkdtemp(dir=bench.folder))
            side = ours(
                bench.options.ext_builder, folder, "build", project, "--cpu-only", "--shared-cache", location, *flags
            )
            side.command.remove("--offline")
            built = run(replace(side, env={**side.env, "no_proxy": "*"}), bench.cores)
            if built.report()["units"]["compiled"] != compiled:
                raise RuntimeError(f"{compiled} units should have been compiled: {built.stdout}")
            return built.wall

        return statistics.median(once() for _ in range(1 if flags else 5))

    seconds(store, LOOKUPS, "--push")
    with far_server(store, 0) as near, far_server(store, ROUND_TRIP) as far:
        yield row(f"The whole build of {LOOKUPS} hits, with no delay and with 50 ms", seconds(near, 0), seconds(far, 0))
    with socket.create_server(("127.0.0.1", 0)) as mute:
        hanging = seconds(f"http://127.0.0.1:{mute.getsockname()[1]}", LOOKUPS)
    yield row("The same units compiled, with no store and with one that hangs", seconds("none", LOOKUPS), hanging)
