"""The known formats: how each is recognised, where its rows are, and what benchmarks' files need beyond that."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

from framejury.data.readers.delimited import seconds
from framejury.data.readers.documents import Records, json_document, read_xml
from framejury.data.readers.paths import fault, outline, search
from framejury.files import read_text
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest

Entries = list[dict[str, Any]]

_PLACE = "\0place"  # the key under which a row keeps its place while rows are merged or dropped

# CAPability's annotations that say too little alone, such as "out" or "red", by task.
_TOPICS = {
    "camera_angle": "camera angle",
    "camera_movement": "camera movement",
    "character_identification": "name of a character",
    "dynamic_object_number": "number",
    "object_color": "color",
    "object_number": "number",
    "OCR": "text that is shown",
    "style": "visual style",
}


def pooled(rows: Entries) -> Entries:
    """COCO and MSR-VTT have a row for each reference."""
    return [{"id": name, "references": [row["references"] for row in own]} for name, own in _by_id(rows).items()]


def last_of_each(rows: Entries) -> Entries:
    """VDC's file on main objects repeats ids, and its authors' script keeps the last entry."""
    return [own[-1] for own in _by_id(rows).values()]


def by_sample(rows: Entries) -> Entries:
    """In an lmms-eval log, rows that share a video are its parts, and a target may be only the name of a column."""
    named = len({str(row["id"]) for row in rows}) == len(rows) and all(row["id"] is not None for row in rows)
    one_word = len(rows) > 1 and all(row["references"] == rows[0]["references"] for row in rows)
    one_word = one_word and str(rows[0]["references"]).isidentifier()
    for row in rows:
        if not named:
            row |= {"id": row["doc_id"], "group": row["id"]}
        if one_word or row["references"] in ("answer", "caption", "captions"):
            row["references"] = None
    return rows


def as_paragraphs(rows: Entries) -> Entries:
    """An ActivityNet video is one row: its segments for --dense, and a paragraph, in time order if all have a time."""
    for row in rows:
        if isinstance(entry := row.pop("value"), list | None):
            if not all(isinstance(one, dict) and "sentence" in one for one in entry or ()):
                raise ValueError(f"video {row['key']} needs a 'sentence' in each of its predictions")
            names, texts = ("candidate", "segments"), [one["sentence"] for one in entry or ()]
            times = [one.get("timestamp") for one in entry or ()]
        else:
            names, texts = ("references", "reference_segments"), entry["sentences"]
            times = entry.get("timestamps") or [None] * len(texts)
        if not isinstance(texts, list) or len(times) != len(texts):
            raise ValueError(f"video {row['key']} needs a list of sentences, with a timestamp for each or for none")
        timed = zip((_span(row["key"], span) if span else (None, None) for span in times), texts, strict=True)
        segments: Entries = [{"start": start, "end": end, "text": text or ""} for (start, end), text in timed]
        ordered = sorted(segments, key=lambda one: one["start"]) if all(times) else segments
        worded = filter(None, (one["text"].strip() for one in ordered))
        paragraph = " ".join(text if text[-1] in ".!?" else f"{text}." for text in worded)
        row |= {"id": row.pop("key"), names[0]: paragraph, names[1]: segments}
    return rows


def _span(video: str, timestamp: Any) -> list[float]:
    """Times that are written as text become numbers, or "10" would sort before "9"."""
    if isinstance(timestamp, list | tuple) and len(timestamp) == 2:
        with suppress(InputError):
            return [one if isinstance(one, int | float) else seconds("timestamp", one) for one in timestamp]
    raise ValueError(f"video {video} has the timestamp {timestamp!r:.40}, and needs [start, end] in seconds")


def by_frames(rows: Entries) -> Entries:
    """ProgressCaptioner's `idx` is not unique, so one that repeats is told apart by its frames. A folder is a video."""
    counts = Counter(row["idx"] for row in rows)
    folders = [str(PurePosixPath(row["frames"][0]).parent) for row in rows]
    by_folder = len(set(folders)) > 1
    for row, folder in zip(rows, folders, strict=True):
        if isinstance(row["captions"], str):
            before, *marked = re.split(r"\**<\s*Frame\s*(\d+)\s*>\**\s*:?\**", row["captions"], flags=re.IGNORECASE)
            if [int(n) for n in marked[::2]] != list(range(1, len(marked) // 2 + 1)):
                raise ValueError(f"{row[_PLACE]} does not number its frames 1, 2, 3...")
            row["captions"] = [caption.strip() for caption in marked[1::2]] or [before]
        suffix = f"#{digest(row['frames'])[:6]}" if counts[row["idx"]] > 1 else ""
        row |= {"id": f"{row['idx']}{suffix}", "group": folder if by_folder else None}
    return rows


def by_span(rows: Entries) -> Entries:
    """Ego4D-HCap's `vid` is not unique: a row is a span of it, and one span can be described more than once."""
    for row in rows:
        level, key = ("segment", "segment_description") if "segment_description" in row else ("video", "video_summary")
        span = {name: row[f"{name}_sec"] for name in ("start", "end") if f"{name}_sec" in row}
        name = ":".join([row["vid"], *(f"{float(seconds):.10g}" for seconds in span.values())])
        row |= {"id": name, "level": level, "references": row[key], **span}
    return _with_repeats_numbered(rows)


def without_placeholders(rows: Entries) -> Entries:
    """DREAM-1K's annotations leave every text empty. Among predictions, an empty one is what the system wrote."""
    return rows if any(row["candidate"] for row in rows) else [row | {"candidate": None} for row in rows]


def by_question(rows: Entries) -> Entries:
    """Video-ChatGPT has no ids. These come from what is asked, so they hold whatever a file's order or gaps."""
    samples = {(row.get("doc_id"), row["group"]): row for row in rows}
    for row in rows:
        if row["question"] is None:  # lmms-eval logs a second question as the next sample
            if not (first := samples.get((row.get("doc_id", 0) - 1, row["group"]))) or not first.get("Q1"):
                raise ValueError(f"{row[_PLACE]} has no first question")
            first |= {"question2": row["question2"], "candidate2": row["candidate"]}
    rows = [row for row in rows if row["question"] is not None]
    for row in rows:
        row["id"] = f"{row['group']}#{digest([row['question'], row['question2'], row['references']])[:8]}"
    return _with_repeats_numbered(rows)


def by_file(rows: Entries) -> Entries:
    """CAPability's lines for one file are one row, with each thing that they name as an element."""
    files = []
    for name, own in _by_id(rows).items():
        if other := next((row for row in own if row["candidate"] != own[0]["candidate"]), None):
            raise ValueError(f"{own[0][_PLACE]} and {other[_PLACE]} have different captions for the file_id '{name}'")
        elements = [one for row in own for one in _worded(row)]
        tasks = [row.get("task") or "" for row in own for _ in _worded(row)]
        task = ", ".join(dict.fromkeys(filter(None, tasks))) or None
        files.append(own[0] | {"elements": elements, "task": task, "categories": tasks if any(tasks) else None})
    return files


def by_stem(rows: Entries) -> Entries:
    """VidCapBench names a video by its path, which differs from one machine to the next."""
    return [row | {"id": PureWindowsPath(row["video_dir"] or "").stem} for row in rows]


def _worded(row: dict[str, Any]) -> list[Any]:
    annotation, topic = row["annotation"], _TOPICS.get(row.get("task", ""))
    if isinstance(annotation, dict):
        named = [f"{key}: {value}" for key, value in annotation.items() if value is not None]  # a data set pads them
        return [f"{topic} of {text}" if topic else text for text in named]
    texts = annotation if isinstance(annotation, list) else [annotation]
    return [f"{topic}: {text}" if topic and isinstance(text, str) and text.strip() else text for text in texts]


def _by_id(rows: Entries) -> dict[Any, Entries]:
    found: dict[Any, Entries] = {}
    for row in rows:
        found.setdefault(row["id"], []).append(row)
    return found


def _with_repeats_numbered(rows: Entries) -> Entries:
    for name, own in _by_id(rows).items():
        for number, row in enumerate(own[1:], 2):
            row["id"] = f"{name}#{number}"
    return rows


def vista(path: Path) -> Records:
    if not (papers := list(read_xml(path).iter("paper"))):
        raise ValueError("it has no plain <paper> elements")
    for number, paper in enumerate(papers, 1):
        row = {part.tag: "".join(part.itertext()).strip() for part in paper}
        name = PureWindowsPath(row.get("video", "")).stem  # this kind of path takes either slash
        yield f"paper {number}", {"id": name, "references": row.get("abstract"), **row}


def summscreen3d(folder: Path) -> Records:
    """One reference for each episode: Soap Central's, or else the first that is not empty."""
    for path in sorted((folder / "summaries").glob("[!.]*.json")):
        summaries = json_document(path)
        usable = (text for text in [summaries.get("soap_central"), *summaries.values()] if text and text.strip())
        row = {"id": path.stem, "references": next(usable, "").strip()}
        if (transcript := folder / "transcripts" / path.name).exists():
            row["transcript"] = json_document(transcript)["Transcript"]
        if (captions := folder / "closed_captions" / path.name).exists():
            timed = ((*span.split("-->"), text) for span, text in json_document(captions).get("captions") or ())
            row["closed_captions"] = [{"start": start, "end": end, "text": text} for start, end, text in timed]
        if (generated := folder / "generated" / f"{path.stem}.txt").exists():
            row["candidate"] = text_of(generated)
        yield f"episode {path.stem}", row


def text_of(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n").strip()


class Shape(NamedTuple):
    """One kind of file. A format has several where its predictions and its ground truth differ."""

    format: str
    keys: tuple[str, ...]  # the first row is recognised by them, and every row must have them
    columns: Mapping[str, str]  # a path for each field; the row's own columns stay beside them
    rows: str = "@"
    when: str = "@"  # it must find something in the document too
    as_truth: Mapping[str, str] = {}  # fields that have another name in ground truth
    finish: Callable[[Entries], Entries] = list  # what no path can do
    about: str = "`[]`"  # the path to further columns that are listed elsewhere, each set with its `id`
    unit: str = ""  # what an id names, for messages about a file that has no line for each row
    tabular: bool = False  # it is also looked for in CSV, xlsx and Parquet

    def fits(self, document: Any) -> bool:
        rows = (self.rows == "@" or search(self.when, document)) and search(self.rows, document)
        has_keys = rows and isinstance(rows, list) and isinstance(rows[0], dict) and rows[0].keys() >= {*self.keys}
        return bool(has_keys and search(self.when, document))  # last, as it may walk every row


_NO_ID = "[0].id == `null`"  # a file with ids of its own is the user's, whatever else it holds
_BARE_TEXT = {"candidate": "references"}
_ALL_LISTS = "!(values(@)[?type(@) != 'array'])"
_DREAM_TURN = "messages[1].content[0]"
_RESPONSE = "only(only(filtered_resps))"  # in an lmms-eval log
_SCORED = "(values(@)[?pred != `null` && answer] | [0])"  # lmms-eval's caption tasks log what each metric was given
_VDC_ID = "not_null(doc.video_id, doc.video_name, video_name)"
_LOGGED_KEYS = ("video_name", "question", "Q", "Q1", "Q2", "A", "file_id", "annotation", "task")

SHAPES = (
    Shape(
        "coco", ("image_id", "caption"), {"id": "image_id", "references": "caption"},
        rows="annotations", finish=pooled, about="images[].{id: id, frames: file_name}", unit="image",
    ),
    Shape(
        "coco", ("image_id", "caption"), {"id": "image_id", "candidate": "caption"},
        when="!contains(keys([0]), 'candidate')", as_truth=_BARE_TEXT,
    ),
    Shape(
        "activitynet", ("key",), {"sentences": "!(value.timestamps) && value.sentences || `null`"},
        rows="entries(not_null(results, @))",
        when="type(results) == 'object' || (values(@)[0] | timestamps != `null` && sentences != `null`) "
        f"|| ((values(@)[] | [0] | sentence != `null` && (timestamp || length(@) == `1`)) && {_ALL_LISTS}) "
        "|| (values(@)[0] | sentences && length(keys(@)[?@ != 'duration']) == `1`)",
        as_truth={**_BARE_TEXT, "segments": "reference_segments"}, finish=as_paragraphs, unit="video",
    ),
    Shape(
        "progresscaptioner", ("image_files", "response0"),
        {"captions": "response0", "frames": "image_files", "action": "action_label"}, finish=by_frames,
    ),
    Shape(
        "ego4d-hcap", ("vid",), {"group": "vid", "candidate": "generated_text"},
        when="keys([0])[?@ == 'segment_description' || @ == 'video_summary']", finish=by_span,
    ),
    Shape(
        "dream1k", ("idx", "messages"),
        {
            "id": "idx", "candidate": f"{_DREAM_TURN}.text", "references": f"[{_DREAM_TURN}.reference]",
            "events": "extra_info.events",
        },
        when=f"{_NO_ID} && contains(keys([0].{_DREAM_TURN}), 'reference')", finish=without_placeholders,
    ),
    Shape(
        "video-chatgpt", ("video_name", "A"),
        {
            "group": "video_name", "question": "not_null(Q1, Q)", "question2": "Q2", "references": "[A]",
            "candidate": f"not_null({_RESPONSE}, pred1, pred)", "candidate2": "pred2",
        },
        when=f"{_NO_ID} && [0].not_null(Q, Q1, Q2)", finish=by_question,
    ),
    Shape(
        "capability", ("file_id", "annotation"), {"id": "file_id", "candidate": f"not_null({_RESPONSE}, caption)"},
        when=_NO_ID, finish=by_file,
    ),
    Shape(
        "lmms-eval", ("doc_id", "filtered_resps"),
        {
            "id": f"not_null(doc.video_id, doc.videoID, {_SCORED}.video_id, {_SCORED}.image_id, video_name, file_id)",
            "candidate": _RESPONSE, "references": f"{_SCORED}.answer || target",
        },
        when=_NO_ID, finish=by_sample,
    ),
    Shape(
        "vdc", (), {"id": _VDC_ID, "candidate": f"not_null({_RESPONSE}, resps[0][0])"},
        rows=f"(logs || @) | [0].not_null(resps, filtered_resps) != `null` && [0].{_VDC_ID} && @", when=_NO_ID,
    ),
    Shape(
        # Unlike value[].answer, map() keeps the place of an answer that is missing.
        "vdc", ("key",), {"id": "key", "questions": "map(&question, value)", "answers": "map(&answer, value)"},
        rows="map(&entries(@), to_array(@))[]",
        when=f"to_array(@)[0] | {_ALL_LISTS} "
        "&& (values(@)[0][0] | question && answer != `null` && id == `null` && length(@) <= `3`)",
        finish=last_of_each, unit="video",
    ),
    Shape(
        "daily-omni", ("video_id", "questions"),
        {
            "id": "video_id", "questions": "map(&Question, questions)", "choices": "map(&Choice, questions)",
            "answers": "map(&Answer, questions)",
            **dict.fromkeys(["categories", "Type"], "map(&not_null(Type, ''), questions)"),
        },
        when=f"{_NO_ID} && [].questions[].Choice", unit="video",
    ),
    Shape(
        # Unlike a column's name, the only key of a line is not that of the next, nor one that makes a row by itself.
        "daily-omni", ("key",), {"id": "key", "candidate": "value"}, rows="map(&entries(@), @)[]",
        when="keys([0]) != keys([1] || `{}`) && !contains(['id', 'video', 'frames', 'candidate'], keys([0])[0]) "
        "&& !([?length(@) != `1`]) && [?type(values(@)[0]) == 'string']",
        as_truth=_BARE_TEXT,
    ),
    Shape(
        "vidcapbench", ("video_dir", "QA_pairs"),
        {
            "candidate": "model_generation", "questions": "map(&question, QA_pairs)",
            "answers": "map(&answer, QA_pairs)",
            **dict.fromkeys(["categories", "primary_category"], "map(&not_null(primary_category, ''), QA_pairs)"),
        },
        when=_NO_ID, finish=by_stem,
    ),
    Shape(
        "vidcapbench", ("video_dir", "model_generation"), {"candidate": "model_generation"},
        when=_NO_ID, as_truth=_BARE_TEXT, finish=by_stem,
    ),
    Shape(
        "capability", ("file_id", "caption"), {"id": "file_id", "candidate": "caption"},
        when=f"{_NO_ID} && [0].candidate == `null`", as_truth=_BARE_TEXT,
    ),
    Shape(
        "msr-vtt", ("video_id", "caption"), {"id": "video_id", "references": "caption"},
        rows="sentences", finish=pooled, unit="video",
        about="videos[].{id: video_id, video_id: video_id, split: split, category: category}",
    ),
    Shape(
        # Beside any other column, the caption might be the ground truth of a prediction.
        "msr-vtt", ("video_id", "caption"), {"id": "video_id", "candidate": "only(caption)"},
        when="length(keys([0])[?@ != 'sen_id']) == `2`", as_truth=_BARE_TEXT,
    ),
    Shape("ugc", ("video_id", "answer"), {"id": "video_id", "references": "[answer]"}, rows="samples"),
    Shape(
        "ugc", ("video_id", "caption"), {"id": "video_id", "candidate": "caption"},
        when="sort(keys([0])) == ['caption', 'error', 'video_id']", as_truth=_BARE_TEXT,
    ),
    Shape("salmonn2", ("video", "events"), {"id": "stem(video)"}, when=f"{_NO_ID} && [0].conversations"),
    Shape(
        "salmonn2", ("id", "pred"), {"id": "stem(id[0] || id)", "candidate": "only(pred)"},
        when="type([0].id) == 'array'",
    ),
    Shape("vatex", ("videoID", "enCap"), {"id": "videoID", "references": "enCap"}, when=_NO_ID, tabular=True),
    Shape(
        "youcook2", ("key", "value"),
        {
            "subset": "value.subset",
            "value": "(value.annotations || `[]`) | {timestamps: map(&segment, @), sentences: map(&sentence, @)}",
        },
        rows="type(@) == 'object' && entries(database || @) || @",
        when="[0].value.annotations[0].sentence || (database && values(database)[*].annotations[0].sentence) "
        "|| (values(@)[0].annotations[0] | segment && sentence)",
        finish=as_paragraphs, unit="video",
    ),
    Shape(
        "charades", ("id", "subject", "script", "descriptions"), {"references": "split(descriptions, ';')"},
        when="[0].references == `null`", tabular=True,
    ),
    Shape(
        "karpathy", ("filename", "sentences"),
        {"id": "not_null(cocoid, filename)", "references": "sentences[].raw"},
        rows="images || @", when="(images || @)[0] | id == `null` && sentences[0].raw",
    ),
    Shape(
        "tvc", ("clip_id", "descs"),
        {"id": "clip_id", "candidate": "only(descs[].desc)", "group": "vid_name || video_id"},
        when=f"{_NO_ID} && [0].candidate == `null`", as_truth=_BARE_TEXT,
    ),
)  # fmt: skip


def _out_of_log(document: Any) -> Any:
    """An lmms-eval log's samples, each with the benchmark's own keys from its `doc` or from what a metric was given."""
    samples = search("(logs || @) | contains(keys([0]), 'filtered_resps') && !([?type(@) != 'object']) && @", document)
    for sample in samples or ():
        parts = [part for part in sample.values() if isinstance(part, dict)]
        sample |= {key: part[key] for part in parts for key in _LOGGED_KEYS if key in part and key not in sample}
    return samples or document


def shape_of(document: Any, forced: str | None, tabular: bool = False) -> Shape | None:
    """The shape of a JSON document or a table. For a `forced` format, it need only have rows with the keys."""
    document = _out_of_log(document)
    shapes = [shape for shape in SHAPES if forced in (None, shape.format) and (shape.tabular or not tabular)]
    if forced:
        shapes += [shape._replace(when="@") for shape in shapes]
    found = next((shape for shape in shapes if shape.fits(document)), None)
    if forced and shapes and not found:
        raise ValueError(f"it holds {outline(document)}")
    return found


def records(shape: Shape, document: Any, truth: bool, places: Sequence[str]) -> Records:
    """Each row with its place. `places` name the file's lines, and hold if each is one row."""
    entries = search(shape.rows, _out_of_log(document))
    if not (by_line := len(places) == len(entries) > 1):
        places = [f"entry {n}" for n in range(1, len(entries) + 1)]
    rows = []
    for place, entry in zip(places, entries, strict=True):
        if lacking := [key for key in shape.keys if not isinstance(entry, dict) or key not in entry]:
            raise ValueError(f"in {place}, {fault(lacking[0], entry).rstrip('.')}")
        rows.append(entry | {name: search(path, entry) for name, path in shape.columns.items()} | {_PLACE: place})
    about = {str(one["id"]): one for one in search(shape.about, document) or ()}
    rows = [row | about.get(str(row["id"]), {}) for row in shape.finish(rows)]
    places = [row.pop(_PLACE, "") for row in rows]
    if shape.unit and not (by_line and all(places)):
        places = [f"{shape.unit} {row['id']}" for row in rows]
    # A null among texts is an empty text, but a file with no text at all holds no predictions.
    absent = [name for name in shape.columns if all(row.get(name) is None for row in rows)]
    renamed = shape.as_truth if truth else {}
    rows = [{renamed.get(name, name): value for name, value in row.items() if name not in absent} for row in rows]
    return list(zip(places, rows, strict=True))
