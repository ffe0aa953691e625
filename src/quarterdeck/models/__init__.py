"""Model providers. Each is imported on first use."""

from __future__ import annotations

from importlib import import_module

from quarterdeck.core.errors import UsageError, needs_extra
from quarterdeck.core.model import Model

# prefix: (module, class, extra)
_PROVIDERS = {
    "openai": ("openai_chat", "OpenAIChat", "openai"),
    "openai-responses": ("openai_responses", "OpenAIResponses", "openai"),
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
