"""Going on without what a server refuses.

Which server takes which parameter is published nowhere that a program can read, and it changes. So
a request asks for everything, and a refusal is matched against a table of plainer ways to ask.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from quarterdeck.core.model import Request
from quarterdeck.models.schemas import asking_for
from quarterdeck.models.wire import CALL_A_TOOL, instructions_of, output_cap
from quarterdeck.values.codec import dumps


@dataclass(frozen=True, slots=True)
class Remedy:
    """When a server's reason matches `refusal`, `mend` gives a request that it may take.

    `mend` returns an equal request if there is nothing to mend. A remedy that worked is applied
    from then on to every request with the same `scope`.
    """

    parameter: str
    refusal: str
    mend: Callable[[Request], Request]
    scope: Callable[[Request], str] = lambda request: ""


class Remedies:
    """A provider's table, and what one model has turned out to need from it."""

    def __init__(self, table: Sequence[Remedy]) -> None:
        self._table = table
        self._needed: dict[Remedy, set[str]] = {}

    def known(self, request: Request) -> list[Remedy]:
        """The remedies that this request is known to need."""
        return [each for each, scopes in self._needed.items() if each.scope(request) in scopes]

    def suggested(self, reason: str, sent: Request, tried: Sequence[Remedy]) -> list[Remedy]:
        """The further remedies that a refusal calls for."""
        return [
            each
            for each in self._table
            if each not in tried and re.search(each.refusal, reason) and each.mend(sent) != sent
        ]

    def remember(self, remedies: Sequence[Remedy], request: Request) -> None:
        for each in remedies:
            self._needed.setdefault(each, set()).add(each.scope(request))


def mended(request: Request, remedies: Sequence[Remedy]) -> Request:
    for each in remedies:
        request = each.mend(request)
    return request


def _without_seed(request: Request) -> Request:
    return replace(request, settings=replace(request.settings, seed=None))


def _with_options(request: Request, **options: object) -> Request:
    settings = request.settings
    return replace(request, settings=replace(settings, options={**options, **settings.options}))


def _without_stream_options(request: Request) -> Request:
    return _with_options(request, stream_options=None) if request.on_text else request


def _with_the_new_cap(request: Request) -> Request:
    return _with_options(request, max_tokens=None, max_completion_tokens=output_cap(request))


def _call_in_words(request: Request) -> Request:
    if not request.must_call or "tool_choice" in request.settings.options:
        return request
    return replace(request, must_call=False, instructions=instructions_of(request, CALL_A_TOOL))


def _type_in_words(request: Request) -> Request:
    if request.output is None:
        return request
    note = asking_for(request.output.parameters)
    return replace(request, output=None, instructions=instructions_of(request, note))


SEED = Remedy("seed", r"\bseed\b", _without_seed)
STREAM_OPTIONS = Remedy("stream_options", r"stream_options", _without_stream_options)
MAX_TOKENS = Remedy("max_tokens", r"[Uu]se .?max_completion_tokens", _with_the_new_cap)
TOOL_CHOICE = Remedy("tool_choice", r"tool_choice", _call_in_words)
JSON_SCHEMA = Remedy(
    "json_schema",
    r"response_format|json_schema|text\.format|output_config\.format|schema missing items"
    r"|grammar is too large|too complex|Schemas contains? too many",
    _type_in_words,
    scope=lambda request: dumps(request.output.parameters) if request.output else "",
)
