"""Judges against people, verdict by verdict, where people answered a run's own questions."""

import json
from collections.abc import Iterator, Mapping
from statistics import median_high, median_low, multimode
from typing import Any

import pandas as pd

from framejury.analysis.reliability.findings import Findings
from framejury.analysis.reliability.halves import regrouped, within
from framejury.analysis.reliability.human_agreement import each_person, human_agreement, people_together
from framejury.analysis.reliability.verdicts import rated_verdicts
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError

_QUESTION = ["id", "system", "step", "subject", "field"]


def against_verdicts(
    found: Findings, runs: Mapping[str, StoredRun], human: Any, moved: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """Add each judge's agreement with people to `found`, and return the counts and the disagreements.

    `moved` has, for each run, the groups that take the place of its own, by id.
    """
    counts, differing, people = [], [], []
    for name, run in runs.items():
        verdicts = within(regrouped(rated_verdicts(run, human, found.warnings), moved[name]), found.part)
        if verdicts.empty:
            raise InputError(f"--part {found.part}: people rated none of its groups. Rate more, or leave out --part.")
        ratings, named = _as_ratings(verdicts), {"run": name} if name else {}
        people.append(ratings[ratings["kind"] == "person"])
        with found.about_run(name):
            for about, own in ratings.groupby("metric", sort=False):
                counts += [row | named for row in _judges(found, run, own, str(about))]
        differing += [question | named for question in _differing(verdicts)]
    for about, own in pd.concat(people).drop_duplicates(["id", "metric", "rater"]).groupby("metric", sort=False):
        each_person(found, own, own["level"].iloc[0], about=about)
        people_together(found, own, own["level"].iloc[0], about=about)
    return {"verdicts": counts, "disagreements": differing}


def _as_ratings(verdicts: pd.DataFrame) -> pd.DataFrame:
    """In the form of a ratings file, with each question as an item of its own."""
    values = [value if value is None or isinstance(value, str) else float(value) for value in verdicts["value"]]
    return verdicts.assign(
        id=[json.dumps(place) for place in verdicts[["id", "system", "subject"]].to_numpy().tolist()],
        system="",
        metric=[": ".join(filter(None, names)) for names in zip(verdicts["step"], verdicts["field"], strict=True)],
        value=pd.Series(values, index=verdicts.index, dtype=object),
    )


def _judges(found: Findings, run: StoredRun, ratings: pd.DataFrame, about: str) -> Iterator[dict[str, Any]]:
    human, level = ratings[ratings["kind"] == "person"], ratings["level"].iloc[0]
    tied = sum(len(multimode(own)) > 1 for _, own in human.groupby("id")["value"]) if level == "nominal" else None
    judges, rules = ratings[ratings["kind"] == "judge"], run.manifest.rules
    if rules and rules.early_stop and not rules.by_judge:
        found.warnings.append(
            "With --early-stop, the last judges see only the hard questions, so only the panel is compared with people."
        )
        judges = judges.iloc[:0]
    for (kind, rater), own in pd.concat([judges, ratings[ratings["kind"] == "panel"]]).groupby(
        ["kind", "rater"], sort=False
    ):
        before = len(found.scorers)
        human_agreement(found, own, human, True, level, rater=rater, about=about, against=about)
        if kind == "panel" and judges["rater"].nunique() == 1:  # a panel of one is that judge, and needs no test
            del found.scorers[before:]
        failed = int(own["value"].isna().sum())
        if failed:
            found.warnings.append(
                f"{rater} has no verdict on {failed:,} of the {len(own):,} rated questions of {about}. "
                "Its figures leave them out, and are too high if those are the hard questions."
            )
        yield {"about": about, "rater": rater, "questions": len(own), "failed": failed, "people_tied": tied}


def _differing(verdicts: pd.DataFrame) -> list[dict[str, Any]]:
    """The rated questions on which the panel or one of its judges differs from people. The panel's come first.

    A verdict differs if it is not among the people's commonest answers, or on a scale if it is not their median.
    A failed vote does not count as differing.
    """
    questions: dict[tuple[str, ...], list[dict[Any, Any]]] = {}
    for row in verdicts.to_dict("records"):
        questions.setdefault(tuple(row[key] for key in _QUESTION), []).append(row)
    first: list[dict[str, Any]] = []
    later: list[dict[str, Any]] = []
    for place, rows in questions.items():
        people = {row["rater"]: row["value"] for row in rows if row["kind"] == "person"}
        differ = {row["kind"] for row in rows if _differs(row, list(people.values()))} - {"person"}
        if differ:
            question = dict(zip(_QUESTION, place, strict=True)) | {
                "people": people,
                "panel": next((row["value"] for row in rows if row["kind"] == "panel"), None),
                "judges": [{k: row[k] for k in ("rater", "value", "reason")} for row in rows if row["kind"] == "judge"],
            }
            if options := {row["value"]: row["option"] for row in rows if row["option"]}:
                question["options"] = options
            (first if "panel" in differ else later).append(question)
    return first + later


def _differs(row: dict[Any, Any], people: list[Any]) -> bool:
    if row["value"] is None:
        return False
    if row["level"] == "nominal":
        return row["value"] not in multimode(people)
    # A weighted score is never a whole number, so it stands for the nearest point.
    return not median_low(people) - 0.5 < row["value"] < median_high(people) + 0.5
