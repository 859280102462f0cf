"""Compare torch-sparse's product with a dense one."""

from typing import Any

import torch
import torch_sparse


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    left, right = torch.randn(2, 64, 64, device=device, dtype=torch.float64)
    left = left * (left > 1)
    torch.testing.assert_close(torch_sparse.SparseTensor.from_dense(left) @ right, left @ right)
    return 1
