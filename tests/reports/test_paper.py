"""Tables, methods and prompts for a paper, and plots."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import framejury
from framejury.reports.paper import latex
from support.commands import write_prompt
from support.loopback import Fail, Raw
from support.tables import graded, pdflatex, written  # noqa: F401

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1"
SIGNS = r"a_b 5% R&D #1 $x$ {y} \z ~ ^"
NAMES = [SIGNS, "[1] *star* a|b <b>x</b> `q` --v", "Zoë Dvořák α=1 模型 😀", r"\end{verbatim}\input{absent}"]
BODY = (
    "Rate_it: 100% & #2 $3 {z} \\ ~ ^ é 中\n\\end{verbatim}\n````\n  \\fi ^^5c \x0c\x7f\n"
    + "w" * 300
    + "\n{{ candidate }}"
)


def cells(markdown):
    """The first word of each cell, by system."""
    rows = [line.strip("| ").split(" | ") for line in markdown.splitlines() if line.startswith("| ")]
    return {row[0]: [cell.split()[0] for cell in row[1:]] for row in rows if row[0] not in ("System", ":--")}


def test_the_best_is_bold_and_marks_follow_the_corrected_test(cli, graded):
    # Exact p = 2 / 2^k for k rows that differ, all one way. top-low: 2/256. low-near: 2/256. top-near: 1.
    # top-six: 2/64 = 0.031, which passes alone, and fails Holm's correction among the six pairs.
    run = graded({"low": [1] * 8, "top": [5] * 8, "near": [5] * 7 + [4], "six": [4] * 6 + [5] * 2})
    text = written(cli, run)
    assert cells(text) == {"low": ["1.00†"], "top": ["**5.00**"], "near": ["_4.88_"], "six": ["4.25"]}
    assert "significant difference from the best" in text
    text = written(cli, run, "--baseline", "low")
    assert cells(text) == {"low": ["1.00"], "top": ["**5.00**†"], "near": ["_4.88_†"], "six": ["4.25†"]}
    assert "significant difference from low" in text
    assert r"top & \textbf{5.00}\rlap{\framejurysmall$\dagger$} \\" in written(
        cli, run, "--baseline", "low", out="t.tex"
    )
    wrong = cli("report", run, "-o", "t.md", "--baseline", "lo")
    assert (wrong.exit_code, "Did you mean 'low'?" in wrong.output) == (2, True)


def test_the_lowest_is_bold_where_lower_is_better(cli, judge, server):
    server.judge = lambda seen: "progress" if "ONWARD" in seen.text else "no-progress"
    texts = {"eager": ["ONWARD"] * 3, "right": ["ONWARD", "rests", "rests"]}
    rows = [{"id": 1, "system": s, "captions": c, "action": "go", "progress": [1, 0]} for s, c in texts.items()]
    judge("progression", rows, out="run")
    text = written(cli, "run")
    assert "| prog ↑ | hallucination-rate ↓ | miss-rate ↓ |" in text
    assert {system: row[:3] for system, row in cells(text).items()} == {
        "eager": ["_50.0_", "_100.0_", "**0.0**"],
        "right": ["**100.0**", "**0.0**", "**0.0**"],
    }
    assert "Values are multiplied by 100." in text


def test_failures_show_in_the_table_and_the_methods(cli, graded):
    text = written(cli, graded({"whole": [3, 3, 3, 3], "holed": [5, 5, 5, "x"], "lost": ["x"] * 4}))
    assert "| holed | 5.00 [2.75, 5.00] (3/4, low coverage) |" in text
    assert "| whole | 3.00 [2.02, 3.98] |" in text
    assert "| lost | – (0/4, low coverage) |" in text
    assert "Of 12 rows, 5 failed on at least one metric (5 unreadable)" in text
    assert "q of holed, anywhere from 4.00 to 5.00" in text  # (15 + 1) / 4 and (15 + 5) / 4


def test_methods_and_prompts_come_from_the_released_format(cli):
    text = written(cli, RELEASED / "caption-matching", RELEASED / "mfactsum")
    for said in (
        r"hosted\_vllm/a (served as a; temperature 0)",
        r"hosted\_vllm/c (temperature 0)",  # it never answered
        "The replies date from 2026-12-25.",
        "Xue et al., CVPR 2025",
        "Pennec et al., AACL 2025",
        "The options were shuffled, unless one named others.",
        "2 frames, at most 768 pixels",
        "1,000 bootstrap resamples",
        "|truth:227a5582|",
        "95b895211856e867e3c298b9dfeaad139c1ca0153154ffb3a1ea0cfd6b5f6724",
        *(
            path.read_text()
            for run in ("caption-matching", "mfactsum")
            for path in (RELEASED / run / "prompts").iterdir()
        ),
    ):
        assert said in text
    assert "127.0.0.1" not in text
    assert "| System | cap ↑ | frame-accuracy ↑ | none-rate ↓ |\n" in text  # the other run's metrics do not all fit
    assert "bold" not in text  # one system


def test_a_temperature_that_was_refused_is_not_claimed(cli, judge, server):
    refusal = Fail(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    server.judge = lambda seen: refusal if seen.model == "a" and "temperature" in seen.body else True
    judge(write_prompt("type: bool"), [{"id": 1, "candidate": "x"}], "ab", out="run")
    text = written(cli, "run")
    assert "(served as a; the provider's default temperature)" in text
    assert "(served as b; temperature 0)" in text


def test_runs_share_a_column_only_under_one_signature(cli, graded):
    first, second = graded({"x": [1] * 8}, "first"), graded({"y": [5] * 8, "x": [2] * 8}, "second")
    assert cells(written(cli, first, second)) == {"x (first)": ["1.00†"], "y": ["**5.00**"], "x (second)": ["_2.00_†"]}
    text = written(cli, first, graded({"y": [5] * 8}, "other", models="b"))
    assert "| q (first) ↑ | q (other) ↑ |" in text
    assert cells(text) == {"x": ["1.00", "–"], "y": ["–", "5.00"]}


def test_a_wide_and_long_run_of_score_fits_the_page(cli, pdflatex):
    rows = [
        {"id": n, "system": f"s{s}", "candidate": "a b c d" if s else "a b x y", "references": ["a b c d"]}
        for s in range(15)
        for n in range(2)
    ]
    metrics = ["rouge-1", "rouge-2", "rouge-l", "bleu-1", "bleu-2", "bleu-3", "cider-plain"]
    framejury.score(rows, metrics, out="run")
    source = written(cli, "run", "--baseline", "s0", out="t.tex")
    assert source.count(r"\toprule") == 4
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{t}\end{document}"
    )
    text = pdflatex("paper.tex")
    assert "System ROUGE-1 ↑ ROUGE-2 ↑ ROUGE-L ↑" in text and "CIDEr-plain ↑" in text
    assert "s0 50.0 33.3 50.0" in text  # 2 of 4 words, 1 of 3 pairs
    assert "Vedantam et al., 2015" in text
    assert "Prompts" not in text


@pytest.mark.parametrize("preamble", [None, r"\usepackage[T1]{fontenc}\usepackage{booktabs}"])
def test_latex_prints_any_name_and_prompt(cli, graded, pdflatex, caplog, preamble):
    run = graded({name: [1 + n, 2] for n, name in enumerate(NAMES)}, body=BODY, models=["hosted_vllm/j_%&#${}"])
    written(cli, run, "--baseline", NAMES[3], out="t.tex")
    assert "print as their codes" in caplog.text
    Path("paper.tex").write_text(rf"\documentclass{{article}}{preamble}\begin{{document}}\input{{t}}\end{{document}}")
    text = pdflatex("paper.tex" if preamble else "t.tex")
    for said in (
        "5% R&D #1 $x$ {y} \\z ~ ^",
        "[1] *star* a|b <b>x</b>",
        "--v",
        "[U+6A21][U+578B] [U+1F600]",
        NAMES[3],
        "Rate_it: 100% & #2 $3 {z} \\ ~ ^",
        "\\fi ^^5c [U+000C][U+007F]",
    ):
        assert said in text


def test_the_signature_can_be_read_in_the_source_and_fits_a_narrow_column(cli, graded, pdflatex):
    run = graded({"x": [1, 2]}, models=["hosted_vllm/" + "organisation/" * 4 + "m" * 80])
    signature = json.loads(Path(run, "summary.json").read_text())["signature"]
    source = written(cli, run, out="t.tex")
    assert f"\n% {signature}\n" in source and "\nvote:median" in source
    assert source.count(r"\allowbreak") < 40
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\begin{document}\def\framejurypart{methods}\input{t}\end{document}"
    )
    Path("t.tex").write_text(re.sub(r".*We evaluated.*", "", source))  # running text cannot break such a name
    assert signature in pdflatex("paper.tex").replace(" ", "")


def test_fact_coverage_has_a_column_only_if_some_fact_got_no_verdict(cli, judge, server):
    rows = [{"id": 1, "candidate": "Cats sit. Dogs run.", "reference": "Cats sit."}]
    judge("support", rows, out="whole")
    text = written(cli, "whole")
    assert "| System | support ↑ |\n" in text and "Every fact or claim got a verdict." in text
    assert "fact-coverage" not in text
    printed = cli("replay", "whole").stdout
    assert printed.count("fact-coverage") == 1 and "\nfact-coverage is 1 throughout.\n" in printed
    server.judge = lambda seen: seen.tagged("claim") == "Cats sit." or Raw("Hmm.")
    judge("support", rows, "b", out="holed")
    text = written(cli, "holed")
    assert cells(text) == {"default": ["100.0", "50.0"]} and "Every fact" not in text
    assert re.search(r"fact-coverage +default +0.500", cli("replay", "holed").stdout)


def test_every_character_that_is_given_a_command_compiles(pdflatex):
    lines = ["".join(map(chr, range(start, start + 4))) for start in range(0, 0x2300, 4)]
    lines = [line for line in lines if latex.text(line).count(latex.OTHER) < 4]
    body = "\n".join(rf"{latex.text(line)} \texttt{{{latex.typed(line)}}}\par" for line in lines)
    Path("all.tex").write_text(
        rf"\documentclass{{article}}\def{latex.OTHER}#1#2{{}}\begin{{document}}{body}\end{{document}}"
    )
    assert "αβγ" in pdflatex("all.tex")


def test_a_paper_takes_each_part_where_it_belongs(cli, graded, pdflatex):
    written(cli, graded({"x": [1, 2], "y": [3, 4]}), out="my results.tex")
    parts = "".join(
        rf"Before-{part}.\par\def\framejurypart{{{part}}}\input{{my results}}\clearpage "
        for part in ("prompts", "methods", "table")
    )
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{parts}The end.\end{{document}}"
    )
    landmarks = re.findall(r"Before-prompts|Before-methods|SHA-256|We evaluated|Table 1|The end", pdflatex("paper.tex"))
    assert landmarks == ["Before-prompts", "SHA-256", "Before-methods", "We evaluated", "Table 1", "The end"]
    assert "{tab:my-results}" in Path("paper.aux").read_text()


def test_markdown_keeps_names_and_prompts_as_text(cli, graded):
    names = [*NAMES, "![x](http://example.invalid/x.png) &amp;"]
    tokens = MarkdownIt("js-default", {"html": True}).parse(written(cli, graded({n: [1, 2] for n in names}, body=BODY)))
    firsts = [tokens[at + 2].children for at, token in enumerate(tokens) if token.type == "tr_open"][1:]
    assert [[(part.type, part.content) for part in cell] for cell in firsts] == [[("text", name)] for name in names]
    assert [token.content for token in tokens if token.type == "fence"][1:] == [Path("q.v1.jinja").read_text()]


def test_a_plot_places_each_system_and_keeps_its_name(cli, graded, caplog):
    names = [SIGNS, "<b>模型</b>", r"$\nope$"]
    run = graded(dict(zip(names, ([1, 1, 1], [2, 2, "x"], [5, 5, 5]), strict=True)))
    source = written(cli, run, out="p.svg")
    tree = ElementTree.fromstring(source)
    assert {*names, "2/3, low coverage", "higher is better"} <= {node.text for node in tree.findall(".//{*}text")}
    one, two, five = (float(node.get("x")) for node in tree.findall(".//{*}g[@clip-path]/{*}use")[2::3])
    assert (two - one) / (five - one) == pytest.approx(1 / 4)
    assert written(cli, run, out="p.svg") == source
    assert cli("report", run, "-o", "p.pdf").exit_code == 0
    assert b"/FontFile2" in Path("p.pdf").read_bytes()  # TrueType, not Type 3
    assert "show as boxes" in caplog.text


def test_a_plot_names_its_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = cli("report", RELEASED / "mfactsum", "-o", "p.pdf")
    assert (result.exit_code, "'plots' extra" in result.output) == (2, True)


def test_methods_word_the_idf_the_thresholds_and_the_versions(cli):
    rows = [{"id": n, "candidate": "a dog", "reference": f"a dog {n}"} for n in range(3)]
    framejury.score(rows, metrics="cider-d", out="plain")
    segments = [{"start": 0, "end": 2, "text": "a dog runs"}]
    rows = [{"id": 1, "segments": segments, "reference_segments": segments}]
    framejury.score(rows, metrics="bleu-1", dense=True, tiou=[0.3, 0.5, 0.7], out="dense")
    plain, dense = (written(cli, run) for run in ("plain", "dense"))
    assert "come from the references of 3 items" in plain and "version 2 of its overlap metrics" in plain
    assert "at a temporal IoU of 0.3, 0.5 and 0.7, and its scores were averaged" in dense
    assert "The settings were tokenizer: ptb." in plain and "The settings were tokenizer: ptb." in dense


def test_methods_name_the_splitters_version(cli, graded):
    graded({"a": [1, 2]})
    assert "We ran framejury with version 2 of its sentence splitter." in written(cli, "run")
