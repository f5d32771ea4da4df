"""`paper`: every run of a paper, its table and its archive, from one file."""

import logging
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from pydantic import BaseModel

from framejury.cache.kept import keeping, kept
from framejury.cache.store import Cache
from framejury.data.items import Loaded, load_items
from framejury.engine import run as judging
from framejury.engine import score as scoring
from framejury.engine.config import Job, PaperFile, check_table_names, read_paper
from framejury.engine.estimate import combined
from framejury.engine.finished import hash_of_rows, settings_of
from framejury.engine.loop import blocking
from framejury.engine.plan import rehearse
from framejury.files import OutputFiles
from framejury.judges.catalog import resolve
from framejury.metrics.catalog import scale
from framejury.models.budget import LEDGER, Ledger, one_budget
from framejury.reports import html
from framejury.reports.paper import Paper, bibliography
from framejury.reports.paper.columns import check_mean, check_range
from framejury.reports.paper.tables import check_column, check_rows, whole_metric
from framejury.runs.anonymous import write_archive
from framejury.runs.files import UNREADABLE
from framejury.runs.folder import DifferentRun, sparing_users_files
from framejury.runs.result import Outcome, Run
from framejury.runs.signature import warn_of_corrections
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import FramejuryError, InputError, Notice, RunStopped, each_warning_once, suggest
from framejury.schemas.item import CATEGORY, Item, texts_in
from framejury.schemas.manifest import system_of
from framejury.schemas.score import Metric, undeclared
from framejury.schemas.settings import TableSettings

log = logging.getLogger("framejury")

INDEX = "paper.json"
_MAIN = "results"  # the name of the main table's files
_PAGE, ARCHIVE = "results.html", "runs.zip"
_NO_DATE = (1980, 1, 1, 0, 0, 0)  # that of each member that `write_archive` adds
_Make = Callable[[Job, Path], Run]
_Said = dict[str, dict[str, str]]  # for each problem, the warning of each run that has it


class Index(BaseModel):
    """paper.json: all that it takes to make the table again from the archive's runs."""

    format: int = 1
    datasets: dict[str, list[str]]  # the names of each one's runs
    table: TableSettings
    gaps: list[str]  # the columns of runs that failed
    tables: dict[str, TableSettings] = {}  # further ones, by the name of their files

    def runs(self, archive: Path) -> dict[str, list[StoredRun]]:
        """By data set."""
        return {name: [StoredRun(f"{archive}/{run}").complete() for run in own] for name, own in self.datasets.items()}

    def papers(self, datasets: Mapping[str, Sequence[StoredRun]]) -> dict[str, Paper]:
        """What each table is printed from, by the name of its files."""
        return {name: Paper(datasets, table, self.gaps) for name, table in {_MAIN: self.table, **self.tables}.items()}


def _table_files(names: Iterable[str]) -> list[str]:
    return [name + ending for name in names for ending in (".tex", ".md")]


class Publication:
    """The tables, the page and the archive in `out`. They change together or not at all."""

    def __init__(self, out: Path, overwrite: bool, further: Mapping[str, TableSettings] | None = None) -> None:
        self._out, self._further = out, dict(further or {})
        bib = bibliography.place_beside(out / f"{_MAIN}.tex").name
        names = [*_table_files([_MAIN, *self._further]), bib, _PAGE, ARCHIVE]
        self._files = OutputFiles("paper", [out / name for name in names], overwrite, _untouched)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one command. If that ends in an error, say what is now out of date."""
        self._files.check()
        try:
            with _locked(self._out):
                yield
        except BaseException:
            self.warn_out_of_date()
            raise

    def is_better_than(self, gaps: list[str], failed_calls: Mapping[str, int]) -> bool:
        """Whether the folder has outputs that lack less than a table with these gaps, and these failures by run."""
        if not any(path.exists() for path in self._files.paths):
            return False
        with suppress(InputError):
            if index := read_index(self._out / ARCHIVE):
                return not set(gaps) <= set(index.gaps) or any(
                    failed > StoredRun(self._out / ARCHIVE / run).document("summary.json")["calls"]["failed"]
                    for run, failed in failed_calls.items()
                )
        return bool(gaps or failed_calls)

    def warn_out_of_date(self) -> list[Path]:
        """Returns the outputs of the earlier command, if there are any."""
        if stale := [path for path in self._files.paths if path.is_file()]:
            names = ", ".join(path.name for path in stale)
            log.warning(
                f"{self._out} keeps the {names} of an earlier command. They are out of date until this one succeeds."
            )
        return stale

    @each_warning_once()
    def write(
        self, datasets: Mapping[str, Sequence[StoredRun]], table: TableSettings, gaps: list[str], cache: Path | None
    ) -> tuple[list[Path], list[dict[str, Any]]]:
        """Returns the files, and the figures of the tables' means."""
        runs = {run.path.name: run for own in datasets.values() for run in own}
        names = {name: [run.path.name for run in own] for name, own in datasets.items()}
        warn_of_corrections(runs.values())
        index = Index(datasets=names, table=table, gaps=gaps, tables=self._further)
        papers = index.papers(datasets)
        texts = {file: paper.text(file) for name, paper in papers.items() for file in _table_files([name])}
        means = [{"table": name, **row} for name, paper in papers.items() for row in paper.means]
        self._warn_of_dropped_tables()
        texts[f"{_MAIN}.bib"] = entries = bibliography.cited_in("".join(texts.values()))
        with self._files.drafts() as [*drafts, bib, page, archive]:
            bib.write_text(entries, "utf-8")
            for draft in drafts:
                draft.write_text(texts[draft.name], "utf-8")
            write_archive(archive, runs, {INDEX: index.model_dump_json(indent=2) + "\n", **texts})
            html.write(datasets, page, None, table.baseline, cache, papers=papers)
        return list(self._files.paths), means

    def _warn_of_dropped_tables(self) -> None:
        with suppress(InputError):
            earlier = read_index(self._out / ARCHIVE)
            dropped = _table_files(sorted(earlier.tables.keys() - self._further.keys())) if earlier else []
            if left := ", ".join(name for name in dropped if (self._out / name).exists()):
                log.warning(f"{self._out} keeps {left}, which the paper no longer has. They will not be updated.")


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    lock = out / ".paper.lock"
    with ExitStack() as held:
        try:
            out.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise InputError(f"Another process is writing to {out}. Wait for it, or choose another -o.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {out} ({error.strerror}). Choose another -o.") from None
        for draft in out.glob(f".{'[0-9a-f]' * 8}.partial*"):  # of a command that was killed
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _untouched(path: Path) -> bool:
    """The archive vouches for itself and for its tables, so a paper needs no other record of what was written."""
    if path.name == _PAGE:
        return html.page.is_untouched(path)
    if path.suffix == ".bib":
        return bibliography.is_untouched(path)
    with suppress(OSError, KeyError, RuntimeError, *UNREADABLE), zipfile.ZipFile(path.with_name(ARCHIVE)) as archive:
        if path.name != ARCHIVE:
            return archive.read(path.name) == path.read_bytes().replace(b"\r\n", b"\n")
        return INDEX in archive.namelist() and all(member.date_time == _NO_DATE for member in archive.infolist())
    return False


def read_index(archive: Path) -> Index | None:
    """None for anything but a paper's archive."""
    try:
        opened = zipfile.ZipFile(archive)
    except (OSError, zipfile.BadZipFile):  # reading it as a run tells what is wrong
        return None
    try:
        with opened:
            index = Index.model_validate_json(opened.read(INDEX)) if INDEX in opened.namelist() else None
    except (ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{archive}, {INDEX}: cannot be read ({str(error).splitlines()[0]}). Get it again.") from None
    if index and index.format > 1:
        raise InputError(f"{archive} is from a newer framejury. Upgrade to read it.")
    check_table_names(index.tables if index else (), f"{archive}, {INDEX}")
    return index


def table_differences(archive: Path, index: Index) -> Iterator[tuple[str, bool]]:
    """Each stored table that is not what the runs give, and whether its figures differ, or only the rest."""
    with zipfile.ZipFile(archive) as opened:
        for name, paper in index.papers(index.runs(archive)).items():
            for file in _table_files([name]):
                stored = opened.read(file).decode(errors="replace") if file in opened.namelist() else ""
                if stored != paper.text(file):
                    yield file, not paper.has_values_of(file, stored)


class _Expected(NamedTuple):
    """What a run will hold, as far as is known before it is made."""

    metrics: dict[str, Metric]
    systems: set[str]
    categories: set[str]
    loaded: Loaded | None  # the rows of a run of `score`, which need not be read again


@contextmanager
def without_notes() -> Iterator[None]:
    """Leave out the warnings that need no action."""

    def needs_action(record: logging.LogRecord) -> bool:
        return not isinstance(record.msg, Notice) or record.msg.problem is not None

    log.addFilter(needs_action)
    try:
        yield
    finally:
        log.removeFilter(needs_action)


@without_notes()
def paper(file: str | Path, *, out: str | Path | None = None, **settings: Any) -> Outcome:
    """Make or resume every run that a TOML file names, under one budget, and write the paper's table.

    `out` gets runs/, results.tex, .bib, .md and .html, and runs.zip. `settings` override the file's, as in
    `dry_run=True`. If a run fails, the others are kept, `ok` is False, and `to_dict()["failed"]` says why. The last
    good table and archive then stay, and `to_dict()["out_of_date"]` lists them. It takes `overwrite=True` to replace a
    file that `paper` did not write, or that was edited since.
    """
    spec = read_paper(Path(file), settings)
    if not (out := out or spec.out) and not spec.dry_run:
        raise InputError(f'{file} names no folder to write. Add a line such as: out = "paper"')
    home = Path(out or "").expanduser()
    jobs = [_with_own_columns(job, spec.jobs) for job in spec.jobs]
    expected = [_expect(job, home / "runs" / job.folder) for job in jobs]
    _check_table(spec.table, jobs, expected, f"{file}, [table]")
    for name, table in spec.tables.items():
        _check_table(table, jobs, expected, f"{file}, [tables.{name}]")
    make = partial(_make, rows={job.folder: due.loaded for job, due in zip(jobs, expected, strict=True)})
    metrics = [list(due.metrics) for due in expected]
    del expected  # so that each run's rows go once it is made
    return publish(spec._replace(jobs=jobs), metrics, home, make)


def publish(spec: PaperFile, metrics: list[list[str]], home: Path, make: _Make, gaps: Sequence[str] = ()) -> Outcome:
    """Make each job's run, and write the paper. `metrics` are each run's, and `gaps` the columns that have no job."""
    jobs = spec.jobs
    if spec.dry_run:
        made, _ = _make_all(spec, metrics, home, make)
        estimate = combined([run.to_dict() for _, run in made])
        return Outcome(_document(made, []) | {"dry_run": True, "estimate": estimate})
    publication = Publication(home, all(job.settings.get("overwrite") for job in jobs), spec.tables)
    with publication.claimed():
        made, failed = _make_all(spec, metrics, home, make)
        gaps = [*gaps, *(f"{one['dataset']}/{metric}" for one in failed for metric in one["metrics"])]
        names = [*(job.dataset for job in jobs), *(gap.partition("/")[0] for gap in gaps)]
        datasets: dict[str, list[StoredRun]] = {name: [] for name in names}
        for job, run in made:
            datasets[job.dataset].append(StoredRun(Path(run)).complete())
        # A run may finish though its server is down, or refuses too many calls.
        failed_calls = {job.folder: run.calls["failed"] for job, run in made if run.calls["failed"] and not run.ok}
        unmarked = [one["run"] for one in failed if not one["metrics"]]  # a plain function declares none
        files: list[Path]
        means: list[dict[str, Any]]
        if not made or publication.is_better_than([*gaps, *unmarked], failed_calls):
            files, means, stale = [], [], publication.warn_out_of_date()
        else:
            with keeping(cache := jobs[0].settings.get("cache")):
                (files, means), stale = publication.write(datasets, spec.table, gaps, cache), []
    written = {"means": means, "files": list(map(str, files)), "out_of_date": list(map(str, stale))}
    return Outcome(_document(made, failed) | written)


def _make_all(
    spec: PaperFile, metrics: list[list[str]], home: Path, make: _Make
) -> tuple[list[tuple[Job, Run]], list[dict[str, Any]]]:
    """The runs that were made, and what is known of those that failed."""
    made, failed = [], []
    with _problems_once() as said, one_budget(spec.max_cost, Ledger(home / "runs" / LEDGER)):
        for job, due in zip(spec.jobs, metrics, strict=True):
            try:
                if job.protocol or not spec.dry_run:
                    with named(job, said=said):
                        made.append((job, make(job, home / "runs" / job.folder)))
            except FramejuryError as error:
                if spec.dry_run:
                    raise
                about = {"dataset": job.dataset, "run": job.folder, "metrics": due}
                failed.append(about | {"error": str(error), "stopped": isinstance(error, RunStopped)})
                log.warning(f"This run failed. {error}")
    return made, failed


def _make(job: Job, folder: Path, rows: dict[str, Loaded | None]) -> Run:
    """The folder is the paper's own, so a run that the user changed takes its place. The earlier replies are kept."""
    loaded = rows.pop(job.folder)

    def make(settings: dict[str, Any]) -> Run:
        if job.protocol:
            return judging.run(job.protocol, job.data, out=folder, **settings)
        return scoring.score_rows(job.data, folder, settings, loaded)

    try:
        return make(job.settings)
    except DifferentRun:
        with sparing_users_files():
            return make(job.settings | {"overwrite": True})


def _with_own_columns(job: Job, jobs: list[Job]) -> Job:
    """A data set's runs share its column mappings, and each takes those of the fields that it reads."""

    def fields(one: Job) -> set[str]:
        with named(one):
            if one.protocol:
                needs = resolve(one.protocol, {}).protocol.needs
            else:
                needs = scoring.prepare(one.settings["metrics"], one.settings)[2]
        media = ("video", "times", "start", "end") if "images" in needs.fields.values() else ()
        return {*needs.fields, *media, *(["reference"] if "references" in needs.fields else [])}

    others = {name for one in jobs if one.dataset == job.dataset for name in fields(one)} - fields(job) - {"level"}
    mappings = {
        key: {name: column for name, column in job.settings[key].items() if name not in others}
        for key in ("columns", "references_columns")
        if key in job.settings
    }
    return job._replace(settings=job.settings | mappings)


def _expect(job: Job, folder: Path) -> _Expected:
    """Read a run's rows and try its protocol, so that no run is paid for in a paper that another would refuse."""
    items: list[Item]
    loaded = None
    with named(job, quiet=True):
        if job.protocol:
            plan = judging.prepare(job.protocol, job.data, folder, job.settings)[0]
            blocking(rehearse(plan))
            items, seeds, declared = plan.items, plan.seeds, list(plan.resolved.protocol.metrics)
        else:
            settings, chosen, needs = scoring.prepare(job.settings["metrics"], job.settings)
            with Cache(settings.cache) as cache, keeping(settings.cache):
                loaded = load_items(job.data, needs, settings, cache.memo, whole=True).checked()
                items, seeds = loaded.items, loaded.seeds
                light = [(entry, names) for entry, names in chosen.items() if not scoring.loads_a_model(entry)]
                kept(
                    ["checked", str(home := folder.resolve())],
                    [hash_of_rows(items, home), settings_of(settings)],
                    lambda: [bool(entry.load()(names, settings, items, cache.folder)) for entry, names in light],
                )
            declared = [scale(name, settings.rescale is not None) for own in chosen.values() for name in own]
    levels = dict.fromkeys(str(item.get("level", "")).strip() for item in items)
    metrics = {f"{one.name}@{level}" if level else one.name: one for level in levels for one in declared}
    systems = {item.system for item in items} - system_of(seeds).keys() | seeds.keys()
    return _Expected(metrics, systems, set(texts_in([i.get(CATEGORY) for i in items])), loaded)


def _check_table(table: TableSettings, jobs: list[Job], expected: list[_Expected], place: str) -> None:
    datasets = dict.fromkeys(job.dataset for job in jobs)
    known = [
        (job.dataset, metric, category)
        for job, due in zip(jobs, expected, strict=True)
        for metric in due.metrics or [""]  # a plain function declares none
        for category in ["", *sorted(due.categories)]
    ]
    systems = {system for due in expected for system in due.systems}
    rows = {*systems, *(row.system for row in table.quoted)}
    renamed = [name for name in table.names.keys() - rows if name.partition("/")[0] in datasets and "/" in name]
    table.check_names(rows, datasets)
    scales = {
        (job.dataset, name): due.metrics[name] for job, due in zip(jobs, expected, strict=True) for name in due.metrics
    }

    def find(column: str) -> Metric:
        dataset, _, rest = column.partition("/")
        metric, _, category = rest.partition("/")
        if (dataset, metric, "") not in known and (dataset, whole_metric(metric), "") in known:
            metric = whole_metric(metric)  # the table checks its parts once they are there
        check_column(place, (dataset, metric, category), known)
        return scales.get((dataset, metric)) or undeclared(metric)

    parts = {name: [(key, find(key)) for key in keys] for name, keys in table.means.items()}
    keys = [*table.columns, *renamed, *(column for row in table.quoted for column in row.values)]
    metrics = {key: find(key) for key in keys if key not in parts}
    try:
        check_rows(table, systems)
        for name, own in parts.items():
            check_mean(name, own)
            metrics[name] = own[0][1]
        for row in table.quoted:
            for key, value in row.values.items():
                check_range(row.system, key, metrics[key], value)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None

    def need(name: str, names: set[str]) -> None:
        if name not in names:
            raise InputError(f"{place}: there is no system '{name}'. {suggest(name, sorted(names))}")

    for name in table.names.keys() - renamed:
        need(name, {*rows, *datasets, *table.means, *(metric for _, metric, _ in known)})
    if table.baseline is not None:
        need(table.baseline, systems)


def _document(made: list[tuple[Job, Run]], failed: list[dict[str, Any]]) -> dict[str, Any]:
    documents = [(job, run.to_dict()) for job, run in made]
    costs = [document["cost_usd"] for _, document in documents]
    warned: dict[str, list[str]] = {}
    for job, run in made:
        for warning in run.warnings:
            warned.setdefault(warning, []).append(job.folder)
    return {
        "results": [{"dataset": job.dataset, **row} for job, document in documents for row in document["results"]],
        "signatures": {job.folder: document["signature"] for job, document in documents},
        "cost_usd": None if None in costs else sum(costs),
        "calls": {part: sum(run.calls[part] for _, run in made) for part in ("sent", "cached", "failed")},
        "warnings": [f"{', '.join(folders)}: {warning}" for warning, folders in warned.items()],
        "ok": not failed and all(run.ok for _, run in made),
        "failed": failed,
    }


@contextmanager
def _problems_once() -> Iterator[_Said]:
    """Print the notices that `named` held back, one line for each problem."""
    said: _Said = {}
    try:
        yield said
    finally:
        for warnings in said.values():
            (folder, first), *others = warnings.items()
            if isinstance(first, Notice):
                also = f" The same problem is in {', '.join(dict(others))}." if others else ""
                log.warning(f"{folder}: {first}{also}")


@contextmanager
def named(job: Job, quiet: bool = False, said: _Said | None = None) -> Iterator[None]:
    """Errors and warnings say which run they are about. A `quiet` step's warnings come again when the run is made.

    `said` gathers the warnings. A notice is held back, and any other is printed the first time that it comes.
    """

    def name(record: logging.LogRecord) -> bool:
        notice = record.msg if isinstance(record.msg, Notice) else None
        text = notice or record.getMessage()
        warnings = {} if said is None else said.setdefault((notice and notice.problem) or text, {})
        is_new = not warnings
        warnings.setdefault(job.folder, text)
        record.msg, record.args = f"{job.folder}: {text}", ()
        return not quiet and is_new and not notice

    log.addFilter(name)
    try:
        yield
    except FramejuryError as error:
        raise type(error)(f"{job.folder}: {error}") from error.__cause__
    finally:
        log.removeFilter(name)
