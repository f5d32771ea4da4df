"""Ratings as Google Forms, Qualtrics, MTurk and Label Studio export them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from framejury.data.rating_columns import (
    COLUMNS,
    KEYS,
    MEASURE,
    TIME,
    VALUE_NAMES,
    ask_about,
    cell_text,
    long_form,
    mapped,
    named,
    number_in,
    place_of,
)
from framejury.data.readers import paths
from framejury.data.readers.delimited import column_key
from framejury.schemas.errors import InputError, counted
from framejury.schemas.hashing import digest

EXPORT_HEADERS = ("workerid", "annotation_id", "responseid", "timestamp")  # they mark the header of an export
_STUDIO_OWN = {"annotation_id", "annotator", "created_at", "updated_at", "lead_time", "was_cancelled", "agreement"}
_STUDIO_ANSWERS = ("rating", "number", "choices", "selected")
_STUDIO_DATA = re.compile(r"^/|://|\.\w{3,4}$|.{40}")  # a path, an address or a long text is no label
_TASK_IDS = "'id' is Label Studio's number for the task. To use your own ids, add --column id=NAME."
STUDIO_TASK, STUDIO_KEY = "framejury_task", ".key.json"  # in a task that `rate` exported; how its key's name ends
_QUALTRICS_OWN = re.compile(
    r"(start|end|recorded)date|status|ipaddress|progress|duration_.*|finished|responseid|recipient.*|externalreference"
    r"|location.*itude|distributionchannel|userlanguage|q_.*|.*_(do(_.*)?|(first|last)_click|page_submit|click_count)"
)


def standard_columns(name: str, frame: pd.DataFrame, columns: Mapping[str, str], warnings: list[str]) -> pd.DataFrame:
    """The table with framejury's own column names. `columns` has a column or a path for some of them."""
    keys = {column_key(str(column)): column for column in frame.columns}
    if "workerid" in keys and not keys.keys().isdisjoint({"hitid", "assignmentid"}):
        return _mturk(name, frame, keys, columns, warnings)
    if {"data", "annotations"} <= set(frame):
        return _studio_json(name, frame, columns, warnings)
    if {STUDIO_TASK, "annotator"} <= set(frame):
        return _studio_study(name, mapped(name, frame, {"rater": "annotator", **columns}), warnings)
    if {"annotation_id", "annotator", "id"} <= set(frame) and "rater" not in frame and "value" not in frame:
        return _studio_table(name, frame, columns, warnings)
    titled = "responseid" in keys and (frame[keys["responseid"]].head(1) == "Response ID").any()
    if titled or ("responseid" in keys and not keys.keys().isdisjoint({"startdate", "recordeddate"})):
        return _qualtrics(name, frame, keys, columns, warnings)
    frame = mapped(name, frame, columns)
    if {"id", "rater", "value"}.isdisjoint(frame) and frame.size and TIME.fullmatch(str(frame.iloc[0, 0])):
        # Google Forms starts with the time, under a name in the form's language. It may know no one's address.
        who = keys.get("username") or keys.get("email_address")
        return mapped(name, frame, {"rater": who}) if who else frame.assign(rater=frame.index.map(place_of))
    return frame


def _without(name: str, frame: pd.DataFrame, rows: "pd.Series[bool]", what: str, warnings: list[str]) -> pd.DataFrame:
    if rows.any():
        warnings.append(f"{name}: left out {counted(rows.sum(), what)}.")
    return frame[~rows]


def _qualtrics(
    name: str, frame: pd.DataFrame, keys: Mapping[str, str], columns: Mapping[str, str], warnings: list[str]
) -> pd.DataFrame:
    """Under the header stand the questions' texts and, in a CSV, their ImportIds, which have QID for a question."""
    ids = frame[keys["responseid"]].map(str)
    imports = frame[ids.str.contains("ImportId")]
    own = [c for key, c in keys.items() if _QUALTRICS_OWN.fullmatch(key) or not all("QID" in i for i in imports[c])]
    titles, frame = frame[ids == "Response ID"], frame[~ids.str.contains("ImportId| ")]
    if "status" in keys:
        trial = frame[keys["status"]].map(cell_text).str.fullmatch("1|2|8|9|12|17|.*(Preview|Test|Spam)")
        frame = _without(name, frame, trial, "responses marked as preview, test or spam", warnings)
    frame = mapped(name, frame, {"rater": keys["responseid"], **columns})
    frame = frame.drop(columns=[column for column in own if column not in COLUMNS], errors="ignore")
    if len(titles) and "value" not in columns:
        cells = frame[[column for column in frame if column not in COLUMNS and column in titles]].map(cell_text)
        cells = cells.where(cells.map(number_in).notna()).dropna(axis="columns", how="all")
        doubts = _worded_apart({column: cell_text(titles[column].iloc[0]) for column in cells})
        ask_about(name, cells, doubts, "is worded unlike the others")
    return frame


def _worded_apart(titles: Mapping[Any, str]) -> list[Any]:
    """A code such as an age band may be named and scaled like the items. Only its question's text tells it apart."""
    words = {column: re.findall(r"[^\W\d]+", title.casefold()) for column, title in titles.items()}
    ends = {column: [("start", *own[:3]), ("end", *own[-3:])] for column, own in words.items()}
    uses = Counter(end for own in ends.values() for end in own)
    alone = [column for column, own in ends.items() if all(uses[end] == 1 for end in own)]
    if len(alone) < len(titles) / 2:
        return alone
    return [column for column in alone if MEASURE.search(titles[column])]


def _mturk(
    name: str, frame: pd.DataFrame, keys: Mapping[str, str], columns: Mapping[str, str], warnings: list[str]
) -> pd.DataFrame:
    if "assignmentstatus" in keys:
        rejected = frame[keys["assignmentstatus"]].map(lambda status: column_key(str(status)) == "rejected")
        frame = _without(name, frame, rejected, "assignments that you rejected", warnings)
    usual = {key: keys[f"input.{key}"] for key in KEYS if f"input.{key}" in keys} | {"rater": keys["workerid"]}
    if "id" not in {*usual, *columns, *frame} and "hitid" in keys:
        usual["id"] = keys["hitid"]
        warnings.append(f"{name}: each HIT counts as an item. To use your own ids, add --column id=Input.NAME.")
    frame = mapped(name, frame, {key: column for key, column in usual.items() if key not in frame} | dict(columns))
    answers = [column for column in frame if str(column).casefold().startswith("answer.")]
    return long_form(name, frame, answers, "metric", columns, warnings) if set(VALUE_NAMES).isdisjoint(frame) else frame


def _studio_json(name: str, tasks: pd.DataFrame, columns: Mapping[str, str], warnings: list[str]) -> pd.DataFrame:
    """A row for each annotation, with its task's data and each answer as columns."""
    rows, places, answers, cancelled = [], [], dict[str, Any](), 0
    for place, task in zip(tasks.index, tasks.to_dict("records"), strict=True):
        data = task["data"] if isinstance(task["data"], dict) else {}
        for annotation in paths.search("annotations[?type(@) == 'object']", task) or ():
            if annotation.get("was_cancelled"):
                cancelled += 1
                continue
            rater = paths.search("not_null(completed_by.email, completed_by.id, completed_by)", annotation)
            own: dict[str, Any] = {}
            for result in paths.search("result[?from_name]", annotation) or ():
                if (answer := _answer(result.get("value"))) is not None:
                    if (metric := str(result["from_name"])) in own:
                        raise InputError(f"{name}, {place}: one annotation answers '{metric}' twice. Keep one answer.")
                    own[metric] = answer
            answers |= own
            rows.append(annotation | task | data | {"rater": rater} | own)
            places.append(place)
    if cancelled:
        warnings.append(f"{name}: {cancelled:,} cancelled annotations are left out.")
    if not answers:
        raise InputError(f"{name} has no annotation with a rating, a number or a choice.")
    frame = mapped(name, pd.DataFrame(rows, index=places, dtype=object), columns)
    if STUDIO_TASK in frame:
        return _studio_study(name, frame, warnings)
    if "id" not in columns and any(paths.search("data.id", row) is None for row in rows):
        warnings.append(f"{name}: {_TASK_IDS}")
    if "value" not in {*columns, *answers}:  # the task's own data, which nobody gave as a rating
        frame = frame.drop(columns="value", errors="ignore")
    return long_form(name, frame, list(answers), "metric", columns, warnings)


def _studio_table(name: str, frame: pd.DataFrame, columns: Mapping[str, str], warnings: list[str]) -> pd.DataFrame:
    """The CSV and JSON-MIN exports, which do not say which columns are answers and which are the task's data."""
    others = [c for c in frame.columns if c not in {*_STUDIO_OWN, *KEYS}]
    cells = frame[others].map(_decoded)
    given = cells.map(_answer)
    plain = given.where(given.notna(), cells.map(lambda cell: None if isinstance(cell, list | dict) else cell))
    # A task's data is the same in all its rows. So is a choice on which all agree, but its few labels recur.
    tasks = plain.groupby(frame["id"].to_numpy())
    differs = tasks.nunique(dropna=False).max() > 1
    frame = mapped(name, frame.assign(**{c: plain[c] for c in others}), {"rater": "annotator", **columns})
    answers = [c for c in others if c in frame and (given[c].notna().any() or differs[c] or c in VALUE_NAMES)]
    if "value" in columns:
        answers = named(frame, columns["value"]) if "value" not in frame else ["value"]
    else:
        data = tasks.first()[[c for c in others if c in frame and c not in answers]]
        few = data.columns[data.nunique().between(1, max(2, len(data) - 1))]
        agreed = [c for c in few if not _STUDIO_DATA.search(str(data[c].dropna().iloc[0]))]
        if answers or len(agreed) > 1:
            ask_about(name, plain, agreed, "may be the task's data, or a choice on which all agree")
        answers = answers or agreed
    if "id" not in columns:
        warnings.append(f"{name}: {_TASK_IDS}")
    if answers:
        frame = _without(name, frame, frame[answers].isna().all(axis="columns"), "rows with no answer", warnings)
    return long_form(name, frame, answers, "metric", columns, warnings)


def _decoded(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return None if cell == "" else cell


def _answer(value: Any) -> Any:
    """The rating, number or choice in one of Label Studio's results. Several choices make one label."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    found = next((value[key] for key in _STUDIO_ANSWERS if key in value), None) if isinstance(value, dict) else None
    return " + ".join(sorted(map(str, found))) or None if isinstance(found, list) else found


# Answers to the tasks that `rate --export` wrote.


def _studio_study(name: str, annotations: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    """The rows that the rating page would have saved, from answers to the tasks of `rate --export`."""
    key = _studio_key(name, set(annotations[STUDIO_TASK].map(cell_text)))
    rows, places, unfit = [], [], []
    for at, cells in zip(annotations.index, annotations.to_dict("records"), strict=True):
        if (task := key.get(cell_text(cells[STUDIO_TASK]))) is None:
            raise InputError(
                f"{name}, {place_of(at)}: no key has this task. 'framejury rate' wrote a file named *{STUDIO_KEY} "
                f"beside the tasks. Copy it to the folder of {name}."
            )
        if studio_hash(cells, task["texts"]) != task["hash"]:
            raise InputError(
                f"{name}, {place_of(at)}: the task's texts or media were changed after 'framejury rate' wrote it, so "
                "its answers are about something else. Remove the task."
            )
        for question in task["questions"]:
            given = [_option(cells.get(one)) for one in question["names"]]
            values = next((own for chosen, own in question["answers"] if list(map(_option, chosen)) == given), None)
            if values:
                for row, value in zip(question["rows"], values, strict=True):
                    rows.append(row | {"rater": cells["rater"], "value": str(value)})
                    places.append(at)
            elif len(given) > 1 and any(given):
                unfit.append(at)
            elif any(given):
                raise InputError(f"{name}, {place_of(at)}: '{given[0]:.40}' is not one of the task's options.")
    if unfit:
        picks = f"{counted(len(unfit), 'picks')} without a best and a different second best"
        warnings.append(f"{name}: left out {picks}. The first is at {place_of(unfit[0])}.")
    if not rows:
        raise InputError(f"{name} has no ratings.")
    return pd.DataFrame(rows, index=places, dtype=object)


def _option(cell: Any) -> str:
    """pandas writes 3 as 3.0 once a column has a gap."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", cell_text(cell))


def _studio_key(name: str, tasks: set[str]) -> dict[str, Any]:
    """From beside the export, or in or near the working folder. A task is named by its entry, so no other one fits."""
    found: dict[str, Any] = {}
    for folder, depth in ((Path(name).expanduser().parent, 0), (Path(), 0), (Path(), 1), (Path(), 2)):
        for path in () if tasks <= found.keys() else folder.glob(f"{'*/' * depth}*{STUDIO_KEY}"):
            with suppress(OSError, ValueError, AttributeError):  # some other file of that name
                found |= {task: own for task, own in json.loads(path.read_bytes()).items() if task == studio_name(own)}
    return found


def studio_name(entry: Any) -> str:
    """A task's name, from its entry in the key. It starts with a letter, so no spreadsheet takes it for a number."""
    return "t" + digest(entry)[:20]


def studio_hash(data: Mapping[Any, Any], texts: Iterable[str]) -> str:
    """Of what a task shows. Its media may move to another address, under the same names."""
    return digest([re.sub(r'src="[^"]*/', "", cell_text(data.get(field))) for field in texts])
