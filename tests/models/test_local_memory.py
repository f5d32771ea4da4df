"""A real model whose passes run out of memory or give NaN, as they would on a smaller machine."""

import asyncio
from types import SimpleNamespace

import pytest

from framejury.models.local import LocalJudge
from framejury.schemas.answers import Answer
from framejury.schemas.call import Question
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Model

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
SHORT = [f"Is {n} an even number?" for n in range(6)]


@pytest.fixture(scope="module")
def judge():
    judge = LocalJudge(Model(name="local/google/flan-t5-small"))
    yield judge
    judge.close()


def ask(judge, texts, hook=lambda *_: None):
    async def together():
        questions = (Question(text=text, frames=(), answer=Answer(type="bool")) for text in texts)
        replies = (judge.reply(one, temperature=0, max_tokens=None, seed=0) for one in questions)
        return await asyncio.gather(*replies, return_exceptions=True)

    def on_embedding(module, _, output):
        return hook(output) if isinstance(module, torch.nn.Embedding) and output.shape[-1] == 512 else None

    with torch.nn.modules.module.register_module_forward_hook(on_embedding):
        replies = asyncio.run(together())
    return [one.status if isinstance(one, Exception) else one.probabilities["answer"]["true"] for one in replies]


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize("run_out", [lambda: torch.empty(2**60, dtype=torch.uint8), on_a_gpu])
def test_a_batch_is_halved_until_it_fits_and_a_row_that_never_does_fails_alone(judge, run_out):
    def small_memory(states):
        if states.shape[0] * states.shape[1] > 40:
            run_out()

    *scores, long = ask(judge, [*SHORT, "Is it so? " * 20], small_memory)
    assert (scores, long) == (pytest.approx(ask(judge, SHORT), abs=1e-4), "too-long")


def test_a_nan_fails_only_its_batch(judge):
    texts = [*SHORT, "Is it so? " * 270]  # too long to share a batch
    first_batch = ask(judge, texts, lambda states: states * torch.nan if 5 < states.shape[1] < 100 else None)
    assert first_batch[:-1] == ["error"] * len(SHORT)
    assert 0 < first_batch[-1] < 1


def test_a_processor_that_needs_torchvision_says_how_to_install_it():
    from framejury.models.local import loading

    def from_pretrained(*_, **__):
        raise ImportError("Qwen2VLVideoProcessor requires the Torchvision library but it was not found")

    found = SimpleNamespace(name="local/qwen", source="qwen", is_folder=True, offline=True)
    with pytest.raises(InputError, match="pip install torchvision"):
        loading.pretrained(SimpleNamespace(from_pretrained=from_pretrained), found)
