"""The overlap metrics of `score`: which texts are paired, how they are tokenized, and how rows are pooled."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from framejury.cache.store import Cache
from framejury.metrics.family import Scored
from framejury.metrics.overlap import dense
from framejury.metrics.overlap.bleu import bleu_stats, sacrebleu_signature, sacrebleu_stats
from framejury.metrics.overlap.cider import cider
from framejury.metrics.overlap.corpus import Corpus, Ints, Rows
from framejury.metrics.overlap.rouge import rouge, rouge_l_coco
from framejury.metrics.overlap.tokens import TOKENIZERS, stemmed
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.score import Metric, Score
from framejury.schemas.score_settings import ScoreSettings
from framejury.stats.pooling import POOLS, Floats

ROUGES = ("rouge-1", "rouge-2", "rouge-l", "rouge-lsum")
FEW_FOR_IDF = 100

_NO_REFERENCE = Score(None, "no-reference")
_FOREIGN = regex.compile(r"(?V1)[\p{L}--\p{ASCII}]")


class _Column(NamedTuple):
    values: Floats  # of each row alone
    stats: Floats | Ints | None = None  # for a metric that pools them


class Overlap:
    def __init__(self, names: Sequence[str], settings: ScoreSettings, items: Sequence[Item], cache: Cache) -> None:
        self._names, self._settings, self._items, self._folder = names, settings, items, cache.folder
        for option in ("stem", "rouge_detail"):
            if getattr(settings, option) and not set(names) & set(ROUGES):
                raise InputError(f"--{option.replace('_', '-')} is only for {', '.join(ROUGES)}. Leave it out.")
        self._truth = "reference_segments" if settings.dense else "references"
        if not any(item.get(self._truth) for item in items):
            raise InputError(
                f"No row has '{self._truth}', which {names[0]} needs. Join them with --references FILE, "
                f"or map a column with --column {self._truth}=COLUMN."
            )
        self._corpora: dict[tuple[str, bool], Corpus] = {}
        self._owners: list[int] = []  # the item that each row is from: with --dense, a video has many rows
        self._flags: list[tuple[str, ...]] = []  # of each item
        self._rows = self._pair()

    def signature(self) -> dict[str, str]:
        parts = {"tok": "+".join(sorted({self._tokenizer(name) for name in self._names}))}
        if set(self._names) & set(ROUGES):
            parts["stem"] = "porter" if self._settings.stem else "no"
        if "sacrebleu" in self._names:
            theirs = sacrebleu_signature(set(map(len, self._rows.references)), bool(self._settings.tokenizer))
            parts["sacrebleu"] = theirs.replace("|", ",").replace(":", "=")
        if self._settings.dense:
            parts["dense"] = f"tiou={dense.OVERLAP},first={dense.PREDICTIONS}"
        return parts

    def score(self) -> Scored:
        scored = Scored(warnings=list(self._warnings()))
        for asked in self._names:
            for name, column in self._measure(asked).items():
                pooling = "mean" if column.stats is None or self._settings.dense else name
                metric = Metric(name=name, high=10 if name.startswith("cider") else 1, pooling=pooling)
                scored.scores[metric] = self._by_video(name, column) if self._settings.dense else self._by_row(column)
        return scored

    def _pair(self) -> Rows:
        candidates, references, sets = [], [], []
        numbers: dict[tuple[str, str | None], int] = {}
        for n, item in enumerate(self._items):
            truth, flags = item.get(self._truth), tuple[str, ...]()
            if not truth:
                pairs = []
            elif self._settings.dense:
                if any(segment["start"] is None for segment in [*item["segments"], *truth]):
                    raise InputError(
                        f"id '{item.id}' of system '{item.system}' has a segment with no times, and --dense pairs by "
                        "time. Give each segment a 'start', an 'end' and a 'text'."
                    )
                found, flags = dense.paired(item["segments"], truth, self._settings.tokenizer != "unicode")
                pairs = [(candidate, [reference]) for candidate, reference in found]
            else:
                pairs = [(item["candidate"], truth)]
            within = item["system"], item["id"] if self._settings.dense else item.get("level", "").strip()
            for candidate, others in pairs:
                candidates.append(candidate)
                references.append(others)
                sets.append(numbers.setdefault(within, len(numbers)))
                self._owners.append(n)
                if not candidate.strip() and "empty-candidate" not in flags:
                    flags += ("empty-candidate",)
            self._flags.append(flags)
        if not candidates:
            raise InputError("No video has both predictions and references. Check that the two files share their ids.")
        return Rows(candidates, references, sets)

    def _tokenizer(self, name: str) -> str:
        return self._settings.tokenizer or ("rouge" if name in ROUGES else "13a" if name == "sacrebleu" else "ptb")

    def _corpus(self, name: str) -> Corpus:
        key = tokenizer, stem = self._tokenizer(name), self._settings.stem and name in ROUGES
        if key not in self._corpora:
            self._corpora[key] = Corpus(self._rows, stemmed(TOKENIZERS[tokenizer]) if stem else TOKENIZERS[tokenizer])
        return self._corpora[key]

    def _measure(self, name: str) -> dict[str, _Column]:
        if name == "sacrebleu":
            return {name: self._sacrebleu()}
        corpus = self._corpus(name)
        if name in ROUGES:
            names = [name, f"{name}-precision", f"{name}-recall"] if self._settings.rouge_detail else [name]
            return dict(zip(names, map(_Column, rouge(corpus, name)), strict=False))
        if name == "rouge-l-coco":
            return {name: _Column(rouge_l_coco(corpus))}
        if name.startswith("cider"):
            return {name: _Column(cider(corpus, clipped=name == "cider-d"))}
        stats: Floats | Ints
        if name.startswith("bleu"):
            stats = bleu_stats(corpus, int(name[-1]))
        else:
            from framejury.metrics.overlap import meteor

            if name == "meteor-2005":
                return {name: _Column(meteor.meteor_2005(*corpus.by_row()))}
            stats = meteor.meteor_stats(*corpus.by_row(), self._folder)
        return {name: _Column(POOLS[name](stats.astype(np.float64)), stats)}

    def _sacrebleu(self) -> _Column:
        if not self._settings.tokenizer:
            return _Column(*sacrebleu_stats(self._rows, tokenized=False))
        ours, theirs = self._corpus("sacrebleu").by_row()
        rows = Rows(list(map(" ".join, ours)), [list(map(" ".join, texts)) for texts in theirs], self._rows.sets)
        return _Column(*sacrebleu_stats(rows, tokenized=True))

    def _by_row(self, column: _Column) -> list[Score]:
        scores = [_NO_REFERENCE] * len(self._items)
        counts = [None] * len(self._owners) if column.stats is None else map(tuple, column.stats.tolist())
        for n, value, own in zip(self._owners, column.values.tolist(), counts, strict=True):
            scores[n] = Score(value, "ok", self._flags[n], own)
        return scores

    def _by_video(self, name: str, column: _Column) -> list[Score]:
        """A video's score is the corpus score of its pairs, and 0 if it has none."""
        stats = np.column_stack([column.values, np.ones(len(self._owners))]) if column.stats is None else column.stats
        sums = np.column_stack([np.bincount(self._owners, part, len(self._items)) for part in stats.T])
        values = np.nan_to_num(POOLS["mean" if column.stats is None else name](sums.astype(np.float64))).tolist()
        return [
            Score(value, "ok", flags) if item.get(self._truth) else _NO_REFERENCE
            for item, value, flags in zip(self._items, values, self._flags, strict=True)
        ]

    def _warnings(self) -> Iterator[str]:
        rows, names, settings = self._rows, self._names, self._settings
        if lacking := [item["id"] for item in self._items if not item.get(self._truth)]:
            yield f"{len(lacking):,} rows have no reference, and are unscored. One is id '{min(lacking)}'."
        fewest = min(Counter(rows.sets).values())
        if fewest < FEW_FOR_IDF and not settings.dense and {"cider-d", "cider-plain"} & set(names):
            yield (
                f"CIDEr weighs words by their rarity in the references of the rows scored, here as few as {fewest}. "
                "One row alone scores 0, and a small set's figure is not comparable with a full set's."
            )
        texts = [texts[0] for texts in rows.references]
        foreign = sum(not text.isascii() and bool(_FOREIGN.search(text)) for text in texts)
        if not settings.tokenizer and foreign > len(texts) / 10:
            yield (
                f"{foreign:,} rows have letters outside a-z, and the default tokenizers are made for English. "
                "For other languages, pass --tokenizer unicode."
            )
        if "rouge-lsum" in names and not any("\n" in text for text in [*rows.candidates, *texts]):
            yield "rouge-lsum takes each line as a sentence. These texts are on one line, so it equals rouge-l."
