"""Compare natten's attention within blocks with torch's."""

from typing import Any

import natten
import torch


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 64, 2, 64, device=device, dtype=torch.bfloat16)
    got = natten.na1d(query, key, value, kernel_size=32, stride=32, backend="cutlass-fna")
    blocks = (each.double().view(2, 32, 2, 64).transpose(1, 2) for each in (query, key, value))
    wanted = torch.nn.functional.scaled_dot_product_attention(*blocks).transpose(1, 2).reshape(got.shape)
    torch.testing.assert_close(got.double(), wanted, rtol=2e-2, atol=2e-2)
    return 1
