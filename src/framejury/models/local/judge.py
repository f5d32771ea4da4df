"""A local judge: its identity, and the thread that gathers its questions and holds its model."""

import asyncio
import atexit
import gc
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from queue import SimpleQueue

from framejury.models.local.checkpoint import find
from framejury.models.local.job import Job
from framejury.models.local.readout import CALIBRATION, DUAL_CALIBRATION, ENTAILMENT_CALIBRATION, SIMILARITY_CALIBRATION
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
            calibration = SIMILARITY_CALIBRATION if self.only_compares else ENTAILMENT_CALIBRATION
        else:
            calibration = DUAL_CALIBRATION if self.only_matches else CALIBRATION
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
                "caption-matching. Use a chat model, or leave out -m."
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

    def close(self) -> None:
        """Abandon unanswered questions and free the model. A later `reply` loads it again."""
        if self._worker:
            (thread, queue, closed), self._worker = self._worker, None
            atexit.unregister(self.close)
            closed.set()
            queue.put(None)
            thread.join(timeout=3)  # it stops at the next layer; exiting in mid-layer would abort Python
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
        from framejury.models.local.answering import answer
        from framejury.models.local.classifying import Classifier
        from framejury.models.local.matching import Matcher
        from framejury.models.local.network import Network
        from framejury.models.local.similarity import Similarity

        how = self._found, self._model.precision, pulse
        if self.reads_pairs:
            return (Similarity if self.only_compares else Classifier)(*how).answer
        return Matcher(*how).answer if self.only_matches else partial(answer, Network(*how))


def _drain(queue: "SimpleQueue[Job | None]") -> list[Job]:
    waiting = [queue.get() for _ in range(queue.qsize())]
    if None in waiting:
        queue.put(None)
    return [job for job in waiting if job]
