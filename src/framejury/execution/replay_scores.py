"""Checking row scores that no protocol recomputes: those of overlap metrics, and any that are taken as stored."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from framejury.execution.replay_findings import Findings
from framejury.judges.opponents import one_sided
from framejury.judges.scores import harmonic
from framejury.metrics.family import Scored
from framejury.runs.records import score_record
from framejury.schemas.item import CATEGORY, Item
from framejury.schemas.score import UNDEFINED, Metric, RowScore, Score
from framejury.stats.pooling import POOLS


def check_rows(
    found: Findings, scores: Sequence[RowScore], items: Sequence[Item], metrics: Sequence[Metric], complete: bool
) -> None:
    """Each score is of a row of items.jsonl. If `complete`, each row has a score on each metric of its level."""
    groups = {(item.id, item.system): item.group for item in items}
    categories = {(item.id, item.system): item.get(CATEGORY) for item in items}
    if len(groups) < len(items):
        found.problems.append("items.jsonl holds a row twice.")
    names, seen = {metric.name for metric in metrics}, Counter[tuple[str, str, str | None, str]]()
    for number, row in enumerate(scores, 1):
        seen[key := (row.id, row.system, row.rater, row.metric)] += 1
        if groups.get((row.id, row.system)) != row.group:
            found.problems.append(f"{_place(number, row)}: items.jsonl has no such row in group {row.group!r}.")
        elif (category := categories[row.id, row.system]) != row.category:
            found.problems.append(f"{_place(number, row)}: items.jsonl has it in the category {category!r:.60}.")
        elif row.metric not in names:
            found.problems.append(f"{_place(number, row)}: manifest.json has no such metric.")
        elif seen[key] > 1:
            found.problems.append(f"{_place(number, row)}: this score is there twice.")
    levels = any(metric.level for metric in metrics)
    for item in items if complete else ():
        level = str(item.get("level", "")).strip() if levels else ""
        due = [metric.name for metric in metrics if metric.level == level and not metric.probability_of]
        if lacking := [name for name in due if (item.id, item.system, None, name) not in seen]:
            found.problems.append(f"scores.jsonl has no {lacking[0]} for id {item.id!r} of system {item.system!r}.")


def check_values(found: Findings, scores: Sequence[RowScore], metrics: Sequence[Metric]) -> None:
    """A value fits its status and its counts, and a harmonic mean its two parts."""
    found.problems += (f"scores.jsonl, {problem}" for problem in one_sided(scores))
    by_name = {metric.name: metric for metric in metrics}
    parts = {part for metric in metrics for part in metric.harmonic_of or ()}
    by_place = {(row.id, row.system, row.rater, row.metric): row.score for row in scores if row.metric in parts}
    for number, row in enumerate(scores, 1):
        score = due = row.score
        if not (metric := by_name.get(row.metric)):
            continue
        if (score.value is None) == (score.status == "ok"):
            found.problems.append(f"{_place(number, row)}: the value {score.value} has the status {score.status!r}.")
        elif metric.harmonic_of:
            due = harmonic(*(by_place.get((row.id, row.system, row.rater, n), UNDEFINED) for n in metric.harmonic_of))
        elif score.games:
            due = score._replace(value=Score.against(dict(score.games)).value)
        elif score.value is not None and score.counts and metric.pooling in ("pooled", "meteor"):
            counts = np.array(score.counts, dtype=np.float64)
            if metric.pooling == "pooled" and counts[1::2].any():  # a row's rate leaves out a class that it lacks
                counts = counts.reshape(-1, 2)[counts[1::2] != 0].ravel()
            due = score._replace(value=float(POOLS[metric.pooling](counts)))
        if due != score:
            ours = row._replace(score=due._replace(flags=score.flags))
            found.compare(_place(number, row), score_record(row), score_record(ours))


def check_recomputed(
    found: Findings, scores: Sequence[RowScore], items: Sequence[Item], scored: Scored
) -> list[Metric]:
    """Compare the stored scores with those of a family of metrics. Returns its metrics, at each level."""
    rows = {(item.id, item.system): n for n, item in enumerate(items)}
    levels = dict.fromkeys(item.get("level", "").strip() for item in items)
    metrics = {metric.at(level): column for level in levels for metric, column in scored.scores.items()}
    columns = {metric.name: column for metric, column in metrics.items()}
    found.checked["scores"] = 0
    for number, row in enumerate(scores, 1):
        if row.metric in columns and (row.id, row.system) in rows:
            found.checked["scores"] += 1
            if (due := columns[row.metric][rows[row.id, row.system]]) != row.score:
                found.compare(_place(number, row), score_record(row), score_record(row._replace(score=due)))
    return list(metrics)


def _place(number: int, row: RowScore) -> str:
    return f"scores.jsonl, line {number} (id {row.id!r:.60}, system {row.system!r:.60}, metric {row.metric!r:.60})"
