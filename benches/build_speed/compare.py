"""Compare ext-builder with upstream's own compile commands under ninja, and print a table.

`cargo xtask bench` installs what this needs and runs it. By hand, use a Python that has torch, with ninja on PATH and
CUDA_HOME set.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from machine_code import kernels
from sides import Result, Side, baseline, ours, race, run, unpack

HERE = Path(__file__).resolve().parent
KERNELS = "csrc/flash_attn/src"
REFERENCE_UNIT = "flash_fwd_hdim128_bf16_causal_sm80"
# Upstream's complete build for sm_90 with MAX_JOBS=16 on 16 cores took 1,277 s, and the unit above 204 s of it.
COMPLETE_BUILD_IN_UNITS = 6.26
PLAIN = ["--dtypes", "bf16", "--without", "dropout,alibi,softcap,local,uneven-k"]
# A slice has undefined symbols, so its wheel could not pass.
PACKED = "Verifying"

Rows = Iterator[str]


@dataclass
class Bench:
    options: argparse.Namespace
    folder: Path
    # Those of both sides.
    cores: list[int]

    def flash_attn(self, *arguments: str, source: Path | None = None, name: str = "ours") -> Side:
        command = ["flash-attn", "--source", source or self.options.flash_attn, *arguments]
        return ours(self.options.ext_builder, self.folder / name, *command, ends_at=PACKED if source else None)

    def upstream(self) -> Path:
        return unpack(self.options.flash_attn, self.folder / "upstream")

    def site(self, built: Result) -> Path:
        site = Path(tempfile.mkdtemp(dir=self.folder))
        zipfile.ZipFile(built.report()["wheel"]).extractall(site)
        return site


def row(what: str, theirs: float, mine: float, unit: str = "s") -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    return f"| {what} | {shown(theirs)} {unit} | {shown(mine)} {unit} | {theirs / mine:.2f} |"


def both_times(what: str, theirs: Result, mine: Result) -> Rows:
    yield row(f"{what}: CPU time", theirs.cpu, mine.cpu)
    yield row(f"{what}: wall time", theirs.wall, mine.wall)


def beside_import(bench: Bench, build: Side) -> Rows:
    # The first round compiles torch's modules, so that the median does not.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(bench.folder / "bytecode")}
    importing = Side([sys.executable, "-c", "import torch"], bytecode)
    rounds = [(run(importing, bench.cores), run(build, bench.cores)) for _ in range(5)]
    theirs, mine = (statistics.median(result.wall for result in side) for side in zip(*rounds))
    yield row("An unchanged rebuild, beside `import torch`", theirs, mine)


def cold(bench: Bench) -> Rows:
    """The 12 bf16 units of head dims 64 and 128 and the host unit, their machine code, and a rebuild."""
    upstream = bench.upstream()
    stems = [path.stem for size in (64, 128) for path in upstream.glob(f"{KERNELS}/*_hdim{size}_bf16*.cu")]
    build = bench.flash_attn("--head-dims", "64,128", "--dtypes", "bf16", "--arch", "90")
    theirs, mine = race(baseline(upstream, ["flash_api", *stems]), build, bench.cores)
    yield from both_times("12 units, one target", theirs, mine)
    expected, built = kernels(upstream.glob("build/**/*_sm80.o")), kernels(bench.site(mine).glob("*.so"))
    same = sum(built.get(name) == code for name, code in expected.items())
    yield f"| Kernels, and how many have the same machine code | {len(expected)} | {len(built)} | {same} |"
    yield from beside_import(bench, build)
    if not expected or expected != built:
        raise RuntimeError("the machine code differs")


def targets(bench: Bench) -> Rows:
    """Two forward units for upstream's four targets, with --ptx-once."""
    archs, stems = "80;90;100;120", ["flash_fwd_hdim64_bf16_sm80", "flash_fwd_hdim64_bf16_causal_sm80"]
    upstream, source = bench.upstream(), unpack(bench.options.flash_attn, bench.folder / "source")
    for file in source.glob(f"{KERNELS}/*.cu"):
        file.write_text("")
    selection = ["--head-dims", "64", "--dtypes", "bf16", "--inference", "--arch", archs, "--ptx-once"]
    build = bench.flash_attn(*selection, source=source)
    # So that the host unit counts on neither side.
    run(build, bench.cores)
    for stem in stems:
        (source / KERNELS / f"{stem}.cu").write_bytes((upstream / KERNELS / f"{stem}.cu").read_bytes())
    theirs, mine = race(baseline(upstream, stems, archs), build, bench.cores)
    yield from both_times("2 units, four targets, `--ptx-once`", theirs, mine)


def headers(bench: Bench) -> Rows:
    """transformer_engine_torch, or with --every a slice of it, which gains from a precompiled header."""
    upstream, source = (
        unpack(bench.options.transformer_engine, bench.folder / name) for name in ["upstream", "source"]
    )
    files = sorted(source.glob("csrc/**/*.cpp"))
    kept = files[:: bench.options.every]
    for file in set(files) - set(kept):
        file.unlink()
        (upstream / file.relative_to(source)).unlink()
    build = ours(bench.options.ext_builder, bench.folder / "ours", "build", source, ends_at=PACKED)
    theirs, mine = race(baseline(upstream, [file.stem for file in kept]), build, bench.cores)
    yield from both_times(f"transformer_engine_torch, {len(kept)} of {len(files)} units", theirs, mine)


def attention(bench: Bench) -> Rows:
    """Attention on an sm_90 GPU, from its own PTX and from that of sm_80."""
    selection = ["--head-dims", "128", *PLAIN, "--arch", "80;90"]
    builds = bench.flash_attn(*selection, name="plain"), bench.flash_attn(*selection, "--ptx-once")
    envs = [{**os.environ, "PYTHONPATH": str(bench.site(built))} for built in race(*builds, bench.cores)]
    command = [sys.executable, str(HERE / "attention.py")]
    rounds = [[json.loads(subprocess.check_output(command, env=env)) for env in envs] for _ in range(3)]
    for call in rounds[0][0]:
        plain, once = (statistics.median(times[call] for times in side) for side in zip(*rounds))
        yield row(f"Attention without and with `--ptx-once`: {call}", plain, once, "ms")


def scaled(bench: Bench, what: str, *selection: str) -> Rows:
    """A build on all cores beside the reference unit, which stands for upstream's complete build on 16."""
    cores, build = sorted(os.sched_getaffinity(0)), bench.flash_attn(*selection, "--timings")
    with ThreadPoolExecutor() as pool:
        reference = pool.submit(run, baseline(bench.upstream(), [REFERENCE_UNIT]), cores)
        # The unit's wall time would flatter us, since it waits for a core whenever the build fills them all.
        mine, unit = run(build, cores), reference.result().cpu
    title = f"{what} on {len(cores)} cores, beside upstream's complete build on 16, scaled from {unit:.0f} s"
    yield row(title, unit * COMPLETE_BUILD_IN_UNITS, mine.wall)
    yield f"| Its CPU time and peak memory | | {mine.cpu:,.0f} s, {mine.report()['peak_memory'] / 2**30:.1f} GiB | |"
    yield from beside_import(bench, build)


def llama(bench: Bench) -> Rows:
    """The README's wheel, on 16 cores."""
    return scaled(bench, "A Llama wheel", "--for-model", str(HERE.parent.parent / "examples/models/llama.json"))


def complete(bench: Bench) -> Rows:
    """The complete wheel, on 16 cores."""
    return scaled(bench, "The complete wheel")


def main() -> None:
    cases = {case.__name__: case for case in [cold, targets, headers, attention, llama, complete]}
    listing = "\n".join(f"  {name:10} {case.__doc__}" for name, case in cases.items())
    parser = argparse.ArgumentParser(
        "cargo xtask bench", epilog=f"cases:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default cold, targets and headers")
    parser.add_argument("--cores", type=int, default=2, help="the most cores for each side (default: 2)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="keep every Nth unit in `headers`")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    for name in ["--ext-builder", "--flash-attn", "--transformer-engine"]:
        parser.add_argument(name, type=lambda path: Path(path).absolute(), required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: 2 * options.cores]
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {', '.join(sorted(unknown))}: choose from {', '.join(cases)}")
    if len(cores) < 2 or min(options.cores, options.every) < 1:
        parser.error("each side needs a core of its own, and --every must be 1 or more")
    print(f"| With {len(cores) // 2} of the cores for each side | Baseline | gpurig | Ratio |\n|---|---|---|---|")
    for name in options.cases or ["cold", "targets", "headers"]:
        with tempfile.TemporaryDirectory() as temporary:
            for line in cases[name](Bench(options, (options.keep or Path(temporary)).resolve() / name, cores)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
