"""Compare ext-builder with upstream's own compile commands under ninja, and print a table.

`cargo xtask bench` installs what this needs and runs it. By hand, use a Python that has torch, with ninja on PATH and
CUDA_HOME set.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

from bench import Bench
from first_use import beyond_the_wheel, first_use
from sharing import beside_sccache, distance
from slices import attention, cold, headers, shapes, targets
from wheels import complete, hopper, llama


def main() -> None:
    every = [cold, shapes, targets, headers, attention, llama, complete, hopper, beside_sccache, distance]
    every += [first_use, beyond_the_wheel]
    cases = {case.__name__: case for case in every}
    listing = "\n".join(f"  {name:16} {case.__doc__}" for name, case in cases.items())
    parser = argparse.ArgumentParser(
        "cargo xtask bench", epilog=f"cases:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default cold, targets and headers")
    parser.add_argument("--cores", type=int, default=2, help="the most cores for each side (default: 2)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="keep every Nth unit in `headers`")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    parser.add_argument("--newer-python", metavar="PYTHON", help="one with a newer torch, for `beside_sccache`")
    for name in ["--ext-builder", "--flash-attn", "--transformer-engine", "--xformers"]:
        parser.add_argument(name, type=lambda path: Path(path).absolute(), required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: 2 * options.cores]
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {', '.join(sorted(unknown))}: choose from {', '.join(cases)}")
    if len(cores) < 2 or min(options.cores, options.every) < 1:
        parser.error("each side needs a core of its own, and --every must be 1 or more")
    print(f"| With {len(cores) // 2} of the cores for each side | Baseline | gpurig | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.cases or ["cold", "targets", "headers"]:
            for line in cases[name](Bench(options, (options.keep or Path(temporary)).resolve() / name, cores)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
