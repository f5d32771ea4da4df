"""The paths that a run folder leaves out. They stay in the user's cache, so the author need not give them again."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from framejury.cache.store import default_folder
from framejury.schemas.files import replacing
from framejury.schemas.hashing import digest
from framejury.schemas.manifest import Manifest


def remember(manifest: Manifest, places: Mapping[str, str]) -> None:
    """`places` has media files by their hashes, and models' full names by those that the run has."""
    if places:
        with suppress(OSError):  # --media-root and -m can say the same
            _file(manifest).parent.mkdir(parents=True, exist_ok=True)
            with replacing(_file(manifest)) as draft:
                draft.write_text(json.dumps({**recall(manifest), **places}), "utf-8")


def recall(manifest: Manifest) -> dict[str, str]:
    try:
        return dict(json.loads(_file(manifest).read_bytes()))
    except (OSError, ValueError):
        return {}


def remember_servers(manifest: Manifest, folder: Path, servers: Mapping[str, str | None]) -> None:
    """By judge. A new cache must not give the folder's replies to another server."""
    remember(manifest, {_servers_entry(manifest, folder) + judge: tag for judge, tag in servers.items() if tag})


def servers_of(manifest: Manifest, folder: Path) -> dict[str, str]:
    start = _servers_entry(manifest, folder)
    return {name.removeprefix(start): tag for name, tag in recall(manifest).items() if name.startswith(start)}


def _servers_entry(manifest: Manifest, folder: Path) -> str:
    """Runs on two servers have one identity, and so one file."""
    return f"server in {folder.resolve()} at {manifest.started} of "


def _file(manifest: Manifest) -> Path:
    """Not under --cache, which commands that only read a run are not given."""
    return default_folder().expanduser() / "places" / f"{digest(manifest.identity)[:32]}.json"
