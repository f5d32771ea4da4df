"""A run's rows: a light index of all of them, and their evidence in blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from framejury.analysis.questions import Row, questions_by_row
from framejury.reports.html.explanations import scores_for_page
from framejury.reports.html.page import Privacy, pack
from framejury.reports.html.questions import (
    Question,
    flips_within,
    for_page,
    other_scores,
    search_texts,
    step_questions,
)
from framejury.reports.html.thumbnails import Thumbnails
from framejury.runs import records
from framejury.runs.privacy import public_item
from framejury.runs.records import Record
from framejury.runs.stored import StoredRun
from framejury.schemas.call import Frame, Identity
from framejury.schemas.errors import counted
from framejury.schemas.item import CATEGORY, texts_in
from framejury.schemas.score import NOT_FAILURES, RowScore

MAX_ROW_FRAMES = 32

_OWN = ("id", "system", "group")


class Call(NamedTuple):
    """As much of a request and its reply as the page needs."""

    lines: list[str]  # of the prompt, or of what a classifier read in its place
    frames: list[tuple[str, float | None]]  # the start of each file's hash, and the time
    reply: Record


def read_calls(run: StoredRun) -> dict[str, Call]:
    """By key. A line that many prompts repeat is held once."""
    calls: dict[str, Call] = {}
    lines: dict[str, str] = {}
    for record in run.records("calls.jsonl") if run.has("calls.jsonl") else ():
        asked = record["request"]
        parts = [part for message in asked["messages"] for part in message["content"]]
        text = "\n".join(part["text"] for part in parts if part["type"] == "text")
        text = _as_read(asked, text) if "pair" in asked else text
        frames = [(part["sha256"][:12], part["time"]) for part in parts if part["type"] != "text"]
        calls[record["key"]] = Call(
            [lines.setdefault(line, line) for line in text.split("\n")], frames, record["reply"]
        )
    return calls


def _as_read(asked: Record, prompt: str) -> str:
    pair, joined = asked["pair"], Identity(model=asked["model"], local=asked["local"]).reads_prompts
    ways = ", and then the same with the two swapped" if pair["either_way"] else ""
    read = f"[The classifier reads no prompt. It reads this premise and this hypothesis{ways}.]"
    parts = [*([prompt] if joined else []), read, f"Premise:\n{pair['premise']}", f"Hypothesis:\n{pair['hypothesis']}"]
    return "\n\n".join(parts)


class Rows:
    """One run's rows, as the page needs them."""

    BLOCK = 50

    def __init__(self, run: StoredRun) -> None:
        manifest = run.manifest
        self.calls = read_calls(run)
        # They are read many times over, which is quicker in a plain dict.
        self._items = [public_item(dict(item), manifest) for item in run.items()]
        self._metrics, self._candidate = manifest.metrics, manifest.declared.candidate
        answers = {step: prompt.answer.single() for step, prompt in run.prompts().items()}
        self.asked = {
            row: [Question(asked, answers[asked.step]) for asked in own] for row, own in questions_by_row(run).items()
        }
        grounding: defaultdict[Row, list[Record]] = defaultdict(list)
        for line in run.records("grounding.jsonl") if run.has("grounding.jsonl") else ():
            grounding[line["id"], line["system"]].append({"metric": line["metric"], "words": line["words"]})
        scores: defaultdict[Row, list[RowScore]] = defaultdict(list)
        for row in run.scores():
            scores[row.id, row.system].append(row)
        self._evidence: list[Record] = []
        self.index: list[Record] = []
        self._auxiliary = {metric.name for metric in manifest.metrics if metric.auxiliary}
        for item in self._items:
            key = item["id"], item["system"]
            evidence = for_page(self.asked.get(key, ()))
            evidence["scores"] = scores_for_page(scores[key], self._metrics, self.asked.get(key, ()))
            self._evidence.append(evidence | {"grounding": grounding[key]})
            self.index.append(self._entry(item, scores[key], evidence["questions"]))
        self._steps, self._scores = list(answers), [scores[item["id"], item["system"]] for item in self._items]
        self._share_games()
        self.mark(flips_within(self.asked))

    def _share_games(self) -> None:
        """A question with an `opponent` is asked on one row, and belongs to both."""
        entries = {(entry["id"], entry["system"]): entry for entry in self.index}
        for entry, evidence in zip(self.index, self._evidence, strict=True):
            for question in evidence["questions"]:
                if other := entries.get((entry["id"], question["tags"].get("opponent"))):
                    other["failed"] = other["failed"] or _failure(vote["status"] for vote in question["votes"])
                    other["split"] |= question["split"]

    def mark(self, flips: Iterable[Record]) -> None:
        """Note in the index each answer that changed with the order of its options."""
        entries = {(entry["id"], entry["system"]): entry for entry in self.index}
        for flip in flips:
            if entry := entries.get((flip["id"], flip["system"])):
                entry.setdefault("flips", []).append({name: flip[name] for name in ("subject", "answers")})

    def lists_in_step(self) -> dict[str, list[str]]:
        """For each list of the truth, the others that are as long in every row, as answers are to questions."""
        lengths: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for number, item in enumerate(self._items):
            for name, value in item.items():
                # References are alternatives, so their number matches another list's only by chance.
                if name not in (*self._candidate, "references", CATEGORY) and value and _is_texts(value):
                    lengths[name][number] = len(value)
        return {name: [n for n in lengths if n != name and lengths[n] == own] for name, own in lengths.items()}

    def frames_by_need(self, every: bool) -> list[list[Frame]]:
        """Each row's frames: first the rows that failed, then those that split the judges, then the worst scored.

        Unless `every` frame is wanted, a long row gives only those of its strip.
        """
        lead = next((n for n, metric in enumerate(self._metrics) if metric.better != "neither"), None)
        sign = -1 if lead is not None and self._metrics[lead].better == "lower" else 1

        def need(row: tuple[Record, Record]) -> tuple[bool, bool, float]:
            value = 0 if lead is None else row[0]["values"][lead] or 0
            return not row[0]["failed"], not row[0]["split"], value * sign

        rows = sorted(zip(self.index, self._items, strict=True), key=need)
        listed = [[frame for value in item.values() if records.is_frames(value) for frame in value] for _, item in rows]
        return listed if every else [[frames[n] for n in _spread(len(frames))] for frames in listed]

    def blocks(self, thumbnails: Thumbnails, room: int, privacy: Privacy) -> tuple[list[str], list[str]]:
        """The packed blocks, those of `_across` last, and a note if `room` ran out for prompts and replies."""
        packed, bare = [], 0
        for start in range(0, len(self._items), self.BLOCK):
            block = _Block(self.calls if room > 0 else {}, thumbnails, privacy)
            span = slice(start, start + self.BLOCK)
            rows = [block.row(*row) for row in zip(self._items[span], self._evidence[span], strict=True)]
            packed.append(pack({"rows": rows, "calls": block.calls, "lines": list(block.lines)}, privacy))
            bare += len(rows) if room <= 0 and self.calls else 0
            room -= len(packed[-1])
        note = f"The last {counted(bare, 'rows have')} no prompts or raw replies here, to keep the file small."
        note += " See calls.jsonl."
        return [*packed, *(pack(part, privacy) for part in self._across())], [note] if bare else []

    def _across(self) -> Iterator[object]:
        """In the order in which `acrossRows` in filters.js looks for them."""
        asked = [self.asked.get((item["id"], item["system"]), []) for item in self._items]
        fields = ([value for name, value in item.items() if name not in _OWN] for item in self._items)
        yield search_texts(fields, asked)
        yield other_scores(self._scores)
        in_step = self.lists_in_step()
        for step in self._steps:
            yield step_questions(step, self._items, asked, in_step)

    def _entry(self, item: Record, scores: list[RowScore], asked: list[Record]) -> Record:
        panel = {row.metric: row.score for row in scores if row.rater is None}
        statuses = [score.status for score in panel.values()]
        statuses += [vote["status"] for question in asked for vote in question["votes"]]
        main = [score for name, score in panel.items() if name not in self._auxiliary]
        # Without --breakdown, no figure is by category, and the questions' own tags can still be listed.
        categories = [part.category for row in scores[:1] for part in row.in_categories()]
        tagged = [str(one["tags"]["category"]).strip() for one in asked if "category" in one["tags"]]
        rare = {
            "categories": list(dict.fromkeys(categories or tagged)),
            "category": scores and scores[0].category,
            "level": next((metric.level for metric in self._metrics if metric.name in panel), ""),
            "partly": any(one.value is not None and (one.undecided or "partial" in one.flags) for one in main),
        }
        return {name: value for name, value in rare.items() if value} | {
            "id": item["id"],
            "system": item["system"],
            "text": " · ".join(texts_in([item.get(name) for name in self._candidate])),
            "values": [panel[metric.name].value if metric.name in panel else None for metric in self._metrics],
            "failed": _failure(statuses),
            "unscored": next((one.status for one in main if one.value is None), None if panel else "no score"),
            "split": any(question["split"] for question in asked),
        }


class _Block:
    """Prompts and fields are lists of line numbers, so that a transcript in a thousand prompts is held once."""

    def __init__(self, known: dict[str, Call], thumbnails: Thumbnails, privacy: Privacy) -> None:
        self._known, self._thumbnails, self._privacy = known, thumbnails, privacy
        self.lines: dict[str, int] = {}
        self.calls: dict[str, Record] = {}

    def row(self, item: Record, evidence: Record) -> Record:
        for question in evidence["questions"]:
            for vote in question["votes"]:
                for key in vote["calls"]:
                    self._add(key)
        fields, frames = [], []
        for name, value in item.items():
            if records.is_frames(value):
                frames += [self._frame(frame) for frame in value]
            elif name not in _OWN:
                held = {"lines": self._numbered(value.split("\n"))} if isinstance(value, str) else {"value": value}
                fields.append([name, held])
        return evidence | {"fields": fields, "frames": frames, "strip": _spread(len(frames)), "group": item["group"]}

    def _add(self, key: str) -> None:
        if key not in self.calls and (call := self._known.get(key)):
            reply = call.reply
            if reply.get("finish") == "refusal":  # a local judge's names the file that it could not read
                reply = reply | {"text": self._privacy.scrubber.message(reply["text"])}
            self.calls[key] = {"prompt": self._numbered(call.lines), "shown": call.frames, "reply": reply}

    def _numbered(self, lines: list[str]) -> list[int]:
        return [self.lines.setdefault(line, len(self.lines)) for line in lines]

    def _frame(self, frame: Frame) -> Record:
        image = self._thumbnails.of(frame)
        return {"file": frame.path.name, "sha256": frame.sha256[:12], "time": frame.time, "image": image}


def _failure(statuses: Iterable[str]) -> str | None:
    return next((status for status in statuses if status not in NOT_FAILURES), None)


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(one, str) or _is_texts(one) for one in value)


def _spread(count: int) -> list[int]:
    """The positions of the frames that a row shows."""
    shown = min(count, MAX_ROW_FRAMES)
    return [round(n * (count - 1) / max(shown - 1, 1)) for n in range(shown)]
