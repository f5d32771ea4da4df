"""The commands that read finished runs."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import click

import framejury
from framejury.cli import options, output
from framejury.cli.options import choice, option, pairs
from framejury.schemas.errors import counted

_PROBLEMS_SHOWN = 20
_FLIPS_SHOWN = 5
_CLAIMS_SHOWN = 12


@click.command()
@click.argument("run", type=Path)
@option("--protocol FILE.py:NAME", "Run this custom protocol, to check each row's score too.")
@options.as_json
def replay(run: Path, protocol: str | None, as_json: bool) -> None:
    """Check a run's scores, with no network, key or media.

    RUN is a run folder, a zip of one, or a paper's runs.zip. For one run in a zip of several, write FILE.zip/NAME.
    """
    output.finish(framejury.replay(run, protocol=protocol), as_json, _render_replay)


def _render_replay(document: output.Document) -> str:
    lines = [output.figures(document["results"]), "", f"Signature: {document['signature']}", *document["not_checked"]]
    if changed := document["read_differently"]:
        rows = [{name: str(value)[:40] for name, value in vote.items()} for vote in changed[:_PROBLEMS_SHOWN]]
        lines += ["", f"This version's parser reads {counted(len(changed), 'votes')} differently. The record was used."]
        lines += [output.table(rows), ""]
    if problems := document["problems"]:
        lines += ["", "The replay does NOT match the stored run:", *problems[:_PROBLEMS_SHOWN]]
        if more := problems[_PROBLEMS_SHOWN:]:
            lines.append(f"... and {len(more):,} more; --json lists all.")
        return "\n".join(lines)
    checked = ", ".join(
        f"{count:,} {name.removesuffix('s') if count == 1 else name}" for name, count in document["checked"].items()
    )
    return "\n".join([*lines, f"The replay matches the stored run: {checked}."])


@click.command(short_help="Write an HTML report, a table for a paper, or a plot.")
@click.argument("runs", metavar="[DATASET=]RUN...", nargs=-1, required=True)
@option(
    "-o, --out FILE",
    "The file to write: .html, .tex, .md, .pdf or .svg.",
    Path,
    default=Path("report.html"),
    show_default=True,
)
@option("--human FILE", "People's ratings, to compare with the judges in an .html report.", Path)
@pairs("--column", "columns", "FIELD=PATH", "Read a field of --human from another column. Repeatable.")
@option("--baseline SYSTEM", "Test each system against this one only.")
@option("--table FILE", "A TOML file whose [table] has the settings of the table.", Path)
@option("--show COLUMN", "A column of the table: [DATASET/]METRIC[/CATEGORY]. Repeatable.", multiple=True)
@pairs("--name", "names", "NAME=TEXT", "Print a system, data set or column under this name. Repeatable.")
@click.option("--curve", is_flag=True, help="Plot each metric against the number in the systems' names.")
@option("--example ID", "Draw this id's frames and texts, with each claim marked by its verdict.")
@option(
    "--frame-limit N|all",
    "The most frames that an .html report holds. [default: 500]",
    lambda word: int(word) if word.isdecimal() else word,
)
@option("--cache DIR", "Where thumbnails are cached. [default: the same cache as for run]", Path)
@options.replace_file
@options.as_json
def report(
    runs: tuple[str, ...],
    out: Path,
    table: Path | None,
    show: tuple[str, ...],
    names: dict[str, str],
    as_json: bool,
    **settings: Any,
) -> None:
    """Write an HTML report, a table for a paper, or a plot.

    Give each run as DATASET=RUN to group a table's columns by data set.
    """
    from framejury.reports.report import read_table, report

    chosen = read_table(table) if table else {}
    chosen |= options.given({"columns": show, "names": chosen.get("names", {}) | names})
    path = report(_by_dataset(runs), out, table=chosen or None, **options.given(settings))
    output.finish({"report": str(path)}, as_json, lambda document: f"Wrote {document['report']}.")


def _by_dataset(words: tuple[str, ...]) -> dict[str, list[str]] | list[str]:
    """A folder may have = in its own name, as in lr=0.1, and is then taken whole."""
    datasets: dict[str, list[str]] = {}
    for word in words:
        name, _, run = word.partition("=")
        plain = not (name and run) or "/" in name or Path(word).expanduser().exists()
        datasets.setdefault("" if plain else name, []).append(word if plain else run)
    if "" in datasets and len(datasets) > 1:
        raise click.UsageError(f"'{datasets[''][0]}' has no data set. Give every run as DATASET=RUN, or none.")
    return datasets.get("") or datasets


@click.command()
@click.argument("run", type=Path)
@option("-o, --out FILE", "A .csv or .parquet file.", Path, required=True)
@choice("--table", ["scores", "votes", "summary"], "The table to write.", default="scores", show_default=True)
@options.replace_file
@options.as_json
def export(run: Path, out: Path, table: str, overwrite: bool, as_json: bool) -> None:
    """Write a run's scores, votes or summary as CSV or Parquet."""
    rows = framejury.export(run, out, table=table, overwrite=overwrite)
    output.finish({"results": [], "rows": rows}, as_json, lambda _: f"Wrote {counted(rows, 'rows')} to {out}.")


@click.command(short_help="Test systems against each other, or compare two judges.")
@click.argument("run", type=Path)
@click.argument("run_b", type=Path, required=False)
@option("--baseline SYSTEM", "Test each system against this one only.")
@options.seed
@options.as_json
def compare(run: Path, run_b: Path | None, as_json: bool, **settings: Any) -> None:
    """Test systems against each other, or see what a new judge changed.

    With one RUN, every pair of its systems is tested. With two runs on the same texts, you see how the two judges
    differ.
    """
    output.finish(framejury.compare(run, run_b, **options.given(settings)), as_json, _render_comparison)


def _render_comparison(document: output.Document) -> str:
    from framejury.analysis.judge_change import verdict_flips
    from framejury.runs.summary import fully_covered

    judges = document["compared"] == "judges"
    paired = [result for result in document["results"] if "p_value" in result]
    full = fully_covered(paired)
    changes = document.get("signature_differences", {})
    tests = [
        {
            "category": test["category"] or "",
            "metric": test["metric"],
            **({"system": test["system"]} if judges else {"A": test["baseline"], "B": test["system"]}),
            "score A": output.number(test["a"]),
            "score B": output.number(test["b"]),
            **output.difference(test),
            "p": output.p_value(test["p_value"]),
            "p Holm": output.p_value(test["p_holm"]),
            "p t-test": output.p_value(test["p_t"]),
            "why undefined": test.get("reason", ""),
        }
        for test in paired
        if test["metric"] not in full
    ]
    two = len({result["system"] for result in document["results"]}) == 2
    others = [
        result
        for result in document["results"]
        if "p_value" not in result
        and not (two and result["metric"] == "worst-rate")  # of two systems, it is the other's best-rate
        and not (result.get("probability") and result["metric"] == "percent-agreement")
    ]
    rates = "How often each is best" if two else "How often each is best, and worst"
    blocks = {
        "The signatures differ": output.table(
            [{"in": part, "A": a or "-", "B": b or "-"} for part, (a, b) in changes.items()]
        ),
        "Shift in the mean" if judges else "Paired differences": output.table([t for t in tests if not t["category"]]),
        "Agreement of the row scores" if judges else rates: output.estimates(others, "about", "metric", "system"),
        "By category": output.table([test for test in tests if test["category"]]),
    }
    if judges:
        flips = verdict_flips(document["flipped"])[:_FLIPS_SHOWN]
        blocks["Largest changes (--json lists all)"] = "\n".join(map(_flip, flips))
        blocks["Cost"] = ", ".join(
            f"{side.upper()}: {output.dollars(cost)}" for side, cost in document["total_cost_usd"].items()
        )
    return output.sections(blocks, document["notes"])


def _flip(flip: output.Document) -> str:
    lines = [f"{flip['id']}, {flip['system']}: {flip['metric']} went from {flip['a']:.3g} to {flip['b']:.3g}"]
    for question in flip["questions"][:2]:
        if question["subject"]:
            lines.append(f"  {question['subject']:.100}")
        for side in "ab":
            for vote in question[side][:3]:
                reason = " ".join((vote["reason"] or "").split())
                said = f"'{' '.join(vote['choice'].split()):.100}'" if vote.get("choice") else vote["value"]
                lines.append(f"    {side.upper()}, {vote['model']}: {said}. {reason:.140}".rstrip())
    return "\n".join(lines)


@click.command(short_help="See which differences hold under every judge and prompt.")
@click.argument("sources", metavar="RUN|RATINGS...", type=Path, nargs=-1, required=True)
@option("--baseline SYSTEM", "Test each system against this one only.")
@pairs("--column", "columns", "FIELD=PATH", "Read a field of RATINGS from another column. Repeatable.")
@option("-o, --out FILE", "Write a table and a paragraph for a paper: .tex or .md.", Path)
@options.replace_file
@options.seed
@options.as_json
def robustness(sources: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
    """See which differences between systems hold under every judge and prompt.

    Give runs of the same texts, or a ratings file. Each run, each judge of a panel and each rater is one condition. No
    call is made.
    """
    output.finish(framejury.robustness(*sources, **options.given(settings)), as_json, _render_robustness)


def _render_robustness(document: output.Document) -> str:
    from framejury.analysis.robustness import claim

    results, names = document["results"], document["conditions"]
    holds, depends = ([one for one in results if one["verdict"] == verdict] for verdict in ("holds", "depends"))
    lead = (
        f"{len(names)} conditions: {', '.join(names)}.\n"
        f"Of {counted(len(results), 'comparisons')} of two systems, the difference holds under every condition in "
        f"{len(holds):,} (Holm p < 0.05),\ndepends on the condition in {len(depends):,}, and is found under none in "
        f"{len(results) - len(holds) - len(depends):,}, which does not show that there is none."
    )
    blocks = {}
    if len(holds) > _CLAIMS_SHOWN:
        blocks["Holds: each system, and the numbers of the systems that it beats"] = _beaten(results, holds)
    else:
        blocks["Holds"] = "\n".join(map(claim, holds))
    if len(depends) > _CLAIMS_SHOWN:
        blocks["Depends: how many fail under each condition (--json lists them)"] = _failures(names, depends)
    else:
        blocks["Depends"] = "\n".join(map(claim, depends))
    unfound = [one for one in results if one["verdict"] == "no-difference" and one["p_holm"] is not None]
    if len(unfound) <= _CLAIMS_SHOWN:
        line = "On {metric}, {system} minus {baseline} is {value:z.3g} on average (Holm p = {p_holm:.2g})."
        blocks["Not found"] = "\n".join(map(line.format_map, unfound))
    return f"{lead}\n\n{output.sections(blocks, document['notes'])}".strip()


def _beaten(results: list[output.Document], holds: list[output.Document]) -> str:
    """The systems are numbered from the best down, so that those which one of them beats form few ranges."""
    from framejury.analysis.robustness import winner_and_loser

    points = {result[side]: 0 for result in results for side in ("baseline", "system")}
    for winner, loser in (winner_and_loser(result) for result in results if result["higher"]):
        points[winner] += 1
        points[loser] -= 1
    ranks = {system: n for n, system in enumerate(sorted(points, key=lambda system: -points[system]), 1)}
    rows = {system: {"": str(n), "system": system} for system, n in ranks.items()}
    beaten = defaultdict(list)
    for result in holds:
        winner, loser = winner_and_loser(result)
        heading = result["metric"] + {"higher": "", "lower": " (lower)", "neither": " (higher)"}[result["better"]]
        beaten[winner, heading].append(ranks[loser])
    for (system, heading), numbers in beaten.items():
        starts, ends = ([n for n in sorted(numbers) if n + step not in numbers] for step in (-1, 1))
        rows[system][heading] = ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))
    return output.table(rows.values())


def _failures(names: list[str], depends: list[output.Document]) -> str:
    rows = []
    for name in names:
        failed = [result for result in depends if name in result["fails_under"]]
        row = {"condition": name}
        for metric, total in Counter(result["metric"] for result in depends).items():
            row[metric] = f"{sum(result['metric'] == metric for result in failed)}/{total}"
        row["only here"] = str(sum(len(result["fails_under"]) == 1 for result in failed))
        rows.append(row | {"reversed": str(sum(name in result["reversed_under"] for result in failed))})
    return output.table(rows)
