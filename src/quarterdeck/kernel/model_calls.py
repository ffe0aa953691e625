"""Model calls: reserved, retried, charged, and then parsed or rejected."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

from quarterdeck.core.codec import MAX_SIZE
from quarterdeck.core.errors import ModelError, QuarterdeckError, StepFailed, UsageError, describe
from quarterdeck.core.events import Event
from quarterdeck.core.markup import CALL_IN_TEXT, AnswerStream, answer_in
from quarterdeck.core.model import (
    Message,
    Model,
    ModelSettings,
    Reply,
    Request,
    Tokens,
    ToolSpec,
    prompt_size,
    reply_size,
    settings_over,
)
from quarterdeck.core.results import Status
from quarterdeck.core.schema import explain
from quarterdeck.core.text import one_line
from quarterdeck.journal import conversation, kinds, payloads
from quarterdeck.journal.slots import ReplySlot
from quarterdeck.journal.transcript import reply_message
from quarterdeck.kernel import shortening
from quarterdeck.kernel.budget import Pricing, Room
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.signals import Aborted, Halted
from quarterdeck.kernel.writer import Author, tell

T = TypeVar("T")

DEFAULT_OUTPUT_CAP = 8192
_CHARACTERS_A_TOKEN = 3  # errs high for English, so that a reservation is seldom too small


@dataclass(frozen=True, slots=True)
class Prompt:
    """The part of a model call that stays the same from one call to the next."""

    instructions: str
    tools: Sequence[ToolSpec] = ()
    output: ToolSpec | None = None
    examples: Sequence[Message] = ()
    must_call: bool = False
    model: Model | str | None = None
    settings: ModelSettings | None = None


class Purpose(NamedTuple):
    """What one call is for.

    Attributes:
        earlier: Which messages are the earlier conversation, which may be left out to fit.
        answers: Whether its text is for the user, if the one who thinks is in charge.
        summarises: How many exchanges of the history its reply is a summary of.
    """

    earlier: range = range(0)
    answers: bool = False
    summarises: int = 0


INTERNAL = Purpose()


class Unanswered(QuarterdeckError):
    """Every try of every model failed. `limit` is set if one more would have passed it."""

    def __init__(self, reason: str, limit: str | None, errors: Sequence[ModelError]) -> None:
        super().__init__(reason)
        self.errors = errors
        self.limit, self.status = limit, Status.BUDGET_EXHAUSTED if limit else Status.FAILED


async def think(
    ex: Execution,
    key: str,
    author: Author,
    prompt: Prompt,
    messages: Sequence[Message],
    parse: Callable[[Message], T],
    purpose: Purpose = INTERNAL,
) -> T:
    """A reply that `parse` accepts, after at most one request to repair it."""
    agent = author.path[-1]
    slot = ex.recorded(key, ReplySlot, agent)
    if slot is not None:
        try:
            return parse(reply_message(slot.reply))
        except ValueError as error:
            ex.mismatch(key, "an accepted reply", f"a rejection of it: {explain(error)}")
    for is_repair in (False, True):
        try:
            data, room = await _complete_to_fit(ex, key, author, prompt, messages, purpose)
        except Unanswered as failure:
            raise ex.halt(Halted(failure.status, str(failure), failure.limit)) from None
        except UsageError as error:
            raise ex.halt(Aborted(error)) from None
        reply = reply_message(data)
        if "refusal" in data:
            ex.journal.add(kinds.INVALID, key, author, payloads.Invalid(error="the model refused"))
            raise StepFailed(f"The model of '{agent}' refused: {data['refusal']}")
        try:
            if "truncated" in data:
                raise ValueError(f"it was cut off at the output cap of {room.output} tokens")
            if "call_in_text" in data:
                raise ValueError(CALL_IN_TEXT)
            if ex.on_text is not None and _is_for_user(author, prompt, purpose):
                ex.leftovers.streamed = reply.text
            return parse(reply)
        except Exception as error:
            why = explain(error) if isinstance(error, ValueError) else describe(error)
            ex.journal.add(kinds.INVALID, key, author, payloads.Invalid(error=why))
        if "truncated" in data and room.bound_by:
            raise ex.halt(ex.budget.exhausted(room.bound_by, "a reply was cut off to fit it"))
        if not is_repair:
            messages = [*messages, *_repair_request(reply, why)]
    raise StepFailed(f"'{agent}' gave an invalid reply twice: {why}")


def _repair_request(reply: Message, why: str) -> list[Message]:
    text = f"That reply was not accepted: {why}. Reply again, correctly."
    if reply.calls:
        return [reply, *(Message("tool", text, (), c.id, c.name, True) for c in reply.calls)]
    return [reply, Message("user", text)] if reply.text else [Message("user", text)]


async def _complete_to_fit(
    ex: Execution,
    key: str,
    author: Author,
    prompt: Prompt,
    messages: Sequence[Message],
    purpose: Purpose,
) -> tuple[payloads.ModelReply, Room]:
    """`complete`, with less of the conversation each time that no model will take it.

    All the tries share one position, so a replay need not know how many there were.
    """
    on_text, notes = None, payloads.Fitting()
    if ex.on_text is not None:
        on_text = text_sink(ex, key, author, _is_for_user(author, prompt, purpose))
    if purpose.summarises:
        notes["summarises"] = conversation.places(ex.record)[purpose.summarises - 1]
    room = ex.record.room.get(author.path[-1])
    while True:
        sent = messages if room is None else shortening.fitted(messages, purpose.earlier, room)
        if room is not None and sent is not messages:
            notes["shortened"] = room
        try:
            return await complete(ex, key, author, prompt, tuple(sent), on_text, notes)
        except Unanswered as failure:
            if failure.limit:
                raise
            if any(error.file_refused for error in failure.errors) and any(
                messages[number].files for number in purpose.earlier
            ):
                messages = shortening.without_files(messages, purpose.earlier)
                continue
            if not any(error.too_long for error in failure.errors):
                raise
            size = shortening.size_of(sent)
            room = size // 2
            if shortening.size_of(shortening.fitted(messages, purpose.earlier, room)) > 0.9 * size:
                raise


def _is_for_user(author: Author, prompt: Prompt, purpose: Purpose) -> bool:
    is_in_charge = author.path[1:] in ((), (author.owner,))
    return purpose.answers and is_in_charge and prompt.output is None


async def complete(
    ex: Execution,
    key: str,
    author: Author,
    prompt: Prompt,
    messages: Sequence[Message],
    on_text: Callable[[str], None] | None,
    notes: payloads.Fitting | None = None,
) -> tuple[payloads.ModelReply, Room]:
    """The one retry layer: each model in turn, and each up to `retries` more times."""
    services = ex.services
    models = services.chain(prompt.model, author.path[-1])
    if (max_cost := ex.budget.limits.max_cost) is not None:
        for model in models:
            check_price(model, max_cost)
    failures, errors, too_late = [], [], False
    for model in models:
        for attempt in range(services.retries + 1):
            try:
                await ex.ready(commit=services.request_turns is not None)
                if services.request_turns is None:
                    return await _attempt(ex, key, author, prompt, messages, model, on_text, notes)
                async with services.request_turns:
                    return await _attempt(ex, key, author, prompt, messages, model, on_text, notes)
            except ModelError as error:
                errors.append(error)
                failure = f"{model.name}: {describe(error)}"
                if not error.retryable or attempt == services.retries:
                    break
                wait = error.retry_after
                if wait is None:
                    wait = min(0.5 * 2**attempt, 20) * random.uniform(0.5, 1)
            if ex.ends_at is not None and ex.loop.time() + wait >= ex.ends_at:
                failure += f" (waiting {wait:.0f} s to retry would pass the deadline)"
                too_late = True
                break
            await ex.journal.commit()
            await asyncio.sleep(wait)
        failures.append(failure)
    reason = f"The model call of '{author.path[-1]}' failed. {'; '.join(failures)}"
    raise Unanswered(reason, "deadline" if too_late else None, errors)


def check_price(model: Model, max_cost: object) -> None:
    if max_cost is not None and getattr(model, "price", None) is None:
        raise UsageError(
            f"max_cost is set, but the price of the model '{model.name}' is not known. "
            "Give the model a price=, or limit tokens instead."
        )


async def _attempt(
    ex: Execution,
    key: str,
    author: Author,
    prompt: Prompt,
    messages: Sequence[Message],
    model: Model,
    on_text: Callable[[str], None] | None,
    notes: payloads.Fitting | None,
) -> tuple[payloads.ModelReply, Room]:
    agent, journal = author.path[-1], ex.journal
    settings = ex.services.settings
    if prompt.settings is not None:
        settings = settings_over(prompt.settings, settings)
    price: Pricing | None = getattr(model, "price", None)
    size = prompt_size(prompt.instructions, messages, prompt.examples, prompt.tools, prompt.output)
    estimate = size // _CHARACTERS_A_TOKEN + 1
    wanted = settings.max_output_tokens or DEFAULT_OUTPUT_CAP
    while (room := _room(ex, estimate, wanted, price)) is None:
        await ex.model_calls.one_ends(journal.commit())
    reserved: payloads.ModelRequest = {
        "model": model.name,
        "input_estimate": estimate,
        "max_output_tokens": room.output,
    }
    if room.cost is not None:
        reserved["max_cost"] = str(room.cost)
    journal.add(kinds.MODEL_REQUEST, key, author, reserved)
    index = ex.model_calls.begin(agent)
    stream = None
    if on_text is not None:
        stream = AnswerStream(on_text, [tool.name for tool in prompt.tools])
    request = Request(
        agent, prompt.instructions, messages, prompt.tools, prompt.output, prompt.examples,
        prompt.must_call, settings, room.output, ex.record.run_id, index,
        None if stream is None else stream.add,
    )  # fmt: skip
    try:
        await journal.commit()
        if journal.cancel_requested:
            await ex.ready()
        if hasattr(model, "prepare"):
            await ex.services.prepare(model)
        data = _reply_data(ex, await model.complete(request), model, index, estimate, price)
        if stream is not None:
            stream.end(None if "truncated" in data else data["text"])  # some models do not stream
    except Exception as error:
        failure = error if isinstance(error, ModelError) else _as_model_error(error)
        failed = cast(payloads.ModelError, _failure_charge(failure, estimate, price))
        failed["error"], failed["index"] = describe(error), index
        if failure.too_long:
            failed["too_long"] = True
        if failure.file_refused:
            failed["file_refused"] = True
        journal.add(kinds.MODEL_ERROR, key, author, failed)
        raise failure from None
    except asyncio.CancelledError:
        failed = cast(payloads.ModelError, _charge(Tokens(estimate, 0), price))
        failed["error"], failed["estimated"] = "cut short", True
        journal.add(kinds.MODEL_ERROR, key, author, failed)
        ex.model_calls.give_back(agent, index)
        raise
    finally:
        ex.model_calls.end(agent, index)
    if notes:
        data = {**data, **notes}
    journal.add(kinds.MODEL_REPLY, key, author, data)
    return data, room


def _room(ex: Execution, estimate: int, wanted: int, price: Pricing | None) -> Room | None:
    if ex.stop is not None:
        raise ex.stop
    try:
        return ex.budget.room_for_call(estimate, wanted, price)
    except Halted as stop:
        raise ex.halt(stop) from None


def text_sink(ex: Execution, key: str, author: Author, answer: bool) -> Callable[[str], None]:
    """Gives text to whoever listens to this run. An `answer` is for the user."""
    listeners, run_id = [ex.on_text] if ex.on_text else [], ex.record.run_id

    def on_text(text: str) -> None:
        who = (author.path, author.owner, author.writers)
        data = payloads.Text(text=text, answer=True) if answer else payloads.Text(text=text)
        tell(listeners, Event(run_id, 0, kinds.TEXT.name, key, time.time(), *who, data))

    return on_text


def _as_model_error(error: Exception) -> ModelError:
    return ModelError(describe(error), retryable=isinstance(error, ConnectionError | TimeoutError))


def _charge(tokens: Tokens, price: Pricing | None) -> payloads.Charge:
    charge: payloads.Charge = {"input_tokens": tokens.input, "output_tokens": tokens.output}
    if tokens.cached:
        charge["cached_tokens"] = tokens.cached
    if price is not None:
        charge["cost"] = str(price(tokens))
    return charge


def _failure_charge(failure: ModelError, estimate: int, price: Pricing | None) -> payloads.Charge:
    if failure.tokens is not None:
        return _charge(failure.tokens, price)
    if failure.received:
        guess = Tokens(estimate, failure.received // _CHARACTERS_A_TOKEN + 1)
        return {**_charge(guess, price), "estimated": True}
    return {"input_tokens": 0, "output_tokens": 0, "cost": "0"}  # it was turned away unread


def _reply_data(
    ex: Execution, reply: Reply, model: Model, index: int, estimate: int, price: Pricing | None
) -> payloads.ModelReply:
    tokens, size = reply.tokens, reply_size(reply)
    reported = tokens is not None and tokens.input > 0 and tokens.output >= 0
    if tokens is None or not reported:
        tokens = Tokens(estimate, size // _CHARACTERS_A_TOKEN + 1)
    if size > MAX_SIZE:
        raise ModelError(f"the reply is over {MAX_SIZE // 2**20} MiB", tokens=tokens)
    data = cast(payloads.ModelReply, _charge(tokens, price))
    answer = answer_in(reply.text)
    data["model"], data["text"], data["index"] = reply.model or model.name, answer.text, index
    if answer.has_call and not reply.calls:
        data["call_in_text"] = reply.text
    if not reported:
        data["estimated"] = True
    if reply.calls:
        calls = data.setdefault("calls", [])
        for number, made in enumerate(reply.calls, ex.record.call_count + 1):
            name = made.name if made.name.isidentifier() else one_line(made.name, 100)
            calls.append({"id": f"call_{number}", "name": name, "arguments": made.arguments})
            if made.opaque is not None:
                calls[-1]["opaque"] = made.opaque
    if reply.refusal is not None:
        data["refusal"] = reply.refusal
    if reply.truncated:
        data["truncated"] = True
    if reply.opaque is not None:
        data["opaque"] = reply.opaque
    if reply.provider:
        data["provider"] = reply.provider
    return data
