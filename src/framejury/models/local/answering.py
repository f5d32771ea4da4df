"""Answering a set of questions with a loaded model. It runs in the worker thread."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from framejury.media import frames
from framejury.models.faults import Unanswered
from framejury.models.local import loading, readout
from framejury.models.local.encoding import Encoded, Tokens, Unreadable
from framejury.models.local.network import Network, batches
from framejury.models.local.readout import Job
from framejury.schemas.errors import InputError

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
    with torch.inference_mode():
        _answer(network, by_frames.pop((), []), [])
        for shown, sharing in by_frames.items():
            try:
                images = frames.load(shown)
            except InputError as error:
                for job in sharing:
                    job.fail(error)
                continue
            for job in sharing:  # one at a time, to hold one job's pixels
                _answer(network, [job], images)


def _answer(network: Network, jobs: Sequence[Job], images: list[Any]) -> None:
    ready = [one for job in jobs if job.wanted and (one := _prepare(network, job, images))]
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
    try:
        if loading.fits(partial(work, network, batch)):
            return
        if len(batch) == 1:
            with network.row_by_row():  # one question may be several rows: rotations, dimensions, long options
                if not loading.fits(partial(work, network, batch)):
                    raise loading.too_long(batch[0].job.served_model)
            return
    except Unanswered as error:
        for one in batch:
            one.job.fail(error)
        return
    _in_halves(network, work, batch[: len(batch) // 2])
    _in_halves(network, work, batch[len(batch) // 2 :])


def _closed_batches(network: Network, ready: list[_Ready]) -> Iterator[list[_Ready]]:
    """A shared prefix is read once for a batch, so only what follows it counts towards the batch's size."""
    for prefix, group in network.alike(ready, lambda one: one.prompts[0]):
        yield from batches(group, partial(_own_tokens, len(prefix)), network.budget)


def _own_tokens(shared: int, one: _Ready) -> int:
    return one.tokens - shared


def _prepare(network: Network, job: Job, images: list[Any]) -> _Ready | None:
    """The job as tokens, or None after settling one that the model cannot take."""
    encoder, question = network.encoder, job.question
    probes = readout.probes(question) if question.answer.closed else []
    try:
        texts = [probe.text for probe in probes] or [question.text]
        prompts = [encoder.encode(text, images, question.answer.closed, readout.opening(question)) for text in texts]
        options = [
            {option: {encoder.option(form) for form in forms} for option, forms in probe.spellings.items()}
            for probe in probes
        ]
        if any(len(_endings(each)) < sum(map(len, each.values())) for each in options):
            raise Unreadable("This model's vocabulary cannot tell two of the options apart. Rename them.")
    except Unreadable as error:
        job.settle(text=str(error), finish="refusal")
        return None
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
        job, kind = one.job, one.job.question.answer
        logs = [readout.option_logs(each, next(scores)) for each in one.options]
        blind = [
            readout.option_logs(each, network.score_blind(probe.text, sizes, _endings(each)))
            for probe, each in zip(one.probes, one.options, strict=True)
            if sizes and kind.texts
        ]
        chances = readout.probabilities(kind, one.probes, logs, blind)
        text = json.dumps({"answer": readout.choose(kind, chances, job.temperature, job.seed)})
        job.settle(text=text, probabilities=chances, input_tokens=one.tokens)


def _write(network: Network, batch: list[_Ready]) -> None:
    first = batch[0]
    counts = [one.job.question.answer.count for one in batch]
    made = network.generate([one.prompts[0] for one in batch], counts, first.cap, first.job.temperature, first.job.seed)
    for one, (text, length, ended) in zip(batch, made, strict=True):
        cap = one.job.max_tokens or DEFAULT_MAX_TOKENS
        # Where the context ran out before the cap did, a higher cap would not help.
        finish = "stop" if ended else "length" if one.cap == cap else "too-long"
        one.job.settle(text=text, finish=finish, input_tokens=one.tokens, output_tokens=length, max_tokens=cap)
