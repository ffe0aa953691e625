"""What led a model to a write: the prompts that its message has used so far, under a digest."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, NamedTuple

from quarterdeck.journal.payloads import ToolRequest
from quarterdeck.values.codec import dumps

if TYPE_CHECKING:
    from quarterdeck.kernel.model_calls import Prompt


class Used(NamedTuple):
    """An agent's latest prompt, and the model that answered it."""

    prompt: Prompt
    model: str


def note(request: ToolRequest, used: Mapping[str, Used], agent: str, known: Container[str]) -> None:
    """Add them to a write's request. Their texts are stored once a run, and erased with it."""
    if not used:  # code alone has decided on it
        return
    texts = {name: _text(used[name].prompt) for name in sorted(used)}
    digest = hashlib.blake2s(dumps(texts).encode(errors="surrogatepass")).hexdigest()[:12]
    request["model"] = (used.get(agent) or [*used.values()][-1]).model
    request["prompts"] = digest
    if digest not in known:
        request["texts"] = texts


def _text(prompt: Prompt) -> str:
    lines = [prompt.instructions]
    lines += [f"Tool {tool.name}: {tool.description}" for tool in prompt.tools]
    for example in prompt.examples:
        calls = [f"{made.name}({made.arguments})" for made in example.calls]
        lines.append(" ".join(filter(None, [f"Example, {example.role}:", example.text, *calls])))
    return "\n".join(lines)
