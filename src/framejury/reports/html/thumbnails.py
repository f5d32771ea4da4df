"""Small copies of the frames that were judged. A file is shown only while it has the hash that the run recorded."""

import base64
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain, cycle, zip_longest
from pathlib import Path

from PIL import Image, ImageOps

from framejury.cache.store import Cache
from framejury.media import frames as pixels
from framejury.media.sampling import Media
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError

SIDE, QUALITY = 384, 72

_WHY = {
    "missing": "their files are not where the run left them",
    "changed": "their files have changed since the run",
    "unreadable": "their files cannot be decoded",
    "over-limit": "the report's limit went to rows that failed, split the judges or scored worst. "
    "To see them, raise --frame-limit, or give --frame-limit all",
}


class Thumbnails:
    """`wanted` has, for each run, each row's frames, the rows most worth seeing first. Runs share the `limit`."""

    def __init__(self, wanted: Sequence[Sequence[Sequence[Frame]]], cache: Path | None, limit: int | None) -> None:
        self.images: list[str] = []  # JPEG, in base 64
        self._found: dict[Frame, int | str] = {}
        rows = [row for row in chain.from_iterable(zip_longest(*wanted)) if row]
        if rows:
            with Cache(cache) as opened:
                self._make(self._choose(rows, Media(opened.memo, SIDE), limit), opened)

    def of(self, frame: Frame) -> int | str:
        """The number of its image, or why it has none."""
        return frame.native or self._found.get(frame, "over-limit")

    def left_out(self, rows: Iterable[Sequence[Frame]]) -> Iterator[str]:
        frames = {frame for row in rows for frame in row if not frame.native}
        for why, count in Counter(why for frame in frames if isinstance(why := self.of(frame), str)).items():
            yield f"{count:,} of {len(frames):,} frames are not shown: {_WHY[why]}."

    def _choose(self, rows: list[Sequence[Frame]], media: Media, limit: int | None) -> list[Frame]:
        chosen: dict[Frame, Frame] = {}
        hashes: dict[Path, tuple[Path, str | None]] = {}
        for frame in chain.from_iterable(rows):
            if len(chosen) == limit:
                break
            if frame.native or frame in chosen:
                continue
            if frame.path not in hashes:
                hashes[frame.path] = _locate(frame.path, media)
            path, sha256 = hashes[frame.path]
            if sha256 == frame.sha256:
                chosen[frame] = replace(frame, path=path)
            else:
                self._found[frame] = "changed" if sha256 else "missing"
        return list(chosen.values())

    def _make(self, frames: list[Frame], cache: Cache) -> None:
        by_file: defaultdict[Path, list[Frame]] = defaultdict(list)
        made = {frame: cache.memo.get(_key(frame)) for frame in frames}
        for frame in frames:
            if made[frame] is None:
                by_file[frame.path].append(frame)
        with ThreadPoolExecutor(4) as pool:
            new = list(pool.map(_encode, by_file.values()))
        with cache.memo.transaction() if new else nullcontext():
            for own, images in zip(by_file.values(), new, strict=True):
                for frame, encoded in zip(own, images, strict=False):
                    made[frame] = encoded
                    cache.memo.add(_key(frame), encoded)
        for frame, image in made.items():
            self._found[frame] = len(self.images) if image else "unreadable"
            self.images += [image] if image else []


def _locate(recorded: Path, media: Media) -> tuple[Path, str | None]:
    # ".." is followed by name, since the run may be a zip that lies where its folder did.
    path = Path(os.path.normpath(recorded))
    try:
        return path, media.sha256(path)
    except InputError:
        return path, None


def _key(frame: Frame) -> str:
    name = "thumbnail" if frame.decoder == 1 else f"thumbnail-{frame.decoder}"
    return f"{name}:{frame.sha256}:{frame.time}:{min(frame.max_side, SIDE)}:{QUALITY}"


def _encode(frames: list[Frame]) -> list[str]:
    """The frames of one file, or nothing if it cannot be read."""
    try:
        images = _jpeg(frames[0]) or pixels.load([replace(frame, max_side=SIDE) for frame in frames])
    except InputError:
        return []
    encoded = []
    for frame, image in zip(frames, cycle(images)):  # a still is one image, at whatever sizes it was judged
        small, buffer, side = image.copy(), io.BytesIO(), min(frame.max_side, SIDE)
        small.thumbnail((side, side))  # never more detail than the judge had
        small.save(buffer, "JPEG", quality=QUALITY)
        encoded.append(base64.b64encode(buffer.getvalue()).decode())
    return encoded


def _jpeg(frame: Frame) -> list[Image.Image]:
    """A JPEG still can be decoded at a fraction of its size, several times faster. Anything else gives nothing."""
    if frame.time is None:
        with (
            suppress(OSError, ValueError, Image.DecompressionBombError),
            Image.open(frame.path, formats=["JPEG"]) as file,
        ):
            file.draft(
                "RGB", (max(file.width * SIDE // max(file.size), 1), max(file.height * SIDE // max(file.size), 1))
            )
            return [ImageOps.exif_transpose(file).convert("RGB")]
    return []
