"""Run the cases of upstream's tests/test_flash_attn.py that fall within the installed wheel's kernels. Needs a GPU.

    python benches/flash_attn/upstream_tests.py PATH/tests/test_flash_attn.py [--sample N] [--kv-cache N] [--all]

The cases are called directly, because pytest takes minutes to collect all half a million of them.
"""

from __future__ import annotations

import argparse
import collections
import importlib.metadata
import itertools
import json
import random
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import pytest
import torch

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
SIZES = [32, 64, 96, 128, 192, 256]
FEATURE_PARAMETERS = {"dropout_p": "dropout", "alibi": "alibi", "softcap": "softcap", "local": "local"}
KV_CACHE_TEST = "test_flash_attn_kvcache"


def installed_selection(is_whole: bool) -> argparse.Namespace:
    facts = json.loads(importlib.metadata.distribution("flash-attn").read_text("gpurig.json") or "{}")
    parser = argparse.ArgumentParser()
    for flag, default in [("--head-dims", ",".join(map(str, SIZES))), ("--dtypes", "fp16,bf16"), ("--without", "")]:
        parser.add_argument(flag, default=default, type=lambda text: text.split(","))
    parser.add_argument("--inference", action="store_true")
    flags = "" if is_whole else facts.get("selection") or ""
    return parser.parse_known_args(flags.split())[0]


def is_built(name: str, value: Any, selection: argparse.Namespace) -> bool:
    if name == "dtype":
        return any(DTYPES[dtype] == value for dtype in selection.dtypes)
    if name == "d":
        size = next(size for size in SIZES if size >= value)
        return str(size) in selection.head_dims and (size - value < 8 or "uneven-k" not in selection.without)
    return not (value and FEATURE_PARAMETERS.get(name) in selection.without)


def cases_of(test: Any, selection: argparse.Namespace) -> Iterator[tuple[dict[str, Any], ...]]:
    """Each case's arguments are left in parts, since joining them all takes longer than running a sample."""
    axes = []
    for mark in test.pytestmark:
        names, rows = [name.strip() for name in mark.args[0].split(",")], mark.args[1]
        if test.__name__ == KV_CACHE_TEST and names == ["dtype"]:
            # Upstream runs this test in fp16 alone.
            rows = list(DTYPES.values())
        choices = [dict(zip(names, row if len(names) > 1 else [row])) for row in rows]
        axes.append([choice for choice in choices if all(is_built(*item, selection) for item in choice.items())])
    return itertools.product(*axes)


def outcome(test: Any, parts: tuple[dict[str, Any], ...]) -> str:
    case = dict(collections.ChainMap(*parts))
    try:
        with redirect_stdout(None):
            test(**case)
    except pytest.skip.Exception:
        return "skipped"
    except Exception as error:
        print(f"FAILED {test.__name__} {case}\n  {traceback.extract_tb(error.__traceback__)[-1].line} {error}")
        return "failed"
    return "passed"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("tests")
    parser.add_argument("--sample", type=int, default=sys.maxsize, help="run only this many of the other cases")
    parser.add_argument("--kv-cache", type=int, default=400, help="the size of the sample of the KV-cache test")
    parser.add_argument("--all", action="store_true", help="also the cases whose kernels are compiled on first use")
    parser.add_argument("--seed", type=int, default=0, help="of the samples")
    options = parser.parse_args()
    selection = installed_selection(options.all)
    tests = {name: test for name, test in runpy.run_path(options.tests).items() if name.startswith("test_")}
    kv_cache = tests.pop(KV_CACHE_TEST)
    if selection.inference:
        print("Only the KV-cache test runs: the others need the backward pass.")
        tests.clear()
    failures = 0
    for label, group, limit in [("cases", tests.values(), options.sample), ("kv-cache", [kv_cache], options.kv_cache)]:
        cases = [(test, case) for test in group for case in cases_of(test, selection)]
        chosen = random.Random(options.seed).sample(cases, min(limit, len(cases)))
        counts = collections.Counter(outcome(test, case) for test, case in chosen)
        print(f"{label}: {len(chosen)} of {len(cases)}: {dict(counts)}", flush=True)
        failures += counts["failed"]
    sys.exit(1 if failures else 0)


main()
