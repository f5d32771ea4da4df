"""A frame's pixels, from its file or from an image that the caller holds in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL import Image, ImageOps

from framejury.media import frames as files
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError


@dataclass(frozen=True, slots=True)
class HeldFrame(Frame):
    image: Any = field(default=None, compare=False)


def held(image: Image.Image, max_side: int) -> HeldFrame:
    """The frame that the same image would give from a PNG file. The caller's image is not changed."""
    if image.mode == "F" or image.mode.startswith("I"):
        raise InputError(f"An image has the mode '{image.mode}', whose range is not known. Convert it to 8-bit RGB.")
    if not image.width * image.height:
        raise InputError("An image has no pixels. Leave it out.")
    shown = files.flattened(ImageOps.exif_transpose(image), max_side)  # a copy
    content = hashlib.sha256(str(shown.size).encode() + shown.tobytes()).hexdigest()
    return HeldFrame(content, None, max_side, image=shown)


def load(frames: Sequence[Frame]) -> list[Image.Image]:
    """The frames are all held, or all in files."""
    return [frame.image for frame in frames if isinstance(frame, HeldFrame)] or files.load(frames)
