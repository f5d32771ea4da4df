"""The dual encoder, checked against a plain transformers forward pass."""

import json

import pytest

from framejury.media import frames
from framejury.models.local import MATCHING_DEFAULT
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame, Question
from framejury.schemas.errors import InputError
from support.local_models import BOOL, DEMO, ask, judge_of, torch, transformers

NAME = MATCHING_DEFAULT.removeprefix("local/")
FULL_GLASS = Frame("juice", 3.8, 768, DEMO / "juice.mp4")


@pytest.fixture(scope="module")
def matcher():
    yield from judge_of(NAME)


def choice(*captions, shown=(FULL_GLASS,)):
    answer = Answer(type="choice", options_from="captions", none_option="A glass of orange juice.")
    return Question("Unread.", shown, answer.lettered(captions))


@torch.no_grad()
def test_it_scores_each_caption_against_the_frame_and_never_says_none(matcher):
    captions = ["An empty glass", "An orange drink", "A yellow drink"]
    (reply,) = ask(matcher, choice(*captions))

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(NAME)
    text = tokenizer([one.lower() for one in captions], padding="max_length", max_length=64, return_tensors="pt")
    pixels = transformers.AutoImageProcessor.from_pretrained(NAME)(frames.load([FULL_GLASS]), return_tensors="pt")
    logits = transformers.AutoModel.from_pretrained(NAME)(input_ids=text["input_ids"], **pixels).logits_per_image
    expected = dict(zip("ABC", logits[0].softmax(0).tolist(), strict=True)) | {"D": 0}
    assert reply.probabilities["answer"] == pytest.approx(expected, abs=1e-4)
    assert json.loads(reply.text) == {"answer": max(expected, key=expected.get)}
    assert matcher.fingerprint["calibration"] == "image-text-similarity.v1"


def test_a_caption_past_the_limit_is_not_cut(matcher):
    # A token for each word, and one to end the text: 64 in all, then 65.
    fits, over = ask(matcher, choice("a glass", "red " * 63), choice("a glass", "red " * 64))
    assert (fits.finish, over.finish, over.input_tokens) == ("stop", "too-long", 65)


@pytest.mark.parametrize(
    "question",
    [
        Question("Is it full?", (FULL_GLASS,), BOOL),
        choice("a", "b", shown=()),
        choice("a", "b", shown=(FULL_GLASS,) * 2),
    ],
)
def test_any_other_question_is_refused(matcher, question):
    with pytest.raises(InputError, match="lettered options for one image"):
        ask(matcher, question)
