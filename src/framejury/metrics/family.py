"""What a family of metrics offers to `score`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from framejury.cache.store import Cache
from framejury.schemas.item import Item
from framejury.schemas.score import Metric, Score


@dataclass
class Scored:
    scores: dict[Metric, list[Score]] = field(default_factory=dict)  # one for each item, in the items' order
    grounding: Iterable[dict[str, Any]] = ()  # the lines of grounding.jsonl
    warnings: list[str] = field(default_factory=list)


class Family(Protocol):
    """Made as `Family(names, settings, items, cache)`, which is quick and raises InputError for bad settings."""

    def __init__(self, names: Sequence[str], settings: Any, items: Sequence[Item], cache: Cache) -> None: ...

    def signature(self) -> dict[str, str]:
        """Its parts of the signature: all that changes its scores' meaning."""

    def score(self) -> Scored:
        """Score the items of every system together, so that what they share is computed once."""
