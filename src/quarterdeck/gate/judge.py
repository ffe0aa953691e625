"""Did the user ask? A model judges that from the user's words and the tool's phrase alone.

`question` takes nothing else, so nothing that a run reads or a model writes can reach the judge.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from quarterdeck.core.errors import describe
from quarterdeck.core.model import Message, Model
from quarterdeck.core.text import labelled
from quarterdeck.gate.call import Call
from quarterdeck.journal import evidence, kinds, payloads, positions
from quarterdeck.journal.slots import ReplySlot
from quarterdeck.kernel import model_calls, roster
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.threads import timed
from quarterdeck.kernel.writer import Author

AGENT = "asked_for"
INSTRUCTIONS = (
    "You read what a customer wrote, and answer one question about it with one word: yes or no. "
    "If they took the request back, the answer is no."
)

_SECONDS = 120.0
_ANSWER = re.compile(r"\W*(yes|no)\b", re.IGNORECASE)


def question(said: Sequence[str], phrase: str) -> Message:
    words = "\n".join(labelled("customer", text) for text in said)
    asking = f"Did the customer actually ask {phrase}, rather than pose a hypothetical question?"
    return Message("user", f"{words}\n{asking} Answer only yes or no.")


def is_yes(reply: str) -> bool:
    if (answer := _ANSWER.match(reply)) is None:
        raise ValueError("the judge said neither yes nor no")
    return answer[1].lower() == "yes"


async def judge(call: Call) -> None:
    """Put the judge's answer for this call on record, if its tool wants one."""
    phrase, record = call.tool.asked_for, call.ex.record
    if phrase is None or call.slot.asked is not None:
        return
    await call.ex.ready()
    async with call.ex.judge_lock:  # parallel writes share one answer
        data = payloads.Asked(tool=call.tool.name, phrase=phrase, yes=False)
        if phrase in record.asked:
            data["yes"] = record.asked[phrase]
        elif said := evidence.said_since_write(record, phrase, call.tool.name):
            yes, error, late = await timed(_SECONDS, _ask, call, question(said, phrase))
            if late:
                data["error"] = f"the judge gave no answer in {_SECONDS:g} s"
            elif error is not None:
                data["error"] = describe(error)
            else:
                data["yes"] = yes
        call.add(kinds.ASKED, data)


async def _ask(call: Call, asking: Message) -> bool:
    ex, key, by = call.ex, positions.judge_of(call.slot.key), call.frame.author
    if (slot := ex.recorded(key, ReplySlot, AGENT)) is not None:
        reply = slot.reply
    else:
        author = Author((*by.path, AGENT), by.owner, by.writers)
        prompt = Prompt(INSTRUCTIONS, model=ex.services.model or _callers_model(call))
        reply, _ = await model_calls.complete(ex, key, author, prompt, (asking,))
    if "refusal" in reply:
        raise ValueError("the judge refused")
    return is_yes(reply["text"])


def _callers_model(call: Call) -> Model | str | None:
    """The model of the calling agent, or else of the nearest team above it that has one."""
    named = {team.name: team for team in roster.walk(call.ex.team)}
    teams = (call.frame.team, *map(named.get, reversed(call.slot.path)))
    return next(filter(None, (getattr(team, "model", None) for team in teams)), None)
