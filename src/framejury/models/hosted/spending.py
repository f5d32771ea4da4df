"""One model's calls under --max-cost: the token cap to send, the money to reserve, and what each call cost."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple

from framejury.models.attempts import Attempts
from framejury.models.budget import Budget
from framejury.models.faults import Again, Unanswered
from framejury.models.hosted import pricing
from framejury.models.judge_models import JudgeModel
from framejury.models.limits import StopSignal
from framejury.schemas.call import Question, Reply
from framejury.schemas.hashing import digest
from framejury.schemas.settings import Settings

GROWTH = 4  # a cap is this many times the cap that cut the reply off
_SMALLEST_CAP = 128
_LONE_TRIES = 3
_STOP_TOKENS = 8  # which some servers count on top of the cap


class Room(NamedTuple):
    """The token cap that a call should get, and the least that is worth sending when money is short."""

    least: int | None
    most: int | None


class Spending:
    """What a run has learnt about the cost of one model. The ledger keeps what the next command must know too."""

    def __init__(self, judge_model: JudgeModel, settings: Settings, budget: Budget, stop_signal: StopSignal) -> None:
        self._judge_model, self._settings = judge_model, settings
        self._budget, self._stop_signal = budget, stop_signal
        self._longest: Counter[Any] = Counter()  # reply, by the answer's form
        self._lone_tries = _LONE_TRIES if pricing.price(judge_model.model, 1, 1) else 0
        judge = digest(judge_model.identity.name)[:12]  # the name itself may be a private path
        self._miscount_entry, self._uncapped_entry = f"input factor of {judge}", f"uncapped reply of {judge}"

    @property
    def _miscount(self) -> float:
        """Above 1 for a server that counts more input than we allow for."""
        return self._budget.ledger.values.get(self._miscount_entry, 1)

    @property
    def _uncapped(self) -> int:
        """The longest reply that our cap did not bound, or 0."""
        return int(self._budget.ledger.values.get(self._uncapped_entry, 0))

    @property
    def _obeys_cap(self) -> bool:
        return not (self._uncapped or pricing.thinks_past_cap(self._judge_model.model))

    def check(self, attempts: Attempts) -> None:
        """Refuse a budget that is too small for this call, while nothing is spent yet."""
        if self._budget.untouched:
            needed = self.worst(attempts.question, [], self._room(attempts).least)
            if needed > self._budget.limit:
                raise self._stop_signal.stop(self.too_little(needed))

    async def buy(self, attempts: Attempts, turns: list[Any], send: Callable[[int | None], Awaitable[Reply]]) -> Reply:
        """Wait until the call's worst case is set aside, and `send` it with a token cap that keeps within that."""
        question, room = attempts.question, self._room(attempts)

        @cache
        def worst_for(_miscount: float, _uncapped: int) -> float:  # either may grow while the call waits
            return self.worst(question, turns, room.most)

        def wanted() -> float:
            # A model's first call goes alone, to learn how its server counts the input.
            return math.inf if self._lone_tries else worst_for(self._miscount, self._uncapped)

        async with self._budget.reserve(wanted) as reservation:
            self._stop_signal.check()
            (least, cap), worst = room, worst_for(self._miscount, self._uncapped)
            if worst > reservation.amount:
                needed = self.worst(question, turns, least)
                if needed > reservation.amount or cap is None or least is None:
                    raise self._stop_signal.stop(self.too_little(needed))
                cap = least + int((cap - least) * (reservation.amount - needed) / (worst - needed))
                worst = self.worst(question, turns, cap)
            self._lone_tries = max(self._lone_tries - 1, 0)
            self._budget.count(reservation, worst)  # until more is known
            reply = None
            try:
                reply = await send(cap)
                self._learn(attempts, turns, reply, cap)
                return reply
            except (Again, Unanswered) as failure:
                if not failure.billed:  # the provider turned it away
                    self._budget.count(reservation, 0)
                raise
            finally:
                if reply and is_accounted(reply):
                    self._budget.count(reservation, reply.cost_usd or 0)
                else:
                    self._budget.assumed += reservation.cost

    def worst(self, question: Question, turns: list[Any], cap: int | None) -> float:
        """The most that a call with this token cap may cost. Where no cap holds, the model's own limit does."""
        if not self._obeys_cap:
            cap = max(pricing.output_limit(self._judge_model.model), self._uncapped) + (cap or 0)
        return pricing.worst_case(self._judge_model, question, turns, cap, self._miscount)

    def too_little(self, needed: float) -> Exception:
        return self._budget.too_little(self._judge_model.identity.name, needed, self._obeys_cap)

    def check_cap(self, reply: Reply) -> None:
        """Note a reply that shows that the cap does not hold: it is longer, or its thinking is counted apart."""
        length = reply.output_tokens or 0
        if reply.hidden_tokens or length > (reply.max_tokens or math.inf) + _STOP_TOKENS:
            self._budget.ledger.set(self._uncapped_entry, max(self._uncapped, length))

    def _room(self, attempts: Attempts) -> Room:
        """The cap starts with room for the answer and for thought, and only grows: a reply that is cut is wasted."""
        model, question = self._judge_model.model, attempts.question
        usual = pricing.output_cap(self._judge_model, question, self._settings)
        if usual is None or model.max_tokens:
            return Room(usual, usual)
        longest = self._longest[question.answer.response_model()]
        cut = max((call.reply.max_tokens or 0 for call in attempts.calls if call.reply.finish == "length"), default=0)
        least = max(2 * longest or usual // GROWTH, 2 * cut, pricing.thinking_budget(model) + _SMALLEST_CAP)
        most = max(usual, GROWTH * max(longest, cut), least)
        ceiling = pricing.longest_output(model, question)
        return Room(min(least if self._obeys_cap else most, ceiling), min(most, ceiling))

    def _learn(self, attempts: Attempts, turns: list[Any], reply: Reply, cap: int | None) -> None:
        model, question = self._judge_model.model, attempts.question
        self._lone_tries = 0
        if (ratio := (reply.input_tokens or 0) / pricing.at_most(question, turns, model.name)) > 1:
            self._budget.ledger.set(self._miscount_entry, max(self._miscount, 1.25 * ratio))
        self.check_cap(reply)
        form = question.answer.response_model()
        self._longest[form] = max(self._longest[form], reply.output_tokens or 0)
        if reply.finish == "length" and cap and not model.max_tokens:
            earlier = [call.reply for call in attempts.calls[-1:]]
            lowered = (reply.max_tokens or 0) < cap
            highest = lowered or cap >= pricing.longest_output(model, question)
            if highest or (earlier and all(map(_ends_short, [*earlier, reply]))):
                reply.max_tokens = None  # the limit is the model's own, so more room would not help


def is_accounted(reply: Reply) -> bool:
    """Whether its cost can be trusted."""
    return reply.cost_usd is not None and bool(reply.input_tokens) and bool(reply.output_tokens or not reply.text)


def _ends_short(reply: Reply) -> bool:
    """Whether something other than our cap cut it off."""
    return reply.finish == "length" and 0 < (reply.output_tokens or 0) < (reply.max_tokens or 0) // 2
