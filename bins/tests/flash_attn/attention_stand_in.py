"""Run the recipe's numerical checks on the CPU, against a stand-in for flash-attn that can be given a fault.

Arguments: the path of `checks.py`. Prints one line for each fault: its name, and what the checks said.
"""

from __future__ import annotations

import runpy
import sys
import types
from typing import Any

import torch

BUILD = {"head_dims": [32], "absent_head_dims": [64], "dtypes": ["fp16", "bf16"], "backward": True, "without": []}
KERNELS = ["fwd.hdim32.fp16.alibi.local", "bwd.hdim32.fp16.local", "split.hdim32.bf16.causal", "bwd.hdim32.bf16.causal"]
FAULTS = ["none", "causal", "window", "softcap", "alibi", "split", "gradient", "nan", "no-refusal"]


def attention(fault: str, q: Any, k: Any, v: Any, dropout: float = 0.0, **options: Any) -> Any:
    size, queries, keys = q.shape[-1], q.shape[1], k.shape[1]
    if fault == "split" and options.get("num_splits"):
        v = v.roll(1, dims=1)
    group = q.shape[2] // k.shape[2]
    heads = (
        [k[:, :, head // group] for head in range(q.shape[2])],
        [v[:, :, head // group] for head in range(q.shape[2])],
    )
    scores = q.float().transpose(1, 2) @ torch.stack(heads[0], 1).float().transpose(2, 3) / size**0.5
    if options["softcap"] and fault != "softcap":
        scores = (scores / options["softcap"]).tanh() * options["softcap"]
    if options["alibi_slopes"] is not None and fault != "alibi":
        distance = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
        scores = scores - distance.abs() * options["alibi_slopes"].view(-1, 1, 1)
    seen = torch.ones(queries, keys, dtype=torch.bool)
    left, right = options["window_size"]
    if left >= 0:
        seen = seen.triu(keys - queries - left + (fault == "window")).tril(keys - queries + right)
    if options["causal"]:
        seen = seen.tril(keys - queries + (fault == "causal"))
    weights = torch.where(seen, scores, -torch.inf).softmax(-1)
    kept = torch.rand_like(weights) >= dropout
    rounded = (weights * kept / (1 - dropout)).to(q.dtype).float()
    out = (rounded @ torch.stack(heads[1], 1).float()).transpose(1, 2).to(q.dtype)
    if fault == "gradient":
        out = out.detach() + 1.1 * (out - out.detach())
    if fault == "nan":
        out = out.index_fill(1, torch.tensor([3]), torch.nan)
    return (out, None, torch.where(kept, weights, -weights)) if options.get("return_attn_probs") else out


def verdict(fault: str) -> str:
    def call(*args: Any, **options: Any) -> Any:
        if args[0].shape[-1] > 32 and fault != "no-refusal":
            raise RuntimeError("rebuild with --head-dims")
        return attention(fault, *args, **options)

    module = types.ModuleType("flash_attn")
    module.__dict__.update(flash_attn_func=call, flash_attn_with_kvcache=call)
    sys.modules["flash_attn"] = module
    try:
        check, builds = runpy.run_path(sys.argv[1])["check"], [BUILD, {**BUILD, "head_dims": [], "kernels": KERNELS}]
        return f"passed {sum(check(build, torch.device('cpu')) for build in builds)}"
    except AssertionError:
        return "caught"


if __name__ == "__main__":
    for name in FAULTS:
        print(name, verdict(name))
