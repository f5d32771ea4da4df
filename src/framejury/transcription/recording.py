"""Decoding a video or a sound file a little at a time, on a player's clock, and what reading one gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from framejury.media.container import check_size, clock_origin, open_file, packets
from framejury.media.inspection import check_whole
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest

Samples = NDArray[np.float32]
Fault = Literal["unreadable", "no-audio", "no-picture", "unknown-language"]

RATE = 16_000  # what both Whisper and the speech detector take
_GAP = 0.1  # seconds; a smaller jump in the time stamps is rounding
_SLACK = 0.5  # seconds by which a header may overstate the length


class Line(NamedTuple):
    start: float  # seconds, on a player's clock
    end: float
    text: str


class Transcript(NamedTuple):
    lines: list[Line]
    language: str | None = None
    language_probability: float | None = None  # None if the language was given
    doubtful: Sequence[float] = ()  # the starts of the pieces that the model could not read with confidence


class NotTranscribed(Exception):
    """This video gets a status in place of a transcript, and the others go on."""

    def __init__(self, status: Fault, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def memo_key(name: str, *depends_on: Any) -> str:
    return f"transcribe-{name}:{digest(list(depends_on))}"


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container, and its picture if it has one. An album cover is not a picture."""
    try:
        with open_file(path) as file:
            picture = file.streams.best("video")
            is_cover = picture is not None and picture.disposition & av.stream.Disposition.attached_pic
            yield file, None if is_cover else picture
    except av.FFmpegError as error:
        raise NotTranscribed("unreadable", f"{path} cannot be read ({error.strerror}). Copy it again.") from None


def length(path: Path) -> float:
    """The seconds that the file says it lasts, or 0."""
    try:
        with _opened(path) as (container, _):
            return float(container.duration or 0) / av.time_base
    except NotTranscribed:
        return 0


def sound_tracks(path: Path) -> int:
    with _opened(path) as (container, _):
        return len(container.streams.audio)


def check(path: Path, needs_sound: bool) -> None:
    """Refuse a file that is broken, or that lacks what is to be read."""
    try:
        with _opened(path) as (container, picture):
            if picture is not None:
                check_size(path, picture.width, picture.height)
                check_whole(path)
            elif container.streams.audio and _sound_is_cut_short(path, container):
                raise InputError(
                    f"{path} is cut short: its end is missing. Download or copy it again. "
                    "To read the part that is there, rewrite it with 'ffmpeg -i OLD -c copy NEW'."
                )
            if needs_sound and not container.streams.audio:
                raise NotTranscribed("no-audio", f"{path} has no sound. To read its slides, use --from screen.")
            if not needs_sound and picture is None:
                raise NotTranscribed("no-picture", f"{path} has no picture. To read its speech, use --from speech.")
    except InputError as error:
        raise NotTranscribed("unreadable", str(error)) from None


def _sound_is_cut_short(path: Path, container: Any) -> bool:
    """Whether a file with no picture has less than its header promises. Some formats promise nothing."""
    kind = container.format.name.split(",")[0]
    if kind == "wav":
        with path.open("rb") as file:
            stated = int.from_bytes(file.read(8)[4:], "little")
        return path.stat().st_size < stated < 0x7FFF0000  # a program that writes to a pipe states the most it can
    # An MP3 states its length in the header that also gives its late start. Without one, FFmpeg guesses.
    if kind not in ("mov", "matroska", "flac") and not (kind == "mp3" and container.start_time):
        return False
    ends = (((one.pts or 0) + (one.duration or 0)) * one.time_base for one in packets(container))
    return bool((container.duration or 0) / av.time_base - max(ends, default=0) > _SLACK)


def _origin(container: Any, picture: Any) -> float:
    """The time stamp at which a player shows 0:00. Frames for judges are timed from the same moment."""
    return float(container.start_time or 0) / av.time_base if picture is None else clock_origin(container, picture)


def sound(path: Path) -> Iterator[Samples]:
    """Mono samples from 0:00. Silence fills the time before a late start, and any gap."""
    with _opened(path) as (container, picture):
        origin, given = _origin(container, picture), 0
        for time, samples in _resampled(container.decode(container.streams.best("audio"))):
            missing = 0 if time is None else round((time - origin) * RATE) - given
            if missing > _GAP * RATE:
                yield from (np.zeros(min(RATE, missing - at), np.float32) for at in range(0, missing, RATE))
                given += missing
            yield samples
            given += len(samples)


def _resampled(frames: Iterator[Any]) -> Iterator[tuple[float | None, Samples]]:
    """Each frame's time, with its samples. A broadcast can change its rate or its channels halfway."""
    form, resampler = None, av.AudioResampler()
    for frame in frames:
        if form != (form := (frame.sample_rate, frame.layout.name, frame.format.name)):
            resampler = av.AudioResampler("fltp", "stereo" if frame.layout.nb_channels == 2 else "mono", RATE)
        time, frame.pts = frame.time, None
        for out in resampler.resample(frame):
            yield time, np.nan_to_num(_mono(out.to_ndarray()))


def _mono(channels: NDArray[Any]) -> Samples:
    """A microphone on the wrong cable gives one channel the opposite sign, and then their sum is silence."""
    if len(channels) == 1:
        return channels.ravel()
    total, difference = channels[0] + channels[1], channels[0] - channels[1]
    mixed: Samples = difference if difference @ difference > 10 * (total @ total) else total
    return mixed * np.float32(0.5**0.5)  # as FFmpeg mixes them


class SoundReader:
    """Gives stretches of a file's sound in order, and holds only the latest one."""

    def __init__(self, path: Path) -> None:
        self._blocks, self._held, self._end = sound(path), np.zeros(0, np.float32), 0

    def read(self, start: int, end: int) -> Samples:
        """The samples from `start` to `end`, or fewer at the end of the file. `start` must never go back."""
        parts = [self._held]
        while self._end < end and (block := next(self._blocks, None)) is not None:
            self._end += len(block)
            if self._end <= start:
                parts.clear()
            parts.append(block)
        held = np.concatenate(parts)
        self._held = held[max(len(held) - (self._end - start), 0) :]
        return self._held[: end - start]


def pixel_shape(path: Path) -> float:
    """The width of a pixel over its height, which is not 1 on a DVD or in a broadcast."""
    with _opened(path) as (_, picture):
        return float(picture.sample_aspect_ratio or 1)


def pictures(path: Path, step: float) -> Iterator[tuple[float, Any]]:
    """The frame that is on the screen at every `step` seconds, with that time."""
    with _opened(path) as (container, picture):
        origin, rate = _origin(container, picture), float(picture.guessed_rate or 25)
        picture.thread_type = "AUTO"
        shown, time, tick = None, -1 / rate, 0
        for frame in chain(container.decode(picture), [None]):
            if frame is None:
                time += float(shown.duration * picture.time_base) if shown and shown.duration else 1 / rate
            else:
                time = time + 1 / rate if frame.time is None else frame.time - origin
            while tick * step < time - 0.001:
                if shown is not None:
                    yield tick * step, shown
                tick += 1
            shown = frame
