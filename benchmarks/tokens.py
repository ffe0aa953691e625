"""Counting the prompt tokens of one ticket's requests, the same way for every side."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from benchmarks.server import text_of

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def prompt_text(body: Any) -> str:
    """Tool definitions, then each message's role, text and calls. Call ids are left out."""
    lines = [_compact(tool["function"], "strict") for tool in body.get("tools", ())]
    for message in body["messages"]:
        lines.append(f"<|im_start|>{message['role']}\n{text_of(message)}")
        for made in message.get("tool_calls") or ():
            function = made["function"]
            lines.append(f"{function['name']}({_compact(json.loads(function['arguments']))})")
    return "\n".join(lines)


def count(requests: Sequence[Any]) -> dict[str, float]:
    """Calls, their prompt tokens, and the share that repeats the start of an earlier request."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    prompts = [tokenizer.encode(prompt_text(body)).ids for body in requests]
    total = sum(map(len, prompts))
    repeated = sum(
        max(_shared(prompt, earlier) for earlier in prompts[:number])
        for number, prompt in enumerate(prompts)
        if number
    )
    return {"calls": len(prompts), "tokens": total, "cacheable": repeated / total}


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _compact(data: dict[str, Any], *without: str) -> str:
    kept = {key: value for key, value in data.items() if key not in without}
    return json.dumps(kept, separators=(",", ":"))
