"""From a row's `frames` or `video` to frames that are known by content and known to decode."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol

from framejury.files import file_sha256
from framejury.media import container, inspection
from framejury.media import frames as pixels
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError, counted
from framejury.schemas.hashing import digest
from framejury.schemas.settings import DEFAULT_FRAMES, MAX_FRAMES

_WORTH_A_MEMO = 1 << 20  # bytes; a smaller file hashes faster than it is looked up
_WHERE = "Media paths are relative to the data file, or to --media-root."
MAX_NATIVE = 14_000_000  # bytes; in base64 this stays under Gemini's 20 MB for a request
_ROUNDING = 0.05  # seconds by which a span may pass the end without a warning
_SETTLED = 2.0  # seconds; a file changed more lately could change again within one clock tick


class Memo(Protocol):
    def get(self, key: str) -> str | None: ...
    def add(self, key: str, value: str) -> bool: ...


def remembered(memo: Memo, key: str, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, after a trip through JSON, so that it is the same from the cache as when it is new."""
    if (known := memo.get(key)) is None:
        memo.add(key, known := json.dumps(compute()))
    return json.loads(known)


class Media:
    """Resolves media for one run. The memo lets a warm run skip hashing, probing and decoding."""

    def __init__(self, memo: Memo, max_side: int, judged: bool = True) -> None:
        self._memo, self._max_side = memo, max_side
        self._limit = MAX_FRAMES if judged else math.inf
        self._stills: dict[Path, Frame] = {}
        self._unchecked: dict[tuple[Frame, ...], str] = {}
        self._overruns: dict[str, str] = {}  # by place
        # Many rows share a file.
        self.sha256, self._remembered = cache(self._sha256), cache(self._from_memo)

    def images(self, paths: Sequence[Path], count: int | None, place: str) -> list[Frame]:
        """The listed images: all of them, or `count` spaced evenly."""
        chosen = _spaced(paths, count, self._limit)
        if len(gone := [str(path) for path in chosen if path not in self._stills and not os.path.exists(path)]) > 1:  # noqa: PTH110
            raise InputError(f"these frames do not exist: {', '.join(gone)}. {_WHERE}")
        for path in chosen:
            if path not in self._stills:
                frame = Frame(self.sha256(path), None, self._max_side, path, decoder=self._image_decoder(path))
                self._stills[path] = frame
                self._unchecked.setdefault((frame,), place)
        return [self._stills[path] for path in chosen]

    def video(
        self, path: Path, row: Mapping[str, Any], count: int | None, place: str, fps: float | None = None
    ) -> list[Frame]:
        """The frames at the row's `times`; else `fps` a second, if that is no more than `count`; else `count`."""
        sha256 = self.sha256(path)
        first, length, decoder = self._facts(path)
        if "times" in row:
            times = [_within("times", value, length) for value in _spaced(row["times"], count, self._limit)]
        else:
            start, end = self._span(path, row, length, place)
            times = _sampled(max(start, first) if end > first else start, end, count, fps)
            if len(times) > self._limit:
                raise InputError(f"--fps gives {len(times):,} frames; a call takes {MAX_FRAMES}. Cap it with --frames.")
        frames = [Frame(sha256, round(moment, 3), self._max_side, path, decoder=decoder) for moment in times]
        self._unchecked.setdefault(tuple(frames), place)
        return frames

    def native(self, path: Path, span: Mapping[str, Any], kind: Literal["video", "audio"]) -> Frame:
        """The video file itself, or the sound of a span of it."""
        first, length, _ = self._facts(path)
        start, end = _within("start", span.get("start", 0), length), span.get("end")
        if kind == "video" and span:
            raise InputError("--native video sends the whole file, so a row cannot have 'start', 'end' or 'times'.")
        size = path.stat().st_size if kind == "video" else (min(end or length, length) - start) * pixels.BIT_RATE / 8
        if size > MAX_NATIVE:
            raise InputError(
                f"the {kind} of {path} is {size / 1e6:,.0f} MB; the limit is {MAX_NATIVE / 1e6:g}. Send frames."
            )
        clip = Frame(self.sha256(path), start, 0, path, kind, end, decoder=2 if first and kind == "audio" else 1)
        self._unchecked.setdefault((clip,), str(path))
        return clip

    def duration(self, path: Path) -> float:
        """When the picture ends, in seconds."""
        return self._facts(path).end

    def has_sound(self, path: Path) -> bool:
        """Whether there is anything to hear in a video."""
        return bool(self._remembered("has-sound", path, pixels.has_sound))

    def warnings(self) -> Iterator[str]:
        """What the user should know about the rows so far."""
        for place, example in list(self._overruns.items())[:1]:
            rows = counted(len(self._overruns), "rows")
            yield f"{place}: 'end' is past the end of the video in {rows} ({example}). The part that exists is used."

    def undecodable(self) -> Iterator[str]:
        """Decode each new frame once, so that a broken file is found before any call is paid for."""
        keys = {frames: _decodes_key(frames) for frames in self._unchecked}
        new = [frames for frames, key in keys.items() if self._memo.get(key) is None]
        pool = ThreadPoolExecutor(4)
        try:
            for frames, problem in zip(new, pool.map(_problem, new), strict=True):
                if problem:
                    yield f"{self._unchecked[frames]}: {problem}"
                else:
                    self._memo.add(keys[frames], "")
        finally:
            pool.shutdown(cancel_futures=True)

    def _span(self, path: Path, row: Mapping[str, Any], length: float, place: str) -> tuple[float, float]:
        start = _within("start", row.get("start", 0), length)
        # Annotations often run past the last frame, but only frames or milliseconds run far past it.
        limit = max(2 * length, length + 10)
        end = _within("end", row.get("end", length), limit)
        if start > min(end, length):
            raise InputError(f"'start' ({start:g} s) is after 'end' ({min(end, length):g} s). Swap them.")
        if end > length + _ROUNDING:
            if start >= length:
                raise InputError(f"'start' holds {start:g}, where {path} ends. Correct the span, or remove the row.")
            self._overruns[place] = f"here it is {end:g} s, and {path.name} ends at {length:g} s"
        return start, min(end, length)

    def _facts(self, path: Path) -> inspection.VideoFacts:
        return inspection.VideoFacts(*self._remembered("survey", path, inspection.of_video))

    def _image_decoder(self, path: Path) -> int:
        if path.suffix.lower() in (".jpg", ".jpeg"):  # never deep, and there can be millions
            return 1
        return int(self._remembered("image-decoder", path, inspection.image_decoder))

    def _from_memo(self, name: str, path: Path, find: Callable[[Path], Any]) -> Any:
        return remembered(self._memo, f"{name}:{self.sha256(path)}", lambda: find(path))

    def _sha256(self, path: Path) -> str:
        try:
            return self._hash(path)
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}. {_WHERE}") from None

    def _hash(self, path: Path) -> str:
        stat = path.stat()
        if not path.is_file():
            raise ValueError("not a file")
        key = f"sha256:{stat.st_dev}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        remembered = stat.st_size > _WORTH_A_MEMO and time.time() - stat.st_ctime > _SETTLED
        if remembered and (known := self._memo.get(key)):
            return known
        sha256 = file_sha256(path)
        if remembered:
            self._memo.add(key, sha256)
        return sha256


def _decodes_key(frames: tuple[Frame, ...]) -> str:
    name = "decodes" if frames[0].decoder == 1 else f"decodes-{frames[0].decoder}"
    return f"{name}:{digest([(frame.sha256, frame.time, frame.native) for frame in frames])}"


def _problem(frames: tuple[Frame, ...]) -> str | None:
    try:
        if frames[0].native == "video":
            container.native_video(frames[0].path)
        elif frames[0].native:
            pixels.mp3(frames[0])
        else:
            pixels.load(frames)
    except InputError as error:
        return str(error)
    return None


def _sampled(start: float, end: float, count: int | None, fps: float | None) -> list[float]:
    if fps:
        # The grid starts with the video and not the span, so that spans which overlap share their frames.
        ticks = range(math.ceil(start * fps - 0.5), math.ceil(end * fps - 0.5))
        if ticks and len(ticks) <= (count or math.inf):
            return [(tick + 0.5) / fps for tick in ticks]
        count = count if ticks else 1
    count = count or DEFAULT_FRAMES
    return [start + (end - start) * (n + 0.5) / count for n in range(count)]


def thinned(listed: Sequence[Any], most: int) -> list[Any]:
    """The middles of `most` equal parts, or all of a list that is no longer."""
    count = min(len(listed), most)
    return [listed[int((n + 0.5) * len(listed) / count)] for n in range(count)]


def _spaced(listed: Sequence[Any], count: int | None, limit: float) -> Sequence[Any]:
    if count and count < len(listed):
        return thinned(listed, count)
    if not 1 <= len(listed) <= limit:
        raise InputError(f"{len(listed)} frames are listed; a call takes 1 to {MAX_FRAMES}. See --frames.")
    return listed


def _within(name: str, seconds: float, limit: float) -> float:
    if seconds > limit + 0.001:
        raise InputError(f"'{name}' holds {seconds:g}, past the end of the video. Give seconds, not frames.")
    return seconds
