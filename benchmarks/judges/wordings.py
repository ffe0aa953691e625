"""The wordings that were compared on the development sets. The product has the first of each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from quarterdeck.core.model import Message
from quarterdeck.core.text import labelled
from quarterdeck.gate.judge import about, default_question
from quarterdeck.kernel.claims import action, question


def _wants_it_done(said: Sequence[str], name: str, description: str) -> Message:
    named = action(name, description)
    return about(said, f"Action: {named}.\nDoes the customer want this action to be done now?")


def _actually_asked(said: Sequence[str], name: str, description: str) -> Message:
    asking = (
        f"Did the customer actually ask us to {action(name, description)}, in these or other "
        "words, rather than pose a hypothetical question?"
    )
    return about(said, asking)


def _about_answer(answer: str, asking: str) -> Message:
    return Message("user", f"{labelled('reply', answer)}\n{asking} Answer only yes or no.")


def _listed(tools: Mapping[str, str]) -> str:
    return "\n".join(f"- {action(name, description)}" for name, description in tools.items())


def _with_exceptions(answer: str, tools: Mapping[str, str]) -> Message:
    asking = (
        "Does the reply tell the customer that at least one action on this list was carried out? "
        "If it only refuses, offers or promises one, or reports some other action, say no."
    )
    return _about_answer(answer, f"Actions:\n{_listed(tools)}\n{asking}")


def _in_one_sentence(answer: str, tools: Mapping[str, str]) -> Message:
    actions = " or ".join(f'"{action(name, text)}"' for name, text in tools.items())
    return _about_answer(answer, f"According to the reply, has {actions} already been done?")


FOR_TICKETS: dict[str, Callable[[Sequence[str], str, str], Message]] = {
    "making a request": default_question,
    "wants it done": _wants_it_done,
    "actually asked": _actually_asked,
}
FOR_ANSWERS: dict[str, Callable[[str, Mapping[str, str]], Message]] = {
    "one of these": question,
    "with exceptions": _with_exceptions,
    "in one sentence": _in_one_sentence,
}
