"""--dry-run: walk the protocol through the cache, and count what would have to be bought."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from framejury.models.attempts import Attempts
from framejury.models.client import Client
from framejury.models.judge_models import JudgeModel
from framejury.schemas.answers import Answer
from framejury.schemas.call import Question
from framejury.schemas.settings import BATCH_DISCOUNT
from framejury.schemas.verdict import Place, Reading, Vote

if TYPE_CHECKING:
    from framejury.models.hosted.prompt_caches import SharedStarts, Start

_FACTS_PER_SENTENCE = 3


class DryClient(Client):
    """Sends nothing. Each missing reply gets a stand-in, so that the steps after it are counted too."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tally: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._counted: set[str] = set()
        self._starts: dict[str, tuple[SharedStarts, list[list[Start]]]] = {}

    async def request(self, attempts: Attempts, place: Place) -> Vote:
        judge_model, answer = self.judge_models[attempts.judge.name], attempts.question.answer
        if attempts.key not in self._counted:
            self._counted.add(attempts.key)
            self._tally[judge_model.identity.name]["calls"] += 1
            if not judge_model.local:
                from framejury.models.hosted import pricing

                output = 100 if answer.reason or not answer.closed else 10 * len(answer.leaves)
                if answer.each:  # an entry's reason is brief
                    output = min(output, 50) * (answer.count or 1)
                self._tally[judge_model.identity.name].update(
                    input_tokens=pricing.input_tokens(attempts.question, judge_model.model.name),
                    output_tokens=min(output, judge_model.cap or output),
                )
                self._announce(judge_model, attempts.question)
        value = stand_in(answer, f"{attempts.key[:6]} {place.subject}")  # other questions get other replies
        if answer.each:
            value = [Reading("ok", one) for one in value]
        return attempts.vote(Reading("ok", value))

    def estimates(self) -> list[dict[str, Any]]:
        """For each model: the calls still to send, with their tokens and cost."""
        rows = []
        for name, judge_model in self.judge_models.items():
            self._count_shared(name)
            tally = self._tally[name]
            counts = {part: tally[part] for part in ("calls", "input_tokens", "output_tokens")}
            plain = self._cost(judge_model, 0, 0)
            # In a batch no call can wait for another, so no saving is counted on.
            cached = plain if self.settings.batch else self._cost(judge_model, tally["read"], tally["written"])
            rows.append({"model": name, **counts, "cost_usd": plain, "cost_usd_with_prompt_caches": cached})
        return rows

    def _cost(self, judge_model: JudgeModel, read: int, written: int) -> float | None:
        tally = self._tally[judge_model.identity.name]
        if judge_model.local or not (calls := tally["calls"]):
            return 0.0
        from framejury.models.hosted import pricing

        # Priced as average calls, since a long context can cost more for each token.
        totals = (tally["input_tokens"], tally["output_tokens"], read, written)
        price = pricing.price(judge_model.model, *(total // calls for total in totals))
        return None if price is None else price * calls * (BATCH_DISCOUNT if self.settings.batch else 1)

    def _announce(self, judge_model: JudgeModel, question: Question) -> None:
        from framejury.models.hosted import pricing, prompt_caches

        if (name := judge_model.identity.name) not in self._starts:
            self._starts[name] = prompt_caches.SharedStarts(judge_model.model), []
        shared, calls = self._starts[name]
        if starts := shared.announce(question):
            media = pricing.of_frames(question.frames, judge_model.model.name)
            each = pricing.count(question.text) / max(len(question.text), 1)  # counted as the whole input is
            calls.append([start._replace(tokens=media + int(start.end * each)) for start in starts])

    def _count_shared(self, name: str) -> None:
        """The tokens that a provider's prompt cache would take in, and give back."""
        if name in self._starts:
            from framejury.models.hosted.prompt_caches import marker

            (shared, calls), seen = self._starts.pop(name), set()
            for start in filter(None, map(shared.choose, calls)):
                if start.digest in seen:
                    self._tally[name]["read"] += start.tokens
                elif marker(self.judge_models[name].model):
                    self._tally[name]["written"] += start.tokens
                seen.add(start.digest)


def stand_in(answer: Answer, subject: str) -> Any:
    """A value in place of a reply; for an `each` answer, a list with one for each entry."""
    if answer.each:
        return [stand_in(answer.single(), f"{n}: {subject}") for n in range(answer.count or 0)]
    if answer.type == "list":
        return [f"{n}: {subject[:80]}" for n in range(answer.count or _FACTS_PER_SENTENCE)]
    if parts := answer.parts:
        return {name: stand_in(part, subject) for name, part in parts.items()}
    if answer.type == "scale":
        return answer.min
    if answer.type == "choice":
        return answer.options[0]
    return False if answer.type == "bool" else subject  # "false" takes the longer branch of mfactsum
