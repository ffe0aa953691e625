"""Model calls: reserved, retried, charged, and then parsed or rejected."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from quarterdeck.core.errors import (
    ModelError,
    QuarterdeckError,
    StepFailed,
    UsageError,
    describe,
    describe_failure,
    without_private,
)
from quarterdeck.core.events import Event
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
    thinking_budget,
)
from quarterdeck.core.replies import CALL_IN_TEXT, AnswerStream, answer_in
from quarterdeck.core.results import Status
from quarterdeck.core.text import one_line
from quarterdeck.journal import conversation, kinds, payloads
from quarterdeck.journal.briefing import briefing
from quarterdeck.journal.conversation import reply_message
from quarterdeck.journal.slots import ReplySlot
from quarterdeck.kernel import shortening
from quarterdeck.kernel.budget import Pricing, Room
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.prompts import Used
from quarterdeck.kernel.signals import Aborted, Halted
from quarterdeck.kernel.writer import Author, tell
from quarterdeck.values.codec import MAX_SIZE
from quarterdeck.values.schema import explain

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


@dataclass(frozen=True, slots=True)
class Purpose:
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


async def think(
    ex: Execution,
    prompt: Prompt,
    messages: Sequence[Message],
    parse: Callable[[payloads.ModelReply], T],
    purpose: Purpose = INTERNAL,
) -> T:
    """A reply that `parse` accepts, after at most one request to repair it.

    Each time that no model will take the conversation, less of it is sent. All the tries share
    one position, so a replay need not know how many there were.
    """
    key, frame = ex.next_position()
    author, agent = frame.author, frame.author.path[-1]
    if (slot := ex.recorded(key, ReplySlot, agent)) is not None:
        ex.prompts[agent] = Used(prompt, slot.reply["model"])
        try:
            return parse(slot.reply)
        except ValueError as error:
            ex.mismatch(key, "an accepted reply", f"a rejection of it: {explain(error)}")
    as_written = prompt
    if not purpose.summarises and (news := briefing(ex.record)):
        prompt = replace(prompt, instructions=f"{prompt.instructions}\n{news}")
    window, is_repair = ex.record.room.get(agent), False
    while True:
        try:
            data, room = await complete(ex, key, author, prompt, messages, purpose, window)
        except Unanswered as failure:
            smaller = shortening.smaller(failure.errors, messages, purpose.earlier, window)
            if failure.limit or smaller is None:
                raise ex.halt(Halted(failure.status, str(failure), failure.limit)) from None
            messages, window = smaller
            continue
        except UsageError as error:
            raise ex.halt(Aborted(error)) from None
        reserved, bound_by = room
        ex.prompts[agent] = Used(as_written, data["model"])
        if "refusal" in data:
            ex.journal.add(kinds.INVALID, key, author, payloads.Invalid(error="the model refused"))
            raise StepFailed(f"The model of '{agent}' refused: {data['refusal']}")
        try:
            if "truncated" in data:
                cap = reserved["max_output_tokens"]
                raise ValueError(f"it was cut off at the output cap of {cap} tokens")
            if "call_in_text" in data:
                raise ValueError(CALL_IN_TEXT)
            if ex.on_text is not None and _is_for_user(author, prompt, purpose):
                ex.leftovers.streamed = data["text"]
            return parse(data)
        except Exception as error:
            why = explain(error) if isinstance(error, ValueError) else describe_failure(error)
            ex.journal.add(kinds.INVALID, key, author, payloads.Invalid(error=why))
        if "truncated" in data and bound_by:
            raise ex.halt(ex.budget.exhausted(bound_by, "a reply was cut off to fit it"))
        if is_repair:
            raise StepFailed(f"'{agent}' gave an invalid reply twice: {why}")
        messages, is_repair = [*messages, *_repair_request(reply_message(data), why)], True


def _repair_request(reply: Message, why: str) -> list[Message]:
    text = f"That reply was not accepted: {without_private(why)}. Reply again, correctly."
    if reply.calls:
        return [reply, *(Message("tool", text, (), c.id, c.name, True) for c in reply.calls)]
    return [reply, Message("user", text)] if reply.text else [Message("user", text)]


def _is_for_user(author: Author, prompt: Prompt, purpose: Purpose) -> bool:
    is_in_charge = author.path[1:] in ((), (author.owner,))
    return purpose.answers and is_in_charge and prompt.output is None


async def complete(
    ex: Execution,
    key: str,
    author: Author,
    prompt: Prompt,
    messages: Sequence[Message],
    purpose: Purpose | None = None,
    window: int | None = None,
) -> tuple[payloads.ModelReply, Room]:
    """A reply from the first model that gives one. Raises `Unanswered`.

    The messages are fitted to `window` characters. A call with no `purpose` is the kernel's own,
    and its text is not streamed.
    """
    agent, services, journal = author.path[-1], ex.services, ex.journal
    models = services.chain(prompt.model, agent)
    if ex.budget.max_cost is not None:
        for each in models:
            check_price(each, ex.budget.max_cost)
    messages = [shortening.readable(message) for message in messages]
    notes = None
    if purpose is not None and (window is not None or purpose.summarises):
        messages, notes = _fitted(ex, messages, purpose, window)
    messages, settings = tuple(messages), services.settings
    if prompt.settings is not None:
        settings = settings_over(prompt.settings, settings)
    size = prompt_size(prompt.instructions, messages, prompt.examples, prompt.tools, prompt.output)
    estimate = size // _CHARACTERS_A_TOKEN + 1
    thinking = thinking_budget(settings)
    wanted = settings.max_output_tokens or DEFAULT_OUTPUT_CAP + thinking
    model, retries, turns = models[0], None, services.request_turns
    while True:
        price: Pricing | None = getattr(model, "price", None)
        if turns is not None:
            await ex.ready()
            await turns.acquire()
        try:
            await ex.ready(commit=False)
            while (room := ex.budget.room_for_call(model.name, estimate, wanted, price)) is None:
                await ex.model_calls.one_ends(journal.commit())
                await ex.ready(commit=False)
            reserved, bound_by = room
            if bound_by and reserved["max_output_tokens"] <= thinking:
                why = f"the next call has no room for its thinking budget of {thinking} tokens"
                raise ex.budget.exhausted(bound_by, why)
            journal.add(kinds.MODEL_REQUEST, key, author, reserved)
            index, stream = ex.model_calls.begin(agent), None
            if ex.on_text is not None and purpose is not None:
                on_text = text_sink(ex, key, author, _is_for_user(author, prompt, purpose))
                stream = AnswerStream(on_text, [tool.name for tool in prompt.tools])
            request = Request(
                agent, prompt.instructions, messages, prompt.tools, prompt.output, prompt.examples,
                prompt.must_call, settings, reserved["max_output_tokens"], ex.record.run_id, index,
                None if stream is None else stream.add,
            )  # fmt: skip
            try:
                await journal.commit()
                if journal.cancel_requested:
                    await ex.ready()
                if hasattr(model, "prepare"):
                    await services.prepare(model)
                data = _reply_data(ex, await model.complete(request), model, index, estimate, price)
                if stream is not None:  # some models do not stream
                    stream.end(None if "truncated" in data else data["text"])
            except Exception as error:
                failure = _note_failure(ex, key, author, error, index, estimate, price)
            except asyncio.CancelledError:
                journal.add(kinds.MODEL_ERROR, key, author, _cut_short(estimate, price))
                ex.model_calls.give_back(agent, index)
                raise
            else:
                if notes:
                    data = {**data, **notes}
                journal.add(kinds.MODEL_REPLY, key, author, data)
                return data, room
            finally:
                ex.model_calls.end()
        except Halted as stop:
            raise ex.halt(stop) from None
        finally:
            if turns is not None:
                turns.release()
        retries = retries or Retries(ex, agent, models)
        model = await retries.after(failure)


def _fitted(
    ex: Execution, messages: Sequence[Message], purpose: Purpose, window: int | None
) -> tuple[Sequence[Message], payloads.Fitting]:
    notes = payloads.Fitting()
    if purpose.summarises:
        notes["summarises"] = conversation.Exchanges(ex.record).place(purpose.summarises - 1)
    if window is not None and shortening.size_of(messages) > window:
        messages, notes["shortened"] = shortening.fitted(messages, purpose.earlier, window), window
    return messages, notes


def check_price(model: Model, max_cost: object) -> None:
    if max_cost is not None and getattr(model, "price", None) is None:
        raise UsageError(
            f"max_cost is set, but the price of the model '{model.name}' is not known. "
            "Give the model a price=, or limit tokens instead."
        )


def _note_failure(
    ex: Execution,
    key: str,
    author: Author,
    error: Exception,
    index: int,
    estimate: int,
    price: Pricing | None,
) -> ModelError:
    failure = error if isinstance(error, ModelError) else _as_model_error(error)
    failed = cast(payloads.ModelError, _failure_charge(failure, estimate, price))
    failed["error"], failed["index"] = describe(error), index
    if failure.too_long:
        failed["too_long"] = True
    if failure.file_refused:
        failed["file_refused"] = True
    ex.journal.add(kinds.MODEL_ERROR, key, author, failed)
    return failure


def _cut_short(estimate: int, price: Pricing | None) -> payloads.ModelError:
    failed = cast(payloads.ModelError, _charge(Tokens(estimate, 0), price))
    failed["error"], failed["estimated"] = "cut short", True
    return failed


def text_sink(ex: Execution, key: str, author: Author, answer: bool) -> Callable[[str], None]:
    """Gives text to whoever listens to this run. An `answer` is for the user."""
    listeners, run_id = [ex.on_text] if ex.on_text else [], ex.record.run_id

    def on_text(text: str) -> None:
        ex.leftovers.has_spoken |= answer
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
    if tokens.cache_written:
        charge["cache_written_tokens"] = tokens.cache_written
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
    tokens, size, reported = reply.tokens, reply_size(reply), True
    if tokens is None or tokens.input <= 0 or tokens.output < 0:
        tokens, reported = Tokens(estimate, size // _CHARACTERS_A_TOKEN + 1), False
    if size > MAX_SIZE:
        raise ModelError(f"the reply is over {MAX_SIZE // 2**20} MiB", tokens=tokens)
    data: payloads.ModelReply = {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "model": reply.model or model.name,
        "text": "",
        "index": index,
    }
    if tokens.cached or tokens.cache_written or price is not None:
        data = {**data, **_charge(tokens, price)}
    if not reported:
        data["estimated"] = True
    if reply.text:
        data["text"], has_call, _ = answer_in(reply.text)
        if has_call and not reply.calls:
            data["call_in_text"] = reply.text
    if reply.calls:
        data["calls"], number = [], ex.record.call_count
        for made in reply.calls:
            number += 1
            name = made.name if made.name.isidentifier() else one_line(made.name, 100)
            call: payloads.ModelCall
            call = {"id": f"call_{number}", "name": name, "arguments": made.arguments}
            if made.opaque is not None:
                call["opaque"] = made.opaque
            data["calls"].append(call)
    if reply.refusal is not None:
        data["refusal"] = reply.refusal
    if reply.truncated:
        data["truncated"] = True
    if reply.opaque is not None:
        data["opaque"] = reply.opaque
    if reply.provider:
        data["provider"] = reply.provider
    return data


class Unanswered(QuarterdeckError):
    """Every try of every model failed. `limit` is set if one more would have passed it."""

    def __init__(self, reason: str, limit: str | None, errors: Sequence[ModelError]) -> None:
        super().__init__(reason)
        self.errors = errors
        self.limit, self.status = limit, Status.BUDGET_EXHAUSTED if limit else Status.FAILED


class Retries:
    """The one retry layer: each model in turn, and each up to `retries` more times."""

    def __init__(self, ex: Execution, agent: str, models: Sequence[Model]) -> None:
        self._ex, self._agent, self._models = ex, agent, list(models)
        self._retried = 0
        self._errors: list[ModelError] = []
        self._failures: list[str] = []
        self._limit: str | None = None

    async def after(self, error: ModelError) -> Model:
        """The model to try next, once it is time to. Raises `Unanswered` if there is none."""
        ex, model = self._ex, self._models[0]
        self._errors.append(error)
        failure = f"{model.name}: {describe(error)}"
        if error.retryable and self._retried < ex.services.retries:
            if (wait := error.retry_after) is None:
                wait = min(0.5 * 2**self._retried, 20) * random.uniform(0.5, 1)
            if ex.ends_at is None or ex.loop.time() + wait < ex.ends_at:
                self._retried += 1
                await ex.journal.commit()
                await asyncio.sleep(wait)
                return model
            failure += f" (waiting {wait:.0f} s to retry would pass the deadline)"
            self._limit = "deadline"
        self._failures.append(failure)
        self._models, self._retried = self._models[1:], 0
        if self._models:
            return self._models[0]
        reason = f"The model call of '{self._agent}' failed. {'; '.join(self._failures)}"
        raise Unanswered(reason, self._limit, self._errors)
