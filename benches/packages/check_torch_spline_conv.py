"""Compare torch-spline-conv's linear basis with its formula."""

from typing import Any

import torch
import torch_spline_conv


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    places = torch.rand(100, 1, device=device, dtype=torch.float64)
    knots, is_open = torch.tensor([5], device=device), torch.ones(1, device=device, dtype=torch.uint8)
    share = (places * 4).frac()
    basis, _ = torch_spline_conv.spline_basis(places, knots, is_open, 1)
    torch.testing.assert_close(basis, torch.cat([1 - share, share], dim=1))
    return 1
