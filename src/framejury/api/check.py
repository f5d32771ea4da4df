"""`check`: what was read, and every problem, with no call made."""

import shlex
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from framejury.api.score import prepare
from framejury.cache.store import Cache
from framejury.data.ids import Spelling
from framejury.data.items import load_items
from framejury.data.structure import describe, is_known
from framejury.data.tables import sources
from framejury.execution.plan import first_fit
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
from framejury.schemas.score_settings import ScoreSettings
from framejury.schemas.settings import DataSettings

_FIRST = 3


def check(data: Any, protocol: ProtocolRef, **given: Any) -> Outcome:
    """Read `data` as `protocol` (or "score", or a metric) would. `ok` is False if it has problems.

    If no row can be read, it also gives the `structure` of each JSON file, and a `command` to try.
    """
    settings: DataSettings
    metrics = {"score", *ALIASES, *(name for entry in FAMILIES for name in entry.names)}
    if isinstance(protocol, str) and protocol.partition(",")[0].strip().lower() in metrics:
        scoring, chosen, needs = prepare("bleu-1" if protocol == "score" else protocol, given)
        name, settings, further = protocol, scoring, partial(_for_metrics, chosen, scoring)
    else:
        pipeline = protocol in (CURATE.name, *PIPELINES)
        settings = DataSettings.parse(given)
        found = stored_pipeline(str(protocol), {}) if pipeline else _meant(protocol, data, settings)
        name, needs, further = found.name, found.needs, partial(_for_protocol, found)
    with Cache(settings.cache) as cache:
        try:
            loaded = load_items(data, needs, settings, cache.memo)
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


def _meant(ref: ProtocolRef, data: Any, settings: DataSettings) -> Protocol:
    """As in `run`, NAME.vN means the prompt of that name for rows that hold only its inputs."""
    resolved = resolve(ref, {})
    if is_also_a_prompt(ref):
        with Cache(settings.cache) as cache, suppress(InputError):
            meant = [resolved, as_prompt(str(ref), {})]
            resolved, _ = first_fit(meant, lambda needs: load_items(data, needs, settings, cache.memo))
    return resolved.protocol


def _for_protocol(protocol: Protocol, items: list[Item], _: Cache) -> list[str]:
    return list(check_opponents(items, protocol.needs, None)) if protocol.declared.opponents else []


def _for_metrics(chosen: dict[Entry, list[str]], settings: ScoreSettings, items: list[Item], cache: Cache) -> list[str]:
    """Refuse what `score` would, short of finding a model."""
    for entry, names in chosen.items():
        if "encoder" not in entry.options:
            entry.load()(names, settings, items, cache)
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
