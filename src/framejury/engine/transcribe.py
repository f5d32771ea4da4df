"""`transcribe`: from videos to transcripts that judges and pipelines can read."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted

from framejury.cache.store import Cache
from framejury.data import fields
from framejury.data.columns import Columns, check_used
from framejury.data.readers import delimited
from framejury.data.row_media import VIDEOS
from framejury.data.tables import Row, read_table, sources
from framejury.media.sampling import Media, Memo, remembered
from framejury.progress import Display
from framejury.runs.result import Outcome
from framejury.schemas.errors import InputError, missing_extra, suggest
from framejury.schemas.settings import TranscribeSettings
from framejury.transcription import recording
from framejury.transcription.folder import ROWS, Entry, TranscriptFolder
from framejury.transcription.recording import NotTranscribed, Transcript
from framejury.transcription.slides import Slides
from framejury.transcription.speech import Speech

_RECORDINGS = VIDEOS | {".3gp", ".mts", ".m2ts", ".wav", ".mp3", ".m4a", ".aac", ".flac", ".ogg", ".opus", ".wma"}
_FIELDS = ("id", "video", "group", "language", "start", "end")
_LIBRARIES = {"speech": ("torch", "transformers", "onnxruntime", "silero_vad"), "screen": ("onnxruntime", "rapidocr")}
_SURE_OF_LANGUAGE = 0.7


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
    table = read_table(source, columns.id_names, settings.format, False, settings.rows, columns.mapped(truth=False))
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
    span = {edge: delimited.seconds(edge, values[edge]) for edge in ("start", "end") if edge in values}
    video = Video(row.label("id"), paths[0], settings.language or language, **span)
    if video.start >= video.end:
        raise InputError(f"'end' ({video.end:g}) must be after 'start' ({video.start:g}). Give both in seconds.")
    return video


def transcribe(videos: Any, out: str | Path, **given: Any) -> Outcome:
    """Write ID.vtt for each video, and transcripts.jsonl, into the folder `out`.

    `videos` is a video, a folder of them, rows with an `id` and a `video`, or a list of these. `source` is "speech"
    or "screen". The summary has a row for each id, with its `status`. `ok` is False if any video failed.
    """
    settings = TranscribeSettings.parse(given)
    if not all(map(find_spec, _LIBRARIES[settings.source])):
        raise missing_extra("'transcribe'", "transcribe")
    wanted = find_videos(videos, settings)
    with Cache(settings.cache) as cache:
        memo = cache.memo
        reader: Speech | Slides
        if settings.source == "speech":
            reader = Speech(memo, settings.model, settings.offline)
        else:
            reader = Slides(memo, cache.folder / "ocr", settings.offline)
        method = reader.identity
        folder = TranscriptFolder(Path(out).expanduser(), method, [video.id for video in wanted], settings.overwrite)
        sha256 = partial(_sha256, Media(memo, 0))
        for video in wanted:
            folder.check_same_video(video.id, partial(sha256, video.path))
        lengths = {path: round(recording.length(path)) for path in dict.fromkeys(video.path for video in wanted)}
        with Display(sum(lengths.values()), "second", settings.progress) as display:
            meters = {path: _Meter(display, length) for path, length in lengths.items()}
            entries = [_entry(video, sha256(video.path), reader, memo, meters[video.path]) for video in wanted]
    kept = [entry.result["id"] for entry in entries if folder.keeps(entry)]
    folder.write(entries)
    results = [
        result | {"file": None if lines is None else str(folder.path / folder.names[result["id"]])}
        for result, lines in entries
    ]
    read = dict.fromkeys(video.path for video, entry in zip(wanted, entries, strict=True) if entry.lines is not None)
    many_tracks = [path for path in read if reader.needs_sound and recording.sound_tracks(path) > 1]
    warnings = list(_warnings(results, many_tracks, folder.dropped, kept))
    for warning in warnings:
        logging.getLogger("framejury").warning(warning)
    ok = all(lines is not None for _, lines in entries)
    return Outcome(
        {"results": results, "ok": ok, **method, "transcripts": str(folder.path / ROWS), "warnings": warnings}
    )


class _Meter:
    """Turns a position in one video into steps of the display."""

    def __init__(self, display: Display, length: int) -> None:
        self._display, self.length, self._done = display, length, 0

    def __call__(self, seconds: float) -> None:
        if (step := min(int(seconds), self.length) - self._done) > 0:
            self._display.update(step)
            self._done += step


def _sha256(media: Media, path: Path) -> str | None:
    try:
        return media.sha256(path)
    except InputError:
        return None


def _entry(video: Video, sha256: str | None, reader: Speech | Slides, memo: Memo, meter: _Meter) -> Entry:
    lines, reason = None, None
    try:
        found = _transcript(video, sha256, reader, memo, meter)
        lines, status = found.lines, "ok" if found.lines else "empty"
    except NotTranscribed as error:
        found, status, reason = Transcript([]), error.status, str(error)
    meter(meter.length)
    result = {
        "id": video.id,
        "status": status,
        "reason": reason,
        "lines": None if lines is None else len(lines),
        "language": found.language,
        "language_probability": found.language_probability,
        "doubtful": list(found.doubtful),
        "video": str(video.path),
        "sha256": sha256,
    }
    return Entry(result, lines)


def _transcript(video: Video, sha256: str | None, reader: Speech | Slides, memo: Memo, meter: _Meter) -> Transcript:
    if sha256 is None:
        raise NotTranscribed("unreadable", f"{video.path} does not exist, or cannot be opened. Check the path.")
    if 0 < meter.length < video.start - 1:
        raise NotTranscribed(
            "unreadable", f"'start' is {video.start:g}, but {video.path} lasts {meter.length} s. Give it in seconds."
        )

    def read() -> Any:
        recording.check(video.path, reader.needs_sound)
        return reader.read(video.path, sha256, video.language, meter)

    stored = remembered(memo, recording.memo_key("video", reader.identity, sha256, video.language), read)
    return reader.segment(stored, video.start, video.end)


def _warnings(
    results: Sequence[dict[str, Any]], many_tracks: Sequence[Path], dropped: Sequence[str], kept: Sequence[str]
) -> Iterator[str]:
    if kept:
        yield f"The folder keeps its earlier transcript for {len(kept):,} of the failed videos, such as '{kept[0]}'."
    if dropped:
        yield (
            f"{ROWS} no longer has a row for {len(dropped):,} of the ids that the folder had, such as "
            f"'{dropped[0]}'. To get those rows back, transcribe their videos into this folder again."
        )
    if many_tracks:
        yield (
            f"Only the main sound track was read in {len(many_tracks):,} of the files, such as {many_tracks[0]}. If "
            "the speech is on the second track, take that track out with 'ffmpeg -i OLD -map 0:a:1 NEW.wav'."
        )
    if doubtful := [result for result in results if result["doubtful"]]:
        yield (
            f"The model could not read part of {len(doubtful):,} of {len(results):,} transcripts, such as "
            f"'{doubtful[0]['id']}' from {doubtful[0]['doubtful'][0]:.0f} s. Check those parts, which transcribe.json "
            "lists under 'doubtful'. For speech, a larger --model may help."
        )
    if unsure := [result for result in results if (result["language_probability"] or 1) < _SURE_OF_LANGUAGE]:
        yield (
            f"Whisper was unsure of the language of {len(unsure):,} of {len(results):,} videos. It took "
            f"'{unsure[0]['id']}' for '{unsure[0]['language']}', at {unsure[0]['language_probability']:.0%}. "
            "If that is wrong, name the language with --language."
        )
