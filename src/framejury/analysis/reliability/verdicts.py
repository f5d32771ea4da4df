"""People's answers to a run's own questions, and how its judges agree with them verdict by verdict."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median_high, median_low, multimode
from typing import Any

import pandas as pd

from framejury.analysis.questions import RunQuestion, closed_steps, run_questions
from framejury.analysis.reliability.findings import Findings, regrouped, within
from framejury.analysis.reliability.human_agreement import each_person, human_agreement, people_together, words_of
from framejury.analysis.reliability.raters import length_beside_people
from framejury.data.rating_columns import TRUTHS, cell_text, place_of
from framejury.data.ratings import checked_strata, near_names, read_cells
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt
from framejury.runs.stored import StoredRun
from framejury.schemas.answers import Answer
from framejury.schemas.errors import InputError

COLUMNS = [
    "id", "system", "group", "step", "subject", "field", "kind", "rater", "value", "reason", "level", "option",
]  # fmt: skip
_NEEDED = ["id", "step", "rater", "value"]
_QUESTION = ["id", "system", "subject", "shown"]

Place = tuple[str, ...]  # the cells of _QUESTION


def rates_questions(human: Any) -> bool:
    """Whether ratings (a path, a DataFrame or a `Mapped`) answer a run's own questions."""
    columns = set(read_cells(human, [])[1].columns)
    return columns.issuperset(_NEEDED) and not columns.isdisjoint(["subject", "shown"])


def rated_verdicts(run: StoredRun, human: Any, warnings: list[str]) -> pd.DataFrame:
    """A row for each rated question, field and rater. A rater's `kind` is "person", "judge" or "panel".

    `system`, `step` and `subject` are spelt as in the ratings, so the tables of two runs line up. A value is a
    bool, a number, an option, or None for a failed vote or a tie. In a choice among a row's texts, it is the letter of
    the text in the row's own order, or "none", and `option` has the text. What is left out is told in `warnings`.
    """
    name, cells = read_cells(human, [])
    strata = checked_strata(name, cells, warnings)
    cells = cells.reindex(columns=[*_NEEDED, "system", "subject", "metric", "shown", "run"]).map(cell_text)
    cells = cells.assign(**{key: strata[key].to_numpy() for key in strata.columns})[cells["value"].to_numpy() != ""]
    if cells.empty:
        raise InputError(f"{name} has no ratings.")
    warnings += near_names(name, "rater", cells["rater"])
    panel = len(run.manifest.rules.judges) if run.manifest.rules else 0
    rows: list[dict[str, Any]] = []
    for step, ratings in cells.groupby("step", sort=False):
        origin = f" of the run '{source}'" if (source := ratings["run"].iloc[0]) else ""
        about = f"{name} rates the step '{step}'{origin}"
        by_place: dict[Place, list[Any]] = {}
        first: dict[str, Place] = {}
        for rating in ratings.itertuples():
            # A spreadsheet may rewrite an id or a subject, so the hash in `shown` tells which question is meant.
            place = tuple(getattr(rating, column) for column in _QUESTION)
            by_place.setdefault(first.setdefault(place[3], place) if place[3] else place, []).append(rating)
        prompt, found = _matched(run, str(step), list(by_place), about)
        if lost := len(by_place) - len(found):
            warnings.append(
                f"{run.path} did not ask {lost:,} of the {len(by_place):,} questions in {name}. They are left out."
            )
        spelt = Counter((question.id, *place[1:3]) for place, question in found.items())
        for place, question in found.items():
            is_unique = spelt[question.id, *place[1:3]] == 1
            system, subject = place[1:3] if is_unique else (question.system, question.subject)
            where = {"id": question.id, "system": system, "group": question.group, "step": step, "subject": subject}
            where |= {str(column): getattr(by_place[place][0], str(column)) for column in strata}
            rows += (where | row for row in _answers(name, question, prompt.answer, by_place[place], panel))
    return pd.DataFrame(rows, columns=[*COLUMNS, *strata], dtype=object)


def _matched(run: StoredRun, rated: str, places: list[Place], about: str) -> tuple[Prompt, dict[Place, RunQuestion]]:
    """The prompt of the run's step that asked the rated questions, and the run's question for each."""
    steps, ids = closed_steps(run), {place[0] for place in places}
    fitting = [rated] if rated in steps else [step for step in steps if not _ask_other_things(rated, step)]
    intact = ids <= {item.id for item in run.items()}  # a spreadsheet makes 7 of 007
    asked = {step: run_questions(run, step, ids if intact else None) for step in fitting}
    found = {step: _found(questions, places) for step, questions in asked.items()}
    matching = [step for step in fitting if any(question.content for question in found[step].values())]
    fix = "Give the run that was rated, or rate this one with 'framejury rate'."
    if len(matching) > 1:
        raise InputError(f"{about}, and {run.path} puts those questions in the steps {', '.join(matching)}. {fix}")
    if not matching and not found.get(rated):
        has = f"Its steps with a closed answer: {', '.join(steps)}." if steps else "It has no closed questions."
        raise InputError(
            f"{about}, and {run.path} asks none of those questions on the same texts and frames. {has} {fix}"
        )
    step = matching[0] if matching else rated
    subjects = {(one.id, one.system, one.subject.strip()) for one in asked[step]}
    # A row's questions follow from its texts alone, unless a model wrote them or other systems take part.
    fixed = all(prompt.answer.closed for prompt in run.prompts().values()) and not run.manifest.declared.opponents
    judged = {subject[:2] for subject in subjects}
    for place in places:
        if place not in found[step] and (place[:3] in subjects or (fixed and place[:2] in judged)):
            raise InputError(
                f"{about}, but the step '{step}' of {run.path} has other texts or frames for id '{place[0]}', "
                f"system '{place[1]}', subject '{place[2]:.60}'. {fix}"
            )
    return steps[step], found[step]


def _ask_other_things(step: str, other: str) -> bool:
    """Two shipped prompts may take the same inputs. One rewords the other only if it extends that one's name."""
    shipped = {path.name.partition(".")[0] for path in registry.files()}
    return {step, other} <= shipped and not (step.startswith(f"{other}-") or other.startswith(f"{step}-"))


def _found(questions: list[RunQuestion], places: list[Place]) -> dict[Place, RunQuestion]:
    by_place = {(one.id, one.system, one.subject.strip()): one for one in questions}
    by_content = {one.content.key: one for one in reversed(questions) if one.content}
    found = {}
    for place in places:
        own, shown = by_place.get((place[0], place[1], place[2])), place[3]
        same = own and (not shown or not own.content or own.content.key == shown)
        if question := own if same else by_content.get(shown):
            found[place] = question
    return found


def _answers(
    name: str, question: RunQuestion, answer: Answer, ratings: list[Any], panel: int
) -> Iterator[dict[str, Any]]:
    """`panel` is the number of the run's judges."""
    parts = answer.parts or {"": answer}
    texts = dict(question.content.options) if question.content else {}
    people: dict[str, dict[str, Any]] = {}
    for rating in ratings:
        part, place = rating.metric if answer.parts else "", f"{name}, {place_of(rating.Index)}"
        if part not in parts:
            raise InputError(f"{place}: the metric '{part}' is not one of {', '.join(parts)}. Correct the row.")
        if not rating.rater or rating.rater in people.setdefault(part, {}):
            cause = f"'{rating.rater}' has answered this question already" if rating.rater else "'rater' is empty"
            raise InputError(f"{place}: {cause}. Correct or remove the row.")
        people[part][rating.rater] = _value(rating.value, parts[part], list(texts), place)
    for part, values in people.items():
        said = [("person", rater, value, "") for rater, value in values.items()]
        said += [("judge", judge, *question.verdict(answer, part, judge)) for judge in question.judges()]
        if len(question.judges()) >= panel:  # --by-judge puts some questions to one judge alone
            said.append(("panel", "panel", *question.verdict(answer, part)))
        level = "ordinal" if parts[part].type == "scale" else "nominal"
        for kind, rater, value, reason in said:
            row = {"field": part, "kind": kind, "rater": rater, "value": value, "reason": reason, "level": level}
            yield row | {"option": texts.get(value, "")}


def _value(cell: str, answer: Answer, letters: list[str], place: str) -> Any:
    allowed: dict[str, Any]
    if answer.type == "bool":
        allowed = {word: bool(truth) for word, truth in (TRUTHS | {"1": 1, "0": 0}).items()}
    elif answer.type == "scale":
        allowed = {str(point): point for point in range(answer.min, answer.max + 1)}
    else:  # with no call to read the letters from, the judges have no vote to set this one against
        allowed = {option.strip().casefold(): option for option in answer.options or letters or [cell]}
    # pandas saves 1 as 1.0 in a column that has a blank.
    word = cell.casefold() if cell.casefold() in allowed else re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)
    if word not in allowed:
        raise InputError(f"{place}: the rating '{cell:.40}' is not one of {', '.join(allowed)}. Correct the row.")
    return allowed[word]


# Judges against people, verdict by verdict, where people answered a run's own questions.

_FIELD = ["id", "system", "step", "subject", "field"]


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
        ratings, named = as_ratings(verdicts), {"run": name} if name else {}
        people.append(ratings[ratings["kind"] == "person"])
        words, before = words_of(run), len(found.scorers)
        rows = zip(ratings["id"], verdicts["id"], verdicts["system"], strict=True)
        lengths = {(question, ""): words[one, system] for question, one, system in rows if (one, system) in words}
        with found.about_run(name):
            for about, own in ratings.groupby("metric", sort=False):
                counts += [row | named for row in _judges(found, run, own, str(about))]
            length_beside_people(found, found.scorers[before:], lengths)
        differing += [question | named for question in _differing(verdicts)]
    for about, own in pd.concat(people).drop_duplicates(["id", "metric", "rater"]).groupby("metric", sort=False):
        each_person(found, own, own["level"].iloc[0], about=about)
        people_together(found, own, own["level"].iloc[0], about=about)
    return {"verdicts": counts, "disagreements": differing}


def as_ratings(verdicts: pd.DataFrame) -> pd.DataFrame:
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
    if rules and rules.early_stop:
        found.warnings.append(
            "With --early-stop, the last judges see only the hard questions, so only the panel is compared with people."
        )
        judges = judges.iloc[:0]
    compared = pd.concat([judges, ratings[ratings["kind"] == "panel"]])
    for (kind, rater), own in compared.groupby(["kind", "rater"], sort=False):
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
    first: list[dict[str, Any]] = []
    later: list[dict[str, Any]] = []
    for place, own in verdicts.groupby(_FIELD, sort=False):
        rows = own.to_dict("records")
        people = {row["rater"]: row["value"] for row in rows if row["kind"] == "person"}
        differ = {row["kind"] for row in rows if _differs(row, list(people.values()))} - {"person"}
        if differ:
            question = dict(zip(_FIELD, place, strict=True)) | {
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
