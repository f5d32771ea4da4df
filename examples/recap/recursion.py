"""What each level reads, the order in which the levels are trained, and captioning from the bottom up."""

import random

import torch
from backbones import BATCH, PAD, Backbones, optimise
from inputs import LEVELS, Span
from model import Features, ReCap
from torch import Tensor

SAMPLED = {"segment": 3, "video": 6}  # clips, spread evenly over the span
Encoded = dict[Span, Tensor]


def in_batches(spans: list[Span], level: str) -> list[list[Span]]:
    spans = [span for span in spans if span.level == level]
    return [spans[start : start + 128] for start in range(0, len(spans), 128)]


def encode_clips(backbones: Backbones, spans: list[Span]) -> Encoded:
    return {
        clip: row for batch in in_batches(spans, "clip") for clip, row in zip(batch, backbones.see(batch), strict=True)
    }


def encode_texts(backbones: Backbones, spans: list[Span], texts: list[str]) -> Encoded:
    ids = backbones.encode(texts, [span.level for span in spans])[:, : backbones.gpt.config.n_positions]
    states = backbones.bert.distilbert(ids, ids != PAD).last_hidden_state
    return {span: row[kept] for span, row, kept in zip(spans, states, ids != PAD, strict=True)}


def video_features(span: Span, clips: Encoded) -> Features:
    """Dense features for a clip. For a segment or a video, one vector for each of a few of its clips."""
    if span.level == "clip":
        return [clips[span]]
    inside, count = span.clips(), SAMPLED[span.level]
    return [clips[inside[int((n + 0.5) * len(inside) / count)]][:1] for n in range(count)]


def features(batch: list[Span], clips: Encoded, texts: Encoded | None) -> tuple[list[Features], list[Features] | None]:
    below = [[texts[part] for part in span.parts] for span in batch] if texts and batch[0].parts else None
    return [video_features(span, clips) for span in batch], below


def curriculum(train: list[Span], steps: int, rng: random.Random) -> list[list[Span]]:
    """Batches of clips, then of segments, then of videos. Every fourth is of an earlier level, to retain it."""
    levels = [[span for span in train if span.level == level] for level in LEVELS]
    order = [rng.randrange(stage) if stage and step % 4 == 3 else stage for stage in range(3) for step in range(steps)]
    return [rng.choices(levels[level], k=BATCH) for level in order]


def fit(name: str, model: ReCap, train: list[Span], batches: list[list[Span]], clips: Encoded, recursive: bool) -> None:
    """In training, a level reads the references of the level below."""
    backbones, texts = model.backbones, {}
    for batch in [*in_batches(train, "clip"), *in_batches(train, "segment")] if recursive else []:
        texts |= encode_texts(backbones, batch, [span.text for span in batch])
    optimise(name, model, lambda batch: model.loss(*features(batch, clips, texts), backbones.targets(batch)), batches)


@torch.no_grad()
def caption(model: ReCap, spans: list[Span], clips: Encoded, recursive: bool) -> dict[Span, str]:
    """A level reads what the model itself wrote for the level below. No reference is read here."""
    written, texts = {}, {}
    for level in LEVELS:
        for batch in in_batches(spans, level):
            own = model.write(*features(batch, clips, texts), level)
            written |= zip(batch, own, strict=True)
            if recursive:
                texts |= encode_texts(model.backbones, batch, own)
    return written
