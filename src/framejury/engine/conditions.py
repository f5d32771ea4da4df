"""The conditions that runs and ratings files hold, and what some judges of a panel give alone, from stored votes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from framejury.analysis.differences import scored, under_floor
from framejury.analysis.robustness import Condition
from framejury.data.ratings import mean_rows, read_ratings
from framejury.engine.loop import blocking
from framejury.engine.rejudge import protocol_of
from framejury.judges.rows import Judged, judge_rows
from framejury.runs.recorded import RecordedVotes, StoredSteps
from framejury.runs.seeds import merged
from framejury.runs.signature import other_methods
from framejury.runs.stored import StoredRun
from framejury.runs.summary import by_category, coverage, row_counts
from framejury.schemas.call import Identity
from framejury.schemas.errors import InputError
from framejury.schemas.manifest import Rules, system_of
from framejury.schemas.score import Metric, RowScore
from framejury.schemas.settings import FolderSettings

_FLOOR = FolderSettings.model_fields["min_coverage"].default


def conditions_of(name: str, source: Any, warnings: list[str]) -> list[Condition]:
    """`source` is a stored run, or ratings. `name` tells it from the other sources, and is empty if there are none."""
    return list((_of_run if isinstance(source, StoredRun) else _of_ratings)(name, source, warnings))


def _of_run(name: str, run: StoredRun, warnings: list[str]) -> Iterator[Condition]:
    manifest, rules = run.manifest, run.manifest.rules
    whole = Condition(name or "panel", manifest.metrics, scored(run.system_scores()), under_floor(run), run)
    if not rules or len(rules.judges) < 2:
        yield whole
        return
    lacking = defaultdict(list)
    for judge in rules.judges:
        try:
            rows = [row._replace(rater=None) for row in _alone(run, rules, judge)]
        except InputError as error:
            lacking[str(error).rstrip(".")].append(judge.name)
            continue
        if rows:
            yield _condition(name, judge.name, rows, manifest.metrics, run)
    for why, judges in lacking.items():
        warnings.append(
            f"{run.path}: the stored votes do not show what {' or '.join(judges)} would give alone ({why}), so the "
            "whole panel stands in as one condition. To test each judge, repeat the run with --by-judge and a new -o."
        )
    if lacking:
        yield whole


def _alone(run: StoredRun, rules: Rules, judge: Identity) -> list[RowScore]:
    """The scores that --by-judge stores. If the record cannot give them, the error says why."""
    if rules.by_judge:
        return [row for row in run.scores() if row.rater == judge.name]
    alone = sub_panel(run, [judge.name])
    return alone.scores() if any(vote.model == judge.name for one in alone.questions() for vote in one.votes) else []


def _of_ratings(name: str, source: Any, warnings: list[str]) -> Iterator[Condition]:
    """A rating that is blank, or that only other raters gave, counts against a rater's coverage."""
    frame = read_ratings(source, warnings)
    if "stratum" in frame:
        raise InputError(f"{name or 'The ratings'}: the sample was drawn with --by, and only 'reliability' weights it.")
    if (frame["system"] == "").any():
        raise InputError(f"{name or 'The ratings'}: some ratings name no system. Add --column system=COLUMN.")
    if words := [value for value in frame["value"] if isinstance(value, str)]:
        raise InputError(f"{name or 'The ratings'}: systems are compared by numbers, and one rating is '{words[0]}'.")
    frame = frame.assign(value=frame["value"].astype(float), metric=frame["metric"].replace("", "score"))
    blank = frame.drop_duplicates(["id", "system", "metric"]).assign(value=float("nan"))
    for rater, own in frame.groupby("rater", sort=False):
        rows = mean_rows(pd.concat([blank[blank["metric"].isin(own["metric"])], own]))
        metrics = [Metric(metric, better="neither", low=None, high=None) for metric in own["metric"].unique()]
        yield _condition(name, str(rater), rows, metrics, None)


def _condition(name: str, judge: str, rows: list[RowScore], metrics: list[Metric], run: StoredRun | None) -> Condition:
    seeds, floor = (run.manifest.seeds, run.manifest.settings["min_coverage"]) if run else ({}, _FLOOR)
    cells, systems = defaultdict(list), system_of(seeds)
    for category, own in [(None, rows), *by_category(rows).items()]:
        for row in own:
            cells[row.metric, row.system, category].append(row)
    short = [cell for cell, own in cells.items() if coverage(row_counts(own)) < floor]
    low = {(metric, systems.get(system, system), category) for metric, system, category in short}
    return Condition(f"{name}: {judge}" if name else judge, metrics, scored(merged(rows, seeds)), low, run, judge)


def sub_panel(run: StoredRun, judges: list[str], ids: set[str] | None = None) -> StoredRun:
    """The run as only these judges would have made it, on `ids` or all rows. If that is unknown, the error says why."""
    prompts, rules = run.prompts(), run.with_judges(judges, [], []).manifest.rules
    protocol = protocol_of(run.manifest, prompts)
    if not rules or not protocol:
        raise InputError("the scores come from the author's function, and no code is taken from a run")
    if protocol.version != run.manifest.facts.version or set(other_methods(run)) - {"intervals", "frames"}:
        raise InputError(f"the run used another version of '{protocol.name}' or of its methods")
    rows: list[Judged] = []
    items, voter = [item for item in run.items() if ids is None or item.id in ids], RecordedVotes(run.questions())
    blocking(judge_rows(protocol, items, rules, StoredSteps(protocol, prompts), voter, rows.append, workers=1))
    scores, questions = [one for row in rows for one in row.scores], [one for row in rows for one in row.asked]
    if rules.early_stop and (voter.missing or any(v.status == "skipped" for one in questions for v in one.votes)):
        raise InputError("--early-stop skipped some votes")
    if voter.missing:
        raise InputError("alone, a judge is asked questions that the panel was not")
    return run.with_judges(judges, scores, questions)


def rescore(run: StoredRun, judges: list[str], ids: set[str]) -> StoredRun | None:
    """The sub-panel, or None if the record cannot give it."""
    try:
        return sub_panel(run, judges, ids)
    except InputError:
        return None
