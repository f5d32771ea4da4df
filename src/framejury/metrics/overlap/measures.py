"""From rows of text to a column for each overlap metric."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from framejury.metrics.overlap.bleu import bleu_stats, sacrebleu_stats
from framejury.metrics.overlap.cider import FixedIdf, cider
from framejury.metrics.overlap.corpus import Corpus, Ints, Rows
from framejury.metrics.overlap.limits import LIMITED, length_check
from framejury.metrics.overlap.meteor import meteor_2005, meteor_stats, paraphrase_table
from framejury.metrics.overlap.meteor.wordnet import Lexicon
from framejury.metrics.overlap.rouge import rouge, rouge_l_coco
from framejury.metrics.overlap.tokens import TOKENIZERS, Tokenizer, stemmed
from framejury.schemas.score_settings import ScoreSettings
from framejury.stats.pooling import POOLS, Floats

if TYPE_CHECKING:
    from framejury.metrics.overlap.meteor.paraphrases import Table

ROUGES = ("rouge-1", "rouge-2", "rouge-l", "rouge-lsum")
CIDERS = ("cider-d", "cider-plain")


class Column(NamedTuple):
    values: Floats  # of each row alone
    stats: Floats | Ints | None = None  # for a metric that pools them


class TooLong(NamedTuple):
    row: int
    metric: str
    reason: str


class _Tokens(NamedTuple):
    """Metrics with the same of these share a corpus."""

    tokenizer: str
    stem: bool


class Measures:
    def __init__(self, names: Sequence[str], settings: ScoreSettings, cache_folder: Path) -> None:
        self._names, self._settings, self._folder = names, settings, cache_folder
        self._prepared: dict[_Tokens, dict[str, list[str]]] = {}
        self._idf: FixedIdf | None = None
        self._lexicon: Lexicon | None = None
        self._table: Table | None = None

    def tokenizer_name(self, name: str) -> str:
        return self._settings.tokenizer or ("rouge" if name in ROUGES else "13a" if name == "sacrebleu" else "ptb")

    def too_long(self, rows: Rows) -> TooLong | None:
        """The first row that is past a metric's limit."""
        for name in filter(LIMITED.__contains__, self._names):
            check = length_check(name, TOKENIZERS[self.tokenizer_name(name)])
            for row, (ours, references) in enumerate(zip(rows.candidates, rows.references, strict=True)):
                for theirs in references:
                    if reason := check(ours, theirs):
                        return TooLong(row, name, reason)
        return None

    def prepare(self, rows: Rows) -> None:
        """Keep the tokens of these rows' references, and take CIDEr's idf from them in every later call."""
        self._lexicon = Lexicon() if any(name.startswith("meteor") for name in self._names) else None
        if "meteor" in self._names:
            self._table = paraphrase_table(self._folder)
            self._table.stay_mapped()
        for tokens in {self._tokens(name) for name in self._names if self.tokenizer_name(name) != "13a"}:
            corpus = self._corpus(rows, tokens)
            self._prepared[tokens] = dict(zip(corpus.texts, corpus.words, strict=True))
            if any(self._tokens(name) == tokens for name in self._names if name in CIDERS):
                self._idf = FixedIdf(corpus)

    def columns(self, rows: Rows) -> dict[str, Column]:
        corpus = cache(lambda tokens: self._corpus(rows, tokens))
        columns: dict[str, Column] = {}
        for name in self._names:
            if self.tokenizer_name(name) == "13a":
                columns[name] = Column(*sacrebleu_stats(rows, tokenized=False))
            else:
                columns |= self._measure(name, corpus(self._tokens(name)))
        return columns

    def _tokens(self, name: str) -> _Tokens:
        return _Tokens(self.tokenizer_name(name), self._settings.stem and name in ROUGES)

    def _corpus(self, rows: Rows, tokens: _Tokens) -> Corpus:
        tokenize: Tokenizer = stemmed(TOKENIZERS[tokens.tokenizer]) if tokens.stem else TOKENIZERS[tokens.tokenizer]
        if known := self._prepared.get(tokens):
            return Corpus(rows, lambda text: known.get(text) or tokenize(text))
        return Corpus(rows, tokenize)

    def _measure(self, name: str, corpus: Corpus) -> dict[str, Column]:
        if name == "sacrebleu":
            ours, theirs = corpus.by_row()
            references = [list(map(" ".join, texts)) for texts in theirs]
            rows = Rows(list(map(" ".join, ours)), references, corpus.rows.sets)
            return {name: Column(*sacrebleu_stats(rows, tokenized=True))}
        if name in ROUGES:
            names = [name, f"{name}-precision", f"{name}-recall"] if self._settings.rouge_detail else [name]
            return dict(zip(names, map(Column, rouge(corpus, name)), strict=False))
        if name == "rouge-l-coco":
            return {name: Column(rouge_l_coco(corpus))}
        if name in CIDERS:
            return {name: Column(cider(corpus, name == "cider-d", self._idf))}
        stats: Floats | Ints
        if name.startswith("bleu"):
            stats = bleu_stats(corpus, int(name[-1]))
        else:
            lexicon = self._lexicon or Lexicon()
            if name == "meteor-2005":
                return {name: Column(meteor_2005(corpus, lexicon))}
            stats = meteor_stats(corpus, lexicon, self._table or paraphrase_table(self._folder))
        return {name: Column(POOLS[name](stats.astype(np.float64)), stats)}
