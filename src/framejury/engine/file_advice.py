"""Which options would read the user's files. Each reading is tried on the real reader before it is suggested."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice, permutations, product
from pathlib import Path
from typing import Any, NamedTuple

from framejury.data import fields
from framejury.data.columns import Columns, value_at
from framejury.data.items import Loaded, load_items
from framejury.data.readers import documents
from framejury.data.readers.delimited import column_key
from framejury.data.readers.paths import under
from framejury.data.tables import read_table, sources, uncollected
from framejury.data.truth import KnownIds, Spelling
from framejury.data.whole_set import VIDEO_COLUMNS
from framejury.media.sampling import Memo
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item, Needs, texts_in
from framejury.schemas.settings import DataSettings

_PATHS, _DEPTH, _SAMPLE, _TRIALS, _SHOWN = 200, 6, 200, 6, 12
# Names only put readings in order. Nothing is ever read by them unasked.
_ID = re.compile(r"(^|[^a-z])(v?id|idx|video|clip|name|key|file|filename|image|path)([^a-z]|$)|[a-z]I[dD]$", re.I)
_PART = re.compile(r"id$|idx|index|event|seg|clip|shot|scene|part|step|start|num|turn", re.I)
_SYSTEM = re.compile(r"sys|model|method|checkpoint|ckpt|variant|baseline", re.I)
_WRITTEN = re.compile(r"pred|generat|output|hyp|response|candidate|completion", re.I)
_TRUE = re.compile(r"ref|gold|truth|target|label|human|(^|[^a-z])gt", re.I)
_TEXT = re.compile(r"cap|summ|desc|sent|answer|text|abstract", re.I)
_PROMPT = re.compile(r"prompt|question|instruct|query|input|error|reasoning|(^|[^a-z])q$", re.I)
_ASKERS = ("human", "user", "system", "developer")


class Reading(NamedTuple):
    settings: DataSettings
    rows: str  # how many it reads
    example: Item


class _Choice(NamedTuple):
    """One way to read part of the files."""

    rank: tuple[float, ...]  # the highest is the likeliest
    ours: Mapping[str, str] = {}  # columns, by field
    theirs: Mapping[str, str] = {}
    spelling: Spelling = Spelling()


@contextmanager
def added(data: Any, needs: Needs, settings: DataSettings, memo: Memo) -> Iterator[None]:
    """Add advice to an InputError."""
    try:
        yield
    except InputError as error:
        if words := in_words(advise(data, needs, settings, memo)[0], settings):
            raise InputError(f"{error}{words}") from None
        raise


def for_skipped(loaded: Loaded, data: Any, needs: Needs, settings: DataSettings, memo: Memo) -> Loaded:
    """Add advice to the warning about rows that --missing skip left out: their ids may only be spelt otherwise."""
    if loaded.about_skipped:
        loaded.warnings[loaded.about_skipped[0]] += in_words(advise(data, needs, settings, memo)[0], settings)
    return loaded


def for_stored(data: Any, needs: Needs, given: DataSettings, stored: Sequence[Item], memo: Memo) -> str:
    """Advice on ids that a stored run does not have. Its rows stand in for a references file."""
    truth = {item.id: {"id": item.id, "true": " ".join(texts_in(item.get("references")))} for item in stored}
    readings, _ = advise(data, needs, given.model_copy(update={"references": list(truth.values())}), memo)
    return in_words(
        [one._replace(settings=one.settings.model_copy(update={"references_columns": {}})) for one in readings], given
    )


def in_words(readings: Sequence[Reading], given: DataSettings) -> str:
    lines = ["", "Two readings are as likely. Choose by their examples."] if readings[1:] else [""]
    for settings, rows, example in readings:
        texts = [f"{name} {value!r:.70}" for name, value in example.items()]
        lines += [f"To read {rows}, add: {options(settings, given)}", f"  That gives {', '.join(texts)}"]
    return "\n".join(lines)


def options(settings: DataSettings, given: DataSettings | None = None) -> str:
    """The options that turn `given` into `settings`. Of two for one field, the later holds."""
    given, words = given or DataSettings(), []
    for side in ("", "references_"):
        for name in (f"{side}format", f"{side}rows"):
            if (value := getattr(settings, name)) != getattr(given, name):
                words.append(f"--{name.replace('_', '-')} {shlex.quote(value)}")
        for name, path in getattr(settings, f"{side}columns").items():
            if path != getattr(given, f"{side}columns").get(name):
                words.append(f"--{side.replace('_', '-')}column {shlex.quote(f'{name}={path}')}")
    strip = [text for text in settings.strip_from_ids if text not in given.strip_from_ids]
    words += [f"--strip-from-ids={shlex.quote(text)}" for text in strip]
    return " ".join(words + ["--ignore-id-case"] * (settings.ignore_id_case > given.ignore_id_case))


@uncollected()
def advise(data: Any, needs: Needs, settings: DataSettings, memo: Memo) -> tuple[list[Reading], list[dict[str, Any]]]:
    """The likeliest reading, or two that are as likely; and the structure of each JSON file of an unknown shape.

    There is no reading if the user's own is as likely as any. The first file on each side stands for the others.
    """
    try:
        ours = _File(data, needs, settings, truth=False)
        theirs = None if settings.references is None else _File(settings.references, needs, settings, truth=True)
        ranked = _ranked(ours, theirs, needs, settings)
    except InputError:
        return [], []
    # Media are slow to open, and settle nothing here.
    texts = {name: kind for name, kind in needs.fields.items() if kind != "images"}
    optional = (*needs.optional, *needs.one_of)
    plain = replace(needs, fields=texts, optional=optional, one_of=(), open=False, check=lambda item: None)
    plain = replace(plain, frame_for_each=None, warn=lambda item: None)
    found: list[tuple[tuple[float, ...], Reading]] = []
    for rank, tried in ranked[:_TRIALS]:
        if found and rank < found[0][0]:
            break
        if not options(tried, settings):
            found = []
            break
        if reading := _try(data, plain, tried, memo):
            found.append((rank, reading))
    structure = [file.structure() for file in (ours, theirs) if file and file.is_unknown]
    return [reading for _, reading in found[:2]], structure


def _try(data: Any, needs: Needs, settings: DataSettings, memo: Memo) -> Reading | None:
    """The reading, if it gives most rows. A few may have faults of their own."""
    update: dict[str, Any] = {"native": None, "breakdown": None, "limit": None}
    for side in ("columns", "references_columns"):
        known = {"id", "system", "group", "reference", *needs.fields}
        update[side] = {name: path for name, path in getattr(settings, side).items() if name in known}
    try:
        loaded = load_items(data, needs, settings.model_copy(update=update), memo)
    except InputError:
        return None
    rows = sum(len(table.rows) for table in loaded.tables[: len(sources(data))])
    if 2 * len(loaded.items) <= rows:
        return None
    shown = ["id", *(["system"] if "system" in settings.columns else ()), *needs.fields]
    fullest = max(loaded.items[:_SAMPLE], key=lambda item: sum(bool(item.get(name)) for name in shown))
    example = Item({name: fullest[name] for name in shown if name in fullest})
    return Reading(settings, f"{len(loaded.items):,} of {rows:,} rows", example)


class _File:
    """What a file's columns and paths hold."""

    def __init__(self, given: Any, needs: Needs, settings: DataSettings, truth: bool) -> None:
        self.system, self.source = sources(given)[0]
        self.truth, side = truth, "references_" if truth else ""
        self.mapping = settings.columns | (settings.references_columns if truth else {})
        self.rows_at: str | None = getattr(settings, f"{side}rows")
        self.is_unknown = False
        self.names = [name for name, kind in needs.fields.items() if kind != "images"]
        lists = [name for name in self.names if needs.fields[name] != "text"]
        columns = Columns(["id", "system", *self.names], lists, self.mapping, needs.candidate)
        form = getattr(settings, f"{side}format")
        for rows_at in self._places_of_rows():
            with suppress(InputError):
                self.table = read_table(self.source, columns.id_names, form, truth, rows_at, columns.mapped(truth))
                self.rows, self.rows_at = self.table.rows, rows_at
                break
        else:
            raise InputError("no rows")
        self.named = list(columns.named(self.rows))  # as the user's options read them
        found = (path for row in self.rows[:5] for path in _paths(row.values, "", _DEPTH))
        self.samples = {
            path: [value_at(path, row) for row in self.rows[:_SAMPLE]] for path in islice(dict.fromkeys(found), _PATHS)
        }

    def _places_of_rows(self) -> Iterator[str | None]:
        """The longest list of objects in a JSON document, unless the reader finds rows with ids by itself."""
        if not self.rows_at and isinstance(self.source, str | Path) and Path(self.source).suffix.lower() == ".json":
            with suppress(InputError):
                if not self._gives_rows():
                    tables = dict(_tables(documents.json_document(Path(self.source).expanduser()), "", _DEPTH))
                    yield max(tables, key=tables.__getitem__, default="") or None
        yield self.rows_at

    def _gives_rows(self) -> bool:
        """A wrapper's keys are read as ids too, but its values are not alike."""
        try:
            table = read_table(self.source, truth=self.truth)
        except InputError:
            return False
        [(_, alike)] = Counter(tuple(row.values) for row in table.rows).most_common(1)
        return table.format != "json" or 3 * alike > 2 * len(table.rows) > 2

    def has(self, name: str) -> bool:
        """Whether the user's options read texts as this field."""
        values = (row.values.get(name) for row in self.named[:_SAMPLE])
        return any(isinstance(_first(value), str | int | float) for value in values)

    def own(self, name: str) -> str:
        """Where the user's options look for a field."""
        path = self.mapping.get(name, name)
        return path if any(value_at(path, row) is not None for row in self.rows[:_SAMPLE]) else name

    def labels(self) -> dict[str, list[str]]:
        """Each row's value, for every column that could name a video or a system."""
        found = {self.own("id"): _labels([row.values.get("id") for row in self.named])}
        for path, sample in self.samples.items():
            is_name = _labels(sample) and (_SYSTEM.search(path) or not _is_prose(sample))
            if is_name and column_key(path) != column_key(self.own("id")):
                found[path] = _labels([value_at(path, row) for row in self.rows])
        return {path: values for path, values in found.items() if values}

    def texts(self, field: str, truth: bool) -> dict[str, tuple[float, ...]]:
        """The rank of each path that could be `field`. A text that never varies is a prompt."""
        self.is_unknown |= self.table.format in ("json", "jsonl")
        wanted, unwanted = (_TRUE, _WRITTEN) if truth else (_WRITTEN, _TRUE)
        stems = Counter(re.sub(r"[_ .-]?\d+$", "", path) for path in self.samples)
        several = fields.KNOWN.get(field, "text") != "text"
        ranks: dict[str, tuple[float, ...]] = {}
        for path, sample in sorted(self.samples.items(), key=lambda pair: not _TEXT.search(pair[0])):
            varies = len({str(_first(value)) for value in sample}) > 1 or len(sample) == 1
            listed = isinstance(sample[0], list)
            if "[]" in path and not several:  # its last entry has a path of its own
                continue
            if _is_prose(sample, words=2) and varies and not _PROMPT.search(path):
                stem = re.sub(r"[_ .-]?\d+$", "", path)
                if field == "references":
                    path = stem if stems[stem] > 1 else path
                elif listed and not several:
                    path = f"only({path})"
                named = bool(wanted.search(path)) - bool(unwanted.search(path))
                # Beside a column named after a model, a plain "caption" is often the ground truth.
                ranks[path] = (float(named), truth and bool(_TEXT.search(path)), _is_prose(sample), several and listed)
        return ranks

    def words(self, paths: Collection[str]) -> list[set[str]]:
        return [set(re.findall(r"\w+", str([value_at(path, row) for path in paths]))) for row in self.rows]

    def structure(self) -> dict[str, Any]:
        samples = {path: _first(sample[0]) for path, sample in islice(self.samples.items(), _SHOWN)}
        short = {path: value if isinstance(value, int) else f"{value!s:.200}" for path, value in samples.items()}
        return {"file": self.table.name, "rows": self.rows_at or "", "paths": short}


def _ranked(
    ours: _File, theirs: _File | None, needs: Needs, settings: DataSettings
) -> list[tuple[tuple[float, ...], DataSettings]]:
    """Every reading with its rank, the likeliest first."""
    written, true = _text_choices(ours, theirs, needs)
    ids = list(_joins(ours, theirs, settings) if theirs else _alone(ours))
    found = []
    for parts in product(sorted(ids, key=lambda one: one.rank, reverse=True)[:_TRIALS], written, true):
        columns = settings.columns | {name: path for part in parts for name, path in part.ours.items()}
        paths = [path for part in parts[1:] for path in part.ours.values()]
        if len(set(paths)) < len(paths):  # a text is not its own reference
            continue
        of_truth = settings.references_columns | {name: path for part in parts for name, path in part.theirs.items()}
        if theirs and of_truth.get("id") == columns.get("id", "id") and "id" not in settings.references_columns:
            del of_truth["id"]
        spelling = parts[0].spelling
        update: dict[str, Any] = {"columns": columns, "references_columns": of_truth, "rows": ours.rows_at}
        update |= {"references_rows": theirs.rows_at if theirs else None}
        update |= {"strip_from_ids": list(spelling.strip), "ignore_id_case": spelling.ignore_case}
        found.append((tuple(value for part in parts for value in part.rank), settings.model_copy(update=update)))
    return sorted(found, key=lambda pair: pair[0], reverse=True)


def _text_choices(ours: _File, theirs: _File | None, needs: Needs) -> Iterator[list[_Choice]]:
    """The choices for what a system wrote, and then for the ground truth."""
    for truth in (False, True):
        file = theirs if truth and theirs else ours
        names = [name for name in ours.names if (name in needs.candidate) != truth]
        field = next((name for name in names if needs.fields[name] in ("text", "texts")), None)
        required = field not in (*needs.optional, *needs.one_of)
        if not field or any(one.has(name) for one in (ours, file) for name in ([field] if required else names)):
            yield [_Choice(())]
            continue
        ranks = file.texts(field, truth)
        if truth and not theirs:  # the references file may just have been forgotten
            ranks = {path: rank for path, rank in ranks.items() if rank[:2] > (0, 0)}
        choices = [
            _Choice(ranks[path], {}, {field: path}) if file is theirs else _Choice(ranks[path], {field: path})
            for path in sorted(ranks, key=ranks.__getitem__, reverse=True)[:_TRIALS]
        ]
        yield choices or ([_Choice(())] if truth and not (required and theirs) else [])


def _alone(ours: _File) -> Iterator[_Choice]:
    """With nothing to join to, an id must at least be named like one. The user's own comes first."""
    labels = ours.labels()
    for path in labels:
        if (own := path == ours.own("id")) or _ID.search(path):
            for rank, columns, _ in _distinct(ours, path, labels):
                yield _Choice((own, not _counts_rows(labels[path]), rank), columns)
    yield _Choice((False, False, -1))  # rows that carry their own reference need no id


def _distinct(ours: _File, path: str, labels: dict[str, list[str]]) -> Iterator[tuple[int, dict[str, str], list[str]]]:
    """The ways to tell rows apart by `path`: alone, with a system, or with a second column. Each has its ids."""
    ids, order = labels[path], list(labels)
    columns = {} if path == ours.own("id") else {"id": path}
    systems = [None if ours.system else str(row.values.get("system")) for row in ours.named]

    def is_unique(*more: list[str]) -> bool:
        return len(set(zip(ids, systems, *more, strict=True))) >= 0.9 * len(ids)  # a stray repeat is no layout

    if is_unique():
        yield 3, columns, ids
        return
    for other, values in labels.items():
        if other == path or not is_unique(values):
            continue
        # Systems write about the same videos, while videos have different numbers of parts.
        same_videos = len(set(values)) * len(set(ids)) <= 1.25 * len(ids)
        system, part = bool(_SYSTEM.search(other)), bool(_PART.search(other))
        if not ours.system and (system or (same_videos and not part)):
            yield 1 + system, columns | {"system": other}, ids
        first = (_counts_rows(ids), order.index(path)) < (_counts_rows(values), order.index(other))  # the video
        if first and not system and (part or same_videos):
            group = {} if column_key(path) in VIDEO_COLUMNS else {"group": path}
            both = [f"{one}_{two}" for one, two in zip(ids, values, strict=True)]
            yield part + (part and len(set(values)) < len(values)), {"id": f"{path}+{other}", **group}, both


def _joins(ours: _File, theirs: _File, settings: DataSettings) -> Iterator[_Choice]:
    """Each pair of id columns that joins. Names beat row numbers, more ids beat fewer, and exact beats respelled."""
    labels, known = ours.labels(), theirs.labels()
    given = Spelling(tuple(settings.strip_from_ids), settings.ignore_id_case)
    named = [path for path in known if _ID.search(path) or _PART.search(path)][:5]
    for one, two in permutations(named, 2):
        if len(set(known[one])) < len(known[one]):
            known.setdefault(f"{one}+{two}", [f"{a}_{b}" for a, b in zip(known[one], known[two], strict=True)])
    ways = [way for path in labels for way in _distinct(ours, path, labels)]
    for (rank, columns, ids), (path, values) in product(ways, known.items()):
        distinct, there = dict.fromkeys(ids), dict.fromkeys(values)
        spelling, joined = given, _joined(distinct, there, given)
        if stray := next((name for name in distinct if name not in joined), None):
            for more in islice(KnownIds(there, given).spellings(stray), 3):
                wider = Spelling(given.strip + more.strip, given.ignore_case or more.ignore_case)
                if len(now := _joined(distinct, there, wider)) > len(joined) and len(set(now.values())) == len(now):
                    spelling, joined = wider, now
        if 2 * len(joined) <= len(distinct):
            continue
        own = ("id" not in columns) + (path == theirs.own("id"))
        numbers = any(_counts_rows(side) for side in (ids, values))
        if numbers and (own < 2 or spelling != given) and not _texts_agree(ours, ids, theirs, values, joined):
            continue
        # --column applies to the references too.
        moved = "id" in columns and (path != "id" or value_at(columns["id"], theirs.rows[0]) is not None)
        of_truth = {"id": path} if moved or path != theirs.own("id") else {}
        yield _Choice((len(joined), spelling == given, not numbers, rank, own), columns, of_truth, spelling)


def _joined(ids: Collection[str], known: Collection[str], spelling: Spelling) -> dict[str, str]:
    find = KnownIds(known, spelling).find
    try:
        return {name: found for name in ids if (found := find(name))}
    except InputError:
        return {}


def _counts_rows(values: Collection[str]) -> bool:
    """Small whole numbers join any other such column, whatever they count."""
    return all(value.isdecimal() and len(value) <= len(str(len(values))) + 1 for value in values)


def _texts_agree(ours: _File, ids: list[str], theirs: _File, known: list[str], joined: dict[str, str]) -> bool:
    """Whether texts share more words with their own references than with the next row's."""
    prose = [[path for path, sample in file.samples.items() if _is_prose(sample)] for file in (ours, theirs)]
    true: defaultdict[str, set[str]] = defaultdict(set)
    for name, words in zip(known, theirs.words(prose[1]), strict=True):
        true[name] |= words
    written = {joined[name]: words for name, words in zip(ids, ours.words(prose[0]), strict=True) if name in joined}
    names = list(written)
    gains = [
        len(written[name] & true[name]) - len(written[name] & true[other])
        for name, other in zip(names, [*names[1:], names[0]], strict=True)
    ]
    wins, losses = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    return wins > 3 * losses and 2 * wins > len(gains)


def _labels(values: list[Any]) -> list[str]:
    """The values as ids, or none if over a tenth cannot be."""
    found = []
    for value in values:
        try:
            found.append(fields.label("id", value))
        except InputError:
            found.append("")
    return found if 10 * found.count("") <= len(found) else []


def _first(value: Any) -> Any:
    return next(iter(value), None) if isinstance(value, list) else value


def _is_prose(sample: list[Any], words: int = 3) -> bool:
    """Several words, or a script with no spaces. A file's name may have spaces too."""
    texts = [text for value in sample if isinstance(text := _first(value), str) and not re.search(r"\.\w{3,4}$", text)]
    long = [text for text in texts if len(text.split()) >= words or (len(text) > 5 and not text[0].isascii())]
    return 2 * len(long) > len(sample)


def _paths(value: Any, path: str, depth: int) -> Iterator[str]:
    """The path to each plain value. Of a conversation, only the last answer: a prompt is never a text to score."""
    if isinstance(value, dict):
        for key in islice(value, _PATHS if depth else 0):
            plain = not path and not isinstance(value[key], dict) and not isinstance(_first(value[key]), dict)
            yield from _paths(value[key], key if plain else under(path, key), depth - 1)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        asks = [isinstance(turn, dict) and any(str(one).lower() in _ASKERS for one in turn.values()) for turn in value]
        if any(asks):
            for back in islice((n for n in range(-1, -len(value) - 1, -1) if not asks[n]), 1):
                yield from _paths(value[back], f"{path}[{back}]", depth)
        else:
            yield from _paths(value[0], f"{path}[]", depth)
            yield from _paths(value[-1], f"{path}[-1]", depth)
    elif value is not None:
        yield path


def _tables(value: Any, path: str, depth: int) -> Iterator[tuple[str, int]]:
    """The lists of objects, and the objects of like objects, with their lengths."""
    if not isinstance(value, dict | list):
        return
    inner = list(islice(value.values() if isinstance(value, dict) else value, 2))
    objects = bool(inner) and all(isinstance(one, dict) for one in inner)
    if objects and (isinstance(value, list) or (len(inner) == 2 and inner[0].keys() == inner[1].keys())):
        yield path, len(value)
    if isinstance(value, dict) and depth:
        for key in islice(value, _PATHS):
            yield from _tables(value[key], under(path, key), depth - 1)
