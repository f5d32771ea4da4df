"""Sending one request, and what its failure means: try again, lose this vote, or stop the run."""

import time
from dataclasses import replace
from typing import Any, Protocol

from framejury.models.attempts import Attempts, CutPrompt, cut_prompt, is_ollama, size_for, with_context
from framejury.models.faults import FIXES, Fault, Unanswered, cap_leaves_no_room, overflows_context, refused_default
from framejury.models.hosted.structured import format_in_words
from framejury.models.hosted.transport import Outgoing, Transport
from framejury.models.judge_models import JudgeModel
from framejury.models.limits import AdaptiveGate, Pace, StopSignal
from framejury.schemas.call import Reply
from framejury.schemas.errors import RunStopped
from framejury.schemas.settings import Settings

LONGEST_RETRY_AFTER = 600
TYPICAL_OUTPUT = 150  # tokens, until a model's replies show more


class Workers(Protocol):
    async def start(self) -> None: ...
    async def send(self, outgoing: Outgoing) -> Reply | Fault: ...


class Again(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Route:
    """What a run has learnt about one model."""

    def __init__(self, judge_model: JudgeModel, concurrency: int) -> None:
        self.judge_model = judge_model
        self.gate = AdaptiveGate(concurrency)
        self.requests = Pace(judge_model.model.requests_per_minute)
        self.tokens = Pace(judge_model.model.tokens_per_minute)
        self.dropped: set[str] = set()
        self.dropping: dict[str, set[str]] = {}  # by call: an error's wording alone proves nothing
        self.timeouts = 0
        self.context = 0  # asked of Ollama. It only grows, as each change loads the model again
        self.highest_cap: int | None = None  # once the model has refused a cap that the budget chose
        self.uncapped: set[str] = set()  # the calls whose prompt leaves no room for the budget's cap
        self.longest_output = TYPICAL_OUTPUT
        self.dearest: float | None = None
        self.failing: dict[str, int] = {}  # failures of each call since the last reply


class Sender:
    """`answering` are the judges that have replied, in this run or from the cache."""

    def __init__(
        self, transport: Transport | Workers, settings: Settings, stop_signal: StopSignal, answering: set[str]
    ) -> None:
        self._transport, self._settings = transport, settings
        self._stop_signal, self._answering = stop_signal, answering
        self.sending = 0

    async def send(
        self,
        route: Route,
        attempts: Attempts,
        turns: list[Any],
        response_format: Any,
        cap: int | None,
        mark: int | None,
    ) -> Reply:
        """The budget counts on the token cap `cap`. It may be lowered, and left out only if the context is tighter."""
        cap = None if attempts.key in route.uncapped else cap and min(cap, route.highest_cap or cap)
        model, timeout = route.judge_model.model.model_copy(update={"max_tokens": cap}), self._settings.timeout
        dropped = sorted(route.dropped | route.dropping.get(attempts.key, set()))
        wanted = {
            **route.judge_model.identity.settings,
            "response_format": response_format if route.judge_model.sends_schema else None,
            "max_tokens": model.max_tokens,
        }
        sent = {name: value for name, value in wanted.items() if value is not None and name not in dropped}
        question = attempts.question
        if "response_format" not in sent:
            question = replace(question, text=f"{question.text}\n\n{format_in_words(question.answer)}")
        if is_ollama(model.name):
            route.context = max(route.context, size_for(question, turns, cap))
            sent = with_context(sent, route.context)
        sent_at = time.monotonic()
        self.sending += 1
        try:
            outcome = await self._transport.send(Outgoing(model, question, turns, sent, dropped, timeout, mark))
        finally:
            self.sending -= 1
        if isinstance(outcome, Fault):
            raise self._failure(route, attempts.key, outcome, sent, sent_at)
        route.dropped |= route.dropping.pop(attempts.key, set())
        route.gate.widen()
        route.failing.clear()
        self._answering.add(route.judge_model.identity.name)
        cut = cut_prompt(question.text, outcome, model.name, sent.get("num_ctx"))
        if cut and not attempts.cut(outcome):  # once stored, it would pass for an answer
            raise CutPrompt(cut)
        return outcome

    def _failure(self, route: Route, key: str, fault: Fault, sent: dict[str, Any], sent_at: float) -> BaseException:
        """What an error means: try again, lose this vote, or stop the run."""
        name, words = route.judge_model.identity.name, fault.message.lower()

        def stop(fix: str) -> BaseException:
            message = f"{name}: {fix}, then run the same command again.\nThe error was: {fault.message}"
            return self._stop_signal.stop(RunStopped(message))

        if overflows_context(fault) and "max_tokens" in sent and not route.judge_model.model.max_tokens:
            route.uncapped.add(key)
            return Again(fault)
        if fault.kind == "token-cap" or cap_leaves_no_room(fault, sent.get("max_tokens")):
            if route.judge_model.model.max_tokens or sent.get("max_tokens", 0) <= TYPICAL_OUTPUT:
                return stop(FIXES["token-cap"])
            route.highest_cap = min(sent["max_tokens"] // 2, route.highest_cap or sent["max_tokens"])
            return Again(fault)
        if fault.kind == "too-long" and "num_ctx" in sent:
            advice = f"num_ctx was {sent['num_ctx']}: raise it in the model's params, if the model can hold more"
            return Unanswered("too-long", f"{fault.message}. {advice}")
        if fault.kind in ("too-long", "refused"):
            return Unanswered("too-long" if fault.kind == "too-long" else "refused", fault.message)
        if fault.retry_after > LONGEST_RETRY_AFTER:
            return stop(f"The provider asks for a pause of {fault.retry_after / 60:.0f} minutes. Wait")
        if fault.kind == "busy":
            route.gate.narrow(sent_at)
            if name in self._answering:
                return Again(fault)
        if (default := refused_default(fault)) in sent:
            if default == "temperature" and route.judge_model.model.temperature is not None:
                return stop("The model does not take this temperature. Leave --temperature out")
            route.dropping.setdefault(key, set()).add(default)
            return Again(fault)
        if fault.kind == "rejected" and ("unsupportedparams" in words or "does not support parameters" in words):
            return stop("The model does not take one of the settings. Remove it")
        failures = route.failing[key] = route.failing.get(key, 0) + 1
        # A server that has answered may only be restarting, so it gets longer.
        answered = name in self._answering
        if fault.kind in FIXES and (fault.kind != "unreachable" or failures > (7 if answered else 2)):
            return stop(FIXES[fault.kind])
        route.timeouts += fault.timed_out
        if fault.timed_out and not answered and min(failures, route.timeouts) >= 3:
            return stop("The endpoint does not answer. Check its server, or raise --timeout")
        hopeless = sum(count >= {"rejected": 1, "busy": 8}.get(fault.kind, 4) for count in route.failing.values())
        if hopeless >= (200 if answered else 8):
            return stop("Every call is failing. Check the model, its settings and its server")
        return Unanswered("error", fault.message) if fault.kind == "rejected" else Again(fault)
