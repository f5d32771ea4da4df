"""A run's files where they lie: in a zip, or in a folder in which they are replaced all at once."""

import lzma
import os
import posixpath
import shutil
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Literal

from framejury.schemas.errors import InputError, suggest

UNREADABLE = (EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED, _UTF8 = 0x1, 0x800  # flags of a member


@dataclass(frozen=True)
class Zipped:
    """A path within an archive. `zipfile.Path` cannot find members whose names have backslashes."""

    archive: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]  # the files, by their names within the run
    name: str = ""

    def __truediv__(self, name: str) -> "Zipped":
        return replace(self, name=posixpath.join(self.name, _composed(name)))

    def is_file(self) -> bool:
        return self.name in self.members

    exists = is_file

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        if not self.is_file():
            raise FileNotFoundError(self.name)
        return self.archive.open(self.members[self.name])


def archive_of(path: Path) -> Path | None:
    """The zip that `path` is, or that it leads into, as runs.zip/NAME does."""
    file = next((one for one in (path, *path.parents) if one.is_file()), None)
    return file if file and (file.suffix.lower() == ".zip" or zipfile.is_zipfile(file)) else None


def runs_in(path: Path) -> list[Path]:
    """The path of each run, if `path` is a zip of several. Anything else stands for itself."""
    if archive_of(path) != path:
        return [path]
    with _opened(path) as archive:
        names = _run_names(map(_name, archive.infolist()))
    return [path / name for name in names] if len(names) > 1 else [path]


def open_run(path: Path, name: str = ".") -> Zipped:
    """The folder `name` within an archive. A lone run needs no name, however deep it lies."""
    archive = _opened(path)
    members = {_name(member): member for member in archive.infolist() if not member.is_dir()}
    found, name = _run_names(members), _composed(name)
    if name == "." and len(found) > 1:
        raise InputError(f"{path} holds {len(found)} runs: {', '.join(found)}. Give one, as in {path / found[-1]}")
    if name != "." and name not in found:
        raise InputError(f"{path} holds no run '{name}'. {suggest(name, found) if found else 'It holds none.'}")
    name = found[0] if len(found) == 1 else name
    root = "" if name == "." else f"{name}/"
    members = {file.removeprefix(root): member for file, member in members.items() if file.startswith(root)}
    for member in members.values():
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{path} is encrypted. Unpack it with its password, and give the folder.")
        if member.compress_type not in _METHODS:
            raise InputError(
                f"{path} uses a compression that cannot be read (method {member.compress_type}). "
                "Unpack it, and give the folder."
            )
    return Zipped(archive, members)


def _opened(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is a damaged zip ({error}). Download it again.") from None
    except NotImplementedError as error:
        raise InputError(f"{path} cannot be read ({error}). Unpack it, and give the folder.") from None


def _run_names(files: Iterable[str]) -> list[str]:
    manifests = {name for name in files if posixpath.basename(name) == "manifest.json" and "__MACOSX/" not in name}
    return sorted(posixpath.dirname(name) or "." for name in manifests)


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    return _composed(posixpath.normpath(name.replace("\\", "/")))


def _composed(name: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


# Replacing a run's files all at once, in a folder that also holds the user's own.
# One rename commits a finished draft, as `.incoming`. Its files then move to their places, one by one. If the process
# dies among those moves, readers find the new run through `Committed`, and the next writer finishes them.

INCOMING = ".incoming"
FILES = "files"  # in a draft: the new run's
_GONE = "gone"  # an empty file for each that only the old run has
_MANIFEST = "manifest"  # under another name, or a zip of the folder would seem to hold two runs


@dataclass(frozen=True)
class Committed:
    """`Committed(folder) / name` is where the latest committed run has that file. It writes nothing."""

    folder: Path | Zipped

    def __truediv__(self, name: str) -> Path | Zipped:
        incoming = self.folder / INCOMING
        waiting = incoming / _MANIFEST if name == "manifest.json" else incoming / FILES / name
        return waiting if waiting.exists() or (incoming / _GONE / name).exists() else self.folder / name


def commit(draft: Path, folder: Path, manifest: str, gone: Iterable[str]) -> None:
    """Make the files under `draft / FILES` the run of `folder`. If this fails, the old run is untouched."""
    for name in gone:
        if (folder / name).is_file():
            (draft / _GONE / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / _GONE / name).touch()
    (draft / _MANIFEST).write_text(manifest, "utf-8")
    for path in _names(draft):
        with (draft / path).open("rb+") as file:
            os.fsync(file.fileno())  # some file systems report a full disk only here
    for path in _names(draft / FILES):  # what would stop a move must stop it now
        (folder / path).parent.mkdir(exist_ok=True)
        if (folder / path).is_dir():
            raise IsADirectoryError(0, f"{path} is a folder")
    draft.replace(folder / INCOMING)


def finish(folder: Path) -> None:
    """Move a committed run's files to their places, if any are waiting. It is safe to stop anywhere, and repeat."""
    if not (incoming := folder / INCOMING).exists():
        return
    for name in _names(incoming / _GONE):
        (folder / name).unlink(missing_ok=True)
        (incoming / _GONE / name).unlink()
    for name in _names(incoming / FILES):
        (folder / name).parent.mkdir(exist_ok=True)
        (incoming / FILES / name).replace(folder / name)
    if (incoming / _MANIFEST).exists():
        (incoming / _MANIFEST).replace(folder / "manifest.json")
    shutil.rmtree(incoming)


def _names(folder: Path) -> list[Path]:
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
