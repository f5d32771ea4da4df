"""Ratings in the long form (id, rater, value), from a table of any layout, and the weights of their strata."""

import re
import unicodedata
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from framejury.data.fields import label
from framejury.data.rating_columns import (
    COLUMNS,
    KEYS,
    MISSING,
    NUMBER,
    STRATA,
    TRUTHS,
    VALUE_NAMES,
    cell_text,
    long_form,
    melted,
    place_of,
)
from framejury.data.rating_exports import EXPORT_HEADERS, standard_columns
from framejury.data.readers.delimited import column_key
from framejury.data.tables import read_grid, read_table, uncollected
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.score import RowScore, Score

MAX_CELLS = 25_000_000  # items times raters, for one metric: the statistics hold a cell for each
_ALIASES = {"judge": "rater", "annotator": "rater", "rating": "value", "score": "value"}
_BOTH_ORDERS = ["winner_in_order", "winner_swapped"]
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # as pandas renames a blank header, such as its own index's
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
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
    frame = _one_rating_a_row(name, frame, columns, warnings)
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
        frame[column] = _as_texts(name, frame[column], column, columns.get(column, column))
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
    expected = [*COLUMNS, *_ALIASES, *EXPORT_HEADERS, *map(column_key, columns.values())]
    if isinstance(source, str | Path) and (grid := read_grid(Path(source).expanduser(), expected)):
        frame = pd.DataFrame(grid.rows, index=grid.numbers, columns=grid.header, dtype=object)
    else:
        rows = read_table(source, expected).rows
        places = [row.place.rpartition(", ")[2] for row in rows]
        frame = pd.DataFrame([row.values for row in rows], index=places, dtype=object)
    known = {*COLUMNS, *STRATA, *_ALIASES, *_BOTH_ORDERS}
    if {"step", "shown"} <= set(map(column_key, frame.columns)):  # `rate` wrote it
        known |= {"step", "shown", "subject", "run"}
    frame = frame.loc[:, [not _UNNAMED.fullmatch(str(column)) for column in frame]]
    frame = frame.rename(columns=lambda column: key if (key := column_key(column)) in known else column)
    return name, standard_columns(name, frame, columns, warnings)


def mean_rows(ratings: pd.DataFrame) -> list[RowScore]:
    """Each rated row's mean over its raters and orders. A row with only blanks has failed."""
    means = ratings.groupby(["id", "system", "metric"], sort=False).agg({"group": "first", "value": "mean"})
    return [
        RowScore(one, system, group, None, metric, Score(None, "error") if pd.isna(value) else Score(value))
        for one, system, metric, group, value in means.reset_index().itertuples(index=False)
    ]


def _one_rating_a_row(name: str, frame: pd.DataFrame, columns: Mapping[str, str], warnings: list[str]) -> pd.DataFrame:
    is_long = not {*VALUE_NAMES, *_BOTH_ORDERS}.isdisjoint(frame.columns)
    for alias, column in _ALIASES.items():
        # In a wide file, "judge" is a rater's name.
        if is_long and alias in frame and column not in frame and (column == "rater" or "rater" in frame):
            frame = frame.rename(columns={alias: column})
    if "id" in frame and "shown" not in frame:
        frame = _without_summaries(name, frame, warnings)
    if "rater" in frame and set(_BOTH_ORDERS) <= set(frame):
        return melted(frame, _BOTH_ORDERS, "order")
    if "value" not in frame and (across := _across(frame)) and not (is_long and across == "id"):
        return long_form(name, frame, [column for column in frame if column not in KEYS], across, columns, warnings)
    return frame


def _as_texts(name: str, cells: "pd.Series[Any]", column: str, read_from: str) -> np.ndarray:
    try:
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    except TypeError:
        at, cell = next((at, cell) for at, cell in cells.items() if not isinstance(cell, Hashable))
        raise InputError(
            f"{name}, {place_of(at)}: '{read_from}' holds {cell!r:.40}. "
            f"Give one value, or its path with --column {column}=PATH."
        ) from None
    texts = [cell_text(cell) for cell in distinct]
    if column in ("id", "system", "group", "rater"):  # as in the rows that they rate, 7.0 is 7
        texts = [text and label(column, text) for text in texts]
    if column == "value":  # as an East Asian keyboard types digits
        texts = [plain if NUMBER.fullmatch(plain := unicodedata.normalize("NFKC", t)) else t for t in texts]
    return np.array(texts, dtype=object)[codes]


def _across(frame: pd.DataFrame) -> str | None:
    """What the columns of a wide table stand for. A survey has one row for each person, and no id."""
    if "id" in frame:
        return "rater" if "rater" not in frame else None if "metric" in frame else "metric"
    return "id" if "rater" in frame and frame["rater"].map(str).nunique() > len(frame) / 2 else None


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


def near_names(name: str, column: str, cells: "pd.Series[str]") -> list[str]:
    """'Ann' and 'ann' are most often one person, but to join them would be a guess."""
    first: dict[str, str] = {}
    spelt = {text: f"'{text:.40}' ({place_of(at)})" for at, text in cells.drop_duplicates().items()}
    return [
        f"{name}: {spelt[other]} and {spelt[text]} may be one {column}. If so, spell them alike. If not, rename one."
        for text in spelt
        if (other := first.setdefault(unicodedata.normalize("NFKC", text).casefold(), text)) != text
    ]


def _values(name: str, cells: "pd.Series[Any]", from_page: bool) -> "pd.Series[Any]":
    distinct = cells.unique()
    # The rating page saves no gaps: among a choice's labels, "n/a" is an option that someone picked.
    picked = from_page and not any(NUMBER.fullmatch(cell) or cell.casefold() in ("true", "false") for cell in distinct)
    given = [cell for cell in distinct if cell and (picked or cell.casefold() not in MISSING)]
    numbers = {cell: float(cell.replace(",", ".")) for cell in given if NUMBER.fullmatch(cell)}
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


# A sample may be drawn evenly from strata, as `rate --by` does. A file stores each stratum's share of the whole, and
# no weight, because that changes with every item that is rated.


def weights_of(items: pd.DataFrame) -> np.ndarray:
    """For each item, its stratum's share over the number of its items here. The mean is 1, as it is with no strata."""
    if "stratum" not in items or items["stratum"].isna().all():
        return np.ones(len(items))
    weights = items["stratum_share"].astype(float) / items.groupby("stratum")["stratum"].transform("size")
    return np.asarray((weights / weights.mean()).fillna(1), dtype=float)


def checked_strata(name: str, cells: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    """The STRATA columns of a file's cells, or no columns if its sample was not drawn in that way."""
    if "stratum_share" not in cells:
        if "stratum" in cells:
            warnings.append(f"{name} has 'stratum' and no 'stratum_share', so its ratings are not weighted.")
        return cells[[]]
    strata, given = (texts for _, texts in cells.reindex(columns=STRATA).map(cell_text).items())
    shares = pd.to_numeric(given.str.replace(",", ".").str.rstrip("% "), errors="coerce")
    shares = shares / np.where(given.str.endswith("%"), 100, 1)
    each = shares.groupby(strata.to_numpy())
    mixed = (each.max() > 1.01 * each.min()).any() or each.max().sum() > 1.01  # a spreadsheet may round them
    if len(unfit := cells.index[(strata == "") | ~(shares > 0)]) or mixed:
        place = f"{name}, {place_of(unfit[0])}" if len(unfit) else name
        raise InputError(
            f"{place}: each rating needs its 'stratum', and that stratum's one 'stratum_share' of the whole. "
            "If the file joins studies that were drawn in different ways, give each by itself."
        )
    if (lacking := 1 - each.max().sum()) > 0.001:
        warnings.append(f"{name}: some strata have no rating yet, so the figures leave out {lacking:.1%} of the whole.")
    return pd.DataFrame({"stratum": strata.to_numpy(), "stratum_share": shares.to_numpy()}, index=cells.index)
