"""Run `gpurig accept` and `gpurig collectives` beside torch on one NVIDIA GPU, and then plant wrong values.

python benches/accept/beside_torch.py target/release/gpurig
"""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from plants import plant_all

SIDE, LINK_BYTES, REDUCED_BYTES = 8192, 256 << 20, 64 << 20


def milliseconds(call: Callable[[], object], runs: int) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    call()
    start.record()
    for _ in range(runs):
        call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / runs


def torchs_figures() -> dict[str, float]:
    """With the same sizes and range of values as gpurig, and for as long, since power limits the clock."""
    left, right, product = (torch.rand(SIDE, SIDE, device="cuda").mul(2).sub(1).bfloat16() for _ in range(3))
    runs = int(15_000 / milliseconds(lambda: torch.mm(left, right, out=product), 100))
    figures = {"gemm-16": 2 * SIDE**3 / milliseconds(lambda: torch.mm(left, right, out=product), runs) / 1e9}
    host = torch.zeros(LINK_BYTES, dtype=torch.uint8, pin_memory=True)
    device = host.cuda()
    figures["host-to-device"] = LINK_BYTES / milliseconds(lambda: device.copy_(host, non_blocking=True), 10) / 1e6
    figures["device-to-host"] = LINK_BYTES / milliseconds(lambda: host.copy_(device, non_blocking=True), 10) / 1e6
    return figures


def torchs_rank(rank: int, store: str) -> None:
    os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.distributed.init_process_group("nccl", f"file://{store}", world_size=2, rank=rank)
    data = torch.zeros(REDUCED_BYTES // 4, device="cuda")
    milliseconds(lambda: torch.distributed.all_reduce(data), 5)
    gbps = REDUCED_BYTES / milliseconds(lambda: torch.distributed.all_reduce(data), 20) / 1e6
    if rank == 0:
        print(f"all-reduce of 64 MiB on two ranks, torch.distributed: {gbps:.2f} GB/s")
    torch.distributed.destroy_process_group()


def accept(gpurig: str, *flags: str) -> dict[str, Any]:
    began = time.monotonic()
    done = subprocess.run([gpurig, "accept", "--json", *flags], stdout=subprocess.PIPE, check=False)
    report: dict[str, Any] = json.loads(done.stdout)
    print(f"accept {' '.join(flags)}: {report['verdict']} in {time.monotonic() - began:.1f} s")
    for check in report["checks"]:
        figure = f"{check['figure']['value']:.1f}; " if check["figure"] else ""
        print(f"  {check['outcome']:10} {check['name']:19} {figure}{check['detail']}")
    return report


def collectives(gpurig: str) -> None:
    flags = ["-g", "2", "--share-gpus", "-b", "1M", "-e", str(REDUCED_BYTES), "-f", "8"]
    table = subprocess.check_output([gpurig, "collectives", "all", *flags], text=True)
    print(table, flush=True)
    subprocess.run([gpurig, "launch", "parse", "-"], input=table, text=True, check=True)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(torchs_rank, (f"{folder}/store",), nprocs=2)


def driver() -> Path:
    """A container may have it in a folder that only the loader knows."""
    ctypes.CDLL("libcuda.so.1")
    return next(Path(word) for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)


def main() -> None:
    gpurig, wheels = sys.argv[1], Path(torch.__file__).parents[1] / "nvidia"
    # So that gpurig takes the libraries of this torch.
    os.environ["VIRTUAL_ENV"] = sys.prefix
    accept(gpurig, "--quick")
    ours = {check["name"]: check["figure"] for check in accept(gpurig)["checks"]}
    cublas, nccl = next(wheels.glob("*/lib/libcublas.so.*")), wheels / "nccl/lib/libnccl.so.2"
    parts: list[Callable[[], None]] = [lambda: collectives(gpurig), lambda: plant_all(gpurig, driver(), cublas, nccl)]
    for part in parts:
        try:
            part()
        except Exception:
            traceback.print_exc()
    # This comes last, since gpurig leaves alone a GPU that this process has opened.
    for name, theirs in torchs_figures().items():
        mine = f"{ours[name]['value']:.1f}" if ours.get(name) else "no figure"
        print(f"{name}: gpurig {mine}, torch {theirs:.1f}")


if __name__ == "__main__":
    main()
