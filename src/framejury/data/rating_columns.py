"""Which columns of a table hold ratings: those that the user names, or else those whose values look like ratings."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from framejury.data.readers import paths
from framejury.data.readers.delimited import column_key, unguarded
from framejury.schemas.errors import InputError, counted

COLUMNS = ["id", "system", "metric", "group", "order", "rater", "value"]
STRATA = ["stratum", "stratum_share"]
KEYS = ["id", "system", "metric", "group", "order", "rater", *STRATA]  # these never hold ratings
VALUE_NAMES = ("value", "rating", "score")
MISSING = {"na", "n/a", "#n/a", "nan", "null", "-"}
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
TIME = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T,]+\d\d?[:.]\d\d.*")
# A column's name never decides alone. It only confirms what the values show, or raises a question.
_NOTES = re.compile("(?i)notes?|comments?|remarks?|feedback")
MEASURE = re.compile(r"(?i)\b(duration|time|seconds|age|gender|sex|consent|confidence|mean|average|median|total)\b")


def cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return "" if cell != cell else str(int(cell)) if cell.is_integer() else repr(cell)
    return "" if cell is None else unguarded(str(cell).strip())


def place_of(index: Any) -> str:
    """Where a row is, from its index: a line's number, or words."""
    return index if isinstance(index, str) else f"line {index}"


def number_in(cell: str) -> float | None:
    plain = unicodedata.normalize("NFKC", cell)
    return float(plain.replace(",", ".")) if NUMBER.fullmatch(plain) else TRUTHS.get(plain)


def mapped(name: str, frame: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    keys = {column_key(str(column)): column for column in frame}
    found, used = {}, []
    for field, path in columns.items() if len(frame) else ():
        if field == "skip" and (skipped := named(frame, path)):
            used += skipped
            continue
        if (column := path if path in frame else keys.get(column_key(path))) is not None:  # a real column wins
            found[field] = frame[column].to_numpy()
            used.append(column)
            continue
        if field == "value" and named(frame, path):
            continue
        rows = frame.to_dict("records")
        values = [paths.search(path, row) for row in rows]
        missed = [number for number, value in enumerate(values) if value is None]
        if len(missed) == len(rows) or (missed and field != "value"):
            place, fault = place_of(frame.index[missed[0]]), paths.fault(path, rows[missed[0]])
            raise InputError(f"{name}, {place}: {fault} Correct --column {field}={path}.")
        found[field] = pd.Series(values, dtype=object).to_numpy()
    return frame.drop(columns=used).assign(**found)


def named(frame: pd.DataFrame, names: str) -> list[Any]:
    """The columns in a list with commas, where * stands for any text. Empty if one name is wrong."""
    parts = names.casefold().split(",")
    found = {c: f",{str(c).casefold()}," for c in frame}
    hits = [[c for c, key in found.items() if f",{part}," in key or fnmatchcase(key, f",{part},")] for part in parts]
    return [column for column in frame if any(column in hit for hit in hits)] if all(hits) else []


def long_form(
    name: str, frame: pd.DataFrame, found: list[Any], across: str, columns: Mapping[str, str], warnings: list[str]
) -> pd.DataFrame:
    """A row for each rating in the `found` columns. Each of them stands for one rater, metric or id."""
    if "value" in frame:
        return frame
    if "value" in columns:
        found = named(frame.drop(columns=KEYS, errors="ignore"), columns["value"])
    elif found := [column for column in found if column in frame]:
        found = _rating_columns(name, frame[found].map(cell_text), across != "metric", warnings)
    if not found:
        raise InputError(f"{name} has no column of ratings. Name one with --column value=COLUMN.")
    long = melted(frame, found, across)
    if across == "metric":
        long["metric"] = long["metric"].map(lambda column: re.sub(r"(?i)^answer\.", "", str(column)))
        if len(found) == 1 and ("metric" in frame or long["metric"].isin(VALUE_NAMES).all()):
            long["metric"] = frame.get("metric", "")
    elif across == "id":
        warnings.append(f"{name}: each row is a person, and these columns are items: {str(found)[1:-1]:.300}.")
        grid = long["id"].astype(str).str.extract(r"(?s)(.*) \[(.+)\]$")  # Google Forms writes "question [row]"
        long = long.assign(metric=grid[0].fillna(""), id=grid[1].fillna(long["id"])) if grid[0].any() else long
    return long


def melted(frame: pd.DataFrame, columns: list[Any], into: str) -> pd.DataFrame:
    keys = frame[[key for key in KEYS if key in frame]]
    return pd.concat(keys.assign(**{into: column}, value=frame[column]) for column in columns)


def _rating_columns(name: str, cells: pd.DataFrame, one_scale: bool, warnings: list[str]) -> list[Any]:
    """The columns whose values are ratings. Raters and items share `one_scale`, and metrics need not."""
    cells = cells.map(str.casefold).replace([*MISSING, ""], None)
    numbers = cells.map(number_in, na_action="ignore").astype(float)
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
            ask_about(name, cells, [column for column in kept if column in doubts], why)
    for column, why in list(left.items())[:10]:
        warnings.append(f"{name}: '{column!s:.40}' is left out, as {why}. To keep it, list it in --column value=A,B.")
    return [column for column in cells if column not in left]


def _is_apart(column: Any, scale: pd.DataFrame) -> bool:
    """A measure by its name, a count of the rows, or a code of one or two values: low ones, or named like no other."""
    own, stems = scale[column].dropna(), [re.sub(r"\d", "", str(name)) for name in scale]
    counts = len(own) > 5 and (own.diff().iloc[1:] == 1).all()
    is_code = len(own) >= 10 and own.nunique() <= 2 and scale.nunique().median() >= 4
    is_code = is_code and (own.max() <= 2 or stems.count(re.sub(r"\d", "", str(column))) == 1)
    return bool(counts or is_code or MEASURE.search(str(column).replace("_", " ")))


def _is_text(column: Any, given: "pd.Series[str]") -> bool:
    """Times and free text. Labels repeat."""
    prose = given.nunique() > max(3, 0.8 * len(given)) and given.str.count(" ").mean() >= 2
    return bool(prose or given.str.upper().str.fullmatch(TIME).all() or _NOTES.fullmatch(str(column)))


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


def ask_about(name: str, cells: pd.DataFrame, doubts: list[Any], why: str) -> None:
    if doubts:
        given, names = cells[doubts[0]].dropna(), ",".join(map(str, doubts))
        skip = shlex.quote(f"skip={names}") if len(names) < 500 else "skip=NAME,NAME"
        raise InputError(
            f"{name}, {place_of(given.index[0])}: does '{doubts[0]!s:.40}' hold ratings? It has "
            f"'{given.iloc[0]!s:.40}' here, and {why}. To leave out {counted(len(doubts), 'columns')} of this kind, "
            f"add --column {skip} . To keep it, list the ratings' columns in --column value=A,B, where * stands for "
            "any text. If it names the items, add --column id=NAME."
        )
