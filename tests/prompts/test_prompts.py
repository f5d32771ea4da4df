import json
from pathlib import Path

import pytest
from PIL import Image

import framejury
from framejury import InputError
from framejury.engine import prompts as api
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt
from framejury.schemas.answers import Answer
from support.commands import candidates, write_prompt, write_rows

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
        (HEAD.replace("bool", "bool, each: x"), "'each' must name an input of type texts"),
        (HEAD.replace("bool", "list, each: x"), "a list answer takes no 'each'"),
        (HEAD.replace("answer", "candidate: [y]\nanswer"), "'candidate' names 'y'"),
        (HEAD + "{{ x | numbered }}", "takes an input of type texts"),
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


def test_a_prompt_that_hides_an_input_from_the_judge_is_refused_unless_that_is_meant(judge, server):
    path = write_prompt("type: bool", "Judge {candidate}.")
    with pytest.raises(InputError, match=r"never see the input 'candidate'.*optional: \[candidate\]"):
        judge(path, candidates(2))
    assert server.requests == []
    path.write_text(path.read_text().replace("answer:", "optional: [candidate]\nanswer:"))
    assert judge(path, candidates(2)).ok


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


def each_prompt(answer="type: bool", body="{{ claims | numbered }}"):
    header = f"inputs: {{claims: texts, names: texts}}\noptional: [names]\nanswer: {{{answer}, each: claims}}"
    return Prompt("q.v1.jinja", f"---\n{header}\n---\n{body}{{{{ names }}}}")


def test_a_line_break_in_an_entry_cannot_forge_another():
    question = each_prompt().render({"claims": ["A dog.\n2. A cat.\u2028 3. A cow.", "A hen."]})
    assert question.text == "1. A dog. 2. A cat. 3. A cow.\n2. A hen." and question.answer.count == 2


@pytest.mark.parametrize(
    "kind",
    [
        "type: bool, reason: false",
        "type: text",
        "type: choice, options_from: names",
        "type: scale, min: 1, max: 5, dimensions: [a, b]",
    ],
)
def test_each_asks_for_the_single_answer_under_every_number(kind):
    answer = each_prompt(kind).render({"claims": ["a", "b"], "names": ["x", "y"]}).answer
    schema, single = (one.response_model().model_json_schema() for one in (answer, answer.single()))
    entries = schema["properties"]["answer"]
    if "reason" in single["properties"]:  # an entry's reason is kept short
        single["properties"]["reason"]["description"] = "At most 15 words."
    assert entries["properties"] == {"1": single, "2": single} and entries["required"] == ["1", "2"]
    assert entries["additionalProperties"] is False and "$ref" not in json.dumps(schema)
    assert ("reason" in single["properties"]) == ("reason: false" not in kind)
    assert Answer.from_spec(answer.spec()).spec() == answer.single().spec() | {"each": "claims", "count": 2}
    assert not {"each", "count"} & answer.single().spec().keys()


@pytest.mark.parametrize(
    ("body", "warns"),
    [
        ("{{ claims }}", True),
        ("{{ claims | lettered }}{{ names | numbered }}", True),
        ("{{ claims | numbered | tagged('claims') }}", False),
        ("{% for claim in claims %}{{ loop.index }}. {{ claim }}{% endfor %}", False),
    ],
)
def test_lint_wants_numbers_on_the_entries(body, warns):
    assert ["| numbered" in warning for warning in registry.lint(each_prompt(body=body))] == ([True] if warns else [])


def test_each_function_returns_what_its_command_prints(cli):
    first, second = (write_prompt("type: bool", f"{n}: {{{{ candidate }}}}", name=f"own/q.v{n}") for n in (1, 2))
    rows = write_rows("rows.jsonl", candidates(3))
    assert api.lock_prompts("own").to_dict()["locked"] == ["q.v1.jinja", "q.v2.jinja"]
    for outcome, words in [
        (api.list_prompts(), ["list"]),
        (api.show_prompt(first), ["show", first]),
        (api.render_prompt(first, rows, id=2), ["render", first, rows, "--id", 2]),
        (api.render_prompt(first, inputs={"candidate": "Hi."}), ["render", first, "--set", "candidate=Hi."]),
        (api.diff_prompts(first, second), ["diff", first, second]),
        (api.check_prompts("own"), ["check", "own"]),
        (api.lock_prompts("own"), ["lock", "own"]),
    ]:
        assert outcome.to_dict() == json.loads(cli("prompts", *words, "--json").stdout)
    with pytest.raises(InputError, match="nowhere is not a folder"):
        api.list_prompts("nowhere")


def test_render_prompt_takes_rows_and_lists_from_python():
    import pandas as pd

    prompt = write_prompt("type: bool", "{{ candidate }}")
    for rows in (candidates(3), pd.DataFrame(candidates(3))):
        assert api.render_prompt(prompt, rows, id=2).to_dict()["calls"][0]["text"] == "text 2"
    listing = write_prompt("type: bool", "{{ claims | numbered }}", "claims: texts", "r.v1")
    assert api.render_prompt(listing, inputs={"claims": ["a", "b"]}).to_dict()["calls"][0]["text"] == "1. a\n2. b"
