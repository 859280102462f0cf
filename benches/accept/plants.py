"""Plant a wrong value in a product, in memory and in a collective, and say whether gpurig catches each."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path

ACCEPT = ["accept", "--quick"]
TWO_RANKS = ["collectives", "-g", "2", "--share-gpus", "-b", "1M", "-e", "1M"]


def catches(gpurig: str, switch: str, real: Path, name: str, command: list[str], code: str) -> bool:
    """Whether `command` fails with `code` while plant.c, under the file name `name`, stands before `real`."""
    with tempfile.TemporaryDirectory() as folder:
        source, search = Path(__file__).with_name("plant.c"), f"-Wl,--disable-new-dtags,-rpath,{real.parent}"
        build = ["gcc", "-shared", "-fPIC", f"-D{switch}", str(source), "-Wl,--no-as-needed", str(real), search]
        subprocess.run([*build, "-ldl", "-o", str(Path(folder, name))], check=True)
        variables = {**os.environ, "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
        done = subprocess.run([gpurig, *command, "--json"], env=variables, capture_output=True, check=False)
    errors = [found["code"] for found in json.loads(done.stdout).get("findings", []) if found["severity"] == "error"]
    print(f"planted {switch}: exit {done.returncode} with {errors}", flush=True)
    return done.returncode == 1 and code in errors


def plant_all(gpurig: str, driver: Path, cublas: Path, nccl: Path) -> None:
    plants = [
        # The first product is the exact one, and the second is the model for the rest.
        *((f"GEMM={call}", cublas, cublas.name, ACCEPT, "gemm") for call in (1, 2, 5)),
        *((f"MEMORY={call}", driver, "libcuda.so", ACCEPT, "memory-pattern") for call in (1, 2)),
        *((f"COLLECTIVE={place}", nccl, nccl.name, TWO_RANKS, "wrong-values") for place in (4, 200_001)),
    ]
    print(f"{sum(catches(gpurig, *plant) for plant in plants)} of {len(plants)} plants were caught")
