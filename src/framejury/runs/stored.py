"""Reading a run, from a folder or a zip of one. An archive is read in place and never unpacked."""

import copy
import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import IO, Any, TypeVar
from uuid import uuid4

from pydantic import ValidationError

from framejury.cache.kept import kept
from framejury.prompts.prompt import Prompt
from framejury.runs import migrations, records
from framejury.runs.files import UNREADABLE, Committed, archive_of, open_run
from framejury.runs.privacy import recall
from framejury.runs.seeds import merged
from framejury.schemas.call import parsed_json
from framejury.schemas.errors import InputError, explain
from framejury.schemas.hashing import digest, normalise
from framejury.schemas.item import Item
from framejury.schemas.manifest import RUN_FORMAT, Manifest
from framejury.schemas.score import RowScore
from framejury.schemas.verdict import Asked
from framejury.schemas.versions import NEWEST

T = TypeVar("T")

MAX_LINE = 256 << 20  # bytes; a small archive can unpack to an endless line
_BLOCK = 1 << 18  # bytes read at once


class Damaged(InputError):
    """A file of the run is missing, unreadable or changed."""


class Unsupported(InputError):
    """The run is from a newer framejury, or no migration can read it. Nothing may write to its folder."""


def is_run(source: Any) -> bool:
    """Whether this names a run's folder or zip, and not ratings."""
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source).expanduser()
    return path.is_dir() or (path.suffix.lower() != ".xlsx" and bool(archive_of(path)))


class StoredRun:
    """`path` is a folder, a zip of one run, or ZIP/NAME for one run of several.

    Each file is checked against its hash before it is first read. `check=False` is for finding or mending damage.
    The rows, scores and questions are read only once.
    """

    def __init__(self, path: str | Path, *, check: bool = True) -> None:
        self.path = Path(path).expanduser()
        self._unchecked: dict[str, str] = {}  # file -> the hash that it should have
        archive = archive_of(self.path)
        self._root = Committed(open_run(archive, self.path.relative_to(archive).as_posix()) if archive else self.path)
        if not self.has("manifest.json"):
            raise InputError(f"{self.path} is not a run: it has no manifest.json. Give a run folder or its zip.")
        raw = self.document("manifest.json")
        self._migrate(raw)
        self.fingerprint = checksum(raw)  # it stands for all the files, once they are checked against their hashes
        is_sealed = "checksum" in raw or migrations.has_checksums(self.manifest)
        self.manifest_changed = is_sealed and raw.get("checksum") != self.fingerprint
        if check:
            if self.manifest_changed:
                raise self._changed("manifest.json")
            self._unchecked = dict(self.manifest.hashes)

    def _migrate(self, raw: dict[str, Any]) -> None:
        written = raw["format"] if isinstance(raw.get("format"), int) else RUN_FORMAT
        if written > RUN_FORMAT:
            raise Unsupported(f"{self.path} has format {written}, from a newer framejury. Upgrade to read it.")
        try:
            self.manifest = migrations.read_manifest(raw)
            migrations.upgrade(self)
        except (ValueError, InputError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            if written == RUN_FORMAT:
                raise Damaged(f"{self.path}, manifest.json: {cause}") from None
            raise Unsupported(
                f"{self.path}, manifest.json: it cannot be read as format {written} ({str(cause).rstrip('.')}). "
                "Get the run again from its source, or leave it and use another folder."
            ) from None
        if any(number > NEWEST.get(method, 0) for method, number in self.manifest.methods.items()):
            raise Unsupported(f"{self.path} was made with the methods of a newer framejury. Upgrade to read it.")

    def complete(self) -> "StoredRun":
        """Refuses a run that is unfinished, or that has a changed file, even one that its reader does not need."""
        if self.manifest.status != "complete":
            raise InputError(f"{self.path} holds an unfinished run. Run its command again to finish it.")
        for name in list(self._unchecked):
            self._check(name)
        return self

    def has(self, name: str) -> bool:
        """A file that the run has lost counts too, so that reading it fails and no reader goes on without it."""
        return name in self._unchecked or (self._root / name).is_file()

    def sha256(self, name: str) -> str:
        """As written, even if Git on Windows has since changed the line ends."""
        sha256 = hashlib.sha256()
        with self._open(name, check=False) as file:
            while block := file.read(_BLOCK) + file.readline(MAX_LINE):  # whole lines, so no line end is cut in two
                sha256.update(block.replace(b"\r\n", b"\n") if b"\r" in block else block)
        return sha256.hexdigest()

    def content(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read()

    def text(self, name: str) -> str:
        with self._open(name) as file:
            return file.read(MAX_LINE).decode().replace("\r\n", "\n")

    def document(self, name: str) -> dict[str, Any]:
        return self._object(self.text(name), name)

    def lines(self, name: str) -> Iterator[str]:
        with self._open(name) as opened, io.BufferedReader(opened, _BLOCK) as file:  # type: ignore[type-var]
            while line := file.readline(MAX_LINE):
                yield line.decode().rstrip("\r\n")

    def records(self, name: str) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(self.lines(name), 1):
            yield self._object(line, f"{name}, line {number}")

    def items(self) -> list[Item]:
        return list(self._items)

    def scores(self) -> list[RowScore]:
        return list(self._scores)

    def system_scores(self) -> list[RowScore]:
        """The scores of the systems in `results`: a system's seeds are merged into one row for each id."""
        return merged(self._scores, self.manifest.seeds)

    def questions(self) -> Iterator[Asked]:
        """What the protocol asked, row by row. A run of `score` asked nothing."""
        return iter(self._questions)

    def with_judges(self, names: list[str], scores: list[RowScore], questions: list[Asked]) -> "StoredRun":
        """A copy in memory with only these judges, and with their scores and questions in place of the stored ones."""
        run = copy.copy(self)
        if rules := self.manifest.rules:
            kept = {"judges": tuple(judge for judge in rules.judges if judge.name in names), "by_judge": False}
            run.manifest = self.manifest.model_copy(update={"rules": rules.model_copy(update=kept)})
        run._scores, run._questions = scores, questions
        run.fingerprint = uuid4().hex  # no result that was kept for the files is this copy's
        return run

    @cached_property
    def _items(self) -> list[Item]:
        home = self.path.resolve()  # frames' paths start from the real folder, and not from a link to it
        places = recall(self.manifest)
        return [records.read_item(record, home, places) for record in self.records("items.jsonl")]

    @cached_property
    def _scores(self) -> list[RowScore]:
        return list(map(records.read_score, self.records("scores.jsonl")))

    @cached_property
    def _questions(self) -> list[Asked]:
        try:
            return list(migrations.questions(self)) if self.manifest.rules else []
        except (KeyError, TypeError, ValueError, IndexError) as error:
            cause = f"a record lacks {error}" if isinstance(error, KeyError) else error
            raise Damaged(f"{self.path}: its questions cannot be read ({cause}). Get the run again.") from None

    def prompts(self) -> dict[str, Prompt]:
        """By step."""
        names = {step: f"prompts/{file}" for step, file in self.manifest.steps.items()}
        return {step: Prompt(Path(name).name, self.text(name), name) for step, name in names.items()}

    def _object(self, text: str, place: str) -> dict[str, Any]:
        try:
            record = parsed_json(text)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise Damaged(f"{self.path}, {place}: not a JSON object. Get the run again from its source.")
        return record

    def _check(self, name: str) -> None:
        if name in self._unchecked and self.sha256(name) != self._unchecked[name]:
            raise self._changed(name)
        self._unchecked.pop(name, None)

    def _changed(self, name: str) -> Damaged:
        return Damaged(
            f"{self.path}, {name}: it has changed since the run. Repeat the run's command, or get the run again "
            "from its source. 'framejury replay' shows what differs."
        )

    @contextmanager
    def _open(self, name: str, check: bool = True) -> Iterator[IO[bytes]]:
        if check:
            self._check(name)
        try:
            if not is_inside(name):
                raise ValueError("it lies outside the run")
            with (self._root / name).open("rb") as file:
                yield file
        except (OSError, ValueError, *UNREADABLE) as error:
            cause = "it is missing" if isinstance(error, FileNotFoundError) else error
            raise Damaged(f"{self.path}, {name}: cannot be read ({cause}).") from None


def kept_for(runs: Iterable[StoredRun], name: Any, compute: Callable[[], T], sources: Any = None) -> T:
    """See `kept`. `compute` reads only these runs, as they are stored, and what `name` and `sources` say.

    All the runs in one folder share their names, so a paper that gains a run leaves no old page or archive in the memo.
    """
    runs = [run.complete() for run in runs]
    stored = [[str(run.path), str(run.path.resolve()), run.fingerprint] for run in runs]
    return kept([name, sorted({str(run.path.resolve().parent) for run in runs})], [stored, sources], compute)


def is_inside(name: str) -> bool:
    """Whether a name from a manifest stays within its folder."""
    return not Path(name).anchor and ".." not in Path(name).parts


def checksum(manifest: dict[str, Any]) -> str:
    """Of all the other fields of manifest.json, however it is laid out."""
    return digest(json.dumps(normalise(manifest | {"checksum": ""}), sort_keys=True))


def manifest_text(manifest: Manifest) -> str:
    """manifest.json, with its checksum."""
    fields = json.loads(manifest.model_dump_json())
    return json.dumps(fields | {"checksum": checksum(fields)}, indent=2, ensure_ascii=False) + "\n"
