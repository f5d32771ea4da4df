"""Reading a user's text file, hashing a file, replacing one whole, and never replacing one that is the user's."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from charset_normalizer import from_bytes

from framejury.schemas.errors import InputError

WRITTEN = ".framejury-written"  # in a folder: a hash of each output that was written there
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    # The threshold is off: odd captions are still text, and only a failed decode should rule an encoding out.
    matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    # Bytes that are valid UTF-8 are UTF-8, however odd their symbols look to the ranking.
    match = next((m for m in matches if "utf_8" in m.could_be_from_charset and b"\0" not in raw), matches.best())
    if match is None or (match.encoding == "cp1252" and _is_another_script(raw)):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)


def _is_another_script(raw: bytes) -> bool:
    """Windows-1252 decodes nearly any bytes. Its accents come among plain letters, and other scripts come in runs."""
    runs = [len(run) for run in re.findall(rb"[\xa1-\xff]+", raw)]
    return sum(length for length in runs if length >= 4) > sum(runs) / 4


def file_sha256(path: Path) -> str:
    """The hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write. It takes the place of `path` when the block ends well, so no one sees half of it.

    The block may make a folder there instead, if `path` does not exist yet.
    """
    draft = path.with_name(f".{uuid4().hex[:8]}.partial{path.suffix}")
    try:
        yield draft
        for written in filter(Path.is_file, draft.rglob("*")) if draft.is_dir() else [draft]:
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class OutputFiles:
    """The files that a command writes. Unless `overwrite`, it replaces only what it wrote and nobody has edited.

    The record of that lies beside them, so it moves with the folder. `untouched` may vouch for a file that it lacks.
    """

    command: str
    paths: Sequence[Path]
    overwrite: bool
    untouched: Callable[[Path], bool] = lambda _: False

    def check(self) -> None:
        """Refuse now, ahead of long or paid work."""
        with self._explained():
            for path in self.paths:
                self._check(path, None)

    @contextmanager
    def drafts(self) -> Iterator[list[Path]]:
        """Gives a file to write for each path. When the block ends well they all take their places, or none does."""
        with self._explained(), ExitStack() as cleanup:
            places = [path.resolve() for path in self.paths]  # a link stays a link
            drafts = []
            for path, place in zip(self.paths, places, strict=True):
                stage = place.with_name(f".{uuid4().hex[:8]}.partial")
                cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
                stage.mkdir(parents=True)
                drafts.append(stage / path.name)
            yield drafts
            for path, draft in zip(self.paths, drafts, strict=True):
                self._check(path, draft)
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            for place, draft in zip(places, drafts, strict=True):
                self._record(place, draft)  # first, so that a kill leaves no output that looks like a user's
            _move_together(drafts, places)

    def _check(self, path: Path, draft: Path | None) -> None:
        if path.is_dir():
            raise IsADirectoryError(0, f"{path.name} is a folder")
        if self.overwrite or not path.exists() or not path.stat().st_size:
            return
        place = path.resolve()
        entry = self._entry(place, place)
        if not (entry in _recorded(place) or (draft and entry == self._entry(place, draft)) or self.untouched(path)):
            raise InputError(
                f"{path} was not written by 'framejury {self.command}', or was edited since. "
                "Move it, choose another -o, or replace it with --overwrite."
            )

    def _record(self, place: Path, draft: Path) -> None:
        if (entry := self._entry(place, draft)) not in _recorded(place):
            with place.with_name(WRITTEN).open("ab") as record:  # appending is safe for two commands at once
                record.write(b"\n" + entry)

    def _entry(self, place: Path, content: Path) -> bytes:
        """Line ends do not count, as Git on Windows changes them."""
        sha256 = hashlib.sha256(os.fsencode(f"{self.command}/{place.name}/"))
        with content.open("rb") as file:
            for line in file:
                sha256.update(line.replace(b"\r\n", b"\n"))
        return sha256.hexdigest().encode()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = self.paths[0] if len(self.paths) == 1 else self.paths[0].parent
            raise InputError(f"{where} cannot be written ({error.strerror or error}). Choose another -o.") from None


def _recorded(place: Path) -> list[bytes]:
    record = place.with_name(WRITTEN)
    return record.read_bytes().split() if record.exists() else []


def _move_together(drafts: list[Path], places: list[Path]) -> None:
    with ExitStack() as undo:
        for draft, place in zip(drafts, places, strict=True):
            if place.exists():
                with suppress(OSError):  # not every file system has modes and hard links
                    shutil.copymode(place, draft)
                    os.link(place, old := draft.with_name("old"))
                    undo.callback(old.replace, place)
            else:
                undo.callback(place.unlink, missing_ok=True)
            draft.replace(place)
        undo.pop_all()
