from fractions import Fraction

import av
import numpy as np

from framejury.media import frames as pixels
from framejury.schemas.item import Needs
from support.data_files import load

VISUAL = Needs("test", {"frames": "images"})
TENTHS = range(100)


def make_video(name, tenths=TENTHS, codec="libx264", sound=False, rotation=0, options=None):
    """The frame shown from n tenths of a second has brightness 2n + 20, and a white corner at the top left."""
    with av.open(name, "w", options=options or {}) as container:
        audio = container.add_stream("aac", rate=16_000, layout="mono") if sound else None
        stream = container.add_stream(codec, rate=10, width=64, height=32, pix_fmt="yuv420p", options={"g": "15"})
        if rotation:
            stream.set_display_rotation(rotation)
        for n in tenths:
            picture = np.full((32, 64, 3), 2 * n + 20, np.uint8)
            picture[:8, :8] = 255
            frame = av.VideoFrame.from_ndarray(picture)
            frame.pts, frame.time_base = n, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 160_000), np.float32), "fltp", "mono")
            samples.sample_rate, samples.pts = 16_000, 0
            container.mux(audio.encode(samples) + audio.encode())
    return name


def shown(row, **settings):
    [item] = load([{"id": "clip", **row}], VISUAL, **settings).items
    return pixels.load(item.frames)


def tenths(row, **settings):
    return [(image.getpixel((40, 24))[0] - 20) / 2 for image in shown(row, **settings)]
