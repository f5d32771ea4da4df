"""The commands that plan and collect people's ratings, and set judges beside them."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

import framejury
from framejury.cli import options, output
from framejury.cli.options import choice, option, pairs


@click.command(short_help="Collect people's ratings on a web page.")
@click.argument("sources", metavar="RUN|DATA...", nargs=-1, required=True)
@option("-o, --out RATINGS", "The ratings file to write or resume: .jsonl or .csv.", Path, required=True)
@option(
    "--step NAME", "Ask the questions of this step of RUN. [default: the last step with fixed answers to choose from]"
)
@option(
    "--form FORM",
    "Ask about whole rows instead: likert, pick, or a prompt. [default for DATA: pick for captions; else likert]",
)
@option(
    "--sample N",
    "Rate a random sample of N questions. With --form, N is a number of ids. [default: all]",
    click.IntRange(min=1),
)
@option("--by COLUMN", "Sample evenly by a column, by system, or by a question's tag.")
@option(
    "--per-item N",
    "Share the pages among the raters, so that N people rate each. [default: everyone rates every page]",
    click.IntRange(min=1),
)
@option("--seed N", "The random seed for the sample and its order.", int, default=0, show_default=True)
@option("--guidelines FILE", "Your own instructions to the raters, as plain text.", Path)
@choice("--export", ["label-studio"], "Write blind tasks to -o, a .json file, and start no server.")
@option("--host", "The address to listen on.", default="127.0.0.1", show_default=True)
@option("--port N", "The port to listen on. [default: this study's last, or any]", click.IntRange(0, 65535), default=0)
@options.data
def rate(sources: tuple[str, ...], out: Path, guidelines: Path | None, export: str | None, **settings: Any) -> None:
    """Collect people's ratings on a web page that hides the systems' names.

    With a RUN, people get the same questions as its judges.

    Each answer is saved at once.
    """
    from framejury.files import read_text
    from framejury.rating.forms import StepForm
    from framejury.rating.label_studio import write_tasks
    from framejury.rating.ratings_file import RatingsFile, ratings_so_far
    from framejury.rating.server import serve
    from framejury.rating.study import is_run, prepare

    host, port, step, form, sample = map(settings.pop, ("host", "port", "step", "form", "sample"))
    own = read_text(guidelines).strip() if guidelines else ""
    run = sources[:1] if is_run(Path(sources[0]).expanduser()) else ()
    begun = ratings_so_far(out)  # a study goes on in the way that it began
    if run and begun and step is None and not form:
        step = begun[0].get("step")
    study = prepare(sources, form, sample, step=step, whole_rows=bool(begun), **options.given(settings))
    asks = f"{'Step' if isinstance(study.form, StepForm) else 'Form'}: {study.form.name}"
    answers = "EXPORT.json" if export else str(out)
    words = [*run, "--human", answers] if run else [answers]
    then = f"To measure agreement, run: {shlex.join(['framejury', 'reliability', *words])}"
    if export:
        output.say(f"{asks}. Tasks: {len(study.pages):,}.", *write_tasks(study, out, own), then)
        return
    with RatingsFile(out, study) as ratings_file:

        def tally() -> str:
            return f"Ratings in {out}: {len(ratings_file):,}. Raters: {len(ratings_file.raters()):,}."

        def ready(link: str) -> None:
            output.say(f"{asks}. Pages: {len(study.pages):,}. {tally()}", then)
            output.say("Give each rater this link. Ctrl-C stops the server.")
            click.echo(link)

        serve(study, ratings_file, own, host, port, ready)
        output.say(tally(), then)


_SHOWN = 3  # disagreements
_ABREAST = 4  # columns of figures
_LONGEST = 400  # characters of a text or a reason
_TITLES = {
    "agreement": "Agreement",
    "raters": "Each rater",
    "position": "Position bias",
    "length": "Length and score",
    "preferences": "Preferences",
    "people": "Each person against the rest",
    "human": "Against people",
    "corrected": "Means corrected by the human labels",
}


@click.command()
@click.argument("sources", metavar="RUN|RATINGS...", type=Path, nargs=-1, required=True)
@option("--human RATINGS", "People's ratings of the same rows.", Path)
@pairs(
    "--column", "columns", "FIELD=PATH",
    "Read a field of --human, or else of RATINGS, from another column or JMESPath. Repeatable.",
)  # fmt: skip
@choice(
    "--level",
    ["nominal", "ordinal", "interval", "ratio"],
    "The ratings' level of measurement. [default: what their values suggest]",
)
@option(
    "--epsilon",
    "In the alternative annotator test, how much worse than a person the judge may be. [default: 0.2]",
    float,
)
@choice("--part", ["tune", "test"], "Use one fixed half of the data. Choose on tune, and report on test.")
@option(
    "--margin M",
    "Name the cheapest judge or sub-panel whose agreement with people is shown to be within M of the best.",
    float,
)
@option("-o, --out FILE", "Write the table of agreement with people: .tex or .md.", Path)
@options.replace_file
@options.seed
@options.as_json
def reliability(sources: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
    """Measure agreement among judges, and with people.

    With --human, it also tests which of your runs, judges or metrics follows people better.

    RATINGS has the columns id, rater and value, and optionally system, metric and group. MTurk's and Label Studio's
    exports work too.
    """
    output.finish(framejury.reliability(*sources, **options.given(settings)), as_json, _render_reliability)


def _render_reliability(document: output.Document) -> str:
    blocks = {"Summary": "\n".join(document["summary"])}
    blocks["Agreement and cost"] = output.table(
        {
            **{label: one.get(label) or "" for label in ("run", "about", "against", "rater", "metric")},
            **output.with_interval(one),
            "no verdict": str(one.get("no_verdict") or ""),
            "cost for 1,000 rows": output.dollars(one["cost_per_1000_rows"]),
        }
        for one in document["judges"]
    )
    blocks["Within the margin of the best?"] = output.table(
        {
            "against": found["against"],
            "judges": one["name"],
            found["metric"]: output.number(one["value"]),
            "no verdict": str(one["no_verdict"] or ""),
            "worse by at most": output.number(one["shortfall_high"]),
            "cost for 1,000 rows": output.dollars(one["cost_per_1000_rows"]),
            "verdict": one["verdict"],
        }
        for found in document["cheapest"]
        for one in found["candidates"]
    )
    for section, title in _TITLES.items():
        results = [result for result in document["results"] if result["section"] == section]
        if section == "human":  # figure by figure, best first, so that judges and metrics can be ranked
            order = list(dict.fromkeys(result["metric"] for result in results))
            results.sort(key=lambda r: (r["against"], order.index(r["metric"]), -(r["value"] or 0)))
        labels = ["run", "about", "against", "among", "rater", "system", "metric"]
        for label in ("against", "rater"):  # a metric of `score` is its own rater
            if all(result.get(label) == result["about"] for result in results):
                labels.remove(label)
        blocks[title] = output.estimates(results, *labels, across=_across(results, labels))
    blocks["Rated questions"] = output.table(
        {
            **{label: counts.get(label, "") for label in ("run", "about", "rater")},
            "questions": str(counts["questions"]),
            "no verdict": str(counts["failed"]),
            "people tie": "" if counts["people_tied"] is None else str(counts["people_tied"]),
        }
        for counts in document.get("verdicts", ())
    )
    blocks["Which follows people better (B minus A, on the rows that both scored)"] = _differences(document)
    blocks["Use of the scale"] = output.table(
        {
            "run": use.get("run", ""),
            "about": use["about"],
            "rater": use["rater"],
            "counts": ", ".join(f"{k}: {n}" for k, n in use["counts"].items()),
        }
        for use in document["scale_use"]
    )
    confusion: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    said = sorted({cell["judge"] for cell in document["confusion"]})
    for cell in document["confusion"]:
        confusion[cell.get("run", ""), cell["about"], cell["rater"], cell["people"]][cell["judge"]] = str(cell["count"])
    blocks["Confusion (the judge's labels across)"] = output.table(
        {
            "run": run,
            "about": about,
            "rater": rater,
            "people say": truth,
            **{f"[{label}]": row.get(label, "0") for label in said},
        }
        for (run, about, rater, truth), row in confusion.items()
    )
    if (differing := document.get("disagreements")) is not None:
        more = [f"--json lists the other {len(differing) - _SHOWN:,}."] if len(differing) > _SHOWN else []
        lines = [*map(_disagreement, differing[:_SHOWN]), *more]
        blocks[f"Questions on which a judge and people differ: {len(differing):,}"] = "\n".join(lines) or "None."
    if rows := document.get("differing_rows"):
        more = [f"--json lists {len(rows) - _SHOWN:,} more."] if len(rows) > _SHOWN else []
        blocks["Rows on which a judge and people differ most"] = "\n".join([*map(_differing_row, rows[:_SHOWN]), *more])
    return output.sections(blocks, document["notes"])


def _across(results: list[output.Document], labels: list[str]) -> str | None:
    """A few figures of each rater, or a few raters, fit side by side."""
    for label in ("metric", "rater"):
        names = {result[label] for result in results if result["value"] is not None}
        if "rater" in labels and 1 < len(names) <= _ABREAST and all(result["rater"] for result in results):
            # A judge may have any name, even that of another column.
            return label if names.isdisjoint([*labels, "n", "no verdict"]) else None
    return None


def _differences(document: output.Document) -> str:
    return output.table(
        {
            "against": test["against"],
            "metric": test["metric"],
            "A": test["name_a"],
            "B": test["name_b"],
            "figure A": output.number(test["a"]),
            "figure B": output.number(test["b"]),
            **output.difference(test),
            "left out": str(test["unpaired"] or ""),
            "p": output.p_value(test["p_value"]),
            "p Holm": output.p_value(test["p_holm"]),
            "why undefined": test["reason"] or "",
        }
        for test in document["results"]
        if test["section"] == "differences"
    )


def _differing_row(row: output.Document) -> str:
    def said(value: Any) -> str:
        return "" if value is None else value if isinstance(value, str) else f"{round(value, 3):g}"

    place = ", ".join(filter(None, map(row.get, ("run", "id", "system", "about"))))
    against = "" if row["against"] in ("", row["about"]) else f" on {row['against']}"
    lines = [f"{place}: {row['rater']} {said(row['judge'])}, people {said(row['people'])}{against}", row["text"]]
    lines += [f"{judge['rater']}: {said(judge['value'])} {judge['reason']}" for judge in row["judges"]]
    flat = [" ".join(line.split()) for line in lines if line]
    return "\n  ".join(line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…" for line in flat)


def _disagreement(question: output.Document) -> str:
    def said(value: Any) -> str:
        word = "no verdict" if value is None else ("yes" if value else "no") if isinstance(value, bool) else value
        return str(question.get("options", {}).get(value, word))

    place = ", ".join(filter(None, map(question.get, ("run", "id", "system", "step", "field", "subject"))))
    people = ", ".join(f"{rater}: {said(value)}" for rater, value in question["people"].items())
    lines = [f"People: {people}", f"Panel: {said(question['panel'])}"]
    for judge in question["judges"]:
        lines.append(f"{judge['rater']}: {said(judge['value'])}" + (f" ({judge['reason']})" if judge["reason"] else ""))
    return "\n  ".join(" ".join(line.split()) for line in [place, *lines])


@click.command(short_help="Estimate how many videos, or ratings, a study needs.")
@click.argument("source", metavar="RUN|RATINGS", type=Path)
@option("--difference D", "The difference to find, on the metric's own scale.", float)
@option("--baseline SYSTEM", "Use only the pairs of systems that include this one.")
@option("--human RATINGS", "People's ratings of the same rows, for --width.", Path)
@option("--width W", "The full width wanted for a correlation's 95% interval.", float)
@pairs("--column", "columns", "FIELD=PATH", "As in 'reliability'. Repeatable.")
@options.seed
@options.as_json
def power(source: Path, as_json: bool, **settings: Any) -> None:
    """Estimate from a pilot how many videos, or how many of people's ratings, a study needs.

    The number of groups is for a paired test of two systems, two-sided at 5%, with 80% power.
    """
    output.finish(framejury.power(source, **options.given(settings)), as_json, _render_power)


def _render_power(document: output.Document) -> str:
    rows = [_ratings(one) if "ratings_needed" in one else _groups(one) for one in document["results"]]
    return "\n".join([output.table(rows), "", *document["notes"]])


def _groups(result: output.Document) -> dict[str, str]:
    sizes = [pair["groups_needed"] for pair in result["pairs"] if pair["groups_needed"]]
    return {
        **{name: result[name] for name in ("metric", "system", "baseline")},
        "groups now": _count(result["groups"]),
        "detectable now": f"{result['detectable']:.3g}" if result["detectable"] else "-",
        "groups needed": _count(result["groups_needed"]),
        "over all pairs": f"{min(sizes):,} to {max(sizes):,}" if len(sizes) > 1 else "",
        "why undefined": result["reason"] or "",
    }


def _ratings(result: output.Document) -> dict[str, str]:
    return {
        **{name: result[name] or "" for name in ("about", "against", "rater", "metric")},
        "value": output.number(result["value"]),
        "ratings now": _count(result["n"]),
        "width now": output.number(result["width"]),
        "ratings needed": _count(result["ratings_needed"]),
        "why undefined": result["reason"] or "",
    }


def _count(count: int | None) -> str:
    return "" if count is None else f"{count:,}"
