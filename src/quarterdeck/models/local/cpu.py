"""Fitting a model's weights and attention to the CPU at hand. This module needs the `local` extra.

Weights take two bytes each, or one, since a pass spends its time reading them. A CPU with no
bfloat16 instructions computes in float32, which reads a prompt over ten times faster there.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

_BLOCK = 64  # inputs that are mixed together before they are rounded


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


class _Int8Linear(torch.nn.Module):
    """torch's dynamic 8-bit layer, on inputs that are evened out first.

    That layer rounds all its inputs on one scale, and a few of a language model's are hundreds of
    times the rest. So each token gets a scale of its own, and inputs and weights are turned by the
    same rotation, which spreads a large value over its block and leaves their product the same.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.rotation = _hadamard(math.gcd(linear.in_features, _BLOCK))
        self.bias = linear.bias
        weight = self._rotated(linear.weight.detach().float())
        scales = _largest(weight).flatten().double() / 127
        zeros = torch.zeros(len(scales), dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # torch means to move these to torchao
            self.product = torch.ao.nn.quantized.dynamic.Linear(1, 1)  # type: ignore[no-untyped-call]
            rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
            self.product.set_weight_bias(rounded, None)

    def forward(self, x: torch.Tensor) -> Any:
        x = self._rotated(x)
        scales = _largest(x)
        y = self.product(x.div_(scales)).mul_(scales)
        return y if self.bias is None else y + self.bias

    def _rotated(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows.reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape)


def _hadamard(size: int) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return matrix / math.sqrt(size)


def _largest(rows: torch.Tensor) -> torch.Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min_(1e-12)


def fit_to_cpu(model: torch.nn.Module, bits: int) -> None:
    """Change a bfloat16 model in place, to the first layout that this build of torch has."""
    has = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    is_emulated = has.get("avx512_bf16") is False and not has.get("amx_bf16")
    if bits == 8 and _works(_Int8Linear, torch.float32):
        _compute_in_float32(model, _Int8Linear)
    elif not is_emulated and _works(_Bfloat16Linear, torch.bfloat16):
        _replace_linears(model, _Bfloat16Linear)
    elif _works(_Float32Linear, torch.float32):
        _compute_in_float32(model, _Float32Linear)


def _works(layout: Callable[[torch.nn.Linear], torch.nn.Module], inputs: torch.dtype) -> bool:
    try:
        layout(torch.nn.Linear(8, 8, dtype=torch.bfloat16))(torch.ones(1, 8, dtype=inputs))
    except (AttributeError, RuntimeError):
        return False
    return True


def _compute_in_float32(
    model: torch.nn.Module, layout: Callable[[torch.nn.Linear], torch.nn.Module]
) -> None:
    # The other weights go first, or they would keep every file of weights mapped until the end.
    for module in model.modules():
        if type(module) is not torch.nn.Linear and not any(module.children()):
            module.float()
    _replace_linears(model, layout)
    model.float()


def _replace_linears(
    model: torch.nn.Module, layout: Callable[[torch.nn.Linear], torch.nn.Module]
) -> None:
    for parent in [module for module in model.modules() if any(module.children())]:
        for name, child in list(parent.named_children()):
            if type(child) is torch.nn.Linear:
                setattr(parent, name, layout(child))


_NAME = "quarterdeck_grouped"
_STOCK = "sdpa"
_stock = ALL_ATTENTION_FUNCTIONS[_STOCK]


def share_keys(model: Any) -> None:
    """Change a model in place, to read its cached keys once for all the heads that share them.

    Given a mask, the stock function first copies them for each head, which after a long prompt
    takes a third of a short pass.
    """
    if model.config._attn_implementation == _STOCK:
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, ALL_MASK_ATTENTION_FUNCTIONS[_STOCK])
        model.set_attn_implementation(_NAME)


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> Any:
    batch, heads, count, width = query.shape
    group = heads // key.shape[1]
    if attention_mask is None or group == 1:
        return _stock(module, query, key, value, attention_mask, **options)
    output = torch.nn.functional.scaled_dot_product_attention(
        query.reshape(batch, -1, group * count, width),
        key,
        value,
        attention_mask.repeat(1, 1, group, 1),
        scale=options.get("scaling"),
    )
    return output.reshape(batch, heads, count, -1).transpose(1, 2).contiguous(), None
