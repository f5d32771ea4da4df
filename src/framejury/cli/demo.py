from pathlib import Path
from typing import Any

import click

from framejury.cli import options, output

_ROWS = Path(__file__).parents[1] / "demo"
_PROTOCOLS = ("caption-matching", "progression", "support")


@click.command(short_help="Judge two systems on real video, with no key.")
@click.option("-o", "--out", type=Path, default=Path("runs/demo"), show_default=True, help="Where the runs go.")
@options.flag("--overwrite", "Replace different runs, and edited files, in that folder.")
@options.cache
@options.as_json
def demo(out: Path, as_json: bool, **settings: Any) -> None:
    """Judge two systems on real video, with small local models and no key.

    One system is faithful, and the other has planted errors. The first run downloads 2.3 GB of models.
    """
    import logging

    from framejury.api.report import report
    from framejury.api.run import run
    from framejury.reports.html.page import is_untouched
    from framejury.schemas.files import OutputFiles

    page, overwrite = out.expanduser() / "report.html", bool(settings["overwrite"])
    OutputFiles("report", [page], overwrite, is_untouched).check()
    click.echo("Judging with small local models, which show how it works and are too weak for a paper.", err=True)
    logging.getLogger("framejury").setLevel(logging.ERROR)  # each run would repeat that; summary.json keeps them
    runs = [run(name, _ROWS / f"{name}.jsonl", out=out / name, **options.given(settings)) for name in _PROTOCOLS]
    report(runs, page, cache=settings["cache"], overwrite=overwrite)
    documents = [one.to_dict() for one in runs]
    document = {
        "ok": all(one.ok for one in runs),
        "results": [{"protocol": doc["protocol"], **result} for doc in documents for result in doc["results"]],
        "signatures": {doc["protocol"]: doc["signature"] for doc in documents},
        "cost_usd": sum(doc["cost_usd"] for doc in documents),
        "calls": {part: sum(one.calls[part] for one in runs) for part in runs[0].calls},
        "warnings": [warning for one in runs for warning in one.warnings],
        "report": str(page),
    }
    notes = (
        f"{output.account(document)} The runs are in {out}.\n"
        "The captions and labels are model-written, and so few that the intervals are rough.\n"
        "Footage: Big Buck Bunny (Blender Foundation, CC BY 3.0), and clips that this project draws.\n\n"
        f"To see each frame, prompt, reply and vote, open {page}"
    )
    output.finish(document, as_json, lambda doc: f"{output.figures(doc['results'])}\n\n{notes}")
