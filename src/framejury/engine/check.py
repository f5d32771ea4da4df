"""`check`: what was read, and every problem, with no call made."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache
from framejury.data.items import load_items
from framejury.data.readers import documents
from framejury.data.tables import read_table, sources
from framejury.data.truth import Spelling
from framejury.engine.plan import first_fit
from framejury.engine.score import prepare
from framejury.judges.catalog import ProtocolRef, as_prompt, is_also_a_prompt, resolve
from framejury.judges.opponents import check_opponents
from framejury.judges.protocol import Protocol
from framejury.metrics.catalog import ALIASES, FAMILIES, Entry
from framejury.pipelines.catalog import PIPELINES, stored_pipeline
from framejury.pipelines.curate import PROTOCOL as CURATE
from framejury.runs.records import is_frames
from framejury.runs.result import Outcome
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item, Needs
from framejury.schemas.settings import DataSettings, ScoreSettings

# Describing a JSON file of an unknown shape: where its rows are, a sample for each path, and options to try.

_KEYS, _PATHS, _DEPTH = 50, 40, 6
_ID = re.compile(r"(^|[^a-z])(id|video|clip|name|key|file|image)([^a-z]|$)|[a-z]I[dD]$")
_WRITTEN = re.compile(r"pred|generat|output|hypo|response|candidate", re.IGNORECASE)
_TRUE = re.compile(r"ref|gold|truth|target|label|(^|[^a-z])gt", re.IGNORECASE)


def describe(path: Path, field: str, truth: bool) -> dict[str, Any] | None:
    """None for a file that is not JSON. The options, which read the id and `field`, are a guess for a person to try."""
    if path.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        return None
    try:
        values = [value for _, value in islice(documents.json_values(path), 2)]
    except InputError:
        return None
    whole = values[0] if len(values) == 1 and path.suffix.lower() == ".json" else values
    rows_at, rows = max(_tables(whole, "", _DEPTH), key=lambda table: len(table[1]), default=("", [whole]))
    first = next(iter(rows.values() if isinstance(rows, dict) else rows))
    samples = dict(islice(_samples(first, "", "[]" if truth else "[-1]"), _PATHS))
    if not samples:
        return None
    texts = {at: value for at, value in samples.items() if isinstance(value, str) and " " in value.strip()}
    wanted, unwanted = (_TRUE, _WRITTEN) if truth else (_WRITTEN, _TRUE)
    text = max(texts, key=lambda at: (bool(wanted.search(at)), not unwanted.search(at), len(texts[at])), default=None)
    name = next((at for at in samples if at not in texts and "[" not in at and _ID.search(at)), None)
    columns = {"id": None if isinstance(rows, dict) else name, field: text}
    side = "--references-" if truth else "--"
    options = [f"{side}rows", rows_at] if rows_at else []
    for column, at in columns.items():
        options += [f"{side}column", f"{column}={at}"] if at and at != column else []
    return {"file": str(path), "rows": rows_at, "paths": samples, "options": options if isinstance(first, dict) else []}


def is_known(path: Path, field: str, truth: bool, form: str | None, rows_at: str | None) -> bool:
    """Whether the file gives ids and `field` with no path, so that a guess at its shape could only mislead."""
    try:
        table = read_table(path, form=form, truth=truth, rows_at=rows_at)
    except InputError:
        return False
    if table.format not in ("json", "jsonl"):
        return any(field in row.values for row in table.rows)
    return all("id" in row.values and _is_text(row.values.get(field), truth) for row in table.rows)


def _is_text(value: Any, several: bool) -> bool:
    return all(isinstance(one, str) for one in (value if several and isinstance(value, list) else [value]))


def _tables(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    """The lists of objects, and the objects of like objects, with their paths."""
    inner = (
        list(islice(value.values() if isinstance(value, dict) else value, 2)) if isinstance(value, dict | list) else []
    )
    objects = bool(inner) and all(isinstance(one, dict) for one in inner)
    if objects and (isinstance(value, list) or (len(inner) == 2 and inner[0].keys() == inner[1].keys())):
        yield path, value
    if isinstance(value, dict) and depth:
        for key in islice(value, _KEYS):
            yield from _tables(value[key], _joined(path, key), depth - 1)


def _samples(value: Any, path: str, index: str) -> Iterator[tuple[str, Any]]:
    """Ground truth takes every entry of a list. A prediction takes the last, as in a conversation."""
    if isinstance(value, dict):
        for key in islice(value, _KEYS):
            yield from _samples(value[key], _joined(path, key), index)
    elif isinstance(value, list) and value:
        yield from _samples(value[0 if index == "[]" else -1], path + index, index)
    elif path:
        yield path, value[:200] if isinstance(value, str) else value


def _joined(path: str, key: str) -> str:
    name = key if key.isascii() and key.isidentifier() else json.dumps(key)
    return f"{path}.{name}" if path else name


# `check`: what was read, and every problem, with no call made.

_FIRST = 3


def check(data: Any, protocol: ProtocolRef, **given: Any) -> Outcome:
    """Read `data` as `protocol` (or "score", or a metric) would. `ok` is False if it has problems.

    If no row can be read, it also gives the `structure` of each JSON file, and a `command` to try.
    """
    settings: DataSettings
    pipeline = protocol in (CURATE.name, *PIPELINES)
    metrics = {"score", *ALIASES, *(name for entry in FAMILIES for name in entry.names)}
    if isinstance(protocol, str) and protocol.partition(",")[0].strip().lower() in metrics:
        scoring, chosen, needs = prepare("bleu-1" if protocol == "score" else protocol, given)
        name, settings, further = protocol, scoring, partial(_for_metrics, chosen, scoring)
    else:
        settings = DataSettings.parse(given)
        found = stored_pipeline(str(protocol), {}) if pipeline else _protocol_for(protocol, data, settings)
        name, needs, further = found.name, found.needs, partial(_for_protocol, found)
    with Cache(settings.cache) as cache:
        try:
            loaded = load_items(data, needs, settings, cache.memo, whole=not pipeline)
        except InputError as error:
            if not (shapes := _shapes(data, protocol, needs, settings)):
                raise
            raise InputError(f"{error}\n\n{structure_text(shapes)}") from None
        try:
            loaded.warnings += further(loaded.items, cache) if loaded.items and not loaded.problems else ()
        except InputError as error:
            loaded.problems.append(str(error))
    has_truth = any(not needs.candidate.issuperset(needs.fields.keys() & item.keys()) for item in loaded.items)
    files = [
        {
            "name": t.name,
            "format": t.format,
            "rows": len(t.rows),
            "columns": list(dict.fromkeys(c for row in t.rows for c in row.values)),
        }
        for t in loaded.tables
    ]
    first = [
        {name: [str(frame) for frame in value] if is_frames(value) else value for name, value in item.items()}
        for item in loaded.items[:_FIRST]
    ]
    return Outcome(
        {
            "results": [],
            "for": name,
            "ok": not loaded.problems,
            "files": files,
            "systems": dict(Counter(item.system for item in loaded.items)),
            "groups": len({item.group for item in loaded.items}),
            "first_rows": first,
            "problems": loaded.problems,
            "warnings": loaded.warnings,
            **(_shapes(data, protocol, needs, settings) if loaded.problems and not has_truth else {}),
        }
    )


def structure_text(document: dict[str, Any]) -> str:
    """The `structure` and `command` of a check, for people."""
    lines = []
    for file in document.get("structure", ()):
        lines.append(f"A row of {file['file']}" + (f", under {file['rows']}:" if file["rows"] else ":"))
        lines += [f"  {path}: {sample!r:.80}" for path, sample in file["paths"].items()]
    return "\n".join([*lines, f"Try: {document['command']}"] if "command" in document else lines)


def _protocol_for(ref: ProtocolRef, data: Any, settings: DataSettings) -> Protocol:
    """As in `run`, NAME.vN means the prompt of that name for rows that hold only its inputs."""
    resolved = resolve(ref, {})
    if is_also_a_prompt(ref):
        with Cache(settings.cache) as cache, suppress(InputError):
            resolved, _ = first_fit([resolved, as_prompt(str(ref), {})], data, settings, cache)
    return resolved.protocol


def _for_protocol(protocol: Protocol, items: list[Item], _: Cache) -> list[str]:
    return list(check_opponents(items, protocol.needs, None)) if protocol.declared.opponents else []


def _for_metrics(chosen: dict[Entry, list[str]], settings: ScoreSettings, items: list[Item], cache: Cache) -> list[str]:
    """Refuse what `score` would, short of finding a model."""
    for entry, names in chosen.items():
        if "encoder" not in entry.options:
            entry.load()(names, settings, items, cache.folder)
        elif not any(item.get("references") or "frames" in item for item in items):
            wanted = "'references', 'frames' or 'video'" if entry.visual else "'references'"
            raise InputError(f"No row has {wanted}, which {names[0]} needs. Join them with --references FILE.")
    return []


def _shapes(data: Any, protocol: ProtocolRef, needs: Needs, settings: DataSettings) -> dict[str, Any]:
    """The structure of the first file on each side, and a command that may read them."""
    texts = [name for name, kind in needs.fields.items() if kind in ("text", "texts")]
    shapes, words, guessed = [], ["framejury", "check"], False
    for truth, given in ((False, data), (True, settings.references)):
        files = [(system, str(rows)) for system, rows in sources(given) if isinstance(rows, str | Path)]
        named = [f"{system}={file}" if system else file for system, file in files]
        words += [word for file in named for word in (["--references", file] if truth else [file])]
        field = next((name for name in texts if (name in needs.candidate) != truth), None)
        side = "references_" if truth else ""
        form, rows_at, columns = (getattr(settings, side + name) for name in ("format", "rows", "columns"))
        path = Path(files[0][1]).expanduser() if files else None
        if (
            path
            and field
            and not is_known(path, field, truth, form, rows_at)
            and (shape := describe(path, field, truth))
        ):
            shapes.append(shape)
            words += shape["options"]
            guessed |= bool(shape["options"])
        else:  # this side keeps the user's options
            own = [("format", form), ("rows", rows_at), *(("column", "=".join(pair)) for pair in columns.items())]
            words += [word for name, value in own if value for word in (f"--{side.replace('_', '-')}{name}", value)]
    words += shlex.split(Spelling(tuple(settings.strip_from_ids), settings.ignore_id_case).options())
    command = {"command": shlex.join([*words, "--for", str(protocol)])} if guessed and not callable(protocol) else {}
    return {"structure": shapes, **command} if shapes else {}
