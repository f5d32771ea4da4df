"""The ratings file. It is replaced whole on each answer, so it is always complete, with any rows that others added."""

import csv
import io
import json
import logging
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from framejury.data.readers.delimited import guarded, unguarded
from framejury.data.tables import Row, read_table
from framejury.files import replacing
from framejury.rating.forms import Ratings, StepForm, settled
from framejury.rating.study import Page, Study
from framejury.schemas.errors import InputError, counted

log = logging.getLogger("framejury")

COLUMNS = ["id", "system", "metric", "rater", "value", "group", "shown"]
QUESTION_COLUMNS = [*COLUMNS, "step", "subject", "run"]  # for ratings of a run's own questions
_KEY = ("rater", "shown", "system", "metric")  # no two rows share these


def ratings_so_far(path: Path) -> list[dict[str, str]]:
    """The rows of a ratings file, which show what its study asks."""
    path = path.expanduser()
    with suppress(OSError, InputError):  # RatingsFile says what is wrong with the file
        if path.suffix.lower() in (".jsonl", ".csv"):
            return [{name: _text(cell) for name, cell in row.values.items()} for row in read_table(path, COLUMNS).rows]
    return []


class RatingsFile:
    """Claims `path` for one server, and resumes from what it holds."""

    def __init__(self, path: Path, study: Study) -> None:
        self.path, self._study = path.expanduser().resolve(), study
        if path.suffix.lower() not in (".jsonl", ".csv"):
            raise InputError(f"{path}: a ratings file's name must end in .jsonl or .csv.")
        self._csv = path.suffix.lower() == ".csv"
        self._columns = [*(QUESTION_COLUMNS if isinstance(study.form, StepForm) else COLUMNS), *study.pages[0].drawn]
        self._claim = FileLock(self.path.with_name(f".{self.path.name}.lock"), thread_local=False)
        self._turn = threading.Lock()
        self._saved: dict[tuple[str, str], Ratings] = {}  # by rater, and by what the page showed
        self._lines: dict[tuple[str, ...], str] = {}  # the file's rows, by rater, page, system and metric
        self._groups: dict[tuple[str, str], str] = {}  # as the file has them, by page and system
        self._content = b""  # the file, as it was last read or written
        self._header = ",".join(self._columns) + "\r\n" if self._csv else ""
        self._pages = {page.shown: page for page in study.pages}
        self._due = cache(lambda shown: study.form.cells(self._pages[shown].items))

    def __enter__(self) -> Self:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._claim.acquire(blocking=False)
            self._read(strict=True)
        except Timeout:
            raise InputError(f"Another 'framejury rate' is writing to {self.path}. Use its link, or stop it.") from None
        except OSError as error:
            self._claim.release()
            raise InputError(f"Cannot write to {self.path} ({error.strerror}). Choose another -o.") from None
        except InputError:
            self._claim.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._claim.release()

    def __len__(self) -> int:
        return sum(map(len, list(self._saved.values())))

    def raters(self) -> list[str]:
        return list(dict.fromkeys(rater for rater, _ in list(self._saved)))

    def counts(self) -> dict[tuple[str, str], int]:
        """The number of settled ratings, by rater and by what the page showed."""
        return {key: settled(ratings) for key, ratings in list(self._saved.items())}

    def saved(self, rater: str, page: Page) -> Ratings:
        return self._saved.get((rater, page.shown), {})

    def save(self, rater: str, page: Page, ratings: Ratings) -> None:
        """Returns once the ratings are on disk. After an OSError, nothing has changed."""
        new = {(rater, page.shown, *cell): self._encoded(rater, page, cell, value) for cell, value in ratings.items()}
        with self._turn:
            try:
                self._read(strict=False)
            except InputError as error:
                raise OSError(0, f"it was edited, and must be corrected first: {error}") from None
            lines = self._lines | new
            self._replace((self._header + "".join(lines.values())).encode())
            self._saved[rater, page.shown], self._lines = self.saved(rater, page) | ratings, lines

    def _encoded(self, rater: str, page: Page, cell: tuple[str, str], value: Any) -> str:
        item, form = next(item for item in page.items if item.system == cell[0]), self._study.form
        question = [form.name, page.items[0].subject, form.run] if isinstance(form, StepForm) else []
        group = self._groups.get((page.shown, item.system), item.group)
        group = item.group if group.lstrip("0") == item.group.lstrip("0") else group  # Excel: 007 is 7
        row = [item.id, *cell, rater, value, group, page.shown, *question, *page.drawn.values()]
        return self._line(dict(zip(self._columns, row, strict=True)))

    def _line(self, row: dict[str, Any]) -> str:
        if not self._csv:
            return json.dumps(row) + "\n"
        text, cells = io.StringIO(), [row.get(column, "") for column in self._columns]
        csv.writer(text).writerow([guarded(cell) if isinstance(cell, str) else json.dumps(cell) for cell in cells])
        return text.getvalue()

    def _on_disk(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _replace(self, content: bytes) -> None:
        with replacing(self.path) as draft:
            with draft.open("wb") as file:
                with suppress(FileNotFoundError):
                    draft.chmod(self.path.stat().st_mode)
                file.write(content)
            if self._on_disk() != self._content:
                raise OSError(0, "it was edited just now")
        self._content = content
        with suppress(OSError):  # not every system can flush a folder
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _read(self, strict: bool) -> None:
        """Take in what others wrote. Unless `strict`, a row that does not fit the study is kept as it is."""
        if (content := self._on_disk()) == self._content:
            return
        saved: dict[tuple[str, str], Ratings] = {}
        lines: dict[tuple[str, ...], str] = {}
        is_empty = content.strip() in (b"", self._header.strip().encode())
        for row in () if is_empty else read_table(self.path, COLUMNS).rows:
            rater, shown, system, metric = key = tuple(_text(row.values.get(name)) for name in _KEY)
            try:
                value = self._value(row, is_second=key in lines)
            except InputError as error:
                if strict or (self._csv and row.values.keys() - self._columns):
                    raise
                log.warning(f"This row is kept, but the study cannot be resumed with it. {error}")
                lines[(*key, row.place) if key in lines else key] = self._line(dict.fromkeys(row.nulls) | row.values)
            else:
                saved.setdefault((rater, shown), {})[system, metric] = value
                self._groups[shown, system] = _text(row.values["group"])
                lines[key] = self._encoded(rater, self._pages[shown], (system, metric), value)
        # An editor that opened the file earlier saves it without the answers that came since.
        found = len(lines)
        for (rater, shown), ratings in self._saved.items():
            for cell, value in ratings.items():
                saved.setdefault((rater, shown), {}).setdefault(cell, value)
                lines.setdefault((rater, shown, *cell), self._encoded(rater, self._pages[shown], cell, value))
        if lost := len(lines) - found:
            log.warning(
                f"{counted(lost, 'ratings were')} gone from {self.path}, and put back. To remove any, stop the server."
            )
        self._saved, self._lines, self._content = saved, lines, content

    def _value(self, row: Row, is_second: bool) -> Any:
        """The row's rating, if it is one that this study asks for."""
        self._check_step(row.place, _text(row.values.get("step")), _text(row.values.get("run")))
        then, now = (_text(one.get("stratum")).partition("=")[0] for one in (row.values, self._study.pages[0].drawn))
        if then != now:
            raise InputError(
                f"{row.place}: this file's sample was drawn {f'with --by {then}' if then else 'without --by'}, and "
                "two ways of drawing cannot be mixed. Repeat that study's command, or choose another -o."
            )
        if set(row.values) != set(self._columns):
            raise InputError(
                f"{row.place}: the columns are {', '.join(row.values)}, and 'rate' keeps exactly "
                f"{', '.join(self._columns)}. Choose another -o, so that this file is not overwritten. "
                "To resume, that can be a copy with only those columns."
            )
        cells = {name: _text(value) for name, value in row.values.items()}
        page = self._pages.get(cells["shown"])
        allowed = self._due(page.shown).get((cells["system"], cells["metric"])) if page else None
        if not page or not allowed or cells["id"].lstrip("0") != page.items[0].id.lstrip("0"):  # Excel: 007 is 7
            form = self._study.form
            runs = ""
            if isinstance(form, StepForm) and cells["run"] != form.run:
                runs = f" It rates the run '{cells['run']}', and this is '{form.run}'."
            raise InputError(
                f"{row.place}: this rating of id '{cells['id']}' belongs to another study: the form, the texts, "
                f"the media or the sample differ.{runs} Repeat that study's command, or choose another -o."
            )
        values = {str(value).casefold(): value for value in allowed}
        if is_second or cells["value"].casefold() not in values:
            cause = "is a second one of the same thing" if is_second else f"is not one of {', '.join(values)}"
            raise InputError(f"{row.place}: the rating '{cells['value']:.40}' {cause}. Remove the row.")
        return values[cells["value"].casefold()]

    def _check_step(self, place: str, step: str, run: str) -> None:
        form = self._study.form
        if step != (form.name if isinstance(form, StepForm) else ""):
            then = f"the step '{step}' of the run '{run}'" if step else "whole rows"
            now = f"step '{form.name}' of the run '{form.run}'" if isinstance(form, StepForm) else f"form '{form.name}'"
            raise InputError(
                f"{place}: this file rates {then}, and the command asks for the {now}. "
                "Repeat that study's command, or choose another -o."
            )


def _text(cell: Any) -> str:
    return "" if cell is None else unguarded(str(cell))
