"""Asks gpurig for a kernel that this wheel lacks, and loads it. This text is inside the wheel's extension module."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch


def find(wheel_json: str, name: str, is_present: bool) -> int:
    """The address of the kernel `name`. One that is present is only recorded as used."""
    # torch.compile would otherwise trace this, after a graph break.
    untraced = torch.compiler.disable(_find) if "torch._dynamo" in sys.modules else _find
    return int(untraced(wheel_json, name, is_present))


def _find(wheel_json: str, name: str, is_present: bool) -> int:
    wheel = json.loads(wheel_json)
    call = {**wheel["call"], "kernel": name, "python": sys.executable, "prefix": sys.prefix}
    if is_present:
        _ask(call, subprocess.DEVNULL)
        return 0
    cards = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    gpus = ["{}.{}".format(*torch.cuda.get_device_capability(card)) for card in cards]
    answer = _ask({**call, "libc": os.confstr("CS_GNU_LIBC_VERSION"), "gpus": gpus, "is_training": _is_training()})
    if answer.get("library"):
        try:
            return ctypes.cast(ctypes.CDLL(answer["library"]).gpurig_entry, ctypes.c_void_p).value or 0
        except OSError as error:
            answer = {"obstacle": str(error)}
    words = name.split(".")
    file = ".".join(words[: 4 if "causal" in words else 3])
    refusals = [wheel["refusals"][lack] for lack in [file, *words] if lack in wheel["refusals"]]
    needed = name + (",bwd." + name.split(".", 1)[1] if words[0] != "bwd" and _is_training() else "")
    raise RuntimeError(
        (refusals[0] if refusals else f"This flash attention build does not support {name}.")
        + f"\nIt cannot be compiled now: {answer.get('obstacle')}"
        + f"\nThis builds a wheel that has it: {wheel['command']} --kernels {needed}"
    )


def _is_training() -> bool:
    """Whether the caller is an autograd function with an input that needs gradients."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_varnames[:1] == ("ctx",) and any(getattr(frame.f_locals.get("ctx"), "needs_input_grad", ())):
            return True
        frame = frame.f_back
    return False


def _ask(call: dict[str, Any], stderr: int | None = None) -> Any:
    obstacle = "gpurig is not installed; put it on PATH, or name it with GPURIG_PROGRAM"
    for program, descriptors in _programs():
        try:
            # It stops when its input is closed, and so does not outlive this call.
            pipe, words = subprocess.PIPE, ["gpurig", "kernel-worker", json.dumps(call)]
            child = subprocess.Popen(
                words, executable=program, stdin=pipe, stdout=pipe, stderr=stderr, pass_fds=descriptors
            )
        except OSError as error:
            obstacle = f"gpurig cannot be run: {error}"
            continue
        with child:
            assert child.stdout
            printed = child.stdout.read()
        with contextlib.suppress(ValueError):
            return json.loads(printed)
        obstacle = f"gpurig ended with the status {child.returncode}"
        # That status means that it is too old for this wheel.
        if child.returncode != 2:
            break
    return {"obstacle": obstacle}


def _programs() -> Iterator[tuple[str, list[int]]]:
    """Each with the descriptors that it needs."""
    if os.environ.get("GPURIG_PROGRAM"):
        yield os.environ["GPURIG_PROGRAM"], []
        return
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.environ.get("GPURIG_CACHE_DIR") or os.path.join(home, "gpurig")
    copy = f"{cache}/programs-v1/{os.uname().machine}"
    with contextlib.suppress(OSError), open(os.open(copy, os.O_RDONLY | os.O_NOFOLLOW), "rb") as kept:
        facts = os.fstat(kept.fileno())
        if facts.st_uid in (0, os.geteuid()) and not facts.st_mode & 0o022:
            # By its descriptor, so that nobody can swap the file after that test.
            yield f"/proc/self/fd/{kept.fileno()}", [kept.fileno()]
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    for name in ("gpurig", "ext-builder"):
        found = shutil.which(name, path=folders)
        if found:
            yield found, []
