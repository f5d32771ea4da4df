"""Row results and vectors, cached by content."""

import base64
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from framejury.cache.store import TextStore
from framejury.metrics.embedding.engine import Floats
from framejury.progress import Display
from framejury.schemas.hashing import digest

FORMAT = 1  # raise it whenever the same inputs would give another result

# Given the numbers of the rows that are not cached, yields (number, result) pairs, some at a time.
Compute = Callable[[list[int]], Iterable[list[tuple[int, Any]]]]


class Store(TextStore):
    def add_all(self, entries: Iterable[tuple[str, str]]) -> None:
        with self.transaction():
            for key, value in entries:
                self.add(key, value)

    def add_vectors(self, keys: Sequence[str], vectors: Iterable[Floats]) -> None:
        texts = (base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors)
        self.add_all(zip(keys, texts, strict=True))

    def vectors(self, keys: Sequence[str]) -> Floats:
        return np.stack([np.frombuffer(base64.b64decode(self.get(key) or ""), "<f4") for key in keys])

    def results(self, keys: Sequence[str], compute: Compute, progress: bool) -> list[str]:
        """Each row's result as JSON. Equal rows are computed once, and an interrupted run keeps what it has."""
        numbers = {key: n for n, key in enumerate(keys)}
        found = {key: value for key in numbers if (value := self.get(key)) is not None}
        if due := [n for key, n in numbers.items() if key not in found]:
            with Display(len(due), "row", progress) as shown:
                for part in compute(due):
                    new = {keys[n]: json.dumps(result, separators=(",", ":"), allow_nan=False) for n, result in part}
                    self.add_all(new.items())
                    found |= new
                    shown.update(len(part))
        return [found[key] for key in keys]


class InMemory(Store):
    """For one batch of a training loop, which writes no file."""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        return self._entries.get(key)

    def add_all(self, entries: Iterable[tuple[str, str]]) -> None:
        self._entries.update(entries)


def uncached(compute: Compute, rows: int) -> list[Any]:
    """The results of all the rows, in their order."""
    found = dict(chain.from_iterable(compute(list(range(rows)))))
    return [found[n] for n in range(rows)]


def opened(cache: Path) -> closing[Store]:
    return closing(Store(cache / "embeddings"))


def key(*parts: Any) -> str:
    return digest([FORMAT, *parts])
