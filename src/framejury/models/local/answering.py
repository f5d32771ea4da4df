"""Answering a set of questions with a loaded model. It runs in the worker thread."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from framejury.media import frames
from framejury.models.local import loading, readout
from framejury.models.local.encoding import Encoded, Tokens, Unreadable
from framejury.models.local.network import Network, batches
from framejury.models.local.readout import Job, failing_only

DEFAULT_MAX_TOKENS = 512


class _Ready(NamedTuple):
    job: Job
    probes: list[readout.Probe]  # none for a list or text answer
    prompts: list[Encoded]
    options: list[dict[str, set[Tokens]]]  # for each probe
    cap: int = 0

    @property
    def tokens(self) -> int:
        return sum(len(prompt.tokens) for prompt in self.prompts)


def answer(network: Network, jobs: Sequence[Job]) -> None:
    """Settle every job, each as soon as its batch is done."""
    by_frames = defaultdict(list)
    for job in jobs:
        by_frames[job.question.frames].append(job)
    _answer(network, by_frames.pop((), []), [])
    for shown, sharing in by_frames.items():
        with failing_only(*sharing):
            images = frames.load(shown)
            for job in sharing:  # one at a time, to hold one job's pixels
                _answer(network, [job], images)


def _answer(network: Network, jobs: Sequence[Job], images: list[Any]) -> None:
    ready = []
    for job in jobs:
        with failing_only(job):
            if job.wanted and (prepared := _prepare(network, job, images)):
                ready.append(prepared)
    for batch in _closed_batches(network, [one for one in ready if one.probes]):
        _in_halves(network, partial(_read, sizes=tuple(image.size for image in images)), batch)
    writing = defaultdict(list)
    for n, one in enumerate(one for one in ready if not one.probes):
        writing[one.cap, n if one.job.temperature else None].append(one)  # a sample has its own seed
    for alike in writing.values():
        # A step of generation costs about the same for one row as for many, so these batches are larger.
        for batch in batches(alike, lambda one: one.tokens + one.cap, 4 * network.budget):
            _in_halves(network, _write, batch)


def _in_halves(network: Network, work: Callable[[Network, list[_Ready]], None], batch: list[_Ready]) -> None:
    """Do a batch, halving it for as long as memory runs out. Scores that are not numbers fail this batch alone."""
    if not (batch := [one for one in batch if one.job.wanted]):
        return
    with failing_only(*(one.job for one in batch)):
        if loading.fits(partial(work, network, batch)):
            return
        if len(batch) > 1:
            _in_halves(network, work, batch[: len(batch) // 2])
            _in_halves(network, work, batch[len(batch) // 2 :])
            return
        with network.row_by_row():  # one question may be several rows: rotations, dimensions, long options
            if not loading.fits(partial(work, network, batch)):
                raise loading.too_long(batch[0].job.served_model)


def _closed_batches(network: Network, ready: list[_Ready]) -> Iterator[list[_Ready]]:
    """A shared prefix is read once for a batch, so only what follows it counts towards the batch's size."""
    for prefix, group in network.alike(ready, lambda one: one.prompts[0].tokens):
        yield from batches(group, lambda one: one.tokens - len(prefix), network.budget)  # noqa: B023


def _prepare(network: Network, job: Job, images: list[Any]) -> _Ready | None:
    """The job as tokens, or None after settling one that is too long."""
    encoder, question = network.encoder, job.question
    probes = readout.probes(question) if question.answer.closed else []
    texts = [probe.text for probe in probes] or [question.text]
    prompts = [encoder.encode(text, images, question.answer.closed, readout.opening(question)) for text in texts]
    options = [
        {option: {encoder.option(form) for form in forms} for option, forms in probe.spellings.items()}
        for probe in probes
    ]
    if any(len(_endings(each)) < sum(map(len, each.values())) for each in options):
        raise Unreadable("This model's vocabulary cannot tell two of the options apart. Rename them.")
    room = min(map(network.room, prompts))
    if room < max((len(ending) for each in options for ending in _endings(each)), default=1):
        job.settle(text="", finish="too-long", input_tokens=max(len(prompt.tokens) for prompt in prompts))
        return None
    return _Ready(job, probes, prompts, options, min(job.max_tokens or DEFAULT_MAX_TOKENS, room))


def _endings(options: dict[str, set[Tokens]]) -> tuple[Tokens, ...]:
    return tuple(sorted(set().union(*options.values())))


def _read(network: Network, batch: list[_Ready], sizes: tuple[tuple[int, int], ...]) -> None:
    asked = [(p, _endings(each)) for one in batch for p, each in zip(one.prompts, one.options, strict=True)]
    scores = iter(network.score(asked))
    for one in batch:
        kind = one.job.question.answer
        logs = [readout.option_logs(each, next(scores)) for each in one.options]
        blind = [
            readout.option_logs(each, network.score_blind(probe.text, sizes, _endings(each)))
            for probe, each in zip(one.probes, one.options, strict=True)
            if sizes and kind.texts
        ]
        one.job.answer(readout.probabilities(kind, one.probes, logs, blind), one.tokens)


def _write(network: Network, batch: list[_Ready]) -> None:
    first = batch[0]
    counts = [one.job.question.answer.count for one in batch]
    made = network.generate([one.prompts[0] for one in batch], counts, first.cap, first.job.temperature, first.job.seed)
    for one, (text, length, ended) in zip(batch, made, strict=True):
        cap = one.job.max_tokens or DEFAULT_MAX_TOKENS
        # Where the context ran out before the cap did, a higher cap would not help.
        finish = "stop" if ended else "length" if one.cap == cap else "too-long"
        one.job.settle(text=text, finish=finish, input_tokens=one.tokens, output_tokens=length, max_tokens=cap)
