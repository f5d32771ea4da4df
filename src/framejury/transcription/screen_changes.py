"""Deciding when the screen is worth reading again, from small grey pictures.

The picture is a grid of cells. It is read when some cells differ from the last reading and have come to rest. Cells
that keep changing, such as those of a speaker in a corner, must rest for longer. A change as small as a mouse pointer
counts only inside a line of text, where it may be a new digit. If it came with other small changes, as a moving
pointer does, it too must rest for longer, unless the pointer is then seen to move somewhere else.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture's sides
Cells = NDArray[np.bool_]

STEP = 0.5  # seconds from one look to the next
WIDTH, HEIGHT = 640, 360
_CELL = 8  # pixels
_GRID = (HEIGHT // _CELL, WIDTH // _CELL)
_CONTRAST = 32  # grey levels; compression and a camera's noise change a pixel by less
_REST, _REST_IF_BUSY = 1.0, 8.0  # seconds
_FADING, _BUSY = 0.97, 4.0  # a cell's count of changes halves in 11 s
_NEAR = 7  # cells, across
_POINTER = 4  # cells, across
_NEW_TEXT = 0.25  # the share of the text's cells that must differ to be sure of another slide
_FILM_STEP = 10.0  # seconds between readings of a picture that never rests


class ScreenChanges:
    def __init__(self) -> None:
        self._now: Any = None
        self._held: Any = None  # each cell as it was at its last change, so that a slow fade adds up
        self._last_read: Any = None
        self._time = self._read_at = 0.0
        self._changed_at, self._changes = np.zeros(_GRID), np.zeros(_GRID)
        self._text = self._differs = self._slight = np.zeros(_GRID, bool)
        self._pointed = np.zeros(_GRID, bool)  # the cell's last change looked like a pointer's
        self._pointer_was = np.zeros(_GRID, bool)  # the first small changes after a reading

    def is_due(self, time: float, grey: NDArray[Any]) -> bool:
        """Takes the next picture, and says whether to read it. After a reading, call `was_read`."""
        if self._now is None:
            self._held, self._changed_at[:], self._read_at = grey.copy(), time, time
        self._now, self._time = grey, time
        if (changed := _different(grey, self._held)).any():
            np.copyto(self._held, grey, where=changed.repeat(_CELL, 0).repeat(_CELL, 1))
            self._changed_at[changed] = time
        self._changes = self._changes * _FADING + changed
        rest = time - ndimage.maximum_filter(self._changed_at, _NEAR)
        self._follow_pointer(changed, busy := self._busy())
        at_rest = rest >= np.where(busy | self._pointed, _REST_IF_BUSY, _REST)
        if self._last_read is None:
            self._differs = np.ones(_GRID, bool)
            return bool(at_rest.mean() > 0.5 or time - self._read_at >= _REST_IF_BUSY / 2)
        self._differs = _different(grey, self._last_read)
        # A slow fade, or a quick run through several slides, makes cells busy although no speaker is there.
        if (self._differs & self._text & (rest >= _REST)).sum() > _NEW_TEXT * self._text.sum() + _POINTER**2:
            return True
        if at_rest.mean() < 0.5 and time - self._read_at >= _FILM_STEP and rest.min() < _REST:
            return bool((self._changes > _BUSY).mean() > 0.25) or self._matters(self._differs & at_rest)
        return self._matters(self._differs & at_rest)

    def is_unread(self) -> bool:
        """Whether the video's last picture has something new, which had no time to come to rest."""
        return self._last_read is None or self._matters(self._differs & ~self._busy() & ~self._pointed)

    def may_be_pointer(self) -> bool:
        """Whether a pointer alone could explain what is new since the last reading."""
        others = self._differs & ~self._pointed & (self._text | ~self._busy())
        return bool((self._differs & self._pointed).any()) and not self._matters(others)

    def was_read(self, boxes: Sequence[Box]) -> float:
        """Takes the places of the text that was found, and returns the time at which that text appeared."""
        text = np.zeros(_GRID, bool)
        for box in boxes:
            text[_cells(box)] = True
        new = self._differs & (text | self._text)
        appeared = np.quantile(self._changed_at[new], 0.25, method="lower") if new.any() else self._time
        # A quick series of slides is not a moving picture.
        self._changes[new & (self._changed_at <= self._time - _REST)] = 0
        earliest = 0.0 if self._last_read is None else self._read_at
        self._text, self._last_read, self._read_at = text, self._now, self._time
        self._differs = self._pointer_was = np.zeros(_GRID, bool)
        return max(float(appeared), earliest)

    def _busy(self) -> Cells:
        busy: Cells = ndimage.maximum_filter(self._changes, _NEAR) > _BUSY
        return busy

    def _follow_pointer(self, changed: Cells, busy: Cells) -> None:
        """A pointer makes small changes in two pictures in a row, or outside the text. A new digit does neither."""
        slight = changed & ~busy & (not _is_large(changed & ~busy))
        self._pointed[changed] = False
        if slight.any() and not self._pointer_was.any():
            self._pointer_was = slight
        if slight.any() and self._slight.any():
            # It is on the move, so it explains only the place where it is and the place where it was last read.
            self._pointed &= ndimage.maximum_filter(slight | self._slight | self._pointer_was, _NEAR)
        if slight.any() and (self._slight.any() or (slight & ~self._text).any()):
            self._pointed |= slight | self._slight
        self._slight = slight

    def _matters(self, cells: Cells) -> bool:
        return bool((cells & self._text).any()) or _is_large(cells)


def _is_large(cells: Cells) -> bool:
    """More than a pointer changes, where it leaves and where it arrives."""
    blots = ndimage.find_objects(ndimage.label(cells, np.ones((3, 3)))[0])
    return len(blots) > 3 or any(side.stop - side.start > _POINTER for blot in blots for side in blot)


def _different(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> Cells:
    """The cells in which two or more pixels differ."""
    pixels = (np.maximum(one, other) - np.minimum(one, other) > _CONTRAST).view(np.uint8)
    by_row = pixels.reshape(_GRID[0], _CELL, WIDTH).sum(1, np.uint8)
    cells: Cells = by_row.reshape(*_GRID, _CELL).sum(2) >= 2
    return cells


def _cells(box: Box) -> tuple[slice, slice]:
    """With one cell more on the right, where a line may grow."""
    (left, top, right, bottom), (rows, columns) = box, _GRID
    return slice(int(top * rows), int(bottom * rows) + 1), slice(int(left * columns), int(right * columns) + 2)
