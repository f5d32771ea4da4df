"""`replay`: recomputing a published run, with no network, key, cache or media, and checking what it stored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from framejury.cache.store import Cache
from framejury.engine.loop import blocking
from framejury.engine.runner import is_covered
from framejury.engine.score import prepare
from framejury.judges.catalog import ProtocolRef, own_protocol
from framejury.judges.perturbations import perturbed
from framejury.judges.protocol import Protocol
from framejury.judges.rows import Judged, judge_rows
from framejury.judges.steps import Steps
from framejury.judges.user_code import names_file
from framejury.metrics.catalog import FAMILIES, Scored
from framejury.models.parsing.reading import PARSER_VERSION
from framejury.prompts.prompt import Prompt
from framejury.runs import records, signature
from framejury.runs.folder import PROBE
from framejury.runs.migrations import outline, protocol_of
from framejury.runs.records import PATHS, Record, output_record
from framejury.runs.result import Run
from framejury.runs.stored import Damaged, StoredRun
from framejury.runs.summary import at_levels, reported, summarise
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.manifest import Manifest, Rules
from framejury.schemas.score import Metric, RowScore
from framejury.schemas.settings import ScoreSettings
from framejury.schemas.signature import Signature
from framejury.verify.record import Findings, RecordedVotes, check_files, check_recomputed, check_rows, check_values

if TYPE_CHECKING:
    from framejury.reports.publication import Index

# Recomputing a run from its raw replies, with no network, key, cache or media, and checking what it stored.

_SCALE = {"name", "better", "low", "high", "pooling"}


class Replay:
    def __init__(self, stored: StoredRun) -> None:
        self.stored, self.manifest, self.found = stored, stored.manifest, Findings()
        self.results: list[Record] = []
        self._votes = RecordedVotes(stored, self.found, self.manifest.versions.get("parser") != PARSER_VERSION)
        self._metrics = self.manifest.metrics

    def document(self) -> dict[str, Any]:
        return {
            "protocol": self.manifest.protocol,
            "ok": not self.found.problems,
            "results": self.results,
            "signature": self.manifest.signature,
            "cost_usd": 0.0,
            "total_cost_usd": self._votes.totals.total,
            "calls": {"sent": 0, "cached": self._votes.totals.cached, "failed": 0},
            **asdict(self.found),
        }

    def judged(self, rules: Rules, items: list[Item], protocol: Protocol | None) -> list[RowScore]:
        """Check a run of a protocol or a pipeline, up to its row scores."""
        manifest, found, prompts = self.manifest, self.found, self.stored.prompts()
        self._votes.check_calls(rules)
        self._votes.check_votes(rules)
        shared = rules.model_dump(exclude={"judges", "decomposer", "clauses", "pack", "pairs"})
        found.compare("manifest.json, settings", {n: manifest.settings.get(n) for n in shared}, shared)
        protocol = protocol or protocol_of(manifest, prompts)
        known = protocol or outline(manifest)
        facts = signature.of_protocol(known, rules, prompts, items, self._votes.totals.dropped)
        if protocol:
            scores = self._judge_again(protocol, rules, prompts, items)
            if facts.code != manifest.facts.code and not found.problems:
                found.not_checked.append("The function's code is not the same as the run's, but gives the same scores.")
        else:
            scores = self._as_stored(items, complete=known.needs.strict)
            for one, system in sorted(self._votes.rows() - {(item.id, item.system) for item in items}):
                found.problems.append(f"votes.jsonl: items.jsonl has no id {one!r} of system {system!r}.")
            found.not_checked.append(
                f"Row scores and questions come from the author's function '{manifest.protocol}', and replay runs no "
                "code from a run. To check them, give its file with --protocol FILE.py:NAME, or in Python "
                "protocol=function."
            )
        self._signature(facts, {"code"} if protocol else {"code", "avg", "settings", "entailment"})
        if manifest.origin != "function":
            found.expect("manifest.json", {"protocol": manifest.protocol}, {"protocol": known.name})
            found.compare("manifest.json, declared", manifest.declared.model_dump(), known.declared.model_dump())
        return scores

    def computed(self, items: list[Item], facts: Signature, scored: Scored) -> list[RowScore]:
        """Check a run of `score`, given the signature and the scores that could be made again."""
        scores = self._as_stored(items, complete=True)
        again = check_recomputed(self.found, scores, items, scored) if scored.scores else []
        self._same_metrics(again, _SCALE)
        if rest := [metric.name for metric in self._metrics if metric.name not in {one.name for one in again}]:
            self.found.not_checked.append(
                f"Row scores of {', '.join(rest)} are taken as stored, as they need a model or an extra. "
                "To recompute them, run the same command again."
            )
        self._signature(facts, set())
        return scores

    def figures(self, scores: list[RowScore]) -> None:
        """Check summary.json, and what the manifest says about the replies."""
        manifest, found, totals = self.manifest, self.found, self._votes.totals
        summary = self.stored.document("summary.json")
        self.results = summarise(scores, self._metrics, manifest.settings["seed"])
        stored = map(_categorised, summary["results"])
        found.compare_all("summary.json, result", stored, self.results, ("metric", "system"))
        found.checked["figures"] = len(self.results)
        served = {judge: sorted(models) for judge, models in totals.served.items()}
        found.expect("manifest.json", dict(manifest), {"served": served, "replies_dated": totals.dates})
        ok = is_covered(self.results, manifest.settings["min_coverage"])
        ours = {"protocol": manifest.protocol, "signature": manifest.signature, "total_cost_usd": totals.total}
        found.expect("summary.json", summary, ours | {"ok": ok})
        written = {name: sum(1 for _ in self.stored.lines(name)) for name in summary.get("files", ())}
        found.compare("summary.json, files", summary.get("files", {}), written)
        self._account(summary["calls"], summary["cost_usd"])

    def _account(self, calls: dict[str, int], spent: float | None) -> None:
        """No record says which replies came from the cache, so these are held to what the calls allow."""
        totals, problems = self._votes.totals, self.found.problems
        if calls["sent"] + calls["cached"] != totals.cached or min(calls.values()) < 0:
            problems.append(f"summary.json: calls is {calls}, but calls.jsonl holds {totals.cached}.")
        if calls["failed"] not in self._votes.failed_calls():
            problems.append(f"summary.json: {calls['failed']} calls are said to have failed, unlike in votes.jsonl.")
        if not (calls["sent"] and calls["cached"]):
            due = totals.total if calls["sent"] else 0.0
            self.found.compare("summary.json", {"cost_usd": spent}, {"cost_usd": due})
        elif totals.total is not None and (spent is None or not 0 <= spent <= totals.total + 1e-9):
            problems.append(f"summary.json: cost_usd is {spent}, but all the calls cost {totals.total}.")

    def _judge_again(
        self, protocol: Protocol, rules: Rules, prompts: dict[str, Prompt], items: list[Item]
    ) -> list[RowScore]:
        scores: list[RowScore] = []
        found, counted, home = self.found, 0, self.stored.path.resolve()
        files: dict[str, list[Record]] = {name: [] for name in protocol.files}

        def done(row: Judged) -> None:
            nonlocal counted
            scores.extend(row.scores)
            for name, output in row.outputs:
                files[name].append(_placeless(output_record(output, home)))
            counted += sum(len(asked.votes) for asked in row.asked)

        blocking(judge_rows(protocol, items, rules, _StoredSteps(protocol, prompts), self._votes, done, workers=1))
        if counted != found.checked["votes"] and not found.problems:
            found.problems.append(f"votes.jsonl holds {found.checked['votes']} votes, and the rows call for {counted}.")
        stored = (_categorised(record) for record in self.stored.records("scores.jsonl"))
        ours = (_categorised(records.score_record(row)) for row in scores)
        found.compare_all("scores.jsonl, line", stored, ours, ("id", "system", "metric"))
        found.checked["scores"] = len(scores)
        for name, rows in files.items():
            found.compare_all(f"{name}, line", map(_placeless, self.stored.records(name)), rows, ("id",))
        self._metrics = reported(at_levels(protocol.metrics, map(protocol.needs.level_of, items)), scores)
        # An author may since have changed a label, which changes no figure.
        # Format 1 stored no more than the scale.
        only_scale = self.manifest.origin == "function" or self.manifest.format == 1
        self._same_metrics(self._metrics, _SCALE if only_scale else None)
        if extra := {metric.name for metric in self.manifest.metrics} - {metric.name for metric in self._metrics}:
            found.problems.append(f"manifest.json: no row has a score on its metric {min(extra)!r}.")
        return scores

    def _as_stored(self, items: list[Item], complete: bool) -> list[RowScore]:
        scores = self.stored.scores()
        check_rows(self.found, scores, items, self._metrics, complete)
        check_values(self.found, scores, self._metrics)
        return scores

    def _same_metrics(self, ours: Sequence[Metric], fields: set[str] | None) -> None:
        stored = {metric.name: metric.model_dump() for metric in self.manifest.metrics}
        for metric in ours:
            place = f"manifest.json, metric {metric.name!r}"
            self.found.expect(place, stored.get(metric.name, {}), metric.model_dump(include=fields))

    def _signature(self, ours: Signature, unchecked: set[str]) -> None:
        stored = self.manifest.facts
        for part, (then, now) in stored.differences(ours).items():
            if part not in unchecked:
                self.found.expect("manifest.json, facts", {part: then}, {part: now})
        self.found.expect("manifest.json", dict(self.manifest), {"signature": stored.line()})


class _StoredSteps(Steps):
    def add(self, step: str, ref: str | Path) -> None:
        if step not in self.prompts:
            raise Damaged(f"The protocol asks for the prompt '{ref}', which this run did not use.")


def _categorised(record: Record) -> Record:
    """Records are compared by their stored fields, so a category that was taken out must still be one of them."""
    return {"category": None} | record


def _placeless(row: Record) -> Record:
    """Paths to media change when a folder is moved."""
    return {name: value for name, value in row.items() if name not in PATHS}


# `replay`: recomputing a published run, and checking what it stored.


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


def _score_again(manifest: Manifest, items: list[Item]) -> tuple[Signature, Scored]:
    """The signature, and the scores that need no model."""
    options = {"seed", "frames", "fps", *(option for entry in FAMILIES for option in entry.options)}
    given = {n: v for n, v in manifest.settings.items() if n in options and v != ScoreSettings.model_fields[n].default}
    settings, chosen, needs = prepare(manifest.settings["metrics"], given)
    families, scored = list(manifest.facts.families), Scored()
    for entry, names in chosen.items():
        if entry.home.startswith("overlap."):
            # Only METEOR's index is worth keeping in the reader's cache.
            with TemporaryDirectory() as scratch, Cache(None if "meteor" in names else Path(scratch)) as cache:
                family = entry.load()(names, settings, items, cache)
                # The reader's sacreBLEU may have another version.
                families = [
                    family.signature().model_copy(update={"library": one.library}) if one.tokenizers else one
                    for one in families
                ]
                try:
                    scored = family.score()
                except InputError:  # METEOR's extra is not installed
                    if rest := [name for name in names if not name.startswith("meteor")]:
                        scored = entry.load()(rest, settings, items, cache).score()
    asked = [name for names in chosen.values() for name in names]
    return signature.of_metrics(asked, families, settings, items, needs), scored


def _was_probe(stored: StoredRun, items: list[Item]) -> bool:
    """Format 1 did not mark a probe, so it is known by its damaged copies."""
    manifest, systems = stored.manifest, {item.system for item in items}
    whole = [item for item in items if item.system.rpartition("+")[0] not in systems]
    if not manifest.rules or len(whole) == len(items):
        return False
    needs = (protocol_of(manifest, stored.prompts()) or outline(manifest)).needs
    return stored.has(PROBE) or systems == {item.system for item in perturbed(whole, needs, manifest.rules.seed)}


def _check_probe(check: Replay, scores: list[RowScore]) -> None:
    from framejury.engine.probe import (
        findings,
        notes,  # it loads scipy
    )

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
