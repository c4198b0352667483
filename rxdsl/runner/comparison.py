"""Sets the rankings of several methods for one outcome side by side."""

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from rxdsl.results.blocks import Array, Block, Column, Finding, Ranking, Table

if TYPE_CHECKING:
    from xarray import Dataset

NOTABLE = 0.05  # of a method's largest measure; a smaller gap is no claim about order
MOST_NAMED, MATRICES = 3, ("pathwise_fim", "stationary_fim", "lna_fim")


def comparisons(results: Mapping[str, Dataset]) -> dict[str, list[Block]]:
    """The blocks for each outcome and for the information matrices, under the last analysis."""
    alike: dict[tuple[str, ...], dict[str, tuple[Array, Array]]] = {}
    texts: dict[str, str] = {}
    for name, result in results.items():
        key = result.attrs.get("ranked_by")
        if key and "case" not in result.dims and np.isfinite(result[key].values).any():
            names = [str(one) for one in result["parameter"].values]
            value, error = (
                np.nan_to_num(np.abs(result[one].transpose(..., "parameter").values)).reshape(
                    -1, len(names)
                )
                for one in (key, f"{key}_se")
            )
            text = texts.setdefault(
                "".join(result.attrs["outcome"].split()), result.attrs["outcome"]
            )
            alike.setdefault(
                (text, str(("noise" in result, result.attrs.get("origin", "the prior"))), *names),
                {},
            )[name] = value.mean(axis=0), error.mean(axis=0)
    return _matrices(results) | {
        [*found][-1]: _compared(f"`{outcome}`", names, found)
        for (outcome, _, *names), found in alike.items()
        if len(found) > 1 < len(names)
    }


def _matrices(results: Mapping[str, Dataset]) -> dict[str, list[Block]]:
    """They differ in their units, so each is shown beside its own largest entry."""
    found = {
        name: result
        for name, result in results.items()
        if result.attrs["method"] in MATRICES
        and result["diagonal"].ndim == 1
        and result.attrs["scale"] == "log"
        and result.attrs.get("per") != "reaction"
    }
    if len(found) < 2:
        return {}
    names, shares = [str(one) for one in [*found.values()][-1]["parameter"].values], {}
    for name, result in found.items():
        value, error = (
            np.nan_to_num(result.get(key, 0 * result["diagonal"]).values, posinf=0)
            for key in ("diagonal", "diagonal_se")
        )
        shares[name] = value / (value.max() or 1), error / (value.max() or 1)
    ranks = ", ".join(
        f"`{name}` has rank {np.count_nonzero(result['eigenvalue'].values)}"
        for name, result in found.items()
    )
    bars = [Column(name, *share) for name, share in shares.items()]
    blocks: list[Block] = [
        Finding(
            f"Of {len(names)} parameters, a matrix pins "
            f"down as many combinations as its rank: {ranks}."
        ),
        Ranking(
            "The information matrices side by side",
            names,
            bars,
            "share of the largest diagonal entry",
            log=True,
        ),
    ]
    return {[*found][-1]: [*blocks, *_compared("the information", names, shares)]}


def _compared(outcome: str, names: list[str], found: dict[str, tuple[Array, Array]]) -> list[Block]:
    ahead = {
        method: np.subtract.outer(value, value)
        > 2 * np.hypot.outer(error, error) + NOTABLE * value.max()
        for method, (value, error) in found.items()
    }
    disputes = {
        frozenset((i, j)): f"`{a}` puts `{names[i]}` above `{names[j]}`, and `{b}` the reverse"
        for a, b in combinations(found, 2)
        for i, j in np.argwhere(ahead[a] & ahead[b].T)
    }
    said = [*disputes.values()][:MOST_NAMED] + [f"{len(disputes) - MOST_NAMED} more pairs"] * (
        len(disputes) > MOST_NAMED
    )
    text = (
        f"disagree: {'; '.join(said)}"
        if said
        else "agree on the order of the parameters, within their errors"
    )
    ranks = {
        method: np.less.outer(value * (1 + 1e-6), value).sum(axis=1) + 1
        for method, (value, _) in found.items()
    }
    order = np.argsort(np.mean([*ranks.values()], axis=0), kind="stable")
    columns = [
        Column("parameter", [names[i] for i in order], code=True),
        *(Column(method, rank[order]) for method, rank in ranks.items()),
    ]
    return [
        Finding(f"The {len(found)} analyses of {outcome} {text}."),
        Table(f"Ranks for {outcome.strip('`')}, by method", columns),
    ]
