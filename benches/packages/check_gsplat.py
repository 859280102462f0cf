"""Compare gsplat's covariances with its own reference in torch."""

from typing import Any

import torch
from gsplat.cuda import _torch_impl, _wrapper


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    inputs = torch.randn(100, 4, device=device), torch.rand(100, 3, device=device) + 0.5
    got, wanted = _wrapper.quat_scale_to_covar_preci(*inputs), _torch_impl._quat_scale_to_covar_preci(*inputs)
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-3)
    return 1
