"""METEOR's paraphrase table, indexed once into a hash table on disk.

A phrase is known by its slot, found from a 64-bit hash of its bytes. An n-gram is mistaken for one of
the table's 2.6 million phrases about once in 10^12 look-ups.
"""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framejury.files import replacing
from framejury.metrics.overlap.corpus import Ints
from framejury.metrics.overlap.meteor.aligner import compiled
from framejury.metrics.overlap.meteor.words import tables_folder
from framejury.schemas.errors import InputError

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
