"""From a table's own column names to field names."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from framejury.data.delimited import column_key
from framejury.data.tables import Row
from framejury.schemas.errors import InputError
from framejury.schemas.item import CANDIDATE_FIELDS


class Columns:
    """Finds each field whatever its header's case and spacing, and gathers a list from numbered columns."""

    def __init__(self, fields: Collection[str], lists: Collection[str], mapping: Mapping[str, str]) -> None:
        self._mapping = {"references" if name == "reference" else name: column for name, column in mapping.items()}
        self._fields, self._lists = [*dict.fromkeys([*fields, *self._mapping])], lists
        self._plans: dict[tuple[str, ...], dict[str, str | list[str]]] = {}
        self.unused = set(mapping.values())
        self.id_names = {"id", column_key(mapping.get("id", "id"))}

    def named(self, row: Row) -> Row:
        """The row with its fields under their own names. A blank cell is no value, unless a system wrote it."""
        header = tuple(row.values)
        if header not in self._plans:
            self._plans[header] = self._plan(header, row.place)
        values = dict(row.values)
        for name, column in self._plans[header].items():
            value = row.values[column] if isinstance(column, str) else _trimmed([row.values[c] for c in column])
            values[name] = value
            if isinstance(value, str) and name not in CANDIDATE_FIELDS and not value.strip():
                values[name] = None
        return Row(row.place, values, row.folder)

    def _plan(self, header: tuple[str, ...], place: str) -> dict[str, str | list[str]]:
        keys = {column: column_key(column) for column in header}
        plan: dict[str, str | list[str]] = {}
        for name in self._fields:
            # With separate ground truth, a mapped column may be in only one of the two files.
            for wanted in dict.fromkeys([self._mapping.get(name, name), name]):
                if found := self._find(name, wanted, keys, place):
                    plan[name] = found
                    self.unused.discard(wanted)
                    break
        return plan

    def _find(self, name: str, wanted: str, keys: dict[str, str], place: str) -> str | list[str]:
        same = [wanted] if wanted in keys else [column for column, key in keys.items() if key == column_key(wanted)]
        if len(same) > 1:
            raise InputError(f"{place}: both '{same[0]}' and '{same[1]}' could be '{name}'. Rename one.")
        if name not in self._lists:
            return same[0] if same else ""
        stem = re.escape(column_key(wanted).removesuffix("s"))
        pattern = re.compile(rf"{stem}s?[_.-]?(\d+)" + (rf"|{stem}" if name == "references" else ""))
        numbered = {column: found for column, key in keys.items() if (found := pattern.fullmatch(key))}
        if same and same[0] not in numbered:
            return same[0]
        ordered = sorted(numbered, key=lambda column: int(numbered[column][1] or -1))
        return ordered[0] if len(ordered) == 1 else ordered


def _trimmed(cells: list[Any]) -> list[Any]:
    """Shorter lists leave their last columns blank."""
    while cells and not str(cells[-1]).strip():
        cells.pop()
    return cells
