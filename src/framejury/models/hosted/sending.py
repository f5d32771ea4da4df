"""Sending one request, and what its failure means: try again, lose this vote, or stop the run."""

import time
from typing import Any, Protocol

from framejury.models.attempts import Attempts, cut_prompt, is_ollama, size_for, with_context
from framejury.models.faults import (
    FIXES,
    Again,
    Fault,
    Unanswered,
    cap_leaves_no_room,
    overflows_context,
    refused_default,
)
from framejury.models.hosted.transport import Outgoing, Transport, as_sent
from framejury.models.judge_models import JudgeModel
from framejury.models.limits import AdaptiveGate, Pace, StopSignal
from framejury.schemas.call import Reply
from framejury.schemas.errors import RunStopped
from framejury.schemas.settings import Settings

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
