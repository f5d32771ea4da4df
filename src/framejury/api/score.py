"""`score`: metrics that need no judge, in the same run folder as a judge run."""

import logging
import math
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from framejury.cache.store import Cache
from framejury.data.items import load_items
from framejury.execution.defaults import methods_for, to_resume
from framejury.execution.distributed import on_workers
from framejury.execution.plan import by_id, new_manifest
from framejury.execution.runner import conclude
from framejury.metrics.catalog import Entry, select
from framejury.runs import records, signature
from framejury.runs.folder import Folder
from framejury.runs.result import Run
from framejury.runs.summary import at_levels
from framejury.schemas.errors import InputError
from framejury.schemas.item import CATEGORY, Item, Kind, Needs
from framejury.schemas.score import Metric, RowScore, Score
from framejury.schemas.score_settings import ScoreSettings
from framejury.schemas.versions import using

_LINES = 2000  # of scores.jsonl, written at once


def score(data: Any, metrics: str | list[str], *, out: str | Path | None = None, **given: Any) -> Run:
    """Score `data` on overlap or embedding `metrics`, and write the run folder `out` (a temporary one if None).

    `data` is as for `run`, and the other settings are the options of the command line.
    """
    settings, chosen, needs = prepare(metrics, given)
    with Cache(settings.cache) as cache, using(methods_for(to_resume(out, settings), settings)):
        loaded = load_items(data, needs, settings, cache.memo).checked()
        items = by_id(loaded.items)
        families = [entry.load()(names, settings, items, cache) for entry, names in chosen.items()]
        parts = {"metrics": "+".join(sorted(name for names in chosen.values() for name in names))}
        for family in families:
            parts |= family.signature()
        parts |= signature.method_part("sentences", "sentences") if settings.by_sentence else {}
        parts |= signature.data_parts(items, needs) | {"fail": "unscored", "ci": signature.interval_part(settings.seed)}
        for warning in loaded.warnings:
            logging.getLogger("framejury").warning(warning)
        manifest = new_manifest("score", parts, items, settings, kind="score")
        with (
            Folder(out, manifest, settings.overwrite) as folder,
            on_workers(settings, items) as spread,
        ):
            for family, (entry, names) in zip(families, chosen.items(), strict=True):
                spread(family, entry, names)
            scored = [family.score() for family in families]
            columns: dict[Metric, list[Score]] = {m: column for part in scored for m, column in part.scores.items()}
            scores, reported = _by_level(items, columns)
            home = folder.path.resolve()
            folder.write_records("items.jsonl", records.item_records(items, home, manifest))
            _write_scores(folder, scores)
            for grounding in filter(None, (part.grounding for part in scored)):
                folder.write_records("grounding.jsonl", grounding)
            account = {"cost_usd": 0.0, "total_cost_usd": 0.0, "calls": {"sent": 0, "cached": 0, "failed": 0}}
            late = [warning for part in scored for warning in part.warnings]
            return conclude(folder, scores, reported, settings, account, loaded.warnings, late, {})


def prepare(metrics: str | list[str], given: dict[str, Any]) -> tuple[ScoreSettings, dict[Entry, list[str]], Needs]:
    """The settings, the families of metrics with their names, and the fields that those read."""
    settings = ScoreSettings.parse({"metrics": metrics, **given})
    if settings.tiou and not settings.dense:
        raise InputError("--tiou is the threshold at which dense captions are paired. Add --dense, or leave it out.")
    chosen = select(settings.metrics, settings.model_fields_set)
    fields: dict[str, Kind] = {"candidate": "text", "references": "texts", "level": "text"}
    if settings.dense:
        if others := [name for entry, names in chosen.items() if "dense" not in entry.options for name in names]:
            raise InputError(f"--dense is for overlap metrics. Leave out {', '.join(others)}.")
        fields = {"segments": "segments", "reference_segments": "segments"}
    if visual := [entry for entry in chosen if entry.visual and not (settings.mode == "T" and "mode" in entry.options)]:
        fields["frames"] = "images"
        if settings.fps is None and settings.frames is None:
            if len(visual) > 1:
                raise InputError("videoscore takes other frames than factvc and emscore. Score it in a run of its own.")
            settings = settings.model_copy(update=dict(zip(("fps", "frames"), visual[0].sampling, strict=True)))
    optional = ("references", "frames", "level")
    return settings, chosen, Needs("score", fields, optional, judged=False, absent_rows=settings.dense)


def _by_level(items: list[Item], columns: dict[Metric, list[Score]]) -> tuple[list[RowScore], list[Metric]]:
    """The rows' scores, and their metrics. A row that has a `level` counts toward METRIC@LEVEL alone."""
    levels = [item.get("level", "").strip() for item in items]
    names = {level: [metric.at(level).name for metric in columns] for level in dict.fromkeys(levels)}
    scores: list[RowScore] = []
    for item, level, own in zip(items, levels, zip(*columns.values(), strict=True), strict=True):
        about = item["id"], item["system"], item["group"], None
        category = item.get(CATEGORY)
        scores += [RowScore(*about, name, one, category) for name, one in zip(names[level], own, strict=True)]
    return scores, at_levels(list(columns), levels)


def _write_scores(folder: Folder, scores: list[RowScore]) -> None:
    """The standard library would take longer to write these lines than the overlap metrics take to compute them."""
    if not math.isfinite(sum(row.score.value or 0 for row in scores)):
        raise ValueError("a score is not a finite number")
    for start in range(0, len(scores), _LINES):
        lines = map(to_json, map(records.score_record, scores[start : start + _LINES]))
        folder.write("scores.jsonl", b"\n".join(lines).decode() + "\n")
