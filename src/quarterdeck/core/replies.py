"""Finding the answer in what a model wrote."""

from __future__ import annotations

import json
import re

from quarterdeck.core.markup import answer_in
from quarterdeck.values.codec import Json, loads

_FENCE = re.compile(r"^[ \t]*```[A-Za-z]*[ \t]*\r?\n?", re.MULTILINE)


def visible(text: str) -> str:
    """The text without reasoning. One with a tool call written into it leaves no answer."""
    return answer_in(text).text


def find_json(text: str) -> Json:
    """The JSON that is the whole answer, or that stands in its one code fence. Raises ValueError.

    JSON in running prose is not taken: it may be a quotation, not the answer.
    """
    text = visible(text)
    try:
        return loads(text)
    except ValueError as error:
        fence = _FENCE.search(text)
        if fence is None:
            raise ValueError(f"the answer is not JSON ({str(error)[:100]})") from None
    # The parser finds where the value ends, so backticks inside its strings are safe.
    body = text[fence.end() :].lstrip()
    try:
        _, end = json.JSONDecoder().raw_decode(body)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the code block is not JSON ({str(error)[:100]})") from None
    rest = body[end:].strip()
    if rest and (not rest.startswith("```") or "```" in rest[3:]):
        raise ValueError("the answer holds more than one JSON value")
    return loads(body[:end])


def parse_arguments(text: str) -> dict[str, Json]:
    """A tool call's arguments. Nothing at all counts as no arguments. Raises ValueError."""
    if not text or text.isspace():
        return {}
    try:
        arguments = loads(text)
    except ValueError as error:
        raise ValueError(f"the arguments are not JSON ({str(error)[:100]})") from None
    if type(arguments) is not dict:
        raise ValueError("the arguments must be a JSON object")
    return arguments
