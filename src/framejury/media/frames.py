"""Pixels from image files and video. Pillow and PyAV are imported on first use.

A frame names its decoder (see survey.py). The pixels of decoder 1 must never change: stored replies are about them.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framejury.media import timeline, tones
from framejury.media.container import check_size, is_indexed, lead, opened
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_SEEK_GAP = 2.0  # seconds; for a shorter step, decoding onward is cheaper than seeking


def load(frames: Sequence[Frame]) -> list["Image"]:
    """The frames as upright RGB images, no side longer than `max_side`."""
    images = []
    for (path, still, decoder), run in groupby(frames, lambda frame: (frame.path, frame.time is None, frame.decoder)):
        wanted = list(run)
        if still:
            images += [_image(path, frame.max_side, decoder) for frame in wanted]
        else:
            times = sorted({frame.time or 0.0 for frame in wanted})
            shown = dict(zip(times, _video(path, times, wanted[0].max_side, decoder), strict=True))
            images += [shown[frame.time or 0.0] for frame in wanted]
    return images


def jpeg(image: "Image") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def duration(path: Path) -> float:
    """The length of the picture in seconds."""
    with opened(path) as (container, stream):
        # WebM states no length for a stream, and MP4's falls short at a variable rate, so the last packets count too.
        origin, stated = stream.start_time or 0, stream.duration or 0
        near_the_end = stated or (container.duration or 0) / 1e6 / stream.time_base
        container.seek(int(origin + near_the_end), stream=stream)
        packets = (packet for packet in container.demux(stream) if packet.pts is not None and not packet.is_discard)
        end = max((packet.pts + (packet.duration or 0) for packet in packets), default=origin)
        return float(max(stated, end - origin) * stream.time_base)


def _image(path: Path, max_side: int, decoder: int) -> "Image":
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            check_size(path, *file.size)
            image = ImageOps.exif_transpose(file)
            if decoder > 1 and tones.is_deep(image):
                image = tones.eight_bit(image, file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Export it again as JPEG or PNG.") from None
    if image.mode.startswith("I;16"):  # converting directly would clip nearly all of it to white
        image = image.point(lambda value: value / 256)
    return flattened(image, max_side)


def flattened(image: "Image", max_side: int) -> "Image":
    """An 8-bit still as a model gets it: in RGB, on white where it is transparent, and within `max_side`."""
    from PIL import Image

    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _fitted(image.convert("RGB"), max_side)


def _video(path: Path, times: list[float], max_side: int, decoder: int) -> Iterator["Image"]:
    """The frame on screen at each time, in ascending order."""
    find = _sought
    if decoder > 1:
        with opened(path) as (container, stream):
            start = lead(container, stream)
            find = _sought if is_indexed(container) else timeline.on_screen
        times = [max(time - start, 0) for time in times]
    for frame, stream in find(path, times):
        width, height = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
        if decoder > 1 and tones.is_hdr(frame):
            scale = min(max_side / max(width, height), 1)  # first, as tone mapping is slow
            image = tones.tone_mapped(frame, max(round(width * scale), 1), max(round(height * scale), 1))
        else:
            image = frame.to_image(width=width, height=height)
        yield _fitted(image.rotate(frame.rotation, expand=True) if frame.rotation else image, max_side)


def _sought(path: Path, times: list[float]) -> Iterator[tuple[Any, Any]]:
    """The frame at each time from the picture's start, found by seeking, with its stream."""
    with opened(path) as (container, stream):
        origin = stream.start_time or 0
        decoded: Iterator[Any] = iter(())
        shown = ahead = None
        for previous, time in zip([None, *times], times, strict=False):
            target = origin + (time + 0.0005) / stream.time_base  # times are rounded to milliseconds
            if previous is None or time - previous > _SEEK_GAP:
                ahead, decoded = _seek(container, stream, target)
                shown = None
            while ahead is not None and (shown is None or ahead.pts <= target):
                shown, ahead = ahead, next(decoded, None)
            if shown is None or (ahead is None and _ends_early(shown, stream, target)):
                raise InputError(f"{path} has no picture at {time:g} s. It may be cut short: copy it again.")
            yield shown, stream


def _seek(container: Any, stream: Any, target: float) -> tuple[Any, Iterator[Any]]:
    """A frame at or before `target`, and those that follow it."""
    origin, back = stream.start_time or 0, 0.0
    while True:
        # Containers without an index (MPEG-TS) can land after the target: step back until they do not.
        position = int(target - back / stream.time_base)
        container.seek(max(position, 0), stream=stream)
        decoded: Iterator[Any] = (frame for frame in container.decode(stream) if frame.pts is not None)
        if container.format.name == "avi" and stream.codec_context.has_b_frames:
            decoded = _renumbered(decoded)
        first = next(decoded, None)
        if (first is not None and first.pts <= target) or (back and position < origin):
            return first, decoded
        back = back * 2 or 1.0


def _renumbered(frames: Iterator[Any]) -> Iterator[Any]:
    """AVI stamps frames in the order of storage, which B-frames shuffle. Give them the order of display."""
    first = None
    for n, frame in enumerate(frames):
        first = frame.pts if first is None else first
        frame.pts = first + n * (frame.duration or 1)
        yield frame


def _ends_early(last: Any, stream: Any, target: float) -> bool:
    return bool((target - last.pts - (last.duration or 0)) * stream.time_base > 0.5)


def _fitted(image: "Image", max_side: int) -> "Image":
    image.thumbnail((max_side, max_side))
    return image
