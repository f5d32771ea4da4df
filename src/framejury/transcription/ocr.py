"""The text in one frame, by RapidOCR, and how much of it the model could not read."""

import logging
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from framejury.schemas.errors import InputError
from framejury.schemas.files import file_sha256
from framejury.transcription.screen_changes import Box
from framejury.transcription.transcript import NotTranscribed

_LONGEST_SIDE = 1920  # pixels
_LEAST_CONFIDENCE = 0.8  # under this, it reads a drawing or a face as a few characters
_WORD = 1.8  # a box that is this many times as wide as it is high holds a word
_IN_TWO_PARTS = 'ыЫ%"“”«»'

# RapidOCR's models for the scripts that the one in its package lacks. It gives Arabic backwards, so that is left out.
_OTHER_MODELS = {
    **dict.fromkeys(["ru", "uk", "be"], "eslav"),
    **dict.fromkeys(["bg", "sr", "mk", "kk", "ky", "mn", "tg"], "cyrillic"),
    **dict.fromkeys(["hi", "mr", "ne"], "devanagari"),
    **{"ko": "korean", "el": "el", "th": "th", "ta": "ta", "te": "te"},
}


class Text(NamedTuple):
    text: str  # empty if it could not be read
    box: Box
    confidence: float
    missed: int = 0  # about this many of its letters are not in `text`


def knows(language: str) -> bool:
    """Whether a model has all of its letters. RapidOCR lists Vietnamese, but lacks most of its vowels."""
    _check_opencv()
    from rapidocr import OCRVersion
    from rapidocr.utils.model_resolver import list_supported_langs
    from rapidocr.utils.typings import TaskType

    listed = list_supported_langs(TaskType.REC, OCRVersion.PPOCRV6)
    return language != "vi" and language in (*_OTHER_MODELS, *listed, "zh", "ja")


def model_for(language: str, folder: Path, offline: bool) -> Path | None:
    """Its model, which is downloaded into `folder` once. None stands for the one in RapidOCR's package."""
    if language not in _OTHER_MODELS:
        return None
    _check_opencv()
    from rapidocr.inference_engine.base import InferSession
    from rapidocr.utils.download_file import DownloadFile, DownloadFileException, DownloadFileInput

    name = f"{_OTHER_MODELS[language]}_PP-OCRv5_rec_mobile"
    listed, path = InferSession.model_info["onnxruntime"]["PP-OCRv5"]["rec"][name], folder / f"{name}.onnx"
    if not offline:
        with suppress(DownloadFileException, OSError):
            DownloadFile.run(
                DownloadFileInput(listed["model_dir"], path, logging.getLogger("RapidOCR"), listed["SHA256"])
            )
    if not path.is_file() or file_sha256(path) != listed["SHA256"]:
        cause = "--offline does not fetch" if offline else "could not be fetched"
        raise NotTranscribed(
            "unknown-language",
            f"--language {language} needs an OCR model that {cause}. Save {listed['model_dir']} as {path}.",
        )
    return path


def read_frame(frame: Any, stretch: float, model: Path | None = None) -> list[Text]:
    """The lines, from top to bottom. `stretch` is the width of a pixel over its height."""
    width, height = frame.width * stretch, frame.height
    scale = min(_LONGEST_SIDE / max(width, height), 1)
    pixels = frame.to_ndarray(format="bgr24", width=max(round(width * scale), 1), height=max(round(height * scale), 1))
    turns = round(frame.rotation / 90)
    pixels = np.ascontiguousarray(np.rot90(pixels, turns))
    engine = _engine(model)
    # In two steps, as RapidOCR's own one step forgets the lines in which it read nothing.
    found = engine(pixels, use_rec=False)
    if not len(found):
        return []
    crops = engine.crop_text_regions(pixels, found.boxes.astype(np.float32))
    read = engine.recognize_txt(crops)
    corners = found.boxes / pixels.shape[1::-1]
    for _ in range(turns % 4):  # back to the frame as it is stored, which is how changes are tracked
        corners = np.stack([1 - corners[..., 1], corners[..., 0]], axis=-1)
    boxes = np.concatenate([corners.min(1), corners.max(1)], axis=1).clip(0, 1).tolist()
    texts = []
    for crop, box, text, confidence, words in zip(crops, boxes, read.txts, read.scores, read.word_results, strict=True):
        shape = crop.shape[1] / crop.shape[0]
        if text.strip() and confidence >= _LEAST_CONFIDENCE:
            texts.append(Text(" ".join(text.split()), tuple(box), float(confidence), _missed(crop, words)))
        elif shape >= _WORD:
            texts.append(Text("", tuple(box), float(confidence), round(shape * 1.5)))
    return texts


def _missed(crop: Any, words: Any) -> int:
    """Counts the shapes of a letter's size at which the model put no character.

    It skips a letter that it does not know with full confidence: "Việt Nam" gives "Vit Nam" at 1.00.
    """
    import cv2

    grey = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)
    light = grey > cv2.threshold(grey, 0, 255, cv2.THRESH_OTSU)[0]
    ink = light != (light[[0, -1]].mean() > 0.5)
    size, step = ink.any(1).sum(), ink.shape[1] / words.line_txt_len
    edges = np.flatnonzero(np.diff(ink.any(0), prepend=False, append=False)).reshape(-1, 2)
    shapes = [(left, right) for left, right in edges.tolist() if ink[:, left:right].any(1).sum() > 0.4 * size]
    places = (np.concatenate(words.word_cols) + 0.5) * step
    # A Chinese or Japanese character may be several shapes side by side.
    chars = [char for word in words.words for char in word]
    wide = np.array([char >= "\u2e80" for char in chars])
    reach = np.where(wide, 0.6 * size, 0.3 * step)
    skipped = sum(
        max(round((right - left) / size), 1)
        for left, right in shapes[1:]  # the first may be a bullet
        if right - left > 0.2 * size and not ((left - reach <= places) & (places <= right + reach)).any()
    )
    # A character may also be put on the unknown letter beside it.
    drawn = sum(right > places[0] - step for _, right in shapes)
    spare = 0 if wide.any() else drawn - sum(2 if char in _IN_TWO_PARTS else 1 for char in chars)
    return int(max(skipped, spare))


def _check_opencv() -> None:
    try:
        import cv2  # noqa: F401
    except ImportError as error:  # another package has put the desktop build, which needs libGL, in its place
        raise InputError(
            f"OpenCV cannot be loaded ({error}). Install the build that needs no screen: pip uninstall -y "
            "opencv-python opencv-contrib-python && pip install --force-reinstall --no-deps opencv-python-headless"
        ) from None


@cache
def _engine(model: Path | None) -> Any:
    _check_opencv()
    from rapidocr import RapidOCR

    threads = os.environ.get("OMP_NUM_THREADS", "")
    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Global.use_cls": False,  # it looks for text that is upside down
            "Global.return_word_box": True,
            "Rec.model_path": model and str(model),
            "EngineConfig.onnxruntime.intra_op_num_threads": int(threads) if threads.isdigit() else -1,
        }
    )
