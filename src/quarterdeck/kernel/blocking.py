"""The one sync entry: an event loop on a thread of its own, which callers block on."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Caller:
    """The thread that waits in `BlockingLoop.run`, which can call functions meanwhile.

    So objects that belong to that thread, such as a SQLite connection, can be used in the work.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()

    async def call(self, fn: Callable[[], T]) -> T:
        outcome: Future[Future[T]] = Future()

        def job() -> None:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(attempt(fn))

        self._jobs.put(job)
        return (await asyncio.wrap_future(outcome)).result()

    def serve_until(self, outcome: Future[Any]) -> None:
        outcome.add_done_callback(lambda _: self._jobs.put(lambda: None))
        while not outcome.done():
            self._jobs.get()()


class BlockingLoop:
    """Safe to call from any other thread, even one whose own loop runs, and after a fork."""

    def __init__(self) -> None:
        self._forget()
        _LOOPS.add(self)

    def run(self, work: Coroutine[Any, Any, T], caller: Caller | None = None) -> T:
        loop, caller = self._start(), caller or Caller()
        outcome: Future[T] = Future()

        async def main() -> None:
            try:
                outcome.set_result(await work)
            except BaseException as error:  # a SystemExit that left the task would end the loop
                outcome.set_exception(error)

        task = asyncio.run_coroutine_threadsafe(main(), loop)
        try:
            caller.serve_until(outcome)
        except BaseException:
            # Ctrl-C. Let the run record where it stands, so that it can be resumed at once.
            # It is cancelled only once it has started, so that `main` sets the outcome.
            loop.call_soon_threadsafe(loop.call_soon, task.cancel)
            outcome.exception()
            raise
        return outcome.result()

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def close(self) -> None:
        """Cancel what is left on the loop, and end its thread."""
        if self._thread is not None:
            self._stop()
            self._thread.join()
            self._forget()

    def _forget(self) -> None:
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def _start(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._thread is None:
                self._loop, stopped = asyncio.new_event_loop(), Future[None]()
                self._thread = threading.Thread(
                    target=_serve, args=(self._loop, stopped), name="quarterdeck", daemon=True
                )
                self._thread.start()
                self._stop = weakref.finalize(self, _stop, stopped, os.getpid())
                self._stop.atexit = False
            return self._loop


def attempt(fn: Callable[[], T]) -> Future[T]:
    """How a call came out. An asyncio future that is given StopIteration would never end."""
    outcome: Future[T] = Future()
    try:
        outcome.set_result(fn())
    except Exception as error:
        outcome.set_exception(error)
    return outcome


def run_once(work: Coroutine[Any, Any, T], caller: Caller | None = None) -> T:
    """Await `work` on a loop that lasts for this one call."""
    with contextlib.closing(BlockingLoop()) as loop:
        return loop.run(work, caller)


def _serve(loop: asyncio.AbstractEventLoop, stopped: Future[None]) -> None:
    async def idle() -> None:
        await asyncio.wrap_future(stopped)

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(idle())


def _stop(stopped: Future[None], process: int) -> None:
    if os.getpid() == process:  # a child shares the descriptors of its parent's loop
        stopped.set_result(None)


def _after_fork() -> None:
    for loop in _LOOPS:
        loop._forget()


_LOOPS: weakref.WeakSet[BlockingLoop] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
