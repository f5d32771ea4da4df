"""Calls to providers, within the limits and the budget. A failure means: try again, lose a vote, or stop the run."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt

from framejury.models.attempts import Attempts, cut_prompt, is_ollama, size_for, with_context
from framejury.models.budget import Reservation, budget_for
from framejury.models.faults import (
    FIXES,
    Again,
    Fault,
    GaveUp,
    Unanswered,
    cap_leaves_no_room,
    despite_lost_workers,
    overflows_context,
    refused_default,
)
from framejury.models.hosted import pricing, structured
from framejury.models.hosted.prompt_caches import PromptCache, Turn
from framejury.models.hosted.spending import Spending
from framejury.models.hosted.transport import Outgoing, Transport, as_sent, check_media
from framejury.models.judge_models import JudgeModel
from framejury.models.limits import AdaptiveGate, Gate, Pace, StopSignal
from framejury.schemas.call import Reply
from framejury.schemas.errors import RunStopped
from framejury.schemas.settings import Settings

TRANSPORT_ATTEMPTS = 12
FIRST_WAIT = 0.2  # seconds, doubling up to fifty times as much
FRAMES_IN_FLIGHT = 512  # each is held several times over while it is sent
_NATIVE = 64  # a video or its sound weighs as much as this many frames
LONGEST_RETRY_AFTER = 600
TYPICAL_OUTPUT = 150  # tokens, until a model's replies show more


class Workers(Protocol):
    """A Dask cluster, whose workers send requests in this process's place."""

    async def start(self) -> None: ...
    async def send(self, outgoing: Outgoing) -> Reply | Fault: ...


class Route:
    """The way to one model, and what a run has learnt about it.

    `answering` are the judges that have replied, in this run or from the cache.
    """

    def __init__(
        self,
        judge_model: JudgeModel,
        transport: Transport | Workers,
        settings: Settings,
        stop_signal: StopSignal,
        answering: set[str],
    ) -> None:
        self.judge_model, self._transport, self._timeout = judge_model, transport, settings.timeout
        self._stop_signal, self._answering = stop_signal, answering
        self.gate = AdaptiveGate(settings.concurrency)
        self.requests = Pace(judge_model.model.requests_per_minute)
        self.tokens = Pace(judge_model.model.tokens_per_minute)
        self.prompt_cache = PromptCache(judge_model.model)
        self.spending: Spending | None = None  # only under --max-cost
        self.sending = 0
        self.longest_output = TYPICAL_OUTPUT
        self._dropped: set[str] = set()
        self._dropping: dict[str, set[str]] = {}  # by call: an error's wording alone proves nothing
        self._timeouts = 0
        self._context = 0  # asked of Ollama. It only grows, as each change loads the model again
        self._highest_cap: int | None = None  # once the model has refused a cap that the budget chose
        self._uncapped: set[str] = set()  # the calls whose prompt leaves no room for the budget's cap
        self._failing: dict[str, int] = {}  # failures of each call since the last reply

    async def send(
        self, attempts: Attempts, turns: list[Any], response_format: Any, mark: int | None, cap: int | None
    ) -> Reply:
        """The budget counts on the token cap `cap`. It may be lowered, and left out only if the context is tighter."""
        cap = None if attempts.key in self._uncapped else cap and min(cap, self._highest_cap or cap)
        model = self.judge_model.model.model_copy(update={"max_tokens": cap})
        dropped = sorted(self._dropped | self._dropping.get(attempts.key, set()))
        question, sent = as_sent(self.judge_model, attempts.question, response_format, cap, dropped)
        if is_ollama(model.name):
            self._context = max(self._context, size_for(question, turns, cap))
            sent = with_context(sent, self._context)
        sent_at = time.monotonic()
        self.sending += 1
        try:
            outcome = await self._transport.send(Outgoing(model, question, turns, sent, dropped, self._timeout, mark))
        finally:
            self.sending -= 1
        if isinstance(outcome, Fault):
            raise self._failure(attempts.key, outcome, sent, sent_at)
        self._dropped |= self._dropping.pop(attempts.key, set())
        self.gate.widen()
        self._failing.clear()
        self.longest_output = max(self.longest_output, outcome.output_tokens or 0)
        self._answering.add(self.judge_model.identity.name)
        cut = cut_prompt(question.text, outcome, model.name, sent.get("num_ctx"))
        if cut and not attempts.cut(outcome):  # once stored, it would pass for an answer
            raise Unanswered("too-long", cut, billed=True)
        return outcome

    def _failure(self, key: str, fault: Fault, sent: dict[str, Any], sent_at: float) -> BaseException:
        """What an error means: try again, lose this vote, or stop the run."""
        name, words = self.judge_model.identity.name, fault.message.lower()

        def stop(fix: str) -> BaseException:
            message = f"{name}: {fix}, then run the same command again.\nThe error was: {fault.message}"
            return self._stop_signal.stop(RunStopped(message))

        if overflows_context(fault) and "max_tokens" in sent and not self.judge_model.model.max_tokens:
            self._uncapped.add(key)
            return Again(fault)
        if fault.kind == "token-cap" or cap_leaves_no_room(fault, sent.get("max_tokens")):
            if self.judge_model.model.max_tokens or sent.get("max_tokens", 0) <= TYPICAL_OUTPUT:
                return stop(FIXES["token-cap"])
            self._highest_cap = min(sent["max_tokens"] // 2, self._highest_cap or sent["max_tokens"])
            return Again(fault)
        if fault.kind == "too-long" and "num_ctx" in sent:
            advice = f"num_ctx was {sent['num_ctx']}: raise it in the model's params, if the model can hold more"
            return Unanswered("too-long", f"{fault.message}. {advice}")
        if fault.kind in ("too-long", "refused"):
            return Unanswered(fault.kind, fault.message, billed=fault.kind == "refused")
        if fault.retry_after > LONGEST_RETRY_AFTER:
            return stop(f"The provider asks for a pause of {fault.retry_after / 60:.0f} minutes. Wait")
        if fault.kind == "busy":
            self.gate.narrow(sent_at)
            if name in self._answering:
                return Again(fault)
        if (default := refused_default(fault)) in sent:
            if default == "temperature" and self.judge_model.model.temperature is not None:
                return stop("The model does not take this temperature. Leave --temperature out")
            self._dropping.setdefault(key, set()).add(default)
            return Again(fault)
        if fault.kind == "rejected" and ("unsupportedparams" in words or "does not support parameters" in words):
            return stop("The model does not take one of the settings. Remove it")
        failures = self._failing[key] = self._failing.get(key, 0) + 1
        # A server that has answered may only be restarting, so it gets longer.
        answered = name in self._answering
        if fault.kind in FIXES and (fault.kind != "unreachable" or failures > (7 if answered else 2)):
            return stop(FIXES[fault.kind])
        self._timeouts += fault.timed_out
        if fault.timed_out and not answered and min(failures, self._timeouts) >= 3:
            return stop("The endpoint does not answer. Check its server, or raise --timeout")
        hopeless = sum(count >= {"rejected": 1, "busy": 8}.get(fault.kind, 4) for count in self._failing.values())
        if hopeless >= (200 if answered else 8):
            return stop("Every call is failing. Check the model, its settings and its server")
        return Unanswered("error", fault.message) if fault.kind == "rejected" else Again(fault)


class Hosted:
    """The back end of hosted models."""

    def __init__(
        self,
        judge_models: list[JudgeModel],
        settings: Settings,
        stop_signal: StopSignal,
        answering: set[str],
        cluster: Workers | None,
    ) -> None:
        self._stop_signal, self._cluster = stop_signal, cluster
        # Made even with workers: it refuses an unknown model at once.
        transport = Transport([judge_model.model for judge_model in judge_models])
        self._routes = {
            one.identity.name: Route(one, cluster or transport, settings, stop_signal, answering)
            for one in judge_models
        }
        self._calls, self._frames = Gate(settings.concurrency), Gate(FRAMES_IN_FLIGHT)
        self._budget = budget_for(settings.max_cost)
        if settings.max_cost is not None:
            pricing.check_priced(judge_models)
            for route in self._routes.values():
                route.spending = Spending(route.judge_model, settings, self._budget, stop_signal)

    @property
    def sending(self) -> int:
        """The paid calls to finish."""
        return sum(route.sending for route in self._routes.values())

    async def answer(self, judge_model: JudgeModel, attempts: Attempts, keep: Callable[[Reply], None]) -> None:
        """Request attempts until the vote is settled, handing each reply to `keep` as it arrives."""
        if self._cluster:  # a wait for workers is not a paid call in flight
            await self._cluster.start()
        route = self._routes[judge_model.identity.name]
        check_media(attempts.question, judge_model, (other.judge_model for other in self._routes.values()))

        if route.spending:
            route.spending.check(attempts)
            await asyncio.sleep(0)  # the calls that were asked for with this one are checked before any is sent

        async def request(turn: Turn, turns: list[dict[str, Any]], response_format: dict[str, Any]) -> None:
            retrying = AsyncRetrying(
                retry=retry_if_exception_type(Again),
                stop=stop_after_attempt(TRANSPORT_ATTEMPTS),
                wait=_backoff,
                sleep=self._stop_signal.sleep,
                reraise=True,
            )
            try:
                keep(await retrying(despite_lost_workers, self._attempt, route, attempts, turns, response_format, turn))
            except Again as last:
                raise GaveUp("error", last.fault.message) from None
            turn.release.set()

        async with route.prompt_cache.turn(attempts.question) as turn:
            await structured.converse(attempts, judge_model.cap, partial(request, turn))

    async def _attempt(
        self, route: Route, attempts: Attempts, turns: list[Any], response_format: Any, turn: Turn
    ) -> Reply:
        model, question = route.judge_model.model, attempts.question
        send = partial(route.send, attempts, turns, response_format, turn.mark)
        frames = sum(_NATIVE if frame.native else 1 for frame in question.frames)
        tokens = pricing.input_tokens(question) if model.tokens_per_minute else 0
        async with route.gate.hold():
            output = model.max_tokens or route.longest_output
            await self._stop_signal.sleep(max(route.requests.book(1), route.tokens.book(tokens + output)))
            try:
                async with self._calls.hold(), self._frames.hold(lambda: frames) if frames else nullcontext():
                    self._stop_signal.check()
                    if route.spending:
                        reply = await route.spending.buy(attempts, turns, send)
                    else:
                        reply = await send(model.max_tokens)
                        self._budget.count(Reservation(0), reply.cost_usd or 0)  # a later command may set a limit
            except Again as failure:
                if failure.fault.timed_out or failure.fault.kind == "unreachable":
                    turn.release.set()  # waiting for this call could take minutes
                raise
            if reply.input_tokens:
                route.tokens.book(max(reply.input_tokens - tokens, 0))
            return reply


def _backoff(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Again)
    # Rate limits reset by the minute, so their waits must add up to more than one.
    longest = FIRST_WAIT * (150 if error.fault.kind == "busy" else 50)
    wait = min(FIRST_WAIT * 2.0 ** (state.attempt_number - 1), longest)
    return error.fault.retry_after + random.uniform(wait / 2, wait)
