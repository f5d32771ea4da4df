"""`rejudge`: a stored run, or a paper's whole archive, with a reader's judge or systems."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from framejury.data.tables import Source, sources
from framejury.engine.config import Job, PaperFile
from framejury.engine.rejudge import FOR_DATA, OF_ENCODERS, OF_JUDGES, Asked, Prepared, is_older, prepare
from framejury.judges.catalog import ProtocolRef, own_protocol
from framejury.metrics.catalog import FAMILIES
from framejury.reports.publication import ARCHIVE, Index, named, publish, read_index, without_notes
from framejury.runs.folder import Folder
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.runs.summary import stored_results
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.settings import Settings, TableSettings

_ADDED = "Added"  # the heading of a reader's systems, in a table with groups
_NO_CHANGE = "Nothing would change. Give a judge with -m, a prompt with --prompt, or a file of your system."


def rejudge(
    run: str | Path | Run,
    data: Any = None,
    *,
    out: str | Path | None = None,
    protocol: ProtocolRef | None = None,
    **settings: Any,
) -> Run:
    """Judge a run folder, or its zip, again: with other `models`, other `prompts`, or more systems in `data`.

    All else stays as the run had it, and its replies are not bought again. Of the original files only the media is
    needed, under `media_root` if it has moved. For a run of your own function, pass that as `protocol`.

    For a paper's runs.zip, `data` is as in {"DATASET/SYSTEM": path}, and `out` gets all that `paper` writes.
    """
    path = Path(run).expanduser()
    if path.is_file() and (index := read_index(path)):
        return _rejudge_paper(path, index, data, out, protocol, settings)
    stored = StoredRun(path).complete()
    prepared = prepare(stored, data, out, protocol, settings)
    if not (settings.get("models") or settings.get("prompts") or data is not None or is_older(stored.manifest)):
        raise InputError(_NO_CHANGE)
    return prepared.make()


@without_notes()
def _rejudge_paper(
    archive: Path, index: Index, data: Any, out: str | Path | None, protocol: ProtocolRef | None, given: dict[str, Any]
) -> Run:
    given = {name: value for name, value in given.items() if value not in (None, [], {})}
    asked = Asked.parse({name: value for name, value in given.items() if name not in OF_ENCODERS})
    home, files = _home(archive, index, out, asked), _by_dataset(data, list(index.datasets))
    runs = {name: _stored(archive, name) for name in sorted(_names(index))}
    if empty := [dataset for dataset in files if not index.datasets[dataset]]:
        raise InputError(f"{archive} has no run of '{empty[0]}', as the author's failed. Leave that file out.")
    function = own_protocol(protocol).name if protocol else None
    if function and function not in {run.manifest.protocol for run in runs.values()}:
        raise InputError(f"--protocol gives '{function}', and no run of {archive} is of that function. Leave it out.")
    jobs = [
        Job(dataset, None, name, files.get(dataset), _settings_for(runs[name], given, dataset in files))
        for dataset, names in index.datasets.items()
        for name in names
    ]
    _check_all_is_used(archive, given, jobs)
    changed = [job for job in jobs if job.data or OF_JUDGES & job.settings.keys() or "schema" in job.settings]
    if not (changed := changed or [job for job in jobs if is_older(runs[job.folder].manifest)]):
        raise InputError(_NO_CHANGE)
    prepared: dict[str, Prepared] = {}
    for job in changed:
        stored, folder = runs[job.folder], home / "runs" / job.folder
        own = protocol if stored.manifest.protocol == function else None
        with named(job):
            prepared[job.folder] = prepare(stored, job.data, folder, own, job.settings)
            if not asked.dry_run:
                Folder(folder, prepared[job.folder].manifest, asked.overwrite)  # it refuses another run's folder
    systems = {name: {result["system"] for result in stored_results(run)} for name, run in runs.items()}
    new = [(job, system) for job in changed for system in prepared[job.folder].systems]
    added = [(job.dataset, system) for job, system in new if system not in systems[job.folder]]
    theirs = set[str]().union(*systems.values())
    table = _with_rows(index.table, added, theirs, index)
    tables = {name: _with_rows(own, added, theirs, index) for name, own in index.tables.items()}

    def make(job: Job, folder: Path) -> Run:
        """A finished run is let go, as it may hold a model."""
        return prepared.pop(job.folder).make() if job.folder in prepared else _as_it_is(runs[job.folder])

    metrics = [[metric.name for metric in runs[job.folder].manifest.metrics] for job in jobs]
    jobs = [job._replace(protocol=prepared[job.folder].manifest.protocol) if job in changed else job for job in jobs]
    spec = PaperFile(home, asked.max_cost, asked.dry_run, jobs, table, tables)
    document = publish(spec, metrics, home, make, index.gaps).to_dict()
    lines = "; ".join(f"{name} = {line}" for name, line in document["signatures"].items())
    return Run(document | {"signature": lines}, None)


def _as_it_is(run: StoredRun) -> Run:
    free = {"cost_usd": 0.0, "calls": {"sent": 0, "cached": 0, "failed": 0}, "warnings": []}
    return Run(run.document("summary.json") | {"results": stored_results(run)} | free, run.path)


def _with_rows(table: TableSettings, added: list[tuple[str, str]], theirs: set[str], index: Index) -> TableSettings:
    """`added` has each new system with its data set. A table with no column of that data set gets no row."""
    table.check_names({*theirs, *(row.system for row in table.quoted), *(one for _, one in added)}, index.datasets)
    columns = [part for column in table.columns for part in table.means.get(column, [column])]
    shown = {column.partition("/")[0] for column in columns} or index.datasets.keys()
    new = list(dict.fromkeys(system for dataset, system in added if dataset in shown))
    update: dict[str, Any] = {"systems": list(dict.fromkeys([*table.systems, *new]))} if table.systems else {}
    ungrouped = [system for system in new if not any(system in own for own in table.groups.values())]
    if table.groups and ungrouped:
        update["groups"] = table.groups | {_ADDED: [*table.groups.get(_ADDED, ()), *ungrouped]}
    return table.model_copy(update=update)


def _home(archive: Path, index: Index, out: str | Path | None, asked: Settings) -> Path:
    if out is None and not asked.dry_run:
        raise InputError(f"{archive} is a paper's archive, so it takes a folder to write. Name one with out=.")
    home = Path(out or "").expanduser()
    if not asked.dry_run and (there := home / ARCHIVE).is_file():
        if there.samefile(archive):
            raise InputError(f"-o {out} would replace the archive itself. Name a new folder.")
        if not asked.overwrite and (other := read_index(there)) and not _names(other) <= _names(index):
            raise InputError(f"{out} already holds another paper. Choose another -o, or pass --overwrite.")
    return home


def _names(index: Index) -> set[str]:
    return {name for names in index.datasets.values() for name in names}


def _stored(archive: Path, name: str) -> StoredRun:
    if name != Path(name).name or name.strip(".") == "":  # it becomes a folder under `out`
        raise InputError(f"{archive}: '{name}' cannot be the name of a run. Get the archive again.")
    return StoredRun(archive / name).complete()


def _by_dataset(data: Any, datasets: Sequence[str]) -> dict[str, list[Source]]:
    """DATASET=PATH takes the system's name from the file. A paper's only data set need not be named."""
    files: dict[str, list[Source]] = {}
    for name, rows in () if data is None else sources(data):
        dataset, slash, system = (name or "").partition("/")
        if dataset not in datasets and slash:
            raise InputError(f"{name}: the paper has no data set '{dataset}'. {suggest(dataset, datasets)}")
        if dataset not in datasets:
            if len(datasets) > 1:
                raise InputError(
                    f"The paper has several data sets: {', '.join(datasets)}. Say which one each file is for, "
                    f"as in {datasets[0]}/{name or 'mine'}=PATH."
                )
            dataset, system = datasets[0], dataset
        files.setdefault(dataset, []).append(Source(system or None, rows))
    return files


def _settings_for(run: StoredRun, given: Mapping[str, Any], has_data: bool) -> dict[str, Any]:
    """Of the reader's settings, those that bear on this run."""
    prompts, idle = run.prompts(), set() if has_data else {*FOR_DATA, "missing"}
    if not run.manifest.rules:
        metrics = run.manifest.settings["metrics"]
        taken = {option for entry in FAMILIES if set(entry.names) & set(metrics) for option in entry.options}
        idle |= {*OF_JUDGES, "schema"} | OF_ENCODERS - taken
    else:
        idle |= OF_ENCODERS | ({"decomposer"} if all(one.answer.closed for one in prompts.values()) else set())
    own = {name: value for name, value in given.items() if name not in (*idle, "prompts")}
    steps = {step: ref for step, ref in given.get("prompts", {}).items() if step in prompts}
    return own | ({"prompts": steps} if steps else {})


def _check_all_is_used(archive: Path, given: Mapping[str, Any], jobs: list[Job]) -> None:
    steps = {step for job in jobs for step in job.settings.get("prompts", ())}
    if idle := given.get("prompts", {}).keys() - steps:
        raise InputError(f"--prompt: no run of {archive} has a step '{min(idle)}'. Leave it out.")
    if idle := given.keys() - {name for job in jobs for name in job.settings} - {"missing"}:
        raise InputError(f"No run of {archive} takes '{min(idle)}' here. Leave it out.")
