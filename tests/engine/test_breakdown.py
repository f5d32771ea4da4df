"""--breakdown: each category's figures, and everything that reads them."""

import json
import math
from pathlib import Path
from typing import Any

import pytest

import framejury
from framejury import Metric, share
from framejury.schemas.errors import InputError
from support.browser import browser, server, visit  # noqa: F401
from support.commands import read_rows, write_prompt, write_rows
from support.loopback import Raw

REFERENCE = "a b c d"
# ROUGE-1's F against REFERENCE is 1, 0.5, 0 and 0.75.
TEXTS = {"1": "a b c d", "2": "a b x y", "3": "w x y z", "4": "a b c x"}
KINDS = {"1": "sport", "2": "sport", "3": "news", "4": "news"}


def rows(**changes: Any) -> list[dict[str, Any]]:
    kinds = KINDS | {key.removeprefix("id"): kind for key, kind in changes.items()}
    return [{"id": i, "candidate": text, "references": [REFERENCE], "kind": kinds[i]} for i, text in TEXTS.items()]


def values(run: Any, metric: str = "rouge-1") -> dict[str | None, float]:
    return {r["category"]: r["value"] for r in run.to_dict()["results"] if r["metric"] == metric}


def test_each_category_is_pooled_over_its_own_rows(tmp_path: Path) -> None:
    plain = framejury.score(rows(), "rouge-1,bleu-1", out=tmp_path / "run")
    identity = json.loads((tmp_path / "run/manifest.json").read_text())["identity"]
    assert values(plain) == {None: pytest.approx(0.5625)}
    assert "category" not in plain.scores

    run = framejury.score(rows(), "rouge-1,bleu-1", out=tmp_path / "run", breakdown="Kind")
    assert values(run) == pytest.approx({None: 0.5625, "news": 0.375, "sport": 0.75})
    assert values(run, "bleu-1") == pytest.approx({None: 9 / 16, "news": 3 / 8, "sport": 6 / 8})
    assert run.to_dict()["results"][:2] == plain.to_dict()["results"]
    assert run.signature == plain.signature
    assert json.loads((tmp_path / "run/manifest.json").read_text())["identity"] == identity
    assert framejury.replay(tmp_path / "run").to_dict()["problems"] == []


def test_the_references_win_and_a_path_is_followed() -> None:
    data = [row | {"info": {"source": "ours"}} for row in rows()]
    truth = [{"id": i, "references": [REFERENCE], "info": {"source": 10 if i == "1" else 9}} for i in TEXTS]
    run = framejury.score(data, "rouge-1", references=truth, breakdown="info.source")
    assert list(values(run).items()) == [(None, 0.5625), ("9", pytest.approx(1.25 / 3)), ("10", 1)]


def test_a_row_with_no_value_counts_only_overall() -> None:
    run = framejury.score(rows(id3=" "), "rouge-1", breakdown="kind")
    assert values(run) == pytest.approx({None: 0.5625, "news": 0.75, "sport": 0.75})
    assert any("1 of 4 rows have no value, such as id '3'" in warning for warning in run.warnings)


@pytest.mark.parametrize(
    ("data", "column", "message"),
    [
        (rows(), "kinds", "no such column or path. Did you mean 'kind'"),
        (rows(), "no such[", "no such column or path"),
        ([row | {"kind": None} for row in rows()], "kind", "blank in every row"),
        (rows(id1=["a", "b"]), "kind", "a row has one category"),
        ({"a": rows(), "b": rows(id2="news")}, "kind", "id '2' is in 'news' here, and in 'sport' at"),
        ([rows()[0] | {"id": n} for n in range(201)], "id", "201 categories, and the limit is 200"),
    ],
)
def test_bad_categories_are_refused(data: Any, column: str, message: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=message):
        framejury.score(data, "rouge-1", breakdown=column, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def found(outcome: Any, metric: str, field: str = "value") -> dict[tuple[str | None, str], Any]:
    return {(r["category"], r["system"]): r[field] for r in outcome.to_dict()["results"] if r["metric"] == metric}


def test_cider_keeps_the_weights_of_the_whole_run() -> None:
    data = [row | {"references": ["a b x y" if row["kind"] == "sport" else "w z"]} for row in rows()]
    run = framejury.score(data, "cider-d", breakdown="kind")
    own = run.scores.set_index("id")["value"]
    assert values(run, "cider-d")["sport"] == pytest.approx((own["1"] + own["2"]) / 2)
    assert values(run, "cider-d")["sport"] != pytest.approx(
        values(framejury.score(data[:2], "cider-d"), "cider-d")[None]
    )


def test_a_finished_judge_run_gains_categories_with_no_call(server, judge) -> None:
    prompt = write_prompt("type: bool").resolve()

    @framejury.protocol(
        candidate={"candidate": "text"},
        metrics=[Metric("asked"), Metric("half"), Metric("f1", harmonic_of=("asked", "half"))],
    )
    async def whole_row(panel, item):
        return {"asked": share([await panel.ask(prompt, candidate=json.dumps(dict(item)))]), "half": 0.5}

    server.judge = lambda seen: "w x y z" not in seen.tagged("text")
    plain = judge(whole_row, rows(), out="run")
    run = judge(whole_row, rows(), out="run", breakdown="kind")
    assert (len(server.requests), run.signature) == (4, plain.signature)
    assert values(run, "f1") == pytest.approx({None: 0.6, "news": 0.5, "sport": 2 / 3})
    assert framejury.replay("run", protocol=whole_row).to_dict()["problems"] == []
    assert judge(whole_row, rows(), out="run").to_dict()["results"] == plain.to_dict()["results"]


def test_coverage_is_judged_overall_and_a_poor_category_is_named(server, judge) -> None:
    server.judge = lambda seen: Raw("no idea") if seen.tagged("text") == "w x y z" else True
    run = judge(write_prompt("type: bool"), rows(), breakdown="kind", min_coverage=0.7, out="run")
    assert run.ok
    assert any("In the category 'news'" in warning and "50.0%" in warning for warning in run.warnings)
    assert framejury.replay("run").ok


def test_ratings_are_fitted_within_each_category(server, judge) -> None:
    server.judge = lambda seen: "first" if len(seen.tagged("first")) > len(seen.tagged("second")) else "second"
    data = {"a": [row | {"candidate": "long " + row["id"]} for row in rows()]}
    data["b"] = [row | {"candidate": "longer still" if row["id"] == "4" else "b"} for row in rows()]
    run = judge("pairwise", data, breakdown="kind", out="run")
    lead = 400 * math.log10(2.5 / 0.5)  # two wins of two, and half a game each way
    assert found(run, "rating")["sport", "a"] == pytest.approx(1000 + lead / 2)
    assert found(run, "rating")["news", "a"] == pytest.approx(1000)
    assert found(framejury.compare("run"), "rating")["sport", "b"] == pytest.approx(-lead)


@pytest.mark.parametrize(
    ("name", "old", "new", "problem"),
    [
        ("scores.jsonl", '"category":"news"', '"category":"sport"', "has it in the category 'news'"),
        ("summary.json", '"value": 0.375', '"value": 0.9', "value is 0.9, but recomputes as 0.375"),
        ("summary.json", '"category": "news",', "", "category is None, but recomputes as 'news'"),
    ],
)
def test_replay_checks_the_categories(name: str, old: str, new: str, problem: str) -> None:
    framejury.score(rows(), "rouge-1", breakdown="kind", out="run")
    Path("run", name).write_text(Path("run", name).read_text().replace(old, new, 1))
    assert problem in " ".join(framejury.replay("run").to_dict()["problems"])


def systems() -> dict[str, list[dict[str, Any]]]:
    """`b` is perfect on the six ids of "<up>" and wrong on the two of "down". The others always score 0.5."""
    plain = [
        {"id": n, "candidate": "a b x y", "references": [REFERENCE], "kind": "<up>" if n < 6 else "down"}
        for n in range(8)
    ]
    return {"a": plain, "b": [row | {"candidate": REFERENCE if row["id"] < 6 else "w"} for row in plain], "c": plain}


def test_compare_corrects_within_each_category(cli) -> None:
    framejury.score(systems(), "rouge-1", breakdown="kind", out="run")
    compared = framejury.compare("run", baseline="a")
    gaps = {key: gap for key, gap in found(compared, "rouge-1").items() if key[1] == "b"}
    assert gaps == pytest.approx({(None, "b"): 0.25, ("<up>", "b"): 0.5, ("down", "b"): -0.5})
    assert found(compared, "rouge-1", "p_value")["<up>", "b"] == 2 / 2**6
    assert found(compared, "rouge-1", "p_holm")["<up>", "b"] == 2 * 2 / 2**6
    whole, _, parts = cli("compare", "run").stdout.partition("By category\n")
    assert "<up>" in parts
    assert "<up>" not in whole

    manual = (Path(__file__).parents[2] / "docs/reliability.md").read_text()
    keys = {*compared.to_dict(), *(key for result in compared.to_dict()["results"] for key in result)}
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_of_two_runs_one_needs_categories_and_they_must_agree() -> None:
    data = systems()
    framejury.score({"a": data["a"]}, "rouge-1", out="a")
    framejury.score({"b": data["b"]}, "rouge-1", out="b", breakdown="kind")
    assert found(framejury.compare("a", "b"), "rouge-1")["down", "b"] == -0.5

    framejury.score({"b": [row | {"references": ["w"]} for row in data["b"]]}, "rouge-1", out="judge")
    shifts = framejury.compare("b", "judge")
    assert shifts.to_dict()["compared"] == "judges"
    assert found(shifts, "rouge-1") == {(None, "b"): -0.5, ("<up>", "b"): -1, ("down", "b"): 1}

    framejury.score({"a": data["a"]}, "rouge-1", out="a", breakdown="id")
    compared = framejury.compare("a", "b")
    assert list(found(compared, "rouge-1")) == [(None, "b")]
    assert any("Categories are not compared" in warning for warning in compared.warnings)


def test_the_command_prints_and_exports_the_categories(cli) -> None:
    printed = cli("score", write_rows("ours.jsonl", rows()), "--metric", "rouge-1", "--breakdown", "kind", "-o", "run")
    whole, _, parts = printed.stdout.partition("By category\n")
    assert "news" not in whole
    assert parts.splitlines()[1].split()[:4] == ["news", "rouge-1", "ours", "0.375"]
    assert [row["category"] for row in read_rows("run/scores.jsonl")] == list(KINDS.values())
    framejury.export("run", "summary.csv", table="summary")
    lines = Path("summary.csv").read_text("utf-8-sig").splitlines()
    assert [line.split(",")[3] for line in lines] == ["category", "", "news", "sport"]


def test_the_page_has_a_table_by_category(browser, cli) -> None:
    framejury.score(systems(), "rouge-1", breakdown="kind", out="run")
    cli("report", "run", "-o", "report.html")
    seen = visit(browser, Path("report.html").resolve().as_uri())

    def lines(title: str) -> list[str]:
        section = seen.page.locator("section", has=seen.page.get_by_role("heading", name=title, exact=True))
        section.wait_for()
        return [" ".join(text.split()) for text in section.locator("tbody tr").all_inner_texts()]

    assert [line[:7] for line in lines("Scores")] == ["a 0.500", "b 0.750", "c 0.500"]
    starts = ["<up> a 0.500", "b 1.000", "c 0.500", "down a 0.500", "b 0.000", "c 0.500"]
    assert all(line.startswith(start) for line, start in zip(lines("Scores by category"), starts, strict=True))
    assert len(lines("Differences between systems")) == 3 * 3
    assert seen.errors == []


def test_probe_and_reliability_stay_about_all_rows(server) -> None:
    server.judge = lambda seen: seen.tagged("text").startswith("a b")
    prompt, calls = write_prompt("type: bool"), {"models": ["hosted_vllm/a", "hosted_vllm/b"], "api_base": server.url}
    plain = framejury.probe(prompt, rows(), out="plain", **calls)
    split = framejury.probe(prompt, rows(), out="split", breakdown="kind", **calls)
    assert split.to_dict()["results"] == plain.to_dict()["results"] != []
    assert framejury.replay("split").to_dict()["problems"] == []
    agreement = framejury.reliability("split").to_dict()["results"]
    assert agreement == framejury.reliability("plain").to_dict()["results"] != []
