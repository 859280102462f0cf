"""Build packages that people often fail to build, from their sdists, and time plain `pip wheel` beside that.

`cargo xtask packages` gets what it needs. With a GPU, each wheel must also pass its `check_*.py`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

SWITCHES = {"deepspeed": {"DS_BUILD_FUSED_ADAM": "1", "DS_BUILD_CPU_ADAM": "1"}}
# What gpurig tells a build by itself, and a user of pip must.
FOR_PIP = {"FORCE_CUDA": "1", "MAMBA_FORCE_BUILD": "TRUE", "DS_ACCELERATOR": "cuda"}


def timed(command: list[str], variables: dict[str, str]) -> tuple[float, str] | None:
    """Its seconds and its output, unless it fails."""
    began = time.monotonic()
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=False)
    return None if done.returncode else (time.monotonic() - began, done.stdout)


def by_gpurig(name: str, sdist: str, options: argparse.Namespace, work: Path) -> tuple[float, str] | None:
    shutil.copy(Path(__file__).with_name(f"check_{name}.py"), work / "check.py")
    (work / "recipe.toml").write_text('check = "check.py"\n')
    command = [options.ext_builder, "build", sdist, "--python", sys.executable, "--arch", options.arch, "--json"]
    command += ["--recipe", str(work / "recipe.toml"), "--out", str(options.out or work / "ours")]
    # An empty cache, so that nothing is saved by an earlier run.
    return timed(command, SWITCHES.get(name, {}) | {"GPURIG_CACHE_DIR": str(work / "cache")})


def by_pip(name: str, sdist: str, options: argparse.Namespace, work: Path) -> tuple[float, str] | None:
    command = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-cache-dir", sdist]
    targets = dict.fromkeys(["TORCH_CUDA_ARCH_LIST", "NATTEN_CUDA_ARCH"], options.arch)
    jobs = dict.fromkeys(["MAX_JOBS", "NATTEN_N_WORKERS"], str(options.max_jobs))
    # Some packages leave their kernels out unless nvcc is on the path.
    path = {"PATH": f"{os.environ['CUDA_HOME']}/bin{os.pathsep}{os.environ['PATH']}"}
    variables = SWITCHES.get(name, {}) | FOR_PIP | targets | jobs | path
    done = timed([*command, "--wheel-dir", str(work / "pips")], variables)
    return done if done and has_kernels(next(work.glob("pips/*.whl"))) else None


def has_kernels(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        return any(b".nv_fatbin" in archive.read(name) for name in archive.namelist() if name.endswith(".so"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ext-builder", required=True)
    parser.add_argument("--sdist", action="append", required=True, metavar="NAME=FILE")
    parser.add_argument("--arch", default="9.0")
    parser.add_argument("--beside-pip", action="store_true")
    parser.add_argument("--out", metavar="DIR", help="keep our wheels there, for check.py")
    parser.add_argument("--max-jobs", type=int, default=len(os.sched_getaffinity(0)), help="for pip")
    options, failures = parser.parse_args(), 0
    print("| Package | gpurig | pip | Verified |\n|---|---|---|---|")
    for name, sdist in (given.split("=", 1) for given in options.sdist):
        with tempfile.TemporaryDirectory() as work:
            builders = [by_gpurig, by_pip] if options.beside_pip else [by_gpurig]
            runs = [build(name.replace("-", "_"), sdist, options, Path(work)) for build in builders]
        times = [f"{run[0]:.0f} s" if run else "failed" for run in runs] + ["not run"]
        proof = json.dumps(json.loads(runs[0][1])["verification"]) if runs[0] else ""
        print(f"| {name} | {times[0]} | {times[1]} | {proof} |", flush=True)
        failures += runs[0] is None
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
