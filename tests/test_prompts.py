import json
from pathlib import Path

import pytest
from PIL import Image

import framejury
from conftest import candidates, write_prompt, write_rows
from framejury import InputError
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt

HEAD = "---\ninputs: {x: text}\nanswer: {type: bool}\n---\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("Is it good?", "no header"),
        ("---\ninputs: {x: text\n---\nHi", "line 3: the header is not valid YAML"),
        ("---\ninputs: {x: text}\n---\nHi", "'answer': Field required"),
        (HEAD.replace("inputs", "input"), "Did you mean 'inputs'"),
        (HEAD.replace("text", "video"), "inputs.x"),
        (HEAD.replace("bool", "choice, options: [yes, no]"), "unquoted yes, no"),
        (HEAD.replace("bool", "scale, min: 5, max: 1"), "greater 'max'"),
        (HEAD.replace("bool", "bool, min: 1"), "takes no 'min'"),
        (HEAD.replace("bool", "choice, options_from: x"), "type texts"),
        (HEAD + "\n{{ x ", "line 6"),
        (HEAD + "{{ y }}", "uses 'y', which is not declared"),
        (HEAD + "{{ x | random }}", "No filter named"),
        (HEAD + "{{ range }}", "is not text"),
        (HEAD + "{{ none }}", "is not text"),
        (HEAD + "{{ x.missing }}", "no attribute 'missing'"),
        (HEAD + "{{ x.__class__ }}", "unsafe"),
        (HEAD + "{% include 'other' %}", "template failed"),
    ],
)
def test_a_broken_prompt_names_its_fault(source, words):
    with pytest.raises(InputError, match=words):
        Prompt("q.v1.jinja", source).render({"x": "text"})


@pytest.mark.parametrize("value", [None, float("nan"), ["a"]])
def test_only_text_is_printed(value):
    with pytest.raises(InputError, match="must be a string"):
        Prompt("q.v1.jinja", HEAD + "{{ x }}").render({"x": value})


def test_options_are_lettered_one_to_a_line():
    source = "---\ninputs: {x: texts}\nanswer: {type: choice, options_from: x, none_option: Neither}\n---\n"
    question = Prompt("q.v1.jinja", source + "{{ x | lettered | tagged('o') }}").render({"x": ["one\nB. fake", "two"]})
    assert question.text == "<o>\nA. one B. fake\nB. two\nC. Neither\n</o>" and question.answer.options == tuple("ABC")


def test_a_prompt_saved_on_windows_is_the_same_prompt():
    Path("a.v1.jinja").write_bytes((HEAD + "Café {{ x }}").encode())
    Path("b.v1.jinja").write_bytes((HEAD + "Café {{ x }}").replace("\n", "\r\n").encode("utf-8-sig"))
    assert registry.find("a.v1.jinja").sha256 == registry.find("b.v1.jinja").sha256


def test_the_shipped_prompts_are_sound_and_locked(cli):
    report = json.loads(cli("prompts", "check", "--json").stdout)
    assert report["problems"] == report["unlocked"] == []
    assert "support.v1" in cli("prompts", "list").output
    assert cli("prompts", "show", "support.v1").output == (registry.SHIPPED / "support.v1.jinja").read_text()
    assert "Did you mean 'support'" in cli("prompts", "show", "suport").output


def test_editing_a_locked_version_fails_the_check_the_lock_and_a_run(cli, judge, server):
    path = write_prompt("type: bool", name="mine/q.v1")
    assert "Locked q.v1.jinja" in cli("prompts", "lock", "mine").output
    original = path.read_text()
    path.write_text(original + "Be strict.\n")
    for verb in ("check", "lock"):
        done = cli("prompts", verb, "mine")
        assert done.exit_code == 1 and "q.v2.jinja" in done.output
    with pytest.raises(InputError, match=r"q\.v2\.jinja"):
        judge(path, candidates(1))
    path.rename("mine/q.v2.jinja")
    assert "locked, but missing" in cli("prompts", "check", "mine").output
    path.write_text(original)
    assert cli("prompts", "lock", "mine").exit_code == 0
    assert "\n+Be strict." in cli("prompts", "diff", path, "mine/q.v2.jinja").output


def test_the_lint_finds_unused_inputs_and_unfilled_braces(cli):
    write_prompt("type: bool", 'Reply {"answer": true}.\nJudge {candidate}.', name="mine/q.v1")
    done = cli("prompts", "check", "mine")
    assert done.exit_code == 1 and len(done.output.splitlines()) == 2
    assert "'candidate' is never used" in done.output and "line 6: {candidate} is sent as it stands" in done.output


def test_render_shows_what_a_run_sends(cli, judge, server):
    Image.new("RGB", (8, 8)).save("f.png")
    rows = write_rows("rows.jsonl", [{"id": n, "captions": ["a", f"b{n}"], "frames": ["f.png"] * 2} for n in (1, 2)])
    server.judge = lambda seen: "A"
    judge("caption-matching", rows)
    call, _ = json.loads(cli("prompts", "render", "frame-match", rows, "--id", 2, "--json").stdout)["calls"]
    [sent] = [seen for seen in server.requests if seen.text == call["text"]]
    assert sent.options["B"] == "b2" and sent.schema == call["schema"] and call["frames"][0]["path"] == "f.png"
    assert '"enum": ["A", "B", "C"]' in cli("prompts", "render", "frame-match", rows).output


def test_render_takes_a_prompts_own_inputs(cli):
    assert "<claim>\nIt rains.\n</claim>" in cli("prompts", "render", "support", "--set", "claim=It rains.").output
    assert "text 0" in cli("prompts", "render", write_prompt("type: bool"), write_rows("r.jsonl", candidates(1))).output


def test_render_takes_a_pipelines_data(cli, server):
    def rendered(*words):
        return json.loads(cli("prompts", "render", *words, "--json").stdout)["calls"]

    Image.new("RGB", (8, 8)).save("f.png")
    rows = [{"id": 1, "system": s, "captions": [f"{s}1", f"{s}2", f"{s}3"], "frames": ["f.png"] * 3} for s in "xy"]
    rows = write_rows("rows.jsonl", rows)
    assert ["y2" in call["text"] for call in rendered("change", rows, "--system", "y")] == [True, True]
    server.judge = lambda seen: ["one", "two"]
    framejury.generate("frame-captions", rows, models="hosted_vllm/a", api_base=server.url)
    calls = rendered("caption-frames", rows, "--for", "frame-captions")
    assert {(call["text"], len(call["frames"])) for call in calls} == {(s.text, len(s.images)) for s in server.requests}
    assert "[the reply to plan]" in rendered("plan-answer", rows)[0]["text"]
    assert "does not use plan.v1" in cli("prompts", "render", "plan", rows, "--for", "likert").stderr
