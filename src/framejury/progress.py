"""How far long work has come, on standard error: a bar in a terminal or a notebook, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

# Seconds between lines. The pause doubles, so short work prints nothing and a day's work does not fill the log.
FIRST_PAUSE, LONGEST_PAUSE = 60.0, 600.0


class Display:
    """Counts `total` units of work. `note` gives a few more words to show beside the count."""

    def __init__(self, total: float, unit: str, wanted: bool, note: Callable[[], str] = str) -> None:
        self._total, self._unit, self._note = total, unit, note
        self._done: float = 0
        self._bar, self._writer, self._closed = None, None, threading.Event()
        if wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit=unit, leave=False, miniters=0, dynamic_ncols=True, smoothing=0)
        elif wanted and total:
            # In a thread, so that the log also shows work that is waiting, as for a batch or a rate limit.
            self._writer = threading.Thread(target=self._write_lines, daemon=True)
            self._writer.start()

    def update(self, count: float = 1) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.set_postfix_str(self._note(), refresh=False)
            self._bar.update(count)

    def close(self) -> None:
        self._closed.set()
        if self._bar is not None:
            self._bar.close()
        if self._writer is not None:
            self._writer.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write_lines(self) -> None:
        start, pause, first = time.monotonic(), FIRST_PAUSE, None
        while not self._closed.wait(pause):
            now = time.monotonic() - start, self._done
            with suppress(OSError, ValueError):  # a full or closed log must not disturb the work
                sys.stderr.write(line(self._total, self._unit, now, first := first or now, self._note()) + "\n")
                sys.stderr.flush()
            pause = min(2 * pause, LONGEST_PAUSE)


def line(total: float, unit: str, now: tuple[float, float], first: tuple[float, float], note: str) -> str:
    """`now` and `first` are the seconds passed and the units done, at this line and at the first.

    The time left comes from the pace since the first line, because a resumed run starts with a rush of cached rows.
    """
    (seconds, done), (seconds_then, done_then) = now, first
    parts = [f"{done:,.0f} of {total:,.0f} {unit}s ({int(100 * done / total)}%) in {_duration(seconds)}"]
    if done_then < done < total:
        parts.append(f"about {_duration((total - done) * (seconds - seconds_then) / (done - done_then))} left")
    return f"Progress: {', '.join(filter(None, [*parts, note]))}."


def _duration(seconds: float) -> str:
    hours, minutes = divmod(max(round(seconds / 60), 1), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
