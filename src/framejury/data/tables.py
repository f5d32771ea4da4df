"""Sources of rows: files, DataFrames and lists of dicts."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from framejury.schemas.errors import InputError
from framejury.schemas.text import read_text


class Row(NamedTuple):
    place: str  # for messages
    values: dict[str, Any]  # cells with no value are left out
    folder: Path  # media paths are relative to it


class Source(NamedTuple):
    system: str | None
    rows: Any


def sources(data: Any) -> list[Source]:
    """Split DATA into single sources, each with the system's name where one is given."""
    if isinstance(data, Source):
        return [data]
    if isinstance(data, Mapping):
        return [Source(str(system), source) for system, source in data.items()]
    if isinstance(data, str) and "=" in data and not Path(data).exists():
        system, _, path = data.partition("=")
        return [Source(system, path)]
    if isinstance(data, list | tuple) and data and not isinstance(data[0], Mapping):
        return [found for part in data for found in sources(part)]
    return [Source(None, data)]


def default_system(source: Any) -> str:
    return Path(source).stem if isinstance(source, str | Path) else "default"


def read_rows(source: Any) -> list[Row]:
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        name, folder, records = str(path), path.parent, _json_lines(path)
    elif hasattr(source, "to_dict") or isinstance(source, Iterable):
        name, folder, records = "data", Path(), _in_memory(source)
    else:
        raise InputError(f"Cannot read rows from {source!r:.60}. Give a path, a DataFrame or a list of dicts.")
    rows = []
    for where, record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"{name}, {where}: expected an object with named fields, not {record!r:.60}.")
        values = {str(key): value for key, value in record.items() if not _is_missing(value)}
        rows.append(Row(f"{name}, {where}", values, folder))
    if not rows:
        raise InputError(f"{name} has no rows.")
    return rows


def _json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    # Not splitlines, which also breaks at characters that are legal inside a JSON string.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                yield f"line {number}", json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}: not valid JSON ({getattr(error, 'msg', error)}). "
                    "Write one JSON object to a line."
                ) from None


def _in_memory(source: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(source, "to_dict"):
        source = source.reset_index(drop=not any(source.index.names)).to_dict("records")
    for number, record in enumerate(source, 1):
        if isinstance(record, Mapping):
            record = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in record.items()}
        yield f"row {number}", record


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))
