"""The signature: one line of all that changes a score's meaning. It leaves out the candidates."""

from collections.abc import Collection, Mapping, Sequence

from framejury.data.fields import KNOWN
from framejury.judges.classifiers import entailments
from framejury.judges.protocol import Protocol
from framejury.prompts.prompt import Prompt
from framejury.runs.records import by_content, is_frames
from framejury.schemas.call import Identity
from framejury.schemas.hashing import canonical, digest, normalise
from framejury.schemas.item import Item, Needs
from framejury.schemas.manifest import Rules
from framejury.schemas.score import Metric
from framejury.schemas.settings import CLAUSES, SENTENCES
from framejury.schemas.versions import version
from framejury.stats import intervals

_SHARED = ("temperature", "logprobs", "top_logprobs")  # these have parts of their own


def line(parts: Mapping[str, str]) -> str:
    return "|".join(f"{name}:{value}" for name, value in parts.items())


def data_parts(items: Sequence[Item], needs: Needs) -> dict[str, str]:
    """The frame policy, and a hash of the ground truth that does not depend on systems or row order."""
    fields = {*(KNOWN if needs.open else needs.fields), *(["level"] if any(map(needs.level_of, items)) else [])}
    truth = sorted(fields - needs.candidate)
    rows = {digest([item.id, [by_content(item.get(name)) for name in truth]]) for item in items}
    names = sorted(fields)
    shown = [item[name] for item in items for name in names if is_frames(item.get(name))]
    counts = sorted({len(frames) - bool(frames[-1].native) for frames in shown})
    counts = [0, *counts] if 0 < len(shown) < len(items) else counts  # some rows show nothing
    span = "-".join(str(count) for count in dict.fromkeys(counts[:1] + counts[-1:]))
    policy = [f"{span}x{shown[0][0].max_side}px"] if counts and counts[-1] else []
    policy += sorted({f"native-{frames[-1].native}" for frames in shown if frames[-1].native})
    sampler = method_part("frames", "sampler") if shown else {}
    return {"frames": "+".join(policy) or "none", **sampler, "truth": digest(sorted(rows))[:8]}


def method_part(method: str, name: str) -> dict[str, str]:
    """A first version is not named, as the signatures that it made stay as they are."""
    return {name: f"v{version(method)}"} if version(method) > 1 else {}


def interval_part(seed: int) -> str:
    return f"{intervals.method()},seed={seed}"


def figure_parts(metrics: Sequence[Metric], seed: int) -> dict[str, str]:
    kinds = {"rows" if metric.pooling == "mean" else metric.pooling for metric in metrics} or {"rows"}
    return {"fail": "unscored", "avg": "+".join(sorted(kinds, reverse=True)), "ci": interval_part(seed)}


def judge_parts(
    protocol: Protocol, rules: Rules, prompts: Mapping[str, Prompt], items: Sequence[Item], settled: bool = True
) -> dict[str, str]:
    """Until the run has `settled` it, a protocol that lists no prompts may turn out to ask any."""
    parts = {
        "protocol": f"{protocol.name}.{protocol.version}",
        "code": protocol.code,
        **(
            _panel_parts(protocol, rules, prompts, settled)
            if rules.judges and (prompts or protocol.needs.open or not settled)
            else {}
        ),
        "settings": protocol.options,
        **method_part("sentences", "sentences"),
        **(_opponent_parts(protocol.needs, rules, items) if protocol.declared.opponents else {}),
        **data_parts(items, protocol.needs),
        **figure_parts(protocol.metrics, rules.seed),
    }
    return {name: value for name, value in parts.items() if value}


def _opponent_parts(needs: Needs, rules: Rules, items: Sequence[Item]) -> dict[str, str]:
    """A score against opponents depends on what they wrote, so here alone the candidates are hashed."""
    fields = sorted(needs.candidate)
    texts = sorted(digest([item.id, item.system, [by_content(item.get(name)) for name in fields]]) for item in items)
    names = "+".join(sorted({item.system for item in items}))
    return {"opponents": f"{names}#{digest(texts)[:8]}", "baseline": rules.baseline or ""}


def _panel_parts(protocol: Protocol, rules: Rules, prompts: Mapping[str, Prompt], settled: bool) -> dict[str, str]:
    used = {prompt.ref: prompt.sha256 for _, prompt in sorted(prompts.items())}
    answers = [prompt.answer for prompt in prompts.values()]
    idle = settled and protocol.needs.strict and all(answer.closed for answer in answers)
    writer = None if idle else rules.decomposer
    temperatures = [f"{judge.settings['temperature']:g}" for judge in [*rules.judges, *filter(None, [writer])]]
    votes = {"median" if one.type == "scale" else "majority" for a in answers if a.closed for one in a.leaves}
    readings = (judge.local["calibration"] if judge.local else "generated" for judge in rules.judges)
    modes = {mode.partition(".")[0] for reading in readings for mode in reading.split("+")}
    by_rule = (CLAUSES if rules.clauses else SENTENCES) if protocol.writer == "optional" else ""
    pairs = entailments(protocol, prompts) if any(one.reads_pairs for one in [*rules.judges, writer] if one) else {}
    return {
        "prompts": f"{'+'.join(used)}#{digest(used)[:8]}",
        "entailment": digest({step: one.model_dump() for step, one in pairs.items()})[:8] if pairs else "",
        "panel": "+".join(map(_judge, rules.judges)),
        "decomposer": _judge(writer) if writer else by_rule,
        "samples": str(rules.samples),
        "temp": temperatures[0] if len(set(temperatures)) == 1 else "+".join(temperatures),
        "scoring": "+".join(sorted(modes)) + (",weighted" if rules.scoring == "weighted" else ""),
        "vote": "+".join(sorted(votes)),
        "options": "+".join(name for name, on in (("shuffled", rules.shuffle), ("rotated", rules.rotations)) if on),
        "pack": str(rules.pack or "all") if any(one.each for one in answers) or (rules.pack and not settled) else "",
    }


def dropped_part(dropped: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Our defaults that some model would not take. It is known only once replies have come."""
    listed = [f"{judge}({','.join(sorted(settings))})" for judge, settings in sorted(dropped.items())]
    return {"dropped": "+".join(listed)} if listed else {}


def _judge(judge: Identity) -> str:
    details = list(judge.local_in_short.values())
    own = {name: value for name, value in normalise(judge.settings).items() if name not in _SHARED}
    details += [f"{name}={canonical(value)}" for name, value in sorted(own.items())]
    return f"{judge.name}({','.join(details)})" if details else judge.name
