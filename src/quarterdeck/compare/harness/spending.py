"""Every model call of a comparison: capped, and kept so that none is paid for twice.

`calls.jsonl` has one line a call. A trial that was cut short starts again in a fresh world, and its
calls are answered from there for as long as its requests are the same.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Container
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path

from quarterdeck.core.errors import ModelError, QuarterdeckError
from quarterdeck.core.model import Model, Reply, Request, Tokens, ToolCall, prompt_size, reply_size
from quarterdeck.files import BadFile
from quarterdeck.private_files import private
from quarterdeck.values.codec import Json, dumps, fingerprint, loads

CALLS_FORMAT = 1


class CapReached(QuarterdeckError):
    """The next model call could pass the spending cap."""


class Spending:
    """`spent` covers every start of the comparison, and the judge and customer too."""

    def __init__(self, file: Path, cap: Decimal | None, unfinished: Container[str]) -> None:
        self.spent = Decimal(0)
        self.returned: set[str] = set()
        self.dropped: set[str] = set()
        self.answered = 0
        self._path = file
        self._cap = cap
        self._reserved = Decimal(0)
        self._in_flight = 0
        self._settled = asyncio.Event()
        self._kept: defaultdict[tuple[str, str], list[Json]] = defaultdict(list)
        self._file = open(file, "a+b", buffering=0, opener=private)  # noqa: SIM115
        with file.open("rb") as lines:
            size = sum(self._load(line, unfinished) for line in lines)
        self._file.truncate(size)

    def close(self) -> None:
        self._file.close()

    async def complete(self, model: Model, request: Request, role: str) -> Reply:
        """`role` is candidate, customer or judge."""
        key = _key(model, request, role)
        if kept := self._kept.get((request.run_id, key)):
            call = kept.pop(0)
            await asyncio.sleep(call["seconds"])  # so that latency and the deadline stay true
            return _reply(call["reply"])
        price = getattr(model, "price", None)
        size = prompt_size(
            request.instructions, request.messages, request.examples, request.tools, request.output
        )
        guess = Tokens(size // 3 + 1, 0)
        most = price(Tokens(guess.input, request.max_output_tokens)) if price else Decimal(0)
        await self._reserve(most)
        call = {"format": CALLS_FORMAT, "trial": request.run_id, "role": role, "key": key}
        started = time.monotonic()
        tokens = guess  # a call cut short was probably paid for
        try:
            reply = await model.complete(request)
            tokens = reply.tokens or Tokens(guess.input, reply_size(reply) // 3 + 1)
            call["reply"] = asdict(reply) | {"model": reply.model or model.name}
            return reply
        except Exception as error:
            tokens = (isinstance(error, ModelError) and error.tokens) or Tokens(0, 0)
            raise
        finally:
            self._reserved -= most
            self._in_flight -= 1
            self._settled.set()
            call["seconds"] = round(time.monotonic() - started, 3)
            call["cost"] = str(price(tokens) if price else 0)
            self._count(call)
            self._append(call)

    async def quiet(self) -> None:
        """Wait until a call is answered, or none is in flight."""
        while self._in_flight and not self.answered:
            self._settled.clear()
            await self._settled.wait()

    async def _reserve(self, most: Decimal) -> None:
        while self._cap is not None and self.spent + self._reserved + most > self._cap:
            if not self._in_flight:
                raise CapReached(
                    f"Stopped at the spending cap of ${self._cap}: ${self.spent:.4f} is spent, and "
                    f"the next call could cost ${most:.4f}. Run again with a higher cap to go on."
                )
            self._settled.clear()
            await self._settled.wait()
        self._reserved += most
        self._in_flight += 1

    def _count(self, call: Json) -> None:
        self.spent += Decimal(call["cost"])
        self.dropped.update(call.get("reply", {}).get("dropped", ()))
        if "reply" in call and call["role"] == "candidate":
            self.answered += 1
            self.returned.add(call["reply"]["model"])

    def _append(self, call: Json) -> None:
        try:
            self._file.write(dumps(call).encode() + b"\n")
        except OSError as error:
            why = f"cannot be written: {error.strerror}. Fix that and run again to resume."
            raise BadFile(why, str(self._path)) from error

    def _load(self, line: bytes, unfinished: Container[str]) -> int:
        """Returns how much of the line to keep: none of one that a crash tore."""
        if not line.endswith(b"\n"):
            return 0
        try:
            call = loads(line.decode())
            if call["format"] != CALLS_FORMAT:
                raise ValueError(f"it has format {call['format']}")
            self._count(call)
            if "reply" in call and call["trial"] in unfinished:
                self._kept[call["trial"], call["key"]].append(call)
        except (ValueError, KeyError, TypeError, ArithmeticError) as error:
            self.close()
            why = f"cannot be read ({error}). Restore it, or use a new folder."
            raise BadFile(why, str(self._path)) from None
        return len(line)


def _key(model: Model, request: Request, role: str) -> str:
    turns = [[m.role, m.text, [[c.name, c.arguments] for c in m.calls]] for m in request.messages]
    return fingerprint([role, model.name, request.agent, request.instructions, turns])


def _reply(data: Json) -> Reply:
    calls = tuple(ToolCall(**made) for made in data["calls"])
    tokens = data["tokens"] and Tokens(**data["tokens"])
    dropped = tuple(data["dropped"])
    return Reply(**data | {"calls": calls, "tokens": tokens, "dropped": dropped})
