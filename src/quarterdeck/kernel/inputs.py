"""What an application may send besides text: files with a message, and an earlier conversation."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from quarterdeck.core.attachments import File
from quarterdeck.core.errors import UsageError
from quarterdeck.journal import payloads
from quarterdeck.values.codec import encode, for_model, loads, to_text
from quarterdeck.values.declared import is_record

if TYPE_CHECKING:
    from quarterdeck.core.chat_logs import Called, Said, Step

MAX_FILES = 20
MAX_FILES_SIZE = 20 * 2**20


def split(input: Any) -> tuple[Any, tuple[File, ...]]:
    """The input that a team gets, and the files that came with it."""
    if isinstance(input, File):
        return "", (input,)
    if not isinstance(input, list | tuple) or not any(isinstance(p, File) for p in input):
        return input, ()
    files = tuple(dict.fromkeys(part for part in input if isinstance(part, File)))
    size = sum(len(each.data) for each in files)
    if len(files) > MAX_FILES or size > MAX_FILES_SIZE:
        raise UsageError(
            f"The message has {len(files)} files of {size:,} bytes in all, and the limits are "
            f"{MAX_FILES} files and {MAX_FILES_SIZE // 2**20} MiB. Send them in several messages."
        )
    rest = [part for part in input if not isinstance(part, File)]
    if len(rest) == 1 and (isinstance(rest[0], Mapping) or is_record(rest[0])):
        return rest[0], files
    for part in rest:
        if not isinstance(part, str):
            raise UsageError(
                f"Beside its files, an input holds texts or one state, not {part!r:.80}."
            )
    return "\n".join(filter(None, rest)), files


@dataclass(slots=True)
class _History:
    row: Mapping[str, Any] = field(default_factory=dict)
    line: int | None = None
    steps: list[Step] = field(default_factory=list)

    def note(self, problem: str, line: int | None = None) -> NoReturn:
        problem = problem.replace("was left out", "cannot be read")
        raise UsageError(f"In history, {problem} Mend it, or leave it out.")


def imported(history: object) -> list[payloads.Imported]:
    """Earlier messages as the journal keeps them, without system messages and open calls."""
    from quarterdeck.core.chat_logs import Called, MessageReader, Said  # few programs need it

    if not isinstance(history, list | tuple):
        raise UsageError(
            'history must be a list of messages such as {"role": "user", "content": "Hello"}, '
            f"not {history!r:.80}."
        )
    log = _History()
    reader = MessageReader(log, timed=False)
    for number, message in enumerate(history, 1):
        reader.add(message, number)
    steps: list[payloads.Imported] = []
    for step in log.steps:
        if not isinstance(step, Called):
            role = "user" if isinstance(step, Said) else "assistant"
            text = _with_beside(step.text, step) if isinstance(step, Said) else step.text
            steps += [{"role": role, "text": text}] if text else []
        elif step.outcome != "unknown":
            name = re.sub(r"[^\w-]", "_", step.tool, flags=re.ASCII)[:64]  # all that providers take
            text = _with_beside(for_model(encode(step.result, "history")), step)
            steps.append({"role": "tool", "text": text, "tool": name, "arguments": _object(step)})
    kept: list[payloads.Imported] = encode(steps, "history")
    return kept


def _with_beside(text: str, step: Said | Called) -> str:
    return "\n".join(filter(None, (text, step.beside)))


def _object(call: Called) -> str:
    """A call's arguments as the JSON object that providers insist on."""
    text = to_text(encode(call.arguments, "history"))
    try:
        return text if isinstance(loads(text), dict) else "{}"
    except ValueError:
        return "{}"
