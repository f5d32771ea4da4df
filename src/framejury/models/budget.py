"""--max-cost: money is set aside before each call, and what the call did not use is given back."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from framejury.schemas.errors import InputError, RunStopped

_shared: ContextVar["Budget | None"] = ContextVar("budget", default=None)


@dataclass
class Reservation:
    """The money set aside for one call. Its holder keeps `cost` at the most that the call may have cost so far."""

    amount: float
    cost: float = 0.0


class Budget:
    """What is spent and what is reserved never add up to more than the limit. Calls are served in order."""

    def __init__(self, limit: float) -> None:
        self.limit, self.spent = limit, 0.0
        self.assumed = 0.0  # the part of `spent` that no reply accounts for
        self.untouched = True  # until the first call is sent
        self._held: list[Reservation] = []
        self._waiting: deque[tuple[Callable[[], float], asyncio.Future[Reservation]]] = deque()

    @asynccontextmanager
    async def reserve(self, wanted: Callable[[], float]) -> AsyncIterator[Reservation]:
        """Wait for `wanted()` dollars. With no other call in flight, take what is left, even if that is less."""
        turn: asyncio.Future[Reservation] = asyncio.get_running_loop().create_future()
        self._waiting.append((wanted, turn))
        self._admit()
        try:
            yield await turn
        finally:
            if not turn.cancelled():
                self._held = [other for other in self._held if other is not turn.result()]
                self.spent += turn.result().cost
            self._admit()

    def too_little(self, judge: str, needed: float) -> Exception:
        """The error for a call that may cost more than is left."""
        if self.untouched:
            return InputError(
                f"--max-cost ${self.limit:g} is less than one call to {judge} may cost (${needed:.4f}). Raise it, "
                "or make the call smaller with a lower --max-tokens or fewer frames. --dry-run estimates the whole run."
            )
        lost = f" (${self.assumed:.4f} of it is assumed, for calls whose cost was not reported)" if self.assumed else ""
        fix = (
            "Raise it"
            if needed > self.limit
            else "Raise the limit, or run the command again to spend the same amount once more"
        )
        return RunStopped(
            f"--max-cost ${self.limit:g} is reached: ${self.spent:.4f} is spent{lost}, and the next call to {judge} "
            f"may cost ${needed:.4f}. {fix}."
        )

    def _admit(self) -> None:
        while self._waiting:
            wanted, turn = self._waiting[0]
            if not turn.cancelled():
                amount, free = wanted(), self.limit - self.spent - sum(one.amount for one in self._held)
                if amount > free and self._held:
                    return
                self._held.append(Reservation(max(min(amount, free), 0)))
                turn.set_result(self._held[-1])
            self._waiting.popleft()


@contextmanager
def one_budget(limit: float | None) -> Iterator[Budget | None]:
    """The runs that are started inside, one after another, spend one `limit` between them. Give each as max_cost."""
    token = _shared.set(budget := budget_for(limit))
    try:
        yield budget
    finally:
        _shared.reset(token)


def budget_for(limit: float | None) -> Budget | None:
    """The budget of a run: the shared one, if there is one."""
    return None if limit is None else _shared.get() or Budget(limit)
