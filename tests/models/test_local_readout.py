"""The arithmetic of local judges, and how they find their files. No model is loaded here."""

import json
import math
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framejury.models.local import LocalJudge, readout
from framejury.prompts.prompt import Prompt
from framejury.schemas.answers import Answer
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Model

HEADER = "---\ninputs: {texts: texts}\nanswer: {type: choice, options_from: texts, none_option: Neither}\n---\n"


def lettered(texts, body="Pick.\n{{ texts | lettered }}\nGo."):
    return Prompt("pick.v1.jinja", HEADER + body).render({"texts": texts})


def folder_judge(folder):
    return LocalJudge(Model(name=f"local/{folder}"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["LlamaForCausalLM"]}))
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    (tmp_path / "tokenizer.json").write_text("{}")
    return tmp_path


@given(st.lists(st.text(), min_size=2, max_size=6))
def test_each_option_is_shown_under_each_letter_once(texts):
    question = lettered(texts)
    probes = readout.probes(question)
    letters = question.answer.options
    for letter, text in zip(letters[:-1], texts, strict=True):
        shown = [probe.spellings[letter][0] for probe in probes]
        assert sorted(shown) == list(letters[:-1])
        for probe, under in zip(probes, shown, strict=True):
            assert f"\n{under}. {' '.join(text.split())}\n" in probe.text
    assert all(f"{letters[-1]}. Neither\nGo." in probe.text for probe in probes)


def test_a_liking_for_one_letter_cancels_and_none_is_discounted():
    question = lettered(["cat", "dog"])
    probes = readout.probes(question)
    by_letter = {"A": math.log(0.16), "B": math.log(0.01), "C": math.log(0.5)}
    scores = [{option: by_letter[shown] for option, (shown,) in p.spellings.items()} for p in probes]
    # Each caption gets sqrt(0.16 * 0.01) = 0.04, and "none" 0.5 / 50 = 0.01, of 0.09.
    assert readout.probabilities(question.answer, probes, scores) == {
        "answer": {"A": 0.444444, "B": 0.444444, "C": 0.111111}
    }


def test_a_caption_that_is_liked_without_the_image_gains_nothing_by_it():
    question = lettered(["cat", "dog"])
    seen = {"A": math.log(0.06), "B": math.log(0.03), "C": math.log(0.5)}
    blind = {"A": math.log(0.06), "B": math.log(0.015), "C": math.log(0.9)}
    # The image multiplies A by 1 and B by 2, so their 0.09 is split 0.03 to 0.06; "none" keeps 0.5 / 50.
    chances = readout.probabilities(question.answer, readout.probes(question), [seen] * 2, [blind] * 2)
    assert chances == {"answer": {"A": 0.3, "B": 0.6, "C": 0.1}}


def test_a_layout_of_the_users_own_is_asked_as_written():
    question = lettered(["cat", "dog"], "(A) {{ texts[0] }} (B) {{ texts[1] }} (C) {{ texts[2] }}")
    (probe,) = readout.probes(question)
    assert probe.text.startswith("(A) cat (B) dog (C) Neither")
    assert probe.spellings == {"A": ("A",), "B": ("B",), "C": ("C",)}


def test_a_reply_of_ten_does_not_count_for_one():
    begins = {(1,): math.log(0.5), (1, 0): math.log(0.4), (2,): math.log(0.2), (7,): math.log(0.1)}
    logs = readout.option_logs({"1": {(1,)}, "10": {(1, 0)}, "2": {(2,), (7,)}}, begins)
    assert {name: math.exp(log) for name, log in logs.items()} == pytest.approx({"1": 0.1, "10": 0.4, "2": 0.3})


def test_above_temperature_zero_the_answer_is_drawn_by_seed():
    answer, chances = Answer(type="bool"), {"answer": {"true": 0.8, "false": 0.2}}
    assert {readout.choose(answer, chances, 0, seed) for seed in range(50)} == {True}
    drawn = Counter(readout.choose(answer, chances, 2, seed) for seed in range(3000))
    assert drawn[True] / 3000 == pytest.approx(2 / 3, abs=0.03)  # odds of sqrt(0.8 / 0.2) = 2


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "chat_template.jinja"])
def test_a_folders_revision_follows_the_files_that_shape_a_reply(folder, name):
    before = folder_judge(folder).fingerprint
    (folder / "README.md").write_text("Notes.")
    assert folder_judge(folder).fingerprint == before
    (folder / name).write_bytes(b"changed")
    assert folder_judge(folder).fingerprint["revision"] != before["revision"]


def test_a_folder_without_safetensors_is_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        folder_judge(folder)


def test_a_model_that_writes_no_text_is_refused(folder):
    (folder / "config.json").write_text(json.dumps({"architectures": ["BertForMaskedLM"]}))
    with pytest.raises(InputError, match="BertForMaskedLM"):
        folder_judge(folder)


@pytest.mark.parametrize("name", ["local/nobody/nothing", "local/./no/such/folder", "local/"])
def test_an_unknown_model_is_named_with_the_fix(name):
    pytest.importorskip("huggingface_hub")
    with pytest.raises(InputError, match=r"is not a folder, and .* Check the name"):
        LocalJudge(Model(name=name), offline=True)


def test_making_a_judge_imports_no_heavy_library(folder):
    code = (
        "import sys; from framejury.models.local import LocalJudge; from framejury.schemas.settings import Model;"
        "LocalJudge(Model(name='local/' + sys.argv[1])); print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True).strip() == "set()"
