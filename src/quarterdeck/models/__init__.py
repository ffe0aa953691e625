"""Model providers, each imported on first use, and the types for writing your own.

The hosted providers take `api_key` as text or as a function, plain or async, that is called before
each request. The retries of a `client` of yours are turned off, and closing it is up to you.
Through `AsyncAnthropicBedrock`, a streamed answer arrives in one piece.

When a server refuses a parameter, the request goes again in a plainer form, which the model object
remembers. On Anthropic that is a retry, and elsewhere part of the same attempt.

- Tools on Chat Completions, if it names `/v1/responses`: calls go to the Responses API.
- `seed` or `stream_options`: it is left out.
- `max_tokens`: `max_completion_tokens` is sent.
- A forced tool call, or a return type's schema: the same is asked for in words.
- A turn with no `reasoning_content`, as on DeepSeek: an empty one is sent.

A return type that is not an object is wrapped for the server, and unwrapped for you.

- OpenAI gets a strict JSON Schema, or a loose one for open types (`dict[str, int]`, `Any`, tuples)
  and those over its size limits.
- Anthropic gets `output_config.format`. Open, recursive and very large types, and models before
  Claude 4.5, get the schema in the prompt.
- Any other server gets the schema in the prompt, and `response_format` only if the agent has no
  tools, since a forced format prevents tool calls there.

Anthropic's cache breakpoints follow the instructions, the examples and the transcript. Input tokens
always include cached ones. A failed attempt with no usage is charged an estimate only if part of an
answer had arrived. An error body under status 200 is retried, unless its code says not to. Empty or
malformed tool arguments are sent back as `{}`.

Reasoning and signatures go back only to the same API at the same address. Anthropic signs thinking
for one prompt, so it is left out after a handoff or changed instructions. Reasoning left in the
text, in `<think>` tags or the marks of gpt-oss, Gemma, Mistral, Kimi or Cohere, is removed even if
only its closing tag is there, and markup is never streamed. Such unopened reasoning looks like an
answer until it ends, so a model's first reply from any address but its maker's is streamed only
once whole. If any reply has it, so are all later ones.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from quarterdeck.core.errors import ModelError, UsageError, needs_extra
from quarterdeck.core.model import Message, Model, Price, Reply, Request, Tokens, ToolCall, ToolSpec

if TYPE_CHECKING:
    from quarterdeck.models.anthropic import Anthropic
    from quarterdeck.models.local.model import Local
    from quarterdeck.models.ollama import Ollama
    from quarterdeck.models.openai.chat import OpenAIChat
    from quarterdeck.models.openai.responses import OpenAIResponses

__all__ = [
    "Anthropic",
    "Local",
    "Message",
    "Model",
    "ModelError",
    "Ollama",
    "OpenAIChat",
    "OpenAIResponses",
    "Price",
    "Reply",
    "Request",
    "Tokens",
    "ToolCall",
    "ToolSpec",
    "open_model",
]

# prefix: (module, class, extra)
_PROVIDERS = {
    "openai": ("openai.chat", "OpenAIChat", "openai"),
    "openai-responses": ("openai.responses", "OpenAIResponses", "openai"),
    "anthropic": ("anthropic", "Anthropic", "anthropic"),
    "ollama": ("ollama", "Ollama", "openai"),
    "local": ("local.model", "Local", "local"),
}


def open_model(spec: str) -> Model:
    """The model that a string such as `openai:NAME` names."""
    prefix, _, name = spec.partition(":")
    if prefix not in _PROVIDERS or not name.strip():
        forms = ", ".join(f"{known}:NAME" for known in _PROVIDERS)
        raise UsageError(f"Unknown model {spec!r:.100}. Write one of: {forms}.")
    module, cls, extra = _PROVIDERS[prefix]
    with needs_extra(extra, f"The model '{spec}'"):
        model: Model = getattr(import_module(f"{__name__}.{module}"), cls)(name)
    return model


def __getattr__(name: str) -> Any:
    for module, cls, extra in _PROVIDERS.values():
        if cls == name:
            with needs_extra(extra, name):
                return getattr(import_module(f"{__name__}.{module}"), cls)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
