"""Batches and shared prefixes, against whole prompts in a plain transformers forward pass."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framejury.models.local import LocalJudge
from framejury.schemas.answers import Answer
from framejury.schemas.call import Question
from framejury.schemas.settings import Model
from support.local_models import T5, ask

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from framejury.models.local.network import by_prefix  # noqa: E402

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"num_key_value_heads": 2, "vocab_size": 49152, "initializer_range": 0.3, "pad_token_id": 2}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 1e4}
KINDS = {
    "llama": ({}, True),
    "mistral": ({"sliding_window": 16}, True),
    "lfm2": ({"layer_types": ["conv", "full_attention"], "block_multiple_of": 8}, False),
    "phi3": ({"rope_parameters": LONGROPE, "original_max_position_embeddings": 2048}, False),
}
TEXTS = ["A dog runs on the beach, and then it swims. " * 8, "Two men carry a sofa up the stairs. " * 8]
CLAIMS = ["A dog swims.", "A dog swims far out to sea, past the boats.", "It rains.", "Men carry a sofa."]


def rated(judge, texts):
    """The replies to all the texts at once, on a scale of 1 to 2."""
    replies = ask(judge, *(Question(text, (), Answer(type="scale", min=1, max=2)) for text in texts))
    judge.close()
    return replies


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_a_decoder_reads_a_shared_prefix_once_where_that_changes_no_probability(kind, tmp_path):
    options, shares = KINDS[kind]
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SMALL, **options))
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    model.eval().save_pretrained(tmp_path / kind)
    tokenizer.save_pretrained(tmp_path / kind)
    texts = [text + claim for claim in CLAIMS for text in TEXTS] + ["Unlike the rest."]
    judge, read = LocalJudge(Model(name=f"local/{tmp_path / kind}")), []

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            read.append(inputs[0].numel())

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        replies = rated(judge, texts)
    assert (sum(read) < 0.7 * sum(reply.input_tokens for reply in replies)) == shares
    for text, reply in zip(texts, replies, strict=True):
        message = {"role": "user", "content": f"{text}\n\nAnswer with one whole number from 1 to 2."}
        whole = tokenizer.apply_chat_template([message], add_generation_prompt=True, tokenize=False) + "Answer: "
        logits = model(**tokenizer(whole, return_tensors="pt")).logits[0, -1, tokenizer("12")["input_ids"]]
        assert list(reply.probabilities["answer"].values()) == pytest.approx(logits.softmax(0).tolist(), abs=1e-4)


@torch.no_grad()
def test_batching_changes_no_probability_of_an_encoder_decoder():
    texts = [f"{claim} {'Is it so? ' * times}How likely?" for times in (3, 0, 1) for claim in CLAIMS]
    replies = rated(LocalJudge(Model(name=f"local/{T5}")), texts)
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    for text, reply in zip(texts, replies, strict=True):
        whole = tokenizer(f"{text}\n\nAnswer with one whole number from 1 to 2.", return_tensors="pt")
        logits = model(**whole, decoder_input_ids=torch.tensor([[0]])).logits[0, -1]
        expected = logits[tokenizer("1 2", add_special_tokens=False)["input_ids"]].softmax(0).tolist()
        assert list(reply.probabilities["answer"].values()) == pytest.approx(expected, abs=1e-4)


RUNS = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 90)), min_size=1, max_size=4)


@given(st.lists(RUNS.map(lambda runs: tuple(token for token, times in runs for _ in range(times))), max_size=20))
def test_every_prompt_is_in_one_group_and_goes_on_past_its_prefix(prompts):
    groups = by_prefix(prompts, lambda prompt: prompt)
    assert sorted(prompt for _, members in groups for prompt in members) == sorted(prompts)
    for prefix, members in groups:
        assert all(prompt[: len(prefix)] == prefix and len(prompt) > len(prefix) for prompt in members)


def test_each_text_is_its_own_group_though_all_share_the_instructions():
    instructions = (0,) * 100
    prompts = [instructions + (text,) * 80 + (claim,) * 20 for text in (1, 2) for claim in range(10, 20)]
    groups = by_prefix(prompts, lambda prompt: prompt)
    assert [(len(prefix), len(members)) for prefix, members in groups] == [(0, 0), (180, 10), (180, 10)]
