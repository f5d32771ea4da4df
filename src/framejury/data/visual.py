"""Deciding what a row shows: listed images, a folder of frames, moments of a video, or the video itself."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from framejury.data import fields
from framejury.data.tables import Row
from framejury.media.sampling import Media
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError
from framejury.schemas.settings import DEFAULT_FRAMES, DataSettings

SPAN = ("times", "start", "end")
_IMAGES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"}
VIDEOS = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".flv", ".wmv", ".ogv", ".gif"}


class Visuals:
    def __init__(self, media: Media, settings: DataSettings, timed: bool) -> None:
        self._media, self._settings, self._timed = media, settings, timed
        self._by_stem = cache(self._list_root)
        self._searched: dict[str, bool] = {}  # whether --media-root has media for the id

    def frames(
        self, name: str, cells: Mapping[str, Row], item: dict[str, Any], each: int | None, place: str
    ) -> list[Frame]:
        """The field `name`, from its own column or the row's video. `each` is the exact number due, if there is one."""
        settings = self._settings
        column = next((column for column in (name, "video") if column in cells), None)
        if column:
            paths = fields.paths(column, cells[column].values[column], settings.media_root or cells[column].folder)
        else:
            found = self._by_stem().get(item["id"]) or self._by_stem().get(item["group"], [])
            if len(found) > 1:
                raise InputError(f"both {found[0]} and {found[1]} could be its media. Name one in a 'video' column.")
            paths, self._searched[item["id"]] = found, bool(found)
        if not paths:
            return []
        span = {key: cells[key].values[key] for key in SPAN if key in cells}
        count = None if each else settings.frames
        if len(paths) == 1 and paths[0].is_dir():
            if span:
                raise InputError(
                    f"{paths[0]} is a folder of frames, which has no times. List the frames, or give the video."
                )
            paths, count = _frames_in(paths[0]), count or (None if each or settings.fps else DEFAULT_FRAMES)
        elif column == "video" or (len(paths) == 1 and paths[0].suffix.lower() in VIDEOS):
            if len(paths) > 1:
                raise InputError("'video' lists several files. Give each its own row.")
            span = {
                key: [fields.seconds(key, one) for one in fields.listed(key, value)]
                if key == "times"
                else fields.seconds(key, value)
                for key, value in span.items()
            }
            item |= span | ({"duration": self._media.duration(paths[0])} if self._timed else {})
            whole = [self._media.native(paths[0], span, settings.native)] if settings.native else []
            if settings.native == "video":
                return whole
            count = each if each and "times" not in span else count
            return self._media.video(paths[0], span, count, place, None if each else settings.fps) + whole
        if settings.native:
            raise InputError(f"--native {settings.native} needs a 'video' file, and this row has images.")
        return self._media.images(paths, count, place)

    def problems(self) -> Iterator[str]:
        """Where frames are optional, a video that failed to download would be judged unseen."""
        if 0 < len(lacking := [one for one, found in self._searched.items() if not found]) < len(self._searched):
            yield (
                f"--media-root has no video or frames for {len(lacking):,} of {len(self._searched):,} ids, such as "
                f"'{lacking[0]}'. Add them. Or name the videos in a 'video' column, and leave it blank for those ids."
            )

    def _list_root(self) -> dict[str, list[Path]]:
        """Benchmarks name a video only by its id, so --media-root is searched for that."""
        by_stem: dict[str, list[Path]] = {}
        for path in sorted(self._settings.media_root.iterdir()) if self._settings.media_root else ():
            if path.is_dir() or path.suffix.lower() in VIDEOS | _IMAGES:
                by_stem.setdefault(path.name if path.is_dir() else path.stem, []).append(path)
        return by_stem


def _frames_in(folder: Path) -> list[Path]:
    """In natural order: frame2 before frame10."""
    from natsort import natsorted

    images = [path for path in folder.glob("[!.]*") if path.suffix.lower() in _IMAGES]
    if not images:
        raise InputError(f"{folder} holds no images. Give a video, or a folder of its frames.")
    return natsorted(images, key=lambda path: path.name.casefold())
