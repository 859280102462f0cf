"""Compare mamba's selective scan with its own reference in torch."""

from typing import Any

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    batch, width, state, length = 2, 8, 16, 128
    signal, step = torch.rand(2, batch, width, length, device=device)
    into, out_of = torch.randn(2, batch, state, length, device=device)
    inputs = signal, step, -torch.rand(width, state, device=device), into, out_of
    torch.testing.assert_close(selective_scan_fn(*inputs), selective_scan_ref(*inputs), rtol=2e-3, atol=2e-3)
    return 1
