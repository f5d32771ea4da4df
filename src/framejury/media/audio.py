"""A video's sound, for models that take it."""

import io
from pathlib import Path
from typing import Any

from framejury.media.container import lead, opened
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError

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
        origin = float((picture.start_time or 0) * picture.time_base)
        origin -= lead(source, picture) if clip.decoder > 1 else 0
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
