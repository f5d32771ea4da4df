"""`replay`: recomputing a published run, and checking what it stored."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from framejury.api.score import prepare
from framejury.cache.store import Cache
from framejury.execution.replay import Replay
from framejury.execution.replay_files import check_files
from framejury.judges.catalog import ProtocolRef, own_protocol
from framejury.judges.perturbations import perturbed
from framejury.judges.user_code import names_file
from framejury.metrics.catalog import FAMILIES
from framejury.metrics.family import Scored
from framejury.runs import signature
from framejury.runs.folder import PROBE
from framejury.runs.migrations import outline, protocol_of
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.manifest import Manifest
from framejury.schemas.score import RowScore
from framejury.schemas.score_settings import ScoreSettings
from framejury.schemas.versions import using

if TYPE_CHECKING:
    from framejury.reports.publication import Index


def replay(run: str | Path | Run, *, protocol: ProtocolRef | None = None) -> Run:
    """Recompute a run folder, or its zip. `ok` says whether all matched, and `to_dict()["problems"]` what did not.

    No code from the folder is run. For a run of your own protocol, pass the function, or FILE.py:NAME, as `protocol`
    to recompute its rows' scores too. A paper's runs.zip is checked whole: every run, and the table.
    """
    if Path(run).is_file():
        from framejury.reports.publication import read_index  # it loads the reports

        if index := read_index(Path(run)):
            return _replay_paper(Path(run), index, protocol)
    check = Replay(stored := StoredRun(Path(run), check=False).complete())
    if protocol and not (callable(protocol) or names_file(protocol)):
        raise InputError(f"--protocol takes FILE.py:NAME, and not '{protocol}'. A shipped protocol needs no option.")
    own, manifest = own_protocol(protocol) if protocol else None, stored.manifest
    try:
        with using(manifest.methods):
            items = stored.items()
            if manifest.rules:
                scores = check.judged(manifest.rules, items, own)
            else:
                scores = check.computed(items, *_score_again(manifest, items))
            check.figures(scores)
            if manifest.kind == "probe" or (manifest.format == 1 and _was_probe(stored, items)):
                _check_probe(check, scores)
    except InputError as error:  # a file that is missing or unreadable, or a prompt that no longer renders
        check.found.problems.append(str(error))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        check.found.problems.append(f"A record does not have the form of a run's ({type(error).__name__}: {error}).")
    check_files(check.found, stored)
    return Run(check.document(), stored.path)


def _replay_paper(archive: Path, index: "Index", protocol: ProtocolRef | None) -> Run:
    from framejury.reports.publication import table_differences

    own = own_protocol(protocol).name if protocol else None
    lists: dict[str, list[Any]] = {"results": [], "not_checked": [], "problems": [], "read_differently": []}
    checked, signatures = Counter[str](), {}
    for dataset, name in ((dataset, name) for dataset, names in index.datasets.items() for name in names):
        try:
            theirs = StoredRun(archive / name, check=False).manifest
            found = replay(archive / name, protocol=protocol if theirs.protocol == own else None).to_dict()
        except InputError as error:
            lists["problems"].append(f"{name}: {error}")
            continue
        lists["results"] += [{"dataset": dataset, **result} for result in found["results"]]
        lists["read_differently"] += found["read_differently"]
        for kind in ("not_checked", "problems"):
            lists[kind] += [f"{name}: {text}" for text in found[kind]]
        checked.update(found["checked"], runs=1)
        signatures[name] = found["signature"]
    for file, figures_differ in () if lists["problems"] else table_differences(archive, index):
        if figures_differ:
            lists["problems"].append(f"{file}: its table is not the one that the runs give.")
        else:
            lists["not_checked"].append(f"{file}: its table matches, but its caption or methods now read otherwise.")
    account = {"cost_usd": 0.0, "calls": {"sent": 0, "cached": checked["calls"], "failed": 0}}
    lines = "; ".join(f"{name} = {line}" for name, line in signatures.items())
    document = {"ok": not lists["problems"], **lists, "signature": lines, "signatures": signatures, **account}
    return Run(document | {"checked": {**checked, "tables": 1}}, None)


def _score_again(manifest: Manifest, items: list[Item]) -> tuple[dict[str, str], Scored]:
    """The parts of the signature, and the scores, that need no model."""
    options = {"seed", "frames", "fps", *(option for entry in FAMILIES for option in entry.options)}
    given = {n: v for n, v in manifest.settings.items() if n in options and v != ScoreSettings.model_fields[n].default}
    settings, chosen, needs = prepare(manifest.settings["metrics"], given)
    parts = {"metrics": "+".join(sorted(name for names in chosen.values() for name in names))}
    parts |= signature.data_parts(items, needs) | {"fail": "unscored", "ci": signature.interval_part(settings.seed)}
    for entry, names in chosen.items():
        if entry.home.startswith("overlap."):
            # Only METEOR's index is worth keeping in the reader's cache.
            with TemporaryDirectory() as scratch, Cache(None if "meteor" in names else Path(scratch)) as cache:
                family = entry.load()(names, settings, items, cache)
                parts |= family.signature()
                try:
                    return parts, family.score()
                except InputError:  # METEOR's extra is not installed
                    if rest := [name for name in names if not name.startswith("meteor")]:
                        return parts, entry.load()(rest, settings, items, cache).score()
    return parts, Scored()


def _was_probe(stored: StoredRun, items: list[Item]) -> bool:
    """Format 1 did not mark a probe, so it is known by its damaged copies."""
    manifest, systems = stored.manifest, {item.system for item in items}
    whole = [item for item in items if item.system.rpartition("+")[0] not in systems]
    if not manifest.rules or len(whole) == len(items):
        return False
    needs = (protocol_of(manifest, stored.prompts()) or outline(manifest)).needs
    return stored.has(PROBE) or systems == {item.system for item in perturbed(whole, needs, manifest.rules.seed)}


def _check_probe(check: Replay, scores: list[RowScore]) -> None:
    from framejury.analysis.probe import findings, notes  # it loads scipy

    document, ours = check.stored.document(PROBE), findings(check.manifest, scores)
    stored = document["results"]
    if check.manifest.format == 1:  # it had fewer kinds of damage, and probed fewer metrics
        damages, metrics = ({result[name] for result in stored} for name in ("metric", "about"))
        ours = [result for result in ours if result["metric"] in damages and result["about"] in metrics]
    else:  # the file has no hash, so a field that was taken out must show here
        stored = [dict.fromkeys(now) | then for then, now in zip(stored, ours, strict=False)] + stored[len(ours) :]
    check.found.compare_all(f"{PROBE}, result", stored, ours, ("metric", "about"))
    check.found.checked["figures"] += len(ours)
    rest = check.stored.document("summary.json") | {"notes": notes(ours), "results": document["results"]}
    check.found.compare(PROBE, dict.fromkeys(rest) | document, rest)
