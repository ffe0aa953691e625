"""What hostile but allowed texts cost, and for how long they hold up the event loop.

Each text is given at a quarter of its size and at all of it. Linear work takes four times as long.
"""

import asyncio
import contextlib
import time
from decimal import Decimal

import quarterdeck as qd
from quarterdeck.core.replies import AnswerStream, answer_in, find_json, is_call
from quarterdeck.core.secrets import without_keys
from quarterdeck.core.text import labelled, one_line
from quarterdeck.testing import ScriptedModel, call
from quarterdeck.values.codec import encode, fingerprint

MIB = 2**20
ONE_HASH = 2**61 - 1  # Python gives every multiple of this the hash 0


def flood(piece, start=""):
    return lambda size: start + piece * (size // len(piece.encode()))


WORDS = {
    "combining marks": flood("\u0315\u0300"),
    "ligatures": flood("\ufdfa"),
    "one numeral": flood("9"),
    "a list of digits": flood("1,"),
    "spaced thousands": flood("111 "),
    "numbers with one hash": lambda size: " ".join(str(n * ONE_HASH) for n in range(size // 24)),
    "one word": flood("a"),
    "repeated words": flood("aa "),
}
MARKUP = {
    "spaces after <": flood(" ", start="<"),
    "thoughts": flood("<think></think>"),
    "open tags": flood("<|a"),
    "open strings": flood(',"\\"', start="<"),
    "brackets": flood("["),
    "fences": flood("```\n"),
    "near tokens": flood("eyJ-"),
    "near keys": flood("sk-a bearer ://a:"),
}


@qd.write_tool(from_user=["order", "amount"], confirmation="Refund {amount:,.2f}?")
def refund(order: str, amount: Decimal) -> None:
    """Refund an order."""


def read_as_text(text):
    stream = AnswerStream(len, ["refund"])
    stream.add(text)
    stream.end()
    answer_in(text)
    is_call(text, ["refund"])
    with contextlib.suppress(ValueError):
        find_json(text)
    without_keys(text)
    labelled("user", text)
    one_line(text, len(text))
    fingerprint(encode(text))


async def open_an_item(said="Refund it.", result=None):
    """The CPU seconds until the run pauses, and the most that passed in one turn of the loop."""
    longest = 0.0

    async def watch():
        nonlocal longest
        while True:
            before = time.process_time()
            await asyncio.sleep(0.005)
            longest = max(longest, time.process_time() - before)

    @qd.read_tool
    def look_up():
        return result

    model = ScriptedModel({"desk": [call("look_up"), call("refund", order="a" * 101, amount=7)]})
    limits = qd.Limits(max_input_tokens=None, max_total_tokens=None)
    watcher = asyncio.create_task(watch())
    async with qd.Runtime("memory://", model=model, limits=limits) as runtime:
        began = time.process_time()
        paused = await runtime.run(qd.Agent("desk", "Help.", tools=[look_up, refund]), said)
        seconds = time.process_time() - began
        await asyncio.sleep(0.01)
    watcher.cancel()
    assert paused.pending, paused.reason
    return seconds, longest


def report(label, quarter, whole):
    print(f"{label}: {quarter[0]:.2f} s, then {whole[0]:.2f} s; the loop waits {whole[1]:.2f} s")


async def main():
    await open_an_item()
    for label, make in WORDS.items():
        costs = [await open_an_item(said=make(size)) for size in (MIB // 4, MIB)]
        report(f"A message of 1 MiB, {label}", *costs)
    for label, make in {
        "small fields": lambda size: [f"a {n}" for n in range(size // 17)],
        "one long key": lambda size: {"k" * (size // 2): [7] * (size // 17)},
    }.items():
        costs = [await open_an_item(result=make(size)) for size in (MIB, 4 * MIB)]
        report(f"A result of 4 MiB, {label}", *costs)
    for label, make in (WORDS | MARKUP).items():
        seconds = []
        for size in (MIB // 4, MIB):
            text = make(size)
            began = time.process_time()
            read_as_text(text)
            seconds.append(time.process_time() - began)
        print(f"A reply of 1 MiB, {label}: {seconds[0]:.2f} s, then {seconds[1]:.2f} s")


if __name__ == "__main__":
    asyncio.run(main())
