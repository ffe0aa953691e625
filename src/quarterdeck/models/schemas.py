"""Fitting a return type's JSON Schema to what providers can enforce."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from quarterdeck.core.replies import find_json
from quarterdeck.values.codec import Json, dumps

_BRANCHES = ("anyOf", "oneOf", "allOf", "prefixItems")
_CHILDREN = ("items", "additionalProperties")
_MAPS = ("properties", "$defs")
_SHAPES = ("type", "$ref", "anyOf", "oneOf", "enum", "const")
_OPEN = ("allOf", "prefixItems", "patternProperties", "not", "if")
_STRICT_KEYWORDS = frozenset({*_MAPS, *_SHAPES, "items", "description"})
# Fine-tuned models take neither these nor formats.
_BOUNDS = frozenset(
    {"minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_STRICT_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
_SILENT_KEYWORDS = frozenset({"title", "discriminator", "required", "additionalProperties"})


@dataclass(frozen=True, slots=True)
class AnswerFormat:
    """How to ask for a typed answer: a `schema` for the server, a `note` in the prompt."""

    schema: Json = None
    strict: bool = False
    wrapped: bool = False
    note: str = ""


def asking_for(schema: Json) -> str:
    """The words that tell a model of a schema that the server will not show it."""
    return (
        "When you give your final answer, write only JSON that matches this JSON Schema:\n"
        + dumps(schema)
    )


def as_object(schema: Json) -> tuple[Json, bool]:
    """The schema with an object at its root, as providers demand, and whether it was wrapped."""
    root = {key: value for key, value in schema.items() if key != "$defs"}
    defs = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    if "$ref" in root:
        root = _target(root, schema) or root
    if root.get("type") == "object":
        return {**root, **defs}, False
    wrapper = {"type": "object", "properties": {"value": root}, "required": ["value"]}
    return {**wrapper, **defs}, True


def unwrap(text: str) -> str:
    """The JSON inside the wrapper that `as_object` added. Any other text is left as it is."""
    try:
        answer = find_json(text)
    except ValueError:
        return text
    return dumps(answer["value"]) if type(answer) is dict and list(answer) == ["value"] else text


def parts(schema: Json) -> Iterator[Json]:
    """The schema and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        for part in (*_children(schema), *schema.get("$defs", {}).values()):
            yield from parts(part)


def _children(schema: Json) -> list[Json]:
    inner = [schema.get(key) for key in _CHILDREN]
    inner += [part for key in _BRANCHES for part in schema.get(key, ())]
    inner += schema.get("properties", {}).values()
    return [part for part in inner if isinstance(part, dict)]


def is_closed(schema: Json) -> bool:
    """Whether every key and type is spelled out. Enforcing an open dict would force it empty."""
    for part in parts(schema):
        if not any(key in part for key in _SHAPES) or any(key in part for key in _OPEN):
            return False
        kind = part.get("type")
        if kind == "object" and ("properties" not in part or part.get("additionalProperties")):
            return False
        if kind == "array" and not part.get("items"):
            return False
    return True


def openai_format(schema: Json, fine_tuned: bool = False) -> AnswerFormat:
    """A strict format where OpenAI's subset and size limits allow, and a plain one elsewhere."""
    root, wrapped = as_object(schema)
    if is_closed(root) and _within_limits(strict := _strict(root, root, (), not fine_tuned)):
        return AnswerFormat(strict, True, wrapped)
    return AnswerFormat(root, False, wrapped)


def with_items(schema: Json) -> Json:
    """The schema with `items` in every array, as OpenAI and Gemini demand. A tuple's has none."""
    filled = _rebuilt(schema, with_items)
    kind = filled.get("type")
    if "items" not in filled and "array" in (kind if isinstance(kind, list) else [kind]):
        members = list({dumps(each): each for each in filled.get("prefixItems", ())}.values())
        filled["items"] = {"anyOf": members} if len(members) > 1 else next(iter(members), {})
    return filled


def _within_limits(root: Json) -> bool:
    """The limits of OpenAI's guide to structured outputs, under "Supported schemas"."""
    found = list(parts(root))
    enums = [part["enum"] for part in found if "enum" in part]
    properties = [name for part in found for name in part.get("properties", ())]
    constants = [part["const"] for part in found if "const" in part]
    return (
        len(properties) <= 5000
        and sum(map(len, enums)) <= 1000
        and all(len(enum) <= 250 or _length(enum) <= 15_000 for enum in enums)
        and sum(map(_length, (properties, root.get("$defs", ()), constants, *enums))) <= 120_000
        and _depth(root) <= 10
    )


def _length(words: Iterable[Json]) -> int:
    return sum(len(str(word)) for word in words)


def _depth(root: Json) -> int:
    """How many objects deep a schema goes. A recursive type counts once."""
    depths: dict[str, int] = {}

    def depth(part: Json) -> int:
        if (name := part.get("$ref")) is None:
            return ("properties" in part) + max(map(depth, _children(part)), default=0)
        if name not in depths:
            depths[name] = 0
            depths[name] = depth(_target(part, root) or {})
        return depths[name]

    return depth(root)


def in_basic_keywords(schema: Json) -> Json:
    """The schema without `const` or `oneOf`, and without references unless it is recursive."""
    inline = not is_recursive(schema)

    def basic(part: Json) -> Json:
        part = _rebuilt((inline and _target(part, schema)) or part, basic)
        if "const" in part:
            part["enum"] = [part.pop("const")]
        if "oneOf" in part and "anyOf" not in part:
            part["anyOf"] = part.pop("oneOf")
            part.pop("discriminator", None)
        return part

    return basic({key: value for key, value in schema.items() if key != "$defs" or not inline})


def is_recursive(schema: Json) -> bool:
    uses = {
        f"#/$defs/{name}": {part["$ref"] for part in parts(target) if "$ref" in part}
        for name, target in schema.get("$defs", {}).items()
    }
    while leaves := [name for name, used in uses.items() if used.isdisjoint(uses)]:
        for name in leaves:
            del uses[name]
    return bool(uses)


def _strict(part: Json, root: Json, inside: tuple[str, ...], bounds: bool) -> Json:
    if "$ref" in part:
        # Strict mode allows nothing beside a reference, so a described one is written out.
        target = _target(part, root)
        if target is None or "description" not in part or part["$ref"] in inside:
            return {"$ref": part["$ref"]}
        return _strict(target, root, (*inside, part["$ref"]), bounds)
    kept = {}
    hints = {}
    for key, value in _rebuilt(part, lambda child: _strict(child, root, inside, bounds)).items():
        is_bound = key in _BOUNDS or (key == "format" and value in _STRICT_FORMATS)
        if key in _STRICT_KEYWORDS or (bounds and is_bound):
            kept["anyOf" if key == "oneOf" else key] = value
        elif key not in _SILENT_KEYWORDS:
            hints[key] = value
    if hints:
        kept["description"] = f"{kept.get('description', '')} {dumps(hints)}".lstrip()
    if "properties" in kept:
        kept |= {"required": list(kept["properties"]), "additionalProperties": False}
    return kept


def _target(part: Json, root: Json) -> Json:
    """What a reference points to, with the keywords that stood beside it, or None."""
    target = root.get("$defs", {}).get(part.get("$ref", "").removeprefix("#/$defs/"))
    if target is None:
        return None
    return target | {key: value for key, value in part.items() if key != "$ref"}


def _rebuilt(part: Json, change: Callable[[Json], Json]) -> Json:
    """A copy of `part` with `change` applied to each schema directly inside it."""

    def changed(child: Json) -> Json:
        return change(child) if isinstance(child, dict) else child

    copy = dict(part)
    for key, value in part.items():
        if key in _CHILDREN:
            copy[key] = changed(value)
        elif key in _BRANCHES and isinstance(value, list):
            copy[key] = [changed(child) for child in value]
        elif key in _MAPS and isinstance(value, dict):
            copy[key] = {name: changed(child) for name, child in value.items()}
    return copy
