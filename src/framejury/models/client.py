"""The one way to a model: cached, shared while in flight, and saved on arrival."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from framejury.cache.exchange import explain_miss
from framejury.cache.store import Cache, Claims
from framejury.models.attempts import Attempts
from framejury.models.batch.state import OpenJobs
from framejury.models.cluster import Cluster
from framejury.models.faults import Unanswered
from framejury.models.judge_models import CachedReplies, JudgeModel
from framejury.models.limits import StopSignal
from framejury.schemas.call import Call, Identity, Question, Reply
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.settings import Settings
from framejury.schemas.verdict import Place, Reading, Vote

if TYPE_CHECKING:
    from framejury.models.hosted.calls import Hosted

log = logging.getLogger("framejury")

_IN_VAIN = 8  # replies without probabilities, and none with
_ANOTHER_SERVER = "The cache has one from another server. To use it, leave out --api-base."


class Client:
    """`record(judge, call, bought)` hears of each call used. `refill` may add to the cache before any purchase."""

    def __init__(
        self,
        judge_models: Mapping[str, JudgeModel],
        settings: Settings,
        cache: Cache,
        record: Callable[[str, Call, bool], object],
        refill: Callable[[], object] | None = None,
    ) -> None:
        self.judge_models, self.settings = judge_models, settings
        self._cache, self._record, self._refill = cache, record, refill
        self._open_jobs = OpenJobs(cache.folder)
        self._cached = CachedReplies(cache, only_looks=settings.dry_run)
        self.failed: dict[str, Vote] = {}  # remembered, so that all rows see one outcome and pay for one
        self._in_flight: dict[str, asyncio.Task[Vote]] = {}
        self._answering: set[str] = set()
        self._scoring: set[str] = set()  # the judges that have given a usable answer
        self._unscored: Counter[str] = Counter()
        self._stop_signal, self._has_waited = StopSignal(), False
        self._hosted: Hosted | None = None  # opened at its first call, so that a run from the cache loads nothing
        self._closing = AsyncExitStack()
        self._cluster = None
        if settings.on_workers:
            self._cluster = Cluster(settings, [judge_model.model for judge_model in judge_models.values()])
            self._closing.push_async_callback(self._cluster.close)
        for local in filter(None, (judge_model.local for judge_model in judge_models.values())):
            self._closing.callback(local.close)

    async def vote(self, judge: Identity, question: Question, sample: int, place: Place) -> Vote:
        """One sample of one judge. For an `each` question, its value is always a list with a Vote for each entry."""
        attempts = Attempts(judge, question, sample, self.settings.scoring == "weighted")
        first = attempts.key
        if first in self.failed:
            return self.failed[first]
        if first not in self._in_flight:
            self._follow(attempts)
            if self.settings.retry_failed:
                attempts.forgive()
            if attempts.answered or not attempts.wants_more(self.judge_models[judge.name].cap):
                return self._settle(first, attempts.vote())
            self._stop_signal.check()
            task = self._in_flight[first] = asyncio.create_task(self._complete(first, attempts, place))
            task.add_done_callback(lambda done: self._forget(first, done))
        # Shielded: a reply on its way is paid for, whatever happens to the row that asked.
        return await asyncio.shield(self._in_flight[first])

    async def close(self, patience: float | None = None) -> None:
        """Send nothing more, and give the calls in flight `patience` seconds to arrive (None: their time-out)."""
        self._stop_signal.stop(RunStopped("The run has ended."))
        try:
            if self._in_flight and self._sending():
                await asyncio.wait(self._in_flight.values(), timeout=0.3 if patience is None else patience)
                if patience is None and self._sending():
                    log.warning(
                        "Waiting for %d paid calls in flight. If you press Ctrl-C again, their replies are lost.",
                        self._sending(),
                    )
                    while self._sending():
                        await asyncio.wait(self._in_flight.values(), timeout=0.1)
        finally:
            for task in (left := list(self._in_flight.values())):
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)
            await self._closing.aclose()

    def forget(self) -> None:
        """Drop what grows with each batch of a long-lived client. The cache has the replies."""
        self.failed.clear()
        if "_claims" in vars(self) and not self._in_flight:
            self._claims.release_all()

    async def request(self, attempts: Attempts, place: Place) -> Vote:
        """Get the replies that the cache lacks. Dry runs and batches do this in their own way."""
        judge_model = self.judge_models[attempts.judge.name]
        if self.settings.offline and attempts.was_cut:
            return attempts.vote()
        if self.settings.offline:
            why = _ANOTHER_SERVER if self._cache.servers(attempts.key) else None
            raise RunStopped(
                f"--offline: no cached reply from {judge_model.identity.name} for id '{place.id}', system "
                f"'{place.system}', step '{place.step}'. "
                f"{why or explain_miss(attempts.next_request(), self._cache.lines())}"
            )
        if judge_model.local:
            await self._ask_local(judge_model, attempts)
        else:
            async with self._claimed(attempts):
                if attempts.wants_more(judge_model.cap):
                    await self._open_hosted().answer(judge_model, attempts, partial(self._keep_reply, attempts))
        return attempts.vote()

    async def _ask_local(self, judge_model: JudgeModel, attempts: Attempts) -> None:
        local, cap, temperature = judge_model.local, judge_model.cap, judge_model.identity.settings["temperature"]
        assert local
        ask = partial(self._cluster.reply, judge_model.model, local.fingerprint) if self._cluster else local.reply
        while attempts.wants_more(cap):
            seed = int(attempts.key[:8], 16)
            self._keep_reply(attempts, await ask(attempts.question, temperature=temperature, max_tokens=cap, seed=seed))

    @asynccontextmanager
    async def _claimed(self, attempts: Attempts) -> AsyncIterator[None]:
        """While another command is requesting this question, wait for its reply, or for it to give up."""
        first, waited = self._claim_of(attempts), 0.0
        while not attempts.answered and not self._claims.take(first):
            await self._stop_signal.sleep(pause := min(0.05 + waited / 4, 1))
            if (waited := waited + pause) > self.settings.timeout and not self._has_waited:
                self._has_waited = True
                log.warning("Waiting for replies that another command on this cache is requesting. Is it suspended?")
            self._follow(attempts)
        self._follow(attempts)
        try:
            if state := self._open_jobs.holding(attempts.key, self.judge_models[attempts.judge.name].server):
                raise InputError(
                    "This run needs replies that are ordered in a batch job, which is not collected yet. Add --batch "
                    f"to collect them; or, to pay for them again, delete {state}"
                )
            self._follow(attempts)  # a job may have been collected just now
            yield
        finally:
            if not attempts.answered:
                self._claims.release(first)

    def _claim_of(self, attempts: Attempts) -> str:
        """One claim covers all the attempts at a question."""
        first = attempts.calls[0].key if attempts.calls else attempts.key
        return first + (self.judge_models[attempts.judge.name].server or "")

    @cached_property
    def _claims(self) -> Claims:
        self._closing.callback((claims := Claims(self._cache.folder)).close)
        return claims

    def _open_hosted(self) -> "Hosted":
        if self._hosted is None:
            from framejury.models.hosted.calls import Hosted  # litellm takes seconds to import

            hosted = [judge_model for judge_model in self.judge_models.values() if not judge_model.local]
            self._hosted = Hosted(hosted, self.settings, self._stop_signal, self._answering, self._cluster)
        return self._hosted

    def _sending(self) -> int:
        return self._hosted.sending if self._hosted else 0

    def _keep_reply(self, attempts: Attempts, reply: Reply) -> None:
        call = self._cache.add(Call.make(attempts.next_request(), reply), self.judge_models[attempts.judge.name].server)
        self._record(attempts.judge.name, call, True)
        attempts.add(call, bought=True)
        if attempts.readings[-1].status == "no-probabilities" and (name := attempts.judge.name) not in self._scoring:
            self._unscored[name] += 1
            if self._unscored[name] >= _IN_VAIN:
                raise RunStopped(f"{name} gives no probabilities for its answers. Leave out --scoring weighted.")

    async def _complete(self, first: str, attempts: Attempts, place: Place) -> Vote:
        if self._refill:
            self._refill()
            self._refill = None
        self._follow(attempts)  # the refill, or another process, may have brought it since
        if not attempts.wants_more(self.judge_models[attempts.judge.name].cap):
            return self._settle(first, attempts.vote())
        try:
            return self._settle(first, await self.request(attempts, place))
        except Unanswered as failure:
            return self._settle(first, attempts.vote(Reading(failure.status, reason=str(failure))))

    def _follow(self, attempts: Attempts) -> None:
        """Take cached attempts until one answers, including those that an earlier run bought as extras."""
        judge_model = self.judge_models[name := attempts.judge.name]
        while not attempts.answered and (call := self._cached.next_call(judge_model, attempts)):
            self._record(name, call, False)
            attempts.add(call)

    def _settle(self, first: str, vote: Vote) -> Vote:
        if vote.call:
            self._answering.add(vote.model)
        if vote.status == "ok":
            self._scoring.add(vote.model)
        else:
            self.failed[first] = vote
        return vote

    def _forget(self, first: str, task: "asyncio.Task[Vote]") -> None:
        del self._in_flight[first]
        if not task.cancelled() and (error := task.exception()):
            self._stop_signal.stop(error)
