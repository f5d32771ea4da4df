"""`replay`: checking a run's record, and recomputing what today's methods made, with no network, cache or media."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framejury.cache.store import default_folder
from framejury.engine.loop import blocking
from framejury.engine.rejudge import protocol_of
from framejury.engine.runner import is_covered
from framejury.engine.score import prepare
from framejury.judges.catalog import ProtocolRef, own_protocol
from framejury.judges.protocol import Protocol, Writer
from framejury.judges.rows import Judged, is_empty, judge_rows
from framejury.judges.user_code import names_file
from framejury.metrics.catalog import FAMILIES, METEORS, Entry, Scored
from framejury.prompts.prompt import Prompt
from framejury.runs import signature
from framejury.runs.folder import PROBE
from framejury.runs.recorded import RecordedVotes, StoredSteps
from framejury.runs.records import PATHS, Record, by_content, output_record, score_record
from framejury.runs.result import Run
from framejury.runs.seeds import merged
from framejury.runs.stored import StoredRun
from framejury.runs.summary import at_levels, reported, summarise, with_floor, with_test_set
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item, Needs
from framejury.schemas.manifest import Manifest, Rules
from framejury.schemas.score import Metric, RowScore
from framejury.schemas.settings import ScoreSettings
from framejury.schemas.signature import Computing, Signature
from framejury.schemas.verdict import Asked
from framejury.schemas.versions import NEWEST, VERSION
from framejury.verify.record import (
    VOTE,
    Evidence,
    Findings,
    about,
    check_files,
    check_rows,
    check_values,
    question_place,
    score_place,
)

if TYPE_CHECKING:
    from framejury.reports.publication import Index

_REWORDED = "The rows' explanations are not checked, as the code has changed since the run and words them differently."
# Every method bears on row scores, but for these. The frames that a sampler chose are in the stored rows.
_NOT_OF_ROWS = {"intervals", "frames"}
_INTERVAL = ("ci_low", "ci_high", "reason")
_SCALE = {"name", "better", "low", "high", "pooling"}
# The parts of a signature that follow from the rows, prompts and rules by any method.
_RECORDED = {"protocol", "prompts", "panel", "decomposer", "samples", "temp", "scoring", "options", "pack", "metrics"}
_RECORDED |= {"opponents", "baseline", "frames", "truth", "dropped"}
# The parts that name a method's version, even where it changes no figure.
_LABELS = {"sentences": "sentences", "sampler": "frames", "overlap": "overlap", "dense": "overlap"}


def replay(run: str | Path | Run, *, protocol: ProtocolRef | None = None) -> Run:
    """Recompute a run folder, or its zip. `ok` says whether all matched, and `to_dict()["problems"]` what did not.

    No code from the folder is run. For a run of your own protocol, pass the function, or FILE.py:NAME, as `protocol`
    to recompute its rows' scores too. A paper's runs.zip is checked whole: every run, and the table.
    """
    if Path(run).is_file():
        from framejury.reports.publication import read_index  # it loads the reports

        if index := read_index(Path(run)):
            return _replay_paper(Path(run), index, protocol)
    stored = StoredRun(Path(run), check=False).complete()
    if protocol and not (callable(protocol) or names_file(protocol)):
        raise InputError(f"--protocol takes FILE.py:NAME, and not '{protocol}'. A shipped protocol needs no option.")
    return Run(Replay(stored).check(own_protocol(protocol) if protocol else None), stored.path)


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
    return Run(document | {"checked": {**checked, "tables": 1 + len(index.tables)}}, None)


class Replay:
    """The replay of one run."""

    def __init__(self, stored: StoredRun) -> None:
        self._stored, self._manifest, self._found = stored, stored.manifest, Findings()
        self._evidence = Evidence(stored, self._found)
        self._older: set[str] = set()  # the methods that bear on this run, and are not today's
        self._results: list[Record] = []

    def check(self, own: Protocol | None) -> Record:
        """The document that `--json` prints."""
        manifest, found, totals = self._manifest, self._found, self._evidence.totals
        try:
            items, self._older = self._stored.items(), set(signature.other_methods(self._stored))
            scores = self._judged(manifest.rules, items, own) if manifest.rules else self._computed(items)
            self._check_summary(scores)
            if manifest.kind == "probe":
                self._check_probe(scores)
        except InputError as error:  # a file that is missing or unreadable, or a prompt that no longer renders
            found.problems.append(str(error))
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            found.problems.append(f"A record does not have the form of a run's ({type(error).__name__}: {error}).")
        check_files(found, self._stored)
        return {
            "protocol": manifest.protocol,
            "ok": not found.problems,
            "results": self._results,
            "signature": manifest.signature,
            "cost_usd": 0.0,
            "total_cost_usd": totals.total,
            "calls": {"sent": 0, "cached": totals.cached, "failed": 0},
            **asdict(found),
        }

    def _judged(self, rules: Rules, items: list[Item], own: Protocol | None) -> list[RowScore]:
        """Check a run of a protocol or a pipeline, up to its row scores."""
        manifest, found, prompts = self._manifest, self._found, self._stored.prompts()
        self._evidence.check(rules, prompts, items)
        shared = rules.model_dump(exclude={"judges", "decomposer", "clauses", "pack", "pairs", "seeds"})
        if len(rules.judges) == 1:  # the setting waits for a panel, as `rejudge` may bring one
            del shared["by_judge"]
        found.expect("manifest.json, settings", manifest.settings, shared)
        older, protocol = self._older - _NOT_OF_ROWS, protocol_of(manifest, prompts)
        if protocol and protocol.version != manifest.facts.version:
            older, protocol = older | {manifest.protocol}, None
        elif own and not older:
            protocol = own
        known = protocol or _outline(manifest)
        facts = signature.of_protocol(known, rules, prompts, items, self._evidence.totals.dropped)
        self._check_signature(facts, {"code"} if protocol else {"code", "avg", "settings", "entailment"})
        if protocol and not older:
            same_code = facts.code == manifest.facts.code and manifest.versions.get("framejury") == VERSION
            scores = self._judge_again(protocol, rules, prompts, items, same_code)
            if facts.code != manifest.facts.code and not found.problems:
                found.not_checked.append("The function's code is not the same as the run's, but gives the same scores.")
            return scores
        if older:
            self._not_recomputed("Questions and row scores", older)
            if protocol and manifest.origin != "pipeline":
                self._check_rows_asked_alike(protocol, rules, prompts, items)
        else:
            found.not_checked.append(
                f"Row scores and questions come from the author's function '{manifest.protocol}', and replay runs no "
                "code from a run. To check them, give its file with --protocol FILE.py:NAME, or in Python "
                "protocol=function."
            )
        return self._stored_scores(items, complete=known.needs.strict)

    def _judge_again(
        self, protocol: Protocol, rules: Rules, prompts: dict[str, Prompt], items: list[Item], same_code: bool
    ) -> list[RowScore]:
        manifest, found, home = self._manifest, self._found, self._stored.path.resolve()
        rows: list[Judged] = []
        voter = RecordedVotes(self._evidence.questions)
        blocking(judge_rows(protocol, items, rules, StoredSteps(protocol, prompts), voter, rows.append, workers=1))
        for vote in voter.missing:
            found.problems.append(f"votes.jsonl: no recorded vote answers the question for {about(vote, VOTE)}.")
        if not found.problems:
            self._compare_questions(asked for row in rows for asked in row.asked)
        scores = [score for row in rows for score in row.scores]
        stored: Iterable[Record] = map(_categorised, self._stored.records("scores.jsonl"))
        if not same_code:
            stored = self._reworded(stored, scores)
        ours = map(_categorised, map(score_record, scores))
        found.compare_all("scores.jsonl, line", stored, ours, ("id", "system", "metric"))
        found.checked["scores"] = len(scores)
        for file in protocol.files:
            lines = (output_record(line, home) for row in rows for name, line in row.outputs if name == file)
            stored = map(_placeless, self._stored.records(file))
            found.compare_all(f"{file}, line", stored, map(_placeless, lines), ("id",))
        metrics = reported(at_levels(protocol.metrics, map(protocol.needs.level_of, items)), scores)
        if manifest.origin == "function" or self._older:  # a label may have changed since, which changes no figure
            self._compare_metrics(metrics, _SCALE)
        else:
            self._compare_metrics(metrics, None)
            declared = (one.declared.model_dump(exclude={"cite"}) for one in (manifest, protocol))  # keys may be added
            found.compare("manifest.json, declared", *declared)
        if extra := {metric.name for metric in manifest.metrics} - {metric.name for metric in metrics}:
            found.problems.append(f"manifest.json: no row has a score on its metric {min(extra)!r}.")
        return scores

    def _reworded(self, stored: Iterable[Record], scores: list[RowScore]) -> Iterator[Record]:
        """The records without `how`, which another release or an edited function may put in other words."""
        due = (row.score.explanation for row in scores)
        for record in stored:
            how = next(due, "")
            if record.pop("how", how) != how and _REWORDED not in self._found.not_checked:
                self._found.not_checked.append(_REWORDED)
            yield record

    def _check_rows_asked_alike(
        self, protocol: Protocol, rules: Rules, prompts: dict[str, Prompt], items: list[Item]
    ) -> None:
        """Where an older method asked a row just what today's asks, the same protocol must give the same scores."""
        rows: list[Judged] = []
        voter, stored = RecordedVotes(self._evidence.questions), defaultdict(list)
        with suppress(InputError):  # today's methods may refuse an old row
            steps = StoredSteps(protocol, prompts)
            blocking(judge_rows(protocol, items, rules, steps, voter, rows.append, workers=1))
        for asked in self._evidence.questions:
            stored[asked.id, asked.system].append(asked)
        due: dict[tuple[Any, ...], RowScore] = {}
        empty = {item.id for item in items if is_empty(item, protocol.declared.candidate)}
        for row in rows:
            then = [asked for place in {(one.id, one.system) for one in row.scores} for asked in stored[place]]
            # Empty texts, and tied, undecided or repeated questions, were scored in another way.
            plain = len({asked.place for asked in then if asked.status == "ok" and asked.id not in empty}) == len(then)
            if then and plain and _ballots(then) == _ballots(row.asked):
                due |= {(one.id, one.system, one.rater, one.metric): one for one in row.scores}
        for number, one in enumerate(self._stored.scores(), 1):
            if ours := due.get((one.id, one.system, one.rater, one.metric)):
                unexplained = one._replace(score=one.score.explained(""))
                self._found.compare(score_place(number, one), score_record(unexplained), score_record(ours))

    def _compare_questions(self, ours: Iterable[Asked]) -> None:
        """In any order, since a live run asks each question as soon as the replies before it have come."""
        stored, ours = self._evidence.questions, list(ours)
        then, now = (sum(len(asked.votes) for asked in questions) for questions in (stored, ours))
        if then != now:
            self._found.problems.append(f"votes.jsonl holds {then} votes, and the rows call for {now}.")
        due = set(map(_content, ours))
        for asked in stored:
            if not asked.recovered and any(vote.call for vote in asked.votes) and _content(asked) not in due:
                self._found.problems.append(f"{question_place(asked)}: the protocol gives it other inputs or tags.")

    def _computed(self, items: list[Item]) -> list[RowScore]:
        """Check a run of `score`, up to its row scores."""
        manifest, scores = self._manifest, self._stored_scores(items, complete=True)
        options = {"seed", "frames", "fps", *(option for entry in FAMILIES for option in entry.options)}
        fields = ScoreSettings.model_fields
        given = {name: v for name, v in manifest.settings.items() if name in options and v != fields[name].default}
        settings, chosen, needs = prepare(manifest.settings["metrics"], given)
        families = list(manifest.facts.families)
        overlap = [entry for entry in chosen if entry.home.startswith("overlap.")]
        if older := self._older - _NOT_OF_ROWS:
            self._not_recomputed("Row scores", older)
            # Only CIDEr, dense captions and other languages' tokens have been corrected.
            for entry in () if settings.dense or "tokenizers" in older else overlap:
                with suppress(InputError):  # today's methods may refuse an old row
                    if names := [name for name in chosen[entry] if not name.startswith("cider")]:
                        self._compare_scores(scores, items, _score_again(entry, names, settings, items)[1])
        else:
            again = []
            for entry in overlap:
                ours, scored = _score_again(entry, chosen[entry], settings, items)
                # The reader's sacreBLEU may have another version.
                families = [
                    ours.model_copy(update={"library": one.library})
                    if set(one.tokenizers | one.details) & set(entry.names)
                    else one
                    for one in families
                ]
                again += self._compare_scores(scores, items, scored)
            if rest := [metric.name for metric in manifest.metrics if metric.name not in again]:
                self._found.not_checked.append(
                    f"Row scores of {', '.join(rest)} are taken as stored, as they need a model or an extra. "
                    "To recompute them, run the same command again."
                )
        asked = [name for names in chosen.values() for name in names]
        self._check_signature(signature.of_metrics(asked, families, settings, items, needs), ())
        return scores

    def _compare_scores(self, scores: Sequence[RowScore], items: Sequence[Item], scored: Scored) -> list[str]:
        """The stored scores against those of a family of metrics. Returns the names of its metrics, at each level."""
        found, rows = self._found, {(item.id, item.system): n for n, item in enumerate(items)}
        levels = dict.fromkeys(item.get("level", "").strip() for item in items)
        metrics = {metric.at(level): column for level in levels for metric, column in scored.scores.items()}
        columns = {metric.name: column for metric, column in metrics.items()}
        self._compare_metrics(metrics, _SCALE)
        for number, row in enumerate(scores, 1):
            if row.metric in columns and (row.id, row.system) in rows:
                found.checked["scores"] = found.checked.get("scores", 0) + 1
                if (due := columns[row.metric][rows[row.id, row.system]]) != row.score:
                    found.compare(score_place(number, row), score_record(row), score_record(row._replace(score=due)))
        return list(columns)

    def _compare_metrics(self, ours: Iterable[Metric], fields: set[str] | None) -> None:
        stored = {metric.name: metric.model_dump() for metric in self._manifest.metrics}
        for metric in ours:
            place = f"manifest.json, metric {metric.name!r}"
            self._found.expect(place, stored.get(metric.name, {}), metric.model_dump(include=fields))

    def _stored_scores(self, items: list[Item], complete: bool) -> list[RowScore]:
        scores = self._stored.scores()
        check_rows(self._found, scores, items, self._manifest.metrics, complete)
        check_values(self._found, scores, self._manifest.metrics)
        return scores

    def _not_recomputed(self, what: str, methods: Iterable[str]) -> None:
        self._found.not_checked.append(
            f"{what} are taken as stored, as the run used another version of {', '.join(sorted(methods))}. "
            f"framejury {self._manifest.versions.get('framejury')} can recompute them."
        )

    def _check_signature(self, ours: Signature, unchecked: Collection[str]) -> None:
        manifest, stored = self._manifest, self._manifest.facts
        relabelled = [part for part, method in _LABELS.items() if manifest.methods.get(method, 1) != NEWEST[method]]
        for part, (then, now) in stored.differences(ours).items():
            if part not in (*unchecked, *relabelled) and (part in _RECORDED or not self._older):
                self._found.expect("manifest.json, facts", {part: then}, {part: now})
        self._found.expect("manifest.json, settings", manifest.settings, {"seed": stored.intervals.seed})
        self._found.expect("manifest.json", dict(manifest), {"signature": stored.line()})
        if manifest.rules:
            self._found.expect("manifest.json", dict(manifest), {"protocol": stored.protocol})

    def _check_summary(self, scores: list[RowScore]) -> None:
        """summary.json, and what the manifest says about the replies."""
        manifest, found, totals = self._manifest, self._found, self._evidence.totals
        summary = self._stored.document("summary.json")
        results = summarise(scores, manifest.metrics, manifest.settings["seed"], manifest.seeds)
        if "verdicts" not in self._older:
            results = with_floor(results, manifest.settings["min_coverage"])
        if "intervals" in self._older:
            self._not_recomputed("Intervals", ["intervals"])
        self._results = self._with_own_intervals(results, summary["results"])
        stored = map(_categorised, summary["results"])
        found.compare_all("summary.json, result", stored, self._results, ("metric", "system"))
        if manifest.test_set:
            self._results = with_test_set(self._results, merged(scores, manifest.seeds), manifest.test_set)
        found.checked["figures"] = len(results)
        served = {judge: sorted(models) for judge, models in totals.served.items()}
        found.expect("manifest.json", dict(manifest), {"served": served, "replies_dated": totals.dates})
        ok = is_covered(results, manifest.settings["min_coverage"])
        ours = {"protocol": manifest.protocol, "signature": manifest.signature, "total_cost_usd": totals.total}
        found.expect("summary.json", summary, ours | {"ok": ok})
        written = {name: sum(1 for _ in self._stored.lines(name)) for name in summary.get("files", ())}
        found.compare("summary.json, files", summary.get("files", {}), written)
        self._evidence.check_account(summary["calls"], summary["cost_usd"])

    def _with_own_intervals(self, ours: list[Record], stored: list[Record]) -> list[Record]:
        """Our results, with the stored intervals if an older method made those."""
        if "intervals" not in self._older or len(ours) != len(stored):
            return ours
        return [
            {name: value for name, value in now.items() if name not in _INTERVAL}
            | {name: then[name] for name in _INTERVAL if name in then}
            for now, then in zip(ours, stored, strict=True)
        ]

    def _check_probe(self, scores: list[RowScore]) -> None:
        from framejury.engine.probe import findings, notes  # it loads scipy

        document, ours = self._stored.document(PROBE), findings(self._manifest, scores)
        stored = document["results"]
        if self._older:  # an older probe may have had fewer kinds of damage, or probed fewer metrics
            damages, metrics = ({result[name] for result in stored} for name in ("metric", "about"))
            ours = [result for result in ours if result["metric"] in damages and result["about"] in metrics]
        else:  # the file has no hash, so a field that was taken out must show here
            stored = [dict.fromkeys(now) | then for then, now in zip(stored, ours, strict=False)] + stored[len(ours) :]
        results = self._with_own_intervals(ours, stored)
        self._found.compare_all(f"{PROBE}, result", stored, results, ("metric", "about"))
        self._found.checked["figures"] += len(ours)
        rest = self._stored.document("summary.json") | {"notes": notes(ours), "results": document["results"]}
        self._found.compare(PROBE, dict.fromkeys(rest) | document, rest)


def _outline(manifest: Manifest) -> Protocol:
    """All that a run tells of its protocol, which is enough to make its signature again. It cannot judge."""

    async def no_code(panel: object, item: object) -> None:
        raise InputError(f"The run does not hold the code of '{manifest.protocol}'.")

    facts, declared = manifest.facts, bool(manifest.fields)
    needs = Needs(
        manifest.protocol, dict.fromkeys(manifest.fields, "text"), open=not declared, strict=declared,
        candidate=frozenset(manifest.declared.candidate), levels=any(metric.level for metric in manifest.metrics),
    )  # fmt: skip
    writer: Writer = "optional" if facts.judging and isinstance(facts.judging.decomposer, str) else "needed"
    return Protocol(
        no_code, needs, (), tuple(manifest.metrics), facts.version, writer=writer, declared=manifest.declared
    )


def _score_again(
    entry: Entry, names: list[str], settings: ScoreSettings, items: list[Item]
) -> tuple[Computing, Scored]:
    cache = default_folder().expanduser()  # only METEOR keeps anything there: its index
    family = entry.load()(names, settings, items, cache)
    try:
        return family.signature(), family.score()
    except InputError:  # METEOR's extra is not installed
        rest = [name for name in names if name not in METEORS]
        return family.signature(), entry.load()(rest, settings, items, cache).score() if rest else Scored()


def _content(asked: Asked) -> str:
    inputs = {name: by_content(value) for name, value in asked.inputs.items()}
    return digest([*asked.place[:4], inputs, asked.tags, asked.orders, asked.rater])


def _ballots(questions: Iterable[Asked]) -> Counter[tuple[Any, ...]]:
    return Counter((asked.place, vote.model, vote.sample, vote.call) for asked in questions for vote in asked.votes)


def _categorised(record: Record) -> Record:
    """Records are compared by their stored fields, so a category that was taken out must still be one of them."""
    return {"category": None} | record


def _placeless(row: Record) -> Record:
    """Paths to media change when a folder is moved."""
    return {name: value for name, value in row.items() if name not in PATHS}
