"""What is found out once about each media file: whether it is whole, its length, and how to decode it.

Frames that decoder 1 gets right stay with it, and so keep their cache keys. The others name decoder 2 in their keys,
so that a reply to the wrong pixels is never served for the right ones.
"""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from framejury.media import frames as pixels
from framejury.media.container import Timeline, is_indexed, lead, opened, packets, timeline
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError

_SIDE = 64  # pixels; enough to tell two frames apart


class VideoFacts(NamedTuple):
    """The picture runs from `start` to `end`, in a player's seconds."""

    start: float
    end: float
    decoder: int


def of_video(path: Path) -> VideoFacts:
    """Also refuses a file that is cut short."""
    check_whole(path)
    with opened(path) as (container, stream):
        start, indexed = lead(container, stream), is_indexed(container)
        shuffled = container.format.name == "avi" and stream.codec_context.has_b_frames
        first = next(container.decode(stream), None)
        changed = start or shuffled or (first is not None and pixels.is_hdr(first))
    if indexed:
        return VideoFacts(start, start + pixels.duration(path), 2 if changed else 1)
    line = timeline(path)
    if not changed and _decoders_agree(path, _telling_times(line)):
        # Frame times come from the length, so the first decoder's stands unless it is a frame or more out.
        with suppress(InputError):
            if abs((length := pixels.duration(path)) - line.length) <= line.length / len(line.starts) + 0.001:
                return VideoFacts(0, length, 1)
        return VideoFacts(0, line.length, 1)
    return VideoFacts(start, start + line.length, 2)


def image_decoder(path: Path) -> int:
    """The decoder that an image file needs."""
    with suppress(InputError), pixels.opened_image(path) as file:  # decoding says what is wrong with it
        if pixels.is_deep(file) and not _decoders_agree(path, [None]):
            return 2
    return 1


def _telling_times(line: Timeline) -> list[float]:
    """Of frames spread over the video, and of those around a keyframe, where seeking goes wrong first."""
    last = len(line.starts) - 1
    ranks = {last * n // 6 for n in range(7)} | {key + step for key in line.keyframes[1:3] for step in (-1, 0, 1)}
    return [round(line.starts[rank], 3) for rank in sorted(ranks) if rank <= last]


def _decoders_agree(path: Path, times: Sequence[float | None]) -> bool:
    try:
        right = pixels.load([Frame("", time, _SIDE, path, decoder=2) for time in times])
        # One at a time, since the first decoder seeks only for a frame that is far from the one before.
        first = (pixels.load([Frame("", time, _SIDE, path)])[0] for time in times)
        return all(one.tobytes() == other.tobytes() for one, other in zip(first, right, strict=True))
    except (InputError, ValueError):
        return False


# Telling a half-downloaded video from a whole one. FFmpeg plays what there is of it without a word.

_SLACK = 0.5  # seconds by which a header may overstate the length
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # the object that states the size
_SEGMENT = bytes.fromhex("18538067")  # the Matroska element that holds all the rest
_BLANK = 188  # bytes; a downloader that reserves the whole file first leaves zeros at its end


def check_whole(path: Path) -> None:
    """Refuse a video that has less than its container promises."""
    if not path.stat().st_size:
        raise InputError(f"{path} is not a readable video (it is empty). Download or copy it again.")
    with (
        opened(path) as (container, stream),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        check = _BY_FORMAT.get(container.format.name.split(",")[0])
        whole = check(data) if check else None
        if whole is None or (whole and not any(data[-_BLANK:])):
            whole = _packets_reach_the_end(container, stream)
    if not whole:
        raise InputError(
            f"{path} is cut short: its end is missing. Download or copy it again. "
            "To judge the part that is there, rewrite it with 'ffmpeg -i OLD -c copy NEW'."
        )


def _packets_reach_the_end(container: Any, stream: Any) -> bool:
    """The stated length is that of the longest stream, which may be the sound."""
    end, last = 0.0, {}
    for packet in packets(container):
        last[packet.stream.index] = packet
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
    if stream.index not in last or any(packet.is_corrupt for packet in last.values()):
        return False
    if stream.codec_context.name != "rawvideo" and not any(bytes(last[stream.index])):
        return False
    kind = container.format.name
    if kind not in ("avi", "flv", "asf", "matroska,webm"):  # the others' lengths are measured or guessed
        return True
    stated = stream.frames * stream.time_base if kind == "avi" else (container.duration or 0) / 1e6
    return bool(stated - end <= _SLACK + 1 / (stream.guessed_rate or 25))


# Each of these says whether the file has all the bytes that its structure calls for, or None if it cannot tell.


def _mp4(data: mmap.mmap) -> bool:
    at, name = 0, b""
    while at + 8 <= len(data):
        size, name = _number(data, at, 4), data[at + 4 : at + 8]
        size = _number(data, at + 8, 8) if size == 1 else size
        if size < 8:  # the box runs to the end of the file
            return True
        at += size
    return name != b"moof" and (at <= len(data) or name not in (b"mdat", b"moov"))  # cameras append other things


def _matroska(data: mmap.mmap) -> bool | None:
    """A live recording states no size for its segment, and perhaps none for its clusters, so those are entered."""
    at = 0
    while at < len(data) and data[at]:
        is_segment = data[at : at + 4] == _SEGMENT
        at += 9 - data[at].bit_length()
        width = 9 - _number(data, at, 1).bit_length()
        unknown = (1 << 7 * width) - 1
        size = _number(data, at, width) & unknown
        at += width + (0 if size == unknown else size)
        if is_segment and size != unknown:
            return at <= len(data)
    return None if at <= len(data) else False


def _avi(data: mmap.mmap) -> bool:
    at = 0
    while data[at : at + 4] == b"RIFF":
        if (size := _number(data, at + 4, 4, "little")) in (0, 0xFFFFFFFF):  # written to a pipe
            return True
        at += 8 + size
    return at <= len(data)


def _flv(data: mmap.mmap) -> bool | None:
    at = _number(data, 5, 4) + 4
    while at < len(data):
        at += 15 + _number(data, at + 1, 3)
    return None if at - 4 <= len(data) else False


def _transport_stream(data: mmap.mmap) -> bool:
    """Its packets are of one size, each with a sync byte. Some formats add bytes before or after each."""
    return any(data[-size::-step][:3] == b"GGG" for size, step in ((188, 188), (188, 192), (204, 204)))


def _program_stream(data: mmap.mmap) -> bool:
    at = code = 0
    while (found := data.find(b"\0\0\1", at)) >= 0:
        code = _number(data, found + 3, 1)
        at = found + (6 + _number(data, found + 4, 2) if code > 0xBA else 4)  # lower codes have no length
    return at <= len(data) and (any(data[-_BLANK:]) or code == 0xB9)  # a Video CD has zeros after its end code


def _ogg(data: mmap.mmap) -> bool:
    """The last page is whole, and is flagged as the end of its stream."""
    page = data.rfind(b"OggS\0")
    body = page + 27 + _number(data, page + 26, 1)
    return bool(_number(data, page + 5, 1) & 4) and body + sum(data[page + 27 : body]) <= len(data)


def _asf(data: mmap.mmap) -> bool | None:
    at = data.find(_ASF_FILE_PROPERTIES, 0, _number(data, 16, 8, "little"))
    return False if at >= 0 and _number(data, at + 40, 8, "little") > len(data) else None


def _gif(data: mmap.mmap) -> bool:
    return data[-256:].rstrip(b"\0\r\n ").endswith(b"\0;")


def _number(data: mmap.mmap, at: int, size: int, order: Literal["big", "little"] = "big") -> int:
    return int.from_bytes(data[at : at + size], order)


_BY_FORMAT = {
    "mov": _mp4,
    "matroska": _matroska,
    "avi": _avi,
    "flv": _flv,
    "mpegts": _transport_stream,
    "mpeg": _program_stream,
    "ogg": _ogg,
    "asf": _asf,
    "gif": _gif,
}
