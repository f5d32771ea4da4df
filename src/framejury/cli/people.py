"""The commands that set judges beside people."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output


@click.command(short_help="Collect people's ratings on a web page.")
@click.argument("sources", metavar="RUN|DATA...", nargs=-1, required=True)
@click.option(
    "-o",
    "--out",
    type=Path,
    metavar="RATINGS",
    required=True,
    help="The ratings file to write or resume: .jsonl or .csv.",
)
@click.option(
    "--step",
    metavar="NAME",
    help="Ask the questions of this step of RUN. [default: the last step with fixed answers to choose from]",
)
@click.option(
    "--form", metavar="FORM",
    help="Ask about whole rows instead: likert, pick, or a prompt. [default for DATA: pick for captions; else likert]",
)  # fmt: skip
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Rate a random sample of N questions. With --form, N is a number of ids. [default: all]",
)
@click.option(
    "--by",
    metavar="COLUMN",
    help="Sample evenly by a column, by system, or by a question's tag.",
)
@click.option(
    "--per-item",
    type=click.IntRange(min=1),
    metavar="N",
    help="Share the pages among the raters, so that N people rate each. [default: everyone rates every page]",
)
@click.option(
    "--seed", type=int, metavar="N", default=0, show_default=True, help="The random seed for the sample and its order."
)
@click.option("--guidelines", type=Path, metavar="FILE", help="Your own instructions to the raters, as plain text.")
@click.option(
    "--export",
    type=click.Choice(["label-studio"]),
    help="Write blind tasks to -o, a .json file, and start no server.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port to listen on. [default: this study's last, or any]",
)
@options.data
def rate(
    sources: tuple[str, ...],
    out: Path,
    step: str | None,
    form: str | None,
    sample: int | None,
    by: str | None,
    per_item: int | None,
    seed: int,
    guidelines: Path | None,
    export: str | None,
    host: str,
    port: int,
    **settings: Any,
) -> None:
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

    own = read_text(guidelines).strip() if guidelines else ""
    run = sources[:1] if is_run(Path(sources[0]).expanduser()) else ()
    begun = ratings_so_far(out)  # a study goes on in the way that it began
    if run and begun and step is None and not form:
        step = begun[0].get("step")
    study = prepare(sources, form, sample, seed, step, bool(begun), by, per_item, **options.given(settings))
    asks = f"{'Step' if isinstance(study.form, StepForm) else 'Form'}: {output.printable(study.form.name)}"
    answers = "EXPORT.json" if export else str(out)
    words = [*run, "--human", answers] if run else [answers]
    then = output.printable(f"To measure agreement, run: {shlex.join(['framejury', 'reliability', *words])}")
    if export:
        for line in (f"{asks}. Tasks: {len(study.pages):,}.", *write_tasks(study, out, own), then):
            click.echo(output.printable(line), err=True)
        return
    with RatingsFile(out, study) as ratings_file:

        def tally() -> str:
            return output.printable(f"Ratings in {out}: {len(ratings_file):,}. Raters: {len(ratings_file.raters()):,}.")

        def ready(link: str) -> None:
            click.echo(f"{asks}. Pages: {len(study.pages):,}. {tally()}", err=True)
            click.echo(then, err=True)
            click.echo("Give each rater this link. Ctrl-C stops the server.", err=True)
            click.echo(link)

        serve(study, ratings_file, own, host, port, ready)
        click.echo(tally(), err=True)
        click.echo(then, err=True)


_SHOWN = 3  # disagreements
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
@click.option("--human", type=Path, metavar="RATINGS", help="People's ratings of the same rows.")
@options.pairs(
    "--column", "columns", "FIELD=PATH",
    "Read a field of --human, or else of RATINGS, from another column or JMESPath. Repeatable.",
)  # fmt: skip
@click.option(
    "--level",
    type=click.Choice(["nominal", "ordinal", "interval", "ratio"]),
    help="The ratings' level of measurement. [default: what their values suggest]",
)
@click.option(
    "--epsilon",
    type=float,
    help="In the alternative annotator test, how much worse than a person the judge may be. [default: 0.2]",
)
@click.option(
    "--part",
    type=click.Choice(["tune", "test"]),
    help="Use one fixed half of the data. Choose on tune, and report on test.",
)
@click.option(
    "--margin",
    type=float,
    metavar="M",
    help="Name the cheapest judge or sub-panel whose agreement with people is shown to be within M of the best.",
)
@click.option("-o", "--out", type=Path, metavar="FILE", help="Write the table of agreement with people: .tex or .md.")
@options.replace_file
@options.seed
@options.as_json
def reliability(sources: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
    """Measure agreement among judges, and with people.

    With --human, it also tests which of your runs, judges or metrics follows people better.

    RATINGS has the columns id, rater and value, and optionally system, metric and group. MTurk's and Label Studio's
    exports work too.
    """
    from framejury.reports.reliability import reliability

    output.finish(reliability(*sources, **options.given(settings)).to_dict(), as_json, _render_reliability)


def _render_reliability(document: output.Document) -> str:
    blocks = {"Summary": "\n".join(document["summary"])}
    blocks["Agreement and cost"] = output.table(
        [
            {
                **{label: one.get(label) or "" for label in ("run", "about", "against", "rater", "metric")},
                "value": output.number(one["value"]),
                "95% interval": output.span(one["ci_low"], one["ci_high"]),
                "no verdict": str(one.get("no_verdict") or ""),
                "cost for 1,000 rows": output.dollars(one["cost_per_1000_rows"]),
            }
            for one in document["judges"]
        ]
    )
    blocks["Within the margin of the best?"] = output.table(
        [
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
        ]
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
        blocks[title] = output.estimates(results, *labels)
    blocks["Rated questions"] = output.table(
        [
            {
                **{label: counts.get(label, "") for label in ("run", "about", "rater")},
                "questions": str(counts["questions"]),
                "no verdict": str(counts["failed"]),
                "people tie": "" if counts["people_tied"] is None else str(counts["people_tied"]),
            }
            for counts in document.get("verdicts", ())
        ]
    )
    blocks["Which follows people better (B minus A, on the rows that both scored)"] = _differences(document)
    blocks["Use of the scale"] = output.table(
        [
            {
                "run": use.get("run", ""),
                "about": use["about"],
                "rater": use["rater"],
                "counts": ", ".join(f"{k}: {n}" for k, n in use["counts"].items()),
            }
            for use in document["scale_use"]
        ]
    )
    confusion: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    said = sorted({cell["judge"] for cell in document["confusion"]})
    for cell in document["confusion"]:
        confusion[cell.get("run", ""), cell["about"], cell["rater"], cell["people"]][cell["judge"]] = str(cell["count"])
    blocks["Confusion (the judge's labels across)"] = output.table(
        [
            {
                "run": run,
                "about": about,
                "rater": rater,
                "people say": truth,
                **{f"[{label}]": row.get(label, "0") for label in said},
            }
            for (run, about, rater, truth), row in confusion.items()
        ]
    )
    if (differing := document.get("disagreements")) is not None:
        more = [f"--json lists the other {len(differing) - _SHOWN:,}."] if len(differing) > _SHOWN else []
        lines = [*map(_disagreement, differing[:_SHOWN]), *more]
        blocks[f"Questions on which a judge and people differ: {len(differing):,}"] = "\n".join(lines) or "None."
    if rows := document.get("differing_rows"):
        more = [f"--json lists {len(rows) - _SHOWN:,} more."] if len(rows) > _SHOWN else []
        blocks["Rows on which a judge and people differ most"] = "\n".join([*map(_differing_row, rows[:_SHOWN]), *more])
    return output.sections(blocks, document["notes"])


def _differences(document: output.Document) -> str:
    return output.table(
        [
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
        ]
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
