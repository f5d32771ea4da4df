"""Gathering the facts of a run's signature, and telling which of its methods have since been corrected."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from framejury.data.fields import KNOWN
from framejury.data.languages import foreign_example
from framejury.data.markers import Thinking
from framejury.judges.catalog import PROTOCOLS
from framejury.judges.classifiers import entailments
from framejury.judges.protocol import Protocol
from framejury.judges.protocols.facts import distinct
from framejury.judges.rows import is_empty
from framejury.prompts.prompt import Prompt
from framejury.runs.records import by_content, is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item, Needs, texts_in
from framejury.schemas.manifest import Rules
from framejury.schemas.settings import CLAUSES, SENTENCES, ScoreSettings
from framejury.schemas.signature import Computing, Hashed, Intervals, Judging, Shown, Signature
from framejury.schemas.verdict import Asked
from framejury.schemas.versions import NEWEST, VERSION
from framejury.stats.intervals import RESAMPLES


def of_protocol(
    protocol: Protocol,
    rules: Rules,
    prompts: Mapping[str, Prompt],
    items: Sequence[Item],
    dropped: Mapping[str, Collection[str]] | None,
    known_truth: str | None = None,
) -> Signature:
    """`dropped` has our defaults that each judge would not take.

    It is None before the run, when a protocol that lists no prompts may yet turn out to ask any.
    `known_truth` is the `truth` of these rows, from the signature that was made then.
    """
    settled = dropped is not None
    asks = rules.judges and (prompts or protocol.needs.open or not settled)
    averages = {"rows" if metric.pooling == "mean" else metric.pooling for metric in protocol.metrics} or {"rows"}
    return Signature(
        protocol=protocol.name,
        version=protocol.version,
        code=protocol.code,
        judging=_judging(protocol, rules, prompts, settled) if asks else None,
        settings=protocol.options,
        sentences=NEWEST["sentences"],
        opponents=_opponents(items, protocol.needs) if protocol.declared.opponents else None,
        baseline=rules.baseline if protocol.declared.opponents else None,
        frames=_shown(items, protocol.needs),
        truth=known_truth or truth(items, protocol.needs),
        averages=tuple(sorted(averages, reverse=True)),
        intervals=Intervals(resamples=RESAMPLES, seed=rules.seed),
        dropped={judge: tuple(sorted(names)) for judge, names in sorted((dropped or {}).items())},
    )


def of_metrics(
    names: Collection[str], families: Sequence[Computing], settings: ScoreSettings, items: Sequence[Item], needs: Needs
) -> Signature:
    """For a run of `score`."""
    return Signature(
        metrics=tuple(sorted(names)),
        families=tuple(families),
        sentences=NEWEST["sentences"] if settings.by_sentence else 1,
        frames=_shown(items, needs),
        truth=truth(items, needs),
        intervals=Intervals(resamples=RESAMPLES, seed=settings.seed),
    )


def truth(items: Sequence[Item], needs: Needs) -> str:
    """A hash of the ground truth that does not depend on systems or row order."""
    levels = ["level"] if any(map(needs.level_of, items)) else []
    fields = sorted({*_fields(needs), *levels} - needs.candidate)
    rows = {digest([item.id, [by_content(item.get(name)) for name in fields]]) for item in items}
    return digest(sorted(rows))[:8]


def _fields(needs: Needs) -> list[str]:
    return sorted(KNOWN if needs.open else needs.fields)


def _shown(items: Sequence[Item], needs: Needs) -> Shown | None:
    fields = _fields(needs)
    shown = [item[name] for item in items for name in fields if is_frames(item.get(name))]
    if not shown:
        return None
    counts = [len(frames) - bool(frames[-1].native) for frames in shown]
    fewest = 0 if len(shown) < len(items) else min(counts)  # some rows may show nothing
    return Shown(
        counts=tuple(sorted({fewest, max(counts)})) if any(counts) else (),
        max_side=shown[0][0].max_side if any(counts) else 0,
        native=tuple(sorted({frames[-1].native for frames in shown if frames[-1].native})),
        sampler=NEWEST["frames"],
    )


def _opponents(items: Sequence[Item], needs: Needs) -> Hashed:
    """A score against opponents depends on what they wrote, so here alone the candidates are hashed."""
    fields = sorted(needs.candidate)
    texts = sorted(digest([item.id, item.system, [by_content(item.get(name)) for name in fields]]) for item in items)
    return Hashed(names=tuple(sorted({item.system for item in items})), hash=digest(texts)[:8])


def _judging(protocol: Protocol, rules: Rules, prompts: Mapping[str, Prompt], settled: bool) -> Judging:
    used = {prompt.ref: prompt.sha256 for _, prompt in sorted(prompts.items())}
    answers = [prompt.answer for prompt in prompts.values()]
    idle = settled and protocol.needs.strict and all(answer.closed for answer in answers)
    writer = None if idle else rules.decomposer
    by_rule = (CLAUSES if rules.clauses else SENTENCES) if protocol.writer == "optional" else None
    votes = {"median" if one.type == "scale" else "majority" for a in answers if a.closed for one in a.leaves}
    calibrations = (judge.local["calibration"] if judge.local else "generated" for judge in rules.judges)
    modes = {mode.partition(".")[0] for calibration in calibrations for mode in calibration.split("+")}
    pairs = entailments(protocol, prompts) if any(one.reads_pairs for one in [*rules.judges, writer] if one) else {}
    packs = any(answer.each for answer in answers) or (rules.pack and not settled)
    return Judging(
        prompts=Hashed(names=tuple(used), hash=digest(used)[:8]),
        entailment=digest({step: one.model_dump() for step, one in pairs.items()})[:8] if pairs else "",
        panel=rules.judges,
        decomposer=writer or by_rule,
        samples=rules.samples,
        scoring=tuple(sorted(modes)),
        weighted=rules.scoring == "weighted",
        vote=tuple(sorted(votes)),
        options=tuple(name for name, on in (("shuffled", rules.shuffle), ("rotated", rules.rotations)) if on),
        pack=(rules.pack or "all") if packs else None,
    )


def other_methods(run: StoredRun) -> Iterator[str]:
    """The labels of the methods that bear on a run, and that it had in another version than today's."""
    for method in _METHODS | NEWEST:
        version, newest, known = run.manifest.methods.get(method, 1), NEWEST[method], _METHODS.get(method)
        if version != newest and (version > newest or not known or known[1](run)):  # if in doubt, it bears
            yield method


def corrected_methods(run: StoredRun) -> Iterator[str]:
    """The methods that made a run's figures, and that are no longer today's."""
    manifest = run.manifest
    today = PROTOCOLS.get(manifest.protocol) if manifest.rules and manifest.origin == "shipped" else None
    if today and today.version != manifest.facts.version:
        yield f"the protocol {manifest.facts.ref} (now {today.name}.{today.version})"
    for method in other_methods(run):
        if (version := manifest.methods.get(method, 1)) < NEWEST[method]:
            yield f"version {version} of {_METHODS[method][0] if method in _METHODS else method}"
    is_older = manifest.versions.get("framejury") != VERSION and manifest.methods.get("rows") == NEWEST["rows"]
    if is_older and _has_markers(run):  # a release may know more of them, with the same rules otherwise
        yield "the removal of models' own markers from candidates"


def corrections(runs: Iterable[StoredRun]) -> list[str]:
    """One warning for all these runs, if any needs it."""
    found = [(run.path.resolve().name, method) for run in runs for method in corrected_methods(run)]
    names, methods = dict.fromkeys(name for name, _ in found), dict.fromkeys(method for _, method in found)
    warning = (
        f"The figures of {', '.join(names)} were made with methods that have since been corrected: "
        f"{'; '.join(methods)}. For today's figures, repeat the run's command with another -o."
    )
    return [warning] if found else []


def warn_of_corrections(runs: Iterable[StoredRun]) -> list[str]:
    """Log the `corrections`, and return them."""
    for warning in (warnings := corrections(runs)):
        logging.getLogger("framejury").warning(warning)
    return warnings


def _splits_sentences(run: StoredRun) -> bool:
    manifest = run.manifest
    if not manifest.rules:
        return bool(manifest.settings.get("by_sentence"))
    if manifest.origin == "function" or manifest.kind == "probe":  # a user's code may split any text
        return True
    inputs = {name for prompt in run.prompts().values() for name in prompt.inputs}
    splits = manifest.origin != "prompt" and not inputs.isdisjoint({"sentence", "sentences", "claim", "claims"})
    return splits and not all(item.get("claims") or item.get("facts") for item in run.items())


def _samples_frames(run: StoredRun) -> bool:
    return bool(run.manifest.facts.frames and run.manifest.facts.frames.counts) or "duration" in run.items()[0]


def _weighs_or_pairs(run: StoredRun) -> bool:
    facts = run.manifest.facts
    dense = any(family.dense for family in facts.families)
    if run.manifest.methods.get("overlap") == 2:  # only these rows of dense captions have changed since
        return dense and any(
            "too-many-predictions" in row.score.flags
            or ("unmatched-prediction" in row.score.flags and row.metric in ("meteor", "sacrebleu"))
            for row in run.scores()
        )
    return dense or any(name.startswith("cider") for name in facts.metrics)


def _tokenizes_other_languages(run: StoredRun) -> bool:
    facts, items = run.manifest.facts, run.items()
    if not any(family.tokenizers for family in facts.families):
        return False
    sides = (("candidate", "segments"), ("references", "reference_segments"))
    foreign = [foreign_example(texts_in([item.get(name) for item in items for name in side])) for side in sides]
    # A named tokenizer does not settle dense captions, METEOR, or candidates in another language than the references.
    settled = all(foreign) and not any(family.dense for family in facts.families)
    settled = settled and not any(name.startswith("meteor") for name in facts.metrics)
    return any(foreign) and not (settled and run.manifest.settings.get("tokenizer"))


def _leaves_things_out(run: StoredRun) -> bool:
    """Whether a judge run has an empty text, a row with nothing to ask, a tie, an undecided question or a repeat."""
    if not run.manifest.rules:
        return False
    questions = list(run.questions())
    asked = {(one.id, one.system) for one in questions}
    return (
        _repeats_a_claim(questions)
        or any(one.status != "ok" for one in questions)
        or any(row.score.status == "undefined" and (row.id, row.system) not in asked for row in run.scores())
        or any(is_empty(item, run.manifest.declared.candidate) for item in run.items())
    )


def _repeats_a_claim(questions: Iterable[Asked]) -> bool:
    claims: defaultdict[tuple[object, ...], list[str]] = defaultdict(list)
    for one in questions:
        texts = texts_in(one.inputs.get("claim") or one.inputs.get("claims", []))  # the second, under --pack
        claims[one.id, one.system, one.step, one.rater, one.tags.get("side")] += texts
    return any(len(distinct(texts)) < len(texts) for texts in claims.values())


def _has_markers(run: StoredRun) -> bool:
    thinking = Thinking(run.manifest.declared.candidate)
    for item in run.items():
        thinking.drop(dict(item), item.id)
    return any(thinking.warnings())


def _has_texts_to_clean(run: StoredRun) -> bool:
    """A candidate with a <think> block, subtitles that may repeat lines, or a written reply that may be a refusal."""
    spoken = any(item.get("transcript") or item.get("closed_captions") for item in run.items())
    return _has_markers(run) or spoken or not all(prompt.answer.closed for prompt in run.prompts().values())


def _judges_levels(run: StoredRun) -> bool:
    return bool(run.manifest.rules) and any(item.get("level") for item in run.items())


# For each label in NEWEST: its name for people, and whether it bears on a run. Replay recomputes where it does not,
# so whoever raises a label widens its test.
_METHODS: dict[str, tuple[str, Callable[[StoredRun], bool]]] = {
    "sentences": ("the sentence splitter", _splits_sentences),
    "frames": ("the frame sampler", _samples_frames),
    "tokenizers": ("the choice of a tokenizer", _tokenizes_other_languages),
    "verdicts": ("the scoring of empty texts, ties, repeats and undecided questions", _leaves_things_out),
    "overlap": ("CIDEr's idf and the matching of dense captions", _weighs_or_pairs),
    "rows": ("the rules for reading rows and replies", lambda run: _has_texts_to_clean(run) or _judges_levels(run)),
    "intervals": ("the 95% intervals", lambda run: True),
}
