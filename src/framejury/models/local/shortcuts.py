"""Work that scoring can skip. Each shortcut changes a probability only by rounding error."""

import copy
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch

from framejury.models.local.encoding import Tokens

T = TypeVar("T")

_WORTH_A_PASS = 128  # tokens saved; below this, a pass of its own for the prefix costs more than it saves


def by_prefix(items: Sequence[T], tokens: Callable[[T], Tokens]) -> list[tuple[Tokens, list[T]]]:
    """Groups that begin alike, each with what it shares. The rest come first, sharing nothing.

    A prompt's last token is never shared, as the answer is read there.
    """
    groups: list[tuple[Tokens, list[T]]] = []
    for item in sorted(items, key=tokens):
        own = tokens(item)[:-1]
        prefix, members = groups[-1] if groups else ((), [])
        shared = tuple(os.path.commonprefix([prefix, own]))  # noqa: RUF071
        # Sharing less with one more must not cost the members more than starting afresh costs the newcomer.
        if members and 2 * len(shared) > len(prefix) and len(members) * (len(prefix) - len(shared)) <= len(shared):
            members.append(item)
            groups[-1] = shared, members
        else:
            groups.append((own, [item]))
    rest: list[T] = []
    kept: list[tuple[Tokens, list[T]]] = [((), rest)]
    for prefix, members in groups:
        if len(prefix) * (len(members) - 1) >= _WORTH_A_PASS:
            kept.append((prefix, members))
        else:
            rest += members
    return kept


class Prefix:
    """A decoder's keys and values for the start of several prompts."""

    def __init__(self, model: Any, tokens: Tokens) -> None:
        self.length = len(tokens)
        # transformers renamed it within version 5, and a model passes over an argument that it does not know.
        self._name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        made = model(input_ids=torch.tensor([tokens], device=model.device), use_cache=True, logits_to_keep=1)
        self.past = made.get(self._name)

    def resumed(self, whole: Any) -> dict[str, Any]:
        """The inputs that stand in for a batch of whole prompts."""
        past = copy.deepcopy(self.past)  # a pass adds to it
        past.batch_repeat_interleave(len(whole))
        return {"input_ids": whole[:, self.length :], self._name: past, "use_cache": True}


def can_resume(model: Any) -> bool:
    """Whether a decoder goes on from a stored prefix as if it had read the whole prompt at once."""
    if "longrope" in str(getattr(model.config, "rope_parameters", "")):  # its positions depend on the whole length
        return False
    with torch.inference_mode():
        kinds = {type(layer).__name__ for layer in getattr(Prefix(model, (0,)).past, "layers", ())}
    return bool(kinds) and kinds <= {"DynamicLayer", "DynamicSlidingWindowLayer"}  # a recurrent state is neither


def is_spread(model: Any) -> bool:
    """Whether the model's layers lie on several devices."""
    return len(set((getattr(model, "hf_device_map", None) or {}).values())) > 1


def fuse_activations(model: Any) -> None:
    """transformers spells T5's activation as eight operations, and torch has it as one."""
    for module in list(model.modules()) if model.dtype == torch.float32 else ():
        if type(getattr(module, "act", None)).__name__ == "NewGELUActivation":
            module.act = torch.nn.GELU("tanh")


def near_positions_only(model: Any) -> None:
    """DeBERTa scores each token against all 512 relative positions, though a short text can use only the near ones."""
    for layer in model.modules():
        if type(layer).__name__ == "DisentangledSelfAttention" and hasattr(layer, "pos_ebd_size"):
            layer.disentangled_attention_bias = partial(_near_bias, layer)


def _near_bias(layer: Any, queries: Any, keys: Any, positions: Any, table: Any, scale: int) -> Any:
    near, span = copy.copy(layer), layer.pos_ebd_size  # a copy, as two lanes share the layer
    near.pos_ebd_size = reach = min(span, queries.size(-2))
    rows = table[span - reach : span + reach]
    return type(layer).disentangled_attention_bias(near, queries, keys, positions, rows, scale)


def widen_products(model: Any) -> None:
    """Give linear layers to oneDNN: on an AMD processor with AVX-512 it is twice as fast as MKL, torch's own choice."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            layer.forward = partial(_product, layer.weight, layer.bias)


def _product(weight: Any, bias: Any, rows: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


@contextmanager
def unprojected(model: Any, states: Any, mask: Any) -> Iterator[None]:
    """Have T5's decoder attend to the encoder's states as they are.

    It would project every token of the prompt in every layer, to read an answer of a token or two. The same products in
    another order project only the answer. Other models, and half precision, which could overflow, are left alone.
    """
    layers = [one for one in model.modules() if type(one).__name__ == "T5LayerCrossAttention"]
    layers = layers if model.dtype == torch.float32 and not is_spread(model) else []
    for layer in layers:
        layer.forward = partial(_attend, layer, states, mask.bool())
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _attend(layer: Any, states: Any, mask: Any, hidden: Any, *_: Any, **__: Any) -> tuple[Any, None, None]:
    """Letters: b row, t token of the answer, s token of the prompt, h head, k its width, d the model's."""
    attention = layer.EncDecAttention
    heads = attention.n_heads, -1
    keys, values = attention.k.weight.unflatten(0, heads), attention.v.weight.unflatten(0, heads)
    queries = torch.einsum("bthk,hkd->bthd", attention.q(layer.layer_norm(hidden)).unflatten(-1, heads), keys)
    weights = torch.einsum("bthd,bsd->bths", queries, states).masked_fill(~mask[:, None, None], -torch.inf).softmax(-1)
    read = torch.einsum("bthd,hkd->bthk", torch.einsum("bths,bsd->bthd", weights, states), values)
    return hidden + attention.o(read.flatten(2)), None, None
