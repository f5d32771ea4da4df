"""Opening a video file, changing its container, and when each of its frames is on screen."""

import io
import shutil
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path
from typing import Any

from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError

MAX_PIXELS = 80_000_000
_ENCODER_DELAY = 0.15  # seconds; encoders put up to this much between the starts of sound and picture

# The containers that Gemini lists, by FFmpeg's names for them; and those that other streams can be copied into.
_LISTED = {"mov": "mp4", "avi": "avi", "flv": "x-flv", "mpeg": "mpeg", "asf": "wmv"}
_HOLDS = {
    "mp4": {"h264", "hevc", "av1", "vp9", "mpeg4", "mpeg2video", "aac", "mp3", "mp2", "ac3", "eac3", "opus", "flac"},
    "webm": {"vp8", "vp9", "av1", "opus", "vorbis"},
}


def open_file(path: Path) -> Any:
    """A playlist disguised as a video must not make FFmpeg fetch anything."""
    import av

    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="ignore")


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    import av

    try:
        with open_file(path) as file:
            if (stream := file.streams.best("video")) is None:
                raise InputError(f"{path} has no video stream. Give a video file.")
            check_size(path, stream.width, stream.height)
            yield file, stream
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a readable video ({error.strerror}). Copy or encode it again.") from None


def check_size(path: Path, width: int, height: int) -> None:
    """Refuse a picture that is too large to decode."""
    if width * height > MAX_PIXELS:
        raise InputError(f"{path} is {width} x {height}; the limit is {MAX_PIXELS:,} pixels. Scale it down.")


def packets(container: Any, *streams: Any) -> Iterator[Any]:
    """The packets that hold data, of these streams or of all."""
    return (packet for packet in container.demux(*streams) if packet.size)


def native_video(path: Path) -> tuple[str, bytes]:
    """A MIME type that Gemini lists, and the video in that form. The file's contents decide, and not its name."""
    import av

    data = path.read_bytes()
    with opened(path) as (source, picture):
        kind = _LISTED.get(source.format.name.split(",")[0])
        if kind == "mp4":
            kind = {"qt ": "mov", "3gp": "3gpp"}.get(source.metadata.get("major_brand", "qt ")[:3], kind)
        if kind := kind or ("webm" if b"\x42\x82\x84webm" in data[:64] else None):  # Matroska's DocType
            return f"video/{kind}", data
        if not (kind := _container_for(source, picture)):
            raise InputError(
                f"{path} holds {' and '.join(sorted(_codecs(source, picture).values()))}, which Gemini cannot be sent. "
                "Convert it with 'ffmpeg -i OLD NEW.mp4', or leave out --native video."
            )
        origin = (source.start_time or 0) / av.time_base  # a .ts starts at any time
        _copy_streams(source, picture, buffer := io.BytesIO(), kind, origin)
    return f"video/{kind}", buffer.getvalue()


def _codecs(source: Any, picture: Any) -> dict[Any, str]:
    streams = [stream for stream in (picture, source.streams.best("audio")) if stream is not None]
    return {stream: stream.codec_context.codec.canonical_name if stream.codec_context else "?" for stream in streams}


def _container_for(source: Any, picture: Any) -> str | None:
    """'mp4' or 'webm', if it can hold the picture and the sound as they are."""
    return next((name for name, held in _HOLDS.items() if held.issuperset(_codecs(source, picture).values())), None)


def _copy_streams(source: Any, picture: Any, to: Any, kind: str, origin: float) -> None:
    """Copy the picture and the sound without decoding them. The time `origin`, in seconds, becomes 0."""
    import av

    with av.open(to, "w", format=kind) as target:
        copies = {stream: target.add_stream_from_template(stream, opaque=True) for stream in _codecs(source, picture)}
        for packet in packets(source, *copies):
            shift = round(origin / packet.time_base)
            if packet.stream != picture and (packet.pts or 0) < shift - _ENCODER_DELAY / packet.time_base:
                continue  # sound from before the origin
            packet.pts, packet.dts = (None if time is None else time - shift for time in (packet.pts, packet.dts))
            packet.stream = copies[packet.stream]
            target.mux(packet)


def is_indexed(container: Any) -> bool:
    """MP4, MOV, Matroska and WebM stamp every frame, and seeking in them is exact."""
    return container.format.name.split(",")[0] in ("mov", "matroska")


def lead(container: Any, stream: Any) -> float:
    """The seconds of sound that a player plays before the picture starts."""
    sounds = [_first_sound(one) for one in container.streams.audio if one.start_time is not None]
    if not sounds or stream.start_time is None:
        return 0.0
    seconds = float(stream.start_time * stream.time_base - min(sounds))
    return seconds if seconds > _ENCODER_DELAY else 0.0


def clock_origin(container: Any, stream: Any, decoder: int = 2) -> float:
    """The time stamp, in seconds, at which a player shows 0:00. Decoder 1 counts from the first picture."""
    return float((stream.start_time or 0) * stream.time_base) - (lead(container, stream) if decoder > 1 else 0)


def _first_sound(audio: Any) -> float:
    """AAC opens with a block that is not part of the sound. Only MP4 and newer Matroska files say so."""
    codec, start = audio.codec_context, float(audio.start_time * audio.time_base)
    if codec is None or codec.name != "aac" or audio.container.format.name.startswith("mov") or codec.delay:
        return start
    return start + 1024 / float(codec.sample_rate or 48_000)


# Videos for a browser's player, on the clock by which their frames are taken.

_SLACK = 0.1  # seconds; many encoders start the picture a frame or two late


def segment(frame: Frame, start: float | None, end: float | None) -> tuple[Frame, float | None, float | None]:
    """The video of a frame, and a span of it on the player's clock. The video's `time` is where that clock starts.

    Firefox misplaces a picture that starts after its sound, so that sound is cut off if the span does not need it.
    """
    cut = 0.0
    if start and frame.decoder > 1:
        with suppress(InputError), opened(frame.path) as (source, picture):  # playing it will tell of the error
            if (late := lead(source, picture)) <= start:
                cut, start, end = late, round(start - late, 3), end and round(end - late, 3)
    return Frame(frame.sha256, cut, 0, frame.path, "video", decoder=frame.decoder), start, end


class Playback:
    """Chromium keeps a file's own timestamps, and Firefox counts from the first. They agree only if that is 0."""

    def __init__(self) -> None:
        self._files: dict[Frame, Path] = {}
        self._turn = threading.Lock()

    def file(self, video: Frame) -> Path:
        """The video's own file or, if it starts late, a copy that starts at 0."""
        with self._turn:
            if video not in self._files:
                self._files[video] = self._from_zero(video)
            return self._files[video]

    def _from_zero(self, video: Frame) -> Path:
        with opened(video.path) as (source, picture):
            origin = clock_origin(source, picture, video.decoder) + (video.time or 0)
            if origin <= _SLACK:
                return video.path
            if not (kind := _container_for(source, picture)):
                raise InputError(f"{video.path} starts at {origin:g} s. Convert it with 'ffmpeg -i OLD NEW.mp4'.")
            copy = Path(tempfile.mkdtemp(prefix="framejury-"), f"video.{kind}")
            weakref.finalize(self, shutil.rmtree, copy.parent, ignore_errors=True)
            _copy_streams(source, picture, str(copy), kind, origin)
        return copy


# When each frame of a video is on screen, for containers whose index or time stamps cannot be trusted.


@dataclass(frozen=True)
class Timeline:
    """Times count from the first frame. A frame's rank is its number in the order of display."""

    starts: list[float]  # by rank
    length: float
    keyframes: list[int]  # numbers of packets
    ranks: list[int] | None  # by packet; None where only the decoder knows the order


def timeline(path: Path) -> Timeline:
    """Read from the file's packets, without decoding."""
    stat = path.stat()
    return _timeline(path.absolute(), stat.st_size, stat.st_ctime_ns)


@lru_cache(8)
def _timeline(path: Path, *_unchanged: int) -> Timeline:
    with opened(path) as (container, stream):
        found = [(one.pts, one.dts, one.duration, one.is_keyframe) for one in packets(container, stream)]
        kind, tick, rate = container.format.name, float(stream.time_base), stream.guessed_rate or 25
    if not found:
        raise InputError(f"{path} has no picture. It may be cut short: copy it again.")
    stamps = [dts if kind == "avi" else pts for pts, dts, _, _ in found]
    keyframes = [n for n, (*_, key) in enumerate(found) if key]
    # MPEG-PS stamps only some frames, and FFmpeg's guesses for the rest can be missing, or a frame or two out.
    if None in stamps or (kind == "mpeg" and abs((max(stamps) - min(stamps)) * tick * rate + 1 - len(stamps)) < 3.5):
        return Timeline([float(n / rate) for n in range(len(found))], float(len(found) / rate), keyframes, None)
    ordered = sorted(stamps)
    if kind == "avi":  # it stamps when to decode: a frame is shown as a later packet pushes it out
        delay = _delay(path)
        ordered = ordered[delay:] + [ordered[-1] + float((n + 1) / rate) / tick for n in range(delay)]
    starts = [(stamp - ordered[0]) * tick for stamp in ordered]
    last = 0 if kind == "avi" else found[stamps.index(ordered[-1])][2]
    ranks = None if kind in ("avi", "mpeg") else [bisect_right(ordered, stamp) - 1 for stamp in stamps]
    return Timeline(starts, starts[-1] + (last * tick if last else float(1 / rate)), keyframes, ranks)


def on_screen(path: Path, times: list[float]) -> Iterator[tuple[Any, Any]]:
    """The frame at each of the ascending times, with its stream. Packets that no frame needs are not decoded."""
    line = timeline(path)
    wanted = [max(bisect_right(line.starts, time + 0.0005) - 1, 0) for time in times]  # times are in milliseconds
    with opened(path) as (container, stream):
        decoded = _ranked(container, stream, line, wanted)
        shown, ahead = None, next(decoded, None)
        for time, rank in zip(times, wanted, strict=True):
            while ahead is not None and (shown is None or ahead[0] <= rank):
                shown, ahead = ahead, next(decoded, None)
            if shown is None or (ahead is None and line.starts[rank] - line.starts[shown[0]] > 0.5):
                raise InputError(f"{path} has no picture at {time:g} s. It may be cut short: copy it again.")
            yield shown[1], stream


def _ranked(container: Any, stream: Any, line: Timeline, wanted: list[int]) -> Iterator[tuple[int, Any]]:
    """Frames in the order of display, with their ranks, leaving out stretches far from those wanted."""
    # Without stamps, a frame's rank is the number of the packet that pushed it out, less the decoder's delay.
    delay, rank = 0 if line.ranks else _delay(Path(container.name)), -1
    for frame in _near(container, stream, line, wanted):
        stamp = frame.pts if line.ranks else frame.dts
        rank = min(rank + 1 if stamp is None else stamp - delay, len(line.starts) - 1)
        yield rank, frame


def _near(container: Any, stream: Any, line: Timeline, wanted: list[int]) -> Iterator[Any]:
    # Start two keyframes back: in an open GOP, the first frames lean on the GOP before.
    needed = {bisect_right(line.keyframes, rank) + step for rank in wanted for step in (-1, 0, 1)}
    decoder, decoding = stream.codec_context, True
    for n, packet in enumerate(packets(container, stream)):
        was_decoding, decoding = decoding, bisect_right(line.keyframes, n) in needed
        if decoding:
            packet.pts, packet.dts = line.ranks[n] if line.ranks else None, n
            yield from _decoded(decoder, packet)
        elif was_decoding:
            yield from _decoded(decoder, None)
            decoder.flush_buffers()
    yield from _decoded(decoder, None)


def _decoded(decoder: Any, packet: Any) -> list[Any]:
    """A recording can start in mid-GOP, and the frames that open a GOP can lack what they lean on."""
    import av

    try:
        return list(decoder.decode(packet))
    except av.InvalidDataError:
        if packet is None or packet.is_keyframe:
            raise
        return []


def _delay(path: Path) -> int:
    """How many packets the decoder takes, from a keyframe on, before its first frame comes out."""
    with opened(path) as (container, stream):
        from_keyframe = dropwhile(lambda packet: not packet.is_keyframe, packets(container, stream))
        return next((n for n, packet in enumerate(from_keyframe) if _decoded(stream.codec_context, packet)), 0)
