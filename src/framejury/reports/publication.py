"""What `paper` writes beside its runs, and how a reader checks the table in its archive."""

import logging
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from framejury.reports import html, paper
from framejury.reports.once import each_warning_once
from framejury.runs.anonymous import write_archive
from framejury.runs.archive import UNREADABLE
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError
from framejury.schemas.files import OutputFiles
from framejury.schemas.table import TableSettings

INDEX = "paper.json"
TABLES = ("results.tex", "results.md")
_PAGE, _ARCHIVE = "results.html", "runs.zip"
_NO_DATE = (1980, 1, 1, 0, 0, 0)  # that of each member that `write_archive` adds


class Index(BaseModel):
    """paper.json: all that it takes to make the table again from the archive's runs."""

    format: int = 1
    datasets: dict[str, list[str]]  # the names of each one's runs
    table: TableSettings
    gaps: list[str]  # the columns of runs that failed


class Publication:
    """The tables, the page and the archive in `out`. They change together or not at all."""

    def __init__(self, out: Path, overwrite: bool) -> None:
        self._out = out
        self._files = OutputFiles("paper", [out / name for name in (*TABLES, _PAGE, _ARCHIVE)], overwrite, _untouched)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one command. If that ends in an error, say what is now out of date."""
        self._files.check()
        try:
            with _locked(self._out):
                yield
        except BaseException:
            self.warn_out_of_date()
            raise

    def is_better_than(self, gaps: list[str], failed_calls: Mapping[str, int]) -> bool:
        """Whether the folder has outputs that lack less than a table with these gaps, and these failures by run."""
        if not any(path.exists() for path in self._files.paths):
            return False
        with suppress(InputError):
            if index := read_index(self._out / _ARCHIVE):
                return not set(gaps) <= set(index.gaps) or any(
                    failed > StoredRun(self._out / _ARCHIVE / run).document("summary.json")["calls"]["failed"]
                    for run, failed in failed_calls.items()
                )
        return bool(gaps or failed_calls)

    def warn_out_of_date(self) -> list[Path]:
        """Returns the outputs of the earlier command, if there are any."""
        if kept := [path for path in self._files.paths if path.is_file()]:
            names = ", ".join(path.name for path in kept)
            logging.getLogger("framejury").warning(
                f"{self._out} keeps the {names} of an earlier command. They are out of date until this one succeeds."
            )
        return kept

    @each_warning_once()
    def write(
        self, datasets: Mapping[str, Sequence[StoredRun]], table: TableSettings, gaps: list[str], cache: Path | None
    ) -> list[Path]:
        runs = {run.path.name: run for own in datasets.values() for run in own}
        names = {name: [run.path.name for run in own] for name, own in datasets.items()}
        index = Index(datasets=names, table=table, gaps=gaps)
        texts = {name: paper.document(datasets, table, gaps, name) for name in TABLES}
        with self._files.drafts() as [*tables, page, archive]:
            for draft in tables:
                draft.write_text(texts[draft.name], "utf-8")
            write_archive(archive, runs, {INDEX: index.model_dump_json(indent=2) + "\n", **texts})
            html.write(datasets, page, None, table.baseline, cache)
        return list(self._files.paths)


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    lock = out / ".paper.lock"
    with ExitStack() as held:
        try:
            out.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise InputError(f"Another process is writing to {out}. Wait for it, or choose another -o.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {out} ({error.strerror}). Choose another -o.") from None
        for draft in out.glob(f".{'[0-9a-f]' * 8}.partial*"):  # of a command that was killed
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _untouched(path: Path) -> bool:
    """The archive vouches for itself and for its tables, so a paper needs no other record of what was written."""
    if path.name == _PAGE:
        return html.page.is_untouched(path)
    with suppress(OSError, KeyError, RuntimeError, *UNREADABLE), zipfile.ZipFile(path.with_name(_ARCHIVE)) as archive:
        if path.name in TABLES:
            return archive.read(path.name) == path.read_bytes().replace(b"\r\n", b"\n")
        return INDEX in archive.namelist() and all(member.date_time == _NO_DATE for member in archive.infolist())
    return False


def read_index(archive: Path) -> Index | None:
    """None for anything but a paper's archive."""
    try:
        opened = zipfile.ZipFile(archive)
    except (OSError, zipfile.BadZipFile):  # reading it as a run tells what is wrong
        return None
    try:
        with opened:
            index = Index.model_validate_json(opened.read(INDEX)) if INDEX in opened.namelist() else None
    except (ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{archive}, {INDEX}: cannot be read ({str(error).splitlines()[0]}). Get it again.") from None
    if index and index.format > 1:
        raise InputError(f"{archive} is from a newer framejury. Upgrade to read it.")
    return index


def table_differences(archive: Path, index: Index) -> Iterator[tuple[str, bool]]:
    """Each stored table that is not what the runs give, and whether its figures differ, or only its words."""
    datasets = {name: [StoredRun(archive / run) for run in runs] for name, runs in index.datasets.items()}
    with zipfile.ZipFile(archive) as opened:
        for name in TABLES:
            stored = opened.read(name).decode(errors="replace") if name in opened.namelist() else ""
            if stored != (ours := paper.document(datasets, index.table, index.gaps, name)):
                yield name, _rows(stored) != _rows(ours)


def _rows(text: str) -> list[str]:
    """The lines of a table, with its headings."""
    return [line for line in text.splitlines() if line.startswith("|") or " & " in line]
