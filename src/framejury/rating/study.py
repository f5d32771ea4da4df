"""A study: the rows of a run or of data files, drawn by seed and laid out as pages."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from framejury.analysis.questions import SHOWN, by_role, page_hash
from framejury.cache.store import Cache
from framejury.data.items import load_items
from framejury.judges.catalog import from_prompt
from framejury.media.sampling import Media, Memo
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt
from framejury.prompts.registry import find_checked
from framejury.rating.forms import Asked, Form, Likert, Pick, StepForm, drawn_questions, step_form
from framejury.runs.files import archive_of
from framejury.runs.records import is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError, counted, suggest
from framejury.schemas.hashing import digest
from framejury.schemas.item import CATEGORY, Item, Needs
from framejury.schemas.settings import DataSettings

log = logging.getLogger("framejury")

_FORMS: dict[str, type[Form]] = {"likert": Likert, "pick": Pick}
_NEEDS = Needs(
    "rate",
    SHOWN,
    optional=("frames", "transcript", "references", "action"),
    one_of=("candidate", "captions"),
    judged=False,
)


class Page(NamedTuple):
    """What a rater sees at once."""

    items: list[Item]  # of one id
    shown: str  # a hash of the form and of all that the page shows; for a run's question, of its content
    drawn: Mapping[str, Any] = {}  # with --by, the columns from which `reliability` takes its ratings' weights


@dataclass
class Study:
    """A form, and the pages on which it is asked."""

    form: Form
    pages: list[Page]
    seed: int
    per_item: int | None = None  # the number of raters that each page needs; None if every rater gets every page

    def order(self, page: Page, rater: str) -> list[Item]:
        """The page's systems as this rater sees them: shuffled anew for each page, and the same on every visit."""
        return sorted(page.items, key=lambda item: digest([self.seed, rater, item.id, item.system]))


def prepare(
    sources: Sequence[str],
    form: str | None,
    sample: int | None,
    seed: int,
    step: str | None = None,
    whole_rows: bool = False,
    by: str | None = None,
    per_item: int | None = None,
    **given: Any,
) -> Study:
    """`sources` is one run, or DATA. `form` is likert, pick or a prompt, and `step` is one of the run's.

    With neither, people get a run's own questions; or, for DATA or with `whole_rows`, the form that suits the rows.
    """
    settings = DataSettings.parse(given)
    runs = [source for source in sources if is_run(Path(source).expanduser())]
    if runs and len(sources) > 1:
        raise InputError(f"{runs[0]} is a run, and a study takes one run alone. Give the data files instead.")
    if runs and (idle := set(given) - {"media_root", "cache"}):
        option = min(idle).replace("_", "-").replace("columns", "column")
        raise InputError(f"--{option} is for data files, and {runs[0]} is a run, whose rows are fixed. Leave it out.")
    if step is not None and (form or not runs):
        raise InputError(f"--step picks one of a run's own questions. {'Leave out --form' if form else 'Give a run'}.")
    run = StoredRun(runs[0]).complete() if runs else None
    with Cache(settings.cache) as cache:
        media = Media(cache.memo, settings.max_side)
        own_questions = run and (step is not None or not (form or whole_rows or _asks_about_rows(run)))
        if run and own_questions and (asked := step_form(run, step)):
            chosen: Form = asked
            pages = [Page([one], one.content.key) for one in drawn_questions(run, asked.name, seed)]
        else:
            chosen, items = _from_run(run, form) if run else _from_data(sources, form, settings, cache.memo, by)
            pages = [Page(own, "") for own in _by_id(chosen, items, seed)]
        if sample and sample > len(pages):
            whose, what = ("run", "questions") if isinstance(chosen, StepForm) else ("data", "ids")
            log.warning(f"--sample is {sample:,}, and the {whose} has {counted(len(pages), what)}. All are used.")
        pages = _drawn_evenly(pages, by, run, sample, seed) if by else pages[:sample]
        for page in pages if run else ():
            page.items[:] = [_located(item, media, settings.media_root) for item in page.items]
    if isinstance(chosen, StepForm):
        return Study(chosen, pages, seed, per_item)
    if isinstance(chosen, Asked):
        pages = [page._replace(items=[item]) for page in pages for item in page.items]
        pages.sort(key=lambda page: digest([seed, page.items[0].id, page.items[0].system]))
    elif bare := [p.items[0].id for p in pages if not any(map(p.items[0].get, ("frames", "transcript", "references")))]:
        log.warning(
            f"{counted(len(bare), 'ids have')} no media, transcript or reference to rate against, such as '{bare[0]}'."
        )
    hashed = chosen.prompt if isinstance(chosen, Asked) else chosen.identity
    return Study(chosen, [page._replace(shown=page_hash(hashed, page.items)) for page in pages], seed, per_item)


def captioned(item: Item) -> bool:
    """Whether what is rated is a caption for each frame. A row that also has a candidate is rated on that."""
    return "captions" in item and "candidate" not in item


def is_run(path: Path) -> bool:
    """Whether a path is a run's folder or zip, and not a data file."""
    return (path / "manifest.json").is_file() or (
        (archive := archive_of(path)) is not None and archive.suffix.lower() == ".zip"
    )


def _named(form: str) -> Form:
    if form in _FORMS:
        return _FORMS[form]()
    if not registry.is_path(form):
        shipped = [registry.find(path.stem) for path in registry.files()]
        if not any(form in (prompt.name, prompt.ref) for prompt in shipped):
            forms = dict.fromkeys([*_FORMS, *(prompt.name for prompt in shipped if prompt.answer.closed)])
            raise InputError(f"--form: there is no form '{form}'; give your own prompt by path. {suggest(form, forms)}")
    return Asked(find_checked(form))


def _suited(items: list[Item]) -> Form:
    several = len({item.system for item in items}) > 1
    return Pick() if several and any(map(captioned, items)) else Likert()


def _asks_about_rows(run: StoredRun) -> bool:
    """Whether a form for whole rows asks just what the judge was asked. Its ratings compare with the scores."""
    as_likert = [prompt.ref for prompt in run.prompts().values()] == [Likert.identity]
    return run.manifest.declared.direct and (as_likert or _own_prompt(run) is not None)


def _own_prompt(run: StoredRun) -> Prompt | None:
    """The prompt of a run that asks one question about each row's fields."""
    declared, prompts = run.manifest.declared, list(run.prompts().values())
    if not declared.direct or declared.overall or len(prompts) != 1:
        return None
    fields = {*next(run.records("items.jsonl")), *prompts[0].header.optional}
    return prompts[0] if set(prompts[0].inputs) <= fields else None  # a protocol's code may rename its fields


def _from_run(run: StoredRun, form: str | None) -> tuple[Form, list[Item]]:
    items, manifest = run.items(), run.manifest
    chosen = _named(form) if form else None
    if not form and (prompt := _own_prompt(run)):
        lone = len(manifest.metrics) == 1 and not manifest.metrics[0].level and prompt.answer.type != "choice"
        chosen = Asked(prompt, manifest.metrics[0].name if lone else manifest.protocol)
    if not isinstance(chosen, Asked):
        items = [by_role(item, manifest.declared.candidate) for item in items]
    chosen = chosen or _suited(items)
    for item in items:
        if isinstance(chosen, Asked):
            lacking = [name for name in chosen.prompt.inputs if name not in (*item, *chosen.prompt.header.optional)]
        else:
            lacking = [] if "candidate" in item or "captions" in item else ["candidate"]
        if lacking:
            raise InputError(
                f"{run.path}, id '{item.id}': the form '{chosen.name}' needs '{lacking[0]}', and the run kept only "
                f"{', '.join(item)}. Give the data files instead, or another --form."
            )
    return chosen, items


def _from_data(
    data: Sequence[str], form: str | None, settings: DataSettings, memo: Memo, by: str | None
) -> tuple[Form, list[Item]]:
    chosen = _named(form) if form else None
    needs = replace(from_prompt(chosen.prompt).needs, judged=False) if isinstance(chosen, Asked) else _NEEDS
    if by not in (None, "system", "group"):
        settings = settings.model_copy(update={"breakdown": by})
    try:
        loaded = load_items(list(data), needs, settings, memo).checked()
    except InputError as error:
        raise InputError(str(error).replace("--breakdown", "--by")) from None
    if needs is _NEEDS and all(map(captioned, loaded.items)):  # a video then gives a frame for each
        loaded = load_items(list(data), replace(needs, frame_for_each="captions"), settings, memo).checked()
    for warning in loaded.warnings:
        log.warning(warning.replace("--breakdown", "--by"))
    return chosen or _suited(loaded.items), loaded.items


def _by_id(form: Form, items: list[Item], seed: int) -> list[list[Item]]:
    """Each id's rows, in a random order of which a smaller sample is the start."""
    by_id: dict[str, list[Item]] = {}
    for item in items:
        by_id.setdefault(item.id, []).append(item)
    ids = [one for one, own in by_id.items() if len(own) > 1 or not isinstance(form, Pick)]
    if not ids:
        raise InputError("The form 'pick' needs two systems with the same ids. Add a system, or give another --form.")
    if len(ids) < len(by_id):
        log.warning(
            f"{counted(len(by_id) - len(ids), 'ids have')} one system, so there is nothing to pick. "
            "Such ids are left out."
        )
    return [by_id[one] for one in sorted(ids, key=lambda one: digest([seed, one]))]


def _drawn_evenly(pages: list[Page], by: str, run: StoredRun | None, sample: int | None, seed: int) -> list[Page]:
    """The strata take turns, so a larger sample holds a smaller one. A page's stratum is its values of `by`."""
    rows = {(row.id, row.system): row for row in run.items()} if run else {}
    is_category = not run or by in ("category", run.manifest.settings.get("breakdown"))

    def value(item: Item) -> str:
        row = rows.get((item.id, item.system), item)
        found = (item.get("tags", {}).get(by) if run else None, row.get(CATEGORY) if is_category else None, row.get(by))
        return next((str(one).strip() for one in found if isinstance(one, str | int | float)), "")

    strata = [" + ".join(sorted({value(item) for item in page.items})) for page in pages]
    if not any(strata):
        tags = {name for page in pages for name in page.items[0].get("tags", {})} if run else set()
        raise InputError(
            f"--by {by}: no row or question has one such value. {suggest(by, ['system', *sorted(tags)])} "
            f"A run keeps another column only if its command has --breakdown {by}."
        )
    if sample and sample < len(set(strata)):
        raise InputError(f"--by {by} has {len(set(strata)):,} values, and each needs a rating. Give a larger --sample.")
    sizes, turns = Counter[str](), dict[str, list[Page]]()
    for page, stratum in zip(pages, strata, strict=True):
        sizes[stratum] += len(page.items)
        turns.setdefault(stratum, []).append(page)
    total = sizes.total()
    drawn = [
        (turn, page._replace(drawn={"stratum": f"{by}={stratum}", "stratum_share": sizes[stratum] / total}))
        for stratum, own in turns.items()
        for turn, page in enumerate(own)
    ]
    taken = [page for _, page in sorted(drawn, key=lambda one: one[0])[:sample]]
    # Shuffled, so that the pages of any one rater are a fair part of the sample.
    return sorted(taken, key=lambda page: digest([seed, "order", page.items[0].id, page.shown]))


def _located(item: Item, media: Media, root: Path | None) -> Item:
    """A run may come from anywhere, so a file that it names is shown only if it is the media that was judged."""

    def found(frame: Frame) -> Frame:
        path = frame.path.resolve()
        tails = [Path(*path.parts[-n:]) for n in range(1, len(path.parts))]
        for place in [path, *(root / tail for tail in tails if root)]:
            if place.is_file() and media.sha256(place) == frame.sha256:
                if frame.time is not None:
                    media.duration(place)  # refuses what is not a video, which would be sent as it is
                return replace(frame, path=place)
        cause = "has changed since the run" if path.is_file() else "is missing"
        raise InputError(f"id '{item.id}': {path} {cause}. Give the folder that holds the media with --media-root.")

    return Item({name: list(map(found, value)) if is_frames(value) else value for name, value in item.items()})
