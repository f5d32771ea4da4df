"""Texts as tokens, and their vectors: each distinct text once, in chunks that bound memory."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framejury.metrics.embedding.engine import Engine, Floats, Vectors, batched
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item

_SLICE = 1024  # texts given to the tokenizer at once; its own records are many times the size of ours


class Text(NamedTuple):
    ids: NDArray[np.int32]
    cut: bool
    empty: bool  # it has only the special tokens


class Texts:
    """`limit` is the most tokens that the model takes. A `fixed` model needs every text padded to it."""

    def __init__(self, tokenizer: Any, limit: int, fixed: bool = False) -> None:
        self.tokenizer, self._limit, self._fixed = tokenizer, limit, fixed
        self._specials = len(tokenizer("")["input_ids"])
        self._known: dict[str, Text] = {}
        self._kept = 0

    def __getitem__(self, text: str) -> Text:
        return self._known[text]

    def add(self, texts: Iterable[str]) -> None:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        for first in range(0, len(new), _SLICE):
            part = new[first : first + _SLICE]
            for text, ids in zip(part, self._ids(part, self._limit + 1), strict=True):
                if cut := len(ids) > self._limit:
                    [ids] = self._ids([text], self._limit)
                self._known[text] = Text(np.array(ids, np.int32), cut, len(ids) <= self._specials)

    def forget(self) -> None:
        """Drop all texts but those that were known at `keep()`."""
        while len(self._known) > self._kept:
            self._known.popitem()

    def keep(self) -> None:
        self._kept = len(self._known)

    def encoded(self, rows: Sequence[Sequence[str]], engine: Engine) -> Iterator[tuple[range, dict[str, Vectors]]]:
        """Runs of rows, with the vectors of their texts. The dictionary is emptied when the next run is asked for.

        A text that a later run needs too is carried over, as far as there is room.
        """
        self.add(text for row in rows for text in row)
        last_use = {text: n for n, row in enumerate(rows) for text in row}
        held: dict[str, Vectors] = {}
        first = 0
        while first < len(rows):
            new: dict[str, None] = {}
            end, tokens = first, 0
            while end < len(rows) and tokens < engine.room:
                for text in rows[end]:
                    if text not in held and text not in new:
                        new[text] = None
                        tokens += self._width(text)
                end += 1
            held.update(self._encode(list(new), engine))
            yield range(first, end), held
            kept, tokens = {}, 0
            for text in held:
                if last_use[text] >= end and (tokens := tokens + len(self[text].ids)) <= engine.room:
                    kept[text] = held[text] * 1 if text in new else held[text]  # a copy, which frees its batch
            held.clear()
            held, first = kept, end

    def _encode(self, texts: list[str], engine: Engine) -> Iterator[tuple[str, Vectors]]:
        widths = [self._width(text) for text in texts]

        def work(batch: list[int]) -> Vectors:
            tokens = [self[texts[n]].ids for n in batch]
            mask = np.arange(widths[batch[0]]) < np.array([len(ids) for ids in tokens])[:, None]
            ids = np.full(mask.shape, self.tokenizer.pad_token_id or 0, np.int64)
            ids[mask] = np.concatenate(tokens)
            return engine.run(ids=ids, mask=mask.astype(np.int64))

        for batch, vectors in batched(engine, widths, work):
            for row, n in enumerate(batch):
                yield texts[n], vectors[row, : len(self[texts[n]].ids)]

    def _width(self, text: str) -> int:
        return self._limit if self._fixed else max(len(self[text].ids), 1)

    def _ids(self, texts: list[str], limit: int) -> list[list[int]]:
        found: list[list[int]] = self.tokenizer(
            texts, truncation=True, max_length=limit, return_attention_mask=False, return_token_type_ids=False
        )["input_ids"]
        return found


class Idf:
    """ln((N + 1) / (df + 1)) over N documents."""

    def __init__(self, documents: Iterable[Iterable[Hashable]]) -> None:
        counts: Counter[Hashable] = Counter()
        total = 0
        for document in documents:
            counts.update(set(document))
            total += 1
        self._unseen = math.log(total + 1)
        self._weights = {term: math.log((total + 1) / (count + 1)) for term, count in counts.items()}
        self.mean = math.fsum(self._weights.values()) / len(counts)

    def weights(self, terms: Iterable[Hashable]) -> Floats:
        return np.array([self._weights.get(term, self._unseen) for term in terms])


def idf_corpus(items: Sequence[Item]) -> list[str]:
    """Each id's references once, however many systems there are, so that adding a system moves no score."""
    listed = {(item.id, tuple(sorted(text.strip() for text in item.get("references", ())))) for item in items}
    if not (corpus := sorted(text for _, references in listed for text in references)):
        raise InputError("--idf is counted over the references, and the rows have none. Add them, or leave it out.")
    return corpus


def weighted(values: Floats, weights: Floats) -> float | None:
    """None if nothing has weight, as under idf when every token is in every reference."""
    total = weights.sum()
    return float(values @ weights / total) if total else None


def harmonic(precision: float | None, recall: float | None) -> float | None:
    """0 where the signs differ: cosines can be negative, and the formula has a pole there."""
    if precision is None or recall is None:
        return None
    return 2 * precision * recall / (precision + recall) if precision * recall > 0 else 0.0


def best(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def inert(text: str, tokenizer: Any) -> str:
    """With anything that spells a special token, such as <image>, broken by a space so that it stays text."""
    for token in tokenizer.get_added_vocab() if "<" in text else ():
        text = text.replace(token, token.replace("<", "< ", 1))
    return text
