"""Tiny stand-ins for the paper's three pretrained networks. They learn from the training set, and are frozen."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
import transformers
from inputs import FRAMES, LEVELS, MAX_BYTES, SIDE, Span
from tokenizers import ByteLevelBPETokenizer
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

WIDTH, LAYERS, HEADS, BATCH = 64, 2, 4, 32
PAD, END, MASK, FIRST_LEVEL = range(4)  # a text starts with its level's token, and words come after those
FIRST_WORD = FIRST_LEVEL + len(LEVELS)


def optimise(name: str, module: nn.Module, loss: Callable[[list[Span]], Tensor], batches: Sequence[list[Span]]) -> None:
    """One AdamW step for each batch. The rate rises for the first 5% of the steps, and falls to 0 in the last 20%."""
    weights, steps = [weight for weight in module.parameters() if weight.requires_grad], len(batches)
    optimiser = torch.optim.AdamW(weights, fused=True)
    for step, batch in enumerate(progress := tqdm(batches, name, disable=None)):
        optimiser.param_groups[0]["lr"] = 2e-3 * min(1, 20 * (step + 1) / steps, 5 * (1 - step / steps))
        optimiser.zero_grad()
        (value := loss(batch)).backward()
        nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        progress.set_postfix(loss=value.item(), refresh=False)


def next_token_loss(logits: Tensor, ids: Tensor) -> Tensor:
    return cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten(), ignore_index=PAD)


class Backbones(nn.Module):
    def __init__(self, texts: list[str]):
        super().__init__()
        self.tokenizer = ByteLevelBPETokenizer(add_prefix_space=True)
        self.tokenizer.train_from_iterator(texts, vocab_size=2000, show_progress=False)
        self.longest = max(len(self.tokenizer.encode(text)) for text in texts)
        self.vocabulary = FIRST_WORD + self.tokenizer.get_vocab_size()
        size = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
        size["initializer_range"] = 0.08  # the usual 0.02 suits networks that are ten times as wide
        text = size | {"vocab_size": self.vocabulary, "max_position_embeddings": MAX_BYTES + 4}
        video = {"image_size": SIDE, "patch_size": SIDE // 2, "num_frames": FRAMES, "intermediate_size": 4 * WIDTH}
        bert = {"hidden_dim": 4 * WIDTH, "dropout": 0.0, "attention_dropout": 0.0}
        gpt = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "bos_token_id": None, "eos_token_id": END}
        self.timesformer = transformers.TimesformerModel(transformers.TimesformerConfig(**size, **video))
        nn.init.normal_(self.timesformer.embeddings.time_embeddings, std=0.5)  # zeros would hide the order of frames
        self.bert = transformers.DistilBertForMaskedLM(transformers.DistilBertConfig(**text, **bert))
        self.gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(**text, **gpt))

    def encode(self, texts: list[str], levels: list[str]) -> Tensor:
        rows = (
            [FIRST_LEVEL + LEVELS.index(level), *(FIRST_WORD + n for n in self.tokenizer.encode(text).ids), END]
            for text, level in zip(texts, levels, strict=True)
        )
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=PAD)

    def decode(self, ids: list[int]) -> str:
        ids = ids[: ids.index(END)] if END in ids else ids
        return self.tokenizer.decode([n - FIRST_WORD for n in ids if n >= FIRST_WORD]).strip()

    def targets(self, spans: list[Span]) -> Tensor:
        return self.encode([span.text for span in spans], [span.level for span in spans])

    def see(self, clips: list[Span]) -> Tensor:
        """Dense features: for each clip, one vector for the whole and then one for each patch of each frame."""
        pixels = torch.from_numpy(np.stack([clip.frames for clip in clips])).permute(0, 1, 4, 2, 3)
        return self.timesformer(pixels / 127.5 - 1).last_hidden_state

    def pretrain(self, train: list[Span], steps: int, rng: random.Random) -> None:
        head = nn.Linear(WIDTH, self.vocabulary)

        def words_of_the_clip(clips: list[Span]) -> Tensor:
            present = torch.zeros(len(clips), self.vocabulary).scatter(1, self.targets(clips), 1)
            return binary_cross_entropy_with_logits(head(self.see(clips)[:, 0]), present) * self.vocabulary

        def masked_words(spans: list[Span]) -> Tensor:
            ids = self.targets(spans)
            hidden = (torch.rand(ids.shape) < 0.15) & (ids != PAD)
            return cross_entropy(self.bert(ids.masked_fill(hidden, MASK), ids != PAD).logits[hidden], ids[hidden])

        def next_words(spans: list[Span]) -> Tensor:
            ids = self.targets(spans)
            return next_token_loss(self.gpt(ids, attention_mask=ids != PAD).logits, ids)

        levels = [[span for span in train if span.level == level] for level in LEVELS]
        clips = [rng.choices(levels[0], k=BATCH) for _ in range(steps)]
        texts = [[rng.choice(rng.choice(levels)) for _ in range(BATCH)] for _ in range(steps // 4)]
        optimise("TimeSformer", nn.ModuleList([self.timesformer, head]), words_of_the_clip, clips)
        optimise("DistilBERT", self.bert, masked_words, texts)
        optimise("GPT-2", self.gpt, next_words, texts)
        self.requires_grad_(False).eval()
