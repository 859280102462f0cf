"""Compare a flash-attn build with a float64 reference in cases that reach every unit it holds,
and see that each call it cannot serve is refused with the flag to rebuild with.
"""

from __future__ import annotations

import itertools
import os
from dataclasses import dataclass, replace
from typing import Any

import flash_attn
import torch
from attention_reference import attention, compare_all, run_all

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
FEATURES = ["dropout", "alibi", "softcap", "local", "uneven-k"]
HEADS, KV_HEADS = 4, 2


@dataclass(frozen=True)
class Case:
    head_dim: int
    dtype: str
    causal: bool = False
    # Lengths that are no multiple of a tile. A query of length 1 would turn causal off.
    queries: int = 200
    keys: int = 333
    split_kv: bool = False
    backward: bool = False
    dropout: float = 0.0
    alibi: bool = False
    softcap: float = 0.0
    window: tuple[int, int] = (-1, -1)

    def using(self, feature: str) -> Case:
        changes: dict[str, dict[str, Any]] = {
            "dropout": {"dropout": 0.25},
            "alibi": {"alibi": True},
            # Low enough to change the scores.
            "softcap": {"softcap": 1.5},
            # Shorter than the keys, or flash-attn drops the window before it looks for the kernel.
            "local": {"window": (70, 20)},
            "uneven-k": {"head_dim": self.head_dim - 8},
        }
        return replace(self, **changes[feature])


def batch_size(case: Case, device: Any) -> int:
    """A plain call goes to the split-KV kernels unless its 64-row tiles fill the GPU twice."""
    if case.split_kv or device.type != "cuda":
        return 2
    return int(2 * torch.cuda.get_device_properties(device).multi_processor_count // (HEADS * (case.queries // 64)) + 1)


def run(case: Case, device: Any) -> None:
    batch = batch_size(case, device)
    shapes = [(case.queries, HEADS), (case.keys, KV_HEADS), (case.keys, KV_HEADS)]
    inputs = [
        torch.randn(batch, *shape, case.head_dim, device=device, dtype=DTYPES[case.dtype], requires_grad=case.backward)
        for shape in shapes
    ]
    slopes = 0.3 * torch.rand(HEADS, device=device) if case.alibi else None
    options = {"causal": case.causal, "window_size": case.window, "softcap": case.softcap, "alibi_slopes": slopes}
    kept = None
    # That function has no backward pass. With so small a batch, a plain call goes to the split-KV kernels too.
    if case.split_kv and not case.backward:
        out = flash_attn.flash_attn_with_kvcache(*inputs, num_splits=2, **options)
    elif case.dropout:
        out, _, signed = flash_attn.flash_attn_func(*inputs, case.dropout, return_attn_probs=True, **options)
        # The sign bit of each returned weight tells whether it was dropped.
        kept = (~signed[:, :, : case.queries, : case.keys].signbit()).double() / (1 - case.dropout)
    else:
        out = flash_attn.flash_attn_func(*inputs, **options)
    compare_all(case, out, inputs, lambda q, k, v: attention(case, q, k, v, slopes, kept))


def served_cases(build: dict[str, Any], device: Any) -> list[Case]:
    roomy = device.type != "cuda" or torch.cuda.get_device_capability(device) in [(8, 0), (8, 7), (9, 0), (10, 0)]
    cases = []
    for head_dim, dtype, causal in itertools.product(build["head_dims"], build["dtypes"], [False, True]):
        plain = Case(head_dim, dtype, causal, backward=build["backward"])
        # The split-KV kernels divide the keys only when there are several tiles of up to 256.
        split = replace(plain, queries=5, keys=777, split_kv=True, backward=False)
        cases += [plain, replace(plain, queries=256, keys=256), split]
        for feature in (feature for feature in FEATURES if feature not in build["without"]):
            if feature != "dropout":
                cases += [plain.using(feature), split.using(feature)]
            else:
                # With under 144 KiB of shared memory, upstream has no backward kernel for this.
                cases.append(replace(plain.using(feature), backward=plain.backward and (roomy or head_dim <= 192)))
    single = [case_for(name, build) for name in build.get("kernels", [])]
    return cases + [case for case in single if roomy or not (case.backward and case.dropout and case.head_dim > 192)]


def case_for(name: str, build: dict[str, Any]) -> Case:
    """The case that reaches the kernel `name`."""
    kind, size, dtype, *words = name.split(".")
    case = Case(int(size.removeprefix("hdim")), dtype, "causal" in words, backward=kind == "bwd")
    for feature in set(words) - {"causal"}:
        case = case.using(feature)
    forward = [set(other.split(".")) for other in build["kernels"] if ("causal" in other) == case.causal]
    has_split = any({"split", size, dtype, *words} <= other for other in forward)
    return replace(case, queries=5, keys=777, split_kv=True) if kind != "fwd" and has_split else case


def refused_cases(build: dict[str, Any]) -> list[tuple[Case, str]]:
    if not build["head_dims"]:
        return []
    served = Case(build["head_dims"][0], build["dtypes"][0])
    cases = [(served.using(feature), f"--without {feature}") for feature in build["without"]]
    cases += [(replace(served, head_dim=size), "--head-dims") for size in build["absent_head_dims"]]
    cases += [(replace(served, dtype=dtype), "--dtypes") for dtype in DTYPES if dtype not in build["dtypes"]]
    if not build["backward"]:
        cases.append((replace(served, backward=True), "--inference"))
    return cases


def check(build: dict[str, Any], device: Any) -> int:
    """Raise on the first failure, or return the number of cases."""
    # Only what is in the wheel may pass, and these calls are no job's use of it.
    os.environ["GPURIG_PROGRAM"] = os.devnull
    return run_all(build, lambda case: run(case, device), served_cases(build, device), refused_cases(build))
