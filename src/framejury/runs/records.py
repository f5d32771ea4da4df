"""The lines of items.jsonl, scores.jsonl and a pipeline's own files, both ways."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from framejury.files import file_sha256, replacing
from framejury.media import frames as pixels
from framejury.runs.privacy import public_item, remember
from framejury.schemas.call import Frame
from framejury.schemas.errors import RunStopped
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item
from framejury.schemas.manifest import Manifest
from framejury.schemas.privacy import public_path
from framejury.schemas.score import RowScore, Score

Record = dict[str, Any]

PATHS = ("video", "frames")  # in a pipeline's output rows, the fields that depend on where the run folder is
_IMAGE = re.compile(r"images/[0-9a-f]{20}\.jpg")


def item_records(items: Iterable[Item], folder: Path, manifest: Manifest) -> Iterator[Record]:
    """Frames become hashes, with paths relative to the run folder, which must be absolute."""
    places = {}

    def stored(frame: Frame) -> Record:
        if (path := relative(frame.path, folder)) != _relative(frame.path, folder):
            places[frame.sha256] = str(frame.path.absolute())
        return {**frame.spec(), "path": path}

    for item in items:
        record = {name: list(map(stored, value)) if is_frames(value) else value for name, value in item.items()}
        yield public_item(record, manifest)
    remember(manifest, places)


def read_item(record: Record, folder: Path, places: Mapping[str, str]) -> Item:
    """`places` has the media whose paths the run leaves out."""

    def restored(spec: Record) -> Frame:
        if spec["sha256"] in places and not (folder / spec["path"]).exists():
            spec = spec | {"path": places[spec["sha256"]]}
        return _frame_in(folder, **spec)

    return Item({name: list(map(restored, v)) if is_stored_frames(v) else v for name, v in record.items()})


def read_frame(spec: Record) -> Frame:
    """It has no path."""
    native = spec["type"] if spec.get("type", "image") != "image" else None
    kept = {name: spec[name] for name in ("sha256", "time", "max_side", "end", "decoder") if name in spec}
    return Frame(**kept, native=native)


@lru_cache(maxsize=4096, typed=True)
def _frame_in(folder: Path, /, path: str, **spec: Any) -> Frame:
    """An id's systems share their frames."""
    return replace(read_frame(spec), path=folder / path)


def is_frames(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Frame)


def is_stored_frames(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and "max_side" in value[0]


def by_content(value: Any) -> Any:
    """A field as it is hashed: frames without their paths."""
    return [frame.spec() for frame in value] if is_frames(value) else value


def score_record(row: RowScore) -> Record:
    value, status, flags, counts, missing, games, undecided, bounds, parts, _ = row.score
    record: Record = {
        "id": row.id,
        "system": row.system,
        "metric": row.metric,
        "value": value,
        "status": status,
        "flags": list(flags),
        "group": row.group,
        "rater": row.rater,
    }
    if row.category is not None:
        record["category"] = row.category
    if counts:
        record["counts"] = list(counts)
    if missing:
        record["missing"] = list(missing)
    if games:
        record["games"] = dict(games)
    if undecided:
        record["undecided"] = undecided
    if bounds:
        record["bounds"] = list(bounds)
    if how := row.score.explanation:
        record["how"] = how
    if parts:
        record["parts"] = {name: _part_record(score) for name, score in parts}
    if row.categories:
        record["categories"] = {name: _part_record(score) for name, score in row.categories}
    return record


def _part_record(score: Score) -> Record:
    record = score_record(RowScore("", "", "", None, "", score))
    return {name: value for name, value in record.items() if name in Score._fields and name != "how"}


def read_score(record: Record) -> RowScore:
    about = record["id"], record["system"], record["group"], record["rater"]
    return RowScore(*about, record["metric"], _score(record), record.get("category"), _parts(record, "categories"))


def _parts(record: Record, key: str) -> tuple[tuple[str, Score], ...]:
    return tuple((name, _score(part)) for name, part in record[key].items()) if key in record else ()


def _score(record: Record) -> Score:
    counts, missing, bounds = (tuple(record[n]) if n in record else None for n in ("counts", "missing", "bounds"))
    games = tuple(dict(record["games"]).items()) if "games" in record else None
    flags, undecided = tuple(record["flags"]), record.get("undecided", 0)
    score = Score(
        record["value"], record["status"], flags, counts, missing, games, undecided, bounds, _parts(record, "parts")
    )
    return score.explained(record["how"]) if "how" in record else score


@lru_cache(maxsize=1024)
def relative(path: Path, folder: Path) -> str:
    """If the way leads through a folder that names a user, only what comes after it."""
    return public_path(_relative(path, folder))


@lru_cache(maxsize=1024)
def _relative(path: Path, folder: Path) -> str:
    if path.absolute().drive != folder.drive:
        return path.absolute().as_posix()
    return Path(os.path.relpath(path.resolve(), folder)).as_posix()


def output_record(row: Record, folder: Path) -> Record:
    """A pipeline's output row. Paths become relative to the run folder, and frames for training become image files."""

    def plain(value: Any) -> Any:
        if isinstance(value, Frame):
            return _image_name(value)
        if isinstance(value, Path):
            return relative(value, folder)
        return [plain(one) for one in value] if isinstance(value, list) else value

    return {name: plain(value) for name, value in row.items()}


def save_images(row: Record, folder: Path, earlier: Mapping[str, str]) -> dict[str, str]:
    """Returns each file's SHA-256. A file that still has its `earlier` one is kept, so a rerun decodes nothing."""
    frames = {_image_name(frame): frame for value in row.values() if is_frames(value) for frame in value}
    try:
        hashes = {name: file_sha256(folder / name) for name in frames if name in earlier and (folder / name).exists()}
        new = [name for name in frames if name not in hashes or hashes[name] != earlier[name]]
        for name, image in zip(new, pixels.load([frames[name] for name in new]), strict=True):
            (folder / name).parent.mkdir(exist_ok=True)
            with replacing(folder / name) as draft:
                draft.write_bytes(pixels.jpeg(image))
            hashes[name] = file_sha256(folder / name)
    except OSError as error:
        raise RunStopped(f"Cannot write to {folder} ({error.strerror}). Free some space, and run it again.") from None
    return hashes


def images_in(record: Record) -> list[str]:
    """The image files that a stored output row names."""
    listed = (one for value in record.values() if isinstance(value, list) for one in value)
    return [one for one in listed if isinstance(one, str) and _IMAGE.fullmatch(one)]


def _image_name(frame: Frame) -> str:
    return f"images/{digest(frame.spec())[:20]}.jpg"
