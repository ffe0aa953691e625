"""Keeping credentials out of the text that is journaled, logged or exported."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

HIDDEN = "[key]"

_PROVIDER_VARIABLES = (
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "OLLAMA_API_KEY",
)
_SECRET_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD")
_SHORTEST = 12  # a shorter value is often a placeholder, and would match ordinary words
_KEY_SHAPED = re.compile(
    r"\b(?:sk-[\w-]{20,}|[rs]k_(?:live|test)_\w{16,}|qd_[\w-]{43}|hf_[A-Za-z0-9]{30,}"
    r"|gh[opsur]_\w{30,}|github_pat_\w{30,}|xox[abprs]-[\w-]{20,}|AKIA[A-Z0-9]{16}|AIza[\w-]{35}"
    r"|eyJ[\w-]{8,2000}+\.[\w-]{8,}\.[\w-]*)"
    r"|(?<=\b[Bb]earer )[\w.~+/=-]{16,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
    re.ASCII,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,200}@")


def without_keys(text: str, known: Iterable[str] = ()) -> str:
    """`text` without the `known` secrets, the environment's, or anything shaped like a key."""
    return without(text, [*environment_secrets(), *(each for each in known if len(each) >= 6)])


def without(text: str, secrets: Iterable[str]) -> str:
    """`text` without these secrets, or anything shaped like a key."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    text = _KEY_SHAPED.sub(HIDDEN, text)
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}@", text) if "://" in text else text


def environment_secrets() -> list[str]:
    return _values(name for name in os.environ if name.upper().endswith(_SECRET_ENDINGS))


def provider_keys() -> list[str]:
    """The model providers' keys in the environment. No tool has a reason to return one."""
    return [key for key in _values(_PROVIDER_VARIABLES) if len(key) >= 20]


def _values(variables: Iterable[str]) -> list[str]:
    values = (os.environ.get(name, "").strip() for name in variables)
    return [value for value in values if len(value) >= _SHORTEST]
