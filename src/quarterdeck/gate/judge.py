"""Did the user ask? A model judges that from the user's words and the tool's phrase alone.

`question` takes nothing else, so nothing that a run reads or a model writes can reach the judge.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence

from quarterdeck.core.errors import describe
from quarterdeck.core.model import Message, Model
from quarterdeck.core.text import in_words, labelled, one_line
from quarterdeck.gate.call import Call
from quarterdeck.journal import evidence, kinds, payloads, positions
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, ReplySlot
from quarterdeck.kernel import model_calls, roster
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.threads import timed
from quarterdeck.kernel.writer import Author
from quarterdeck.tools.tool import Tool

AGENT = "asked_for"
INSTRUCTIONS = (
    "You read what a customer wrote, and answer one question about it with one word: yes or no. "
    "If they took the request back, the answer is no."
)

SECONDS = 120.0
_ANSWER = re.compile(r"\W*(yes|no)\b", re.IGNORECASE)
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_SENTENCE_BREAK = re.compile(r"(?<=\w\w\.) (?=[A-Z])")
_PURPOSE_WIDTH = 300


def question(said: Sequence[str], phrase: str) -> Message:
    asking = f"Did the customer actually ask {phrase}, rather than pose a hypothetical question?"
    return about(said, asking)


def default_question(said: Sequence[str], name: str, description: str) -> Message:
    """The question for a tool that has no phrase, made from its name and description alone."""
    purpose = purpose_of(description)
    aside = f" (to {purpose})" if purpose else ""
    return about(said, f"Is the customer making a {in_words(name)} request{aside}?")


def about(said: Sequence[str], asking: str) -> Message:
    words = "\n".join(labelled("customer", text) for text in said)
    return Message("user", f"{words}\n{asking} Answer only yes or no.")


def purpose_of(description: str) -> str:
    """A description's first sentence, to stand inside another. The rest is for the tool's user."""
    paragraph = _PARAGRAPH_BREAK.split(description.strip(), maxsplit=1)[0]
    sentence = _SENTENCE_BREAK.split(one_line(paragraph, _PURPOSE_WIDTH), maxsplit=1)[0]
    sentence = sentence.rstrip(".")
    starts_with_acronym = sentence[:2].isupper()
    return sentence if starts_with_acronym else sentence[:1].lower() + sentence[1:]


def is_yes(reply: str) -> bool:
    if (answer := _ANSWER.match(reply)) is None:
        raise ValueError("the judge said neither yes nor no")
    return answer[1].lower() == "yes"


def applies_to(tool: Tool, call: CallSlot) -> bool:
    """A phrase is for every call of its tool. The default question is for what a model proposes."""
    is_proposed = "by_code" not in call.request and "unjudged" not in call.request
    return tool.asked_for is not None or (tool.judged and is_proposed)


def is_due(call: Call) -> bool:
    """A call is judged once, and again if the user has written since."""
    slot = call.slot
    if slot.asked is None:
        return applies_to(call.tool, slot)
    confirmed_in = slot.confirmation.decided_in if slot.confirmation else -1
    return applies_to(call.tool, slot) and call.record.latest not in (slot.judged_in, confirmed_in)


async def put_on_record(call: Call) -> None:
    ex, slot = call.ex, call.slot
    await ex.ready()

    def ask_model(asking: Message) -> Awaitable[bool]:
        model = _callers_model(call)
        return ask(ex, positions.judge_of(slot.key), call.frame.author, model, asking)

    async with ex.judge_lock:  # parallel writes share one answer
        call.add(kinds.ASKED, await answer_for(ex.record, slot, call.tool, ask_model))


async def answer_for(
    record: Record, call: CallSlot, tool: Tool, ask_model: Callable[[Message], Awaitable[bool]]
) -> payloads.Asked:
    """Whether the user asked. The model is asked at most once, and a failure is no yes."""
    phrase = tool.asked_for or f"for {in_words(tool.name)}"
    answer = payloads.Asked(tool=call.name, phrase=phrase, yes=False)
    if tool.asked_for is None:
        answer["by_default"] = True
    if call.asked is not None:
        answer["again"] = True
    elif phrase in record.asked:
        return {**answer, "yes": record.asked[phrase]}
    if said := evidence.said_for(record, call, phrase):
        if tool.asked_for is None:
            asking = default_question(said, tool.name, tool.spec.description)
        else:
            asking = question(said, phrase)
        yes, error, late = await timed(SECONDS, ask_model, asking)
        if late:
            answer["error"] = f"the judge gave no answer in {SECONDS:g} s"
        elif error is not None:
            answer["error"] = describe(error)
        else:
            answer["yes"] = yes
    elif record.is_served and not record.has_words:
        answer["error"] = "the call came with no words of the user's"
    return answer


async def ask(
    ex: Execution,
    key: str,
    by: Author,
    model: Model | str | None,
    asking: Message,
    agent: str = AGENT,
    instructions: str = INSTRUCTIONS,
) -> bool:
    if (slot := ex.recorded(key, ReplySlot, agent)) is not None:
        reply = slot.reply
    else:
        author = Author((*by.path, agent), by.owner, by.writers)
        prompt = Prompt(instructions, model=model)
        reply, _ = await model_calls.complete(ex, key, author, prompt, (asking,))
    if "refusal" in reply:
        raise ValueError("the judge refused")
    if "truncated" in reply:
        raise ValueError("the judge's reply was cut off")
    return is_yes(reply["text"])


def _callers_model(call: Call) -> Model | str | None:
    """The calling agent comes first, and then the teams above it."""
    named = {team.name: team for team in roster.walk(call.ex.team)}
    return model_among(call.ex, (call.frame.team, *map(named.get, reversed(call.slot.path))))


def model_among(ex: Execution, teams: Iterable[object]) -> Model | str | None:
    """A judge's model: the runtime's, or else that of the first of these teams that has one."""
    own = (getattr(team, "model", None) for team in teams)
    return ex.services.model or next(filter(None, own), None)
