"""Faster float32 passes on a CPU, which change a probability only by rounding error.

They use torch's public functions, and a model's layers under the names that its checkpoint gives them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention as attend
from transformers.activations import NewGELUActivation

from framejury.models.local.checkpoint import PINNED, Checkpoint

TOKENS = 1200  # in a pass of an encoder; larger passes leave the processor's cache, and smaller ones wait for weights
T5, DEBERTA = "google/flan-t5-base", "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """Multiplied by oneDNN. On an AMD processor with AVX-512 that is twice as fast as MKL, torch's own choice."""

    def forward(self, rows: Any) -> Any:
        if rows.numel() <= 256 * self.in_features and rows.dim() <= 5:  # `to_mkldnn` takes no more
            return functional.linear(rows.to_mkldnn(), self.weight, self.bias).to_dense()
        # A 1 x 1 convolution copies no rows. Dilation changes nothing in it, but has torch always choose oneDNN.
        image = rows.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        found = functional.conv2d(image, self.weight[..., None, None], self.bias, dilation=2)
        return found.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


def use_faster_layers(model: Any) -> None:
    wide = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    for name, layer in list(model.named_modules()) if _suits(model) else ():
        if type(layer) is NewGELUActivation:  # eight operations, which torch has as one
            model.set_submodule(name, torch.nn.GELU("tanh"))
        elif type(layer) is torch.nn.Linear and wide:
            faster = Linear(layer.in_features, layer.out_features, device="meta")
            faster.weight, faster.bias = layer.weight, layer.bias
            model.set_submodule(name, faster)
    # Once glibc has freed a block this large, it keeps the layers' memory instead of returning it after each one.
    torch.empty(31 << 20, dtype=torch.uint8)


def is_default(model: Any, found: Checkpoint, name: str) -> bool:
    """The passes below are written for the pinned models alone, as others of their kind differ in their settings."""
    return found.revision == PINNED[name] and _suits(model)


def _suits(model: Any) -> bool:
    return bool(model.device.type == "cpu" and model.dtype == torch.float32)


def t5_logits(model: Any, states: Any, mask: Any, ids: Any) -> Any:
    """Flan-T5's decoder, for a reply of up to 16 tokens.

    transformers projects every token of the prompt in every layer. The same products in another order project only
    the reply. Letters: b row, t token of the reply, h head, k its width, d the model's.
    """
    decoder, heads = model.decoder, (model.config.num_heads, -1)
    back = _distances(ids.shape[1])
    near = decoder.block[0].layer[0].SelfAttention.relative_attention_bias(back.clamp(min=0)).permute(2, 0, 1)
    near, hidden = near.masked_fill(back < 0, -math.inf), model.get_input_embeddings()(ids)
    for own, cross, last in (block.layer for block in decoder.block):
        one, given = own.SelfAttention, own.layer_norm(hidden)
        q, k, v = (part(given).unflatten(-1, heads).transpose(1, 2) for part in (one.q, one.k, one.v))
        hidden = hidden + one.o(attend(q, k, v, near, scale=1).transpose(1, 2).flatten(2))
        one = cross.EncDecAttention
        queries = one.q(cross.layer_norm(hidden)).unflatten(-1, heads)
        queries = torch.einsum("bthk,hkd->bthd", queries, one.k.weight.unflatten(0, heads))
        weights = (queries.flatten(1, 2) @ states.mT).masked_fill(mask[:, None] == 0, -math.inf).softmax(-1)
        read = torch.einsum("bthd,hkd->bthk", (weights @ states).view_as(queries), one.v.weight.unflatten(0, heads))
        hidden = hidden + one.o(read.flatten(2))
        one, given = last.DenseReluDense, last.layer_norm(hidden)
        hidden = hidden + one.wo(functional.gelu(one.wi_0(given), approximate="tanh") * one.wi_1(given))
    return model.lm_head(decoder.final_layer_norm(hidden))


def deberta_logits(model: Any, ids: Any, mask: Any, pulse: Callable[[], None]) -> Any:
    """DeBERTa-v3 as a classifier.

    transformers scores each token against all 512 relative positions, though a short text has only the near ones,
    and takes every token through the last layer, though only the first is read.
    """
    embeddings, encoder, heads = model.deberta.embeddings, model.deberta.encoder, model.config.num_attention_heads
    apart = _distances(ids.shape[1])
    # Distances over 128 share buckets, on a log scale that reaches 255 at 511.
    far = (torch.log(apart.abs() / 128) / torch.tensor(511 / 128).log() * 127).ceil() + 128
    buckets = torch.where(apart.abs() <= 128, apart, far * apart.sign()).long()
    reach = int(buckets.max())
    places, table = buckets + reach, encoder.LayerNorm(encoder.rel_embeddings.weight[256 - reach : 257 + reach])
    hidden = embeddings.LayerNorm(embeddings.word_embeddings(ids))

    def split(rows: Any) -> Any:  # heads first, so that all the rows share one product with the positions
        return rows.unflatten(-1, (heads, -1)).movedim(-2, 0).contiguous()

    def by_position(tokens: Any, positions: Any, at: Any) -> Any:
        scores = (tokens.flatten(1, 2) @ split(positions).mT).unflatten(1, tokens.shape[1:3])
        return scores.gather(-1, at.expand(*tokens.shape[:2], -1, -1))

    for layer in encoder.layer:
        pulse()
        one, kept = layer.attention.self, 1 if layer is encoder.layer[-1] else None
        keys, values, hidden = split(one.key_proj(hidden)), split(one.value_proj(hidden)), hidden[:, :kept]
        queries = split(one.query_proj(hidden))
        bias = by_position(queries, one.key_proj(table), places[:kept])
        bias += by_position(keys, one.query_proj(table), places[:kept].T).mT
        scale = (3 * keys.shape[-1]) ** -0.5
        bias.mul_(scale).masked_fill_(mask[:, None] == 0, -math.inf)
        read = attend(queries, keys, values, bias, scale=scale).movedim(0, -2).flatten(2)
        hidden = layer.attention.output.LayerNorm(layer.attention.output.dense(read) + hidden)
        hidden = layer.output.LayerNorm(layer.output.dense(functional.gelu(layer.intermediate.dense(hidden))) + hidden)
    return model.classifier(functional.gelu(model.pooler.dense(hidden[:, 0])))


def _distances(length: int) -> Any:
    return torch.arange(length)[:, None] - torch.arange(length)
