"""Compare torchsort's ranks, where they are hardly softened, with those of torch's sort."""

from typing import Any

import torch
import torchsort


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    ranks = torch.rand(16, 100, device=device, dtype=torch.float64).argsort().double() + 1
    torch.testing.assert_close(torchsort.soft_rank(ranks / 7, regularization_strength=0.01), ranks)
    # Softened without limit, each is the mean.
    flat = torchsort.soft_rank(ranks, regularization_strength=1e9)
    torch.testing.assert_close(flat, torch.full_like(ranks, 50.5), rtol=0, atol=1e-5)
    return 2
