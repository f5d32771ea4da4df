"""The CPU's faster passes, against the same weights in plain transformers."""

import pytest

from support.local_models import T5, torch, transformers

from framejury.models.local import cpu  # isort: skip

pytestmark = pytest.mark.slow


def padded(rows, length):
    torch.manual_seed(0)
    return torch.randint(5, 99, (rows, length)), (
        torch.arange(length) < length - 2 * torch.arange(rows)[:, None]
    ).long()


@pytest.mark.parametrize("length", [5, 130, 512])  # from 129 on, distances share buckets
@torch.inference_mode()
def test_deberta_gives_the_logits_of_transformers(length):
    ids, mask = padded(2, length)
    small = {"hidden_size": 24, "pooler_hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 3}
    config = transformers.AutoConfig.from_pretrained(cpu.DEBERTA, vocab_size=99, initializer_range=0.5, **small)
    model = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32).eval()
    expected = model(ids, mask).logits
    cpu.use_faster_layers(model)
    torch.testing.assert_close(cpu.deberta_logits(model, ids, mask, lambda: None), expected, atol=1e-4, rtol=0)


@torch.inference_mode()
def test_flan_t5_gives_the_probabilities_of_transformers():
    (ids, mask), reply = padded(3, 90), torch.randint(0, 99, (3, 16))
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    expected = model(ids, mask, decoder_input_ids=reply).logits.log_softmax(-1)
    cpu.use_faster_layers(model)
    found = cpu.t5_logits(model, model.get_encoder()(ids, mask).last_hidden_state, mask, reply)
    torch.testing.assert_close(found.log_softmax(-1), expected, atol=1e-3, rtol=0)
