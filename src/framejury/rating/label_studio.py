"""A study as Label Studio tasks, with their labelling form, their media, and the key that reads the answers back.

Raters can see all of a task, so only the key knows ids, systems and weights. The form holds none of the user's text,
because Label Studio expands each `$name` in it.
"""

import json
import shutil
from collections.abc import Iterator
from html import escape
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from framejury.data.rating_exports import STUDIO_KEY, STUDIO_TASK, studio_hash, studio_name
from framejury.files import replacing
from framejury.media import frames as pixels
from framejury.media.container import Playback
from framejury.rating.forms import Form, Items, Pick, StepForm, letter
from framejury.rating.server import Document, View
from framejury.rating.study import Page, Study
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest

_STYLE = (
    ".shown video { max-width: 100%; max-height: 50vh } .shown img { display: inline; width: 240px; margin: 2px } "
    ".shown p, .shown li { white-space: pre-wrap } .shown ol { list-style: decimal inside }"
)


def write_tasks(study: Study, out: Path, guidelines: str) -> list[str]:
    """Writes the tasks to `out`, and the rest beside it. Gives the user's next steps."""
    out = out.expanduser()
    if out.suffix.lower() != ".json":
        raise InputError(f"{out}: the name of a file of Label Studio tasks must end in .json.")
    folder = out.with_name(f"{out.stem}-media")
    tasks, key, pages = [], {}, _Pages(study.form, folder.name, guidelines)
    for page in study.pages:
        items = study.order(page, "")
        data, names = pages.task(items)
        texts = [name for name, value in data.items() if isinstance(value, str)]
        questions = list(_questions(study, page, items, names, data))
        entry = {"texts": texts, "hash": studio_hash(data, texts), "questions": questions}
        tasks.append(data | {STUDIO_TASK: studio_name(entry)})
        key[tasks[-1][STUDIO_TASK]] = entry
    blank = {name: type(value)() for task in tasks for name, value in task.items()}  # some ids have fewer systems
    files = {
        out: json.dumps([{"data": blank | task} for task in tasks], indent=1),
        out.with_suffix(".xml"): "\n".join(_form(tasks)),
        out.with_suffix(STUDIO_KEY): json.dumps(key),
    }
    try:
        # Not even an earlier export is replaced, as the answers to it are lost without its key.
        for path, text in files.items():
            if path.exists() and path.read_bytes().split() != text.encode().split():
                raise InputError(f"{path} exists and holds something else, so it is kept. Choose another -o.")
        (folder if pages.media else out.parent).mkdir(parents=True, exist_ok=True)
        for name, frame in pages.media.items():
            with replacing(folder / name) as draft:
                if frame.native:
                    shutil.copyfile(pages.playback.file(frame), draft)
                else:
                    draft.write_bytes(pixels.jpeg(pixels.load([frame])[0]))
        for path, text in reversed(files.items()):
            with replacing(path) as draft:
                draft.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or out} ({error.strerror}). Choose another -o.") from None
    _, form, key_file = files
    serving = f"Add {folder.resolve()} as Local Files storage, with {out.parent.resolve()} as the document root."
    return [
        f"In Label Studio, paste {form} as the labelling interface, and import {out}.",
        *([serving] if pages.media else []),
        f"Set the project's maximum_annotations (its overlap) to {study.per_item or 'the number of raters'}.",
        f"Keep {key_file}, and do not give it to the raters. The answers cannot be read without it.",
    ]


class _Pages:
    """Turns the rating page's documents into tasks' data, and keeps the media that they name."""

    def __init__(self, form: Form, folder: str, guidelines: str) -> None:
        self._view, self._folder = View(form, ""), folder
        rules = [form.title, guidelines, *form.guidelines]
        self._rules = "".join(_text("p", rule) for rule in rules if rule)
        self.media: dict[str, Frame] = {}
        self.playback = Playback()

    def task(self, items: Items) -> tuple[dict[str, Any], list[str]]:
        """The data, and the name of each question. The sections are `shown`, `shown_A` and so on, and `general`."""
        page, names = self._view.page(items), list[str]()
        data: dict[str, Any] = {"shown": self._rules + self._source(page["source"])}
        for card in page["cards"]:
            lines = "".join(_text("li", caption or "(empty)") for caption in card["captions"] or ())
            body = f"<ol>{lines}</ol>" if lines else _text("p", card["text"] or "(empty)")
            data[f"shown_{card['name']}"] = _text("h3", f"Text {card['name']}") + self._source(card["source"]) + body
        for question in page["questions"]:
            section = "general" if question["card"] is None else letter(question["card"])
            names.append(name := f"{section}_{sum(one.startswith(f'{section}_') for one in names) + 1}")
            data[f"label_{name}"] = question["label"]
            data[f"options_{name}"] = [_option(option["label"]) for option in question["options"]]
        return data, names

    def _source(self, source: Document | None) -> str:
        if not source:
            return ""
        parts = []
        if video := source["video"]:
            start, end = video["start"] or 0, video["end"]
            span = f"#t={start}{f',{end}' if end else ''}" if start or end else ""
            parts.append(f'<video controls src="{self._address(video["address"])}{span}"></video>')
            if span:
                parts.append(_text("p", f"Rate only the part from {start} s to {f'{end} s' if end else 'the end'}."))
        for at, address in enumerate(source["frames"], 1):
            parts.append(f'<span style="display: inline-block">{at} <img src="{self._address(address)}"></span> ')
        for block in source["blocks"]:
            parts += [_text("h4", block["label"]) if "label" in block else "", _text("p", block["text"])]
        return "".join(parts)

    def _address(self, address: str) -> str:
        frame = self._view.media[address.removeprefix("media/")]
        suffix = self.playback.file(frame).suffix.lower() if frame.native else ".jpg"
        self.media[name := digest(frame.spec())[:20] + (suffix if suffix[1:].isalnum() else ".mp4")] = frame
        return f"/data/local-files/?d={quote(self._folder)}/{name}"


def _text(tag: str, text: str) -> str:
    return f'<{tag} dir="auto">{escape(text).replace(chr(10), "<br>")}</{tag}>'


def _option(label: str) -> dict[str, str]:
    """Label Studio expands a `$name` in an option's value too, and shows its `html` as it is."""
    plain = label.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
    return {"value": label} if plain == label else {"value": plain, "html": escape(label).replace("$", "&#36;")}


def _questions(study: Study, page: Page, items: Items, names: list[str], data: dict[str, Any]) -> Iterator[Document]:
    """For each set of questions that are saved together: the rows that it rates, and their values for each answer."""
    form, every = study.form, range(len(names))
    for together in [every] if isinstance(form, Pick) else [[at] for at in every]:
        answers = []
        for chosen in product(*(enumerate(data[f"options_{names[at]}"]) for at in together)):
            try:
                ratings = form.ratings(items, {at: n for at, (n, _) in zip(together, chosen, strict=True)})
            except InputError:  # such as one text that is both best and second best
                continue
            answers.append([[option["value"] for _, option in chosen], list(ratings.values())])
        rows = [_row(study, page, cell) for cell in ratings]
        yield {"names": [f"answer_{names[at]}" for at in together], "rows": rows, "answers": answers}


def _row(study: Study, page: Page, cell: tuple[str, str]) -> Document:
    item, form = next(item for item in page.items if item.system == cell[0]), study.form
    row = {"id": item.id, "system": item.system, "metric": cell[1], "group": item.group, "shown": page.shown}
    row |= page.drawn
    return row | ({"step": form.name, "subject": item.subject, "run": form.run} if isinstance(form, StepForm) else {})


def _form(tasks: list[dict[str, Any]]) -> Iterator[str]:
    """Each text stands above its questions. A question that some tasks lack is empty there, and cannot be required."""
    fields = dict.fromkeys(name for task in tasks for name in task)
    cards = [name.removeprefix("shown_") for name in fields if name.startswith("shown_")]
    yield f'<View className="shown">\n  <Style>{_STYLE}</Style>'
    yield '  <HyperText name="page" value="$shown" inline="true"/>'
    for section in [*cards, "general"]:
        if section in cards:
            yield f'  <HyperText name="text_{section}" value="$shown_{section}" inline="true"/>'
        for name in (field.removeprefix("label_") for field in fields if field.startswith(f"label_{section}_")):
            required = json.dumps(all(f"label_{name}" in task for task in tasks))
            yield f'  <Header value="$label_{name}" size="5"/>'
            yield (
                f'  <Choices name="answer_{name}" toName="page" value="$options_{name}" choice="single-radio" '
                f'showInline="true" required="{required}"/>'
            )
    yield "</View>"
