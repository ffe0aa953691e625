"""YAML in which `no`, `007` and `12:30` stay text, and each mapping knows its line."""

from __future__ import annotations

import re
from typing import Any

from quarterdeck.core.errors import needs_extra
from quarterdeck.files import BadFile

with needs_extra("compare", "Reading a YAML suite"):
    import yaml

_MOST_VALUES = 2_000_000  # aliases let a small file stand for a vast one
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class _MappingOnALine(dict[str, Any]):
    line = 1


class _NumberAsWritten(float):
    """As text, 25.50 and version 1.10 keep their last zero."""

    text: str

    def __str__(self) -> str:
        return self.text


def read_yaml(text: str, file: str) -> list[Any]:
    """The file's documents."""
    try:
        reader = _Reader(file)
        nodes = yaml.compose_all(text, Loader=yaml.SafeLoader)
        return [value for node in nodes if (value := reader.value(node)) is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        fix = "Indent with spaces, and quote text that has ': ' in it."
        if hidden := re.search(r"(?m)(?:^ *|[:-])\xa0", text):
            line = text.count("\n", 0, hidden.start()) + 1
            fix = f"Line {line} has a no-break space where YAML needs a plain one. Retype it."
        why = f"this is not valid YAML ({error.problem}). {fix}"
        raise BadFile(why, file, mark.line + 1 if mark else None) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadFile("YAML cannot hold this control character. Remove it.", file, line) from None
    except RecursionError:
        raise BadFile("is nested too deeply, or refers to itself. Flatten it.", file) from None


class _Reader:
    def __init__(self, file: str) -> None:
        self._file = file
        self._values = 0

    def value(self, node: yaml.Node) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES:
            raise BadFile("expands to too many values. Use fewer aliases.", self._file)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item) for item in node.value]
        text: str = node.value
        if getattr(node, "style", None):
            return text
        if number := _NUMBER.fullmatch(text):
            if not number[2]:
                return int(text)
            written = _NumberAsWritten(text)
            written.text = text
            return written
        return _WORDS.get(text.lower(), text)

    def _mapping(self, node: yaml.MappingNode) -> _MappingOnALine:
        own = _MappingOnALine()
        merged = _MappingOnALine()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BadFile("a key must be text. Quote text that has braces.", self._file, line)
            if key.value in own:
                why = f"the key {key.value[:60]!r} comes twice. Remove one."
                raise BadFile(why, self._file, line)
            found = self.value(value)
            if key.value != "<<":
                own[key.value] = found
                continue
            for base in reversed(found if isinstance(found, list) else [found]):
                if not isinstance(base, dict):
                    raise BadFile("only a mapping can be merged with <<.", self._file, line)
                merged.update(base)
        merged.update(own)
        merged.line = node.start_mark.line + 1
        return merged
