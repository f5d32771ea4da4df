"""A paper's table in its page, the links from figures to rows, and rounding. Expected values are worked out by hand."""

import json
import random
import re
from pathlib import Path
from urllib.parse import parse_qsl

import framejury
from support.browser import NARROW, browser, server, visit  # noqa: F401
from support.commands import candidates, write_prompt, write_rows
from support.pages import CRITERIA, MARKUP, go, show, texts, unpacked  # noqa: F401

TABLE = f"""
[table]
columns = ["A/rouge-1", "A/rouge-1/odd", "B/rouge-1", "Both"]
means = {{ Both = ["A/rouge-1", "B/rouge-1"] }}
names = {{ ours = "Ours (7B)", A = "First set", mid = {json.dumps(MARKUP)} }}
decimals = 1
groups = {{ Baselines = ["base", "mid"], Proposed = ["ours"] }}
notes = {{ Audio = {{ ours = true }} }}
cite = {{ ours = "ourselves2031" }}
[[table.quoted]]
system = "Earlier"
source = "Table 2 of its paper"
values = {{ "A/rouge-1" = 0.2 }}
[tables.ablation]
columns = ["B/rouge-1"]
systems = ["ours", "mid"]
intervals = false
"""


def dataset(name, **hits):
    """Each hit is how many of a reference's four words a row has, so its ROUGE-1 is a quarter of that."""
    write_rows(f"{name}.jsonl", [{"id": n, "reference": "a b c d", "kind": ["even", "odd"][n % 2]} for n in range(8)])
    for system, own in hits.items():
        words = [" ".join("abcd"[:hit] + "wxyz"[hit:]) for hit in own]
        write_rows(f"{name}-{system}.jsonl", [{"id": n, "candidate": text} for n, text in enumerate(words)])
    data = ", ".join(f'{system} = "{name}-{system}.jsonl"' for system in hits)
    rest = 'metrics = ["rouge-1"]\nbreakdown = "kind"\n'
    return f'[datasets.{name}]\nreferences = "{name}.jsonl"\ndata = {{ {data} }}\n{rest}'


def write_paper():
    a = dataset("A", ours=[4, 3, 3, 3] * 2, mid=[4, 2] * 4, base=[1, 0] * 4)
    b = dataset("B", ours=[2, 3] * 4, mid=[3, 3, 3, 2] * 2, base=[1, 2] * 4)
    Path("paper.toml").write_text(f'out = "out"\n{a}{b}{TABLE}', "utf-8")
    framejury.paper("paper.toml")


def target(link):
    view, _, query = link.get_attribute("href").partition("?")
    return {"view": view[1:], **dict(parse_qsl(query))}


def test_a_papers_page_opens_on_its_table_and_each_figure_leads_to_its_rows(browser):
    write_paper()
    seen = visit(browser, Path("out/results.html").resolve().as_uri(), NARROW)
    page = seen.page
    page.wait_for_selector("table.paper")
    main = "section:first-child"
    assert texts(page, "h2") == ["Results", "ablation"]
    names = ["Baselines", "base", " ".join(MARKUP.split()), "Proposed", "Ours (7B)", "Quoted from other work"]
    assert texts(page, f"{main} tbody th") == [*names, "Earlier Table 2 of its paper"]
    ours, base = (f"{main} tr:has(th:text('{name}')) td" for name in ("Ours", "Base"))
    assert [cell.split()[0] for cell in texts(page, ours)] == ["✓", "81.2", "75.0", "62.5", "71.9"]
    assert texts(page, f"{ours} b") == ["81.2", "75.0", "71.9"] and texts(page, f"{ours} u") == ["62.5"]
    printed = Path("out/results.md").read_text("utf-8").partition("## Methods")[0]
    due = [re.findall(r"\d+\.\d+|†", line) for line in printed.splitlines() if line.startswith("|")]
    shown = [re.findall(r"\d+\.\d+|†", line) for line in texts(page, f"{main} tbody tr")]
    assert list(filter(None, shown)) == list(filter(None, due))
    assert texts(page, "section:last-child td") == ["62.5", "68.8"]
    assert page.evaluate("document.querySelector('main').scrollWidth") <= NARROW["width"]

    a, b = (run["name"] for run in unpacked("out/results.html")["runs"])
    rows = {"view": "rows", "only": "ours", "metric": "rouge-1"}
    own = [rows | {"run": a}, rows | {"run": a, "category": "odd"}, rows | {"run": b}]
    assert list(map(target, page.locator(f"{ours} > a.to").all())) == own
    compared = {"view": "compare", "run": a, "a": "ours", "b": "base", "metric": "rouge-1"}
    assert target(page.locator(f"{base} a.mark").first) == compared
    page.locator(f"{main} tr:has(th:text('Earlier')) summary").click()
    page.locator(f"{ours} summary").click()
    parts = [
        "The mean of First set ROUGE-1: 81.2 B ROUGE-1: 62.5",
        "Quoted from Table 2 of its paper, so it has no rows here.",
    ]
    assert texts(page, "details[open] .parts") == parts
    page.locator("details[open] a").last.click()
    page.wait_for_selector(".entry")
    assert texts(page, ".entry .system") == ["ours"] * 8
    assert sorted(score.split()[-1] for score in texts(page, ".entry .num")) == ["0.5"] * 4 + ["0.75"] * 4
    page.context.close()
    assert (seen.errors, seen.requests) == ([], [])

    data = unpacked("out/results.html")
    assert "ourselves2031" not in json.dumps(data) and str(Path.cwd()) not in json.dumps(data)
    assert unpacked(framejury.report("out/runs.zip", "again.html"))["tables"] == data["tables"]
    framejury.rejudge("out/runs.zip", {"B/mine": "B-base.jsonl"}, out="new")
    added = unpacked("new/results.html")["tables"][0]["rows"][-1]
    assert (added["group"], added["system"], added["cells"][3]["value"]) == ("Added", "mine", "37.5")


def test_a_released_papers_archive_opens_on_its_table(show):
    page = show(Path(__file__).parents[1] / "fixtures/format-2/paper/runs.zip", "")
    page.locator(".paper a.to").first.click()
    page.wait_for_selector(".entry")


def test_figures_in_every_view_are_links_and_agreement_is_plotted_from_minus_one(server, judge, show):
    """The judges nearly cancel out, so the items' means hardly vary and the ICC of a mean falls far under -1."""

    def score(seen):
        n = int(re.search(r"words (\d)", seen.text)[1])
        return dict.fromkeys(CRITERIA, {"a": [1, 5, 2, 4], "b": [5, 1, 4, 3]}[seen.model][n % 4])

    server.judge = score
    rows = [
        {"id": n, "system": name, "candidate": f"{name} words {n + shift}", "transcript": "x", "kind": "ab"[n % 2]}
        for n in range(6)
        for shift, name in enumerate(["old", "new"])
    ]
    page = show(judge("likert", rows, "ab", out="run", breakdown="kind", by_judge=True))
    assert texts(page, ".tabs a")[0] == "Overview"

    def first(title, selector="a.to"):
        return target(page.locator(f"section:has(h2:text('{title}')) {selector}").first)

    old = {"view": "rows", "run": "run", "only": "old", "metric": "faithfulness"}
    assert first("Scores") == first("Scores", ".forest a.to") == first("Best and worst") == old
    assert first("Scores by category") == old | {"category": "a"}
    assert first("Each judge alone") == old | {"rater": "hosted_vllm/a"}
    compared = {"view": "compare", "run": "run", "a": "old", "b": "new", "metric": "faithfulness"}
    assert first("Differences between") == first("Does the result hold") == compared
    page.locator("section:has(h2:text('Differences between')) a.to").first.click()
    page.wait_for_selector(".detail h1")
    assert texts(page, ".whose .system") == ["old", "new"]
    page.go_back()
    assert first("Differences between", ".card:last-of-type a.to") == compared | {"category": "a"}
    unlinked = "cells => cells.filter(cell => !cell.querySelector('a[href]')).length"
    assert page.locator("td.figure, .forest span.num").evaluate_all(unlinked) == 0

    go(page, "reliability", ".bars")
    agreement = "section:has(h2:text('Agreement between'))"
    page.locator(f"{agreement} details").evaluate_all("all => all.forEach(one => (one.open = true))")
    assert min(float(one.replace("−", "-")) for one in texts(page, f"{agreement} span.num")) < -5
    assert set(texts(page, f"{agreement} .ticks span")) == {"−1", "−0.5", "0", "0.5", "1"}
    assert page.locator(f"{agreement} .beyond").count() > 0
    assert first("Agreement between") == {"view": "rows", "run": "run", "metric": "faithfulness"}
    assert page.locator(".forest span.num").evaluate_all(unlinked) == 0
    page.locator(".bars a").first.click()
    page.wait_for_selector(".detail h1")
    assert set(texts(page, ".entry .system")) == {"old"}


def test_a_difference_between_runs_names_each_sides_run(server, judge, show):
    server.judge = lambda seen: "new" in seen.text
    prompt = write_prompt("type: bool")
    runs = [
        judge(prompt, [{"id": n, "candidate": f"{name} {n}"} for n in range(3)], out=name) for name in ("old", "new")
    ]
    link = show(runs).locator("section:has(h2:text('new against old')) td a.to").first
    assert target(link) == {
        "view": "compare",
        "run": "old",
        "a": "default",
        "run_b": "new",
        "b": "default",
        "metric": "q",
    }


def test_a_difference_that_fails_under_one_judge_leads_to_that_judges_scores(server, judge, show):
    server.judge = lambda seen: ("new" in seen.text) == (seen.model != "c")
    rows = [{"id": n, "system": name, "candidate": f"{name} {n}"} for n in range(7) for name in ("old", "new")]
    page = show(judge(write_prompt("type: bool"), rows, "abc", out="run", by_judge=True))
    page.locator(".robustness small a", has_text="−1.000").click()
    page.wait_for_selector(".entry")
    assert texts(page, ".entry .badge") == ["−1"] * 7


def test_a_judge_swap_lists_the_changed_verdicts_first(server, judge, show):
    """On "first", one judge of the panel dissents, and the verdict stays. On "second", all three do."""

    def answer(seen):
        return seen.model not in {"first": "d", "second": "bcd"}[seen.tagged("claim").rstrip(".")]

    server.judge = answer
    row = {"id": 1, "candidate": "first. second.", "references": ["x"]}
    page = show([judge("support", [row], models, out=models) for models in ("a", "bcd")], "reliability")
    page.locator(".flip summary").first.click()
    assert texts(page, ".flip[open] .subject")[:2] == ["second. verdict changed", "first."]


def test_every_number_rounds_as_python_formats_it(show):
    page = show(framejury.score([row | {"reference": "text"} for row in candidates(1)], "rouge-1", out="run"))
    rng = random.Random(0)
    values = [n / 2**bits for bits in (3, 4, 5, 10) for n in range(-1100, 1100)]  # exact ties
    values += [n / 10_000 for n in range(-3000, 3000, 5)]  # these only look like ties
    values += [-0.0, -1e-9, 1234567.0625, *(rng.uniform(-1, 1) * 10 ** rng.randint(-5, 4) for _ in range(2000))]

    def shown(function, numbers):
        return [
            text.replace("−", "-")
            for text in page.evaluate(f"text => JSON.parse(text).map(v => {function}(v))", json.dumps(numbers))
        ]

    assert shown("number", [0.8125, 0.1875, -0.0001]) == ["0.812", "0.188", "0.000"]
    assert shown("number", values) == [f"{v:z.3f}" for v in values]
    assert list(map(float, shown("brief", values))) == [round(v, 3 if abs(v) < 1 else 2) for v in values]
    shares = [v for v in values if 0.001 <= v <= 0.999]
    assert shown("percent", shares) == [f"{v:.1%}".replace(".0%", "%") for v in shares]
    assert shown("pValue", shares) == [f"{v:.3f}" for v in shares]
    costs = [v for v in values if v > 0]
    assert shown("dollars", costs) == [f"${v:.{2 if v >= 1 else 4}f}" for v in costs]
