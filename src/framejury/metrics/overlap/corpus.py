"""Rows as integer tokens and n-gram counts. Each distinct text is tokenized and counted once."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framejury.metrics.overlap.tokens import Tokenizer
from framejury.stats.pooling import Floats

Ints = NDArray[np.int64]


class Rows(NamedTuple):
    candidates: Sequence[str]
    references: Sequence[Sequence[str]]  # at least one for each candidate
    sets: Sequence[int]  # the set that each row is scored within, numbered from 0: CIDEr's idf is a set's own
    documents: Sequence[int] | None = None  # rows with one number count once in that idf; by default, each row counts


class Grams(NamedTuple):
    """The n-grams of one order, as a sparse table of texts by n-grams."""

    kinds: int  # the number of distinct n-grams
    spellings: Ints  # of each n-gram, ascending: its first n - 1 tokens' number, times the words, plus its last token
    starts: Ints  # text t has the entries from starts[t] to starts[t + 1]
    gram: NDArray[np.int32]
    times: NDArray[np.int32]
    # For each n-gram that a pair shares: the pair, and its entries in the candidate and in the reference.
    pair: Ints
    ours: Ints
    theirs: Ints


class Corpus:
    """A pair is a row with one of its references. Pairs are in the rows' order."""

    def __init__(self, rows: Rows, tokenize: Tokenizer) -> None:
        self.rows, self.tokenize = rows, tokenize
        references = list(chain.from_iterable(rows.references))
        self.texts = list(dict.fromkeys(chain(rows.candidates, references)))
        place = {text: n for n, text in enumerate(self.texts)}
        self.words = list(map(tokenize, self.texts))
        self.length = np.array(list(map(len, self.words)), dtype=np.int64)  # of each text
        self.candidate = np.array([place[text] for text in rows.candidates], dtype=np.int64)  # each row's text
        self.reference = np.array([place[text] for text in references], dtype=np.int64)  # each pair's text
        self.references = np.array(list(map(len, rows.references)), dtype=np.int64)  # how many each row has
        self.row = np.repeat(np.arange(len(self.candidate)), self.references)  # of each pair
        self.first = np.cumsum(self.references) - self.references  # each row's first pair
        self._orders: list[Grams] = []

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return {word: n for n, word in enumerate(dict.fromkeys(chain.from_iterable(self.words)))}

    @cached_property
    def tokens(self) -> Ints:
        """All texts' tokens as numbers, end to end."""
        numbers = map(self.vocabulary.__getitem__, chain.from_iterable(self.words))
        return np.fromiter(numbers, np.int64, self.length.sum())

    def grams(self, order: int) -> Grams:
        while len(self._orders) < order:
            self._orders.append(self._next_order())
        return self._orders[order - 1]

    def _next_order(self) -> Grams:
        """An n-gram is numbered by its first n - 1 tokens' number and its last token."""
        shorter, tokens = len(self._orders), self.tokens
        text = np.repeat(np.arange(len(self.texts)), self.length)
        if not shorter:
            self._at, self._numbers = np.arange(len(tokens)), tokens
            spellings = np.arange(len(self.vocabulary))
        else:
            fits = self._at + shorter < np.cumsum(self.length)[text[self._at]]
            self._at = self._at[fits]
            joined = self._numbers[fits] * self._orders[0].kinds + tokens[self._at + shorter]
            spellings, self._numbers = np.unique(joined, return_inverse=True)
        kinds = max(len(spellings), 1)
        keys, count = np.unique(text[self._at] * kinds + self._numbers, return_counts=True)
        starts = np.searchsorted(keys, np.arange(len(self.texts) + 1) * kinds)
        gram = keys % kinds
        pair, theirs = entries(starts, self.reference)
        ours, shared = find(keys, self.candidate[self.row[pair]] * kinds + gram[theirs])
        table = starts, gram.astype(np.int32), count.astype(np.int32)
        return Grams(kinds, spellings, *table, pair[shared], ours[shared], theirs[shared])


def entries(starts: Ints, texts: Ints) -> tuple[Ints, Ints]:
    """Every entry of each of `texts`: the text's position in `texts`, and the entry."""
    sizes = starts[texts + 1] - starts[texts]
    owner = np.repeat(np.arange(len(texts)), sizes)
    return owner, np.arange(len(owner)) + (starts[texts] - np.cumsum(sizes) + sizes)[owner]


def find(keys: Ints, wanted: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """Where each of `wanted` is, or would go, in the sorted `keys`, and whether it is there."""
    place = np.searchsorted(keys, wanted)
    return place, keys.take(place, mode="clip") == wanted if len(keys) else np.zeros(len(wanted), np.bool_)


def ratio(above: Floats | Ints, below: Floats | Ints) -> Floats:
    """0 where `below` is 0."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below != 0)
