"""Calling a coroutine from plain code, also inside a notebook, and stopping it without losing paid calls."""

import asyncio
import signal
import sys
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")

_ENDINGS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # Windows has no SIGHUP
_paying: set["asyncio.Task[Any]"] = set()  # the runs that may have paid calls in flight
_received: list[int] = []


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run on an event loop of our own: in this thread, or in another if a notebook's loop has this one."""
    started: list[tuple[asyncio.AbstractEventLoop, Any]] = []
    # Not the task's own result: asyncio.run can take the task's repr, and a Run's repr imports pandas.
    results: list[T] = []

    async def main() -> None:
        started.append((asyncio.get_running_loop(), asyncio.current_task()))
        try:
            with _ctrl_c_cancels_again():
                results.append(await work)
        finally:
            if provider := sys.modules.get("framejury.models.hosted.provider"):
                await provider.close_connections()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with _handling_endings(), ThreadPoolExecutor(1) as pool:
            running = pool.submit(copy_context().run, asyncio.run, main())
            try:
                running.result()
                return results[0]
            except KeyboardInterrupt:
                while not running.done():  # the first Ctrl-C waits for the paid calls, and the next leaves them
                    with suppress(KeyboardInterrupt, RuntimeError):  # the latter if the loop has just closed
                        for loop, task in started:
                            loop.call_soon_threadsafe(task.cancel)
                        wait([running], timeout=None if started else 0.01)
                raise
    asyncio.run(main())
    return results[0]


@asynccontextmanager
async def finishing_paid_calls() -> AsyncIterator[None]:
    """Inside, SIGTERM and SIGHUP cancel this task, as a first Ctrl-C does. When it has wound up, the program exits."""
    task = asyncio.current_task()
    assert task
    if not _paying:
        _received.clear()  # the program has caught an earlier exit, and gone on
    with _handling_endings():
        _paying.add(task)
        try:
            yield
        finally:
            _paying.discard(task)
            while _received and _paying:  # the exit would cancel the calls of the program's other runs
                await asyncio.sleep(0.05)
            if _received:
                raise SystemExit(128 + _received[0])


@contextmanager
def _handling_endings() -> Iterator[None]:
    """A signal that is ignored, as under nohup, or that the program handles itself, is left as it is."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    ours = [number for number in _ENDINGS if in_main_thread and signal.getsignal(number) in (signal.SIG_DFL, _end)]
    for number in ours:
        signal.signal(number, _end)
    try:
        yield
    finally:
        for number in () if _paying else ours:
            signal.signal(number, signal.SIG_DFL)


def _end(number: int, _frame: Any) -> None:
    """Only the first signal counts, as a closing terminal and its shell each send one."""
    if not _received:
        if not _paying:
            raise SystemExit(128 + number)
        _received.append(number)
        for task in [task for task in _paying if not task.cancelling()]:
            task.get_loop().call_soon_threadsafe(task.cancel)


@contextmanager
def _ctrl_c_cancels_again() -> Iterator[None]:
    """At a second Ctrl-C asyncio cancels every task, Dask's too, which then cannot close. This cancels only ours."""
    loop, task, usual = asyncio.get_running_loop(), asyncio.current_task(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual) or task is None:
        yield
        return
    heard: list[bool] = []  # a loop that is too busy to hear the first gets the usual second

    def pressed(number: int, frame: Any) -> None:
        if len(heard) == 1 and task.cancelling():
            task.cancel()
            task.uncancel()  # asyncio.run raises KeyboardInterrupt only if it counts its own cancellation alone
        else:
            usual(number, frame)
        loop.call_soon_threadsafe(heard.append, True)

    signal.signal(signal.SIGINT, pressed)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
