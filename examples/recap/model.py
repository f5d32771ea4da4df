"""Video ReCap: an aligner and a text decoder, made by adding trainable cross-attention to frozen networks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from backbones import FIRST_LEVEL, HEADS, LAYERS, PAD, WIDTH, Backbones, next_token_loss
from inputs import LEVELS
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

QUERIES = 8
SLOTS = 48  # a feature's place in its span is one of this many
Features = list[Tensor]  # for one span: a (vectors, WIDTH) tensor for each clip or text that it reads, in time order


class CrossAttention(nn.Module):
    """With `gated`, the block starts closed, so that the frozen layer after it at first sees what it always saw."""

    def __init__(self, gated: bool):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.norm = nn.LayerNorm(WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.gates = nn.Parameter(torch.zeros(2)) if gated else None

    def forward(self, states: Tensor, memory: Tensor, padding: Tensor | None) -> Tensor:
        first, second = (1, 1) if self.gates is None else self.gates.tanh()
        states = states + first * self.attention(self.norm(states), memory, memory, padding, need_weights=False)[0]
        return states + second * self.feed(states)


@contextmanager
def attending(layers: nn.ModuleList, blocks: nn.ModuleList, memory: Tensor, padding: Tensor | None = None) -> Iterator:
    """Inside this context, each frozen layer's input first passes through its cross-attention block."""
    with ExitStack() as hooks:
        for layer, block in zip(layers, blocks, strict=True):
            hook = layer.register_forward_pre_hook(lambda _, args, b=block: (b(args[0], memory, padding), *args[1:]))
            hooks.enter_context(hook)
        yield


class Aligner(nn.Module):
    """Turns any number of features into QUERIES vectors: learnt queries read them from inside the frozen DistilBERT."""

    def __init__(self):
        super().__init__()
        self.queries = nn.Parameter(torch.randn(1, QUERIES, WIDTH))
        self.slots = nn.Embedding(SLOTS, WIDTH)
        self.blocks = nn.ModuleList(CrossAttention(gated=False) for _ in range(LAYERS))

    def forward(self, bert: nn.Module, batch: list[Features]) -> Tensor:
        slots = [[n * SLOTS // len(parts) for n, part in enumerate(parts) for _ in range(len(part))] for parts in batch]
        slots = pad_sequence([torch.tensor(row) for row in slots], batch_first=True, padding_value=-1)
        memory = pad_sequence([torch.cat(parts) for parts in batch], batch_first=True) + self.slots(slots.clamp(0))
        with attending(bert.transformer.layer, self.blocks, memory, slots < 0):
            return bert(inputs_embeds=self.queries.expand(len(batch), -1, -1)).last_hidden_state


class ReCap(nn.Module):
    """One set of weights for all three levels. A text's first token tells the decoder which level to write."""

    def __init__(self, backbones: Backbones):
        super().__init__()
        self.backbones = backbones
        self.video_aligner, self.text_aligner = Aligner(), Aligner()
        self.blocks = nn.ModuleList(CrossAttention(gated=True) for _ in range(LAYERS))

    def reading(self, video: list[Features], below: list[Features] | None):
        """A context in which GPT-2 attends to the video, and to the texts of the level below if there are any."""
        bert = self.backbones.bert.distilbert
        aligned = [self.video_aligner(bert, video), *([self.text_aligner(bert, below)] if below else [])]
        return attending(self.backbones.gpt.transformer.h, self.blocks, torch.cat(aligned, 1))

    def loss(self, video: list[Features], below: list[Features] | None, ids: Tensor) -> Tensor:
        with self.reading(video, below):
            return next_token_loss(self.backbones.gpt(ids, attention_mask=ids != PAD, use_cache=False).logits, ids)

    @torch.no_grad()
    def write(self, video: list[Features], below: list[Features] | None, level: str) -> list[str]:
        """Greedy decoding, up to the length of the longest training text."""
        start = torch.full((len(video), 1), FIRST_LEVEL + LEVELS.index(level))
        with self.reading(video, below):
            ids = self.backbones.gpt.generate(
                start, attention_mask=torch.ones_like(start), max_new_tokens=self.backbones.longest, pad_token_id=PAD
            )
        return [self.backbones.decode(row) for row in ids.tolist()]
