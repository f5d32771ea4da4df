"""What a family of metrics offers to `score` and to `Scorer`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from framejury.schemas.item import Item
from framejury.schemas.score import Metric, Score

# From items to each metric's values, in the items' order. A value is None where `score` would give none.
ScoreBatch = Callable[[Sequence[Item]], dict[str, list[float | None]]]


class CacheFolder(Protocol):
    """All that a family needs of the cache: a place for what is slow to make again."""

    @property
    def folder(self) -> Path: ...


@dataclass
class Scored:
    scores: dict[Metric, list[Score]] = field(default_factory=dict)  # one for each item, in the items' order
    grounding: Iterable[dict[str, Any]] = ()  # the lines of grounding.jsonl
    warnings: list[str] = field(default_factory=list)


class Family(Protocol):
    """Made as `Family(names, settings, items, cache)`, which is quick and raises InputError for bad settings."""

    def __init__(self, names: Sequence[str], settings: Any, items: Sequence[Item], cache: CacheFolder) -> None: ...

    def signature(self) -> dict[str, str]:
        """Its parts of the signature: all that changes its scores' meaning."""

    def score(self) -> Scored:
        """Score the items of every system together, so that what they share is computed once."""

    def batch_scorer(self) -> ScoreBatch:
        """A function that scores other candidates for the items' ids, with their idf, and keeps nothing of them."""
