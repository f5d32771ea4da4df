"""The folder of transcripts. It replaces only files that it wrote itself, and that nobody has changed since."""

import hashlib
import html
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from framejury.files import file_sha256, replacing
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest
from framejury.transcription.recording import Line

ROWS, RECORD = "transcripts.jsonl", "transcribe.json"
_SAFE = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[\w\-][\w\-. ()\[\]+,'&]*", re.IGNORECASE)
_LONGEST_NAME = 200  # bytes


class Entry(NamedTuple):
    result: dict[str, Any]  # id, status, sha256 and more
    lines: list[Line] | None  # None if the video failed


class TranscriptFolder:
    """Videos that were transcribed into it earlier, in the same way, keep their files and their rows."""

    def __init__(self, path: Path, method: Mapping[str, Any], ids: Sequence[str], overwrite: bool) -> None:
        self.path, self._method, self._overwrite = path, dict(method), overwrite
        with self._guarded():
            path.mkdir(parents=True, exist_ok=True)
            record = self._record()
            self._written = set(record["written"])
            self._before: dict[str, dict[str, Any]] = {result["id"]: result for result in record["videos"]}
            if self._before and record["method"] != method:
                self._refuse(f"{path} holds transcripts made in another way ({_described(record['method'])})")
            self.names = _file_names(ids, {key: result["file"] for key, result in self._before.items()})
            self._check_files()
            self._is_same_method = record["method"] == method
            keep = self._is_same_method and self._is_ours(ROWS)
            # Split by hand, since splitlines() also breaks at characters that JSON leaves as they are.
            rows = map(json.loads, (path / ROWS).read_bytes().split(b"\n")[:-1]) if keep else ()
            self._rows = {row["id"]: row for row in rows if row["id"] in self._before}
            self.dropped = [key for key in self._before if key not in self._rows and key not in self.names]

    def check_same_video(self, key: str, sha256: Callable[[], str | None]) -> None:
        """An id that has a transcript here must not pass to another video."""
        before = self._before.get(key)
        if before and before["lines"] and sha256() != before["sha256"]:
            self._refuse(f"{self.path} holds the transcript of another video with the id '{key}', or that one is gone")

    def keeps(self, entry: Entry) -> bool:
        """Whether a video that failed now has a transcript here, which then stays."""
        key = entry.result["id"]
        if entry.lines is not None or self._overwrite or key not in self._rows:
            return False
        return self._before[key]["lines"] is not None and self._before[key]["sha256"] == entry.result["sha256"]

    def write(self, entries: Sequence[Entry]) -> None:
        results = {key: result for key, result in self._before.items() if key in self._rows}
        files = {}
        for result, lines in filterfalse(self.keeps, entries):
            key = result["id"]
            results[key] = result | {"file": self.names[key]}
            self._rows[key] = {"id": key, "transcript": None if lines is None else [one._asdict() for one in lines]}
            if lines is not None:
                files[self.names[key]] = webvtt(lines).encode()
        files[ROWS] = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in self._rows.values()).encode()
        current = {result["file"] for result in results.values() if result["lines"] is not None}
        with self._guarded():
            self._check_files()  # again, as the work may have taken hours
            # If transcripts.jsonl is gone, an earlier video's file may be the only copy of its transcript.
            replaced = [one for key, one in self._before.items() if key in self.names or not self._is_same_method]
            stale = [name for one in replaced if (name := one["file"]) not in current]
            # The record goes first and keeps the old hashes, so that a kill leaves no file that looks like a user's.
            written = self._written | {hashlib.sha256(content).hexdigest() for content in files.values()}
            record = {"method": self._method, "videos": list(results.values()), "written": sorted(written)}
            for name, content in {RECORD: json.dumps(record, indent=2).encode(), **files}.items():
                with replacing(self.path / name) as draft:
                    draft.write_bytes(content)
            for name in filter(self._is_ours, stale):
                (self.path / name).unlink()

    def _record(self) -> dict[str, Any]:
        empty: dict[str, Any] = {"method": None, "videos": [], "written": []}
        if not (self.path / RECORD).exists():
            return empty
        try:
            record: dict[str, Any] = json.loads((self.path / RECORD).read_bytes())
            names = [result["file"] for result in record["videos"]]
            if record.keys() == empty.keys() and all(Path(name).name == name for name in names):
                return record
        except (ValueError, KeyError, TypeError):
            pass
        self._refuse(f"{self.path / RECORD} was not written by framejury transcribe")
        return empty

    def _check_files(self) -> None:
        for name in (ROWS, *self.names.values()):
            if (self.path / name).exists() and not self._is_ours(name):
                self._refuse(f"{self.path / name} was not written by framejury transcribe, or was edited since")

    def _is_ours(self, name: str) -> bool:
        return (self.path / name).is_file() and file_sha256(self.path / name) in self._written

    def _refuse(self, cause: str) -> None:
        if not self._overwrite:
            raise InputError(f"{cause}. Choose another folder with -o, or replace it with --overwrite.")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Cannot write to {self.path} ({error.strerror}). Choose another folder.") from None


def _described(method: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in method.items())


def _file_names(ids: Sequence[str], earlier: Mapping[str, str]) -> dict[str, str]:
    """ID.vtt, unless some system could not keep that name, or could not tell it from another id's."""
    alike = Counter(key.casefold() for key in {*ids, *earlier})

    def name(key: str) -> str:
        if _SAFE.fullmatch(key) and len(key.encode()) <= _LONGEST_NAME and alike[key.casefold()] == 1:
            return f"{key}.vtt"
        return f"{re.sub(r'[^A-Za-z0-9-]+', '_', key)[:60]}-{digest(key)[:8]}.vtt"

    return {key: earlier.get(key) or name(key) for key in ids}


# Subtitle readers take a backslash for a style code, and two times with fractions for the start of a cue.
_MISREAD = re.compile(r"\\|:(?=\d+[.,]\d)")


def webvtt(lines: Iterable[Line]) -> str:
    return "WEBVTT\n" + "".join(
        f"\n{_clock(start)} --> {_clock(end)}\n{_escaped(text)}\n" for start, end, text in lines
    )


def _escaped(text: str) -> str:
    return _MISREAD.sub(lambda found: f"&#{ord(found[0])};", html.escape(text, quote=False))


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
