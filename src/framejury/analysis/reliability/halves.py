"""Two fixed halves of the groups: one to choose a judge or a prompt on, and one to report it on."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Literal

import pandas as pd

from framejury.schemas.errors import InputError

Part = Literal["tune", "test"]


def part_of(group: str) -> Part:
    """It depends on the name alone, and must never change: a group that moved would leak from tuning into testing."""
    return "tune" if hashlib.sha256(group.encode("utf-8", "surrogatepass")).digest()[0] < 128 else "test"


def within(table: pd.DataFrame, part: Part | None, groups: Mapping[str, str] | None = None) -> pd.DataFrame:
    """The rows of `part`. `groups` gives an id's group, where the table's own may not be the run's."""
    if part is None or table.empty:
        return table
    named = regrouped(table, groups or {})["group"]
    return table[named.isin([group for group in named.unique() if part_of(group) == part])]


def regrouped(table: pd.DataFrame, groups: Mapping[str, str]) -> pd.DataFrame:
    """The table, with the ids of `groups` in those groups."""
    return table.assign(group=table["id"].map(groups).fillna(table["group"])) if groups and len(table) else table


def shared_groups(rows: Iterable[tuple[str, str]], part: Part) -> dict[str, str]:
    """Each id's group, from the (id, group) of every row of every run."""
    groups: dict[str, str] = {}
    for one, group in rows:
        if groups.setdefault(one, group) != group:
            raise InputError(
                f"--part: id '{one}' is in group '{groups[one]}' and also in group '{group}', so it could be in both "
                "halves. Give it one group in all the runs."
            )
    if part not in map(part_of, groups.values()):
        raise InputError(f"--part {part}: none of the {len(set(groups.values()))} groups is in it. Leave out --part.")
    return groups
