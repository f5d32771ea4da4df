"""From videos, folders and data files to the list of videos to transcribe."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted

from framejury.data import fields
from framejury.data.columns import Columns, check_used
from framejury.data.tables import Row, read_table, sources
from framejury.data.visual import VIDEOS
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.transcribe_settings import TranscribeSettings

_RECORDINGS = VIDEOS | {".3gp", ".mts", ".m2ts", ".wav", ".mp3", ".m4a", ".aac", ".flac", ".ogg", ".opus", ".wma"}
_FIELDS = ("id", "video", "group", "language", "start", "end")


class Video(NamedTuple):
    id: str
    path: Path
    language: str | None
    start: float = 0.0
    end: float = math.inf


def find_videos(given: Any, settings: TranscribeSettings) -> list[Video]:
    """One for each id. Rows of several systems may name the same video under one id."""
    found: dict[str, Video] = {}
    for _, source in sources(given):
        for video in _videos(source, settings):
            first = found.setdefault(video.id, video)
            if first.path.resolve() != video.path.resolve():
                raise InputError(
                    f"{first.path} and {video.path} would both have the id '{video.id}'. Rename one, or list them "
                    "in a file with the columns id and video."
                )
            if first._replace(path=video.path) != video:
                raise InputError(f"The rows with id '{video.id}' differ in 'start', 'end' or 'language'. Keep one.")
    return list(found.values())[: settings.limit]


def _videos(source: Any, settings: TranscribeSettings) -> Iterator[Video]:
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    if path and path.is_dir():
        if not (paths := _recordings_in(path)):
            raise InputError(f"{path} holds no video. Folders inside it are not searched: name each of them.")
    elif path and path.suffix.lower() in _RECORDINGS:
        paths = [path]
    else:
        return _rows(source, settings)
    return (Video(fields.label("id", path.stem), path, settings.language) for path in paths)


def _recordings_in(folder: Path) -> list[Path]:
    return natsorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in _RECORDINGS and not path.is_dir())


def _rows(source: Any, settings: TranscribeSettings) -> Iterator[Video]:
    for name in settings.columns.keys() - _FIELDS:
        raise InputError(f"--column {name}=...: 'transcribe' has no such field. {suggest(name, _FIELDS)}")
    columns = Columns(_FIELDS, (), settings.columns, ())
    table = read_table(source, columns.id_names, settings.format, rows_at=settings.rows)
    rows = list(columns.named(table.rows))
    check_used("--column", settings.columns, columns.used, table.rows[0])
    by_stem = defaultdict(list)
    for path in _recordings_in(settings.media_root) if settings.media_root else ():
        by_stem[path.stem].append(path)
    for row in rows:
        try:
            yield _row(row, settings, by_stem)
        except InputError as error:
            raise InputError(f"{row.place}: {error}") from None


def _row(row: Row, settings: TranscribeSettings, by_stem: Mapping[str, list[Path]]) -> Video:
    values = {name: value for name, value in row.values.items() if value is not None}
    if "id" not in values:
        raise InputError(f"there is no 'id'; the columns are {', '.join(values)}. Map one with --column id=COLUMN.")
    if "video" in values:
        paths = fields.paths("video", values["video"], settings.media_root or row.folder)
    else:
        stems = [row.label(name) for name in ("id", "group") if name in values]
        paths = next((by_stem[stem] for stem in stems if stem in by_stem), [])
        if not paths and settings.media_root:  # reported as a missing file, so that the other rows go on
            paths = [settings.media_root / stems[0]]
    if not paths:
        raise InputError("there is no 'video'. Map one with --column video=COLUMN, or give --media-root FOLDER.")
    if len(paths) > 1:
        raise InputError(f"both {paths[0]} and {paths[1]} could be its video. Name one in a 'video' column.")
    language = fields.text("language", values["language"]).strip() if "language" in values else None
    span = {edge: fields.seconds(edge, values[edge]) for edge in ("start", "end") if edge in values}
    video = Video(row.label("id"), paths[0], settings.language or language, **span)
    if video.start >= video.end:
        raise InputError(f"'end' ({video.end:g}) must be after 'start' ({video.start:g}). Give both in seconds.")
    return video
