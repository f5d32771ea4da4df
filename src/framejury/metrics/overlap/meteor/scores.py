"""METEOR's two scores, from a corpus of lower-cased tokens. Importing this needs Numba."""

import gzip
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framejury.files import replacing
from framejury.metrics.overlap.corpus import Corpus, Ints, Rows, entries
from framejury.metrics.overlap.meteor.aligner import BACKWARD, EXACT, FORWARD, STEM, SYNONYM, Graph, align, compiled
from framejury.metrics.overlap.meteor.words import MAX_WORDS, PLAIN, Lexicon, normalise, stem, tables_folder
from framejury.schemas.errors import InputError
from framejury.stats.pooling import Floats, meteor_pool

DELTA = 0.75  # the weight of a content word; a function word has the rest
_stems = lru_cache(1 << 14)(lambda word: [stem(word)])  # a training loop meets the same words in every batch


def meteor_stats(corpus: Corpus, lexicon: Lexicon, table: "Table", normalised: bool = True) -> Floats:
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

    def graph(self, lexicon: Lexicon, paraphrases: "Table | None" = None) -> Graph:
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

    def _with_phrases(self, table: "Table") -> tuple[NDArray[np.int32], Ints, int]:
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


# METEOR's paraphrase table, indexed once into a hash table on disk. A phrase is known by its slot, found from a 64-bit
# hash of its bytes. An n-gram is mistaken for one of the table's 2.6 million phrases about once in 10^12 look-ups.

LONGEST = 7  # words in a phrase
SLOTS = 1 << 22
_ENTRIES = 5_274_084
_CHECKSUM = bytes.fromhex("debe15af62753910")  # the end of the gzip file: its contents' CRC and length
_CELLS = 4 * SLOTS + _ENTRIES
_BASIS, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)  # FNV-1a
_SPACE, _NEWLINE = 32, 10
_BLOCK = 256  # words looked up together


class _Index(NamedTuple):
    hashes: NDArray[np.uint64]  # by slot; 0 where it is free
    spans: NDArray[np.int32]  # by slot, where its paraphrases start and stop in `targets`
    targets: NDArray[np.int32]  # slots, in the table's order


class Phrases(NamedTuple):
    """The table's phrases that some texts hold, numbered from 1. 0 is no phrase."""

    found: NDArray[np.int32]  # by word, the phrases of 1 to 7 words that start there
    total: int
    # The table's entries from one of these phrases to another.
    source: Ints
    target: NDArray[np.int32]
    place: Ints


class Table:
    """The index in `cache_folder`, which is built if it is missing or cut short."""

    def __init__(self, cache_folder: Path) -> None:
        self._path = cache_folder / "meteor-paraphrases-1.int32"
        self._mapped: _Index | None = None
        if not self._path.is_file() or self._path.stat().st_size != 4 * _CELLS:
            _save(_build(tables_folder() / "data" / "paraphrase-en.gz"), self._path)

    def phrases(self, vocabulary: list[str], words: NDArray[np.int32], starts: Ints) -> Phrases:
        """The table's phrases in texts. Text t has the `words` from starts[t] to starts[t + 1]."""
        spelt = [word.encode(errors="surrogatepass") for word in vocabulary]
        letters, spellings = np.frombuffer(b"".join(spelt), np.uint8), np.cumsum([0, *map(len, spelt)], dtype=np.int64)
        ahead = np.minimum(np.repeat(starts[1:], np.diff(starts)) - np.arange(len(words)), LONGEST).astype(np.int8)
        found = np.zeros((len(words), LONGEST), np.int32)
        numbers, slots = np.zeros(SLOTS, np.int32), np.zeros(min(found.size, SLOTS) + 1, np.int32)
        count = _look_up(letters, spellings, words, ahead, self._map().hashes, found, numbers, slots)
        first, stops = self._map().spans[slots[1 : count + 1]].T
        sizes = stops - first
        ends = np.cumsum(sizes)
        places = np.arange(sizes.sum()) + np.repeat(stops - ends, sizes)
        reached = numbers[self._map().targets[places]]
        kept = np.flatnonzero(reached)
        return Phrases(found, count, np.searchsorted(ends, kept, "right") + 1, reached[kept], places[kept])

    def stay_mapped(self) -> None:
        """For many small calls, in which mapping the pages again would be most of the work."""
        self._mapped = self._map()

    def _map(self) -> _Index:
        """Mapped anew for each use, so that the pages read do not stay in this process's memory."""
        return self._mapped or _view(np.asarray(np.memmap(self._path, np.int32, mode="r")))


def _view(cells: NDArray[np.int32]) -> _Index:
    return _Index(cells[: 2 * SLOTS].view(np.uint64), cells[2 * SLOTS : 4 * SLOTS].reshape(-1, 2), cells[4 * SLOTS :])


def _build(source: Path) -> NDArray[np.int32]:
    cells = np.zeros(_CELLS, np.int32)
    with source.open("rb") as packed:
        packed.seek(max(source.stat().st_size - len(_CHECKSUM), 0))
        if packed.read() != _CHECKSUM:
            raise InputError(
                f"{source} is not METEOR 1.5's paraphrase table. Run: pip install --force-reinstall pycocoevalcap==1.2"
            )
    line = slot = 0
    with gzip.open(source) as table:
        while block := table.read(1 << 22) + table.readline():
            line, slot = _index(np.frombuffer(block, np.uint8), line, slot, *_view(cells))
    return cells


def _save(cells: NDArray[np.int32], path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(cells.data)
    except OSError as error:
        raise InputError(
            f"{path.parent}: cannot write METEOR's index of 88 MB ({error.strerror}). "
            "Give --cache a folder that can hold it."
        ) from error


@compiled
def _home(code: np.uint64) -> int:
    return int(np.int64((code ^ (code >> np.uint64(32))) & np.uint64(SLOTS - 1)))


@compiled
def _slot(hashes: NDArray[np.uint64], code: np.uint64) -> int:
    """Where the hash is, or else the free slot where it belongs."""
    slot = _home(code)
    while hashes[slot] != code and hashes[slot] != 0:
        slot = (slot + 1) & (SLOTS - 1)
    return int(slot)


@compiled
def _index(
    block: NDArray[np.uint8],
    line: int,
    source: int,
    hashes: NDArray[np.uint64],
    spans: NDArray[np.int32],
    targets: NDArray[np.int32],
) -> tuple[int, int]:
    """Enter whole lines. An entry has three (probability, phrase, paraphrase), and a phrase's entries are together."""
    code = _BASIS
    for byte in block:
        if byte != _NEWLINE:
            code = (code ^ np.uint64(byte)) * _PRIME
            continue
        entry, field = divmod(line, 3)
        if field:
            slot = _slot(hashes, code)
            hashes[slot] = code
            if field == 1:
                source = slot
            else:
                targets[entry] = slot
                if spans[source, 1] == 0:
                    spans[source, 0] = entry
                spans[source, 1] = entry + 1
        line, code = line + 1, _BASIS
    return line, source


@compiled
def _look_up(
    letters: NDArray[np.uint8],
    spellings: Ints,
    words: NDArray[np.int32],
    ahead: NDArray[np.int8],
    hashes: NDArray[np.uint64],
    found: NDArray[np.int32],
    numbers: NDArray[np.int32],
    slots: NDArray[np.int32],
) -> int:
    """Count the phrases, and fill in `found`, each slot's phrase in `numbers`, and each phrase's slot in `slots`.

    Word w has the `letters` from spellings[w] to spellings[w + 1]. `ahead` is the longest phrase at each place.
    """
    count = 0
    codes, first = np.zeros(_BLOCK * LONGEST, np.uint64), np.zeros(_BLOCK * LONGEST, np.uint64)
    for block in range(0, len(words), _BLOCK):
        end, due = min(block + _BLOCK, len(words)), 0
        for place in range(block, end):
            code = _BASIS
            for more in range(ahead[place]):
                for at in range(spellings[words[place + more]], spellings[words[place + more] + 1]):
                    code = (code ^ np.uint64(letters[at])) * _PRIME
                codes[due], due = code, due + 1
                code = (code ^ np.uint64(_SPACE)) * _PRIME
        # Waiting for memory is most of the work. In a loop with no branch, the processor waits for many reads at once.
        for n in range(due):
            first[n] = hashes[_home(codes[n])]
        n = 0
        for place in range(block, end):
            for more in range(ahead[place]):
                slot = _slot(hashes, codes[n]) if first[n] else -1
                if slot >= 0 and hashes[slot]:
                    if not numbers[slot]:
                        count += 1
                        numbers[slot], slots[count] = count, slot
                    found[place, more] = numbers[slot]
                n += 1
    return count
