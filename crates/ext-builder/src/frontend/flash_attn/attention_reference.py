"""Attention in float64, and how near to it a build must come."""

from __future__ import annotations

from typing import Any, Callable

import torch

# Both in units of the dtype's epsilon. Rounding alone gives about 0.4 and 1; a wrong kernel gives hundreds.
TOLERANCE_OVERALL, TOLERANCE_WORST = 2.0, 6.0
# In fp8 only the weights are rounded, which gives about 0.2 of its epsilon. Two whole ones would be a quarter.
FP8_SHARE = 0.25


def attention(case: Any, q: Any, k: Any, v: Any, slopes: Any = None, kept: Any = None) -> Any:
    """`case` has `causal`, `window` and `softcap`. `kept` scales the weights, as dropout does."""
    k, v = (tensor.repeat_interleave(q.shape[2] // k.shape[2], dim=2) for tensor in (k, v))
    queries, keys = q.shape[1], k.shape[1]
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[3] ** -0.5
    if case.softcap:
        scores = case.softcap * torch.tanh(scores / case.softcap)
    # The last query lines up with the last key.
    rows = torch.arange(queries, device=q.device)[:, None] + keys - queries
    ahead = torch.arange(keys, device=q.device) - rows
    if slopes is not None:
        scores = scores - slopes.double()[:, None, None] * ahead.abs()
    left, right = case.window[0], 0 if case.causal else case.window[1]
    hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    weights = scores.masked_fill(hidden, -torch.inf).softmax(dim=-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights if kept is None else weights * kept, v)


def compare(case: Any, what: str, got: Any, wanted: Any, dtype: Any) -> None:
    epsilon = torch.finfo(dtype).eps * (FP8_SHARE if torch.finfo(dtype).bits == 8 else 1)
    error = got.double() - wanted
    overall = (error.norm() / wanted.norm()).item() / epsilon
    worst = (error.abs().max() / wanted.abs().max()).item() / epsilon
    # Written so that NaN fails.
    if not (overall <= TOLERANCE_OVERALL and worst <= TOLERANCE_WORST):
        raise AssertionError(f"{what} is off by {overall:.1f} epsilons overall and {worst:.1f} at worst, in {case}")


def compare_all(case: Any, out: Any, inputs: list[Any], reference: Callable[..., Any]) -> None:
    """Compare `out`, and its gradients if `inputs` have any, with what `reference` makes of those in float64."""
    exact = [tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in inputs]
    wanted = reference(*exact)
    compare(case, "the output", out, wanted, inputs[0].dtype)
    if inputs[0].requires_grad:
        upstream = torch.randn_like(out)
        got_gradients = torch.autograd.grad(out, inputs, upstream)
        wanted_gradients = torch.autograd.grad(wanted, exact, upstream.double())
        for index, name in enumerate("qkv"):
            compare(case, f"the gradient of {name}", got_gradients[index], wanted_gradients[index], inputs[0].dtype)


def run_all(build: Any, run: Callable[[Any], None], served: list[Any], refused: list[tuple[Any, str]]) -> int:
    """Each of `refused` must raise and name its flag. Return the number of cases."""
    if not served:
        return 0
    # Such a wheel has some of what the flags leave out.
    if build.get("is_wider") or build.get("kernels"):
        refused = []
    torch.manual_seed(0)
    for case in served:
        run(case)
    for case, flag in refused:
        try:
            run(case)
        except RuntimeError as error:
            if flag not in str(error):
                raise
        else:
            raise AssertionError(f"a kernel that was left out by {flag} ran, in {case}")
    return len(served) + len(refused)
