"""BLEU's statistics for each row: the two lengths, the matches of each order, then the n-grams of each order."""

from functools import cache
from typing import Any

import numpy as np

from framejury.metrics.overlap.corpus import Corpus, Ints, Rows
from framejury.stats.pooling import Floats


def bleu_stats(corpus: Corpus, orders: int) -> Ints:
    length, theirs = corpus.length[corpus.candidate], corpus.length[corpus.reference]
    # The reference that is closest in length, and the shorter of two as close.
    span = theirs.max() + 1
    closest = np.minimum.reduceat(abs(theirs - length[corpus.row]) * span + theirs, corpus.first) % span
    matches = [_matches(corpus, order) for order in range(1, orders + 1)]
    return np.column_stack([length, closest, *matches, *(np.maximum(length - n, 0) for n in range(orders))])


def _matches(corpus: Corpus, order: int) -> Ints:
    """An n-gram counts at most as often as it occurs in any one reference."""
    grams = corpus.grams(order)
    keys, which = np.unique(corpus.row[grams.pair] * grams.kinds + grams.gram[grams.ours], return_inverse=True)
    clipped = np.zeros(len(keys), dtype=np.int32)
    np.maximum.at(clipped, which, np.minimum(grams.times[grams.ours], grams.times[grams.theirs]))
    return np.bincount(keys // grams.kinds, clipped, len(corpus.candidate)).astype(np.int64)


def sacrebleu_stats(rows: Rows, tokenized: bool) -> tuple[Floats, Ints]:
    """Each row's sentence BLEU, from 0 to 1, and its statistics."""
    scorer = _scorer(tokenized, effective_order=True)
    sentence = cache(scorer.sentence_score)
    found = [sentence(text, tuple(others)) for text, others in zip(rows.candidates, rows.references, strict=True)]
    stats = np.array([[one.sys_len, one.ref_len, *one.counts, *one.totals] for one in found], dtype=np.int64)
    return np.minimum([one.score / 100 for one in found], 1), stats  # a perfect score comes as 100.00000000000004


def sacrebleu_signature(references: set[int], tokenized: bool) -> str:
    """The corpus score's, for rows that have these numbers of references."""
    scorer = _scorer(tokenized, effective_order=False)
    scorer.num_refs = min(references) if len(references) == 1 else -1
    return str(scorer.get_signature())


def _scorer(tokenized: bool, effective_order: bool) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(tokenize="none" if tokenized else "13a", lowercase=tokenized, effective_order=effective_order)
