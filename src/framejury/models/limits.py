"""Holding calls back: a bound on what is in flight, and a pace."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress


class StopSignal:
    """Once stopped, nothing more is sent, and whoever asks gets the first cause."""

    def __init__(self) -> None:
        self._stopped = asyncio.Event()
        self._cause: BaseException | None = None

    def stop(self, cause: BaseException) -> BaseException:
        self._cause = self._cause or cause
        self._stopped.set()
        return self._cause

    def check(self) -> None:
        if self._cause:
            raise self._cause

    async def sleep(self, seconds: float) -> None:
        if seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), seconds)
        self.check()


class Gate:
    """A first-come semaphore with weights and a limit that can move. One holder is always let in."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._held: list[float] = []
        self._waiting: deque[tuple[Callable[[], float], asyncio.Future[float]]] = deque()

    @property
    def free(self) -> float:
        return self.limit - sum(self._held)

    @asynccontextmanager
    async def hold(self, weight: Callable[[], float] = lambda: 1) -> AsyncIterator[float]:
        """Wait for `weight()`, which may change meanwhile. With no other holder, take what is free, even if less."""
        turn: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._waiting.append((weight, turn))
        self._admit()
        try:
            yield await turn
        finally:
            if not turn.cancelled():
                self._held.remove(turn.result())
            self._admit()

    def _admit(self) -> None:
        while self._waiting:
            weight, turn = self._waiting[0]
            if not turn.cancelled():
                wanted, free = weight(), self.free
                if self._held and wanted > free:
                    return
                self._held.append(max(min(wanted, free), 0))
                turn.set_result(self._held[-1])
            self._waiting.popleft()


class AdaptiveGate(Gate):
    """Narrows when a provider pushes back, and widens again as calls succeed."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._ceiling, self._narrowed = limit, 0.0

    def narrow(self, sent_at: float) -> None:
        if sent_at >= self._narrowed:  # a burst of refusals is one signal, not many
            self.limit, self._narrowed = max(self.limit * 0.6, 1), time.monotonic()

    def widen(self) -> None:
        self.limit = min(self.limit + 2 / self.limit, self._ceiling)


class Pace:
    """Spreads an allowance for each minute evenly over it."""

    def __init__(self, per_minute: float | None) -> None:
        self._seconds_each, self._free_at = 60 / per_minute if per_minute else 0, 0.0

    def book(self, amount: float) -> float:
        """Take `amount`, or give some back, and return the seconds until its turn."""
        now = time.monotonic()
        start = max(now, self._free_at)
        self._free_at = start + amount * self._seconds_each
        return start - now
