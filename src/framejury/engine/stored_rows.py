"""The rows that `rejudge` takes: a stored run's, with its media, and those of a reader's own systems."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from framejury.data.items import Loaded, load_items
from framejury.data.markers import Thinking
from framejury.data.readers.delimited import column_key
from framejury.data.truth import KnownIds, Spelling
from framejury.data.whole_set import VIDEO_COLUMNS, empty_rows, groups_by_video, seed_problems
from framejury.engine import file_advice
from framejury.media.sampling import Media, Memo
from framejury.runs.folder import PROBE
from framejury.runs.records import by_content, is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError, counted, listing
from framejury.schemas.item import Item, Needs
from framejury.schemas.manifest import Manifest, system_of
from framejury.schemas.settings import DataSettings
from framejury.schemas.versions import NEWEST

_CLIP = re.compile(r"(?i)([-_#:/.]+(clip|seg|segment|event|shot|scene)?_?\d+)+$")  # the end of an id, as in v1_0
_READING = ("format", "columns", "rows", "media_root", "frames", "fps", "max_side")
_SPELLING = ("strip_from_ids", "ignore_id_case")


def rows_to_judge(
    stored: StoredRun, data: Any, needs: Needs, settings: DataSettings, memo: Memo, by: str | None
) -> Loaded:
    """The run's rows, and those of the reader's systems."""
    loaded = _stored_rows(stored, needs, settings, memo, by)
    rows = list(loaded.items)
    if data is not None:
        added = _with_systems(loaded.items, data, needs, settings, memo)
        names = set(systems_of(replace(added, items=added.items[len(rows) :])))
        further_seeds = loaded.seeds.keys() & {name.rpartition("@")[0] for name in names}  # it would be their rival
        if taken := further_seeds or names.intersection(systems_of(loaded)):
            raise InputError(f"The run already has a system '{min(taken)}'. Give yours another name, as in mine=PATH.")
        loaded = Loaded(added.items, warnings=loaded.warnings + added.warnings, seeds=loaded.seeds | added.seeds)
    doubts = Counter(filter(None, map(needs.warn, loaded.items)))
    loaded.warnings += [counted(count, f"rows {words}.") for words, count in doubts.items()]
    if not is_probe(stored):
        _hold_to_test_set(loaded, rows, stored.manifest, needs, settings.missing)
    return loaded


def _stored_rows(stored: StoredRun, needs: Needs, settings: DataSettings, memo: Memo, by: str | None) -> Loaded:
    """The run's rows, as today's methods take them."""
    items = _with_media(stored.items(), settings.media_root, memo)
    if stored.manifest.methods.get("frames") != NEWEST["frames"]:
        _check_decoders(items, Media(memo, settings.max_side))
    rows, thinking = list(map(dict, items)), Thinking(needs.candidate)
    for row in rows:
        thinking.drop(row, f"id '{row['id']}' of '{row['system']}'")
    warnings = list(thinking.warnings())
    if "verdicts" not in stored.manifest.methods:  # such a release took each id as a group, unless the row named one
        warnings += _group_by_video(rows, by)
    return Loaded(list(map(Item, rows)), warnings=warnings, seeds=stored.manifest.seeds)


def _group_by_video(rows: list[dict[str, Any]], by: str | None) -> list[str]:
    """Give today's default group to the rows that have none, and return the warnings."""
    ungrouped = [row for row in rows if row["group"] == row["id"]]
    videos: dict[str, dict[str, str]] = {name: {} for name in VIDEO_COLUMNS}
    for row in ungrouped:
        frame = next((value[0] for value in row.values() if is_frames(value)), None)
        named = {column_key(name): value for name, value in row.items()}  # a plain function's run keeps all columns
        if frame and (frame.time is not None or frame.native):
            named["video"] = frame.path
        for name in VIDEO_COLUMNS:
            if isinstance(video := named.get(name), str | int | Path) and str(video).strip():
                videos[name].setdefault(row["id"], str(video))
    groups, is_unknown = groups_by_video(videos), len(ungrouped) == len(rows) and not any(videos.values())
    prefixes = {row["id"]: _CLIP.sub("", row["id"]) or row["id"] for row in rows if is_unknown}
    if by == "prefix":
        groups |= prefixes
    elif not by and 1 < len(set(prefixes.values())) <= 0.9 * len(prefixes):
        raise InputError(
            f"The run does not name its videos, and its ids look like clips: {listing(sorted(prefixes), 3)}. If an id "
            "is a video's name and a number, add --group-by prefix. If each id is a video, add --group-by id."
        )
    for row in ungrouped:
        row["group"] = groups.get(row["id"], row["id"])
    doubt = (
        "The run does not say which video a row is from. If rows share one, the intervals are too narrow: use 'run'."
    )
    return [doubt] if is_unknown and not by else []


def systems_of(loaded: Loaded) -> list[str]:
    systems = system_of(loaded.seeds)
    return list(dict.fromkeys(systems.get(item.system, item.system) for item in loaded.items))


def is_probe(stored: StoredRun) -> bool:
    return stored.manifest.kind == "probe" or stored.has(PROBE)


# A reader's own systems, joined by id to the run's ground truth and frames.


def _with_systems(stored: list[Item], data: Any, needs: Needs, settings: DataSettings, memo: Memo) -> Loaded:
    """The stored rows, then those of `data`. Only what a system wrote is read from it."""
    rows: defaultdict[str, list[Item]] = defaultdict(list)
    for item in stored:
        rows[item.id].append(item)
    reading = DataSettings(**{name: getattr(settings, name) for name in _READING})
    loaded = load_items(data, _written(needs), reading, memo)
    for table in loaded.tables:
        if table.format == "lines" and len(table.rows) != len(rows):  # one line more or less would shift every pair
            raise InputError(
                f"{table.name} has {len(table.rows):,} lines, and the run has {len(rows):,} ids. "
                "Give one line for each row, blank where there is no text."
            )
    own = loaded.checked().items
    if taken := {item.system for item in own} & {item.system for item in stored}:
        raise InputError(f"The run already has a system '{min(taken)}'. Give yours another name, as in mine=PATH.")
    ids = KnownIds(rows, Spelling(tuple(settings.strip_from_ids), settings.ignore_id_case))
    unknown = [item for item in own if ids.find(item.id) is None]
    sizes, own = Counter(item.system for item in own), [item for item in own if ids.find(item.id) is not None]
    found = Counter(item.system for item in own)
    # With no more rows than the run has ids, another id is more likely misspelt than from a larger test set.
    fits = all(found[one.system] and (sizes[one.system] > len(rows) or settings.missing) for one in unknown)
    lacking = any(found[item.system] < len(rows) for item in unknown)
    spelt = reading.model_copy(update={name: getattr(settings, name) for name in _SPELLING})
    advice = file_advice.for_stored(data, _written(needs), spelt, stored, memo) if lacking else ""
    if unknown and fits:
        loaded.warnings.append(
            f"Rows with other ids are left out: {len(unknown):,}, such as '{unknown[0].id}'.{advice}"
        )
    elif unknown:
        more = f", nor those of {len(unknown) - 1:,} more rows" if unknown[1:] else ""
        raise InputError(
            f"System '{unknown[0].system}': the run has no id '{unknown[0].id}'{more}. Its ids are like "
            f"'{stored[0].id}'. Remove these rows; or, if only the spelling differs, see --strip-from-ids.{advice}"
        )
    added = [_joined(item, rows[ids.find(item.id) or item.id], needs) for item in own]
    for (one, system), count in Counter((item.id, item.system) for item in added).items():
        if count > 1:
            raise InputError(f"System '{system}' has {count} rows for the run's id '{one}'. Keep one of them.")
    return Loaded([*stored, *added], warnings=loaded.warnings, seeds=loaded.seeds)


def _written(needs: Needs) -> Needs:
    """The needs of a file that holds no ground truth."""
    fields = {name: kind for name, kind in needs.fields.items() if name in needs.candidate}
    if not fields:
        raise InputError(
            f"'{needs.name}' does not say which fields a system wrote, so no system can be added to its run. "
            "Declare them with 'candidate', and make a new run."
        )
    one_of = needs.one_of if fields.keys() >= set(needs.one_of) else ()
    return replace(
        needs, fields=fields, optional=(*needs.optional, *(() if one_of else needs.one_of)), one_of=one_of,
        frame_for_each=None, check=lambda item: None, warn=lambda item: None, levels=False,
    )  # fmt: skip


def _joined(item: Item, theirs: list[Item], needs: Needs) -> Item:
    first, *others = theirs
    shared = [name for name in dict.fromkeys(name for one in theirs for name in one) if name not in needs.candidate]
    for name in shared:
        differing = (one for one in others if by_content(one.get(name)) != by_content(first.get(name)))
        if name != "system" and (other := next(differing, None)):
            raise InputError(
                f"id '{first.id}': the run's systems '{first.system}' and '{other.system}' differ in '{name}', so it "
                f"is not clear which holds for '{item.system}'. Remove that row, or judge your system with 'run'."
            )
    written = {name: value for name, value in item.items() if name in needs.candidate}
    joined = Item({name: first.get(name) for name in shared} | {"system": item.system} | written)
    if problem := needs.check(joined):
        raise InputError(f"System '{item.system}', id '{item.id}': {problem}")
    return joined


def _hold_to_test_set(
    loaded: Loaded, stored: list[Item], manifest: Manifest, needs: Needs, missing: str | None
) -> None:
    """The run's ids are the test set. Its own systems are already held to that, unless the run records none."""
    loaded.problems += seed_problems(loaded.items, loaded.seeds, missing)
    loaded.checked()
    ids = dict.fromkeys(item.id for item in stored)
    is_for_them = missing == "empty" and len(loaded.items) == len(stored)  # else it is about the added systems
    settled = {item.system for item in stored} if manifest.test_set and not is_for_them else set()
    systems = dict.fromkeys(item.system for item in loaded.items if item.system not in settled)
    added, warnings = empty_rows(loaded.items, ids, needs, missing, systems)
    loaded.items += added
    loaded.warnings += warnings
    loaded.test_set = manifest.test_set or len(ids)


# Finding the run's media again. A file counts only if its hash is the run's.


def _with_media(items: list[Item], root: Path | None, memo: Memo) -> list[Item]:
    """The rows, with each frame's path leading to its file: under `root` if it is given, or else where the run says."""
    search = _Search(root, memo)
    found = {key: search.find(*key) for key in dict.fromkeys((frame.path, frame.sha256) for frame in _frames(items))}
    if lost := [path for (path, _), now in found.items() if now is None]:
        others = f" ({len(lost):,} of the run's {len(found):,} media files are missing or differ.)" if lost[1:] else ""
        raise InputError(f"{search.explain(lost[0])} Give --media-root the folder that holds the run's media.{others}")

    def moved(frames: list[Frame]) -> list[Frame]:
        return [replace(frame, path=found[frame.path, frame.sha256] or frame.path) for frame in frames]

    return [Item({name: moved(one) if is_frames(one) else one for name, one in item.items()}) for item in items]


class _Search:
    def __init__(self, root: Path | None, memo: Memo) -> None:
        self._root, self._sha256 = root, Media(memo, max_side=0).sha256
        self._by_hash = cache(self._hash_namesakes)  # many folders of frames share their file names

    def find(self, path: Path, sha256: str) -> Path | None:
        likely = (one for one in self._likely(path) if self._sha256(one) == sha256)
        return next(likely, None) or self._by_hash(path.name).get(sha256)

    def explain(self, path: Path) -> str:
        if other := next(self._likely(path), None) or next(iter(self._by_hash(path.name).values()), None):
            return f"{other} is not the {path.name} that the run judged: its content differs."
        return (
            f"The run judged {path.name}, which is not {'under' if self._root else 'at'} {self._root or _plain(path)}."
        )

    def _likely(self, path: Path) -> Iterator[Path]:
        parts = _plain(path).parts
        tails = [self._root.joinpath(*parts[n:]) for n in range(1, len(parts))] if self._root else []
        return filter(os.path.isfile, [*tails, _plain(path)])

    def _hash_namesakes(self, name: str) -> dict[str, Path]:
        return {self._sha256(path): path for path in self._by_name.get(name, ()) if path.is_file()}

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in sorted(self._root.rglob("*")) if self._root else ():
            by_name[path.name].append(path)
        return by_name


def _plain(path: Path) -> Path:
    """A stored path starts at the run, and `..` cannot be followed out of a zip."""
    return Path(os.path.realpath(path))


def _check_decoders(items: list[Item], media: Media) -> None:
    """The first frame sampler misread some files. Their frames cannot be corrected without the author's rows."""
    for frame in {frame.path: frame for frame in _frames(items) if not frame.native}.values():
        [now] = media.images([frame.path], 1, "") if frame.time is None else media.video(frame.path, {}, 1, "")
        if now.decoder != frame.decoder:
            raise InputError(
                f"The release that made the run took wrong frames from {frame.path}. Make a new run with 'run'."
            )


def _frames(items: list[Item]) -> Iterator[Frame]:
    return (frame for item in items for value in item.values() if is_frames(value) for frame in value)
