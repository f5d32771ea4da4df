"""From votes to a verdict. The quorum counts the votes requested, and their order never matters."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

from framejury.schemas.answers import Answer
from framejury.schemas.hashing import digest
from framejury.schemas.manifest import Rules
from framejury.schemas.verdict import Verdict, Vote, failure

NONE = -1  # the option "none of these"
_GLUE = r"(?:both|all|and|n?or|n?either|none|only|not|but|of|are|is|correct|true|right|wrong|false|[和与或都]|\W)"
_POINTER = re.compile(
    rf"(?i)^(?=\W*\w\W*\w){_GLUE}*+(?:[a-h](?![a-z]){_GLUE}*+)+$"  # nothing but letters, as in "both A and B"
    r"|\bthe above(?: are| is| but| except|\W*$)"
    r"|\b(?:all|none|both|neither)(?: of)?(?: the)? (?:above|below|preceding|previous|first two)\W*$"
    r"|\b(?:above|preceding|previous|following|first|second|third|last)(?: two| three)? (?:option|choice|answer)s?\b"
    r"|\b(?:options?|choices?|answers?|same as) \(?(?-i:[A-H1-8])\b|\b(?:option|choice|answer)s? (?:above|below)"
    r"|^(?:以上|上述)"
)


def refer_to_each_other(options: Sequence[str]) -> bool:
    """Whether an option names others by letter or place. If all are letters, they name something in the question."""
    return 0 < sum(bool(_POINTER.search(str(option))) for option in options) < len(options)


def option_orders(rules: Rules, item_id: str, key: int, count: int) -> list[list[int]]:
    """One order for each time that a choice is asked. `key` tells apart the questions of one row."""
    order = list(range(count))
    if rules.shuffle:  # by hash, which no release of Python or numpy can change
        order.sort(key=lambda n: digest([rules.seed, item_id, key, n]))
    return [order[turn:] + order[:turn] for turn in range(count if rules.rotations else 1)]


def option_index(letter: str, order: Sequence[int]) -> int:
    """The option that had this letter when the options were shown in this order."""
    return [*order, NONE][ord(letter) - ord("A")]


def decide(votes: Sequence[Vote], answer: Answer, orders: Sequence[Sequence[int]] = ()) -> Verdict:
    """A question's verdict. A choice with `orders` goes to the option that wins in most of them."""
    if not orders:
        return tally(votes, answer)
    turns = [tally([vote for vote in votes if vote.rotation == n], answer) for n in range(len(orders))]
    picks = [option_index(turn.value, order) for turn, order in zip(turns, orders, strict=True) if turn.status == "ok"]
    if winners := [pick for pick in picks if picks.count(pick) > len(orders) / 2]:
        return Verdict(winners[0], "ok", tuple(votes))
    lost = [turn.status for turn in turns if turn.status not in ("ok", "tie")]
    if lost:
        return Verdict(None, failure(lost), tuple(votes))
    split = tuple(option_index(one.value, orders[one.rotation]) for one in votes if one.status == "ok")
    return Verdict(None, "tie", tuple(votes), split)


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
