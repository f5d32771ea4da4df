import numpy as np

import framejury

REFERENCES = {
    "dog": ["a dog runs on the beach", "a brown dog is running"],
    "cook": ["a man cuts an onion on a board"],
    7: ["two girls dance on a stage", "girls are dancing"],
}


def by_score(metrics, references, ids, candidates, **given):
    """Each candidate is a system of its own, and one more system has every id, so that idf is over all of them."""
    rows = [{"id": one, "system": "all", "candidate": ""} for one in references]
    rows += [{"id": ids[n], "system": f"s{n}", "candidate": text} for n, text in enumerate(candidates)]
    rows = [row | {"references": references[row["id"]]} for row in rows]
    table = framejury.score(rows, metrics, missing="skip", **given).scores.query("system != 'all'")
    table = table.pivot(index="system", columns="metric", values="value")
    return table.loc[[f"s{n}" for n in range(len(ids))]].astype(float)


def assert_same(found, expected, tolerance=1e-12):
    assert sorted(found) == sorted(expected)
    np.testing.assert_allclose(found, expected[list(found)], atol=tolerance, rtol=0)
