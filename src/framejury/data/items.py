"""From the user's rows to checked items: columns mapped, ground truth joined, media resolved."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from framejury.data import fields
from framejury.data.columns import Columns, check_used
from framejury.data.markers import Thinking, error_warnings
from framejury.data.readers.delimited import column_key
from framejury.data.row_media import SPAN, Spans, Visuals, sound_warnings
from framejury.data.tables import Row, Source, Table, default_system, read_table, sources, uncollected
from framejury.data.truth import Categories, Truth
from framejury.data.whole_set import (
    VIDEO_COLUMNS,
    empty_rows,
    groups_by_video,
    named_seeds,
    seed_problems,
    seeded_by_column,
    with_enough_frames,
    with_own_ids,
)
from framejury.media.sampling import Media, Memo
from framejury.schemas.errors import InputError, counted, listing, shortened, suggest
from framejury.schemas.item import Item, Kind, Needs, NoTranscript
from framejury.schemas.manifest import Seeds
from framejury.schemas.settings import DataSettings

_LABELS = ("id", "system", "group", "seed")


@dataclass
class Loaded:
    items: list[Item] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    test_set: int | None = None  # its number of ids, where systems are held to one
    seeds: Seeds = field(default_factory=dict)
    about_skipped: list[int] = field(default_factory=list)  # which warnings are about rows with no reference

    def checked(self) -> "Loaded":
        """Itself, or an InputError that lists the problems."""
        if not self.problems:
            self.tables = []  # the raw rows are no longer needed
            return self
        shown = [one for n, one in enumerate(self.problems[:8]) if sum(map(len, self.problems[:n])) < 1_000]
        more = len(self.problems) - len(shown)
        rest = [f"... and {more:,} more; 'framejury check' lists them all."] if more > 0 else []
        raise InputError("\n".join(shown + rest))


@uncollected()
def load_items(
    data: Any, needs: Needs, settings: DataSettings, memo: Memo, only: str | None = None, whole: bool = False
) -> Loaded:
    """Read DATA, or `only` one id of it. Problems in rows are collected, so that all can be shown at once.

    For rows that will give figures, `whole` holds every system to one test set.
    """
    return _Loader(needs, settings, memo).load(data, only, whole)


class _Loader:
    def __init__(self, needs: Needs, settings: DataSettings, memo: Memo) -> None:
        self.needs, self.settings, self.loaded = needs, settings, Loaded()
        self.media = Media(memo, settings.max_side, needs.judged)
        self.visuals = Visuals(self.media, settings, needs.timed)
        self.kinds: Mapping[str, Kind] = {**fields.KNOWN, **needs.fields} if needs.open else needs.fields
        if needs.levels:
            self.kinds = {**self.kinds, "level": "text"}
        self.images = [name for name, kind in self.kinds.items() if kind == "images"]
        self.required = [[name] for name in needs.fields if name not in needs.optional + needs.one_of]
        self.required += [list(needs.one_of)] if needs.one_of else []
        self.spans = Spans(self.kinds)
        self.known = [*_LABELS, *self.kinds, *(("video", *SPAN) if self.images else self.spans.columns)]
        for option, mapping in (("--column", settings.columns), ("--references-column", settings.references_columns)):
            for name in mapping:
                if name not in [*self.known, "reference"] and not needs.open:
                    raise InputError(
                        f"{option} {name}=...: '{needs.name}' has no such field. {suggest(name, self.known)}"
                    )
        if settings.references is None and (settings.references_columns or settings.references_rows):
            raise InputError("--references-column and --references-rows go with --references FILE. Name that file.")
        if settings.references is None and (settings.strip_from_ids or settings.ignore_id_case):
            raise InputError("--strip-from-ids and --ignore-id-case go with --references FILE. Name that file.")
        if settings.native and (not self.images or not needs.judged or needs.frame_for_each):
            raise InputError(f"'{needs.name}' cannot use --native {settings.native}. Leave it out.")
        lists = [name for name, kind in self.kinds.items() if kind not in ("text", "number")]
        self.columns = Columns(self.known, [*lists, "times"], settings.columns, needs.candidate)
        of_truth = settings.columns | settings.references_columns
        self.truth_columns = Columns(self.known, [*lists, "times"], of_truth, needs.candidate)
        self.places: dict[tuple[str, str], str] = {}
        self.item_places: list[str] = []
        self.causes: dict[str, list[str]] = {}  # the places of each problem
        self.thinking = Thinking(needs.candidate)
        self.ungrouped: list[str] = []  # the places of rows that name no group
        self.videos: dict[str, dict[str, str]] = {name: {} for name in VIDEO_COLUMNS}  # of the ids with no group
        self.column_key = cache(column_key)
        self.categories = Categories(settings.breakdown) if settings.breakdown else None

    def load(self, data: Any, only: str | None, whole: bool) -> Loaded:
        settings, loaded = self.settings, self.loaded
        truth = None if settings.references is None else Truth(settings, self.truth_columns, self.known)
        ids: set[str] = set()
        files = [(one, self._rows(one.rows, truth)) for one in sources(data)]
        loaded.seeds = named_seeds(one.system.strip() for one, _ in files if one.system)
        loaded.problems += _repeated_files([source for source, _ in files], loaded.seeds)
        seeded = seeded_by_column(_with_seeds(files))
        for source, rows in files:
            unnamed, unjoined, before = [], dict[str, str](), len(self.places)
            fallback = default_system(source.rows)
            for row in rows:
                if row.values.get("system") is None and not source.system:
                    unnamed.append(row.place)
                try:
                    if row.values.get("id") is None:
                        raise _lacking(self.needs, ["id"], [row], row.values)
                    name = _system(row, source.system, fallback)
                    name = self._seed(name, row) if name in seeded else name
                    given = row.label("id")
                    key = (joined := truth.ids.find(given) if truth else given) or given
                    if only in (None, key, given) and (key in ids or len(ids) != settings.limit):
                        ids.add(key)
                        if self.categories:
                            self.categories.note(key, row)
                        if joined:
                            self._add((key, name), row, truth)
                        else:
                            unjoined.setdefault(key, row.place)
                except InputError as error:
                    self.causes.setdefault(str(error), []).append(row.place)
            if truth and unjoined:
                words = f"{next(iter(unjoined.values()))}: {truth.ids.explain(list(unjoined))}"
                if settings.missing == "skip" and len(self.places) > before:
                    loaded.about_skipped.append(len(loaded.warnings))
                    loaded.warnings.append(f"Rows with no reference are left out. {words}")
                else:
                    loaded.problems.append(words)
            loaded.problems += _gaps("system", unnamed, len(rows), "Fill it in on every row, or give SYSTEM=PATH.")
        check_used("--column", settings.columns, self.columns.used | self.truth_columns.used, loaded.tables[0].rows[0])
        loaded.warnings += [*self.truth_columns.warnings.values(), *self.columns.warnings.values()]
        alone = "Each of their videos, or else of their ids, is a group of its own."
        loaded.warnings += _gaps("group", self.ungrouped, len(self.places), alone)
        loaded.warnings += [*self.thinking.warnings(), *self.spans.warnings()]
        loaded.warnings += error_warnings(loaded.items, self.needs.candidate)
        loaded.tables += truth.tables if truth else []
        for cause, places in self.causes.items():
            others = f" (And in {len(places) - 1:,} more row{'s' * (len(places) > 2)}.)" if len(places) > 1 else ""
            loaded.problems.append(shortened(f"{places[0]}: {cause}{others}"))
        placed = zip(self.item_places, loaded.items, strict=True)
        of_sound = [] if settings.native else list(sound_warnings(placed, self.needs, self.kinds, self.media))
        loaded.warnings += of_sound
        for words, count in Counter(filter(None, map(self.needs.warn, loaded.items))).items():
            if not (of_sound and isinstance(words, NoTranscript)):
                loaded.warnings.append(counted(count, f"rows {words}."))
        if whole and not loaded.problems:
            loaded.problems += seed_problems(loaded.items, loaded.seeds, settings.missing)
        if whole and not loaded.problems:
            self._complete(truth)
        if groups := groups_by_video(self.videos):
            loaded.items = [
                Item({**item, "group": groups[item.id]}) if item.id in groups and item.group == item.id else item
                for item in loaded.items
            ]
        loaded.warnings += self.media.warnings()
        loaded.problems += () if loaded.problems else self.visuals.problems()
        loaded.problems += self.media.undecodable() if self.needs.judged else ()
        if self.categories and loaded.items and not loaded.problems:
            for row in truth.rows if truth else ():
                self.categories.note(row.label("id"), row, truth=True)
            loaded.items, warnings = self.categories.label(loaded.items, loaded.tables)
            loaded.warnings += warnings
        return loaded

    def _rows(self, source: Any, truth: Truth | None) -> list[Row]:
        settings, mapped = self.settings, self.columns.mapped(truth=False)
        table = read_table(source, self.columns.id_names, settings.format, False, settings.rows, mapped)
        self.loaded.tables.append(table)
        rows = list(self.columns.named(truth.aligned(table) if truth else table.rows))
        return rows if truth or settings.media_root or "id" in settings.columns else with_own_ids(rows)

    def _seed(self, system: str, row: Row) -> str:
        """Note the row's seed, and return the name of that seed's rows."""
        if row.values.get("seed") is None:
            raise InputError(f"'seed' is blank, and other rows of '{system}' have one. Fill it in.")
        if (name := f"{system}@{row.label('seed')}") not in (known := self.loaded.seeds.get(system, ())):
            self.loaded.seeds[system] = (*known, name)
        return name

    def _add(self, key: tuple[str, str], row: Row, truth: Truth | None) -> None:
        if self.places.setdefault(key, row.place) is not row.place:
            raise InputError(
                f"id '{key[0]}' of system '{key[1]}' is also at {self.places[key]}. "
                "Give each row its own id, or name each file's system with SYSTEM=PATH."
            )
        item, problems = self._item(key, row, truth)
        for place, error in problems:
            self.causes.setdefault(str(error), []).append(place)
        if not problems:
            if problem := self.needs.check(item):
                raise InputError(problem)
            self.loaded.items.append(item)
            self.item_places.append(row.place)

    def _item(self, key: tuple[str, str], row: Row, truth: Truth | None) -> tuple[Item, list[tuple[str, InputError]]]:
        # For each column, the row that it comes from: the prediction, or its ground truth.
        cells = {name: row for name, value in row.values.items() if value is not None}
        if truth:
            cells = truth.join(key[0], cells, self.needs.fields)
        found: dict[str, Any] = {"id": key[0], "system": key[1], "group": key[0]}
        if "group" in cells:
            found["group"] = cells["group"].label("group")
        else:
            self.ungrouped.append(row.place)
            self._note_video(key[0], cells)
        if self.needs.open:
            plain = json.dumps({name: cell.values[name] for name, cell in cells.items()}, default=str)
            found = json.loads(plain, parse_constant=lambda _: None) | found
        problems = self._read(cells, found, row.place)
        self.thinking.drop(found, row.place)
        for names in self.required:
            if not any(name in problems or _present(name, found, self.needs) for name in names):
                ours = not truth or names[0] in (*self.needs.candidate, *self.images)
                blamed = cells.setdefault(names[0], truth.first[key[0]] if truth and not ours else row)
                problems[names[0]] = _lacking(self.needs, names, [blamed, row], blamed.values)
        return Item(found), [(cells.get(name, row).place, error) for name, error in problems.items()]

    def _note_video(self, key: str, cells: dict[str, Row]) -> None:
        for column, row in cells.items():
            if (name := self.column_key(column)) in self.videos:
                value = row.values[column]
                if isinstance(value, str | int | float | Path) and value == value and str(value).strip():
                    self.videos[name].setdefault(key, fields.label(name, str(value)))

    def _read(self, cells: dict[str, Row], found: dict[str, Any], place: str) -> dict[str, InputError]:
        """Fill in `found`, and return what is wrong with each field that could not be read."""
        problems = {}
        for name, kind in self.kinds.items():
            try:
                if kind != "images" and name in cells:
                    folder = self.settings.media_root or cells[name].folder
                    if self.spans.cuts(name, cells):
                        found[name] = self.spans.read(name, cells, folder, place, [name] in self.required)
                    else:
                        found[name] = fields.read(kind, name, cells[name].values[name], folder)
                elif kind == "images" and (name in cells or name == "frames" or len(self.images) == 1):
                    each = len(found.get(self.needs.frame_for_each, ())) or 1 if self.needs.frame_for_each else None
                    if frames := self.visuals.frames(name, cells, found, each, place):
                        found[name] = frames
            except InputError as error:
                problems[name] = cells[name].blame(name, error) if name in cells else error
        return problems

    def _complete(self, truth: Truth | None) -> None:
        """Hold every system to the test set. By COCO's convention, its results cover any part of its references."""
        loaded = self.loaded
        ids = dict.fromkeys(item.id for item in loaded.items)
        if truth and any(table.format != "coco" for table in loaded.tables[: -len(truth.tables)]):
            ids |= dict.fromkeys(truth.cells)
        test_set = list(ids)[: self.settings.limit]
        systems = dict.fromkeys(item.system for item in loaded.items)
        try:
            added, warnings = empty_rows(
                loaded.items, test_set, self.needs, self.settings.missing, systems, partial(self._from_truth, truth)
            )
        except InputError as error:
            loaded.problems.append(str(error))
            return
        loaded.items = with_enough_frames([*loaded.items, *added], self.needs, self.media)
        loaded.warnings += warnings
        loaded.test_set = len(test_set)

    def _from_truth(self, truth: Truth | None, empty: dict[str, Any]) -> Item:
        """The protocol's own check is not asked: it is about what a system wrote, and this one wrote nothing."""
        row = Row(f"id {empty['id']}", empty, self.loaded.tables[0].rows[0].folder)
        item, problems = self._item((empty["id"], empty["system"]), row, truth)
        if problems:
            raise InputError(f"{problems[0][0]}: {problems[0][1]}")
        return item


def _system(row: Row, given: str | None, fallback: str) -> str:
    named = row.values.get("system") is not None and not given
    return row.label("system") if named else fields.label("system", given or fallback)


def _repeated_files(given: list[Source], seeds: Seeds) -> Iterator[str]:
    """One file as two seeds would understate their spread."""
    for system, names in seeds.items():
        paths = [Path(rows).resolve() for name, rows in given if name in names and isinstance(rows, str | Path)]
        for path, count in Counter(paths).items():
            if count > 1:
                yield f"{path.name} is given for {count} seeds of '{system}'. Give each seed its own file."


def _with_seeds(files: list[tuple[Source, list[Row]]]) -> Iterator[tuple[str, Row]]:
    """The rows that have a `seed`, each with its system."""
    for source, rows in files:
        fallback = default_system(source.rows)
        for row in rows:
            if row.values.get("seed") is not None:
                with suppress(InputError):  # it is reported when the row is read
                    yield _system(row, source.system, fallback), row


def _gaps(name: str, places: list[str], total: int, outcome: str) -> Iterator[str]:
    """A label that only some rows have is seldom meant: merged cells keep theirs in the first row alone."""
    if 0 < len(places) < total:
        yield f"{places[0]}: '{name}' is blank in {len(places):,} of {total:,} rows. {outcome}"


def _present(name: str, found: dict[str, Any], needs: Needs) -> bool:
    """A system may have written nothing, and is judged on that. Ground truth may not be empty."""
    value = found.get(name, "")
    return name in found and (
        name in needs.candidate or (value.strip() if isinstance(value, str) else value) not in ("", [])
    )


def _lacking(needs: Needs, names: list[str], rows: list[Row], columns: Collection[str]) -> InputError:
    wanted = " or ".join("'frames' or 'video'" if name == "frames" else f"'{name}'" for name in names)
    if missed := [found for row in rows for name in names if (found := row.missed(name))]:
        return InputError(f"'{needs.name}' needs {wanted}, and {missed[0]}")
    if any(name in columns for name in names):
        return InputError(f"'{needs.name}' needs {wanted}, which is empty here. Fill it in, or remove the row.")
    joined = "" if names[0] in (*needs.candidate, "id") else ", or join it with --references FILE"
    there, fix = listing(columns) or "none", f"Map one with --column {names[0]}=COLUMN{joined}."
    return InputError(f"'{needs.name}' needs {wanted}; the columns with a value are {there}. {fix}")
