"""What a new user meets between raw predictions and a table: the wording of errors, and what is printed."""

import json
import re
from pathlib import Path

import pytest

import framejury
from framejury import InputError
from framejury.cli import output
from support.commands import candidates, read_rows, write_rows

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1"
ROWS = [
    {"id": n, "system": system, "candidate": f"Text {n} of {system}.", "reference": "Text."}
    for system in "xy"
    for n in range(3)
]


def with_probability(chances):
    """What `support` gives under a local judge: a verdict, and a probability for each id."""

    async def protocol(panel, item):
        verdict = await panel.ask("support", item.candidate, evidence="Text.", claim=item.candidate)
        return {"support": verdict.value, "support-probability": chances[int(item.id)]}

    return protocol


def test_no_commands_summary_is_cut_short(cli):
    assert "..." not in cli("--help").stdout.partition("Commands:")[2]


def test_a_spreadsheets_own_headers_are_reported_at_once_with_the_options_to_paste():
    Path("mine.csv").write_text("Video ID;Generated caption;Reference caption\nv1;A cat.;A cat.\n", "utf-8-sig")
    [problem] = framejury.check("mine.csv", "support").to_dict()["problems"]
    assert "add: --column 'id=Video ID' --column 'candidate=Generated caption' --column 'references=Ref" in problem
    Path("two.csv").write_text("id,caption a,caption b,reference\nv1,A cat.,A dog.,A cat.\n")
    [problem] = framejury.check("two.csv", "support").to_dict()["problems"]
    assert "as likely" in problem and "'candidate=caption a'" in problem and "'candidate=caption b'" in problem


def test_ratings_under_other_headers_are_told_the_names_to_use():
    Path("r.csv").write_text("Video ID,Model,annotator,score\nv1,x,p,1\n")
    with pytest.raises(InputError, match=r"are Video ID, Model, annotator, score\. Name it with --column id=COLUMN"):
        framejury.reliability("r.csv")


def test_every_unknown_metric_is_named_at_once():
    with pytest.raises(InputError, match=r"'bleu'. Did you mean 'bleu-4'\?\n.*'rogue-l'. Did you mean 'rouge-l'"):
        framejury.score(ROWS, ["bleu", "cider", "rogue-l"])


def test_exports_make_their_folder(cli):
    assert cli("export", RELEASED / "mfactsum", "-o", "new/deep/x.csv").exit_code == 0
    assert Path("new/deep/x.csv").read_text("utf-8-sig").startswith("id,system,")
    cli("cache", "import", RELEASED / "export.jsonl")
    assert cli("cache", "export", "other/deep/x.jsonl").exit_code == 0 and read_rows("other/deep/x.jsonl")
    under_a_file = cli("cache", "export", "new/deep/x.csv/x.jsonl")
    assert under_a_file.exit_code == 2 and "Cannot write" in under_a_file.stderr


def test_undefined_figures_take_a_line_for_each_reason(cli):
    rows = [{"id": n, "candidate": text, "reference": "a b c"} for n, text in enumerate(["a", "a b", "a b c"])]
    framejury.score(rows, ["rouge-1", "bleu-1"], out="run")
    write_rows("h.jsonl", [{"id": n, "rater": "p", "value": n + 1} for n in range(3)])
    text = cli("reliability", "run", "--human", "h.jsonl").stdout
    assert re.search(r"Against people\nabout +metric +value +95% interval +n\n", text)
    assert "\nUndefined, as no item was rated by two people: rest-pearson, rest-gap.\n" in text
    assert text.count("alt-test-advantage") == 1
    results = json.loads(cli("reliability", "run", "--human", "h.jsonl", "--json").stdout)["results"]
    assert [r["reason"] for r in results if r["metric"] == "rest-gap"] == ["no item was rated by two people"] * 2


def test_raters_side_by_side_keep_their_own_figures_and_counts():
    figures = [("r", "a", 0.5, 9, 0), ("r", "b", 0.25, 8, 1), ("tau", "b", 0.1, 8, 1), ("tau", "a", 0.2, 9, 0)]
    keys, ends = ("metric", "rater", "value", "n", "no_verdict"), {"ci_low": 0, "ci_high": 1}
    results = [dict(zip(keys, one, strict=True)) | ends for one in [*figures, ("gap", "b", 0.3, 7, 0)]]
    lines = output.estimates(results, "rater", "metric", across="rater").replace(" [0.000, 1.000]", "").splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "metric a b n no verdict",
        "r 0.500 0.250 9 / 8 0 / 1",
        "tau 0.200 0.100 9 / 8 0 / 1",
        "gap - 0.300 7",
    ]


def test_a_figure_that_is_undefined_only_in_places_names_them():
    blank = {"ci_low": None, "ci_high": None, "rater": "panel"}
    results = [
        blank | {"about": about, "metric": metric, "value": value, "reason": None if value else "it is flat"}
        for metric, values in {"pearson": [0.5, None], "kendall": [0.25, None], "gap": [None, None]}.items()
        for about, value in zip("ab", values, strict=True)
    ]
    *table, line = output.estimates(results, "about", "metric").splitlines()
    assert line == "Undefined, as it is flat: pearson, kendall (for b); gap." and len(table) == 3


def test_ratings_of_support_are_set_against_its_probability_too(judge):
    def against(run, values, **settings):
        human = [
            {"id": n, "system": "x", "metric": "support", "rater": "p", "value": value}
            for n, value in enumerate(values)
        ]
        results = framejury.reliability(run, human=human, **settings).to_dict()["results"]
        return {r["about"]: r["value"] for r in results if r["metric"] == "pearson"}

    run = judge(with_probability([0.2, 0.2, 0.9]), ROWS[:3])
    assert against(run, [0, 0, 1]) == {"support": None, "support-probability": pytest.approx(1)}
    assert against(run, [0, 0, 1], level="nominal") == {"support": None}
    assert against(judge("support", ROWS[:3]), [0, 0, 1]) == {"support": None}  # and not fact-coverage


def test_two_judges_differ_by_their_verdicts_and_by_how_far_probabilities_move(server, judge, cli):
    server.judge = lambda seen: seen.model == "a" or "Text 0" not in seen.text
    judge(with_probability([0.9, 0.8, 0.7]), ROWS[:3], out="a")
    judge(with_probability([0.3, 0.6, 0.6]), ROWS[:3], "b", out="b")
    text = cli("compare", "a", "b").stdout
    assert re.findall(r".* went from .*", text) == ["0, x: support went from 1 to 0"]
    assert "On support, 1 of 3 rows changed score" in text
    assert "On support-probability, a row moved by 0.3 on average, and 0.6 at most" in text  # (0.6 + 0.2 + 0.1) / 3
    assert len(framejury.compare("a", "b").to_dict()["flipped"]) == 4


def test_comparing_two_systems_prints_nothing_that_goes_without_saying(judge, cli):
    judge("support", ROWS, out="run")
    text, document = cli("compare", "run").stdout, cli("compare", "run", "--json").stdout
    assert "best-rate" in text
    assert all(name in document and name not in text for name in ("fact-coverage", "worst-rate"))


def test_a_report_gives_each_warning_once(judge, caplog):
    runs = [judge("support", ROWS, model) for model in "ab"]
    for _ in range(2):
        caplog.clear()
        framejury.report(runs, "r.html")
        assert caplog.text.count("too few groups to find a small difference: 3 for 'y' against") == 1
        assert len(set(caplog.messages)) == len(caplog.messages)


def test_an_unknown_form_is_answered_with_the_forms(cli):
    done = cli("rate", write_rows("rows.jsonl", candidates(1)), "-o", "r.csv", "--form", "nothing")
    assert done.exit_code == 2 and "Choose from: likert, pick, alignment," in done.stderr
    assert ".v1" not in done.stderr and "decompose" not in done.stderr


def test_overwriting_a_probe_removes_its_findings_and_not_a_users_file(server, judge):
    framejury.probe("support", ROWS[:1], models="hosted_vllm/a", api_base=server.url, out="run")
    findings = Path("run/probe.json")
    assert findings.exists()
    framejury.score(ROWS, ["bleu-1"], out="run", overwrite=True)
    assert not findings.exists()
    findings.write_text('{"mine": 1}')
    judge("support", ROWS, out="run", overwrite=True)
    assert findings.exists()
