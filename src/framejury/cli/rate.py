import shlex
from functools import partial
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
    help="The ratings file, .jsonl or .csv. If it exists, rating goes on from there.",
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
    "--seed", type=int, metavar="N", default=0, show_default=True, help="The random seed for the sample and its order."
)
@click.option("--guidelines", type=Path, metavar="FILE", help="Your own instructions to the raters, as plain text.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port to listen on. [default: any free one]",
)
@options.data
def rate(
    sources: tuple[str, ...],
    out: Path,
    step: str | None,
    form: str | None,
    sample: int | None,
    seed: int,
    guidelines: Path | None,
    host: str,
    port: int,
    **settings: Any,
) -> None:
    """Collect people's ratings on a web page that hides the systems' names.

    If you give a RUN, people get the same questions as its judges, and do not see the judges' answers.

    Each answer is saved at once, and the same command resumes. Give the ratings file to 'reliability --human'
    afterwards.
    """
    from framejury.rating.ratings_file import RatingsFile, ratings_so_far
    from framejury.rating.run_questions import StepForm
    from framejury.rating.server import serve
    from framejury.rating.study import as_begun, is_run, prepare
    from framejury.schemas.text import read_text

    own = read_text(guidelines).strip() if guidelines else ""
    run = sources[:1] if is_run(Path(sources[0]).expanduser()) else ()
    begun = ratings_so_far(out)  # a study goes on in the way that it began
    if run and begun and step is None and not form:
        step = begun[0].get("step")
    make = partial(prepare, sources, form, sample, seed, step, whole_rows=bool(begun), **options.given(settings))
    study = make() if run else as_begun(make, {rating.get("shown", "") for rating in begun})
    asks = f"{'Step' if isinstance(study.form, StepForm) else 'Form'}: {output.printable(study.form.name)}"
    words = [*run, "--human", str(out)] if run else [str(out)]
    then = output.printable(f"To measure agreement, run: {shlex.join(['framejury', 'reliability', *words])}")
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
