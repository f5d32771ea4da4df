"""METEOR's two scores, from a corpus of lower-cased tokens. Importing this needs Numba."""

import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from framejury.metrics.overlap.corpus import Corpus, Ints, Rows, entries
from framejury.metrics.overlap.meteor.aligner import BACKWARD, EXACT, FORWARD, STEM, SYNONYM, Graph, align
from framejury.metrics.overlap.meteor.paraphrases import Table
from framejury.metrics.overlap.meteor.words import MAX_WORDS, PLAIN, Lexicon, normalise, stem
from framejury.schemas.errors import InputError
from framejury.stats.pooling import Floats, meteor_pool

DELTA = 0.75  # the weight of a content word; a function word has the rest
_stems = lru_cache(1 << 14)(lambda word: [stem(word)])  # a training loop meets the same words in every batch


def meteor_stats(corpus: Corpus, lexicon: Lexicon, table: Table, normalised: bool = True) -> Floats:
    """Each row's statistics against its best reference, shaped (rows, 6), for `meteor_pool`.

    Without `normalised`, the corpus's tokens are aligned as they are.
    """
    texts = Texts(corpus, normalised)
    weights = np.array([1 - DELTA if word in lexicon.function_words else DELTA for word in texts.vocabulary])
    weights = weights[texts.words]
    totals = align(texts.graph(lexicon, table), texts.pairs, weights, False)
    in_candidate, in_reference, chunks, matched = totals.T
    chunks[(chunks == 1) & (matched == np.diff(texts.starts)[texts.pairs].sum(axis=1))] = 0
    lengths = np.diff(np.cumsum(np.append(0, weights))[texts.starts])[texts.pairs]
    stats = np.column_stack([lengths, in_candidate, in_reference, chunks, matched / 2])
    return stats[texts.best(meteor_pool(stats))]


def meteor_2005(corpus: Corpus, lexicon: Lexicon) -> Floats:
    """Each row's score against its best reference. Words match exactly, then by stem, then as WordNet synonyms."""
    texts = Texts(corpus, normalised=False)
    totals = align(texts.graph(lexicon), texts.pairs, np.ones(len(texts.words)), True)
    chunks, matches = totals[:, 2], totals[:, 3] / 2
    candidate, reference = np.diff(texts.starts)[texts.pairs].T
    mean = 10 * matches / np.maximum(candidate + 9 * reference, 1)  # 10PR / (R + 9P)
    scores: Floats = mean * (1 - 0.5 * (chunks / np.maximum(matches, 1)) ** 3)
    return scores[texts.best(scores)]


class Texts:
    """The words and phrases of `corpus` as integers. A pair is a candidate's text and a reference's."""

    def __init__(self, corpus: Corpus, normalised: bool) -> None:
        self._corpus, texts = corpus, len(corpus.texts)
        self.vocabulary, words, sizes = (
            _normalised(corpus) if normalised else (list(corpus.vocabulary), corpus.tokens, corpus.length)
        )
        if sizes.max() > MAX_WORDS:
            raise InputError(
                f"METEOR takes texts of up to {MAX_WORDS:,} words, and the one that starts "
                f"{corpus.texts[sizes.argmax()][:60]!r} has {sizes.max():,}. Shorten it, or leave METEOR out."
            )
        self.words, self.starts = words.astype(np.int32), np.append(0, np.cumsum(sizes))
        pairs, self._listed = np.unique(corpus.candidate[corpus.row] * texts + corpus.reference, return_inverse=True)
        self.pairs = np.column_stack(np.divmod(pairs, texts))
        self._sides = [np.repeat(_present(side, texts), sizes) for side in self.pairs.T]

    def best(self, scores: Floats) -> Ints:
        """Each row's pair with the highest score; of equals, the first."""
        order = np.lexsort((-scores[self._listed], self._corpus.row))
        best: Ints = self._listed[order[self._corpus.first]]
        return best

    def graph(self, lexicon: Lexicon, paraphrases: Table | None = None) -> Graph:
        """What the aligner reads. Its units are the words, then the paraphrase table's phrases that have a link."""
        units, links, total = self.words[:, None], np.zeros((0, 4), np.int64), len(self.vocabulary)
        if paraphrases:  # first, so that its index and the lexicon are not in memory together
            units, links, total = self._with_phrases(paraphrases)
        links = np.concatenate([self._word_links(lexicon), links])
        links = links[np.argsort(links[:, 0])]
        return Graph(
            self.starts,
            np.ascontiguousarray(units),
            np.searchsorted(links[:, 0], np.arange(total + 1)),
            np.ascontiguousarray(links[:, 1:], np.int32),
        )

    def _with_phrases(self, table: Table) -> tuple[NDArray[np.int32], Ints, int]:
        """The units at each word, the links between phrases, and the number of units."""
        phrases, words = table.phrases(self.vocabulary, self.words, self.starts), len(self.vocabulary)
        size, source, target, place = phrases.total + 1, phrases.source, phrases.target, phrases.place
        ours, theirs = (_present(phrases.found.compress(side, axis=0), size) for side in self._sides)
        forward = np.column_stack([source, target, np.full_like(place, FORWARD), place])
        backward = np.column_stack([target, source, np.full_like(place, BACKWARD), place])
        links = np.concatenate([both[theirs[both[:, 0]] & ours[both[:, 1]]] for both in (forward, backward)])
        linked = np.flatnonzero(_present(links[:, :2], size))
        numbers = np.full(size, -1, np.int32)
        numbers[linked] = words + np.arange(len(linked))
        links[:, :2] = numbers[links[:, :2]]
        return np.column_stack([self.words, numbers[phrases.found]]), links, words + len(linked)

    def _word_links(self, lexicon: Lexicon) -> Ints:
        """Rows of a reference's word, a candidate's word, a stage at which they match, and 0."""
        ours, theirs = (_present(self.words[side], len(self.vocabulary)) for side in self._sides)
        links = [(word, word, EXACT, 0) for word in np.flatnonzero(ours & theirs).tolist()]
        classes: dict[int, Callable[[str], Iterable[str]]] = {STEM: _stems, SYNONYM: lexicon.synsets}
        for stage, classes_of in classes.items():
            members = defaultdict(list)
            for word in np.flatnonzero(ours).tolist():
                for label in classes_of(self.vocabulary[word]):
                    members[label].append(word)
            for word in np.flatnonzero(theirs).tolist():
                shared = filter(None, map(members.get, classes_of(self.vocabulary[word])))
                links += [(word, other, stage, 0) for other in set(chain.from_iterable(shared)) if other != word]
        return np.array(links, np.int64).reshape(-1, 4)


def _normalised(corpus: Corpus) -> tuple[list[str], Ints, Ints]:
    """The vocabulary, the words and each text's length. Only a text with an unusual token has to be read again."""
    numbers = defaultdict(count(len(corpus.vocabulary)).__next__, corpus.vocabulary)
    unusual = np.array([not PLAIN.fullmatch(token) for token in corpus.vocabulary], np.bool_)
    text = np.repeat(np.arange(len(corpus.texts)), corpus.length)
    changed = np.flatnonzero(_present(text[unusual[corpus.tokens]], len(corpus.texts)))
    again = [normalise(" ".join(corpus.words[n])) for n in changed.tolist()]
    words = np.append(corpus.tokens, np.fromiter(map(numbers.__getitem__, chain.from_iterable(again)), np.int64))
    sizes = np.append(corpus.length, np.fromiter(map(len, again), np.int64))
    latest = np.arange(len(corpus.texts))
    latest[changed] = len(corpus.texts) + np.arange(len(changed))
    return list(numbers), words[entries(np.append(0, np.cumsum(sizes)), latest)[1]], sizes[latest]


def _present(values: NDArray[np.integer], size: int) -> NDArray[np.bool_]:
    """Which of the numbers below `size` are among the values."""
    present = np.zeros(size, np.bool_)
    present[values] = True
    return present


def serve() -> None:
    """The work of `second_process`."""
    meteor_2005(Corpus(Rows([""], [[""]], [0]), str.split), lexicon := Lexicon())  # loads the compiled code
    rows, tokenize, folder = pickle.load(sys.stdin.buffer)
    pickle.dump(meteor_stats(Corpus(rows, tokenize), lexicon, Table(folder)), sys.stdout.buffer)
    sys.stdout.flush()
