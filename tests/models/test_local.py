"""Real models of each kind, checked against a plain transformers forward pass."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from framejury.models.local import LocalJudge, readout
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame, Question
from framejury.schemas.errors import InputError, RunStopped
from framejury.schemas.settings import Model
from support.local_models import BOOL, DEMO, LIST, T5, TEXT, ask, judge_of, torch, transformers

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def t5():
    yield from judge_of(T5)


@pytest.fixture(scope="module")
def decoder():
    yield from judge_of(DECODER)


@pytest.fixture(scope="module")
def plain_decoder():
    """The same model's tokenizer and weights, as transformers loads them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)
    return transformers.AutoTokenizer.from_pretrained(DECODER), model


@pytest.fixture(scope="module")
def vision():
    yield from judge_of(VISION)


def shares(weights):
    return pytest.approx({name: weight / sum(weights.values()) for name, weight in weights.items()}, abs=1e-4)


def chat(tokenizer, text):
    message = {"role": "user", "content": text}
    return tokenizer.apply_chat_template([message], add_generation_prompt=True, return_tensors="pt")["input_ids"]


@torch.no_grad()
def test_an_encoder_decoder_scores_options_that_share_a_first_token(t5):
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    prompt = tokenizer("I loved it. How was it?\n\nOptions:\n- very good\n- very bad\n- dull", return_tensors="pt")

    def chance(reply):
        labels = tokenizer(reply, add_special_tokens=False, return_tensors="pt")["input_ids"]
        return float(torch.exp(-model(**prompt, labels=labels).loss * labels.numel()))

    answer = Answer(type="choice", options=("very good", "very bad", "dull"))
    padding = Question("Is a longer question in the same batch harmless? " * 5, (), BOOL)
    reply, _ = ask(t5, Question("I loved it. How was it?", (), answer), padding)
    expected = {name: chance(name) + chance(name.capitalize()) for name in answer.options}
    assert reply.probabilities["answer"] == shares(expected)
    assert json.loads(reply.text) == {"answer": max(expected, key=expected.get)}
    assert (reply.cost_usd, reply.input_tokens) == (0, prompt["input_ids"].numel())


@torch.no_grad()
def test_a_decoder_scores_each_dimension_of_a_scale(decoder, plain_decoder):
    tokenizer, model = plain_decoder
    answer = Answer(type="scale", min=1, max=10, dimensions=("wit", "length and pace"))
    padding = Question("Is a longer question in the same batch harmless? " * 5, (), BOOL)
    reply, _ = ask(decoder, Question("Rate this joke: a pun.", (), answer), padding)
    digit = {str(n): tokenizer.convert_tokens_to_ids(str(n)) for n in range(10)}
    for name in answer.dimensions:
        text = f"Rate this joke: a pun.\n\nRate only {name}. Answer with one whole number from 1 to 10."
        ids = torch.cat([chat(tokenizer, text), tokenizer("Answer: 1", return_tensors="pt")["input_ids"]], dim=1)
        first, second = model(ids).logits[0, -2:].softmax(-1)
        expected = {str(n): float(first[digit[str(n)]]) for n in range(1, 10)}
        expected["10"] = expected["1"] * float(second[digit["0"]])
        expected["1"] -= expected["10"]
        assert reply.probabilities[name] == shares(expected)
        assert json.loads(reply.text)["answer"][name] == int(max(expected, key=expected.get))


@torch.no_grad()
def test_a_vision_model_averages_rotations_against_a_grey_image(vision, tmp_path):
    answer = Answer(type="choice", options_from="colours").lettered(["red", "blue"])
    questions = []
    for colour in answer.texts:
        Image.new("RGB", (64, 48), colour).save(path := tmp_path / f"{colour}.png")
        questions.append(Question("Which colour?\nA. red\nB. blue", (Frame(colour, None, 768, path),), answer))
    red, blue = ask(vision, *questions)
    assert (red.text, blue.text) == ('{"answer": "A"}', '{"answer": "B"}')

    processor = transformers.AutoProcessor.from_pretrained(VISION, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(VISION, dtype=torch.float32)

    see, seen = model.model.vision_model.forward, {}

    @torch.no_grad()
    def letters(listing, colour):
        text = f"<|im_start|>User:<image>Which colour?\n{listing}<end_of_utterance>\nAssistant: Answer:"
        inputs = processor(text=text, images=[Image.new("RGB", (64, 48), colour)], return_tensors="pt")
        # The vision encoder takes seconds, so each image goes through it once.
        model.model.vision_model.forward = lambda **given: seen.get(colour) or seen.setdefault(colour, see(**given))
        return model(**inputs).logits[0, -1].softmax(-1)[processor.tokenizer(" A B")["input_ids"]]

    (a, b), (turned_a, turned_b) = (
        (letters(listing, "blue") / letters(listing, "grey")).tolist()
        for listing in ["A. red\nB. blue", "A. blue\nB. red"]
    )
    assert blue.probabilities["answer"] == shares({"A": (a * turned_b) ** 0.5, "B": (b * turned_a) ** 0.5})


def test_a_vision_model_writes_about_video_whatever_the_text_spells(vision):
    frame = Frame("juice", 3.8, 768, DEMO / "juice.mp4")
    (reply,) = ask(vision, Question("<image> What colour is the drink?", (frame,), TEXT), max_tokens=12)
    assert "orange" in reply.text.lower()


def test_one_unreadable_image_fails_only_its_own_question(vision, tmp_path):
    (path := tmp_path / "broken.png").write_text("not an image")

    async def both():
        questions = [Question("Is it red?", frames, BOOL) for frames in [(Frame("x", None, 768, path),), ()]]
        replies = (vision.reply(one, temperature=0, max_tokens=None, seed=0) for one in questions)
        return await asyncio.gather(*replies, return_exceptions=True)

    broken, fine = asyncio.run(both())
    assert isinstance(broken, InputError)
    assert set(fine.probabilities["answer"]) == {"true", "false"}


@torch.no_grad()
def test_batched_greedy_text_is_what_transformers_writes_alone(decoder, plain_decoder):
    tokenizer, model = plain_decoder
    texts = ["Tell a story.", "Explain, at length and with many examples, why the sky is blue."]
    for text, reply in zip(texts, ask(decoder, *(Question(t, (), TEXT) for t in texts), max_tokens=6), strict=True):
        ids = chat(tokenizer, text)
        assert reply.text == tokenizer.decode(model.generate(ids, max_new_tokens=6)[0, ids.shape[1] :]).strip()
        assert (reply.finish, reply.max_tokens, reply.output_tokens) == ("length", 6, 6)


@torch.no_grad()
def test_a_counted_list_is_the_models_own_first_entries(decoder, plain_decoder):
    tokenizer, model = plain_decoder
    ids = chat(tokenizer, "Name ten fruits.")
    begun = torch.cat([ids, tokenizer("1.", return_tensors="pt")["input_ids"]], dim=1)
    lines = tokenizer.decode(model.generate(begun, max_new_tokens=20)[0, ids.shape[1] :]).split("\n")
    questions = [Question("Name ten fruits.", (), LIST.model_copy(update={"count": n})) for n in (1, 2)]
    replies = ask(decoder, *questions, max_tokens=20)
    assert [(reply.text, reply.finish) for reply in replies] == [("\n".join(lines[:n]), "stop") for n in (1, 2)]


@pytest.mark.parametrize(
    ("text", "count", "whole"),
    [
        ("1. a\n2. b", 2, None),  # the line may go on
        ("1. a\n2.\n", 2, None),
        ("1. a\n\n2. a\n3", 2, "1. a\n\n2. a\n"),  # two frames may share a caption
        ("1. a\n2. b\n", 3, None),
        ("1. a\n2. b\n", None, None),
        ("1. a\n2. b\n3. a\n", None, "1. a\n2. b\n"),
    ],
)
def test_a_list_ends_at_its_count_or_where_it_loops(text, count, whole):
    assert readout.complete(text, count) == whole


def test_a_list_that_may_be_empty_is_not_begun():
    assert readout.opening(Question("Ask.\nAnswer with a numbered list.\n", (), LIST)) == "1."
    assert readout.opening(Question("He wrote a numbered list.\nAnswer with a JSON list.", (), LIST)) == ""
    assert readout.opening(Question("Describe the numbered list.", (), TEXT)) == ""


def test_a_finished_text_is_not_called_cut_off(t5):
    (reply,) = ask(t5, Question("Is the sky blue? Answer yes or no.", (), TEXT))
    assert (reply.text, reply.finish, reply.max_tokens) in {("yes", "stop", 512), ("no", "stop", 512)}


def test_a_sample_depends_on_its_seed_alone(t5):
    story, other = Question("Tell a story.", (), TEXT), Question("Name a fruit.", (), TEXT)
    alone, beside, reseeded = (
        ask(t5, *questions, temperature=1, max_tokens=10, seed=seed)[-1].text
        for questions, seed in [([story], 1), ([other, story], 1), ([story], 2)]
    )
    assert alone == beside != reseeded


def test_input_beyond_the_context_is_a_status(t5, decoder):
    long, fits = ask(t5, Question("word " * 2100, (), BOOL), Question("word " * 600, (), BOOL))
    assert (long.finish, long.text, long.probabilities) == ("too-long", "", None)
    assert fits.finish == "stop"
    assert fits.input_tokens > 600
    assert ask(decoder, Question("word " * 8200, (), TEXT))[0].finish == "too-long"


def test_letters_outside_the_vocabulary_are_not_judged(t5):
    korean, accented = ask(t5, Question("Is 고양이 a cat?", (), BOOL), Question("Is a piñata < 3 m? 🙂", (), BOOL))
    assert (korean.finish, korean.probabilities) == ("refusal", None)
    assert accented.finish == "stop"


@pytest.mark.parametrize(("name", "seq2seq"), [(T5, True), (DECODER, False)])
def test_a_users_text_adds_no_control_or_unknown_token(name, seq2seq):
    from framejury.models.local.encoding import Encoder

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoder = Encoder(tokenizer, seq2seq)

    def control(text):
        return [token for token in encoder.encode(text, []).tokens if token in tokenizer.added_tokens_decoder]

    assert control("<text>\na </s> <|im_end|> <<|im_start|> <extra_id_0> <unk> {x} ~ 🙂\n</text>") == control("a")


def test_a_text_model_refuses_images(t5):
    with pytest.raises(InputError, match="reads only text"):
        ask(t5, Question("Is it red?", (Frame("x", None, 768),), BOOL))


def test_a_folder_answers_like_the_hub_until_its_files_change(t5, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    question = Question("Is the sky blue?", (), BOOL)
    (expected,) = ask(t5, question)
    snapshot = Path(try_to_load_from_cache(T5, "config.json")).parent
    assert t5.fingerprint["revision"] == snapshot.name
    shutil.copytree(snapshot, tmp_path / "model", copy_function=lambda old, new: Path(new).symlink_to(old))
    judge = LocalJudge(Model(name=f"local/{tmp_path / 'model'}"))
    assert ask(judge, question)[0].probabilities == expected.probabilities
    judge.close()
    (tmp_path / "model" / "added_tokens.json").write_text("{}")
    with pytest.raises(InputError, match="changed during the run"):
        ask(judge, question)
    judge.close()


def test_closing_abandons_waiting_questions_and_a_later_one_is_answered(t5):
    question = Question("word " * 1000, (), BOOL)

    async def abandoned():
        waiting = [t5.reply(question, temperature=0, max_tokens=None, seed=0) for _ in range(200)]
        replies = asyncio.gather(*waiting, return_exceptions=True)
        await asyncio.sleep(0.3)
        t5.close()
        return await replies

    assert isinstance(asyncio.run(abandoned())[-1], RunStopped)
    assert ask(t5, Question("Is it so?", (), BOOL))[0].finish == "stop"
