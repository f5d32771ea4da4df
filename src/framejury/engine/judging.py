"""A protocol for one batch after another, with one client and one budget, and no run folder."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any
from uuid import uuid4

from framejury.cache.store import Cache
from framejury.data.items import Loaded, load_items
from framejury.data.readers.delimited import column_key
from framejury.engine.plan import Plan, plan_rows, protocol_choices, rehearse
from framejury.files import replacing
from framejury.judges.catalog import ProtocolRef, Resolved
from framejury.judges.protocol import Protocol
from framejury.judges.rows import Judged, judge_rows
from framejury.judges.steps import Steps
from framejury.models.attempts import Attempts
from framejury.models.budget import Budget, Ledger, one_budget
from framejury.models.client import Client
from framejury.models.faults import GaveUp
from framejury.runs.summary import add_cost
from framejury.schemas.call import Call
from framejury.schemas.errors import InputError, RunStopped, listing
from framejury.schemas.item import Item, Needs
from framejury.schemas.score import Score
from framejury.schemas.settings import DataSettings, Settings
from framejury.schemas.verdict import Place, Vote

CONCURRENCY = 64  # more than a run's, as the whole training waits for each batch
_OF_RUNS = (
    "out", "overwrite", "dry_run", "batch", "no_wait", "limit", "missing", "breakdown", "by_judge", "min_coverage",
    "format", "rows", "dense",
)  # fmt: skip
_LABELS = ("system", "group", "seed")


@dataclass
class Stats:
    """What this process has asked so far."""

    calls: int = 0  # sent to a judge
    cached: int = 0  # answered from the cache
    cost_usd: float | None = 0.0  # None if a judge has no price
    completions: int = 0
    failures: int = 0  # completions that the judge failed on

    def record(self, _judge: str, call: Call, bought: bool) -> None:
        self.calls, self.cached = self.calls + bought, self.cached + (not bought)
        self.cost_usd = add_cost(self.cost_usd, call.reply.cost_usd if bought else 0.0)


def check_settings(given: Mapping[str, Any], needs: Needs, settings: DataSettings) -> None:
    if stray := [name for name in _OF_RUNS if name in given]:
        raise InputError(f"'{stray[0]}' is for a whole run, and does nothing for a batch. Leave it out.")
    if given.get("precision") == "int8":
        raise InputError("In int8, a score would depend on the other texts in its batch. Leave out precision=.")
    if stray := [name for name in settings.columns if name in (*needs.candidate, *_LABELS)]:
        raise InputError(f"columns= names '{stray[0]}', which is not read from a batch's columns. Leave it out.")


def candidate_field(needs: Needs) -> str:
    """The field that takes a completion."""
    texts = [name for name, kind in needs.fields.items() if name in needs.candidate and kind == "text"]
    if len(texts) != 1 and not needs.open:
        raise InputError(f"'{needs.name}' does not judge one text, so it cannot score completions. Use framejury.run.")
    return texts[0] if texts else "candidate"


def load_batch(
    texts: list[str], rows: list[dict[str, Any]], needs: Needs, settings: DataSettings, cache: Cache
) -> Loaded:
    """Each text with its row of other columns, read as `run` reads them."""
    # A data set's own captions or claims must not be judged in the completion's place.
    ours, field = {column_key(name) for name in (*needs.candidate, *_LABELS)}, candidate_field(needs)
    mapped = {name: f"dataset_{column}" for name, column in settings.columns.items() if column_key(column) in ours}
    data = [
        {"id": "batch"}
        | {name: value for name, value in row.items() if column_key(name) not in ours}
        | {column: row.get(settings.columns[name]) for name, column in mapped.items()}
        | {"system": f"completion {n}", field: text}
        for n, (text, row) in enumerate(zip(texts, rows, strict=True))
    ]
    settings = settings.model_copy(update={"columns": settings.columns | mapped})
    try:
        return load_items(data, needs, settings, cache.memo).checked()
    except InputError as error:
        came, spelt = listing(rows[0], 60) or "none", 'In Python, --column FIELD=NAME is columns={"FIELD": "NAME"}.'
        raise InputError(f"{error}\n{spelt} The batch's columns are: {came}.") from None


class Judging:
    """Threads may call it at once. A copy, or a forked process, opens its own client and shares the budget."""

    def __init__(self, ref: ProtocolRef, given: dict[str, Any], budget_name: str = "") -> None:
        self._recipe = ref, given, budget_name or uuid4().hex
        self.settings = Settings.parse({"concurrency": CONCURRENCY} | {n: v for n, v in given.items() if n != "out"})
        self._resolved = protocol_choices(ref, self.settings)[0]
        self.protocol, self.needs, self.stats = self._resolved.protocol, self._resolved.protocol.needs, Stats()
        check_settings(given, self.needs, self.settings)
        candidate_field(self.needs)
        if self.protocol.together:
            raise InputError(f"'{self.protocol.name}' judges systems together, so a text has no score of its own.")
        # Those of other processes are kept: to close one would free its owner's lock.
        self._sessions: dict[int, _Session] = {}
        weakref.finalize(self, _close, self._sessions)

    def __call__(self, texts: list[str], rows: list[dict[str, Any]]) -> list[tuple[Item, dict[str, Score]]]:
        """For each text, its row as it was judged and its scores by metric."""
        if (pid := os.getpid()) not in self._sessions:
            self._sessions.setdefault(pid, _Session(self._resolved, self.settings, self.stats, self._recipe[2]))
        return self._sessions[pid].judge(texts, rows)

    def __reduce__(self) -> tuple[Callable[..., "Judging"], tuple[Any, ...]]:
        ref, *rest = self._recipe
        if isinstance(ref, Protocol) and "<locals>" not in ref.judge.__qualname__:  # it has taken its function's name
            return _from_name, (f"{ref.judge.__module__}:{ref.judge.__qualname__}", *rest)
        return Judging, self._recipe


def _from_name(name: str, *rest: Any) -> Judging:
    return Judging(resolve_name(name), *rest)


class _LastingClient(Client):
    async def request(self, attempts: Attempts, place: Place) -> Vote:
        """A run counts a call that never got through as one lost vote. Here it would become a reward."""
        try:
            return await super().request(attempts, place)
        except GaveUp as error:
            raise RunStopped(
                f"{attempts.judge.name} does not answer. Check its server. The error was: {error}"
            ) from None


class _Session:
    """One process's part. The client lives on a loop of our own, so it outlasts a call and needs none of the user's."""

    def __init__(self, resolved: Resolved, settings: Settings, stats: Stats, budget_name: str) -> None:
        self._resolved, self._settings, self._stats = resolved, settings, stats
        self._cache, self._steps = Cache(settings.cache), Steps(resolved.protocol, resolved.prompts)
        self._budget, self._spent_elsewhere = Budget(settings.max_cost, Ledger()), 0.0
        self._account = self._cache.folder / "budgets" / budget_name / f"{uuid4().hex}.usd"
        self._reading, self._closing = threading.Lock(), asyncio.Lock()
        self._plan: Plan | None = None
        self._client: _LastingClient | None = None
        self._batches, self._has_failed = 0, False

    def judge(self, texts: list[str], rows: list[dict[str, Any]]) -> list[tuple[Item, dict[str, Score]]]:
        needs = self._resolved.protocol.needs
        with self._reading:
            loaded = load_batch(texts, rows, needs, self._settings, self._cache)
            if self._plan is None:
                plan = plan_rows(self._resolved, loaded, self._settings)
                _result(_submit(rehearse(plan)))
                self._plan = plan
        try:
            judged = _result(_submit(self._judge(self._plan, loaded.items)))
        except KeyboardInterrupt:
            _result(_submit(self.close()))
            raise
        return [
            (item, {one.metric.removesuffix(f"@{needs.level_of(item)}"): one.score for one in row.scores})
            for item, row in zip(loaded.items, judged, strict=True)
        ]

    async def _judge(self, plan: Plan, items: list[Item]) -> list[Judged]:
        judged: list[Judged] = []
        self._share_budget()
        client = self._client = self._client or _LastingClient(
            plan.judge_models, plan.settings, self._cache, self._stats.record
        )
        self._batches += 1
        try:
            with one_budget(self._budget):
                workers = 2 * plan.settings.concurrency
                await judge_rows(plan.resolved.protocol, items, plan.rules, self._steps, client, judged.append, workers)
            client.forget()
            return judged
        except BaseException:
            self._has_failed = True
            raise
        finally:
            self._batches -= 1
            if self._has_failed and not self._batches:  # a client stays stopped, and the caller may try again
                await self.close()
            self._share_budget()

    def _share_budget(self) -> None:
        """A trainer may send a new copy to a worker for each step, so the copies tell each other what they spent."""
        if self._settings.max_cost is None:
            return
        self._account.parent.mkdir(parents=True, exist_ok=True)
        own = self._budget.spent - self._spent_elsewhere
        if own > 0:
            with replacing(self._account) as draft:
                draft.write_text(repr(own))
        others = [path for path in self._account.parent.glob("[!.]*.usd") if path != self._account]
        self._spent_elsewhere = sum(float(path.read_text()) for path in others)
        self._budget.spent = own + self._spent_elsewhere
        self._budget.untouched &= not self._spent_elsewhere

    async def close(self) -> None:
        """It waits for the paid calls in flight."""
        client, self._client, self._has_failed = self._client, None, False
        async with self._closing:  # after Ctrl-C, the cancelled batch may be closing it already
            if client:
                await client.close()


@cache
def _loop(_pid: int) -> asyncio.AbstractEventLoop:
    """By process, as a fork does not inherit the thread."""
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(_report)
    threading.Thread(target=loop.run_forever, name="framejury", daemon=True).start()
    return loop


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if "LoggingWorker" not in repr(context.get("task")):  # litellm drops its idle task when another loop calls it
        loop.default_exception_handler(context)


def _submit(work: Any) -> "Future[Any]":
    return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def _result(running: "Future[Any]") -> Any:
    try:
        return running.result()
    finally:
        running.cancel()  # after Ctrl-C


def _close(sessions: dict[int, _Session]) -> None:
    if session := sessions.get(os.getpid()):
        _submit(session.close())
