"""Time env-provision beside `conda create` and pip, on the same packages, cold and then warm.

Usage: python3 benches/env_provision.py ENV_PROVISION CONDA SCRATCH
Each side gets empty caches under SCRATCH, which needs 20 GB. env-provision uses a mamba that lies beside CONDA.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

TOOLS = ["pip", "setuptools", "wheel", "ninja", "packaging"]
TORCH = "torch==2.11.0"
REQUIREMENTS = ["transformers", "datasets"]
SPEC = f"""
name = "ours"
python = "3.11"
packages = {TOOLS}
requirements = ["requirements.txt"]
torch = {{ version = "{TORCH}", nvcc = false }}
checks.imports = {REQUIREMENTS}
"""


class Side:
    """A project folder whose caches are its own."""

    def __init__(self, folder: Path, conda: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True)
        (folder / "requirements.txt").write_text("\n".join(REQUIREMENTS))
        self.env = {
            **os.environ,
            "PATH": f"{conda.parent}:/usr/bin:/bin",
            "XDG_CACHE_HOME": str(folder / "cache"),
            "CONDA_PKGS_DIRS": str(folder / "pkgs"),
            "CONDA_ENVS_PATH": str(folder / "envs"),
        }
        # Neither side pays for writing out the other's files.
        os.sync()

    def run(self, *command: object) -> tuple[float, str]:
        began = time.perf_counter()
        words = [str(word) for word in command]
        done = subprocess.run(words, cwd=self.folder, env=self.env, check=True, stdout=subprocess.PIPE, text=True)
        return time.perf_counter() - began, done.stdout


def by_hand(side: Side, conda: Path, name: str) -> tuple[float, float]:
    """The seconds of all steps, and of pip's alone."""
    create, _ = side.run(
        conda, "create", "-y", "-n", name, "--override-channels", "-c", "conda-forge", "python=3.11", "pip"
    )
    python = side.folder / "envs" / name / "bin/python"
    steps = [["-U", *TOOLS], [TORCH], ["-r", "requirements.txt"]]
    installs = sum(side.run(python, "-m", "pip", "install", *step)[0] for step in steps)
    check, _ = side.run(python, "-c", f"import torch, {', '.join(REQUIREMENTS)}")
    return create + installs + check, installs


def provisioned(side: Side, program: Path, *flags: str) -> tuple[float, float]:
    seconds, report = side.run(program, "apply", "--json", *flags)
    print(json.loads(report)["steps"], file=sys.stderr)
    return seconds, json.loads(report)["steps"].get("packages", 0.0)


def main(program: Path, conda: Path, scratch: Path) -> None:
    side = Side(scratch / "by-hand", conda)
    their_cold, _ = by_hand(side, conda, "cold")
    shutil.rmtree(side.folder / "envs/cold")
    os.sync()
    their_warm, their_installs = by_hand(side, conda, "warm")
    shutil.rmtree(side.folder)

    side = Side(scratch / "provisioned", conda)
    (side.folder / "environment.toml").write_text(SPEC)
    cold, _ = provisioned(side, program)
    idle, _ = provisioned(side, program)
    os.sync()
    warm, installs = provisioned(side, program, "--recreate")
    shutil.rmtree(side.folder)

    print("| | conda and pip | env-provision | Ratio |\n|---|---|---|---|")
    rows = [("Cold", their_cold, cold), ("Warm", their_warm, warm), ("Warm, installs alone", their_installs, installs)]
    for name, theirs, ours in rows:
        print(f"| {name} | {theirs:.1f} s | {ours:.1f} s | {theirs / ours:.1f} |")
    print(f"| Nothing to do | | {idle:.3f} s | {idle / cold:.2%} of cold |")


if __name__ == "__main__":
    main(*(Path(word).absolute() for word in sys.argv[1:]))
