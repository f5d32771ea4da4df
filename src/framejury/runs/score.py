"""`score`: metrics that need no judge, in the same run folder as a judge run."""

import logging
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache
from framejury.data.items import load_items
from framejury.metrics.catalog import select
from framejury.runs import records, signature
from framejury.runs.api import folder_or_temporary
from framejury.runs.folder import Folder
from framejury.runs.plan import by_id, new_manifest
from framejury.runs.result import Run
from framejury.runs.runner import conclude
from framejury.schemas.item import Kind, Needs
from framejury.schemas.score import Metric, RowScore, Score
from framejury.schemas.score_settings import ScoreSettings


def score(data: Any, metrics: str | list[str], *, out: str | Path | None = None, **given: Any) -> Run:
    """Score `data` on overlap or embedding `metrics`, and write the run folder `out` (a temporary one if None).

    `data` is as for `run`, and the other settings are the options of the command line.
    """
    settings = ScoreSettings.parse({"metrics": metrics, **given})
    chosen = select(settings.metrics, settings.model_fields_set)
    fields: dict[str, Kind] = {"candidate": "text", "references": "texts"}
    if any(entry.visual for entry in chosen):
        fields["frames"] = "images"
    with Cache(settings.cache) as cache:
        needs = Needs("score", fields, ("references", "frames"), judged=False)
        loaded = load_items(data, needs, settings, cache.memo).checked()
        items = by_id(loaded.items)
        families = [entry.load()(names, settings, items, cache) for entry, names in chosen.items()]
        parts = {"metrics": "+".join(sorted(name for names in chosen.values() for name in names))}
        for family in families:
            parts |= family.signature()
        parts |= signature.data_parts(items, fields) | {
            "fail": "unscored",
            "ci": signature.interval_part(settings.seed),
        }
        for warning in loaded.warnings:
            logging.getLogger("framejury").warning(warning)
        manifest = new_manifest("score", parts, items, settings, kind="score")
        with Folder(folder_or_temporary(out), manifest, settings.overwrite) as folder:
            scored = [family.score() for family in families]
            columns: dict[Metric, list[Score]] = {m: column for part in scored for m, column in part.scores.items()}
            scores = [
                RowScore(item["id"], item["system"], item["group"], None, metric.name, column[n])
                for n, item in enumerate(items)
                for metric, column in columns.items()
            ]
            home = folder.path.resolve()
            folder.write_records("items.jsonl", (records.item_record(item, home) for item in items))
            folder.write_records("scores.jsonl", map(records.score_record, scores))
            if grounding := [line for part in scored for line in part.grounding]:
                folder.write_records("grounding.jsonl", grounding)
            account = {"cost_usd": 0.0, "total_cost_usd": 0.0, "calls": {"sent": 0, "cached": 0, "failed": 0}}
            late = [warning for part in scored for warning in part.warnings]
            return conclude(folder, scores, list(columns), settings, account, loaded.warnings, late)
