"""Reading run folders of earlier formats, in memory and from frozen data. No other module asks for a run's format."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import nodes

from framejury.files import WRITTEN
from framejury.judges.vote import decide, option_orders
from framejury.prompts.prompt import Prompt
from framejury.runs.questions import question_key, read_questions, read_vote
from framejury.runs.records import Record, read_frame
from framejury.schemas.answers import Answer
from framejury.schemas.call import Call, earlier_key
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.manifest import Declared, Manifest, Rules
from framejury.schemas.privacy import public_call
from framejury.schemas.score import Metric, undeclared
from framejury.schemas.settings import CLAUSES, SENTENCES
from framejury.schemas.verdict import Asked, Recovered, Vote

if TYPE_CHECKING:
    from framejury.runs.stored import StoredRun


def read_manifest(raw: Record) -> Manifest:
    """Formats 1 and 2 stored the signature as parts of its line, and not as facts."""
    if raw.get("format") in (1, 2):
        try:
            raw = raw | {"facts": _facts(raw["signature_parts"], raw["protocol"], raw.get("rules") or {})}
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"its signature cannot be read: {error!r}") from None
    return Manifest.model_validate(raw)


def _facts(parts: Mapping[str, str], protocol: str, rules: Record) -> Record:
    method, _, seed = parts["ci"].partition(",seed=")
    dropped = re.findall(r"(.+?)\(([^()]*)\)(?:\+|$)", parts.get("dropped", ""))
    metrics = _split(parts, "metrics")
    return {
        "protocol": protocol if "protocol" in parts else "",
        "version": parts.get("protocol", "").removeprefix(f"{protocol}."),
        **{name: parts[name] for name in ("code", "baseline", "truth") if name in parts},
        "judging": _judging(parts, rules) if "panel" in parts else None,
        "settings": _split(parts, "settings", ","),
        "metrics": metrics,
        "families": list(_families(parts, metrics)),
        "sentences": _version(parts, "sentences"),
        "opponents": _hashed(parts["opponents"]) if "opponents" in parts else None,
        "frames": _shown(parts) if parts["frames"] != "none" else None,
        "averages": _split(parts, "avg"),
        "intervals": {"wilson": method.startswith("wilson+"), "resamples": method.rpartition("-")[2], "seed": seed},
        "dropped": {judge: names.split(",") for judge, names in dropped},
    }


def _judging(parts: Mapping[str, str], rules: Record) -> Record:
    decomposer, (modes, _, weighted) = parts.get("decomposer"), parts["scoring"].partition(",")
    return {
        "prompts": _hashed(parts["prompts"]),
        **{name: parts[name] for name in ("entailment", "samples", "pack") if name in parts},
        "panel": rules["judges"],
        "decomposer": decomposer if decomposer in (None, SENTENCES, CLAUSES) else rules["decomposer"],
        "scoring": modes.split("+"),
        "weighted": bool(weighted),
        "vote": _split(parts, "vote"),
        "options": _split(parts, "options"),
    }


def _families(parts: Mapping[str, str], metrics: list[str]) -> Iterator[Record]:
    """In the order of the line."""
    embedding = [name for name in metrics if name in ("bertscore", "factvc", "emscore", "videoscore")]
    for name in parts:
        if name in embedding:
            yield {"details": {name: _split(parts, name, ",")}}
        elif name == "tok":
            yield _overlap(parts, [metric for metric in metrics if metric not in embedding])


def _overlap(parts: Mapping[str, str], metrics: list[str]) -> Record:
    # --tokenizer set one for all, so where there are several, each metric had its default.
    defaults = dict.fromkeys(("rouge-1", "rouge-2", "rouge-l", "rouge-lsum"), "rouge") | {"sacrebleu": "13a"}
    sacrebleu, _, library = parts.get("sacrebleu", "").partition(",version=")
    tiou, _, first = parts.get("dense", "").removeprefix("tiou=").partition(",first=")
    ids, _, references = parts.get("idf", "").partition("-ids#")
    return {
        "tokenizers": {name: defaults.get(name, "ptb") if "+" in parts["tok"] else parts["tok"] for name in metrics},
        "stem": parts["stem"] == "porter" if "stem" in parts else None,
        "details": {"sacrebleu": sacrebleu.split(",")} if sacrebleu else {},
        "library": library,
        "dense": {"tiou": tiou.split("+"), "first": first} if tiou else None,
        "version": _version(parts, "overlap"),
        "idf": {"ids": ids, "hash": references} if ids else None,
    }


def _shown(parts: Mapping[str, str]) -> Record:
    stills = re.match(r"([\d-]+)x(\d+)px", parts["frames"])
    return {
        **({"counts": stills[1].split("-"), "max_side": stills[2]} if stills else {}),
        "native": re.findall(r"native-(\w+)", parts["frames"]),
        "sampler": _version(parts, "sampler"),
    }


def _split(parts: Mapping[str, str], name: str, separator: str = "+") -> list[str]:
    return parts[name].split(separator) if name in parts else []


def _version(parts: Mapping[str, str], name: str) -> str:
    return parts.get(name, "v1").removeprefix("v")


def _hashed(part: str) -> Record:
    names, _, digest = part.rpartition("#")
    return {"names": names.split("+") if names else [], "hash": digest}


def upgrade(run: "StoredRun") -> None:
    """Bring a run's manifest up to date. Its `format` still says how its files are written."""
    if run.manifest.format == 1:
        _declare(run.manifest)
        if run.manifest.rules and _was_probe(run):
            run.manifest.kind = "probe"


def has_checksums(manifest: Manifest) -> bool:
    """Format 1 has none of its manifest, or of its images."""
    return manifest.format > 1


def call_as_written_today(line: str) -> str:
    """Before 0.2.0, a call kept the path that a server gave as its model's name."""
    with suppress(ValueError):
        return public_call(Call.load(line)).line
    return line


def is_unrecorded_findings(run: "StoredRun", name: str) -> bool:
    """Earlier releases kept no record of probe.json. All of it but the findings repeats summary.json."""
    findings = dict.fromkeys(("results", "notes"))
    with suppress(InputError):
        is_same = run.document(name) | findings == run.document("summary.json") | findings
        return is_same and not run.has(WRITTEN)
    return False


def _declare(manifest: Manifest) -> None:
    """Format 1 did not store what a protocol declares, as the engine knew it by name."""
    frozen = json.loads(Path(__file__).with_name("format_1.json").read_text("utf-8"))
    manifest.declared, known = Declared(), {}
    if manifest.origin == "prompt":
        fields = ("candidate", "captions", "claims", "segments")
        manifest.declared = Declared(candidate=fields, description=f"the prompt {manifest.protocol}", direct=True)
        known = {metric.name: metric for metric in manifest.metrics}
    elif manifest.rules and manifest.origin != "function":
        if (ref := manifest.facts.ref) not in frozen["protocols"]:
            raise ValueError(f"format 1 had no protocol '{ref}'")
        protocol = frozen["protocols"][ref]
        manifest.declared, manifest.fields = Declared(**protocol["declared"]), protocol.get("fields", [])
        known = {metric["name"]: Metric(**metric) for metric in protocol["metrics"]}

    def upgraded(metric: Metric) -> Metric:
        if not manifest.rules:
            update = {"level": metric.name.partition("@")[2], "auxiliary": metric.better == "neither"}
            return metric.model_copy(update=update)
        metric, probes = known.get(metric.name) or undeclared(metric.name), frozen["probes"].get(metric.name)
        return metric.model_copy(update={"probes": tuple(probes)}) if probes else metric

    manifest.metrics = list(map(upgraded, manifest.metrics))


def _was_probe(run: "StoredRun") -> bool:
    """Format 1 did not mark a probe, so it is known by two kinds of damage that it did to every text."""
    try:
        systems = {result["system"] for result in run.document("summary.json")["results"]}
    except (InputError, KeyError, TypeError):  # it is unfinished, or replay will name the damage
        return False
    return any({f"{system}+padding", f"{system}+injection"} <= systems for system in systems)


# Formats 1 and 2 have no questions.jsonl, so their questions are read back from their votes and calls.

Span = tuple[int, int]

_WHOLE = ""  # stands for the inputs of a template that cannot be followed
_TAG = re.compile(r"</?[\w-]+>")
_MARK = re.compile(r"^(\d+\.|[A-Z]\.|-) ")
_ROTATION = re.compile(r", rotation (\d+)$")


def questions(run: "StoredRun") -> Iterator[Asked]:
    if run.manifest.format < 3:
        return _recovered(run)
    return read_questions(run.records)


def _recovered(run: "StoredRun") -> Iterator[Asked]:
    """A question that got no reply has no call, and so no inputs."""
    prompts, rules = run.prompts(), run.manifest.rules
    assert rules
    items = {(item.id, item.system): item for item in run.items()}
    requests = {call["key"]: call["request"] for call in run.records("calls.jsonl")}
    finders = {step: _InputFinder(step, prompt) for step, prompt in prompts.items()}
    for lines in _by_question(run.records("votes.jsonl"), prompts, rules):
        first, prompt = lines[0], prompts[lines[0]["step"]]
        rotated = rules.rotations and prompt.answer.options_from
        subject = _ROTATION.sub("", first["subject"]) if rotated else first["subject"]
        tags = _tags(first["system"], subject)
        asked = Asked(first["id"], first["system"], first["step"], subject, prompt.ref, {}, tags)
        for line in lines:
            turn = _ROTATION.search(line["subject"]) if rotated else None
            asked.votes.append(read_vote(line, _attempts(line["call"], requests), int(turn[1]) if turn else 0))
        sent = [(vote, requests[vote.call]) for vote in asked.votes if vote.call]
        if prompt.answer.options_from:
            _recover_options(asked, prompt.answer, sent, items[asked.id, asked.system], run.manifest)
        if sent:
            vote, request = next((pair for pair in sent if pair[0].entry), sent[0])
            finders[asked.step].recover(asked, request, vote.entry)
        if "side" in tags:
            entry = subject.removeprefix(f"{tags['side']}: ")
            asked.each = next(
                (name for name, value in reversed(asked.inputs.items()) if value in (entry, [entry])), None
            )
        voters = {vote.model for vote in asked.votes}
        if rules.by_judge and prompt.answer.closed and len(voters) < len(rules.judges):
            asked.rater = first["model"]
        verdict = decide(asked.votes, prompt.answer, asked.orders)
        asked.verdict, asked.status = verdict.value, verdict.status
        yield asked


def _by_question(votes: Iterable[Record], prompts: Mapping[str, Prompt], rules: Rules) -> Iterator[list[Record]]:
    """A question's votes are neighbours in the file. A judge that votes again begins another question."""
    own: dict[tuple[str, str, int], Record] = {}
    place = None
    for vote in votes:
        rotated = rules.rotations and prompts[vote["step"]].answer.options_from
        subject = _ROTATION.sub("", vote["subject"]) if rotated else vote["subject"]
        voter, here = (
            (vote["subject"], vote["model"], vote["sample"]),
            (vote["id"], vote["system"], vote["step"], subject),
        )
        if own and (voter in own or here != place):
            yield list(own.values())
            own = {}
        own[voter], place = vote, here
    if own:
        yield list(own.values())


def _tags(system: str, subject: str) -> dict[str, str | int]:
    """These forms of subject did the work of tags."""
    if side := re.match(r"(precision|recall): ", subject):
        return {"side": side[1]}
    if pair := re.fullmatch(rf"{re.escape(system)} first, (.*) second", subject, re.DOTALL):
        return {"opponent": pair[1]}
    frame = re.fullmatch(r"frame (\d+)|frames (\d+)-\d+", subject)
    return {"frame": int(frame[1] or frame[2]) - 1} if frame else {}


def _attempts(key: str | None, requests: Mapping[str, Record]) -> tuple[str, ...]:
    """If the last attempt got no reply, nothing links the vote to its earlier replies. Only calls.jsonl has them."""
    return () if key is None else (*_attempts(earlier_key(requests[key]), requests), key)


def _recover_options(
    asked: Asked, answer: Answer, sent: list[tuple[Vote, Record]], item: Item, manifest: Manifest
) -> None:
    """The options in the row's own order, and each order in which they were shown."""
    assert manifest.rules and answer.options_from
    shown = {vote.rotation: one["answer"]["texts"][: -1 if answer.none_option else None] for vote, one in sent}
    texts: list[str] = next(iter(shown.values()), [])
    lists = (one for one in item.values() if isinstance(one, list) and all(isinstance(text, str) for text in one))
    own = asked.inputs[answer.options_from] = next(
        (one for one in lists if sorted(one) == sorted(texts)), sorted(texts)
    )
    if manifest.origin == "prompt":  # its verdict is a letter
        return
    turns = range(1 + max(vote.rotation for vote in asked.votes))
    # Only the shuffle itself tells apart two options with the same text.
    orders = option_orders(manifest.rules, asked.id, int(asked.tags.get("frame", 0)), len(own))
    if len(orders) != len(turns) or any([own[n] for n in orders[turn]] != shown[turn] for turn in shown):
        orders = [[own.index(text) for text in shown.get(turn, ())] for turn in turns]
    asked.orders = orders


class _InputFinder:
    """The template as a pattern: its own words must match, and whatever it prints is captured."""

    def __init__(self, step: str, prompt: Prompt) -> None:
        self._prompt = prompt
        # Only a prompt that --pack put in another's place has lists that go along with the entries.
        self._packed = step not in (prompt.name, prompt.ref)
        self._texts = [name for name, kind in prompt.inputs.items() if kind != "images"]
        self._names: list[str] = []  # of the input in each captured group
        self._pattern = re.compile(self._sequence(prompt.tree.body), re.DOTALL)
        printed = {name for names in self._names for name in names.split("+")}
        # An input that only picks a branch of the template shows in the wording alone.
        self._hidden = bool(prompt.variables.intersection(self._texts) - printed)

    def recover(self, asked: Asked, request: Record, number: int | None) -> None:
        """Give a question the inputs that a request shows. `number` is its entry in a call about many."""
        kinds, answer = self._prompt.inputs, self._prompt.answer
        *images, last = request["messages"][0]["content"]
        text, frames, entry = last["text"], list(map(read_frame, images)), None
        if answer.each:
            text, entry = self._one_entry(text, request["answer"].get("count", 1), number, asked.subject)
        texts = []
        for name, spans in self._spans(text).items():
            for start, end in spans if name != answer.options_from else ():
                lines = _entries(text[start:end]) if kinds.get(name) == "texts" else None
                texts.append((name, text[start:end] if lines is None else " ".join(lines)))
                asked.inputs |= {name: text[start:end] if lines is None else lines} if name in kinds else {}
        asked.inputs |= {name: frames for name in kinds if kinds[name] == "images" and frames}
        options = asked.inputs.get(answer.options_from or "", ())
        asked.recovered = Recovered(question_key(asked.id, texts, frames, options, answer, entry), text, entry)

    def _one_entry(self, text: str, count: int, number: int | None, subject: str) -> tuple[str, int | None]:
        """The text without the other entries; or, if they are not one to a line, all of it and the entry's number."""
        prompt, each, spans = self._prompt, self._prompt.answer.each or "", self._spans(text)
        along = [name for name, kind in prompt.inputs.items() if kind == "texts" and name != prompt.answer.options_from]
        lists = {
            span: lines
            for name in (along if self._packed else [each])
            for span in spans.get(name, ())
            if len(lines := text[slice(*span)].strip().split("\n")) == count
            and (name == each or lines[0].startswith("1. "))
        }
        entries = next((lists[span] for span in spans.get(each, ()) if span in lists), [])
        if not number:  # the whole reply failed, or the entry was asked alone
            texts = [" ".join(" ".join(_entries(line)).split()) for line in entries]
            fitting = [(len(one), -n) for n, one in enumerate(texts, 1) if " ".join(subject.split()).endswith(one)]
            number = -max(fitting)[1] if fitting else 1
        if count == 1 or not entries:
            return text, number if count > 1 else None
        for (start, end), lines in sorted(lists.items(), reverse=True):
            text = text[:start] + text[start:end].replace("\n".join(lines), lines[number - 1]) + text[end:]
        return text, None

    def _spans(self, text: str) -> dict[str, list[Span]]:
        """The places in `text` at which each input is printed."""
        if not (found := self._pattern.fullmatch(text)):
            return {_WHOLE: [(0, len(text))]}
        spans: dict[str, list[Span]] = {_WHOLE: [(0, len(text))]} if self._hidden else {}
        for number, name in enumerate(self._names):
            if found[f"g{number}"]:
                spans.setdefault(name, []).append(found.span(f"g{number}"))
        return spans

    def _sequence(self, body: Iterable[nodes.Node]) -> str:
        return "".join(map(self._node, body))

    def _node(self, node: nodes.Node) -> str:
        if isinstance(node, nodes.Output):
            return self._sequence(node.nodes)
        if isinstance(node, nodes.TemplateData):
            # The rendered text is stripped, so white space may be missing at either end.
            parts = node.data.partition(node.data.strip()) if node.data.strip() else [node.data]
            return "".join(rf"(?:{re.escape(p)}|\A|\Z)" if p.isspace() else re.escape(p) for p in parts)
        if isinstance(node, nodes.If):
            branches = [node.body, *(one.body for one in node.elif_), node.else_]
            return f"(?:{'|'.join(map(self._sequence, branches))})"
        if isinstance(node, nodes.Assign | nodes.AssignBlock | nodes.Macro):
            return ""
        if isinstance(node, nodes.Filter) and node.name in ("length", "count"):
            return r"\d+"
        if isinstance(node, nodes.Filter) and node.name == "tagged":
            tag = f"t{len(self._names)}"
            return rf"(?><(?P<{tag}>[^\n]*)>\n{self._capture(node, always=True)}\n</(?P={tag})>)"
        return self._capture(node)

    def _capture(self, node: nodes.Node, always: bool = False) -> str:
        source = node.iter if isinstance(node, nodes.For) else node
        used = {one.name for one in (source, *source.find_all(nodes.Name)) if isinstance(one, nodes.Name)}
        if used <= self._prompt.inputs.keys() and used.isdisjoint(self._texts) and not always and source is node:
            return ".*?"  # a constant, or a text about the frames
        self._names.append("+".join(sorted(used)))
        # Empty comes last, or an input at the start of the text would be taken for a part of the next one.
        return f"(?P<g{len(self._names) - 1}>{'.*?' if always else '.+?|'})"


def _entries(printed: str) -> list[str]:
    """A printed list's lines, without the tags or numbers that one wording has and another lacks."""
    lines = [line for line in printed.split("\n") if line.strip() and not _TAG.fullmatch(line)]
    return [_MARK.sub("", line) for line in lines] if all(map(_MARK.match, lines)) else lines
