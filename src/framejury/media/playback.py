"""Videos for a browser's player, on the clock by which their frames are taken."""

import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from framejury.media.container import container_for, copy_streams, lead, opened
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError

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
            origin = float((picture.start_time or 0) * picture.time_base)
            origin -= lead(source, picture) - (video.time or 0) if video.decoder > 1 else 0
            if origin <= _SLACK:
                return video.path
            if not (kind := container_for(source, picture)):
                raise InputError(f"{video.path} starts at {origin:g} s. Convert it with 'ffmpeg -i OLD NEW.mp4'.")
            copy = Path(tempfile.mkdtemp(prefix="framejury-"), f"video.{kind}")
            weakref.finalize(self, shutil.rmtree, copy.parent, ignore_errors=True)
            copy_streams(source, picture, str(copy), kind, origin)
        return copy
