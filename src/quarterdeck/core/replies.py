"""Finding the answer in what a model wrote, whole or streamed, without its reasoning and markup.

A server that lacks the parser for its model leaves such markup in the text, and sometimes only half
of it: a chat template that opens the reasoning itself leaves just the closing tag.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from quarterdeck.core.lazy import on_first_use
from quarterdeck.values.codec import Json, loads

_FENCE = re.compile(r"^[ \t]*```[A-Za-z]*[ \t]*\r?\n?", re.MULTILINE)

CALL_IN_TEXT = (
    "a tool call was written in its text, where it cannot run; "
    "make a real tool call, or answer in plain words"
)

_THOUGHT = r"(?:\w{1,12}:)?(?:think|thinking|thought|reasoning)"
_CALL = r"(?:\w{1,12}:)?(?:tool_?calls?|tool_use|function_?calls?)"
_OPENING = (
    rf"<{_THOUGHT}>|(?-i:\[THINK\])|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|>analysis|<\|channel>thought"
)
_CLOSING = (
    rf"</{_THOUGHT}>|(?-i:\[/THINK\])|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|<\|channel\|>final(?:[^>]{0,20}>\w{1,10})??<\|message\|>|assistantfinal|<channel\|>"
)
# \uff5c is the wide bar in DeepSeek's tokens.
_CALLING = (
    rf"</?{_CALL}\b|<function=|<invoke name=|<start_function_call>|(?-i:\[TOOL_(?:CALLS|REQUEST)\])"
    r"|<[|\uff5c](?:tool|python_tag|DSML|START_ACTION|call\|)|<\|channel\|>commentary"
    r"|```tool_(?:code|call)"
)
_TOKEN = r"<\|start\|>assistant|<[|\uff5c][\w▁]{1,30}[|\uff5c]>"
_MARK = (
    f"(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})|(?P<calling>{_CALLING})|(?P<token>{_TOKEN})"
)
_JSON_STRING = r'(?:\A|[{\[,:]\s*+)"(?:[^"\\\n]|\\.)*+"(?=\s*+(?:[,:}\]]|\Z))'

_MARKS = on_first_use(_MARK, re.IGNORECASE)
_MARKS_OUTSIDE_JSON = on_first_use(f"{_JSON_STRING}|{_MARK}", re.IGNORECASE)
_SIGNS = ("<", "◁", "[T", "[/T", "```tool", "assistantfinal")  # worth a search for marks
_OPENS_NEXT = on_first_use(rf"\ufeff?\s*+(?:{_OPENING})", re.IGNORECASE)
_CLOSES = on_first_use(_CLOSING, re.IGNORECASE)
_WORD_BEFORE = re.compile(r"(?<=\w )")
_SENTENCE_GOES_ON = re.compile(r">?(?: [a-z]|[.,](?:\s|\Z))")
_UNFINISHED_MARK = re.compile(r"(?:<invoke [a-z]{0,4}|[<\[◁`][^\s]{0,40})\Z")
_LONGEST_MARK = 60
_CALL_START = re.compile(r'(?:```\w*)?[\s\[]*\{\s*"(?:name|function|type|id|arguments|parameters)"')
_FENCED = re.compile(r"\A```[a-z]*|```\Z")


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


class VisibleText(NamedTuple):
    """`has_call` says that a tool call was written out, and `unopened` that reasoning was only
    closed. A reply with such a call has no `text`, since its words take the call for done."""

    text: str
    has_call: bool = False
    unopened: bool = False


def answer_in(text: str) -> VisibleText:
    """What a reply says to its reader. Tags in JSON strings, or named in a sentence, are kept."""
    text = text.removeprefix("\ufeff")
    if not any(map(text.__contains__, _SIGNS)):
        return VisibleText(text.strip())
    kept: list[str] = []
    start = position = 0
    has_call = unopened = False
    while mark := _MARKS_OUTSIDE_JSON().search(text, position):
        position = mark.end()
        if mark.lastgroup is None or _is_mentioned(mark):
            continue
        kept.append(text[start : mark.start()])
        if mark.lastgroup == "opening":
            closing = _CLOSES().search(text, position)
            position = closing.end() if closing else len(text)
        elif mark.lastgroup == "closing":
            unopened = unopened or any(part.strip() for part in kept)
            kept = []
            has_call = False
        elif mark.lastgroup == "calling":
            has_call = True
        start = position
    return VisibleText(
        "" if has_call else "".join([*kept, text[start:]]).strip(), has_call, unopened
    )


def _is_mentioned(mark: re.Match[str]) -> bool:
    text = mark.string
    (start, end) = mark.span()
    if text[start - 1 : start] == "`" and "`" in text[end : end + 2]:
        return True
    return bool(_WORD_BEFORE.match(text, start) and _SENTENCE_GOES_ON.match(text, end))


def is_call(text: str, tools: Collection[str]) -> bool:
    """Whether an answer is nothing but the JSON of a call to one of these tools."""
    if not text.startswith(("{", "[", "```")):
        return False
    try:
        data = loads(_FENCED.sub("", text))
    except ValueError:
        return False
    first = data[0] if data and isinstance(data, list) else data
    call = first.get("function", first) if isinstance(first, dict) else None
    return (
        isinstance(call, dict)
        and str(call.get("name")) in tools
        and not call.keys().isdisjoint(("arguments", "parameters"))
    )


class AnswerStream:
    """Passes on the pieces of a reply that are sure to be answer, and the rest at its `end`.

    It skips leading reasoning, and waits for the end from the first other markup. Reasoning that
    was never opened looks like an answer until it closes, so a caller who expects it must wait.
    """

    def __init__(self, on_text: Callable[[str], None], tools: Collection[str] = ()) -> None:
        self._on_text = on_text
        self._tools = tools
        self._added: list[str] = []
        self._sent: list[str] = []
        self._unsent = ""
        self._reasoning = self._waiting = False

    def add(self, piece: str) -> None:
        """Take in the next piece of the reply's text."""
        self._added.append(piece)
        if self._waiting:
            return
        text = self._unsent + piece
        if not self._sent:
            if not self._reasoning and answer_in(text).unopened:
                self._waiting = True
                return
            text = self._past_reasoning(text)
            may_be_call = bool(self._tools) and text.startswith(("{", "[", "`"))
            if self._reasoning or (may_be_call and len(text) < _LONGEST_MARK):
                self._unsent = text
                return
            if may_be_call and _CALL_START.match(text):
                self._waiting = True
                return
        mark = _MARKS().search(text)
        unsure = _UNFINISHED_MARK.search(text, max(len(text) - _LONGEST_MARK, 0))
        stop = min((found.start() for found in (mark, unsure) if found), default=len(text))
        sure = text[:stop].rstrip()
        self._unsent = text[len(sure) :]
        self._waiting = len(self._unsent) > 4 * _LONGEST_MARK  # nothing gets past a whole mark
        self._send(sure)

    def end(self, text: str | None = None) -> None:
        """Pass on what is left of the answer in `text`, which by default is all that was added."""
        answer = answer_in("".join(self._added) if text is None else text).text
        sent = "".join(self._sent)
        if answer.startswith(sent) and not is_call(answer, self._tools):
            self._send(answer[len(sent) :])

    def _past_reasoning(self, text: str) -> str:
        at = 0
        while True:
            if self._reasoning:
                closing = _CLOSES().search(text, at)
                if closing is None:
                    return text[max(at, len(text) - _LONGEST_MARK) :]
                at = closing.end()
            opening = _OPENS_NEXT().match(text, at)
            self._reasoning = opening is not None
            if opening is None:
                return text[at:].removeprefix("\ufeff").lstrip()
            at = opening.end()

    def _send(self, text: str) -> None:
        if text:
            self._sent.append(text)
            self._on_text(text)
