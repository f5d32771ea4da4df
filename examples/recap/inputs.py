"""Read and check a folder of videos and captions. README.md describes the format."""

import hashlib
import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

from framejury import InputError

LEVELS = ("clip", "segment", "video")
FRAMES, SIDE = 4, 32  # of each clip, and in pixels
MAX_BYTES = 1000  # of a text


@dataclass(eq=False)
class Span:
    """A clip, a segment or a whole video."""

    video: str
    level: str
    start: float
    end: float
    text: str
    line: str  # its place in the file, for messages
    parts: list["Span"] = field(default_factory=list, repr=False)  # the spans of the level below, in time order
    frames: np.ndarray | None = None  # only a clip has them

    def clips(self) -> list["Span"]:
        return [self] if self.level == "clip" else [clip for part in self.parts for clip in part.clips()]


def read_folder(folder: Path) -> tuple[list[Span], list[Span]]:
    """The training spans and the held-out spans."""
    train, test = (read_captions(folder / name) for name in ("train.jsonl", "test.jsonl"))
    videos, seen = [*train.items(), *test.items()], {}
    for name, spans in videos:
        link(spans)
        if not (folder / name).is_file():
            raise InputError(f"{spans[0].line}: there is no file {folder / name}.")
        with (folder / name).open("rb") as file:
            first = seen.setdefault(hashlib.file_digest(file, "sha256").digest(), spans[0])
        if first is not spans[0]:
            raise InputError(f"{spans[0].line}: {name} is the same video as {first.video} ({first.line}). Keep one.")
    for name, spans in videos:
        read_frames(folder / name, [span for span in spans if span.level == "clip"])
    return [span for spans in train.values() for span in spans], [span for spans in test.values() for span in spans]


def read_captions(path: Path) -> dict[str, list[Span]]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} must be a JSON Lines file in UTF-8: {error}") from None
    videos = defaultdict(list)
    for number, line in enumerate(lines, 1):
        if line.strip():
            span = read_span(line, f"{path}, line {number}")
            videos[span.video].append(span)
    if not videos:
        raise InputError(f"{path} has no rows.")
    return videos


def read_span(text: str, line: str) -> Span:
    try:
        row = json.loads(text)
    except ValueError as error:
        raise InputError(f"{line}: each line must be one JSON object ({error}).") from None
    for key in "video", "level", "text":
        if not (isinstance(row, dict) and isinstance(row.get(key), str) and row[key].strip()):
            raise InputError(f"{line}: the row needs '{key}', as a string that is not empty.")
    if row["level"] not in LEVELS:
        raise InputError(f"{line}: the level is {row['level']!r}. Use clip, segment or video.")
    if len(row["text"].encode()) > MAX_BYTES:
        raise InputError(f"{line}: the text is over the limit of {MAX_BYTES} bytes.")
    start, end = (0, math.inf) if row["level"] == "video" else (row.get("start"), row.get("end"))
    if not ({type(start), type(end)} <= {int, float} and 0 <= start < end):
        raise InputError(f"{line}: 'start' and 'end' are {start!r} and {end!r}. Give seconds, with 0 <= start < end.")
    return Span(row["video"], row["level"], float(start), float(end), " ".join(row["text"].split()), line)


def link(spans: list[Span]) -> None:
    """Sort one video's spans, and give each its parts: the spans of the level below whose middles it holds."""
    spans.sort(key=lambda span: (span.level, span.start, span.end))
    for one, other in pairwise(spans):
        if (one.level, one.start, one.end) == (other.level, other.start, other.end):
            raise InputError(f"{other.line}: this {one.level} has a text already ({one.line}). Keep one.")
    if missing := [level for level in LEVELS if all(span.level != level for span in spans)]:
        raise InputError(f"{spans[0].line}: {spans[0].video} has no row with the level '{missing[0]}'.")
    for below, level in pairwise(LEVELS):
        parts = [span for span in spans if span.level == below]
        for span in (span for span in spans if span.level == level):
            span.parts = [part for part in parts if span.start <= (part.start + part.end) / 2 < span.end]
            if not span.parts:
                raise InputError(f"{span.line}: no {below} has its middle inside this {level}.")


def read_frames(path: Path, clips: list[Span]) -> None:
    """Give each clip the frames that are on screen at the middles of its equal parts, in one pass over the video."""
    times = np.concatenate([np.linspace(clip.start, clip.end, 2 * FRAMES + 1)[1::2] for clip in clips])
    wanted, pixels = list(np.argsort(-times)), np.empty((len(times), SIDE, SIDE, 3), np.uint8)
    scaler, shown, now = av.video.reformatter.VideoReformatter(), None, 0.0

    def take(frame: av.VideoFrame, until: float) -> None:
        while wanted and times[wanted[-1]] < until:
            small = scaler.reformat(frame, SIDE, SIDE, "rgb24", interpolation="AREA").to_ndarray()
            pixels[wanted.pop()] = np.rot90(small, round(frame.rotation / 90))

    try:
        with av.open(path.resolve()) as container:
            for frame in container.decode(video=0) if container.streams.video else ():
                if frame.time is not None:
                    now = frame.time - (container.start_time or 0) / av.time_base
                    take(shown or frame, now)
                    shown = frame
    except av.FFmpegError as error:
        raise InputError(f"{clips[0].line}: {path} cannot be read as a video ({error.strerror}).") from None
    if shown is None:
        raise InputError(f"{clips[0].line}: {path} has no video frames with times.")
    take(shown, math.inf)
    length = now + float(shown.duration * shown.time_base)
    for clip, frames in zip(clips, np.split(pixels, len(clips)), strict=True):
        if clip.start >= length or clip.end > length + 1:  # annotations often overrun by a fraction of a second
            raise InputError(f"{clip.line}: the clip ends at {clip.end:g} s, but {path} lasts {length:g} s.")
        clip.frames = frames
