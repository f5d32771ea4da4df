"""The text in one frame, by RapidOCR."""

import os
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from framejury.schemas.errors import InputError
from framejury.transcription.screen_changes import Box

_LONGEST_SIDE = 1920  # pixels
_LEAST_CONFIDENCE = 0.8  # under this, it reads a drawing or a face as a few characters


class Text(NamedTuple):
    text: str
    box: Box
    confidence: float


def read_frame(frame: Any, stretch: float) -> list[Text]:
    """The lines, from top to bottom. `stretch` is the width of a pixel over its height."""
    width, height = frame.width * stretch, frame.height
    scale = min(_LONGEST_SIDE / max(width, height), 1)
    pixels = frame.to_ndarray(format="bgr24", width=max(round(width * scale), 1), height=max(round(height * scale), 1))
    turns = round(frame.rotation / 90)
    pixels = np.ascontiguousarray(np.rot90(pixels, turns))
    found = _engine()(pixels)
    if not len(found):
        return []
    corners = found.boxes / pixels.shape[1::-1]
    for _ in range(turns % 4):  # back to the frame as it is stored, which is how changes are tracked
        corners = np.stack([1 - corners[..., 1], corners[..., 0]], axis=-1)
    boxes = np.concatenate([corners.min(1), corners.max(1)], axis=1).clip(0, 1).tolist()
    return [
        Text(" ".join(text.split()), tuple(box), float(confidence))
        for text, box, confidence in zip(found.txts, boxes, found.scores, strict=True)
    ]


@cache
def _engine() -> Any:
    try:
        import cv2  # noqa: F401
    except ImportError as error:  # another package has put the desktop build, which needs libGL, in its place
        raise InputError(
            f"OpenCV cannot be loaded ({error}). Install the build that needs no screen: pip uninstall -y "
            "opencv-python opencv-contrib-python && pip install --force-reinstall --no-deps opencv-python-headless"
        ) from None
    from rapidocr import RapidOCR

    threads = os.environ.get("OMP_NUM_THREADS", "")
    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Global.use_cls": False,  # it looks for text that is upside down
            "Global.text_score": _LEAST_CONFIDENCE,
            "EngineConfig.onnxruntime.intra_op_num_threads": int(threads) if threads.isdigit() else -1,
        }
    )
