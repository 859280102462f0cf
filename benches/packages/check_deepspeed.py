"""Compare DeepSpeed's fused Adam and CPU Adam with torch's AdamW."""

from typing import Any

import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    for optimiser, place in [(FusedAdam, device), (DeepSpeedCPUAdam, "cpu")]:
        start, gradient = torch.randn(2, 1000, device=place)
        ends = []
        for kind in [optimiser, torch.optim.AdamW]:
            weights = torch.nn.Parameter(start.clone())
            weights.grad = gradient.clone()
            kind([weights], lr=0.1, weight_decay=0.01).step()
            ends.append(weights.detach())
        torch.testing.assert_close(*ends, rtol=1e-4, atol=1e-4)
    return 2
