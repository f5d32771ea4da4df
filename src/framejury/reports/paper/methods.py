"""The methods paragraph, as plain text. It says only what the runs recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from framejury.reports.paper.columns import Alike, Column, systems
from framejury.schemas.call import Identity
from framejury.schemas.hashing import canonical
from framejury.schemas.manifest import Manifest, Rules
from framejury.schemas.score import NOT_FAILURES

_PROTOCOLS = {
    "caption-matching": "caption matching (Xue et al., CVPR 2025), in which a judge picks each frame's own caption",
    "progression": "progression detection (Xue et al., CVPR 2025), in which a judge says whether an action advances "
    "between two captions",
    "likert": "the five Likert criteria of VISTA (Liu et al., ACL 2025), each from 1 to 5",
    "mfactsum": "MFACTSUM (Pennec et al., AACL 2025), the mean recall of the reference's visual and textual facts",
    "support": "the share of claims that the references support, by the support step of Pennec et al. (AACL 2025)",
    "prisma": "PRISMA (Mahon and Lapata, 2024), the harmonic mean of fact precision and fact recall",
    "alignment": "a prompted judge of how well a text agrees with the frames, from 1 to 4",
}
_METRICS = {
    **{f"bleu-{n}": "as defined in pycocoevalcap" for n in range(1, 5)},
    **{f"rouge-{kind}": "as defined in rouge-score" for kind in ("1", "2", "l", "lsum")},
    "rouge-l-coco": "as defined in pycocoevalcap",
    "cider-d": "called CIDEr in pycocoevalcap",
    "cider-plain": "Vedantam et al., 2015",
    "meteor": "Denkowski and Lavie, 2014",
    "meteor-2005": "Banerjee and Lavie, 2005",
    "bertscore": "as defined in bert-score",
    "factvc": "Liu and Wan, EMNLP 2023",
    "emscore": "Shi et al., CVPR 2022",
    "videoscore": "He et al., EMNLP 2024",
}
_SETTINGS = {"tok": "tokenizer", "stem": "ROUGE stemming", "dense": "dense captions matched with"}
_ELSEWHERE = ("metrics", "frames", "truth", "fail", "ci")
_VOTES = {"majority": "a choice needs more than half of the votes requested", "median": "a scale takes the median"}


class Methods(NamedTuple):
    text: str
    signature: str


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def methods(runs: Alike, columns: list[Column]) -> Methods:
    manifests = [run.manifest for run in runs.runs.values()]
    first = manifests[0]
    version = listed(sorted({manifest.versions.get("framejury", "") for manifest in manifests}))
    ids, groups = len({row.id for row in runs.scores}), len({row.group for row in runs.scores})
    data = f"{_count(len(systems(columns)), 'system')} on {_count(ids, 'item')}"
    data += f" in {_count(groups, 'group')}" * (groups != ids)
    sentences = [f"We evaluated {data} with framejury {version}, using {_method(runs, first)}."]
    if any(column.title != runs.title(column.metric.name) for column in columns):
        sentences.insert(0, f"Columns marked ({', '.join(runs.runs)}):")
    sentences += _judging(runs, manifests, first.rules) if first.rules else _computing(first)
    sentences += _frames(first.signature_parts.get("frames", "none"))
    sentences += _failures(runs, columns)
    sentences += _intervals(first, columns)
    return Methods(" ".join(sentences), first.signature)


def _method(runs: Alike, manifest: Manifest) -> str:
    if manifest.kind == "score":
        by_source: dict[str, list[str]] = {}
        for name in manifest.signature_parts["metrics"].split("+"):
            by_source.setdefault(_METRICS.get(name, ""), []).append(runs.title(name))
        return listed(", ".join(names) + f" ({source})" * bool(source) for source, names in by_source.items())
    if manifest.origin == "shipped":
        return _PROTOCOLS.get(manifest.protocol, f"its protocol {manifest.protocol}")
    return f"the {'prompt' if manifest.origin == 'prompt' else 'custom protocol'} {manifest.protocol}"


def _computing(manifest: Manifest) -> Iterator[str]:
    parts = {name: value for name, value in manifest.signature_parts.items() if name not in _ELSEWHERE}
    if parts:
        settings = (f"{_SETTINGS.get(name, name)}: {value.replace(',', ', ')}" for name, value in parts.items())
        yield f"The settings were {'; '.join(settings)}."


def _judging(runs: Alike, manifests: list[Manifest], rules: Rules) -> Iterator[str]:
    parts = manifests[0].signature_parts
    judges = listed(_judge(judge, manifests) for judge in rules.judges)
    yield f"The {'judge was' if len(rules.judges) == 1 else 'judges were'} {judges}."
    if rules.decomposer:
        yield f"Lists and texts, such as facts, were written by {_judge(rules.decomposer, manifests)}."
    elif "decomposer" in parts:
        yield "Each sentence was taken as one fact."
    if days := sorted({moment[:10] for manifest in manifests for moment in manifest.replies_dated or ()}):
        yield f"The replies date from {days[0]}" + f" to {days[-1]}" * (len(days) > 1) + "."
    votes = [_VOTES[rule] for rule in parts.get("vote", "").split("+") if rule in _VOTES]
    if len(rules.judges) * rules.samples > 1 and votes:
        yield f"Each judge gave {_count(rules.samples, 'vote')} on each question; {listed(votes)}."
    else:
        yield f"Each question was sampled {'once' if rules.samples == 1 else f'{rules.samples} times'}."
    if "option-probabilities" in parts["scoring"]:
        yield "A local judge's answer was read from its probabilities for the options."
    if rules.scoring == "weighted":
        yield "A score on a scale is its expectation under the judge's probabilities."
    if any(manifest.rules and manifest.rules.early_stop for manifest in manifests):
        yield "Votes that could not change a verdict were skipped."
    if orders := ["shuffled"] * rules.shuffle + ["shown in every rotation"] * rules.rotations:
        yield f"The options were {listed(orders)}."
    if prompts := sorted({prompt.ref for run in runs.runs.values() for prompt in run.prompts().values()}):
        yield f"The {'prompt is' if len(prompts) == 1 else 'prompts are'} {listed(prompts)}."
    if manifests[0].origin == "shipped" and manifests[0].protocol != "alignment":
        yield "The wording is not the original authors', so scores need not equal theirs."


def _judge(judge: Identity, manifests: list[Manifest]) -> str:
    served = sorted({name for manifest in manifests for name in manifest.served.get(judge.name, ())})
    details = [f"served as {listed(served)}"] if served and not judge.local else []
    details += [f"{name} {value[:8] if name == 'revision' else value}" for name, value in (judge.local or {}).items()]
    refused = dict(
        entry.removesuffix(")").rpartition("(")[::2]
        for entry in manifests[0].signature_parts.get("dropped", "").split(")+")
    ).get(judge.name, "")
    for name, value in judge.settings.items():
        if name in refused.split(","):
            details.append(f"the provider's default {name}")
        elif name not in ("logprobs", "top_logprobs"):
            details.append(f"{name} {value:g}" if isinstance(value, float) else f"{name} {canonical(value)}")
    return f"{judge.name} ({'; '.join(details)})" if details else judge.name


def _frames(policy: str) -> Iterator[str]:
    for part in policy.split("+"):
        if part.startswith("native-"):
            yield f"The {part.removeprefix('native-')} itself was sent."
        elif part != "none":
            count, _, side = part.removesuffix("px").partition("x")
            frames = "1 frame" if count == "1" else f"{count.replace('-', ' to ')} frames"
            yield f"Each item had {frames}, at most {side} pixels on a side."


def _failures(runs: Alike, columns: list[Column]) -> Iterator[str]:
    """Rows are counted once, however many of their metrics are affected."""
    failed, undefined, partial, rows = {}, set(), set(), set()
    for row in runs.scores:
        rows.add(key := (row.id, row.system))
        if row.score.status not in NOT_FAILURES:
            failed[key] = row.score.status
        elif row.score.status != "ok":
            undefined.add(key)
        if "partial" in row.score.flags:
            partial.add(key)
    if failed:
        causes = ", ".join(f"{count:,} {status}" for status, count in Counter(failed.values()).most_common())
        yield (
            f"Of {_count(len(rows), 'row')}, {len(failed):,} failed on at least one metric ({causes}); a failure is "
            "left out of that metric, and is never given a score."
        )
    else:
        yield f"None of the {len(rows):,} rows failed." if len(rows) > 1 else "The one row did not fail."
    if runs.all_decided:
        yield "Every fact or claim got a verdict."
    if undefined:
        yield f"For {_count(len(undefined), 'row')}, the method defines no score on at least one metric."
    if partial:
        yield f"For {_count(len(partial), 'row')}, some questions went undecided, and the score rests on the others."
    bounded = [(c, system, r) for c in columns for system, r in c.results.items() if r["bound_low"] is not None]
    if bounded:
        column, system, result = max(bounded, key=lambda entry: _reach(entry[0], entry[2]))
        low, high = (column.printed(result[end]) for end in ("bound_low", "bound_high"))
        yield (
            f"At the extremes, what failed could put the most affected figure, {runs.title(column.metric.name)} of "
            f"{system}, anywhere from {low} to {high}."
        )


def _reach(column: Column, result: dict[str, float]) -> float:
    return (result["bound_high"] - result["bound_low"]) / ((column.metric.high or 0) - (column.metric.low or 0))


def _intervals(manifest: Manifest, columns: list[Column]) -> Iterator[str]:
    if pooled := [column.runs.title(column.metric.name) for column in columns if column.metric.pooling != "mean"]:
        rest = "; other figures are means over rows" * (len(pooled) < len(columns))
        yield f"Counts are pooled over the data for {listed(pooled)}{rest}."
    else:
        yield "Figures are means over rows."
    method, _, seed = manifest.signature_parts["ci"].partition(",seed=")
    if any(result["ci_low"] is not None for column in columns for result in column.results.values()):
        yield (
            f"Intervals are 95% expanded percentile intervals (Hesterberg, 2015) from "
            f"{int(method.rpartition('-')[2]):,} bootstrap resamples of whole groups (by default, items; seed {seed})."
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
