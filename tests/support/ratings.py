def one(outcome, metric, **where):
    results = outcome.to_dict()["results"]
    [found] = [r for r in results if r["metric"] == metric and all(r.get(k) == v for k, v in where.items())]
    return found


def ratings(**by_rater):
    return [{"id": n, "rater": r, "value": v} for r, values in by_rater.items() for n, v in enumerate(values)]


TRUE_ROWS = [
    {"id": n, "candidate": text, "reference": text}
    for n, text in enumerate(
        ["A man is cooking. He adds salt.", "Two birds fly. The sky is red.", "Rain falls. Cars stop."]
    )
]
