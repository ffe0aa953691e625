"""Model providers, each imported on first use, and the types for writing your own."""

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
    "local": ("local", "Local", "local"),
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
