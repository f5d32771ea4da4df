"""From rows of text to a column for each overlap metric, and the limits on what each takes."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from framejury.metrics.overlap.cider import FixedIdf, cider
from framejury.metrics.overlap.corpus import TOKENIZERS, Corpus, Ints, Rows, Tokenizer, stemmed
from framejury.metrics.overlap.meteor import submit
from framejury.metrics.overlap.meteor.words import MAX_WORDS, Lexicon, normalise
from framejury.metrics.overlap.rouge import rouge, rouge_l_coco
from framejury.schemas.settings import ScoreSettings
from framejury.stats.pooling import POOLS, Floats

if TYPE_CHECKING:
    from framejury.metrics.overlap.meteor.scores import Table

ROUGES = ("rouge-1", "rouge-2", "rouge-l", "rouge-lsum")
CIDERS = ("cider-d", "cider-plain")

# How long a text may be, for the metrics whose time grows with the product of two texts' lengths.
LIMITED = ("meteor", "meteor-2005", "rouge-l", "rouge-lsum", "rouge-l-coco")
LCS_PRODUCT = 100_000_000_000
LINES_PRODUCT = 400_000_000  # rouge-lsum traces each pair of lines back, which is far slower than finding a length

# "spaced" is any other language with spaces. "segmented" is one without them, which the user has split into words.
Writing = Literal["english", "spaced", "segmented", "unspaced"]


class Column(NamedTuple):
    values: Floats  # of each row alone
    stats: Floats | Ints | None = None  # for a metric that pools them


class Measures:
    def __init__(self, names: Sequence[str], settings: ScoreSettings, cache_folder: Path, writing: Writing) -> None:
        self._writing = writing
        self._names, self._settings, self._folder = names, settings, cache_folder
        self._prepared: dict[Tokenizer, dict[str, list[str]]] = {}
        self._idf: FixedIdf | None = None
        self._lexicon: Lexicon | None = None

    def tokenizer_name(self, name: str) -> str:
        if self._settings.tokenizer:
            return self._settings.tokenizer
        if name == "sacrebleu" and self._writing != "unspaced":
            return "13a"
        if self._writing == "english":
            return "rouge" if name in ROUGES else "ptb"
        return "ptb" if self._writing == "segmented" else "unicode"

    def too_long(self, rows: Rows) -> Iterator[tuple[int, str, str]]:
        """Each row that is past a metric's limit, with the metric and the reason."""
        for name in filter(LIMITED.__contains__, self._names):
            check = _length_check(name, TOKENIZERS[self.tokenizer_name(name)])
            for row, (ours, references) in enumerate(zip(rows.candidates, rows.references, strict=True)):
                for theirs in references:
                    if reason := check(ours, theirs):
                        yield row, name, reason

    def prepare(self, rows: Rows) -> None:
        """Keep the tokens of these rows' references, and take CIDEr's idf from them in every later call."""
        self._lexicon = Lexicon() if any(name.startswith("meteor") for name in self._names) else None
        if "meteor" in self._names:
            self._table.stay_mapped()
        for tokenize in {self._tokenizer(name) for name in self._names if name != "sacrebleu"}:
            corpus = Corpus(rows, tokenize)
            self._prepared[tokenize] = dict(zip(corpus.texts, corpus.words, strict=True))
            if any(self._tokenizer(name) is tokenize for name in self._names if name in CIDERS):
                self._idf = FixedIdf(corpus)

    def begin(self, rows: Rows) -> Callable[[], dict[str, Column]]:
        """A function that gives `columns`. METEOR starts now, if a second process is waiting for it."""
        wanted = "meteor" in self._names
        return partial(self.columns, rows, submit(rows, self._tokenizer("meteor"), self._folder) if wanted else None)

    def columns(self, rows: Rows, begun: Callable[[], Floats | None] | None = None) -> dict[str, Column]:
        corpus = cache(lambda tokenize: self._corpus(rows, tokenize))  # metrics with one tokenizer share it
        found: dict[str, dict[str, Column]] = {}
        for name in sorted(self._names, key="meteor".__eq__):
            if name == "sacrebleu":
                found[name] = {name: Column(*sacrebleu_stats(rows, TOKENIZERS.get(self.tokenizer_name(name))))}
            elif name == "meteor" and begun and (stats := begun()) is not None:
                found[name] = {name: Column(POOLS[name](stats), stats)}
            else:
                found[name] = self._measure(name, corpus(self._tokenizer(name)))
        return {part: column for name in self._names for part, column in found[name].items()}

    def _tokenizer(self, name: str) -> Tokenizer:
        tokenize = TOKENIZERS[self.tokenizer_name(name)]
        return stemmed(tokenize) if self._settings.stem and name in ROUGES else tokenize

    def _corpus(self, rows: Rows, tokenize: Tokenizer) -> Corpus:
        if known := self._prepared.get(tokenize):
            return Corpus(rows, lambda text: known.get(text) or tokenize(text))
        return Corpus(rows, tokenize)

    def _measure(self, name: str, corpus: Corpus) -> dict[str, Column]:
        if name in ROUGES:
            names = [name, f"{name}-precision", f"{name}-recall"] if self._settings.rouge_detail else [name]
            return dict(zip(names, map(Column, rouge(corpus, name)), strict=False))
        if name == "rouge-l-coco":
            return {name: Column(rouge_l_coco(corpus))}
        if name in CIDERS:
            return {name: Column(cider(corpus, name == "cider-d", self._idf))}
        if name.startswith("bleu"):
            counts = bleu_stats(corpus, int(name[-1]))
            return {name: Column(POOLS[name](counts.astype(np.float64)), counts)}
        lexicon = self._lexicon or Lexicon()  # first, as it reports that Numba is missing
        from framejury.metrics.overlap.meteor.scores import meteor_2005, meteor_stats

        if name == "meteor-2005":
            return {name: Column(meteor_2005(corpus, lexicon))}
        stats = meteor_stats(corpus, lexicon, self._table)
        return {name: Column(POOLS[name](stats), stats)}

    @cached_property
    def _table(self) -> "Table":
        from framejury.metrics.overlap.meteor.scores import Table

        return Table(self._folder)


def _length_check(name: str, tokenize: Tokenizer) -> Callable[[str, str], str | None]:
    """A function that says why a candidate and a reference are too long for the metric `name`, if they are."""

    @cache
    def words(text: str) -> int:
        tokens = tokenize(text)
        return len(normalise(" ".join(tokens)) if name == "meteor" else tokens)

    # Characters are counted first, so that ordinary texts are not tokenized for this.
    def each(ours: str, theirs: str) -> str | None:
        for side, text in (("candidate", ours), ("reference", theirs)):
            if len(text) > MAX_WORDS and words(text) > MAX_WORDS:
                return f"a {side} of {words(text):,} words, and {name} takes up to {MAX_WORDS:,} words"
        return None

    def product(ours: str, theirs: str) -> str | None:
        lines = name == "rouge-lsum" and ("\n" in ours or "\n" in theirs)
        limit = LINES_PRODUCT if lines else LCS_PRODUCT
        if len(ours) * len(theirs) <= limit or words(ours) * words(theirs) <= limit:
            return None
        return (
            f"a candidate of {words(ours):,} words and a reference of {words(theirs):,}. For {name}"
            f"{' on texts with line breaks' if lines else ''}, the two lengths multiplied may be up to {limit:,}"
        )

    return each if name.startswith("meteor") else product


def bleu_stats(corpus: Corpus, orders: int) -> Ints:
    """For each row: the two lengths, the matches of each order, then the n-grams of each order."""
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


def sacrebleu_stats(rows: Rows, tokenize: Tokenizer | None) -> tuple[Floats, Ints]:
    """Each row's sentence BLEU, from 0 to 1, and its statistics. Without `tokenize`, sacreBLEU uses its own."""
    sentence = cache(_scorer(tokenize is not None, effective_order=True).sentence_score)
    spaced = cache(lambda text: " ".join(tokenize(text)) if tokenize else text)
    pairs = zip(rows.candidates, rows.references, strict=True)
    found = [sentence(spaced(text), tuple(map(spaced, others))) for text, others in pairs]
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
