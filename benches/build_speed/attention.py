"""Print the milliseconds that the flash_attn on the path takes for a few calls, as JSON. Needs a GPU."""

import json
import statistics
from functools import partial
from typing import Callable

import torch
from flash_attn import flash_attn_func, flash_attn_with_kvcache


def milliseconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(20):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 20)
    return statistics.median(times)


def main() -> None:
    torch.manual_seed(0)
    q, k, v = (torch.randn(4, 4096, 32, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3))
    times = {}
    for name, causal in [("", False), (", causal", True)]:
        out = flash_attn_func(q, k, v, causal=causal)
        times[f"forward{name}"] = milliseconds(partial(flash_attn_func, q, k, v, causal=causal))
        times[f"backward{name}"] = milliseconds(partial(torch.autograd.grad, out, (q, k, v), out, retain_graph=True))
    times["decoding"] = milliseconds(partial(flash_attn_with_kvcache, q[:, :1].detach(), k.detach(), v.detach()))
    print(json.dumps(times))


main()
