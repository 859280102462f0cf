"""The jobs of `first_use.py`. Each argument names a function to run, which raises if a result is wrong."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from functools import partial
from pathlib import Path
from runpy import run_path
from typing import Any

import torch
from flash_attn import flash_attn_func

FRONT_END = Path(__file__).resolve().parents[2] / "crates/ext-builder/src/frontend/flash_attn"


def train() -> None:
    """Prints a hash of the loss and the gradients."""
    # Or the backward pass adds in any order.
    os.environ["FLASH_ATTENTION_DETERMINISTIC"] = "1"
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    config = LlamaConfig(hidden_size=1024, intermediate_size=2048, num_hidden_layers=2, num_attention_heads=8)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="flash_attention_2", dtype=torch.bfloat16)
    tokens = torch.randint(config.vocab_size, (4, 1024), device="cuda")
    loss = model.cuda()(tokens, labels=tokens).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    results = [loss.detach(), *(weights.grad for weights in model.model.layers.parameters())]
    print(hashlib.sha256(b"".join(result.float().cpu().numpy().tobytes() for result in results)).hexdigest())


def inputs(head_dim: int, dtype: Any) -> Any:
    return torch.randn(4, 1024, 8, head_dim, device="cuda", dtype=dtype)


def start() -> None:
    """Prints the seconds of a first call."""
    import torch._dynamo

    q = inputs(128, torch.bfloat16).requires_grad_()
    began = time.perf_counter()
    flash_attn_func(q, q, q, causal=True).sum().backward()
    torch.cuda.synchronize()
    print(time.perf_counter() - began)


def expect_attention(out: Any, q: Any) -> None:
    heads = q.transpose(1, 2).float()
    wanted = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2)
    torch.testing.assert_close(out.float(), wanted, atol=0.03, rtol=0.03)


def rank() -> None:
    q = inputs(32, torch.bfloat16)
    expect_attention(flash_attn_func(q, q, q), q)


def graph() -> None:
    q, captured = inputs(64, torch.float16), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        out = flash_attn_func(q, q, q)
    q.normal_()
    captured.replay()
    expect_attention(out, q)


def traced() -> None:
    q = inputs(32, torch.float16)
    expect_attention(torch.compile(lambda q: flash_attn_func(q, q, q), fullgraph=True)(q), q)


def against_float64(head_dim: int, dtype: str, *features: str) -> None:
    sys.path.append(str(FRONT_END))
    checks = run_path(str(FRONT_END / "v2/checks.py"))
    case = checks["Case"](head_dim, dtype, backward=True)
    for feature in features:
        case = case.using(feature)
    checks["run"](case, torch.device("cuda"))


fp16 = partial(against_float64, 128, "fp16")
dim_64 = partial(against_float64, 64, "bf16")
dim_80 = partial(against_float64, 80, "bf16")
window = partial(against_float64, 128, "bf16", "local")
dropout = partial(against_float64, 128, "bf16", "dropout")
softcap = partial(against_float64, 128, "bf16", "softcap")

if __name__ == "__main__":
    for step in sys.argv[1:]:
        globals()[step]()
