"""METEOR without Java: version 1.5 (Denkowski and Lavie 2014) and the original (Banerjee and Lavie 2005).

Both take lower-cased tokens: a candidate for each row, and a list of references for each row.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from framejury.metrics.overlap.meteor import wordnet
from framejury.stats.meteor import meteor_pool

__all__ = ["meteor_2005", "meteor_stats"]

DELTA = 0.75  # the weight of a content word; a function word has the rest


def meteor_stats(
    candidates: list[list[str]], references: list[list[list[str]]], cache_folder: Path
) -> NDArray[np.float64]:
    """Each row's statistics against its best reference, shaped (rows, 6), for `meteor_pool`.

    The first call indexes the paraphrase table into `cache_folder`.
    """
    function_words = wordnet.function_words()  # before Numba is imported: this reports a missing extra
    from framejury.metrics.overlap.meteor.aligner import align
    from framejury.metrics.overlap.meteor.corpus import Corpus
    from framejury.metrics.overlap.meteor.normalise import normalise
    from framejury.metrics.overlap.meteor.paraphrases import Table
    from framejury.metrics.overlap.meteor.stemmer import stem

    if not candidates:
        return np.zeros((0, 6))
    corpus = Corpus(candidates, references, normalise)
    weights = np.array([1 - DELTA if word in function_words else DELTA for word in corpus.vocabulary])[corpus.words]
    totals = align(corpus.graph(stem, Table(cache_folder)), corpus.pairs, weights, False)
    in_candidate, in_reference, chunks, matched = totals.T
    chunks[(chunks == 1) & (matched == np.diff(corpus.starts)[corpus.pairs].sum(axis=1))] = 0
    lengths = np.diff(np.cumsum(np.append(0, weights))[corpus.starts])[corpus.pairs]
    stats = np.column_stack([lengths, in_candidate, in_reference, chunks, matched / 2])
    return stats[corpus.best(meteor_pool(stats))]


def meteor_2005(candidates: list[list[str]], references: list[list[list[str]]]) -> NDArray[np.float64]:
    """Each row's score against its best reference. Words match exactly, then by stem, then as WordNet synonyms."""
    wordnet.tables_folder()  # before Numba is imported: this reports a missing extra
    from framejury.metrics.overlap.meteor.aligner import align
    from framejury.metrics.overlap.meteor.corpus import Corpus
    from framejury.metrics.overlap.meteor.stemmer import stem

    if not candidates:
        return np.zeros(0)
    corpus = Corpus(candidates, references, str.split)
    totals = align(corpus.graph(stem), corpus.pairs, np.ones(len(corpus.words)), True)
    chunks, matches = totals[:, 2], totals[:, 3] / 2
    candidate, reference = np.diff(corpus.starts)[corpus.pairs].T
    mean = 10 * matches / np.maximum(candidate + 9 * reference, 1)  # 10PR / (R + 9P)
    scores: NDArray[np.float64] = mean * (1 - 0.5 * (chunks / np.maximum(matches, 1)) ** 3)
    return scores[corpus.best(scores)]
