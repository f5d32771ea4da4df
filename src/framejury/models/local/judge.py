"""A local judge, of one model or of several joined as local/A+B: its identity, and the thread that answers."""

import asyncio
import atexit
import gc
import json
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from statistics import fmean

from framejury.models.local import readout
from framejury.models.local.checkpoint import find
from framejury.models.local.readout import Job, windows
from framejury.schemas.call import Question, Reply
from framejury.schemas.errors import InputError, RunStopped, missing_extra
from framejury.schemas.settings import Model

_WRITES_TEXT = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForImageTextToText")
_GATHER = 0.02  # seconds to wait for more questions to batch
_LOADING = threading.Lock()  # transformers' lazy imports and its loader are not thread-safe


class LocalJudge:
    """A transformers model in this process. It is found at once, and loaded by the first `reply`."""

    def __init__(self, model: Model, *, offline: bool = False) -> None:
        self._model, self._found = model, find(model, model.name.removeprefix("local/"), offline)
        self.sees_images, kinds = self._found.sees_images, self._found.config.get("architectures") or []
        self.only_matches = self._found.model_type == "siglip"  # SigLIP 2 too, at a fixed resolution
        self.only_compares = kinds == ["BertModel"]  # a sentence encoder
        self.reads_pairs = self.only_compares or bool(self._found.classifies and self._found.entailment_labels)
        for kind in [] if self.reads_pairs else kinds:
            if not kind.endswith("SiglipModel" if self.only_matches else _WRITES_TEXT):
                raise InputError(f"{model.name} is a {kind}, which writes no text. Use an instruction-tuned model.")
        if self.reads_pairs:
            calibration = readout.SIMILARITY_CALIBRATION if self.only_compares else readout.ENTAILMENT_CALIBRATION
        else:
            calibration = readout.DUAL_CALIBRATION if self.only_matches else readout.CALIBRATION
        self.fingerprint = {"revision": self._found.revision, "precision": model.precision, "calibration": calibration}
        self._worker: tuple[threading.Thread, SimpleQueue[Job | None], threading.Event] | None = None

    def check(self, question: Question) -> None:
        """Raise `InputError` if this kind of model cannot take the question. It does not load the model."""
        name = self._model.name
        if question.frames and not self.sees_images:
            raise InputError(f"{name} reads only text, and this prompt has images. Use a vision model.")
        if self.reads_pairs and not question.pair:
            raise InputError(
                f"{name} is an entailment classifier: it writes nothing, and answers only a step that declares its "
                "'entailment' (see docs/local-models.md). Use a chat model, or add that to the prompt's header."
            )
        if question.pair and self._found.classifies and self._found.entailment_labels[2] is None:
            _, neutral, contradicted = question.pair.options
            if neutral != contradicted:
                raise InputError(
                    f"{name} has no label for contradiction, so it could never answer '{contradicted}'. "
                    "Use a classifier with the labels entailment, neutral and contradiction."
                )
        if self.only_matches and not (question.answer.texts and len(question.frames) == 1):
            raise InputError(
                f"{name} is a dual encoder: it can only choose among lettered options for one image, as in "
                "caption-matching. Name a chat model with -m."
            )

    async def reply(self, question: Question, *, temperature: float, max_tokens: int | None, seed: int) -> Reply:
        """Answer one question. Those awaited together are batched, so await many."""
        self.check(question)
        name = self._model.name
        if self._worker is None:
            if not (find_spec("torch") and find_spec("transformers")):
                raise missing_extra(name, "local")
            queue, closed = SimpleQueue[Job | None](), threading.Event()
            # A daemon, so that Ctrl-C need not wait for a download.
            thread = threading.Thread(target=self._serve, args=(queue, closed), name=name, daemon=True)
            self._worker = thread, queue, closed
            thread.start()
            atexit.register(self.close)
        job = Job(question, temperature, max_tokens, seed, f"{name}@{self._found.revision[:12]}")
        self._worker[1].put(job)
        return await asyncio.wrap_future(job.future)

    def close(self, collect: bool = True) -> None:
        """Abandon unanswered questions and free the model. A later `reply` loads it again."""
        if self._worker:
            (thread, queue, closed), self._worker = self._worker, None
            atexit.unregister(self.close)
            closed.set()
            queue.put(None)
            thread.join(timeout=3)  # it stops at the next layer; exiting in mid-layer would abort Python
            if collect:
                gc.collect()

    def _serve(self, queue: "SimpleQueue[Job | None]", closed: threading.Event) -> None:
        def pulse() -> None:
            if closed.is_set():
                raise RunStopped(f"{self._model.name} was closed before it answered.")

        answer = None
        while job := queue.get():
            time.sleep(_GATHER)
            jobs = [job]
            try:
                pulse()
                with _LOADING:
                    answer = answer or self._load(pulse)
                jobs += _drain(queue)
                answer(jobs)
            except Exception as error:  # whatever it is, the callers must hear of it
                for job in jobs + _drain(queue):
                    job.fail(error)

    def _load(self, pulse: Callable[[], None]) -> Callable[[Sequence[Job]], None]:
        import torch

        from framejury.models.local.answering import answer
        from framejury.models.local.classifying import Classifier, Matcher, Similarity, one_at_a_time
        from framejury.models.local.network import Network

        how = self._found, self._model.precision, pulse
        work: Callable[[Sequence[Job]], None]
        if self.only_compares or self.only_matches:
            work = partial(one_at_a_time, (Similarity(*how) if self.only_compares else Matcher(*how)).answer)
        else:
            work = Classifier(*how).answer if self.reads_pairs else partial(answer, Network(*how))
        return torch.inference_mode()(work)  # type: ignore[no-any-return]


def _drain(queue: "SimpleQueue[Job | None]") -> list[Job]:
    waiting = [queue.get() for _ in range(queue.qsize())]
    if None in waiting:
        queue.put(None)
    return [job for job in waiting if job]


# The classifier notices a wrong detail, Flan-T5 grades a claim that is partly right, and the encoder tells a related
# text from an unrelated one. A released name never changes its meaning.
NAMED = {
    "claim-checker.v1": "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli+google/flan-t5-base:2"
    "+sentence-transformers/all-MiniLM-L6-v2"
}
_MEMBER = re.compile(r"(?:local/)?(?P<source>.*?)(?::(?P<weight>[-\d.]*))?")
_WINDOW = 500  # words


def local_judge(model: Model, *, offline: bool = False) -> "LocalJudge | Ensemble":
    """The judge that a local/ name stands for. A hub id has no + in it, but a folder's name may."""
    source = model.name.removeprefix("local/")
    if source in NAMED or ("+" in source and not Path(source).expanduser().is_dir()):
        return Ensemble(model, NAMED.get(source, source), offline)
    if (judge := LocalJudge(model, offline=offline)).only_compares:
        raise InputError(
            f"{model.name} is a sentence encoder, which writes no text and cannot see a negation. Use an "
            "instruction-tuned model or an entailment classifier, or join it to one with +."
        )
    return judge


class Ensemble:
    """Several local models, used like one `LocalJudge`. It has one vote, from the mean of their probabilities.

    Models that read no prompt take part only where a step declares `entailment`.
    """

    def __init__(self, model: Model, members: str, offline: bool) -> None:
        self._name, listed = model.name, [_MEMBER.fullmatch(part) for part in members.split("+")]
        revisions = model.revision.split("+") if model.revision else [None] * len(listed)
        if len(revisions) != len(listed):
            raise InputError(f"{model.name} is {len(listed)} models. Give a revision for each, joined by +.")
        self._weights: dict[LocalJudge, int] = {}
        for member, revision in zip(filter(None, listed), revisions, strict=True):
            weight = member["weight"]
            if member["source"] in ("", *NAMED) or not (weight is None or re.fullmatch(r"[1-9]\d?", weight)):
                raise InputError(
                    f"{model.name}: '{member[0]}' cannot be joined. Write local/A+B:2, where A and B are hub ids or "
                    "folders, and a weight is a whole number from 1 to 99."
                )
            own = model.model_copy(update={"name": f"local/{member['source']}", "revision": revision})
            self._weights[LocalJudge(own, offline=offline)] = int(weight or 1)
        if all(one.only_compares for one in self._weights):
            raise InputError(f"{model.name} has only sentence encoders. Add an entailment classifier with +.")
        self.fingerprint = {
            "models": members,
            "revision": "+".join(one.fingerprint["revision"] for one in self._weights),
            "precision": model.precision,
            "calibration": "+".join(one.fingerprint["calibration"] for one in self._weights),
        }
        if model.name == f"local/{members}":
            del self.fingerprint["models"]  # its name says it

    def check(self, question: Question) -> None:
        """Raise `InputError` if the models cannot take the question."""
        if not question.answer.closed:
            raise InputError(f"{self._name} averages probabilities, and cannot write. Name a model with --decomposer.")
        for one in self._asked(question):
            one.check(question)

    async def reply(self, question: Question, *, temperature: float, max_tokens: int | None, seed: int) -> Reply:
        """If one model cannot read the question the judge cannot, as a mean of the rest would be another measure."""
        self.check(question)
        asked = self._asked(question)
        replies = await asyncio.gather(*(_read(one, question) for one in asked))
        revisions = "+".join(one.fingerprint["revision"][:12] for one in self._weights)
        served = {"served_model": f"{self._name}@{revisions}"}
        if failed := [reply for reply in replies if not reply.probabilities]:
            return failed[0].model_copy(update=served)
        each, weights = [reply.probabilities or {} for reply in replies], [self._weights[one] for one in asked]
        chances = {
            field: {option: round(fmean([one[field][option] for one in each], weights), 6) for option in options}
            for field, options in each[0].items()
        }
        text = json.dumps({"answer": readout.choose(question.answer, chances, temperature, seed)})
        tokens = sum(reply.input_tokens or 0 for reply in replies)
        return replies[0].model_copy(update=served | {"text": text, "probabilities": chances, "input_tokens": tokens})

    def close(self) -> None:
        """Free the models. One collection serves them all, as it walks every object of torch."""
        loaded = [one for one in self._weights if one._worker]
        for one in loaded:
            one.close(collect=one is loaded[-1])

    def _asked(self, question: Question) -> list[LocalJudge]:
        return [one for one in self._weights if question.pair or not one.reads_pairs] or list(self._weights)


async def _read(judge: LocalJudge, question: Question) -> Reply:
    """A prompt that is too long is put again with each window of its premise, and the best support stands."""

    async def ask(one: Question) -> Reply:
        return await judge.reply(one, temperature=0, max_tokens=None, seed=0)

    reply, pair = await ask(question), question.pair
    if reply.finish != "too-long" or judge.reads_pairs or not pair or pair.premise not in question.text:
        return reply
    parts = windows(pair.premise, [word.start() for word in re.finditer(r"\S+", pair.premise)] or [0], _WINDOW)
    texts = (question.text.replace(pair.premise, part, 1) for part in parts)
    replies = await asyncio.gather(*(ask(replace(question, text=text)) for text in texts))
    read = [(one.probabilities["answer"][pair.options[0]], n) for n, one in enumerate(replies) if one.probabilities]
    return replies[max(read)[1]] if len(read) == len(replies) else reply
