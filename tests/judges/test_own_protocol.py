"""A user's protocol: the decorator, FILE.py:NAME, many entries in one call, and versions side by side."""

import asyncio
import json
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import framejury
from framejury import InputError, Metric, Score
from framejury.judges import catalog
from framejury.judges.panel import Pending
from framejury.judges.protocol import harmonic
from framejury.judges.rows import judge_rows
from framejury.judges.steps import Steps
from framejury.schemas.call import Identity
from framejury.schemas.manifest import Rules
from support.commands import candidates, figures, read_rows, write_prompt, write_rows
from support.loopback import Fail, Raw

MINE = """\
import framejury
from framejury import Metric


@framejury.protocol(
    candidate={"story": "text"},
    truth={"events": "texts"},
    metrics=[
        Metric("recall"),
        Metric("precision"),
        Metric("f1", harmonic_of=("precision", "recall")),
        Metric("words", better="lower", high=None),
    ],
)
async def events(panel, item):
    told = await panel.ask_each("prompts/told.v1.jinja", text=item.story, claims=item.events)
    claims = framejury.sentences(item.story)
    true = await panel.ask_each("prompts/told.v1.jinja", text=" ".join(item.events), claims=claims)
    return {"recall": framejury.share(told), "precision": framejury.share(true), "words": len(item.story.split())}
"""
TOLD = """\
---
inputs: {text: text, claims: texts}
answer: {type: bool, each: claims}
---
{{ text | tagged("text") }}

{{ claims | numbered }}
"""
TRUTH = [
    {"id": "a", "events": ["A runs.", "B sits."]},
    {"id": "b", "events": ["C eats.", "D naps.", "E sings.", "F hums."]},
]
OURS = [{"id": "a", "story": "A runs."}, {"id": "b", "story": "C eats. X flies."}]
REF = "code/mine.py:events"
ASK = 'panel.ask_each("prompts/told.v1.jinja", text=item.story, claims=item.events)'
FIRST_ASK = f"    told = await {ASK}"
IN_A_GROUP = f"""\
    async with __import__("asyncio").TaskGroup() as group:
        task = group.create_task({ASK})
    told = task.result()"""


def entries(seen):
    return dict(re.findall(r"^(\d+)\. (.*)$", seen.text, re.MULTILINE))


def quoting(seen):
    """True where the text holds the claim."""
    return {n: {"reason": claim, "answer": claim in seen.tagged("text")} for n, claim in entries(seen).items()}


@pytest.fixture
def mine(server):
    def write(old="", new=""):
        assert old in MINE
        Path("code/mine.py").write_text(MINE.replace(old, new) if old else MINE)

    Path("code/prompts").mkdir(parents=True)
    Path("code/prompts/told.v1.jinja").write_text(TOLD)
    server.judge = quoting
    write()
    return write


def test_a_harmonic_figure_comes_from_the_two_means(judge, server, mine):
    run = judge(REF, OURS, references=TRUTH, out="run")
    # Recall is 1/2 and 1/4, and precision 1 and 1/2.
    assert figures(run) == {"recall": 0.375, "precision": 0.75, "f1": 0.5, "words": 3}
    assert len(server.requests) == 4
    more = judge(REF, [*OURS, {"id": "c", "story": ""}], references=[*TRUTH, {"id": "c", "events": ["G."]}], out="more")
    # An empty story has recall 0 and precision 0: 2 * 0.25 * 0.5 / 0.75.
    assert figures(more)["f1"] == pytest.approx(1 / 3) and more.ok
    assert [(vote.subject, vote.value) for vote in run.votes.itertuples()][:3] == [
        ("A runs.", True),
        ("B sits.", False),
        ("A runs.", True),
    ]


def test_both_forms_of_replay_check_a_run_and_neither_runs_code_from_it(judge, cli, mine):
    judge(REF, OURS, references=TRUTH, out="run", models="abc", early_stop=True, pack=3)
    Path("run/mine.py").write_text("raise SystemExit(9)")
    plain, full = (json.loads(cli("replay", "run", "--json", *more).stdout) for more in ([], ["--protocol", REF]))
    assert (plain["problems"], full["problems"]) == ([], [])
    assert ("scores" in plain["checked"], full["checked"]["scores"], full["not_checked"]) == (False, 8, [])
    assert plain["results"] == full["results"]
    mine("len(item.story.split())", "len(item.story)")
    assert "metric 'words'" in framejury.replay("run", protocol=REF).to_dict()["problems"][0]


def test_systems_share_a_signature_and_test_sets_and_code_do_not(judge, mine):
    ours = judge(REF, OURS, references=TRUTH).signature
    assert judge(REF, [row | {"story": "Other."} for row in OURS], references=TRUTH).signature == ours
    assert judge(REF, OURS, references=[row | {"events": ["Z."]} for row in TRUTH]).signature != ours
    assert judge(REF, OURS, references=TRUTH, pack=2).signature == ours.replace("pack:all", "pack:2")
    assert "decomposer" not in ours
    mine("    told =", '    """Said another way."""\n    # A comment.\n    told =')
    assert judge(REF, OURS, references=TRUTH).signature == ours
    mine("share(told)", "share(told[:1])")
    assert judge(REF, OURS, references=TRUTH).signature != ours
    mine("    metrics=", '    version="v2",\n    metrics=')
    assert judge(REF, OURS, references=TRUTH).signature == ours.replace("events.v1", "events.v2")


def test_pack_bounds_the_entries_of_a_call_and_keeps_the_figures(judge, server, mine):
    run = judge(REF, OURS, references=TRUTH, pack=3)
    assert sorted(len(entries(seen)) for seen in server.requests) == [1, 1, 2, 2, 3]
    assert figures(run)["recall"] == 0.375


def test_an_entry_with_no_answer_fails_alone(judge, server, mine):
    server.judge = lambda seen: {n: one for n, one in quoting(seen).items() if one["reason"] != "D naps."}
    run = judge(REF, OURS, references=TRUTH, out="run")
    assert run.votes.set_index("subject")["status"].to_dict()["D naps."] == "unreadable"
    assert figures(run)["recall"] == pytest.approx((1 / 2 + 1 / 3) / 2)
    assert framejury.replay("run", protocol=REF).to_dict()["problems"] == []


@pytest.mark.parametrize("failure", [Raw("I cannot help with that."), Raw("{", "length"), Fail(400)])
def test_a_failed_call_fails_its_entries_and_replays(judge, server, mine, failure):
    server.judge = lambda seen: failure if "4. F hums." in seen.text else quoting(seen)
    run = judge(REF, OURS, references=TRUTH, out="run")
    assert figures(run, "failed") == {"recall": 1, "precision": 0, "f1": 1, "words": 0}
    # The row's precision still counts: 2 * 0.5 * 0.75 / 1.25.
    assert figures(run)["f1"] == pytest.approx(0.6)
    assert framejury.replay("run", protocol=REF).to_dict()["problems"] == []


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("import framejury\n", "import framejury, absent_module\n", "mine.py, line 1: ModuleNotFoundError"),
        ("async def events(", "async def events((", r"mine.py, line \d+: SyntaxError"),
        ("async def events", "async def other", "has no protocol 'events'. Choose from: other"),
        ("events(panel, item)", "events(item)", "line 5: A protocol is an async function of two"),
        ('"words": len', '"wrods": len', "gave 'wrods'.*Did you mean 'words'"),
        ('"words": len', '"f1": len', "framejury computes it"),
        ('"lower", high=None', '"lower"', "gave 'words' the value 2, outside its range"),
        ('"lower", high=None', '"less"', r"line 12: Metric\('words'\): 'better'"),
        ('"lower", high=None', '"lower", high=None, pooling="pooled"', "needs framejury.ratio"),
        ('("precision", "recall")', '("precision", "recal")', "Did you mean 'recall'"),
        ("item.story.split()", 'item.get("title", "").split()', "line 19: .*'title', which has no role"),
        ("item.story.split()", "item.title.split()", "line 19: .*'title', which has no role"),
        ('{"events": "texts"}', '{"events": "texts", "story": "text"}', "Give it one role"),
        ('{"events": "texts"}', '{"events": "list"}', "Choose from: text, texts"),
        (
            'true = await panel.ask_each("prompts/told',
            'true = await panel.ask_each("prompts/lost',
            "line 18: .*lost.v1",
        ),
        ("true = await panel.ask_each", "true = await panel.ask", "Ask it with panel.ask_each"),
        ("share(true)", "share(ture)", "line 19: NameError"),
        ("share(true)", "shares(true)", "line 19: AttributeError"),
        ("len(item.story.split())", 'item.get("start", 0)', "'start', which has no role"),
        ("len(item.story.split())", '__import__("numpy").ones(2)', "Return a number"),
        ("    metrics=", "    check=lambda item: 1 / 0,\n    metrics=", "mine.py, line 8: ZeroDivisionError"),
        ("    metrics=", "    warn=lambda item: 1 / 0,\n    metrics=", "mine.py, line 8: ZeroDivisionError"),
        ("    metrics=", '    prompts="told.v1",\n    metrics=', r'a list, as in \["told.v1"\]'),
        ("    metrics=", "    pack=0,\n    metrics=", "pack.*greater than 0"),
        (
            ")\nasync def events(panel, item):",
            "together=True)\nasync def events(panel, item):\n    return []",
            "each row",
        ),
        (FIRST_ASK, IN_A_GROUP.replace("told.v1", "lost.v1"), r"line \d+: .*lost.v1"),
    ],
)
def test_a_fault_in_a_protocol_is_one_message_before_any_call(judge, server, mine, old, new, says):
    mine(old, new)
    with pytest.raises(InputError, match=says):
        judge(REF, OURS, references=TRUTH, out="run")
    assert (server.requests, Path("run").exists()) == ([], False)


def test_an_exception_loses_no_reply_and_the_mended_code_resumes(judge, server, mine):
    mine("    return", "    1 / (item.id != 'b')\n    return")
    with pytest.raises(InputError, match=r"mine.py, line 19: ZeroDivisionError.*id 'b'"):
        judge(REF, OURS, references=TRUTH, out="run")
    mine()
    shutil.rmtree("test-cache")
    assert figures(judge(REF, OURS, references=TRUTH, out="run"))["f1"] == 0.5
    assert len(server.requests) == 4
    mine("share(told)", "share(told[:1])")
    with pytest.raises(InputError, match="it differs in: code"):
        judge(REF, OURS, references=TRUTH, out="run")


def test_a_protocol_cannot_turn_a_stopped_run_into_a_score(judge, server):
    @framejury.protocol(candidate={"candidate": "text"}, metrics=[Metric("good")])
    async def careless(panel, item):
        try:
            return {"good": (await panel.ask("support", evidence="e", claim=item.candidate)).value}
        except Exception:
            return {"good": 0}

    server.judge = lambda seen: Fail(401)
    with pytest.raises(framejury.RunStopped):
        judge(careless, candidates(2))


def test_a_run_that_stops_inside_a_task_group_says_why(judge, server, mine):
    mine(FIRST_ASK, IN_A_GROUP)
    server.judge = lambda seen: Fail(401, "bad key")
    with pytest.raises(framejury.RunStopped, match="bad key"):
        judge(REF, OURS, references=TRUTH)


@pytest.mark.parametrize(
    "asking", [IN_A_GROUP, f'    [told] = await __import__("asyncio").gather({ASK}, return_exceptions=True)']
)
def test_a_row_waits_for_a_batch_however_the_protocol_wraps_the_signal(mine, asking):
    class Later:
        async def vote(self, *question):
            raise Pending

    mine(FIRST_ASK, asking)
    protocol, done = catalog.own_protocol(REF), []
    row = framejury.Item(OURS[0] | TRUTH[0] | {"system": "s", "group": "a"})
    rules = Rules(judges=(Identity(model="m"),), decomposer=None)
    asyncio.run(judge_rows(protocol, [row], rules, Steps(protocol, {}), Later(), done.append, 1))
    assert [judged.scores for judged in done] == [[]]


def test_a_protocol_that_changes_a_list_gets_it_whole_each_time(judge, mine):
    mine("    told =", "    item.events.pop()\n    told =")
    run = judge(REF, OURS, references=TRUTH, out="run")
    assert figures(run)["recall"] == pytest.approx((1 + 1 / 3) / 2)
    assert framejury.replay("run", protocol=REF).to_dict()["problems"] == []


def test_a_row_that_returns_nothing_is_still_counted(judge, server, mine):
    mine("    return", '    if told[0].status != "ok":\n        return {}\n    return')
    server.judge = lambda seen: Fail(400) if "4. F hums." in seen.text else quoting(seen)
    run = judge(REF, OURS, references=TRUTH)
    assert (figures(run, "total")["recall"], figures(run, "failed")["recall"], run.ok) == (2, 1, False)


def test_a_pooled_metric_sums_hits_out_of_nothing_too():
    metrics = [Metric("pooled", pooling="pooled", high=None), Metric("mean", high=None)]

    @framejury.protocol(candidate={"errors": "number"}, truth={"words": "number"}, metrics=metrics)
    async def rate(panel, item):
        return dict.fromkeys(["pooled", "mean"], framejury.ratio(item.errors, item.words))

    rows = [{"id": n, "errors": errors, "words": words} for n, (errors, words) in enumerate([(1, 4), (2, 0), (1, 4)])]
    assert figures(framejury.run(rate, rows, out="run")) == {"pooled": 0.5, "mean": 0.25}
    assert framejury.replay("run").ok
    assert figures(framejury.run(rate, rows[1:2], out="none")) == {"pooled": None, "mean": None}
    assert framejury.replay("none").ok


def test_functions_with_no_source_have_their_own_signatures():
    def code(text):
        exec(text, typed := {})
        return catalog.own_protocol(typed["events"]).code

    assert code(MINE) == code(MINE) != code(MINE.replace(".split()", ".splitlines()"))


@pytest.mark.parametrize(
    "decorator",
    ["", "@framejury.protocol(candidate={'candidate': 'text'}, metrics=[framejury.Metric('n', high=None)])\n"],
)
def test_an_edit_to_a_function_with_no_source_replaces_no_figure_unasked(decorator, judge):
    def run(sign, **more):
        text = f"{decorator}async def size(panel, item):\n    return {{'n': len(item.candidate) {sign} 2}}"
        exec(text, names := {"framejury": framejury})
        return judge(names["size"], [{"id": "v", "candidate": "Dogs."}], out="run", **more)

    assert figures(run("+")) == figures(again := run("+")) == {"n": 7} and "no-source" in again.signature
    with pytest.raises(framejury.InputError, match=r"from 7 to 3.*--overwrite"):
        run("-")
    assert figures(run("-", overwrite=True)) == {"n": 3}


def test_a_protocol_that_asks_nothing_is_a_metric_with_no_model(monkeypatch):
    @framejury.protocol(
        candidate={"hits": "number"},
        truth={"total": "number"},
        metrics=[Metric("rate", pooling="pooled"), Metric("mean")],
    )
    async def counted(panel, item):
        return dict.fromkeys(["rate", "mean"], framejury.ratio(item.hits, item.total))

    monkeypatch.setattr("framejury.engine.plan.judge_model_for", None)
    rows = [{"id": 1, "hits": "1", "total": 1}, {"id": 2, "hits": 0, "total": 3}, {"id": 3, "hits": 0, "total": 0}]
    run = framejury.run(counted, rows, out="run")
    assert (figures(run), figures(run, "undefined")) == ({"rate": 0.25, "mean": 0.5}, {"rate": 1, "mean": 1})
    assert "panel" not in run.signature
    assert framejury.replay("run").ok
    assert framejury.replay("run", protocol=counted).ok


def test_a_toml_file_and_check_take_a_file_and_a_name(cli, server, mine):
    write_rows("code/ours.jsonl", OURS)
    write_rows("code/truth.jsonl", TRUTH)
    Path("code/run.toml").write_text(
        'protocol = "mine.py:events"\ndata = "ours.jsonl"\nreferences = "truth.jsonl"\nout = "run"\n'
        f'models = "hosted_vllm/a"\napi_base = "{server.url}"\n'
    )
    assert figures(framejury.run("code/run.toml"))["f1"] == 0.5
    assert cli("check", "code/ours.jsonl", "--for", REF, "--references", "code/truth.jsonl").exit_code == 0
    assert "needs 'events'" in cli("check", "code/ours.jsonl", "--for", REF).output


def test_prompt_replaces_a_step_that_is_known_only_by_its_path(judge, server, mine):
    Path("plain.v1.jinja").write_text(TOLD + "Be strict.\n")
    run = judge(REF, OURS, references=TRUTH, prompts={"told": "plain.v1.jinja"}, out="run")
    assert all(seen.text.endswith("Be strict.") for seen in server.requests)
    assert "prompts:plain.v1#" in run.signature
    assert framejury.replay("run", protocol=REF).to_dict()["problems"] == []


@pytest.mark.parametrize("name", catalog.PROTOCOLS)
def test_a_shipped_protocol_uses_only_public_names(name):
    source = Path(import_module(catalog.PROTOCOLS[name].judge.__module__).__file__).read_text()
    homes = set(re.findall(r"^from (framejury\S*) import", source, re.MULTILINE))
    assert all(home == "framejury" or re.match(r"framejury\.judges\.protocols\b", home) for home in homes)
    assert not re.search(r"\._\w", source)


def test_a_copy_of_a_shipped_protocol_gives_the_same_paper(judge, server):
    shutil.copy(import_module("framejury.judges.protocols.prisma").__file__, "copy.py")
    server.judge = lambda seen: [seen.tagged("sentence")] if seen.tagged("sentence") else "dog" in seen.text
    rows = [{"id": n, "candidate": text, "references": ["A cat sits."]} for n, text in enumerate(["A dog.", "A hen."])]
    papers = []
    for folder, ref in (("one", "prisma"), ("two", "copy.py:prisma")):
        run = judge(ref, rows, out=f"{folder}/run")
        papers.append((run.to_dict()["results"], framejury.report(run, f"{folder}/paper.tex").read_text()))
    assert papers[0] == papers[1]
    Path("copy.py").write_text(Path("copy.py").read_text().replace("recall.value == 0", "0 == recall.value"))
    assert "|code:" in judge("copy.py:prisma", rows).signature


def test_a_versioned_name_is_still_a_prompt_for_rows_of_its_inputs(judge):
    run = judge("support.v1", [{"id": 1, "evidence": "A dog runs.", "claim": "It runs."}])
    assert run.signature.startswith("protocol:support.prompt-v1")


def test_a_prompt_file_says_which_input_a_system_wrote(judge):
    path = write_prompt("type: bool", "{{ story }} {{ fact }}", "story: text, fact: text")
    rows = [[{"id": 1, "story": story, "fact": "f"}] for story in "ab"]
    assert "candidate: [INPUT]" in judge(path, rows[0]).warnings[0]
    path.write_text(path.read_text().replace("answer:", "candidate: [story]\nanswer:"))
    assert judge(path, rows[0]).signature == judge(path, rows[1]).signature


def test_a_prompt_file_with_each_gives_the_mean_over_entries(judge, mine):
    run = judge(
        "code/prompts/told.v1.jinja", [{"id": 1, "text": "A. B.", "claims": ["A.", "C.", "D.", "E."]}], out="run"
    )
    assert figures(run) == {"told": 0.25}
    assert framejury.replay("run").ok


def test_by_judge_scores_only_the_judges_that_were_called(judge, server):
    server.judge = lambda seen: ["one", "two"]
    run = judge(write_prompt("type: list"), candidates(2), models="ab", by_judge=True)
    assert {seen.model for seen in server.requests} == {"a"}
    assert [result["rater"] for result in run.to_dict()["results"]] == [None, "hosted_vllm/a"]


def test_a_run_keeps_its_scores_when_its_folder_is_overwritten(judge, server):
    first = judge(write_prompt("type: bool"), candidates(2), out="run")
    server.judge = lambda seen: False
    judge(write_prompt("type: bool"), candidates(3), models="b", out="run", overwrite=True)
    assert (first.scores["value"].tolist(), first.votes["value"].tolist()) == ([1, 1], [True, True])


def test_run_keeps_levels_apart_as_score_does(judge, server):
    server.judge = lambda seen: "text 0" in seen.text
    rows = [row | {"level": level} for row, level in zip(candidates(3), ["clip", "clip", "video"], strict=True)]
    run = judge(write_prompt("type: bool"), rows, out="run")
    assert (figures(run), figures(run, "total")) == ({"q@clip": 0.5, "q@video": 0}, {"q@clip": 2, "q@video": 1})
    assert [row["metric"] for row in read_rows("run/scores.jsonl")] == ["q@clip", "q@clip", "q@video"]
    assert framejury.replay("run").ok


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": 1, "candidate": "a", "references": ["a"]}, {"id": 2, "candidate": "a"}],
        [{"id": 1, "candidate": "a"}],
        [{"id": 1, "candidate": "a", "references": []}],
        [{"id": 1, "candidate": "a", "references": ["a"], "level": ["clip"]}],
        [{"id": 1, "references": ["a"]}],
    ],
)
@pytest.mark.parametrize("metrics", ["bleu-1", "BLEU-1,cider"])
def test_check_accepts_what_score_does(rows, metrics):
    try:
        accepted = bool(framejury.score(rows, metrics))
    except InputError:
        accepted = False
    assert framejury.check(rows, metrics).ok == accepted


@given(st.floats(0, 1), st.floats(0, 1))
def test_a_rows_harmonic_mean_lies_between_its_parts(one, other):
    value = harmonic(Score(one), Score(other)).value
    assert min(one, other) - 1e-12 <= value <= (one + other) / 2 + 1e-12


def test_each_file_gets_the_modules_of_its_own_folder():
    for folder, value in (("one", 0.25), ("two", 0.75)):
        Path(folder).mkdir()
        Path(folder, "own_weights.py").write_text(f"VALUE = {value}\n")
        Path(folder, "mine.py").write_text(
            "from own_weights import VALUE\nasync def fixed(panel, item):\n    return {'fixed': VALUE}\n"
        )
        assert figures(framejury.run(f"{folder}/mine.py:fixed", candidates(1), models="hosted_vllm/a")) == {
            "fixed": value
        }


def test_a_function_that_remembers_replies_is_stopped_before_it_scores_by_made_up_ones(judge, server):
    remembered = {}

    @framejury.protocol(candidate={"candidate": "text"}, metrics=[Metric("backed")])
    async def thrifty(panel, item):
        if item.id not in remembered:
            remembered[item.id] = await panel.ask("support", evidence="A dog runs.", claim=item.candidate)
        return {"backed": remembered[item.id].value}

    with pytest.raises(InputError, match="Do not keep replies in a variable outside the function"):
        judge(thrifty, candidates(3))
    assert server.requests == []


def test_a_function_with_no_source_is_tried_to_see_whether_it_asks(judge, server):
    names = {"framejury": framejury}
    exec(
        "@framejury.protocol(candidate={'candidate': 'text'}, metrics=[framejury.Metric('good')])\n"
        "async def good(panel, item):\n"
        "    hard = item.candidate == 'Hard.'\n"
        "    return {'good': (await panel.ask('support', evidence='e', claim='c')).value if hard else 1}",
        names,
    )
    rows = [{"id": n, "candidate": text} for n, text in enumerate(["Easy.", "Easy.", "Easy.", "Hard."])]
    alone = framejury.run(names["good"], rows[:3], offline=True)
    assert figures(alone) == {"good": 1} and not any("default" in warning for warning in alone.warnings[:-1])
    server.judge = lambda seen: False
    assert figures(judge(names["good"], rows)) == {"good": 0.75}
