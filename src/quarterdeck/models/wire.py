"""Small conversions that every hosted provider needs on the way out and back."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Mapping

from pydantic_core import to_json, to_jsonable_python

from quarterdeck.core.attachments import File
from quarterdeck.core.model import Request, Tokens, ToolCall
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.text import utf8_safe
from quarterdeck.values.codec import Json, dumps

CALL_A_TOOL = "Reply by calling one of your tools, not with text alone."

_CACHED = (
    "cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
)
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def instructions_of(request: Request, *notes: str) -> str:
    return "\n\n".join(part for part in (request.instructions, *notes) if part.strip())


def output_cap(request: Request) -> int:
    cap = request.max_output_tokens
    return min(cap, request.settings.max_output_tokens or cap)


def in_base64(file: File) -> str:
    return base64.b64encode(file.data).decode()


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{in_base64(file)}"


def named_pdf(file: File) -> dict[str, Json]:
    """OpenAI wants a name with a PDF's data."""
    return {"filename": f"{file.digest[:8]}.pdf", "file_data": data_url(file)}


def serialised(body: Json) -> bytes:
    """A request body, with U+FFFD for each lone surrogate. Raises ValueError."""
    try:
        return to_json(body)
    except ValueError:
        return utf8_safe(json.dumps(body, ensure_ascii=False, default=to_jsonable_python)).encode()


def add_options(body: dict[str, Json], options: Mapping[str, Json]) -> None:
    """Lay users' options over a body. An object is merged with ours, and None removes a field."""
    for key, value in options.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, Mapping):
            ours = body.get(key)
            body[key] = {**ours, **value} if isinstance(ours, dict) else dict(value)
        else:
            body[key] = value


def checksum(text: str, start: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), start)


def api_name(name: str) -> str:
    """A tool's name within the APIs' alphabet and 64 characters. Distinct names stay distinct."""
    if 0 < len(name) <= 64 and not _NOT_IN_NAMES.search(name):
        return name
    return f"{_NOT_IN_NAMES.sub('_', name)[:55]}_{checksum(name):08x}"


def read_call(request: Request, name: Json, arguments: Json, opaque: Json = None) -> ToolCall:
    """A call under the tool's own name. Some servers send arguments as an object, or as null."""
    own = next((tool.name for tool in request.tools if api_name(tool.name) == name), name)
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else dumps(arguments)
    return ToolCall(str(own or ""), arguments, opaque=opaque)


def arguments_of(call: ToolCall) -> dict[str, Json]:
    """A past call's arguments. Servers refuse malformed ones, so those go back as none at all."""
    try:
        return parse_arguments(call.arguments)
    except ValueError:
        return {}


def arguments_text(call: ToolCall) -> str:
    """`arguments_of` as JSON, spelled as the model spelled it so that a cached prefix matches."""
    arguments = arguments_of(call)
    if arguments and "\\ud" not in call.arguments and "\\uD" not in call.arguments:
        return call.arguments
    # Unescaped, a lone surrogate is replaced with the rest when the body is serialised.
    return json.dumps(arguments, ensure_ascii=False)


def read_tokens(usage: Json) -> Tokens | None:
    """Usage in any of the dialects that servers speak, with cached tokens counted in the input."""
    if not isinstance(usage, dict):
        return None
    read = _count(usage, "prompt_tokens", "input_tokens")
    output = _count(usage, "completion_tokens", "output_tokens")
    total = _count(usage, "total_tokens")
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    counts = usage | details if isinstance(details, dict) else usage
    cached = _count(counts, *_CACHED)
    written = _count(counts, "cache_write_tokens", "cache_creation_input_tokens")

    anthropic_form = "prompt_tokens" not in usage and details is None
    if anthropic_form or max(cached, written) > read or total == read + cached + written + output:
        read += cached + written
    # OpenRouter reports the tokens that Gemini caches as both written and read.
    written = min(written, read - cached)
    if not read:  # no prompt is empty: a server that does not count sends zeros
        return None
    # Some servers count reasoning in the total alone.
    return Tokens(read, max(output, total - read), cached, written)


def _count(usage: Mapping[str, Json], *names: str) -> int:
    for name in names:
        value = usage.get(name)
        if isinstance(value, int | float) and 0 < value < 2**53:
            return int(value)
    return 0
