"""The ratings file. It is replaced whole on each answer, so it is always complete and never rates a thing twice."""

import csv
import io
import json
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from framejury.data.delimited import guarded, unguarded
from framejury.data.tables import read_table
from framejury.rating.forms import Ratings
from framejury.rating.run_questions import StepForm
from framejury.rating.study import Page, Study
from framejury.schemas.errors import InputError
from framejury.schemas.files import replacing

COLUMNS = ["id", "system", "metric", "rater", "value", "group", "shown"]
QUESTION_COLUMNS = [*COLUMNS, "step", "subject", "run"]  # for ratings of a run's own questions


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
        self._columns = QUESTION_COLUMNS if isinstance(study.form, StepForm) else COLUMNS
        self._claim = FileLock(self.path.with_name(f".{self.path.name}.lock"), thread_local=False)
        self._turn = threading.Lock()
        self._saved: dict[tuple[str, str], Ratings] = {}  # by rater, and by what the page showed
        self._lines: dict[tuple[str, str], str] = {}  # the same, as the file has them

    def __enter__(self) -> Self:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._claim.acquire(blocking=False)
            if self.path.exists() and self.path.read_bytes().strip():
                self._resume()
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

    def saved(self, rater: str, page: Page) -> Ratings:
        return self._saved.get((rater, page.shown), {})

    def save(self, rater: str, page: Page, ratings: Ratings) -> None:
        """Returns once the ratings are on disk. After an OSError, nothing has changed."""
        key = rater, page.shown
        with self._turn:
            merged = self.saved(rater, page) | ratings
            lines = self._lines | {key: self._encoded(rater, page, merged)}
            self._replace((",".join(self._columns) + "\r\n" if self._csv else "") + "".join(lines.values()))
            self._saved[key], self._lines = merged, lines

    def _encoded(self, rater: str, page: Page, ratings: Ratings) -> str:
        items = {item.system: item for item in page.items}
        form = self._study.form
        question = [form.name, page.items[0].subject, form.run] if isinstance(form, StepForm) else []
        rows = [
            [items[system].id, system, metric, rater, value, items[system].group, page.shown, *question]
            for (system, metric), value in ratings.items()
        ]
        if not self._csv:
            return "".join(json.dumps(dict(zip(self._columns, row, strict=True))) + "\n" for row in rows)
        text = io.StringIO()
        csv.writer(text).writerows([guarded(c) if isinstance(c, str) else json.dumps(c) for c in row] for row in rows)
        return text.getvalue()

    def _replace(self, text: str) -> None:
        with replacing(self.path) as draft, draft.open("wb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(self.path.stat().st_mode)
            file.write(text.encode())
        with suppress(OSError):  # not every system can flush a folder
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _resume(self) -> None:
        pages = {page.shown: page for page in self._study.pages}
        due = cache(lambda shown: self._study.form.cells(pages[shown].items))
        for row in read_table(self.path, COLUMNS).rows:
            self._check_step(row.place, _text(row.values.get("step")), _text(row.values.get("run")))
            if set(row.values) != set(self._columns):
                raise InputError(
                    f"{row.place}: the columns are {', '.join(row.values)}, and 'rate' keeps exactly "
                    f"{', '.join(self._columns)}. Choose another -o, so that this file is not overwritten. "
                    "To resume, that can be a copy with only those columns."
                )
            cells = {name: _text(value) for name, value in row.values.items()}
            page, cell = pages.get(cells["shown"]), (cells["system"], cells["metric"])
            allowed = due(page.shown).get(cell) if page else None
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
            own = self._saved.setdefault((cells["rater"], page.shown), {})
            if cell in own or cells["value"].casefold() not in values:
                cause = "is a second one of the same thing" if cell in own else f"is not one of {', '.join(values)}"
                raise InputError(f"{row.place}: the rating '{cells['value']:.40}' {cause}. Remove the row.")
            own[cell] = values[cells["value"].casefold()]
        self._lines = {key: self._encoded(key[0], pages[key[1]], own) for key, own in self._saved.items()}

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
