"""Says where a sentence that rests on a claim may be printed."""

import operator
from collections.abc import Iterable

import pandas as pd

from rooftile.analysis.tables.claims import Claim
from rooftile.analysis.tables.results import Dataset, Results
from rooftile.analysis.tables.rivals import absent_rivals

_MEETS = {"at_least": operator.ge, "at_most": operator.le, "exactly": operator.eq}


def _lacks_a_rival(claim: Claim, dataset: Dataset) -> bool:
    selection = claim.selections[0]
    if not selection.column.startswith("speedup"):
        return False
    own = Dataset(dataset.results, dataset.gpu, dataset.origin, claim.family)
    return bool(absent_rivals(selection.matching(own)))


def claims_met(results: Results, claims: Iterable[Claim]) -> dict[str, dict[str, bool]]:
    """For each claim, whether each dataset that has its rows meets it.

    A sentence describes one run, which is named as stale if it is. So, unlike a verdict, this asks neither
    whether the claim is made for that GPU nor whether the code has changed since.
    """
    by_name = {claim.name: claim for claim in claims}
    met: dict[str, dict[str, bool]] = {name: {} for name in by_name}
    for dataset in results.datasets():
        for row in dataset.table("claims").to_dict("records"):
            claim = by_name[str(row["claim"])]
            if row["verdict"] in ("fails", "misses"):
                met[claim.name][dataset.id] = False
            elif pd.notna(row["value"]):
                meets = _MEETS[claim.kind](row["value"], claim.threshold)
                met[claim.name][dataset.id] = bool(meets) and not _lacks_a_rival(claim, dataset)
    return met
