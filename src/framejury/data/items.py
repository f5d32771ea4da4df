"""From the user's rows to checked items: columns mapped, ground truth joined, media resolved."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from framejury.data import fields
from framejury.data.media import Media, Memo
from framejury.data.tables import Row, default_system, read_rows, sources
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import CANDIDATE_FIELDS, Item, Kind, Needs
from framejury.schemas.settings import DataSettings

_SHOWN = 8
_SPAN = ("times", "start", "end")


@dataclass
class Loaded:
    items: list[Item] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def checked(self) -> "Loaded":
        """Itself, or an InputError that lists the problems."""
        if not self.problems:
            return self
        more = len(self.problems) - _SHOWN
        raise InputError("\n".join(self.problems[:_SHOWN] + [f"... and {more:,} more."] * (more > 0)))


def load_items(data: Any, needs: Needs, settings: DataSettings, memo: Memo, only: str | None = None) -> Loaded:
    """Read DATA, or `only` one id of it. Problems in rows are collected, so that all can be shown at once."""
    loaded, media = Loaded(), Media(memo, settings.max_side, needs.judged)
    known = [*needs.fields, "id", "system", "group", "video", "reference", *_SPAN]
    for name in settings.columns:
        if name not in known and not needs.open:
            raise InputError(f"--column {name}=...: '{needs.name}' has no such field. {suggest(name, known)}")
    truth = _ground_truth(settings) if settings.references is not None else None
    places: dict[tuple[str, str], str] = {}
    ids: set[str] = set()
    causes: Counter[str] = Counter()
    for system, row in _rows(data, settings):
        try:
            key = _label(row, "id", needs.name), fields.label("system", system)
            if only not in (None, key[0]) or (key[0] not in ids and len(ids) == settings.limit):
                continue
            ids.add(key[0])
            if places.setdefault(key, row.place) is not row.place:
                raise InputError(
                    f"id '{key[0]}' of system '{key[1]}' is also at {places[key]}. "
                    "Give each row its own id, or name each file's system with SYSTEM=PATH."
                )
            if truth is not None and key[0] not in truth:
                raise InputError(f"id '{key[0]}' is not in the references. Add it there, or remove this row.")
            cells = dict.fromkeys(row.values, row)
            if truth:
                cells |= {name: truth[key[0]] for name in truth[key[0]].values if _is_truth(name)}
            loaded.items.append(_item(key, cells, row.place, needs, settings, media))
        except InputError as error:
            causes[str(error)] += 1
            if causes[str(error)] == 1:
                loaded.problems.append(f"{row.place}: {error}")
    counted = zip(loaded.problems, causes.values(), strict=True)
    loaded.problems = [text + f" (And in {n - 1:,} more rows.)" * (n > 1) for text, n in counted]
    loaded.problems += media.undecodable() if needs.judged else ()
    loaded.warnings += _uneven(places, ids if settings.limit or not truth else truth)
    return loaded


def _rows(data: Any, settings: DataSettings) -> Iterator[tuple[Any, Row]]:
    unused = set(settings.columns.values()) if settings.references is None else set()
    for system, source in sources(data):
        fallback = default_system(source)
        for row in read_rows(source):
            unused -= row.values.keys()
            row = _mapped(row, settings.columns)
            yield system or row.values.get("system", fallback), row
    if unused:
        raise InputError(f"--column names '{min(unused)}', and the data has no such column.")


def _mapped(row: Row, columns: Mapping[str, str]) -> Row:
    values = row.values | {name: row.values[column] for name, column in columns.items() if column in row.values}
    if "reference" in values and ("references" not in values or "reference" in columns):
        values["references"] = values["reference"]
    return row._replace(values=values)


def _ground_truth(settings: DataSettings) -> dict[str, Row]:
    truth: dict[str, Row] = {}
    for row in read_rows(settings.references):
        row = _mapped(row, settings.columns)
        try:
            key = _label(row, "id", "--references")
            if truth.setdefault(key, row) is not row:
                raise InputError(f"id '{key}' is also at {truth[key].place}. List an id's references in one row.")
        except InputError as error:
            raise InputError(f"{row.place}: {error}") from None
    return truth


def _is_truth(name: str) -> bool:
    return name not in CANDIDATE_FIELDS and name != "system"


def _label(row: Row, name: str, needed_by: str) -> str:
    if name not in row.values:
        raise _lacking(needed_by, [name], row.values)
    return fields.label(name, row.values[name])


def _lacking(needed_by: str, names: list[str], columns: Collection[str]) -> InputError:
    wanted = " or ".join("'frames' or 'video'" if name == "frames" else f"'{name}'" for name in names)
    if names[0] in columns:
        return InputError(f"'{needed_by}' needs {wanted}, which is empty here. Fill it in, or remove the row.")
    return InputError(
        f"'{needed_by}' needs {wanted}; the columns with a value are {', '.join(columns) or 'none'}. "
        f"Map one with --column {names[0]}=COLUMN."
    )


def _item(
    key: tuple[str, str], cells: dict[str, Row], place: str, needs: Needs, settings: DataSettings, media: Media
) -> Item:
    """`cells` gives, for each column, the row that it comes from: a prediction or its ground truth."""
    values = {name: row.values[name] for name, row in cells.items()}
    found: dict[str, Any] = {"id": key[0], "system": key[1]}
    found["group"] = fields.label("group", values.get("group", key[0]))
    kinds: Mapping[str, Kind] = {**fields.KNOWN, **needs.fields} if needs.open else needs.fields
    if needs.open:
        found = json.loads(json.dumps(values, default=str), parse_constant=lambda _: None) | found
    readers = {"text": fields.text, "texts": fields.texts, "labels": fields.labels}
    for name, kind in kinds.items():
        if kind != "images" and name in values:
            found[name] = readers[kind](name, values[name])
    for name in (name for name, kind in kinds.items() if kind == "images"):
        count = None if needs.frame_for_each else settings.frames
        if values.get(name):
            found[name] = media.images(fields.paths(name, values[name], cells[name].folder), count, place)
        elif "video" in values and (name == "frames" or list(kinds.values()).count("images") == 1):
            [path] = fields.paths("video", fields.text("video", str(values["video"])), cells["video"].folder)
            if needs.frame_for_each and "times" not in values:
                count = len(found.get(needs.frame_for_each, ()))
            found[name] = media.video(path, values, count, place, None if needs.frame_for_each else settings.fps)
            found |= {name: values[name] for name in _SPAN if name in values}

    def present(name: str) -> bool:
        """A system may have written nothing, and is judged on that. Ground truth may not be empty."""
        value = found.get(name, "")
        filled = bool(value.strip() if isinstance(value, str) else value)
        return filled or (name in found and name in CANDIDATE_FIELDS)

    required = [[name] for name in needs.fields if name not in needs.optional + needs.one_of]
    for names in required + [list(needs.one_of)] * bool(needs.one_of):
        if not any(map(present, names)):
            raise _lacking(needs.name, names, values)
    item = Item(found)
    if problem := needs.check(item):
        raise InputError(problem)
    return item


def _uneven(rows: Collection[tuple[str, str]], ids: Collection[str]) -> Iterator[str]:
    """Means over different rows are not comparable, so say when a system lacks some."""
    for system, count in Counter(system for _, system in rows).items():
        if count < len(ids):
            absent = [one for one in ids if (one, system) not in rows]
            yield (
                f"System '{system}' has no row for {len(absent):,} of {len(ids):,} ids, such as "
                f"'{min(absent)}'. Its figures cover only the rest."
            )
