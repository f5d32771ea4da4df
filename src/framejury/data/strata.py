"""The weights of ratings whose sample was drawn evenly from strata, as `rate --by` does.

A file stores each stratum's share of the whole, and no weight, because that changes with every item that is rated.
"""

import numpy as np
import pandas as pd

from framejury.schemas.errors import InputError

STRATA = ["stratum", "stratum_share"]


def weights_of(items: pd.DataFrame) -> np.ndarray:
    """For each item, its stratum's share over the number of its items here. The mean is 1, as it is with no strata."""
    if "stratum" not in items or items["stratum"].isna().all():
        return np.ones(len(items))
    weights = items["stratum_share"].astype(float) / items.groupby("stratum")["stratum"].transform("size")
    return np.asarray((weights / weights.mean()).fillna(1), dtype=float)


def checked_strata(name: str, cells: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    """The STRATA columns of a file's cells, or no columns if its sample was not drawn in that way."""
    if "stratum_share" not in cells:
        return cells[[]]
    strata = cells.reindex(columns=STRATA)["stratum"].fillna("").astype(str)
    shares = pd.to_numeric(cells["stratum_share"].astype(str).str.replace(",", "."), errors="coerce")
    each = shares.groupby(strata.to_numpy())
    mixed = (each.max() > 1.01 * each.min()).any() or each.max().sum() > 1.01  # a spreadsheet may round them
    if mixed or (strata == "").any() or not (shares > 0).all():
        raise InputError(
            f"{name}: each rating needs its 'stratum', and that stratum's one 'stratum_share' of the whole. "
            "If the file joins studies that were drawn in different ways, give each by itself."
        )
    if (lacking := 1 - each.max().sum()) > 0.001:
        warnings.append(f"{name}: some strata have no rating yet, so the figures leave out {lacking:.1%} of the whole.")
    return pd.DataFrame({"stratum": strata.to_numpy(), "stratum_share": shares.to_numpy()}, index=cells.index)
