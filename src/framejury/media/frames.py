"""Pixels and sound from image files and video, as a model gets them. Pillow and PyAV are imported on first use.

A frame names its decoder (see inspection.py). Decoder 1's pixels must never change: stored replies are about them.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framejury.media.container import check_size, clock_origin, is_indexed, lead, on_screen, opened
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


@contextmanager
def opened_image(path: Path) -> Iterator["Image"]:
    """The image in a file, not yet decoded."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            check_size(path, *file.size)
            yield file
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Export it again as JPEG or PNG.") from None


def _image(path: Path, max_side: int, decoder: int) -> "Image":
    from PIL import ImageOps

    with opened_image(path) as file:
        image = ImageOps.exif_transpose(file)
        if decoder > 1 and is_deep(image):
            image = _eight_bit(image, file)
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
            find = _sought if is_indexed(container) else on_screen
        times = [max(time - start, 0) for time in times]
    for frame, stream in find(path, times):
        width, height = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
        if decoder > 1 and is_hdr(frame):
            scale = min(max_side / max(width, height), 1)  # first, as tone mapping is slow
            image = _tone_mapped(frame, max(round(width * scale), 1), max(round(height * scale), 1))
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


# Deep images and HDR video, brought down to the 8 bits that a model is sent.

_PQ, _HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them
_WHITE = 203  # cd/m²: the reference white of ITU-R BT.2408
_KNEE = 0.5  # of that white; brighter tones are compressed, so that highlights keep their detail
_LUMA = (0.2627, 0.6780, 0.0593)
_BT2020_TO_BT709 = ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187))
_SAMPLE_FORMAT = 339  # a TIFF tag; 1 is unsigned


def is_deep(image: "Image") -> bool:
    """Whether it has 16-bit, 32-bit or float greys. Pillow itself reduces deep colour."""
    return image.mode.startswith(("I", "F"))


def _eight_bit(image: "Image", file: "Image") -> "Image":
    """The deep `image` from `file`. Where the format fixes no white, it is the first usual one that fits."""
    import numpy as np
    from PIL import Image

    values = np.asarray(image)
    if image.mode == "I" and getattr(file, "tag_v2", {}).get(_SAMPLE_FORMAT, (1,)) == (1,):
        values = values.view(np.uint32)  # Pillow reads unsigned values as signed
    if image.mode.startswith("I;16") or (image.mode == "I" and file.format != "TIFF"):
        return Image.fromarray((values >> 8).astype(np.uint8))
    finite = values[np.isfinite(values)]
    low, peak = float(finite.min(initial=0)), float(finite.max(initial=0))
    if low < -0.1 * peak:  # signed data
        black, white = low, max(peak, -low)
    elif image.mode == "F" and peak < 16:  # white is 1, which filters and highlights overshoot
        black, white = 0, 1
    else:
        black, white = 0, next((2**bits - 1 for bits in (8, 12, 16, 24, 32) if peak < 2**bits), peak)
        white = min(white, 2**31 - 1) if values.dtype == np.int32 else white
    scaled = np.nan_to_num((values.astype(np.float32) - black) / (white - black))
    return Image.fromarray((scaled.clip(0, 1) * 255).round().astype(np.uint8))


def is_hdr(frame: Any) -> bool:
    """Whether a video frame is coded with PQ or HLG."""
    return frame.color_trc in (_PQ, _HLG)


def _tone_mapped(frame: Any, width: int, height: int) -> "Image":
    """An HDR frame in sRGB, by the curves of ITU-R BT.2100."""
    import numpy as np
    from PIL import Image

    signal = frame.to_ndarray(width=width, height=height, format="rgb48le").astype(np.float32) / 65535
    if frame.color_trc == _PQ:
        power = signal ** (1 / 78.84375)
        light = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = 1000 * scene * (scene @ _LUMA)[..., None] ** 0.2
    if frame.color_primaries != 1:  # not BT.709 already
        light = light @ np.transpose(_BT2020_TO_BT709)
    light = np.maximum(light / _WHITE, 0)
    peak = np.maximum(light.max(axis=2, keepdims=True), _KNEE)  # one factor for all three channels keeps the hue
    light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
    coded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((coded * 255).round().astype(np.uint8))


# A video's sound, for models that take it.

BIT_RATE = 32_000  # enough for speech, and nearly an hour fits in one request
_RATE = 16_000
_SILENT = 0.001  # of full scale


def has_sound(path: Path) -> bool:
    """Whether a video has a sound track that is not silent throughout. It stops at the first sound."""
    import av
    import numpy as np

    with opened(path) as (source, _):
        if not source.streams.audio:
            return False
        resampler = av.AudioResampler("flt")
        try:
            frames = (out for frame in source.decode(source.streams.best("audio")) for out in resampler.resample(frame))
            return any((np.abs(frame.to_ndarray()) > _SILENT).any() for frame in frames)
        except (av.FFmpegError, ValueError):  # its frames can be judged all the same
            return True


def mp3(clip: Frame) -> bytes:
    import av

    buffer = io.BytesIO()
    with opened(clip.path) as (source, picture), av.open(buffer, "w", format="mp3") as target:
        if not source.streams.audio:
            raise InputError(f"{clip.path} has no sound. Leave out --native audio.")
        origin = clock_origin(source, picture, clip.decoder)
        stream: Any = target.add_stream("libmp3lame", rate=_RATE, layout="mono", bit_rate=BIT_RATE)
        source.seek(int((origin + (clip.time or 0)) * av.time_base))
        for frame in source.decode(source.streams.best("audio")):
            if clip.end is not None and frame.time - origin >= clip.end:
                break
            if frame.time - origin >= (clip.time or 0) - 0.01:
                frame.pts = None
                target.mux(stream.encode(frame))
        target.mux(stream.encode(None))
    return buffer.getvalue()
