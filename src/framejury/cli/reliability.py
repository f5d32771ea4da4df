from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output

_SHOWN = 3  # disagreements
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
    "Read a field from another column or JMESPath. It applies to --human if you give that, and otherwise to "
        "RATINGS. Repeatable.",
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
    help="Use only one of two fixed halves of the data. Choose a judge or a prompt on tune, and report it on test.",
)
@click.option("-o", "--out", type=Path, metavar="FILE", help="Write the table of agreement with people: .tex or .md.")
@options.flag("--overwrite", "Replace FILE even if it was edited, or this command did not write it.")
@options.seed
@options.as_json
def reliability(sources: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
    """Measure agreement among judges, and with people.

    With --human, it also tests which of your runs, judges or metrics follows people better.

    RATINGS has the columns id, rater and value, and optionally system, metric and group. The exports of MTurk and Label
    Studio are read as they are.
    """
    from framejury.api.reliability import reliability

    output.finish(reliability(*sources, **options.given(settings)).to_dict(), as_json, _render)


def _render(document: output.Document) -> str:
    blocks = {}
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
