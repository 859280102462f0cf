"""Compare a FlashAttention-3 build with a float64 reference in cases that reach every unit it holds for this GPU,
and see that each call it cannot serve is refused with the flag to rebuild with.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import flash_attn_interface as flash
import torch
from attention_reference import attention, compare_all, run_all

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
# The head dims of the values that have kernels of their own, by that of the keys.
VALUE_DIMS = {64: [256, 512], 192: [128]}
BATCH, HEADS = 3, 4
# Too small for the copy engine, so that the kernels for pages are used.
PAGE = 16


@dataclass(frozen=True)
class Case:
    head_dim: int
    value_dim: int
    dtype: str
    causal: bool = False
    # "plain", "varlen", or for a KV cache "append" or "paged".
    call: str = "plain"
    kv_heads: int = 2
    packed: bool = False
    splits: int = 1
    backward: bool = False
    deterministic: bool = False
    softcap: float = 0.0
    window: tuple[int, int] = (-1, -1)

    def using(self, feature: str) -> Case:
        changes: dict[str, dict[str, Any]] = {"softcap": {"softcap": 1.5}, "local": {"window": (70, 20)}}
        return replace(self, **changes[feature])


def run(case: Case, device: Any) -> None:
    def random(*shape: int) -> Any:
        return torch.randn(*shape, device=device).to(DTYPES[case.dtype]).requires_grad_(case.backward)

    def integers(values: list[int]) -> Any:
        return torch.tensor(values, device=device, dtype=torch.int32)

    queries, keys = (5, 49 * PAGE) if case.call in ("append", "paged") else (200, 333)
    q, k = random(BATCH, queries, HEADS, case.head_dim), random(BATCH, keys, case.kv_heads, case.head_dim)
    v = random(BATCH, keys, case.kv_heads, case.value_dim)
    # Each row of the batch uses only this many of its queries and keys.
    lengths = [(queries, keys - (0 if case.call == "plain" else 61 * row)) for row in range(BATCH)]
    options = {"causal": case.causal, "window_size": case.window, "softcap": case.softcap}
    options.update(num_splits=case.splits, pack_gqa=case.packed)
    if case.call == "plain":
        out = flash.flash_attn_func(q, k, v, deterministic=case.deterministic, **options)
    elif case.call == "varlen":
        lengths = [(queries - 37 * row, used) for row, (_, used) in enumerate(lengths)]
        sides = [[pair[side] for pair in lengths] for side in (0, 1)]
        joined = [
            torch.cat([tensor[row, :used] for row, used in enumerate(side)])
            for tensor, side in [(q, sides[0]), (k, sides[1]), (v, sides[1])]
        ]
        starts = [integers([0, *itertools.accumulate(side)]) for side in sides]
        out = flash.flash_attn_varlen_func(*joined, *starts, queries, keys, **options)
    elif case.call == "paged":
        order = torch.randperm(BATCH * keys // PAGE, device=device)
        # Few operators take fp8, so the pages are moved as bytes.
        pages = [whole.view(torch.uint8).reshape(len(order), PAGE, case.kv_heads, -1)[order] for whole in (k, v)]
        table = order.argsort().int().view(BATCH, -1)
        used = integers([used for _, used in lengths])
        caches = [page.view(k.dtype) for page in pages]
        out = flash.flash_attn_with_kvcache(q, *caches, cache_seqlens=used, page_table=table, **options)
    else:
        caches, news = [k.clone(), v.clone()], []
        for cache in caches:
            ends = [cache[row, used - queries : used] for row, (_, used) in enumerate(lengths)]
            news.append(torch.stack(ends))
            for end in ends:
                end.zero_()
        used = integers([used - queries for _, used in lengths])
        out = flash.flash_attn_with_kvcache(q, *caches, *news, cache_seqlens=used, **options)

    def reference(q: Any, k: Any, v: Any) -> Any:
        rows = [(q[[row], :own], k[[row], :used], v[[row], :used]) for row, (own, used) in enumerate(lengths)]
        return torch.cat([attention(case, *row)[0] for row in rows])

    compare_all(case, out.flatten(0, -3), [q, k, v], reference)


def served_cases(build: dict[str, Any], is_hopper: bool) -> list[Case]:
    has_mixed = is_hopper and "mixed-dims" not in build["without"]
    cases = []
    for size, dtype, causal in itertools.product(build["head_dims"], build["dtypes"], [False, True]):
        is_half = dtype != "fp8"
        others = VALUE_DIMS.get(size, []) if has_mixed and (is_half or size > 64) else []
        for value_dim in [size, *others] if is_half or is_hopper else []:
            forward = Case(size, value_dim, dtype, causal)
            plain = replace(forward, backward=build["backward"] and is_half and value_dim == size)
            paged = replace(forward, call="paged", packed=True)
            each_unit = [
                plain,
                replace(forward, packed=True),
                replace(forward, splits=2, packed=True),
                paged,
                replace(paged, splits=2),
            ]
            cases += [*each_unit, replace(plain, kv_heads=HEADS, deterministic=size < 256)]
            if is_half:
                cases += [replace(plain, call="varlen"), replace(forward, call="append")]
            if "local" not in build["without"]:
                cases.append(plain.using("local"))
            if "softcap" not in build["without"]:
                cases += [case.using("softcap") for case in each_unit]
    return cases


def refused_cases(build: dict[str, Any], is_hopper: bool) -> list[tuple[Case, str]]:
    size, dtype = build["head_dims"][0], build["dtypes"][0]
    served = Case(size, size, dtype)
    cases = [(served.using(name), f"--without {name}") for name in ("softcap", "local") if name in build["without"]]
    cases += [(Case(absent, absent, dtype), "--head-dims") for absent in build["absent_head_dims"]]
    dtypes = [other for other in DTYPES if other not in build["dtypes"] and (is_hopper or other != "fp8")]
    cases += [(replace(served, dtype=other), "--dtypes") for other in dtypes]
    if is_hopper and "mixed-dims" in build["without"] and dtype != "fp8":
        cases += [
            (Case(own, VALUE_DIMS[own][0], dtype), "mixed-dims") for own in build["head_dims"] if own in VALUE_DIMS
        ]
    if not build["backward"] and dtype != "fp8":
        cases.append((replace(served, backward=True), "--inference"))
    return cases


def check(build: dict[str, Any], device: Any) -> int:
    """Raise on the first failure, or return the number of cases."""
    is_hopper = device.type != "cuda" or torch.cuda.get_device_capability(device)[0] == 9
    return run_all(
        build, lambda case: run(case, device), served_cases(build, is_hopper), refused_cases(build, is_hopper)
    )
