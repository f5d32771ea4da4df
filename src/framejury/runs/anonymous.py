"""An archive of runs for double-blind review. It replays, and holds no path, user name, host or key."""

import base64
import hashlib
import io
import json
import logging
import posixpath
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from framejury.files import replacing
from framejury.runs.folder import PROBE, has_findings
from framejury.runs.privacy import (
    Scrubber,
    is_place,
    models_named_by_path,
    names_place,
    public_item,
    public_served_by_judge,
    public_settings,
    public_vote,
)
from framejury.runs.records import PATHS, Record, images_in, is_stored_frames
from framejury.runs.stored import StoredRun, checksum, is_inside, kept_for
from framejury.schemas.call import Call
from framejury.schemas.errors import InputError
from framejury.schemas.privacy import public_call

_NAMED = 5  # in the warning


def write_archive(path: str | Path, runs: Mapping[str, StoredRun], files: Mapping[str, str]) -> None:
    """Write a zip with each run under its name, and `files` at the root. The same runs give the same bytes.

    Users' texts and raw calls are copied exactly. If those still show a path or an address, one warning says so.
    """
    if bad := [name for name in (*runs, *files) if not PurePosixPath(name).parts or not is_inside(name)]:
        raise InputError(f"'{bad[0]}' cannot be a name within {path}. Choose a plain one.")
    unlisted = [[name, has_findings(run) and run.document(PROBE)] for name, run in runs.items()]
    zipped, left = kept_for(runs.values(), "archive", lambda: _zip_of(runs), unlisted)
    with replacing(Path(path)) as draft:
        draft.write_bytes(base64.b64decode(zipped))
        with zipfile.ZipFile(draft, "a") as archive:
            for name, text in sorted(files.items()):
                _add(archive, name, [text.encode()])
    if left:
        more = f" There are {len(left) - _NAMED:,} more." if len(left) > _NAMED else ""
        logging.getLogger("framejury").warning(
            f"{Path(path).name} is not fully anonymous, as replay needs the rows and calls exactly as they are. "
            f"{' '.join(left[:_NAMED])}{more}"
        )


def _zip_of(runs: Mapping[str, StoredRun]) -> tuple[str, list[str]]:
    """In base 64, with what is not anonymous in it."""
    with zipfile.ZipFile(held := io.BytesIO(), "w") as archive:
        for name, run in sorted(runs.items()):
            _copy(archive, name, run)
    left = dict.fromkeys(one for run in runs.values() for one in _unhidden(run))
    return base64.b64encode(held.getbuffer()).decode(), list(left)


def _copy(archive: zipfile.ZipFile, folder: str, run: StoredRun) -> None:
    """Only what the manifest lists, which leaves out batch jobs and the user's other files."""
    manifest, summary = run.document("manifest.json"), run.document("summary.json")
    scrubber = Scrubber([run.manifest], (result["system"] for result in summary["results"]))
    short, images = _short_paths(run), set(run.manifest.images)
    for name in sorted(run.manifest.hashes):
        if name == "summary.json":
            content = _document(scrubber.document(summary))
        elif name == "votes.jsonl":
            content = _lines(map(public_vote, run.records(name)))
        elif name == "calls.jsonl":
            content = (f"{public_call(Call.load(line)).line}\n".encode() for line in run.lines(name))
        elif name == "items.jsonl":
            content = _lines(_item(public_item(record, run.manifest), short) for record in run.records(name))
        elif name in summary.get("files", ()):
            images.update(image for record in run.records(name) for image in images_in(record))
            content = _lines(_output(record, short) for record in run.records(name))
        else:
            content = iter([run.content(name).replace(b"\r\n", b"\n")])
        manifest["hashes"][name] = _add(archive, f"{folder}/{name}", content)
    for name in sorted(images):
        _add(archive, f"{folder}/{name}", [run.content(name)])
    if has_findings(run):
        _add(archive, f"{folder}/{PROBE}", _document(scrubber.document(run.document(PROBE))))
    manifest["served"] = public_served_by_judge(run.manifest)
    manifest["settings"] = public_settings(manifest["settings"])
    if "checksum" in manifest:  # format 1 had none, and replay says what it therefore cannot check
        manifest["checksum"] = checksum(manifest)
    _add(archive, f"{folder}/manifest.json", _document(manifest))


def _short_paths(run: StoredRun) -> dict[str, str]:
    """Each media path as its file's name. A still keeps a folder that is named for its row, or is one of a set."""
    paths, stills = {}, {}
    for record in run.records("items.jsonl"):
        for frame in (frame for value in record.values() if is_stored_frames(value) for frame in value):
            paths[frame["path"]] = posixpath.basename(frame["path"])
            if frame["time"] is None and "type" not in frame:
                stills[frame["path"]] = record["id"], record.get("group")
    folders = {folder for folder in map(posixpath.dirname, stills) if posixpath.basename(folder) not in ("", "..")}
    siblings = Counter(map(posixpath.dirname, folders))
    for path, names in stills.items():
        parts, folder = path.split("/"), posixpath.dirname(path)
        depth = next((n for n in (2, 3) if len(parts) >= n and parts[-n] in names), 1)
        if depth == 1 and folder in folders and siblings[posixpath.dirname(folder)] > 1:
            depth = 2
        paths[path] = "/".join(parts[-depth:])
    return paths


def _item(record: Record, short: Mapping[str, str]) -> Record:
    return {
        name: [frame | {"path": short[frame["path"]]} for frame in value] if is_stored_frames(value) else value
        for name, value in record.items()
    }


def _output(record: Record, short: Mapping[str, str]) -> Record:
    own = images_in(record)

    def shortened(value: Any) -> Any:
        if isinstance(value, str) and value not in own:
            return short.get(value, posixpath.basename(value))
        return [shortened(one) for one in value] if isinstance(value, list) else value

    return {name: shortened(value) if name in PATHS else value for name, value in record.items()}


def _unhidden(run: StoredRun) -> Iterator[str]:
    """What still shows a path or an address, each with the way to avoid it."""
    asked = {one["name"] for one in run.manifest.settings.get("models", ())}
    for model in sorted(asked.intersection(models_named_by_path(run.manifest))):
        yield f"The model '{model}' is named by a path in this older run: repeat its command with --overwrite."
    for model in run.manifest.settings.get("models", ()):
        for name, value in model.get("params", {}).items():
            if is_place(value) or "://" in json.dumps(value):
                yield f"'{name}' in the params of '{model['name']}' is a path or an address: set it on the server."
    for record in run.records("items.jsonl"):
        for name, value in public_item(record, run.manifest).items():
            if any(map(is_place, value if isinstance(value, list) else [value])):
                yield f"The rows' field '{name}' holds a path: take its folders out in your data."
    for call in run.records("calls.jsonl") if run.has("calls.jsonl") else ():
        if call["reply"]["finish"] in ("too-long", "refusal") and names_place(call["reply"]["text"]):
            yield f"A refusal from '{call['request']['model']}' names a path or an address: leave out the failed rows."


def _lines(records: Iterable[Record]) -> Iterator[bytes]:
    return (f"{json.dumps(record, ensure_ascii=False)}\n".encode() for record in records)


def _document(document: Record) -> Iterator[bytes]:
    yield f"{json.dumps(document, indent=2, ensure_ascii=False)}\n".encode()


def _add(archive: zipfile.ZipFile, name: str, content: Iterable[bytes]) -> str:
    """Returns the member's SHA-256."""
    member, sha256 = zipfile.ZipInfo(name), hashlib.sha256()  # dated 1980
    member.compress_type, member.create_system, member.external_attr = zipfile.ZIP_DEFLATED, 3, 0o100644 << 16
    with archive.open(member, "w", force_zip64=True) as file:
        for part in content:
            file.write(part)
            sha256.update(part)
    return sha256.hexdigest()
