from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output

_SHOWN = 5


@click.command(short_help="Test systems against each other, or compare two judges.")
@click.argument("run", type=Path)
@click.argument("run_b", type=Path, required=False)
@click.option("--baseline", metavar="SYSTEM", help="Test each system against this one only.")
@options.seed
@options.as_json
def compare(run: Path, run_b: Path | None, as_json: bool, **settings: Any) -> None:
    """Test systems against each other, or see what a new judge changed.

    With one RUN, every pair of its systems is tested. With two runs on the same texts, you see how the two judges
    differ.
    """
    from framejury.api.compare import compare

    output.finish(compare(run, run_b, **options.given(settings)).to_dict(), as_json, _render)


def _render(document: output.Document) -> str:
    from framejury.analysis.declared import fully_covered
    from framejury.analysis.judge_change import verdict_flips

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
        flips = verdict_flips(document["flipped"])[:_SHOWN]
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
