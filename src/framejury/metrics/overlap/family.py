"""The overlap metrics as a family, for single captions and for dense ones."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from framejury.data import languages
from framejury.data.tables import uncollected
from framejury.metrics.catalog import METEORS, OF_VIDEOS, ScoreBatch, Scored
from framejury.metrics.overlap import dense
from framejury.metrics.overlap.cider import without_idf
from framejury.metrics.overlap.corpus import Rows
from framejury.metrics.overlap.measures import CIDERS, ROUGES, Column, Measures, Writing, sacrebleu_signature
from framejury.schemas.errors import InputError, Notice, counted
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item
from framejury.schemas.score import UNDEFINED, Metric, Score
from framejury.schemas.settings import ScoreSettings
from framejury.schemas.signature import Computing, Dense, Idf
from framejury.schemas.versions import NEWEST
from framejury.stats.pooling import POOLS

CIDER_VERSION = 2  # of the method "overlap": later ones changed only dense captions
FEW_FOR_IDF = 100
_NO_REFERENCE = Score(None, "no-reference")


class Overlap:
    @uncollected()
    def __init__(self, names: Sequence[str], settings: ScoreSettings, items: Sequence[Item], cache: Path) -> None:
        self._names, self._settings, self._items = names, settings, items
        of_pairs = [name for name in names if name not in OF_VIDEOS]
        if not settings.dense and (timed := [name for name in names if name in OF_VIDEOS]):
            raise InputError(f"{timed[0]} is for captions with times. Add --dense to 'framejury score'.")
        for option in ("stem", "rouge_detail"):
            if getattr(settings, option) and not set(names) & set(ROUGES):
                raise InputError(f"--{option.replace('_', '-')} is only for {', '.join(ROUGES)}. Leave it out.")
        self._truth = "reference_segments" if settings.dense else "references"
        if not any(item.get(self._truth) for item in items):
            raise InputError(
                f"No row has '{self._truth}', which {names[0]} needs. Join them with --references FILE, "
                f"or map a column with --column {self._truth}=COLUMN."
            )
        self._ours = "segments" if settings.dense else "candidate"
        self._of_words = [name for name in names if name != "segment-f1"]
        self._writing = self._find_writing()
        self._measures = Measures(of_pairs, settings, cache, self._writing)
        self._meteor = Measures(["meteor"], settings, cache, self._writing)  # for soda-c
        ascii_only = self._writing == "english" and settings.tokenizer != "unicode"
        self._videos = [dense.Video(item, ascii_only) for item in items if settings.dense]
        self._has_cider = bool(set(names) & set(CIDERS))
        self._thresholds = tuple(settings.tiou or dense.TIOU) if of_pairs else ()
        self._segment_thresholds = settings.tiou or dense.SEGMENT_TIOU
        self._owners: list[int] = []  # the item that each row is from: with --dense, a video has many rows
        self._turns: list[int] = []  # with --dense, the threshold that each row was paired at
        self._flags: list[tuple[str, ...]] = []  # of each item
        self._levels = [str(item.get("level", "")).strip() for item in items]
        self._rows = self._pair()
        self._columns = self._measures.begin(self._rows)
        if self._of_words:
            self._check_languages(items)
        for name in filter(METEORS.__contains__, names):
            languages.require_english(name, items, [self._truth], "Leave it out, and use BLEU, ROUGE or CIDEr.")
        self._no_idf = without_idf(self._rows) if self._has_cider else set()
        for row, metric, reason in self._measures.too_long(self._rows):
            item = items[self._owners[row]]
            raise InputError(
                f"id '{item.id}' of system '{item.system}' has {reason}. "
                f"Split the texts into several rows, or leave {metric} out."
            )

    def _by_system(self, items: Sequence[Item]) -> dict[str, list[tuple[str, list[str]]]]:
        """What each system wrote for each id, with the references."""
        found: dict[str, list[tuple[str, list[str]]]] = {}
        for item in items:
            if (ours := " ".join(_texts(item.get(self._ours)))).strip() and item.get(self._truth):
                found.setdefault(item.get("system", ""), []).append((ours, _texts(item[self._truth])))
        return found

    def _check_languages(self, items: Sequence[Item]) -> None:
        for system, rows in self._by_system(items).items():
            apart = [row for row in rows if languages.other_script(*row)]
            if 2 * len(apart) > len(rows) or languages.other_language(rows):
                ours, (theirs, *_) = (apart or rows)[0]
                raise InputError(
                    f"Most candidates{f' of system {system!r}' if system else ''} are in another script or language "
                    f"than their references, such as {ours[:40]!r} against {theirs[:40]!r}, so words cannot match. "
                    "Give references in the candidates' language, with --references or --references-column."
                )

    def _find_writing(self) -> Writing:
        """The references decide, so that a system's stray texts cannot change how the others are scored."""
        references = {text for item in self._items for text in _texts(item.get(self._truth))}
        if all(map(str.isascii, references)) or not languages.foreign_example(references):
            return "english"
        if (segmented := languages.has_spaces(filter(languages.not_latin, references))) is None:
            return "spaced"
        return "segmented" if segmented and not self._lacks_spaces(self._items) else "unspaced"

    def _lacks_spaces(self, items: Sequence[Item]) -> bool:
        """Whether some system's candidates are not split into words."""
        return any(languages.has_spaces(ours for ours, _ in rows) is False for rows in self._by_system(items).values())

    def signature(self) -> Computing:
        settings, theirs = self._settings, {}
        if "sacrebleu" in self._names:
            tokenized = self._measures.tokenizer_name("sacrebleu") != "13a"
            line = sacrebleu_signature(set(map(len, self._rows.references)), tokenized)
            theirs = dict(part.split(":") for part in line.split("|"))
        library = theirs.pop("version", "")
        details = {"sacrebleu": tuple(f"{name}={value}" for name, value in theirs.items())} if theirs else {}
        if "segment-f1" in self._names:
            details["segment-f1"] = (f"tiou={'+'.join(map(str, self._segment_thresholds))}",)
        return Computing(
            tokenizers={name: self._measures.tokenizer_name(name) for name in self._of_words},
            stem=settings.stem if set(self._names) & set(ROUGES) else None,
            library=library,
            details=details,
            dense=Dense(tiou=self._thresholds, first=dense.PREDICTIONS) if settings.dense else None,
            version=NEWEST["overlap"] if settings.dense else CIDER_VERSION if self._has_cider else 1,
            idf=self._idf_source() if self._has_cider and not settings.dense else None,
        )

    @uncollected()
    def score(self) -> Scored:
        scored = Scored(warnings=list(self._warnings()))
        for name, column in self._columns().items():
            metric = self._metric(name, column)
            scored.scores[metric] = (self._by_video if self._settings.dense else self._by_row)(name, column)
        if "soda-c" in self._names:
            scored.scores |= dense.soda_c(self._videos, lambda rows: self._meteor.columns(rows)["meteor"].values)
        if "segment-f1" in self._names:
            scored.scores |= dense.segment_f1(self._videos, self._segment_thresholds)
        return scored

    def batch_scorer(self) -> ScoreBatch:
        if self._no_idf:
            raise InputError(
                "CIDEr weighs words by their rarity among ids, so it needs two or more ids with different references. "
                "Give the references of the whole data set."
            )
        self._measures.prepare(self._rows)
        checked = False

        def score_batch(items: Sequence[Item]) -> dict[Metric, list[Score]]:
            nonlocal checked
            if not checked:  # a mistake in the set-up shows at once, and a bad batch must not end a long training
                self._check_languages(items)
                if self._writing == "segmented" and not self._settings.tokenizer and self._lacks_spaces(items):
                    raise InputError(
                        "The references are split into words, and the candidates are not. "
                        "Split them too, or give tokenizer='unicode' to compare characters."
                    )
                checked = True
            rows = Rows([item["candidate"] for item in items], [item["references"] for item in items], [0] * len(items))
            for row, metric, reason in self._measures.too_long(rows):
                raise InputError(f"id '{items[row].id}' has {reason}. Shorten the text, or leave {metric} out.")
            columns = self._measures.columns(rows)
            return {self._metric(name, column): _scores(column, [()] * len(items)) for name, column in columns.items()}

        return score_batch

    def _metric(self, name: str, column: Column) -> Metric:
        pooling = "mean" if column.stats is None or self._settings.dense else name
        return Metric(name=name, high=10 if name.startswith("cider") else 1, pooling=pooling)

    def _idf_source(self) -> Idf:
        """How many ids CIDEr's idf is counted over, and a hash of their references."""
        rows = zip(self._owners, self._rows.references, strict=True)
        listed = sorted({(self._levels[n], self._items[n]["id"], text) for n, texts in rows for text in texts})
        return Idf(ids=len({one for _, one, _ in listed}), hash=digest(listed)[:8])

    def _pair(self) -> Rows:
        candidates, references, sets, documents = [], [], [], []
        set_numbers: dict[Hashable, int] = {}
        document_numbers: dict[Hashable, int] = {}
        for n, item in enumerate(self._items):
            flags: dict[str, None] = {}
            for turn, tiou in enumerate(self._thresholds if item.get(self._truth) else []):
                pairs, found = self._pairs_of(n, tiou)
                flags |= dict.fromkeys(found)
                shares_idf = (item.system, item.id, tiou) if self._settings.dense else self._levels[n]
                within = set_numbers.setdefault(shares_idf, len(set_numbers))
                for candidate, others in pairs:
                    candidates.append(candidate)
                    references.append(others)
                    sets.append(within)
                    documents.append(document_numbers.setdefault((within, item["id"]), len(document_numbers)))
                    self._owners.append(n)
                    self._turns.append(turn)
                    if not candidate.strip():
                        flags["empty-candidate"] = None
            self._flags.append(tuple(flags))
        if self._thresholds and not candidates:
            raise InputError("No video has both predictions and references. Check that the two files share their ids.")
        return Rows(candidates, references, sets, None if self._settings.dense else documents)

    def _pairs_of(self, n: int, tiou: float) -> tuple[list[tuple[str, list[str]]], tuple[str, ...]]:
        """The candidates of one item, each with its references, and the item's flags."""
        if self._settings.dense:
            return self._videos[n].paired(tiou)
        return [(self._items[n]["candidate"], self._items[n]["references"])], ()

    def _by_row(self, name: str, column: Column) -> list[Score]:
        found = _scores(column, [self._flags[n] for n in self._owners])
        undefined = self._no_idf if name in CIDERS else set()
        if len(found) == len(self._items) and not undefined:
            return found
        scores = [_NO_REFERENCE] * len(self._items)
        for n, within, score in zip(self._owners, self._rows.sets, found, strict=True):
            scores[n] = UNDEFINED.flagged(*score.flags) if within in undefined else score
        return scores

    def _by_video(self, name: str, column: Column) -> list[Score]:
        """A video's score is the corpus score of its pairs, or 0 if it has none, averaged over the thresholds."""
        stats = np.column_stack([column.values, np.ones(len(self._owners))]) if column.stats is None else column.stats
        shape = len(self._items), len(self._thresholds)
        cells = np.ravel_multi_index((self._owners, self._turns), shape)
        sums = np.column_stack([np.bincount(cells, part, shape[0] * shape[1]) for part in stats.T])
        values = np.nan_to_num(POOLS["mean" if column.stats is None else name](sums.astype(np.float64)))
        return [
            Score(value, "ok", flags) if item.get(self._truth) else _NO_REFERENCE
            for item, value, flags in zip(self._items, values.reshape(shape).mean(1).tolist(), self._flags, strict=True)
        ]

    def _warnings(self) -> Iterator[str]:
        rows, names, settings = self._rows, self._names, self._settings
        if lacking := [item["id"] for item in self._items if not item.get(self._truth)]:
            text = f"{counted(len(lacking), 'rows have')} no reference, and so no score. One is id '{min(lacking)}'."
            yield Notice(text, "no-reference")
        if self._has_cider:
            yield from self._idf_warnings()
        if 1 in (settings.tiou or ()):
            yield "No segment passes --tiou 1, as the protocol adds 1e-8 to the union. For equal times, use 0.999."
        texts = [texts[0] for texts in rows.references]
        if self._writing == "english" and not settings.tokenizer and any(map(languages.not_latin, texts)):
            yield (
                "A few references are in another script, and the tokenizers for English are used, as for the rest. "
                "To match words in every script, pass --tokenizer unicode."
            )
        if "rouge-lsum" in names and not any("\n" in text for text in [*rows.candidates, *texts]):
            yield "rouge-lsum takes each line as a sentence. These texts are on one line, so it equals rouge-l."

    def _idf_warnings(self) -> Iterator[str]:
        rows = self._rows
        lacking = [self._items[n] for n, within in zip(self._owners, rows.sets, strict=True) if within in self._no_idf]
        if rows.documents is None:
            if lacking:
                yield Notice(
                    f"In {counted(len({item.id for item in lacking}), 'videos')}, such as '{lacking[0].id}', "
                    "all pairs at some threshold have the same reference. "
                    "CIDEr's idf is the video's own, so the protocol gives 0 there."
                )
            return
        if lacking:
            yield (
                f"CIDEr is undefined for {counted(len(lacking), 'rows')}, such as id '{lacking[0].id}'. It weighs "
                "words by their rarity among videos, so it needs two or more with different references, "
                "at each level. Score more."
            )
        sizes = Counter(within for within, _ in set(zip(rows.sets, rows.documents, strict=True)))
        fewest = min((size for within, size in sizes.items() if within not in self._no_idf), default=FEW_FOR_IDF)
        if fewest < FEW_FOR_IDF:
            yield Notice(
                f"CIDEr weighs words by their rarity in the references of the rows scored, here as few as {fewest}. "
                "A small set's figure is not comparable with a full set's."
            )


def _scores(column: Column, flags: Sequence[tuple[str, ...]]) -> list[Score]:
    counts = [None] * len(flags) if column.stats is None else map(tuple, column.stats.tolist())
    return list(map(Score, column.values.tolist(), repeat("ok"), flags, counts))


def _texts(value: Any) -> list[str]:
    """Of a text, a list of texts or a list of segments."""
    listed = [value] if isinstance(value, str) else value or []
    return [one if isinstance(one, str) else one["text"] for one in listed]
