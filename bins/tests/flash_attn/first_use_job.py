"""Jobs that call the miniature's kernels. Each argument names a function to run."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

call = importlib.import_module("flash_attn_2_cuda").call
# The tests' host compiler adds a line to the first for each kernel, and then waits for the second.
COMPILES, GO = Path("compiles"), Path("go")


def answer(*arguments: object) -> str:
    try:
        return str(call(*arguments))
    except RuntimeError as error:
        return str(error)


def trial() -> None:
    answers = []

    def forward(ctx: Any, tensor: Any) -> Any:
        answers.append(answer("plain", 32, "bf16", True))
        return tensor.clone()

    def backward(ctx: Any, gradient: Any) -> Any:
        answers.append(answer("backward", 32, "bf16", True))
        return gradient

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    attention: Any = type("Attention", (torch.autograd.Function,), methods)
    attention.apply(torch.ones(1, requires_grad=True)).backward()
    print(*answers, *(answer(what, 64, "fp16", False) for what in ["dropout", "window", "plain"]))


def split() -> None:
    print(answer("split", 32, "bf16", False))


def window() -> None:
    print(answer("window", 32, "bf16", False))


def umask() -> None:
    os.umask(0o002)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def compilers() -> list[int]:
    """The processes that are compiling a kernel for this job."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            line = (process / "cmdline").read_bytes()
            if os.getcwdb() in line and b"_sm80" in line:
                found.append(int(process.name))
    return found


def parent_of(process: int) -> int:
    return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])


def interrupt() -> None:
    def press_ctrl_c() -> None:
        # It gets this far only if the call has let go of the GIL.
        wait_until(COMPILES.exists)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    presser = threading.Thread(target=press_ctrl_c)
    presser.start()
    try:
        split()
    except KeyboardInterrupt:
        presser.join()
        wait_until(lambda: not compilers())
        COMPILES.unlink()
        print("KeyboardInterrupt, with no compiler left", flush=True)


def rank() -> None:
    with ThreadPoolExecutor() as threads:
        answers = set(threads.map(lambda _: answer("split", 32, "bf16", False), range(2)))
    sys.exit(answers != {"900032"})


def crowd() -> None:
    ranks = [multiprocessing.get_context("fork").Process(target=rank) for _ in range(8)]
    for process in ranks:
        process.start()
    wait_until(COMPILES.exists)
    # Long enough for the others to see how long they will wait.
    time.sleep(1)
    compiling = compilers()[0]
    while parent_of(compiling) != os.getpid():
        compiling = parent_of(compiling)
    os.kill(compiling, signal.SIGKILL)
    wait_until(lambda: len(COMPILES.read_text()) > 1)
    GO.touch()
    for process in ranks:
        process.join()
    finished = sum(process.exitcode == 0 for process in ranks)
    print(f"{finished} of 8 processes got 900032 in each thread, from {len(COMPILES.read_text())} compiles")


def compiled() -> None:
    traced = []

    def backend(graph: Any, inputs: object) -> Any:
        traced.append(graph)
        return graph.forward

    step = torch.compile(lambda tensor: tensor + call("split", 32, "bf16", False), backend=backend)
    print(step(torch.ones(1, dtype=torch.int64)).item())
    assert len(traced) == 1


def faults() -> None:
    """Each is tried in a process of its own, which has loaded nothing yet."""
    library = "cache/kernels-v1/*/*.so"
    for name, fault in {
        "whole": "true",
        "damaged": f"truncate -s 9000 {library}",
        "open file": f"chmod o+w {library}",
        "open folder": "chmod g+w cache/kernels-v1/*",
        "open cache": "chmod 1777 cache",
        "another's file": f"chown nobody {library}",
        "another's cache": "chown nobody cache",
        "open program": "chmod o+w cache/programs-v1/*",
    }.items():
        subprocess.run(fault, shell=True, check=True)
        if os.fork() == 0:
            said = answer("window", 32, "bf16", False)
            print(f"{name}: {'refused' if 'does not support local attention' in said else said}", flush=True)
            os._exit(0)
        os.wait()
        mend = "chown root cache; chmod 755 cache cache/programs-v1/*; rm -r cache/kernels-v1"
        subprocess.run(f"{mend}; cp -a whole cache/kernels-v1", shell=True, check=True)


if __name__ == "__main__":
    for step in sys.argv[1:]:
        globals()[step]()
