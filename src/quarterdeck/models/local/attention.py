"""Attention that reads the cached keys once for all the heads that share them.

Given a mask, the stock function first copies them for each head, which after a long prompt takes
a third of a short pass. This module needs the `local` extra.
"""

from __future__ import annotations

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

_NAME, _STOCK = "quarterdeck_grouped", "sdpa"
_stock = ALL_ATTENTION_FUNCTIONS[_STOCK]


def share_keys(model: Any) -> None:
    """Change a model in place, if it uses the stock function."""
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
