"""METEOR without Java: version 1.5 (Denkowski and Lavie 2014) and the original (Banerjee and Lavie 2005).

Both take a corpus of lower-cased tokens. Numba is imported late, after `Lexicon` has found that it is installed.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from framejury.metrics.overlap.corpus import Corpus
from framejury.metrics.overlap.meteor.words import Lexicon
from framejury.stats.pooling import meteor_pool

if TYPE_CHECKING:
    from framejury.metrics.overlap.meteor.paraphrases import Table

DELTA = 0.75  # the weight of a content word; a function word has the rest


def paraphrase_table(cache_folder: Path) -> "Table":
    """The first call indexes the table into `cache_folder`."""
    from framejury.metrics.overlap.meteor.paraphrases import Table

    return Table(cache_folder)


def meteor_stats(corpus: Corpus, lexicon: Lexicon, table: "Table") -> NDArray[np.float64]:
    """Each row's statistics against its best reference, shaped (rows, 6), for `meteor_pool`."""
    from framejury.metrics.overlap.meteor.aligner import align
    from framejury.metrics.overlap.meteor.texts import Texts

    texts = Texts(corpus, normalised=True)
    weights = np.array([1 - DELTA if word in lexicon.function_words else DELTA for word in texts.vocabulary])
    weights = weights[texts.words]
    totals = align(texts.graph(lexicon, table), texts.pairs, weights, False)
    in_candidate, in_reference, chunks, matched = totals.T
    chunks[(chunks == 1) & (matched == np.diff(texts.starts)[texts.pairs].sum(axis=1))] = 0
    lengths = np.diff(np.cumsum(np.append(0, weights))[texts.starts])[texts.pairs]
    stats = np.column_stack([lengths, in_candidate, in_reference, chunks, matched / 2])
    return stats[texts.best(meteor_pool(stats))]


def meteor_2005(corpus: Corpus, lexicon: Lexicon) -> NDArray[np.float64]:
    """Each row's score against its best reference. Words match exactly, then by stem, then as WordNet synonyms."""
    from framejury.metrics.overlap.meteor.aligner import align
    from framejury.metrics.overlap.meteor.texts import Texts

    texts = Texts(corpus, normalised=False)
    totals = align(texts.graph(lexicon), texts.pairs, np.ones(len(texts.words)), True)
    chunks, matches = totals[:, 2], totals[:, 3] / 2
    candidate, reference = np.diff(texts.starts)[texts.pairs].T
    mean = 10 * matches / np.maximum(candidate + 9 * reference, 1)  # 10PR / (R + 9P)
    scores: NDArray[np.float64] = mean * (1 - 0.5 * (chunks / np.maximum(matches, 1)) ** 3)
    return scores[texts.best(scores)]
