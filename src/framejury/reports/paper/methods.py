"""The methods paragraph, as plain text. It says only what the runs recorded."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from framejury.reports.paper.columns import Alike, Column, Dataset, systems
from framejury.runs.privacy import public_served_by_judge
from framejury.runs.signature import corrected_methods
from framejury.schemas.call import Identity
from framejury.schemas.errors import counted
from framejury.schemas.hashing import canonical
from framejury.schemas.manifest import Manifest, Rules
from framejury.schemas.score import NOT_FAILURES, Metric
from framejury.schemas.signature import Computing, Judging, Shown, Signature

_VERBS = {"generate": "generated the texts of", "curate": "curated the captions of"}  # by the command


class _Source(NamedTuple):
    """What follows a metric's name."""

    words: str = ""  # its authors and year
    key: str = ""  # in references.bib, less its prefix
    more: str = ""


_ROUGE = _Source("(Lin, 2004)", "lin2004rouge", "as defined in rouge-score")
_CIDER = _Source("(Vedantam et al., 2015)", "vedantam2015cider")
_PARK = _Source("(Park et al., 2019)", "park2019adversarial")
_METRICS = {
    **{
        f"bleu-{n}": _Source("(Papineni et al., 2002)", "papineni2002bleu", "as defined in pycocoevalcap")
        for n in "1234"
    },
    "sacrebleu": _Source("(Post, 2018)", "post2018sacrebleu"),
    **{f"rouge-{kind}": _ROUGE for kind in ("1", "2", "l", "lsum")},
    "rouge-l-coco": _ROUGE._replace(more="as defined in pycocoevalcap"),
    "cider-d": _CIDER._replace(more="as pycocoevalcap defines CIDEr"),
    "cider-plain": _CIDER,
    "meteor": _Source("(Denkowski and Lavie, 2014)", "denkowski2014meteor"),
    "meteor-2005": _Source("(Banerjee and Lavie, 2005)", "banerjee2005meteor"),
    "soda-c": _Source(
        "(Fujita et al., ECCV 2020)", "fujita2020soda", "as the F-measure of METEOR over an ordered matching"
    ),
    "segment-f1": _Source("(Krishna et al., ICCV 2017)", "krishna2017dense", "from temporal precision and recall"),
    "repetition-4": _PARK._replace(more="as the share of a text's 4-grams that repeat an earlier one"),
    **dict.fromkeys(("div-1", "div-2"), _PARK._replace(more="as a text's distinct n-grams per word")),
    "bertscore": _Source("(Zhang et al., ICLR 2020)", "zhang2020bertscore", "as defined in bert-score"),
    "factvc": _Source("(Liu and Wan, EMNLP 2023)", "liu2023factvc"),
    "emscore": _Source("(Shi et al., CVPR 2022)", "shi2022emscore"),
    "videoscore": _Source("(He et al., EMNLP 2024)", "he2024videoscore"),
}
_VOTES = {"majority": "a choice needs more than half of the votes requested", "median": "a scale takes the median"}


class Methods(NamedTuple):
    """A paragraph, and the signature that follows it, if it is about one set of runs."""

    text: str
    signature: Signature | None
    citations: Sequence[tuple[str, str]] = ()  # words of the text, in their order, each with its BibTeX key


def listed(names: Iterable[str]) -> str:
    """As in a sentence: a, b and c."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def methods(datasets: Sequence[Dataset], names: Mapping[str, str], means: Mapping[str, Sequence[str]]) -> list[Methods]:
    """A paragraph for each data set and signature. With named data sets, what they have in common is said once."""
    sets = [(dataset, runs, _own_columns(runs)) for dataset in datasets for runs in dataset.sets]
    figures = [[*_intervals(_first(runs), columns), *_seeds(columns, names)] for _, runs, columns in sets]
    common = []
    if len(sets) > 1 and datasets[0].name:
        common = [sentence for sentence in figures[0] if all(sentence in own for own in figures)]
    paragraphs = []
    told: dict[tuple[str, ...], str] = {}  # the data set whose paragraph has these settings
    for (dataset, runs, columns), own in zip(sets, figures, strict=True):
        where, first = names.get(dataset.name) or dataset.name, _first(runs)
        sentences, settings = [_opening(runs, columns, where)], _settings(runs)
        if any(column.note and column.runs.runs.keys() & runs.runs.keys() for column in dataset.columns):
            sentences.insert(0, f"Columns marked ({', '.join(runs.runs)}):")
        # Only where the earlier data set has one such run is it plain which is meant.
        alone = sum(_first(other).protocol == first.protocol for other in dataset.sets) == 1
        key = (_method(runs, first), str(first.facts.judging and first.facts.judging.prompts), *settings)
        if first.rules and key in told:
            settings = [f"The models, prompts and settings were as on {told[key]}."]
        elif where and alone:
            told[key] = where
        sentences += [
            *settings,
            *_absences(runs, names),
            *_failures(runs, first, columns, names),
        ]
        sentences += [one for one in own if one not in common]
        if corrected := dict.fromkeys(method for run in runs.runs.values() for method in corrected_methods(run)):
            sentences.append(
                f"These figures were made with methods that have since been corrected: {'; '.join(corrected)}."
            )
        paragraphs.append(Methods(" ".join(sentences), first.facts, _citations(first)))
    if common:
        paragraphs.append(Methods(" ".join(["The following holds for all these runs.", *common]), None))
    if means:
        paragraphs.append(Methods(" ".join(_means(means, names)), None))
    return paragraphs


def _means(means: Mapping[str, Sequence[str]], names: Mapping[str, str]) -> Iterator[str]:
    for name, keys in means.items():
        parts = listed(names.get(key) or key for key in keys)
        yield f"The column {names.get(name) or name} is the unweighted mean of {parts}."
    yield (
        "A mean's interval joins its parts' intervals by MOVER (Zou and Donner, 2008), with their correlation where "
        "they share groups."
    )


def _first(runs: Alike) -> Manifest:
    return next(iter(runs.runs.values())).manifest


def _own_columns(runs: Alike) -> list[Column]:
    return [column for name, metric in runs.metrics.items() if (column := Column(runs.title(name), metric, runs)).usual]


def _opening(runs: Alike, columns: list[Column], dataset: str) -> str:
    first = _first(runs)
    version = listed(sorted({run.manifest.versions.get("framejury", "") for run in runs.runs.values()}))
    ids, groups = len({row.id for row in runs.scores}), len({row.group for row in runs.scores})
    data = f"{counted(len(systems(columns)), 'systems')} on {counted(ids, 'items')}"
    data += f" in {counted(groups, 'groups')}" if groups != ids else ""
    we = f"On {dataset}, we" if dataset else "We"
    return f"{we} {_VERBS.get(first.kind, 'evaluated')} {data} with framejury {version}, using {_method(runs, first)}."


def _absences(runs: Alike, names: Mapping[str, str]) -> Iterator[str]:
    if short := runs.skipped(names):
        yield f"Missing items were left out: {listed(short)}; a system's figures are over its own items."


def _seeds(columns: list[Column], names: Mapping[str, str]) -> Iterator[str]:
    results = (entry for column in columns for entry in column.results.items())
    if counts := {names.get(system) or system: result["seeds"] for system, result in results if result.get("seeds")}:
        seeded = listed(f"{name} ({count} seeds)" for name, count in counts.items())
        yield (
            f"For {seeded}, a figure is the mean of the seeds' figures. Its interval and tests also count the "
            "variation between seeds: the margin is the root of the summed squares of a t margin over the seeds and "
            "the margin over groups."
        )


def _settings(runs: Alike) -> list[str]:
    first, manifests = _first(runs), [run.manifest for run in runs.runs.values()]
    sentences = list(_asking(runs, manifests, first.rules) if first.rules else _computing(first.facts.families))
    if first.declared.opponents and first.rules:
        sentences.append(_opponents(first.rules))
    if first.declared.note:
        sentences.append(first.declared.note)
    if first.facts.frames and first.kind != "generate":  # a pipeline may take other frames than its rows have
        sentences += _frames(first.facts.frames)
    return [*sentences, *_versions(first.facts)]


def _method(runs: Alike, manifest: Manifest) -> str:
    if manifest.kind == "score":
        return "; ".join(
            " ".join(filter(None, [listed(map(runs.title, names)), source.words, source.more]))
            for source, names in _by_source(manifest).items()
        )
    noun = "pipeline" if manifest.kind in _VERBS else "protocol"
    return manifest.declared.description or f"the {noun} {manifest.protocol}"


def _by_source(manifest: Manifest) -> dict[_Source, list[str]]:
    metrics: dict[_Source, list[str]] = {}
    for name in manifest.facts.metrics:
        metrics.setdefault(_METRICS.get(name, _Source()), []).append(name)
    return metrics


def _citations(manifest: Manifest) -> list[tuple[str, str]]:
    if manifest.kind == "score":
        return [(source.words, f"framejury:{source.key}") for source in _by_source(manifest) if source.key]
    return sorted(manifest.declared.cite.items(), key=lambda cited: manifest.declared.description.find(cited[0]))


def _opponents(rules: Rules) -> str:
    if rules.pairs:
        return "Each damaged text met the text that it was made from."
    if rules.baseline is None:
        return "On each item, every two systems met."
    return f"On each item, each system met the baseline, {rules.baseline}, whose own figures are against all of them."


def _computing(families: Sequence[Computing]) -> Iterator[str]:
    if settings := [setting for family in families for setting in _metric_settings(family)]:
        yield f"The settings were {'; '.join(settings)}."
    for family in families:
        if (dense := family.dense) and dense.tiou:
            averaged = ", and its scores were averaged over these thresholds" if len(dense.tiou) > 1 else ""
            yield (
                f"For the metrics that compare two captions, each video's first {dense.first} captions were matched to "
                f"its references at a temporal IoU of {listed(map(str, dense.tiou))}{averaged}."
            )
        if family.idf:
            yield (
                f"CIDEr's word weights (idf) come from the references of {counted(family.idf.ids, 'items')}, and are "
                "the same for every system."
            )


def _metric_settings(family: Computing) -> Iterator[str]:
    if family.tokenizers:
        yield f"tokenizer: {'+'.join(sorted(set(family.tokenizers.values())))}"
    if family.stem is not None:
        yield f"ROUGE stemming: {'porter' if family.stem else 'no'}"
    yield from (f"{metric}: {', '.join(family.details_of(metric))}" for metric in family.details)


def _versions(facts: Signature) -> Iterator[str]:
    versions = {
        "sentence splitter": facts.sentences,
        "frame sampler": facts.frames.sampler if facts.frames else 1,
        "overlap metrics": max((family.version for family in facts.families), default=1),
    }
    if used := [f"version {number} of its {method}" for method, number in versions.items() if number > 1]:
        yield f"We ran framejury with {listed(used)}."


def _asking(runs: Alike, manifests: list[Manifest], rules: Rules) -> Iterator[str]:
    """It goes by the votes, since a run may name a model or a prompt that it never asks."""
    settings, judging = manifests[0].facts.settings, manifests[0].facts.judging
    prompts = {step: prompt for run in runs.runs.values() for step, prompt in run.prompts().items()}
    asked: defaultdict[str, set[str]] = defaultdict(set)  # the models, by step
    for run in runs.runs.values():
        for vote in run.records("votes.jsonl") if run.has("votes.jsonl") else ():
            if vote["status"] != "skipped":
                asked[vote["step"]].add(vote["model"])
    if settings:
        yield f"The settings were {', '.join(settings)}."
    if not (asked and judging):
        yield "No model was asked."
        return
    closed = {step: models for step, models in asked.items() if prompts[step].answer.closed}
    yield from _models(manifests, rules, closed, {step: asked[step] for step in asked if step not in closed})
    if not rules.decomposer and judging.decomposer:
        yield "Sentences were split into facts by rule." if rules.clauses else "Each sentence was taken as one fact."
    if days := sorted({moment[:10] for manifest in manifests for moment in manifest.replies_dated or ()}):
        yield f"The replies date from {days[0]}{f' to {days[-1]}' if len(days) > 1 else ''}."
    if closed:
        types = {one.type for step in closed for one in prompts[step].answer.leaves}
        yield from _voting(manifests, rules, judging, types)
    if judging.pack and any(prompts[step].answer.each for step in closed):
        most = "all the entries" if judging.pack == "all" else f"at most {judging.pack} of the entries"
        local = ", except that a local judge got one at a time" if any(judge.local for judge in rules.judges) else ""
        yield f"Each call asked about {most} of a list{local}."
    used = sorted({prompts[step].ref for step in asked})
    yield f"The {'prompt is' if len(used) == 1 else 'prompts are'} {listed(used)}."


def _models(
    manifests: list[Manifest], rules: Rules, voted: dict[str, set[str]], wrote: dict[str, set[str]]
) -> Iterator[str]:
    """`voted` and `wrote` have the models of each step. Steps are named only where their models differ."""
    writer = [rules.decomposer] if rules.decomposer else []
    # Where texts are judged, "the texts were written by" would be read as who wrote the candidates.
    unnamed = _has_facts(manifests[0]) or manifests[0].kind in _VERBS
    for steps, known in ((voted, [*writer, *rules.judges]), (wrote, [*rules.judges, *writer])):
        described = {judge.name: _judge(judge, manifests) for judge in known}
        teams: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for step, models in steps.items():
            teams[tuple(text for name, text in described.items() if name in models)].append(step)
        for team, own in teams.items():
            if len(teams) > 1 or (manifests[0].kind == "generate" if steps is voted else not unnamed):
                yield f"For the {listed(own)} {'step' if len(own) == 1 else 'steps'}, we asked {listed(team)}."
            elif steps is voted:
                yield f"The {'judge was' if len(team) == 1 else 'judges were'} {listed(team)}."
            else:
                what = "Lists and texts, such as facts," if _has_facts(manifests[0]) else "The texts"
                yield f"{what} were written by {listed(team)}."


def _voting(manifests: list[Manifest], rules: Rules, judging: Judging, types: Collection[str]) -> Iterator[str]:
    if len(rules.judges) * rules.samples > 1 and manifests[0].kind not in _VERBS:  # a pipeline has its own rules
        votes = dict.fromkeys(_VOTES["median" if one == "scale" else "majority"] for one in sorted(types))
        yield f"Each judge gave {counted(rules.samples, 'votes')} on each question; {listed(votes)}."
    else:
        yield f"Each question was sampled {'once' if rules.samples == 1 else f'{rules.samples} times'}."
    if "option-probabilities" in judging.scoring:
        yield "A local judge's answer was read from its probabilities for the options."
    if judging.entailment:
        yield "An entailment classifier read the texts alone, without the prompt, and long texts in windows."
    if any("+" in judge.local_in_short.get("revision", "") for judge in rules.judges):
        yield "Models that are joined by + gave one vote, from the mean of their probabilities (:2 is a double weight)."
    if rules.scoring == "weighted" and "scale" in types:
        yield "A score on a scale is its expectation under the judge's probabilities."
    if any(manifest.rules and manifest.rules.early_stop for manifest in manifests):
        yield "Votes that could not change a verdict were skipped."
    orders = {"shuffled": rules.shuffle, "shown in every rotation": rules.rotations}
    if any(orders.values()):
        yield f"The options were {listed(words for words, used in orders.items() if used)}, unless one named others."


def _has_facts(manifest: Manifest) -> bool:
    return manifest.declared.layout in ("claims", "fact-kinds")


def _judge(judge: Identity, manifests: list[Manifest]) -> str:
    served = sorted({name for manifest in manifests for name in public_served_by_judge(manifest).get(judge.name, ())})
    details = [f"served as {listed(served)}"] if served and not judge.local else []
    details += [f"{name} {value}" for name, value in judge.local_in_short.items()]
    for name, value in judge.settings.items():
        if name in manifests[0].facts.dropped.get(judge.name, ()):
            details.append(f"the provider's default {name}")
        elif name not in ("logprobs", "top_logprobs"):
            details.append(f"{name} {value:g}" if isinstance(value, float) else f"{name} {canonical(value)}")
    return f"{judge.name} ({'; '.join(details)})" if details else judge.name


def _frames(shown: Shown) -> Iterator[str]:
    if shown.counts:
        frames = "1 frame" if shown.counts == (1,) else f"{' to '.join(map(str, shown.counts))} frames"
        yield f"Each item had {frames}, at most {shown.max_side} pixels on a side."
    yield from (f"The {kind} itself was sent." for kind in shown.native)


def _failures(runs: Alike, manifest: Manifest, columns: list[Column], names: Mapping[str, str]) -> Iterator[str]:
    """Rows are counted once, however many of their metrics are affected. Each seed has rows of its own."""
    failed, undefined, partial, rows = {}, set(), set(), set()
    for mean in runs.scores:
        for seed, row in (mean.seeds or {}).get(mean.system, {"": mean}).items():
            rows.add(key := (mean.id, mean.system, seed))
            if row.score.status not in NOT_FAILURES:
                failed[key] = row.score.status
            elif row.score.status != "ok":
                undefined.add(key)
            if "partial" in row.score.flags:
                partial.add(key)
    if failed:
        causes = ", ".join(f"{count:,} {status}" for status, count in Counter(failed.values()).most_common())
        yield (
            f"Of {counted(len(rows), 'rows')}, {len(failed):,} failed on at least one metric ({causes}); a failure is "
            "left out of that metric, and is never given a score."
        )
    else:
        yield f"None of the {len(rows):,} rows failed." if len(rows) > 1 else "The one row did not fail."
    if runs.fully_covered:
        yield f"Every {'fact or claim' if _has_facts(manifest) else 'question'} got a verdict."
    if undefined:
        yield f"For {counted(len(undefined), 'rows')}, the method defines no score on at least one metric."
    if partial:
        yield f"For {counted(len(partial), 'rows')}, some questions went undecided, and the score rests on the others."
    bounded = [(c, system, r) for c in columns for system, r in c.results.items() if r["bound_low"] is not None]
    if bounded:
        column, system, result = max(bounded, key=lambda entry: _reach(entry[0], entry[2]))
        low, high = (column.printed(result[end]) for end in ("bound_low", "bound_high"))
        yield (
            f"At the extremes, what failed could put the most affected figure, {runs.title(column.metric.name)} of "
            f"{names.get(system) or system}, anywhere from {low} to {high}."
        )


def _reach(column: Column, result: dict[str, float]) -> float:
    return (result["bound_high"] - result["bound_low"]) / ((column.metric.high or 0) - (column.metric.low or 0))


def _intervals(manifest: Manifest, columns: list[Column]) -> Iterator[str]:
    if not columns:
        return
    title = columns[0].runs.title
    metrics = [column.metric for column in columns if not (column.metric.harmonic_of or column.metric.is_rating)]
    if pooled := [title(metric.name) for metric in metrics if metric.pooling != "mean"]:
        rest = "; other figures are means over rows" if len(pooled) < len(metrics) else ""
        yield f"Counts are pooled over the data for {listed(pooled)}{rest}."
    elif metrics:
        yield "Figures are means over rows."
    for metric in (column.metric for column in columns):
        if metric.is_rating:
            yield (
                f"The figure {title(metric.name)} is a Bradley-Terry fit to all games, on the Elo scale (400 points "
                "are odds of 10 to 1, and the mean is 1000), with one extra tied game for every two systems that met."
            )
        if metric.harmonic_of:
            both = listed(title(Metric(name).at(metric.level).name) for name in metric.harmonic_of)
            yield f"An exception is {title(metric.name)}: it is the harmonic mean of the two figures {both}."
    method = manifest.facts.intervals
    if any(result["ci_low"] is not None for column in columns for result in column.results.values()):
        yield (
            f"Intervals are 95% expanded percentile intervals (Hesterberg, 2015) from "
            f"{method.resamples:,} bootstrap resamples of whole groups (by default, videos; seed {method.seed})."
        )
        if method.wilson:
            yield (
                "For a mean or ratio with a bounded range, each is widened to hold Wilson's (1927) interval on the "
                "effective number of groups (Korn and Graubard, 1998). Where most groups of a bounded figure tie, it "
                "also allows for a rare score that the sample missed."
            )
