"""A video's slides as timed lines, read by RapidOCR. Each slide is given once."""

import logging
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter
from rapidfuzz import fuzz

from framejury.files import file_sha256
from framejury.media.sampling import Memo, remembered
from framejury.schemas.errors import InputError
from framejury.transcription import recording
from framejury.transcription.recording import Line, NotTranscribed, Transcript
from framejury.transcription.screen_changes import HEIGHT, STEP, WIDTH, Box, ScreenChanges

_VERSION = 4  # raise it with any change that gives other texts or times
_CLOCK = re.compile(r"\d?\d(:\d\d){1,2}( ?[AP]M)?", re.IGNORECASE)
_EDGE = 0.15  # of the height; a time this near the top or the bottom is a clock
_CLEAR = 0.95  # a line that nothing covers is read with a confidence of 0.96 or more
_ALIKE = 85  # of 100
_REMEMBERED = 500  # screens; each new one is compared with these
_A_WORD = 3  # letters missed in one line; a pointer or a symbol makes one or two
_VIETNAMESE = re.compile("[ơưẠồ]", re.IGNORECASE)  # its letters that the model has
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


class Screen(NamedTuple):
    start: float
    texts: list[Text]
    may_be_pointer: bool = False  # nothing else may have changed since the screen before


class Slides:
    needs_sound = False

    def __init__(self, memo: Memo, models: Path, offline: bool) -> None:
        """`models` is the folder for OCR models that are downloaded."""
        self._memo, self._models, self._offline = memo, models, offline
        self.identity = {"from": "screen", "model": f"rapidocr@{version('rapidocr')}", "version": _VERSION}

    def read(self, path: Path, sha256: str, language: str | None, reached: Callable[[float], None]) -> list[Screen]:
        """`reached` is told how many seconds of the video are done."""
        code = re.split("[-_]", (language or "").lower())[0]
        screens = list(self._screens(path, sha256, model_for(code, self._models, self._offline), reached))
        _check_read(screens, code)
        return screens

    def segment(self, stored: Any, start: float, end: float) -> Transcript:
        """The slides that are shown from `start` to `end`, also those that were first shown earlier."""
        screens = [Screen(time, [Text(*text) for text in texts], pointer) for time, texts, pointer in stored]
        settled = start + min(STEP, (end - start) / 2)  # a change is noticed up to one step late
        shown = [
            one._replace(start=max(one.start, start))
            for one, following in pairwise(screens)
            if one.start < end and (one.start >= start or following.start > settled)
        ]
        doubtful = [one.start for one in shown if any(text.missed for text in one.texts)]
        return Transcript(each_once([*shown, Screen(min(end, screens[-1].start), [])]), doubtful=doubtful)

    def _screens(
        self, path: Path, sha256: str, model: Path | None, reached: Callable[[float], None]
    ) -> Iterator[Screen]:
        """The text after each change, and then an empty screen at the video's end."""
        changes, shrinker, stretch = ScreenChanges(), VideoReformatter(), recording.pixel_shape(path)

        def screen(time: float, frame: Any) -> Screen:
            key = recording.memo_key("screen", self.identity, sha256, time, model and model.name)
            found = remembered(self._memo, key, partial(read_frame, frame, stretch, model))
            texts, may_be_pointer = [Text(*text) for text in found], changes.may_be_pointer()
            return Screen(changes.was_read([text.box for text in texts if text.text]), texts, may_be_pointer)

        time, shown = 0.0, None
        for time, frame in recording.pictures(path, STEP):
            if frame is not shown:
                shown, grey = frame, shrinker.reformat(frame, WIDTH, HEIGHT, "gray", interpolation="AREA").to_ndarray()
            if changes.is_due(time, grey):
                yield screen(time, frame)
            reached(time)
        if shown is not None and changes.is_unread():
            yield screen(time, shown)
        yield Screen(time + STEP, [])


def _check_read(screens: list[Screen], language: str) -> None:
    """Fail a video whose text may be in a script that the model lacks, since it skips such letters without a sign.

    Once the user has named a language that it has, a little unread text is taken for a logo or for small print.
    """
    texts = [(screen.start, text) for screen in screens for text in screen.texts]
    missed, read = sum(text.missed for _, text in texts), sum(len(text.text) for _, text in texts)
    if language and knows(language):
        lost = [time for time, text in texts if text.missed and missed > max(read, 3 * _A_WORD)]
    else:
        least = 1 if missed > read / 20 else _A_WORD
        lost = [time for time, text in texts if text.missed >= least or _VIETNAMESE.search(text.text)]
    if lost or language == "vi":
        raise NotTranscribed(
            "unknown-language",
            f"The OCR model cannot read all the text on the screen at {min(lost, default=0):.0f} s. Name the text's "
            "language with --language, such as ru, ko or hi, or en if it is only small or blurred. No model reads "
            "Vietnamese, Arabic or Hebrew.",
        )


def each_once(screens: Iterable[Screen]) -> list[Line]:
    """A slide that builds up is one slide, with all its text. A slide that comes back is left out."""
    lines: list[Line] = []
    seen: deque[list[Text]] = deque(maxlen=_REMEMBERED)
    start, slide, is_new = 0.0, list[Text](), False  # what is on the screen now
    for screen in screens:
        texts = list(filter(_is_content, screen.texts))
        if slide and texts and _holds(slide, texts):  # something covers part of it
            slide = _clearest(slide, texts, _same)
        elif is_new and _builds_on(texts, slide):
            slide = _clearest(texts, slide, _same)
        elif slide and screen.may_be_pointer and not _number_changed(slide, texts):
            slide = _clearest(slide, texts, _alike)
        else:
            if is_new:
                lines.append(Line(start, max(screen.start, start + STEP), "\n".join(text.text for text in slide)))
            is_new = bool(texts) and not any(_holds(one, texts) and _holds(texts, one) for one in seen)
            start, slide = screen.start, texts
        seen.append(texts)
    return lines


def _is_content(text: Text) -> bool:
    """Not a clock, and not the single letter that OCR makes of a mouse pointer or an icon."""
    plain, middle = _plain(text), (text.box[1] + text.box[3]) / 2
    is_clock = _CLOCK.fullmatch(text.text) and not _EDGE < middle < 1 - _EDGE
    return (len(plain) > 1 or plain.isdigit() or not plain.isascii()) and not is_clock


def _plain(text: Text) -> str:
    """Without what OCR reads differently from one frame to the next: spaces, bullets and letter case."""
    return "".join(re.findall(r"[\w%$€£¥]|[-+<>=.](?=\d)|(?<=.)[+<>=≤≥≠]", text.text.casefold()))


def _holds(whole: list[Text], part: list[Text]) -> bool:
    return all(any(_same(one, other) for other in whole) for one in part)


def _builds_on(whole: list[Text], part: list[Text]) -> bool:
    """The earlier lines may move to make room, but they keep their order."""
    later = iter(whole)
    return _holds(whole, part) or all(any(_same(one, other, in_place=False) for other in later) for one in part)


def _same(one: Text, other: Text, in_place: bool = True) -> bool:
    """A pointer on a line makes OCR misread it, with less confidence. Two clear lines must be equal."""
    if _plain(one) == _plain(other):
        return not in_place or _overlap(one, other)
    unclear = min(one.confidence, other.confidence) < _CLEAR
    return unclear and _alike(one, other) and _digits(one) == _digits(other)


def _number_changed(before: list[Text], after: list[Text]) -> bool:
    """Whether digits took the place of others. A pointer only hides some, or is itself read as one."""
    pairs = ((_digits(one), _digits(other)) for one in before for other in after if _overlap(one, other))
    return any(a not in b and b not in a for a, b in pairs)


def _clearest(texts: list[Text], others: list[Text], is_reread: Callable[[Text, Text], bool]) -> list[Text]:
    """Each line as it was read with most confidence."""
    versions = ([text, *(one for one in others if is_reread(text, one))] for text in texts)
    return [max(line, key=lambda one: one.confidence) for line in versions]


def _alike(one: Text, other: Text) -> bool:
    return _overlap(one, other) and fuzz.ratio(_plain(one), _plain(other)) >= _ALIKE


def _overlap(one: Text, other: Text) -> bool:
    left, top, right, bottom = one.box
    return left < other.box[2] and other.box[0] < right and top < (other.box[1] + other.box[3]) / 2 < bottom


def _digits(text: Text) -> str:
    return re.sub(r"\D", "", text.text)
