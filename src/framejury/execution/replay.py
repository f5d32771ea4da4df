"""Recomputing a run from its raw replies, with no network, key, cache or media, and checking what it stored."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from framejury.execution.loop import blocking
from framejury.execution.replay_findings import Findings
from framejury.execution.replay_scores import check_recomputed, check_rows, check_values
from framejury.execution.replay_votes import RecordedVotes
from framejury.execution.runner import is_covered
from framejury.judges.protocol import Protocol
from framejury.judges.rows import Judged, judge_rows
from framejury.judges.steps import Steps
from framejury.metrics.family import Scored
from framejury.parsing.reading import PARSER_VERSION
from framejury.prompts.prompt import Prompt
from framejury.runs import records, signature
from framejury.runs.migrations import outline, protocol_of
from framejury.runs.outputs import PATHS, output_record
from framejury.runs.records import Record
from framejury.runs.stored import Damaged, StoredRun
from framejury.runs.summary import at_levels, reported, summarise
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules
from framejury.schemas.score import Metric, RowScore

_SCALE = {"name", "better", "low", "high", "pooling"}
_LIBRARY_VERSION = re.compile(r",version=[^,]*")  # sacreBLEU names its own, and the reader's may be another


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
        parts = signature.judge_parts(known, rules, prompts, items) | signature.dropped_part(self._votes.totals.dropped)
        if protocol:
            scores = self._judge_again(protocol, rules, prompts, items)
            if parts.get("code") != manifest.signature_parts.get("code") and not found.problems:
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
        of_code = {"code"} if protocol else {"code", "avg", "settings", "entailment"}
        self._signature({n: parts.get(n) for n in manifest.signature_parts | parts if n not in of_code})
        if manifest.origin != "function":
            found.expect("manifest.json", {"protocol": manifest.protocol}, {"protocol": known.name})
            found.compare("manifest.json, declared", manifest.declared.model_dump(), known.declared.model_dump())
        return scores

    def computed(self, items: list[Item], parts: dict[str, str], scored: Scored) -> list[RowScore]:
        """Check a run of `score`, given the signature's parts and the scores that could be made again."""
        scores = self._as_stored(items, complete=True)
        again = check_recomputed(self.found, scores, items, scored) if scored.scores else []
        self._same_metrics(again, _SCALE)
        if rest := [metric.name for metric in self._metrics if metric.name not in {one.name for one in again}]:
            self.found.not_checked.append(
                f"Row scores of {', '.join(rest)} are taken as stored, as they need a model or an extra. "
                "To recompute them, run the same command again."
            )
        self._signature(dict(parts))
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

    def _signature(self, ours: dict[str, str | None]) -> None:
        stored = self.manifest.signature_parts
        then, now = ({n: v and _LIBRARY_VERSION.sub("", v) for n, v in one.items()} for one in (stored, ours))
        self.found.expect("manifest.json, signature_parts", then, now)
        self.found.expect("manifest.json", dict(self.manifest), {"signature": signature.line(stored)})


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
