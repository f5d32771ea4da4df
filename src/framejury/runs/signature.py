"""The signature: one line of all that changes a score's meaning. It leaves out the candidates."""

from collections.abc import Collection, Mapping, Sequence

from framejury.data.fields import KNOWN
from framejury.judges.protocol import Protocol
from framejury.prompts.prompt import Prompt
from framejury.runs.records import by_content, is_frames
from framejury.schemas.call import Identity
from framejury.schemas.hashing import canonical, digest, normalise
from framejury.schemas.item import CANDIDATE_FIELDS, Item
from framejury.schemas.manifest import Rules
from framejury.schemas.score import Metric
from framejury.schemas.settings import SENTENCES
from framejury.stats.bootstrap import METHOD

_SHARED = ("temperature", "logprobs", "top_logprobs")  # these have parts of their own


def line(parts: Mapping[str, str]) -> str:
    return "|".join(f"{name}:{value}" for name, value in parts.items())


def data_parts(items: Sequence[Item], fields: Collection[str]) -> dict[str, str]:
    """The frame policy, and a hash of the ground truth that does not depend on systems or row order."""
    truth = sorted(set(fields) - CANDIDATE_FIELDS)
    rows = {digest([item.id, [by_content(item.get(name)) for name in truth]]) for item in items}
    shown = [item[name] for item in items for name in truth if is_frames(item.get(name))]
    counts = sorted({len(frames) - bool(frames[-1].native) for frames in shown})
    counts = [0] * (0 < len(shown) < len(items)) + counts  # some rows show nothing
    span = "-".join(str(count) for count in dict.fromkeys(counts[:1] + counts[-1:]))
    policy = [f"{span}x{shown[0][0].max_side}px"] if counts and counts[-1] else []
    policy += sorted({f"native-{frames[-1].native}" for frames in shown if frames[-1].native})
    return {"frames": "+".join(policy) or "none", "truth": digest(sorted(rows))[:8]}


def interval_part(seed: int) -> str:
    return f"{METHOD},seed={seed}"


def figure_parts(metrics: Sequence[Metric], seed: int) -> dict[str, str]:
    kinds = {"rows" if metric.pooling == "mean" else "pooled" for metric in metrics} or {"rows"}
    return {"fail": "unscored", "avg": "+".join(sorted(kinds, reverse=True)), "ci": interval_part(seed)}


def judge_parts(
    protocol: Protocol, rules: Rules, prompts: Mapping[str, Prompt], items: Sequence[Item]
) -> dict[str, str]:
    used = {prompt.ref: prompt.sha256 for _, prompt in sorted(prompts.items())}
    everyone = [*rules.judges, *filter(None, [rules.decomposer])]
    temperatures = [f"{judge.settings['temperature']:g}" for judge in everyone]
    modes = {judge.local["calibration"].rpartition(".")[0] if judge.local else "generated" for judge in rules.judges}
    options = ["shuffled"] * rules.shuffle + ["rotated"] * rules.rotations
    parts = {
        "protocol": f"{protocol.name}.{protocol.version}",
        "prompts": f"{'+'.join(used)}#{digest(used)[:8]}",
        "panel": "+".join(map(_judge, rules.judges)),
        "decomposer": _judge(rules.decomposer) if rules.decomposer else SENTENCES * ("decompose" in prompts),
        "samples": str(rules.samples),
        "temp": temperatures[0] if len(set(temperatures)) == 1 else "+".join(temperatures),
        "scoring": "+".join(sorted(modes)) + ",weighted" * (rules.scoring == "weighted"),
        "vote": "+".join(sorted({_rule(prompt) for prompt in prompts.values() if prompt.answer.closed})),
        "options": "+".join(options),
        "settings": protocol.options,
        **data_parts(items, KNOWN if protocol.needs.open else protocol.needs.fields),
        **figure_parts(protocol.metrics, rules.seed),
    }
    return {name: value for name, value in parts.items() if value}


def dropped_part(dropped: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Our defaults that some model would not take. It is known only once replies have come."""
    listed = [f"{judge}({','.join(sorted(settings))})" for judge, settings in sorted(dropped.items())]
    return {"dropped": "+".join(listed)} if listed else {}


def _judge(judge: Identity) -> str:
    details = [value[:8] if name == "revision" else value for name, value in (judge.local or {}).items()]
    own = {name: value for name, value in normalise(judge.settings).items() if name not in _SHARED}
    details += [f"{name}={canonical(value)}" for name, value in sorted(own.items())]
    return f"{judge.name}({','.join(details)})" if details else judge.name


def _rule(prompt: Prompt) -> str:
    return "median" if prompt.answer.type == "scale" else "majority"
