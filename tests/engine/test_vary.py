"""`prompts vary`: rewordings that keep a prompt's header and Jinja, and `rejudge` with them."""

import json
import re
import shlex
from pathlib import Path

import jinja2
import pytest

import framejury
from framejury.prompts import registry
from support.loopback import Raw

HEADER = "---\ninputs: {candidate: text}\nanswer: {type: fields, fields: {grade: {type: scale, min: 1, max: 5}, "
HEADER += "tone: {type: choice, options: [calm, angry]}}}\n---\n"
QUESTION = "Give {{ candidate }} a grade from 1 to 5, and say if it is calm or angry.\n"


def reword(seen):
    """The passage, after a word that differs for each rewording."""
    number = int(re.search(r"paraphrase (\d+)", seen.text)[1])
    return f"{['Now', 'Next', 'Then'][number - 1]}: {seen.tagged('passage')}"


@pytest.fixture
def vary(server):
    server.judge = reword
    Path("q.v1.jinja").write_text(HEADER + QUESTION)
    usual = {"model": "hosted_vllm/w", "api_base": server.url, "out": "variants", "n": 1}
    return lambda prompt="q.v1.jinja", **settings: framejury.vary_prompt(prompt, **usual | settings).to_dict()


def test_the_printed_commands_judge_a_run_again_in_other_words(server, judge, cli):
    rows = [
        {"id": str(n), "system": system, "candidate": f"A {system} runs {n}.", "references": ["A dog runs."]}
        for system in ("dog", "cat")
        for n in range(3)
    ]
    judge("support", rows, out="RUN")
    server.judge = reword
    words = [
        "prompts",
        "vary",
        "support",
        "-m",
        "hosted_vllm/w",
        "--api-base",
        server.url,
        "-n",
        2,
        "-o",
        "my variants",
    ]
    result = cli(*words)
    commands = [shlex.split(line)[1:] for line in result.stdout.splitlines() if line.startswith("  framejury")]
    assert result.exit_code == 0
    assert commands[2] == ["robustness", "RUN", "runs/support-reworded-1", "runs/support-reworded-2"]
    server.requests.clear()
    assert cli(*words).stdout.splitlines()[:2] == result.stdout.splitlines()[:2] and not server.requests
    assert framejury.check_prompts("my variants").to_dict()["sound"] == 2

    server.judge = lambda seen: "Next: Based on the text, is the claim true?" in seen.text
    for command, expected in zip(commands[:2], (0, 1), strict=True):
        results = json.loads(cli(*command, "--api-base", server.url, "--json").stdout)["results"]
        assert [one["value"] for one in results if one["metric"] == "support"] == [expected] * 2


def test_every_shipped_prompt_keeps_its_header_and_jinja_which_the_model_never_sees(vary, server):
    def jinja(prompt):
        return [value.strip() for _, kind, value in jinja2.Environment().lex(prompt.body) if kind != "data"]

    for path in registry.files():
        original, [result] = registry.load(path), vary(path.stem)["results"]
        assert result["path"], (path.name, result)
        variant = registry.find_checked(result["path"])
        assert variant.source.removesuffix(variant.body) == original.source.removesuffix(original.body)
        assert jinja(variant) == jinja(original) and "Now: " in variant.body
    assert not any("{{" in seen.text or "{%" in seen.text for seen in server.requests)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Give it a grade between 1 and 5. Is it calm or angry?", "placeholder"),
        ("Give [[0]] a grade between 1 and 5. Is [[0]] calm or angry?", "placeholder"),
        ("Give [[0]] a grade between 1 and 5. Is [[7]] calm or angry?", "placeholder"),
        ("Give [[0]] a grade between 1 and 5. Is {{ candidate }} calm or angry?", "adds Jinja"),
        ("Give [[0]] a grade between 1 and 5. {# Is it calm or angry? #}", "adds Jinja"),
        ("Give [[0]] a grade between 1 and 5. Is {candidate} calm or angry?", "adds Jinja"),
        ("Give {[[0]] a grade between 1 and 5. Is it calm or angry?", "adds Jinja"),
        ("Give [[0]] a grade between 1 and 15. Is it calm or angry?", "lost '5'"),
        ("Give [[0]] a grade between 1 and 5, or 0. Is it calm or angry?", "adds the number 0"),
        ("Give [[0]] a grade between 1 and 5. Is it calm or furious?", "lost 'angry'"),
        ("Give [[0]] a mark between 1 and 5. Is it calm or angry?", "lost 'grade'"),
        ("[[0]] grade 1 5 calm angry", "much shorter"),
        ("give [[0]] a grade from 1 to 5\nand say if it is CALM or angry!", "same words as the original"),
        (Raw("Give [[0]] a grade between 1 and 5. Is it calm or angry, or", "length"), "no usable reply"),
    ],
)
def test_a_faulty_rewording_is_not_written(vary, server, reply, reason):
    server.judge = lambda seen: reply
    document = vary()
    assert reason in document["results"][0]["reason"]
    assert not document["ok"] and not document["commands"] and not Path("variants").exists()


def test_a_repeated_rewording_is_written_once_and_the_command_says_so(vary, server, cli):
    server.judge = lambda seen: "Is [[0]] calm or angry? Also grade it between 1 and 5."
    result = cli("prompts", "vary", "q.v1.jinja", "-m", "hosted_vllm/w", "--api-base", server.url, "-n", 2, "-o", "v")
    assert result.exit_code == 1 and "Rewording 2 is not written: it has the same words as rewording 1" in result.stdout
    [path] = Path("v").glob("*.jinja")
    assert path.read_text() == HEADER + "Is {{ candidate }} calm or angry? Also grade it between 1 and 5.\n"


def test_an_edited_rewording_is_never_replaced(vary):
    first = Path(vary()["results"][0]["path"])
    first.write_text("My own words.")
    assert Path(vary()["results"][0]["path"]).name == "q-reworded-2.v1.jinja"
    assert first.read_text() == "My own words."


def test_a_prompt_that_stands_in_for_a_step_names_that_step(vary):
    assert "--prompt 'support=" in vary("support-each", out="a b")["commands"][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 0}, "-n is 0"),
        ({"out": "q.v1.jinja"}, "is a file"),
        ({"samples": 2}, "no setting 'samples'"),
        ({"offline": True}, "no cached reply"),
        ({"model": {"name": "hosted_vllm/w", "input_price": 9, "output_price": 9}, "max_cost": 1e-9}, "--max-cost"),
    ],
)
def test_bad_input_stops_before_any_call(vary, server, settings, message):
    with pytest.raises(framejury.FramejuryError, match=message):
        vary(**settings)
    assert not server.requests


def test_a_passage_that_the_model_repeats_before_its_paraphrase_is_left_out(vary, server):
    server.judge = lambda seen: f"{seen.tagged('passage')}\n\nParaphrase 1: {reword(seen)}"
    assert Path(vary()["results"][0]["path"]).read_text() == f"{HEADER}Now: {QUESTION}"


@pytest.mark.parametrize(
    ("question", "reply", "is_sound"),
    [
        ("Is the claim [[0]] true?", "Does the claim [[0]] hold?", True),
        ("Is the claim [[0]] true?", "Is the claim [[0]] false?", False),
        ("Is the claim [[0]] true or false?", "Is the claim [[0]] right or false?", False),
        ("Is the claim [[0]] true or false?", "Is the claim [[0]] right or wrong?", False),
    ],
)
def test_true_may_be_reworded_unless_it_stands_against_false(vary, server, question, reply, is_sound):
    header = "---\ninputs: {candidate: text}\nanswer: {type: bool}\n---\n"
    Path("q.v1.jinja").write_text(header + question.replace("[[0]]", "{{ candidate }}"))
    server.judge = lambda seen: reply
    assert vary()["ok"] == is_sound
