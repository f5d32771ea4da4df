"""Ratings, long (id, rater, value) or with a column for each rater, metric or item, and as tools export them."""

import json
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from framejury.data.fields import label
from framejury.data.readers import paths
from framejury.data.readers.delimited import column_key, unguarded
from framejury.data.strata import checked_strata
from framejury.data.tables import read_grid, read_table, uncollected
from framejury.schemas.errors import InputError, counted, suggest
from framejury.schemas.hashing import digest
from framejury.schemas.score import RowScore, Score

MAX_CELLS = 25_000_000  # items times raters, for one metric: the statistics hold a cell for each
KEYS = ["id", "system", "metric", "group", "order"]
COLUMNS = [*KEYS, "rater", "value"]
_ALIASES = {"judge": "rater", "annotator": "rater", "rating": "value", "score": "value"}
_BOTH_ORDERS = ["winner_in_order", "winner_swapped"]
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "-"}
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # as pandas renames a blank header, such as its own index's
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TIME = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T,]+\d\d?[:.]\d\d.*")
# A column's name never decides alone. It only confirms what the values show, or raises a question.
_NOTES = re.compile("(?i)notes?|comments?|remarks?|feedback")
_MEASURE = re.compile(r"(?i)\b(duration|time|seconds|age|gender|sex|consent|confidence|mean|average|median|total)\b")
_STRAY = re.compile(r"(?i)[-+]?inf(inity)?|#.*|\?+")  # a failed calculation, or a shrug
_SUMMARY = re.compile(
    r"(?i)(grand |overall )?(totals?|sum|means?|averages?|avg|median|sd|std|stdev|std\.? dev|standard deviation)"
    r"( (score|rating)s?)?[.:]?"
)


class Mapped(NamedTuple):
    """Ratings, with the column or path that holds each of some fields."""

    source: Any
    columns: Mapping[str, str]


@uncollected()
def read_ratings(source: Any, warnings: list[str] | None = None) -> pd.DataFrame:
    """The long form, with "" for a key that is not given. A metric's values are all floats or all labels.

    A rating that was left blank keeps its row, with the value None. What is left out is told in `warnings`.
    """
    warnings = [] if warnings is None else warnings
    name, frame = read_cells(source, warnings)
    columns = source.columns if isinstance(source, Mapped) else {}
    header = ", ".join(map(str, frame.columns))
    is_long = not {*_VALUES, *_BOTH_ORDERS}.isdisjoint(frame.columns)
    for alias, column in _ALIASES.items():
        # In a wide file, "judge" is a rater's name.
        if is_long and alias in frame and column not in frame and (column == "rater" or "rater" in frame):
            frame = frame.rename(columns={alias: column})
    if "id" in frame and "shown" not in frame:
        frame = _without_summaries(name, frame, warnings)
    if "rater" in frame and set(_BOTH_ORDERS) <= set(frame):
        frame = _melted(frame, _BOTH_ORDERS, "order")
    elif "value" not in frame and (across := _across(frame)) and not (is_long and across == "id"):
        frame = _answers(name, frame, [column for column in frame if column not in COLUMNS], across, columns, warnings)
    if lacking := [column for column in ("id", "rater", "value") if column not in frame]:
        raise InputError(
            f"{name}: ratings need '{lacking[0]}'; the columns are {header:.300}. Name it with "
            f"--column {lacking[0]}=COLUMN. If each row is one person's answers, add --column rater=COLUMN alone."
        )
    if frame.empty:
        raise InputError(f"{name} has no ratings.")
    from_page = "shown" in frame  # a column that `rate` writes
    if from_page and "subject" in frame:  # answers to a run's questions, of which one row has many
        ids, subjects = (frame[column].map(cell_text) for column in ("id", "subject"))
        frame = frame.assign(id=ids.where((ids == "") | (subjects == ""), ids + ": " + subjects))
    strata = checked_strata(name, frame, warnings)
    frame = frame.reindex(columns=COLUMNS, fill_value="").assign(**strata)
    for column in COLUMNS:
        try:
            codes, distinct = pd.factorize(frame[column], use_na_sentinel=False)
        except TypeError:
            at, cell = next((at, cell) for at, cell in frame[column].items() if not isinstance(cell, Hashable))
            raise InputError(
                f"{name}, {place_of(at)}: '{columns.get(column, column)}' holds {cell!r:.40}. "
                f"Give one value, or its path with --column {column}=PATH."
            ) from None
        texts = [cell_text(cell) for cell in distinct]
        if column in ("id", "system", "group"):  # spelt as in the rows that they rate
            texts = [text and label(column, text) for text in texts]
        if column == "value":  # as an East Asian keyboard types digits
            texts = [plain if _NUMBER.fullmatch(plain := unicodedata.normalize("NFKC", t)) else t for t in texts]
        frame[column] = pd.Series(texts, dtype=object).to_numpy()[codes]
    if not from_page and (twins := near_names(name, "rater", frame["rater"])):  # a stored study always opens
        raise InputError(twins[0])
    warnings += [text for column in ("system", "metric", "rater") for text in near_names(name, column, frame[column])]
    for column in ("id", "rater"):
        if len(blank := frame.index[frame[column] == ""]):
            raise InputError(f"{name}, {place_of(blank[0])}: '{column}' is empty. Fill it in, or remove the row.")
    if len(again := frame[frame.duplicated(["id", "system", "metric", "order", "rater"])]):
        raise InputError(
            f"{name}, {place_of(again.index[0])}: '{again.rater.iloc[0]:.40}' has rated id '{again.id.iloc[0]:.80}' "
            "already. Remove one rating, or tell them apart with a 'system' or 'metric' column."
        )
    for _, part in frame.groupby("metric", sort=False):
        items, raters = part.groupby(["id", "system"]).ngroups, part["rater"].nunique()
        if items * raters > MAX_CELLS:
            raise InputError(
                f"{name} has {items:,} items and {raters:,} raters; the limit is {MAX_CELLS:,} for items times raters. "
                f"Give a random sample of {MAX_CELLS // raters:,} items or fewer."
            )
    frame["group"] = frame["group"].where(frame["group"] != "", frame["id"])
    parts = (part for _, part in frame.groupby("metric", sort=False))
    return pd.concat([part.assign(value=_values(name, part["value"], from_page)) for part in parts], ignore_index=True)


def read_cells(source: Any, warnings: list[str]) -> tuple[str, pd.DataFrame]:
    """The source's name, and its cells under the standard columns, indexed by their line or by their place."""
    source, columns = source if isinstance(source, Mapped) else (source, {})
    if unknown := [field for field in columns if field not in (*COLUMNS, "skip")]:
        raise InputError(f"--column {unknown[0]}=...: ratings have no such field. {suggest(unknown[0], COLUMNS)}")
    name = str(source) if isinstance(source, str | Path) else "ratings"
    expected = [*COLUMNS, *_ALIASES, *_EXPORT_HEADERS, *map(column_key, columns.values())]
    if isinstance(source, str | Path) and (grid := read_grid(Path(source).expanduser(), expected)):
        frame = pd.DataFrame(grid.rows, index=grid.numbers, columns=grid.header, dtype=object)
    else:
        rows = read_table(source, expected).rows
        places = [row.place.rpartition(", ")[2] for row in rows]
        frame = pd.DataFrame([row.values for row in rows], index=places, dtype=object)
    known = {*COLUMNS, *_ALIASES, *_BOTH_ORDERS}
    if {"step", "shown"} <= set(map(column_key, frame.columns)):  # `rate` wrote it
        known |= {"step", "shown", "subject", "run"}
    frame = frame.loc[:, [not _UNNAMED.fullmatch(str(column)) for column in frame]]
    frame = frame.rename(columns=lambda column: key if (key := column_key(column)) in known else column)
    return name, _standard(name, frame, columns, warnings)


def mean_rows(ratings: pd.DataFrame) -> list[RowScore]:
    """Each rated row's mean over its raters and orders. A row with only blanks has failed."""
    means = ratings.groupby(["id", "system", "metric"], sort=False).agg({"group": "first", "value": "mean"})
    return [
        RowScore(one, system, group, None, metric, Score(None, "error") if pd.isna(value) else Score(value))
        for one, system, metric, group, value in means.reset_index().itertuples(index=False)
    ]


def _across(frame: pd.DataFrame) -> str | None:
    """What the columns of a wide table stand for. A survey has one row for each person, and no id."""
    if "id" in frame:
        return "rater" if "rater" not in frame else None if "metric" in frame else "metric"
    return "id" if "rater" in frame and frame["rater"].map(str).nunique() > len(frame) / 2 else None


def _melted(frame: pd.DataFrame, columns: list[Any], into: str) -> pd.DataFrame:
    keys = frame[[key for key in _KEYS if key in frame]]
    return pd.concat(keys.assign(**{into: column}, value=frame[column]) for column in columns)


def _named(frame: pd.DataFrame, names: str) -> list[Any]:
    """The columns in a list with commas, where * stands for any text. Empty if one name is wrong."""
    parts = names.casefold().split(",")
    found = {c: f",{str(c).casefold()}," for c in frame}
    hits = [[c for c, key in found.items() if f",{part}," in key or fnmatchcase(key, f",{part},")] for part in parts]
    return [column for column in frame if any(column in hit for hit in hits)] if all(hits) else []


def _without_summaries(name: str, frame: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    """A spreadsheet's last rows, such as Total and Mean, are no items, unless they have a usual rater and value."""
    while len(frame) > 1:
        last, rest = frame.iloc[-1].map(cell_text), frame.iloc[:-1]
        if not _SUMMARY.fullmatch(title := last["id"] or next(filter(None, last), "")):
            break
        usual = {c for c in ("id", "rater", "value") if last.get(c) and last[c] in set(rest[c].map(cell_text))}
        if "id" in usual or usual == {"rater", "value"}:
            break
        place, frame = place_of(frame.index[-1]), rest
        warnings.append(f"{name}, {place}: the row '{title}' is left out, as a summary. If it is an item, move it up.")
    return frame


def _answers(
    name: str, frame: pd.DataFrame, found: list[Any], across: str, columns: Mapping[str, str], warnings: list[str]
) -> pd.DataFrame:
    """A row for each rating in the `found` columns. Each of them stands for one rater, metric or id."""
    if "value" in frame:
        return frame
    if "value" in columns:
        found = _named(frame.drop(columns=list(_KEYS), errors="ignore"), columns["value"])
    elif found := [column for column in found if column in frame]:
        found = _rating_columns(name, frame[found].map(cell_text), across != "metric", warnings)
    if not found:
        raise InputError(f"{name} has no column of ratings. Name one with --column value=COLUMN.")
    long = _melted(frame, found, across)
    if across == "metric":
        long["metric"] = long["metric"].map(lambda column: re.sub(r"(?i)^answer\.", "", str(column)))
        if len(found) == 1 and ("metric" in frame or long["metric"].isin(_VALUES).all()):
            long["metric"] = frame.get("metric", "")
    elif across == "id":
        warnings.append(f"{name}: each row is a person, and these columns are items: {str(found)[1:-1]:.300}.")
        grid = long["id"].astype(str).str.extract(r"(?s)(.*) \[(.+)\]$")  # Google Forms writes "question [row]"
        long = long.assign(metric=grid[0].fillna(""), id=grid[1].fillna(long["id"])) if grid[0].any() else long
    return long


def _rating_columns(name: str, cells: pd.DataFrame, one_scale: bool, warnings: list[str]) -> list[Any]:
    """The columns whose values are ratings. Raters and items share `one_scale`, and metrics need not."""
    cells = cells.map(str.casefold).replace([*_MISSING, ""], None)
    numbers = cells.map(_number, na_action="ignore").astype(float)
    words = cells.columns[numbers.count() < cells.count() / 2]
    uses = Counter(cell for column in cells for cell in cells[column].dropna().unique())
    doubts = [column for column in words if all(uses[cell] == 1 for cell in cells[column].dropna())]
    left = {column: "text" for column in doubts if _is_text(column, cells[column].dropna()) and cells.shape[1] > 1}
    if one_scale:
        scale = numbers.drop(columns=words).dropna(axis="columns", how="all")
        top = next((end for end in (5, 7, 10, 100) if scale.max().quantile(0.5, interpolation="lower") <= end), 1e99)
        finer = (scale % 0.5 > 0).any()
        off = ((scale > top).sum() >= scale.count() / 3) | (finer & (finer.mean() <= 0.5))
        for order in (list(cells.columns), list(cells.columns)[::-1]):  # summaries stand last, or first
            for at, column in list(enumerate(order))[2:][-8:]:
                others = [other for other in order[:at] if other not in {*left, *doubts}]
                equal = _statistics(cells[column], cells[others], numbers)
                if any(off.get(column) or re.search(names, str(column).casefold()) for names in equal):
                    left[column] = "a summary of the others"
                elif equal and ((numbers[column] % 1 > 0).any() or _is_no_chance(cells[column], cells[others])):
                    doubts.append(column)
        doubts += [column for column in scale.columns if off[column] or _is_apart(column, scale)]
        if len(kept := [column for column in cells if column not in left]) > 1:
            why = "seems to sum up the others, or is not a number or label of their kind"
            _ask(name, cells, [column for column in kept if column in doubts], why)
    for column, why in list(left.items())[:10]:
        warnings.append(f"{name}: '{column!s:.40}' is left out, as {why}. To keep it, list it in --column value=A,B.")
    return [column for column in cells if column not in left]


def _is_apart(column: Any, scale: pd.DataFrame) -> bool:
    """A measure by its name, a count of the rows, or a code of one or two values: low ones, or named like no other."""
    own, stems = scale[column].dropna(), [re.sub(r"\d", "", str(name)) for name in scale]
    counts = len(own) > 5 and (own.diff().iloc[1:] == 1).all()
    is_code = len(own) >= 10 and own.nunique() <= 2 and scale.nunique().median() >= 4
    is_code = is_code and (own.max() <= 2 or stems.count(re.sub(r"\d", "", str(column))) == 1)
    return bool(counts or is_code or _MEASURE.search(str(column).replace("_", " ")))


def _number(cell: str) -> float | None:
    plain = unicodedata.normalize("NFKC", cell)
    return float(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else TRUTHS.get(plain)


def _is_text(column: Any, given: "pd.Series[str]") -> bool:
    """Times and free text. Labels repeat."""
    prose = given.nunique() > max(3, 0.8 * len(given)) and given.str.count(" ").mean() >= 2
    return bool(prose or given.str.upper().str.fullmatch(_TIME).all() or _NOTES.fullmatch(str(column)))


def _statistics(own: "pd.Series[Any]", others: pd.DataFrame, numbers: pd.DataFrame) -> list[str]:
    """The statistics of the others that a column equals, to within rounding, as patterns for their usual names."""
    if others.shape[1] < 2 or own.count() < 0.9 * others.notna().any(axis="columns").sum():
        return []
    rest = numbers[others.columns].T
    figures = [("mean|aver|avg", rest.mean()), ("sum|total", rest.sum()), ("median", rest.median())]
    figures += [("sd|std|dev", rest.std(ddof=ddof)) for ddof in (0, 1)]
    figures += [("minimum", rest.min()), ("maximum", rest.max()), ("mean|aver|avg", (rest.mean() + 0.5) // 1)]
    rounding = 0.051 if rest.max().max() > 1 else 0.0051
    equal = [names for names, figure in figures if (numbers[own.name] - figure).abs().max() <= rounding]
    is_majority = others.shape[1] > 2 and (others.eq(own, axis="index").mean(axis="columns") >= 0.5).all()
    return [*equal, "major|mode$"] if is_majority else equal


def _is_no_chance(own: "pd.Series[Any]", others: pd.DataFrame) -> bool:
    """A rater may equal a statistic by agreeing with one other rater throughout, or in a few rows."""
    is_copy = others.eq(own, axis="index").all().any()
    return not is_copy and own.nunique() > 1 and (others.nunique(axis="columns") > 1).sum() > 5


def _ask(name: str, cells: pd.DataFrame, doubts: list[Any], why: str) -> None:
    if doubts:
        given, names = cells[doubts[0]].dropna(), ",".join(map(str, doubts))
        skip = shlex.quote(f"skip={names}") if len(names) < 500 else "skip=NAME,NAME"
        raise InputError(
            f"{name}, {place_of(given.index[0])}: does '{doubts[0]!s:.40}' hold ratings? It has "
            f"'{given.iloc[0]!s:.40}' here, and {why}. To leave out {counted(len(doubts), 'columns')} of this kind, "
            f"add --column {skip} . To keep it, list the ratings' columns in --column value=A,B, where * stands for "
            "any text. If it names the items, add --column id=NAME."
        )


def near_names(name: str, column: str, cells: "pd.Series[str]") -> list[str]:
    """'Ann' and 'ann' are most often one person, but to join them would be a guess."""
    first: dict[str, str] = {}
    spelt = {text: f"'{text:.40}' ({place_of(at)})" for at, text in cells.drop_duplicates().items()}
    return [
        f"{name}: {spelt[other]} and {spelt[text]} may be one {column}. If so, spell them alike. If not, rename one."
        for text in spelt
        if (other := first.setdefault(unicodedata.normalize("NFKC", text).casefold(), text)) != text
    ]


def cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return "" if cell != cell else str(int(cell)) if cell.is_integer() else repr(cell)
    return "" if cell is None else unguarded(str(cell).strip())


def _values(name: str, cells: "pd.Series[Any]", from_page: bool) -> "pd.Series[Any]":
    distinct = cells.unique()
    # The rating page saves no gaps: among a choice's labels, "n/a" is an option that someone picked.
    picked = from_page and not any(_NUMBER.fullmatch(cell) or cell.casefold() in ("true", "false") for cell in distinct)
    given = [cell for cell in distinct if cell and (picked or cell.casefold() not in _MISSING)]
    numbers = {cell: float(cell.replace(",", ".")) for cell in given if _NUMBER.fullmatch(cell)}
    words = sorted((cell for cell in given if cell not in numbers), key=lambda cell: not _STRAY.fullmatch(cell))

    def refuse(cell: str, cause: str) -> InputError:
        return InputError(f"{name}, {place_of(cells.index[cells == cell][0])}: the rating '{cell:.40}' {cause}.")

    values: dict[str, Any] = numbers | {cell: TRUTHS.get(cell.casefold()) for cell in words}
    if None in values.values() or (words and set(numbers.values()) - {0, 1}):
        # Numbers beside words are labels only as the sides of a comparison: 1, 2 or tie.
        are_sides = set(numbers.values()) <= {0, 1, 2} and len(words) <= min(2, len(numbers))
        if numbers and (not are_sides or (_STRAY.fullmatch(words[0]) and not from_page)):
            if cells.isin(numbers).sum() < cells.isin(words).sum():
                rarest = cells[cells.isin(numbers)].value_counts().idxmin()
                raise refuse(str(rarest), "is a number, and most others are labels. Correct it, or blank it")
            raise refuse(words[0], "is not a number, and most others are. Correct it, or blank it")
        values = {cell: f"{numbers[cell]:g}" if cell in numbers else cell.casefold() for cell in given}
    elif (commas := [cell for cell in numbers if "," in cell]) and all(map(_THOUSANDS.fullmatch, commas)):
        raise refuse(commas[0], "could have a decimal comma or a thousands comma. Write it with a point, or neither")
    return cells.map(values).astype(object).where(cells.isin(given), None)


# Ratings under other names: the user's own mapping, and the exports of surveys, MTurk and Label Studio.

_EXPORT_HEADERS = ("workerid", "annotation_id", "responseid", "timestamp")  # they mark the header of an export
_KEYS = (*KEYS, "rater")
_VALUES = ("value", "rating", "score")
_STUDIO_OWN = {"annotation_id", "annotator", "created_at", "updated_at", "lead_time", "was_cancelled", "agreement"}
_STUDIO_ANSWERS = ("rating", "number", "choices", "selected")
_STUDIO_DATA = re.compile(r"^/|://|\.\w{3,4}$|.{40}")  # a path, an address or a long text is no label
_TASK_IDS = "'id' is Label Studio's number for the task. To use your own ids, add --column id=NAME."
STUDIO_TASK, STUDIO_KEY = "framejury_task", ".key.json"  # in a task that `rate` exported; how its key's name ends
_QUALTRICS_OWN = re.compile(
    r"(start|end|recorded)date|status|ipaddress|progress|duration_.*|finished|responseid|recipient.*|externalreference"
    r"|location.*itude|distributionchannel|userlanguage|q_.*|.*_(do(_.*)?|(first|last)_click|page_submit|click_count)"
)


def _standard(name: str, frame: pd.DataFrame, columns: Mapping[str, str], warnings: list[str]) -> pd.DataFrame:
    """The table with framejury's own column names. `columns` has a column or a path for some of them."""
    keys = {column_key(str(column)): column for column in frame.columns}
    if "workerid" in keys and not keys.keys().isdisjoint({"hitid", "assignmentid"}):
        return _mturk(name, frame, keys, columns, warnings)
    if {"data", "annotations"} <= set(frame):
        return _studio_json(name, frame, columns, warnings)
    if {STUDIO_TASK, "annotator"} <= set(frame):
        return _studio_study(name, _mapped(name, frame, {"rater": "annotator", **columns}), warnings)
    if {"annotation_id", "annotator", "id"} <= set(frame) and "rater" not in frame and "value" not in frame:
        return _studio_table(name, frame, columns, warnings)
    titled = "responseid" in keys and (frame[keys["responseid"]].head(1) == "Response ID").any()
    if titled or ("responseid" in keys and not keys.keys().isdisjoint({"startdate", "recordeddate"})):
        return _qualtrics(name, frame, keys, columns, warnings)
    frame = _mapped(name, frame, columns)
    if {"id", "rater", "value"}.isdisjoint(frame) and frame.size and _TIME.fullmatch(str(frame.iloc[0, 0])):
        # Google Forms starts with the time, under a name in the form's language. It may know no one's address.
        who = keys.get("username") or keys.get("email_address")
        return _mapped(name, frame, {"rater": who}) if who else frame.assign(rater=frame.index.map(place_of))
    return frame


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
    frame = _mapped(name, frame, {"rater": keys["responseid"], **columns})
    frame = frame.drop(columns=[column for column in own if column not in COLUMNS], errors="ignore")
    if len(titles) and "value" not in columns:
        cells = frame[[column for column in frame if column not in COLUMNS and column in titles]].map(cell_text)
        cells = cells.where(cells.map(_number).notna()).dropna(axis="columns", how="all")
        _ask(name, cells, _worded_apart(titles.iloc[0][cells.columns].map(cell_text)), "is worded unlike the others")
    return frame


def _worded_apart(titles: "pd.Series[str]") -> list[Any]:
    """A code such as an age band may be named and scaled like the items. Only its question's text tells it apart."""
    words = {column: re.findall(r"[^\W\d]+", title.casefold()) for column, title in titles.items()}
    ends = {column: [("start", *own[:3]), ("end", *own[-3:])] for column, own in words.items()}
    uses = Counter(end for own in ends.values() for end in own)
    alone = [column for column, own in ends.items() if all(uses[end] == 1 for end in own)]
    if len(alone) < len(titles) / 2:
        return alone
    return [column for column in alone if _MEASURE.search(titles[column])]


def _without(name: str, frame: pd.DataFrame, rows: "pd.Series[bool]", what: str, warnings: list[str]) -> pd.DataFrame:
    if rows.any():
        warnings.append(f"{name}: left out {counted(rows.sum(), what)}.")
    return frame[~rows]


def place_of(index: Any) -> str:
    """Where a row is, from its index: a line's number, or words."""
    return index if isinstance(index, str) else f"line {index}"


def _mapped(name: str, frame: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    keys = {column_key(str(column)): column for column in frame}
    found, used = {}, []
    for field, path in columns.items() if len(frame) else ():
        if field == "skip" and (skipped := _named(frame, path)):
            used += skipped
            continue
        if (column := path if path in frame else keys.get(column_key(path))) is not None:  # a real column wins
            found[field] = frame[column].to_numpy()
            used.append(column)
            continue
        if field == "value" and _named(frame, path):
            continue
        rows = frame.to_dict("records")
        values = [paths.search(path, row) for row in rows]
        missed = [number for number, value in enumerate(values) if value is None]
        if len(missed) == len(rows) or (missed and field != "value"):
            place, fault = place_of(frame.index[missed[0]]), paths.fault(path, rows[missed[0]])
            raise InputError(f"{name}, {place}: {fault} Correct --column {field}={path}.")
        found[field] = pd.Series(values, dtype=object).to_numpy()
    return frame.drop(columns=used).assign(**found)


def _mturk(
    name: str, frame: pd.DataFrame, keys: Mapping[str, str], columns: Mapping[str, str], warnings: list[str]
) -> pd.DataFrame:
    if "assignmentstatus" in keys:
        rejected = frame[keys["assignmentstatus"]].map(lambda status: column_key(str(status)) == "rejected")
        frame = _without(name, frame, rejected, "assignments that you rejected", warnings)
    usual = {key: keys[f"input.{key}"] for key in _KEYS if f"input.{key}" in keys} | {"rater": keys["workerid"]}
    if "id" not in {*usual, *columns, *frame} and "hitid" in keys:
        usual["id"] = keys["hitid"]
        warnings.append(f"{name}: each HIT counts as an item. To use your own ids, add --column id=Input.NAME.")
    frame = _mapped(name, frame, {key: column for key, column in usual.items() if key not in frame} | dict(columns))
    answers = [column for column in frame if str(column).casefold().startswith("answer.")]
    return _answers(name, frame, answers, "metric", columns, warnings) if set(_VALUES).isdisjoint(frame) else frame


def _studio_json(name: str, tasks: pd.DataFrame, columns: Mapping[str, str], warnings: list[str]) -> pd.DataFrame:
    """A row for each annotation, with its task's data and each answer as columns."""
    rows, places, answers, cancelled = [], [], dict[str, str](), 0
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
            answers |= {metric: metric for metric in own}
            rows.append(annotation | task | data | {"rater": rater} | own)
            places.append(place)
    if cancelled:
        warnings.append(f"{name}: {cancelled:,} cancelled annotations are left out.")
    if not answers:
        raise InputError(f"{name} has no annotation with a rating, a number or a choice.")
    frame = _mapped(name, pd.DataFrame(rows, index=places, dtype=object), columns)
    if STUDIO_TASK in frame:
        return _studio_study(name, frame, warnings)
    if "id" not in columns and any(paths.search("data.id", row) is None for row in rows):
        warnings.append(f"{name}: {_TASK_IDS}")
    return _answers(name, frame, list(answers), "metric", columns, warnings)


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
            given = [cell_text(cells.get(one)) for one in question["names"]]
            values = next((own for chosen, own in question["answers"] if list(map(cell_text, chosen)) == given), None)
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


def _studio_table(name: str, frame: pd.DataFrame, columns: Mapping[str, str], warnings: list[str]) -> pd.DataFrame:
    """The CSV and JSON-MIN exports, which do not say which columns are answers and which are the task's data."""
    others = [c for c in frame.columns if c not in {*_STUDIO_OWN, *_KEYS}]
    cells = frame[others].map(_decoded)
    given = cells.map(_answer)
    plain = given.where(given.notna(), cells.map(lambda cell: None if isinstance(cell, list | dict) else cell))
    # A task's data is the same in all its rows. So is a choice on which all agree, but its few labels recur.
    tasks = plain.groupby(frame["id"].to_numpy())
    differs = tasks.nunique(dropna=False).max() > 1
    frame = _mapped(name, frame.assign(**{c: plain[c] for c in others}), {"rater": "annotator", **columns})
    answers = [c for c in others if c in frame and (given[c].notna().any() or differs[c] or c in _VALUES)]
    if "value" in columns:
        answers = _named(frame, columns["value"]) if "value" not in frame else ["value"]
    else:
        data = tasks.first()[[c for c in others if c in frame and c not in answers]]
        few = data.columns[data.nunique().between(1, max(2, len(data) - 1))]
        agreed = [c for c in few if not _STUDIO_DATA.search(str(data[c].dropna().iloc[0]))]
        if answers or len(agreed) > 1:
            _ask(name, plain, agreed, "may be the task's data, or a choice on which all agree")
        answers = answers or agreed
    if "id" not in columns:
        warnings.append(f"{name}: {_TASK_IDS}")
    if answers:
        frame = _without(name, frame, frame[answers].isna().all(axis="columns"), "rows with no answer", warnings)
    return _answers(name, frame, answers, "metric", columns, warnings)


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
