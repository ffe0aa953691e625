"""A server's definitions and results as Quarterdeck keeps them, and the way back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mcp import types

from quarterdeck.core.errors import UsageError
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import MAX_SIZE, Json, dumps, loads, shown
from quarterdeck.values.kept import Sourced

if TYPE_CHECKING:
    from quarterdeck.guard.outcome import Outcome

_OF_THE_PROTOCOL = "io.modelcontextprotocol/"  # such keys of `_meta` speak of one connection


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class MCPTool(Tool):
    """A tool of an `MCPToolset`."""

    definition: types.Tool | None = field(default=None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise UsageError(
            f"'{self.name}' is an MCP server's tool, and no function. In a node, use `await "
            "run.call(tool, ...)`. In a policy, a reconcile= or a tool of your own, use `await "
            "toolset.call(name, ...)`."
        )


def definition_of(tool: Tool) -> types.Tool:
    """A tool as an MCP server lists it.

    A toolset's tool has its server's whole definition, under its own name and without the arguments
    of `supply=`. The annotations are the server's, whether or not the tool counts as a write here.
    """
    if isinstance(tool, MCPTool) and tool.definition is not None:
        return tool.definition
    spec = tool.spec
    return types.Tool(name=spec.name, description=spec.description, input_schema=spec.parameters)


def call_tool_result(outcome: Outcome) -> types.CallToolResult:
    """A guarded call's outcome as an MCP result: for a toolset's tool, what its server answered.

    The outcome's `note` follows as one more text. Any other tool's result is text, and structured
    content too if it is an object. An outcome that has no result is an error result with its text.
    """
    if not outcome.ok:
        return types.CallToolResult(content=[types.TextContent(text=outcome.text)], is_error=True)
    value = shown(outcome.result)
    if outcome.source is None:
        text = value if isinstance(value, str) else dumps(value)
        result = types.CallToolResult(content=[types.TextContent(text=text)])
        is_structured = isinstance(value, dict)
    else:
        result = types.CallToolResult.model_validate(outcome.source["answer"])
        is_structured = outcome.source["is_structured"]
    if is_structured:
        result.structured_content = value
    if outcome.note:
        result.content.append(types.TextContent(text=outcome.note))
    return result


def journaled(result: types.CallToolResult) -> Sourced | str:
    """The structured content, or else the text, with all that `call_tool_result` needs."""
    structured = result.structured_content
    is_structured = structured is not None
    texts = [_text_of(block) for block in result.content]
    blocks = [b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in result.content]
    answer: Json = {"content": blocks}
    meta = {k: v for k, v in (result.meta or {}).items() if not k.startswith(_OF_THE_PROTOCOL)}
    if meta:
        answer["_meta"] = meta
    text = "\n".join(texts)
    as_one_text = {"content": [{"type": "text", "text": text}]}
    if answer == as_one_text and not is_structured:
        return text
    remark = "\n".join(_not_repeated(texts, structured))[:MAX_SIZE] if is_structured else ""
    if len(dumps(answer)) > MAX_SIZE:  # a large picture must not cost a write its receipt
        answer = {"content": [{"type": "text", "text": text[:MAX_SIZE]}]}
    return Sourced(
        value=structured if is_structured else text,
        remark=remark,
        source={"answer": answer, "is_structured": is_structured},
    )


def why(result: types.CallToolResult) -> str:
    """What an error result says."""
    texts = [_text_of(block) for block in result.content]
    if result.structured_content:
        texts = [*_not_repeated(texts, result.structured_content), dumps(result.structured_content)]
    return "\n".join(texts) or "no reason given"


def _not_repeated(texts: list[str], structured: Json) -> list[str]:
    """Servers also send the structured content as text, for clients that cannot read it.

    The Python SDK puts what is no object under "result", and gives each item of a list a text.
    """
    inner = structured.get("result", structured) if isinstance(structured, dict) else structured
    if isinstance(inner, list) and len(inner) == len(texts) and all(map(_spells, texts, inner)):
        return []
    return [text for text in texts if not (_spells(text, inner) or _spells(text, structured))]


def _spells(text: str, value: Json) -> bool:
    try:
        return bool(text == value or loads(text) == value)
    except ValueError:
        return False


def _text_of(block: types.ContentBlock) -> str:
    """Models here read text, so an image or a file is named and left out."""
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link to {block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{block.mime_type} left out]"
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[{block.resource.uri} left out]"
