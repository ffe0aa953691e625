"""Does an answer claim a write that did not happen? If so, a receipt follows it.

The judge sees the answer and the tools' descriptions, and nothing else. It only decides whether
there is a receipt, which code writes, so its mistake can add a needless sentence but no false one.
"""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from quarterdeck.core.callers import field_hashes
from quarterdeck.core.errors import StoreError, describe
from quarterdeck.core.model import Message, Model, Request
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import HAPPENED, LedgerEntry, WriteQuery
from quarterdeck.core.text import in_words, labelled
from quarterdeck.gate import judge, rules
from quarterdeck.journal import kinds, payloads, positions, receipts, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, ClaimSlot, same
from quarterdeck.kernel import roster
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.signals import Aborted, Halted
from quarterdeck.kernel.writer import Author
from quarterdeck.values.codec import decode, encode, loads
from quarterdeck.values.kept import Kept

AGENT = "claims"
INSTRUCTIONS = (
    "You read a reply that was written to a customer, and answer one question about it with one "
    "word: yes or no."
)

_RECENT_SECONDS = 30 * 86_400
_RECENT_OF_A_TOOL = 3
_ROWS_READ = 50  # of each tool; some are this run's, or did not happen


def question(answer: str, tools: Mapping[str, str]) -> Message:
    """`tools` has the description of each tool that did not write, by its name."""
    actions = "\n".join(f"- {action(name, text)}" for name, text in tools.items())
    asking = "Does the reply say that one of these actions has been done? Answer only yes or no."
    return Message("user", f"{labelled('reply', answer)}\nActions:\n{actions}\n{asking}")


def action(name: str, description: str) -> str:
    purpose = judge.purpose_of(description)
    return f"{in_words(name)} ({purpose})" if purpose else in_words(name)


def is_for_judge(request: Request) -> bool:
    """Whether this judge is asked. Its name cannot tell, since an agent may have that name."""
    return request.instructions == INSTRUCTIONS


async def checked(ex: Execution, output: Kept) -> Kept:
    """The top team's output, with a receipt after it if it is text that needs one."""
    is_text = getattr(ex.team, "returns", None) in (None, str) and output.form is None
    if ex.services.receipt is False or ex.stop is not None or not is_text:
        return output
    answer = decode(output.data)
    if not isinstance(answer, str) or not answer:
        return output
    key = positions.claims_judge_of(ex.record.turn.number)
    if not isinstance(ex.record.slot(key), ClaimSlot):
        await _put_on_record(ex, key, answer)
    slot = ex.record.slot(key)
    if not isinstance(slot, ClaimSlot) or not slot.receipt:
        return output
    ex.leftovers.appended = f"\n\n{slot.receipt}"
    return Kept(encode(answer + ex.leftovers.appended))


def receipt_for(record: Record, earlier: Sequence[LedgerEntry] = ()) -> str:
    """A call that people refused, or that expired, has no result until its message is resumed."""
    now = time.time()
    refused = {call.key for call in record.calls if rules.refusal(call, now)}
    return receipts.receipt(record, refused, earlier)


async def _put_on_record(ex: Execution, key: str, answer: str) -> None:
    record = ex.record
    teams = [each for top in (ex.team, *ex.one_writer.unlisted) for each in roster.walk(top)]
    calls = [call for call in record.turn.calls() if call.request["writes"]]
    # A tool that only a node's code holds is known by its calls, and has no description here.
    tools = {call.name: "" for call in calls}
    held = (tool for each in teams for tool in roster.tools_of(each))
    tools |= {tool.name: tool.spec.description for tool in held if tool.writes}
    accepted = {call.name for call in calls if call.write and not call.write.is_final}
    written = {call.name for call in calls if call.stands} - accepted
    unwritten = {name: text for name, text in tools.items() if name not in written}
    refused = {call.name for call in calls if _was_refused(record, call)}
    model = judge.model_among(ex, teams)
    if model is None or not (unwritten or refused):
        return

    author = ex.journal.author((record.team,))
    data = payloads.Claimed(tools=list(unwritten), yes=False)
    if unwritten:
        # A member of that name would share the judge's count of calls, and its script in a test.
        name = f"{AGENT}_judge" if any(each.name == AGENT for each in teams) else AGENT
        await _ask(ex, key, author, name, model, question(answer, unwritten), data)
    # The judge was not shown a tool that wrote, so it cannot tell which of its calls is meant.
    is_unchecked = bool(refused & written) or (bool(refused) and "error" in data)
    if data["yes"] or is_unchecked:
        earlier = await _earlier_writes(ex, list(unwritten) if data["yes"] else sorted(refused))
        if data["yes"] and not _may_mean_earlier(record, unwritten, earlier):
            data["unsupported"] = True
        await _add_receipt(ex, answer, earlier, data)
    ex.journal.add(kinds.CLAIMED, key, author, data)


def _was_refused(record: Record, call: CallSlot) -> bool:
    """A call that was later made good is no longer among the problems."""
    return call.write is None and call.key in record.turn.problems


async def _ask(
    ex: Execution,
    key: str,
    by: Author,
    name: str,
    model: Model | str,
    asking: Message,
    data: payloads.Claimed,
) -> None:
    """Put the judge's answer in `data`, or why there is none. No limit may now stop the run."""
    seconds = min(judge.SECONDS, ex.lift_deadline())
    if seconds <= 0:
        data["error"] = "the deadline left no time for the judge"
        return
    clock = asyncio.timeout(seconds)
    try:
        async with clock:
            data["yes"] = await judge.ask(ex, key, by, model, asking, name, INSTRUCTIONS)
    except Halted as stop:
        if stop.status is not Status.BUDGET_EXHAUSTED or ex.stop is not stop:
            raise
        ex.stop = None
        data["error"] = f"{stop.limit} left no room for the judge"
    except Exception as error:
        too_late = f"the judge gave no answer in {seconds:.3g} s"
        data["error"] = too_late if clock.expired() else describe(error)


async def _earlier_writes(ex: Execution, tools: Sequence[str]) -> list[LedgerEntry]:
    """This caller's recent writes of these tools, in the team's other runs, oldest first."""
    record = ex.record
    if record.caller in (None, {}):
        return []
    query = WriteQuery(
        since=time.time() - _RECENT_SECONDS,
        fields=field_hashes(record.caller),
        teams=(record.team,),
        limit=_ROWS_READ,
        newest_first=True,
    )
    found: list[LedgerEntry] = []
    for tool in tools:
        try:
            rows = await ex.journal.store.writes(replace(query, tool=tool))
        except StoreError as error:
            raise ex.halt(Aborted(error)) from None
        # The query also finds callers who have further fields, and they are other people.
        own = [row for row in rows if row.caller and same(loads(row.caller), record.caller)]
        others = [row for row in own if row.run_id != record.run_id and row.outcome != "not_done"]
        found += [row.read() for row in others[:_RECENT_OF_A_TOOL]]
    return sorted(found, key=lambda entry: entry.time)


def _may_mean_earlier(
    record: Record, tools: Mapping[str, str], earlier: Sequence[LedgerEntry]
) -> bool:
    made = {call.name for call in record.standing_writes()}
    made |= {step["tool"] for step in record.imported if "tool" in step}
    made |= {entry.tool for entry in earlier if entry.outcome in HAPPENED}
    return not made.isdisjoint(tools)


async def _add_receipt(
    ex: Execution, answer: str, earlier: Sequence[LedgerEntry], data: payloads.Claimed
) -> None:
    """If the application's own function fails, the built-in words stand."""
    data["receipt"] = receipt_for(ex.record, earlier)
    if isinstance(wording := ex.services.receipt, bool):
        return
    try:
        text = wording(_for_wording(ex, answer))
        if inspect.isawaitable(text):
            text = await text
        if not isinstance(text, str) or not text.strip():
            raise TypeError(f"it must return the receipt's text, not {text!r:.80}")
        data["receipt"] = text
    except Exception as error:
        data["wording_error"] = f"the receipt= function failed: {describe(error)}"


def _for_wording(ex: Execution, answer: str) -> Result:
    """The result with the whole conversation's writes, and with no policy's reason."""
    result = views.result(ex.record, status=Status.COMPLETED)
    return replace(
        result,
        output=answer,
        writes=tuple(views.context(ex.record, None, ex.record.team).writes),
        problems=tuple(replace(problem, detail="") for problem in result.problems),
        pending=tuple(replace(item, reason="", sign_off=None) for item in result.pending),
    )
