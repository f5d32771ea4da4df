"""From votes to a verdict. The quorum counts the votes requested, and their order never matters."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

from framejury.schemas.answers import Answer
from framejury.schemas.verdict import Verdict, Vote, failure


def tally(votes: Sequence[Vote], answer: Answer) -> Verdict:
    values = [vote.value for vote in votes if vote.status == "ok"]
    status = "tie" if len(values) == len(votes) else failure(vote.status for vote in votes)
    if not (parts := answer.parts):
        winner = _winner(values, len(votes), answer)
        return Verdict(winner, status if winner is None else "ok", tuple(votes))
    winners = {name: _winner([value[name] for value in values], len(votes), part) for name, part in parts.items()}
    settled = [winner is not None for winner in winners.values()]
    return Verdict(winners if any(settled) else None, "ok" if all(settled) else status, tuple(votes))


def _winner(values: list[Any], requested: int, answer: Answer) -> Any:
    if len(values) <= requested / 2:
        return None
    if answer.type == "scale":
        return median(values)
    first = max(values, key=values.count)
    return first if not answer.closed or values.count(first) > requested / 2 else None


def still_needed(votes: Sequence[Vote], requested: int, answer: Answer) -> int:
    """The fewest further votes that could settle the verdict; 0 once no vote can change it.

    A value held by more than half of the votes requested is both their majority and their median.
    """
    values = [vote.value for vote in votes if vote.status == "ok"]
    columns = [[value[name] for value in values] for name in answer.parts] or [values]
    return min(max(requested // 2 + 1 - min(map(_lead, columns)), 0), requested - len(votes))


def _lead(values: list[Any]) -> int:
    return max(Counter(values).values(), default=0)
