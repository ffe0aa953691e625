"""Laying a model's weights out for the CPU at hand. This module needs the `local` extra.

Weights stay at two bytes each, since a pass spends its time reading them. A CPU with no bfloat16
instructions computes in float32, which reads a prompt over ten times faster there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class _Bfloat16Linear(torch.nn.Module):
    """Weights laid out for oneDNN once, and not at every pass."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)
        self.bias = linear.bias

    def forward(self, x: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class _Float32Linear(torch.nn.Module):
    """Weights held in float16, which FBGEMM widens as it multiplies."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.detach().float()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), bias)

    def forward(self, x: torch.Tensor) -> Any:
        return torch.ops.quantized.linear_dynamic_fp16(x, self.packed)


def fit_to_cpu(model: torch.nn.Module) -> None:
    """Change a bfloat16 model in place. Where torch has neither layout, it is left as it is."""
    has = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    is_emulated = has.get("avx512_bf16") is False and not has.get("amx_bf16")
    if not is_emulated and _works(_Bfloat16Linear, torch.bfloat16):
        _replace_linears(model, _Bfloat16Linear)
    elif _works(_Float32Linear, torch.float32):
        _replace_linears(model, _Float32Linear)
        model.float()


def _works(layout: Callable[[torch.nn.Linear], torch.nn.Module], inputs: torch.dtype) -> bool:
    try:
        layout(torch.nn.Linear(8, 8, dtype=torch.bfloat16))(torch.ones(1, 8, dtype=inputs))
    except (AttributeError, RuntimeError):
        return False
    return True


def _replace_linears(
    model: torch.nn.Module, layout: Callable[[torch.nn.Linear], torch.nn.Module]
) -> None:
    for parent in [module for module in model.modules() if any(module.children())]:
        for name, child in list(parent.named_children()):
            if type(child) is torch.nn.Linear:
                setattr(parent, name, layout(child))
