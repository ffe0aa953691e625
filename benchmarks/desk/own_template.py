"""SmolLM3's own tool-call format under the same grammar, to measure against the package's.

It has the functions of `quarterdeck.models.local.prompt`, whose place `install` gives it.
It is for measuring only: it does not keep a text from starting a turn.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Any
from unittest import mock

from quarterdeck.core.model import Message, Request, ToolCall
from quarterdeck.core.text import labelled
from quarterdeck.models.local import prompt

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"


def install() -> None:
    mock.patch("quarterdeck.models.local.model.local_prompt", sys.modules[__name__]).start()
    mock.patch("quarterdeck.models.local.engine.Engine._prompt", _tokens).start()


def _tokens(engine: Any, turns: Sequence[prompt.Turn]) -> Any:
    return engine._tokenizer.apply_chat_template(
        list(turns),
        tools=json.loads(turns[0].get("tools", "null")),
        add_generation_prompt=True,
        enable_thinking=False,
        return_dict=False,
    )


def chat(request: Request) -> list[prompt.Turn]:
    if not request.tools:
        return prompt.chat(request)
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    turns = [{"role": "system", "content": request.instructions, "tools": json.dumps(tools)}]
    for message in (*request.examples, *request.messages):
        turns.append({"role": message.role, "content": _content(message)})
    return turns


def grammar(request: Request) -> str:
    if not request.tools:
        return prompt.grammar(request)
    choices = [
        (
            json.dumps(f'\n{{"name": "{tool.name}", "arguments": '),
            prompt._json_rule(tool.parameters),
        )
        for tool in request.tools
    ]
    names = [f"call_{n}" for n in range(len(choices))]
    lines = [f"start: {_OPEN} ({' | '.join(names)})" + ("" if request.must_call else " | answer")]
    for n, (opening, arguments) in enumerate(choices):
        lines += [f'call_{n}: {opening} body_{n} "}}\\n" {_CLOSE}', f"body_{n}: {arguments}"]
    return "\n".join([*lines, r"answer: /[^\s<](.|\n)*/"])


def answer_in(text: str, request: Request) -> str:
    return "" if calls_in(text, request) else text


def calls_in(text: str, request: Request) -> tuple[ToolCall, ...]:
    if not request.tools or '{"name": "' not in text[:30]:
        return ()
    name, _, arguments = text.partition('{"name": "')[2].partition('", "arguments": ')
    return (ToolCall(name, arguments.rpartition("}")[0]),)


def _content(message: Message) -> str:
    if message.role == "tool":
        return labelled(message.name, message.text)
    calls = [{"name": c.name, "arguments": json.loads(c.arguments)} for c in message.calls]
    return "\n".join(f"{_OPEN}\n{json.dumps(call)}\n{_CLOSE}" for call in calls) or message.text
